"""Unlabelled data raises an alarm and proposes a correction, which takes effect only on evidence."""

import numpy as np
import pytest

import beltwise
from beltwise import Pipeline, Policy
from beltwise.detectors.drift.reference import Reference
from beltwise.stream.log import Block, Labelling
from beltwise.stream.outputs import Decisions
from tests.small_line import FEATURES, MEANS, POLICY, SPREAD, excess_cost, items, run, trained

LAMP = np.array([0, 5, 0]) * SPREAD
RED = {"drifting": ["red"]}


def rejects(actions):
    return actions == "eject"


def trouble(pipeline, source="default"):
    return pipeline.status()["troubled_sources"].get(source)


def named(events, name):
    return [event for event in events if event.event == name]


@pytest.mark.parametrize("covariance", [None, "full"])
@pytest.mark.parametrize("deviations", [1, 5, -2, -5])
def test_without_labels_a_move_is_reported_and_changes_no_decision(covariance, deviations):
    pipeline, X = Pipeline(trained(covariance), POLICY), items(4, 3000)[0] + [0, deviations, 0]
    actions, events = run(pipeline, X)
    assert actions.tolist() == trained(covariance).decide(X, POLICY).actions.tolist()
    moved = next(each for each in events if each.detail["of"] == "readings").detail["features"]
    assert [name for name, shift in moved.items() if abs(shift) > 0.25] == ["red"]
    assert trouble(pipeline)["shifts"] == {}
    spread = trained(covariance).profile.spread[0, 1]  # of the typical apples, so a little under 1
    assert trouble(pipeline)["proposal"]["shifts"] == pytest.approx({"red": deviations / spread}, abs=0.2)
    assert named(run(pipeline, items(5, 300)[0])[1], "recovered")
    assert trouble(pipeline) is None


@pytest.mark.parametrize("deviations", [2, 5, -2, -5])
@pytest.mark.parametrize(
    ("learning", "has_labels", "grounds"), [(RED, False, "learning.drifting"), ({}, True, "labelled items")]
)
def test_the_apples_move_the_grenade_model_under_a_new_lamp(deviations, learning, has_labels, grounds):
    pipeline, shift = Pipeline(trained(), POLICY, learning=learning), np.array([0, deviations, 0]) * SPREAD
    assert excess_cost(pipeline, shift) > 2
    X, y = items(4, 6000)
    _, events = run(pipeline, X + shift, y if has_labels else None, rejects)
    assert excess_cost(pipeline, shift) < excess_cost(Pipeline(trained(), POLICY)) + 0.05
    assert named(events, "shift")[0].detail["features"].keys() == {"red"}
    assert grounds in trouble(pipeline)["grounds"]


def test_a_change_of_gain_is_corrected():
    pipeline, X = (
        Pipeline(trained(), POLICY, learning={"drifting": ["weight"], "max_shift": 20}),
        items(4, 8000, 0.01)[0],
    )
    actions, _ = run(pipeline, X * [0.7, 1, 1])
    assert (actions != trained().decide(X, POLICY).actions)[4000:].mean() < 0.01


def test_labels_of_the_common_class_alone_stop_the_false_alarms():
    pipeline, (X, y) = Pipeline(trained(), POLICY), items(4, 3000, 0)
    actions, _ = run(pipeline, X + LAMP, y)
    assert (actions[2000:] == "eject").mean() < 0.05
    assert pipeline.status()["contexts"][""]["learning"]["savings"]["low"] > 1000


def test_a_move_of_one_class_is_not_the_sensor():
    pipeline, (X, y) = Pipeline(trained(), POLICY), items(4, 6000, 0.03)
    _, events = run(pipeline, X + np.outer(y == "apple", LAMP), y)
    assert not named(events, "shift")


def test_a_confirmed_correction_does_not_follow_further_without_labels():
    pipeline, (X, y) = Pipeline(trained(), POLICY), items(4, 6000, 0.03)
    run(pipeline, X[:3000] + LAMP, y[:3000])
    before = trouble(pipeline)["shifts"]
    run(pipeline, X[3000:] + LAMP + np.outer(np.linspace(0, 1, 3000), [0, -2, 0]))
    assert trouble(pipeline)["shifts"] == before == pytest.approx({"red": 5}, abs=0.5)


