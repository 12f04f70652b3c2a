"""The join by position: each part goes to the nearest item, and items are decided in the order of the belt."""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from beltwise.detectors.join import Join
from beltwise.stream.pipeline.gathering import Gatherer
from beltwise.stream.pipeline.odometer import position_of
from beltwise.stream.pipeline.parts import JoinedItem, JoinState, SensorPart

_SPACINGS_KEPT = 64
_PLACE: Callable[[JoinedItem], Any] = attrgetter("travel", "serial")


class PositionGatherer(Gatherer):
    def __init__(self, state: JoinState, join: Join, counts: Counter[str]) -> None:
        super().__init__(state, join, counts)
        self._on_the_belt: list[JoinedItem] = []
        self._owed: dict[str, list[JoinedItem]] = {name: [] for name in join.sensors}
        """The items that lack each sensor's part, decided or not. All these lists are in the order of the belt."""
        for item in (*state.incomplete.values(), *state.waiting.values()):
            self._index(item)

    def take(self, part: SensorPart) -> None:
        sensor, spacings = self.state.sensors[part.sensor], self.state.spacings
        if math.isnan(part.travel):
            self.trouble("parts_without_position", part.sensor)
            return
        self._find_lap(part)
        if latest := sensor.latest:
            spacing, part.number = part.travel - latest.travel, latest.number + 1
            if spacing == 0 or (part.is_echo and 0 < spacing <= latest.length + self._tolerance):
                self.trouble("parts_repeated", part.sensor)
                return
            spacings[:] = [*spacings[1 - _SPACINGS_KEPT :], abs(spacing)]
        part.is_echo = False
        sensor.latest, sensor.passed = part, part.travel
        self._place(part)
        self.settle()

    def settle(self, uptime: float | None = None) -> None:
        while self._on_the_belt:
            item = self._on_the_belt[0]
            awaited = [name for name in self._lacking(item) if not self._has_passed(name, item)]
            if item.rival and self.state.sensors[item.rival[0]].passed < item.rival[1]:
                awaited.append(item.rival[0])
            if not awaited:
                self._decide(item)
            elif uptime is not None and all(self._is_overdue(item, name, uptime) for name in awaited):
                self._give_up(item)
            else:
                return

    def _has_passed(self, name: str, item: JoinedItem) -> bool:
        sensor = self.state.sensors[name]
        if sensor.latest and sensor.latest.travel >= item.travel:  # its later parts lie further off still
            return True
        return (sensor.is_aligned or not self.join.wrap) and sensor.passed > item.travel + self._tolerance

    def _find_lap(self, part: SensorPart) -> None:
        """A sensor that was quiet for a lap has lost count. It is behind the others only while it owes them parts."""
        owed = self._owed[part.sensor]
        if not self.state.sensors[part.sensor].is_aligned:
            if owed and self.join.wrap:
                self._align(part, owed[0].travel)
            else:
                self._align_with_the_belt(part)
        elif (at := bisect_left(owed, (part.travel - self._tolerance,), key=_PLACE)) < len(owed):
            self._align(part, owed[at].travel)
        elif self.travel(but=part.sensor) - self.join.sensors[part.sensor].offset > part.travel:
            self._align_with_the_belt(part)

    def _place(self, part: SensorPart) -> None:
        near = {
            item.serial: (distance, item.serial, item)
            for items in (self._on_the_belt, self._owed[part.sensor])
            for item in self._around(items, part.travel)
            if (distance := abs(_distance(part, item))) <= self._tolerance
        }
        for distance, _, item in sorted(near.values()):
            present = item.parts.get(part.sensor)
            if present and distance >= abs(_distance(present, item)):
                continue
            self._add(item, part)
            if item.is_decided:
                self._take_as_late(part)
            else:
                item.rival = self._rival(item, part)
            if present:
                self._place(present)
            return
        if self._is_laps_late(part):
            self._take_as_late(part)
        else:
            self._begin(part)

    def _is_laps_late(self, part: SensorPart) -> bool:
        """Whether the items that follow it have been decided without its sensor, for half a lap or more."""
        owed = self._owed[part.sensor]
        at = bisect_left(owed, (part.travel,), key=_PLACE)
        return at < len(owed) and owed[at].is_decided and owed[-1].travel - part.travel > self._lap / 2

    def _take_as_late(self, part: SensorPart) -> None:
        if self.join.wrap:
            self._doubt(part, str(part.number), is_late=True)
        else:
            self.trouble("parts_late", part.sensor)

    def _around(self, items: list[JoinedItem], travel: float) -> list[JoinedItem]:
        start, stop = (bisect_left(items, (travel + side * self._tolerance,), key=_PLACE) for side in (-3, 3))
        return items[start:stop]

    def _rival(self, item: JoinedItem, part: SensorPart) -> tuple[str, float] | None:
        """Where items lie close, the next part of the sensor that was earlier may fit better."""
        distance = _distance(part, item)
        if 2 * abs(distance) <= min(self.state.spacings, default=math.inf):
            return None
        earlier = min(item.parts.values(), key=attrgetter("travel"))
        return earlier.sensor, earlier.travel + 2 * abs(distance)

    def _give_up(self, item: JoinedItem) -> None:
        """A sensor that is back from an outage sends parts that seem laps late. One of them may be this item's."""
        for name in self._lacking(item):
            doubtful = self.state.sensors[name].doubtful
            due = item.travel + self.join.sensors[name].offset
            while doubtful and doubtful[oldest := next(iter(doubtful))].belt < due - self._lap / 2:
                del doubtful[oldest]
            fitting = [
                (distance, number)
                for number, each in doubtful.items()
                if each.belt - due < self._lap / 2 < item.travel - each.part.travel
                and (distance := abs(math.remainder(each.part.travel - item.travel, self._lap))) <= self._tolerance
                and self._may_be_of(each, item)
            ]
            if fitting:
                self._catch_up(name, min(fitting)[1], item)
        self._decide(item)

    def _catch_up(self, name: str, number: str, item: JoinedItem) -> None:
        """Move the sensor to the item's lap, with the parts that it has sent since this one."""
        sensor = self.state.sensors[name]
        first, *rest = (each.part for own, each in sensor.doubtful.items() if int(own) >= int(number))
        sensor.doubtful.clear()
        before = first.travel
        self._align(first, item.travel)
        self._add(item, first)
        sensor.latest = rest[-1] if rest else first
        for part in rest:
            part.travel += first.travel - before
            self._place(part)

    def _oldest(self) -> JoinedItem:
        return self._on_the_belt[0]

    def _is_reading(self, sensor: str, item: JoinedItem) -> bool:
        if not (part := self.state.sensors[sensor].source.segmenter.item) or part.decided:
            return False
        away = position_of(part.head.position_at(0)) - self.join.sensors[sensor].offset - item.travel
        return math.isfinite(away) and abs(math.remainder(away, self._lap)) <= self._tolerance

    def _lists_with(self, item: JoinedItem) -> list[list[JoinedItem]]:
        return [*(self._owed[name] for name in self._lacking(item)), *[self._on_the_belt] * (not item.is_decided)]

    def _index(self, item: JoinedItem) -> None:
        for items in self._lists_with(item):
            insort(items, item, key=_PLACE)

    def _unindex(self, item: JoinedItem) -> None:
        for items in self._lists_with(item):
            del items[bisect_left(items, _PLACE(item), key=_PLACE)]


def _distance(part: SensorPart, item: JoinedItem) -> float:
    """From the other sensors' parts. Infinite if there are none."""
    others = [each.travel for name, each in item.parts.items() if name != part.sensor]
    return part.travel - sum(others) / len(others) if others else math.inf
