"""A source's raw frames, through the front end again at another sensitivity.

Recorded scores cannot just be scaled, since a monitor's slow levels depend on which frames it found abnormal.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.frontend.preprocessor import Preprocessor
from beltwise.detectors.model import Model
from beltwise.stream.evaluation.alarm_trend import scores_and_limit
from beltwise.stream.log import Block
from beltwise.stream.pipeline.layout import ContextPlan
from beltwise.stream.pipeline.segmentation import through_front_end

_FRAMES_IN_A_BLOCK = 1024
"""Smaller blocks are joined up to this."""
_RATES_KEPT = 2


class RawFrames:
    """Its blocks are numbered by place, which goes on through gaps and restarts. One after a break has `start`."""

    def __init__(self) -> None:
        self._blocks: deque[Block] = deque()
        self._end, self._next_seq = 0, -1
        self._scores: dict[float, tuple[Ints, Floats]] = {}

    def add(self, block: Block, most: int | None) -> int:
        """Keeps about the latest `most` frames. Returns what turns this block's frame numbers into places."""
        seq, place, blocks = block.seq or 0, self._end, self._blocks
        if not len(block.x):
            return place - seq
        if seq == self._next_seq and len(blocks[-1].x) < _FRAMES_IN_A_BLOCK:
            blocks[-1].x = np.concatenate([blocks[-1].x, block.x])
        else:
            blocks.append(Block(block.x.copy(), block.source, place, start=seq != self._next_seq))
        self._end, self._next_seq, self._scores = place + len(block.x), seq + len(block.x), {}
        while most and len(blocks) > 1 and self._end - (blocks[1].seq or 0) >= most:
            blocks.popleft()
        return place - seq

    def rescored(self, places: Ints, recorded: Floats, plan: ContextPlan, model: Model, rate: float) -> Floats:
        """The scores at these places. Where the frames are no longer kept, they are the `recorded` ones."""
        if rate not in self._scores:
            self._scores = dict([*self._scores.items(), (rate, self._run(plan, model, rate))][-_RATES_KEPT:])
        own, scores = self._scores[rate]
        rows = own.searchsorted(places, "right")
        return np.where(rows > 0, np.append(np.nan, scores)[rows], recorded)

    def _run(self, plan: ContextPlan, model: Model, rate: float) -> tuple[Ints, Floats]:
        assert plan.front is not None
        settings = plan.front.settings
        assert settings.monitor is not None
        monitor = settings.monitor.model_copy(update={"false_alarm_rate": rate})
        front = Preprocessor(settings.model_copy(update={"monitor": monitor}), plan.front.inputs)
        plan, state = replace(plan, front=front), front.start()
        places, scores = [np.empty(0, np.int64)], [np.empty(0)]
        for number, block in enumerate(self._blocks):
            if block.start and number:
                front.interrupt(state)
            features, _ = through_front_end(plan, block, state)
            places.append((features.seq or 0) + plan.stride * np.arange(len(features.x)))
            scores.append(scores_and_limit(plan, model, features.x)[0])
        return np.concatenate(places), np.concatenate(scores)
