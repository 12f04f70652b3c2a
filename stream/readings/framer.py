"""One source's readings become frames: what time it is there, which readings are believed, and when a frame is due.

Readings that come in the order of their times give exactly what `holding` makes of them.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from beltwise.stream.readings.backlog import MOST_GATHERED, LateBacklog
from beltwise.stream.readings.buffer import MOST_LOOSE, Buffer
from beltwise.stream.readings.clocks import TIME_TO_BELIEVE, TagClocks
from beltwise.stream.readings.holding import FOR_EVER, LONGEST_GAP, NEVER, SECOND, Frames, Held, Series, Timing

LATE = "readings_late"
TOO_LATE = "readings_too_late"
BUFFERED = "readings_of_backlogs"
EARLY = "readings_early"
REPEATED = "readings_repeated"
UNORDERED = "readings_unordered"
REMADE = "frames_remade"
SET_BACK = "clocks_set_back"

_MOST_DOUBTED = 4096
"""So many readings in a row that lie ahead are believed, even if they are of one tag."""
_LONGEST_GATHERING = 30 * SECOND
"""Of a backlog, before its frames are made."""
_TIME_FOR_A_BACKLOG = 15 * SECOND
"""To begin, after an outage. Live readings wait that long, once."""
_LONGEST_PATIENCE = 120 * SECOND
"""A source that pauses for longer has had an outage, and does not just send in batches."""
_SAME_CLOCK = 60 * SECOND
"""If a source's time is this near the line's, the line's clock contradicts a tag that lies ahead."""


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


