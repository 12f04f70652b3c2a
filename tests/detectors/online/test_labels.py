"""The label join, and what a label does to a model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import beltwise
from beltwise import Pipeline, Policy
from beltwise.stream.log import Block, Labelling, Sample
from beltwise.stream.outputs import Decisions
from tests.small_line import FEATURES, MEANS, POLICY, items, run, trained, typical


def mean_of(model, label):
    return beltwise.gaussians(model, label)[0].mean


def assert_same_gaussians(one, other):
    for label in one.labels:
        (first,), (second,) = beltwise.gaussians(one, label), beltwise.gaussians(other, label)
        np.testing.assert_allclose(first.mean, second.mean, rtol=1e-10)
        np.testing.assert_allclose(first.covariance, second.covariance, rtol=1e-8, atol=1e-10)


@given(st.integers(0, 1000), st.sampled_from(["spherical", "shared", "diagonal", "full"]))
def test_streaming_equals_batch_in_any_order_of_labels(seed, covariance):
    X, y = items(seed, 160, 0.5)
    pipeline = Pipeline(beltwise.fit(X[:100], y[:100], covariance=covariance))
    pipeline.push(X[100:])
    for item in np.random.default_rng(seed).permutation(60):
        pipeline.label(item, y[100 + item])
    assert_same_gaussians(pipeline.model, beltwise.fit(X, y, covariance=covariance))


def test_labels_for_3_1_1_and_99():
    model = trained("full")
    pipeline, X = (
        Pipeline(model, POLICY),
        np.array([MEANS[name] + 0.5 for name in ("apple", "apple", "apple", "grenade")]),
    )
    assert [decision["action"] for decision in pipeline.push(X)] == ["pass", "pass", "pass", "eject"]
    pipeline.configure(policy=Policy(target="grenade", miss=1e30, false_alarm=1))
    accepted = [
        pipeline.label(item, label) for item, label in [(3, "grenade"), (1, "apple"), (1, "apple"), (99, "apple")]
    ]
    status = pipeline.status()
    assert accepted == [True, True, True, False]
    assert status["contexts"][""]["labels"] == {"eject": {"grenade": 1}, "pass": {"apple": 1}}
    assert [status["counts"][name] for name in ("labels_learnt", "labels_repeated", "labels_for_unknown_items")] == [
        2,
        1,
        1,
    ]
    assert pipeline.model.version == f"{model.training_id}+2"
    assert (pipeline.model.primary.class_counts - model.primary.class_counts).tolist() == [1, 1]


@pytest.mark.parametrize("half_life", [None, 50])
def test_a_correction_replaces_the_earlier_label(half_life):
    X, _ = items(1, 1, 0)
    mended, direct = (Pipeline(trained("full"), learning={"half_life": half_life}) for _ in range(2))
    for pipeline, labels in ((mended, ["grenade", "apple"]), (direct, ["apple"])):
        pipeline.push(X)
        for label in labels:
            pipeline.label(0, label)
    assert_same_gaussians(mended.model, direct.model)
    assert mended.status()["contexts"][""]["labels"] == {"apple": {"apple": 1}}
    assert mended.counts["labels_corrected"] == 1


def test_corrections_undo_the_harm_to_an_adaptive_model():
    X, _ = items(2, 150, 0)
    pipeline, before = Pipeline(trained()), trained().primary.merged().statistics
    pipeline.push(X + [3, -1, 0])
    for label in ("grenade", "apple"):
        for item in range(0, 150, 6):
            pipeline.label(item, label)
    after = pipeline.model.primary.merged().statistics
    assert pipeline.counts["labels_corrected"] == 25
    np.testing.assert_allclose([after.counts[1], *after.means[1]], [before.counts[1], *before.means[1]], rtol=1e-6)


def test_labels_by_key_and_by_time():
    pipeline = Pipeline(trained("full"))
    pipeline.push(items(3, 4)[0], key=["a", 7, "c", "d"], time=[10, 20.5, "1970-01-01T00:00:30Z", 40])
    assert [pipeline.label(label="apple", key=key) for key in ("7", "z")] == [True, False]
    assert pipeline.label(label="apple", since=20, until=40)
    assert (pipeline.counts["labels"], pipeline.counts["labels_repeated"]) == (2, 1)


def test_the_wait_is_bounded_and_what_expires_is_counted():
    pipeline = Pipeline(trained("full"), learning={"wait_frames": 100})
    pipeline.push(items(4, 60)[0])
    pipeline.label(5, "apple")
    pipeline.push(items(5, 190)[0])
    assert [pipeline.label(item, "apple") for item in (149, 150)] == [False, True]
    assert (pipeline.counts["items_never_labelled"], pipeline.counts["labels_too_late"]) == (149, 1)
    pipeline.configure(learning={"wait_frames": 10})
    assert [pipeline.label(item, "apple") for item in (239, 240)] == [False, True]


def test_an_unknown_class_and_untrusted_items_teach_nothing():
    pipeline = Pipeline(trained("full"))
    pipeline.push([MEANS["apple"], [np.inf, 1, 1], [np.nan] * 3])
    assert [pipeline.label(*each) for each in [(0, "aple"), (1, "apple"), (2, "apple")]] == [False, True, True]
    assert pipeline.model is trained("full")


def test_a_wild_item_teaches_with_bounded_influence():
    pipeline = Pipeline(trained("full"))
    assert pipeline.push([1e12, 5, 0])[0]["flags"] == ["novel"]
    pipeline.label(0, "apple")
    assert 1e-3 < (mean_of(pipeline.model, "apple") - mean_of(trained("full"), "apple"))[0] < 0.01


def test_forgetting_follows_a_class_and_leaves_the_unlabelled_one_be():
    X, y = items(6, 3000, 0)
    pipeline = Pipeline(trained("full"), learning={"half_life": 100})
    run(pipeline, X - [3, 0, 0], y)
    assert mean_of(pipeline.model, "apple")[0] == pytest.approx(97, abs=0.4)
    assert np.array_equal(mean_of(pipeline.model, "grenade"), mean_of(trained("full"), "grenade"))


def test_labels_move_the_weights_of_a_mixture():
    rng = np.random.default_rng(7)
    pipeline = Pipeline(beltwise.fit(rng.normal(np.repeat([-5, 5], 100)), components=2))
    run(pipeline, rng.normal(5, size=(1000, 1)), ["good"] * 1000)
    assert sorted(part.share for part in beltwise.gaussians(pipeline.model, "good")) == pytest.approx([0.1, 0.9])


def test_a_class_that_the_policy_names_is_learnt_when_it_comes():
    loss = {name: {"pass": cost, "eject": 1 - cost} for name, cost in (("apple", 0), ("grenade", 1), ("ball", 1))}
    pipeline, (X, _) = Pipeline(trained(), Policy(loss=loss)), items(8, 600, 0)
    X[::2] += [0, 12, 0]
    run(pipeline, X, ["ball", "apple"] * 300)
    (decision,) = pipeline.push(MEANS["apple"] + [0, 12, 0])
    assert (decision["class"], decision["action"], decision["flags"]) == ("ball", "eject", [])


def test_a_start_from_nothing():
    pipeline, (X, y) = Pipeline(beltwise.blank(FEATURES), POLICY), items(9, 3000, 0.2)
    actions, events = run(pipeline, X, y)
    assert set(actions[:200]) == {"unknown"}
    assert sorted(event.detail["class"] for event in events if event.event == "new_class") == ["apple", "grenade"]
    assert ((actions == "eject") != (y == "grenade"))[1000:].mean() < 0.06


def test_a_capped_policy_keeps_the_certified_model_while_the_learner_goes_on():
    policy, (X, y) = Policy(target="grenade", max_false_alarm=0.05), items(10, 1000, 0.2)
    model = beltwise.certify(trained(), *items(11, 1000))
    pipeline = Pipeline(model, policy)
    actions, _ = run(pipeline, X + [1, 0, 0], y)
    assert (actions == model.decide(X + [1, 0, 0], policy).actions).all()
    assert pipeline.model.updates > 500
    with pytest.raises(beltwise.InputError, match="not certified"):
        pipeline.configure(model=pipeline.model)


def test_a_labs_count_gives_the_miss_rate():
    pipeline = Pipeline(trained("full"), POLICY)
    pipeline.push(typical(apple=900, grenade=100))
    assert pipeline.status()["contexts"][""]["passed"] is None
    pipeline.process([Sample("grenade", "eject", 14, 50), Sample("grenade", "pass", 1, 300)])
    report = pipeline.status()["contexts"][""]
    assert report["passed"]["grenade"] == pytest.approx(3 / (3 + 28))
    assert report["cost"] == pytest.approx((3 * 100 + 72) / 1000)


@pytest.mark.parametrize(("wait_frames", "recent_items"), [(None, 1000), (700, 700)])
def test_the_recent_cost_forgets_an_early_fault(wait_frames, recent_items):
    pipeline = Pipeline(trained("full"), POLICY, learning={"enabled": False, "wait_frames": wait_frames})
    assert pipeline.status()["contexts"][""]["recent_cost"] is None
    apples = typical(apple=2000)
    for at in range(2000):  # misses at first, and later only a false alarm in ten
        pipeline.push(MEANS["grenade"] if at >= 1000 and at % 10 == 0 else apples[at])
        pipeline.label(at, "grenade" if at < 100 else "apple")
    report = pipeline.status()["contexts"][""]
    assert (report["recent_items"], report["recent_cost"]) == (recent_items, pytest.approx(0.1))
    assert report["cost"] == pytest.approx((100 * 100 + 100) / 2000)


@given(st.integers(0, 1000), st.sampled_from([None, "full"]))
def test_any_cutting_and_any_restore_give_the_same_decisions_while_learning(seed, covariance):
    rng, (X, y) = np.random.default_rng(seed), items(seed, 1300, 0.1)
    X[400:] += [0, 5, 0]
    X[rng.random(X.shape) < 0.01] = np.nan
    label_stops = set(rng.choice(np.arange(100, 1300), 12).tolist())

    def outputs(cuts):
        learning = {"audit": 0.2, "track_priors": seed % 2 == 0, "wait_frames": 300}
        pipeline, start, said = Pipeline(trained(covariance), POLICY, learning=learning), 0, []
        for stop in sorted({*cuts, *label_stops, len(X)}):
            labels = [Labelling(y[item], item=item) for item in range(stop - 90, stop, 4) if stop in label_stops]
            for output in pipeline.process([Block(X[start:stop]), *labels]):
                said += output if isinstance(output, Decisions) else [output]
            pipeline, start = Pipeline.restore(pipeline.save()) if stop in cuts[:3] else pipeline, stop
        return said, pipeline.status()

    assert outputs(rng.integers(1, 1300, 40).tolist()) == outputs([])
