"""The segmenter for which each frame is an item."""

from beltwise.detectors.block import Block
from beltwise.detectors.segmenters.base import Segmenter
from beltwise.detectors.segmenters.interface import Item, Segments, Setup
from beltwise.detectors.segmenters.settings import Segmenting, TrainingItems


class ByFrame(Segmenting):
    """Each frame is an item."""

    kind: str = "frame"

    frames_are_items = True
    items_are_given = True

    @property
    def training_items(self) -> TrainingItems:
        return TrainingItems.FRAMES

    def start(self) -> "FrameSegmenter":
        return FrameSegmenter()


class FrameSegmenter(Segmenter[ByFrame], tag="EachFrame"):
    def feed(self, block: Block, setup: Setup[ByFrame]) -> Segments:
        count = len(block.x)
        return [Item(block, (block.seq or 0) + setup.stride - 1, 0, count)] if count else ()
