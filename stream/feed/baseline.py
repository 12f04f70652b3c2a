"""The baseline: a level for each channel, which follows the empty belt or the healthy machine."""

import math
from collections.abc import Callable

import numpy as np

from beltwise.configs.feed import Baseline, Level
from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import kernel

_LEVEL, _COUNT, _DEPARTURE, _HELD = range(4)
_RELEASE = 0.5
_FRAMES_A_RECENT_FRAME = 40


def recent_frames(frames: int) -> int:
    """How many frames are averaged to tell whether a channel is within reach of a level of so many `frames`."""
    return max(frames // _FRAMES_A_RECENT_FRAME, 1)


@kernel
def _subtract(x: Floats, columns: Ints, paces: Floats, presence: int, empty: float, state: Floats) -> None:
    """`paces` is (channels, 3): frames, recent frames and reach."""
    for frame in range(len(x)):
        follows = presence < 0 or x[frame, presence] <= empty
        for j in columns:
            own = state[j]
            if follows and math.isfinite(x[frame, j]):
                step = x[frame, j] - own[_LEVEL]
                if own[_COUNT]:
                    # Clipped, so that one wild reading cannot hold the level for long.
                    felt = min(max(step, -paces[j, 1] * paces[j, 2] * 2), paces[j, 1] * paces[j, 2] * 2)
                    own[_DEPARTURE] += (felt - own[_DEPARTURE]) / paces[j, 1]
                # Without hysteresis, noise would let the level creep up on a fault until it was absorbed.
                own[_HELD] = abs(own[_DEPARTURE]) > paces[j, 2] * (_RELEASE if own[_HELD] else 1.0)
                if not own[_HELD]:
                    own[_COUNT] = min(own[_COUNT] + 1, paces[j, 0])
                    own[_LEVEL] += step / own[_COUNT]
            x[frame, j] -= own[_LEVEL] if own[_COUNT] else np.nan


class Follower:
    """`column(name, setting)` finds a channel among the `channels` of a frame."""

    def __init__(self, settings: Baseline, channels: int, column: Callable[[str, str], int]) -> None:
        self._empty = settings.empty
        self._presence = -1 if settings.presence is None else column(settings.presence, "baseline.presence")
        followed = {column(name, "baseline.channels"): name for name in settings.channels or ()}
        self._columns = np.array(list(followed), np.int64)
        self._paces, self._start = np.zeros((channels, 3)), np.zeros((channels, 4))
        for at, name in followed.items():
            level = settings.levels.get(name) or Level(frames=settings.frames)
            self._paces[at] = level.frames, recent_frames(level.frames), level.reach or np.inf
            if level.start is not None:
                self._start[at] = level.start, level.frames, 0, 0

    def start(self) -> Floats:
        """(channels, 4): the level, how many frames it averages, how far off the recent ones lay, and if it is held."""
        return self._start.copy()

    def subtract(self, x: Floats, state: Floats) -> None:
        _subtract(x, self._columns, self._paces, self._presence, self._empty, state)
