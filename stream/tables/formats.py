"""Parquet, Arrow, JSON Lines and workbooks."""

import json
import os
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import fastexcel
import polars as pl

from beltwise.detectors.errors import InputError, listing, suggestion
from beltwise.stream.tables.source import PLACE, Batch, Bookmark, Source, warn

# Without this, polars panics at a zone that is an offset, such as +05:30.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")

_BATCH_CELLS = 1 << 19
_SLICE_CELLS = 1 << 22


class ColumnarReader(Source):
    """Parquet or Arrow."""

    unit = "row"

    def __init__(self, scan: pl.LazyFrame) -> None:
        self._scan = scan
        schema = self._scan.collect_schema()
        self.header, self._kinds = schema.names(), schema.dtypes()
        self.periods = [field for field, kind in enumerate(self._kinds) if "pandas.period" in str(kind)]

    def _column(self, field: int) -> pl.Expr:
        kind, column = self._kinds[field], pl.nth(field)
        if isinstance(kind, pl.Datetime) and kind.time_zone and kind.time_zone[0] in "+-":
            return column.cast(pl.Int64).cast(pl.Datetime(kind.time_unit, "UTC"))
        return column.ext.storage() if isinstance(kind, pl.BaseExtension) else column

    def batches(self, numbers: Collection[int], texts: Collection[int], start: Bookmark | None) -> Iterator[Batch]:
        fields = [self._column(field).alias(str(field)) for field in {*numbers, *texts} or {0}]
        # Not `collect_batches`, which reads hundreds of megabytes ahead. A slice costs a row group, so take big ones.
        rows = _SLICE_CELLS // max(len(fields), 16)
        for first in range(start.offset if start else 0, self._scan.select(pl.len()).collect().item(), rows):
            frame = self._scan.slice(first, rows).select(fields).collect().with_row_index(PLACE, first + 1)
            for batch in frame.iter_slices(_BATCH_CELLS // len(fields) + 1):
                yield Bookmark(batch[PLACE][0] - 1, batch[PLACE][0] - 1), batch


class JsonLinesReader(Source):
    """Read by `json`, which unlike polars takes Python's `NaN` and lets us name a bad line."""

    def __init__(self, name: str, path: Path) -> None:
        self._name = name
        self._path = path
        self.header = self._keys = list({key: None for _, record in self._records() for key in record})

    def batches(self, numbers: Collection[int], texts: Collection[int], start: Bookmark | None) -> Iterator[Batch]:
        records = self._records()
        while batch := dict(islice(records, _BATCH_CELLS // (len(self._keys) + 1) + 1)):
            cells = {str(at): [record.get(self._keys[at]) for record in batch.values()] for at in {*numbers, *texts}}
            columns = [pl.Series(field, map(_as_text, values), pl.String) for field, values in cells.items()]
            yield None, pl.DataFrame([pl.Series(PLACE, list(batch)), *columns])

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        decoder = json.JSONDecoder(parse_float=str, parse_int=str)
        with self._path.open(encoding="utf-8-sig") as file:
            for place, line in enumerate(file, 1):
                try:
                    record = decoder.decode(line.strip() or "{}")
                except (json.JSONDecodeError, RecursionError):
                    record = None
                if not isinstance(record, dict):
                    raise InputError(f"{self._name}, line {place}: this is no JSON object; write one on each line")
                if record:
                    yield place, record


def _as_text(value: object) -> str | None:
    if isinstance(value, str):
        return value
    return None if value is None or value != value else json.dumps(value)


def _error_cells(workbook: Path) -> list[str]:
    """Without pyarrow, fastexcel does not tell them from empty ones."""
    with ZipFile(workbook) as archive:
        sheets = [archive.read(name) for name in archive.namelist() if re.fullmatch(r"xl/worksheets/.*\.xml", name)]
    return [cell.decode() for sheet in sheets for cell in re.findall(rb'[<:]c r="(\w+)"[^>]* t="e"', sheet)]


def sheet_to_csv(name: str, workbook: Path, target: Path, title: str | None) -> None:
    """Sheets have titles and blank rows just as CSV files do, so they share one reader."""
    book = fastexcel.read_excel(workbook.read_bytes())
    if title and title not in book.sheet_names:
        raise InputError(f"{name} has no sheet {title!r}; {suggestion(title, book.sheet_names)}")
    titles = [title] if title else book.sheet_names
    sheets = [book.load_sheet(each, header_row=None, skip_rows=0, dtypes="string") for each in titles]
    sheet = max(sheets, key=lambda sheet: (sheet.height > 1 and sheet.visible == "visible", sheet.height * sheet.width))
    if any(other.height for other in sheets if other is not sheet):
        warn(f"{name}: only the sheet {sheet.name!r} is read; data.sheet chooses another")
    if errors := _error_cells(workbook):
        message = f"{name}: error cells such as #DIV/0! are read as missing; the workbook has {len(errors):,}"
        warn(f"{message}, at {listing(errors)}")
    # As text, numbers come rounded; as numbers, text is lost. So read both.
    exact = book.load_sheet(sheet.name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = [
        number.cast(pl.String).zip_with((text.cast(pl.Float64, strict=False) != number).fill_null(False), text)
        for text, number in zip(sheet.to_polars(), exact, strict=True)
    ]
    without_day_zero = pl.all().str.strip_prefix("1899-12-31 ")  # which a time of day is given
    pl.DataFrame(columns).select(without_day_zero).write_csv(target, include_header=False)
