"""The segmenter for items that touch, or that only their features reveal: Viterbi decoding with a bounded lag."""

from typing import Annotated

import numpy as np
from msgspec import field
from pydantic import Field

from beltwise.detectors.arrays import Bools, Floats
from beltwise.detectors.block import Block
from beltwise.detectors.decisions.policy import Name
from beltwise.detectors.kernels.viterbi import Choices, advance, trace
from beltwise.detectors.parts.topology import measurable
from beltwise.detectors.segmenters.base import Segmenter
from beltwise.detectors.segmenters.interface import Segments, Setup
from beltwise.detectors.segmenters.settings import Segmenting, TrainingItems
from beltwise.detectors.settings import Settings


class HMMSettings(Settings):
    """How the segmenter of kind `hmm` is trained, and how long it may wait."""

    background: Name | None = None
    """The label that means no item. Frames without a label are background too."""
    states: Annotated[int, Field(gt=0, le=16)] = 1
    """States that an item of each class passes through."""
    min_frames: Annotated[int, Field(gt=0, le=256)] | None = None
    """The shortest item. By default, three quarters of the shortest in training, up to 16."""
    lag: Annotated[int, Field(ge=2, le=100_000)] = 16
    """A frame is assigned for good at most this many frames after it came."""


class ByHMM(Segmenting):
    """As a hidden Markov model decodes."""

    hmm: HMMSettings = HMMSettings()

    reports_ends = True

    @property
    def training_items(self) -> TrainingItems:
        return TrainingItems.LABELS

    @property
    def hmm_settings(self) -> HMMSettings:
        return self.hmm

    def start(self) -> "HMMSegmenter":
        return HMMSegmenter()


class HMMSegmenter(Segmenter[ByHMM], tag="Viterbi"):
    """Frames wait here until their state is final."""

    waiting: list[Block] = field(default_factory=list)
    scores: Floats | None = None
    choices: Choices | None = None
    decoded: int = 0
    """How many of the waiting frames are in `choices`."""
    fresh: int = 0
    """How many are not. None can become final before the lag is used up, so they are scored together then."""

    @property
    def is_busy(self) -> bool:
        return bool(self.item or self.waiting)

    @property
    def frames_held(self) -> int:
        return super().frames_held + sum(len(block.x) for block in self.waiting)

    def feed(self, block: Block, setup: Setup[ByHMM]) -> Segments:
        if not len(block.x):
            return
        self.waiting.append(block)
        self.fresh += len(block.x)
        if self.decoded + self.fresh >= setup.settings.hmm.lag:
            yield from self._decode(setup)
        if self.waiting:
            self.waiting[-1] = self.waiting[-1].copied()

    def catch_up(self, setup: Setup[ByHMM]) -> Segments:
        """Take the best path so far as final."""
        if self.fresh:
            yield from self._decode(setup)
        if setup.hmm and self.decoded and self.scores is not None and self.choices is not None:
            topology = setup.hmm.topology
            states, arcs = np.empty((2, self.decoded), np.int64)
            trace(topology.graph, self.choices[: self.decoded], int(np.argmax(self.scores)), states, arcs)
            yield from self._release(*topology.segments(states, arcs), setup)
        self.decoded = 0

    def settle(self, setup: Setup[ByHMM]) -> Segments:
        """Decoding then starts afresh, from any state."""
        yield from self.catch_up(setup)
        self.scores = self.choices = None

    def _decode(self, setup: Setup[ByHMM]) -> Segments:
        assert setup.hmm is not None
        topology = setup.hmm.topology
        if self.scores is None or self.choices is None:
            self.scores = np.zeros(len(topology.phase))
            self.choices = np.zeros((setup.settings.hmm.lag, len(self.scores)), np.uint16)
        frames = np.concatenate([part.x for part in self.waiting])[self.decoded :]
        emissions = setup.hmm.emissions.log_likelihood(measurable(frames))
        self.fresh = 0
        states, arcs, self.decoded = advance(topology.graph, emissions, self.scores, self.choices, self.decoded)
        return self._release(*topology.segments(states, arcs), setup)

    def _release(self, inside: Bools, opens: Bools, setup: Setup[ByHMM]) -> Segments:
        """The oldest waiting frames are final. For each: is it in an item, and does something begin with it?"""
        while len(inside):
            block = self.waiting[0]
            final = min(len(block.x), len(inside))
            starts = [0, *(np.flatnonzero(opens[1:final]) + 1).tolist()]
            if opens[0]:
                yield from self.close_item(setup)
            yield from self.take_runs(block, [*starts, final], inside[starts].tolist(), setup)
            self.waiting[:1] = [block.after(final, setup.stride)] if final < len(block.x) else []
            inside, opens = inside[final:], opens[final:]
