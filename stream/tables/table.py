"""An open table: its columns by name, and its rows as arrays."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from beltwise.detectors.arrays import Floats, Values
from beltwise.detectors.errors import BeltwiseWarning, InputError, listing, suggestion
from beltwise.stream.tables import cells
from beltwise.stream.tables.features import holds_numbers, objection
from beltwise.stream.tables.source import PLACE, Source, one_line_errors

_SAMPLE_SIZE = 5000


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows. A missing number is NaN, and missing text is None."""

    numbers: Floats  # (rows, columns)
    texts: dict[str, Values]


class Table:
    def __init__(self, name: str, source: Source) -> None:
        self.name, self._source = name, source
        self._fields: dict[str, int] = {}
        self._titles = self._names(pl.Series(source.header, dtype=pl.String))
        for field, title in enumerate(self._titles):
            column = title or f"column {field + 1}"
            if title is not None and self._fields.setdefault(column, field) != field:
                raise InputError(f"{name}: two columns are named {column!r}; rename one")
        self.columns = tuple(self._fields)
        self._is_numeric: dict[str, bool] = {}

    def find(self, name: str) -> str | None:
        """The column of that name or, failing that, the one that differs only in case and spaces."""
        if name in self._fields:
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

    def survey(self) -> dict[str, str | None]:
        """For each column, why it is not usable as a feature, or None if it is."""
        return {
            column: objection(self._titles[self._fields[column]], sample, self._source.decimal_mark)
            for column, sample in self._samples(self.columns).items()
        }

    def chunks(self, numbers: Sequence[str] = (), texts: Sequence[str] = ()) -> Iterator[Chunk]:
        """The rows from the start, in chunks of bounded size. No chunk is empty."""
        number_columns, text_columns = list(map(self.require, numbers)), {name: self.require(name) for name in texts}
        return (
            Chunk(
                self._numbers(batch, number_columns),
                {name: self._texts(batch, column) for name, column in text_columns.items()},
            )
            for batch in self._batches(number_columns, list(text_columns.values()))
        )

    def read(self, numbers: Sequence[str] = (), texts: Sequence[str] = ()) -> Chunk:
        no_rows = Chunk(np.empty((0, len(numbers))), {name: np.empty(0, object) for name in texts})
        chunks = [no_rows, *self.chunks(numbers, texts)]
        return Chunk(
            np.concatenate([chunk.numbers for chunk in chunks]),
            {name: np.concatenate([chunk.texts[name] for chunk in chunks]) for name in texts},
        )

    def _batches(self, numbers: Sequence[str], texts: Sequence[str]) -> Iterator[pl.DataFrame]:
        with one_line_errors(self.name):
            batches = self._source.batches({self._fields[c] for c in numbers}, {self._fields[c] for c in texts})
            yield from (batch for batch in batches if batch.height)

    def _samples(self, columns: Sequence[str]) -> dict[str, pl.Series]:
        """The first cells that are not missing, however far down a sparse column has them."""
        samples = {column: pl.Series(dtype=pl.String) for column in columns}
        for batch in self._batches((), columns):
            for column, sample in samples.items():
                if len(sample) < _SAMPLE_SIZE:
                    text = _as_text(self._cells(batch, column)).drop_nulls().str.strip_chars()
                    sample.append(text.filter(~cells.is_among(text, cells.NO_NUMBER)))
            if all(len(sample) >= _SAMPLE_SIZE for sample in samples.values()):
                break
        return {column: sample.head(_SAMPLE_SIZE) for column, sample in samples.items()}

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
        text, mark = _as_text(values), self._source.decimal_mark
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
        is_missing, is_doubtful = names.is_in(cells.NO_TEXT), cells.is_among(names, cells.DOUBTFUL_TEXT)
        if is_doubtful.any() and self._means_missing(column, names.filter(is_doubtful)[0]):
            is_missing |= is_doubtful
        codes = text.cast(pl.Enum(distinct)).to_physical().to_numpy()
        spelt: Values = names.set(is_missing, None).to_numpy()[codes]
        return spelt

    def _means_missing(self, column: str, marker: str) -> bool:
        """Among numbers `NA` is a gap. Among words it may be a class, which must not vanish."""
        if column not in self._is_numeric:
            self._is_numeric[column] = holds_numbers(self._samples([column])[column], self._source.decimal_mark)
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
