"""One member of a model: a mixture for each class, as statistics and the way to read them."""

import math
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct, field, structs

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.densities import Mixtures, padded
from beltwise.detectors.kernels.fitting.expectation import gather
from beltwise.detectors.kernels.fitting.factors import Shrinkage, refresh
from beltwise.detectors.kernels.tiles import Tiles
from beltwise.detectors.parts.statistics import Statistics

TEXTBOOK_SHRINKAGE = {
    "spherical": Shrinkage(pooled=1.0, spherical=1.0),
    "shared": Shrinkage(pooled=1.0),
    "diagonal": Shrinkage(diagonal=1.0),
    "full": Shrinkage(),
}


def is_diagonal(shrinkage: Shrinkage) -> bool:
    return 1 in (shrinkage.diagonal, shrinkage.spherical)


@cache
def log_norms(features: int, degrees_of_freedom: float) -> Floats:
    counts = np.arange(features + 1, dtype=np.float64)
    if math.isinf(degrees_of_freedom):
        return -0.5 * math.log(2 * math.pi) * counts
    ratios: Floats = np.array(
        [
            math.lgamma((degrees_of_freedom + count) / 2) - math.lgamma(degrees_of_freedom / 2)
            for count in range(features + 1)
        ]
    )
    return ratios - 0.5 * math.log(degrees_of_freedom * math.pi) * counts


class Member(Struct, frozen=True, eq=False, dict=True):
    bounds: Ints
    """(classes + 1,): class k owns the Gaussians from bounds[k] up to bounds[k + 1]."""
    statistics: Statistics
    shrinkage: Shrinkage
    degrees_of_freedom: float = field(default=math.inf, name="tails")
    """Of Student's t distribution; infinite for a Gaussian."""
    weight: float = 1.0
    """Its weight in the fusion."""
    refinements: Floats = field(default_factory=lambda: np.empty((0, 0)), name="nudges")
    """(Gaussians, features + 1), if it was refined: what to add to the means and the log weights."""

    def replace(self, **changes: Any) -> "Member":
        """Its factors are made anew when they are first needed."""
        return structs.replace(self, **changes)

    def slots(self, k: int) -> slice:
        return slice(self.bounds[k], self.bounds[k + 1])

    @property
    def class_counts(self) -> Floats:
        return np.add.reduceat(self.statistics.counts, self.bounds[:-1])

    @property
    def is_diagonal(self) -> bool:
        return is_diagonal(self.shrinkage)

    @cached_property
    def _factors(self) -> tuple[Mixtures, Ints]:
        gaussians, columns, features = self.statistics.scatters.shape
        mixtures = Mixtures(
            self.bounds,
            np.zeros((1 if self.shrinkage.pooled == 1 else gaussians, padded(features), columns)),
            np.zeros((gaussians, padded(features))),
            np.zeros(gaussians),
            log_norms(features, self.degrees_of_freedom),
            float(self.degrees_of_freedom),
            self.is_diagonal,
        )
        return mixtures, refresh(mixtures, *self.statistics, self.shrinkage, self.refinements, -1, False)

    @property
    def mixtures(self) -> Mixtures:
        return self._factors[0]

    @property
    def floored(self) -> Ints:
        """For each covariance, how many features were given a floor because the others determine them."""
        return self._factors[1]

    def refresh(self, changed: int = -1) -> None:
        """Redo the factors, after the statistics of the `changed` class, or of all, were edited in place."""
        refresh(self.mixtures, *self.statistics, self.shrinkage, self.refinements, changed, False)

    def whitener(self, g: int) -> Floats:
        """(features, features): that of one Gaussian, written out."""
        whiteners = self.mixtures.whitener
        own = whiteners[min(g, len(whiteners) - 1), : self.statistics.means.shape[1]]
        return np.diag(own[:, 0]) if self.statistics.holds_diagonals else own

    def covariances(self, slots: slice = slice(None)) -> Floats:
        """(Gaussians, features, features), in transformed units."""
        factors = np.linalg.inv([self.whitener(g) for g in range(self.bounds[-1])[slots]])
        return factors @ factors.transpose(0, 2, 1)

    def merged(self) -> "Member":
        """With one Gaussian for each class."""
        statistics = self.statistics.joined([range(*pair) for pair in pairwise(self.bounds)])
        return Member(np.arange(len(self.bounds)), statistics, self.shrinkage)

    def gather(self, tiles: Tiles, weights: Floats, k: int, into: Statistics) -> float:
        """Add what this member expects of frames of class k to `into`: one step of EM.

        Returns the weighted sum of the frames' log densities.
        """
        return gather(tiles.values, tiles.observed, weights, self.mixtures, k, *into)
