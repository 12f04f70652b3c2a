"""What a join by key and one by position share: items gather parts until they have them all, or their time is up."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from beltwise.detectors.join import Join
from beltwise.stream.pipeline.odometer import ENDLESS_LAP
from beltwise.stream.pipeline.parts import REMEMBERED, DoubtfulPart, JoinedItem, JoinState, SensorPart

ABSENT_AFTER = 5
"""Items in a row without a sensor's part. Even one that misses a tenth does that once in 100,000 items."""
_STEPS_A_WAIT = 100
"""To which the time of the belt's progress is kept."""
_TROUBLES = {
    "parts_late": "a part came after its item was decided, and is left out; if that is usual, raise join.wait",
    "parts_repeated": "a second part came for one item, and is left out; "
    "if the sensor sends several frames for an item, give it a segmenter",
    "parts_without_key": "a part has no key, and is left out; send the item's key with each frame",
    "parts_without_position": "a part has no position, and is left out; send a number with each frame",
    "parts_damaged": "a part has lost frames or is too long, so its item is judged without it",
    "items_crowded_out": "too many items wait for their parts, so the oldest wait no more; raise join.max_items",
}
"""By the count: what is said the first time that it happens to a sensor."""


class SensorNews(NamedTuple):
    sensor: str
    reason: str
    message: str


