"""From several sensors' blocks to one frame for each item. The line, training and the commands all drive it."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.block import Block, Stamp, Stamps
from beltwise.detectors.join import Join
from beltwise.detectors.segmenters.interface import Item, Segments, Setup
from beltwise.detectors.segmenters.key import ByKey, KeySegmenter
from beltwise.stream.pipeline.alignment import Aligner
from beltwise.stream.pipeline.odometer import ENDLESS_LAP, position_of
from beltwise.stream.pipeline.parts import JoinedItem, JoinState, Part, SensorState
from beltwise.stream.pipeline.sensor_news import Reporter, SensorNews
from beltwise.stream.pipeline.source import SourceState
from beltwise.stream.stamps import seconds_of

_NO_STAMP = {None, ""}
_TOLERANCES_TO_A_RESET = 10
"""A belt rolls back by less, or by less than lies between its sensors."""


class _Sensor(NamedTuple):
    place: int
    state: SensorState
    setup: Setup[Any]
    offset: float
    width: int
    discrete: list[int]


class Assembler:
    """
    Args:
        discrete: The joined channels whose values are levels. A part has the commonest, in place of the mean.

    Attributes:
        ready: The items that are to be decided, and news for the operator, in order. The caller empties it.
    """

    def __init__(self, state: JoinState, join: Join, discrete: Collection[str], counts: Counter[str]) -> None:
        self.state, self.join, self._counts = state, join, counts
        self._sensors: dict[str, _Sensor] = {}
        for place, (name, features) in enumerate(join.features.items()):
            sensor = join.sensors[name]
            own = state.sensors.setdefault(name, SensorState(SourceState(name, 0, sensor.segmenter.start(), None)))
            watched = sensor.inputs.index(sensor.segmenter.watched_channel or sensor.inputs[0])
            setup = Setup(sensor.segmenter, watched, counts=counts)
            levels = [at for at, each in enumerate(features) if each in discrete]
            self._sensors[name] = _Sensor(place, own, setup, sensor.offset, len(features), levels)
        self._unread = {"", *join.no_read}
        self._wrap, self._by_key = join.wrap, join.by == "key"
        self._reach = max(join.span, _TOLERANCES_TO_A_RESET * (join.tolerance or 0)) or math.inf
        self._reporter = Reporter(state, join, counts)
        self.ready: list[JoinedItem | SensorNews] = self._reporter.ready
        self.aligner = Aligner(state, join, self._reporter)

    @property
    def is_waiting(self) -> bool:
        """Whether a tick could change anything."""
        return any(each.waiting or each.source.segmenter.is_busy for each in self.state.sensors.values())

    def take(self, block: Block, uptime: float) -> None:
        """A block of one of the sensors, with that one's inputs."""
        sensor = self._sensors[block.source]
        state, setup, source = sensor.state, sensor.setup, sensor.state.source
        setup.uptime = self.aligner.items.uptime = uptime
        context = block.context
        if context is None and block.standing_context is not None and source.has_missed_some_of(block):
            context = block.standing_context
        fresh, lost = source.admit(block, self._counts, not setup.settings.frames_are_items)
        if fresh is None:
            return
        if lost != 0:
            self._cut(sensor, source.segmenter.interrupt(lost, setup))
        if lost is None:
            state.odometer.restart()
        if context is not None:
            state.context = context
        if fresh.position is not None:
            state.odometer.read(fresh, self._wrap, self._reach)
            self.state.heard = uptime
        if frames := len(fresh.x):
            self._counts["frames"] += frames
            source.heard = uptime
        if setup.settings.frames_are_items:
            self._take_frames(sensor, fresh)
        elif fresh.end and _is_one_whole_item(fresh, source.segmenter, setup.settings):
            self._take_item(sensor, fresh, fresh.position_at(-1))
        else:
            self._cut(sensor, source.segmenter.feed(fresh, setup))
            if fresh.end:
                self._close(sensor)
                source.segmenter = setup.settings.start()
        if not (frames or self._by_key):  # its position alone
            self.aligner.items.decide_due()

    def tick(self, uptime: float) -> None:
        self.aligner.items.uptime = uptime
        for sensor in self._sensors.values():
            setup, source = sensor.setup, sensor.state.source
            setup.uptime = uptime
            part = source.segmenter.item
            if part and source.heard + setup.settings.silence_seconds <= uptime:
                self._close(sensor)
            elif part and part.due(setup.settings) <= uptime:
                self._cut(sensor, part.decide(part.length))
        self.aligner.tick()

    def finish(self) -> None:
        """No more parts are to be waited for."""
        for sensor in self._sensors.values():
            self._close(sensor)
        self.aligner.finish()

    def frames(self, items: Sequence[JoinedItem]) -> Floats:
        """(items, the join's channels). An item in doubt has no readings, so nothing judges or learns from them."""
        columns = []
        for sensor in self._sensors.values():
            place, blank = sensor.place, [math.nan] * sensor.width
            values: list[float] = []
            for item in items:
                values += part.values if (part := item.parts[place]) and not item.is_doubtful else blank
            columns.append(np.array(values, np.float64).reshape(len(items), sensor.width))
        return np.concatenate(columns, axis=1)

    def stamps(self, items: Sequence[JoinedItem], name: str) -> list[Any]:
        """Their keys, times or contexts: each from the first sensor on the belt that gave one."""
        stamp_of = attrgetter(name)
        found = [(part := item.parts[0]) and stamp_of(part) for item in items]
        for place in range(1, len(self._sensors)):
            found = [
                known if known not in _NO_STAMP else (part := item.parts[place]) and stamp_of(part)
                for known, item in zip(found, items, strict=True)
            ]
        return found

    def places(self, items: Sequence[JoinedItem]) -> tuple[list[Any], list[Any], list[float]]:
        """What the encoder read when each one's front was at the offset 0, and when its back was; and its travel."""
        offsets = [sensor.offset for sensor in self._sensors.values()]
        fronts: list[Any] = [None] * len(items)
        backs, travels = fronts[:], [math.nan] * len(items)
        has_positions = any(not math.isnan(each.odometer.reading) for each in self.state.sensors.values())
        for at, item in enumerate(items if has_positions else ()):
            front, length = None, 0.0
            for part in item.parts:
                if part and part.travel == part.travel:
                    length = part.length if part.length > length else length
                    if front is None:
                        front, travels[at] = position_of(part.position) - offsets[part.sensor], part.travel
            if front is not None:
                fronts[at] = front % self._wrap if self._wrap else front
                backs[at] = (front + length) % self._wrap if self._wrap else front + length
        return fronts, backs, travels

    def _close(self, sensor: _Sensor) -> None:
        self._cut(sensor, sensor.state.source.segmenter.finish(sensor.setup))
        sensor.state.keyless_until = -1

    def _cut(self, sensor: _Sensor, segments: Segments) -> None:
        for segment in segments:
            if type(segment) is Item and not self._goes_on_without_a_key(sensor, segment.block):
                self._take_item(sensor, segment.block, segment.last_position, bool(segment.flags))

    def _goes_on_without_a_key(self, sensor: _Sensor, block: Block) -> bool:
        """The key segmenter cuts at each frame that has none. A run of them is one object whose key was not read."""
        if not self._by_key or type(sensor.setup.settings) is not ByKey:
            return False
        state, frame = sensor.state, block.seq or 0
        goes_on, has_none = frame == state.keyless_until, _first(block.key) is None
        state.keyless_until = frame + len(block.x) if has_none else -1
        return goes_on and has_none

    def _take_frames(self, sensor: _Sensor, block: Block) -> None:
        """Each is a part."""
        rows, first = block.x.tolist(), block.seq or 0
        if len(rows) == 1:
            self.aligner.take(
                self._part(sensor, rows[0], first, _first(block.key), _first(block.time), _first(block.position))
            )
        else:
            stamps = (
                each if isinstance(each, list) else repeat(each) for each in (block.key, block.time, block.position)
            )
            for part in map(self._part, repeat(sensor), rows, range(first, first + len(rows)), *stamps):
                self.aligner.take(part)
        self._counts["parts"] += len(rows)

    def _take_item(self, sensor: _Sensor, block: Block, last_position: Stamp, is_damaged: bool = False) -> None:
        if is_damaged:
            self._reporter.trouble("parts_damaged", sensor.place)
        values = [math.nan] * sensor.width if is_damaged else _summary(block.x, sensor.width, sensor.discrete)
        position = _first(block.position)
        part = self._part(sensor, values, block.seq or 0, _first(block.key), _first(block.time), position)
        if position is not None and math.isfinite(length := position_of(last_position) - position_of(position)):
            part.length = math.remainder(length, self._wrap or ENDLESS_LAP)
        part.is_echo = is_damaged and not self._by_key  # the rest of one that a silence cut off
        self._counts["parts"] += 1
        self.aligner.take(part)

    def _part(self, sensor: _Sensor, values: list[float], frame: int, key: Stamp, time: Stamp, position: Stamp) -> Part:
        place, state, setup, offset, _, _ = sensor
        if key in self._unread or key != key:
            key = None
        travel = math.nan if position is None else position_of(position) + state.odometer.base_at(frame) - offset
        marks = travel, math.nan if time is None else seconds_of(time), setup.uptime
        return Part(place, values, key, time, position, state.context, marks, travel)


