"""The life of an item, from its first frame to its decision. Segmenters say only where items begin and end."""

import math
from collections import Counter
from typing import Protocol

import numpy as np
from msgspec import Struct, field

from beltwise.configs.feed import Segmenting
from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.flags import Flag
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import spans
from beltwise.stream.log import Block

_EARLY_FRAMES = 256
_PREFIXES_AT_ONCE = 16
_LOOSE_PIECES = 64
"""An array for each frame would take twice the memory, and be slow to pack. Joining them copies 64 frames for each."""
_FIRST = np.zeros(1, np.int64)


class Outlet(Protocol):
    """What a segmenter needs from its surroundings, for the source whose turn it is."""

    segmenting: Segmenting
    stride: int
    """Raw frames for each frame. Frame numbers always count raw ones."""
    counts: Counter[str]

    @property
    def uptime(self) -> float: ...

    @property
    def model(self) -> Model: ...

    def add_frames(self, block: Block) -> None:
        """Each frame is an item."""

    def add_item(self, item: Block, last: int, flags: int) -> None:
        """The block is one item, with its first frame's number and tags."""

    def add_background(self, block: Block, gaps: list[int]) -> None:
        """These frames lie between items: the start of each gap, then its stop. It comes before the block's items."""

    def note_end(self, first: int, last: int) -> None:
        """The latest item, which was decided early, has ended."""

    def note_keyless(self, frames: int) -> None:
        """These had no key, where keys make the items."""

    def levels(self, block: Block) -> Floats:
        """The channel that a gate or trigger watches."""

    def preview(self, frames: Floats, bounds: Ints | None) -> Floats:
        """The posteriors that these items would get."""

    def steady_items(self) -> int:
        """How many more items can be decided before what `preview` gives may change. At least one."""

    def abnormal(self, frames: Floats) -> Floats:
        """1 for each frame that, as an item, would not get the commonest class's action; otherwise 0."""


def _settled(frames: Floats, starts: Ints, lengths: Ints, checked: int, outlet: Outlet) -> Ints:
    """For each item, the shortest beginning of more than `checked` frames whose evidence suffices, or 0."""
    settings, found, lengths = outlet.segmenting, np.zeros_like(lengths), np.minimum(lengths, _EARLY_FRAMES)
    for shortest in range(max(checked + 1, settings.min_frames), lengths.max() + 1, _PREFIXES_AT_ONCE):
        tried = np.arange(shortest, shortest + _PREFIXES_AT_ONCE)
        item, prefix = np.nonzero(tried <= np.where(found, 0, lengths)[:, None])
        if not len(item):
            break
        rows, bounds = spans(starts[item], tried[prefix])
        sure = np.zeros((len(starts), len(tried)), bool)
        sure[item, prefix] = outlet.preview(frames[rows], bounds).max(axis=1) >= settings.early_confidence
        found = np.where(sure.any(axis=1), tried[sure.argmax(axis=1)], found)
    return found


def take_whole(block: Block, items: list[tuple[int, int]], outlet: Outlet) -> None:
    """Items, as (start, length), that lie within the block and need no flag. Most are such, and need no `OpenItem`."""
    settings, stride, done = outlet.segmenting, outlet.stride, 0
    latest = settings.early_frames or settings.max_frames + 1
    while done < len(items):
        some = items[done : done + outlet.steady_items()] if settings.early_confidence else items
        settled, done = [0] * len(some), done + len(some)
        if settings.early_confidence:
            starts, lengths = np.array(some).T
            settled = _settled(block.x, starts, np.minimum(lengths, latest), 0, outlet).tolist()
        for (start, length), sure in zip(some, settled, strict=True):
            first, kept = (block.seq or 0) + start * stride, sure or (length if length < latest else latest)
            outlet.add_item(block.reframed(block.x[start : start + kept], first, start), first + kept * stride - 1, 0)
            if sure or length >= latest:
                outlet.counts["frames_after_decision"] += length - kept
                outlet.note_end(first, first + length * stride - 1)


class OpenItem(Struct):
    head: Block
    """Its first frame's number and tags."""
    began: float
    flags: int
    last: int = 0
    length: int = 0
    pieces: list[Floats] = field(default_factory=list)
    decided: bool = False

    def extend(self, block: Block, start: int, stop: int, outlet: Outlet) -> None:
        assert block.seq is not None
        settings, before = outlet.segmenting, self.length
        self.length += stop - start
        if not self.decided:
            latest = settings.min_frames if settings.kind == "alarm" else settings.early_frames or math.inf
            enough = int(min(self.length, settings.max_frames, latest))
            self.pieces.append(block.x[start : start + max(enough - before, 0)].copy())
            if len(self.pieces) > _LOOSE_PIECES + before // _LOOSE_PIECES:
                self.pieces = [np.concatenate(self.pieces)]
            settled = 0
            if settings.early_confidence and before < _EARLY_FRAMES:
                (settled,) = _settled(np.concatenate(self.pieces), _FIRST, np.array([enough]), before, outlet).tolist()
            if settled or enough == latest or enough < self.length:
                self.flags |= 0 if settled or enough == latest else Flag.OVERLONG
                kept = settled or enough
                if kept > before:
                    self.last = block.seq + (start + kept - before) * outlet.stride - 1
                self.decide(outlet, kept)
                before = kept
        if self.decided:
            outlet.counts["frames_after_decision"] += self.length - before
        self.last = block.seq + stop * outlet.stride - 1

    def decide(self, outlet: Outlet, length: int) -> None:
        frames = self.pieces[0] if len(self.pieces) == 1 else np.concatenate(self.pieces)
        assert self.head.seq is not None
        outlet.add_item(self.head.reframed(frames[:length], self.head.seq), self.last, int(self.flags))
        self.pieces, self.decided = [], True

    def cut_short(self, outlet: Outlet, flag: Flag) -> None:
        """Decide it now. It stays open, so that its rest is not taken for another item."""
        if not self.decided:
            self.flags |= flag.value
            self.decide(outlet, self.length)

    def close(self, outlet: Outlet) -> None:
        assert self.head.seq is not None
        if self.decided:
            outlet.note_end(self.head.seq, self.last)
        elif self.length >= outlet.segmenting.min_frames or self.flags:  # lost frames may be why it is short
            self.decide(outlet, self.length)
        else:
            outlet.counts["items_too_short"] += 1

    def due(self, settings: Segmenting) -> float:
        """The uptime at which it must be decided, however it goes on."""
        waits = settings.early_seconds is None or self.decided or self.length < settings.min_frames
        return math.inf if waits else self.began + (settings.early_seconds or 0)
