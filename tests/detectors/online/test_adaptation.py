"""Learning from few, late, biased and wrong labels."""

import numpy as np
import polars as pl
import pytest

import beltwise
from beltwise import Pipeline, Policy
from tests.small_line import FEATURES, POLICY, excess_cost, items, run, trained, typical


def rejects(actions):
    return actions == "eject"


def everything(actions):
    return np.ones(len(actions), bool)


def flipped(y, share):
    wrong = np.random.default_rng(0).random(len(y)) < share
    return np.where(wrong, np.where(y == "apple", "grenade", "apple"), y)


@pytest.mark.parametrize(("wrong", "labelled"), [(0, everything), (0.05, everything), (0, rejects), (0.05, rejects)])
@pytest.mark.parametrize("audit", [0, 0.01])
def test_wrong_and_reject_only_labels_do_not_drag_the_model(wrong, labelled, audit):
    pipeline, (X, y) = (
        Pipeline(trained(count=1500), POLICY, learning={"audit": audit}),
        items(1, 20_000 if labelled is everything else 100_000),
    )
    before = excess_cost(pipeline)
    _, events = run(pipeline, X, flipped(y, wrong), labelled)
    assert pipeline.counts["labels_learnt"] > 500
    assert excess_cost(pipeline) < before + 0.03
    assert not [event for event in events if event.event in ("fell_back", "shift")]


@pytest.mark.parametrize("covariance", [None, "full"])
def test_reject_only_labels_leave_the_priors_and_the_passed_class_alone(covariance):
    model = beltwise.fit(*items(0, 10_000), features=FEATURES, covariance=covariance)
    pipeline = Pipeline(model, Policy(target="grenade", miss=100, false_alarm=1))
    run(pipeline, *items(2, 50_000), rejects)
    report = pipeline.status()["contexts"][""]
    assert report["priors"]["grenade"] == pytest.approx(model.shares[1], rel=0.25)
    assert report["passed"] is None
    assert pipeline.model.primary.class_counts[0] < model.primary.class_counts[0] + 10


def test_an_audit_gives_unbiased_rates_and_priors():
    policy, (X, y) = Policy(target="grenade", miss=1, false_alarm=1, fallback="eject"), items(3, 60_000, 0.3)
    pipeline = Pipeline(trained(), policy, learning={"audit": 0.1})
    actions, _ = run(pipeline, X, y, rejects)
    report = pipeline.status()["contexts"][""]
    assert report["passed"]["grenade"] == pytest.approx((actions[y == "grenade"] == "pass").mean(), rel=0.2)
    assert report["priors"]["grenade"] == pytest.approx(0.3, abs=0.07)  # of the labels, four fifths are grenades


def test_the_audit_draws_by_seed_source_and_item():
    def audited(source, seed):
        pipeline = Pipeline(trained("full"), POLICY, learning={"audit": 0.1, "seed": seed})
        decisions = pipeline.push(typical(apple=5000, grenade=1), source)
        assert {(each["audit"], each["action"], each["chance"]) for each in decisions} == {
            (False, "pass", 0.1),
            (True, "eject", 0.1),
            (False, "eject", 1),
        }
        return np.array([each["audit"] for each in decisions])

    first = audited("a", 0)
    assert first.mean() == pytest.approx(0.1, abs=0.015)
    assert np.array_equal(first, audited("a", 0))
    assert [(first & other).mean() for other in (audited("b", 0), audited("a", 1))] == pytest.approx(
        [0.01] * 2, abs=0.005
    )


def test_labels_alone_follow_a_change_of_one_class():
    pipeline, (X, y) = Pipeline(trained()), items(13, 4000, 0.5)
    X[y == "grenade"] -= [12, 0, 0]
    actions, _ = run(pipeline, X, y)
    assert (actions != y)[:200].mean() > 0.4
    assert (actions != y)[-1000:].mean() < 0.06


def test_a_model_that_learning_made_worse_falls_back():
    pipeline, (X, y) = Pipeline(trained("full"), learning={"half_life": 20}), items(14, 3000, 0.5)
    y[:400] = flipped(y[:400], 1)
    actions, events = run(pipeline, X, y, delay=1)
    assert [event.event for event in events if event.source is None and "to" in event.detail][:2] == [
        "took_over",
        "fell_back",
    ]
    assert next(event for event in events if event.event == "fell_back").detail["to"] == trained("full").version
    assert (actions != y)[1000:].mean() < 1.05 * (trained("full").decide(X).actions != y)[1000:].mean()


def test_stated_priors_stay_unless_tracking_is_on_and_then_within_limits():
    def priors_after(share, **learning):
        pipeline = Pipeline(trained(), POLICY, learning=learning)
        run(pipeline, items(15, 40_000, share)[0], block=3000)
        return pipeline.status()["contexts"][""]["priors"]["grenade"]

    assert priors_after(0.05) == 0.01
    assert priors_after(0.05, track_priors=True) == pytest.approx(0.05, rel=0.2)
    assert priors_after(0, track_priors=True) == pytest.approx(0.001, rel=0.3)
    assert priors_after(0.6, track_priors=True) < 0.2


def test_a_learnt_model_is_saved_as_it_decides_and_a_rollback_restores_the_first(tmp_path):
    pipeline, (X, y) = Pipeline(trained(), POLICY, learning={"require_proof": False}), items(16, 2000, 0.3)
    run(pipeline, X + np.outer(y == "apple", [2, 0, 0]), y)
    pipeline.model.save(tmp_path / "learnt")

    def scores():
        return [list(decision["log_likelihood"].values()) for decision in pipeline.push(X[:20])]

    np.testing.assert_allclose(
        np.diff(beltwise.load(tmp_path / "learnt").log_likelihood(X[:20])), np.diff(scores()), atol=0.15
    )
    pipeline.configure(model=trained())
    assert np.array_equal(scores(), trained().log_likelihood(X[:20]))


def test_a_file_that_is_sorted_by_class_does_not_lock_the_line(real_data):
    table = pl.read_csv(real_data / "dry_bean.csv", infer_schema_length=None)
    X, y = table.drop("label").to_numpy(), table["label"].to_numpy()
    pipeline, shuffled = Pipeline(beltwise.fit(X, y)), np.random.default_rng(0).permutation(len(y))
    assert (run(pipeline, X)[0] == y).mean() > 0.92
    assert (run(pipeline, X[shuffled])[0] == y[shuffled]).mean() > 0.92
