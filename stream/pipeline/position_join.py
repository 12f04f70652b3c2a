"""The join by position: each part goes to the nearest item, and items are decided in the order of the belt."""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable
from itertools import combinations
from operator import attrgetter
from typing import Any

from beltwise.detectors.join import Join
from beltwise.stream.pipeline.gathering import SMOOTHING, Gatherer
from beltwise.stream.pipeline.odometer import position_of
from beltwise.stream.pipeline.parts import JoinedItem, JoinState, SensorPart
from beltwise.stream.stamps import seconds_of

_SPACINGS_KEPT = 64
_PLACE: Callable[[JoinedItem], Any] = attrgetter("travel", "serial")
_TRAVEL: Callable[[JoinedItem], float] = attrgetter("travel")


class PositionGatherer(Gatherer):
    def __init__(self, state: JoinState, join: Join, counts: Counter[str]) -> None:
        super().__init__(state, join, counts)
        self._first = next(iter(join.features))
        self._on_the_belt: list[JoinedItem] = []
        self._owed: dict[str, list[JoinedItem]] = {name: [] for name in join.sensors}
        """The items that lack each sensor's part, decided or not. All these lists are in the order of the belt."""
        for item in (*state.incomplete.values(), *state.waiting.values()):
            self._index(item)

    def take(self, part: SensorPart) -> None:
        sensor, spacings = self.state.sensors[part.sensor], self.state.spacings
        if part.travel == part.travel:
            self._find_lap(part)
        if math.isnan(part.travel) or self._straddles_a_reset(part):
            part.travel = math.nan
            self._take_unidentified(part, "parts_without_position")
            return
        if latest := sensor.latest:
            spacing = part.travel - latest.travel
            if spacing == 0 or (part.is_echo and 0 < spacing <= latest.length + self._tolerance):
                self.trouble("parts_repeated", part.sensor)
                return
            spacings.append(abs(spacing))
            del spacings[:-_SPACINGS_KEPT]
        part.is_echo = False
        part.number = sensor.sent
        sensor.sent += 1
        sensor.latest, sensor.passed = part, part.travel
        self._place(part)
        self.settle()

    def settle(self, uptime: float | None = None) -> None:
        while self._on_the_belt:
            item = self._on_the_belt[0]
            awaited = [name for name in self._rank if name not in item.parts and not self._has_passed(name, item)]
            if item.rival and self.state.sensors[item.rival[0]].passed < item.rival[1]:
                awaited.append(item.rival[0])
            if not awaited:
                self._decide(item)
            elif uptime is not None and all(self._is_overdue(item, name, uptime) for name in awaited):
                self._give_up(item)
            else:
                return

    def _straddles_a_reset(self, part: SensorPart) -> bool:
        """Whether the encoder was set to 0 after its item had passed the first sensor."""
        sensor, owed = self.state.sensors[part.sensor], self._owed[part.sensor]
        way = self.join.sensors[part.sensor].offset - self.join.sensors[self._first].offset
        if not (sensor.odometer.has_started_over and 0 <= position_of(part.position) < way):
            return False
        if not self.join.wrap:
            return True
        # Unlike a wrap, a reset leaps over the items that were on their way to this sensor.
        at = bisect_left(owed, part.travel + self._tolerance, key=_TRAVEL)
        return bool(at and sensor.latest and sensor.latest.travel < owed[at - 1].travel < part.travel - way)

    def ended_half_a_lap_apart(self) -> bool:
        ends = [sensor.latest.travel for sensor in self.state.sensors.values() if sensor.latest]
        return bool(ends) and max(ends) - min(ends) >= self._lap / 2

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
        elif (at := bisect_left(owed, part.travel - self._tolerance, key=_TRAVEL)) < len(owed):
            self._align(part, self._likeliest(part, owed, at).travel)
        elif self.travel(but=part.sensor) - self.join.sensors[part.sensor].offset > part.travel:
            self._align_with_the_belt(part)

    def _likeliest(self, part: SensorPart, owed: list[JoinedItem], first: int) -> JoinedItem:
        """An item in the part's lap. Where its sensor owes parts for half a lap, it may be behind or have been away."""
        if not self.join.wrap or owed[-1].travel - owed[first].travel < self._lap / 2:
            return owed[first]
        lags, seconds = self.state.sensors[part.sensor].lags, seconds_of(part.time)

        def surprise(item: JoinedItem) -> float:
            name, other = next(iter(item.parts.items()))
            return seconds_of(other.time) + lags.get(name, math.nan) - seconds

        if math.isnan(surprise(owed[first])):
            if part.time is None and owed[-1].began - owed[first].began < self._longest_wait / 4:
                self.trouble("parts_ambiguous", part.sensor)
            return owed[first]
        at = bisect_left(owed, 0.0, first, key=surprise)
        return min(owed[max(at - 1, first) : at + 1], key=lambda item: abs(surprise(item)))

    def _decide(self, item: JoinedItem) -> None:
        if item.rival:
            self.trouble("parts_far_apart", item.rival[0])
        super()._decide(item)
        for part, other in combinations(item.parts.values(), 2):
            self._note_lag(part, other)
        if first := item.parts.get(self._first):
            for part in item.parts.values():
                if part is not first:
                    self._note_slip(part.sensor, part.travel - first.travel)

    def _note_slip(self, name: str, distance: float) -> None:
        """It is told while the parts still join, at half the tolerance."""
        sensor, offset = self.state.sensors[name], self.join.sensors[name].offset
        sensor.slip += SMOOTHING * (distance - sensor.slip)
        self._note_condition(
            "slip",
            name,
            2 * abs(sensor.slip) / self._tolerance,
            lambda: (
                f"it sees the items at an offset of about {offset + sensor.slip:.6g}, not {offset:g}, and beyond the "
                "tolerance they no longer join; check the belt's slip, or set that offset"
            ),
        )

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
        at = bisect_left(owed, part.travel, key=_TRAVEL)
        return at < len(owed) and owed[at].is_decided and owed[-1].travel - part.travel > self._lap / 2

    def _take_as_late(self, part: SensorPart) -> None:
        if self.join.wrap:
            self._doubt(part, str(part.number), is_late=True)
        else:
            self.trouble("parts_late", part.sensor)

    def _around(self, items: list[JoinedItem], travel: float) -> list[JoinedItem]:
        reach = 3 * self._tolerance
        return items[bisect_left(items, travel - reach, key=_TRAVEL) : bisect_left(items, travel + reach, key=_TRAVEL)]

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
        owed = [items for name, items in self._owed.items() if name not in item.parts]
        return owed if item.is_decided else [*owed, self._on_the_belt]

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
