"""EM's expectations: which Gaussian a frame came from, and what its missing values were."""

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.compiling import kernel
from beltwise.detectors.kernels.densities import Mixtures, log_terms
from beltwise.detectors.kernels.fitting.moments import add_moments
from beltwise.detectors.kernels.missing.gaps import marginal_distances
from beltwise.detectors.kernels.missing.independent import fill_independent
from beltwise.detectors.kernels.missing.projection import missing_features, project_out, span, zero_filled
from beltwise.detectors.kernels.vectors.lanes import (
    WIDTH,
    allocate,
    exp,
    if_less,
    load,
    log,
    maximum,
    multiply_add,
    splat,
    store,
    total,
)
from beltwise.detectors.kernels.vectors.products import whiten

_TILES_AT_ONCE = 2048 // WIDTH


@kernel
def share_out(
    values: Floats, observed: Floats, weights: Floats, mixtures: Mixtures, k: int
) -> tuple[Floats, Floats, float]:
    """EM's first step: divide each frame's weight, (tiles, WIDTH), among the Gaussians of class k.

    Returns the shares as (Gaussians, tiles, WIDTH), each frame's least squared distance, and the weighted sum of
    the frames' log densities.
    """
    first, count = mixtures.bounds[k], mixtures.bounds[k + 1] - mixtures.bounds[k]
    terms, white = allocate(count), allocate(mixtures.offset.shape[1])
    shares, nearest = allocate(count * len(values)).reshape(count, len(values), WIDTH), allocate(len(values))
    own, fit = slice(first, first + count), splat(0.0)
    whiteners = mixtures.whitener if len(mixtures.whitener) == 1 else mixtures.whitener[own]
    marginal = marginal_distances(values, observed, whiteners, mixtures.offset[own], mixtures.diagonal)
    for t in range(len(values)):
        store(nearest, t, log_terms(values[t], observed[t], marginal[t], mixtures, first, terms, white))
        peak, mass = load(terms, 0), splat(0.0)
        for g in range(1, count):
            peak = maximum(peak, load(terms, g))
        for g in range(count):
            # A share below e^-40 is lost in round-off. As zero it lets whole tiles be skipped.
            log_share = load(terms, g) - peak
            store(terms, g, if_less(log_share, -40.0, 0.0, exp(log_share)))
            mass += load(terms, g)
        fit, scale = multiply_add(peak + log(mass), load(weights, t), fit), load(weights, t) / mass
        for g in range(count):
            store(shares, g * len(values) + t, load(terms, g) * scale)
    return shares, nearest, total(fit)


@kernel
def _inverse_of_lower(triangle: Floats) -> Floats:
    inverse = np.zeros(triangle.shape)
    for i in range(len(triangle)):
        inverse[i, i] = 1 / triangle[i, i]
        for m in range(i):
            for j in range(m + 1):
                inverse[i, j] -= triangle[i, m] * inverse[m, j] * inverse[i, i]
    return inverse


@kernel
def fill_gaps(values: Floats, observed: Floats, shares: Floats, mixtures: Mixtures, g: int) -> tuple[Floats, Floats]:
    """What Gaussian g expects of the missing values.

    Returns the tiles with conditional means filled in, and the sum of the conditional covariances, by `shares`.
    """
    whitener, offset = mixtures.whitener[min(g, len(mixtures.whitener) - 1)], mixtures.offset[g]
    features = values.shape[1]
    if whitener.shape[1] < features:
        return fill_independent(values, shares, whitener, offset)
    filled, spread = np.empty_like(values), np.zeros((features, features))
    white, vector = allocate(len(offset)), np.zeros((-(-features // WIDTH), WIDTH))
    flat, amounts = vector.reshape(-1), np.empty(features + 1)
    for t in range(len(values)):
        tile = zero_filled(values[t])
        whiten(tile, whitener, offset, mixtures.diagonal, white)
        for lane in range(WIDTH):
            if observed[t, lane] == features or shares[t, lane] == 0:
                continue
            missing = missing_features(values[t], lane)
            basis, triangle = span(whitener, missing)
            for j in range(features):
                flat[j] = white[j, lane]
            project_out(basis, len(basis), vector, amounts)
            inverse = _inverse_of_lower(triangle)
            for m in range(len(missing)):
                for i in range(m + 1):
                    tile[missing[i], lane] -= inverse[m, i] * amounts[m]
                    for j in range(m + 1):
                        spread[missing[i], missing[j]] += shares[t, lane] * inverse[m, i] * inverse[m, j]
        for j in range(features):
            store(filled, t * features + j, load(tile, j))
    return filled, spread


@kernel
def gather(
    values: Floats,
    observed: Floats,
    weights: Floats,
    mixtures: Mixtures,
    k: int,
    counts: Floats,
    means: Floats,
    scatters: Floats,
) -> float:
    """Add frames of class k to the statistics. Returns the weighted sum of their log densities."""
    fit, step = 0.0, max(_TILES_AT_ONCE, values.shape[1])
    for start in range(0, len(values), step):  # so that the shares, and the tiles too, stay in the cache
        tiles, known = values[start : start + step], observed[start : start + step]
        shares, _, own_fit = share_out(tiles, known, weights[start : start + step], mixtures, k)
        fit, seen = fit + own_fit, splat(0.0)
        for t in range(len(tiles)):
            seen += load(known, t)
        for g in range(mixtures.bounds[k], mixtures.bounds[k + 1]):
            share, filled = shares[g - mixtures.bounds[k]], tiles
            if total(seen) < tiles.size:
                filled, spread = fill_gaps(tiles, known, share, mixtures, g)
                for i in range(len(spread)):
                    for j in range(spread.shape[1]):
                        scatters[g, i, j] += spread[i, j]
            add_moments(counts, means, scatters, g, filled, share)
    return fit
