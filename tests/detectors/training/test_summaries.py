"""Training's quick summaries of the data, against their plain definitions."""

import numpy as np
import pytest

import beltwise
from beltwise.detectors.parts.profile import CLIP
from beltwise.detectors.training.data.reading import faulty_rows, ranked
from beltwise.detectors.training.estimation.scaling import robust_transform, varying_columns
from beltwise.detectors.training.estimation.seeding import clusters


@pytest.mark.parametrize("rows", [2, 7, 100, 101])
def test_the_transform_follows_the_quartiles(rows):
    X = np.append(np.random.default_rng(0).random((rows, 2)), [[np.nan, 0.5]], axis=0)
    transform, (low, middle, high) = robust_transform(X, np.arange(2)), np.nanpercentile(X, [25, 50, 75], axis=0)
    np.testing.assert_allclose([transform.centre, transform.scale], [middle, (high - low) / 1.349], rtol=1e-14)


def test_a_feature_that_varies_only_late_is_used_and_profiled():
    X = np.random.default_rng(0).normal(size=(1000, 4))
    X[:200, 1], X[:, 2], X[:, 3] = 0, 5, X[:, 3] > 0
    assert varying_columns(X).tolist() == [0, 1, 3]
    assert (beltwise.fit(X, covariance="full").profile.spread[0] > 0).tolist() == [True, True, False, False]


def test_clipped_residuals_are_standard_despite_gaps():
    X = np.random.default_rng(0).standard_t(5, size=(2000, 2)) * [1, 50] + [0, 1e6]
    X[::3, 1] = np.nan
    centre, spread = beltwise.fit(X, covariance="full", novelty_rate=1e-9).profile
    residuals = np.clip((X - centre) / spread, -CLIP, CLIP)
    np.testing.assert_allclose(
        [np.nanmean(residuals, axis=0), np.nanstd(residuals, axis=0)], [[0, 0], [1, 1]], atol=2e-3
    )


def test_faulty_rows():
    rows = np.array([[1, 2], [9e149, 9e149], [np.nan, 1], [np.nan, -np.inf], [-2e150, 0], [np.nan, np.nan]])
    assert [np.flatnonzero(fault).tolist() for fault in faulty_rows(rows)] == [[3, 4], [5]]


def test_a_scale_covers_what_the_quartiles_miss_and_no_glitch():
    X = np.random.default_rng(0).normal(size=(1000, 3))
    X[::5, 1] *= 1000
    X[7, 2] = 1e12
    plain, bursting, glitched = robust_transform(X, np.arange(3)).scale
    assert [plain, glitched] == pytest.approx([1, 1], rel=0.1)
    assert bursting == pytest.approx(abs(X[:, 1]).mean() / 4, rel=0.1)


@pytest.mark.parametrize("values", [[3, 0, 3, 999], [3, -1], [5000, 2], []])
@pytest.mark.parametrize("kind", [np.int16, np.int64])
def test_whole_numbers_are_ranked_as_numpy_does(values, kind):
    (distinct, places), expected = ranked(np.array(values, kind), "y"), np.unique(values, return_inverse=True)
    assert (distinct, places.tolist()) == (expected[0].tolist(), expected[1].tolist())


def test_clusters_are_found_in_any_units_and_by_weight():
    rng = np.random.default_rng(0)
    truth = np.arange(400) % 4
    points = (rng.normal(size=(400, 4)) + 30 * np.eye(4)[truth]) * [1e-6, 1, 1, 1e6]
    assert len(set(zip(truth, clusters(points, np.ones(400), 4, rng), strict=True))) == 4
    found = clusters(points, (truth < 2).astype(float), 2, rng)
    assert {*found[truth == 0]} == {found[0]} == {0, 1} - {*found[truth == 1]}
    assert not clusters(np.ones((9, 2)), np.ones(9), 3, rng).any()
