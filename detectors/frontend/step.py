"""What a step of the front end declares, and what it does."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.errors import InputError, suggestion

NO_STATE = np.empty(0)


class Step:
    """A step for frames with these `inputs`. `settings` is the value of its key in the config's `front_end`.

    All sources share one step, so whatever it remembers of earlier frames is in the array that it is handed.

    Attributes:
        outputs: The names of the columns that it gives. By default they are the inputs.
        span: How many input frames each output frame describes.
        stride: Input frames for each output frame.
    """

    state_name: ClassVar[str | None] = None
    """A step that looks at earlier frames names its state, for snapshots. `model.decide(X)` refuses to run it."""
    state_outlives_settings: ClassVar[bool] = False
    """Whether a source keeps that state when a new model changes, adds or removes the step."""
    may_differ_on_line: ClassVar[bool] = False
    """Whether a line may set it otherwise than training did."""
    filled_in_by_training: ClassVar[tuple[str, ...]] = ()
    """Keys of its table that a line's config need not repeat."""
    free_on_line: ClassVar[tuple[str, ...]] = ()
    """Keys of its table that a line may change. A source keeps its state when they do."""

    def __init__(self, settings: Any, inputs: Sequence[str]) -> None:
        self.settings = settings
        self.inputs = self.outputs = tuple(inputs)
        self.span = self.stride = 1

    @staticmethod
    def watched_channels(settings: Any) -> list[str]:
        """The raw channels that it reads even if they are no features, so that training reads them too."""
        return []

    def apply(self, x: Floats, state: Floats) -> tuple[Floats, Floats]:
        """(frames, inputs) into (frames, outputs), and the new state. It may edit both in place.

        NaN is a missing value. The result must be the same to the bit, however the frames are divided into calls.
        """
        raise NotImplementedError

    def start(self) -> Floats:
        """The state of a source that has sent nothing yet."""
        return NO_STATE

    def interrupt(self, state: Floats) -> Floats:
        """The state after frames were lost."""
        return state

    def rows_before_output(self, state: Floats) -> int:
        """How many of the next input frames pass before the one that completes an output frame."""
        return 0

    def features_from(self, features: Sequence[str]) -> list[str]:
        """The outputs that a model is trained on, if it would otherwise be trained on these of the inputs."""
        return [*features, *(name for name in self.outputs if name not in self.inputs)]


def column_of(name: str, inputs: Sequence[str], setting: str) -> int:
    """Where the channel is that a setting of `front_end` names."""
    if name not in inputs:
        raise InputError(f"front_end.{setting}: {name!r} is not a channel; {suggestion(name, inputs)}")
    return inputs.index(name)
