"""The stage before the others, for readings of single tags: it makes the blocks of frames that they take."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from beltwise.detectors.errors import suggestion
from beltwise.stream.log import Block, Readings
from beltwise.stream.outputs import Event, Refused
from beltwise.stream.pipeline.frame_maker import FrameMaker
from beltwise.stream.pipeline.layout import Layout
from beltwise.stream.readings import framer as f
from beltwise.stream.readings.holding import FOR_EVER, NEVER, SECOND, Frames, Series, Timing
from beltwise.stream.readings.source import TagSource
from beltwise.stream.readings.values import microseconds, number_in

_UNKNOWN, _TEXT, _UNTIMED = "readings_of_unknown_tags", "readings_of_text", "readings_without_time"
_TROUBLES = {
    f.LATE: "a reading of {tag} came after its frame, and holds from the next; check its clock, or raise tags.wait",
    f.TOO_LATE: "old readings of {tag} have come for frames that are final and had that tag, and are left out; "
    "if they are no repeat, `beltwise export readings` and score that table",
    f.BUFFERED: "a backlog of {tag} has come after its frames were final, and is judged apart from the live readings",
    f.EARLY: "a reading of {tag} lies far ahead of the other tags, and counts as of its arrival; check its clock",
    f.REMADE: "readings have come for frames that the clock had made without them, so those are made again",
    f.SET_BACK: "the times of most tags have gone back, so the frames go on from there",
    _UNKNOWN: "{tag} is not a tag of this line, and its readings are left out; {detail}",
    _TEXT: "the value {detail} of {tag} is no number or known level, and is treated as missing",
    _UNTIMED: "a reading of {tag} has no time that can be read, and counts as of its arrival; "
    "send seconds since 1970, or ISO 8601 text",
}
"""By the count: what is said the first time that it happens to a tag."""
_MOST_SAID = 100
"""Of one trouble for one source, since a broker may carry any number of unknown tags."""


class FramingStage(FrameMaker):
    """Attributes: next_due: The uptime, in seconds, before which no tick makes a frame."""

    _source: TagSource

    def take_up_layout(self) -> None:
        self.next_due = 0.0 if self._state.tag_sources else math.inf

    def take(self, readings: Readings) -> None:
        if (timing := self._layout().timing) is None:
            self._counts["readings_refused"] += len(readings.tag)
            raise Refused(
                "messages_without_period",
                "readings of tags have come, and the line has no period for its frames; "
                "set tags.period, or train on long-format history",
            )
        self._source = source = self._state.tag_sources.get(readings.source) or self._new_source(readings, timing)
        now = self._now(timing)
        self._pass_on(source.framer.take(self._series(readings, timing), now), timing)
        self._expect(source, now)

    def tick(self) -> None:
        if self._state.uptime < self.next_due or (timing := self._layout().timing) is None:
            return
        now = self._now(timing)
        self.next_due = math.inf
        for source in self._state.tag_sources.values():
            self._source = source
            self._pass_on(source.framer.tick(now), timing)
            self._expect(source, now)

    def finish(self) -> None:
        for name in list(self._state.tag_sources):
            self.end(name)

    def end(self, name: str) -> None:
        """The source's last frames are made, and its values are forgotten."""
        timing = self._layout().timing
        assert timing
        self._source = source = self._state.tag_sources.pop(name)
        self._pass_on(source.framer.finish(self._now(timing)), timing)
        self._feed(Block(np.empty((0, len(timing.channels))), name, end=True))

    def before_change(self, after: Layout) -> None:
        """With other channels or another period, frames begin anew from the values that are held."""
        old, new = self._layout().timing, after.timing
        if old is None or (new and (new.channels, new.period) == (old.channels, old.period)):
            return
        for source in list(self._state.tag_sources.values()):
            self.end(source.name)
            if new:
                framer = f.Framer.of(new.channels, source.framer)
                self._state.tag_sources[source.name] = TagSource(source.name, framer, next_seq=source.next_seq)

    def _new_source(self, readings: Readings, timing: Timing) -> TagSource:
        sources, most = self._state.tag_sources, self._state.settings.max_sources
        if len(sources) >= most:
            now = self._now(timing)
            idle = next((name for name, each in sources.items() if each.framer.next_due(now) == FOR_EVER), None)
            if idle is None or now.uptime is None:
                self._counts["readings_refused"] += len(readings.tag)
                said = f"{readings.source!r} would be source number {most + 1:,}, and no other is idle"
                raise Refused("sources_refused", f"{said}; raise max_sources")
            self.end(idle)
        known = self._state.sources.get(readings.source)
        next_seq = (known.expected or 0) if known and known.epoch is None else 0
        sources[readings.source] = TagSource(readings.source, f.Framer.of(timing.channels), next_seq=next_seq)
        return sources[readings.source]

    def _now(self, timing: Timing) -> f.Now:
        state = self._state
        if not state.has_ticked:
            return f.Now(timing, self._note)
        return f.Now(timing, self._note, round(state.uptime * SECOND), round(state.clock * SECOND))

    def _expect(self, source: TagSource, now: f.Now) -> None:
        if (due := source.framer.next_due(now)) < FOR_EVER:
            self.next_due = min(self.next_due, (due - 1) / SECOND)  # rather too soon than rounded too late

    def _series(self, readings: Readings, timing: Timing) -> Series:
        """Those of known tags, as numbers."""
        names, categories = readings.tags, self._layout().categories
        self._counts["readings"] += len(readings.tag)
        tag = np.array([timing.places.get(name, -1) for name in names], np.int64)[readings.tag]
        value = readings.value.copy()
        for row, text in readings.texts.items():
            if tag[row] >= 0:
                name = names[readings.tag[row]]
                if (number := number_in(text, categories.get(name))) is None:
                    self._trouble(_TEXT, name, 1, f"{text!r:.40}")
                value[row] = math.nan if number is None else number
        seconds = readings.time
        if self._state.has_ticked:
            seconds = np.where(np.isnan(seconds), self._state.clock, seconds)
        series = Series(tag, microseconds(seconds), value)
        if tag.min(initial=0) < 0:
            amounts = Counter(readings.tag[tag < 0].tolist())
            for place, amount in amounts.items():
                self._trouble(_UNKNOWN, names[place], amount)
            series = series[tag >= 0]
        if series.time.min(initial=0) == NEVER:
            for place in series.tag[series.time == NEVER].tolist():
                self._note(_UNTIMED, place, 1)
        self._counts["readings_missing"] += int(np.count_nonzero(np.isnan(series.value)))
        return series

    def _pass_on(self, made: Iterable[Frames], timing: Timing) -> None:
        """A block ends where a tag goes stale or returns, so that the event has its place among the decisions."""
        source = self._source
        for frames in made:
            if frames.is_backlog:
                self._pass_on_backlog(frames, timing)
                continue
            block = source.block_of(frames)
            block.time = timing.seconds_of(frames).tolist()
            if not source.stale and not frames.is_stale.any():
                self._feed(block)
                continue
            changes = np.flatnonzero((frames.is_stale[1:] != frames.is_stale[:-1]).any(axis=1)) + 1
            for start, stop in pairwise([0, *changes.tolist(), len(block.x)]):
                self._report_stale({timing.channels[at] for at in np.flatnonzero(frames.is_stale[start])}, timing)
                self._feed(block.reframed(block.x[start:stop], (block.seq or 0) + start, slice(start, stop)))

    def _pass_on_backlog(self, frames: Frames, timing: Timing) -> None:
        """As a source of its own, so that the past neither clears a present alarm nor enters a window."""
        name = self._source.name
        context = live.named_context if (live := self._state.sources.get(name)) else None
        times = timing.seconds_of(frames).tolist()
        self._feed(Block(frames.x, f"{name} (backlog)", time=times, end=True, context=context))

    def _feed(self, block: Block) -> None:
        try:
            self._segmentation.take(block)
        except Refused as refusal:  # the frames have been counted, and the readings must still be taken
            self._trouble(refusal.args[0], None, 1, refusal.args[1])

    def _report_stale(self, stale: set[str], timing: Timing) -> None:
        source = self._source
        for name in sorted(stale ^ source.stale):
            said = f"the tag {name!r} reports again"
            if name in stale:
                self._counts["tags_stale"] += 1
                if name in (told := source.said.get(f.BUFFERED, [])):  # each outage's backlog is news
                    told.remove(name)
                said = (
                    f"the tag {name!r} has had no reading for {timing.stale[timing.places[name]] / SECOND:g} s, and is "
                    "treated as missing; if it may be silent for longer, say so in tags.stale_by_tag"
                )
            self._say("channel", said, {"channel": name, "health": "stale" if name in stale else "healthy"})
        source.stale = stale

    def _note(self, count: str, tag: int, amount: int) -> None:
        if count in _TROUBLES:
            self._trouble(count, self._source.framer.channels[tag] if tag >= 0 else None, amount)
        else:
            self._counts[count] += amount

    def _trouble(self, count: str, tag: str | None, amount: int, detail: str = "") -> None:
        self._counts[count] += amount
        said = self._source.said.setdefault(count, [])
        if tag in said or len(said) >= _MOST_SAID:
            return
        said.append(tag)
        if count == _UNKNOWN:
            detail = suggestion(tag or "", self._source.framer.channels)
        message = _TROUBLES.get(count, "{detail}").format(tag=repr(tag), detail=detail)
        self._say("readings", message, {"reason": count, "tag": tag})

    def _say(self, event: str, message: str, detail: dict[str, object]) -> None:
        self._segmentation.flush()
        name = self._source.name
        stop = "" if message.endswith("?") else "."
        self._outputs.append(Event(event, f"{name}: {message}{stop}", self._state.clock, name, detail))
