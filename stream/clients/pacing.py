"""Sending recorded frames at a sensor's pace."""

import time
from collections.abc import Collection, Sequence
from itertools import pairwise

from beltwise.detectors.block import Tag
from beltwise.stream.clients.sender import Sender
from beltwise.stream.log import Block

_SENDS_A_SECOND = 200


class Pacer:
    """In the `marked_contexts`, where the line waits for `start` and `end`, the frames' keys say where those belong."""

    def __init__(
        self,
        sender: Sender,
        rate: float | None,
        features: Sequence[str] | None = None,
        marked_contexts: Collection[str] = (),
    ) -> None:
        self._sender, self._rate, self._features = sender, rate, features
        self._began, self.frames = time.monotonic(), 0
        self._shifts: dict[str, tuple[int, int]] = {}
        self._marked_contexts = marked_contexts
        self._contexts: dict[str, str] = {}
        self._keys: dict[str, Tag] = {}

    def send(self, block: Block) -> None:
        step = max(int(self._rate / _SENDS_A_SECOND), 1) if self._rate else max(len(block.x), 1)
        seq = self._rising(block)
        starts, ends = self._marks(block)
        for at, stop in pairwise(sorted({*range(0, len(block.x), step), *starts, *ends, len(block.x)})):
            if self._rate:
                time.sleep(max(self._began + self.frames / self._rate - time.monotonic(), 0))
            if at in ends:
                self._sender.end(block.source)
            part = block.reframed(block.x[at:stop], 0, slice(at, stop))
            self._sender.send(
                part.x,
                source=block.source,
                seq=None if at else seq,
                features=self._features,
                key=part.key,
                time=part.time,
                context=block.context,
                start=at in starts,
            )
            self.frames += len(part.x)

    def _marks(self, block: Block) -> tuple[set[int], set[int]]:
        """The frames that begin an item, and those that begin the empty belt after one."""
        starts, ends = set[int](), set[int]()
        if block.context is not None:
            self._contexts[block.source] = block.context
        if self._contexts.get(block.source, "") not in self._marked_contexts:
            return starts, ends
        for at, key in enumerate(block.key if isinstance(block.key, list) else [block.key] * len(block.x)):
            if key is None or key != self._keys.get(block.source, ""):
                (ends if key == "" else starts).add(at)
            self._keys[block.source] = key
        return starts, ends

    def _rising(self, block: Block) -> int | None:
        """A recording's numbers may start over, and within one epoch that would pass for a repeat."""
        if block.seq is None:
            return None
        shift, expected = self._shifts.get(block.source, (0, 0))
        if block.seq + shift < expected:
            self._sender.end(block.source)
            self._keys.pop(block.source, None)
            shift = expected - block.seq
        self._shifts[block.source] = shift, block.seq + shift + len(block.x)
        return block.seq + shift
