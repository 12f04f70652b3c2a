"""The entries of the ordered log that a pipeline consumes. The journal stores them field by field, in this order."""

from typing import TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from beltwise.configs.line import LineSettings
from beltwise.detectors.arrays import Floats
from beltwise.detectors.model import Model
from beltwise.detectors.online.pooling import PeerStatistics
from beltwise.stream.tags import Tag, Tags

DEFAULT_SOURCE = "default"
TAGS = ("key", "time", "position")
_NO_FRAMES = np.empty((0, 0))


class _Entry(Struct, tag=True, array_like=True, omit_defaults=True, gc=False):
    pass


class Block(_Entry):
    """Consecutive frames of one source."""

    x: Floats
    """(frames, channels), float64."""
    source: str = DEFAULT_SOURCE
    seq: int | None = None
    """The number of the first frame. Without it, the block follows the last."""
    epoch: str | int | None = None
    """Names one run of the source. Only within it can a repeat be told from a restart."""
    key: Tags = None
    time: Tags = None
    position: Tags = None
    end: bool = False
    """Whatever item is open after these frames is complete."""
    context: str | None = None
    """The lane, lamp or product, from here on."""
    start: bool = False
    """An item begins with these frames, for a trigger without a channel."""

    def reframed(self, x: Floats, seq: int, picked: slice | int = slice(None)) -> "Block":
        """Other frames in place of these, with the `picked` tags."""
        key, time, position = (
            tags[picked] if isinstance(tags, list) else tags for tags in (self.key, self.time, self.position)
        )
        return Block(x, self.source, seq, self.epoch, key, time, position, self.end, self.context, self.start)

    def after(self, frames: int, stride: int = 1) -> "Block":
        """The rest of a numbered block, whose frames lie `stride` numbers apart."""
        assert self.seq is not None
        rest = self.reframed(self.x[frames:], self.seq + frames * stride, slice(frames, None))
        rest.start = False
        return rest

    def head(self, frame: int, stride: int) -> "Block":
        """Just the number and the tags of one frame."""
        assert self.seq is not None
        return self.reframed(_NO_FRAMES, self.seq + frame * stride, frame)

    def copied(self) -> "Block":
        """For keeping, when the caller may reuse its array."""
        return replace(self, x=self.x.copy())


class Labelling(_Entry):
    """The true class of the item with this number or key, or of the items whose time lies in [since, until)."""

    label: str
    source: str = DEFAULT_SOURCE
    item: int | None = None
    key: Tag = None
    since: float | None = None
    until: float | None = None


class Sample(_Entry):
    """A lab's count: of `size` items that got `action`, `found` were of the class `label`."""

    label: str
    action: str
    found: int
    size: int
    source: str = DEFAULT_SOURCE
    since: float | None = None
    until: float | None = None


class Tick(_Entry):
    clock: float
    """Seconds since 1970."""
    listened: float | None = None
    """How long, since the last tick, frames could have been heard. By default all the time between the two."""


class Stop(_Entry):
    """The log ends here, so open items are decided and queued labels are taken."""

    resumes: bool = False
    """It goes on after a restart. More of an open item may then come, and alarms and queued labels go on."""


class Configure(_Entry):
    """New settings, new models by context ("" for the main one), or an operator's word on corrections."""

    settings: LineSettings | None = None
    models: dict[str, Model] = {}
    accepted: dict[str, bool] = {}
    """By source: whether its proposal is put in force, or it is left without any correction."""


class Pooling(_Entry):
    """What other lines have learnt, by peer and by context."""

    shares: dict[str, dict[str, PeerStatistics]]


Entry: TypeAlias = Block | Labelling | Sample | Tick | Stop | Configure | Pooling
