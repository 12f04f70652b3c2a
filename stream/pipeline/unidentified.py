"""Parts without a key or a position. The order of the belt tells whether another sensor has identified their object.

Order is too weak to join readings by, so theirs are never used. It only decides whether the object is still owed a
decision, which is then the fallback.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import permutations

from msgspec.structs import replace

from beltwise.stream.pipeline.parts import JoinedItem, SensorState

_LONG_RUN = 16
"""Of parts without a shared item. Within it, a sensor that is a part short is late; beyond it, it has missed one."""


class UnidentifiedParts:
    """Each method yields the objects that no sensor has identified, as items without readings."""

    def __init__(self, sensors: Mapping[str, SensorState]) -> None:
        self._sensors = sensors

    def take(self, item: JoinedItem) -> Iterator[JoinedItem]:
        """An item of one such part. It need not wait if all the other sensors have failed on it too."""
        ((name, part),) = item.parts.items()
        self._sensors[name].unidentified[part.number] = item
        twins = self._twins(name, part.number, {})
        if len(twins) == len(self._sensors) - 1 and self._are_unidentified(twins):
            yield from self._resolve(name, part.number, {})

    def before(self, item: JoinedItem) -> Iterator[JoinedItem]:
        """The item is being decided, so the sensors have passed whatever lay before it."""
        numbers = {name: part.number for name, part in item.parts.items()}
        for name, number in numbers.items():
            sensor = self._sensors[name]
            while sensor.unidentified and (oldest := next(iter(sensor.unidentified))) < number:
                yield from self._resolve(name, oldest, numbers)
        for name, other in permutations(numbers, 2):
            self._sensors[name].last_shared[other] = numbers[other]

    def due(self, is_due: Callable[[JoinedItem], bool]) -> Iterator[JoinedItem]:
        for name, sensor in self._sensors.items():
            while sensor.unidentified and is_due(sensor.unidentified[oldest := next(iter(sensor.unidentified))]):
                yield from self._resolve(name, oldest, {})

    def _twins(self, name: str, number: int, limits: Mapping[str, int]) -> dict[str, int]:
        """The numbers of the other sensors' parts that lie as far behind the last item that they shared with it."""
        own, twins = self._sensors[name], {}
        for other, sensor in self._sensors.items():
            twin = own.last_shared.get(other, -1) + number - sensor.last_shared.get(name, -1)
            if other != name and twin < limits.get(other, sensor.sent):
                twins[other] = twin
        return twins

    def _are_unidentified(self, twins: Mapping[str, int]) -> bool:
        return all(number in self._sensors[name].unidentified for name, number in twins.items())

    def _resolve(self, name: str, number: int, limits: Mapping[str, int]) -> Iterator[JoinedItem]:
        twins = self._twins(name, number, limits)
        is_owed, parts = self._are_unidentified(twins), {}
        for each, own in (twins | {name: number}).items():
            sensor = self._sensors[each]
            if item := sensor.unidentified.pop(own, None):
                part = item.parts[each]
                parts[each] = replace(part, values=[math.nan] * len(part.values))
                sensor.decided = max(sensor.decided, own)
        shared = self._sensors[name].last_shared
        for other, sensor in self._sensors.items():
            if other != name and other not in twins and sensor.sent - shared.get(other, -1) > _LONG_RUN and not limits:
                sensor.last_shared[name] = sensor.last_shared.get(name, -1) + 1  # it has missed this object
        if is_owed:
            travel = next((part.travel for part in parts.values() if part.travel == part.travel), math.nan)
            yield JoinedItem(-1, 0.0, travel, parts, {})
