import json
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import beltwise
from beltwise.cli import options
from beltwise.detectors.errors import InputError
from beltwise.stream.evaluation import table_runner
from tests import ROOT

pytestmark = pytest.mark.usefixtures("small_chunks")
FEATURES = ["a", "b", "c"]
DEARER = {"target": "grenade", "prior": 0.05, "miss": 50, "false_alarm": 1}
COUNTED = ("items", "flagged", "confusion", "cost", "miss", "false_alarm", "error_rate", "priors", "outgoing")


@pytest.fixture(autouse=True)
def model(draw, small_chunks, monkeypatch):
    monkeypatch.setattr(table_runner, "_ROWS_PER_PIECE", 300)
    table = draw(2000, 9)
    (model := beltwise.fit(table[FEATURES], table["label"], covariance="full")).save("line")
    for name, miss in (("old", 1), ("new", 50)):
        Path(f"{name}.toml").write_text(
            f'policy = {{ target = "grenade", prior = 0.05, miss = {miss}, false_alarm = 1 }}\n'
        )
    return model


@pytest.fixture
def figures(command):
    return lambda line: json.loads(command(f"{line} --json"))


@pytest.mark.parametrize("more", ["", "--item item", "--delay 20 --item item"])
def test_files_are_evaluated_as_the_table_that_they_make(figures, draw, scatter, more):
    scatter(draw(500, frames=6))
    assert figures(f"evaluate line data {more}") == figures(f"evaluate line whole.csv {more}")


def test_counts_stay_exact_when_the_scores_are_sampled(figures, draw, scatter, model):
    table = draw(9000).with_columns(pl.when(pl.col("c") < -1.5).then(pl.lit("plum")).otherwise("label").alias("label"))
    scatter(table)
    sampled, whole = figures("evaluate line data --sample 1500"), figures("evaluate line data")
    outcomes = table.with_columns(action=model.decide(table).actions).filter(pl.col("label") != "plum")
    for label, action, count in outcomes.group_by("label", "action").len().rows():
        assert sampled["confusion"][label][action] == count
    assert [sampled[key] for key in COUNTED] == [whole[key] for key in COUNTED]
    assert sampled["notes"][:-1] == whole["notes"] != []
    assert "all 9,000 items" in sampled["notes"][-1]
    assert sampled["cllr"] != whole["cllr"]
    assert (sampled["eer"], sampled["cllr"]) == pytest.approx((whole["eer"], whole["cllr"]), rel=0.2)


def test_a_class_can_arrive_while_learning(figures, draw):
    bananas = draw(200, 1).with_columns(pl.col("a") + 30, label=pl.lit("banana"))
    pl.concat([draw(300), bananas]).write_csv("bananas.csv")
    Path("c.toml").write_text("learning.new_classes = true")
    found = figures("evaluate line bananas.csv --delay 0 --config c.toml")
    assert (found["items"], sum(found["confusion"]["banana"].values())) == (500, 200)


def test_folds_of_a_sample_stand_for_all_the_items(figures, draw, scatter):
    table = scatter(draw(6000))
    Path("c.toml").write_text('training.covariance = "full"')
    sampled, whole = (
        figures(f"evaluate data/0.csv data/2.parquet --config c.toml {more}") for more in ("--sample 900", "")
    )
    assert sampled["error_rate"]["low"] < whole["error_rate"]["value"] < sampled["error_rate"]["high"]
    assert sum(sampled["confusion"]["pear"].values()) == pytest.approx((table[:4500]["label"] == "pear").sum())
    assert "of the 4,500 items" in sampled["notes"][0]


def test_changes_are_listed_by_file_and_charged_together(figures, draw, scatter, model):
    table = scatter(draw(3000))
    old, new = (model.decide(table, beltwise.Policy(**DEARER | {"miss": miss})).actions for miss in (1, 50))
    line = "replay line {} --config old.toml --new-config new.toml"
    many, one = figures(line.format("data -o changes.parquet")), figures(line.format("whole.csv"))
    changes, starts = (
        pl.read_parquet("changes.parquet"),
        {"0.csv": 0, "2.parquet": 1500, "3.jsonl": 2250, "4.csv.gz": 2625},
    )
    rows = [starts[Path(file).name] + item for file, item in changes["file", "item"].rows()]
    assert rows == np.flatnonzero(old != new).tolist() != []
    assert changes.to_dicts() == many.pop("changes")
    assert many | {"changes": one["changes"]} == one
    is_grenade = (table["label"] == "grenade").to_numpy()
    assert many["cost_after"] == 50 * (is_grenade & (new == "pass")).sum() + (~is_grenade & (new == "eject")).sum()


