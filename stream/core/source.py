"""What the pipeline knows of one source, and how it tells gaps, repeats and restarts apart."""

import math
from collections import Counter

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from beltwise.stream.feed.front_end import FrontState
from beltwise.stream.feed.segmenters import Segmenter
from beltwise.stream.log import Block
from beltwise.stream.tags import Tags, seconds_of

_EPOCHS_KEPT = 8
_LARGEST_COUNT = 2**63 - 1
"""Wild frame numbers must not make a count too large to store."""


class Source(Struct):
    name: str
    slot: int
    """Its place in the order of first appearance."""
    segmenter: Segmenter
    front: FrontState | None
    context: str = ""
    epoch: str | int | None = None
    expected: int | None = None
    """The number of the next frame."""
    earlier_epochs: list[tuple[str | int, int]] = field(default_factory=list)
    """With the frame that each would have sent next."""
    next_item: int = 0
    heard: float = 0.0
    """The uptime at its latest frame."""
    time: float = -math.inf
    """The latest of the sender's own times, in seconds."""

    def admit(self, block: Block, counts: Counter[str]) -> tuple[Block | None, int | None]:
        """Number a block and drop what it repeats.

        Returns what is left, and how many frames were lost before it: None after a restart, when nobody can know.
        """
        if block.epoch == self.epoch and self.expected is not None and block.seq in (None, self.expected):
            fresh = replace(block, seq=self.expected) if block.seq is None else block
            self.expected += len(block.x)
            return fresh, 0
        same_epoch, numbered = block.epoch == self.epoch, block.seq is not None
        expected = self.expected if same_epoch else dict(self.earlier_epochs).get(block.epoch)  # type: ignore[arg-type]
        seq = block.seq if block.seq is not None else expected or 0
        if not numbered:
            block = replace(block, seq=seq)
        restarted = not same_epoch and self.expected is not None
        if expected is not None and seq < expected:
            if block.epoch is None:
                expected, restarted = None, True
            else:
                repeated = min(expected - seq, len(block.x))
                counts["frames_repeated"] += repeated
                if repeated == len(block.x):
                    return None, 0
                block, seq = block.after(repeated), expected
        if expected is None or seq > expected:
            name = "frames_before_joining" if expected is None else "frames_lost"
            counts[name] = min(counts[name] + seq - (expected or 0), _LARGEST_COUNT)
        if not same_epoch:
            self._change_epoch(block.epoch)
        self.expected = seq + len(block.x)
        if restarted:
            counts["restarts"] += 1
            return block, None
        return block, 0 if expected is None else seq - expected

    def steps_back(self, times: Tags) -> int:
        """How often a block's times run backwards. What is missing, or is no time, is passed over."""
        if not isinstance(times, list) or len(times) == 1:
            before, now = self.time, seconds_of(times[0] if isinstance(times, list) else times)
            self.time = before if math.isnan(now) else now
            return int(now < before)
        try:
            seconds = np.array(times, float)
        except (ValueError, OverflowError):
            seconds = np.array(list(map(seconds_of, times)))
        seconds = np.append(self.time, seconds[~np.isnan(seconds)])
        self.time = float(seconds[-1])
        return int(np.count_nonzero(seconds[1:] < seconds[:-1]))

    def _change_epoch(self, epoch: str | int | None) -> None:
        if self.epoch is not None and self.expected is not None:
            others = [entry for entry in self.earlier_epochs if entry[0] != self.epoch]
            self.earlier_epochs = [*others, (self.epoch, self.expected)][-_EPOCHS_KEPT:]
        self.epoch = epoch
