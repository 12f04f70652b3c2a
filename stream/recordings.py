"""A table as a stream of blocks, and decisions as a table."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np

from beltwise.configs.schema import Columns
from beltwise.detectors.arrays import Values
from beltwise.detectors.errors import InputError
from beltwise.detectors.flags import flag_names
from beltwise.detectors.rows import Categories, encode_levels
from beltwise.stream.log import DEFAULT_SOURCE, Block
from beltwise.stream.outputs import Decisions
from beltwise.stream.tables import Chunk, Table, Writer

SEQ = "seq"
_ROWS_AT_ONCE, _ROWS_A_PIECE = 32_768, 32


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


def texts_of(values: Any, rows: int) -> Values:
    """A column of text from one value, or from one for each row."""
    if not isinstance(values, list | np.ndarray):
        return np.array([None if values is None else str(values)], object).repeat(rows)  # `full` would copy the text
    return np.array([None if value is None else str(value) for value in values], object)


class Gathering:
    """Joins small pieces of a table before they are written. With none at all, it writes the `header`."""

    def __init__(self, writer: Writer, header: dict[str, Values]) -> None:
        self._writer, self._header = writer, header
        self._pieces: list[dict[str, Values]] = []
        self._rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None:
            self._flush()

    def write(self, columns: dict[str, Values]) -> None:
        self._pieces.append(columns)
        self._rows += len(next(iter(columns.values()))) + _ROWS_A_PIECE
        if self._rows > _ROWS_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        pieces, self._pieces, self._rows = self._pieces or [self._header], [], 0
        self._writer.write({name: np.concatenate([piece[name] for piece in pieces]) for name in self._header})


class DecisionTable(Gathering):
    """The same columns for every batch: a class or an action that one lacks has empty cells."""

    def __init__(self, writer: Writer, classes: Iterable[str], actions: Iterable[str], extras: Sequence[str]) -> None:
        self._classes, self._actions, self._extras = list(dict.fromkeys(classes)), list(dict.fromkeys(actions)), extras
        none, table = np.empty(0, int), np.empty((0, 0))
        nothing: Any = [none] * 7
        super().__init__(writer, self._columns(Decisions([], [], [], "", 0.0, *nothing, table, table, table)))  # type: ignore[call-arg]

    def add(self, decisions: Decisions) -> None:
        self.write(self._columns(decisions))

    def _columns(self, decisions: Decisions) -> dict[str, Values]:
        rows = len(decisions)

        def named(names: Sequence[str | None], indices: Values) -> Values:
            return np.array(names, object)[indices]

        def spread(title: str, names: Sequence[str], own: Sequence[str], table: Values) -> dict[str, Values]:
            by_name = dict(zip(own, table.T, strict=False))
            return {f"{title}_{name}": by_name[name] if name in by_name else np.full(rows, np.nan) for name in names}

        flags = [" ".join(flag_names(bits)) or None for bits in range(int(decisions.flags.max(initial=0)) + 1)]
        return {
            "item": decisions.item,
            "class": named(decisions.classes, decisions.likeliest),
            "action": named(decisions.actions, decisions.action),
            **spread("posterior", self._classes, decisions.classes, decisions.posterior),
            **spread("risk", self._actions, decisions.actions, decisions.risk),
            **spread("log_likelihood", self._classes, decisions.classes, decisions.log_likelihood),
            "flags": named(flags, decisions.flags),
            "source": named(decisions.sources, decisions.source),
            "first": decisions.first,
            "last": decisions.last,
            "model": texts_of(decisions.model, rows),
            **{name: _extra(name, getattr(decisions, name), rows) for name in self._extras},
        }


def _extra(name: str, values: Any, rows: int) -> Values:
    return np.full(rows, values, float) if name in ("clock", "chance", "audit", "expires") else texts_of(values, rows)
