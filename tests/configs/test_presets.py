"""Each preset from `init` to `score --events`, and one through the service."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from beltwise.cli import app


@pytest.fixture
def command(tmp_path, monkeypatch):
    """In this process, which saves a second of imports a call."""
    monkeypatch.chdir(tmp_path)

    def run(words):
        return CliRunner().invoke(app, words.split(), catch_exceptions=False).stdout

    return run


def episodes(seed, length, count):
    """Noise, and a label that is 1 in so many stretches."""
    label = np.tile(np.repeat([0, 0, 1, 0], length), count)
    return np.random.default_rng(seed).normal(size=(2, len(label))), label


def recording(preset, seed, belt):
    """A table, and the number of items in it."""
    if preset in ("items", "gate", "trigger", "hmm"):
        data = belt(300, seed)
        barrier = {"barrier": 1 * np.not_equal(data.y, None)} if preset == "trigger" else {}
        return pl.DataFrame(data.X | barrier | {"item": data.items.tolist(), "label": data.y.tolist()}), 300
    (a, b), label = episodes(seed, 640 if preset == "samples" else 60, 6)
    fault = np.sin(0.6 * np.arange(len(a))) * 3 if preset == "samples" else 8 * (preset == "state" or seed)
    return pl.DataFrame({"a": a + fault * label, "b": b, "label": label + (preset == "samples")}), 6


@pytest.mark.parametrize("preset", ["items", "gate", "trigger", "hmm", "state", "samples", "alarm"])
def test_a_preset_finds_every_item_once(command, belt, preset):
    recording(preset, 0, belt)[0].write_csv("known.csv")
    table, items = recording(preset, 1, belt)
    table.write_csv("unseen.csv")
    command(f"init line --preset {preset}")
    options = {"items": "--item item", "alarm": "--all-good"}.get(preset, "")
    command(f"train known.csv -o line.model --config line {options}")
    total = json.loads(command("score line.model unseen.csv --config line --events"))
    assert total["items"] == total["found_once"] == items
    assert total["phantoms"] <= (preset == "alarm")
    assert total["cost"] <= 0.04 * items + total["phantoms"]
    command("score line.model unseen.csv -o decisions.csv")
    assert len(pl.read_csv("decisions.csv")) == total["decisions"]


def test_text_levels_and_items_from_a_table(command, belt):
    table, _ = recording("items", 0, belt)
    tops = pl.col("label").replace({"apple": "stalk", "grenade": "pin"})
    table.select("diameter", "item", "label", top=tops).write_csv("known.csv")
    command("train known.csv -o line.model --item item --discrete top --covariance full")
    command("score line.model known.csv -o decisions.csv")
    assert pl.read_csv("decisions.csv")["class"].to_list() == belt(300).truth


@pytest.mark.parametrize("way", ["ranges", "order"])
def test_an_hmm_from_labels_in_another_table(command, belt, way):
    data = belt(200)
    pl.DataFrame(data.X).write_csv("frames.csv")
    since, last = np.array(data.spans).T
    pl.DataFrame({"since": since, "until": last + 1, "label": data.truth}).write_csv("labels.csv")
    command("init line --preset hmm")
    command(f"train frames.csv -o line.model --config line --{way} labels.csv --covariance full")
    command("simulate apples -o unseen.csv --items 200")
    assert json.loads(command("score line.model unseen.csv --events"))["found_once"] == 200


def test_the_service_decides_as_score_does(command, cli, belt):
    recording("hmm", 0, belt)[0].drop("item").write_csv("known.csv")
    command("init line --preset hmm")
    command("train known.csv -o line/line.model --config line --covariance full")
    command("simulate faulty -o unseen.csv --items 100")
    command("score line/line.model unseen.csv -o decisions.csv")
    expected = pl.read_csv("decisions.csv").select("first", "last", "action").rows()
    serve = [sys.executable, "-m", "beltwise", "run", "line", "--listen", "ipc://line.ipc"]
    with subprocess.Popen(serve, stderr=subprocess.DEVNULL) as service:
        try:
            command("send unseen.csv --to ipc://line.ipc --timeout 120")
            watched = cli("watch", "ipc://line.ipc", "--count", len(expected), "--timeout", 60).stdout
        finally:
            service.send_signal(signal.SIGTERM)
    assert [(each["first"], each["last"], each["action"]) for each in map(json.loads, watched.splitlines())] == expected


def set_lines(*starts):
    """Take the # off some lines of the config."""
    text = Path("line/beltwise.toml").read_text()
    for start in starts:
        assert f"# {start}" in text
        text = text.replace(f"# {start}", start)
    Path("line/beltwise.toml").write_text(text)


