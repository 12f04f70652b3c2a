"""The scale and the resolution of each feature of good items."""

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.training.estimation.scaling import varying_columns
from beltwise.detectors.training.settings import Training

_LEAST_CHANGE = 1e-6
"""Of a feature that never varied, as a share of its value. Single precision rounds by less."""
_LEAST_CHANGE_FROM_ZERO = 1e-9
_MOSTLY_AT_REST = 0.9
_LEAST_FEATURES_IN_ONE_UNIT = 64
_SPREADS_IN_ONE_UNIT = 30.0
"""The most by which the spreads of such features differ, where they are not at rest."""
_ROWS_FOR_LEVELS = 20_000


class Features:
    """No curve evens out skew here: it would pull in the long tail, which is where faults lie.

    Attributes:
        transform: Of every continuous feature that has a value.
        constant: The columns among those that never vary.
        have_one_unit: Whether they look like an embedding or a spectrum. They are then not standardised, since
            one that is nearly always zero would outweigh the rest.
        noise: (features,): the variance that rounding adds to each, in transformed units.
    """

    def __init__(self, rows: Floats, discrete: Ints, settings: Training) -> None:
        columns = np.setdiff1d(np.flatnonzero(~np.isnan(rows).all(axis=0)), discrete)
        values = rows[:, columns]
        varies = np.isin(columns, varying_columns(rows))
        self.constant = columns[~varies]
        centre: Floats = np.fmax.reduce(values)
        centre[varies] = np.nanmean(values[:, varies], axis=0)
        size = np.maximum(np.fmax.reduce(abs(values - centre)), np.finfo(float).tiny)  # squares may overflow
        spread = np.nanstd((values - centre) / size, axis=0) * size * varies
        step, at_rest = np.array([_levels(column) for column in values.T]).reshape(-1, 2).T

        self.have_one_unit = not settings.is_textbook and _are_alike(spread[varies & (at_rest < 0.5)], len(columns))
        scale: Floats = np.where(varies, spread, np.maximum(_LEAST_CHANGE * abs(centre), _LEAST_CHANGE_FROM_ZERO))
        self.noise = np.where(varies, (step / scale) ** 2 / 12, 1.0)
        if self.have_one_unit:  # under a ridge, the strong features of an embedding tell most, so they are magnified
            relative = spread / spread.max()
            scale, self.noise = spread.max() / (relative + np.sqrt(np.mean(relative**2))), np.zeros_like(scale)
        elif settings.covariance == "spherical" and varies.any():
            scale, self.noise = np.full_like(scale, spread.max()), np.zeros_like(scale)
        elif settings.is_textbook and (settings.components or 1) == 1:  # it cannot shrink onto one of several levels
            self.noise *= ~varies | (at_rest > _MOSTLY_AT_REST)
        self.transform = Transform.linear(columns, centre, scale)


def _levels(values: Floats) -> tuple[float, float]:
    """The usual step between a feature's levels, and the share of the commonest."""
    values = values[~np.isnan(values)]
    levels, counts = np.unique(values[:: len(values) // _ROWS_FOR_LEVELS + 1], return_counts=True)
    if len(levels) in (1, counts.sum()):
        return 0.0, counts.max() / counts.sum()
    steps = np.sort(np.diff(levels))
    return steps[(len(steps) - 1) // 4], counts.max() / counts.sum()


def _are_alike(spreads: Floats, features: int) -> bool:
    if features < _LEAST_FEATURES_IN_ONE_UNIT or not len(spreads):
        return False
    return bool(spreads.max() <= _SPREADS_IN_ONE_UNIT * spreads.min())
