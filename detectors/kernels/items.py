"""Summaries of items. Item i owns the rows from bounds[i] up to bounds[i + 1]."""

import math

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import inlined, kernel

SUMMARIES = ("mean", "spread", "min", "max", "start", "middle", "end")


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
