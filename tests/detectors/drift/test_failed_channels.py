"""A failed channel is reported without any setting, and is never corrected."""

import numpy as np
import pytest

import beltwise
from beltwise import Pipeline
from tests.small_line import FEATURES, POLICY, items, run, trained


def reports(events):
    return [(event.detail["channel"], event.detail["health"]) for event in events if event.event == "channel"]


@pytest.mark.parametrize("covariance", [None, "full"])
@pytest.mark.parametrize(("reading", "health"), [(100.0, "stuck"), (np.nan, "silent")])
def test_a_stuck_or_silent_channel_is_reported_and_left_out(covariance, reading, health):
    pipeline, (X, _) = Pipeline(trained(covariance), POLICY, learning={"drifting": FEATURES}), items(1, 3000, 0.01)
    broken, without = X.copy(), X.copy()
    broken[:, 0], without[:, 0] = reading, np.nan
    assert reports(run(pipeline, broken[:100])[1]) == [("weight", health)]
    assert pipeline.status()["troubled_sources"]["default"]["channels"] == {"weight": health}
    actions, events = run(pipeline, broken)
    assert actions.tolist() == trained(covariance).decide(without, POLICY).actions.tolist()
    assert reports(events) == []
    assert reports(run(pipeline, X[:1])[1]) == [("weight", "healthy")]
    assert pipeline.counts[f"channels_{health}"] == 1


def test_a_lot_that_pins_the_scale_is_still_ejected():
    X = items(1, 500, 0)[0]
    X[:, 0] = 130
    actions, events = run(Pipeline(trained(), POLICY), X)
    assert set(actions) == {"eject"}
    assert ("weight", "stuck") in reports(events)


def test_items_get_the_fallback_when_what_is_left_cannot_tell_the_classes_apart():
    X = items(1, 300)[0]
    X[:, :2] = np.nan
    decisions = Pipeline(trained(), POLICY).push(X)
    assert {(each["action"], "blank" in each["flags"]) for each in decisions[100:]} == {("eject", True)}


def test_a_channel_that_rested_in_training_is_not_stuck():
    (X, y), rng = items(0, 4000, 0.15), np.random.default_rng(0)
    temperature = rng.normal(size=40).repeat(200)
    model = beltwise.fit(np.c_[X, temperature[:4000]], y)
    assert reports(run(Pipeline(model, POLICY), np.c_[items(1, 4000)[0], temperature[4000:]])[1]) == []


@pytest.mark.parametrize(("noise", "has_labels"), [(0.1, False), (20, False), (2, True)])
def test_a_channel_that_reads_noise_is_reported_and_never_corrected(noise, has_labels):
    pipeline, (X, y) = Pipeline(trained(), POLICY, learning={"max_shift": 100}), items(1, 5000, 0.02)
    X[:, 0] = 60 + noise * np.random.default_rng(0).normal(size=len(X))
    actions, events = run(pipeline, X, y if has_labels else None)
    assert reports(events) == [("weight", "unrelated")]
    assert actions.tolist() == trained().decide(X, POLICY).actions.tolist()
    with pytest.raises(beltwise.InputError, match="has failed"):
        pipeline.accept()
    assert reports(run(pipeline, items(2, 1200)[0])[1]) == [("weight", "healthy")]


def test_a_channel_that_no_longer_goes_with_the_others_is_named():
    rng = np.random.default_rng(0)
    y = rng.random(5000) < 0.2
    X = rng.normal(size=(5000, 1)) + 0.3 * rng.normal(size=(5000, 4)) + np.outer(y, [3, 0, 0, 0])
    pipeline = Pipeline(beltwise.fit(X[:3000], y[:3000]))
    X[3000:, 2] = rng.permutation(X[3000:, 2])
    assert reports(run(pipeline, X[3000:])[1]) == [("x2", "unrelated")]


@pytest.mark.parametrize("share", [0.3, 0.5, 0.7])
def test_another_product_among_the_items_is_no_failed_channel(share):
    X = items(1, 2000)[0]
    X[np.random.default_rng(0).random(len(X)) < share, 1] += 12
    assert reports(run(Pipeline(trained(), POLICY), X)[1]) == []


@pytest.mark.parametrize("level", [96, 100])
def test_a_channel_that_sticks_with_a_little_jitter_is_reported_and_never_corrected(level):
    X, y = items(1, 2000, 0.05)
    X[:, 0] = level + 0.02 * np.random.default_rng(0).normal(size=len(X))
    _, events = run(Pipeline(trained(), POLICY, learning={"drifting": FEATURES}), X, y)
    assert reports(events) == [("weight", "unrelated")]
    assert "shift" not in [event.event for event in events]


def test_a_change_in_the_spread_of_many_features_is_no_failed_channel():
    X = items(1, 2000)[0]
    assert reports(run(Pipeline(trained(), POLICY), 0.05 * X + 50)[1]) == []


@pytest.mark.parametrize(("step", "blank_share"), [(1.5, 0), (0.01, 0.05), (0.01, 0.5)])
def test_a_coarse_channel_or_one_with_blanks_is_found_stuck_too(step, blank_share):
    (X, y), (later, _) = items(0, 4000, 0.15), items(1, 1000)
    X[:, 0] = (X[:, 0] / step).round() * step
    later[:, 0] = np.where(np.random.default_rng(0).random(1000) < blank_share, np.nan, 100.5)
    pipeline = Pipeline(beltwise.fit(X, y, features=FEATURES), POLICY)
    run(pipeline, later[:300])
    assert reports(run(pipeline, later[300:])[1]) == []
    assert pipeline.status()["troubled_sources"]["default"]["channels"] == {"weight": "stuck"}


@pytest.mark.parametrize("policy", [POLICY, None])
@pytest.mark.parametrize("has_a_switch", [False, True])
def test_a_sensor_that_hangs_on_a_good_item_passes_nothing(policy, has_a_switch):
    X, y = items(0, 4000, 0.15)
    if has_a_switch:
        X = np.c_[X, y == "apple"]
    pipeline = Pipeline(beltwise.fit(X, y), policy)
    decisions = pipeline.push(X[y == "apple"][:1].repeat(300, axis=0))
    assert {(each["action"], *each["flags"]) for each in decisions[100:]} == {
        ("eject" if policy else "unknown", "blank")
    }
    assert not pipeline.push(X[y == "apple"][1])[0]["flags"]


def test_coarse_slow_sensors_are_not_stuck_though_training_saw_them_seldom():
    time = np.arange(20_000)
    X = np.c_[20 + 4 * np.sin(time / 900), 50 + 5 * np.sin(time / 1400)]
    X = (X + np.random.default_rng(0).normal(0, 0.02, X.shape)).round()
    model = beltwise.fit(X[::60], np.where(X[::60, 0] > 22, "hot", "ok"), covariance="shared")
    pipeline = Pipeline(model, beltwise.Policy(target="hot", miss=10, false_alarm=1))
    pipeline.push(X[:1000])
    assert not any("blank" in each["flags"] for each in pipeline.push(X[1000:]))


def test_a_lively_sensor_that_hangs_on_one_frame_after_another_stays_stuck():
    X = items(1, 500, 0)[0]
    decisions = Pipeline(trained(), POLICY).push(np.vstack([X, X[:3].repeat(300, axis=0)]))
    assert all("blank" in each["flags"] for each in decisions[-200:])
