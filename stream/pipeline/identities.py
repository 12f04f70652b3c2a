"""How a part says which object it is of: by its key or by its position. Either may come round again, after a lap."""

import math
from abc import ABC, abstractmethod

from beltwise.detectors.join import Join
from beltwise.detectors.names import name_of
from beltwise.stream.pipeline.links import LOOK_AROUND, Link
from beltwise.stream.pipeline.odometer import ENDLESS_LAP, position_of
from beltwise.stream.pipeline.parts import ARRIVAL, REMEMBERED, JoinedItem, Part, SensorState

_LOOPS_KEPT = 7
"""Keys come round if most of so many did. Misread keys do not, in such numbers."""


class Identity(ABC):
    """Attributes: owed: For each sensor, the items that lack its part, by name, oldest first."""

    unread: str
    """The count of parts that have none."""

    def __init__(self, join: Join, sensors: list[SensorState], sequences: list[dict[int, JoinedItem]]) -> None:
        self._sensors, self._sequences = sensors, sequences
        self.owed: list[dict[str | int | None, list[JoinedItem]]] = [{} for _ in sensors]

    @abstractmethod
    def identify(self, part: Part, sensor: SensorState) -> bool:
        """Give the sensor's next part its name, if it has one. Returns False if it just repeats the last."""

    @abstractmethod
    def candidates(self, part: Part) -> list[JoinedItem] | None:
        """The items of any lap that lack such a part, oldest first."""

    @abstractmethod
    def distance(self, part: Part, other: Part) -> float:
        """Between what the two say. Infinite if they disagree."""

    @abstractmethod
    def laps(self, earlier: Part, later: Part) -> float:
        """From one of a sensor's parts to another. 0 if nothing comes round."""

    @abstractmethod
    def lead(self, link: Link, part: Part, other: Part) -> float:
        """By how many laps the part comes too late to be of the other's object, by what that one's sensor has sent."""

    @abstractmethod
    def patience(self, link: Link) -> float:
        """For how many more pairs an item waits, once a sensor has gone past it."""

    def is_duplicate(self, part: Part) -> bool:
        return False


