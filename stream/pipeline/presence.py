"""The health of the channels by which a segmenter finds items. When they fail, no item is left to check."""

from typing import Self

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import bare_kernel
from beltwise.detectors.model import HMM

_HEALTH_NAMES = ("healthy", "silent", "stuck")
_HEALTHY, _SILENT, _STUCK = range(3)
_HEALTH, _BLANKS, _REPEATS, _SEEN, _RESTED, _READINGS = range(6)
"""The state. Blanks and repeats are those in a row. The last readings come last."""
_FAILED_FRAMES = 100
_REST_FRAMES, _MOST_AT_REST, _LEAST_SEEN = 5, 0.02, 500
"""A light barrier, or a scale that shows exactly 0, rests whenever the belt is empty. So only a channel that has been
seen for long, and has hardly ever kept a value beyond five frames, can be stuck."""
_CONSTANT = 1e-12
"""A variance, as a share of the largest among an HMM's states."""


@bare_kernel
def _follow(frames: Floats, start: int, columns: Ints, counts_blanks: bool, state: Floats) -> int:
    """Take frames from `start` until one changes the health. Returns the row after it, or 0 if none does."""
    for row in range(start, len(frames)):
        is_blank, has_moved = True, False
        for at in range(len(columns)):
            reading = frames[row, columns[at]]
            if reading == reading:
                is_blank = False
                has_moved |= reading != state[_READINGS + at]
                state[_READINGS + at] = reading
        state[_BLANKS] = (state[_BLANKS] + 1) * (is_blank and counts_blanks)
        if has_moved:
            if state[_HEALTH] != _STUCK:
                state[_SEEN] += state[_REPEATS] + 1
                state[_RESTED] += max(state[_REPEATS] + 1 - _REST_FRAMES, 0)
            state[_REPEATS] = 0
        elif not is_blank:
            state[_REPEATS] += 1
        never_rests = state[_SEEN] >= _LEAST_SEEN and state[_RESTED] < _MOST_AT_REST * state[_SEEN]
        health = _STUCK if never_rests and state[_REPEATS] >= _FAILED_FRAMES else _HEALTHY
        health = _SILENT if state[_BLANKS] >= _FAILED_FRAMES else health
        if health != state[_HEALTH]:
            state[_HEALTH] = health
            return row + 1
    return 0


class PresenceHealth(Struct):
    """Of one source. Several channels fail only together."""

    state: Floats = field(default_factory=lambda: np.zeros(_READINGS))

    @classmethod
    def under(cls, hmm: HMM | None) -> Self:
        """If one of its states was constant in training, as a machine is that is off, no rest is a fault."""
        health = cls()
        if hmm and hmm.emissions.members:
            statistics = hmm.emissions.primary.statistics
            is_seen = statistics.counts > _REST_FRAMES
            variances = statistics.squares[is_seen] / statistics.counts[is_seen, None]
            if (variances <= _CONSTANT * variances.max(axis=0, initial=0.0)).all(axis=1).any():
                health.state[_RESTED] = np.inf
        return health

    @property
    def health(self) -> str:
        return _HEALTH_NAMES[int(self.state[_HEALTH])]

    def changes(self, frames: Floats, columns: Ints, counts_blanks: bool) -> list[str]:
        """Take the frames, which are sealed. Returns each health that they lead to."""
        if len(self.state) != _READINGS + len(columns):
            self.state = np.append(self.state[:_READINGS], np.full(len(columns), np.nan))
        healths, row = [], 0
        while row := _follow(frames, row, columns, counts_blanks, self.state):
            healths.append(self.health)
        return healths
