"""The segmenter for monitoring a process: its items are the faults."""

import math
from itertools import pairwise

from pydantic import PositiveInt

from beltwise.detectors.block import Block
from beltwise.detectors.parts.items import runs
from beltwise.detectors.segmenters.base import Segmenter
from beltwise.detectors.segmenters.interface import Abnormal, Normal, Segments, Setup
from beltwise.detectors.segmenters.settings import Segmenting, TrainingItems


class ByAlarm(Segmenting):
    """One item for each stretch of abnormal frames."""

    off_frames: PositiveInt = 1
    """Normal frames in a row that clear an alarm."""

    items_are_faults = True
    reports_ends = True
    default_silence = math.inf

    @property
    def training_items(self) -> TrainingItems:
        return TrainingItems.FRAMES

    @property
    def decision_frames(self) -> int:
        return self.min_frames

    def start(self) -> "AlarmSegmenter":
        return AlarmSegmenter()


class AlarmSegmenter(Segmenter[ByAlarm], tag="Alarm"):
    """An item opens with an abnormal frame and is decided after the on delay. It lasts until the off delay is over."""

    calm: int = 0
    """Normal frames since the last abnormal one."""

    def feed(self, block: Block, setup: Setup[ByAlarm]) -> Segments:
        if not len(block.x):
            return
        assert setup.preview is not None
        self.lacks_beginning = False  # each frame is judged by itself
        _, is_normal = setup.preview.judge(block.x, None)
        off_frames = setup.settings.off_frames
        edges = runs(is_normal, len(is_normal)).tolist() if len(is_normal) > 1 else [0, 1]
        for start, stop in pairwise(edges):
            if not is_normal[start]:
                self.calm = 0
                yield from self.take_run(block, start, stop, True, setup)
                assert self.item is not None
                after_decision = max(self.item.length - setup.settings.min_frames, 0)
                yield Abnormal(block.x[max(stop - after_decision, start) : stop])
                continue
            still_ringing = off_frames - 1 - self.calm if self.item and self.item.decided else 0
            cleared = min(start + max(still_ringing, 0), stop)
            yield from self.take_run(block, start, cleared, True, setup)
            after = min(cleared + 1, stop) if self.item else stop  # the events keep the order of their frames
            yield Normal(block.x[start:after], off_frames)
            yield from self.take_run(block, cleared, stop, False, setup)
            if after < stop:
                yield Normal(block.x[after:stop], off_frames)
            self.calm += stop - start

    def interrupt(self, lost: int | None, setup: Setup[ByAlarm]) -> Segments:
        """A fault outlasts a gap. After a restart frames are numbered anew, so it becomes another item."""
        return self.close_item(setup) if lost is None else ()
