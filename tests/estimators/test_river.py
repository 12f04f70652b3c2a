import doctest
import random

import numpy as np
import pytest
from river import checks, compose, datasets, evaluate, metrics, naive_bayes, preprocessing
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture

import beltwise
import beltwise.river
from beltwise.detectors.online.learner import Learner
from beltwise.river import BayesClassifier


def learn_all(model, X, y):
    for row, label in zip(np.asarray(X).tolist(), y, strict=True):
        model.learn_one(dict(enumerate(row)), label)
    return model


@pytest.mark.parametrize("settings", [{}, {"covariance": "full"}, {"components": 2}])
def test_rivers_own_checks(settings):
    random.seed(0)
    checks.check_estimator(BayesClassifier(**settings))


def test_the_docstrings_example():
    assert doctest.testmod(beltwise.river) == (0, 3)


def test_it_beats_naive_bayes_in_a_pipeline_with_delayed_labels():
    def accuracy(model):
        pipeline = compose.Pipeline(preprocessing.StandardScaler(), model)
        return evaluate.progressive_val_score(datasets.ImageSegments(), pipeline, metrics.Accuracy(), delay=50).get()

    assert accuracy(BayesClassifier()) > accuracy(naive_bayes.GaussianNB()) + 0.08


def test_a_feature_that_appears_late_is_used():
    rng, model = np.random.default_rng(0), BayesClassifier()
    for step in range(600):
        label = step % 2
        model.learn_one({"noise": rng.normal()} | ({"late": rng.normal(5 + 4 * label)} if step >= 100 else {}), label)
    assert [model.predict_one({"noise": 0, "late": late}) for late in (5, 9)] == [0, 1]


def test_text_is_refused_with_the_remedy():
    with pytest.raises(beltwise.InputError, match=r"'colour'.*OneHotEncoder"):
        BayesClassifier().learn_one({"colour": "red"}, 1)


@pytest.mark.parametrize("settings", [{}, {"covariance": "full"}])
def test_labels_that_read_alike_are_one_class(settings):
    X, y = np.random.default_rng(0).normal(size=(60, 2)), [1, "unknown", "1"] * 20
    mixed = learn_all(BayesClassifier(**settings), X, y)
    plain = learn_all(BayesClassifier(**settings), X, [1, "unknown", 1] * 20)
    assert mixed.model.class_names == ("1", "unknown")
    assert mixed.predict_proba_one({0: 0.5, 1: 0.5}) == plain.predict_proba_one({0: 0.5, 1: 0.5})


def test_the_textbook_model_is_the_batch_one_on_both_of_its_paths():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=3000)
    X = (rng.normal(size=(3000, 5)) + y[:, None] / 2) @ rng.normal(size=(5, 5)) * [1e-6, 1, 1, 1, 1e6]
    model = learn_all(BayesClassifier("full"), X, y)
    Z = X / X.std(axis=0)
    joint = [
        multivariate_normal(Z[y == k].mean(0), np.cov(Z[y == k].T, bias=True)).pdf(Z[:200]) * (y == k).mean()
        for k in range(3)
    ]
    for row, expected in zip(X[:200], np.transpose(joint / np.sum(joint, axis=0)), strict=True):
        np.testing.assert_allclose(list(model.predict_proba_one(dict(enumerate(row))).values()), expected, atol=1e-8)
        assert model.predict_one(dict(enumerate(row))) == expected.argmax()


@pytest.mark.parametrize(("features", "absent"), [(7, 0), (7, 0.3), (37, 0.05)])
def test_the_adaptive_model_learns_and_predicts_alike_on_both_of_its_paths(monkeypatch, features, absent):
    rng = np.random.default_rng(1)
    y = rng.integers(4, size=1500)
    X = rng.normal(size=(1500, features)) + np.sin(np.outer(y + np.arange(1500) / 300, np.arange(features)))
    X[rng.random(X.shape) < absent] = np.nan
    quick, general = BayesClassifier(), BayesClassifier()
    for row, label in zip(X.tolist(), y.tolist(), strict=True):
        x = {key: value for key, value in enumerate(row) if value == value}
        with monkeypatch.context() as patch:
            patch.setattr(Learner, "likeliest", lambda *_: (-1, None))
            posterior = general.predict_proba_one(x)
        assert quick.predict_proba_one(x) == pytest.approx(posterior, abs=1e-8)
        assert quick.predict_one(x) == max(posterior, key=posterior.get, default=None)
        for model in (quick, general):
            model.learn_one(x, label)
    np.testing.assert_allclose(quick.model.posterior(X), general.model.posterior(X), atol=1e-8)


@pytest.mark.parametrize(("features", "absent", "half_life"), [(2, 0.4, None), (7, 0.3, 100), (37, 0.05, None)])
def test_the_textbook_model_takes_absent_keys_alike_on_both_of_its_paths(monkeypatch, features, absent, half_life):
    rng = np.random.default_rng(2)
    y = rng.integers(3, size=600)
    X = (rng.normal(size=(600, features)) + y[:, None] / 2) @ (np.eye(features) + 0.3) * rng.lognormal(0, 3, features)
    X[150:][rng.random((450, features)) < absent] = np.nan
    X[400, 0] *= 100
    quick, general = (BayesClassifier("full", half_life=half_life) for _ in range(2))
    for row, label in zip(X.tolist(), y.tolist(), strict=True):
        x = {key: value for key, value in enumerate(row) if value == value}
        with monkeypatch.context() as patch:
            patch.setattr(Learner, "plain_posterior", lambda *_: (-1, None))
            patch.setattr(Learner, "_update_in_place", lambda *_: False)
            posterior = general.predict_proba_one(x)
            general.learn_one(x, label)
        assert quick.predict_proba_one(x) == pytest.approx(posterior, abs=1e-7)
        quick.learn_one(x, label)
    for own, expected in zip(quick.model.primary.statistics, general.model.primary.statistics, strict=True):
        np.testing.assert_allclose(own, expected, rtol=1e-7, atol=1e-9)


def test_a_class_that_moves_grows_a_second_component():
    rng = np.random.default_rng(0)
    X, held = (rng.normal(np.repeat([-5, 5], 500))[:, None] for _ in range(2))
    model = learn_all(BayesClassifier(components=8), X, ["a"] * 1000).model
    assert sorted(round(each.mean[0]) for each in beltwise.gaussians(model, "a")) == [-5, 5]
    assert model.log_likelihood(held).mean() > GaussianMixture(2, random_state=0).fit(X).score(held) - 0.01


def test_a_plain_gaussian_does_not_split():
    X = np.random.default_rng(0).normal(size=(5000, 2))
    assert len(beltwise.gaussians(learn_all(BayesClassifier(components=8), X, ["a"] * 5000).model, "a")) == 1


def test_it_is_the_same_learner_as_the_pipelines():
    rng = np.random.default_rng(0)
    y = rng.choice(["a", "b", "c"], size=400)
    X = rng.normal(size=(400, 3)) + (y[:, None] == ["a", "b", "c"]) * 2
    pipeline = beltwise.Pipeline(beltwise.blank(["0", "1", "2"]))
    for item, (row, label) in enumerate(zip(X, y, strict=True)):
        pipeline.push(row)
        pipeline.label(item, label)
    np.testing.assert_allclose(pipeline.model.posterior(X), learn_all(BayesClassifier(), X, y).model.posterior(X))
