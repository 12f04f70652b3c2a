"""What each tag's readings have shown so far: its newest, its silences, and whether its clock is wrong."""

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.kernels.compiling import kernel
from beltwise.stream.readings.holding import FOR_EVER, NEVER, SECOND, Series, Timing

TIME_TO_BELIEVE = 10 * SECOND
"""A sender that repeats itself after a break has caught up by then. A clock that was set has not."""
_SILENCES = 4
"""Of each tag, its latest is kept, and the longest before that."""
_DAY = 86_400 * SECOND
"""A silence that ended longer ago is the first to be forgotten."""


class Lag(Struct):
    """Of a tag whose readings are far too old, since it last gained on the source's time."""

    behind: int
    since: int
    """The time on its reading then."""
    latest: int
    """Its newest reading. If that has changed otherwise, the tag has been on time meanwhile."""


class TagClocks(Struct):
    latest: Ints
    """The time on each tag's newest reading."""
    latest_value: Floats
    is_ahead: Bools
    """Tags whose clock the others have contradicted."""
    is_behind: Bools
    """Tags whose clock is slow."""
    silences: Ints
    """(tags, `_SILENCES`, 2): two times between which the tag had no reading. They tell a backlog from a resend."""
    lags: dict[int, Lag] = field(default_factory=dict)
    """By tag. They show whether its clock is slow, or it is sending what it had buffered."""

    @classmethod
    def of(cls, values: Floats) -> "TagClocks":
        tags = len(values)
        silences = np.zeros((tags, _SILENCES, 2), np.int64)
        return cls(np.full(tags, NEVER), values, np.zeros(tags, bool), np.zeros(tags, bool), silences)

    def hear(self, tag: int, time: int, value: float, timing: Timing) -> None:
        """The tag's newest reading."""
        _keep_silence(self.silences, tag, self.latest.item(tag), time, timing.leeway)
        self.latest[tag] = time
        self.latest_value[tag] = value

    def hear_usual(
        self, readings: Series, front: int, expected: int, made: int, timing: Timing, leeway: int, is_gathering: bool
    ) -> tuple[int, int, int]:
        """For as long as each reading is new, on time and believable: how many, the front then, and the oldest time."""
        columns = readings.tag, readings.time, readings.value
        by_tag = self.latest, self.latest_value, self.is_ahead, self.is_behind, self.silences
        return _usual(columns, by_tag, front, expected, leeway, timing.leeway, timing.wait, made, is_gathering)

    def is_repeat(self, tag: int, time: int, value: float) -> bool:
        latest = self.latest_value.item(tag)
        return time == self.latest[tag] and (value == latest or (value != value and latest != latest))

    def was_silent(self, tag: int, time: int) -> bool:
        return time > self.latest[tag] or any(start < time < stop for start, stop in self.silences[tag].tolist())

    def fill_silences(self, readings: Series, timing: Timing) -> None:
        """These have come after all, and are in order. What lies before and after them may still come."""
        for tag in np.unique(readings.tag).tolist():
            times = readings.time[readings.tag == tag]
            before = self.silences[tag].tolist()
            self.silences[tag] = 0
            for start, stop in before:
                inside = times[(start < times) & (times < stop)].tolist()
                for ends in [(start, inside[0]), (inside[-1], stop)] if inside else [(start, stop)]:
                    _keep_silence(self.silences, tag, *ends, timing.leeway)

    def is_slow(self, tag: int, time: int, expected: int, began: int, timing: Timing) -> bool:
        """Such a tag stays as far behind as it is, while a backlog or a resend catches up."""
        latest = self.latest.item(tag)
        was_never_on_time = latest < began - timing.leeway
        if time >= latest and (self.is_behind[tag] or was_never_on_time):
            return True
        behind = expected - time
        lag = self.lags.get(tag)
        was_on_time = lag is not None and lag.latest != latest
        if lag is None or behind < lag.behind - timing.wait or (was_on_time and behind > lag.behind + timing.leeway):
            lag = self.lags[tag] = Lag(behind, time, latest)
        is_steady = not was_on_time and time - lag.since >= max(TIME_TO_BELIEVE, 2 * timing.wait)
        lag.latest = time if is_steady else max(latest, time)
        return is_steady


@kernel
def _keep_silence(silences: Ints, tag: int, start: int, stop: int, ordinary: int) -> None:
    """Unless it is of an ordinary length, it replaces the tag's shortest."""
    if stop - start <= ordinary:
        return
    shortest = 0
    least = FOR_EVER
    for at in range(_SILENCES):
        length = silences[tag, at, 1] - silences[tag, at, 0]
        if length and stop - silences[tag, at, 1] > _DAY:
            length = 1
        if length < least:
            shortest = at
            least = length
    silences[tag, shortest, 0] = start
    silences[tag, shortest, 1] = stop


@kernel
def _usual(
    readings: tuple[Ints, Ints, Floats],
    by_tag: tuple[Ints, Floats, Bools, Bools, Ints],
    front: int,
    expected: int,
    leeway: int,
    ordinary: int,
    wait: int,
    made: int,
    is_gathering: bool,
) -> tuple[int, int, int]:
    tags, times, values = readings
    latest, latest_value, is_ahead, is_behind, silences = by_tag
    oldest = FOR_EVER
    for at in range(len(tags)):
        tag, time = tags[at], times[at]
        is_late = time <= made or (time < front - wait and not is_gathering)
        if is_late or time <= latest[tag] or time > expected + leeway:
            return at, front, oldest
        if time - latest[tag] > ordinary:  # as the call checks too, but it costs more than all the rest
            _keep_silence(silences, tag, latest[tag], time, ordinary)
        latest[tag] = time
        latest_value[tag] = values[at]
        is_ahead[tag] = is_behind[tag] = False
        oldest = min(oldest, time)
        if time > front:
            front = time
            expected = max(expected, time) if is_gathering else time
    return len(tags), front, oldest
