"""The join by key. A key may come round again, so the order of the belt tells which use of it a part belongs to."""

import math
from collections import Counter

from beltwise.detectors.join import Join
from beltwise.detectors.names import name_of
from beltwise.stream.pipeline.gathering import ABSENT_AFTER, Gatherer
from beltwise.stream.pipeline.parts import REMEMBERED, JoinedItem, JoinState, SensorPart
from beltwise.stream.stamps import seconds_of

_LOOPS_KEPT = 15
_SHORT_LOOP = 6
"""With so few carriers, the one before may as well be one that comes round again."""
_PROOF_OF_ORDER = 16
"""After so many parts in order, an item that so many others have overtaken will not get its part."""


class KeyGatherer(Gatherer):
    def __init__(self, state: JoinState, join: Join, counts: Counter[str]) -> None:
        super().__init__(state, join, counts)
        self._by_key: dict[str, dict[int, JoinedItem]] = {}
        self._shortest_wait = min(map(join.wait_for, join.sensors))
        self._measure_the_loop()
        for item in (*state.incomplete.values(), *state.waiting.values()):
            self._index(item)

    def take(self, part: SensorPart) -> None:
        if part.travel == part.travel and not self.state.sensors[part.sensor].is_aligned:
            self._align_with_the_belt(part)
        if part.key is None:
            self._take_unidentified(part, "parts_without_key")
            return
        key, loop = part.name, self._loop
        self._number(part, key)
        if self._loop < loop == math.inf:  # keys do come round, so parts that seemed late may be new
            for doubtful in (each.doubtful for each in self.state.sensors.values()):
                for name in [name for name, each in doubtful.items() if not each.is_counted]:
                    if name in doubtful:
                        self._place(doubtful.pop(name).part, name)
        self._place(part, key)

    def _place(self, part: SensorPart, key: str) -> None:
        item, uses = None, []
        if known := self._by_key.get(key):
            uses = [each for _, each in sorted(known.items()) if part.sensor not in each.parts]
            item = next(filter(lambda each: self._is_next(each, part), uses), None)
        if item and item.is_decided:
            self._add(item, part)
            self._pair(item, part)
            self._doubt(part, key, is_late=True)
        elif item:
            if self._loop < math.inf and self._is_by_order_alone(item, part):
                self.trouble("parts_ambiguous", part.sensor)
            self._join(item, part)
        elif overtaken := [each for each in uses if self._is_overtaken(each, part)]:
            self.state.in_order = 0
            # When a line starts, the first sensor has missed the items beyond it, and their carriers come round.
            may_be_new = self._loop == math.inf and not self._rank[part.sensor]
            self._doubt(part, key, is_late=overtaken[-1].is_decided and not may_be_new)
        else:
            item = self._begin(part)
            self._take_doubtful(item, key)
        if item and len(item.parts) == len(self._rank) and item.serial in self.state.waiting:
            if item is self._oldest():
                self._decide(item)
            self.settle()  # what it has overtaken comes first
            if item.serial in self.state.waiting:
                self._decide(item)

    def settle(self, uptime: float | None = None) -> None:
        waiting, overdue = self.state.waiting, []
        allowed = (
            1 if self._loop < math.inf else _PROOF_OF_ORDER if self.state.in_order >= _PROOF_OF_ORDER else math.inf
        )
        while waiting and self._is_passed(oldest := self._oldest(), allowed):
            self._give_up(oldest)
        if uptime is None:
            return
        for item in waiting.values():
            if uptime < item.began + min(self._shortest_wait, self.join.standstill):
                break
            if all(self._is_overdue(item, name, uptime) for name in self._lacking(item)):
                overdue.append(item)
        for item in overdue:
            if item.serial in waiting:
                self._give_up(item)
        self._drop_doubtful(uptime - 2 * self._longest_wait)

    def ended_half_a_lap_apart(self) -> bool:
        return max(sensor.missed for sensor in self.state.sensors.values()) >= max(self._loop / 2, ABSENT_AFTER)

    def _is_passed(self, item: JoinedItem, allowed: float) -> bool:
        return all(self._behind(item, name) > allowed for name in self._rank if name not in item.parts)

    def _number(self, part: SensorPart, key: str) -> None:
        sensor = self.state.sensors[part.sensor]
        if (latest := sensor.latest) and latest.name == key and latest.number == sensor.sent - 1:
            part.is_echo = part.arrived - latest.arrived < self._longest_wait
        part.number = sensor.sent - part.is_echo
        sensor.sent = part.number + 1
        sensor.latest = part
        seconds = math.nan if part.time is None else seconds_of(part.time)
        number, then = sensor.keys.pop(key, (part.number, seconds))
        if part.number > number + 1:
            sensor.loops = [*sensor.loops[1 - _LOOPS_KEPT :], (part.number - number, seconds - then)]
            self._measure_the_loop()
        sensor.keys[key] = part.number, seconds
        if len(sensor.keys) > REMEMBERED:
            del sensor.keys[next(iter(sensor.keys))]

    def _measure_the_loop(self) -> None:
        """A sensor that has missed items counts too few, and too long. A key that comes again early may be misread."""
        loops = [each.loops for each in self.state.sensors.values() if len(each.loops) > 1]
        self._loop: float = max((_one_loop([parts for parts, _ in own]) for own in loops), default=math.inf)
        """How many items pass before a key comes again. Infinite while keys seem to be used once."""
        timed = [[seconds for _, seconds in own if seconds > 0] for own in loops]
        self._period = min((_one_loop(own) for own in timed if own), default=0.0)
        """And how many of the sensors' own seconds."""

    def _behind(self, item: JoinedItem, sensor: str) -> int:
        """By how many items the sensor is past this one. It is -1 for the next that it should see."""
        partners = self.state.sensors[sensor].partners
        return max([partners.get(name, -1) - part.number for name, part in item.parts.items()])

    def _strays(self, item: JoinedItem, part: SensorPart) -> int:
        """How many parts in a row the sensor has sent since the item began that have found no other."""
        joined = max(each.partners.get(part.sensor, -1) for each in self.state.sensors.values())
        return max(part.number - 1 - max(joined, item.numbers.get(part.sensor, -1)), 0)

    def _is_overtaken(self, item: JoinedItem, part: SensorPart) -> bool:
        behind = self._behind(item, part.sensor)
        return behind > 0 and behind + self._strays(item, part) < self._loop / 2

    def _is_next(self, item: JoinedItem, part: SensorPart) -> bool:
        """Whether the part belongs to this use of its key, if it belongs to no earlier one."""
        sensors, behind = self.state.sensors, self._behind(item, part.sensor)
        if behind > (self._loop > _SHORT_LOOP) or (part.is_echo and behind < -1):  # neighbours may change places
            return False
        if self._loop == math.inf:
            return True
        own = sensors[part.sensor]
        for name, other in item.parts.items():
            # After an outage of whole laps, only the sensors' times tell the laps apart.
            surprise = abs(seconds_of(part.time) - seconds_of(other.time) - own.lags.get(name, math.nan))
            if surprise < self._period / 2:
                continue
            if surprise > 0 and self._half_a_lap(item, other) <= surprise:
                return False
            # In a backlog, the key's next use is there already. It is likelier that the other sensor missed this one.
            skipped = other.number - max(own.partners.get(name, -1), sensors[name].decided) - 1
            if skipped > self._loop / 2 and not self._came_at_the_belts_pace(item, part):
                return False
            if self._strays(item, part) - max(skipped, 0) > self._loop / 2:
                return False
        return True

    def _is_by_order_alone(self, item: JoinedItem, part: SensorPart) -> bool:
        """Whether another sensor has run further ahead than the belt allows, and no times show the part's lap."""
        for name, other in item.parts.items():
            lead = self.state.sensors[name].sent - other.number
            usual = self._loop if self._rank[name] < self._rank[part.sensor] else self._loop / 2
            if lead > usual and (part.time is None or other.time is None):
                return part.arrived - item.began < self._longest_wait / 4
        return False

    def _came_at_the_belts_pace(self, item: JoinedItem, part: SensorPart) -> bool:
        """Whether the items before it have waited far longer than it has."""
        return not item.is_decided and item.began - self._oldest().began > max(
            part.arrived - item.began, self._longest_wait / 4
        )

    def _half_a_lap(self, item: JoinedItem, part: SensorPart) -> float:
        """The seconds from its part until half a loop of items had followed. A stop of the belt is among them."""
        for serial in range(item.serial + 1, self.state.next_serial):
            later = self.state.waiting.get(serial) or self.state.incomplete.get(serial)
            if later and (own := later.parts.get(part.sensor)) and own.number - part.number >= self._loop / 2:
                return seconds_of(own.time) - seconds_of(part.time)
        return math.inf

    def _join(self, item: JoinedItem, part: SensorPart) -> None:
        self.state.in_order = self.state.in_order + 1 if self._behind(item, part.sensor) <= 0 else 0
        if part.travel == part.travel:
            self._align(part, item.travel)
        self._add(item, part)
        self._pair(item, part)

    def _pair(self, item: JoinedItem, part: SensorPart) -> None:
        own = self.state.sensors[part.sensor].partners
        for name, other in item.parts.items():
            if other is not part:
                theirs = self.state.sensors[name].partners
                own[name] = max(own.get(name, -1), other.number)
                theirs[part.sensor] = max(theirs.get(part.sensor, -1), part.number)
                self._note_lag(part, other)

    def _take_doubtful(self, item: JoinedItem, key: str) -> None:
        for name in self._rank:
            if key not in (doubtful := self.state.sensors[name].doubtful) or name in item.parts:
                continue
            is_possible = self._loop == math.inf or self._behind(item, name) <= 0
            is_recent = item.began - doubtful[key].part.arrived <= self._longest_wait
            if is_recent and is_possible and self._may_be_of(doubtful[key], item):
                self._join(item, doubtful.pop(key).part)

    def _give_up(self, item: JoinedItem) -> None:
        parts = len(item.parts)
        self._take_doubtful(item, _key_of(item))
        self._decide(item)
        if len(item.parts) > parts and self._loop < math.inf:  # its sensor is back, so its later parts were not late
            for later in list(self.state.waiting.values()):
                self._take_doubtful(later, _key_of(later))
                if not self._lacking(later):
                    self._decide(later)

    def _oldest(self) -> JoinedItem:
        return next(iter(self.state.waiting.values()))

    def _is_reading(self, sensor: str, item: JoinedItem) -> bool:
        part = self.state.sensors[sensor].source.segmenter.item
        return bool(part and not part.decided and name_of(part.head.key) == _key_of(item))

    def _index(self, item: JoinedItem) -> None:
        if len(item.parts) < len(self._rank):
            self._by_key.setdefault(_key_of(item), {})[item.serial] = item

    def _unindex(self, item: JoinedItem) -> None:
        uses = self._by_key.get(key := _key_of(item), {})
        if uses.pop(item.serial, None) and not uses:
            del self._by_key[key]


def _one_loop(measured: list[float]) -> float:
    """The lower quartile, since a key that was not read comes again after two loops."""
    return sorted(measured)[len(measured) // 4]


def _key_of(item: JoinedItem) -> str:
    return next(iter(item.parts.values())).name
