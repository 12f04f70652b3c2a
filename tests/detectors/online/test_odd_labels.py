"""Glitches, new classes and changes of model must neither stop the line nor do lasting harm."""

import numpy as np
import pytest

import beltwise
from beltwise import Pipeline, Policy
from beltwise.stream.log import Block
from tests.small_line import FEATURES, POLICY, items, run, trained


def events_named(events, name):
    return [event for event in events if event.event == name]


def test_a_line_that_starts_from_nothing_refuses_a_cap():
    with pytest.raises(beltwise.InputError, match="a cap needs a certified model"):
        Pipeline(beltwise.blank(["x"]), Policy(target="grenade", max_false_alarm=0.01))


def test_a_class_that_the_settings_cannot_take_is_a_counted_refusal():
    pipeline = Pipeline(beltwise.blank(["x"]), learning={"audit": 0.1, "audit_action": "inspect"})
    pipeline.push([1.0])
    assert not pipeline.label(0, "apple")
    assert pipeline.counts["labels_of_unknown_classes"] == 1
    assert len(pipeline.push([1.0])) == 1


def test_the_learnt_model_decides_if_the_policy_needs_its_new_class():
    pipeline = Pipeline(trained("full", 200), learning={"new_classes": True, "half_life": 2})
    pipeline.push([120.0, 9, 0])
    pipeline.label(0, "pear")
    pipeline.configure(policy=Policy(target="pear", miss=5, false_alarm=1))
    run(pipeline, *items(1, 3000, 0.3))
    assert pipeline.status()["contexts"][""]["learning"]["decides"] == "learnt"
    assert "pear" in pipeline.push([120.0, 9, 0])[0]["posterior"]


def test_one_glitch_leaves_a_small_trained_class_usable():
    X, y = items(0, 1000, 0)
    X[:8], y[:8] = X[:8] + [6, -2, 0], "grenade"
    pipeline = Pipeline(beltwise.fit(X, y))
    pipeline.push([65535, 3, 0])
    pipeline.label(0, "grenade")
    X, y = items(3, 4000, 0.5)
    assert (pipeline.model.decide(X, Policy(priors={"apple": 0.5, "grenade": 0.5})).classes != y).mean() < 0.08


@pytest.mark.parametrize("covariance", [None, "full"])
@pytest.mark.parametrize(("at", "glitch"), [(0, 65535), (5, 65535), (5, 3.4e38), (30, -65535)])
def test_a_glitch_among_the_first_labels_is_forgotten(covariance, at, glitch):
    X, y = items(1, 2000, 0.4)
    X[at, 0] = glitch
    actions, _ = run(Pipeline(beltwise.blank(FEATURES, covariance)), X, y, delay=1, block=10)
    assert (actions != y)[1000:].mean() < 0.05


@pytest.mark.parametrize(("gain", "offset"), [(1, 1e9), (1e-9, 0)])
def test_a_line_from_nothing_ignores_units(gain, offset):
    X, y = items(1, 1500, 0.4)
    actions, _ = run(Pipeline(beltwise.blank(FEATURES)), (X - X[0]) * gain + offset, y, delay=1, block=10)
    assert (actions != y)[500:].mean() < 0.06


@pytest.mark.parametrize("policy", [None, Policy(target="grenade", prior=0.1)])
@pytest.mark.parametrize("covariance", [None, "full"])
def test_a_common_new_class_earns_its_prior_and_is_kept(covariance, policy):
    X, y = items(1, 6000, 0.1)
    pears = np.random.default_rng(5).random(6000) < 0.3
    X[pears], y[pears] = items(7, pears.sum(), 0)[0] - [6, 0, 0], "pear"
    actions, events = run(Pipeline(trained(covariance), policy, learning={"new_classes": True}), X, y)
    assert (actions[3000:][pears[3000:]] == "pear").mean() > 0.75
    assert not events_named(events, "fell_back")


def test_rejects_alone_do_not_drag_a_class_that_is_often_missed():
    def overlapping(seed, count, share):
        rng = np.random.default_rng(seed)
        is_grenade = rng.random(count) < share
        return rng.normal(size=(count, 2)) + np.outer(is_grenade, [2.5, 0]), np.where(is_grenade, "grenade", "apple")

    model = beltwise.fit(*overlapping(0, 2000, 0.1), covariance="full")
    pipeline = Pipeline(model, Policy(target="grenade", prior=0.05, miss=3, false_alarm=1))
    run(pipeline, *overlapping(1, 40_000, 0.05), lambda actions: actions == "eject", delay=1, block=500)
    assert beltwise.gaussians(pipeline.model, "grenade")[0].mean[0] == pytest.approx(2.5, abs=0.15)


