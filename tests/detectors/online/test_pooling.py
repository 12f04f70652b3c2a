"""Lines that pool their labels, against numpy on all the rows."""

import numpy as np
import pytest
from msgspec.structs import replace

import beltwise
from beltwise.detectors.archive import copied
from beltwise.detectors.errors import InputError
from beltwise.stream.log import Pooling
from beltwise.stream.pipeline import fleet
from tests.small_line import FEATURES, MEANS, POLICY, SPREAD, excess_cost, items, run, trained

PEERS = ["a", "b", "c"]


def lines(model, policy=None, **learning):
    return {name: beltwise.Pipeline(model, policy, learning={"peers": PEERS, **learning}) for name in PEERS}


def teach(line, X, y):
    for row, label in zip(X, y, strict=True):
        line.label(line.push(row)[0]["item"], label)


def report(line, name):
    share = replace(fleet.offered(line.state)[""], stream=PEERS.index(name) + 1, position=line.counts.total())
    return copied(Pooling({name: {"": share}}))


def exchange(plant):
    reports = {name: report(line, name) for name, line in plant.items()}
    for own, line in plant.items():
        line.process([entry for name, entry in reports.items() if name != own])


def assert_has_seen(line, *batches, weights=None):
    X, y = map(np.concatenate, zip(items(0, 400, 0.15), *batches, strict=True))
    for label in MEANS:
        (learnt,) = beltwise.gaussians(line.model, label)
        own = None if weights is None else weights[y == label]
        np.testing.assert_allclose(learnt.mean, np.average(X[y == label], axis=0, weights=own), rtol=1e-9)
        np.testing.assert_allclose(learnt.covariance, np.cov(X[y == label].T, bias=True, aweights=own), atol=1e-8)


@pytest.fixture
def plant():
    return lines(trained("full", 400))


def test_every_line_has_seen_all_the_labels_once_however_often_they_come(plant):
    batches = [items(seed, 60, 0.3) for seed in range(1, 7)]
    for start in (0, 3):
        for line, batch in zip(plant.values(), batches[start:], strict=False):
            teach(line, *batch)
        exchange(plant)
        exchange(plant)
    for line in plant.values():
        assert_has_seen(line, *batches)


def test_an_older_share_never_replaces_a_newer_and_a_second_address_adds_nothing(plant):
    first, second = items(1, 40, 0.3), items(2, 40, 0.3)
    teach(plant["b"], *first)
    older = report(plant["b"], "b")
    teach(plant["b"], *second)
    newer = report(plant["b"], "b")
    moved = Pooling({"c": {"": replace(newer.shares["b"][""], position=10**6)}})
    plant["a"].process([newer, older, moved, older])
    assert_has_seen(plant["a"], first, second)


def test_the_order_of_arrival_does_not_matter_to_the_bit(plant):
    teach(plant["b"], *items(1, 40, 0.3))
    teach(plant["c"], *items(2, 40, 0.3))
    reports, twin = [report(plant[name], name) for name in "bc"], beltwise.Pipeline.restore(plant["a"].save())
    plant["a"].process(reports)
    twin.process(reports[::-1])
    X, _ = items(3, 50)
    assert np.array_equal(plant["a"].model.log_likelihood(X), twin.model.log_likelihood(X))


def test_a_corrected_label_is_corrected_everywhere(plant):
    between = ((MEANS["apple"] + MEANS["grenade"]) / 2)[None]
    teach(plant["b"], between, ["grenade"])
    exchange(plant)
    plant["b"].label(0, "apple")
    exchange(plant)
    assert_has_seen(plant["a"], (between, np.array(["apple"])))


def test_a_line_that_is_rolled_back_or_struck_off_takes_its_labels_with_it(plant):
    own = items(1, 30, 0.3)
    for line, batch in zip(plant.values(), (own, items(2, 30, 0.3), items(3, 30, 0.3)), strict=True):
        teach(line, *batch)
    exchange(plant)
    plant["b"].configure(trained("full", 400))
    plant["b"].push(MEANS["apple"])
    plant["a"].configure(learning={"peers": ["b"]})
    exchange(plant)
    assert_has_seen(plant["a"], own)


