"""An open table: its columns by name, and its rows as arrays."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from beltwise.detectors.arrays import Floats, Ints, Values
from beltwise.detectors.errors import BeltwiseWarning, InputError, listing, suggestion
from beltwise.stream.tables import cells
from beltwise.stream.tables.features import holds_numbers, objection
from beltwise.stream.tables.source import PLACE, Batch, Bookmark, Source, one_line_errors

SURVEYED_CELLS = 5000


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows. A missing number is NaN, and missing text is None."""

    numbers: Floats  # (rows, columns)
    texts: dict[str, Values]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Ints) -> "Chunk":
        return Chunk(self.numbers[rows], {name: column[rows] for name, column in self.texts.items()})

    @classmethod
    def joined(cls, chunks: Sequence["Chunk"]) -> "Chunk":
        if len(chunks) == 1:
            return chunks[0]
        texts = {name: np.concatenate([chunk.texts[name] for chunk in chunks]) for name in chunks[0].texts}
        return cls(np.concatenate([chunk.numbers for chunk in chunks]), texts)


class FirstCells(NamedTuple):
    """What a column is judged by."""

    title: str
    cells: pl.Series
    """The first that are not missing, however far down a sparse column has them."""
    decimal_mark: str


class Table(ABC):
    """The rows of one file, or of several as if they were one."""

    name: str
    columns: tuple[str, ...]

    @abstractmethod
    def chunks(self, numbers: Sequence[str] = (), texts: Sequence[str] = ()) -> Iterator[Chunk]:
        """The rows from the start, in chunks of bounded size. No chunk is empty."""

    @abstractmethod
    def first_cells(self, columns: Sequence[str]) -> dict[str, FirstCells]: ...

    def find(self, name: str) -> str | None:
        """The column of that name or, failing that, the one that differs only in case and spaces."""
        if name in self.columns:
            return name
        matches = [column for column in self.columns if _folded(column) == _folded(name)]
        if len(matches) > 1:
            raise InputError(f"{self.name}: {name!r} could be any of the columns {listing(matches)}; rename one")
        return matches[0] if matches else None

    def require(self, name: str) -> str:
        column = self.find(name)
        if column is None:
            raise InputError(f"{self.name} has no column {name!r}; {suggestion(name, self.columns)}")
        return column

    def survey(self, columns: Sequence[str] | None = None) -> dict[str, str | None]:
        """For each column, why it is not usable as a feature, or None if it is."""
        found = self.first_cells(self.columns if columns is None else columns)
        return {column: objection(*first) for column, first in found.items()}

    def read(self, numbers: Sequence[str] = (), texts: Sequence[str] = ()) -> Chunk:
        return Chunk.joined([no_rows(numbers, texts), *self.chunks(numbers, texts)])


def no_rows(numbers: Sequence[str], texts: Sequence[str]) -> Chunk:
    return Chunk(np.empty((0, len(numbers))), {name: np.empty(0, object) for name in texts})


