"""Discrete features: smoothed counts, independent of each other and of the continuous features within a class."""

from dataclasses import dataclass

import numpy as np
from msgspec import UNSET, UnsetType

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.kernels.compiling import inlined, kernel
from beltwise.detectors.rows import sealed

NEVER = -1e9
"""The log-likelihood of what never happens. It outweighs any other feature, and is finite."""


@dataclass(frozen=True, eq=False)
class Discrete:
    columns: Ints
    """(features,): the columns of a row that are discrete."""
    bounds: Ints
    """(features + 1,): feature j has the levels from bounds[j] up to bounds[j + 1]."""
    levels: Floats
    """(levels,): each feature's values, rising."""
    counts: Floats
    """(levels, classes)"""
    smoothing: float
    """Added to every count when it is read."""
    weight: float = 1.0
    """Its weight in the fusion."""
    unseen: Floats | UnsetType = UNSET
    """(features,): the log-likelihood of a level that training never saw. When unset, such a level is missing."""

    @classmethod
    def of(cls, rows: Floats, columns: Ints, classes: int, smoothing: float) -> "Discrete":
        """With the levels that occur in `rows`, and nothing counted yet."""
        levels = [np.unique(column[np.isfinite(column)]) for column in rows[:, columns].T]
        bounds = np.cumsum([0, *map(len, levels)])
        return cls(columns, bounds, np.concatenate(levels), np.zeros((bounds[-1], classes)), smoothing)

    def count(self, rows: Floats, weights: Floats, k: int) -> None:
        """Count rows of class k, in place."""
        _count(sealed(rows), weights, self.columns, self.bounds, self.levels, self.counts, k)

    def scores(self, rows: Floats) -> Floats:
        """(rows, classes + 1): the weighted log-likelihoods, then the number of features recognised."""
        table = _log_table(self.bounds, self.counts, self.smoothing, self.weight)
        scores = _scores(sealed(rows), self.columns, self.bounds, self.levels, table)
        if self.unseen is not UNSET and (is_unseen := self._is_unseen(rows)).any():
            scores[:, :-1] += np.where(is_unseen, self.unseen, 0).cumsum(axis=1)[:, -1:]  # in one order for any block
            scores[:, -1] += is_unseen.sum(axis=1)
        return scores

    def never_happens(self, rows: Floats) -> Bools:
        """(rows,)"""
        return np.asarray((self._is_unseen(rows) & (self.unseen == NEVER)).any(axis=1))

    def _is_unseen(self, rows: Floats) -> Bools:
        return _unseen(sealed(rows), self.columns, self.bounds, self.levels)


@inlined
def _level(value: float, levels: Floats, start: int, stop: int) -> int:
    """The value's place among the levels, or -1 if it is missing or was never seen."""
    end = stop
    while start < stop:
        middle = (start + stop) // 2
        start, stop = (middle + 1, stop) if levels[middle] < value else (start, middle)
    return start if start < end and levels[start] == value else -1


@kernel
def _log_table(bounds: Ints, counts: Floats, smoothing: float, weight: float) -> Floats:
    table = np.empty_like(counts)
    for j in range(len(bounds) - 1):
        for k in range(counts.shape[1]):
            # Without smoothing a count of zero is as good as impossible, yet scores must stay finite.
            own = counts[bounds[j] : bounds[j + 1], k] + max(smoothing, 1e-100)
            mass = own.sum()
            for level in range(len(own)):
                table[bounds[j] + level, k] = weight * np.log(own[level] / mass)
    return table


@kernel
def _scores(rows: Floats, columns: Ints, bounds: Ints, levels: Floats, table: Floats) -> Floats:
    scores = np.zeros((len(rows), table.shape[1] + 1))
    for row in range(len(rows)):
        for j in range(len(columns)):
            level = _level(rows[row, columns[j]], levels, bounds[j], bounds[j + 1])
            if level >= 0:
                scores[row, -1] += 1
                for k in range(table.shape[1]):
                    scores[row, k] += table[level, k]
    return scores


@kernel
def _unseen(rows: Floats, columns: Ints, bounds: Ints, levels: Floats) -> Bools:
    is_unseen = np.zeros((len(rows), len(columns)), np.bool_)
    for row in range(len(rows)):
        for j in range(len(columns)):
            value = rows[row, columns[j]]
            is_unseen[row, j] = np.isfinite(value) and _level(value, levels, bounds[j], bounds[j + 1]) < 0
    return is_unseen


@kernel
def _count(rows: Floats, weights: Floats, columns: Ints, bounds: Ints, levels: Floats, counts: Floats, k: int) -> None:
    for row in range(len(rows)):
        for j in range(len(columns)):
            level = _level(rows[row, columns[j]], levels, bounds[j], bounds[j + 1])
            if level >= 0:
                counts[level, k] += weights[row % len(weights)]
