"""The health of the channels by which a segmenter finds items. When they fail, no item is left to check."""

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import bare_kernel, inlined
from beltwise.detectors.rows import sealed

_HEALTH_NAMES = ("healthy", "silent", "stuck")
_HEALTHY, _SILENT, _STUCK = range(3)
_HEALTH, _BLANKS, _REPEATS, _SEEN, _RESTED, _READINGS = range(6)
"""The state. Blanks and repeats are those in a row. The last readings come last."""
_FAILED_FRAMES = 100
_REST_FRAMES, _MOST_AT_REST, _LEAST_SEEN = 5, 0.02, 500
"""A light barrier, or a scale that shows exactly 0, rests whenever the belt is empty. So only a channel that has been
seen for long, and has hardly ever kept a value beyond five frames, can be stuck."""


@inlined
def _is_idle(state: Floats, idle_frames: Floats) -> bool:
    for idle in range(len(idle_frames)):
        equal = 0
        for at in range(idle_frames.shape[1]):
            equal += idle_frames[idle, at] == state[_READINGS + at]
        if equal == idle_frames.shape[1]:
            return True
    return False


@bare_kernel
def _follow(frames: Floats, start: int, columns: Ints, counts_blanks: bool, idle_frames: Floats, state: Floats) -> int:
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
        elif not is_blank and not _is_idle(state, idle_frames):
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

    @property
    def health(self) -> str:
        return _HEALTH_NAMES[int(self.state[_HEALTH])]

    def changes(self, frames: Floats, columns: Ints, counts_blanks: bool, idle_frames: Floats) -> list[str]:
        """Take the frames, and return each health that they lead to. A rest at one of the `idle_frames` is no fault."""
        if len(self.state) != _READINGS + len(columns):
            self.state = np.append(self.state[:_READINGS], np.full(len(columns), np.nan))
        healths, row = [], 0
        while row := _follow(sealed(frames), row, columns, counts_blanks, idle_frames, self.state):
            healths.append(self.health)
        return healths
