"""The readings that wait for their frames, in bounded memory."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct, field

from beltwise.stream.readings.holding import Frames, Held, Series, Timing

MOST_LOOSE = 4096
"""Waiting readings, beyond which those are let go that no frame will show."""
_MOST_PARTS = 64


class Buffer(Struct):
    held: Held
    waiting: list[Series] = field(default_factory=list)
    """The readings after the held ones, as they came."""
    thin_at: int = MOST_LOOSE

    @property
    def is_crowded(self) -> bool:
        return len(self.waiting) >= _MOST_PARTS or sum(map(len, self.waiting)) > self.thin_at

    def frames(self, first: int, last: int, timing: Timing, idle: int) -> Iterator[Frames]:
        return self.held.frames(self._ordered(), first, last, timing, idle)

    def hold_until(self, time: int, timing: Timing) -> None:
        """No frame up to that time will be made again."""
        waiting = self._ordered()
        used = int(waiting.time.searchsorted(time, "right"))
        self.held.take(waiting[:used])
        waiting = waiting[used:]
        if len(waiting) > self.thin_at:
            waiting = _thinned(waiting, timing.period)
        self.waiting = [waiting]
        self.thin_at = max(2 * len(waiting), MOST_LOOSE)

    def _ordered(self) -> Series:
        self.waiting = [Series.joined(self.waiting or [Series.empty()]).in_order()]
        return self.waiting[0]


def _thinned(readings: Series, period: int) -> Series:
    """Of ordered readings, only those that a frame will show: each tag's last in each period."""
    frame = -(-readings.time // period)
    cell = np.cumsum(np.diff(frame, prepend=0) != 0) * (readings.tag.max() + 1) + readings.tag
    return readings[np.sort(len(cell) - 1 - np.unique(cell[::-1], return_index=True)[1])]
