"""Under load, a source's messages of one frame each, or of readings, become one entry. Only the cost changes."""

import math
from array import array

import numpy as np

from beltwise.detectors.block import Stamps
from beltwise.stream.log import DEFAULT_SOURCE, Block, Entry, Readings
from beltwise.stream.readings.columns import LONGEST_TEXT
from beltwise.stream.readings.values import is_good, seconds_in
from beltwise.stream.wire.messages import Decoder, Message

_UNSTAMPED = (None, None, None)


_NO_READINGS = np.empty(0, np.int64), np.empty(0), np.empty(0)


class SingleReadings:
    """Messages of one number each, from the source of the first. They are in `entry` after `settle`."""

    def __init__(self, first: Message, source: str) -> None:
        self._named = first.source
        self.entry = Readings([], *_NO_READINGS, source if first.source is None else str(first.source))
        self._places: dict[str, int] = {}
        self._tags = array("q")
        self._times = array("d")
        self._values = array("d")

    def joins(self, message: Message) -> bool:
        """Anything unusual is left to the decoder."""
        tag, time = message.tag, message.time
        if type(tag) is not str or message.source != self._named or message.x is not None or message.label is not None:
            return False
        if type(time) is list or type(quality := message.quality) is list or len(tag) > LONGEST_TEXT:
            return False
        try:
            self._values.append(message.value)
        except (TypeError, OverflowError):
            return False
        if quality is not None and not is_good(quality):
            self._values[-1] = math.nan
        self._times.append(time if type(time) is float else seconds_in(time))
        self._tags.append(self._places.setdefault(tag, len(self._places)))
        return True

    def settle(self) -> None:
        entry = self.entry
        entry.tags = list(self._places)
        entry.tag, entry.time, entry.value = np.array(self._tags), np.array(self._times), np.array(self._values)


def _into_the_first(batches: list[Readings]) -> None:
    first = batches[0]
    places: dict[str, int] = {}
    tags, rows = [], 0
    texts: dict[int, str] = {}
    for each in batches:
        tags.append(np.array([places.setdefault(name, len(places)) for name in each.tags], np.int64)[each.tag])
        texts |= {rows + row: text for row, text in each.texts.items()}
        rows += len(each.tag)
    first.time = np.concatenate([each.time for each in batches])
    first.value = np.concatenate([each.value for each in batches])
    first.tags, first.tag, first.texts = list(places), np.concatenate(tags), texts


class Joiner:
    """Call `settle` before the entries are read."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._width = decoder, len(decoder.channels)
        self._block: Block | None = None
        self._named: str | int | None = None
        self._values = array("d")
        self._stamps: list[tuple[Stamps, Stamps, Stamps]] = []

        self._readings: SingleReadings | None = None
        self._batches: list[Readings] = []
        """Consecutive ones of one source. The first is the entry, and takes in the others."""

    def append(self, entries: list[Entry], body: bytes, source: str = DEFAULT_SOURCE) -> Entry:
        """Returns the last of the entries, which now holds the message. Raises `Refused`."""
        message, block = self._decoder.parse(body), self._block
        if (readings := self._readings) is not None:
            if entries[-1] is readings.entry and readings.joins(message):
                return readings.entry
            self.settle()
        if block is not None and message.source == self._named and entries[-1] is block and self._joins(message, block):
            return block
        if self._stamps:
            self.settle()
        if message.tag is not None and (begun := SingleReadings(message, source)).joins(message):
            self._readings, self._block = begun, None
            entries.append(begun.entry)
            return begun.entry
        entry = self._decoder.entry(message, source)
        if type(entry) is Readings:
            if self._batches and entries[-1] is (first := self._batches[0]) and entry.source == first.source:
                self._batches.append(entry)
                return first
            self.settle()
            self._batches = [entry]
        entries.append(entry)
        self._block, self._named = entry if type(entry) is Block else None, message.source
        return entry

    def settle(self) -> None:
        batches, self._batches = self._batches, []
        if len(batches) > 1:
            _into_the_first(batches)
        if self._readings is not None:
            self._readings.settle()
            self._readings = None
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
            or block.source in self._decoder.sensors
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
