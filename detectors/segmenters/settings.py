"""The settings that every kind of segmenter has, and the traits by which other code tells the kinds apart."""

from abc import abstractmethod
from enum import Enum, auto
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from beltwise.detectors.decisions.policy import Name, Rate
from beltwise.detectors.settings import Settings

if TYPE_CHECKING:
    from beltwise.detectors.segmenters.base import AnySegmenter
    from beltwise.detectors.segmenters.hmm import HMMSettings

Frames = Annotated[int, Field(gt=0, le=1_000_000)]


class TrainingItems(Enum):
    """How training finds the items of a table."""

    FRAMES = auto()
    """Each frame is an example."""
    IDS = auto()
    """Each run of equal ids is an item."""
    SEGMENTER = auto()
    """The segmenter cuts the recording, as it will on the line. See `kinds.items_in`."""
    LABELS = auto()
    """The labels, ids or order show where the items are, and the segmenter learns to find them."""


class Segmenting(Settings):
    """How frames are cut into items."""

    kind: str
    min_frames: Frames = 1
    """Shorter items are dropped and counted. For an alarm, this is the on delay."""
    max_frames: Frames = 10_000
    """An item that outlasts this is flagged and decided at once. The rest of it is counted and passed over."""
    bridge: NonNegativeInt = 2
    """An item stays open across at most this many lost frames, or any number if it has a key. It is flagged."""
    silence: PositiveFloat | None = None
    """Seconds without a frame after which a source's open item is decided. By default 2, or more for a source
    with a slower beat. An alarm waits for ever."""
    early_frames: Frames | None = None
    """Decide an item after this many frames at the latest."""
    early_seconds: PositiveFloat | None = None
    """Decide an item this long after it began at the latest."""
    early_confidence: Rate | None = None
    """Decide an item as soon as a class's posterior reaches this, within its first 256 frames."""
    leave_out: list[Name] = []
    """Labels whose frames are neither items nor background. Training and scoring by event take them for lost."""

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.min_frames > min(self.max_frames, self.early_frames or self.max_frames):
            raise ValueError("min_frames is above max_frames or early_frames; lower it")
        return self

    @abstractmethod
    def start(self) -> "AnySegmenter":
        """The segmenter of a source that has sent nothing yet."""

    # Traits. A kind overrides those that differ. The defaults suit one that finds objects in the frames' values.

    frames_are_items: ClassVar[bool] = False
    """Each frame is an item, so no item is ever open, and the order of the frames does not matter."""
    items_are_given: ClassVar[bool] = False
    """Each frame, or row of a table, says which item it belongs to. Nothing has to be found."""
    items_are_faults: ClassVar[bool] = False
    """Items are the abnormal stretches of a process, not objects. They outlast a restart of the service, and say
    nothing about the sensor or the mix of classes."""
    uses_item_column: ClassVar[bool] = False
    """The ids in a table's item column stand for the items, so a model remembers the name of that column."""
    reports_ends: ClassVar[bool] = False
    """An item can last long after its decision, so its end is an event."""
    default_silence: ClassVar[float] = 2.0

    @property
    def training_items(self) -> TrainingItems:
        return TrainingItems.SEGMENTER

    @property
    def watched_channel(self) -> str | None:
        """The one channel by which it finds items, if there is one. It need not be a feature."""
        return None

    @property
    def hmm_settings(self) -> "HMMSettings | None":
        """Of the HMM that training must fit for it, if it needs one."""
        return None

    @property
    def needs_markers(self) -> bool:
        """Whether the sender must mark the start and the end of each item."""
        return False

    @property
    def decision_frames(self) -> int | None:
        """An item is decided as soon as it has this many frames."""
        return self.early_frames

    def for_table(self) -> "Segmenting":
        """What cuts the rows of a table into the items that this cuts on a line."""
        return self

    # What follows from the settings and the traits.

    @property
    def silence_seconds(self) -> float:
        """`silence`, or its default."""
        return self.silence or self.default_silence

    @property
    def decides_early(self) -> bool:
        return bool(self.early_frames or self.early_seconds or self.early_confidence)

    @property
    def trains_on_frames(self) -> bool:
        return self.training_items is TrainingItems.FRAMES

    @property
    def has_objects(self) -> bool:
        """Whether an item is an object that spans frames, and so must get one decision however it is interrupted."""
        return not (self.frames_are_items or self.items_are_faults)

    @property
    def finds_objects(self) -> bool:
        """Whether it finds objects in the frames' values. It can miss some, which training's figures leave out."""
        return self.training_items in (TrainingItems.SEGMENTER, TrainingItems.LABELS)

    @property
    def needs_borders(self) -> bool:
        """Whether an example is known only by where it begins and ends. Frames lost beside it may then be its own."""
        return not (self.items_are_given or self.trains_on_frames)

    @property
    def background_label(self) -> str | None:
        """The label that means no item."""
        return self.hmm_settings.background if self.hmm_settings else None
