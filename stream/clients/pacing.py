"""Sending recorded frames at a sensor's pace."""

import time
from collections.abc import Collection, Sequence
from itertools import pairwise

from beltwise.detectors.block import Stamp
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
        self._expected: dict[str, int] = {}
        self._marked_contexts = marked_contexts
        self._contexts: dict[str, str] = {}
        self._keys: dict[str, Stamp] = {}

    def send(self, block: Block, features: Sequence[str] | None = None) -> None:
        step = max(int(self._rate / _SENDS_A_SECOND), 1) if self._rate else max(len(block.x), 1)
        was_in_an_item = self._keys.get(block.source) not in (None, "")
        starts, ends = self._marks(block)
        self._reveal_break(block, starts, was_in_an_item)
        for at, stop in pairwise(sorted({*range(0, len(block.x), step), *starts, *ends, len(block.x)})):
            if self._rate:
                time.sleep(max(self._began + self.frames / self._rate - time.monotonic(), 0))
            if at in ends:
                self._sender.end(block.source)
            part = block.reframed(block.x[at:stop], 0, slice(at, stop))
            self._sender.send(
                part.x,
                source=block.source,
                seq=None if at else block.seq,
                features=features or self._features,
                key=part.key,
                time=part.time,
                position=part.position,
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

    def _reveal_break(self, block: Block, starts: set[int], was_in_an_item: bool) -> None:
        """Where the numbers jump, the line must flag the items on both sides. A mark would vouch for them."""
        if block.seq is None:
            return
        source, expected = block.source, self._expected.get(block.source, block.seq)
        self._expected[source] = block.seq + len(block.x)
        if block.seq == expected:
            return
        if 0 in starts and not was_in_an_item:  # it began at some time during the break
            self._sender.send(block.x[:0], source=source, features=self._features, start=True)
        starts.discard(0)
        if block.seq < expected:  # within one epoch, that would pass for a repeat
            self._sender.restart(source)
        self._sender.send(block.x[:0], source=source, features=self._features, seq=block.seq)