def test_items_cut_anew_are_paired_across_pieces(figures, draw, monkeypatch):
    """A higher gate misses the faint items, and finds the others a frame later."""
    rng, items = np.random.default_rng(0), draw(400)
    is_faint = rng.random(400) < 0.3
    levels = np.where(is_faint[:, None], [0, 0.5, 0.5, 0.5, 0], [0, 0.5, 1, 1, 0]).reshape(-1)
    belt = items[np.arange(2000) // 5].with_columns(presence=levels)
    belt.with_columns(pl.when(pl.col("presence") > 0).then("label")).write_csv("belt.csv")
    for name, level in (("low", 0.3), ("high", 0.8)):
        Path(name).write_text(f'segmenter = {{ kind = "gate", channel = "presence", on = {level}, off = 0.2 }}')
    monkeypatch.setattr("beltwise.stream.tables.delimited.BLOCK_SIZE", 3000)
    monkeypatch.setattr(table_runner, "_ROWS_PER_PIECE", 1)
    for old, new, lacking in (("low", "high", "after"), ("high", "low", "before")):
        found = figures(f"replay line belt.csv --config {old} --new-config {new}")
        alone = [change["first"] for change in found["changes"] if change[lacking] is None]
        assert alone == (5 * np.flatnonzero(is_faint) + 1).tolist()
        assert found["items_before"] + found["items_after"] == 800 - is_faint.sum()


def test_journals_are_pooled(figures):
    for name in ("one", "two"):
        shutil.copytree(ROOT / "tests" / "formats" / "format-1" / "state", name)
    Path("c.toml").write_text('policy = { target = "grenade", miss = 1, false_alarm = 1 }')
    one, both = (
        figures(f"replay {folders} --new-config c.toml") for folders in ("--state one", "--state one --state two")
    )
    assert both["items_before"] == 2 * one["items_before"] > 0
    assert both["changes"] == [{"file": name} | change for name in ("one", "two") for change in one["changes"]] != []
    for name in ("one", "two"):
        Path(shutil.move(name, Path("beltwise-state", name)), "lock").touch()
    assert figures("replay --new-config c.toml")["moves"] == both["moves"]  # a plant, in the usual folder


def test_reports_do_not_depend_on_where_tasks_run(figures, draw, scatter, unruly_map, monkeypatch):
    scatter(draw(3000))
    lines, found = ["evaluate line data --sample 500", "replay line data --new-config new.toml -o changes.csv"], []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for spread in (map, unruly_map, pool.map):
            monkeypatch.setattr(options, "spreading", lambda *_, spread=spread: nullcontext(spread))
            found.append([*map(figures, lines), Path("changes.csv").read_text()])
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("evaluate line data short.csv", "short.csv has no column 'b'"),
        ("evaluate line data bare.csv", "bare.csv has no column 'label'"),
        ("evaluate line data/1.csv", "no rows"),
        ("evaluate line", "line is a model; give a table"),
        ("evaluate line data --label a", "thousands of different values"),
        ("evaluate line data --html data/0.csv", "also an input"),
        ("evaluate line - --ray auto", "cannot read from a pipe"),
        ("evaluate line data --ray auto --workers 2", "give one of them"),
        ("replay line data short.csv --new-config new.toml", "short.csv has no column 'b'"),
        ("replay data whole.csv --new-config new.toml", "give a model and its data"),
        ("replay data --new-config new.toml", "folder as --state"),
        ("replay --config old.toml --new-config new.toml", "holds its own settings"),
        ("replay --state empty --new-config new.toml", "empty: it holds no journal"),
        ("replay line empty --new-config new.toml", "empty holds no file"),
    ],
)
def test_bad_input_is_refused(command, draw, scatter, line, said):
    table = scatter(draw(5000))
    table[:9].drop("b").write_csv("short.csv")
    table[:9].drop("label").write_csv("bare.csv")
    Path("empty").mkdir()
    with pytest.raises(InputError, match=said):
        command(line)
