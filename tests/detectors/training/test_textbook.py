"""Textbook models: the estimates are the ones in the book, and awkward data still train."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import minimize
from sklearn.mixture import GaussianMixture

import beltwise
from beltwise import InputError
from beltwise.detectors.kernels.fitting.factors import Shrinkage
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.estimation.em import ClassFrames, Effort, converge, fit_member
from tests.reference import draw, log_densities, random_densities, with_gaps

EVERY_MODEL = [{}, *({"covariance": kind} for kind in ("shared", "diagonal", "full")), {"components": 2}]


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return draw(rng, random_densities(rng, 3, 2), 400)


@pytest.mark.parametrize("kind", ["spherical", "shared", "diagonal", "full"])
def test_estimates_are_maximum_likelihood(table, kind):
    X, y = table
    own = np.cov(X[y == "c0"].T, bias=True)
    pooled = np.average(
        [np.cov(X[y == k].T, bias=True) for k in ("c0", "c1")], 0, [(y == "c0").sum(), (y == "c1").sum()]
    )
    expected = {
        "full": own,
        "diagonal": own * np.eye(3),
        "shared": pooled,
        "spherical": np.trace(pooled) / 3 * np.eye(3),
    }
    (gaussian,) = beltwise.gaussians(beltwise.fit(X, y, covariance=kind), "c0")
    np.testing.assert_allclose(gaussian.mean, X[y == "c0"].mean(axis=0))
    np.testing.assert_allclose(gaussian.covariance, expected[kind], atol=1e-12)


def test_float32_values_far_from_zero():
    model = beltwise.fit(np.array([9999, 10000, 10001], np.float32), ["a"] * 3, covariance="full")
    assert beltwise.gaussians(model, "a")[0].covariance.item() == pytest.approx(2 / 3, rel=1e-12)


def test_a_weight_of_two_is_a_repeated_row(table):
    (X, y), weights = table, np.random.default_rng(1).integers(0, 4, 400)
    repeated = beltwise.fit(np.repeat(X, weights, axis=0), np.repeat(y, weights), covariance="full")
    np.testing.assert_allclose(
        beltwise.fit(X, y, weights=weights, covariance="full").posterior(X), repeated.posterior(X)
    )


def test_missing_values_give_the_maximum_of_the_marginal_likelihood():
    rng = np.random.default_rng(2)
    X = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 40)
    X[X[:, 0] > 0.3, 1] = np.nan

    def minus_fit(point):
        root = np.array([[point[2], 0], point[3:]])
        return -log_densities({0: [{"share": 1, "mean": point[:2], "covariance": root @ root.T}]}, X).sum()

    model = beltwise.fit(X, covariance="full", tolerance=1e-12, passes=5000)
    assert -model.log_likelihood(X).sum() == pytest.approx(minimize(minus_fit, [0, 0, 1, 0.5, 1]).fun, abs=1e-6)


def test_em_reaches_scikit_learns_likelihood_and_says_that_it_converged():
    rng = np.random.default_rng(3)
    X, _ = draw(rng, random_densities(rng, 3, 1, 4), 3000)
    model = beltwise.fit(X, components=4)
    assert (
        model.log_likelihood(X).mean() > GaussianMixture(4, n_init=3, tol=1e-5, random_state=0).fit(X).score(X) - 0.005
    )
    assert any(line.startswith("EM converged in") for line in model.report)
    assert "EM did not converge; raise passes." in beltwise.fit(X, components=4, restarts=1, passes=2).report


def test_a_component_that_collapses_is_repaired():
    X = np.concatenate([np.random.default_rng(4).normal(size=200), np.full(30, 6.0)])
    model = beltwise.fit(X, components=2)
    assert min(part.covariance.item() for part in beltwise.gaussians(model, "good")) > 0.01
    assert any("collapsed" in line for line in model.report)


def test_a_component_that_starves_is_seeded_anew():
    rng = np.random.default_rng(5)
    X = rng.normal(np.repeat([-4, 4], 200))[:, None]
    examples = Examples(X, None, np.zeros(400, int), np.ones(400), 1)
    frames = ClassFrames.split(examples, Transform.linear(np.arange(1), np.zeros(1), np.ones(1)))
    member, _ = fit_member(frames, np.array([2]), Shrinkage(), Effort(iterations=0), rng)
    member.statistics.means[0] = 500
    member, report = converge(member.replace(), frames, Effort())
    assert report.repairs == 1
    assert sorted(member.statistics.means.round().ravel()) == [-4, 4]


def test_a_prior_makes_a_class_of_five_usable():
    rng, errors = np.random.default_rng(6), np.zeros(2)
    for _ in range(10):
        y, fresh = np.repeat([0, 1], [300, 5]), rng.normal(2, 1, (200, 4))
        X = rng.normal(size=(305, 4)) + 2 * y[:, None]
        models = (beltwise.fit(X, y, covariance="full", prior_strength=strength) for strength in (0, 10))
        errors += [(np.diff(model.log_likelihood(fresh)) < 0).mean() / 10 for model in models]
    assert errors[1] < 0.08 < 0.3 < errors[0]


@pytest.mark.parametrize("settings", EVERY_MODEL)
def test_a_class_on_a_line(settings):
    X, y = [(0, 0), (1, 1), (2, 2), (0, 3), (1, 5), (2, 4), (1, 3)], list("AAABBBB")
    model = beltwise.fit(X, y, **settings)
    assert np.isfinite(model.log_likelihood([1, 1])).all()
    assert model.decide([1, 1]).classes == ["A"]


@pytest.mark.parametrize("settings", EVERY_MODEL)
@pytest.mark.parametrize("case", ["constant", "three rows", "class of one", "one row each"])
def test_degenerate_data_train_and_say_what_was_regularised(table, case, settings):
    X, y = table
    X, y = {
        "constant": (np.column_stack([X, np.full(len(X), 5.0)]), y),
        "three rows": (np.random.default_rng(0).normal(size=(3, 8)), np.array(["a", "a", "b"])),
        "class of one": (np.vstack([X, [30, 30, 30]]), np.append(y, "lone")),
        "one row each": (np.array([[0.0, 1], [5, 9]]), np.array(["a", "b"])),
    }[case]
    model = beltwise.fit(X, y, **settings)
    assert model.classes.tolist() == sorted(set(y))
    assert model.classes[model.log_likelihood(X[-1]).argmax()] == y[-1]
    assert np.isfinite(model.log_likelihood(X + 1)).all()
    assert any(line.startswith("Regularised") for line in model.report)


@pytest.mark.parametrize("settings", EVERY_MODEL)
@pytest.mark.parametrize("factor", [1e-4, 1e4])
def test_no_result_depends_on_a_unit_or_an_offset(table, settings, factor):
    X, y = table
    X = with_gaps(np.random.default_rng(1), X, 0.02)
    other = X * [1, factor, 1] + [1000, 0, 0]
    plain, scaled = beltwise.fit(X, y, **settings), beltwise.fit(other, y, **settings)
    np.testing.assert_allclose(np.diff(scaled.log_likelihood(other)), np.diff(plain.log_likelihood(X)), atol=1e-6)
    assert (scaled.decide(other).actions == plain.decide(X).actions).all()


def test_the_occupancy_papers_figures(real_data):
    table = pl.read_csv(real_data / "occupancy.csv")
    parts = {name: (part[:, :5], part["label"].to_numpy()) for (name,), part in table.group_by("split")}
    model = beltwise.fit(*parts["datatraining"], covariance="shared")
    assert [(model.decide(parts[name][0]).classes != parts[name][1]).sum() for name in ("datatest", "datatest2")] == [
        56,
        121,
    ]


def test_data_frames_are_read_by_name_and_labels_keep_their_type(table):
    X, y = table
    frame, numbers = pd.DataFrame(X, columns=["a", "b", "c"]), np.where(y == "c0", 10, 2)
    model = beltwise.fit(frame, numbers, covariance="full")
    assert model.labels == (2, 10)
    assert np.array_equal(model.posterior(frame[["c", "a", "b"]].assign(note="x")), model.posterior(X))
    with pytest.raises(InputError, match="X lacks the features 'b'"):
        model.posterior(frame[["a", "c"]])


def test_unusable_items_are_left_out_and_counted(table):
    X, y = table[0].copy(), table[1].astype(object)
    X[0, 0], X[1], y[2] = np.inf, np.nan, None
    model = beltwise.fit(X, y, covariance="full")
    assert sum(line.startswith("Left out 1 of the items") for line in model.report) == 3
    np.testing.assert_allclose(model.posterior(X[3:]), beltwise.fit(X[3:], y[3:], covariance="full").posterior(X[3:]))


@pytest.mark.parametrize(
    ("X", "y", "settings", "message"),
    [
        ([[1, 2], [3]], [0, 1], {}, "differ in length"),
        ([[1], [2]], [0], {}, "X has 2 rows, but y has shape"),
        ([[1], ["red"]], [0, 1], {}, "feature 'x0'.*declare it discrete"),
        (np.empty((0, 2)), [], {}, "there are no rows"),
        (np.zeros((2, 3000)), [0, 1], {}, "give 1 to 2,048"),
        ([[1], [2]], [0, "a"], {}, "mixes kinds of value"),
        (np.arange(50.0), np.arange(50) + 0.5, {}, "50 different values"),
        ([[1], [2]], [0, 1], {"covariance": "tied"}, "covariance: input should be 'spherical'"),
        ([[1], [2]], [0, 1], {"component": 2}, "did you mean 'components'"),
        ([[1], [2]], [0, 1], {"weights": [1, -1]}, "a weight is negative"),
    ],
)
def test_bad_input_is_refused(X, y, settings, message):
    with pytest.raises(InputError, match=message):
        beltwise.fit(X, y, **settings)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: beltwise.blank(["a"], "ful"), "covariance"),
        (lambda: beltwise.blank(["a", "a"]), "its own name"),
        (lambda: beltwise.blank([]), "0 features"),
        (lambda: beltwise.define({"x": {"mean": 0, "covariance": 1}}, features=["a", "a"]), "its own name"),
        (lambda: beltwise.define({label: {"mean": 0, "covariance": 1} for label in ("x", 1)}), "mixes kinds"),
        (lambda: beltwise.fit([[1], [2]], [0, 1], weights=["a", "b"]), "a weight"),
    ],
)
def test_every_way_to_a_model_refuses_bad_input_by_name(call, cause):
    with pytest.raises(beltwise.InputError, match=cause):
        call()


def test_the_anomaly_score_is_the_distance_that_the_limit_is_set_on():
    rng = np.random.default_rng(0)
    X, fresh = rng.normal(size=(500, 3)) @ rng.normal(size=(3, 3)), 3 * rng.normal(size=(200, 3))
    model = beltwise.fit(X, covariance="full")
    scores, centred = model.anomaly_score(fresh), fresh - X.mean(axis=0)
    squared = np.einsum("ij,jk,ik->i", centred, np.linalg.inv(np.cov(X.T, bias=True)), centred)
    assert scores == pytest.approx(squared - model.novelty.allowance[-1])
    assert (scores > model.novelty.limit).tolist() == ["novel" in flags for flags in model.decide(fresh).flags]
    assert model.anomaly_score(fresh, items=np.arange(200) // 4) == pytest.approx(scores.reshape(-1, 4).mean(axis=1))