class Framer(Struct):
    """Frames up to `closed` are final. Those after it, up to `made`, were made by the clock, and may be made again."""

    channels: tuple[str, ...]
    buffer: Buffer
    clocks: TagClocks
    backlog: LateBacklog = field(default_factory=LateBacklog)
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

    @classmethod
    def of(cls, channels: tuple[str, ...], earlier: "Framer | None" = None) -> "Framer":
        """The `earlier` one's values are kept, since a setpoint will not be sent again."""
        values = dict(zip(earlier.channels, earlier.buffer.held.value, strict=True)) if earlier else {}
        value = np.array([values.get(name, np.nan) for name in channels])
        return cls(channels, Buffer(Held(np.full(len(channels), NEVER), value)), TagClocks.of(value.copy()))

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
        if now.uptime >= self.backlog.due:
            yield from self._judge_backlog(now)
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
            for frames in self.buffer.frames(first, last, timing, timing.idle):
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
            self.buffer.hold_until(FOR_EVER, now.timing)
        yield from self._judge_backlog(now)

    def next_due(self, now: Now) -> int:
        """The uptime before which a tick changes nothing."""
        timing = now.timing
        due = min(self._end_of_doubt(now) if self.doubted else FOR_EVER, self.backlog.due)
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
        made = max(self.closed, self.made) * timing.period
        leeway = FOR_EVER if now.is_ordered else timing.leeway
        taken, front, oldest = self.clocks.hear_usual(
            rest, self.front, expected, made, timing, leeway, self.gathering > 0
        )
        if taken:
            self.buffer.waiting.append(rest[:taken])
            self._advance(front, oldest, taken, now)
            self._close(timing)
        return taken

    def _take_one(self, tag: int, time: int, value: float, now: Now) -> Iterator[Frames]:
        timing = now.timing
        if self.front == NEVER:
            self._begin_with(tag, time, value, now)
        elif time == NEVER:
            self._restamp(tag, value, now)
        elif self.clocks.is_repeat(tag, time, value):
            now.note(REPEATED, tag, 1)
        elif time <= self.closed * timing.period:
            self._settle_doubts(now)
            self._take_late(tag, time, value, now)
            if len(self.backlog.readings) >= MOST_GATHERED:
                yield from self._judge_backlog(now)
            if self._was_set_back(now):
                yield from self._start_over(tag, time, value, now)
        elif self._is_believable(time, now):
            self._settle_doubts(now)
            self._accept(tag, time, value, now)
            self._close(timing)
        elif self.clocks.is_ahead[tag] and not timing.is_majority(self.clocks.is_ahead):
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
            self.buffer.held.value[tag] = value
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
        return self.doubted_since + (TIME_TO_BELIEVE if soonest == FOR_EVER else soonest)

    def _believe(self, now: Now) -> None:
        """The source's time goes to the middle of the doubted readings. Those still far ahead stay in doubt."""
        timing = now.timing
        doubted = self._take_doubted()
        if self.front == NEVER:
            middle = self.began = _beginning(doubted, now)
            self.buffer.held.time[:] = middle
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
                self.clocks.is_ahead[tag] = True
                now.note(EARLY, tag, 1)
                self._restamp(tag, value, now)

    def _take_doubted(self) -> list[tuple[int, int, float]]:
        doubted, self.doubted = self.doubted, []
        self.doubted_tags.clear()
        return doubted

    def _accept(self, tag: int, time: int, value: float, now: Now) -> None:
        if time < self.clocks.latest[tag]:
            now.note(UNORDERED, tag, 1)
        else:
            self.clocks.hear(tag, time, value, now.timing)
        self.clocks.is_ahead[tag] = self.clocks.is_behind[tag] = False
        if self.behind_since is not None and not now.timing.is_majority(self.clocks.is_behind):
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
        self.buffer.waiting.append(Series.one(tag, time, value))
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
            self.gathering = MOST_GATHERED
            self.gathers_until = now.uptime + max(now.timing.wait, least)
            self.gathers_at_most_until = self.gathers_until + min(longest, _LONGEST_GATHERING)

    def _stop_gathering(self) -> None:
        self.gathering = 0
        self._set_offsets()

    def _take_late(self, tag: int, time: int, value: float, now: Now) -> None:
        """Its frame is final. If it is the tag's newest, and not stale by now, it holds from the next frame on."""
        timing, clocks = now.timing, self.clocks
        final = self.closed * timing.period
        is_first_value = clocks.latest[tag] == NEVER and max(self.closed, self.made) < timing.frame_of(self.began)
        is_old = time <= final - timing.leeway and not is_first_value
        is_slow = is_old and clocks.is_slow(tag, time, self._expected(now), self.began, timing)
        is_newest = is_slow or time >= clocks.latest[tag]
        is_held = bool(is_slow or (is_newest and not (is_old and final - time > timing.stale[tag])))
        may_be_unseen = is_old or not is_held or tag in self.backlog.tags
        is_buffered = may_be_unseen and not is_slow and time >= self.began and clocks.was_silent(tag, time)
        if is_buffered:
            self.backlog.add(tag, time, value, is_held, now.uptime or 0)
        if is_newest:
            clocks.is_behind[tag] = is_slow
            clocks.hear(tag, time, value, timing)
        if is_first_value:
            self._place(tag, time, value, now)
        elif not is_held:
            now.note(BUFFERED if is_buffered else TOO_LATE, tag, 1)
        elif is_old:
            now.note(LATE, tag, 1)
            self._restamp(tag, value, now)
        else:
            now.note(LATE, tag, 1)
            self._place(tag, final + 1, value, now)

    def _restamp(self, tag: int, value: float, now: Now) -> None:
        """The reading's own time is of no use, so it counts as of its arrival."""
        self.restamped += 1
        if self.restamped % MOST_LOOSE == 0:  # or they would wait for a backlog that never comes
            self.closed = max(self.closed, self.made)
        time = max(self._expected(now), max(self.closed, self.made) * now.timing.period + 1)
        self.newest = max(self.newest, time)
        self.buffer.waiting.append(Series.one(tag, time, value))

    def _was_set_back(self, now: Now) -> bool:
        if now.uptime is None or not now.timing.is_majority(self.clocks.is_behind):
            self.behind_since = None
            return False
        if self.behind_since is None:
            self.behind_since = now.uptime
        return now.uptime - self.behind_since >= TIME_TO_BELIEVE

    def _start_over(self, tag: int, time: int, value: float, now: Now) -> Iterator[Frames]:
        now.note(SET_BACK, -1, 1)
        yield from self.finish(now)
        fresh = Framer.of(self.channels, self)
        for name in self.__struct_fields__:
            setattr(self, name, getattr(fresh, name))
        self._doubt(tag, time, value, now)
        self._believe(now)

    def _make(self, now: Now) -> Iterator[Frames]:
        """The closed frames that have not been made. Their readings are then held, or let go."""
        timing = now.timing
        if self.closed > self.made:
            idle = min(timing.idle, LONGEST_GAP * timing.period)
            yield from self.buffer.frames(self.made + 1, self.closed, timing, idle)
            self.made = self.closed
        elif self.made == self.closed and not self.buffer.is_crowded:
            return
        self.buffer.hold_until(self.closed * timing.period, timing)

    def _judge_backlog(self, now: Now) -> Iterator[Frames]:
        backlog, self.backlog = self.backlog, LateBacklog()
        return backlog.frames(self.clocks, now.timing)


def _beginning(readings: list[tuple[int, int, float]], now: Now) -> int:
    """The middle one of the times at which the regular tags first report. The line's clock settles a tie."""
    firsts = {tag: time for tag, time, _ in reversed(readings)}
    times = sorted([time for tag, time in firsts.items() if now.timing.expires[tag]] or firsts.values())
    lower, upper = times[(len(times) - 1) // 2], times[len(times) // 2]
    is_present = (
        now.uptime is not None and lower < now.clock - now.timing.leeway <= upper <= now.clock + now.timing.leeway
    )
    return upper if is_present else lower