def test_a_label_that_was_pulled_in_is_taken_back_exactly():
    model = trained("full", 200)
    pipeline = Pipeline(model)
    pipeline.push([80, 9, 0])
    pipeline.label(0, "grenade")
    pipeline.label(0, "apple")
    (before,), (after,) = beltwise.gaussians(model, "grenade"), beltwise.gaussians(pipeline.model, "grenade")
    np.testing.assert_allclose(after.covariance, before.covariance, rtol=1e-6)


def test_a_waiting_item_keeps_its_text_level_when_the_model_changes():
    def with_levels(*levels):
        table = {"x": np.random.default_rng(0).normal(size=200), "colour": np.array(levels * 100)}
        return beltwise.fit(table, ["a", "b"] * 100, discrete=["colour"], covariance="full")

    early, late = Pipeline(with_levels("green", "red")), Pipeline(with_levels("blue", "green"))
    for pipeline in (early, late):
        pipeline.push({"x": 0.0, "colour": "green"})
        pipeline.configure(with_levels("blue", "green"))
        pipeline.label(0, "a")
    np.testing.assert_array_equal(early.model.discrete.counts, late.model.discrete.counts)


def test_items_that_a_model_of_other_features_cannot_learn_are_counted():
    pipeline, (X, y) = Pipeline(trained("full"), POLICY), items(0, 300, 0.3)
    pipeline.push(X[:7])
    pipeline.configure(beltwise.fit(X[:, :2], y, features=FEATURES[:2], covariance="full"))
    assert pipeline.counts["items_never_labelled"] == 7


def test_restoring_is_exact_after_a_switch_to_adaptive():
    pipeline, (X, y) = Pipeline(trained("full")), items(1, 400, 0.3)
    run(pipeline, X, y)
    pipeline.configure(learning={"adaptive": True})
    pipeline.push(X[0])
    pipeline.label(400, "apple")
    assert Pipeline.restore(pipeline.save()).push(X[:50]) == pipeline.push(X[:50])


def test_a_time_too_large_for_a_float_comes_back():
    assert Pipeline(trained("full")).push([100, 5, 0], time=10**400)[0]["time"] == 10**400


def test_a_change_of_the_class_mix_alone_is_no_reason_to_fall_back():
    pipeline = beltwise.Pipeline(beltwise.fit(*items(0, 4000, 0.5), features=FEATURES), POLICY)
    events = [event for share in (0.02, 0.5, 0.02, 0.5) for event in run(pipeline, *items(1, 3000, share), delay=20)[1]]
    assert "fell_back" not in [event.event for event in events]


def test_under_a_cap_a_new_class_does_not_shift_the_others_counts():
    policy = beltwise.Policy(target="grenade", max_false_alarm=0.05)
    model = beltwise.fit(*items(0, 4000, 0.15), features=FEATURES, policy=policy)
    pipeline = beltwise.Pipeline(model, policy, learning={"new_classes": True})
    pipeline.push([80.0, 10, 0])
    pipeline.label(0, "acorn")
    run(pipeline, items(1, 2000)[0])
    assert pipeline.state.model_states[""].card.passed_share(pipeline.model.class_names.index("apple")) > 0.9


def test_the_store_of_waiting_items_keeps_its_size_when_more_is_noted():
    pipeline = beltwise.Pipeline(trained("full"), POLICY)
    pipeline.configure(learning={"adaptive": True})
    pipeline.process([Block(items(1, 400_000)[0])])
    assert len(pipeline.save()) < 34e6


def three_wide_classes(count):
    """They take turns, and have 30 features."""
    rng = np.random.default_rng(0)
    means, mixing = 0.4 * rng.normal(size=(3, 30)), np.eye(30) + 0.1 * rng.normal(size=(3, 30, 30))
    y = np.arange(count) % 3
    return means[y] + np.einsum("nij,nj->ni", mixing[y], rng.normal(size=(count, 30))), np.array(["a", "b", "c"])[y]


def test_a_new_class_of_a_full_model_is_still_found_when_its_frames_first_suffice():
    X, y = three_wide_classes(3180)
    known = np.flatnonzero(y[:3000] != "c")
    pipeline = Pipeline(beltwise.fit(X[known], y[known], covariance="full"), learning={"new_classes": True})
    actions, _ = run(pipeline, X[3000:], y[3000:], delay=1, block=5)
    assert (actions[y[3000:] == "c"][30:] == "c").mean() > 0.6


@pytest.mark.parametrize("rows", [10, 25])
def test_a_full_model_with_fewer_rows_than_features_learns_without_falling_back(rows):
    X, y = three_wide_classes(3 * rows + 900)
    model = beltwise.fit(X[: 3 * rows], y[: 3 * rows], covariance="full")
    X, y = X[3 * rows :], y[3 * rows :]
    actions, events = run(Pipeline(model), X, y, delay=1, block=5)
    assert not events_named(events, "fell_back")
    assert (actions != y).mean() < (model.decide(X).classes != y).mean() / 2
