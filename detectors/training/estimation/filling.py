"""Missing values, as the automatic model trains on them: filled by one Gaussian that is blind to the classes.

Exact EM would cost a pass over the gaps for each of dozens of Gaussians. Scoring still marginalises exactly.
"""

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.fitting.expectation import fill_gaps
from beltwise.detectors.kernels.fitting.factors import Shrinkage
from beltwise.detectors.kernels.tiles import Tiles
from beltwise.detectors.parts.member import Member
from beltwise.detectors.parts.statistics import Statistics, tiled
from beltwise.detectors.parts.transform import Transform, is_complete, untiled
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.estimation.em import ClassFrames


def blind_gaussian(tiles: Tiles, rows: int) -> Member:
    features = tiles.values.shape[1]
    statistics = Statistics.empty(1, features)
    statistics.add(0, np.nan_to_num(tiles.values), tiled(np.ones(rows)))
    return Member(np.array([0, 1]), statistics, Shrinkage(floor=0.01 + features / rows))


def completed(transform: Transform, rows: Floats, filler: Member | None = None) -> Floats:
    """Transformed rows with each gap filled by its conditional mean: under `filler`, or the rows' own Gaussian."""
    tiles = transform.tiles(rows)
    values = tiles.values
    if not is_complete(tiles):
        mixtures = (filler or blind_gaussian(tiles, len(rows))).mixtures
        values, _ = fill_gaps(values, tiles.observed, tiled(np.ones(len(rows))), mixtures, 0)
    return untiled(values, len(rows))


def split_transformed(z: Examples) -> list[ClassFrames]:
    """For examples whose rows `completed` has transformed already."""
    features = z.rows.shape[1]
    return ClassFrames.split(z, Transform.linear(np.arange(features), np.zeros(features), np.ones(features)))
