"""The baseline: a level for each channel, which follows the empty belt."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import PositiveInt, model_validator

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.frontend.step import Step, column_of
from beltwise.detectors.kernels.compiling import kernel
from beltwise.detectors.settings import Settings

_LEVEL, _COUNT = range(2)
"""The columns of the state: the level, and how many frames it averages."""
RETIRED_KEYS = ("wandering_frames", "hold", "dead_band", "accept_frames", "reach", "recent")
"""Of a baseline and its levels in release 0.1.0, where they told drift from faults."""


class _WithoutRetiredKeys(Settings):
    @model_validator(mode="before")
    @classmethod
    def _refuse_retired_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key in RETIRED_KEYS:
                raise ValueError(f'{key} is gone, and front_end.monitor does its job; see "Alarms" in CHANGELOG.md')
        return given


class Level(_WithoutRetiredKeys):
    """How the baseline follows one channel."""

    frames: PositiveInt
    """About how many frames it averages."""
    start: float | None = None
    """Where it begins. By default at the first reading."""


class Baseline(_WithoutRetiredKeys):
    """A slowly moving level that is subtracted from some channels."""

    channels: list[str] | None = None
    """The channels that it follows. By default all continuous features but those that show presence."""
    frames: PositiveInt = 500
    """About how many frames it averages."""
    presence: str | None = None
    """Follow only the empty belt, where this channel is at most `empty`. Without it, follow every frame."""
    empty: float = 0.2
    """See `presence`."""
    levels: dict[str, Level] = {}
    """For channels that differ from the rest."""


@kernel
def _subtract(x: Floats, columns: Ints, frames: Floats, presence: int, empty: float, state: Floats) -> None:
    for frame in range(len(x)):
        follows = presence < 0 or x[frame, presence] <= empty
        for j in columns:
            own = state[j]
            if follows and math.isfinite(x[frame, j]):
                own[_COUNT] = min(own[_COUNT] + 1, frames[j])
                own[_LEVEL] += (x[frame, j] - own[_LEVEL]) / own[_COUNT]
            x[frame, j] -= own[_LEVEL] if own[_COUNT] else np.nan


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
        self._frames = np.zeros(len(inputs))
        self._start = np.zeros((len(inputs), _COUNT + 1))
        for at, name in followed.items():
            level = settings.levels.get(name) or Level(frames=settings.frames)
            self._frames[at] = level.frames
            if level.start is not None:
                self._start[at] = level.start, level.frames

    @staticmethod
    def watched_channels(settings: Baseline) -> list[str]:
        return [settings.presence] if settings.presence else []

    def start(self) -> Floats:
        return self._start.copy()

    def apply(self, x: Floats, state: Floats) -> tuple[Floats, Floats]:
        if state.shape != self._start.shape:  # an earlier release stored more columns, and no rows without a baseline
            known, state = state, self.start()
            state[: len(known)] = known[:, : _COUNT + 1]
        _subtract(x, self._columns, self._frames, self._presence, self._empty, state)
        return x, state
