"""Several files, read as the one table that they would make."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from beltwise.configs.schema import Columns
from beltwise.detectors.errors import InputError
from beltwise.stream.tables import cells
from beltwise.stream.tables.opening import name_of_file, open_table, rereadable
from beltwise.stream.tables.source import Bookmark, one_line_errors
from beltwise.stream.tables.table import SURVEYED_CELLS, Chunk, FileTable, FirstCells, Table

_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson", ".xlsx", ".lvm", ".arff")
FILE_COLUMN = "file"
"""Tables that lack such a column get each row's file under this name, once it is made the group or the item."""


class File(NamedTuple):
    name: str
    """As the user wrote it."""
    path: str
    """Absolute, so that any process finds it."""
    columns: Columns | None = None
    times: tuple[str, ...] = ()
    """As for `Table.with_times`."""

    @contextmanager
    def open(self) -> Iterator[FileTable]:
        with open_table(self.path, self.columns, self.name) as table:
            yield table.with_times(*self.times)

    def chunks_from(
        self, table: FileTable, bookmark: Bookmark | None, numbers: Sequence[str], texts: Sequence[str]
    ) -> Iterator[tuple[Bookmark | None, Chunk]]:
        adds_name = FILE_COLUMN in texts and not table.find(FILE_COLUMN)
        own = [name for name in texts if not (adds_name and name == FILE_COLUMN)]
        for reached, chunk in table.chunks_from(bookmark, numbers, own):
            if adds_name:
                chunk.texts[FILE_COLUMN] = np.full(len(chunk), self.name, object)
            yield reached, chunk


class Mark(NamedTuple):
    """Where to go on reading several files."""

    file: int = 0
    bookmark: Bookmark | None = None
    row: int = 0
    """How many rows of all the files lie before it."""


def title_of(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"


def marked_chunks(
    files: Sequence[File], numbers: Sequence[str], texts: Sequence[str], start: Mark
) -> Iterator[tuple[Mark, Chunk]]:
    """The chunks from `start` on, each with the latest mark at or before it."""
    mark = start
    row = start.row
    for at in range(start.file, len(files)):
        mark = mark if at == start.file else Mark(at, None, row)
        with files[at].open() as table:
            for bookmark, chunk in files[at].chunks_from(table, mark.bookmark, numbers, texts):
                mark = Mark(at, bookmark, row) if bookmark else mark
                yield mark, chunk
                row += len(chunk)


class Tables(Table):
    """Its columns are those of any file. Reading one of them from a file that lacks it is an error."""

    def __init__(self, files: Sequence[File], first: FileTable, other_columns: Iterable[Sequence[str]]) -> None:
        self.files = files
        self._first = first
        self.name = title_of([file.name for file in files])
        self.columns = first.columns
        for columns in other_columns:
            self.columns += tuple(column for column in columns if not self.find(column))

    def chunks(self, numbers: Sequence[str] = (), texts: Sequence[str] = ()) -> Iterator[Chunk]:
        for file, table in zip(self.files, self.tables(), strict=True):
            yield from (chunk for _, chunk in file.chunks_from(table, None, numbers, texts))

    def with_file_column(self) -> Self:
        other = copy(self)
        other.columns += () if self.find(FILE_COLUMN) else (FILE_COLUMN,)
        return other

    def with_times(self, *names: str) -> Self:
        other = copy(self)
        other.files = [file._replace(times=file.times + names) for file in self.files]
        other._first = self._first.with_times(*names)
        return other

    def first_cells(self, columns: Sequence[str]) -> dict[str, FirstCells]:
        found: dict[str, FirstCells] = {}
        wanting = list(columns)
        for table in self.tables():
            known_as = {own: column for column in wanting if (own := table.find(column))}
            for own, more in table.first_cells(list(known_as)).items():
                column = known_as[own]
                found[column] = _continued(found[column], more) if column in found else more
            if not (wanting := [c for c in wanting if c not in found or len(found[c].cells) < SURVEYED_CELLS]):
                break
        return {column: found[column] for column in columns}

    def tables(self) -> Iterator[FileTable]:
        for at, file in enumerate(self.files):
            with file.open() if at else nullcontext(self._first) as table:
                yield table


def _continued(first: FirstCells, more: FirstCells) -> FirstCells:
    later = more.cells if more.decimal_mark == first.decimal_mark else cells.with_marks_swapped(more.cells)
    return first._replace(cells=pl.concat([first.cells, later])[:SURVEYED_CELLS])


@contextmanager
def open_files(files: Sequence[File], executor: Callable[..., Iterator[Any]] = map) -> Iterator[Tables]:
    """`executor` is a `map` that reads the headers, which for a packed file takes as long as the rest."""
    with files[0].open() as first:
        yield Tables(files, first, executor(_columns_of, files[1:]))


def _columns_of(file: File) -> tuple[str, ...]:
    with file.open() as table:
        return table.columns


@contextmanager
def open_tables(
    paths: Sequence[str | Path], executor: Callable[..., Iterator[Any]] = map, columns: Columns | None = None
) -> Iterator[Tables]:
    """A folder stands for the tables in it. `-` is standard input."""
    with TemporaryDirectory(prefix="beltwise-") as scratch:
        files: dict[Path, File] = {}
        for path in expanded(paths):
            with one_line_errors(name := name_of_file(path)):
                found = rereadable(Path(path), Path(scratch)).resolve()
            if found in files:
                raise InputError(f"{name} is given twice, so its items would count twice; name it once")
            files[found] = File(name, str(found), columns)
        if not files:
            raise InputError("no table is given; name some files, or a folder of them")
        with open_files(list(files.values()), executor) as tables:
            names_files = columns and FILE_COLUMN in (columns.group, columns.item)
            yield tables.with_file_column() if names_files else tables


def expanded(paths: Sequence[str | Path]) -> list[str | Path]:
    """With each folder replaced by its tables, at any depth, in the order of their paths."""
    return [each for path in paths for each in (_tables_in(Path(path)) if Path(path).is_dir() else [path])]


def _tables_in(folder: Path) -> list[Path]:
    def is_table(path: Path) -> bool:
        # Other tools leave drafts and markers under such names.
        is_hidden = any(part.startswith((".", "_", "~$")) for part in path.relative_to(folder).parts)
        return not is_hidden and path.name.lower().removesuffix(".gz").endswith(_SUFFIXES) and not path.is_dir()

    if not (found := sorted(filter(is_table, folder.rglob("*")))):
        raise InputError(f"{folder} holds no file that ends in {', '.join(_SUFFIXES)}; name the tables themselves")
    return found
