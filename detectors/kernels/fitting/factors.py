"""From statistics to the factors that scoring reads. All regularisation happens here, and never in the statistics."""

import math
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import inlined, kernel, summing
from beltwise.detectors.kernels.densities import Mixtures
from beltwise.detectors.kernels.vectors.lanes import (
    WIDTH,
    absolute,
    allocate,
    load,
    load_part,
    multiply_add,
    splat,
    store,
    store_part,
    total,
)
from beltwise.detectors.kernels.vectors.products import BLOCK, add_products, on_diagonal, store_block

# A feature that the others determine keeps this share of its variance, so that densities stay finite.
_LEAST_SHARE = 1e-9
_LEAST_VARIANCE = 1e-14
_ROUND_OFF = 1e-24
"""A variance below this is that of a constant feature."""
_LEAST_WEIGHT = 1e-12


class Shrinkage(NamedTuple):
    """How far each covariance moves from its maximum-likelihood value. The shares run from 0 to 1."""

    pooled: float = 0.0
    """Toward the covariance pooled over all Gaussians."""
    diagonal: float = 0.0
    """Toward its own diagonal."""
    spherical: float = 0.0
    """Toward one variance for all features."""
    prior: float = 0.0
    """The strength, in frames, of a conjugate prior whose mode is the pooled covariance."""
    fade: float = math.inf
    """Beyond this many frames that prior weakens with their square, which suits nearly collinear features."""
    ridge: float = 0.0
    """Added to each variance, as a share of the mean pooled variance."""
    floor: float = 0.0
    """Added to each variance, as a share of that feature's variance over all classes."""


@inlined
def _frames_needed(features: int, shrinkage: Shrinkage) -> int:
    """Frames, beyond one for each mean, without which a covariance is bound to be singular."""
    return features if shrinkage.diagonal == shrinkage.spherical == shrinkage.floor == 0 else 1


@kernel
def overall_variances(counts: Floats, means: Floats, within: Floats) -> Floats:
    """Each feature's variance over all classes, from the pooled covariance. One, where it has not varied yet."""
    variances, mass = np.empty(within.shape[1]), counts.sum()
    for j in range(len(variances)):
        centre, variance = 0.0, on_diagonal(within, j)
        for g in range(len(counts)):
            centre += counts[g] / mass * means[g, j]
        for g in range(len(counts)):
            variance += counts[g] / mass * (means[g, j] - centre) ** 2
        variances[j] = variance if variance > _ROUND_OFF else 1.0
    return variances


@kernel
def _pooled_covariance(counts: Floats, means: Floats, scatters: Floats, shrinkage: Shrinkage) -> tuple[Floats, Floats]:
    """The covariance within classes, and `overall_variances`."""
    features, mass = means.shape[1], counts.sum()
    pooled = np.zeros(scatters.shape[1:])
    for g in range(len(counts)):
        _subtract_multiple(pooled.reshape(-1), scatters[g].reshape(-1), -1 / mass)
    overall = overall_variances(counts, means, pooled)
    lacking = max(0.0, _frames_needed(features, shrinkage) + len(counts) - mass)
    # The pooled correlations are themselves uncertain, by the same prior.
    kept, correlated = mass / (mass + lacking), mass / (mass + _strength(mass, shrinkage))
    for i in range(features):
        variance = on_diagonal(pooled, i)
        for j in range(features if len(pooled) == features else 0):
            pooled[i, j] *= kept * correlated
        pooled[min(i, len(pooled) - 1), i] = variance * kept + (1 - kept) * overall[i]
    return pooled, overall


@inlined
def _strength(count: float, shrinkage: Shrinkage) -> float:
    return shrinkage.prior * min(1.0, shrinkage.fade / max(count, _LEAST_WEIGHT)) ** 2


