"""One source's readings become frames: what time it is there, which readings are believed, and when a frame is due.

Readings that come in the order of their times give exactly what `holding` makes of them.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.kernels.compiling import kernel
from beltwise.stream.readings.holding import FOR_EVER, LONGEST_GAP, NEVER, SECOND, Frames, Held, Series, Timing

LATE = "readings_late"
TOO_LATE = "readings_too_late"
EARLY = "readings_early"
REPEATED = "readings_repeated"
UNORDERED = "readings_unordered"
REMADE = "frames_remade"
SET_BACK = "clocks_set_back"

_MOST_DOUBTED = 4096
"""So many readings in a row that lie ahead are believed, even if they are of one tag."""
_MOST_GATHERED, _LONGEST_GATHERING = 250_000, 30 * SECOND
"""Of a backlog, before its frames are made."""
_TIME_FOR_A_BACKLOG = 15 * SECOND
"""To begin, after an outage. Live readings wait that long, once."""
_MOST_LOOSE = 4096
"""Waiting readings, beyond which those are let go that no frame will show."""
_MOST_PARTS = 64
_LONGEST_PATIENCE = 120 * SECOND
"""A source that pauses for longer has had an outage, and does not just send in batches."""
_SAME_CLOCK = 60 * SECOND
"""If a source's time is this near the line's, the line's clock contradicts a tag that lies ahead."""
_TIME_TO_BELIEVE = 10 * SECOND
"""A sender that repeats itself after a break has caught up by then. A clock that was set has not."""


class Now(NamedTuple):
    """What a framer is told with each call."""

    timing: Timing
    note: Callable[[str, int, int], None]
    """Hears a count's name, the tag or -1, and the amount."""
    uptime: int | None = None
    """None where there are no ticks."""
    clock: int = 0
    is_ordered: bool = False
    """The readings are known to be sorted, so no time is in doubt."""


class Lag(Struct):
    """Of a tag whose readings are far too old, since it last gained on the source's time."""

    behind: int
    since: int
    """The time on its reading then."""
    latest: int
    """Its newest reading. If that has changed otherwise, the tag has been on time meanwhile."""


