"""Sample and hold: a frame has each tag's latest value at or before its time, unless that value is stale.

Times are whole microseconds since 1970, so that a reading on a frame's time is never rounded past it. Frame k has the
time k * period.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.kernels.compiling import kernel
from beltwise.detectors.tags import Tags

SECOND = 1_000_000
FOR_EVER = 2**60
NEVER = -FOR_EVER
PERIODS_TO_STALE = 100
"""Without a history. It is as long as a channel of frames may be missing before that is reported."""
_BLANK_FRAMES = 100
"""Frames go on for so long after the last tag has gone stale, so that whatever watches them notices."""
LONGEST_GAP = 100_000
"""In frames. No step in time makes more."""
_LEAST_WAIT, _MOST_WAIT = 2 * SECOND, 60 * SECOND
_CELLS_AT_ONCE = 1 << 19


@dataclass(frozen=True, eq=False)
class Timing:
    """The settings for some channels, in microseconds."""

    channels: tuple[str, ...]
    period: int
    wait: int
    stale: Ints
    expires: Bools
    """Which tags can go stale. They report regularly, so their silence means something."""
    idle: int
    """No frame is made longer than this after the latest reading."""
    leeway: int
    """A step in time of this size is ordinary."""
    places: dict[str, int]

    @classmethod
    def of(cls, tags: Tags, channels: Sequence[str]) -> Self:
        assert tags.period
        period = round(tags.period * SECOND)
        wait = min(max(period // 2, _LEAST_WAIT), _MOST_WAIT) if tags.wait is None else round(tags.wait * SECOND)
        usual = PERIODS_TO_STALE * tags.period if tags.stale is None else tags.stale
        seconds = [tags.stale_by_tag.get(name, usual) for name in channels]
        stale = np.array([round(each * SECOND) or FOR_EVER for each in seconds], np.int64)
        expires = stale < FOR_EVER
        idle = int(stale[expires].max()) + _BLANK_FRAMES * period if expires.any() else FOR_EVER
        places = {name: place for place, name in enumerate(channels)}
        return cls(tuple(channels), period, wait, stale, expires, idle, wait + 2 * period, places)

    def frame_of(self, time: int) -> int:
        """The first that a reading of this time is in."""
        return -(-time // self.period)

    def seconds_of(self, frames: "Frames") -> Floats:
        return np.arange(frames.first, frames.first + len(frames.x)) * self.period / SECOND

    def is_majority(self, tags: Bools | list[int]) -> bool:
        """Whether they are most of the tags that report regularly or, if none does, of all."""
        voters = self.expires if self.expires.any() else ~self.expires
        return bool(2 * np.count_nonzero(voters[tags]) > np.count_nonzero(voters))

    def is_wild(self, distance: int, span: int) -> bool:
        """Of a lone time at this distance from all the others, which span so long."""
        return distance > max(span, PERIODS_TO_STALE * self.period)


def require_known_tags(tags: Tags | None, channels: Sequence[str]) -> None:
    for name in tags.stale_by_tag if tags else ():
        if name not in channels:
            raise InputError(f"tags.stale_by_tag: {name!r} is not a tag; {suggestion(name, channels)}")


class Series(Struct):
    """Readings as columns."""

    tag: Ints
    """The place among the channels."""
    time: Ints
    value: Floats

    @classmethod
    def empty(cls) -> "Series":
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))

    @classmethod
    def one(cls, tag: int, time: int, value: float) -> "Series":
        return cls(np.array([tag], np.int64), np.array([time], np.int64), np.array([value]))

    @classmethod
    def joined(cls, parts: Sequence["Series"]) -> "Series":
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in cls.__struct_fields__))

    def __len__(self) -> int:
        return len(self.tag)

    def __getitem__(self, rows: slice | Ints | Bools) -> "Series":
        return Series(self.tag[rows], self.time[rows], self.value[rows])

    def in_order(self) -> "Series":
        """Of two with the same time, the later stays the later."""
        if not (self.time[1:] < self.time[:-1]).any():
            return self
        order = np.argsort(self.time, kind="stable")
        return Series(self.tag.take(order), self.time.take(order), self.value.take(order))


class Frames(NamedTuple):
    """Consecutive ones."""

    first: int
    x: Floats
    is_stale: Bools
    is_backlog: bool = False
    """They are of a time that the source has left behind."""


class Held(Struct):
    """Each tag's latest reading. One that has had none is missing, with the time at which its source began."""

    time: Ints
    value: Floats

    def frames(self, readings: Series, first: int, last: int, timing: Timing, idle: int) -> Iterator[Frames]:
        """Those from `first` to `last`. The `readings` are in order, and follow the held ones, which do not change."""
        time, value = self.time.copy(), self.value.copy()
        while first <= last:
            shape = min(last - first + 1, max(_CELLS_AT_ONCE // len(time), 1)), len(time)
            x, is_stale = np.empty(shape), np.empty(shape, bool)
            columns = readings.tag, readings.time, readings.value
            rows, used = _sample(*columns, time, value, timing.stale, timing.period, idle, first, x, is_stale)
            readings = readings[used:]
            if rows:
                yield Frames(first, x[:rows], is_stale[:rows])
                first += rows
            elif len(readings):
                first = timing.frame_of(int(readings.time[0]))
            else:
                return

    def take(self, readings: Series) -> None:
        _hold(readings.tag, readings.time, readings.value, self.time, self.value)


@kernel
def _hold(tag: Ints, time: Ints, value: Floats, held_time: Ints, held_value: Floats) -> None:
    for at in range(len(tag)):
        held_time[tag[at]] = time[at]
        held_value[tag[at]] = value[at]


@kernel
def _sample(
    tag: Ints,
    time: Ints,
    value: Floats,
    held_time: Ints,
    held_value: Floats,
    stale: Ints,
    period: int,
    idle: int,
    first: int,
    x: Floats,
    is_stale: Bools,
) -> tuple[int, int]:
    """Fills `x` until the source is idle. Returns how many frames it made, and how many readings it used."""
    at = 0
    latest = held_time.max()
    for row in range(len(x)):
        now = (first + row) * period
        while at < len(tag) and time[at] <= now:
            held_time[tag[at]] = time[at]
            held_value[tag[at]] = value[at]
            latest = max(latest, time[at])
            at += 1
        if now - latest > idle:
            return row, at
        for j in range(len(stale)):
            is_stale[row, j] = now - held_time[j] > stale[j]
            x[row, j] = np.nan if is_stale[row, j] else held_value[j]
    return len(x), at
