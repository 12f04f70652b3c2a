"""Each context is charged by its own policy and model."""

import json

import numpy as np
import polars as pl
import pytest

import beltwise
from beltwise.cli.options import models_of
from beltwise.configs.schema import read_config
from beltwise.console.data_sources import scored_recording
from beltwise.detectors.errors import InputError
from beltwise.stream.evaluation.following import LineFollower
from beltwise.stream.tables import open_table

HOME = {"target": "grenade", "miss": 4, "false_alarm": 1}
EXPORT = {"loss": {"apple": {"ship": 0, "hold": 2}, "grenade": {"ship": 90, "hold": 1}}}
CONFIG = """
data.context = "lane"
training.covariance = "shared"
policy = { target = "grenade", miss = 4, false_alarm = 1 }
contexts.left = {}
contexts.export.policy.loss = { apple = { ship = 0, hold = 2 }, grenade = { ship = 90, hold = 1 } }
"""
PEARS = 'contexts.pears = { model = "pears.model", policy = {} }\n'


@pytest.fixture
def lanes(held, tmp_path):
    """The items of each lane. They take turns in lanes.csv, 100 at a time."""
    table = held.with_columns(lane=np.where(np.arange(len(held)) // 100 % 3, "left", "export"))
    table.write_csv(tmp_path / "lanes.csv")
    (tmp_path / "lanes.toml").write_text(CONFIG)
    return {lane: own for (lane,), own in table.partition_by("lane", as_dict=True).items()}


def total_cost(model, items, decided_by, charged_by=None):
    actions = model.decide(items, beltwise.Policy(**decided_by)).actions
    return sum(map(model.rule(beltwise.Policy(**charged_by or decided_by)).cost_of, items["label"], actions))


@pytest.mark.parametrize("more", ["", "--sample 400"])
def test_held_out(command, model, lanes, tmp_path, more):
    line = f"evaluate line.model lanes.csv --config lanes.toml {more}"
    found = json.loads(command(f"{line} --json --html report.html"))
    home, export = total_cost(model, lanes["left"], HOME), total_cost(model, lanes["export"], EXPORT)
    costs = {name: each["cost"]["value"] * each["items"] for name, each in found["contexts"].items()}
    assert costs == pytest.approx({"": home, "export": export})
    assert found["cost"]["low"] < found["cost"]["value"] == pytest.approx((home + export) / 3000)
    assert "In the context 'export': 1,000 items" in command(line)
    assert (tmp_path / "report.html").read_text().count("<h2>ROC</h2>") == 2


@pytest.mark.parametrize("more", ["", "--delay 5 --target small"])
def test_another_model_has_its_own_classes(command, lanes, tmp_path, more):
    sizes = {name: {"mean": [size], "covariance": [[4.0]]} for name, size in (("small", 3.0), ("large", 8.0))}
    beltwise.define(sizes, features=["weight"]).save(tmp_path / "pears.model")
    pears = pl.DataFrame({"weight": [3.0, 8.0, 7.0, 2.0], "label": ["small", "large", "small", "small"]})
    table = pl.concat([lanes["left"][:200], pears.with_columns(lane=pl.lit("pears"))], how="diagonal")
    table.write_csv(tmp_path / "lanes.csv")
    (tmp_path / "lanes.toml").write_text(CONFIG + PEARS)
    found = json.loads(command(f"evaluate line.model lanes.csv --config lanes.toml --json {more}"))
    own = found["contexts"]["pears"]
    assert (found["items"], own["cost"]["value"], own["error_rate"]["value"]) == (204, 0.25, 0.25)
    with pytest.raises(InputError, match=r"contexts\.pears has its own"):
        command("evaluate lanes.csv --config lanes.toml")


def test_cross_validated(command, model, lanes):
    export = json.loads(command("evaluate lanes.csv --config lanes.toml --json"))["contexts"]["export"]
    assert (export["items"], list(export["confusion"]["apple"])) == (1000, ["hold", "ship"])
    assert export["cost"]["value"] == pytest.approx(total_cost(model, lanes["export"], EXPORT) / 1000, rel=0.2)


def test_a_context_that_is_named_once_holds_into_the_next_fold(command, lanes, tmp_path):
    line, table = "evaluate lanes.csv --config lanes.toml --folds 7 --json", pl.read_csv(tmp_path / "lanes.csv")
    whole, lane = command(line), pl.col("lane")
    table.with_columns(pl.when(lane.ne_missing(lane.shift())).then(lane)).write_csv(tmp_path / "lanes.csv")
    assert command(line) == whole


@pytest.mark.parametrize("recording", ["line.model lanes.csv --config lanes.toml", "--state state"])
def test_replayed(command, launch, model, lanes, tmp_path, recording):
    (tmp_path / "new.toml").write_text(CONFIG.replace("90", "9"))
    if "state" in recording:
        (tmp_path / "frozen.toml").write_text(CONFIG + "learning.enabled = false")
        to = launch("run frozen.toml --model line.model --state state --listen tcp://127.0.0.1:*", r"tcp://[\d.]+:\d+")
        pl.read_csv(tmp_path / "lanes.csv").with_row_index("item").write_csv(tmp_path / "labels.csv")
        command(f"send lanes.csv --config lanes.toml --timeout 60 --to {to}")
        command(f"label labels.csv --timeout 60 --to {to}")
        (follower := LineFollower(tmp_path / "state")).advance()
        assert follower.decided.context.tolist() == ["left"] * 2000
    found = json.loads(command(f"replay {recording} --new-config new.toml --json"))
    cheaper = {"loss": EXPORT["loss"] | {"grenade": {"ship": 9, "hold": 1}}}
    before, after = (total_cost(model, lanes["export"], policy, cheaper) for policy in (EXPORT, cheaper))
    assert found["cost_after"] == total_cost(model, lanes["left"], HOME) + after
    assert found["cost_change"] == sum(change["cost_change"] for change in found["changes"]) == after - before < 0
    assert {change["context"] for change in found["changes"]} == {"export"}


def test_a_journal_is_replayed_whole_after_a_context_and_a_class_were_added(command, launch, model, lanes, tmp_path):
    model.save(tmp_path / "pears.model")
    (tmp_path / "lanes.toml").write_text(config := "contexts.left = {}\nlearning.new_classes = true\n")
    (tmp_path / "pears.toml").write_text(config + PEARS)
    (tmp_path / "wary.toml").write_text(config + PEARS.replace("{}", "{ priors = { apple = 0.1, grenade = 0.9 } }"))
    to = launch("run lanes.toml --model line.model --state state --listen tcp://127.0.0.1:*", r"tcp://[\d.]+:\d+")
    frames = lanes["left"][:200].select(model.features).to_numpy()
    with beltwise.Sender(to, timeout=60) as sender:
        sender.send(frames, context="left")
        sender.label(0, "plum")
    command("apply pears.toml --state state")
    with beltwise.Sender(to, timeout=60) as sender:
        sender.send(frames, context="pears")
        for item, label in enumerate(lanes["left"]["label"][:200], 200):
            sender.label(item, label)
    for change in ("--new-config pears.toml", "--new-model line.model"):
        found = json.loads(command(f"replay --state state {change} --json"))
        assert (found["items_before"], found["items_after"], found["changed"]) == (400, 400, 0)
    changes = json.loads(command("replay --state state --new-config wary.toml --json"))["changes"]
    assert {(each["context"], abs(each["cost_change"])) for each in changes} == {("pears", 1)}


def test_the_console_takes_the_items_of_the_main_policy(lanes, tmp_path):
    config = read_config(tmp_path / "lanes.toml")
    with open_table(tmp_path / "lanes.csv") as table:
        scored = scored_recording(models_of(tmp_path / "line.model", config), config, table)
    assert len(scored) == len(lanes["left"])
    assert "1,000 items of the context 'export'" in scored.notes[0]
