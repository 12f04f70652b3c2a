"""The last steps from scores to evidence: the calibration, and the limit of novelty."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import UNSET, UnsetType

from beltwise.detectors.arrays import Floats


@dataclass(frozen=True, eq=False)
class Curve:
    """A rising map of a two-class log-likelihood ratio, straight between its knots and level beyond them."""

    raw: Floats
    calibrated: Floats

    def apply(self, scores: Floats) -> Floats:
        ratio = np.interp(scores[:, 1] - scores[:, 0], self.raw, self.calibrated)
        ratio[~scores.any(axis=1)] = 0  # an item without a usable feature
        return np.column_stack([-ratio / 2, ratio / 2])


@dataclass(frozen=True, eq=False)
class Calibration:
    """With the members' weights, an affine map of the scores. It holds no priors."""

    bias: Floats
    """(classes,)"""
    length_power: float = 0.0
    """An item's summed scores are divided by its length to this power: 0 for independent frames, 1 for copies."""
    depth: float = math.inf
    """No member may put a class further than this below the rest, so that one overconfident member cannot rule."""
    curve: Curve | None = None


@dataclass(frozen=True, eq=False)
class GoodOnly:
    """What a detector that was trained on good items alone keeps beside its limit."""

    rate: float
    """The share of good items that the limit was set to flag."""
    ill_fit: float
    """The anomaly score that a few in a hundred held-out items exceeded."""
    mode: Floats
    """(columns,): the training row of the greatest density. Empty for a textbook model."""


@dataclass(frozen=True, eq=False)
class Novelty:
    """An item is novel when its squared distance from the first member's nearest Gaussian exceeds allowance + limit.

    The automatic detector of good items takes, in place of that distance, twice the log of the density at its mode
    over that at the item. For one Gaussian the two are the same.
    """

    allowance: Floats
    """(features + 1,): what truly Gaussian data would need, by the number of observed features."""
    limit: float = 0.0
    """What held-out items needed beyond that."""
    good_only: GoodOnly | UnsetType = UNSET
    """When unset it is not stored, so it has no part in the ids of other models."""

    @property
    def _margin(self) -> float:
        return self.limit if math.isfinite(self.limit) else 0.0

    @cached_property
    def ill_fit(self) -> float:
        """The anomaly score that a few in a hundred normal items exceed. In many features, distances lie close."""
        if self.good_only is not UNSET:
            return self.good_only.ill_fit
        allowance = self.allowance.item(-1)
        return float(self._margin - min(0.3 * allowance, 2 * math.sqrt(allowance)))

    @cached_property
    def reach(self) -> float:
        """The squared distance from its class at which a labelled frame's influence stops growing."""
        return float(4 * self.allowance[-1] + self._margin)

    @classmethod
    def textbook(cls, features: int, rate: float) -> "Novelty":
        from scipy.special import chdtri

        return cls(np.concatenate([[0.0], chdtri(np.arange(1, features + 1), rate or 1e-3)]), 0.0 if rate else np.inf)
