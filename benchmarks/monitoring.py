"""Watching a machine from healthy data alone: the `alarm` preset, as `init` writes it, beside the textbook monitors."""

import numpy as np
import polars as pl
from sklearn.ensemble import IsolationForest

import beltwise
from beltwise.simulators.pump import simulate_pump
from beltwise.simulators.pump_scenario import load_pump
from beltwise.stream.log import Block, Stop
from benchmarks._common import best_seconds, has_data, one_core, print_table, read_data
from benchmarks.feeds import features_of, trained

SKAB_TRAINING_ROWS, HEALTHY_STARTS = 400, range(0, 8001, 500)
FRAMES_AN_HOUR = {"tennessee": 20, "batadal": 1, "gecco": 60, "nab_machine": 12, "nab_ambient": 1, "skab": 3600}
PEER_QUANTILE, PEER_ON_FRAMES, PEER_OFF_FRAMES = 0.99, 3, 5
PUMP_FRAMES, PUMP_SEEDS = 20_000, (11, 13, 15, 17)
SHIFT, SHIFT_AT, SHIFT_FRAMES = 5, 100, 50


def cases(name):
    """Each is a table to train on, the recordings to run, and their frames an hour."""
    if name == "skab":
        tables = read_data(name)[2].filter(pl.col("batch") != "anomaly-free").partition_by("batch")
        return [(each[:SKAB_TRAINING_ROWS], [each[SKAB_TRAINING_ROWS:]], FRAMES_AN_HOUR[name]) for each in tables]
    found = []
    for file in (file for file in FRAMES_AN_HOUR if file.startswith(name)):
        table, is_known = read_data(f"monitoring/{file}")[2], pl.col("split") == "train"
        found.append((table.filter(is_known), table.filter(~is_known).partition_by("batch"), FRAMES_AN_HOUR[file]))
    return found


def frames_of(table):
    return features_of(table).cast(pl.Float64).to_numpy(order="c")


def alarms(model, frames, **settings):
    """Each alarm's decision, and the last frame at which it rings."""
    pipeline = beltwise.Pipeline(model, **settings)
    outputs = pipeline.process([Block(frames), Stop()])
    decisions = [each for batch in outputs if not hasattr(batch, "event") for each in batch]
    ends = [each.detail["last"] for each in outputs if getattr(each, "event", None) == "ended"]
    return zip(decisions, ends, strict=True)


def preset(known, **settings):
    model = trained("alarm", known)

    def ringing(frames):
        rings = np.zeros(len(frames), bool)
        for decision, last in alarms(model, frames, **settings):
            rings[decision["last"] : last + 1] = True
        return rings

    return ringing


def largest_z(z):
    return lambda new: abs(new).max(axis=1)


def hotelling(z):
    precision = np.linalg.pinv(np.atleast_2d(np.cov(z.T)), hermitian=True)
    return lambda new: ((new @ precision) * new).sum(axis=1)


def pca(z):
    """T2 within the components that hold 90% of the variance, and Q outside them."""
    variances, axes = (each[..., ::-1] for each in np.linalg.eigh(np.atleast_2d(np.cov(z.T))))
    kept = np.searchsorted(variances.cumsum(), 0.9 * variances.sum()) + 1

    def scores(new):
        squares = (new @ axes) ** 2
        return np.column_stack([(squares[:, :kept] / variances[:kept]).sum(axis=1), squares[:, kept:].sum(axis=1)])

    return scores


def lagged_pca(z):
    def lagged(rows):
        padded = np.vstack([rows[:1], rows[:1], rows])
        return np.hstack([padded[2:], padded[1:-1], padded[:-2]])

    scores = pca(lagged(z))
    return lambda new: scores(lagged(new))


def isolation_forest(z):
    forest = IsolationForest(random_state=0).fit(z)
    return lambda new: -forest.score_samples(new)


def peer(method):
    """It is fitted on two thirds of the rows, and the rest set its limits. A missing reading repeats the last."""

    def filled(frames):
        return pl.DataFrame(frames, orient="row").fill_nan(None).fill_null(strategy="forward").to_numpy()

    def fitted(known):
        known, split = filled(known), 2 * len(known) // 3
        centre, spread = np.nanmean(known[:split], axis=0), np.nanstd(known[:split], axis=0)
        varies = spread > 1e-9 * abs(centre)

        def standard(frames):
            return np.nan_to_num((frames - centre)[:, varies] / spread[varies])

        scores = method(standard(known[:split]))
        limits = np.quantile(scores(standard(known[split:])), PEER_QUANTILE, axis=0)
        return lambda frames: delayed((scores(standard(filled(frames))) > limits).reshape(len(frames), -1).any(axis=1))

    return fitted


def delayed(abnormal):
    rings, is_on, against = [], False, 0
    for each in abnormal.tolist():
        against = against + 1 if each != is_on else 0
        if against == (PEER_OFF_FRAMES if is_on else PEER_ON_FRAMES):
            is_on, against = each, 0
        rings.append(is_on)
    return np.array(rings)


METHODS = {
    "Largest z-score of a channel": peer(largest_z),
    "Hotelling T2": peer(hotelling),
    "PCA to 90%, T2 and Q": peer(pca),
    "The same with two lags": peer(lagged_pca),
    "Isolation forest": peer(isolation_forest),
    "Beltwise": preset,
    "The same at a rate of 0.00001": lambda known: preset(known, front_end={"monitor": {"false_alarm_rate": 1e-5}}),
}