class Framer(Struct):
    """Frames up to `closed` are final. Those after it, up to `made`, were made by the clock, and may be made again."""

    channels: tuple[str, ...]
    held: Held
    latest: Ints
    """The time on each tag's newest reading."""
    latest_value: Floats
    is_ahead: Bools
    """Tags whose clock the others have contradicted."""
    is_behind: Bools
    """Tags whose clock is slow."""
    lags: dict[int, Lag] = field(default_factory=dict)
    """By tag. They show whether its clock is slow, or it is sending what it had buffered."""
    waiting: list[Series] = field(default_factory=list)
    """The readings after the held ones."""
    doubted: list[tuple[int, int, float]] = field(default_factory=list)
    """The tag, time and value of the latest readings, while all lie far ahead, or the source has only just begun."""
    doubted_tags: set[int] = field(default_factory=set)
    doubted_since: int = 0
    behind_since: int | None = None
    """The uptime since which most tags are behind."""
    began: int = NEVER
    front: int = NEVER
    """The newest time that is believed."""
    newest: int = NEVER
    """Or that a reading was given in place of its own."""
    restamped: int = 0
    """How many were given one since the front moved."""
    heard: tuple[int, int] = (0, 0)
    """The uptime and the clock when it did."""
    offsets: tuple[int, int] = (0, 0)
    """From the uptime and from the clock to the source's time."""
    closed: int = 0
    made: int = 0
    gathering: int = 0
    """How many more readings may be gathered. Meanwhile no frame is made, so a backlog may come in any order."""
    gathers_until: int = 0
    gathers_at_most_until: int = 0
    patience: int = 0
    """How much longer the clock waits, for a source that sends in batches."""
    last_pause: int = 0
    thin_at: int = _MOST_LOOSE

    @classmethod
    def of(cls, channels: tuple[str, ...], earlier: "Framer | None" = None) -> "Framer":
        """The `earlier` one's values are kept, since a setpoint will not be sent again."""
        values = dict(zip(earlier.channels, earlier.held.value, strict=True)) if earlier else {}
        value = np.array([values.get(name, np.nan) for name in channels])
        never, no = np.full(len(channels), NEVER), np.zeros(len(channels), bool)
        return cls(channels, Held(never, value), never.copy(), value.copy(), no, no.copy())

    def take(self, readings: Series, now: Now) -> Iterator[Frames]:
        """A reading with the time `NEVER` counts as of its arrival."""
        at = 0
        while at < len(readings):
            if self.front != NEVER and not self.doubted and self.behind_since is None:
                at += self._take_usual(readings, at, now)
            if at < len(readings):
                yield from self._take_one(readings.tag.item(at), readings.time.item(at), readings.value.item(at), now)
                at += 1
        yield from self._make(now)

    def tick(self, now: Now) -> Iterator[Frames]:
        assert now.uptime is not None
        if now.uptime < self.next_due(now):
            return
        if self.doubted and now.uptime >= self._end_of_doubt(now):
            is_credible = len(self.doubted) > 1 and abs(self.offsets[1]) > _SAME_CLOCK
            (self._believe if is_credible or self.front == NEVER else self._settle_doubts)(now)
        if self.gathering and now.uptime >= self.gathers_until:
            self._stop_gathering()
        if self.front == NEVER or self.gathering:
            return
        timing = now.timing
        due = max(self.front, now.uptime + self.offsets[0]) - timing.wait
        self.closed = max(self.closed, min(self.front, due) // timing.period)
        yield from self._make(now)
        if (last := (due - timing.wait - self.patience) // timing.period) > self.made:
            first = max(self.made + 1, last - LONGEST_GAP)
            for frames in self.held.frames(self._ordered(), first, last, timing, timing.idle):
                self.made = frames.first + len(frames.x) - 1
                yield frames

    def finish(self, now: Now) -> Iterator[Frames]:
        """The source has ended. Its last frame is the first that shows all its readings."""
        while self.doubted and (len(self.doubted) > 1 or not self._is_wild(self.doubted[0][1], now.timing)):
            self._believe(now)
        self._settle_doubts(now)
        if self.front != NEVER:
            self.closed = max(self.closed, now.timing.frame_of(self.newest))
            yield from self._make(now)
            self.held.take(self._ordered())

    def next_due(self, now: Now) -> int:
        """The uptime before which a tick changes nothing."""
        timing = now.timing
        due = self._end_of_doubt(now) if self.doubted else FOR_EVER
        if self.gathering or self.front == NEVER:
            return min(due, self.gathers_until if self.gathering else FOR_EVER)
        if (closes := (self.closed + 1) * timing.period) <= self.front:
            due = min(due, closes + timing.wait - self.offsets[0])
        if (following := (self.made + 1) * timing.period) - self.newest <= timing.idle:
            due = min(due, following + 2 * timing.wait + self.patience - self.offsets[0])
        return due

    def _expected(self, now: Now) -> int:
        """What the source's clock may show by now. It has gone on while the line was down, too."""
        if now.uptime is None:
            return self.front
        return max(self.front, now.uptime + self.offsets[0], now.clock + self.offsets[1])

    def _is_believable(self, time: int, now: Now) -> bool:
        return now.is_ordered or time <= self._expected(now) + now.timing.leeway

    def _is_wild(self, time: int, timing: Timing) -> bool:
        return self.front != NEVER and timing.is_wild(time - self.front, self.front - self.began)

    def _take_usual(self, readings: Series, start: int, now: Now) -> int:
        """What `_take_one` would do, for as long as each reading is new, on time and believable. Returns how many."""
        timing = now.timing
        expected = self._expected(now)
        if not self.gathering and expected - self.front > timing.leeway:
            return 0
        rest = readings[start : start + self.gathering - 1 if self.gathering else None]
        taken, front, oldest = _usual(
            (rest.tag, rest.time, rest.value),
            (self.latest, self.latest_value, self.is_ahead, self.is_behind),
            self.front,
            expected,
            FOR_EVER if now.is_ordered else timing.leeway,
            timing.wait,
            max(self.closed, self.made) * timing.period,
            self.gathering > 0,
        )
        if taken:
            self.waiting.append(rest[:taken])
            self._advance(front, oldest, taken, now)
            self._close(timing)
        return taken

    def _take_one(self, tag: int, time: int, value: float, now: Now) -> Iterator[Frames]:
        timing = now.timing
        if self.front == NEVER:
            self._begin_with(tag, time, value, now)
        elif time == NEVER:
            self._restamp(tag, value, now)
        elif time == self.latest[tag] and _is_same(value, self.latest_value.item(tag)):
            now.note(REPEATED, tag, 1)
        elif time <= self.closed * timing.period:
            self._settle_doubts(now)
            self._take_late(tag, time, value, now)
            if self._was_set_back(now):
                yield from self._start_over(tag, time, value, now)
        elif self._is_believable(time, now):
            self._settle_doubts(now)
            self._accept(tag, time, value, now)
            self._close(timing)
        elif self.is_ahead[tag] and not timing.is_majority(self.is_ahead):
            now.note(EARLY, tag, 1)
            self._restamp(tag, value, now)
        else:
            self._doubt(tag, time, value, now)
            is_agreed = len(self.doubted) > 2 and timing.is_majority(list(self.doubted_tags))
            if is_agreed or len(self.doubted) >= _MOST_DOUBTED:
                self._believe(now)

    def _begin_with(self, tag: int, time: int, value: float, now: Now) -> None:
        """The first readings may be days old, as a server's first values are. So each tag is heard once."""
        if time == NEVER:
            self.held.value[tag] = value
            return
        is_again = tag in self.doubted_tags
        self._doubt(tag, time, value, now)
        if is_again or len(self.doubted_tags) == len(self.channels):
            self._believe(now)

    def _doubt(self, tag: int, time: int, value: float, now: Now) -> None:
        if not self.doubted:
            self.doubted_since = now.uptime or 0
        self.doubted.append((tag, time, value))
        self.doubted_tags.add(tag)

    def _end_of_doubt(self, now: Now) -> int:
        """The uptime by which another tag would have contradicted the doubted readings."""
        if self.front == NEVER:
            return self.doubted_since + now.timing.wait
        soonest = int(np.delete(now.timing.stale, list(self.doubted_tags)).min(initial=FOR_EVER))
        return self.doubted_since + (_TIME_TO_BELIEVE if soonest == FOR_EVER else soonest)

    def _believe(self, now: Now) -> None:
        """The source's time goes to the middle of the doubted readings. Those still far ahead stay in doubt."""
        timing = now.timing
        doubted = self._take_doubted()
        if self.front == NEVER:
            middle = self.began = _beginning(doubted, now)
            self.held.time[:] = middle
            self.closed = self.made = timing.frame_of(middle) - 1
        else:
            middle = sorted(time for _, time, _ in doubted)[(len(doubted) - 1) // 2]
        self._gather(_LONGEST_GATHERING, now)
        self._move_front(middle, now)
        self._set_offsets()
        for tag, time, value in doubted:
            (self._accept if self._is_believable(time, now) else self._doubt)(tag, time, value, now)

    def _settle_doubts(self, now: Now) -> None:
        """No reading has borne the doubted ones out, so their clock is wrong, unless it is their time by now."""
        for tag, time, value in self._take_doubted():
            if self._is_believable(time, now):
                self._accept(tag, time, value, now)
            else:
                self.is_ahead[tag] = True
                now.note(EARLY, tag, 1)
                self._restamp(tag, value, now)

    def _take_doubted(self) -> list[tuple[int, int, float]]:
        doubted, self.doubted = self.doubted, []
        self.doubted_tags.clear()
        return doubted

    def _accept(self, tag: int, time: int, value: float, now: Now) -> None:
        if time < self.latest[tag]:
            now.note(UNORDERED, tag, 1)
        else:
            self.latest[tag] = time
            self.latest_value[tag] = value
        self.is_ahead[tag] = self.is_behind[tag] = False
        if self.behind_since is not None and not now.timing.is_majority(self.is_behind):
            self.behind_since = None
        self._place(tag, time, value, now)

    def _place(self, tag: int, time: int, value: float, now: Now) -> None:
        """Frames that the clock made without the reading are made again."""
        timing = now.timing
        pause = self._expected(now) - self.front
        if self.closed < (frame := timing.frame_of(time)) <= self.made:
            now.note(REMADE, -1, self.made - frame + 1)
            self.made = frame - 1
            if not self.gathering:
                is_habit = max(pause, self.last_pause) <= _LONGEST_PATIENCE
                self.patience = 3 * min(pause, self.last_pause) // 2 if is_habit else self.patience
                self.last_pause = pause
        if pause > timing.leeway:
            is_outage = pause > timing.stale.min()  # the backlog may then follow the first live readings
            self._gather(pause, now, min(pause, _TIME_FOR_A_BACKLOG) if is_outage else 0)
        self.waiting.append(Series.one(tag, time, value))
        self._advance(time, time, 1, now)

    def _advance(self, front: int, oldest: int, taken: int, now: Now) -> None:
        if front > self.front:
            self._move_front(front, now)
        if not self.gathering:
            self._set_offsets()
            return
        assert now.uptime is not None
        if oldest < now.clock + self.offsets[1] - now.timing.leeway:  # the backlog is still coming
            self.gathers_until = min(now.uptime + now.timing.wait, self.gathers_at_most_until)
        self.gathering -= taken
        if not self.gathering:
            self._stop_gathering()

    def _move_front(self, time: int, now: Now) -> None:
        self.front = max(self.front, time)
        self.newest = max(self.newest, time)
        self.heard = now.uptime or 0, now.clock
        self.restamped = 0

    def _set_offsets(self) -> None:
        self.offsets = self.front - self.heard[0], self.front - self.heard[1]

    def _close(self, timing: Timing) -> None:
        if not self.gathering:
            self.closed = max(self.closed, (self.front - timing.wait - 1) // timing.period)

    def _gather(self, longest: int, now: Now, least: int = 0) -> None:
        if now.uptime is not None and not self.gathering:
            self.gathering = _MOST_GATHERED
            self.gathers_until = now.uptime + max(now.timing.wait, least)
            self.gathers_at_most_until = self.gathers_until + min(longest, _LONGEST_GATHERING)

    def _stop_gathering(self) -> None:
        self.gathering = 0
        self._set_offsets()

    def _take_late(self, tag: int, time: int, value: float, now: Now) -> None:
        """Its frame is final. If it is the tag's newest, and not stale by now, it holds from the next frame on."""
        timing = now.timing
        final = self.closed * timing.period
        is_first_value = self.latest[tag] == NEVER and max(self.closed, self.made) < timing.frame_of(self.began)
        is_old = time <= final - timing.leeway and not is_first_value
        if is_old and self._has_slow_clock(tag, time, now):
            self.is_behind[tag] = True
        elif time >= self.latest[tag]:
            self.is_behind[tag] = False
        else:
            now.note(TOO_LATE, tag, 1)
            return
        self.latest[tag] = time
        self.latest_value[tag] = value
        if is_first_value:
            self._place(tag, time, value, now)
        elif is_old and not self.is_behind[tag] and final - time > timing.stale[tag]:
            now.note(TOO_LATE, tag, 1)
        elif is_old:
            now.note(LATE, tag, 1)
            self._restamp(tag, value, now)
        else:
            now.note(LATE, tag, 1)
            self._place(tag, final + 1, value, now)

    def _has_slow_clock(self, tag: int, time: int, now: Now) -> bool:
        """Such a tag stays as far behind as it is, while a backlog or a resend catches up."""
        latest, timing = self.latest.item(tag), now.timing
        was_never_on_time = latest < self.began - timing.leeway
        if time >= latest and (self.is_behind[tag] or was_never_on_time):
            return True
        behind, lag = self._expected(now) - time, self.lags.get(tag)
        was_on_time = lag is not None and lag.latest != latest
        if lag is None or behind < lag.behind - timing.wait or (was_on_time and behind > lag.behind + timing.leeway):
            lag = self.lags[tag] = Lag(behind, time, latest)
        is_steady = not was_on_time and time - lag.since >= max(_TIME_TO_BELIEVE, 2 * timing.wait)
        lag.latest = time if is_steady else max(latest, time)
        return is_steady

    def _restamp(self, tag: int, value: float, now: Now) -> None:
        """The reading's own time is of no use, so it counts as of its arrival."""
        self.restamped += 1
        if self.restamped % _MOST_LOOSE == 0:  # or they would wait for a backlog that never comes
            self.closed = max(self.closed, self.made)
        time = max(self._expected(now), max(self.closed, self.made) * now.timing.period + 1)
        self.newest = max(self.newest, time)
        self.waiting.append(Series.one(tag, time, value))

    def _was_set_back(self, now: Now) -> bool:
        if now.uptime is None or not now.timing.is_majority(self.is_behind):
            self.behind_since = None
            return False
        if self.behind_since is None:
            self.behind_since = now.uptime
        return now.uptime - self.behind_since >= _TIME_TO_BELIEVE

    def _start_over(self, tag: int, time: int, value: float, now: Now) -> Iterator[Frames]:
        now.note(SET_BACK, -1, 1)
        yield from self.finish(now)
        fresh = Framer.of(self.channels, self)
        for name in self.__struct_fields__:
            setattr(self, name, getattr(fresh, name))
        self._doubt(tag, time, value, now)
        self._believe(now)

    def _ordered(self) -> Series:
        self.waiting = [Series.joined(self.waiting or [Series.empty()]).in_order()]
        return self.waiting[0]

    def _make(self, now: Now) -> Iterator[Frames]:
        """The closed frames that have not been made. Their readings are then held, or let go."""
        timing = now.timing
        if self.closed > self.made:
            idle = min(timing.idle, LONGEST_GAP * timing.period)
            yield from self.held.frames(self._ordered(), self.made + 1, self.closed, timing, idle)
            self.made = self.closed
        elif self.made == self.closed and len(self.waiting) < _MOST_PARTS and self._loose() <= self.thin_at:
            return
        waiting = self._ordered()
        used = int(waiting.time.searchsorted(self.closed * timing.period, "right"))
        self.held.take(waiting[:used])
        waiting = waiting[used:]
        if len(waiting) > self.thin_at:
            waiting = waiting.thinned(timing.period)
        self.waiting = [waiting]
        self.thin_at = max(2 * len(waiting), _MOST_LOOSE)

    def _loose(self) -> int:
        return sum(map(len, self.waiting))


def _beginning(readings: list[tuple[int, int, float]], now: Now) -> int:
    """The middle one of the times at which the regular tags first report. The line's clock settles a tie."""
    firsts = {tag: time for tag, time, _ in reversed(readings)}
    times = sorted([time for tag, time in firsts.items() if now.timing.expires[tag]] or firsts.values())
    lower, upper = times[(len(times) - 1) // 2], times[len(times) // 2]
    is_present = (
        now.uptime is not None and lower < now.clock - now.timing.leeway <= upper <= now.clock + now.timing.leeway
    )
    return upper if is_present else lower


def _is_same(value: float, other: float) -> bool:
    return value == other or (value != value and other != other)


@kernel
def _usual(
    readings: tuple[Ints, Ints, Floats],
    by_tag: tuple[Ints, Floats, Bools, Bools],
    front: int,
    expected: int,
    leeway: int,
    wait: int,
    made: int,
    is_gathering: bool,
) -> tuple[int, int, int]:
    """Returns how many readings in a row are usual, the front after them, and their oldest time."""
    tags, times, values = readings
    latest, latest_value, is_ahead, is_behind = by_tag
    oldest = FOR_EVER
    for at in range(len(tags)):
        tag, time = tags[at], times[at]
        is_late = time <= made or (time < front - wait and not is_gathering)
        if is_late or time <= latest[tag] or time > expected + leeway:
            return at, front, oldest
        latest[tag] = time
        latest_value[tag] = values[at]
        is_ahead[tag] = is_behind[tag] = False
        oldest = min(oldest, time)
        if time > front:
            front = time
            expected = max(expected, time) if is_gathering else time
    return len(tags), front, oldest
