"""Sending recorded frames at a sensor's pace."""

import time
from collections.abc import Sequence

from beltwise.stream.clients.sender import Sender
from beltwise.stream.log import Block

_SENDS_A_SECOND = 200


class Pacer:
    def __init__(self, sender: Sender, rate: float | None, features: Sequence[str] | None = None) -> None:
        self._sender, self._rate, self._features = sender, rate, features
        self._began, self.frames = time.monotonic(), 0
        self._shifts: dict[str, tuple[int, int]] = {}

    def send(self, block: Block) -> None:
        step = max(int(self._rate / _SENDS_A_SECOND), 1) if self._rate else max(len(block.x), 1)
        seq = self._rising(block)
        for at in range(0, len(block.x), step):
            if self._rate:
                time.sleep(max(self._began + self.frames / self._rate - time.monotonic(), 0))
            part = block.reframed(block.x[at : at + step], 0, slice(at, at + step))
            self._sender.send(
                part.x,
                source=block.source,
                seq=None if at else seq,
                features=self._features,
                key=part.key,
                time=part.time,
                context=block.context,
            )
            self.frames += len(part.x)

    def _rising(self, block: Block) -> int | None:
        """A recording's numbers may start over, and within one epoch that would pass for a repeat."""
        if block.seq is None:
            return None
        shift, expected = self._shifts.get(block.source, (0, 0))
        if block.seq + shift < expected:
            self._sender.end(block.source)
            shift = expected - block.seq
        self._shifts[block.source] = shift, block.seq + shift + len(block.x)
        return block.seq + shift
