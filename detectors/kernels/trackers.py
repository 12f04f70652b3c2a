"""Trackers: members with one covariance and short memories, whose means move with every label.

A label costs O(features^2). Their covariance is factorised anew only every few labels, so the factors are state.
"""

import math
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import Fields, inlined, kernel
from beltwise.detectors.kernels.densities import Mixtures, add_scores
from beltwise.detectors.kernels.fitting.factors import factorise, overall_variances, place
from beltwise.detectors.kernels.tiles import tile_rows, untile
from beltwise.detectors.kernels.vectors.lanes import WIDTH, load_part, store_part, zero_tiles
from beltwise.detectors.kernels.vectors.products import squared_gap

TRACKERS = ((500.0, 0.0, 1.0), (4.0, 0.1, 1.0), (60.0, 0.0, 16.0))
"""Slow, fast and local. Each has the half-life of its means, in labels of their class; a shrinkage toward the
diagonal; and the most Gaussians for a class."""
SCATTER_HALF_LIFE = 500.0
"""In labels. A covariance needs far more of them than a mean does."""
DEGREES_OF_FREEDOM = 5.0
"""Heavy tails, since a short memory is often somewhat wrong."""
ROWS, STALE_ROWS, HALF_LOG_DETERMINANT = range(3)
_STRENGTH = 0.3
"""Of the prior that features are uncorrelated, in rows for each feature."""
_FLOOR = 1e-4
"""Of a variance within the classes, as a share of that over all of them."""
_REACH = 10.0
"""The squared distance for each feature, beyond which a row's influence stops growing."""
_ROWS_BEFORE_BOUNDS = 20
_LEAST_COUNT = 1e-9


class Trackers(NamedTuple):
    """One row of each array for each of TRACKERS. The Gaussians in use come first, and there is room for more."""

    bounds: Ints
    counts: Floats
    means: Floats
    scatter: Floats
    """Only its upper triangle is kept up."""
    tally: Floats
    """The rows in the scatter, those since it was factorised, and half the log determinant."""
    whitener: Floats
    offset: Floats
    log_scale: Floats
    log_norm: Floats
    """Shared by all."""


@kernel
def score_trackers(
    trackers: Trackers, values: Floats, observed: Floats, terms: Floats, start: int, rows: int, nearest: Floats
) -> None:
    """Fill so many `rows` of terms[1:], from `start` on.

    An item near the slowest tracker's classes is no longer novel.
    """
    distances = np.empty(observed.size)
    for t in range(len(TRACKERS) - 1, -1, -1):
        mixtures = Mixtures(
            trackers.bounds[t],
            trackers.whitener[t : t + 1],
            trackers.offset[t],
            trackers.log_scale[t],
            trackers.log_norm,
            DEGREES_OF_FREEDOM,
            False,
        )
        scores = zero_tiles(len(values), terms.shape[2])
        add_scores(values, observed, mixtures, 1.0, np.inf, scores, distances)
        untile(scores, observed, False, terms[1 + t, start : start + rows])
    for row in range(len(distances)):
        nearest[row] = min(nearest[row], distances[row])


@inlined
def _weigh(trackers: Trackers, t: int, k: int) -> None:
    first, stop, counts = trackers.bounds[t, k], trackers.bounds[t, k + 1], trackers.counts[t]
    mass = 0.0
    for g in range(first, stop):
        mass += counts[g]
    for g in range(first, stop):
        trackers.log_scale[t, g] = math.log(counts[g] / mass) - trackers.tally[t, HALF_LOG_DETERMINANT]


@kernel
def refactorise(trackers: Trackers, t: int) -> None:
    used, features, rows = trackers.bounds[t, -1], trackers.means.shape[2], trackers.tally[t, ROWS]
    _, shrinkage, _ = TRACKERS[t]
    covariance = trackers.scatter[t] / max(rows, _LEAST_COUNT)
    overall = overall_variances(trackers.counts[t, :used], trackers.means[t, :used], covariance)
    correlated = (1 - shrinkage) * rows / (rows + _STRENGTH * features)
    for i in range(features):
        covariance[i, i] += overall[i] * (_FLOOR + 1 / (1 + rows))
        for j in range(i + 1, features):
            covariance[i, j] *= correlated
    trackers.tally[t, HALF_LOG_DETERMINANT], trackers.tally[t, STALE_ROWS] = (
        factorise(covariance, trackers.whitener[t])[0],
        0,
    )
    for g in range(used):
        place(trackers.whitener[t], trackers.means[t, g], trackers.offset[t, g])
    for k in range(trackers.bounds.shape[1] - 1):
        _weigh(trackers, t, k)


