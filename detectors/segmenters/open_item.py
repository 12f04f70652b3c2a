"""The life of an item, from its first frame to its decision. Segmenters say only where items begin and end."""

import math
from typing import Any

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.block import Block, Stamp
from beltwise.detectors.flags import Flag
from beltwise.detectors.parts.items import spans
from beltwise.detectors.segmenters.interface import Ended, Item, Preview, Segments, Setup
from beltwise.detectors.segmenters.settings import Segmenting

_EARLY_FRAMES = 256
"""`early_confidence` scores every beginning of an item, so its work grows with the square of this."""
_PREFIXES_AT_ONCE = 16
_LOOSE_PIECES = 64
"""An array for each frame would take twice the memory, and be slow to pack. Joining them copies 64 frames for each."""
_FIRST = np.zeros(1, np.int64)


def _confident_lengths(
    frames: Floats, starts: Ints, lengths: Ints, checked: int, settings: Segmenting, preview: Preview
) -> list[int]:
    """For each item, the shortest beginning of more than `checked` frames that reaches `early_confidence`, or 0."""
    found = np.zeros_like(lengths)
    lengths = np.minimum(lengths, _EARLY_FRAMES)
    for shortest in range(max(checked + 1, settings.min_frames), lengths.max() + 1, _PREFIXES_AT_ONCE):
        tried = np.arange(shortest, shortest + _PREFIXES_AT_ONCE)
        item, prefix = np.nonzero(tried <= np.where(found, 0, lengths)[:, None])
        if not len(item):
            break
        rows, bounds = spans(starts[item], tried[prefix])
        posterior, _ = preview.judge(frames[rows], bounds)
        sure = np.zeros((len(starts), len(tried)), bool)
        sure[item, prefix] = posterior.max(axis=1) >= settings.early_confidence
        found = np.where(sure.any(axis=1), tried[sure.argmax(axis=1)], found)
    return list(found.tolist())


def _passes(frames: Floats, setup: Setup[Any]) -> bool:
    return setup.preview is None or bool(setup.preview.judge(frames, np.array([0, len(frames)]))[1][0])


def whole_items(block: Block, items: list[tuple[int, int]], setup: Setup[Any]) -> Segments:
    """Items, as (start, length), that lie within the block and need no flag. Most are such, and need no `OpenItem`."""
    settings: Segmenting = setup.settings
    preview = setup.preview if settings.early_confidence else None
    latest = settings.decision_frames or settings.max_frames + 1
    seq, stride = block.seq or 0, setup.stride
    done = 0
    while done < len(items):
        some = items[done : done + preview.steady_items()] if preview else items
        done += len(some)
        confident = [0] * len(some)
        if preview:
            starts, lengths = np.array(some).T
            confident = _confident_lengths(block.x, starts, np.minimum(lengths, latest), 0, settings, preview)
        for (start, length), enough in zip(some, confident, strict=True):
            first = seq + start * stride
            kept = enough or (length if length < latest else latest)
            judged = block.reframed(block.x[start : start + kept], first, start)
            yield Item(judged, first + kept * stride - 1, 0, 1, block.position_at(start + kept - 1))
            if enough or length >= latest:
                setup.counts["frames_after_decision"] += length - kept
                if settings.reports_ends:
                    yield Ended(first, first + length * stride - 1)