def test_what_a_line_learnt_before_it_joined_stays_with_it(plant):
    before, after = items(1, 30, 0.3), items(2, 30, 0.3)
    plant["a"] = beltwise.Pipeline(trained("full", 400))
    teach(plant["a"], *before)
    plant["a"].configure(learning={"peers": PEERS})
    teach(plant["b"], *after)
    exchange(plant)
    assert_has_seen(plant["a"], before, after)
    assert_has_seen(plant["b"], after)


def test_a_model_that_already_holds_pooled_labels_does_not_count_them_again(plant):
    batch = items(1, 40, 0.3)
    teach(plant["b"], *batch)
    exchange(plant)
    plant["c"] = beltwise.Pipeline(plant["a"].model, learning={"peers": PEERS})
    exchange(plant)
    assert_has_seen(plant["c"], batch)


def test_the_training_frames_fade_by_the_labels_of_all_lines():
    plant = lines(trained("full", 400), half_life=50)
    (X, _), y = items(1, 20, 0), np.full(20, "apple")
    teach(plant["b"], X, y)
    exchange(plant)
    training = np.where(items(0, 400, 0.15)[1] == "apple", 0.5 ** (20 / 50), 1)
    assert_has_seen(plant["a"], (X, y), weights=np.r_[training, 0.5 ** (np.arange(20)[::-1] / 50)])


def test_an_idle_lines_labels_fade_too():
    plant, y = lines(trained("full", 400), half_life=50), np.full(20, "apple")
    first, second = items(1, 20, 0)[0], items(2, 20, 0)[0]
    for name, X in (("b", first), ("a", second)):
        teach(plant[name], X, y)
        exchange(plant)
    training = np.where(items(0, 400, 0.15)[1] == "apple", 0.5 ** (40 / 50), 1)
    for line in plant.values():
        assert_has_seen(line, (first, y), (second, y), weights=np.r_[training, 0.5 ** (np.arange(40)[::-1] / 50)])


def test_a_line_that_goes_over_to_another_model_withdraws_its_labels(plant):
    teach(plant["b"], *items(1, 40, 0.3))
    exchange(plant)
    plant["b"].configure(plant["b"].model)
    exchange(plant)
    assert_has_seen(plant["a"])


def test_a_line_that_has_left_may_grow_but_not_come_back(plant):
    line = plant["a"]
    line.configure(learning={"max_components": 3})
    teach(line, items(1, 200, 0)[0] + [0, 0, 40], ["apple"] * 200)
    with pytest.raises(InputError, match="grown Gaussians"):
        line.configure(learning={"peers": PEERS})


def test_correcting_a_label_from_before_the_joining_spoils_no_share(plant):
    plant["b"] = beltwise.Pipeline(trained("full", 400))
    teach(plant["b"], [MEANS["grenade"]], ["grenade"])
    plant["b"].configure(learning={"peers": PEERS})
    teach(plant["b"], *(batch := items(1, 12, 1)))
    plant["b"].label(0, "apple")
    exchange(plant)
    assert beltwise.gaussians(plant["a"].model, "grenade")[0].mean == pytest.approx(
        np.r_[items(0, 400, 0.15)[0][items(0, 400, 0.15)[1] == "grenade"], batch[0]].mean(axis=0)
    )


def test_a_frozen_line_takes_nothing(plant):
    plant["a"].configure(learning={"peers": PEERS, "enabled": False})
    teach(plant["b"], *items(1, 40, 0.3))
    exchange(plant)
    assert_has_seen(plant["a"])


