"""Long-format history to a running line, as readings."""

import time
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from beltwise.detectors.tags import Tags
from beltwise.stream.clients.sender import Sender
from beltwise.stream.history.frames import require_period, without_wild_times
from beltwise.stream.history.reading import History
from beltwise.stream.log import Readings
from beltwise.stream.readings.holding import SECOND, Timing


def send_history(history: History, sender: Sender, line: Mapping[str, Any], source: str, rate: float | None) -> int:
    """In the order of their times, at `rate` periods a second. `line` is its status. Returns how many were sent."""
    tags, channels, sent = Tags(**line["tags"] or {}), line["channels"], 0
    require_period(history, tags.period)
    timing = Timing.of(tags, channels)
    for group, ordered in history.by_source(channels, line["categories"]):
        series = without_wild_times(ordered, timing, history.name)
        readings = Readings(channels, series.tag, series.time / SECOND, series.value, group or source)
        # A silence is cut short where the line makes no frames either.
        steps = np.minimum(np.diff(series.time // timing.period), timing.idle // timing.period) if rate else np.empty(0)
        cuts = np.flatnonzero(steps) + 1
        due = time.monotonic()
        for start, stop in pairwise([0, *cuts.tolist(), len(series)]):
            if rate and start:
                due += steps[start - 1] / rate
                time.sleep(max(due - time.monotonic(), 0))
            sender.forward(readings.part(start, stop))
        sender.end(readings.source)
        sent += len(series)
    return sent
