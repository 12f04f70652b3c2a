"""The conditions that each item meets, as the scenario's changes take effect."""

from collections.abc import Callable
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.settings import Settings
from beltwise.simulators.scenario import Scenario
from beltwise.simulators.settings import Conditions, SensorChannel, Station


class Timeline:
    """Every method gives one row for each of the item `numbers`."""

    def __init__(self, scenario: Scenario, numbers: Ints) -> None:
        self.numbers = numbers
        self._scenario = scenario
        self._progress = [
            (change, np.interp(numbers, (change.at, change.at + change.over), (0, 1), left=0))
            for change in sorted(scenario.changes, key=lambda change: change.at)
            if change.at <= numbers[-1]
        ]

    def mix(self) -> Floats:
        """(items, classes), each row adding up to 1."""

        def shares(conditions: Conditions) -> Floats:
            total = sum(conditions.mix.values())
            return np.array([conditions.mix.get(name, 0) / total for name in self._scenario.classes])

        return self._follow(shares, is_set=lambda change: bool(change.mix))

    def stations(self) -> list[tuple[Station, list[int]]]:
        """Each with the columns of its features."""
        features = self._scenario.features
        return [(each, list(map(features.index, each.features))) for each in self._scenario.stations.values()]

    def belt(self, setting: str) -> Floats:
        return self._follow_setting(lambda conditions: conditions.belt, setting)

    def sensor(self, setting: str) -> Floats:
        """(items, channels)"""
        perfect = SensorChannel()

        def column(name: str) -> Floats:
            return self._follow_setting(lambda conditions: conditions.sensor.get(name, perfect), setting)

        return np.column_stack([column(name) for name in self._scenario.channels])

    def lost_frames(self) -> Floats:
        return self._follow_setting(lambda conditions: conditions, "lost_frames")

    def _follow_setting(self, table: Callable[[Conditions], Settings], setting: str) -> Floats:
        return self._follow(
            lambda conditions: getattr(table(conditions), setting),
            is_set=lambda change: setting in table(change).model_fields_set,
        )

    def _follow(self, value_in: Callable[[Conditions], Any], is_set: Callable[[Conditions], bool]) -> Floats:
        start = np.asarray(value_in(self._scenario), dtype=np.float64)
        values = np.full((len(self.numbers), *start.shape), start)
        for change, progress in self._progress:
            if is_set(change):
                # This form lands exactly on both ends of the ramp, which `a + p * (b - a)` does not.
                values = (values.T * (1 - progress)).T + np.multiply.outer(progress, value_in(change))
        return values
