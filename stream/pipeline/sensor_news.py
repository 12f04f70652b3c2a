"""What a join tells the operator: each kind of trouble once, and when a sensor is absent, slips or finds no other."""

from collections import Counter
from typing import NamedTuple

from beltwise.detectors.join import Join
from beltwise.stream.pipeline.parts import JoinedItem, JoinState, Part

ABSENT_AFTER = 5
"""Items in a row without a sensor's part. Even one that misses a tenth does that once in 100,000 items."""
SMOOTHING = 1 / 32
"""The weight of the newest item in a running mean."""
_MANY_ALONE = 0.4
"""Two sensors that each miss a tenth of the items stay far below this share."""
_TROUBLES = {
    "items_doubtful": "the parts of an item do not line up with the other sensors', so it gets the fallback; "
    "if that is usual, check for misread keys, the offsets and the belt's slip",
    "items_unidentified": "no sensor has identified an item, so it gets the fallback",
    "items_crowded_out": "too many items wait for their parts, so the oldest wait no more; raise join.max_items",
    "parts_late": "a part came after its item was decided, and is left out; if that is usual, raise join.wait",
    "parts_repeated": "a second part came for one item, and is left out; "
    "if the sensor sends several frames for an item, give it a segmenter",
    "parts_without_key": "a part has no key, so its readings are left out; send the item's key with each frame",
    "parts_ambiguous": "it is half a lap or more behind another sensor and has not caught up, so its parts may be of "
    "a later lap, and their items get the fallback; send a time with each frame",
    "parts_without_position": "a part has no position, or the encoder was reset while its item was between the "
    "sensors, so its readings are left out; send a number with each frame, and set join.wrap if the encoder wraps",
    "parts_damaged": "a part has lost frames or is too long, so its item is judged without it",
}
"""By the count: what is said the first time that it happens to a sensor."""


class SensorNews(NamedTuple):
    sensor: str
    reason: str
    message: str


class Reporter:
    """Attributes: ready: Items to decide, and news for the operator, in order. The caller empties it."""

    def __init__(self, state: JoinState, join: Join, counts: Counter[str]) -> None:
        self._said, self._join, self._counts = state.said, join, counts
        self._names = list(join.features)
        self._sensors = [state.sensors[name] for name in self._names]
        self._tolerance = join.tolerance if join.by == "position" else None
        self._unmatched = "unmatched", join.source
        self.ready: list[JoinedItem | SensorNews] = []

    def trouble(self, count: str, sensor: int | None = None) -> None:
        self._counts[count] += 1
        name = self._join.source if sensor is None else self._names[sensor]
        if (count, name) not in self._said:
            self._said.append((count, name))
            self.ready.append(SensorNews(name, count, _TROUBLES[count]))

    def note_return(self, sensor: int) -> None:
        if self._sensors[sensor].missed >= ABSENT_AFTER:
            self.ready.append(SensorNews(self._names[sensor], "back", "its parts come again"))
        self._sensors[sensor].missed = 0

    def hand_over(self, item: JoinedItem) -> None:
        """It is to be decided."""
        self.ready.append(item)
        is_alone = item.lacking == len(item.parts) - 1
        for at, part in enumerate(item.parts):
            sensor = self._sensors[at]
            if part:
                sensor.alone += SMOOTHING * (is_alone - sensor.alone)
                if at and self._tolerance and (first := item.parts[0]):
                    self._note_slip(part, part.travel - first.travel, self._tolerance)
            elif item.serial > sensor.joined:
                sensor.missed += 1
                if sensor.missed == ABSENT_AFTER:
                    self._counts["sensors_absent"] += 1
                    said = f"{ABSENT_AFTER} items in a row have had no part from it; check the sensor, and the join"
                    self.ready.append(SensorNews(self._names[at], "absent", said))
        if is_alone or self._unmatched in self._said:
            self._note_unmatched()

    def _note_unmatched(self) -> None:
        """One sensor's parts are alone also when the other is absent, so it takes two."""
        second = sorted([sensor.alone for sensor in self._sensors])[-2]
        if self._begins("unmatched", self._join.source, second / _MANY_ALONE):
            check = "the offsets, and the belt's slip" if self._tolerance else "that the sensors spell the keys alike"
            said = f"many parts find no other, so their items get the fallback; check {check}"
            self.ready.append(SensorNews(self._join.source, "unmatched", said))

    def _note_slip(self, part: Part, distance: float, tolerance: float) -> None:
        """It is told while the parts still join, at half the tolerance."""
        name, sensor = self._names[part.sensor], self._sensors[part.sensor]
        if abs(distance) <= tolerance:  # not so while the sensors count different laps
            sensor.slip += SMOOTHING * (distance - sensor.slip)
        if self._begins("slip", name, 2 * abs(sensor.slip) / tolerance):
            offset = self._join.sensors[name].offset
            said = (
                f"it sees the items at an offset of about {offset + sensor.slip:.6g}, not {offset:g}, and beyond the "
                "tolerance they no longer join; check the belt's slip, or set that offset"
            )
            self.ready.append(SensorNews(name, "slip", said))

    def _begins(self, reason: str, sensor: str, level: float) -> bool:
        """A condition begins when `level` passes 1, and is over below a half."""
        if (reason, sensor) in self._said:
            if level < 0.5:
                self._said.remove((reason, sensor))
            return False
        if level > 1:
            self._said.append((reason, sensor))
        return level > 1
