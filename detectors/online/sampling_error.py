"""Whether labels have moved a model no further than another training sample of the same size might have."""

import math

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import kernel
from beltwise.detectors.kernels.vectors.products import on_diagonal
from beltwise.detectors.model import Model


def chance_limit(tests: int) -> float:
    """The standard errors that the largest of so many estimates seldom exceeds by chance."""
    return math.sqrt(2 * math.log(2 * tests)) + 1


@kernel
def _moments(bounds: Ints, counts: Floats, means: Floats, scatters: Floats) -> Floats:
    """(2, classes, features): each class's mean, and the log of its variance."""
    moments = np.empty((2, len(bounds) - 1, means.shape[1]))
    for k in range(len(bounds) - 1):
        for j in range(means.shape[1]):
            count = summed = squared = 0.0
            for g in range(bounds[k], bounds[k + 1]):
                count += counts[g]
                summed += counts[g] * means[g, j]
                squared += counts[g] * means[g, j] ** 2 + on_diagonal(scatters[g], j)
            moments[0, k, j] = summed / count
            moments[1, k, j] = math.log(max(squared / count - (summed / count) ** 2, 1e-12))
    return moments


@kernel
def _have_moved(bounds: Ints, counts: Floats, means: Floats, scatters: Floats, before: Floats, limits: Floats) -> bool:
    moments, has_moved = _moments(bounds, counts, means, scatters), False
    for at in np.ndindex(moments.shape):
        has_moved |= bool(abs(moments[at] - before[at]) > limits[at])
    return has_moved


class SamplingError:
    def __init__(self, trained: Model) -> None:
        first = trained.primary
        counts, self._trained = first.class_counts[:, None], trained
        self._moments = _moments(first.bounds, *first.statistics)
        errors = np.broadcast_arrays(np.exp(self._moments[1] / 2), math.sqrt(2)) / np.sqrt(counts)
        self._limits = chance_limit(max(errors.size, 1)) * errors
        # With fewer rows than features a class rests on its regularisation, and its sampling error is unknown.
        self._is_known = counts.min() > len(trained.transform.columns)

    def covers(self, learnt: Model) -> bool:
        if not self._is_known or learnt.labels != self._trained.labels:
            return False
        if learnt.discrete and self._trained.discrete:
            counts = self._trained.primary.class_counts
            before = self._trained.discrete.counts
            after = learnt.discrete.counts * counts / learnt.primary.class_counts
            if (abs(after - before) > chance_limit(before.size) * np.sqrt(before + 1)).any():
                return False
        first = learnt.primary
        return not _have_moved(first.bounds, *first.statistics, self._moments, self._limits)
