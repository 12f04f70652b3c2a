"""Missing features under covariances that are stored as diagonals. Such a feature simply drops out."""

import math

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.compiling import kernel
from beltwise.detectors.kernels.vectors.lanes import WIDTH, allocate, if_less, load, multiply_add, splat, store, total


@kernel
def independent_distances(values: Floats, observed: Floats, whiteners: Floats, offsets: Floats) -> Floats:
    """As `marginal_distances`. A complete frame gets the very bits that it would get in a complete tile."""
    features, gaussians = values.shape[1], len(offsets)
    results = allocate(len(values) * 2 * gaussians).reshape(len(values), 2, gaussians, WIDTH)
    logs = np.empty(features)
    for g in range(gaussians):
        w = min(g, len(whiteners) - 1)
        for j in range(features if g == w else 0):
            logs[j] = math.log(whiteners[w, j, 0])
        for t in range(len(values)):
            squared = lift = splat(0.0)
            for j in range(features if total(load(observed, t)) < features * WIDTH else 0):
                z = load(values[t], j)
                white = multiply_add(z, whiteners[w, j, 0], offsets[w, j]) + (offsets[g, j] - offsets[w, j])
                white = if_less(z, np.inf, white, 0.0)
                squared = multiply_add(white, white, squared)
                lift += if_less(z, np.inf, 0.0, -logs[j])
            store(results[t, 0], g, squared)
            store(results[t, 1], g, lift)
    return results


@kernel
def fill_independent(values: Floats, shares: Floats, whitener: Floats, offset: Floats) -> tuple[Floats, Floats]:
    """As `fill_gaps`, with the sum of the variances as one row."""
    filled, spread = np.empty_like(values), np.zeros((1, values.shape[1]))
    for t in range(len(values)):
        for j in range(values.shape[1]):
            z, deviation = load(values[t], j), 1 / whitener[j, 0]
            store(filled[t], j, if_less(z, np.inf, z, -offset[j] * deviation))
            spread[0, j] += total(if_less(z, np.inf, 0.0, load(shares, t))) * deviation**2
    return filled, spread
