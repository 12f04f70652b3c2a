"""For every preset, each way of deciding on a recording finds the same items, and gives them the same decisions."""

import json
import subprocess
import sys
from collections import Counter
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
import tomlkit
from typer.testing import CliRunner

import beltwise
from beltwise.cli import app
from beltwise.configs.schema import PRESETS, read_config
from beltwise.simulators import load_scenario, simulate
from beltwise.simulators.stations import station_blocks, write_stations

ON_A_BELT = ("items", "gate", "trigger", "hmm")
CASES = sorted(path.stem for path in PRESETS.glob("feeds/*.toml"))
CASES += ["items by key", "trigger by key", "alarm by tags", "state by tags"]
GRENADES = {"target": "grenade", "miss": 20, "false_alarm": 3, "fallback": "eject"}


class Decision(NamedTuple):
    item: int
    first: int
    last: int
    action: str
    flags: tuple[str, ...]
    posterior: tuple[float, ...]

    @classmethod
    def of(cls, record):
        named = (record[name] for name in ("item", "first", "last", "action"))
        return cls(*named, tuple(record["flags"]), tuple(record["posterior"].values()))


class Line(NamedTuple):
    folder: Path
    model: beltwise.Model
    policy: beltwise.Policy
    table: pl.DataFrame
    decisions: list[Decision]
    """By a `Pipeline`, with which all else is compared."""
    later: str
    """The recording's file, or its folder of files."""


def command(words):
    return CliRunner().invoke(app, words.split(), catch_exceptions=False).stdout


def belt(case, seed):
    """Some items touch. In the later recording some readings are missing or wild, but nothing has drifted."""
    scenario = load_scenario("crowded")
    (stretch,) = simulate(scenario.model_copy(update={"mix": {"apple": 0.7, "grenade": 0.3}}), 200, seed)
    frames, inside = stretch.frames.copy(), stretch.item >= 0
    if seed:
        frames[::17, 0] = np.nan
        frames[50::301, 1] = 40
    labels = np.array(scenario.classes, object)[stretch.items.truth][stretch.item]
    columns = dict(zip(scenario.channels, frames.T, strict=True)) | {"label": np.where(inside, labels, None).tolist()}
    if case == "items":
        return pl.DataFrame(columns).drop_nulls("label")
    barrier = {"barrier": 1.0 * inside} if case == "trigger" else {}
    return pl.DataFrame(columns | barrier | {"item": np.where(inside, stretch.item, None).tolist()})


def machine(case, seed):
    """Six events. In the later recording one of them is too faint to find."""
    length = 640 if case == "samples" else 60
    label = np.tile(np.repeat([0, 0, 1, 0], length), 6)
    strength = label * np.repeat([1, 1, not seed, 1, 1, 1], 4 * length)
    a, b = np.random.default_rng(seed).normal(size=(2, len(label)))
    event = 3 * np.sin(0.6 * np.arange(len(a))) if case == "samples" else 8 * (not case.startswith("alarm") or seed)
    return pl.DataFrame({"a": a + event * strength, "b": b, "label": label + (case == "samples")})


def as_readings(table):
    """As a historian has it. `b` comes half as often and by its own clock, and fails for a while."""
    rows = table.with_row_index("second").with_columns(time=1_714_557_600.0 + pl.col("second"))
    slow = rows.filter(pl.col("second") % 2 == 0, ~pl.col("second").is_between(300, 330))
    a = rows.select("time", tag=pl.lit("a"), value="a", label="label")
    b = slow.select(pl.col("time") + 0.4, tag=pl.lit("b"), value="b", label="label")
    return pl.concat([a, b]).sort("time")


def write_history(table, folder):
    """Sorted by tag, and cut into files anywhere."""
    Path(folder).mkdir()
    rows = as_readings(table).sort("tag", maintain_order=True)
    rows = rows.with_columns(pl.from_epoch(pl.col("time") * 1000, "ms").dt.replace_time_zone("UTC"))
    for at, part in enumerate(rows.iter_slices(800)):
        part.write_csv(f"{folder}/{9 - at}.csv")


def write_config(case):
    preset = case.split()[0]
    command(f"init line --preset {preset}")
    config = tomlkit.parse((path := Path("line/beltwise.toml")).read_text()).unwrap()
    if preset in ON_A_BELT:
        config["policy"] = GRENADES
        config.setdefault("front_end", {})["channels"] = {"weight": {"references": [[0, 30], [200, 400]]}}
    elif preset != "alarm":
        config["policy"] = {"target": "2" if preset == "samples" else "1", "miss": 20, "false_alarm": 3}
    if case == "trigger":
        config["front_end"]["channels"]["barrier"] = {"stuck_frames": 0}
    if case == "trigger by key":
        del config["segmenter"]["channel"]
    if case.endswith("by key"):
        config["data"]["item"] = "item"
    path.write_text(tomlkit.dumps(config))