class OpenItem(Struct):
    head: Block
    """Its first frame's number and stamps."""
    began: float
    flags: int
    last: int = 0
    length: int = 0
    pieces: list[Floats] = field(default_factory=list)
    """Its frames, until it is decided for good."""
    decided: bool = False
    last_position: Stamp = None
    paused_at: int = 0
    """Its length at the first silence."""
    presumed_rest: Block | None = None
    """The first frame after a silence, if nothing proved it to be of this item. The item's end will."""

    def extend(self, block: Block, start: int, stop: int, setup: Setup[Any]) -> Segments:
        """Add these rows. Gives the item, if it is to be decided now."""
        assert block.seq is not None
        before = self.length
        self.length += stop - start
        segments: Segments = ()
        if self.decided:
            setup.counts["frames_after_decision"] += stop - start
            if self.pieces and (room := (setup.settings.decision_frames or setup.settings.max_frames) - before) > 0:
                self.pieces.append(block.x[start:stop][:room].copy())
        elif kept := self._gather(block.x[start:stop], before, setup):
            if kept > before:
                self.last = block.seq + (start + kept - before) * setup.stride - 1
                self.last_position = block.position_at(start + kept - before - 1)
            segments = self.decide(kept)
            setup.counts["frames_after_decision"] += self.length - kept
        self.last = block.seq + stop * setup.stride - 1
        self.last_position = block.position_at(stop - 1)
        return segments

    def _gather(self, frames: Floats, before: int, setup: Setup[Any]) -> int:
        """Keep the frames that may be judged. Returns on how many the item is to be decided now, or 0 to wait."""
        settings: Segmenting = setup.settings
        latest = settings.decision_frames or math.inf
        usable = int(min(self.length, settings.max_frames, latest))
        self.pieces.append(frames[: max(usable - before, 0)].copy())
        if len(self.pieces) > _LOOSE_PIECES + before // _LOOSE_PIECES:
            self.pieces = [np.concatenate(self.pieces)]
        if settings.early_confidence and setup.preview and before < _EARLY_FRAMES:
            so_far = np.concatenate(self.pieces)
            (enough,) = _confident_lengths(so_far, _FIRST, np.array([usable]), before, settings, setup.preview)
            if enough:
                return enough
        if usable == latest:
            return usable
        if usable < self.length:
            self.flags |= Flag.OVERLONG.value
            return usable
        return 0

    def decide(self, length: int) -> Segments:
        """Give it up to be judged on its first `length` frames."""
        assert self.head.seq is not None
        frames = self.pieces[0] if len(self.pieces) == 1 else np.concatenate(self.pieces)
        self.pieces = []
        self.decided = True
        return [Item(self.head.reframed(frames[:length], self.head.seq), self.last, self.flags, 1, self.last_position)]

    def note_silence(self) -> None:
        self.paused_at = self.paused_at or self.length

    def decide_for_now(self, setup: Setup[Any]) -> Segments:
        """Decide it on what has come, which may be all of it. If it passes, its frames are kept for a `review`."""
        frames = np.concatenate(self.pieces)
        decided = self.decide(self.length)
        if not self.flags and _passes(frames, setup):
            self.pieces = [frames]
        return decided

    def review(self, setup: Setup[Any]) -> Segments:
        """An item that passed gets the fallback if, with what has come since, it would not pass or has lost frames."""
        if len(self.pieces) < 2:
            return ()
        self.pieces = [np.concatenate(self.pieces)]
        if not self.flags and _passes(self.pieces[0], setup):
            return ()
        setup.counts["items_recalled"] += 1
        self.flags |= Flag.GAP.value
        return self.decide(self.length)

    def cut_short(self, flag: Flag) -> Segments:
        """Decide it now. It stays open, so that its rest is not taken for another item."""
        if self.decided and (self.presumed_rest or len(self.pieces) < 2):  # or else a review is due, and cannot wait
            self.pieces = []
            # A rest whose end does not show may be another object, which must not go undecided.
            rest, self.presumed_rest = self.presumed_rest, None
            return [Item(rest, self.last, flag.value, 1, self.last_position)] if rest else ()
        self.flags |= flag.value
        return self.decide(self.length)

    def forget_frames(self, width: int) -> None:
        """Its rest has other features, so the frames so far become blanks."""
        self.flags |= Flag.GAP.value
        self.pieces = [np.full((len(piece), width), np.nan) for piece in self.pieces]
        if self.presumed_rest:
            self.presumed_rest.x = np.full((1, width), np.nan)

    def close(self, setup: Setup[Any]) -> Segments:
        assert self.head.seq is not None
        if self.decided:
            ended = [Ended(self.head.seq, self.last)] if setup.settings.reports_ends else []
            return [*self.review(setup), *ended]
        if self.length >= setup.settings.min_frames or self.flags:  # lost frames may be why it is short
            return self.decide(self.length)
        setup.counts["items_too_short"] += 1
        return ()

    def due(self, settings: Segmenting) -> float:
        """The uptime at which it must be decided, however it goes on."""
        if settings.early_seconds is None or self.decided or self.length < settings.min_frames:
            return math.inf
        return self.began + settings.early_seconds
