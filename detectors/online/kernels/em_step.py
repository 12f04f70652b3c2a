"""A step of online EM, in one call."""

import math

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import inlined, kernel
from beltwise.detectors.kernels.densities import Mixtures
from beltwise.detectors.kernels.fitting.expectation import gather, share_out
from beltwise.detectors.kernels.fitting.factors import Shrinkage, refresh
from beltwise.detectors.kernels.tiles import tile_rows
from beltwise.detectors.kernels.vectors.lanes import WIDTH

Moments = tuple[Floats, Floats, Floats]
"""Counts, means and scatters."""
WeightedTiles = tuple[Floats, Floats, Floats]
"""Values, each frame's count of observed features, and its weight."""


@inlined
def _pull(values: Floats, row: int, centre: Floats, kept: float) -> None:
    tile, lane = values[row // WIDTH], row % WIDTH
    for j in range(len(centre)):
        tile[j, lane] = centre[j] + (tile[j, lane] - centre[j]) * kept


@kernel
def bounded_tiles(
    rows: Floats, weights: Floats, columns: Ints, steps: Floats, mixtures: Mixtures, means: Floats, k: int, reach: float
) -> WeightedTiles:
    """A row whose squared distance from class k exceeds `reach` is pulled in to that, so that none has unbounded
    influence. `weights` has one for each row, or one for all."""
    values, observed, _ = tile_rows(rows, columns, steps)
    tiled = np.zeros(observed.shape)
    for row in range(len(rows)):
        tiled[row // WIDTH, row % WIDTH] = weights[row % len(weights)]
    if reach < np.inf:
        shares, squared, _ = share_out(values, observed, tiled, mixtures, k)
        for row in range(len(rows)):
            tile, lane, nearest = row // WIDTH, row % WIDTH, 0
            if squared[tile, lane] > reach:
                for g in range(len(shares)):
                    nearest = g if abs(shares[g, tile, lane]) > abs(shares[nearest, tile, lane]) else nearest
                _pull(values, row, means[mixtures.bounds[k] + nearest], math.sqrt(reach / squared[tile, lane]))
    return values, observed, tiled


@kernel
def absorb(
    frames: WeightedTiles,
    mixtures: Mixtures,
    moments: Moments,
    shrinkage: Shrinkage,
    refinements: Floats,
    k: int,
    keep: float,
    alone: bool,
) -> None:
    """Decay class k by `keep`, add the `bounded_tiles`, and bring `mixtures` up to date."""
    counts, means, scatters = moments
    for g in range(mixtures.bounds[k], mixtures.bounds[k + 1] if keep < 1 else 0):
        counts[g] *= keep
        scatter = scatters[g].reshape(-1)
        for at in range(len(scatter)):
            scatter[at] *= keep
    gather(frames[0], frames[1], frames[2], mixtures, k, counts, means, scatters)
    refresh(mixtures, counts, means, scatters, shrinkage, refinements, k, alone)


@kernel
def update(
    rows: Floats,
    weights: Floats,
    columns: Ints,
    steps: Floats,
    reach: float,
    mixtures: Mixtures,
    moments: Moments,
    shrinkage: Shrinkage,
    refinements: Floats,
    k: int,
    keep: float,
    alone: bool,
) -> None:
    """Both of the above, for a model of one member."""
    frames = bounded_tiles(rows, weights, columns, steps, mixtures, moments[1], k, reach)
    absorb(frames, mixtures, moments, shrinkage, refinements, k, keep, alone)
