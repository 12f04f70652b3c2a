"""Whatever reports the cost of a segmented recording charges its true items, found or not."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import beltwise
from beltwise.configs.schema import Columns, read_config
from beltwise.console.data_sources import scored_recording
from beltwise.console.items import Review
from beltwise.console.regions import Regions
from beltwise.console.tuning import TuningSession
from beltwise.stream.evaluation import table_runner
from beltwise.stream.scoring import Scorer
from beltwise.stream.tables import open_table

GAP = [(0, 0, None)] * 3
APPLE, GRENADE, FAINT_GRENADE = [(1, 0, "apple")] * 4, [(1, 9, "grenade")] * 3, [(0, 9, "grenade")] * 3
PHANTOM = [(1, 9, None)] * 2
# An apple and a grenade are found; a grenade is missed; one passes with the apple that it touches; nothing is ejected.
ROUND = [*APPLE, *GAP, *GRENADE, *GAP, *FAINT_GRENADE, *GAP, *APPLE, (1, 0, "grenade"), *GAP, *PHANTOM, *GAP]
ROUND += [*APPLE, *GAP] * 2
ROUNDS, ITEMS = 30, 7
CONFIG = """
segmenter = {{ kind = "gate", channel = "presence", on = 0.6, off = 0.4 }}
policy = {{ target = "grenade", miss = {miss}, false_alarm = 1 }}
training.covariance = "shared"
"""


def cost_of_a_round(miss):
    return 2 * miss + 1


@pytest.fixture(autouse=True)
def belt(command, monkeypatch):
    monkeypatch.setattr(table_runner, "_ROWS_PER_PIECE", 100)
    presence, weight, label = zip(*ROUND * ROUNDS, strict=True)
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (2, len(weight)))
    table = pl.DataFrame({"weight": weight + noise[0], "red": noise[1], "presence": presence, "label": label})
    table.write_csv("belt.csv")
    table.write_parquet("belt.parquet", row_group_size=50)
    densities = {name: {"mean": [mean, 0], "covariance": np.eye(2)} for name, mean in (("apple", 0), ("grenade", 9))}
    beltwise.define(densities, {"apple": 4, "grenade": 3}, ["weight", "red"]).save("line.model")
    Path("line.toml").write_text(CONFIG.format(miss=10))
    return table


@pytest.mark.parametrize(
    ("how", "rounds"),
    [
        ("line.model belt.csv", ROUNDS),
        ("line.model belt.parquet belt.csv --sample 100", 2 * ROUNDS),
        ("line.model belt.csv --delay 5", ROUNDS),
        ("belt.csv --folds 3 --features weight,red", ROUNDS),
    ],
)
def test_evaluate_charges_missed_merged_and_spare(command, how, rounds):
    figures = json.loads(command(f"evaluate {how} --config line.toml --json"))
    assert [figures[key] for key in ("items", "missed", "merged", "spare")] == [ITEMS * rounds, rounds, rounds, rounds]
    assert figures["cost"]["low"] < figures["cost"]["value"] == pytest.approx(cost_of_a_round(10) / ITEMS)
    assert figures["miss"]["value"] == pytest.approx(2 / 3)
    assert f"missed {rounds} items" in figures["notes"][0]


def test_items_that_are_too_short_for_their_key_are_charged(command, belt):
    ids = pl.col("label").rle_id()
    belt.with_columns(item=pl.when(pl.col("label").is_not_null()).then(ids)).write_csv("keyed.csv")
    Path("line.toml").write_text('segmenter = { kind = "key", min_frames = 4 }\ndata.item = "item"')
    figures = json.loads(command("evaluate line.model keyed.csv --config line.toml --json"))
    assert (figures["missed"], figures["cost"]["value"]) == (3 * ROUNDS, pytest.approx(3 / ITEMS))


def test_each_context_is_charged_for_its_own(command, belt):
    lanes = np.repeat(["gated", "framed"], len(belt) // 2)
    belt.with_columns(lane=lanes).write_csv("lanes.csv")
    framed = (
        'contexts.framed = { segmenter.kind = "frame", policy = { target = "grenade", miss = 1, false_alarm = 1 } }'
    )
    Path("line.toml").write_text(f'{CONFIG.format(miss=10)}data.context = "lane"\ncontexts.gated = {{}}\n{framed}')
    figures = json.loads(command("evaluate line.model lanes.csv --config line.toml --json"))
    assert figures["contexts"][""]["cost"]["value"] == pytest.approx(cost_of_a_round(10) / ITEMS)
    assert figures["contexts"]["framed"]["items"] == belt["label"].count() // 2
    replayed = json.loads(command("replay line.model lanes.csv --config line.toml --new-config line.toml --json"))
    assert replayed["cost_before"] == pytest.approx(figures["cost"]["value"] * figures["items"])


def test_replay_charges_them_though_both_runs_cut_alike(command):
    Path("dearer.toml").write_text(CONFIG.format(miss=20))
    figures = json.loads(command("replay line.model belt.csv --config line.toml --new-config dearer.toml --json"))
    assert figures["cost_before"] == figures["cost_after"] == ROUNDS * cost_of_a_round(20)


def test_the_console_charges_them():
    config = read_config(Path("line.toml"))
    with open_table("belt.csv") as table:
        tuning = TuningSession(scored_recording({"": beltwise.load("line.model")}, config, table), config.policy)
    view = tuning.view(tuning.before)
    assert view["figures"]["cost"].value == view["before"]["cost"].value == pytest.approx(cost_of_a_round(10) / ITEMS)
    assert all(each["item"] >= 0 for each in Review(tuning, tuning.before).lists()["borderline"])
    assert Regions(tuning.scored).draw(tuning.before.rule, "weight", "red")["data"]


def test_sources_with_the_same_frame_numbers_are_matched_apart(command, belt):
    """Their rows take turns, and the second lags by three frames, so that its items overlap the first one's."""
    late = pl.concat([belt[-3:], belt[:-3]])
    both = pl.concat([each.with_row_index("at").with_columns(lane=lane) for lane, each in enumerate((belt, late))])
    both.sort("at", "lane").drop("at").write_csv("lanes.csv")
    figures = json.loads(command("evaluate line.model lanes.csv --group lane --config line.toml --json"))
    assert [figures[key] / (2 * ROUNDS) for key in ("items", "missed", "merged", "spare")] == [ITEMS, 1, 1, 1]
    with open_table("lanes.csv") as table:
        config = read_config(Path("line.toml"))
        score = Scorer(beltwise.load("line.model"), config.line, Columns(group="lane")).events(table)
    assert score.summary()["cost"] == 2 * ROUNDS * cost_of_a_round(10)
