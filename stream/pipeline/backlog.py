"""Items that have been cut and wait to be scored together."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.block import Stamp, Stamps
from beltwise.detectors.flags import Flag
from beltwise.detectors.kernels.compiling import bare_kernel
from beltwise.detectors.rows import sealed
from beltwise.detectors.segmenters.interface import Item
from beltwise.stream.log import STAMPS, Block
from beltwise.stream.pipeline.source import SourceState

_RUN_FIELDS = 9
"""The numbers that describe a run of like items. `_expand` names them."""
_SOURCE, _SLOT, _NUMBER, _FIRST, _LAST, _FLAGS = range(6)
"""The integer columns of a batch, in the order of its fields."""


class ItemBatch(Struct, gc=False):
    frames: Floats
    bounds: Ints
    """Item i has the frames from bounds[i] up to bounds[i + 1]."""
    source: Ints
    """Indices into `sources`."""
    slot: Ints
    number: Ints
    first: Ints
    last: Ints
    flags: Ints | None
    """None if no item has any."""
    sources: list[SourceState]
    stamps: dict[str, list[Any]]
    """Columns that go into the decisions as they are."""
    belts: list[Floats | None] = []
    """Empty, or how the empty belt read before each item."""

    @classmethod
    def of(cls, source: SourceState, frames: Floats, bounds: Ints | None) -> "ItemBatch":
        """Items to preview, which have no numbers yet."""
        bounds = np.arange(len(frames) + 1) if bounds is None else bounds
        zeros = np.zeros(len(bounds) - 1, np.int64)
        return cls(frames, bounds, zeros, zeros + source.slot, zeros, zeros, zeros, None, [source], {})

    @property
    def ragged_bounds(self) -> Ints | None:
        """The bounds, unless every item is a single frame."""
        return None if len(self.frames) == len(self.number) else self.bounds

    def flagged(self, which: Bools, flag: Flag) -> "ItemBatch":
        return replace(self, flags=which * flag.value | (0 if self.flags is None else self.flags))

    def part(self, start: int, stop: int) -> "ItemBatch":
        if (start, stop) == (0, len(self.number)):
            return self
        bounds = self.bounds[start : stop + 1]
        columns = self.source, self.slot, self.number, self.first, self.last
        source, slot, number, first, last = (column[start:stop] for column in columns)
        flags = None if self.flags is None else self.flags[start:stop]
        stamps = {name: values[start:stop] for name, values in self.stamps.items()}
        frames = self.frames[bounds[0] : bounds[-1]]
        belts = self.belts[start:stop]
        return ItemBatch(
            frames, bounds - bounds[0], source, slot, number, first, last, flags, self.sources, stamps, belts
        )


@bare_kernel
def _expand(runs: Ints, bounds: Ints, columns: Ints) -> int:
    """Runs of like items into the integer columns of `ItemBatch`, as rows. Returns all their flags."""
    at = bounds[0] = every_flag = 0
    for run in range(0, len(runs), _RUN_FIELDS):
        count, length, source, slot, number, first, last, flags, stride = runs[run : run + _RUN_FIELDS]
        every_flag |= flags
        for step in range(count):
            bounds[at + 1] = bounds[at] + length
            columns[_SOURCE, at] = source
            columns[_SLOT, at] = slot
            columns[_NUMBER, at] = number + step
            columns[_FIRST, at] = first + step * stride
            columns[_LAST, at] = last + step * stride
            columns[_FLAGS, at] = flags
            at += 1
    return every_flag


class Backlog:
    def __init__(self) -> None:
        self.items = 0
        self._blocks: list[Block] = []
        self._runs: list[int] = []
        self._indices: dict[int, int] = {}
        self._sources: list[SourceState] = []
        self._stamped = False
        self._extras: dict[str, dict[int, Stamps]] = {}
        """By column, then by the index of the run."""
        self._belts: dict[int, Floats | None] = {}

    def add(self, source: SourceState, item: Item, flags: int, stride: int, extras: Mapping[str, Any]) -> None:
        """Give it the source's next number, these `flags` beside its own, and these stamps beside its block's."""
        block, items = item.block, item.count
        index = self._indices.get(source.slot)
        if index is None:
            index = self._indices[source.slot] = len(self._sources)
            self._sources.append(source)
        if block.position is not None or item.last_position is not None:
            extras = {"last_position": block.position if item.last_position is None else item.last_position, **extras}
        for name, stamps in extras.items():
            self._extras.setdefault(name, {})[len(self._blocks)] = stamps
        self._blocks.append(block)
        length = len(block.x) // items
        first = block.seq or 0
        flags |= item.flags
        self._runs += (items, length, index, source.slot, source.next_item, first, item.last, flags, stride)
        if block.key is not None or block.time is not None or block.position is not None:
            self._stamped = True
        if source.belt:
            self._belts[self.items] = source.belt.before(first)
        source.next_item += items
        self.items += items

    def gather(self) -> ItemBatch:
        blocks = self._blocks
        frames = blocks[0].x if len(blocks) == 1 else np.concatenate([block.x for block in blocks])
        bounds = np.empty(self.items + 1, np.int64)
        rows = np.empty((_FLAGS + 1, self.items), np.int64)
        flags = rows[_FLAGS] if _expand(np.array(self._runs, np.int64), bounds, rows) else None
        stamps = {name: column for name in STAMPS if (column := self._column(name))} if self._stamped else {}
        for name, given in self._extras.items():
            stamps[name] = self._spread(list(map(given.get, range(len(blocks)))))
        belts = list(map(self._belts.get, range(self.items))) if self._belts else []
        source, slot, number, first, last = rows[_SOURCE], rows[_SLOT], rows[_NUMBER], rows[_FIRST], rows[_LAST]
        return ItemBatch(sealed(frames), bounds, source, slot, number, first, last, flags, self._sources, stamps, belts)

    def _column(self, name: str) -> list[Stamp] | None:
        given = [getattr(block, name) for block in self._blocks]
        return None if given.count(None) == len(given) else self._spread(given)

    def _spread(self, given: list[Stamps]) -> list[Stamp]:
        """From the stamps of each run to one for each item."""
        column: list[Stamp] = []
        for stamps, items in zip(given, self._runs[::_RUN_FIELDS], strict=True):
            column += stamps if isinstance(stamps, list) else [stamps] * items
        return column
