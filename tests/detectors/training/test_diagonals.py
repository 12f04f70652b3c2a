"""Wide diagonal models, which hold just the diagonals, against scipy and against square matrices."""

import tracemalloc

import numpy as np
import pytest
from msgspec import structs
from scipy import stats

import beltwise
from beltwise.detectors.archive import copied
from beltwise.detectors.parts import statistics
from beltwise.river import BayesClassifier
from beltwise.stream.log import Pooling
from beltwise.stream.pipeline import fleet
from tests.fixtures.wide import with_gaps
from tests.small_line import run


def rows(seed, count, features=70, classes=3):
    shared, y = np.random.default_rng(0), np.arange(count) % classes
    means, spreads = shared.normal(size=(classes, features)), shared.uniform(0.5, 2, (classes, features))
    return means[y] + spreads[y] * np.random.default_rng([1, seed]).normal(size=(count, features)), y


X, Y = rows(0, 300)
NEW, TRUTH = rows(1, 200)
GAPPED = np.vstack([NEW[:20], with_gaps(NEW[20:40], 0.3)])


def test_scores_are_sums_over_the_features_that_are_present():
    model = beltwise.fit(X, Y, covariance="diagonal")
    assert model.primary.statistics.scatters.shape == (3, 1, 70)
    each = [stats.norm.logpdf(GAPPED, X[k == Y].mean(axis=0), X[k == Y].std(axis=0)) for k in range(3)]
    np.testing.assert_allclose(model.log_likelihood(GAPPED), np.nansum(each, axis=2).T, rtol=1e-10)
    np.testing.assert_allclose(beltwise.gaussians(model, 1)[0].covariance, np.diag(X[Y == 1].var(axis=0)), atol=1e-12)
    np.testing.assert_allclose(beltwise.discriminant(model, 1)(NEW[:20]), each[1][:20].sum(axis=1) - np.log(3))


@pytest.mark.parametrize("covariance", ["diagonal", "spherical"])
def test_a_row_has_the_same_bits_alone_and_beside_rows_with_gaps(covariance):
    model = beltwise.fit(X, Y, covariance=covariance)
    np.testing.assert_array_equal(model.log_likelihood(GAPPED), np.vstack([*map(model.log_likelihood, GAPPED)]))


def _learnt(learning=(), **settings):
    line = beltwise.Pipeline(beltwise.fit(with_gaps(X, 0.05), Y, **settings), learning=dict(learning))
    run(line, with_gaps(NEW, 0.05), TRUTH.astype(str), delay=1)
    return line.model


def _pooled():
    model = beltwise.fit(X, Y, covariance="diagonal")
    one, other = (beltwise.Pipeline(model, learning={"peers": ["peer"]}) for _ in range(2))
    run(one, NEW, TRUTH.astype(str), delay=1)
    one.label(3, "1")
    offered = structs.replace(fleet.offered(one.state)[""], stream=1, position=1)
    other.process([copied(Pooling({"peer": {"": offered}}))])
    assert other.model.primary.class_counts.sum() > 400
    return other.model


def _from_nothing():
    learner = BayesClassifier(covariance="diagonal")
    for at in range(60):
        learner.learn_one(dict(enumerate(X[at, : 69 + (at > 9)])), Y[at])
    return learner.model


@pytest.mark.parametrize(
    "make",
    [
        lambda: _learnt(covariance="diagonal", prior_strength=3),
        lambda: _learnt(covariance="spherical"),
        lambda: _learnt({"half_life": 50}, covariance="diagonal", components=2),
        lambda: beltwise.fit(X, covariance="diagonal"),
        _pooled,
        _from_nothing,
    ],
)
def test_it_is_the_model_that_square_matrices_give(make, monkeypatch, tmp_path):
    make().save(tmp_path / "model")
    model = beltwise.load(tmp_path / "model")
    monkeypatch.setattr(statistics, "_MOST_FEATURES_WITH_PRODUCTS", 100)
    square = make()
    assert model.primary.statistics.holds_diagonals > square.primary.statistics.holds_diagonals
    np.testing.assert_allclose(model.log_likelihood(GAPPED), square.log_likelihood(GAPPED), rtol=1e-7)
    np.testing.assert_allclose(model.anomaly_score(GAPPED), square.anomaly_score(GAPPED), rtol=1e-6)


@pytest.mark.parametrize("learning", [{"adaptive": True}, {"max_components": 2}])
def test_it_tracks_and_grows(learning):
    assert np.mean(_learnt(learning, covariance="diagonal").decide(NEW).classes == TRUTH) > 0.99


def test_many_features_and_classes_fit_in_little_memory():
    wide, y = rows(0, 200, features=2000, classes=50)
    beltwise.fit(X, Y, covariance="diagonal").decide(GAPPED)
    tracemalloc.start()
    outcome = beltwise.fit(wide, y, covariance="diagonal").decide(with_gaps(wide[:50], 0.1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcome.classes.tolist() == list(range(50))
    assert peak < 8 * 2000**2
