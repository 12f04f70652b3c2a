"""A front end's steps on single frames: health checks, corrections and derived features.

They lie below the pipeline so that a model can apply them to a table of items too.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.kernels.compiling import kernel
from beltwise.detectors.parts import formulas

HEALTH = ("healthy", "stuck", "saturated", "silent")
_HEALTHY, _STUCK, _SATURATED, _SILENT = range(4)


@kernel
def _check_health(x: Floats, limits: Floats, silent_frames: int, watch: Floats) -> Ints:
    """Blank the readings that cannot be believed. `limits` is (channels, 3): low, high and the repeats that mean stuck.

    Returns a row of (channel, health) for each change.
    """
    changes = [0][:0]
    for frame in range(len(x)):
        for j in range(x.shape[1]):
            reading, health = x[frame, j], _HEALTHY
            saturated = reading <= limits[j, 0] or reading >= limits[j, 1]
            if saturated or math.isnan(reading):
                x[frame, j], watch[j, 2] = np.nan, watch[j, 2] + 1
                health = (_SATURATED if saturated else _SILENT) if watch[j, 2] == silent_frames else int(watch[j, 3])
            else:
                watch[j, 1] = watch[j, 1] + 1 if reading == watch[j, 0] else 0
                watch[j, 0], watch[j, 2] = reading, 0
                if 0 < limits[j, 2] <= watch[j, 1]:
                    x[frame, j], health = np.nan, _STUCK
            if health != watch[j, 3]:
                watch[j, 3] = health
                changes += [j, health]
    return np.array(changes).reshape(-1, 2)


@kernel
def _correct(x: Floats, channel: int, references: Floats) -> None:
    """Straight between the sorted (reading, true value) references, and on along the outer lines."""
    for frame in range(len(x)):
        piece, slope = 0, 1.0
        while piece + 2 < len(references) and x[frame, channel] > references[piece + 1, 0]:
            piece += 1
        read, true = references[piece, 0], references[piece, 1]
        if len(references) > 1:
            slope = (references[piece + 1, 1] - true) / (references[piece + 1, 0] - read)
        x[frame, channel] = true + (x[frame, channel] - read) * slope


class Channels:
    """The steps for frames with these `inputs`. `settings` is a `front_end` table, as plain values.

    Attributes:
        outputs: The names of the inputs, then of the derived features.
    """

    def __init__(self, settings: Mapping[str, Any], inputs: Sequence[str]) -> None:
        self.inputs = tuple(inputs)
        self._limits = np.tile([np.nan, np.nan, settings.get("stuck_frames", 0)], (len(inputs), 1))
        self._references: dict[int, Floats] = {}
        for name, channel in settings.get("channels", {}).items():
            column = self.column(name, "channels")
            if channel.get("saturates"):
                self._limits[column, :2] = channel["saturates"]
            if channel.get("stuck_frames") is not None:
                self._limits[column, 2] = channel["stuck_frames"]
            if channel.get("references"):
                self._references[column] = np.array(sorted(channel["references"]), float)
        self.outputs = self.inputs
        self._formulas: list[formulas.Formula] = []
        for name, text in settings.get("derived", {}).items():
            if name in self.outputs:
                raise InputError(f"front_end.derived: {name!r} is a channel already; choose another name")
            self._formulas.append(formulas.parse(text, self.outputs, f"front_end.derived.{name}"))
            self.outputs += (name,)

    def column(self, name: str, setting: str) -> int:
        if name not in self.inputs:
            raise InputError(f"front_end.{setting}: {name!r} is not a channel; {suggestion(name, self.inputs)}")
        return self.inputs.index(name)

    def start(self) -> Floats:
        """(channels, 4): the last reading, its repeats, frames missing in a row, and an index into HEALTH."""
        return np.tile([np.nan, 0, 0, _HEALTHY], (len(self.inputs), 1))

    def check_and_correct(self, x: Floats, watch: Floats, silent_frames: int) -> list[tuple[str, str]]:
        """Edits `x`, and the `watch` from `start`. Returns the channel and its health for each change."""
        changes = _check_health(x, self._limits, silent_frames, watch).tolist()
        for channel, references in self._references.items():
            _correct(x, channel, references)
        return [(self.inputs[channel], HEALTH[health]) for channel, health in changes]

    def with_derived(self, x: Floats) -> Floats:
        if not self._formulas:
            return x
        columns = np.empty((len(self.outputs), len(x)))
        columns[: len(self.inputs)] = x.T
        with np.errstate(all="ignore"):  # what cannot be computed is missing or infinite, and is handled as such
            for at, formula in enumerate(self._formulas, len(self.inputs)):
                columns[at] = formula(columns)
        return columns.T.copy()
