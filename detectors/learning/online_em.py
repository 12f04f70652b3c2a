"""Online EM for a model's trained members, in place. Their training statistics are the prior that anchors it."""

import math
from dataclasses import replace

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.fitting.factors import refresh
from beltwise.detectors.kernels.online.teaching import WeightedTiles, absorb, bounded_tiles, teach
from beltwise.detectors.kernels.tiles import Tiles
from beltwise.detectors.model import Model
from beltwise.detectors.parts.statistics import Statistics

_LEAST_COUNT = 1e-6


def step(
    model: Model, rows: Floats, weights: Floats, k: int, keep: float, reach: float = math.inf, alone: bool = False
) -> None:
    """Decay class k by `keep`, and add these sealed rows to it. `weights` has one for each row, or one for all.

    A row is first pulled in to the squared distance `reach`. With `alone`, the other classes' factors stay as they are.
    """
    if len(model.members) == 1:
        transform, member = model.transform, model.members[0]
        own = member.mixtures, member.statistics[:], member.shrinkage, member.nudges
        teach(rows, weights, transform.columns, transform.steps, reach, *own, k, keep, alone)
    else:
        frames = _frames(model, rows, weights, k, reach)
        for member in model.members:
            absorb(frames, member.mixtures, member.statistics[:], member.shrinkage, member.nudges, k, keep, alone)
    if model.discrete:
        model.discrete.counts[:, k] *= keep
        model.discrete.count(rows, weights, k)


def expected(model: Model, rows: Floats, weights: Floats, k: int, reach: float) -> tuple[list[Statistics], Floats]:
    """What `step` would add to class k: to each member's Gaussians, and to the counts of the discrete levels."""
    values, observed, tiled = _frames(model, rows, weights, k, reach)
    added = [Statistics.empty(*member.statistics.means.shape) for member in model.members]
    for member, statistics in zip(model.members, added, strict=True):
        member.gather(Tiles(values, observed, observed), tiled, k, statistics)
    parts = [statistics.part(member.slots(k)) for member, statistics in zip(model.members, added, strict=True)]
    if model.discrete is None:
        return parts, np.empty(0)
    discrete = replace(model.discrete, counts=np.zeros_like(model.discrete.counts))
    discrete.count(rows, weights, k)
    return parts, discrete.counts[:, k]


def take_back(model: Model, rows: Floats, weight: float, k: int, reach: float) -> None:
    """Exact for single Gaussians. A mixture's shares have since moved, so it is left be if it would break."""
    taken, levels = expected(model, rows, np.array([-weight]), k, reach)
    for member, statistics in zip(model.members, taken, strict=True):
        without = member.statistics.part(member.slots(k)).copy()
        without.merge(statistics)
        if (without.counts > _LEAST_COUNT).all() and without.is_possible:
            member.statistics.part(member.slots(k)).replace_with(without)
            refresh(member.mixtures, *member.statistics, member.shrinkage, member.nudges, k, False)
    if model.discrete:
        model.discrete.counts[:, k] = np.maximum(model.discrete.counts[:, k] + levels, 0)


def reach_once_learnt(model: Model, weight: float, k: int) -> float:
    """The squared distance of a frame that was pulled in to the reach, from the class that it has since widened."""
    counts, reach = model.members[0].class_counts, model.novelty.reach
    spanned = counts.sum() if model.members[0].shrinkage.pooled == 1 else counts[k]
    kept = max(1 - weight / counts[k], 1e-9)
    return float(kept**2 * spanned * reach / (max(spanned - weight, 0) + weight * kept * reach))


def _frames(model: Model, rows: Floats, weights: Floats, k: int, reach: float) -> WeightedTiles:
    transform, first = model.transform, model.members[0]
    return bounded_tiles(
        rows, weights, transform.columns, transform.steps, first.mixtures, first.statistics.means, k, reach
    )
