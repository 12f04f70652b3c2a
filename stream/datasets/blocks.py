"""A table as a stream of blocks, as a sensor would send them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from beltwise.configs.schema import Columns
from beltwise.detectors.arrays import Values
from beltwise.detectors.errors import InputError
from beltwise.detectors.rows import Categories
from beltwise.stream.counters import wrapped_by
from beltwise.stream.datasets.columns import SEQ, Roles
from beltwise.stream.log import DEFAULT_SOURCE, Block
from beltwise.stream.tables import Table


def table_blocks(
    table: Table,
    channels: Sequence[str],
    categories: Categories,
    columns: Columns,
    *,
    numbered: bool,
    source: str = DEFAULT_SOURCE,
    also: Sequence[str] = (),
) -> Iterator[tuple[Block, dict[str, Values]]]:
    """Each block, with its rows' texts in the columns named `also`. If `numbered`, a `seq` column shows gaps."""
    numbered = numbered and SEQ not in channels and table.find(SEQ) is not None
    roles = Roles(channels, list(categories), seq=SEQ if numbered else None)
    texts = [*categories, *also, *filter(None, (columns.item, columns.group, columns.time, columns.context))]
    numbers = list(dict.fromkeys([*roles.numbers, *filter(None, [columns.position])]))
    expected, wrapped = Counter[str](), Counter[str]()
    for chunk in table.chunks(numbers, texts):
        frames = roles.frames(replace(chunk, numbers=chunk.numbers[:, : len(roles.numbers)]), categories)
        text = chunk.texts
        breaks = np.zeros(len(frames) - 1, bool)
        for name in filter(None, (columns.group, columns.context)):
            breaks |= text[name][1:] != text[name][:-1]
        if numbered:
            seq = chunk.numbers[:, roles.numbers.index(SEQ)]
            if not ((seq >= 0) & (seq < 2**53) & (seq == np.floor(seq))).all():
                raise InputError(f"{table.name}, column {SEQ!r}: it holds more than frame numbers; mend or rename it")
            breaks |= np.diff(seq) != 1
        for start, stop in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(frames)]):
            block = Block(frames[start:stop], source, int(seq[start]) if numbered else None)
            block.source = (text[columns.group][start] if columns.group else None) or source
            if block.seq is not None:
                wrapped[block.source] = wrapped_by(wrapped[block.source], expected[block.source], block.seq)
                block.seq += wrapped[block.source]
                expected[block.source] = block.seq + len(block.x)
            block.context = text[columns.context][start] if columns.context else None
            block.time = text[columns.time][start:stop].tolist() if columns.time else None
            if columns.position:
                positions = chunk.numbers[start:stop, numbers.index(columns.position)].tolist()
                block.position = [None if position != position else position for position in positions]
            block.key = [key or "" for key in text[columns.item][start:stop]] if columns.item else None
            yield block, {name: text[name][start:stop] for name in also}
