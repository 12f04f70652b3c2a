"""Under load, a source's messages of one frame each become one block. The decisions are the same, at far less cost."""

from array import array

import numpy as np

from beltwise.detectors.block import Stamps
from beltwise.stream.log import DEFAULT_SOURCE, Block, Entry
from beltwise.stream.wire.messages import Decoder, Message

_UNSTAMPED = (None, None, None)


class Joiner:
    """Call `settle` before the entries are read."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._width = decoder, len(decoder.channels)
        self._block: Block | None = None
        self._named: str | int | None = None
        self._values = array("d")
        self._stamps: list[tuple[Stamps, Stamps, Stamps]] = []

    def append(self, entries: list[Entry], body: bytes, source: str = DEFAULT_SOURCE) -> Entry:
        """Returns the last of the entries, which now holds the message. Raises `Refused`."""
        message, block = self._decoder.parse(body), self._block
        if block is not None and message.source == self._named and entries[-1] is block and self._joins(message, block):
            return block
        if self._stamps:
            self.settle()
        entries.append(entry := self._decoder.entry(message, source))
        self._block, self._named = entry if type(entry) is Block else None, message.source
        return entry

    def settle(self) -> None:
        block, self._block = self._block, None
        if block is None or not self._stamps:
            return
        stamps, self._stamps = [(block.key, block.time, block.position), *self._stamps], []
        block.x = np.concatenate([block.x, np.frombuffer(self._values).reshape(-1, self._width)])
        self._values = array("d")
        if stamps.count(_UNSTAMPED) < len(stamps):
            columns = (None if each.count(None) == len(each) else list(each) for each in zip(*stamps, strict=True))
            block.key, block.time, block.position = columns

    def _joins(self, message: Message, block: Block) -> bool:
        """Anything unusual is left to the decoder, which can say what is wrong with it."""
        x, width, stamps = message.x, self._width, (message.key, message.time, message.position)
        if (
            message.seq != (None if block.seq is None else block.seq + 1 + len(self._stamps))
            or (message.epoch, message.context, message.label) != (block.epoch, block.context, None)
            or (message.start or message.end or message.features not in (None, self._decoder.channels))
            or (stamps != _UNSTAMPED and list in map(type, stamps))
            or not (self._stamps or self._can_grow(block))
        ):
            return False
        if type(x) is bytes and (message.width, len(x), message.dtype) == (width, 8 * width, "float64"):
            self._values.frombytes(x)
        else:
            try:
                values = [x[name] for name in self._decoder.channels] if type(x) is dict else x
                if type(values) is not list or len(values) != width or self._decoder.categories:
                    return False
                self._values.fromlist(values)
            except (KeyError, TypeError, OverflowError):
                return False
        self._stamps.append(stamps)
        return True

    @staticmethod
    def _can_grow(block: Block) -> bool:
        return len(block.x) == 1 and not block.end and list not in map(type, (block.key, block.time, block.position))
