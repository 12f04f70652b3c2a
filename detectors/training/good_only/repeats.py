"""Finding the rows that measure one item again, so that they are held out together.

A model that knows a row's twin finds that row far more usual than a new item. The limit would flag most new items.
"""

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.parts.projection import MOST_DEVIATIONS
from beltwise.detectors.training.estimation.replicates import MOST_REPLICATES
from beltwise.detectors.training.good_only.features import Features

_MOST_ROWS = 20_000
"""The work grows with their square, and among more each Gaussian has too many items to remember one."""
_ROWS_PROBED = 128
_ERRORS_BEYOND_CHANCE = 6.0
"""Standard errors of a mean gap. It takes so many because near rows share their neighbours."""
_WIDE_GAP = 6.0
"""In usual gaps. By chance, one row in forty has so wide a gap among its first neighbours."""
_LEAST_SQUARE = 1e-9
_DISTANCES_AT_ONCE = 1 << 21


def first_repeats(rows: Floats, features: Features) -> Ints:
    """(rows,): the first row that seems to be of the same item.

    Among independent rows, k times the log of the distance to neighbour k + 1 over that to neighbour k is exponential,
    with one mean for every k. Repeats leave a wider gap after them. A few rows are probed before all are compared.
    """
    firsts = np.arange(len(rows))
    if not 2 * MOST_REPLICATES < len(rows) <= _MOST_ROWS:
        return firsts
    z = np.clip(features.transform.apply(rows), -MOST_DEVIATIONS, MOST_DEVIATIONS)
    sizes, z = np.nan_to_num(z**2, nan=1.0).sum(axis=1), np.nan_to_num(z)  # a gap adds its variance to a distance
    rounding = 2 * features.noise @ z.any(axis=0) + _LEAST_SQUARE
    probed = np.random.default_rng(0).permutation(firsts)[:_ROWS_PROBED]
    squares, _ = _neighbours(z, sizes, probed)
    early, late = np.hsplit(_gaps(squares + rounding), [MOST_REPLICATES - 1])
    usual, wide = late.mean(), _WIDE_GAP * late.mean()
    means = np.minimum(early, wide).mean(axis=0)  # or a few rows of a rare variety would decide
    is_coarse = np.median(squares[:, MOST_REPLICATES]) <= rounding  # so that different items often read the same
    if is_coarse or means.max() <= usual * (1 + _ERRORS_BEYOND_CHANCE / np.sqrt(len(probed))):
        return firsts
    # Where most rows have as many repeats, so has one whose own gap is lost in noise.
    common = means.argmax() + 1 if np.median(early[:, means.argmax()]) > usual else 0
    for some in np.array_split(firsts.copy(), len(z) ** 2 // _DISTANCES_AT_ONCE + 1):
        squares, nearest = _neighbours(z, sizes, some)
        gaps = _gaps(squares[:, :MOST_REPLICATES] + rounding)
        repeats = np.where(gaps.max(axis=1) > wide, gaps.argmax(axis=1) + 1, common)
        firsts[some] = np.minimum.accumulate(nearest, axis=1)[np.arange(len(some)), repeats]
    return firsts


def _neighbours(z: Floats, sizes: Floats, some: Ints) -> tuple[Floats, Ints]:
    """The rising squared distances of some rows to their neighbours; and those, after the row itself."""
    squares = sizes[some, None] + sizes - 2 * z[some] @ z.T
    squares[np.arange(len(some)), some] = -np.inf
    nearest = np.argpartition(squares, 2 * MOST_REPLICATES)[:, : 2 * MOST_REPLICATES + 1]
    nearest = np.take_along_axis(nearest, np.take_along_axis(squares, nearest, 1).argsort(), 1)
    return np.maximum(np.take_along_axis(squares, nearest[:, 1:], 1), 0), nearest


def _gaps(squares: Floats) -> Floats:
    return np.diff(np.log(squares)) * np.arange(1, squares.shape[1])
