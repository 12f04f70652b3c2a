"""The baseline: a level for each channel, which follows the empty belt or the healthy machine."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.frontend.step import Step, column_of
from beltwise.detectors.kernels.compiling import inlined, kernel
from beltwise.detectors.settings import Settings

_LEVEL, _COUNT, _DEPARTURE, _HELD, _FORMER = range(5)
"""The columns of the state: the level, how many frames it averages, how far off the recent ones lay, for how many it
has been held, and where it was before it accepted a step."""
_FRAMES, _RECENT, _REACH, _ACCEPT_FRAMES, _DEAD_BAND = range(5)
"""The columns of the settings, as the kernel reads them."""
_RELEASE = 0.5
"""A held level moves again once the channel is back within this part of its reach."""
_FRAMES_PER_RECENT_FRAME = 40
"""See `Level.recent`."""


class Level(Settings):
    """How the baseline follows one channel."""

    frames: PositiveInt
    """About how many frames it averages."""
    start: float | None = None
    """Where it begins. By default at the first reading."""
    reach: PositiveFloat | None = None
    """It stands still from when the channel is further away than this, until that is halfway back."""
    recent: PositiveInt | None = None
    """About how many frames are averaged to tell how far away it is. By default a fortieth of `frames`."""


class Baseline(Settings):
    """A slowly moving level that is subtracted from some channels."""

    channels: list[str] | None = None
    """The channels that it follows. By default all continuous features but those that show presence."""
    frames: PositiveInt = 500
    """About how many frames it averages."""
    presence: str | None = None
    """Follow only the empty belt, where this channel is at most `empty`. Without it, follow every frame."""
    empty: float = 0.2
    """See `presence`."""
    wandering_frames: PositiveInt | None = None
    """Replaces `frames` for the channels that wander in training, which are thus judged by their changes."""
    hold: PositiveFloat | None = None
    """Stand still while a channel's recent mean is this many of its standard deviations away, so that a fault is not
    absorbed. A channel whose level varies in training by more than its noise explains gets more room."""
    dead_band: bool = False
    """Within `hold`, subtract a channel's recent mean in place of its level. A shift then shows either whole or not
    at all, and the model judges the rest by its changes."""
    accept_frames: PositiveInt | None = None
    """A step just beyond `hold` becomes the new level after so many frames, one twice as large after four times as
    many, and so on. By default none ever does."""
    levels: dict[str, Level] = {}
    """What training makes of `wandering_frames` and `hold` for each channel."""


@inlined
def _holds(own: Floats, reach: float, accept_frames: float) -> bool:
    """Whether the level stands still. It may jump instead, to accept a step or to take that back."""
    away = abs(own[_DEPARTURE]) / reach
    # Without hysteresis, noise would let the level creep up on a fault until it was absorbed.
    if away <= (_RELEASE if own[_HELD] else 1.0):
        return False
    if own[_HELD] >= accept_frames * away**2:  # by now, mere wandering could have gone as far
        level = own[_LEVEL] + own[_DEPARTURE]
        own[_FORMER] = own[_LEVEL]
    elif abs(own[_LEVEL] + own[_DEPARTURE] - own[_FORMER]) < _RELEASE * reach:  # or its end would ring as a new fault
        level = own[_FORMER]
        own[_FORMER] = np.nan
    else:
        return True
    own[_DEPARTURE] = own[_DEPARTURE] + own[_LEVEL] - level
    own[_LEVEL] = level
    return False


@kernel
def _subtract(x: Floats, columns: Ints, settings: Floats, presence: int, empty: float, state: Floats) -> None:
    for frame in range(len(x)):
        follows = presence < 0 or x[frame, presence] <= empty
        for j in columns:
            own, given = state[j], settings[j]
            if follows and math.isfinite(x[frame, j]):
                if own[_COUNT]:
                    # Clipped, so that one wild reading cannot hold the level for long. A mean of one forgets at once.
                    most = given[_RECENT] * given[_REACH] * 2 if given[_RECENT] > 1 else np.inf
                    felt = min(max(x[frame, j] - own[_LEVEL], -most), most)
                    own[_DEPARTURE] += (felt - own[_DEPARTURE]) / given[_RECENT]
                own[_HELD] = own[_HELD] + 1 if _holds(own, given[_REACH], given[_ACCEPT_FRAMES]) else 0
                if not own[_HELD]:
                    own[_COUNT] = min(own[_COUNT] + 1, given[_FRAMES])
                    own[_LEVEL] += (x[frame, j] - own[_LEVEL]) / own[_COUNT]
            x[frame, j] -= own[_LEVEL] if own[_COUNT] else np.nan
            if given[_DEAD_BAND] and not own[_HELD]:
                x[frame, j] -= own[_DEPARTURE]


class BaselineStep(Step):
    """The state has a row for each channel."""

    state_name = "baseline"
    state_outlives_settings = True
    filled_in_by_training = ("channels", "levels")

    def __init__(self, settings: Baseline, inputs: Sequence[str]) -> None:
        super().__init__(settings, inputs)
        self._empty = settings.empty
        self._presence = -1 if settings.presence is None else column_of(settings.presence, inputs, "baseline.presence")
        followed = {column_of(name, inputs, "baseline.channels"): name for name in settings.channels or ()}
        self._columns = np.array(list(followed), np.int64)
        self._by_channel = np.zeros((len(inputs), _DEAD_BAND + 1))
        self._start = np.zeros((len(inputs), _FORMER + 1))
        self._start[:, _FORMER] = np.nan
        for at, name in followed.items():
            level = settings.levels.get(name) or Level(frames=settings.frames)
            recent = level.recent or max(level.frames // _FRAMES_PER_RECENT_FRAME, 1)
            # A mean of one reading would leave nothing of it.
            dead_band = settings.dead_band and level.reach is not None and recent > 1
            accept_frames = settings.accept_frames or np.inf
            self._by_channel[at] = level.frames, recent, level.reach or np.inf, accept_frames, dead_band
            if level.start is not None:
                self._start[at, [_LEVEL, _COUNT]] = level.start, level.frames

    @staticmethod
    def watched_channels(settings: Baseline) -> list[str]:
        return [settings.presence] if settings.presence else []

    def start(self) -> Floats:
        return self._start.copy()

    def apply(self, x: Floats, state: Floats) -> tuple[Floats, Floats]:
        if state.shape != self._start.shape:  # an earlier release stored fewer columns, and no rows without a baseline
            known, state = state, self.start()
            state[: len(known), : known.shape[1]] = known
        _subtract(x, self._columns, self._by_channel, self._presence, self._empty, state)
        return x, state
