"""What all segmenters share: making items of runs of frames, across blocks, gaps and silences."""

from itertools import pairwise
from typing import Any, Generic, TypeAlias

from msgspec import Struct, field

from beltwise.detectors.block import Block
from beltwise.detectors.flags import Flag
from beltwise.detectors.segmenters.interface import Background, SegmentingT, Segments, Setup
from beltwise.detectors.segmenters.open_item import OpenItem, whole_items


class Segmenter(Struct, Generic[SegmentingT], tag=True, kw_only=True):
    """Cuts one source's frames into items. Its fields are all of its state, and snapshots store them under its tag.

    A kind implements `feed`, usually by finding runs of frames and returning `take_runs` of them.
    """

    item: OpenItem | None = None
    lacks_beginning: bool = field(default=False, name="headless")
    """Frames were lost or an item was cut short just now, so an item that begins next may lack its beginning."""

    @property
    def is_busy(self) -> bool:
        return self.item is not None

    @property
    def frames_held(self) -> int:
        return self.item.length if self.item and not self.item.decided else 0

    def feed(self, block: Block, setup: Setup[SegmentingT]) -> Segments:
        """The block may be empty. The items must be the same however the frames are divided into blocks."""
        raise NotImplementedError

    def settle(self, setup: Setup[SegmentingT]) -> Segments:
        """Assign every frame that has come to an item or to none."""
        return ()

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

    def goes_on_in(self, block: Block, level: float, settings: SegmentingT) -> bool:
        """Whether the block's first frame, whose watched channel has this level, is known to be of the open item."""
        return False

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
            elif is_item or self.lacks_beginning:
                yield from whole_items(block, whole, setup)
                whole = []
                yield from self.take_run(block, start, stop, is_item, setup)
                yield from self.close_item(setup)
            else:
                between += stop - start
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
            return self.close_item(setup)
        if self.item is None:
            self.item = OpenItem(block.head(start, setup.stride), setup.uptime, lacks_beginning * Flag.GAP.value)
        return self.item.extend(block, start, stop, setup)

    def close_item(self, setup: Setup[SegmentingT]) -> Segments:
        item, self.item = self.item, None
        return item.close(setup) if item else ()


AnySegmenter: TypeAlias = Segmenter[Any]