def played(method, family):
    """For each recording: whether it rings, whether there is a fault, and the frames an hour."""
    runs = []
    for known, recordings, rate in family:
        ringing = method(frames_of(known))
        runs += [(ringing(frames_of(each)), each["label"].to_numpy() > 0, rate) for each in recordings]
    return runs


def by_frame(runs):
    rings, faulty = (np.concatenate([run[at] for run in runs]) for at in (0, 1))
    return 2 * (rings & faulty).sum() / (rings.sum() + faulty.sum()), rings[~faulty].mean()


def stretches(mask):
    return [slice(*pair) for pair in np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)]


def by_event(runs):
    faults = [rings[fault] for rings, faulty, _ in runs for fault in stretches(faulty)]
    delays = [each.argmax() for each in faults if each.any()]
    false_alarms = sum(not faulty[alarm].any() for rings, faulty, _ in runs for alarm in stretches(rings))
    hours = sum((~faulty).sum() / rate for _, faulty, rate in runs)
    return f"{len(delays)} of {len(faults)}", f"{false_alarms / hours:.2g}", f"{np.median(delays or [np.nan]):g}"


def healthy_pump(method, frames):
    """The share of the later frames that ring, as a mean over the starts."""
    cuts = [(start, start + SKAB_TRAINING_ROWS) for start in HEALTHY_STARTS]
    return np.mean([method(frames[start:stop])(frames[stop:]).mean() for start, stop in cuts])


def injected(known):
    """Each channel that varies is shifted in turn, in the last third of healthy data that the rest has trained on.

    The shift is five of its deviations, then the smallest that training says would ring, and then half of that.
    """
    split = 2 * len(known) // 3
    model, spread = trained("alarm", known[:split]), np.nanstd(known[:split], axis=0)
    said = np.array([float(each.split()[-1]) for each in model.report[-1].rstrip(".").split(", ")])

    def blamed_first(sizes):
        right = []
        for start in np.linspace(split, len(known) - SHIFT_AT - SHIFT_FRAMES, 4).astype(int):
            for channel in np.flatnonzero(spread > 1e-9):
                frames = known[start : start + SHIFT_AT + SHIFT_FRAMES].copy()
                frames[SHIFT_AT:, channel] += sizes[channel] * (-1) ** len(right)
                raised = [decision for decision, _ in alarms(model, frames) if decision["last"] >= SHIFT_AT]
                right.append(raised[0]["blame"][0]["channel"] == model.inputs[channel] if raised else None)
        return len(right), len(right) - right.count(None), right.count(True)

    return *blamed_first(SHIFT * spread), blamed_first(said)[1], blamed_first(said / 2)[1]


def simulated_pump(method):
    """Its four modes, with and without its nine faults, as a mean over the seeds."""
    faulty = load_pump("pump")
    healthy, figures = faulty.model_copy(update={"faults": ()}), []

    def running(scenario, seed):
        parts = list(simulate_pump(scenario, PUMP_FRAMES, seed))
        return np.concatenate([each.frames for each in parts]), np.concatenate([each.fault for each in parts]) >= 0

    for seed in PUMP_SEEDS:
        ringing, (frames, is_faulty) = method(running(healthy, seed)[0]), running(faulty, seed + 1)
        rings = ringing(frames)
        found = sum(rings[fault].mean() > 0.5 for fault in stretches(is_faulty))
        figures.append((by_frame([(rings, is_faulty)])[0], found, ringing(running(healthy, seed + 1)[0]).mean()))
    f1, found, ringing = np.mean(figures, axis=0)
    return f"{f1:.2f}", f"{found:.1f}", f"{ringing:.1%}"


def microseconds_a_frame():
    known, later = np.split(np.random.default_rng(0).normal(size=(205_000, 8)), [5000])
    pipeline, blocks = beltwise.Pipeline(trained("alarm", known)), list(map(Block, np.split(later, 50)))
    with one_core():
        return best_seconds(lambda: pipeline.process(blocks))[0] / len(later) * 1e6


def run():
    print_table("Scoring 8 channels, in blocks of 4,000", ["Microseconds a frame"], [[microseconds_a_frame()]])
    print_table(
        "The simulated pump",
        ["", "F1", "Of 9 faults, ring for most of their time", "Ringing without faults"],
        ((name, *simulated_pump(method)) for name, method in METHODS.items()),
    )
    if not has_data():
        return
    families = {name: cases(name) for name in ("tennessee", "batadal", "gecco", "nab", "skab")}
    pump = frames_of(read_data("skab")[2].filter(pl.col("batch") == "anomaly-free"))
    runs = {name: [played(method, each) for each in families.values()] for name, method in METHODS.items()}

    def row(name):
        figures = list(map(by_frame, runs[name]))
        cells = [f"{f1:.2f}, {ringing:.1%}" for f1, ringing in [*figures, np.mean(figures, axis=0)]]
        return name, *cells, f"{healthy_pump(METHODS[name], pump):.1%}"

    print_table("F1 by frame, and healthy frames that ring", ["", *families, "Mean", "Healthy pump"], map(row, METHODS))
    healthy = {name: frames_of(family[0][0]) for name, family in families.items()} | {"skab": pump}
    print_table(
        "Beltwise by event",
        ["", "Faults found", "False alarms an hour", "Median delay, frames"],
        ((name, *by_event(own)) for name, own in zip(families, runs["Beltwise"], strict=True)),
    )
    print_table(
        "Shifts of one channel",
        ["", "Trials", "Five deviations ring", "Blamed first", "The stated smallest shift rings", "Half of it rings"],
        ((name, *injected(frames)) for name, frames in healthy.items()),
    )