def _is_one_whole_item(block: Block, segmenter: Any, settings: Any) -> bool:
    """For a block that ends its item. Most senders of keys send each part so, and the segmenter has nothing to do."""
    if type(segmenter) is not KeySegmenter or segmenter.item or segmenter.lacks_beginning or segmenter.unfinished:
        return False
    is_named = type(block.key) in (int, str) and block.key != ""
    return is_named and settings.min_frames <= len(block.x) <= (settings.decision_frames or settings.max_frames)


def _first(stamps: Stamps) -> Stamp:
    return stamps[0] if type(stamps) is list else stamps  # type: ignore[return-value]


def _summary(frames: Floats, width: int, discrete: Sequence[int]) -> list[float]:
    """For each of the first channels, its mean or, if it is discrete, its commonest level."""
    summary = []
    for at, read in enumerate(frames.T.tolist()[:width]):
        if (total := sum(read)) != total:
            read = [value for value in read if value == value] or [math.nan]
            total = sum(read)
        if read.count(read[0]) == len(read):  # exactly, since a channel that never varied in training must not seem to
            summary.append(read[0])
        elif at in discrete:
            summary.append(Counter(read).most_common(1)[0][0])
        else:
            summary.append(total / len(read) if math.isfinite(total) else math.inf)
    return summary
