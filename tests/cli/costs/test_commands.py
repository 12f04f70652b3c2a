import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import beltwise
from beltwise.detectors.errors import InputError

TARGETS, OTHERS = [-0.5, 1, 2, 3], [-3, -2, -1, 1.5]
TRIALS = [(f"a{at}", f"b{at}", score, at < 4) for at, score in enumerate(TARGETS + OTHERS)]


@pytest.mark.parametrize(
    ("prior", "actual", "least"),
    [(0.01, 0.035877871754524 / 0.1, 0.034593062385261 / 0.1), (0.5, 0.230949424665618 / 0.5, 0.218430246852872 / 0.5)],
)
def test_the_published_figures(command, real_data, prior, actual, least):
    line = f"metrics --target 1 --prior {prior} --miss 10 --false-alarm 1 --json"
    found = json.loads(command(line, real_data / "scores_ru2009.csv"))
    assert (found["act_dcf"], found["min_dcf"]) == pytest.approx((actual, least), abs=1e-12)


@pytest.mark.parametrize(
    ("scores", "key"),
    [
        (("", "{a} {b} {score}"), ("", "{a} {b} {word}")),
        (("", "{a}\t{b}\t{score}"), ("", "{bit} {a} {b}")),
        (("model,test,score\n", "{a},{b},{score}"), ("test,label,model\n", "{b},{word},{a}")),
    ],
)
def test_scores_find_their_key_in_any_order(command, tmp_path, scores, key):
    for name, (header, form), trials in (("scores", scores, TRIALS), ("key", key, TRIALS[::-1])):
        rows = [
            form.format(a=a, b=b, score=s, bit=int(t), word="target" if t else "nontarget") for a, b, s, t in trials
        ]
        (tmp_path / name).write_text(header + "\n".join(rows))
    assert json.loads(command("metrics scores --key key --json"))["cllr"] == pytest.approx(0.6587786232)


@pytest.mark.parametrize(
    ("scores", "options", "said"),
    [
        ("score,label\n1,a\n2,b\n", "", "name the one to detect"),
        ("score,label\n1,spam\n2,ham\n", "--target spm", "did you mean 'spam'"),
        ("score,label\n1,1\n,0\n", "", "row 2: the score is missing"),
        ("score,label,w\n1,1,1\n2,0,-1\n", "--weight w", "row 2: the weight is negative"),
        ("score,label\n1,1\n2,0\n", "--prior 1", "prior"),
        ("score,label\n1,1\n2,0\n", "--miss nan", "a cost is not above 0"),
        ("score,label\n1,1\n2,0\n", "--false-alarm 0", "a cost is not above 0"),
        ("score,label\n1,1\n2,0\n", "--html scores", "would be lost"),
        ("a b 1\n", "--key key", "have no score, such as 'a', 'c'"),
        ("a b 1\na c 2\na b 3\n", "--key key", "row 3: the trial 'a', 'b' is in row 1 too"),
    ],
)
def test_bad_scores_are_refused(command, tmp_path, scores, options, said):
    (tmp_path / "scores").write_text(scores)
    (tmp_path / "key").write_text("a b target\na c nontarget\n")
    with pytest.raises(InputError, match=said):
        command(f"metrics scores {options}")


def test_metrics_does_not_load_the_compiler(tmp_path):
    (tmp_path / "scores").write_text("score,label\n1,1\n-2,0\n")
    line = [sys.executable, "-X", "importtime", "-m", "beltwise", "metrics", tmp_path / "scores"]
    imported = subprocess.run(line, check=True, capture_output=True, text=True).stderr
    assert "polars" in imported
    assert "numba" not in imported


def test_one_class_gives_nulls_and_a_report(command, tmp_path):
    (tmp_path / "scores").write_text("score,label\n1,0\n-2,0\n")
    found = json.loads(command("metrics scores --target 1 --json --html report.html"))
    assert (found["eer"], found["miss"]["value"], found["false_alarm"]["value"]) == (None, None, 0.5)
    assert "one class" in (tmp_path / "report.html").read_text()


def test_held_out_cost_is_that_of_the_models_own_decisions(command, held, model, policy):
    found = json.loads(command("evaluate line.model held.csv --config line.toml --json"))
    passed, is_grenade = model.decide(held, policy).actions == "jam", (held["label"] == "grenade").to_numpy()
    miss, false_alarm = passed[is_grenade].mean(), 1 - passed[~is_grenade].mean()
    assert found["confusion"]["grenade"]["jam"] == (passed & is_grenade).sum()
    assert found["cost"]["value"] == pytest.approx(0.01 * 500 * miss + 0.99 * 10 * false_alarm)
    assert found["outgoing"]["value"] == pytest.approx(0.01 * miss / (0.01 * miss + 0.99 * (1 - false_alarm)))
    assert found["tuned"]["optimistic_cost"] < min(found["cost"]["value"], found["tuned"]["held_out_cost"])
    assert "(optimistic)" in command("evaluate line.model held.csv --config line.toml")


def test_cross_validation_holds_groups_out(command, tmp_path):
    """A label can be learnt by heart for each batch, and says nothing of other batches."""
    rng, batch = np.random.default_rng(0), np.arange(600) // 20
    X = rng.normal(size=(30, 40))[batch] + 0.05 * rng.normal(size=(600, 40))
    pl.DataFrame(X).with_columns(label=batch % 2, batch=batch).write_csv(tmp_path / "data.csv")
    (tmp_path / "c.toml").write_text('[training]\ncovariance = "shared"\n')
    leaky, fair = (
        json.loads(command(f"evaluate data.csv --config c.toml --json --{role} batch")) for role in ("ignore", "group")
    )
    assert (leaky["items"], fair["items"]) == (600, 600)
    assert leaky["error_rate"]["value"] < 0.02
    assert fair["error_rate"]["value"] > 0.25


