"""The front end: raw channels in, the features that a model reads out. Training and the line run the same code."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct

from beltwise.configs.feed import Channel, FrontEnd
from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.kernels.compiling import kernel
from beltwise.stream.feed import formulas
from beltwise.stream.feed.baseline import Follower
from beltwise.stream.feed.windows import window_features, window_names
from beltwise.stream.log import Block

HEALTH = ("healthy", "stuck", "saturated", "silent")
_HEALTHY, _STUCK, _SATURATED, _SILENT = range(4)


class FrontState(Struct):
    """What the front end remembers of one source."""

    watch: Floats
    """(channels, 4): the last reading, its repeats, frames missing in a row, and an index into HEALTH."""
    baseline: Floats
    """See `baseline.Follower.start`."""
    samples: Floats
    """Those that the next window needs."""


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


class Front:
    """A front end for frames with these `inputs`.

    Attributes:
        outputs: The names of the features that it gives.
        stride: Raw frames for each frame that it gives. A window stands for the last `stride` of its samples.
    """

    def __init__(self, settings: FrontEnd, inputs: Sequence[str]) -> None:
        def column(name: str, place: str) -> int:
            if name not in inputs:
                raise InputError(f"front_end.{place}: {name!r} is not a channel; {suggestion(name, inputs)}")
            return inputs.index(name)

        self.settings, self.inputs = settings, tuple(inputs)
        own = {column(name, "channels"): channel for name, channel in settings.channels.items()}
        channels = [own.get(index, Channel()) for index in range(len(inputs))]
        stuck = [
            settings.stuck_frames if channel.stuck_frames is None else channel.stuck_frames for channel in channels
        ]
        self._limits = np.column_stack([[channel.saturates or (np.nan, np.nan) for channel in channels], stuck])
        self._references = {at: np.array(sorted(each.references)) for at, each in own.items() if each.references}
        self._follower = Follower(settings.baseline, len(inputs), column) if settings.baseline else None
        names, self._formulas = list(inputs), []
        for name, text in settings.derived.items():
            if name in names:
                raise InputError(f"front_end.derived: {name!r} is a channel already; choose another name")
            self._formulas.append(formulas.parse(text, names, f"front_end.derived.{name}"))
            names.append(name)
        self.outputs = tuple(window_names(settings.window, names) if settings.window else names)
        self.stride = settings.window.step if settings.window else 1

    def start(self) -> FrontState:
        channels = len(self.inputs)
        watch = np.tile([np.nan, 0, 0, _HEALTHY], (channels, 1))
        levels = self._follower.start() if self._follower else np.empty((0, 4))
        return FrontState(watch, levels, np.empty((0, channels + len(self._formulas))))

    def interrupt(self, state: FrontState) -> None:
        """No window may span lost frames."""
        state.samples = state.samples[:0]

    def take_over(self, other: "Front", state: FrontState) -> None:
        """Samples with a baseline taken off and samples without must not share a window, which would show a step."""
        if bool(self._follower) != bool(other._follower):
            self.interrupt(state)

    def apply(self, block: Block, state: FrontState, report: Callable[[str, str], None]) -> Block:
        """`report(channel, health)` hears of each change in a channel's health."""
        assert block.seq is not None
        x = block.x.copy()
        for channel, health in _check_health(x, self._limits, self.settings.silent_frames, state.watch).tolist():
            report(self.inputs[channel], HEALTH[health])
        for channel, references in self._references.items():
            _correct(x, channel, references)
        if self._follower:
            state.baseline = self._follower.subtract(x, state.baseline)
        with np.errstate(all="ignore"):  # what cannot be computed is missing or infinite, and is handled as such
            if self._formulas:
                columns = np.empty((len(self.inputs) + len(self._formulas), len(x)))
                columns[: len(self.inputs)] = x.T
                for at, formula in enumerate(self._formulas, len(self.inputs)):
                    columns[at] = formula(columns)
                x = columns.T.copy()
            if not (window := self.settings.window):
                return block.reframed(x, block.seq)
            first_end, samples = window.length - 1 - len(state.samples), np.concatenate([state.samples, x])
            x = window_features(window, samples)
        state.samples = samples[len(x) * window.step :].copy()
        return block.reframed(x, block.seq + first_end - window.step + 1, slice(first_end, None, window.step))
