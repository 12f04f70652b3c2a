import copy
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import beltwise
from beltwise.detectors.archive import pack
from beltwise.sklearn import BayesClassifier


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@parametrize_with_checks([BayesClassifier(), BayesClassifier(covariance="full"), BayesClassifier(components=2)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline_with_a_data_frame():
    X, y = load_wine(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), BayesClassifier())
    search = GridSearchCV(pipeline, {"bayesclassifier__covariance": [None, "spherical", "shared"]}, cv=3).fit(X, y)
    assert search.best_score_ > 0.95
    assert search.best_estimator_[-1].model_.features == tuple(X.columns)


@pytest.mark.parametrize("loss", [[[0, 1], [20, 0]], {"good": {"good": 0, "worn": 1}, "worn": {"good": 20, "worn": 0}}])
def test_predictions_have_the_least_expected_loss(loss):
    rng = np.random.default_rng(0)
    y = np.repeat(["good", "worn"], 300)
    X = pd.DataFrame({"level": rng.normal(y == "worn")})
    plain = BayesClassifier("shared", priors=[0.9, 0.1]).fit(X, y)
    posterior, careless = plain.predict_proba(X), plain.predict(X)
    careful = plain.set_params(loss=loss).predict(X)
    assert (careful == plain.classes_[(posterior @ [[0, 1], [20, 0]]).argmin(axis=1)]).all()
    assert (careful == "worn").sum() > 3 * (careless == "worn").sum()


def test_a_loss_of_the_wrong_shape_is_refused():
    with pytest.raises(beltwise.InputError, match="loss does not match the classes"):
        BayesClassifier("shared", loss=[[0, 1, 1], [1, 0, 1]]).fit([[0.0], [1], [5], [6]], [0, 0, 1, 1])


@pytest.mark.parametrize("cuts", [[], [2], [1, 2, 3, 4, 5]])
def test_six_rows_at_once_in_two_parts_or_singly_give_the_same_gaussian(cuts):
    X = np.random.default_rng(1).normal(size=(6, 2)) * [1, 100] + [5, -300]
    estimator = BayesClassifier("full")
    for part in np.split(X, cuts):
        estimator.partial_fit(part, ["a"] * len(part), classes=["a", "b"])
    (gaussian,) = beltwise.gaussians(estimator.model_, "a")
    np.testing.assert_allclose(gaussian.mean, X.mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(gaussian.covariance, np.cov(X.T, bias=True), rtol=1e-9)


def test_a_class_that_first_comes_in_a_later_block_is_learnt():
    X, y = load_wine(return_X_y=True)
    estimator = BayesClassifier("shared")
    for k in (2, 0, 1):
        estimator.partial_fit(X[y == k], y[y == k], classes=[0, 1, 2])
    np.testing.assert_allclose(
        estimator.predict_proba(X), BayesClassifier("shared").fit(X, y).predict_proba(X), atol=1e-8
    )


def test_priors_that_are_edited_in_place_take_effect():
    estimator = BayesClassifier("shared", priors=np.array([0.9, 0.1])).fit([[0.0], [1], [5], [6]], [0, 0, 1, 1])
    assert estimator.predict(np.array([[3.0]])) == 0
    estimator.priors[:] = 0.1, 0.9
    assert estimator.predict(np.array([[3.0]])) == 1


def test_input_that_scikit_learn_refuses_is_refused_after_a_fit_too():
    X, y = load_wine(return_X_y=True, as_frame=True)
    estimator = BayesClassifier("shared").fit(X, y)
    for call in (estimator.predict, lambda rows: estimator.partial_fit(rows, y.to_numpy()[: len(rows)])):
        for rows, cause in ((X * np.inf, "infinity"), (X[:0], "0 sample"), (X[X.columns[::-1]], "same order")):
            with pytest.raises(ValueError, match=cause):
                call(rows)
        with pytest.warns(UserWarning, match="valid feature names"):
            call(X.to_numpy())
    with pytest.raises(beltwise.InputError, match="not among"):
        estimator.partial_fit(X, y.to_numpy() + 1)


@pytest.mark.parametrize("settings", [{"covariance": "spherical"}, {"covariance": "full"}, {"components": 2}])
def test_the_model_is_the_whole_one_however_late_it_is_read(settings):
    rng = np.random.default_rng(2)
    y = rng.integers(3, size=600)
    X = rng.standard_t(3, size=(600, 4)) + y[:, None]
    X, y = X[order := np.argsort(X[:, 0])], y[order]
    X[::9, 2] = np.nan
    expected, rows = beltwise.fit(X, y, **settings), X.copy()
    estimator = BayesClassifier(**settings).fit(X, y)
    X[:], y[:] = 0, 0
    estimator.set_params(covariance="diagonal", random_state=1)
    before = estimator.predict_proba(rows)
    assert (estimator.model_.version, estimator.model_.report) == (expected.version, expected.report)
    assert (estimator.predict_proba(rows) == before).all()


def test_a_stored_estimator_holds_the_whole_model_and_no_training_rows():
    X, y = np.random.default_rng(3).normal(size=(20_000, 10)), np.arange(20_000) % 2
    estimator = BayesClassifier("shared").fit(X, y)
    beltwise.fit(X, y, covariance="shared")  # compiling is not to be counted
    tracemalloc.start()
    stored = copy.deepcopy(estimator)  # by the protocol that pickle uses
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < X.nbytes / 4
    assert stored.model_.decide(X[:1] + 99).flags == [("novel",)]


def test_partial_fit_keeps_the_limit_of_novelty_and_leaves_earlier_models_as_they_were():
    X, y = load_wine(return_X_y=True)
    estimator = BayesClassifier("full").fit(X[::2], y[::2])
    earlier = estimator.partial_fit(X[1::4], y[1::4]).model_
    stored = pack(earlier)
    assert estimator.partial_fit(X[3::4], y[3::4]).model_.primary.class_counts.sum() == len(y)
    assert estimator.model_.decide(X[:1] * 9).flags == [("novel",)]
    assert pack(earlier) == stored


def test_a_missing_label_is_refused_in_a_later_block():
    estimator = BayesClassifier("shared").fit(np.array([[0.0], [1], [5], [6]]), np.array([0.0, 0, 1, 1]))
    with pytest.raises(beltwise.InputError, match="not among"):
        estimator.partial_fit(np.array([[0.0], [1]]), np.array([0.0, np.nan]))


@pytest.mark.parametrize("covariance", ["spherical", "shared", "diagonal", "full"])
def test_one_gaussian_a_class_is_the_model_of_the_rows_as_given(covariance):
    rng = np.random.default_rng(4)
    y = rng.integers(2, size=9000)
    X = rng.normal(size=(9000, 3)) + y[:, None]
    estimator = BayesClassifier(covariance).fit(X, y)
    before, expected = estimator.predict_proba(X), beltwise.fit(X, y, covariance=covariance)
    assert estimator.model_.version == expected.version
    assert (before == expected.posterior(X)).all()
