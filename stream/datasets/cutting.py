"""Cutting a recording into items as the line would."""

from collections import Counter
from typing import NoReturn

import numpy as np

from beltwise.configs.feed import Segmenting
from beltwise.detectors.arrays import Floats, Ints
from beltwise.stream.feed.segmenters import Gate
from beltwise.stream.log import Block


class _Collector:
    """An `Outlet` with no model behind it."""

    def __init__(self, segmenting: Segmenting) -> None:
        self.segmenting = segmenting.model_copy(update={"early_confidence": None})
        self.stride, self.uptime, self.counts = 1, 0.0, Counter[str]()
        self.spans: list[tuple[int, int]] = []

    def add_item(self, item: Block, last: int, flags: int) -> None:
        self.spans += [] if flags else [(item.seq or 0, last + 1)]

    def add_background(self, block: Block, gaps: list[int]) -> None:
        pass

    def note_end(self, first: int, last: int) -> None:
        pass

    def levels(self, block: Block) -> Floats:
        return block.x[:, 0].copy()

    def _needs_a_model(self, *arguments: object) -> NoReturn:
        raise AssertionError("a gate asks nothing of a model")

    add_frames = note_keyless = preview = steady_items = abnormal = _needs_a_model
    model = property(_needs_a_model)


def gated(levels: Floats, recordings: list[slice], segmenting: Segmenting) -> tuple[Ints, Ints]:
    """Where the items that a gate finds start and stop."""
    collector = _Collector(segmenting)
    for part in recordings:
        gate = Gate()
        gate.feed(Block(levels[part, None], seq=part.start), collector)
        gate.finish(collector)
    start, stop = np.array(collector.spans, np.int64).reshape(-1, 2).T
    return start, stop
