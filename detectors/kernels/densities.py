"""Log densities of tiles under mixtures, with missing features marginalised.

With the whitener W = inverse(cholesky(covariance)), a frame's squared distance is |W (z - mean)|^2. Its marginal
distance is the least of that over the missing values: what is left once their columns of W are projected out.
"""

import math
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import inlined, kernel
from beltwise.detectors.kernels.lanes import (
    WIDTH,
    Lanes,
    allocate,
    exp,
    if_less,
    load,
    log,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
    total,
)

BLOCK = 4
"""Rows of a whitener that are applied together. Whiteners and offsets are padded with zeros to a multiple of it."""


def padded(features: int) -> int:
    return -(-features // BLOCK) * BLOCK


class Mixtures(NamedTuple):
    """One mixture for each class, in the form that the kernels read."""

    bounds: Ints
    """(classes + 1,): class k owns the Gaussians from bounds[k] up to bounds[k + 1]."""
    whitener: Floats
    """(Gaussians, padded features, features), lower triangular; just one when all share a covariance."""
    offset: Floats
    """(Gaussians, padded features): minus the whitened mean."""
    log_scale: Floats
    """(Gaussians,): log weight, less half the log determinant of the covariance."""
    log_norm: Floats
    """(features + 1,): the rest of the normalising constant, by the number of observed features."""
    tails: float
    """Student's degrees of freedom; infinite for Gaussian tails."""
    diagonal: bool


@inlined
def whiten(tile: Floats, whitener: Floats, offset: Floats, diagonal: bool, white: Floats) -> Lanes:
    """Fill `white` with whitener @ tile + offset, and return its squared length."""
    features = len(tile)
    squared = splat(0.0)
    for row in range(0, features, BLOCK):
        w0, w1, w2, w3 = np.uint64(row), np.uint64(row + 1), np.uint64(row + 2), np.uint64(row + 3)
        y0, y1, y2, y3 = splat(offset[w0]), splat(offset[w1]), splat(offset[w2]), splat(offset[w3])
        for j in range(row if diagonal else 0, min(row + BLOCK, features)):
            z, column = load(tile, j), np.uint64(j)
            y0 = multiply_add(z, whitener[w0, column], y0)
            y1 = multiply_add(z, whitener[w1, column], y1)
            y2 = multiply_add(z, whitener[w2, column], y2)
            y3 = multiply_add(z, whitener[w3, column], y3)
        store(white, row, y0)
        store(white, row + 1, y1)
        store(white, row + 2, y2)
        store(white, row + 3, y3)
        squared = multiply_add(y3, y3, multiply_add(y2, y2, multiply_add(y1, y1, multiply_add(y0, y0, squared))))
    return squared


@inlined
def _moved_length(white: Floats, offset: Floats, applied: Floats) -> Lanes:
    """The squared length that `white` would have had with `offset` in place of the one `applied`."""
    squared = splat(0.0)
    for j in range(len(white)):
        y = load(white, j) + (offset[j] - applied[j])
        squared = multiply_add(y, y, squared)
    return squared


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
def _marginalise(
    tile: Floats, observed: Floats, whitener: Floats, white: Floats, offsets: Floats, squared: Floats, lift: Floats
) -> None:
    """For Gaussians that share a whitener, set the incomplete lanes of `squared`, and of `lift`, which is what the
    missing features' leaving adds to the log scale. Both are (offsets, WIDTH); `white` was made with the first offset.
    """
    features = len(tile)
    vector = np.zeros((-(-features // WIDTH), WIDTH))
    flat, amounts = vector.reshape(-1), np.empty(features + 1)
    basis, log_volume, spanned = np.empty((0, 0, 0)), 0.0, -1
    for lane in range(WIDTH):
        if observed[lane] == features:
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


@inlined
def _distances(tile: Floats, mixtures: Mixtures, lead: int, squared: Floats, white: Floats) -> None:
    """Fill `squared` with the distances from the Gaussians, from `lead` on, that share one whitener."""
    whitener, offset = mixtures.whitener[min(lead, len(mixtures.whitener) - 1)], mixtures.offset
    store(squared, 0, whiten(tile, whitener, offset[lead], mixtures.diagonal, white))
    for g in range(1, len(squared)):
        store(squared, g, _moved_length(white, offset[lead + g], offset[lead]))


@kernel
def _marginal_distances(
    tile: Floats, observed: Floats, mixtures: Mixtures, first: int, squared: Floats, lift: Floats, white: Floats
) -> None:
    filled, tied = zero_filled(tile), len(mixtures.whitener) == 1
    lift[:] = 0
    for g in range(1 if tied else len(squared)):
        end = len(squared) if tied else g + 1
        _distances(filled, mixtures, first + g, squared[g:end], white)
        whitener, offsets = mixtures.whitener[0 if tied else first + g], mixtures.offset[first + g : first + end]
        _marginalise(tile, observed, whitener, white, offsets, squared[g:end], lift[g:end])
    for g in range(len(squared)):
        for lane in range(WIDTH):
            lift[g, lane] += mixtures.log_norm[int(observed[lane])] - mixtures.log_norm[-1]


@inlined
def log_terms(
    tile: Floats, observed: Floats, mixtures: Mixtures, first: int, terms: Floats, lift: Floats, white: Floats
) -> Lanes:
    """Fill `terms` with the weighted log densities of the Gaussians from `first` on; return the least distance."""
    complete = total(load(observed, 0)) == len(tile) * WIDTH
    if complete:
        tied = len(mixtures.whitener) == 1
        for g in range(1 if tied else len(terms)):
            _distances(tile, mixtures, first + g, terms[g : len(terms) if tied else g + 1], white)
    else:
        _marginal_distances(tile, observed, mixtures, first, terms, lift, white)
    nearest = splat(np.inf)
    for g in range(len(terms)):
        squared = load(terms, g)
        nearest = minimum(nearest, squared)
        if mixtures.tails < np.inf:
            squared = log(multiply_add(squared, 1 / mixtures.tails, 1.0)) * (load(observed, 0) + mixtures.tails)
        term = multiply_add(squared, -0.5, mixtures.log_norm[-1] + mixtures.log_scale[first + g])
        store(terms, g, term if complete else term + load(lift, g))
    return nearest


@inlined
def log_sum(terms: Floats, start: int, stop: int) -> Lanes:
    peak = load(terms, start)
    if stop - start == 1:
        return peak
    for g in range(start + 1, stop):
        peak = maximum(peak, load(terms, g))
    mass = splat(0.0)
    for g in range(start, stop):
        mass += exp(load(terms, g) - peak)
    return peak + log(mass)


@kernel
def add_scores(
    values: Floats, observed: Floats, mixtures: Mixtures, weight: float, depth: float, scores: Floats, nearest: Floats
) -> None:
    """Add `weight` times each class's score to `scores`, (tiles, classes, WIDTH).

    The score is the log density or, with a finite `depth`, the log posterior under equal priors, at least -depth.
    `nearest`, (tiles, WIDTH), gets each frame's squared distance from the nearest Gaussian of any class.
    """
    bounds = mixtures.bounds
    classes = len(bounds) - 1
    terms, lift, white = allocate(bounds[-1]), allocate(bounds[-1]), allocate(mixtures.offset.shape[1])
    for t in range(len(values)):
        store(nearest, t, log_terms(values[t], observed[t], mixtures, bounds[0], terms, lift, white))
        for k in range(classes):
            store(terms, k, log_sum(terms, bounds[k], bounds[k + 1]))
        level = log_sum(terms, 0, classes) if depth < np.inf else splat(0.0)
        for k in range(classes):
            # With nothing observed the score is zero exactly, so that round-off cannot outvote the priors.
            score = if_less(load(observed, t), 1.0, 0.0, maximum(load(terms, k) - level, -depth))
            store(scores, t * classes + k, multiply_add(score, weight, load(scores, t * classes + k)))
