"""What all segmenters share: making items of runs of frames, across blocks, gaps and silences."""

from collections import Counter
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar, Generic, TypeAlias

from msgspec import Struct, field

from beltwise.detectors.block import Block
from beltwise.detectors.flags import Flag
from beltwise.detectors.segmenters.interface import Background, SegmentingT, Segments, Setup
from beltwise.detectors.segmenters.open_item import OpenItem, whole_items

_EMPTY_FRAMES_OF_AN_OBJECT = 2
"""A sensor that sends only while it sees an object may still send an empty frame at either edge of it."""


class Segmenter(Struct, Generic[SegmentingT], tag=True, kw_only=True):
    """Cuts one source's frames into items. Its fields are all of its state, and snapshots store them under its tag.

    A kind implements `feed`, usually by finding runs of frames and returning `take_runs` of them.
    """

    items_are_named: ClassVar[bool] = False
    """By keys or marks, so that one may follow another with no border."""

    item: OpenItem | None = None
    lacks_beginning: bool = field(default=False, name="headless")
    """Frames were lost or an item was cut short just now, so an item that begins next may lack its beginning."""
    borders: int = 0
    """Empty frames and `end`s that no item accounts for. If there are any, the source shows where its items end."""
    silent_ends: int = 0
    """How many items in a row, of those that met a silence, had ended there. A source may end its items in that way."""

    @property
    def is_busy(self) -> bool:
        return self.item is not None

    @property
    def frames_held(self) -> int:
        return self.item.length if self.item and self.item.pieces else 0

    @property
    def shows_borders(self) -> bool:
        """Whether the frames will show the open item's end, so that no silence has to."""
        return self.borders > 0

    def feed(self, block: Block, setup: Setup[SegmentingT]) -> Segments:
        """The block may be empty. The items must be the same however the frames are divided into blocks."""
        raise NotImplementedError

    def catch_up(self, setup: Setup[SegmentingT]) -> Segments:
        """Assign every frame that has come to an item or to none."""
        return ()

    def settle(self, setup: Setup[SegmentingT]) -> Segments:
        """Catch up, and expect nothing of the next frame: some are lost, or another model will read it."""
        return self.catch_up(setup)

    def pause(self, setup: Setup[SegmentingT]) -> Segments:
        """The source is silent, and the open item cannot wait. It is decided, and stays open for its rest."""
        yield from self.catch_up(setup)
        if not (item := self.item):
            return
        item.note_silence()
        if item.presumed_rest:  # this source may send only while it sees an object
            self.borders = min(self.borders, 0)
            setup.counts["items_maybe_split"] += 1
        expects_an_end = (self.borders > 0 or not self.items_are_named) and not self.silent_ends
        if item.presumed_rest or (expects_an_end and not item.decided):
            yield from item.cut_short(Flag.GAP)
        elif item.decided:
            yield from item.review(setup)
        elif item.length < setup.settings.min_frames:
            yield from self.finish(setup)
        else:
            yield from item.decide_for_now(setup)

    def finish(self, setup: Setup[SegmentingT]) -> Segments:
        """No more frames are to be waited for. If more of the open item comes after all, that rest is flagged."""
        yield from self.settle(setup)
        self.lacks_beginning |= self.item is not None
        yield from self.close_item(setup)

    def interrupt(self, lost: int | None, setup: Setup[SegmentingT]) -> Segments:
        """Frames were lost: so many, or an unknown number."""
        yield from self.settle(setup)
        self.lacks_beginning = True
        if self.item:
            self.item.flags |= Flag.GAP.value
            if lost is None or not self.bridges(lost, setup.settings):
                yield from self.close_item(setup)

    def bridges(self, lost: int, settings: SegmentingT) -> bool:
        """Whether the open item goes on after so many lost frames."""
        return lost <= settings.bridge

    def goes_on_in(self, frame: Block, setup: Setup[SegmentingT]) -> bool:
        """Whether that one frame would be taken for more of the open item. It is tried on a copy."""
        trial, scratch = deepcopy(self), replace(setup, counts=Counter(), preview=None)
        item = trial.item
        list(trial.feed(frame, scratch))
        list(trial.catch_up(scratch))
        return item is not None and trial.item is item

    def adopt(self, item: OpenItem) -> None:
        """Go on with an item that another kind of segmenter began."""
        self.item = item

    def replaced_by(self, fresh: "AnySegmenter") -> "AnySegmenter":
        """The one that goes on after a change of settings, under which a new source would get `fresh`."""
        if type(fresh) is type(self):
            return self
        if self.item:
            fresh.adopt(self.item)
        return fresh

    def after_end(self, fresh: "AnySegmenter") -> "AnySegmenter":
        """The one that goes on after the source's `end`, which has closed the open item."""
        fresh.borders = 1
        fresh.silent_ends = self.silent_ends
        return fresh

    def take_runs(self, block: Block, edges: list[int], inside: list[bool], setup: Setup[SegmentingT]) -> Segments:
        """Run i has the rows from edges[i] up to edges[i + 1]. It is part of an item if inside[i].

        The first run, which may be empty, goes on with the open item. Each later one ends what came before it.
        The last stays open.
        """
        if not all(inside):
            gaps = (run for run, is_item in zip(pairwise(edges), inside, strict=True) if not is_item)
            yield Background(block, [edge for gap in gaps for edge in gap])
        yield from self.take_run(block, edges[0], edges[1], inside[0], setup)
        if len(inside) == 1:
            return
        yield from self.close_item(setup)
        usual_lengths = range(setup.settings.min_frames, setup.settings.max_frames + 1)
        whole: list[tuple[int, int]] = []
        between = 0
        for start, stop, is_item in zip(edges[1:], edges[2:-1], inside[1:], strict=False):
            if is_item and stop - start in usual_lengths and not self.lacks_beginning:
                whole.append((start, stop - start))
                self._account_for_an_item()
            elif is_item or self.lacks_beginning:
                yield from whole_items(block, whole, setup)
                whole = []
                yield from self.take_run(block, start, stop, is_item, setup)
                yield from self.close_item(setup)
            else:
                between += stop - start
                self.borders += stop - start
        if whole:
            yield from whole_items(block, whole, setup)
        setup.counts["frames_between_items"] += between
        yield from self.take_run(block, edges[-2], edges[-1], inside[-1], setup)

    def take_run(self, block: Block, start: int, stop: int, inside: bool, setup: Setup[SegmentingT]) -> Segments:
        """Rows that continue or begin an item, or that lie between items."""
        if start == stop:
            return ()
        lacks_beginning, self.lacks_beginning = self.lacks_beginning, False
        if not inside:
            setup.counts["frames_between_items"] += stop - start
            closed = self.close_item(setup)
            self.borders += stop - start
            return closed
        if self.item is None:
            self.item = OpenItem(block.head(start, setup.stride), setup.uptime, lacks_beginning * Flag.GAP.value)
        return self.item.extend(block, start, stop, setup)

    def close_item(self, setup: Setup[SegmentingT]) -> Segments:
        item, self.item = self.item, None
        if not item:
            return ()
        if item.paused_at:
            self.silent_ends = self.silent_ends + 1 if item.paused_at == item.length else 0
        self._account_for_an_item()
        return item.close(setup)

    def _account_for_an_item(self) -> None:
        """Named items need no border, so only one since the latest of them counts."""
        self.borders = 0 if self.items_are_named else max(self.borders, 0) - _EMPTY_FRAMES_OF_AN_OBJECT


AnySegmenter: TypeAlias = Segmenter[Any]
