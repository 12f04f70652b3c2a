"""What a join by key and one by position share: items gather parts until they have them all, or their time is up."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from beltwise.detectors.join import Join
from beltwise.stream.pipeline.odometer import ENDLESS_LAP
from beltwise.stream.pipeline.parts import REMEMBERED, DoubtfulPart, JoinedItem, JoinState, SensorPart
from beltwise.stream.pipeline.unidentified import UnidentifiedParts
from beltwise.stream.stamps import seconds_of

ABSENT_AFTER = 5
"""Items in a row without a sensor's part. Even one that misses a tenth does that once in 100,000 items."""
SMOOTHING = 1 / 32
"""The weight of the newest item in a sensor's running means."""
_MANY_ALONE = 0.4
"""Two sensors that each miss a tenth of the items stay far below this share."""
_STEPS_A_WAIT = 100
"""To which the time of the belt's progress is kept."""
_TROUBLES = {
    "parts_late": "a part came after its item was decided, and is left out; if that is usual, raise join.wait",
    "parts_repeated": "a second part came for one item, and is left out; "
    "if the sensor sends several frames for an item, give it a segmenter",
    "parts_without_key": "a part has no key, so its readings are left out; send the item's key with each frame",
    "parts_ambiguous": "a part came in a backlog of half a lap or more, so only their order has chosen its item; "
    "that is wrong if a sensor was away for as long, so send a time with each frame",
    "parts_without_position": "a part has no position, or the encoder was reset while its item was between the "
    "sensors, so its readings are left out; send a number with each frame, and set join.wrap if the encoder wraps",
    "parts_far_apart": "two parts were joined that lie further apart than half the way between two items, so they "
    "may be neighbours'; check the offsets, and lower join.tolerance",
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
        self._unidentified = UnidentifiedParts({name: state.sensors[name] for name in join.features})

    @abstractmethod
    def take(self, part: SensorPart) -> None: ...

    @abstractmethod
    def settle(self, uptime: float | None = None) -> None:
        """Decide the items that need wait no more: by what the sensors have sent and, with an `uptime`, by the time."""

    @abstractmethod
    def ended_half_a_lap_apart(self) -> bool:
        """After `finish`: whether the sensors are as they would be if one of them had been joined to the wrong lap."""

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
        self._fall_back(
            self._unidentified.due(
                lambda item: all(self._is_overdue(item, name, uptime) for name in self._lacking(item))
            )
        )

    def finish(self) -> None:
        while self.state.waiting:
            self._give_up(self._oldest())
        self._fall_back(self._unidentified.due(lambda _: True))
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

    def _note_condition(self, reason: str, sensor: str, level: float, message: Callable[[], str]) -> None:
        """It begins when `level` passes 1, and is over below a half."""
        if (reason, sensor) in self.state.said:
            if level < 0.5:
                self.state.said.remove((reason, sensor))
        elif level > 1:
            self.state.said.append((reason, sensor))
            self.ready.append(SensorNews(sensor, reason, message()))

    def _take_unidentified(self, part: SensorPart, count: str) -> None:
        sensor = self.state.sensors[part.sensor]
        self.trouble(count, part.sensor)
        part.number = sensor.sent
        sensor.sent += 1
        travel = part.travel if part.travel == part.travel else self.travel() - self.join.sensors[part.sensor].offset
        item = JoinedItem(-1, part.arrived, travel if math.isfinite(travel) else math.nan, {part.sensor: part}, {})
        self._fall_back(self._unidentified.take(item))
        if len(sensor.unidentified) > self.join.max_items:
            self.trouble("items_crowded_out", self.join.source)
            oldest = next(iter(sensor.unidentified.values()))
            self._fall_back(self._unidentified.due(lambda each: each is oldest))

    def _fall_back(self, items: Iterable[JoinedItem]) -> None:
        for item in items:
            self.counts["items_unidentified"] += 1
            self.ready.append(item)

    def _note_lag(self, part: SensorPart, other: SensorPart) -> None:
        if part.time is not None and not math.isnan(lag := seconds_of(part.time) - seconds_of(other.time)):
            self.state.sensors[part.sensor].lags[other.sensor] = lag
            self.state.sensors[other.sensor].lags[part.sensor] = -lag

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
        if part.travel == part.travel:
            placed = (item.parts[name].travel for name in self._rank if name in item.parts)
            item.travel = next(travel for travel in placed if travel == travel)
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
        self._fall_back(self._unidentified.before(item))
        self.ready.append(item)
        is_alone = len(item.parts) == 1
        for name, sensor in state.sensors.items():
            if name in item.parts:
                sensor.decided = max(sensor.decided, item.parts[name].number)
                sensor.alone += SMOOTHING * (is_alone - sensor.alone)
            elif item.serial > sensor.joined:
                sensor.missed += 1
                if sensor.missed == ABSENT_AFTER:
                    self.counts["sensors_absent"] += 1
                    said = f"{ABSENT_AFTER} items in a row have had no part from it; check the sensor, and the join"
                    self.ready.append(SensorNews(name, "absent", said))
        if is_alone or state.said:  # one sensor's parts are alone also when the other is absent
            second = sorted(sensor.alone for sensor in state.sensors.values())[-2]
            self._note_condition("unmatched", self.join.source, second / _MANY_ALONE, self._of_unmatched_parts)
        if len(item.parts) < len(self._rank):
            state.incomplete[item.serial] = kept = replace(item, parts=dict(item.parts), is_decided=True, rival=None)
            self._index(kept)
            if len(state.incomplete) > REMEMBERED:
                self._unindex(state.incomplete.pop(next(iter(state.incomplete))))

    def _of_unmatched_parts(self) -> str:
        check = "that the sensors spell the keys alike" if self.join.by == "key" else "the offsets, and the belt's slip"
        return f"many parts find no other, so objects may get two decisions, or another's part; check {check}"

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
