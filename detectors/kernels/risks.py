"""Posteriors, risks and the action of least risk."""

import numpy as np

from beltwise.detectors.arrays import Bits, Floats, Indices
from beltwise.detectors.kernels.compiling import kernel
from beltwise.detectors.kernels.threads import in_parallel
from beltwise.detectors.kernels.vectors.lanes import (
    WIDTH,
    absolute,
    allocate,
    exp,
    if_less,
    load,
    maximum,
    multiply_add,
    splat,
    store,
)
from beltwise.detectors.kernels.vectors.transposing import transpose

# Risks that differ by round-off alone are tied, and ties go to the first name.
_TIE = 1e-13
_SCORES_FOR_A_THREAD = 1 << 19
_NO_LOSS, _NO_FLAGS, _NO_PLACES = np.empty((0, 0)), np.empty(0, np.uint8), np.empty(0, np.uint16)
Weighing = tuple[Floats, Floats, Indices, Indices]


@kernel
def weigh(scores: Floats, log_priors: Floats, loss: Floats, flags: Bits, fallback: int, into: Weighing) -> None:
    """From (items, classes) log-likelihoods and (classes, actions) losses: posteriors, risks, classes and actions.

    Without `flags`, only the first two are filled.
    """
    (items, classes), actions = scores.shape, loss.shape[1]
    posteriors, risks, likeliest, cheapest = into
    belief, risk, winners = allocate(classes), allocate(actions), allocate(2)
    for k in range(classes):
        store(belief, k, splat(0.0))
    for start in range(0, items, WIDTH):
        block = scores[start : start + WIDTH]
        transpose(block, belief)

        # Scores are levelled first, so that a huge common part cannot round the priors away.
        level = peak = splat(-np.inf)
        winner = mass = splat(0.0)
        for k in range(classes):
            level = maximum(level, load(belief, k))
        for k in range(classes):
            joint = load(belief, k) - level + log_priors[k]
            store(belief, k, joint)
            winner, peak = if_less(peak, joint, k, winner), maximum(peak, joint)
        store(winners, 0, winner)
        for k in range(classes):
            store(belief, k, exp(load(belief, k) - peak))
            mass += load(belief, k)
        for k in range(classes):
            store(belief, k, load(belief, k) / mass)

        least, winner = splat(np.inf), splat(0.0)
        for a in range(actions):
            expected = splat(0.0)
            for k in range(classes):
                expected = multiply_add(load(belief, k), loss[k, a], expected)
            store(risk, a, expected)
            margin = multiply_add(absolute(expected), _TIE, expected)
            winner, least = if_less(margin, least, a, winner), if_less(margin, least, expected, least)
        store(winners, 1, winner)

        transpose(belief, posteriors[start : start + WIDTH])
        transpose(risk, risks[start : start + WIDTH])
        for lane in range(len(block) if len(flags) else 0):
            likeliest[start + lane] = winners[0, lane]
            cheapest[start + lane] = fallback if flags[start + lane] else winners[1, lane]


def weighed(scores: Floats, log_priors: Floats, loss: Floats | None = None) -> tuple[Floats, Floats]:
    """Just the posteriors and, given losses, the risks."""
    losses = _NO_LOSS if loss is None else loss
    posteriors, risks = np.empty(scores.shape), np.empty((len(scores), losses.shape[1]))

    def work(a: int, b: int) -> None:
        weigh(scores[a:b], log_priors, losses, _NO_FLAGS, 0, (posteriors[a:b], risks[a:b], _NO_PLACES, _NO_PLACES))

    if scores.size < 2 * _SCORES_FOR_A_THREAD:
        work(0, len(scores))
    else:
        in_parallel(work, len(scores), scores.size // _SCORES_FOR_A_THREAD)
    return posteriors, risks
