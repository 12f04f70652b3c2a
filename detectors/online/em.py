"""Online EM for a model's trained members, in place. Their training statistics are the prior that anchors it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.fitting.expectation import gather
from beltwise.detectors.model import Model
from beltwise.detectors.online.kernels.em_step import WeightedTiles, absorb, bounded_tiles, update
from beltwise.detectors.parts.statistics import Statistics

_LEAST_COUNT = 1e-6


class Addition(NamedTuple):
    """What some rows add to their class."""

    statistics: list[Statistics]
    """For each member, the class's Gaussians."""
    levels: Floats
    """The counts of the discrete features' levels."""


def step(
    model: Model,
    rows: Floats,
    weights: Floats,
    k: int,
    keep: float,
    reach: float = math.inf,
    alone: bool = False,
    tiles: WeightedTiles | None = None,
) -> None:
    """Decay class k by `keep`, and add these sealed rows to it. `weights` has one for each row, or one for all.

    A row is first pulled in to the squared distance `reach`, unless the `tiles` are given that `bounded` made of them.
    With `alone`, the other classes' factors stay as they are.
    """
    if tiles is None and len(model.members) == 1:
        transform, member = model.transform, model.primary
        own = member.mixtures, member.statistics[:], member.shrinkage, member.refinements
        update(rows, weights, transform.columns, transform.steps, reach, *own, k, keep, alone)
    else:
        tiles = tiles or bounded(model, rows, weights, k, reach)
        for member in model.members:
            absorb(tiles, member.mixtures, member.statistics[:], member.shrinkage, member.refinements, k, keep, alone)
    if model.discrete:
        model.discrete.counts[:, k] *= keep
        model.discrete.count(rows, weights, k)


def bounded(model: Model, rows: Floats, weights: Floats, k: int, reach: float) -> WeightedTiles:
    transform, first = model.transform, model.primary
    return bounded_tiles(
        rows, weights, transform.columns, transform.steps, first.mixtures, first.statistics.means, k, reach
    )


def expected(model: Model, rows: Floats, weights: Floats, k: int, tiles: WeightedTiles) -> Addition:
    """What `step` would add."""
    added = [member.statistics.empty_like() for member in model.members]
    for member, statistics in zip(model.members, added, strict=True):
        gather(*tiles, member.mixtures, k, *statistics)
    parts = [statistics.part(member.slots(k)) for member, statistics in zip(model.members, added, strict=True)]
    if model.discrete is None:
        return Addition(parts, np.empty(0))
    discrete = replace(model.discrete, counts=np.zeros_like(model.discrete.counts))
    discrete.count(rows, weights, k)
    return Addition(parts, discrete.counts[:, k])


def take_back(model: Model, taken: Addition, k: int) -> None:
    """`taken` is of rows with a negative weight.

    Exact for single Gaussians. A mixture's shares have since moved, so it is left be if it would break.
    """
    for member, statistics in zip(model.members, taken.statistics, strict=True):
        without = member.statistics.part(member.slots(k)).copy()
        without.merge(statistics)
        if (without.counts > _LEAST_COUNT).all() and without.is_possible:
            member.statistics.part(member.slots(k)).replace_with(without)
            member.refresh(k)
    if model.discrete:
        model.discrete.counts[:, k] = np.maximum(model.discrete.counts[:, k] + taken.levels, 0)


def reach_once_learnt(model: Model, weight: float, k: int) -> float:
    """The squared distance of a frame that was pulled in to the reach, from the class that it has since widened."""
    counts, reach = model.primary.class_counts, model.novelty.reach
    spanned = counts.sum() if model.primary.shrinkage.pooled == 1 else counts[k]
    kept = max(1 - weight / counts[k], 1e-9)
    return float(kept**2 * spanned * reach / (max(spanned - weight, 0) + weight * kept * reach))
