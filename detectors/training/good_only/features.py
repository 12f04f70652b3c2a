"""The scale and the resolution of each feature of good items."""

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.training.estimation.scaling import varying_columns
from beltwise.detectors.training.settings import Training

RATE_FOR_FIRST_TIMES = 0.5
"""What training never saw is flagged, unless such things are so usual that they would take this share of the rate."""
_LEAST_CHANGE = 1e-6
"""Of a feature that never varied, as a share of its value. Single precision rounds by less."""
_LEAST_CHANGE_FROM_ZERO = 1e-9
_MOSTLY_AT_REST = 0.9
_FEW_CHANGES = 3
"""A feature that changed in so few rows could well have changed in none."""
_MANY_FEATURES = 64
_SHARE_REACHING_ZERO = 0.25
_SHARE_FADING_TO_ZERO = 0.03
"""Of the outputs of a network's rectifiers, at least. On like items, most are either always on or always off."""
_LEVELS_OF_A_COUNT = 20
_SPREADS_IN_ONE_UNIT = 30.0
"""The most by which the spreads of features in one unit differ, where they are not at rest."""
_ROWS_FOR_LEVELS = 20_000


class Features:
    """No curve evens out skew here: it would pull in the long tail, which is where faults lie.

    Attributes:
        transform: Of every continuous feature that has a value.
        constant: The columns among those that never vary, and of which any change is strange.
        idle: Those that are always zero, where it is usual for such a feature to stir for the first time, as with rare
            counts. They take the scale of the ones that seldom stirred, so a change is as rare as one in the folds.
        first_changes: The share of new rows that may be expected to change a `constant` one.
        are_many: Whether the automatic model's covariances need a ridge.
        have_one_unit: Whether they look like the outputs of a network's rectifiers. Only those are not standardised,
            since one that is nearly always zero would outweigh the rest.
        noise: (features,): the variance that rounding adds to each, in transformed units.
    """

    def __init__(self, rows: Floats, discrete: Ints, settings: Training, rate: float) -> None:
        columns = np.setdiff1d(np.flatnonzero(~np.isnan(rows).all(axis=0)), discrete)
        values = rows[:, columns]
        varies = np.isin(columns, varying_columns(rows))
        centre: Floats = np.fmax.reduce(values)
        centre[varies] = np.nanmean(values[:, varies], axis=0)
        size = np.maximum(np.fmax.reduce(abs(values - centre)), np.finfo(float).tiny)  # squares may overflow
        spread = np.nanstd((values - centre) / size, axis=0) * size * varies
        ordered = np.sort(np.ascontiguousarray(values[:: len(values) // _ROWS_FOR_LEVELS + 1].T))
        step, at_rest = _levels(ordered)

        self.are_many = not settings.is_textbook and len(columns) >= _MANY_FEATURES
        self.have_one_unit = self.are_many and _are_rectified(ordered) and _are_alike(spread[varies & (at_rest < 0.5)])
        scale: Floats = np.where(varies, spread, np.maximum(_LEAST_CHANGE * abs(centre), _LEAST_CHANGE_FROM_ZERO))
        self.noise = np.where(varies, (step / scale) ** 2 / 12, 1.0)
        self.first_changes, is_idle = 0.0, np.zeros(len(columns), bool)
        if not varies.all() and not self.have_one_unit:
            rest = np.nanmedian(values, axis=0)
            changes = abs(values - rest) > 0
            is_rare = varies & (rest == 0) & (changes.sum(axis=0) <= _FEW_CHANGES)
            if is_rare.sum() > max(1, RATE_FOR_FIRST_TIMES * rate * len(values)):
                is_idle = ~varies & (rest == 0)
                scale[is_idle], self.noise[is_idle] = np.median(scale[is_rare]), np.median(self.noise[is_rare])
            # By Good and Turing, new rows are the first to change a feature as often as these were the only one to.
            is_lone = (changes.sum(axis=0) == 1) & ~(is_rare & is_idle.any())
            self.first_changes = float(changes[:, is_lone].any(axis=1).mean())
        self.constant, self.idle = columns[~varies & ~is_idle], columns[is_idle]
        if self.have_one_unit:  # under a ridge, the strong features of an embedding tell most, so they are magnified
            relative = spread / spread.max()
            scale, self.noise = spread.max() / (relative + np.sqrt(np.mean(relative**2))), np.zeros_like(scale)
        elif settings.covariance == "spherical" and varies.any():
            scale, self.noise = np.full_like(scale, spread.max()), np.zeros_like(scale)
        elif settings.is_textbook and (settings.components or 1) == 1:  # it cannot shrink onto one of several levels
            self.noise *= ~varies | (at_rest > _MOSTLY_AT_REST)
        self.transform = Transform.linear(columns, centre, scale)


def _levels(ordered: Floats) -> tuple[Floats, Floats]:
    """For (features, rows), each sorted: the usual step between its levels, and the share of the commonest."""
    gaps, present = np.diff(ordered, prepend=np.nan), np.count_nonzero(~np.isnan(ordered), axis=1)
    places = np.arange(ordered.shape[1])
    repeats = (places - np.maximum.accumulate(np.where(gaps == 0, 0, places), axis=1)).max(axis=1)
    steps = np.count_nonzero(gaps > 0, axis=1)
    usual = np.sort(np.where(gaps > 0, gaps, np.inf))[np.arange(len(gaps)), (steps - 1) // 4]
    return np.where((steps > 0) & (repeats > 0), usual, 0.0), (repeats + 1) / np.maximum(present, 1)


def _are_rectified(ordered: Floats) -> bool:
    """Whether none is negative, many reach zero, and some fade to it. A switch jumps, and a count has few levels."""
    if (ordered < 0).any():
        return False
    is_on, reaches_zero = ordered > 0, ordered[:, 0] == 0
    levels = np.count_nonzero(np.diff(ordered) > 0, axis=1)
    fades = 2 * ordered.min(axis=1, where=is_on, initial=np.inf) < np.fmax.reduce(ordered, axis=1)
    fades &= reaches_zero & (levels >= np.minimum(is_on.sum(axis=1), _LEVELS_OF_A_COUNT))
    return bool(reaches_zero.mean() >= _SHARE_REACHING_ZERO and fades.mean() >= _SHARE_FADING_TO_ZERO)


def _are_alike(spreads: Floats) -> bool:
    return bool(len(spreads) and spreads.max() <= _SPREADS_IN_ONE_UNIT * spreads.min())
