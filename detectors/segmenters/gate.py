"""The segmenter for items that lie apart, on a belt with a channel that shows presence."""

from typing import Self

import numpy as np
from pydantic import model_validator

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.block import Block
from beltwise.detectors.kernels.compiling import kernel
from beltwise.detectors.segmenters.base import AnySegmenter, Segmenter
from beltwise.detectors.segmenters.interface import Segments, Setup
from beltwise.detectors.segmenters.open_item import OpenItem
from beltwise.detectors.segmenters.settings import Segmenting


class ByChannel(Segmenting):
    """What a gate shares with a light barrier."""

    channel: str | None = None
    """What a gate or trigger watches. If the model does not use it, frames carry it last."""

    @property
    def watched_channel(self) -> str | None:
        return self.channel

    @property
    def thresholds(self) -> tuple[float, float]:
        """The levels at which presence begins and ends. These suit a channel that is 0 or 1."""
        return 0.5, 0.5

    def start(self) -> AnySegmenter:
        return GateSegmenter()


class ByGate(ByChannel):
    """While a channel shows presence."""

    on: float | None = None
    """The gate opens when the channel reaches this level."""
    off: float | None = None
    """It closes when the channel is back beyond this one. With `off` above `on`, low values mean presence."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if None in (self.channel, self.on, self.off):
            raise ValueError("a gate needs channel, on and off; give all three")
        return self

    @property
    def thresholds(self) -> tuple[float, float]:
        assert self.on is not None
        assert self.off is not None
        return self.on, self.off


@kernel
def _flips(levels: Floats, on: float, off: float, present: bool) -> Ints:
    """The frames at which presence changes. A missing level changes nothing."""
    sign = 1.0 if on >= off else -1.0
    flips = np.empty(len(levels), np.int64)
    count = 0
    for frame in range(len(levels)):
        if levels[frame] * sign < off * sign if present else levels[frame] * sign >= on * sign:
            flips[count] = frame
            count += 1
            present = not present
    return flips[:count]


class GateSegmenter(Segmenter[ByChannel], tag="Gate"):
    present: bool = False

    def feed(self, block: Block, setup: Setup[ByChannel]) -> Segments:
        on, off = setup.settings.thresholds
        flips = _flips(block.x[:, setup.watched_column].copy(), on, off, self.present).tolist()
        inside = ([self.present, not self.present] * (len(flips) // 2 + 1))[: len(flips) + 1]
        self.present = inside[-1]
        return self.take_runs(block, [0, *flips, len(block.x)], inside, setup)

    def adopt(self, item: OpenItem) -> None:
        self.item = item
        self.present = True
