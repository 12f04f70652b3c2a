"""Posteriors, risks and the action of least risk."""

import numpy as np

from beltwise.detectors.arrays import Bits, Floats, Indices
from beltwise.detectors.kernels.compiling import inlined, kernel
from beltwise.detectors.kernels.lanes import (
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

# Risks that differ by round-off alone are tied, and ties go to the first name.
_TIE = 1e-13
Weighing = tuple[Floats, Floats, Indices, Indices]


@inlined
def _write_rows(tile: Floats, rows: Floats) -> None:
    for j in range(rows.shape[1]):
        for lane in range(len(rows)):
            rows[lane, j] = tile[j, lane]


@kernel
def weigh(scores: Floats, log_priors: Floats, loss: Floats, flags: Bits, fallback: int, into: Weighing) -> None:
    """From (items, classes) log-likelihoods and (classes, actions) losses: posteriors, risks, classes and actions.

    Without actions, only the posteriors are filled.
    """
    items, (classes, actions) = len(scores), loss.shape
    posteriors, risks, likeliest, cheapest = into
    belief, risk, winners = allocate(classes), allocate(actions), allocate(2)
    for k in range(classes):
        store(belief, k, splat(0.0))
    for start in range(0, items, WIDTH):
        block = scores[start : start + WIDTH]
        for k in range(classes):
            for lane in range(len(block)):
                belief[k, lane] = block[lane, k]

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

        _write_rows(belief, posteriors[start : start + WIDTH])
        _write_rows(risk, risks[start : start + WIDTH])
        for lane in range(len(block) if actions else 0):
            likeliest[start + lane] = winners[0, lane]
            cheapest[start + lane] = fallback if flags[start + lane] else winners[1, lane]


def weighed(scores: Floats, log_priors: Floats, loss: Floats | None = None) -> tuple[Floats, Floats]:
    """Just the posteriors and, given losses, the risks."""
    loss = np.empty((len(log_priors), 0)) if loss is None else loss
    posteriors, risks = np.empty(scores.shape), np.empty((len(scores), loss.shape[1]))
    unread = np.empty(len(scores) if loss.size else 0, np.uint16)
    weigh(scores, log_priors, loss, np.zeros(len(unread), np.uint8), 0, (posteriors, risks, unread, unread))
    return posteriors, risks