def test_an_operator_accepts_and_rejects():
    pipeline, X = Pipeline(trained(), POLICY), items(4, 500)[0] + LAMP
    pipeline.push(items(3, 1)[0])
    with pytest.raises(beltwise.InputError, match="no correction is proposed"):
        pipeline.accept()
    with pytest.raises(beltwise.InputError, match="not a source"):
        pipeline.accept("defualt")
    run(pipeline, X)
    pipeline.accept()
    assert (run(pipeline, X)[0] == "eject").mean() < 0.05
    pipeline.reject()
    pipeline.configure(learning=RED)
    assert (run(pipeline, X)[0] == "eject").mean() > 0.8
    assert trouble(pipeline)["proposal"]["refused_by"] == "operator"
    run(pipeline, np.concatenate([X - LAMP, X]))
    assert trouble(pipeline)["shifts"].keys() == {"red"}


def test_no_correction_voids_a_cap():
    policy = Policy(target="grenade", max_false_alarm=0.05)
    model, X = beltwise.certify(trained(), *items(11, 1000)), items(4, 500)[0] + LAMP
    pipeline = Pipeline(model, policy, learning=RED)
    assert run(pipeline, X)[0].tolist() == model.decide(X, policy).actions.tolist()
    with pytest.raises(beltwise.InputError, match="cap"):
        pipeline.accept()


@pytest.mark.parametrize("reference_moves", [True, False])
def test_a_reference_object_confirms_a_move_only_if_it_shares_it(reference_moves):
    piece = {"weight": 120, "red": 1, "size": 0}
    pipeline = Pipeline(trained(), POLICY, learning={"references": {"test piece": piece}})
    run(pipeline, items(4, 500)[0] + LAMP)
    (decision,) = pipeline.push(list(piece.values()) + LAMP * reference_moves)
    assert pipeline.label(decision["item"], "test piece")
    assert trouble(pipeline)["grounds"] == ("the reference 'test piece' has moved alike" if reference_moves else None)
    pipeline.label(pipeline.push(piece)[0]["item"], "test piece")
    assert trouble(pipeline)["grounds"] is None


@pytest.mark.parametrize("belt_moves", [True, False])
def test_the_empty_belt_confirms_a_move_only_if_it_shares_it(belt_moves):
    X = items(4, 1500)[0]
    frames = np.zeros((len(X), 4, 4))  # each item is one frame, then three of empty belt; the last channel is presence
    frames[:, 0] = np.c_[X, np.ones(len(X))]
    frames[:, 1:, :3] = 0.1 * np.random.default_rng(0).normal(size=(len(X), 3, 3))
    frames[500:, : 4 if belt_moves else 1, :3] += LAMP
    outcomes = []
    for pieces in (1, 77):
        pipeline = Pipeline(trained(), POLICY, segmenter={"kind": "trigger", "channel": "presence"})
        outputs = pipeline.process(map(Block, np.array_split(frames.reshape(-1, 4), pieces)))
        outcomes.append([each["action"] for output in outputs if isinstance(output, Decisions) for each in output])
    assert outcomes[0] == outcomes[1]
    assert trouble(pipeline)["grounds"] == ("the empty belt has moved alike" if belt_moves else None)
    assert (outcomes[0][700:].count("eject") < 40) == belt_moves


@pytest.mark.parametrize("shift", [5 * SPREAD, MEANS["apple"] - MEANS["grenade"]])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_correction_is_withdrawn_at_once_when_the_sensor_is_back(shift, is_frozen):
    pipeline, (X, _) = Pipeline(trained(), POLICY, learning={"drifting": FEATURES}), items(1, 2000)
    run(pipeline, X + shift)
    pipeline = Pipeline.restore(pipeline.save())
    pipeline.configure(learning={"drifting": FEATURES, "enabled": not is_frozen})
    actions, events = run(pipeline, X[:200])
    assert [event.detail["features"] for event in named(events, "shift")] == [{}]
    assert (actions != trained().decide(X[:200], POLICY).actions).sum() <= 8


def test_labels_withdraw_a_correction_that_costs_more():
    pipeline, (X, _) = Pipeline(trained(), POLICY, learning=RED), items(1, 1000, 0)
    actions, events = run(pipeline, X + LAMP, ["grenade"] * 1000, delay=1, block=10)
    assert named(events, "shift")[-1].detail["reason"] == "it has cost more on labelled items"
    assert (actions[200:] == "eject").mean() > 0.8


