"""A model of good items, against a table of good and faulty ones."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import beltwise
from beltwise import InputError, Policy
from beltwise.cli.costs.tuning import _on_a_table
from beltwise.configs.schema import Config
from beltwise.console.api import ConsoleApi, Request

IS_FAULTY = np.arange(1000) % 5 == 0


@pytest.fixture(params=[{}, {"covariance": "full"}, {"projection": True}], ids=str)
def detector(request, tmp_path):
    X = np.random.default_rng(0).normal(size=(1000, 2))
    (model := beltwise.fit(X, features=["a", "b"], **request.param)).save(tmp_path / "good.model")
    return model


def written(folder, good, faulty):
    X = np.random.default_rng(1).normal(size=(1000, 2)) + np.outer(IS_FAULTY, [0, 3.5])
    table = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": np.where(IS_FAULTY, faulty, good)})
    table.write_csv(folder / "mixed.csv")
    return X


def errors(model, X):
    is_ejected = model.anomaly_score(X) > model.novelty.limit
    return (IS_FAULTY & ~is_ejected).sum(), (~IS_FAULTY & is_ejected).sum()


@pytest.mark.parametrize(
    "labels",
    [(0, 1), ("good", "bad"), ("Passed", "Failed"), ("OK", ["crack", "dent"] * 500)],
    ids=lambda each: str(each[0]),
)
def test_misses_and_false_alarms_are_counted_by_item(command, detector, tmp_path, labels):
    X = written(tmp_path, *labels)
    missed, false_alarms = errors(detector, X)
    assert missed > 20
    assert false_alarms > 0
    events = json.loads(command("score good.model mixed.csv --events"))
    assert [events[key] for key in ("items", "missed", "false_alarms")] == [1000, missed, false_alarms]
    assert events["cost"] == missed + false_alarms
    figures = json.loads(command("evaluate good.model mixed.csv --json"))
    assert figures["confusion"]["faulty"] == {"pass": missed, "eject": 200 - missed}
    assert figures["false_alarm"]["value"] == pytest.approx(false_alarms / 800)
    assert figures["auc"] == pytest.approx(roc_auc_score(IS_FAULTY, detector.anomaly_score(X)))
    assert figures["threshold"] == detector.novelty.limit


@pytest.mark.parametrize(
    "policy",
    [
        'target = "grenade"\nmiss = 50\nfalse_alarm = 2',
        'target = "grenade"\nloss = { good = { keep = 0, scrap = 2 }, grenade = { keep = 50, scrap = 0 } }',
    ],
)
def test_a_policy_names_the_fault_and_prices_the_errors(command, detector, tmp_path, policy):
    missed, false_alarms = errors(detector, written(tmp_path, "apple", "grenade"))
    with pytest.raises(InputError, match="do not say which are faulty"):
        command("evaluate good.model mixed.csv")
    assert "'grenade' count as faulty" in command("evaluate good.model mixed.csv --target grenade --html report.html")
    (tmp_path / "line.toml").write_text(f"[policy]\n{policy}")
    cost = 50 * missed + 2 * false_alarms
    assert json.loads(command("score good.model mixed.csv --events --config line.toml"))["cost"] == cost
    figures = json.loads(command("evaluate good.model mixed.csv --json --config line.toml"))
    assert figures["cost"]["value"] == pytest.approx(cost / 1000)


def test_labels_that_are_the_other_way_round_are_noticed(command, detector, tmp_path):
    written(tmp_path, 1, 0)
    assert "name the faulty label" in command("evaluate good.model mixed.csv")
    assert "name the faulty label" not in command("evaluate good.model mixed.csv --target 0")


def test_a_cap_is_evaluated_as_it_decides(command, tmp_path):
    policy, X = Policy(target="fault", max_false_alarm=0.05), written(tmp_path, 0, 1)
    model = beltwise.fit(np.random.default_rng(0).normal(size=(1500, 2)), features=["a", "b"], policy=policy)
    model.save(tmp_path / "good.model")
    (tmp_path / "line.toml").write_text('[policy]\ntarget = "fault"\nmax_false_alarm = 0.05')
    figures = json.loads(command("evaluate good.model mixed.csv --json --config line.toml"))
    assert figures["confusion"]["good"]["eject"] == (model.decide(X, policy).actions == "eject")[~IS_FAULTY].sum()
    assert 0.01 < figures["false_alarm"]["value"] < 0.05


def test_the_console_shows_thresholds_on_the_anomaly_score(command, detector, tmp_path):
    scores = detector.anomaly_score(written(tmp_path, 0, 1))
    view = ConsoleApi("", _on_a_table("good.model", "mixed.csv", Config())).view(Request())
    assert view["threshold"] == detector.novelty.limit
    assert view["figures"]["miss"].value == pytest.approx((scores[IS_FAULTY] < view["threshold"]).mean())
    assert any("costs do not move it" in note for note in view["notes"])


def test_explain_names_the_feature_at_fault(command, detector, tmp_path):
    worst = detector.anomaly_score(written(tmp_path, 0, 1)).argmax()
    assert command("explain good.model mixed.csv").splitlines()[1].startswith("b ")
    verdict, _, first, *_ = command(f"explain good.model mixed.csv --decision {worst}").splitlines()
    assert "class 'faulty', action 'eject'" in verdict
    assert first.split()[0] == "b"


def test_a_new_level_in_a_table_is_ejected_and_a_blank_one_is_not(command, tmp_path):
    sizes = np.random.default_rng(0).normal(size=200)
    pl.DataFrame({"size": sizes, "colour": ["red", "green"] * 100}).write_csv(tmp_path / "good.csv")
    (tmp_path / "later.csv").write_text("size,colour\n0,red\n0,\n0,blue\n")
    command("train good.csv --all-good --discrete colour -o good.model")
    command("score good.model later.csv -o scored.csv")
    assert pl.read_csv(tmp_path / "scored.csv")["action"].to_list() == ["pass", "pass", "eject"]
    assert command("explain good.model later.csv").splitlines()[1].startswith("colour ")


@pytest.mark.parametrize(
    ("policy", "miss", "false_alarm"),
    [
        ("", 1, 1),
        ('target = "crack"\nmiss = 50\nfalse_alarm = 2', 50, 2),
        ("loss.good = { pass = 0, eject = 3 }\nloss.dent = { pass = 9, eject = 0 }", 9, 3),
    ],
    ids=["no costs", "two costs", "a matrix"],
)
def test_each_actions_risk_is_its_cost_for_the_items_class(command, tmp_path, policy, miss, false_alarm):
    beltwise.fit(np.random.default_rng(0).normal(size=(200, 2)), features=["a", "b"]).save(tmp_path / "good.model")
    (tmp_path / "two.csv").write_text("a,b\n0.1,0.2\n9.5,9.1\n")
    (tmp_path / "line.toml").write_text(f"[policy]\n{policy}")
    command("score", "good.model", "two.csv", "--config", "line.toml", "-o", "verdicts.csv")
    rows = pl.read_csv(tmp_path / "verdicts.csv")["action", "risk_pass", "risk_eject"].rows()
    assert rows == [("pass", 0, false_alarm), ("eject", miss, 0)]
