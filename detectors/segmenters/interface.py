"""What a segmenter is given with each call, and what it gives back."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, Protocol, TypeAlias, TypeVar

from msgspec import Struct

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.block import Block, Stamp
from beltwise.detectors.segmenters.settings import Segmenting

if TYPE_CHECKING:
    from beltwise.detectors.model import HMM

SegmentingT = TypeVar("SegmentingT", bound=Segmenting)


class Preview(Protocol):
    """How the line would judge some frames now. That depends on all the items that have been yielded so far."""

    def judge(self, frames: Floats, bounds: Ints | None) -> tuple[Floats, Bools]:
        """The posteriors that these items would get, and whether each would get the commonest class's action."""

    def is_quiet(self, frames: Floats) -> Bools:
        """Whether a monitor puts each frame well within its limit. Without one, none is."""

    def steady_items(self) -> int:
        """How many more items can be decided before what `judge` gives may change. At least one."""


@dataclass(slots=True)
class Setup(Generic[SegmentingT]):
    settings: SegmentingT
    watched_column: int = 0
    """Where the frames have `settings.watched_channel`."""
    stride: int = 1
    """Raw frames for each frame. Frame numbers always count raw ones."""
    counts: Counter[str] = field(default_factory=Counter)
    """The segmenter adds to these whatever it drops."""
    uptime: float = 0.0
    hmm: "HMM | None" = None
    preview: Preview | None = None
    """None in training, where there is no model yet."""


class Item(Struct, gc=False):
    """An item that is ready to be decided."""

    block: Block
    """The frames to judge, with the number and the stamps of the first."""
    last: int
    """The number of its last raw frame."""
    flags: int = 0
    count: int = 1
    """Above 1, each frame of the block is an item, and `last` is that of the first."""
    last_position: Stamp = None
    """That of its last frame, if it may differ from the first's."""


class Background(Struct, gc=False):
    """Frames that lie between items. It comes before the block's items."""

    block: Block
    gaps: list[int]
    """The row at which each gap starts, then the one at which it stops."""


class Ended(Struct, gc=False):
    """The latest item, which was decided early, has ended. Only kinds with `reports_ends` say so."""

    first: int
    last: int


class Abnormal(Struct, gc=False):
    """An alarm's segmenter has judged a run of frames abnormal."""

    frames: Floats
    """Those of them that come after the item's decision."""


class Normal(Struct, gc=False):
    """An alarm's segmenter has judged these frames normal. It comes before the end that they bring."""

    frames: Floats
    off_frames: int


class Notice(Struct, gc=False):
    """An event for the operator."""

    event: str
    message: str


Segments: TypeAlias = Iterable[Item | Background | Ended | Abnormal | Normal | Notice]
"""In the order of the frames. It may be a generator, so the caller must go through all of it at once."""
