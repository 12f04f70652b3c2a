"""Drift alarms, by river's Page-Hinkley test."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct, field

if TYPE_CHECKING:
    from river.drift import PageHinkley

_LONGEST_HISTORY, _HISTORY_KEPT = 512, 64
_ANSCOMBE = 3 / 8


class RateAlarm(Struct, dict=True):
    """Watches counts in equal windows. River's detector cannot be stored, so it is rebuilt from their history."""

    history: list[float] = field(default_factory=list)

    def _start_from(self, history: list[float]) -> None:
        self.history = history
        self.__dict__.pop("_detector", None)

    @cached_property
    def _detector(self) -> "PageHinkley":
        from river.drift import PageHinkley

        detector = PageHinkley(min_instances=3, delta=1.0, threshold=8.0)
        for value in self.history:
            detector.update(value)
        return detector

    def rings(self, count: float) -> float | None:
        """If this count shows a change, the usual count before it."""
        if len(self.history) == _LONGEST_HISTORY:
            self._start_from(self.history[-_HISTORY_KEPT:])
        detector = self._detector
        # The square root gives a count of rare events a variance of one, whatever their rate.
        self.history.append(2 * math.sqrt(count + _ANSCOMBE))
        detector.update(self.history[-1])
        if not detector.drift_detected:
            return None
        earlier = self.history[: len(self.history) // 2]
        self._start_from([])
        return sum(max((value / 2) ** 2 - _ANSCOMBE, 0) for value in earlier) / len(earlier)
