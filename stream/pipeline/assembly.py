"""From several sensors' blocks to one frame for each item. The line, training and the commands all drive it."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.block import Block, Stamp, Stamps
from beltwise.detectors.join import Join
from beltwise.detectors.names import name_of
from beltwise.detectors.segmenters.interface import Item, Segments, Setup
from beltwise.detectors.segmenters.key import ByKey
from beltwise.stream.pipeline.gathering import Gatherer, SensorNews
from beltwise.stream.pipeline.key_join import KeyGatherer
from beltwise.stream.pipeline.odometer import ENDLESS_LAP, position_of
from beltwise.stream.pipeline.parts import JoinedItem, JoinState, SensorPart, SensorState
from beltwise.stream.pipeline.position_join import PositionGatherer
from beltwise.stream.pipeline.source import SourceState

_TOLERANCES_TO_A_RESET = 10
"""A belt rolls back by less, or by less than lies between its sensors."""


class Assembler:
    """Each call returns the items that are ready, and news for the operator, in order.

    Args:
        discrete: The joined channels whose values are levels. A part has the commonest, in place of the mean.
    """

    def __init__(self, state: JoinState, join: Join, discrete: Collection[str], counts: Counter[str]) -> None:
        self.state, self.join, self._counts = state, join, counts
        self._setups: dict[str, Setup[Any]] = {}
        self._discrete = {
            name: [at for at, each in enumerate(own) if each in discrete] for name, own in join.features.items()
        }
        for name, sensor in join.sensors.items():
            state.sensors.setdefault(name, SensorState(SourceState(name, 0, sensor.segmenter.start(), None)))
            watched = sensor.inputs.index(sensor.segmenter.watched_channel or sensor.inputs[0])
            self._setups[name] = Setup(sensor.segmenter, watched, counts=counts)
        self._unread = {"", *join.no_read}
        self._reach = max(join.span, _TOLERANCES_TO_A_RESET * (join.tolerance or 0)) or math.inf
        self.gatherer: Gatherer = (KeyGatherer if join.by == "key" else PositionGatherer)(state, join, counts)

    @property
    def is_waiting(self) -> bool:
        """Whether a tick could change anything."""
        sensors, by_key = self.state.sensors.values(), self.join.by == "key"
        return bool(self.state.waiting) or any(
            each.source.segmenter.is_busy or each.unidentified or (by_key and each.doubtful) for each in sensors
        )

    def take(self, block: Block, uptime: float) -> list[JoinedItem | SensorNews]:
        """A block of one of the sensors, with that one's inputs."""
        name, sensor = block.source, self.state.sensors[block.source]
        source, setup = sensor.source, self._setups[name]
        setup.uptime = uptime
        context = block.context
        if context is None and block.standing_context is not None and source.has_missed_some_of(block):
            context = block.standing_context
        fresh, lost = source.admit(block, self._counts)
        if fresh is None:
            return []
        self._counts["frames"] += len(fresh.x)
        if lost != 0:
            self._cut(name, source.segmenter.interrupt(lost, setup))
        if lost is None:
            sensor.odometer.restart()
        sensor.context = sensor.context if context is None else context
        for piece in _rising(fresh):
            sensor.odometer.read(piece, self.join.wrap, self._reach)
            self._cut(name, source.segmenter.feed(piece, setup))
            self._note_progress(name)
        if fresh.end:
            self._close(name)
            source.segmenter = setup.settings.start()
        source.heard = uptime if len(fresh.x) else source.heard
        self.state.heard = self.state.heard if fresh.position is None else uptime
        return self._ready()

    def tick(self, uptime: float) -> list[JoinedItem | SensorNews]:
        for name, sensor in self.state.sensors.items():
            setup, part = self._setups[name], sensor.source.segmenter.item
            setup.uptime = uptime
            if part and sensor.source.heard + setup.settings.silence_seconds <= uptime:
                self._close(name)
            elif part and part.due(setup.settings) <= uptime:
                self._cut(name, part.decide(part.length))
        self.gatherer.tick(uptime)
        return self._ready()

    def finish(self) -> list[JoinedItem | SensorNews]:
        """No more parts are to be waited for."""
        for name in self.join.features:
            self._close(name)
        self.gatherer.finish()
        return self._ready()

    def frames(self, items: Sequence[JoinedItem]) -> Floats:
        """(items, the join's channels)"""
        blanks = {name: [math.nan] * len(own) for name, own in self.join.features.items()}
        rows = [
            [
                value
                for name, blank in blanks.items()
                for value in (item.parts[name].values if name in item.parts else blank)
            ]
            for item in items
        ]
        return np.array(rows, np.float64).reshape(len(items), len(self.join.channels))

    def stamp(self, item: JoinedItem, name: str) -> Any:
        """Its key, time or context: that of the first sensor on the belt that gave one."""
        for sensor in self.join.features:
            if (part := item.parts.get(sensor)) and (given := getattr(part, name)) is not None and given != "":
                return given
        return None

    def positions(self, item: JoinedItem) -> tuple[Stamp, Stamp]:
        """What the encoder read when the item's front was at the offset 0, and when its back was."""
        if math.isnan(item.travel):
            return None, None
        parts = [item.parts[name] for name in self.join.features if name in item.parts]
        placed = [part for part in parts if part.travel == part.travel]
        first = position_of(placed[0].position) - self.join.sensors[placed[0].sensor].offset
        last = first + max(part.length for part in placed)
        return (first % self.join.wrap, last % self.join.wrap) if self.join.wrap else (first, last)

    def _ready(self) -> list[JoinedItem | SensorNews]:
        ready, self.gatherer.ready = self.gatherer.ready, []
        return ready

    def _close(self, name: str) -> None:
        self._cut(name, self.state.sensors[name].source.segmenter.finish(self._setups[name]))
        self.state.sensors[name].keyless_until = -1
        self._note_progress(name)

    def _note_progress(self, name: str) -> None:
        if self.join.by != "position":
            return
        sensor = self.state.sensors[name]
        travel, part = sensor.odometer.travel, sensor.source.segmenter.item
        if part and not part.decided:
            travel = position_of(part.head.position_at(0)) + sensor.odometer.base_at(part.head.seq or 0)
        if travel == travel:
            sensor.passed = travel - self.join.sensors[name].offset
            self.gatherer.settle()

    def _cut(self, name: str, segments: Segments) -> None:
        for segment in segments:
            if type(segment) is not Item:
                continue
            block = segment.block
            for at in range(segment.count):
                one = block.reframed(block.x[at : at + 1], (block.seq or 0) + at, at) if segment.count > 1 else block
                if not self._goes_on_without_a_key(name, one):
                    self.gatherer.take(self._part(name, one, segment))
                    self.gatherer.make_room()

    def _goes_on_without_a_key(self, name: str, block: Block) -> bool:
        """The key segmenter cuts at each frame that has none. A run of them is one object whose key was not read."""
        if self.join.by != "key" or type(self._setups[name].settings) is not ByKey:
            return False
        sensor, frame = self.state.sensors[name], block.seq or 0
        goes_on, has_none = frame == sensor.keyless_until, _first(block.key) is None
        sensor.keyless_until = frame + len(block.x) if has_none else -1
        return goes_on and has_none

    def _part(self, name: str, block: Block, segment: Item) -> SensorPart:
        sensor, settings = self.state.sensors[name], self.join.sensors[name]
        values = _summary(block.x[:, : len(settings.channels)], self._discrete[name])
        if segment.flags:
            self.gatherer.trouble("parts_damaged", name)
            values = [math.nan] * len(values)
        self._counts["parts"] += 1
        key, time, position = _first(block.key), _first(block.time), _first(block.position)
        if key in self._unread or key != key:
            key = None
        travel, length = math.nan, 0.0
        if position is not None:
            travel = position_of(position) + sensor.odometer.base_at(block.seq or 0)
            length = position_of(segment.last_position) - position_of(position)
            length = max(math.remainder(length, self.join.wrap or ENDLESS_LAP), 0.0) if math.isfinite(length) else 0.0
        uptime = self._setups[name].uptime
        part = SensorPart(name, values, key, time, position, travel - settings.offset, length, sensor.context, uptime)
        part.name = name_of(key)
        part.is_echo = bool(segment.flags) and self.join.by == "position"  # the rest of one that a silence cut off
        return part


