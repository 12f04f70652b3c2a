"""Sufficient statistics, which add, merge and decay."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Bools, Floats
from beltwise.detectors.kernels.fitting.moments import add_moments, merge_moments
from beltwise.detectors.kernels.vectors.lanes import WIDTH

_MOST_FEATURES_WITH_PRODUCTS = 64
"""Up to here a diagonal model keeps the products too. They cost little, and show a channel that has come loose."""


class Statistics(NamedTuple):
    """One slot for each Gaussian. No regularisation ever enters here."""

    counts: Floats
    """(Gaussians,): the summed weight of the frames."""
    means: Floats
    """(Gaussians, features)"""
    scatters: Floats
    """(Gaussians, features, features): the weighted sum of squares and products about the mean. For a wide
    diagonal model it is (Gaussians, 1, features), of just the squares."""

    @classmethod
    def empty(cls, gaussians: int, features: int, is_diagonal: bool = False) -> "Statistics":
        rows = 1 if is_diagonal and features > _MOST_FEATURES_WITH_PRODUCTS else features
        return cls(np.zeros(gaussians), np.zeros((gaussians, features)), np.zeros((gaussians, rows, features)))

    def empty_like(self, gaussians: int | None = None) -> "Statistics":
        count = len(self.counts) if gaussians is None else gaussians
        return Statistics(*(np.zeros((count, *array.shape[1:])) for array in self))

    @property
    def holds_diagonals(self) -> bool:
        return bool(self.scatters.shape[1] < self.scatters.shape[2])

    @property
    def squares(self) -> Floats:
        """(Gaussians, features): the scatters' diagonals, as a view that can be written to."""
        squares: Floats = self.scatters[:, 0] if self.holds_diagonals else np.einsum("gjj->gj", self.scatters)
        return squares

    def copy(self) -> "Statistics":
        return Statistics(self.counts.copy(), self.means.copy(), self.scatters.copy())

    def part(self, slots: slice) -> "Statistics":
        """A view."""
        return Statistics(self.counts[slots], self.means[slots], self.scatters[slots])

    def add(self, slot: int, values: Floats, weights: Floats) -> None:
        """Add complete tiles in place."""
        add_moments(self.counts, self.means, self.scatters, slot, values, weights)

    def merge(self, other: "Statistics") -> None:
        """Add, in place, all the frames that `other` has seen."""
        for slot, (count, mean, scatter) in enumerate(zip(*other, strict=True)):
            merge_moments(self.counts, self.means, self.scatters, slot, count, mean, scatter)

    def joined(self, groups: Sequence[Sequence[int]]) -> "Statistics":
        """One slot for each group of slots."""
        joined = self.empty_like(len(groups))
        for target, group in enumerate(groups):
            for slot in group:
                merge_moments(*joined, target, self.counts[slot], self.means[slot], self.scatters[slot])
        return joined

    def replace_with(self, other: "Statistics", slots: slice = slice(None)) -> None:
        for own, others in zip(self, other, strict=True):
            own[slots] = others[slots]

    @property
    def is_possible(self) -> bool:
        """Whether some frames could have given these. After a subtraction they may not."""
        if not ((self.counts >= 0).all() and np.isfinite(self.scatters).all()):
            return False
        values = self.squares if self.holds_diagonals else np.linalg.eigvalsh(self.scatters)
        return bool((values >= -1e-9 * values.max(initial=0)).all())

    def mend(self, least: Floats) -> None:
        """Make them possible again. A slot with a count below `least` is mostly round-off, and is emptied."""
        self.clear(self.counts <= least)
        if self.holds_diagonals:
            np.maximum(self.scatters, 0, out=self.scatters)
            return
        values, vectors = np.linalg.eigh(self.scatters)
        self.scatters[:] = (vectors * np.maximum(values, 0)[:, None]) @ vectors.transpose(0, 2, 1)

    def clear(self, slots: slice | Bools) -> None:
        for array in self:
            array[slots] = 0

    def decay(self, factor: float, slots: slice = slice(None)) -> None:
        """Scale the weight of the frames seen so far. Means and covariances stay as they are."""
        self.counts[slots] *= factor
        self.scatters[slots] *= factor


def tiled(weights: Floats) -> Floats:
    """Frames' weights as (tiles, WIDTH), with zeros after the last."""
    padded = np.zeros((-(-len(weights) // WIDTH), WIDTH))
    padded.reshape(-1)[: len(weights)] = weights
    return padded
