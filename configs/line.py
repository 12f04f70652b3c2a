"""The settings that decide what a pipeline does with a log."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from beltwise.configs.files import ConfigPath
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.frontend.settings import Channel, FrontEnd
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

    seconds: PositiveFloat
    """How long a decision is good for."""
    counted_from: Literal["arrival", "time"] = "arrival"
    """`arrival`: when the service decided. `time`: the sender's own time on the item, which also covers the queue."""


class LineSettings(Settings):
    policy: Policy = Policy()
    tags: Tags | None = None
    front_end: FrontEnd | None = None
    segmenter: SegmenterTable | None = None
    contexts: dict[str, Context] = {}
    learning: Learning = Learning()
    deadline: Deadline | None = None
    max_sources: Annotated[int, Field(gt=0, lt=2**32)] = 20_000
    """A further source takes the place of an idle one. If none is idle, its frames are refused."""
    max_open_megabytes: PositiveFloat = 256
    """Of the frames of all undecided items together. Beyond it, the largest are flagged and decided at once."""