class Gatherer(ABC):
    """Attributes: ready: Items to decide, and news for the operator, in order. The caller empties it."""

    def __init__(self, state: JoinState, join: Join, counts: Counter[str]) -> None:
        self.state, self.join, self.counts = state, join, counts
        self.ready: list[JoinedItem | SensorNews] = []
        self._rank = {name: at for at, name in enumerate(join.features)}
        self._lap = join.wrap or ENDLESS_LAP
        self._tolerance = join.tolerance or 0.0
        self._longest_wait = max(map(join.wait_for, join.sensors))

    @abstractmethod
    def take(self, part: SensorPart) -> None: ...

    @abstractmethod
    def settle(self, uptime: float | None = None) -> None:
        """Decide the items that need wait no more: by what the sensors have sent and, with an `uptime`, by the time."""

    @abstractmethod
    def _oldest(self) -> JoinedItem: ...

    @abstractmethod
    def _give_up(self, item: JoinedItem) -> None:
        """Its time is up."""

    @abstractmethod
    def _is_reading(self, sensor: str, item: JoinedItem) -> bool:
        """Whether the sensor's open part may be the item's."""

    @abstractmethod
    def _index(self, item: JoinedItem) -> None:
        """Let the parts that it lacks find it."""

    @abstractmethod
    def _unindex(self, item: JoinedItem) -> None: ...

    def tick(self, uptime: float) -> None:
        progress, heard = self.state.progress, self.state.heard
        if (travel := self.travel()) > (progress[-1][0] if progress else -math.inf):
            if len(progress) > 1 and heard - progress[-2][1] < self._longest_wait / _STEPS_A_WAIT:
                progress.pop()
            progress.append((travel, heard))
        while len(progress) > 1 and progress[1][1] < uptime - self._longest_wait:
            del progress[0]
        self.settle(uptime)

    def finish(self) -> None:
        while self.state.waiting:
            self._give_up(self._oldest())
        self._drop_doubtful(math.inf)

    def make_room(self) -> None:
        while len(self.state.waiting) > self.join.max_items:
            self.trouble("items_crowded_out", self.join.source)
            self._give_up(self._oldest())

    def travel(self, but: str | None = None) -> float:
        """How far the belt is known to have run."""
        sensors = (each for name, each in self.state.sensors.items() if name != but)
        known = (each.odometer.travel for each in sensors if each.is_aligned or not self.join.wrap)
        return max((travel for travel in known if travel == travel), default=-math.inf)

    def trouble(self, count: str, sensor: str) -> None:
        self.counts[count] += 1
        if (count, sensor) not in self.state.said:
            self.state.said.append((count, sensor))
            self.ready.append(SensorNews(sensor, count, _TROUBLES[count]))

    def _lacking(self, item: JoinedItem) -> list[str]:
        return [name for name in self._rank if name not in item.parts]

    def _is_overdue(self, item: JoinedItem, sensor: str, uptime: float) -> bool:
        since, offset = item.began, self.join.sensors[sensor].offset
        if item.travel == item.travel and all(self.join.sensors[name].offset < offset for name in item.parts):
            progress = self.state.progress
            at = bisect_left(progress, item.travel + offset + self._tolerance, key=itemgetter(0))
            if at == len(progress):  # the belt may have stopped with the item on its way
                return uptime >= max(since, self.state.heard) + self.join.standstill
            since = max(since, progress[at][1])
        return uptime >= since + self.join.wait_for(sensor) and not self._is_reading(sensor, item)

    def _align(self, part: SensorPart, travel: float) -> None:
        """Put the part, and its sensor from here on, in the lap that is nearest to this travel."""
        sensor = self.state.sensors[part.sensor]
        sensor.is_aligned |= part.travel == part.travel
        if math.isfinite(away := travel - part.travel) and (distance := self._lap * round(away / self._lap)):
            sensor.odometer.shift(distance)
            sensor.passed += distance
            part.travel += distance

    def _align_with_the_belt(self, part: SensorPart) -> None:
        self._align(part, self.travel(but=part.sensor) - self.join.sensors[part.sensor].offset)

    def _begin(self, part: SensorPart) -> JoinedItem:
        state = self.state
        numbers = {name: each.latest.number for name, each in state.sensors.items() if each.latest}
        item = state.waiting[state.next_serial] = JoinedItem(state.next_serial, part.arrived, part.travel, {}, numbers)
        state.next_serial += 1
        self._put(item, part)
        return item

    def _add(self, item: JoinedItem, part: SensorPart) -> None:
        self._unindex(item)
        self._put(item, part)
        if item.is_decided and len(item.parts) == len(self._rank):
            del self.state.incomplete[item.serial]

    def _put(self, item: JoinedItem, part: SensorPart) -> None:
        item.parts[part.sensor] = part
        travels = (item.parts[name].travel for name in self._rank if name in item.parts)
        item.travel = next((travel for travel in travels if travel == travel), math.nan)
        self._index(item)
        sensor = self.state.sensors[part.sensor]
        if not item.is_decided and item.serial > sensor.joined:
            if sensor.missed >= ABSENT_AFTER:
                self.ready.append(SensorNews(part.sensor, "back", "its parts come again"))
            sensor.joined, sensor.missed = item.serial, 0

    def _decide(self, item: JoinedItem) -> None:
        """One that is only an echo gets no decision."""
        state = self.state
        self._unindex(item)
        del state.waiting[item.serial]
        if len(item.parts) == 1 and (only := next(iter(item.parts.values()))).is_echo:
            self.trouble("parts_repeated", only.sensor)
            return
        self.ready.append(item)
        for name, sensor in state.sensors.items():
            if name in item.parts:
                sensor.decided = max(sensor.decided, item.parts[name].number)
            elif item.serial > sensor.joined:
                sensor.missed += 1
                if sensor.missed == ABSENT_AFTER:
                    self.counts["sensors_absent"] += 1
                    said = f"{ABSENT_AFTER} items in a row have had no part from it; check the sensor, and the join"
                    self.ready.append(SensorNews(name, "absent", said))
        if len(item.parts) < len(self._rank):
            state.incomplete[item.serial] = kept = replace(item, parts=dict(item.parts), is_decided=True, rival=None)
            self._index(kept)
            if len(state.incomplete) > REMEMBERED:
                self._unindex(state.incomplete.pop(next(iter(state.incomplete))))

    def _doubt(self, part: SensorPart, name: str, is_late: bool) -> None:
        """It takes the place of an earlier one of that name."""
        doubtful = self.state.sensors[part.sensor].doubtful
        if is_late:
            self.trouble("parts_late", part.sensor)
        if name in doubtful or len(doubtful) >= max(self.join.max_items, REMEMBERED):
            self._let_go(doubtful.pop(name if name in doubtful else next(iter(doubtful))))
        doubtful[name] = DoubtfulPart(replace(part), self.state.next_serial, self.travel(but=part.sensor), is_late)

    def _may_be_of(self, doubtful: DoubtfulPart, item: JoinedItem) -> bool:
        """A part from downstream cannot have come before its item."""
        is_upstream = all(self._rank[doubtful.part.sensor] < self._rank[name] for name in item.parts)
        return is_upstream or doubtful.next_serial > item.serial

    def _drop_doubtful(self, before: float) -> None:
        for doubtful in (each.doubtful for each in self.state.sensors.values()):
            while doubtful and doubtful[oldest := next(iter(doubtful))].part.arrived < before:
                self._let_go(doubtful.pop(oldest))

    def _let_go(self, doubtful: DoubtfulPart) -> None:
        if not doubtful.is_counted:
            self.trouble("parts_late", doubtful.part.sensor)