def pushed(pipeline, table, case):
    """A few frames at a time, as a sensor gives them."""
    if case == "trigger by key":
        runs = table.with_columns(run=pl.col("item").rle_id()).partition_by("run")
        for run in runs:
            is_item = run["item"][0] is not None
            yield from pipeline.push(run, start=is_item, end=is_item)
    elif case.endswith("by tags"):
        for rows in as_readings(table).iter_slices(37):
            yield from pipeline.push_readings(rows["tag"], rows["value"], rows["time"])
    else:
        for rows in table.iter_slices(37):
            keys = rows["item"].cast(pl.String).fill_null("").to_list() if case == "items by key" else None
            yield from pipeline.push(rows, key=keys)
    yield from pipeline.end()


@pytest.fixture(scope="module", params=CASES)
def trained(request, tmp_path_factory):
    case, folder = request.param, tmp_path_factory.mktemp("line")
    record = belt if case.split()[0] in ON_A_BELT else machine
    with chdir(folder):
        write_config(case)
        table = record(case, 1)
        if case.endswith("by tags"):
            write_history(record(case, 0), known := "known")
            write_history(table, later := "later")
        else:
            record(case, 0).write_parquet(known := "known.parquet")
            table.write_csv(later := "later.csv")
        command(f"train {known} -o line/line.model --config line" + " --all-good" * case.startswith("alarm"))
        model, policy = beltwise.load("line/line.model"), read_config(Path("line")).policy
    decisions = list(map(Decision.of, pushed(beltwise.Pipeline(model, policy), table, case)))
    assert len(decisions) >= 5
    return Line(folder, model, policy, table, decisions, later)


@pytest.fixture
def line(trained):
    with chdir(trained.folder):
        yield trained


def frames_in(table):
    """What a line holds at each second of `as_readings`."""
    b = as_readings(table).filter(tag="b").select("time", b="value")
    frames = as_readings(table).filter(tag="a").select("time", "label", a="value")
    return frames.join_asof(b, on="time", tolerance=10).select("a", "b", "label")


@pytest.mark.parametrize("trained", ["state by tags"], indirect=True)
def test_readings_train_as_their_frames_do(line):
    frames = frames_in(machine("state", 0)).with_row_index("time")
    frames.write_parquet("frames.parquet")
    command("train frames.parquet -o frames.model --config line --time time")
    later = frames_in(line.table).select("a", "b")
    expected = beltwise.Pipeline(beltwise.load("frames.model"), line.policy)
    assert list(map(Decision.of, expected.push(later) + expected.end())) == line.decisions


def test_the_model_decides_alike_or_refuses(line):
    if (front_end := line.model.feed.front_end) and (front_end.baseline or front_end.window or front_end.monitor):
        with pytest.raises(beltwise.InputError, match="Pipeline"):
            line.model.decide(line.table)
        return
    ids = np.full(len(line.table), np.nan)
    for decision in line.decisions:
        ids[decision.first : decision.last + 1] = decision.item
    is_of_readings = line.model.feed.tags and line.model.feed.tags.period
    outcome = line.model.decide(frames_in(line.table) if is_of_readings else line.table, line.policy, items=ids)
    decided = zip(outcome.actions, outcome.flags, map(tuple, outcome.posterior.tolist()), strict=True)
    assert list(decided) == [(each.action, each.flags, each.posterior) for each in line.decisions]


def test_score_decides_alike(line):
    command(f"score line/line.model {line.later} --config line -o decisions.parquet")
    table = pl.read_parquet("decisions.parquet")
    flags = [tuple((text or "").split()) for text in table["flags"]]
    rows = zip(
        table.select("item", "first", "last", "action").rows(),
        flags,
        table.select("^posterior_.*$").rows(),
        strict=True,
    )
    assert [Decision(*row, flagged, posterior) for row, flagged, posterior in rows] == line.decisions


def test_a_service_decides_alike(line):
    endpoint, received = "ipc://line.ipc", []
    run = [sys.executable, "-m", "beltwise", "run", "line", "--listen", endpoint, "--state", "state"]
    with subprocess.Popen(run, stderr=subprocess.PIPE, text=True) as service:
        try:
            assert any("Ready: " in said for said in service.stderr)
            command(f"send {line.later} --to {endpoint} --timeout 60")
            status = json.loads(command("status --state state --json"))
            with beltwise.Receiver(endpoint) as receiver:
                while len(received) < status["counts"].get("items", 0):
                    received += receiver.receive(60)
        finally:
            service.kill()
    assert list(map(Decision.of, received)) == line.decisions


def test_evaluate_counts_alike(line):
    if len(line.model.labels) == 1:
        with pytest.raises(beltwise.InputError, match="score --events"):
            command(f"evaluate line/line.model {line.later} --config line")
        return
    figures = json.loads(command(f"evaluate line/line.model {line.later} --config line --json"))
    outcomes = Counter(true_outcomes(line))
    counted = {(name, action): count for name, row in figures["confusion"].items() for action, count in row.items()}
    assert Counter(counted) == outcomes
    if line.model.feed.segmenter.kind != "frame":
        by_event = json.loads(command(f"score line/line.model {line.later} --config line --events"))
        assert [figures[key] for key in ("items", "missed", "merged")] == [
            by_event[key] for key in ("items", "missed", "merged")
        ]
        assert figures["cost"]["value"] == pytest.approx(by_event["cost_an_item"])


