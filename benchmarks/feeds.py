"""Real frame streams and the simulated steady line, through the presets that `beltwise init` writes."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.mixture import GaussianMixture

import beltwise
from beltwise.configs.line import LineSettings
from beltwise.configs.schema import PRESETS, read_config
from beltwise.simulators import load_scenario, simulate
from beltwise.stream.datasets.truth import TrueItem
from beltwise.stream.evaluation.decided import Decided, Fate
from beltwise.stream.evaluation.matching import Match, MatchGroup
from beltwise.stream.evaluation.runner import Runner, frozen_pipeline
from beltwise.stream.log import Block, Stop
from beltwise.stream.scoring import Scorer
from beltwise.stream.tables import open_table
from benchmarks._common import has_data, print_table, read_data

DAPHNET_RATE = 64
HANDS = ["lhx", "lhy", "lhz", "rhx", "rhy", "rhz"]
GESTURE_WINDOWS = [
    {"length": length, "features": ["mean", motion]} for length in (4, 8, 16) for motion in ("difference", "spread")
]
"""Position and motion. With seven recordings, the figure for any one window is mostly chance."""
TRAINING_ITEMS, LINE_ITEMS, SEEDS = 20_000, 20_000, 10


def trained(preset, X, y=None, **options):
    config = read_config(PRESETS / "feeds" / f"{preset}.toml")
    settings = config.training.model_dump(exclude_unset=True)
    return beltwise.fit(X, y, front_end=config.front_end, segmenter=config.segmenter, **settings | options)


def events(model, table):
    """What `beltwise score --events` makes of one recording."""
    with tempfile.TemporaryDirectory() as folder:
        table.write_parquet(path := Path(folder) / "recording.parquet")
        with open_table(str(path)) as opened:
            return Scorer(model).events(opened)


def pooled(scores, rate):
    return sum(scores[1:], scores[0]).summary(rate)


def features_of(table):
    return table[:, : table.columns.index("label")]


def vowels():
    X, y, table = read_data("japanese_vowels")
    known, items = (table["split"] == "train").to_numpy(), table["item"].to_numpy()
    starts = np.flatnonzero(np.diff(items[~known], prepend=-1))
    truth, model = y[~known][starts], trained("items", X[known], y[known], items=items[known])
    errors = (model.decide(X[~known], items=items[~known]).classes != truth).sum()
    peers = []
    for components in (1, 2, 4):
        mixtures = [GaussianMixture(components, random_state=0).fit(X[known & (y == k)]) for k in model.classes]
        summed = [np.add.reduceat(mixture.score_samples(X[~known]), starts) for mixture in mixtures]
        peers.append((model.classes[np.argmax(summed, axis=0)] != truth).sum())
    reference = f"scikit-learn mixtures of 1, 2 and 4: {', '.join(map(str, peers))}"
    return "japanese_vowels", f"{errors} errors of {len(truth)}", reference, "At most 6"


def occupancy():
    X, y, table = read_data("occupancy")
    known = (table["split"] == "datatraining").to_numpy()
    model = trained("state", features_of(table.filter(known)), y[known])
    total = pooled([events(model, part) for part in table.filter(~known).partition_by("split")], 1 / 60)
    peer = (LinearDiscriminantAnalysis().fit(X[known], y[known]).predict(X[~known]) != y[~known]).sum()
    return "occupancy", f"{total['frame_errors']} frame errors", f"scikit-learn's LDA: {peer}", "At most 130"


def daphnet():
    table = read_data("daphnet")[2].with_columns(part=pl.struct("batch", pl.col("label") == 0).rle_id())
    table, scores = table.filter(pl.col("label") != 0), []  # 0 is outside the experiment
    for recording in table["batch"].unique(maintain_order=True):
        known, unseen = table.filter(pl.col("batch") != recording), table.filter(pl.col("batch") == recording)
        model = trained("samples", features_of(known), known["label"], groups=known["part"])
        scores += [events(model, part) for part in unseen.partition_by("part")]
    return "daphnet", _found(pooled(scores, DAPHNET_RATE), DAPHNET_RATE), "None", "Report"


def gestures():
    """The camera stood elsewhere in each recording, so the hands are measured from the spine."""
    table = read_data("gestures")[2].with_columns(pl.col(hand) - pl.col(f"s{hand[-1]}") for hand in HANDS)
    known, unseen = (table.filter(split=split) for split in ("train", "test"))
    options = {"groups": known["batch"], "segmenter": {"kind": "hmm", "hmm": {"background": "Rest"}}, "novelty_rate": 0}

    def right(window, **settings):
        model = beltwise.fit(known[HANDS], known["label"], front_end={"window": window}, **options, **settings)
        return sum(_frames_right(model, part) for part in unseen.partition_by("batch")) / len(unseen)

    def over_windows(**settings):
        shares = [right(window, **settings) for window in GESTURE_WINDOWS]
        return f"{np.mean(shares):.1%} of frames right ({min(shares):.0%} to {max(shares):.0%})"

    return "gestures", over_windows(), f"`--covariance full`: {over_windows(covariance='full')}", "No worse"


def _frames_right(model, recording):
    pipeline, found = beltwise.Pipeline(model), np.full(len(recording), "Rest", object)
    for item in pipeline.push(recording[HANDS].to_numpy()) + pipeline.end():
        found[item["first"] : item["last"] + 1] = item["class"]
    return np.count_nonzero(found == recording["label"].to_numpy())


def _found(total, rate):
    return (
        f"{total['items'] - total['missed']} of {total['items']} events, {total['false_alarms_an_hour']:.1f} false "
        f"alarms an hour, median delay {total['median_delay_frames'] / rate:.1f} s"
    )


def line_model(scenario, preset, seed):
    stretches = list(simulate(scenario, TRAINING_ITEMS, seed))
    frames, item = (np.concatenate([getattr(each, name) for each in stretches]) for name in ("frames", "item"))
    truth = np.array(scenario.classes, object)[np.concatenate([each.items.truth for each in stretches])]
    y, items = (np.where(item >= 0, column, None) for column in (truth[item], item))
    return trained(preset, dict(zip(scenario.channels, frames.T, strict=True)), y, items=items)


def line_run(scenario, model, seed):
    """Items found once, the expected cost, and the ideal decision-maker's."""
    settings = LineSettings(policy=beltwise.Policy(priors=scenario.mix, loss=scenario.loss))
    runner = Runner(frozen_pipeline({"": model}, settings))
    rule, batches, truths, losses = runner.rule, [], [], []
    for stretch in simulate(scenario, LINE_ITEMS, seed):
        batches += runner.process([Block(stretch.frames)])
        truths += map(TrueItem, stretch.items.first, stretch.items.last, stretch.items.number)
        losses.append(stretch.items.expected_losses(scenario.loss))
    decisions, losses = Decided.of(batches + runner.process([Stop()]), rule.classes), np.concatenate(losses)
    match = Match("", [MatchGroup("", truths, decisions, decisions.last)])
    rows, commonest = match.by_true_item(rule), rule.classes[rule.priors.argmax()]
    cost = sum(
        rule.cost_of(commonest, action) if fate == Fate.SPARE else losses[number, rule.actions.index(action)]
        for number, action, fate in zip(rows.label, rows.action, rows.fate, strict=True)
    )
    return (match.owned == 1).sum(), cost, losses.min(axis=1).sum()


def line(name, preset, seeds=range(SEEDS)):
    scenario = load_scenario(name)
    runs = [line_run(scenario, line_model(scenario, preset, 1000 + seed), seed) for seed in seeds]
    found, cost, ideal = np.sum(runs, axis=0) / (len(runs) * LINE_ITEMS)
    return name, preset, f"{found:.2%}", cost, ideal, f"{cost / ideal - 1:+.1%}"


def run():
    if has_data():
        header = ["File", "Beltwise", "Reference", "Target"]
        print_table("Real frame streams", header, [vowels(), occupancy(), daphnet(), gestures()])
    print_table(
        f"Items cut from the frame stream: {SEEDS} seeds, frozen models. On apples: 99.5% found once, within 10%",
        ["Scenario", "Preset", "Found once", "Expected cost per item", "Ideal", "Excess"],
        (line(name, preset) for name in ("apples", "crowded") for preset in ("gate", "hmm")),
    )
