"""Starting points for EM."""

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import inlined, kernel
from beltwise.detectors.kernels.vectors.products import squared_gap

_LLOYD_STEPS = 5
_CANDIDATES = 3


def clusters(points: Floats, weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Each point's cluster, by greedy k-means++ and a few of Lloyd's steps, in units of each feature's own spread."""
    points = np.subtract(points, np.einsum("ij->j", points) / len(points), order="C")
    points /= np.maximum(np.sqrt(np.einsum("ij,ij->j", points, points) / len(points)), 1e-9)
    chosen = _spread_out(points, weights, count, rng.random(1 + _CANDIDATES * (count - 1)))
    return _lloyd(points, weights, points[chosen])


@inlined
def _drawn(weights: Floats, odds: Floats, draw: float) -> int:
    """A point, by its weight times its odds. `draw` is uniform on 0 to 1."""
    mass = passed = 0.0
    for at in range(len(weights)):
        mass += weights[at] * odds[at]
    for at in range(len(weights)):
        passed += weights[at] * odds[at]
        if passed >= draw * mass:
            return at
    return len(weights) - 1


@kernel
def _spread_out(points: Floats, weights: Floats, count: int, draws: Floats) -> Ints:
    """Each next centre is the best of a few points, drawn by their squared distance from the centres so far."""
    chosen = np.zeros(count, np.int64)
    nearest = np.ones(len(points))
    chosen[0] = _drawn(weights, nearest, draws[0])
    for c in range(1, count):
        for at in range(len(points)):
            squared = squared_gap(points[at], points[chosen[c - 1]])
            nearest[at] = squared if c == 1 else min(nearest[at], squared)
        least = np.inf
        for draw in draws[1 + _CANDIDATES * (c - 1) : 1 + _CANDIDATES * c]:
            candidate = _drawn(weights, nearest, draw)
            left = 0.0
            for at in range(len(points)):
                left += weights[at] * min(nearest[at], squared_gap(points[at], points[candidate]))
            if left < least:
                chosen[c], least = candidate, left
    return chosen


@kernel
def _lloyd(points: Floats, weights: Floats, centres: Floats) -> Ints:
    cluster = np.zeros(len(points), np.int64)
    for _ in range(_LLOYD_STEPS + 1):
        sums = np.zeros(centres.shape)
        mass = np.zeros(len(centres))
        for at in range(len(points)):
            point = points[at]
            least = np.inf
            own = 0
            for c in range(len(centres)):
                squared = squared_gap(point, centres[c])
                own, least = (c, squared) if squared < least else (own, least)
            cluster[at] = own
            summed = sums[own]
            weight = weights[at]
            mass[own] += weight
            for j in range(len(point)):
                summed[j] += weight * point[j]
        for c in range(len(centres)):
            for j in range(centres.shape[1] if mass[c] > 0 else 0):
                centres[c, j] = sums[c, j] / mass[c]
    return cluster
