"""A sender's own times. They order nothing, but one that runs backwards shows a faulty clock or a shuffled feed."""

import math

import numpy as np

from beltwise.stream.core.source import Source
from beltwise.stream.feedback.pending import seconds_of
from beltwise.stream.log import Tags


def steps_back(source: Source, times: Tags) -> int:
    """How many of a block's times lie before the one before them. What is missing, or is no time, is passed over."""
    if not isinstance(times, list) or len(times) == 1:
        before, now = source.time, seconds_of(times[0] if isinstance(times, list) else times)
        source.time = before if math.isnan(now) else now
        return int(now < before)
    try:
        seconds = np.array(times, float)
    except (ValueError, OverflowError):
        seconds = np.array(list(map(seconds_of, times)))
    seconds = np.append(source.time, seconds[~np.isnan(seconds)])
    source.time = float(seconds[-1])
    return int(np.count_nonzero(seconds[1:] < seconds[:-1]))