@inlined
def _nearest(offsets: Floats, first: int, stop: int, offset: Floats, skipped: int) -> tuple[int, float]:
    nearest, least = first, np.inf
    for g in range(first, stop):
        squared = squared_gap(offset, offsets[g])
        if squared < least and g != skipped:
            nearest, least = g, squared
    return nearest, least


@inlined
def _move(point: Floats, toward: Floats, share: float) -> None:
    for j in range(len(point)):
        point[j] += share * (toward[j] - point[j])


@inlined
def _vacate(trackers: Trackers, t: int, k: int) -> int:
    """An empty Gaussian for class k: a new one while there is room, else the lightest, merged into its neighbour."""
    bounds, counts, means, offsets = trackers.bounds[t], trackers.counts[t], trackers.means[t], trackers.offset[t]
    first, vacant = bounds[k], bounds[k + 1]
    _, _, most_gaussians = TRACKERS[t]
    if vacant - first < most_gaussians:
        for g in range(bounds[-1], vacant, -1):
            counts[g], trackers.log_scale[t, g] = counts[g - 1], trackers.log_scale[t, g - 1]
            _move(means[g], means[g - 1], 1.0)
            _move(offsets[g], offsets[g - 1], 1.0)
        for later in range(k + 1, len(bounds)):
            bounds[later] += 1
    else:
        vacant = first
        for g in range(first, bounds[k + 1]):
            vacant = g if counts[g] < counts[vacant] else vacant
        heir, _ = _nearest(offsets, first, bounds[k + 1], offsets[vacant], vacant)
        counts[heir] += counts[vacant]
        _move(means[heir], means[vacant], counts[vacant] / counts[heir])
        _move(offsets[heir], offsets[vacant], counts[vacant] / counts[heir])
    counts[vacant] = 0.0
    return int(vacant)


@inlined
def _follow(trackers: Trackers, t: int, z: Floats, complete: bool, k: int, weight: float, white: Floats) -> None:
    half_life, _, slots = TRACKERS[t]
    counts, means, offsets, tally = trackers.counts[t], trackers.means[t], trackers.offset[t], trackers.tally[t]
    features, first, stop = len(z), trackers.bounds[t, k], trackers.bounds[t, k + 1]
    g, misfit = _nearest(offsets, first, stop, white, -1)
    step = min(1.0, math.sqrt(_REACH * features / misfit)) if tally[ROWS] >= _ROWS_BEFORE_BOUNDS else 1.0
    if weight < 0:  # taking a label back, as far as it is not forgotten
        weight = max(weight, -counts[g] * (1 - _LEAST_COUNT if stop - first > 1 else 0.5))
        step *= counts[g] + weight >= 1
    else:
        keep = 0.5 ** (weight / half_life)
        for h in range(first, stop):
            counts[h] = max(counts[h] * keep, _LEAST_COUNT)
        if complete:
            keep, gain = 0.5 ** (weight / SCATTER_HALF_LIFE), weight * step**2 / (1 + 1 / max(counts[g], 1.0))
            mean, scatter = means[g], trackers.scatter[t]
            for at in range(0, features, WIDTH):
                gap = load_part(z, at, features) - load_part(mean, at, features)
                for i in range(min(at + WIDTH, features)):
                    pull = gain * (z[i] - mean[i])
                    store_part(scatter[i], at, features, load_part(scatter[i], at, features) * keep + gap * pull)
            tally[ROWS] = keep * tally[ROWS] + weight
        tally[STALE_ROWS] += weight
        if slots > 1 and misfit > features and weight >= 0.1:
            g = _vacate(trackers, t, k)
    counts[g] += weight
    share = (step if counts[g] > 2 or weight < 0 else 1.0) * weight / counts[g]
    _move(means[g], z, share)
    _move(offsets[g], white, share)
    _weigh(trackers, t, k)


@kernel
def track(fields: Fields, item: Floats, columns: Ints, steps: Floats, k: int, weight: float, age: float) -> None:
    """Learn one item of class k. A negative weight takes back a label given `age` labels ago."""
    values, rows, features = tile_rows(item, columns, steps)[0], len(item), len(columns)
    trackers = Trackers(*fields)
    z, white = np.empty(features), np.zeros(trackers.offset.shape[2])
    for row in range(rows):
        for t in range(len(TRACKERS)):
            half_life, _, _ = TRACKERS[t]
            complete, usual = True, trackers.means[0, k]
            for j in range(features):
                z[j] = values[row // WIDTH, j, row % WIDTH]
                if math.isnan(z[j]):
                    z[j], complete = usual[j], False
            place(trackers.whitener[t], z, white)
            _follow(trackers, t, z, complete, k, weight / rows * 0.5 ** (age / half_life), white)
            if trackers.tally[t, STALE_ROWS] >= min(max(4.0, features / 2), trackers.tally[t, ROWS] / 4):
                refactorise(trackers, t)
