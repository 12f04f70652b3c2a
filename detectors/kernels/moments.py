"""Counts, means and centred scatters: the one accumulator behind training, learning and merging."""

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.compiling import inlined, kernel
from beltwise.detectors.kernels.lanes import allocate, load, multiply_add, splat, store, total

_TILES_AT_ONCE = 16


@kernel
def merge_moments(
    counts: Floats, means: Floats, scatters: Floats, g: int, count: float, mean: Floats, scatter: Floats
) -> None:
    """Join one more group of frames to slot g, by Chan's formula, which never subtracts large squares."""
    if count == 0:
        return
    share = count / (counts[g] + count)
    weight = counts[g] * share
    own_mean, own_scatter = means[g], scatters[g]
    for i in range(len(mean)):
        step = mean[i] - own_mean[i]
        for j in range(len(mean)):
            own_scatter[i, j] += scatter[i, j] + step * (mean[j] - own_mean[j]) * weight
    for i in range(len(mean)):
        own_mean[i] += (mean[i] - own_mean[i]) * share
    counts[g] += count


@inlined
def _cross_products(left: Floats, right: Floats, tiles: int, products: Floats) -> None:
    """Products of all pairs of features, two by two. Row j * _TILES_AT_ONCE + t holds feature j of tile t."""
    for i in range(0, len(products), 2):
        for j in range(0, i + 1, 2):
            p00 = p01 = p10 = p11 = splat(0.0)
            for t in range(tiles):
                a0, a1 = load(left, i * _TILES_AT_ONCE + t), load(left, (i + 1) * _TILES_AT_ONCE + t)
                b0, b1 = load(right, j * _TILES_AT_ONCE + t), load(right, (j + 1) * _TILES_AT_ONCE + t)
                p00, p01 = multiply_add(a0, b0, p00), multiply_add(a0, b1, p01)
                p10, p11 = multiply_add(a1, b0, p10), multiply_add(a1, b1, p11)
            products[i, j] = total(p00)
            products[i, j + 1] = products[j + 1, i] = total(p01)
            products[i + 1, j + 1] = total(p11)
            products[i + 1, j] = products[j, i + 1] = total(p10)
            products[j, i], products[j + 1, i + 1] = products[i, j], products[i + 1, j + 1]


@kernel
def add_moments(counts: Floats, means: Floats, scatters: Floats, g: int, values: Floats, weights: Floats) -> None:
    """Add complete tiles, (tiles, features, WIDTH), with their frames' weights, (tiles, WIDTH), to slot g."""
    features = values.shape[1]
    even = features + features % 2
    centred, weighted = allocate(even * _TILES_AT_ONCE), allocate(even * _TILES_AT_ONCE)
    for row in range(features * _TILES_AT_ONCE, even * _TILES_AT_ONCE):
        store(centred, row, splat(0.0))
        store(weighted, row, splat(0.0))
    mean, scatter = np.empty(features), np.empty((even, even))
    chosen, taken, count = np.empty(_TILES_AT_ONCE, np.int64), 0, 0.0
    for tile in range(len(values)):
        weight = total(load(weights, tile))
        chosen[taken] = tile
        taken += weight != 0
        count += weight
        if taken == 0 or (taken < _TILES_AT_ONCE and tile + 1 < len(values)):
            continue
        for j in range(features):
            moment = splat(0.0)
            for t in range(taken):
                moment = multiply_add(load(values, chosen[t] * features + j), load(weights, chosen[t]), moment)
            mean[j] = total(moment) / count
            for t in range(taken):
                deviation = load(values, chosen[t] * features + j) - mean[j]
                store(centred, j * _TILES_AT_ONCE + t, deviation)
                store(weighted, j * _TILES_AT_ONCE + t, deviation * load(weights, chosen[t]))
        _cross_products(centred, weighted, taken, scatter)
        merge_moments(counts, means, scatters, g, count, mean, scatter)
        taken, count = 0, 0.0