@kernel
def pooled_share(count: float, features: int, shrinkage: Shrinkage) -> float:
    """How much of a Gaussian's covariance is the pooled one."""
    strength = _strength(count, shrinkage) + max(0.0, _frames_needed(features, shrinkage) + 1 - count)
    return shrinkage.pooled + (1 - shrinkage.pooled) * strength / (count + strength)


@kernel
def _shrunk_covariance(count: float, scatter: Floats, pooled: Floats, overall: Floats, shrinkage: Shrinkage) -> Floats:
    features, last = pooled.shape[1], len(pooled) - 1
    share = pooled_share(count, features, shrinkage)
    own, kept = (1 - share) / max(count, _LEAST_WEIGHT), 1 - shrinkage.spherical
    covariance, common = np.empty(pooled.shape), 0.0
    for i in range(features):
        for j in range(features if len(pooled) == features else 0):
            covariance[i, j] = (own * scatter[i, j] + share * pooled[i, j]) * (kept * (1 - shrinkage.diagonal))
        variance = own * on_diagonal(scatter, i) + share * on_diagonal(pooled, i)
        covariance[min(i, last), i] = kept * variance + shrinkage.floor * overall[i]
        common += (shrinkage.spherical * variance + shrinkage.ridge * on_diagonal(pooled, i)) / features
    for i in range(features):
        covariance[min(i, last), i] += common
    return covariance


@inlined
def _subtract_multiple(target: Floats, source: Floats, multiple: float) -> None:
    for j in range(len(source)):
        target[j] -= multiple * source[j]


@inlined
def _eliminate(panel: Floats, factor: Floats, row: int, start: int) -> None:
    """From a block of the panel's rows take each earlier row m, from `start` on, times factor[m, that row's lane]."""
    zeros = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
    y0, y1, y2, y3 = add_products(zeros, factor.T, row % WIDTH, panel, start, row)
    rest = load(panel, row) - y0, load(panel, row + 1) - y1, load(panel, row + 2) - y2, load(panel, row + 3) - y3
    store_block(panel, row, rest)


@inlined
def _panel_in_use(step: int, own: int, count: int) -> int:
    """A row's triangles take count + 1 panels: the factor's from its `own` on, then the whitener's up to its `own`."""
    return count + own + step if own + step < count else own + step - count


