"""Measuring a model's profile, on the items that the line will measure drift on: those that fit their class."""

import math

import numpy as np

from beltwise.detectors.arrays import Bools, Floats
from beltwise.detectors.kernels.compiling import kernel, summing
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import describe_items
from beltwise.detectors.parts.profile import CLIP, Profile
from beltwise.detectors.training.data.examples import Examples

_ROWS_PER_CLASS = 20_000
_LEAST_ITEMS = 20
"""A class with fewer typical items is measured on all its items."""
_LEAST_LEVELS = 4
"""A feature with no more different values than this is too coarse to show drift."""
_STEPS = 6
_FIRST_ITEMS = 64
_NUMBERS_IN_CACHE = 1 << 16
_ITEMS_AT_REST = 20
_MOST_AT_REST = 0.05
"""A feature that often keeps one value for so many items, in both halves of the data, is never taken for stuck."""


def profile_of(model: Model, examples: Examples, seed: int) -> Profile:
    examples = examples.sample(_ROWS_PER_CLASS, np.random.default_rng(seed))
    evidence = model.assess(examples.rows, examples.bounds)
    typical = (evidence.scores.argmax(axis=1) == examples.truth) & (evidence.anomaly_score <= model.novelty.ill_fit)
    means = examples.rows if examples.bounds is None else describe_items(examples.rows, examples.bounds, ["mean"], None)
    centre, spread = np.zeros((2, examples.classes, means.shape[1]))
    for k in range(examples.classes):
        chosen = typical & (examples.truth == k)
        own = means.compress(chosen if chosen.sum() >= _LEAST_ITEMS else examples.truth == k, axis=0).T
        shows_drift = _has_levels(own, min(_LEAST_LEVELS, max(own.shape[1] - 1, 1)))
        shows_drift &= np.minimum(*map(_share_at_rest, np.array_split(own, 2, axis=1))) < _MOST_AT_REST
        shows_drift[model.discrete.columns if model.discrete else []] = False
        columns = np.flatnonzero(shows_drift)
        band = _NUMBERS_IN_CACHE // own.shape[1] + 1
        for some in np.split(columns, range(band, len(columns), band)):
            centre[k, some], spread[k, some] = _clipped_moments(np.array(own[some], float, order="C"))
    return Profile(centre, spread)


def _has_levels(values: Floats, least: int) -> Bools:
    """Which of (features, items) take more than `least` values. Most show it in their first few items."""
    has = np.zeros(len(values), bool)
    for items in (_FIRST_ITEMS, None):
        has[~has] = (np.diff(np.sort(values[~has, :items])) > 0).sum(axis=1) >= least
    return has


def _share_at_rest(values: Floats) -> Floats:
    """For (features, items), the share of the stretches in which all readings are one value."""
    stretches = values[:, : values.shape[1] // _ITEMS_AT_REST * _ITEMS_AT_REST].reshape(len(values), -1, _ITEMS_AT_REST)
    at_rest = ~(abs(stretches[:, :, 0] - stretches[:, :, 1]) > 0)  # one look clears most of them
    doubtful = stretches[at_rest]
    at_rest[at_rest] = np.fmax.reduce(doubtful, axis=1) == np.fmin.reduce(doubtful, axis=1)
    return at_rest.sum(axis=1) / max(at_rest.shape[1], 1)  # type: ignore[no-any-return]


@summing
def _clipped_sums(values: Floats, low: float, high: float, origin: float) -> tuple[float, float, float]:
    """The count of the values that are present, and the sum and the sum of squares of them less the `origin`."""
    count = summed = squared = 0.0
    for at in range(len(values)):
        value = values[at]
        step = min(max(value, low), high) - origin if value == value else 0.0
        count, summed, squared = count + (value == value), summed + step, squared + step * step
    return count, summed, squared


@kernel
def _clipped_moments(values: Floats) -> tuple[Floats, Floats]:
    """For (features, items), the means and deviations that stay the same when the values are clipped by them."""
    middles, widths = np.empty(len(values)), np.empty(len(values))
    for j in range(len(values)):
        middle, width = 0.0, np.inf
        for _ in range(1 + _STEPS):
            low, high = middle - CLIP * width, middle + CLIP * width
            count, summed, _ = _clipped_sums(values[j], low, high, middle)
            middle += summed / count
            width = math.sqrt(_clipped_sums(values[j], low, high, middle)[2] / count)
        middles[j], widths[j] = middle, width
    return middles, widths
