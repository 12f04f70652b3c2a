"""Frames as they travel: through the log, the front end and the segmenter."""

from typing import TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from beltwise.detectors.arrays import Floats

Stamp: TypeAlias = str | int | float | None
"""A sender's own key, time or position, which comes back unchanged on the decision."""
Stamps: TypeAlias = Stamp | list[Stamp]
"""One value for all the frames of a block, or one for each."""

DEFAULT_SOURCE = "default"
_NO_FRAMES = np.empty((0, 0))


class Block(Struct, tag=True, array_like=True, omit_defaults=True, gc=False):
    """Consecutive frames of one source. Journals and snapshots store it field by field, in this order."""

    x: Floats
    """(frames, channels), float64."""
    source: str = DEFAULT_SOURCE
    seq: int | None = None
    """The number of the first frame. Without it, the block follows the last."""
    epoch: str | int | None = None
    """Names one run of the source. Only within it can a repeat be told from a restart."""
    key: Stamps = None
    time: Stamps = None
    position: Stamps = None
    end: bool = False
    """Whatever item is open after these frames is complete."""
    context: str | None = None
    """The lane, lamp or product, from here on."""
    start: bool = False
    """An item begins with these frames, for a trigger without a channel."""
    standing_context: str | None = None
    """The context that its sender named earlier. It counts only if the line may have missed that."""

    def reframed(self, x: Floats, seq: int, picked: slice | int = slice(None)) -> "Block":
        """Other frames in place of these, with the `picked` stamps."""
        key = self.key[picked] if isinstance(self.key, list) else self.key
        time = self.time[picked] if isinstance(self.time, list) else self.time
        position = self.position[picked] if isinstance(self.position, list) else self.position
        return Block(x, self.source, seq, self.epoch, key, time, position, self.end, self.context, self.start)

    def after(self, frames: int, stride: int = 1) -> "Block":
        """The rest of a numbered block, whose frames lie `stride` numbers apart."""
        assert self.seq is not None
        rest = self.reframed(self.x[frames:], self.seq + frames * stride, slice(frames, None))
        rest.start = False
        return rest

    def head(self, frame: int, stride: int) -> "Block":
        """Just the number and the stamps of one frame."""
        assert self.seq is not None
        return self.reframed(_NO_FRAMES, self.seq + frame * stride, frame)

    def position_at(self, frame: int) -> Stamp:
        return self.position[frame] if isinstance(self.position, list) else self.position

    def copied(self) -> "Block":
        """For keeping, when the caller may reuse its array."""
        return replace(self, x=self.x.copy())


def first_of(stamps: Stamps) -> Stamp:
    return next(iter(stamps), None) if isinstance(stamps, list) else stamps