@kernel
def factorise(covariance: Floats, whitener: Floats) -> tuple[float, int]:
    """From the upper triangle of `covariance`, set the lower triangle of `whitener`: the inverse Cholesky factor.

    Returns half the log determinant, and how many features had to be given a floor.
    """
    # Elimination turns [identity | covariance] into [whitener | factor transposed], held in panels of WIDTH columns.
    features, rows = len(covariance), len(whitener)
    count = -(-features // WIDTH)
    panels = allocate(2 * count * rows).reshape(2 * count, rows, WIDTH)
    half_log_determinant, floored = 0.0, 0
    for row in range(0, features, BLOCK):
        own, stop = row // WIDTH, min(row + BLOCK, features)
        factor, first = panels[count + own], 0
        for i in range(row, row + BLOCK):
            for p in range(own + 1):
                store(panels[p], i, splat(0.0))
            for p in range(own, count):
                store(panels[count + p], i, load_part(covariance[i], p * WIDTH, features) if i < stop else splat(0.0))
            panels[own, i, i % WIDTH] = 1.0
        while first < row and total(absolute(load_part(factor[first], row % WIDTH, row % WIDTH + BLOCK))) == 0:
            first += 1  # a diagonal covariance needs no elimination
        for step in range(count + 1):
            p = _panel_in_use(step, own, count)
            _eliminate(panels[p], factor, row, max(first, p * WIDTH) if p < count else first)
        for i in range(row, stop):
            floor = _LEAST_SHARE * covariance[i, i] if covariance[i, i] > _ROUND_OFF else _LEAST_VARIANCE
            floored += factor[i, i % WIDTH] < floor
            root = math.sqrt(max(factor[i, i % WIDTH], floor))
            half_log_determinant += math.log(root)
            for step in range(count + 1):
                panel = panels[_panel_in_use(step, own, count)]
                scaled = load(panel, i) * (1 / root)
                store(panel, i, scaled)
                for later in range(i + 1, stop):
                    store(panel, later, multiply_add(scaled, -factor[i, later % WIDTH], load(panel, later)))
            for p in range(own + 1):
                store_part(whitener[i], p * WIDTH, features, load(panels[p], i))
    return half_log_determinant, floored


@inlined
def _factorise_diagonal(variances: Floats, whitener: Floats) -> tuple[float, int]:
    """As `factorise`, for a whitener of one column."""
    half_log_determinant, floored = 0.0, 0
    for j in range(len(variances)):
        is_constant = variances[j] <= _ROUND_OFF
        root = math.sqrt(_LEAST_VARIANCE if is_constant else variances[j])
        whitener[j, 0] = 1 / root
        half_log_determinant += math.log(root)
        floored += is_constant
    return half_log_determinant, floored


@summing
def place(whitener: Floats, mean: Floats, offset: Floats) -> None:
    """Set a Gaussian's padded offset from its mean: four rows at once, so that no sum waits for itself."""
    for i in range(0, len(mean), 4):
        w0, w1, w2, w3 = whitener[i], whitener[i + 1], whitener[i + 2], whitener[i + 3]
        y0 = y1 = y2 = y3 = 0.0
        for j in range(min(i + 4, len(mean))):
            y0, y1, y2, y3 = y0 - w0[j] * mean[j], y1 - w1[j] * mean[j], y2 - w2[j] * mean[j], y3 - w3[j] * mean[j]
        offset[i], offset[i + 1], offset[i + 2], offset[i + 3] = y0, y1, y2, y3


@kernel
def refresh(
    mixtures: Mixtures,
    counts: Floats,
    means: Floats,
    scatters: Floats,
    shrinkage: Shrinkage,
    refinements: Floats,
    changed: int,
    alone: bool,
) -> Ints:
    """Bring `mixtures` up to date after the statistics of the `changed` class have moved; -1 for all.

    With `alone`, other classes keep their factors even if they lean on the pooled covariance.

    `refinements`, (Gaussians or 0, features + 1), are added to the means and the log weights.
    Returns, for each whitener that was redone, how many features had to be given a floor.
    """
    bounds, whitener, offset, log_scale = mixtures.bounds, mixtures.whitener, mixtures.offset, mixtures.log_scale
    features = means.shape[1]
    is_square = scatters.shape[1] == features
    apart = shrinkage.ridge == shrinkage.floor == 0 and pooled_share(counts.min(), features, shrinkage) == 0
    # Classes that stand apart give the pooled values no weight, so any finite arrays will do for those.
    pooled, overall = (scatters[0], means[0]) if apart else _pooled_covariance(counts, means, scatters, shrinkage)
    floored, half_log_determinant = np.zeros(len(whitener), np.int64), 0.0
    for k in range(len(bounds) - 1):
        if (apart or (alone and len(whitener) > 1)) and 0 <= changed != k:
            continue
        class_count = counts[bounds[k] : bounds[k + 1]].sum()
        for g in range(bounds[k], bounds[k + 1]):
            own = whitener[min(g, len(whitener) - 1)]
            if g < len(whitener):
                covariance = _shrunk_covariance(counts[g], scatters[g], pooled, overall, shrinkage)
                factored = factorise(covariance, own) if is_square else _factorise_diagonal(covariance[0], own)
                half_log_determinant, floored[g] = factored
            log_scale[g] = math.log(max(counts[g] / class_count, _LEAST_WEIGHT)) - half_log_determinant
            log_scale[g] += refinements[g, features] if len(refinements) else 0.0
            mean = means[g] + refinements[g, :features] if len(refinements) else means[g]
            if is_square:
                place(own, mean, offset[g])
            else:
                for j in range(features):
                    offset[g, j] = -own[j, 0] * mean[j]
    return floored