@pytest.mark.parametrize("delay", [0, 40])
def test_stream_order_is_a_pipeline_fed_by_hand(command, held, model, tmp_path, delay):
    (moved := held.head(400).with_columns(pl.col("weight") + 1.5)).write_csv(tmp_path / "moved.csv")
    pipeline, wrong = beltwise.Pipeline(model, learning={"half_life": 20}), 0
    for at, (*x, label) in enumerate(moved.rows()):
        wrong += pipeline.push(x)[0]["action"] != label
        if at >= delay:
            pipeline.label(at - delay, moved["label"][at - delay])
    (tmp_path / "c.toml").write_text("[learning]\nhalf_life = 20\n")
    frozen, learning = (
        json.loads(command(f"evaluate line.model moved.csv --config c.toml --json {more}"))["cost"]["value"]
        for more in ("", f"--delay {delay}")
    )
    assert learning == pytest.approx(wrong / 400)
    assert learning < frozen


def test_replay_lists_the_changed_items_and_their_cost(command, held, model, policy, tmp_path):
    (tmp_path / "new.toml").write_text((tmp_path / "line.toml").read_text().replace("500", "2000"))
    dearer = policy.model_copy(update={"loss": policy.loss | {"grenade": {"jam": 2000, "squad": 0}}})
    rows = np.flatnonzero(model.decide(held, policy).actions != model.decide(held, dearer).actions)
    line = "replay line.model held.csv --config line.toml --new-config new.toml"
    found = json.loads(command(f"{line} --json -o changes.csv"))
    assert pl.read_csv(tmp_path / "changes.csv")["item"].to_list() == rows.tolist() != []
    assert found["cost_change"] == np.where(held["label"].to_numpy()[rows] == "apple", 10, -2000).sum()
    assert f"{len(rows)} items change" in command(line)


@pytest.mark.parametrize("line", ["evaluate line.model held.csv", "replay line.model held.csv --new-config line.toml"])
def test_a_misspelt_label_is_named(command, held, tmp_path, line):
    (tmp_path / "held.csv").write_text(held.write_csv() + "0,0,Apple\n0,0,aple\n")
    with pytest.warns(UserWarning, match="'Apple', in 1 row.*is read as 'apple'"):
        assert "'aple'" in command(line)


def test_replay_charges_the_item_that_another_gate_misses(command, held, tmp_path):
    empty = ["0,0,0,"] * 3
    rows = [*empty, *["0,0,1,apple"] * 3, *empty, *["3,0,0.5,grenade"] * 3, *empty, *["3,0,1,grenade"] * 3, *empty]
    (tmp_path / "belt.csv").write_text("\n".join(["weight,red,presence,label", *rows]))
    for name, level in (("low", 0.3), ("high", 0.8)):
        gate = f'[segmenter]\nkind = "gate"\nchannel = "presence"\non = {level}\noff = 0.2\n'
        (tmp_path / name).write_text((tmp_path / "line.toml").read_text() + gate)
    missed, added = (
        json.loads(command(f"replay line.model belt.csv --config {old} --new-config {new} --json"))
        for old, new in (("low", "high"), ("high", "low"))
    )
    assert [(row["first"], row["label"], row["before"], row["after"]) for row in missed["changes"]] == [
        (9, "grenade", "squad", None)
    ]
    assert (missed["cost_change"], added["cost_change"], added["changes"][0]["before"]) == (500, -500, None)


def test_features_on_the_command_line_replace_the_configs_choice(command, held, tmp_path):
    first, second = held.columns[:2]
    (tmp_path / "fewer.toml").write_text(f'data.ignore = ["{first}"]')
    chosen = command("evaluate held.csv --json --config fewer.toml --features", first)
    assert chosen == command("evaluate held.csv --json --ignore", ",".join(set(held.columns) - {first, "label"}))
    assert chosen != command("evaluate held.csv --json --features", second)


def test_the_console_says_how_to_tune_a_model_of_one_class(command, held, tmp_path):
    beltwise.fit(held.drop("label"), ["apple"] * len(held), covariance="full").save(tmp_path / "apple.model")
    with pytest.raises(InputError, match=r"one class.*max_false_alarm.*score --events"):
        command("tune apple.model held.csv")


@pytest.mark.parametrize("name", ["evaluate", "tune"])
def test_a_model_alone_is_known_under_any_name(command, model, tmp_path, name):
    model.save(tmp_path / "line")
    with pytest.raises(InputError, match="line is a model; give a table"):
        command(f"{name} line")


def test_an_item_takes_the_commonest_label_of_its_frames(command, held, tmp_path):
    labels = ["apple", "apple", "grenade", "apple", "apple"]
    pl.DataFrame({"weight": 0.0, "red": 0.0, "part": 1, "label": labels}).write_csv(tmp_path / "one.csv")
    found = json.loads(command("evaluate line.model one.csv --item part --json"))["confusion"]
    assert (found["apple"]["apple"], found["grenade"]["apple"]) == (1, 0)


def test_folds_judge_an_item_whole_however_long_it_is(command, tmp_path):
    part = np.arange(6).repeat(10_500)
    x = np.random.default_rng(0).normal(size=len(part)) + 5 * (part % 2)
    pl.DataFrame({"x": x, "part": part, "label": part % 2}).write_parquet(tmp_path / "long.parquet")
    (tmp_path / "c.toml").write_text('training = { covariance = "full", novelty_rate = 0 }')
    found = json.loads(command("evaluate long.parquet --item part --config c.toml --folds 3 --json"))
    assert (found["items"], found["flagged"], found["cost"]["value"]) == (6, 0, 0)