def _first(stamps: Stamps) -> Stamp:
    return stamps[0] if isinstance(stamps, list) else stamps


def _rising(block: Block) -> list[Block]:
    """Pieces in which the position never falls, so that how far a sensor got does not depend on its blocks."""
    if not isinstance(block.position, list) or len(block.x) < 2:
        return [block]
    known = [(at, position) for at, position in enumerate(map(position_of, block.position)) if position == position]
    if not (falls := [at for (_, before), (at, position) in pairwise(known) if position < before]):
        return [block]
    edges = [0, *falls, len(block.x)]
    pieces = [block.reframed(block.x[a:b], (block.seq or 0) + a, slice(a, b)) for a, b in pairwise(edges)]
    for piece in pieces[1:]:
        piece.start = False
    return pieces


def _summary(frames: Floats, discrete: Sequence[int]) -> list[float]:
    """Each channel's mean or, if it is discrete, its commonest level."""
    if len(frames) == 1:
        return list(frames[0].tolist())
    summary = []
    for at, column in enumerate(frames.T.tolist()):
        if not (read := [value for value in column if value == value]):
            summary.append(math.nan)
        elif at in discrete:
            summary.append(Counter(read).most_common(1)[0][0])
        elif min(read) == max(read):  # exactly, since a channel that never varied in training must not seem to now
            summary.append(read[0])
        else:
            summary.append(mean if math.isfinite(mean := sum(read) / len(read)) else math.inf)
    return summary
