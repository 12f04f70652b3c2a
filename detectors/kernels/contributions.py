"""Each channel's contribution to a Mahalanobis distance, and the channels without which that distance is usual."""

import math
from typing import TypeAlias

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.kernels.compiling import inlined, kernel

Pair: TypeAlias = tuple[float, float]


@inlined
def marginalise(precision: Floats, channel: int) -> None:
    """Sweep the channel out. Its row becomes zero, and its column the weights by which the others predict it."""
    pivot = precision[channel, channel]
    for i in range(len(precision) if pivot > 0 else 0):
        if i != channel and precision[i, channel]:
            share = precision[i, channel] / pivot
            for k in range(len(precision)):
                precision[i, k] -= share * precision[channel, k]
            precision[i, channel] = -share
    for k in range(len(precision)):
        precision[channel, k] = 0.0


@inlined
def copy_matrix(source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        for k in range(len(source)):
            target[i, k] = source[i, k]


@inlined
def leave_out_missing(view: Floats, whole: Floats, is_missing: Bools, marginal: Floats) -> bool:
    """Whether `marginal` stands in for `whole`. It is worked out only when other channels are missing than before."""
    missing, differs = 0, False
    for j in range(len(view)):
        missing += math.isnan(view[j])
        differs |= math.isnan(view[j]) != is_missing[j]
    if missing and differs:
        copy_matrix(whole, marginal)
        if missing == len(view):
            marginal[:] = 0.0
        for j in range(len(view)):
            is_missing[j] = math.isnan(view[j])
            if is_missing[j]:
                marginalise(marginal, j)
    return missing > 0


@inlined
def score_of(view: Floats, precision: Floats, limits: Floats, joint: Pair, pull: Floats, shares: Floats) -> float:
    """The larger of the squared Mahalanobis distance's excess and any channel's contribution, each over its limit.

    A contribution is how much the distance would fall without the channel, and `shares` gets it over its limit. `pull`
    gets the precision times the view or, for a channel that is swept out, what the others predict.
    """
    for k in range(len(view)):
        pull[k] = 0.0
    for j in range(len(view)):
        value = view[j] if precision[j, j] else 0.0
        for k in range(len(view)):
            pull[k] += precision[j, k] * value
    distance = most = 0.0
    for j in range(len(view)):
        shares[j] = 0.0
        if precision[j, j] > 0:
            distance += pull[j] * view[j] - joint[0]
            shares[j] = pull[j] ** 2 / (precision[j, j] * limits[j])
            most = max(most, shares[j])
    return max(most, distance / joint[1])


@inlined
def worst_channel(shares: Floats, limits: Floats, suspicion: Floats) -> int:
    """The largest contribution, plus `suspicion`, is the likeliest cause, unless it is usual for its channel."""
    worst, most, least_share = -1, 0.0, 0.0
    for j in range(len(shares)):
        least_share = max(least_share, min(shares[j], 1.0) / 2)
    for j in range(len(shares)):
        evidence = shares[j] * limits[j] + suspicion[j]
        if shares[j] > 0 and shares[j] >= least_share and evidence > most:
            worst, most = j, evidence
    return worst


@inlined
def take_out(view: Floats, rest: Floats, limits: Floats, joint: Pair, until: float, spare: Floats, found: Ints) -> int:
    """Sweep channels out of `rest`, the worst first, until the score is at most `until`. Returns how many."""
    for count in range(len(found)):
        if score_of(view, rest, limits, joint, spare[0], spare[1]) <= until:
            return count
        found[count] = worst_channel(spare[1], limits, spare[2])
        marginalise(rest, found[count])
    return len(found)


@kernel
def culprits(view: Floats, precision: Floats, limits: Floats, joint: Pair, until: float) -> Ints:
    """All the channels that must be taken out for the view's score to be at most `until`."""
    rest, found = precision.copy(), np.empty(len(view), np.int64)
    leave_out_missing(view, precision, np.zeros(len(view), np.bool_), rest)
    return found[: take_out(view, rest, limits, joint, until, np.zeros((3, len(view))), found)]