class Keys(Identity):
    unread = "parts_without_key"

    def __init__(self, join: Join, sensors: list[SensorState], sequences: list[dict[int, JoinedItem]]) -> None:
        super().__init__(join, sensors, sequences)
        self._longest_wait = max(map(join.wait_for, join.sensors))
        self._measure_the_loop()

    def identify(self, part: Part, sensor: SensorState) -> bool:
        if (key := part.key) is None:
            return True
        part.name = name = key if type(key) is str else str(key) if type(key) is int else name_of(key)
        keys = sensor.keys
        before = keys.pop(name, None)
        keys[name] = part.number
        if before is not None:
            self._note_reuse(part, sensor, part.number - before)
        elif len(keys) > 2 * REMEMBERED:
            sensor.keys = dict(list(keys.items())[REMEMBERED:])
        elif sensor.loops:
            self._note_loop(sensor, math.inf)
        return True

    def candidates(self, part: Part) -> list[JoinedItem] | None:
        return self.owed[part.sensor].get(part.name)

    def distance(self, part: Part, other: Part) -> float:
        return 0.0 if part.name == other.name else math.inf

    def laps(self, earlier: Part, later: Part) -> float:
        return (later.number - earlier.number) / self._loop

    def lead(self, link: Link, part: Part, other: Part) -> float:
        usual = link.state.lead if other.sensor < part.sensor else -link.state.lead
        return (self._sensors[other.sensor].sent - 1 - other.number - usual) / self._loop

    def patience(self, link: Link) -> float:
        return min(LOOK_AROUND if link.is_orderly else math.inf, self._loop / 4)

    def is_duplicate(self, part: Part) -> bool:
        return part.to_duplicate < self._loop / 2

    def _note_reuse(self, part: Part, sensor: SensorState, parts: int) -> None:
        earlier = self._sequences[part.sensor].get(part.number - parts)
        if earlier and earlier.decided == math.inf and (own := earlier.parts[part.sensor]):
            part.to_duplicate = parts
            own.to_duplicate = min(own.to_duplicate, parts)
        elif self._loop == math.inf:
            part.to_duplicate = parts
        if parts > 1:
            self._note_loop(sensor, parts)
        elif sensor.latest:
            part.is_echo = part.marks[ARRIVAL] - sensor.latest.marks[ARRIVAL] < self._longest_wait

    def _note_loop(self, sensor: SensorState, parts: float) -> None:
        loops = [*(sensor.loops or [math.inf] * _LOOPS_KEPT)[1:], parts]
        sensor.loops = loops if min(loops) < math.inf else []
        self._measure_the_loop()

    def _measure_the_loop(self) -> None:
        """A key that a sensor missed comes again after two loops, so the shortest is the likeliest."""
        medians = [sorted(each.loops)[_LOOPS_KEPT // 2] for each in self._sensors if each.loops]
        self._loop = min(medians, default=math.inf)
        """How many items pass before a key comes again."""


class Positions(Identity):
    """A part's name is the number of its stretch of the lap. Each is at least twice the tolerance long."""

    unread = "parts_without_position"

    def __init__(self, join: Join, sensors: list[SensorState], sequences: list[dict[int, JoinedItem]]) -> None:
        super().__init__(join, sensors, sequences)
        assert join.tolerance
        self._tolerance, self._wrap, self._lap = join.tolerance, join.wrap, join.wrap or ENDLESS_LAP
        self._stretch = self._lap / max(self._lap // (2 * join.tolerance), 1)
        self._offsets = [join.sensors[name].offset for name in join.features]

    def identify(self, part: Part, sensor: SensorState) -> bool:
        is_cut_off, part.is_echo = part.is_echo, False
        if part.travel != part.travel or self._straddles_a_reset(part, sensor):
            part.travel, part.marks = math.nan, (math.nan, *part.marks[1:])
            return True
        part.name = int(part.travel % self._lap // self._stretch)
        step = part.travel - sensor.latest.travel if sensor.latest else math.nan
        return not (step == 0 or (is_cut_off and sensor.latest and 0 < step <= sensor.latest.length + self._tolerance))

    def candidates(self, part: Part) -> list[JoinedItem] | None:
        owed, tolerance = self.owed[part.sensor], self._tolerance
        low = int((part.travel - tolerance) % self._lap // self._stretch)
        high = int((part.travel + tolerance) % self._lap // self._stretch)
        found = owed.get(low)
        if high != low and (more := owed.get(high)):
            found = sorted(found + more, key=lambda item: item.serial) if found else more
        return found and [item for item in found if self.distance(part, item.first) < math.inf]

    def distance(self, part: Part, other: Part) -> float:
        """The tolerance is around the offsets as set. What is nearest goes by the offsets as seen."""
        away, sensors = math.remainder(part.travel - other.travel, self._lap), self._sensors
        if not abs(away) <= self._tolerance:
            return math.inf
        return abs(away - sensors[part.sensor].slip + sensors[other.sensor].slip)

    def laps(self, earlier: Part, later: Part) -> float:
        return (later.travel - earlier.travel) / self._lap

    def lead(self, link: Link, part: Part, other: Part) -> float:
        return (self._sensors[other.sensor].odometer.travel - other.travel - self._offsets[part.sensor]) / self._lap

    def patience(self, link: Link) -> float:
        return 0

    def _straddles_a_reset(self, part: Part, sensor: SensorState) -> bool:
        """Whether the encoder was set to 0 after its item had passed the first sensor."""
        way = self._offsets[part.sensor] - self._offsets[0]
        position = position_of(part.position)
        if not (0 <= position < way and part.travel + self._offsets[part.sensor] - position > self._lap / 2):
            return False
        if not self._wrap:
            return True
        # Unlike a wrap, a reset leaps over the items that were on their way to this sensor.
        newest_first = reversed(self._sensors[0].waiting.values())
        before = next((item for item in newest_first if item.first.travel < part.travel + self._tolerance), None)
        if not (before and sensor.latest) or sensor.latest.travel >= before.first.travel - self._tolerance:
            return False
        return before.first.travel < part.travel - way
