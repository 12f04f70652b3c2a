"""Health checks: readings of a stuck or saturated channel become missing. They come before every step."""

import math
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, model_validator

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.frontend.step import column_of
from beltwise.detectors.kernels.compiling import kernel
from beltwise.detectors.settings import Settings

_HEALTH_NAMES = ("healthy", "stuck", "saturated", "silent")
_HEALTHY, _STUCK, _SATURATED, _SILENT = range(4)
_LOW, _HIGH, _STUCK_FRAMES = range(3)
"""The columns of the limits."""
_LAST_READING, _REPEATS, _MISSING_FRAMES, _HEALTH = range(4)
"""The columns of the state. Repeats and missing frames are those in a row."""


class HealthSettings(Settings):
    stuck_frames: NonNegativeInt = 0
    """A channel that repeats its reading this often in a row is missing until it moves. 0 turns the check off."""
    silent_frames: PositiveInt = 100
    """A channel that is missing or saturated for this many frames in a row is reported."""


class ChannelLimits(Settings):
    saturates: tuple[float, float] | None = None
    """[low, high]: a reading at or beyond these is missing."""
    stuck_frames: NonNegativeInt | None = None
    """Replaces `front_end.stuck_frames`; 0 for a channel that may rest."""

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.saturates and self.saturates[0] >= self.saturates[1]:
            raise ValueError("saturates is not [low, high]; swap the two")
        return self


@kernel
def _check(x: Floats, limits: Floats, silent_frames: int, state: Floats) -> Ints:
    """Returns a row of (channel, health) for each change."""
    changes = [0][:0]  # an empty list whose type numba knows
    for frame in range(len(x)):
        for j in range(x.shape[1]):
            reading = x[frame, j]
            health = _HEALTHY
            saturated = reading <= limits[j, _LOW] or reading >= limits[j, _HIGH]
            if saturated or math.isnan(reading):
                x[frame, j] = np.nan
                state[j, _MISSING_FRAMES] += 1
                health = int(state[j, _HEALTH])
                if state[j, _MISSING_FRAMES] == silent_frames:
                    health = _SATURATED if saturated else _SILENT
            else:
                state[j, _REPEATS] = state[j, _REPEATS] + 1 if reading == state[j, _LAST_READING] else 0
                state[j, _LAST_READING] = reading
                state[j, _MISSING_FRAMES] = 0
                if 0 < limits[j, _STUCK_FRAMES] <= state[j, _REPEATS]:
                    x[frame, j] = np.nan
                    health = _STUCK
            if health != state[j, _HEALTH]:
                state[j, _HEALTH] = health
                changes += [j, health]
    return np.array(changes).reshape(-1, 2)


class HealthChecks:
    """The limits and the state have a row for each of the `inputs`."""

    def __init__(self, settings: HealthSettings, channels: Mapping[str, ChannelLimits], inputs: Sequence[str]) -> None:
        self._inputs = inputs
        self._silent_frames = settings.silent_frames
        self._limits = np.tile([np.nan, np.nan, settings.stuck_frames], (len(inputs), 1))
        for name, channel in channels.items():
            limits = self._limits[column_of(name, inputs, "channels")]
            if channel.saturates:
                limits[[_LOW, _HIGH]] = channel.saturates
            if channel.stuck_frames is not None:
                limits[_STUCK_FRAMES] = channel.stuck_frames

    def start(self) -> Floats:
        return np.tile([np.nan, 0, 0, _HEALTHY], (len(self._inputs), 1))

    def apply(self, x: Floats, state: Floats) -> list[tuple[str, str]]:
        """Edits both. Returns the channel and its health for each change."""
        changes = _check(x, self._limits, self._silent_frames, state).tolist()
        return [(self._inputs[channel], _HEALTH_NAMES[health]) for channel, health in changes]

    def faults(self, state: Floats) -> dict[str, str]:
        """The health of each channel that is not healthy."""
        healths = zip(self._inputs, state[:, _HEALTH].astype(int), strict=True)
        return {name: _HEALTH_NAMES[health] for name, health in healths if health != _HEALTHY}
