"""Readings that a tag had buffered, and that came after their frames were final. They make frames of their own."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct, field

from beltwise.stream.readings.clocks import TagClocks
from beltwise.stream.readings.holding import FOR_EVER, LONGEST_GAP, NEVER, SECOND, Frames, Held, Series, Timing

MOST_GATHERED = 250_000
"""Readings of a backlog, before its frames are made."""
_PAUSE = 5 * SECOND
"""A sender that has been quiet for so long has sent all that it had."""
_LONGEST = 60 * SECOND
"""One that is slow must not hold an alarm back for longer."""


class LateBacklog(Struct):
    readings: list[tuple[int, int, float]] = field(default_factory=list)
    tags: set[int] = field(default_factory=set)
    has_unseen: bool = False
    """Whether any reading may be in no live frame. A laboratory's value, which is always late, is in one."""
    since: int = 0
    due: int = FOR_EVER
    """The uptime at which it is judged."""

    def add(self, tag: int, time: int, value: float, is_held: bool, uptime: int) -> None:
        if not self.readings:
            self.since = uptime
        self.readings.append((tag, time, value))
        self.has_unseen |= not is_held or tag in self.tags
        self.tags.add(tag)
        self.due = min(uptime + _PAUSE, self.since + _LONGEST)

    def frames(self, clocks: TagClocks, timing: Timing) -> Iterator[Frames]:
        """Any other tag is missing, unless its newest reading is older, as a setpoint's is."""
        if not self.has_unseen:
            return
        readings = Series(*map(np.array, zip(*self.readings, strict=True))).in_order()
        clocks.fill_silences(readings, timing)
        start, stop = readings.time[[0, -1]].tolist()
        is_older = clocks.latest <= start
        held = Held(np.where(is_older, clocks.latest, NEVER), np.where(is_older, clocks.latest_value, np.nan))
        idle = min(int(timing.stale[readings.tag].max()), LONGEST_GAP * timing.period)
        for frames in held.frames(readings, timing.frame_of(start), timing.frame_of(stop), timing, idle):
            yield frames._replace(is_backlog=True)
