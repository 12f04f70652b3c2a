"""A table as a stream of blocks, as a sensor would send them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from beltwise.configs.schema import Columns
from beltwise.detectors.arrays import Values
from beltwise.detectors.errors import InputError
from beltwise.detectors.rows import Categories, encode_levels
from beltwise.stream.log import DEFAULT_SOURCE, Block
from beltwise.stream.tables import Chunk, Table

SEQ = "seq"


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
    numbers = [name for name in channels if name not in categories]
    numbered = numbered and SEQ not in channels and table.find(SEQ) is not None
    texts = [*categories, *also, *filter(None, (columns.item, columns.group, columns.time, columns.context))]
    for chunk in table.chunks(numbers + [SEQ] * numbered, texts):
        frames, text = _frames(chunk, channels, numbers, categories), chunk.texts
        breaks = np.zeros(len(frames) - 1, bool)
        for name in filter(None, (columns.group, columns.context)):
            breaks |= text[name][1:] != text[name][:-1]
        if numbered:
            seq = chunk.numbers[:, -1]
            if not ((seq >= 0) & (seq < 2**53) & (seq == np.floor(seq))).all():
                raise InputError(f"{table.name}, column {SEQ!r}: it holds more than frame numbers; mend or rename it")
            breaks |= np.diff(seq) != 1
        for start, stop in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(frames)]):
            block = Block(frames[start:stop], source, int(seq[start]) if numbered else None)
            block.source = (text[columns.group][start] if columns.group else None) or source
            block.context = text[columns.context][start] if columns.context else None
            block.time = text[columns.time][start:stop].tolist() if columns.time else None
            block.key = [key or "" for key in text[columns.item][start:stop]] if columns.item else None
            yield block, {name: text[name][start:stop] for name in also}


def _frames(chunk: Chunk, channels: Sequence[str], numbers: list[str], categories: Categories) -> Values:
    if not categories:
        return chunk.numbers[:, : len(numbers)]
    coded = {name: encode_levels(chunk.texts[name], levels) for name, levels in categories.items()}
    return np.column_stack(
        [coded[name] if name in coded else chunk.numbers[:, numbers.index(name)] for name in channels]
    )
