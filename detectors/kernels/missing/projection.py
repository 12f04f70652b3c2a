"""Missing features one frame at a time, by QR factors: slower than `gaps`, but sound however they are correlated.

A frame's marginal distance is what is left of the whitened frame once the missing features' columns of the whitener
are projected out.
"""

import math

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import inlined, kernel
from beltwise.detectors.kernels.vectors.lanes import WIDTH, allocate, if_less, load, multiply_add, splat, store, total


@inlined
def project_out(basis: Floats, count: int, vector: Floats, amounts: Floats) -> float:
    """Take the first `count` orthonormal vectors out of `vector`, one by one, and return its squared length."""
    rows = len(vector)
    for m in range(count + 1):
        dot = splat(0.0)
        for j in range(rows):
            dot = multiply_add(load(basis, m * rows + j) if m < count else load(vector, j), load(vector, j), dot)
        amounts[m] = total(dot)
        for j in range(rows if m < count else 0):
            store(vector, j, multiply_add(load(basis, m * rows + j), -amounts[m], load(vector, j)))
    return float(amounts[count])


@kernel
def span(whitener: Floats, missing: Ints) -> tuple[Floats, Floats]:
    """QR factors of the whitener's `missing` columns: Q as (missing, rows, WIDTH), and R transposed."""
    features = whitener.shape[1]
    rows = -(-features // WIDTH)
    basis = np.zeros((len(missing), rows, WIDTH))
    triangle = np.zeros((len(missing), len(missing)))
    for m in range(len(missing)):
        vector = basis[m].reshape(-1)
        for j in range(missing[m], features):
            vector[j] = whitener[j, missing[m]]
        triangle[m, m] = math.sqrt(project_out(basis, m, basis[m], triangle[m]))
        for j in range(features):
            vector[j] /= triangle[m, m]
    return basis, triangle


@kernel
def missing_features(tile: Floats, lane: int) -> Ints:
    found = np.empty(len(tile), np.int64)
    count = 0
    for j in range(len(tile)):
        found[count] = j
        count += math.isnan(tile[j, lane])
    return found[:count]


@inlined
def _same_gaps(tile: Floats, lane: int, other: int) -> bool:
    differences = 0
    for j in range(len(tile)):
        differences += math.isnan(tile[j, lane]) != math.isnan(tile[j, other])
    return differences == 0


@kernel
def marginalise(
    tile: Floats, lanes: int, whitener: Floats, white: Floats, offsets: Floats, squared: Floats, lift: Floats
) -> None:
    """For Gaussians that share a whitener, set the `lanes`, a bit each, of `squared` and of `lift`, which is what the
    missing features' leaving adds to the log scale. Both are (offsets, WIDTH); `white` was made with the first offset.
    """
    features = len(tile)
    vector = np.zeros((-(-features // WIDTH), WIDTH))
    flat, amounts = vector.reshape(-1), np.empty(features + 1)
    basis, log_volume, spanned = np.empty((0, 0, 0)), 0.0, -1
    for lane in range(WIDTH):
        if not lanes >> lane & 1:
            continue
        if spanned < 0 or not _same_gaps(tile, lane, spanned):  # a dead channel repeats its pattern
            basis, triangle = span(whitener, missing_features(tile, lane))
            log_volume, spanned = 0.0, lane
            for m in range(len(triangle)):
                log_volume += math.log(triangle[m, m])
        for g in range(len(offsets)):
            for j in range(features):
                flat[j] = white[j, lane] + (offsets[g, j] - offsets[0, j])
            squared[g, lane] = project_out(basis, len(basis), vector, amounts)
            lift[g, lane] = -log_volume


@kernel
def zero_filled(tile: Floats) -> Floats:
    filled = allocate(len(tile))
    for j in range(len(tile)):
        store(filled, j, if_less(load(tile, j), np.inf, load(tile, j), 0.0))
    return filled
