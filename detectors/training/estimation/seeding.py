"""Starting points for EM."""

import numpy as np

from beltwise.detectors.arrays import Floats, Ints

_LLOYD_STEPS = 5
_CANDIDATES = 3


def clusters(points: Floats, weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Each point's cluster, by greedy k-means++ and a few of Lloyd's steps, in units of each feature's own spread."""
    points = points - points.mean(axis=0)
    points /= np.maximum(points.std(axis=0), 1e-9)
    norms = np.einsum("ij,ij->i", points, points)

    def distances(centres: Floats) -> Floats:
        squared: Floats = np.einsum("ij,ij->i", centres, centres)[:, None] - 2 * centres @ points.T + norms
        return np.maximum(squared, 0)

    def draw(odds: Floats, size: int) -> Ints:
        cumulative = np.cumsum(odds)
        return np.asarray(np.searchsorted(cumulative, rng.random(size) * cumulative[-1]))

    centres = points[draw(weights, 1)]
    nearest = distances(centres)[0]
    for _ in range(count - 1):
        candidates = points[draw(weights * nearest, _CANDIDATES)]
        outcomes = np.minimum(distances(candidates), nearest)
        best = np.argmin(outcomes @ weights)
        centres, nearest = np.vstack([centres, candidates[best]]), outcomes[best]
    for _ in range(_LLOYD_STEPS):
        members = (distances(centres).argmin(axis=0) == np.arange(count)[:, None]) * weights
        mass = members.sum(axis=1)
        centres[mass > 0] = members[mass > 0] @ points / mass[mass > 0, None]
    cluster: Ints = distances(centres).argmin(axis=0)
    return cluster
