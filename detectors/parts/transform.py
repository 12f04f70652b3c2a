"""The frozen transform of each continuous feature."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.tiles import Tiles, tile_rows
from beltwise.detectors.parts.statistics import tiled
from beltwise.detectors.rows import sealed

_ROWS_IN_A_PART = 2048


@dataclass(frozen=True, eq=False)
class Transform:
    """Centre and scale; then, where the power is not one, Yeo-Johnson's curve and a second centre and scale."""

    columns: Ints
    """(features,): the columns of a row that are used."""
    centre: Floats
    scale: Floats
    power: Floats
    curved_centre: Floats
    curved_scale: Floats

    @classmethod
    def linear(cls, columns: Ints, centre: Floats, scale: Floats) -> "Transform":
        return cls(columns, centre, scale, np.ones_like(centre), np.zeros_like(centre), np.ones_like(centre))

    @cached_property
    def steps(self) -> Floats:
        """(features, 6), with the columns that `kernels/tiles.py` names."""
        gain, curved_gain = 1 / self.scale, 1 / self.curved_scale
        return np.column_stack([self.centre, gain, self.power, self.curved_centre, curved_gain, np.log(gain)])

    def tiles(self, rows: Floats) -> Tiles:
        return Tiles(*tile_rows(sealed(rows), self.columns, self.steps))

    def in_parts(self, rows: Floats, weights: Floats, chosen: Ints) -> Iterator[tuple[Tiles, Floats]]:
        """The `chosen` rows' tiles and tiled weights, few enough at a time to stay in the cache."""
        for start in range(0, len(chosen), _ROWS_IN_A_PART):
            some = chosen[start : start + _ROWS_IN_A_PART]
            yield self.tiles(rows.take(some, axis=0)), tiled(weights[some])

    def apply(self, rows: Floats) -> Floats:
        """(rows, features), transformed."""
        return untiled(self.tiles(rows).values, len(rows))


def is_complete(tiles: Tiles) -> bool:
    return bool(tiles.observed.sum() == tiles.values.size)


def untiled(values: Floats, rows: int) -> Floats:
    return values.transpose(0, 2, 1).reshape(len(values) * values.shape[2], values.shape[1])[:rows]
