"""Detectors of wide good items: they are small, and do all that narrow ones do."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import logsumexp

import beltwise
from beltwise import Pipeline, Policy
from beltwise.stream.log import Labelling

NOISE = 0.01


def spectra(rows, seed, channels=400):
    rng, place = np.random.default_rng(seed), np.linspace(0, 1, channels)
    peaks = np.exp(-((place - np.linspace(0, 1, 8)[:, None]) ** 2) / 0.03)
    return rng.normal(size=(rows, 8)) @ peaks + NOISE * rng.normal(size=(rows, channels))


def spiked(X, channel=77):
    return X + 30 * NOISE * (np.arange(X.shape[1]) == channel)


def ejected(model, X, policy=None):
    return model.decide(X, policy).actions == "eject"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("wide") / "good.model"
    beltwise.fit(spectra(300, 0)).save(path)
    return beltwise.load(path)


@pytest.mark.usefixtures("model")  # so that loading the kernels is not counted
def test_memory_and_the_file_grow_with_the_features(tmp_path):
    X = spectra(40, 0, channels=2048)
    tracemalloc.start()
    beltwise.fit(X).save(tmp_path / "good.model")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    one_covariance = 8 * 2048**2
    assert peak < one_covariance / 2
    assert (tmp_path / "good.model").stat().st_size < one_covariance / 50


def test_the_score_is_that_of_a_gaussian_and_of_neighbours_with_the_residuals(model):
    projection, X = model.projection, spectra(20, 1)
    z = projection.transform.apply(X)
    coordinates = z @ projection.axes.T
    residuals = ((z - coordinates @ projection.axes) / projection.noise) ** 2
    white = coordinates / np.sqrt(projection.variances)
    to_neighbours = ((white[:, None] - model.members[1].statistics.means) ** 2).sum(axis=2)
    expected = (white**2).sum(axis=1) / 2 - logsumexp(-to_neighbours / 2, axis=1)
    assert np.ptp(model.anomaly_score(X) - expected - residuals.sum(axis=1) - residuals.max(axis=1)) < 1e-6


@pytest.mark.parametrize("missing", [0, 0.1, 0.8])
def test_one_faulty_channel_is_found_and_named_whatever_else_is_missing(model, missing):
    X = spectra(300, 1)
    X[(np.random.default_rng(0).random(X.shape) < missing) & (np.arange(400) != 77)] = np.nan
    assert ejected(model, X).mean() < 0.03
    assert ejected(model, spiked(X)).mean() > 0.95
    assert next(iter(beltwise.explain(model, spiked(X)[0]).anomaly_score)) == "x77"


def test_what_cannot_be_judged_is_ejected(model):
    X = spectra(2, 1)
    X[0], X[1, 5] = np.nan, np.inf
    assert model.decide(X).flags == [("blank",), ("infinite",)]
    assert ejected(model, X).all()


def test_gaps_constants_levels_and_bad_rows_in_training():
    def draw(rows, seed):
        X = spectra(rows, seed)
        X[:, 2], X[:, 9] = np.arange(rows) % 3, 5.0
        X[np.random.default_rng(seed).random(X.shape) < 0.02] = np.nan
        return X

    X = draw(80, 0)
    X[[11, 50], 100:110] += 1
    model, later = beltwise.fit(X, discrete=["x2"]), draw(100, 1)
    assert "rows 12, 51." in " ".join(model.report)
    assert ejected(model, later).mean() < 0.06
    for column, value in ((2, 7), (9, 5.01)):
        assert ejected(model, np.where(np.arange(400) == column, value, later)).all()


def test_many_gaps_in_training_do_not_lower_the_limit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3)) @ rng.normal(size=(3, 400)) + rng.normal(size=(500, 400))
    X[rng.random(X.shape) < 0.2] = np.nan
    model, fresh = beltwise.fit(X[:150]), X[150:]
    assert ejected(model, fresh).mean() < 0.04
    fresh[:, 7] = 15
    assert ejected(model, fresh).mean() > 0.9


def test_copies_of_rows_do_not_lower_the_limit():
    assert ejected(beltwise.fit(np.tile(spectra(50, 0), (3, 1))), spectra(200, 1)).mean() < 0.08


def test_a_cap_holds(model):
    policy = Policy(target="fault", max_false_alarm=0.05)
    capped, X = beltwise.certify(model, spectra(200, 2), policy=policy), spectra(400, 3)
    assert 0 < ejected(capped, X, policy).mean() < 0.05
    assert ejected(capped, spiked(X), policy).all()


@pytest.mark.parametrize("new_classes", [None, True])
def test_a_line_takes_labels(model, new_classes):
    X, is_faulty = spectra(120, 1), np.arange(120) % 4 == 0
    X[is_faulty] = spiked(X[is_faulty])
    pipeline, actions = Pipeline(model, learning={"new_classes": new_classes}), []
    for row, label in zip(X, np.where(is_faulty, "faulty", "good").tolist(), strict=True):
        (decision,) = (each for each in pipeline.push(row) if "action" in each)
        actions.append(decision["action"])
        pipeline.process([Labelling(label, decision["source"], decision["item"])])
    assert actions == model.decide(X).actions.tolist()
    assert pipeline.counts["labels"] == 120


@pytest.mark.parametrize("X", [np.ones((40, 400)), np.eye(1, 400), np.eye(2, 400), np.eye(3, 400)], ids=np.shape)
def test_the_least_data_train(X):
    assert not ejected(beltwise.fit(X), X).all()


def test_the_projection_can_be_asked_for_or_refused():
    assert beltwise.fit(spectra(40, 0, channels=20), projection=True).is_projected
    assert not beltwise.fit(spectra(20, 0), projection=False).is_projected
