"""A source's raw frames, through the front end again at another sensitivity.

Recorded scores cannot just be scaled, since a monitor's slow levels depend on which frames it found abnormal. A long
history takes seconds, so a run is done in slices, and then goes on with each new frame.
"""

import time
from collections import deque
from dataclasses import replace

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.frontend.preprocessor import Preprocessor
from beltwise.detectors.model import Model
from beltwise.stream.evaluation.alarm_trend import scores_and_limit
from beltwise.stream.log import Block
from beltwise.stream.pipeline.layout import ContextPlan

_FRAMES_IN_A_BLOCK = 2048
"""Smaller blocks are joined up to this, and larger ones are run in such parts."""
_SECONDS_IN_A_SLICE = 0.08
_RUNS_KEPT = 6
"""Enough for several windows, which would otherwise keep ending each other's."""


class Rescoring:
    """One run at one rate.

    Attributes:
        place: Of the next frame to run.
    """

    def __init__(self, plan: ContextPlan, model: Model, rate: float, place: int) -> None:
        assert plan.front is not None
        settings = plan.front.settings
        assert settings.monitor is not None
        monitor = settings.monitor.model_copy(update={"false_alarm_rate": rate})
        self._front = Preprocessor(settings.model_copy(update={"monitor": monitor}), plan.front.inputs)
        self._plan = replace(plan, front=self._front)
        self._model = model
        self._state = self._front.start()
        self._began = self.place = place
        self._places, self._scores = [np.empty(0, np.int64)], [np.empty(0)]

    def take_part_of(self, block: Block) -> None:
        done = self.place - (block.seq or 0)
        part = Block(
            block.x[done : done + _FRAMES_IN_A_BLOCK], block.source, self.place, start=block.start and not done
        )
        if part.start and self.place > self._began:
            self._front.interrupt(self._state)
        features, _ = self._plan.features_of(part, self._state)
        self._places.append((features.seq or 0) + self._plan.stride * np.arange(len(features.x)))
        self._scores.append(scores_and_limit(self._plan, self._model, features.x)[0])
        self.place += len(part.x)

    def at(self, places: Ints, recorded: Floats) -> Floats:
        """The scores at these places, which rise. Before its first frame, they are the `recorded` ones."""
        own, scores = np.concatenate(self._places), np.concatenate(self._scores)
        first = max(int(own.searchsorted(places[0], "right")) - 1, 0)
        self._places, self._scores = [own := own[first:]], [scores := scores[first:]]
        rows = own.searchsorted(places, "right")
        return np.where(rows > 0, np.append(np.nan, scores)[rows], recorded)


class RawFrames:
    """Its blocks are numbered by place, which goes on through gaps and restarts. One after a break has `start`."""

    def __init__(self) -> None:
        self._blocks: deque[Block] = deque()
        self._end, self._next_seq = 0, -1
        self._runs: dict[float, Rescoring] = {}

    def add(self, block: Block, most: int | None) -> int:
        """Keeps about the latest `most` frames. Returns what turns this block's frame numbers into places."""
        seq, place, blocks = block.seq or 0, self._end, self._blocks
        if not len(block.x):
            return place - seq
        if seq == self._next_seq and len(blocks[-1].x) < _FRAMES_IN_A_BLOCK:
            blocks[-1].x = np.concatenate([blocks[-1].x, block.x])
        else:
            blocks.append(Block(block.x.copy(), block.source, place, start=seq != self._next_seq))
        self._end, self._next_seq = place + len(block.x), seq + len(block.x)
        while most and len(blocks) > 1 and self._end - (blocks[1].seq or 0) >= most:
            blocks.popleft()
        return place - seq

    def end_runs(self) -> None:
        """After a change of the plan or the model."""
        self._runs = {}

    def rescoring(self, plan: ContextPlan, model: Model, rate: float) -> Rescoring:
        """The run at that rate, taken one slice further."""
        first, deadline = self._first, time.monotonic() + _SECONDS_IN_A_SLICE
        if (run := self._runs.pop(rate, None)) is None or run.place < first:
            run = Rescoring(plan, model, rate, first)
        self._runs = dict([*self._runs.items(), (rate, run)][-_RUNS_KEPT:])
        for block in self._blocks:
            while run.place < (block.seq or 0) + len(block.x):
                run.take_part_of(block)
                if time.monotonic() > deadline:
                    return run
        return run

    def share_done(self, run: Rescoring) -> float:
        return 1.0 if run.place == self._end else (run.place - self._first) / (self._end - self._first)

    @property
    def _first(self) -> int:
        return (self._blocks[0].seq or 0) if self._blocks else self._end
