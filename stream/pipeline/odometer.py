"""How far a belt has run, from an encoder whose readings wrap or are reset."""

import math
from bisect import bisect_right
from operator import itemgetter
from typing import Any

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Floats
from beltwise.detectors.block import Block, Stamp
from beltwise.detectors.segmenters.interface import Item

_BACKLASH = 1 / 64
"""Of the encoder's range. A reading that falls by less is a belt that has rolled back, and by more, a wrap."""
ENDLESS_LAP = 2.0**36
"""Stands for the range of an encoder that does not wrap, so that a reset is a wrap like any other. It is beyond any
step between two readings, and leaves a float its fractions."""
_EARLIER_JUMPS_KEPT = 16
"""For an item that is still open. None is as long as so many turns of the encoder."""


def position_of(stamp: Stamp) -> float:
    """NaN unless it is a finite number, or text that spells one."""
    try:
        return number if math.isfinite(number := float(stamp)) else math.nan  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan


def positions_of(block: Block, count: int) -> Floats:
    stamps = block.position
    return np.array(list(map(position_of, stamps)) if isinstance(stamps, list) else [position_of(stamps)] * count)


def _end_of_rise(start: float, stamps: list[Any]) -> float:
    """The last, if they are numbers that never fall from the `start`, as nearly all are. Otherwise NaN."""
    try:
        rises = math.isfinite(sum(stamps)) and start <= stamps[0] and stamps == sorted(stamps)
    except (TypeError, OverflowError, IndexError):
        return math.nan
    return float(stamps[-1]) if rises else math.nan


class Odometer(Struct):
    """A frame's travel is its position plus a base, which jumps whenever the encoder starts over."""

    reading: float = math.nan
    """The latest."""
    bases: list[tuple[int, float]] = field(default_factory=lambda: [(-1, 0.0)])
    """Each with the number of the frame from which it holds."""

    @property
    def travel(self) -> float:
        return self.reading + self.bases[-1][1]

    def travel_of(self, item: Item, stride: int) -> list[float]:
        """Where each of its items begins. A frame that stands for `stride` raw ones has the position of the last."""
        first, positions = (item.block.seq or 0) + stride - 1, positions_of(item.block, item.count).tolist()
        return [position + self.base_at(first + at * stride) for at, position in enumerate(positions)]

    def base_at(self, frame: int) -> float:
        if frame >= (latest := self.bases[-1])[0]:
            return latest[1]
        return self.bases[max(bisect_right(self.bases, frame, key=itemgetter(0)) - 1, 0)][1]

    def read(self, block: Block, wrap: float | None, reach: float) -> None:
        """Take a numbered block. Without a `wrap`, a fall by more than `reach` is a reset, which leaves all that came
        before it out of reach. A block without frames may still tell the position."""
        if block.position is None:
            return
        del self.bases[:-_EARLIER_JUMPS_KEPT]
        lap = wrap or ENDLESS_LAP
        backlash = wrap * _BACKLASH if wrap else min(reach, lap / 2)
        stamps = block.position if isinstance(block.position, list) else [block.position]
        if (latest := _end_of_rise(self.reading, stamps)) - self.reading < lap - backlash:
            self.reading = latest
            return
        for frame, position in enumerate(map(position_of, stamps), block.seq or 0):
            if abs(laps := (position - self.reading + backlash) // lap) > 0:
                self.bases.append((frame, self.bases[-1][1] - lap * laps))
            if position == position:
                self.reading = position

    def restart(self) -> None:
        """The frames' numbers start over."""
        self.bases = [(-1, self.bases[-1][1])]

    def shift(self, distance: float) -> None:
        self.bases = [(frame, base + distance) for frame, base in self.bases]
