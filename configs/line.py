"""The settings that decide what a pipeline does with a log."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from beltwise.configs.files import ConfigPath
from beltwise.detectors.decisions.policy import Name, Policy
from beltwise.detectors.frontend.settings import Channel, FrontEnd
from beltwise.detectors.join import Join
from beltwise.detectors.online.settings import Learning
from beltwise.detectors.segmenters.kinds import SegmenterTable
from beltwise.detectors.settings import Settings
from beltwise.detectors.tags import Tags


class Context(Settings):
    """What differs while frames carry this context. The rest stays as on the main line."""

    model: ConfigPath | None = None
    """Another model, for another product."""
    policy: Policy | None = None
    """Replaces the whole policy."""
    segmenter: SegmenterTable | None = None
    """Replaces the whole segmenter."""
    channels: dict[str, Channel] = {}
    """Replaces these channels' corrections."""


class Deadline(Settings):
    """A late reject hits the wrong item, so decisions expire."""

    seconds: PositiveFloat | None = None
    """How long a decision is good for."""
    counted_from: Literal["arrival", "time"] = "arrival"
    """`arrival`: when the service decided. `time`: the sender's own time on the item, which also covers the queue."""
    distance: PositiveFloat | None = None
    """How far the belt may run from an item's first `position`, in the encoder's units. The belt may stop meanwhile."""
    wrap: PositiveFloat | None = None
    """The encoder's range, if it starts over: 65536 for 16 bits. By default the join's."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.seconds or self.distance):
            raise ValueError("it needs seconds or distance; give one, or both")
        if self.wrap and self.distance and self.distance >= self.wrap / 2:
            raise ValueError("distance is half of wrap or more, so ahead and behind look alike; use a wider counter")
        return self


class Actuator(Settings):
    """How the actuator's reports are counted."""

    idle_action: Name | None = None
    """What an item gets if the actuator is late or fails, or the decision expires. By default, the action that suits
    the commonest class."""


class LineSettings(Settings):
    policy: Policy = Policy()
    tags: Tags | None = None
    join: Join | None = None
    front_end: FrontEnd | None = None
    segmenter: SegmenterTable | None = None
    contexts: dict[str, Context] = {}
    learning: Learning = Learning()
    deadline: Deadline | None = None
    actuator: Actuator = Actuator()
    max_sources: Annotated[int, Field(gt=0, lt=2**32)] = 20_000
    """A further source takes the place of an idle one. If none is idle, its frames are refused."""
    max_open_megabytes: PositiveFloat = 256
    """Of the frames of all undecided items together. Beyond it, the largest are flagged and decided at once."""

    @property
    def model_files(self) -> dict[str, Path]:
        """Of the contexts that have their own model."""
        return {name: context.model for name, context in self.contexts.items() if context.model}