@pytest.mark.parametrize("covariance", [None, "full"])
def test_a_class_that_one_line_has_met_is_known_to_all(covariance):
    plant, stone = lines(trained(covariance), new_classes=True, require_proof=False), np.array([80.0, 10, 0])
    teach(plant["a"], *items(1, 20))
    stones = stone + SPREAD * np.random.default_rng(0).normal(size=(30, 3))
    stones[1, 0] = 1e30
    teach(plant["b"], stones[:3], ["stone"] * 3)
    exchange(plant)
    assert "stone" not in plant["a"].model.labels  # nobody could tell yet that one of them is a glitch
    teach(plant["b"], stones[3:], ["stone"] * 27)
    exchange(plant)
    for line in plant.values():
        assert [each["class"] for each in line.push([stone, *MEANS.values()])] == ["stone", "apple", "grenade"]
    assert plant["c"].status()["contexts"][""]["priors"]["stone"] == pytest.approx(30 / 4050, rel=0.1)
    teach(plant["a"], stones[3:], ["stone"] * 27)
    exchange(plant)
    assert plant["c"].model.primary.class_counts[-1] == pytest.approx(57, abs=3)


def test_discrete_features_are_pooled():
    X, y = items(0, 400, 0.15)
    model = beltwise.fit(np.c_[X, np.arange(400) % 2], y, features=[*FEATURES, "pin"], discrete=["pin"])
    plant = lines(model, adaptive=False)
    teach(plant["b"], [[*MEANS["grenade"], 1]] * 5, ["grenade"] * 5)
    exchange(plant)
    np.testing.assert_allclose(plant["a"].model.discrete.counts - model.discrete.counts, [[0, 0], [0, 5]], atol=1e-9)


def test_each_line_keeps_its_own_sensor_correction():
    plant, shift = lines(trained(), POLICY, drifting=["weight"]), np.array([4.0, 0, 0])
    run(plant["b"], items(1, 3000)[0] + shift)
    X, y = items(2, 8000)
    run(plant["b"], X + shift, y)
    exchange(plant)
    assert plant["a"].model.primary.class_counts.sum() > 11_000
    assert not plant["a"].status()["troubled_sources"]
    assert excess_cost(plant["a"]) < 1.1
    assert excess_cost(plant["b"], shift) < 1.15


def test_a_peer_with_swapped_labels_changes_no_decision():
    plant = lines(model := trained("full", 400))
    pool = plant["b"].state.model_states[""].learner.pool
    for k, label in enumerate(MEANS):
        pool.claim(model, k)
        (statistics,) = pool.own.classes[label].statistics
        statistics.decay(20)
        statistics.means[:] = model.primary.statistics.means[1 - k]
    exchange(plant)
    X, y = items(2, 64, 0.3)
    assert plant["a"].model.decide([MEANS["apple"]]).classes == ["grenade"]
    assert run(plant["a"], X, y, delay=1, block=4)[0].tolist() == model.decide(X).actions.tolist()


def test_peers_statistics_decide_without_proof_while_they_are_within_the_sampling_error(plant):
    teach(plant["b"], *items(1, 400, 0.15))
    exchange(plant)
    X, _ = items(2, 5)
    scores = [list(each["log_likelihood"].values()) for each in plant["a"].push(X)]
    np.testing.assert_allclose(scores, plant["b"].model.log_likelihood(X), rtol=1e-9)


@pytest.mark.parametrize("fault", ["shape", "nan", "count", "scatter"])
def test_a_share_that_no_frames_could_give_is_refused(plant, fault):
    teach(plant["b"], *items(1, 40, 0.3))
    entry = report(plant["b"], "b")
    statistics = entry.shares["b"][""].classes["apple"].statistics
    counts, means, scatters = statistics[0]
    spoilt = {"shape": {"means": means[:, :2]}, "nan": {"means": means * np.nan}, "count": {"counts": -counts}}
    statistics[0] = statistics[0]._replace(**spoilt.get(fault, {"scatters": -scatters}))
    assert not fleet.can_take(plant["a"].state, "b", entry.shares["b"])
    assert fleet.can_take(plant["a"].state, "b", report(plant["b"], "b").shares["b"])


def test_lines_whose_shapes_would_part_cannot_pool():
    with pytest.raises(InputError, match="start from nothing"):
        lines(beltwise.blank(FEATURES))
    with pytest.raises(InputError, match="drop peers or max_components"):
        lines(trained("full"), max_components=3)
