"""Each kernel against a plain reference."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from scipy.special import log_softmax
from scipy.stats import yeojohnson

import beltwise
from beltwise.detectors.kernels.densities import padded
from beltwise.detectors.kernels.fitting.factors import factorise
from beltwise.detectors.kernels.vectors import lanes
from beltwise.detectors.kernels.vectors.transposing import transpose
from beltwise.detectors.parts.items import describe_items
from beltwise.detectors.parts.statistics import Statistics, tiled
from beltwise.detectors.parts.transform import Transform
from tests.reference import densities_of, draw, log_densities, random_densities, with_gaps

seeds = st.integers(0, 2**32 - 1)


@njit
def exp_and_log(values):
    exps, logs = np.empty_like(values), np.empty_like(values)
    for row in range(len(values)):
        lanes.store(exps, row, lanes.exp(lanes.load(values, row)))
        lanes.store(logs, row, lanes.log(lanes.load(exps, row)))
    return exps, logs


def test_exp_and_log_are_good_to_round_off_over_their_whole_range():
    values = np.random.default_rng(0).uniform(-1, 1, (2000, lanes.WIDTH)) * np.geomspace(1e-6, 699, 2000)[:, None]
    exps, logs = exp_and_log(values)
    np.testing.assert_allclose(exps, np.exp(values), rtol=1e-15)
    np.testing.assert_allclose(logs, np.log(exps), rtol=1e-15, atol=3e-16)
    assert not exp_and_log(np.full((1, lanes.WIDTH), -1e4))[0].any()


@given(
    seeds,
    st.integers(1, 37),
    st.integers(1, 3),
    st.integers(1, 3),
    st.sampled_from([0, 0.3]),
    st.sampled_from([np.inf, 5]),
)
def test_scores_are_scipys_log_densities(seed, features, classes, components, gaps, degrees_of_freedom):
    rng = np.random.default_rng(seed)
    densities = random_densities(rng, features, classes, components)
    model, X = beltwise.define(densities), with_gaps(rng, draw(rng, densities, 9)[0], gaps)
    model = replace(model, members=(model.members[0].replace(degrees_of_freedom=degrees_of_freedom),))
    np.testing.assert_allclose(
        model.log_likelihood(X), log_densities(densities, X, degrees_of_freedom), rtol=0, atol=1e-9
    )


@pytest.mark.parametrize("covariance", ["spherical", "shared", "diagonal", "full"])
@pytest.mark.parametrize("components", [1, 2])
def test_every_kind_of_covariance_marginalises_exactly(covariance, components):
    rng = np.random.default_rng(1)
    X, y = draw(rng, random_densities(rng, 6, 3, 2), 600)
    model, rows = beltwise.fit(X, y, covariance=covariance, components=components), with_gaps(rng, X[:40], 0.2)
    rows[20:30, 2] = np.nan
    np.testing.assert_allclose(model.log_likelihood(rows), log_densities(densities_of(model), rows), atol=1e-9)


@pytest.mark.parametrize("covariance", ["shared", "diagonal", "full"])
def test_wide_rows_with_any_share_of_gaps_marginalise_exactly(covariance):
    rng = np.random.default_rng(4)
    X, y = draw(rng, random_densities(rng, 110, 2), 900)
    model, rows = beltwise.fit(X, y, covariance=covariance), with_gaps(rng, X[:40], np.linspace(0, 1, 40)[:, None])
    expected = log_densities(densities_of(model), rows)
    np.testing.assert_allclose(model.log_likelihood(rows), expected, rtol=0, atol=1e-9)


def awkward_classes(rng, rows):
    """Features 1 and 2 all but repeat feature 0, and feature 3 tells the classes apart by a million deviations."""
    y = np.arange(rows) % 3
    X = rng.normal(size=(rows, 6)) + y[:, None]
    X[:, 1:3] = X[:, :1] + 1e-4 * rng.normal(size=(rows, 2))
    X[:, 3] = y + 1e-6 * rng.normal(size=rows)
    return X, y


@pytest.mark.parametrize("covariance", ["shared", "full"])
@pytest.mark.parametrize("missing", [[0, 1, 3], [1, 2, 3], [0, 1, 2, 3]])
def test_the_marginal_is_exact_where_the_missing_features_make_the_whole_nearly_singular(covariance, missing):
    X, y = awkward_classes(np.random.default_rng(5), 900)
    rows, seen = X[:40].copy(), np.setdiff1d(np.arange(6), missing)
    rows[:, missing] = np.nan
    whole, narrow = (beltwise.fit(each, y, covariance=covariance) for each in (X, X[:, seen]))
    np.testing.assert_allclose(whole.log_likelihood(rows), narrow.log_likelihood(rows[:, seen]), rtol=0, atol=1e-9)


def test_a_gap_that_alone_parts_the_classes_leaves_no_round_off_in_a_shared_covariance():
    X, y = awkward_classes(np.random.default_rng(6), 900)
    whole, narrow = (beltwise.fit(each, y, covariance="shared") for each in (X[:, 3:], X[:, 4:]))
    rows = X[:40, 3:] * [np.nan, 1, 1]
    np.testing.assert_allclose(whole.log_likelihood(rows), narrow.log_likelihood(rows[:, 1:]), rtol=0, atol=1e-8)


@pytest.mark.parametrize("covariance", ["shared", "full"])
def test_a_row_with_gaps_ignores_the_gaps_of_its_neighbours(covariance):
    rng = np.random.default_rng(7)
    X, y = awkward_classes(rng, 900)
    X = np.hstack([X, rng.normal(size=(900, 33))])
    model, rows = beltwise.fit(X, y, covariance=covariance), with_gaps(rng, X[:150], rng.random((150, 1)) ** 4)
    assert np.array_equal(model.log_likelihood(rows), np.concatenate([model.log_likelihood(row) for row in rows]))


def test_an_automatic_model_is_the_weighted_sum_of_its_members_floored_log_posteriors():
    rng = np.random.default_rng(2)
    X, y = draw(rng, random_densities(rng, 4, 3, 2), 900)
    model, rows = beltwise.fit(X, y), with_gaps(rng, 2 * X[:25], 0.1)
    expected = model.calibration.bias
    for member in model.members:
        counts, means, _ = member.statistics
        refinements = member.refinements if len(member.refinements) else np.zeros((len(counts), 5))
        parts = zip(counts, means + refinements[:, :-1], member.covariances(), strict=True)
        parts = [dict(zip(("share", "mean", "covariance"), part, strict=True)) for part in parts]
        own = log_densities(
            {k: parts[member.slots(k)] for k in range(3)}, model.transform.apply(rows), member.degrees_of_freedom
        )
        expected = expected + member.weight * np.maximum(
            log_softmax(own + refinements[member.bounds[:-1], -1], axis=1), -20
        )
    assert len(model.members) > 1
    np.testing.assert_allclose(model.log_likelihood(rows), expected, atol=1e-8)


@pytest.mark.parametrize("settings", [{}, {"covariance": "shared"}, {"components": 3}])
def test_a_rows_result_is_the_same_to_the_bit_in_any_batch(settings):
    rng = np.random.default_rng(3)
    X, y = draw(rng, random_densities(rng, 9, 4, 2), 700)
    model, rows = beltwise.fit(X, y, **settings), with_gaps(rng, X[:150], 0.02)
    alone = np.concatenate([model.posterior(row) for row in rows])
    assert np.array_equal(model.posterior(rows), alone)
    assert np.array_equal(model.posterior(np.asfortranarray(np.tile(rows, (400, 1))))[-150:], alone)


@given(st.floats(0.001, 1.999))
def test_the_curve_is_yeo_johnsons(power):
    z = np.concatenate([np.linspace(-30, 30, 41), [1e-9, 1e5]])
    transform = replace(Transform.linear(np.arange(1), np.zeros(1), np.ones(1)), power=np.array([power]))
    np.testing.assert_allclose(transform.apply(z[:, None])[:, 0], yeojohnson(z, power), rtol=1e-11, atol=1e-12)


@njit
def transpose_into(source, target):
    transpose(source, target)


@given(st.lists(st.integers(0, 11), min_size=4, max_size=4))
def test_transposing_fills_just_the_places_that_both_have(sizes):
    source, target = np.random.default_rng(0).random(sizes[:2]), np.zeros(sizes[2:])
    expected = np.pad(source.T, (0, 11))[: sizes[2], : sizes[3]]
    transpose_into(source, target)
    assert np.array_equal(target, expected)


@given(seeds, st.integers(1, 100), st.sampled_from([1, 3, 100]))
def test_the_whitener_is_the_inverse_of_numpys_cholesky_factor(seed, features, block):
    rng = np.random.default_rng(seed)
    (gaussian,), group = random_densities(rng, features, 1)["c0"], np.arange(features) // block
    covariance, whitener = gaussian["covariance"] * (group[:, None] == group), np.zeros((padded(features), features))
    half_log_determinant, floored = factorise(np.triu(covariance), whitener)
    np.testing.assert_allclose(whitener[:features], np.linalg.inv(np.linalg.cholesky(covariance)), atol=1e-12)
    assert (half_log_determinant, floored) == (pytest.approx(np.linalg.slogdet(covariance)[1] / 2), 0)


def statistics_of(X, weights):
    width = X.shape[1]
    statistics, identity = (
        Statistics.empty(1, width),
        Transform.linear(np.arange(width), np.zeros(width), np.ones(width)),
    )
    statistics.add(0, identity.tiles(X).values, tiled(weights))
    return statistics


@given(seeds, st.integers(1, 40), st.integers(2, 1500), st.floats(0.1, 1))
def test_merging_and_decay_equal_one_weighted_pass(seed, features, rows, keep):
    rng = np.random.default_rng(seed)
    X, weights, cut = 1e6 + rng.normal(size=(rows, features)), rng.uniform(0.1, 2, rows), rng.integers(1, rows)
    merged = statistics_of(X[:cut], weights[:cut])
    merged.decay(keep)
    merged.merge(statistics_of(X[cut:], weights[cut:]))
    weights[:cut] *= keep
    np.testing.assert_allclose(merged.counts, weights.sum())
    np.testing.assert_allclose(merged.means[0], np.average(X, axis=0, weights=weights), rtol=1e-13)
    np.testing.assert_allclose(merged.scatters[0] / weights.sum(), np.cov(X.T, aweights=weights, bias=True), atol=1e-8)


@pytest.mark.parametrize("length", [1, 2, 3, 7])
def test_item_features(length):
    frames = np.random.default_rng(length).normal(size=(length, 2))
    names = ["mean", "spread", "min", "max", "start", "middle", "end", "length"]
    thirds = np.repeat(frames, 3, axis=0).reshape(3, length, 2).mean(axis=1)
    spread = frames.std(axis=0, ddof=1) if length > 1 else [np.nan] * 2
    expected = np.concatenate([frames.mean(0), spread, frames.min(0), frames.max(0), *thirds, [np.log(length)]])
    np.testing.assert_allclose(describe_items(frames, np.array([0, length]), names, None)[0], expected)
