"""The segmenter for lines that signal each item: by a light barrier, or by marking its start and its end."""

import numpy as np

from beltwise.detectors.block import Block
from beltwise.detectors.flags import Flag
from beltwise.detectors.segmenters.base import AnySegmenter, Segmenter
from beltwise.detectors.segmenters.gate import ByChannel, GateSegmenter
from beltwise.detectors.segmenters.interface import Item, Segments, Setup
from beltwise.detectors.segmenters.key import ByKey
from beltwise.detectors.segmenters.open_item import OpenItem
from beltwise.detectors.segmenters.settings import Segmenting, TrainingItems


class ByTrigger(ByChannel):
    """While a light barrier's channel is 1 or, without one, from `start` to `end`."""

    uses_item_column = True

    @property
    def needs_markers(self) -> bool:
        return not self.channel

    @property
    def training_items(self) -> TrainingItems:
        return TrainingItems.IDS if self.needs_markers else TrainingItems.SEGMENTER

    def for_table(self) -> Segmenting:
        """A table has ids in place of markers."""
        if not self.needs_markers:
            return self
        return ByKey(kind="key", **self.model_dump(exclude_unset=True, exclude={"kind", "channel"}))

    def start(self) -> AnySegmenter:
        return MarkerSegmenter() if self.needs_markers else GateSegmenter()


class MarkerSegmenter(Segmenter[ByTrigger], tag="ByMessage"):
    """A block's `end` starts any segmenter afresh, so this one keeps only `start`."""

    items_are_named = True

    started: bool = False
    after_break: Block | None = None
    """The head of the first frame after a break. If `end` comes before any `start`, the break has taken a `start`."""

    def feed(self, block: Block, setup: Setup[ByTrigger]) -> Segments:
        if self.lacks_beginning and self.item and len(block.x) and self._is_of_another_item(block, self.item):
            yield from self.close_item(setup)
        if block.start:
            yield from self.close_item(setup)
            self.started = True
            self.lacks_beginning = False
            self.after_break = None
        if not self.started and len(block.x) and self.lacks_beginning:
            self.after_break = block.head(0, setup.stride)
        yield from self.take_runs(block, [0, len(block.x)], [self.started], setup)
        if block.end and self.after_break:
            first = self.after_break.seq or 0
            blank = self.after_break.reframed(np.full((1, block.x.shape[1]), np.nan), first)
            yield Item(blank, first + setup.stride - 1, Flag.GAP.value, 1)

    def bridges(self, lost: int, settings: ByTrigger) -> bool:
        """The marks may be among what was lost, but a key tells whether the item goes on."""
        return bool(self.item and self.item.head.key not in (None, "")) or super().bridges(lost, settings)

    @staticmethod
    def _is_of_another_item(block: Block, item: OpenItem) -> bool:
        key = block.key[0] if isinstance(block.key, list) else block.key
        return item.head.key not in (None, "", key)

    def adopt(self, item: OpenItem) -> None:
        self.item = item
        self.started = True
