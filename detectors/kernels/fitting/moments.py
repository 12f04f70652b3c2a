"""Counts, means and centred scatters: the one accumulator behind training, learning and merging."""

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.compiling import inlined, kernel
from beltwise.detectors.kernels.vectors.lanes import WIDTH, allocate, load, multiply_add, splat, store, total

_TILES_AT_ONCE = 16
_ROWS_IN_CACHE = (24 << 10) // (8 * WIDTH)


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
    if len(own_scatter) < len(mean):
        for j in range(len(mean)):
            own_scatter[0, j] += scatter[0, j] + (mean[j] - own_mean[j]) ** 2 * weight
    else:
        for i in range(len(mean)):
            step = mean[i] - own_mean[i]
            for j in range(len(mean)):
                own_scatter[i, j] += scatter[i, j] + step * (mean[j] - own_mean[j]) * weight
    for i in range(len(mean)):
        own_mean[i] += (mean[i] - own_mean[i]) * share
    counts[g] += count


@inlined
def _cross_products(left: Floats, right: Floats, tiles: int, products: Floats) -> None:
    """Products of all pairs of features, two by two. Row j * tiles + t holds feature j of tile t."""
    band = max(_ROWS_IN_CACHE // tiles // 2, 1) * 2
    for first in range(0, len(products), band):
        for i in range(first, len(products), 2):
            upper, lower = products[i], products[i + 1]
            for j in range(first, min(i + 1, first + band), 2):
                p00 = p01 = p10 = p11 = splat(0.0)
                for t in range(tiles):
                    a0, a1 = load(left, i * tiles + t), load(left, (i + 1) * tiles + t)
                    b0, b1 = load(right, j * tiles + t), load(right, (j + 1) * tiles + t)
                    p00, p01 = multiply_add(a0, b0, p00), multiply_add(a0, b1, p01)
                    p10, p11 = multiply_add(a1, b0, p10), multiply_add(a1, b1, p11)
                one, other = np.uint64(j), np.uint64(j + 1)
                upper[one], upper[other], lower[one], lower[other] = total(p00), total(p01), total(p10), total(p11)
    for first in range(0, len(products), 8):  # a cache line's worth of columns at a time
        for i in range(first, len(products)):
            for j in range(first, min(i, first + 8)):
                products[np.uint64(j), np.uint64(i)] = products[np.uint64(i), np.uint64(j)]


@inlined
def _own_products(left: Floats, right: Floats, tiles: int, products: Floats) -> None:
    """The diagonal of `_cross_products`."""
    for j in range(len(products)):
        summed = splat(0.0)
        for row in range(j * tiles, (j + 1) * tiles):
            summed = multiply_add(load(left, row), load(right, row), summed)
        products[j] = total(summed)


@kernel
def add_moments(counts: Floats, means: Floats, scatters: Floats, g: int, values: Floats, weights: Floats) -> None:
    """Add complete tiles, (tiles, features, WIDTH), with their frames' weights, (tiles, WIDTH), to slot g."""
    features = values.shape[1]
    even = features + features % 2
    room = even * min(len(values), _TILES_AT_ONCE)
    centred, weighted = allocate(room), allocate(room)
    is_square = scatters.shape[1] == features
    mean, scatter = np.empty(features), np.empty((even if is_square else 1, even))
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
                store(centred, j * taken + t, deviation)
                store(weighted, j * taken + t, deviation * load(weights, chosen[t]))
        for row in range(features * taken, even * taken):
            store(centred, row, splat(0.0))
            store(weighted, row, splat(0.0))
        if is_square:
            _cross_products(centred, weighted, taken, scatter)
        else:
            _own_products(centred, weighted, taken, scatter[0])
        merge_moments(counts, means, scatters, g, count, mean, scatter)
        taken, count = 0, 0.0
