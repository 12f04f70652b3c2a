"""Online EM for a model's trained members, in place. Their training statistics are the prior that anchors it."""

import math

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.factors import refresh
from beltwise.detectors.kernels.online.teaching import Moments, absorb, bounded_tiles, teach
from beltwise.detectors.kernels.tiles import Tiles
from beltwise.detectors.model import Model


def step(model: Model, rows: Floats, weights: Floats, k: int, keep: float, bounded: bool, alone: bool = False) -> None:
    """Decay class k by `keep`, and add these sealed rows to it. `weights` has one for each row, or one for all.

    With `alone`, the other classes' factors are left as they are.
    """
    reach = model.novelty.reach if bounded else math.inf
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


def take_back(model: Model, rows: Floats, weight: float, k: int, bounded: bool) -> None:
    """Exact for single Gaussians. A mixture's shares have since moved, so it is left be if it would break."""
    weights = np.array([-weight])
    reach = _reach_once_learnt(model, weight, k) if bounded else math.inf
    values, observed, tiled = _frames(model, rows, weights, k, reach)
    for member in model.members:
        without = member.statistics.copy()
        member.gather(Tiles(values, observed, observed), tiled, k, without)
        if without.is_sound(member.slots(k)):
            member.statistics.replace_with(without)
            refresh(member.mixtures, *member.statistics, member.shrinkage, member.nudges, k, False)
    if model.discrete:
        model.discrete.count(rows, weights, k)
        np.maximum(model.discrete.counts, 0, out=model.discrete.counts)


def _reach_once_learnt(model: Model, weight: float, k: int) -> float:
    """The squared distance of a frame that was pulled in to the reach, from the class that it has since widened."""
    counts, reach = model.members[0].class_counts, model.novelty.reach
    spanned = counts.sum() if model.members[0].shrinkage.pooled == 1 else counts[k]
    kept = max(1 - weight / counts[k], 1e-9)
    return float(kept**2 * spanned * reach / (max(spanned - weight, 0) + weight * kept * reach))


def _frames(model: Model, rows: Floats, weights: Floats, k: int, reach: float) -> Moments:
    transform, first = model.transform, model.members[0]
    return bounded_tiles(
        rows, weights, transform.columns, transform.steps, first.mixtures, first.statistics.means, k, reach
    )
