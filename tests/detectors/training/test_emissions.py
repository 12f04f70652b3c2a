"""The HMM's emissions are chosen on held-out stretches, not on frames."""

import numpy as np
import pytest
from scipy.signal import lfilter

import beltwise

STATE = {"kind": "hmm", "hmm": {"background": "0", "min_frames": 5, "lag": 30}}
KNOWN = 6000


def states(rng):
    return np.repeat(np.arange(200) % 2, rng.integers(100, 500, 200))[: 3 * KNOWN]


def trained_and_wrong(X, y, **settings):
    """The model of the first third, and its share of wrong frames in the rest."""
    model = beltwise.fit(X[:KNOWN], y[:KNOWN], segmenter=STATE, **settings)
    pipeline, found = beltwise.Pipeline(model), np.zeros(len(y) - KNOWN)
    for each in pipeline.push(X[KNOWN:]) + pipeline.end():
        found[each["first"] : each["last"] + 1] = 1
    return model, (found != y[KNOWN:]).mean()


@pytest.mark.parametrize("seed", range(3))
def test_channels_that_only_drift_are_not_taken_for_evidence(seed):
    rng = np.random.default_rng(seed)
    y = states(rng)
    X = np.column_stack([rng.normal(size=(len(y), 5)).cumsum(axis=0), y + rng.normal(size=len(y))])
    model, wrong = trained_and_wrong(X, y, features=[*"abcde", "true"])
    assert "by 1 of the features, 'true'" in model.report[0]
    assert wrong < 0.03


def test_many_weak_features_are_kept_whatever_the_seed():
    rng = np.random.default_rng(0)
    y = states(rng)
    X = 0.25 * y[:, None] + rng.normal(size=(len(y), 12))
    (model, wrong), (_, other) = (trained_and_wrong(X, y, seed=seed) for seed in (0, 1))
    assert len(model.hmm.emissions.transform.columns) >= 8
    assert wrong == other < 0.1


def test_states_that_only_a_mixture_tells_apart_get_one():
    rng = np.random.default_rng(0)
    y = states(rng)
    X = np.where(y, rng.choice([-1, 1], len(y)) + 0.2 * rng.normal(size=len(y)), 1.02 * rng.normal(size=len(y)))
    model, wrong = trained_and_wrong(X[:, None], y)
    assert "automatic" in model.report[0]
    assert wrong < 0.03


def test_the_border_moves_clear_of_a_background_that_is_not_gaussian():
    """A lamp, and daylight that is mostly nil but sometimes nearly as bright."""
    rng = np.random.default_rng(0)
    y, daylight = states(rng), np.maximum(np.sin(np.arange(3 * KNOWN) / 150), 0) ** 8
    X = np.where(y, 1 + 0.1 * rng.exponential(size=len(y)), 0.85 * daylight)
    model, wrong = trained_and_wrong(X[:, None], y)
    assert model.hmm.topology.insertion_penalty == model.finder.chain.toll > 0
    assert wrong < trained_and_wrong(X[:, None], y, covariance="full")[1] / 3


def test_correlated_frames_do_not_count_as_independent_evidence():
    rng = np.random.default_rng(0)
    y = states(rng)
    X = 2 * y + lfilter([0.6], [1, -0.8], rng.normal(size=len(y)))
    model, wrong = trained_and_wrong(X[:, None], y)
    assert model.hmm.topology.transition_scale == model.finder.chain.inertia > 2
    assert wrong < 0.7 * trained_and_wrong(X[:, None], y, covariance="shared")[1]


def test_a_textbook_model_is_taken_as_asked():
    rng = np.random.default_rng(0)
    y = states(rng)
    X = np.column_stack([rng.normal(size=len(y)).cumsum(), y + rng.normal(size=len(y))])
    emissions = trained_and_wrong(X, y, components=2)[0].hmm.emissions
    assert (len(emissions.transform.columns), len(beltwise.gaussians(emissions, 0))) == (2, 2)


def test_features_are_not_dropped_because_all_forms_decode_badly():
    """Each run and each thousand frames have offsets of their own, so held-out stretches say little."""
    rng = np.random.default_rng(0)
    run = np.repeat(np.arange(200), rng.integers(15, 60, 200))[:4000]
    y = rng.integers(0, 4, 200)[run]
    offsets = rng.normal(size=(200, 12))[run] + rng.normal(size=(4, 12)).repeat(1000, axis=0)
    X = 0.4 * rng.normal(size=(4, 12))[y] + offsets + rng.normal(size=(4000, 12))
    model = beltwise.fit(X, y, segmenter=STATE)
    assert len(model.hmm.emissions.transform.columns) >= 6
    assert model.item_features == ()
