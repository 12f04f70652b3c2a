"""The front end: raw channels in, the features that a model reads out. Training and the line run the same code."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct

from beltwise.configs.feed import FrontEnd
from beltwise.detectors.arrays import Floats
from beltwise.detectors.parts.channels import Channels
from beltwise.stream.feed.baseline import Follower
from beltwise.stream.feed.windows import window_features, window_names
from beltwise.stream.log import Block


class FrontState(Struct):
    """What the front end remembers of one source."""

    watch: Floats
    """See `Channels.start`."""
    baseline: Floats
    """See `baseline.Follower.start`."""
    samples: Floats
    """Those that the next window needs."""


class Front:
    """A front end for frames with these `inputs`.

    Attributes:
        outputs: The names of the features that it gives.
        stride: Raw frames for each frame that it gives. A window stands for the last `stride` of its samples.
    """

    def __init__(self, settings: FrontEnd, inputs: Sequence[str]) -> None:
        self.settings, self.inputs = settings, tuple(inputs)
        self._channels = channels = Channels(settings.model_dump(), inputs)
        self._follower = Follower(settings.baseline, len(inputs), channels.column) if settings.baseline else None
        self.outputs = tuple(window_names(settings.window, channels.outputs)) if settings.window else channels.outputs
        self.stride = settings.window.step if settings.window else 1

    def start(self) -> FrontState:
        levels = self._follower.start() if self._follower else np.empty((0, 4))
        return FrontState(self._channels.start(), levels, np.empty((0, len(self._channels.outputs))))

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
        for channel, health in self._channels.check_and_correct(x, state.watch, self.settings.silent_frames):
            report(channel, health)
        if self._follower:
            state.baseline = self._follower.subtract(x, state.baseline)
        x = self._channels.with_derived(x)
        if not (window := self.settings.window):
            return block.reframed(x, block.seq)
        first_end, samples = window.length - 1 - len(state.samples), np.concatenate([state.samples, x])
        with np.errstate(all="ignore"):  # what cannot be computed is missing or infinite, and is handled as such
            x = window_features(window, samples)
        state.samples = samples[len(x) * window.step :].copy()
        return block.reframed(x, block.seq + first_end - window.step + 1, slice(first_end, None, window.step))
