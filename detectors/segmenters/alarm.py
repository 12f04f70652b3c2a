"""The segmenter for monitoring a process: its items are the faults."""

import math
from itertools import pairwise

import numpy as np
from pydantic import PositiveInt

from beltwise.detectors.arrays import Bools
from beltwise.detectors.block import Block
from beltwise.detectors.parts.items import runs
from beltwise.detectors.segmenters.base import Segmenter
from beltwise.detectors.segmenters.interface import Abnormal, Normal, Segments, Setup
from beltwise.detectors.segmenters.settings import Segmenting, TrainingItems

_GROWTH, _MEMORY = 1.5, 4
"""The off delay grows by this factor whenever abnormal frames return within so many off delays."""


class ByAlarm(Segmenting):
    """One item for each stretch of abnormal frames."""

    off_frames: PositiveInt = 1
    """Normal frames in a row that clear an alarm."""
    max_off_frames: PositiveInt | None = None
    """Against chatter, the off delay grows up to this while abnormal frames come and go."""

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
    quiet: int = 0
    """Those of them that lay well within the limit."""
    grown: int = 0
    """The off delay as chatter has made it, or 0 before the first abnormal frame."""

    def note_abnormal(self, settings: ByAlarm) -> None:
        if self.calm or not self.grown:
            is_chatter = self.calm < _MEMORY * self.grown and self.quiet < _MEMORY * settings.off_frames
            self.grown = math.ceil(_GROWTH * self.off_delay(settings)) if is_chatter else settings.off_frames
        self.calm = self.quiet = 0

    def note_normal(self, is_quiet: Bools, settings: ByAlarm) -> None:
        """Enough quiet frames show that the fault is over, and cut a long off delay short."""
        needed = _MEMORY * settings.off_frames - self.quiet
        quiet = np.flatnonzero(is_quiet)
        if 0 < needed <= len(quiet):
            self.grown = min(self.grown, self.calm + int(quiet[needed - 1]) + 1)
        self.quiet += len(quiet)
        self.calm += len(is_quiet)

    def off_delay(self, settings: ByAlarm) -> int:
        return max(min(self.grown, settings.max_off_frames or 0), settings.off_frames)

    def feed(self, block: Block, setup: Setup[ByAlarm]) -> Segments:
        if not len(block.x):
            return
        assert setup.preview is not None
        self.lacks_beginning = False  # each frame is judged by itself
        _, is_normal = setup.preview.judge(block.x, None)
        is_quiet = setup.preview.is_quiet(block.x) if setup.settings.max_off_frames else np.zeros_like(is_normal)
        edges = runs(is_normal, len(is_normal)).tolist() if len(is_normal) > 1 else [0, 1]
        for start, stop in pairwise(edges):
            if not is_normal[start]:
                self.note_abnormal(setup.settings)
                yield from self.take_run(block, start, stop, True, setup)
                assert self.item is not None
                after_decision = max(self.item.length - setup.settings.min_frames, 0)
                yield Abnormal(block.x[max(stop - after_decision, start) : stop])
                continue
            calm = self.calm
            self.note_normal(is_quiet[start:stop], setup.settings)
            off_frames = self.off_delay(setup.settings)
            still_ringing = off_frames - 1 - calm if self.item and self.item.decided else 0
            cleared = min(start + max(still_ringing, 0), stop)
            yield from self.take_run(block, start, cleared, True, setup)
            after = min(cleared + 1, stop) if self.item else stop  # the events keep the order of their frames
            yield Normal(block.x[start:after], off_frames)
            yield from self.take_run(block, cleared, stop, False, setup)
            if after < stop:
                yield Normal(block.x[after:stop], off_frames)

    def interrupt(self, lost: int | None, setup: Setup[ByAlarm]) -> Segments:
        """A fault outlasts a gap. After a restart frames are numbered anew, so it becomes another item."""
        return self.close_item(setup) if lost is None else ()