def test_each_source_has_its_own_correction_within_a_bound():
    pipeline, (X, _) = Pipeline(trained(), POLICY, learning={"max_shift": 4} | RED), items(5, 2000)
    for source, deviations in (("steady", 0), ("moved", 3), ("far", 6)):
        pipeline.push(X + [0, deviations, 0], source)
    assert trouble(pipeline, "steady") is None
    assert trouble(pipeline, "moved")["shifts"] == pytest.approx({"red": 3}, abs=0.3)
    assert trouble(pipeline, "far")["shifts"] == {}


@pytest.mark.parametrize("lamp", [0, 2])
def test_a_burst_of_grenades_is_not_taken_for_drift(lamp):
    pipeline = Pipeline(trained(), POLICY, learning=RED)
    run(pipeline, items(6, 1024)[0])
    X = items(7, 3000, 1.0)[0]
    X[500:, 1] -= lamp
    actions, events = run(pipeline, X)
    assert (actions == "eject").mean() > 0.93
    assert not any("weight" in event.detail["features"] for event in named(events, "shift"))


def test_a_sorted_table_changes_no_decision():
    X = items(8, 8000)[0]
    X = X[np.argsort(X[:, 0])]
    assert run(Pipeline(trained(), POLICY), X)[0].tolist() == trained().decide(X, POLICY).actions.tolist()


def test_a_slow_fault_still_alarms_unless_that_feature_may_drift():
    model, (X, _) = beltwise.fit(items(0, 4000, 0)[0], features=FEATURES, novelty_rate=0.001), items(9, 30_000, 0)
    worn = X + np.outer(np.linspace(0, 7, len(X)), [0, 1, 0])
    flagged = [
        (run(Pipeline(model, learning={"drifting": names}), worn)[0][-1000:] == "eject").mean()
        for names in (None, ["weight"], ["red"])
    ]
    assert min(flagged[:2]) > 0.98
    assert flagged[2] < 0.01


def test_a_sound_line_on_which_many_items_fit_ill_is_seldom_diagnosed_and_still_watched(monkeypatch):
    rng, samples, diagnose = np.random.default_rng(0), [], Reference.diagnose
    monkeypatch.setattr(Reference, "diagnose", lambda *given: samples.append(given) or diagnose(*given))
    y = np.arange(8000) % 2
    model = beltwise.fit(rng.normal(size=(len(y), 30)) + 8 * y[:, None], y, covariance="full")
    pipeline, X = Pipeline(model), rng.normal(size=(100_000, 30))
    assert (model.anomaly_score(X) > model.novelty.ill_fit).mean() > 0.04
    assert run(pipeline, X, block=5000)[1] == []
    assert len(samples) <= 3
    X[:, 0] *= 1.8  # no mean moves, so only the fit shows it
    run(pipeline, X[:3000])
    assert trouble(pipeline)["proposal"]["gains"] == pytest.approx({"x0": 1.8}, abs=0.2)


def test_drift_alarms_name_the_feature_and_keep_quiet_on_a_steady_line():
    pipeline = Pipeline(trained(), POLICY, learning={"enabled": False})
    assert run(pipeline, items(10, 500_000)[0], block=5000)[1] == []
    X, y = items(11, 6000)
    X[3000:, 0] += 4
    _, events = run(pipeline, X, y)
    assert {event.detail["of"] for event in events} >= {"readings", "ill-fitting", "rejected"}
    assert {name for event in events for name in event.detail.get("features", ())} == {"weight"}


def test_a_rise_in_cost_rings_when_no_frame_looks_different():
    X, y = items(12, 6000)
    y[3000::10] = "grenade"
    _, events = run(Pipeline(trained(), POLICY, learning={"enabled": False}), X, y)
    assert events[0].detail["of"] == "cost"
    assert events[0].detail["now"] > 5 * events[0].detail["before"]


@pytest.mark.parametrize("seed", range(4))
def test_a_run_of_luck_among_many_labels_confirms_nothing(seed):
    X, y = items(seed, 8000, 0.1)
    X += np.outer(y == "apple", 0.4 * (MEANS["grenade"] - MEANS["apple"]))
    assert not named(run(Pipeline(trained(), POLICY), X, y, rejects)[1], "shift")


def test_labels_of_an_unmoved_class_withdraw_a_correction():
    pipeline, (X, y) = Pipeline(trained(), POLICY), items(4, 500, 0.05)
    run(pipeline, X + np.outer(y == "apple", [0, 3, 0]))
    pipeline.accept()
    labels = [Labelling(y[at], item=at) for at in np.flatnonzero(y == "grenade").tolist()]
    (withdrawn,) = named(pipeline.process(labels), "shift")
    assert "have not moved" in withdrawn.message
