"""Parquet, JSON Lines and workbooks."""

import json
import re
import warnings
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import fastexcel
import polars as pl

from beltwise.detectors.errors import BeltwiseWarning, InputError, listing
from beltwise.stream.tables.source import PLACE, Batch, Bookmark, Source

_BATCH_CELLS = 1 << 19
_SLICE_CELLS = 1 << 22


class ParquetReader(Source):
    unit = "row"

    def __init__(self, path: Path) -> None:
        self._scan = pl.scan_parquet(path.resolve(), glob=False)
        self._schema = self._scan.collect_schema()
        self.header = self._schema.names()

    def batches(self, numbers: Collection[int], texts: Collection[int], start: Bookmark | None) -> Iterator[Batch]:
        fields = [pl.nth(field).alias(str(field)) for field in {*numbers, *texts} or {0}]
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


def sheet_to_csv(name: str, workbook: Path, target: Path) -> None:
    """Sheets have titles and blank rows just as CSV files do, so they share one reader."""
    book = fastexcel.read_excel(workbook.read_bytes())
    sheets = [book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string") for title in book.sheet_names]
    sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    if any(other.height for other in sheets if other is not sheet):
        warnings.warn(f"{name}: only the largest sheet, {sheet.name!r}, is read", BeltwiseWarning, stacklevel=2)
    if errors := _error_cells(workbook):
        message = f"{name}: error cells such as #DIV/0! are read as missing; the workbook has {len(errors):,}"
        warnings.warn(f"{message}, at {listing(errors)}", BeltwiseWarning, stacklevel=2)
    # As text, numbers come rounded; as numbers, text is lost. So read both.
    exact = book.load_sheet(sheet.name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = [
        number.cast(pl.String).zip_with((text.cast(pl.Float64, strict=False) != number).fill_null(False), text)
        for text, number in zip(sheet.to_polars(), exact, strict=True)
    ]
    pl.DataFrame(columns).write_csv(target, include_header=False)
