"""How long frames waited before the line stored them. Its deadline omits that, unless it counts from their times."""

import math
from collections import deque
from dataclasses import dataclass

_NEGLIGIBLE = 0.02
"""Seconds. A batch takes less on a sound line."""
_BATCHES_KEPT = 10_000


@dataclass
class _Batch:
    came: float
    """The earliest time at which one of its frames can have come."""
    sent: float
    stored: float = math.inf


class Delays:
    def __init__(self) -> None:
        self._batches: deque[_Batch] = deque(maxlen=_BATCHES_KEPT)

    def note_sent(self, came: float, now: float) -> None:
        self._batches.append(_Batch(came, now))

    def note_stored(self, now: float) -> None:
        self._batches[-1].stored = now
        if now - self._batches[-1].came < _NEGLIGIBLE:
            self._batches.pop()

    def before(self, decided: float, time: float) -> float:
        """For how many seconds a decision's frame waited. Its `time` counts if the frame can have come then."""
        for batch in reversed(self._batches):
            if batch.stored < decided:
                break
            if batch.sent <= decided:
                return decided - (time if batch.came <= time <= batch.sent else batch.came)
        return 0.0