def test_a_label_is_left_out_of_training_scoring_and_folds(command, belt):
    table = recording("samples", 0, belt)[0]
    setup = table[1280:1920].with_columns(label=0 * pl.col("label"))  # it shakes just as an event does
    pl.concat([setup, table]).write_csv("known.csv")
    command("init line --preset samples")
    set_lines("leave_out")
    command("train known.csv -o line.model --config line")
    for words in ("score line.model known.csv", "evaluate known.csv --folds 3"):
        total = json.loads(command(f"{words} --config line --events --rate 64"))
        assert (total["items"], total["found_once"], total["false_alarms_an_hour"]) == (6, 6, 0)


@pytest.mark.parametrize("preset", ["gate", "hmm", "trigger"])
def test_a_raw_feed_is_cross_validated_and_certified(command, belt, preset):
    recording(preset, 0, belt)[0].write_csv("known.csv")
    recording(preset, 1, belt)[0].write_csv("unseen.csv")
    command(f"init line --preset {preset}")
    figures = json.loads(command("evaluate known.csv --config line --folds 3 --json"))
    assert figures["items"] == 300
    command("train known.csv -o line.model --config line --covariance full")
    assert "Certified on 300 items" in command("certify line.model unseen.csv -o line.model")


def test_folds_of_a_raw_feed_hold_whole_groups_out(command, belt):
    table = recording("gate", 0, belt)[0].drop("item")
    swapped = table.with_columns(pl.col("label").replace({"apple": "grenade", "grenade": "apple"}))
    pl.concat([table.with_columns(batch=pl.lit("a")), swapped.with_columns(batch=pl.lit("b"))]).write_csv("known.csv")
    command("init line --preset gate")
    assert json.loads(command("evaluate known.csv --config line --group batch --events"))["cost_an_item"] > 0.9


def test_training_reads_the_frame_numbers(command, belt):
    table = recording("gate", 0, belt)[0].with_row_index("seq")
    table.filter(pl.col("seq") != belt(300).spans[5][0] + 1).write_csv("known.csv")
    command("init line --preset gate")
    assert "Left out 1 of the items, for lost frames" in command("train known.csv -o line.model --config line")


def test_good_data_alone_gives_alarms_with_nothing_to_fill_in(command):
    for seed, name in enumerate(("good", "later")):
        (a, b), label = episodes(seed, 500, 2)
        pl.DataFrame({"a": a + 8 * seed * label, "b": b, "label": seed * label}).write_csv(f"{name}.csv")
    command("init line --preset alarm")
    command("train good.csv --all-good -o line.model --config line")
    total = json.loads(command("score line.model later.csv --config line --events"))
    assert total["found_once"] == 2
    assert total["frame_false_alarm_rate"] < 0.05


def test_an_alarm_needs_no_label_column_to_train_or_to_count_false_alarms(cli, command):
    (a, b), label = episodes(0, 100, 2)
    pl.DataFrame({"a": a, "b": b}).write_csv("good.csv")
    pl.DataFrame({"a": a + 8 * label, "b": b, "fault": label}).write_csv("later.csv")
    command("init line --preset alarm")
    train = ["train", "-o", "line.model", "--config", "line"]
    assert "give --all-good" in cli(*train, "good.csv", expect=2).stderr
    assert "'fault' has several values" in cli(*train, "later.csv", "--all-good", "--label", "fault").stderr
    trained = cli(*train, "good.csv", "--all-good")
    assert "several values" not in trained.stderr
    assert "priors" not in trained.stdout
    assert "The monitor watches" in trained.stdout
    score = ["score", "line.model", "later.csv", "--events"]
    scored = cli(*score)
    assert "every alarm counts as false" in scored.stderr
    total = json.loads(scored.stdout)
    assert total["items"] == 0
    assert total["false_alarms"] == total["decisions"] >= 2
    assert "did you mean 'fault'" in cli(*score, "--label", "falt", expect=2).stderr


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('background = "1"', 'background = "walk"', "no frame has the label 'walk'; use one of '1', '2'"),
        ("rate = 64", "rate = 1000", "are 3.91 apart and end at 500; suit the bands"),
    ],
)
def test_a_line_that_is_filled_in_wrongly_is_named(cli, command, belt, old, new, said):
    recording("samples", 0, belt)[0].write_csv("known.csv")
    command("init line --preset samples")
    config = Path("line/beltwise.toml")
    config.write_text(config.read_text().replace(old, new))
    assert said in cli("train", "known.csv", "-o", "line.model", "--config", "line", expect=2).stderr


def test_events_are_charged_by_their_own_context(command, line):
    line.model.save("line.model")
    Path("line.toml").write_text(
        'data.context = "lane"\nsegmenter = { kind = "gate", channel = "x", on = 3, off = 2 }\ncontexts.home = {}\n'
        'contexts.export.policy = { target = "high", miss = 50, false_alarm = 5 }'
    )
    rows = [f"{x},{label},{lane}" for lane in ("home", "export") for x, label in ((0, ""), (4, "high"), (0, ""))]
    Path("frames.csv").write_text("\n".join(["x,label,lane", *rows]))
    assert json.loads(command("score line.model frames.csv --config line.toml --events"))["cost"] == 1 + 50
