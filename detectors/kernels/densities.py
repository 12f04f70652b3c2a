"""Log densities of tiles under mixtures, with missing features marginalised.

With the whitener W = inverse(cholesky(covariance)), a frame's squared distance is |W (z - mean)|^2.
"""

from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import inlined, kernel
from beltwise.detectors.kernels.missing.gaps import marginal_distances
from beltwise.detectors.kernels.vectors.lanes import (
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
from beltwise.detectors.kernels.vectors.products import BLOCK, moved_length, whiten


def padded(features: int) -> int:
    return -(-features // BLOCK) * BLOCK


class Mixtures(NamedTuple):
    """One mixture for each class, in the form that the kernels read."""

    bounds: Ints
    """(classes + 1,): class k owns the Gaussians from bounds[k] up to bounds[k + 1]."""
    whitener: Floats
    """(Gaussians, padded features, features), lower triangular; just one when all share a covariance. Where the
    statistics hold just diagonals, so does this, as one column."""
    offset: Floats
    """(Gaussians, padded features): minus the whitened mean."""
    log_scale: Floats
    """(Gaussians,): log weight, less half the log determinant of the covariance."""
    log_norm: Floats
    """(features + 1,): the rest of the normalising constant, by the number of observed features."""
    degrees_of_freedom: float
    """Student's degrees of freedom; infinite for Gaussian tails."""
    diagonal: bool


@inlined
def log_terms(
    tile: Floats, observed: Floats, marginal: Floats, mixtures: Mixtures, first: int, terms: Floats, white: Floats
) -> Lanes:
    """Fill `terms` with the weighted log densities of the Gaussians from `first` on; return the least distance.

    `marginal` is the tile's part of their `marginal_distances`.
    """
    complete, tied = total(load(observed, 0)) == len(tile) * WIDTH, len(mixtures.whitener) == 1
    offset = mixtures.offset
    for g in range(len(terms)):
        if not complete:
            squared = load(marginal, g)
        elif tied and g:
            squared = moved_length(white, offset[first + g], offset[first])
        else:
            whitener = mixtures.whitener[0 if tied else first + g]
            squared = whiten(tile, whitener, offset[first + g], mixtures.diagonal, white)
        store(terms, g, squared)
    nearest, norm = splat(np.inf), splat(mixtures.log_norm[-1])
    if not complete:
        for lane in range(WIDTH):
            white[0, lane] = mixtures.log_norm[int(observed[lane])]
        norm = load(white, 0)
    for g in range(len(terms)):
        squared = load(terms, g)
        nearest = minimum(nearest, squared)
        if mixtures.degrees_of_freedom < np.inf:
            squared = log(multiply_add(squared, 1 / mixtures.degrees_of_freedom, 1.0)) * (
                load(observed, 0) + mixtures.degrees_of_freedom
            )
        term = multiply_add(squared, -0.5, norm + mixtures.log_scale[first + g])
        store(terms, g, term if complete else term + load(marginal, len(terms) + g))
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
    terms, white = allocate(bounds[-1]), allocate(mixtures.offset.shape[1])
    marginal = marginal_distances(values, observed, mixtures.whitener, mixtures.offset[: bounds[-1]], mixtures.diagonal)
    for t in range(len(values)):
        store(nearest, t, log_terms(values[t], observed[t], marginal[t], mixtures, bounds[0], terms, white))
        for k in range(classes):
            store(terms, k, log_sum(terms, bounds[k], bounds[k + 1]))
        level = log_sum(terms, 0, classes) if depth < np.inf else splat(0.0)
        for k in range(classes):
            # With nothing observed the score is zero exactly, so that round-off cannot outvote the priors.
            score = if_less(load(observed, t), 1.0, 0.0, maximum(load(terms, k) - level, -depth))
            store(scores, t * classes + k, multiply_add(score, weight, load(scores, t * classes + k)))
