"""An open table: its columns by name, and its rows as arrays."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from beltwise.configs.schema import Columns
from beltwise.detectors.arrays import Floats, Ints, Values
from beltwise.detectors.errors import InputError, listing, suggestion
from beltwise.detectors.names import label_key
from beltwise.stream.tables import cells, times
from beltwise.stream.tables.features import holds_numbers, objection
from beltwise.stream.tables.source import PLACE, Batch, Bookmark, Source, one_line_errors, warn

SURVEYED_CELLS = 5000
_CELLS_FOR_A_UNIT = 50
_TYPOS = 0.1
"""A label of two letters is a slip only if it is this much rarer than its twin. `Co` and `CO` may be two classes."""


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


class LazyChunk(NamedTuple):
    """Consecutive rows, of which a column is converted only as it is asked for. No cell becomes an object."""

    cells: Callable[[str], pl.Series]
    """As the file has them."""
    numbers: Callable[[str], tuple[Floats, Ints]]
    """And the rows that hold other text, which are NaN."""
    distinct: Callable[[str], tuple[pl.Series, Ints]]
    times: Callable[[str], Iterator[times.Times]]


class Table(ABC):
    """The rows of one file, or of several as if they were one."""

    name: str
    columns: tuple[str, ...]

    @abstractmethod
    def chunks(self, numbers: Sequence[str] = (), texts: Sequence[str] = ()) -> Iterator[Chunk]:
        """The rows from the start, in chunks of bounded size. No chunk is empty."""

    @abstractmethod
    def first_cells(self, columns: Sequence[str]) -> dict[str, FirstCells]: ...

    def with_times(self, *names: str) -> Self:
        """The same table, but the dates in these columns come as ISO 8601, as those in `data.time` do."""
        return self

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
            raise InputError(f"{self.name} has no column {name!r}; {self._remedy_for(name)}")
        return column

    def _remedy_for(self, name: str) -> str:
        if name != Columns().label:
            return suggestion(name, self.columns)
        # Nobody typed this name, and a verdict is usually among the last columns, which a long list would cut off.
        return f"name the column of labels as --label or data.label (from the last: {listing(reversed(self.columns))})"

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

    def __init__(self, name: str, source: Source, stated: Columns, is_in_place: bool) -> None:
        self.name = name
        self._source = source
        self._stated = stated
        self._is_in_place = is_in_place
        self._fields: dict[str, int] = {}
        self._titles = self._names(pl.Series(source.header, dtype=pl.String))
        self._repeated = {title for title, count in Counter(self._titles).items() if title and count > 1}
        for field, title in enumerate(self._titles):
            column = f"{title} (column {field + 1})" if title in self._repeated else title or f"column {field + 1}"
            if title is not None and self._fields.setdefault(column, field) != field:
                raise InputError(f"{name}: two columns are named {column!r}; rename one")
        self.columns = tuple(self._fields)
        self._times = {_folded(stated.time)} if stated.time else set()
        self._roles = {_folded(role or "") for role in (stated.label, stated.item, stated.group, stated.context)}
        # Each is found by a reading of its own, when a cell first needs it.
        self._is_numeric: dict[str, bool] = {}
        self._units: dict[str, str] = {}
        self._dates: dict[str, str | None] = {}
        self._time_readers: dict[str, times.TimeReader] = {}
        self._labels: dict[str, str] | None = None

    def with_times(self, *names: str) -> Self:
        other = copy(self)
        other._times = self._times | set(map(_folded, names))
        return other

    def find(self, name: str) -> str | None:
        if name in self._repeated:
            copies = [column for column, field in self._fields.items() if self._titles[field] == name]
            raise InputError(
                f"{self.name}: two columns are named {name!r}; rename one, or use one of {listing(copies)}"
            )
        return super().find(name)

    def chunks(self, numbers: Sequence[str] = (), texts: Sequence[str] = ()) -> Iterator[Chunk]:
        return (chunk for _, chunk in self.chunks_from(None, numbers, texts))

    def chunks_from(
        self, start: Bookmark | None, numbers: Sequence[str], texts: Sequence[str]
    ) -> Iterator[tuple[Bookmark | None, Chunk]]:
        """Each chunk with its bookmark, if a later reading can begin there."""
        number_columns = list(map(self.require, numbers))
        text_columns = {name: self.require(name) for name in texts}
        dates = [date for column in text_columns.values() if (date := self._date_beside(column))]
        return (
            (
                bookmark if self._is_in_place else None,
                Chunk(
                    self._numbers(batch, number_columns),
                    {name: self._texts(batch, column) for name, column in text_columns.items()},
                ),
            )
            for bookmark, batch in self._batches(number_columns, [*text_columns.values(), *dates], start)
        )

    def lazy_chunks(self, numbers: Sequence[str], texts: Sequence[str]) -> Iterator[LazyChunk]:
        def lazy(batch: pl.DataFrame) -> LazyChunk:
            return LazyChunk(
                lambda name: self._cells(batch, self.require(name)),
                lambda name: self._numbers_among_words(batch, self.require(name)),
                lambda name: self._distinct(batch, self.require(name)),
                lambda name: self._times_in(batch, self.require(name)),
            )

        texts = list(map(self.require, texts))
        texts += filter(None, map(self._date_beside, list(texts)))
        return (lazy(batch) for _, batch in self._batches(list(map(self.require, numbers)), texts, None))

    def first_cells(self, columns: Sequence[str]) -> dict[str, FirstCells]:
        samples = {column: pl.Series(dtype=pl.String) for column in columns}
        batches = (batch for _, batch in self._batches((), columns, None))
        for batch in (part for whole in batches for part in whole.iter_slices(2 * SURVEYED_CELLS)):
            for column, sample in samples.items():
                if len(sample) < SURVEYED_CELLS:
                    text = _as_text(self._cells(batch, column))
                    if self._codes(column) or cells.all_numbers(text) is None:
                        text = text.drop_nulls().str.strip_chars()
                        text = text.filter(~cells.is_among(text, [*cells.NO_NUMBER, *self._codes(column)]))
                    sample.append(text)
            if all(len(sample) >= SURVEYED_CELLS for sample in samples.values()):
                break
        found = {}
        for column, sample in samples.items():
            unit = cells.unit_of(sample[:_CELLS_FOR_A_UNIT]) if cells.all_numbers(sample) is None else ""
            self._units[column] = unit
            title = "date" if self._fields[column] in self._source.periods else self._titles[self._fields[column]]
            first = sample[:SURVEYED_CELLS].str.strip_suffix(unit) if unit else sample[:SURVEYED_CELLS]
            found[column] = FirstCells(title, first, self._source.decimal_mark)
        return found

    def _codes(self, column: str) -> list[str]:
        """The user's own, for missing values. A class or an id may be spelt like one."""
        return [] if self._has_role(column) else self._stated.missing_words

    def _has_role(self, column: str) -> bool:
        return _folded(column) in self._roles

    def _batches(self, numbers: Sequence[str], texts: Sequence[str], start: Bookmark | None) -> Iterator[Batch]:
        with one_line_errors(self.name):
            fields = {self._fields[c] for c in numbers}, {self._fields[c] for c in texts}
            yield from ((bookmark, batch) for bookmark, batch in self._source.batches(*fields, start) if batch.height)

    def _cells(self, batch: pl.DataFrame, column: str) -> pl.Series:
        return batch.get_column(str(self._fields[column]))

    def _numbers(self, batch: pl.DataFrame, columns: Sequence[str]) -> Floats:
        if not columns:
            return np.empty((batch.height, 0))
        frame = pl.DataFrame([self._parse(batch, column).alias(str(at)) for at, column in enumerate(columns)])
        return self._without_codes(frame.to_numpy(order="c", writable=True))

    def _numbers_among_words(self, batch: pl.DataFrame, column: str) -> tuple[Floats, Ints]:
        """Each tag of a long-format file may have a unit of its own."""
        numbers, words = self._parse_leniently(batch, column, lambda: cells.UNIT_AFTER_A_NUMBER)
        return self._without_codes(numbers.to_numpy(writable=True)), np.array(words, np.int64)

    def _without_codes(self, numbers: Floats) -> Floats:
        for code in self._stated.missing_numbers:
            numbers[numbers == code] = np.nan
        return numbers

    def _parse_leniently(
        self, batch: pl.DataFrame, column: str, unit: Callable[[], str]
    ) -> tuple[pl.Series, list[int]]:
        """The numbers, and the rows that are neither numbers nor missing. `unit` gives a pattern that is dropped."""
        values = self._cells(batch, column)
        if values.dtype.is_numeric():
            return values if values.dtype == pl.Float64 else values.cast(pl.Float64), []
        text = _as_text(values)
        mark = self._source.decimal_mark
        numbers = cells.as_numbers(text, mark)
        unparsed = numbers.is_null().arg_true()
        odd = unparsed.filter(~cells.is_among(text.gather(unparsed), [*cells.NO_NUMBER, *self._codes(column)]))
        if not len(odd):
            return numbers, []
        bare = text.gather(odd).str.strip_chars().str.replace(f"(?:{unit()})$", "")
        mended = cells.as_numbers(cells.plain_numbers(bare, mark, bool(self._stated.decimal)), mark)
        return numbers.scatter(odd, mended), odd.filter(mended.is_null()).to_list()

    def _parse(self, batch: pl.DataFrame, column: str) -> pl.Series:
        def unit() -> str:
            if column not in self._units:
                self.first_cells([column])
            return pl.escape_regex(self._units[column])

        numbers, bad = self._parse_leniently(batch, column, unit)
        if bad:
            cell, mark = _as_text(self._cells(batch, column))[bad[0]].strip()[:40], self._source.decimal_mark
            remedy = "name it in data.missing if it is a gap, or set data.header or data.footer if the row is no data"
            if re.match(cells.NUMBER_LIKE, cell):
                remedy = "set data.decimal, since the file does not show if a point or a comma is its decimal mark"
            raise InputError(
                f"{self._place(batch, bad[0], column)}: {cell!r} is not a plain number; "
                f"write it like 1234{mark}5, or {remedy}"
            )
        return numbers

    def _place(self, batch: pl.DataFrame, row: int, column: str) -> str:
        return f"{self.name}, {self._source.unit} {batch[PLACE][row]}, column {column!r}"

    def _names(self, text: pl.Series) -> pl.Series:
        return cells.trimmed(cells.unguarded(text) if self._source.guards_formulas else text)

    def _texts(self, batch: pl.DataFrame, column: str) -> Values:
        names, places = self._distinct(batch, column)
        spelt: Values = names.to_numpy()[places]
        return spelt

    def _distinct(self, batch: pl.DataFrame, column: str) -> tuple[pl.Series, Ints]:
        """The column's texts, and each row's place among them."""
        text = self._dated(batch, column)
        is_time = _folded(column) in self._times
        if is_time and not self._stated.time_format and text.str.contains(times.ISO).all():
            return text, np.arange(len(text))
        distinct = text.unique(maintain_order=is_time)  # Classes and items repeat, so each is spelt once.
        names = self._spelt(distinct)
        is_missing = names.is_in(cells.NO_TEXT)
        if codes := self._codes(column):
            is_missing |= cells.is_among(names, codes)
        is_doubtful = cells.is_among(names, cells.DOUBTFUL_TEXT)
        if is_doubtful.any() and (is_time or self._means_missing(column, names.filter(is_doubtful)[0])):
            is_missing |= is_doubtful
        names = names.set(is_missing, None)
        if is_time:
            names = self._iso_times(
                names, column, lambda at: self._place(batch, text.index_of(distinct[at]) or 0, column)
            )
        elif _folded(column) == _folded(self._stated.label):
            names = self._one_label_each(names, column)
        return names, text.cast(pl.Enum(distinct)).to_physical().to_numpy()

    def _spelt(self, text: pl.Series) -> pl.Series:
        return cells.one_spelling(self._names(text), self._source.decimal_mark)

    def _whole(self, column: str) -> Iterator[pl.Series]:
        for _, batch in self._batches((), [column], None):
            yield _as_text(self._cells(batch, column)).drop_nulls()

    def _date_beside(self, column: str) -> str | None:
        """Many loggers write the time of day in one column, and its date in the next."""
        if _folded(column) not in self._times:
            return None
        if column not in self._dates:
            at = self.columns.index(column)
            is_clock = self.first_cells([column])[column].cells.str.contains(times.CLOCK).any()
            beside = self.first_cells(self.columns[max(at - 1, 0) : at + 2]) if is_clock else {}
            self._dates[column] = next((name for name, first in beside.items() if times.are_dates(first.cells)), None)
        return self._dates[column]

    def _dated(self, batch: pl.DataFrame, column: str) -> pl.Series:
        """The column as text. A time of day gets its date."""
        text = _as_text(self._cells(batch, column)).fill_null("")
        if not (date := self._date_beside(column)):
            return text
        day = _as_text(self._cells(batch, date)).fill_null("").str.strip_chars().str.strip_suffix(" 00:00:00")
        clock = text.str.strip_chars()
        return (day + " " + clock).zip_with(clock.str.contains(times.CLOCK), text)

    def _time_reader(self, column: str) -> times.TimeReader:
        def date_order() -> str | None:
            """A table's columns of times share one."""
            sources = [self._date_beside(name) or name for name in self.columns if _folded(name) in self._times]
            first = (each.cells for each in self.first_cells(sources).values())
            return times.date_order(chain(first, *map(self._whole, sources)))

        return self._time_readers.setdefault(column, times.TimeReader(self._stated.time_format, date_order))

    def _times_in(self, batch: pl.DataFrame, column: str) -> Iterator[times.Times]:
        text = self._dated(batch, column)
        if codes := self._codes(column):
            text = text.set(cells.is_among(text, codes), None)
        return self._time_reader(column).read(text, lambda row: self._place(batch, row, column))

    def _iso_times(self, names: pl.Series, column: str, place: Callable[[int], str]) -> pl.Series:
        """ISO 8601 and elapsed times stay as they are, and so does what is no time."""
        others = (~names.str.contains(times.ISO) | ("%Y-%d" in (self._stated.time_format or ""))).arg_true()
        others = others.filter(~names.gather(others).str.contains(times.ELAPSED))
        for found in self._time_reader(column).read(names.gather(others), lambda at: place(others[at])):
            names = names.scatter(others.gather(found.rows), found.as_iso())
        return names

    def _one_label_each(self, names: pl.Series, column: str) -> pl.Series:
        """Labels that differ only in case, spaces or a full stop take the spelling that the file has most often."""
        distinct = set(names.drop_nulls())
        if len(set(map(label_key, distinct))) == len(distinct):
            return names
        if self._labels is None:
            counts = Counter(name for text in self._whole(column) for name in self._spelt(text))
            usual = {label_key(name): name for name, _ in reversed(counts.most_common())}
            self._labels = {
                name: twin
                for name, count in counts.items()
                if (twin := usual[key := label_key(name)]) != name and (len(key) > 2 or count <= _TYPOS * counts[twin])
            }
            for name, twin in self._labels.items():
                warn(f"{self.name}: the label {name!r}, in {counts[name]:,} row(s), is read as {twin!r}")
        return names.replace(self._labels)

    def _means_missing(self, column: str, marker: str) -> bool:
        """Among numbers `NA` is a gap. Among words it may be a class, which must not vanish."""
        if column not in self._is_numeric:
            _, first, mark = self.first_cells([column])[column]
            self._is_numeric[column] = holds_numbers(first, mark) or (first.is_empty() and not self._has_role(column))
            if not self._is_numeric[column]:
                warn(f"{self.name}, column {column!r}: {marker!r} is read as a name; empty the cell if it is a gap")
        return self._is_numeric[column]


def _folded(name: str) -> str:
    return "".join(name.casefold().split())


def _as_text(values: pl.Series) -> pl.Series:
    if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Duration):  # polars casts none of these to text.
        return pl.Series([None if value is None else str(value) for value in values.to_list()], dtype=pl.String)
    return (values.fill_nan(None) if values.dtype.is_float() else values).cast(pl.String)