class FileTable(Table):
    """`is_in_place` is false for a file that had to be unpacked, where a bookmark would save nothing."""

    def __init__(self, name: str, source: Source, is_in_place: bool) -> None:
        self.name = name
        self._source = source
        self._is_in_place = is_in_place
        self._fields: dict[str, int] = {}
        self._titles = self._names(pl.Series(source.header, dtype=pl.String))
        for field, title in enumerate(self._titles):
            column = title or f"column {field + 1}"
            if title is not None and self._fields.setdefault(column, field) != field:
                raise InputError(f"{name}: two columns are named {column!r}; rename one")
        self.columns = tuple(self._fields)
        self._is_numeric: dict[str, bool] = {}

    def chunks(self, numbers: Sequence[str] = (), texts: Sequence[str] = ()) -> Iterator[Chunk]:
        return (chunk for _, chunk in self.chunks_from(None, numbers, texts))

    def chunks_from(
        self, start: Bookmark | None, numbers: Sequence[str], texts: Sequence[str]
    ) -> Iterator[tuple[Bookmark | None, Chunk]]:
        """Each chunk with its bookmark, if a later reading can begin there."""
        number_columns = list(map(self.require, numbers))
        text_columns = {name: self.require(name) for name in texts}
        return (
            (
                bookmark if self._is_in_place else None,
                Chunk(
                    self._numbers(batch, number_columns),
                    {name: self._texts(batch, column) for name, column in text_columns.items()},
                ),
            )
            for bookmark, batch in self._batches(number_columns, list(text_columns.values()), start)
        )

    def first_cells(self, columns: Sequence[str]) -> dict[str, FirstCells]:
        samples = {column: pl.Series(dtype=pl.String) for column in columns}
        for _, batch in self._batches((), columns, None):
            for column, sample in samples.items():
                if len(sample) < SURVEYED_CELLS:
                    text = _as_text(self._cells(batch, column)).drop_nulls().str.strip_chars()
                    sample.append(text.filter(~cells.is_among(text, cells.NO_NUMBER)))
            if all(len(sample) >= SURVEYED_CELLS for sample in samples.values()):
                break
        return {
            column: FirstCells(self._titles[self._fields[column]], sample[:SURVEYED_CELLS], self._source.decimal_mark)
            for column, sample in samples.items()
        }

    def _batches(self, numbers: Sequence[str], texts: Sequence[str], start: Bookmark | None) -> Iterator[Batch]:
        with one_line_errors(self.name):
            fields = {self._fields[c] for c in numbers}, {self._fields[c] for c in texts}
            yield from ((bookmark, batch) for bookmark, batch in self._source.batches(*fields, start) if batch.height)

    def _cells(self, batch: pl.DataFrame, column: str) -> pl.Series:
        return batch[str(self._fields[column])]

    def _numbers(self, batch: pl.DataFrame, columns: Sequence[str]) -> Floats:
        if not columns:
            return np.empty((batch.height, 0))
        frame = pl.DataFrame({str(at): self._parse(batch, column) for at, column in enumerate(columns)})
        return frame.to_numpy(order="c", writable=True)

    def _parse(self, batch: pl.DataFrame, column: str) -> pl.Series:
        values = self._cells(batch, column)
        if values.dtype.is_numeric():
            return values if values.dtype == pl.Float64 else values.cast(pl.Float64)
        text = _as_text(values)
        mark = self._source.decimal_mark
        numbers = cells.as_numbers(text, mark)
        unparsed = numbers.is_null().arg_true()
        bad = unparsed.filter(~cells.is_among(text.gather(unparsed), cells.NO_NUMBER))
        if len(bad):
            raise InputError(
                f"{self.name}, {self._source.unit} {batch[PLACE][bad[0]]}, column {column!r}: {text[bad[0]][:40]!r} "
                f"is not a plain number; write it like 1234{mark}5, or leave the cell empty"
            )
        return numbers

    def _names(self, text: pl.Series) -> pl.Series:
        return cells.trimmed(cells.unguarded(text) if self._source.guards_formulas else text)

    def _texts(self, batch: pl.DataFrame, column: str) -> Values:
        text = _as_text(self._cells(batch, column)).fill_null("")
        distinct = text.unique()  # Classes and items repeat, so each is spelt once.
        names = cells.one_spelling(self._names(distinct), self._source.decimal_mark)
        is_missing = names.is_in(cells.NO_TEXT)
        is_doubtful = cells.is_among(names, cells.DOUBTFUL_TEXT)
        if is_doubtful.any() and self._means_missing(column, names.filter(is_doubtful)[0]):
            is_missing |= is_doubtful
        codes = text.cast(pl.Enum(distinct)).to_physical().to_numpy()
        spelt: Values = names.set(is_missing, None).to_numpy()[codes]
        return spelt

    def _means_missing(self, column: str, marker: str) -> bool:
        """Among numbers `NA` is a gap. Among words it may be a class, which must not vanish."""
        if column not in self._is_numeric:
            self._is_numeric[column] = holds_numbers(*self.first_cells([column])[column][1:])
            if not self._is_numeric[column]:
                message = f"{self.name}, column {column!r}: {marker!r} is read as a name; empty the cell if it is a gap"
                warnings.warn(message, BeltwiseWarning, stacklevel=2)
        return self._is_numeric[column]


def _folded(name: str) -> str:
    return "".join(name.casefold().split())


def _as_text(values: pl.Series) -> pl.Series:
    if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Duration):  # polars casts none of these to text.
        return pl.Series([None if value is None else str(value) for value in values.to_list()], dtype=pl.String)
    return (values.fill_nan(None) if values.dtype.is_float() else values).cast(pl.String)