def true_outcomes(line):
    """Each true item's label, with the action that covers most of its frames."""
    decision = np.full(len(line.table), -1)
    for number, each in enumerate(line.decisions):
        decision[each.first : each.last + 1] = number
    rows = line.table.with_row_index().with_columns(decision=decision).drop_nulls("label")
    for item in rows.partition_by("item" if "item" in rows.columns else "index"):
        covering = Counter(number for number in item["decision"] if number >= 0).most_common(1)
        yield item["label"][0], line.decisions[covering[0][0]].action if covering else "pass"


def test_replay_lists_alike(line):
    """Against a policy whose actions have other names, so that every item is listed."""
    config = tomlkit.parse(Path("line/beltwise.toml").read_text()).unwrap()
    loss = {name: {"left": 0, "right": 1} for name in line.model.class_names}
    Path("line/other.toml").write_text(tomlkit.dumps(config | {"policy": {"loss": loss, "fallback": "right"}}))
    figures = json.loads(
        command(f"replay line/line.model {line.later} --config line --new-config line/other.toml --json")
    )
    listed = [
        (each["item"], each["first"], each["last"], each["before"]) for each in figures["changes"] if each["before"]
    ]
    assert listed == [each[:4] for each in line.decisions]
    if line.policy.target and line.model.feed.segmenter.kind != "frame":
        by_event = json.loads(command(f"score line/line.model {line.later} --config line --events"))
        assert figures["cost_before"] == pytest.approx(by_event["cost"])


SENSORS = {
    "scale": {"channels": ["weight"]},
    "camera": {"channels": ["red_share", "diameter"], "offset": 1200, "segmenter": {"kind": "trigger"}},
}


@pytest.mark.parametrize("by", ["key", "position"])
def test_every_way_joins_alike(by, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenario = load_scenario("scale-and-camera").model_copy(update={"mix": {"apple": 0.7, "grenade": 0.3}})
    join = {"by": by, "tolerance": 30, "wrap": 4096, "sensors": SENSORS}
    scenario = scenario.model_copy(update={"encoder": scenario.encoder.model_copy(update={"wrap": 4096})})
    Path("line.toml").write_text(tomlkit.dumps({"policy": GRENADES, "join": join, "learning": {"enabled": False}}))
    write_stations(scenario, [stretch := next(simulate(scenario, 400))], Path("parts"))
    command("train parts -o line.model --config line.toml --covariance full")
    model = beltwise.load("line.model")

    means = [
        pl.read_csv(f"parts/{name}.csv").group_by("key", "label").agg(pl.col(sensor["channels"]).mean())
        for name, sensor in SENSORS.items()
    ]
    items = means[0].join(means[1], on=["key", "label"], how="full", coalesce=True).sort("key")
    items.write_csv("items.csv")
    command("train items.csv -o ready.model --config line.toml --covariance full")
    ready = beltwise.load("ready.model")
    assert ready.feed.join == model.feed.join
    np.testing.assert_allclose(ready.log_likelihood(items), model.log_likelihood(items), rtol=1e-6)

    pipeline, decisions = beltwise.Pipeline(model, GRENADES), []
    for block in station_blocks(scenario, stretch):
        decisions += pipeline.push(block.x, block.source, key=block.key, position=block.position, start=True, end=True)
    decisions = sorted(decisions + pipeline.end(), key=lambda each: each["key"])
    assert [each["key"] for each in decisions] == items["key"].to_list()
    assert [bool(each["missing"]) for each in decisions] == items.select(
        pl.any_horizontal(pl.all().is_null())
    ).to_series().to_list()
    scores = [list(each["log_likelihood"].values()) for each in decisions]
    np.testing.assert_allclose(scores, model.log_likelihood(items), rtol=1e-9)

    def verdicts(table):
        return sorted(table.select("posterior_grenade", "action", pl.col("flags").fill_null("")).rows())

    expected = sorted((each["posterior"]["grenade"], each["action"], " ".join(each["flags"])) for each in decisions)
    command("score line.model parts/camera.csv parts/scale.csv --config line.toml -o scored.parquet")
    assert verdicts(pl.read_parquet("scored.parquet")) == expected
    confusion = json.loads(command("evaluate line.model parts --config line.toml --json"))["confusion"]
    counted = {(name, action): count for name, row in confusion.items() for action, count in row.items()}
    assert Counter(counted) == Counter(zip(items["label"], (each["action"] for each in decisions), strict=True))

    run = [sys.executable, "-m", "beltwise", "run", "line.toml", "--model=line.model", "--listen=ipc://line.ipc"]
    with subprocess.Popen(run, stderr=subprocess.PIPE, text=True) as service:
        try:
            assert any("Ready: " in said for said in service.stderr)
            command("send parts --to ipc://line.ipc --timeout 60")
            command("export decisions -o sent.parquet")
            command("export frames -o frames.csv")
        finally:
            service.kill()
    assert verdicts(pl.read_parquet("sent.parquet")) == expected
    command("score line.model frames.csv --config line.toml -o again.parquet")
    assert verdicts(pl.read_parquet("again.parquet")) == expected
