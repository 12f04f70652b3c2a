"""The frozen transform of each continuous feature."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.tiles import Tiles, tile_rows
from beltwise.detectors.rows import sealed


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
        """As the kernels read them."""
        gains = 1 / self.scale, 1 / self.curved_scale
        return np.column_stack([self.centre, gains[0], self.power, self.curved_centre, gains[1], np.log(gains[0])])

    def tiles(self, rows: Floats) -> Tiles:
        return Tiles(*tile_rows(sealed(rows), self.columns, self.steps))

    def apply(self, rows: Floats) -> Floats:
        """(rows, features), transformed."""
        return untiled(self.tiles(rows).values, len(rows))


def untiled(values: Floats, rows: int) -> Floats:
    return values.transpose(0, 2, 1).reshape(len(values) * values.shape[2], values.shape[1])[:rows]
