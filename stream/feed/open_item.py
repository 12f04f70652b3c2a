"""The life of an item, from its first frame to its decision. Segmenters say only where items begin and end."""

import math
from collections import Counter
from typing import Protocol

import numpy as np
from msgspec import Struct, field

from beltwise.configs.feed import Segmenting
from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.decisions.rule import Verdicts
from beltwise.detectors.flags import Flag
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import spans
from beltwise.stream.log import Block

_EARLY_FRAMES = 256
_PREFIXES_AT_ONCE = 16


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

    def note_end(self, first: int, last: int) -> None:
        """The latest item, which was decided early, has ended."""

    def levels(self, block: Block) -> Floats:
        """The channel that a gate or trigger watches."""

    def preview(self, frames: Floats, bounds: Ints | None) -> Verdicts:
        """What would be decided on these items."""

    def abnormal(self, frames: Floats) -> Floats:
        """1 for each frame that, as an item, would not get the commonest class's action; otherwise 0."""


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
            self.pieces.append(block.x[start : start + enough - before].copy())
            settled = self._settled(before, enough, outlet) if settings.early_confidence else None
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

    def _settled(self, checked: int, length: int, outlet: Outlet) -> int | None:
        """The shortest new beginning of the item whose evidence suffices."""
        settings, end = outlet.segmenting, min(length, _EARLY_FRAMES) + 1
        for shortest in range(max(checked + 1, settings.min_frames), end, _PREFIXES_AT_ONCE):
            lengths = np.arange(shortest, min(shortest + _PREFIXES_AT_ONCE, end))
            rows, bounds = spans(np.zeros_like(lengths), lengths)
            sure = outlet.preview(np.concatenate(self.pieces)[rows], bounds).posterior.max(axis=1)
            if (sure := sure >= settings.early_confidence).any():
                return int(lengths[sure.argmax()])
        return None

    def decide(self, outlet: Outlet, length: int) -> None:
        frames = self.pieces[0] if len(self.pieces) == 1 else np.concatenate(self.pieces)
        assert self.head.seq is not None
        outlet.add_item(self.head.reframed(frames[:length], self.head.seq), self.last, int(self.flags))
        self.pieces, self.decided = [], True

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
