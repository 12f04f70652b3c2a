"""The baseline: a level for each channel, which follows the empty belt or the healthy machine."""

import math
from collections.abc import Callable

import numpy as np

from beltwise.configs.feed import Baseline, Level
from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import inlined, kernel

_LEVEL, _COUNT, _DEPARTURE, _HELD, _FORMER = range(5)
_FRAMES, _RECENT, _REACH, _ACCEPT_FRAMES, _DEAD_BAND = range(5)
_RELEASE = 0.5
_FRAMES_A_RECENT_FRAME = 40


@inlined
def _holds(own: Floats, reach: float, accept_frames: float) -> bool:
    """Whether the level stands still. It may jump instead, to accept a step or to take that back."""
    away = abs(own[_DEPARTURE]) / reach
    # Without hysteresis, noise would let the level creep up on a fault until it was absorbed.
    if away <= (_RELEASE if own[_HELD] else 1.0):
        return False
    if own[_HELD] >= accept_frames * away**2:  # by now, mere wandering could have gone as far
        own[_FORMER], level = own[_LEVEL], own[_LEVEL] + own[_DEPARTURE]
    elif abs(own[_LEVEL] + own[_DEPARTURE] - own[_FORMER]) < _RELEASE * reach:  # or its end would ring as a new fault
        own[_FORMER], level = np.nan, own[_FORMER]
    else:
        return True
    own[_LEVEL], own[_DEPARTURE] = level, own[_DEPARTURE] + own[_LEVEL] - level
    return False


@kernel
def _subtract(x: Floats, columns: Ints, paces: Floats, presence: int, empty: float, state: Floats) -> None:
    for frame in range(len(x)):
        follows = presence < 0 or x[frame, presence] <= empty
        for j in columns:
            own, pace = state[j], paces[j]
            if follows and math.isfinite(x[frame, j]):
                if own[_COUNT]:
                    # Clipped, so that one wild reading cannot hold the level for long. A mean of one forgets at once.
                    most = pace[_RECENT] * pace[_REACH] * 2 if pace[_RECENT] > 1 else np.inf
                    felt = min(max(x[frame, j] - own[_LEVEL], -most), most)
                    own[_DEPARTURE] += (felt - own[_DEPARTURE]) / pace[_RECENT]
                own[_HELD] = own[_HELD] + 1 if _holds(own, pace[_REACH], pace[_ACCEPT_FRAMES]) else 0
                if not own[_HELD]:
                    own[_COUNT] = min(own[_COUNT] + 1, pace[_FRAMES])
                    own[_LEVEL] += (x[frame, j] - own[_LEVEL]) / own[_COUNT]
            x[frame, j] -= own[_LEVEL] if own[_COUNT] else np.nan
            if pace[_DEAD_BAND] and not own[_HELD]:
                x[frame, j] -= own[_DEPARTURE]


class Follower:
    """`column(name, setting)` finds a channel among the `channels` of a frame."""

    def __init__(self, settings: Baseline, channels: int, column: Callable[[str, str], int]) -> None:
        self._empty = settings.empty
        self._presence = -1 if settings.presence is None else column(settings.presence, "baseline.presence")
        followed = {column(name, "baseline.channels"): name for name in settings.channels or ()}
        self._columns = np.array(list(followed), np.int64)
        self._paces, self._start = np.zeros((channels, 5)), np.tile([0, 0, 0, 0, np.nan], (channels, 1))
        for at, name in followed.items():
            level = settings.levels.get(name) or Level(frames=settings.frames)
            recent = level.recent or max(level.frames // _FRAMES_A_RECENT_FRAME, 1)
            # A mean of one reading would leave nothing of it.
            dead_band = settings.dead_band and level.reach is not None and recent > 1
            self._paces[at] = level.frames, recent, level.reach or np.inf, settings.accept_frames or np.inf, dead_band
            if level.start is not None:
                self._start[at, [_LEVEL, _COUNT]] = level.start, level.frames

    def start(self) -> Floats:
        """(channels, 5): the level, how many frames it averages, how far off the recent ones lay, for how many it has
        been held, and where it was before it accepted a step."""
        return self._start.copy()

    def subtract(self, x: Floats, state: Floats) -> Floats:
        """Returns the state. What it lacks, coming from an earlier release or a model with no baseline, starts anew."""
        if state.shape != self._start.shape:
            known, state = state, self.start()
            state[: len(known), : known.shape[1]] = known
        _subtract(x, self._columns, self._paces, self._presence, self._empty, state)
        return state
