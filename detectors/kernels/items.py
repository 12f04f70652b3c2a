"""From rows to items. Item i owns the rows from bounds[i] up to bounds[i + 1]."""

import math

import numpy as np

from beltwise.detectors.arrays import Bits, Floats, Ints
from beltwise.detectors.flags import Flag
from beltwise.detectors.kernels.compiling import inlined, kernel

SUMMARIES = ("mean", "spread", "min", "max", "start", "middle", "end")
_NOVEL, _INFINITE, _BLANK = int(Flag.NOVEL), int(Flag.INFINITE), int(Flag.BLANK)


@inlined
def _mean_of_third(values: Floats, third: int) -> float:
    """A value on the border counts for both sides, by its overlap, so that any length works."""
    start, stop = third * len(values) / 3, (third + 1) * len(values) / 3
    summed = mass = 0.0
    for at in range(int(start), math.ceil(stop)):
        if not math.isnan(values[at]):
            overlap = min(at + 1, stop) - max(at, start)
            summed, mass = summed + overlap * values[at], mass + overlap
    return summed / mass


@kernel
def summarise(frames: Floats, bounds: Ints, wanted: Ints) -> Floats:
    """(items, wanted SUMMARIES, features), over the values that are present. An infinite value stays visible."""
    summary = np.empty((len(bounds) - 1, len(wanted), frames.shape[1]))
    for item in range(len(summary)):
        for j in range(frames.shape[1]):
            values = frames[bounds[item] : bounds[item + 1], j]
            count, mean, scatter, least, most = 0, 0.0, 0.0, np.inf, -np.inf
            for value in values:
                if not math.isnan(value):
                    count += 1
                    step = value - mean
                    mean += step / count
                    scatter += step * (value - mean)
                    least, most = min(least, value), max(most, value)
            moments = mean, math.sqrt(scatter / (count - 1)) if count > 1 else np.nan, least, most
            for column, kind in enumerate(wanted):
                if count == 0 or math.isinf(least) or math.isinf(most):
                    summary[item, column, j] = np.inf if count else np.nan
                else:
                    summary[item, column, j] = moments[kind] if kind < 4 else _mean_of_third(values, kind - 4)
    return summary


@kernel
def pool_scores(scores: Floats, bounds: Ints, known: Floats, length_power: float, bias: Floats) -> Floats:
    """Each item's summed scores, over its number of usable rows to `length_power`, plus `bias`.

    An item without a usable row keeps scores of zero, so that its posteriors are the priors.
    """
    pooled = np.zeros((len(bounds) - 1, scores.shape[1]))
    for item in range(len(pooled)):
        length = 0
        for row in range(bounds[item], bounds[item + 1]):
            length += known[0, row] + known[1, row] > 0
            for k in range(len(bias)):
                pooled[item, k] += scores[row, k]
        scale = 1.0 if length == 1 else float(length) ** -length_power
        for k in range(len(bias) if length else 0):
            pooled[item, k] = pooled[item, k] * scale + bias[k]
    return pooled


@kernel
def blend_terms(terms: Floats, weights: Floats) -> Floats:
    """The weighted sum over the first axis, in a fixed order."""
    blended = np.zeros(terms.shape[1:])
    for term in range(len(weights)):
        source, target = terms[term].reshape(-1), blended.reshape(-1)
        for at in range(len(target)):
            target[at] += weights[term] * source[at]
    return blended


@kernel
def inspect_items(
    rows: Floats, bounds: Ints, known: Floats, nearest: Floats, allowance: Floats, limit: float
) -> tuple[Floats, Bits]:
    """Each item's strangeness and flags.

    `known` is (2, rows): how many continuous and how many discrete features each row has. Strangeness is the mean
    amount by which a row's squared distance, `nearest`, exceeds the `allowance` for its number of features.
    """
    strangeness, flags = np.empty(len(bounds) - 1), np.empty(len(bounds) - 1, np.uint8)
    for item in range(len(flags)):
        excess, measured, usable, infinite = 0.0, 0, 0.0, 0
        for row in range(np.uint64(bounds[item]), np.uint64(bounds[item + 1])):
            usable += known[0, row] + known[1, row]
            if known[0, row]:
                excess += nearest[row] - allowance[int(known[0, row])]
                measured += 1
            for j in range(rows.shape[1] if known[0, row] < rows.shape[1] else 0):
                infinite |= math.isinf(rows[row, j])
        strangeness[item] = excess / measured if measured else -np.inf
        flags[item] = (strangeness[item] > limit) * _NOVEL | infinite * _INFINITE | (usable == 0) * _BLANK
    return strangeness, flags
