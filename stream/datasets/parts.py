"""Dividing files among tasks so that no item is split. The division follows from the files alone."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import NamedTuple

import numpy as np

from beltwise.detectors.errors import InputError
from beltwise.stream.datasets.columns import Roles
from beltwise.stream.datasets.executors import Executor, while_wanted
from beltwise.stream.tables import Chunk, Table
from beltwise.stream.tables.many import File, Mark, marked_chunks
from beltwise.stream.tables.table import no_rows

_Ids = tuple[str | None, ...]


@contextmanager
def naming(place: str) -> Iterator[None]:
    """For work on rows that no longer know their file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def head_of(table: Table, roles: Roles, rows: int) -> Chunk:
    """All the rows or, if there are more than so many, one more."""
    chunks = [no_rows(roles.numbers, roles.texts)]
    held = 0
    for chunk in while_wanted(table.chunks(roles.numbers, roles.texts)):
        chunks.append(chunk[: rows + 1 - held])
        if (held := held + len(chunk)) > rows:
            break
    return Chunk.joined(chunks)


def chains(files: Sequence[File], ids: Sequence[str], executor: Executor) -> list[list[File]]:
    """The files, each by itself unless an item runs on from one into the next.

    `ids` are the column of the items and that of their groups, if there are any.
    """
    if not ids or len(files) == 1:
        return [[file] for file in files]
    found: list[list[File]] = []
    latest: _Ids = (None,)
    for file, ends in zip(files, executor(_ends, files, repeat(ids)), strict=True):
        if latest[0] is not None and (ends is None or ends[0] == latest):
            found[-1].append(file)
        else:
            found.append([file])
        latest = ends[1] if ends else latest
    return found


def _ends(file: File, ids: Sequence[str]) -> tuple[_Ids, _Ids] | None:
    """The ids of the first row and of the last."""
    ends = None
    with file.open() as table:
        for _, chunk in while_wanted(file.chunks_from(table, None, (), ids)):
            first, last = (tuple(chunk.texts[name][row] for name in ids) for row in (0, -1))
            ends = ends[0] if ends else first, last
    return ends


def _last_item(chunk: Chunk, ids: Sequence[str]) -> int:
    """The row at which it starts. A row between items stands alone."""
    changes = [chunk.texts[name][1:] != chunk.texts[name][:-1] for name in ids]
    is_start = np.any(changes, axis=0) | np.equal(chunk.texts[ids[0]][1:], np.array(None))
    return int(np.flatnonzero(np.append(True, is_start))[-1])


class TablePart(NamedTuple):
    """Some rows of a chain of files."""

    files: Sequence[File]
    mark: Mark = Mark()
    """At or before the first of them."""
    first: int = 0
    stop: int | None = None

    def batches(self, roles: Roles, ids: Sequence[str]) -> Iterator["Batch"]:
        return _whole_items(while_wanted(self._batches(roles)), ids)

    def _batches(self, roles: Roles) -> Iterator["Batch"]:
        row = self.mark.row
        for mark, chunk in marked_chunks(self.files, roles.numbers, roles.texts, self.mark):
            if len(own := chunk[max(self.first - row, 0) : None if self.stop is None else self.stop - row]):
                yield Batch(mark, max(row, self.first), own)
            row += len(chunk)
            if self.stop is not None and row >= self.stop:
                return


class Batch(NamedTuple):
    mark: Mark
    first: int
    """The number of its first row in the chain."""
    rows: Chunk


def _whole_items(batches: Iterable[Batch], ids: Sequence[str]) -> Iterator[Batch]:
    """The last item of each batch may go on, so it is held back for the next."""
    held = None
    for batch in batches:
        joined = held._replace(rows=Chunk.joined([held.rows, batch.rows])) if held else batch
        if not ids:
            yield joined
        elif cut := _last_item(joined.rows, ids):
            yield joined._replace(rows=joined.rows[:cut])
            held = Batch(batch.mark, joined.first + cut, joined.rows[cut:])
        else:
            held = joined
    if held:
        yield held


def divided(files: Sequence[File], borders: Iterable[tuple[Mark, int]], rows: int) -> list[TablePart]:
    """Parts of at least so many rows, where the format allows. `borders` are the batches' marks and first rows."""
    parts = [TablePart(files)]
    for mark, first in borders:
        if first - parts[-1].first >= rows and mark.row > parts[-1].first:
            parts[-1:] = parts[-1]._replace(stop=first), TablePart(files, mark, first)
    return parts
