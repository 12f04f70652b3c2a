"""Running a front end. The line, training and `model.decide` all come through here."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from beltwise.detectors.arrays import Floats
from beltwise.detectors.block import Block
from beltwise.detectors.frontend.health import HealthChecks
from beltwise.detectors.frontend.monitor import MonitorStep
from beltwise.detectors.frontend.settings import FrontEnd
from beltwise.detectors.frontend.step import NO_STATE

FrontState: TypeAlias = dict[str, Floats]
"""What the front end remembers of one source, by each step's `state_name`."""
_HEALTH_STATE = "watch"


class Preprocessor:
    """A front end for frames with these `inputs`.

    Attributes:
        outputs: The names of the features that it gives.
        span: How many raw frames each of its frames describes.
        stride: Raw frames for each frame that it gives. A frame stands for the last `stride` of its span.
    """

    def __init__(self, settings: FrontEnd, inputs: Sequence[str]) -> None:
        self.settings = settings
        self.inputs = self.outputs = tuple(inputs)
        self.span = self.stride = 1
        self._health = HealthChecks(settings, settings.channels, self.inputs)
        self._steps = []
        for key, kind in settings.steps.items():
            step = kind(getattr(settings, key), self.outputs)
            self._steps.append(step)
            self.outputs = step.outputs
            self.span += (step.span - 1) * self.stride
            self.stride *= step.stride

    def features_from(self, features: Sequence[str]) -> list[str]:
        """The outputs that a model is trained on, if without a front end it would be trained on these inputs."""
        for step in self._steps:
            features = step.features_from(features)
        return self.settings.keep or list(features)

    @property
    def middle_offset(self) -> int:
        """From the number of a frame that it gives to the middle of that frame's span, whose label the frame takes."""
        return self.stride - 1 - self.span // 2

    @property
    def state_layout(self) -> tuple[Any, ...]:
        """A source can take its state from one front end to another, if this is the same for both."""
        binding = [step for step in self._steps if step.state_name and not step.state_outlives_settings]
        return self.outputs, [[each for each in step.settings if each[0] not in step.free_on_line] for step in binding]

    @property
    def monitor(self) -> MonitorStep | None:
        return next((step for step in self._steps if isinstance(step, MonitorStep)), None)

    def start(self) -> FrontState:
        state = {step.state_name: step.start() for step in self._steps if step.state_name}
        return {_HEALTH_STATE: self._health.start()} | state

    def interrupt(self, state: FrontState) -> None:
        """Frames were lost."""
        for step in self._steps:
            if step.state_name in state:
                state[step.state_name] = step.interrupt(state[step.state_name])

    def take_over(self, other: "Preprocessor", state: FrontState) -> None:
        """Samples with a baseline taken off and samples without must not share a window, which would show a jump."""
        own, others = ([type(step) for step in each._steps if not step.may_differ_on_line] for each in (self, other))
        if own != others:
            self.interrupt(state)

    def faults(self, state: FrontState) -> dict[str, str]:
        """The health of each channel that is not healthy."""
        return self._health.faults(state[_HEALTH_STATE])

    def apply(self, block: Block, state: FrontState) -> tuple[Block, list[tuple[str, str]]]:
        """The features of a numbered block, and the channel and its health for each change. It updates `state`."""
        assert block.seq is not None
        x = block.x.copy()
        changes = self._health.apply(x, state[_HEALTH_STATE])
        first_row = 0  # of the block, which completes the first frame of x
        stride = 1
        for step in self._steps:
            if name := step.state_name:
                before = state[name] if name in state else step.start()
                first_row += step.rows_before_output(before) * stride
                x, state[name] = step.apply(x, before)
                stride *= step.stride
            else:
                x, _ = step.apply(x, NO_STATE)
        return block.reframed(x, block.seq + first_row - stride + 1, slice(first_row, None, stride)), changes
