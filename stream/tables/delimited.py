"""CSV and its relatives, a block of lines at a time.

polars reads the regular blocks. It pads short rows and cannot name a line, so any other block goes through `csv`.
"""

import csv
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from beltwise.detectors.errors import InputError
from beltwise.stream.tables.layout import find_layout
from beltwise.stream.tables.source import PLACE, Batch, Bookmark, Source

BLOCK_SIZE = 1 << 23
_HEAD_SIZE = 1 << 16
_HEAD_LINES = 30


class Delimited(Source):
    guards_formulas = True

    def __init__(self, name: str, path: Path, unit: str = "line") -> None:
        self._name = name
        self._path = path
        self.unit = unit
        with path.open(encoding="utf-8", newline="") as file:
            head = [*islice(file, _HEAD_LINES), *file.readlines(_HEAD_SIZE)]
        self._layout = find_layout(name, [line.removeprefix("\N{BYTE ORDER MARK}") for line in head])
        self._body_start = len("".join(head[: self._layout.header_line]).encode())
        self.header = self._layout.header
        self.decimal_mark = self._layout.decimal_mark
        self._as_text: dict[str, type[pl.DataType]] = {str(field): pl.String for field in range(len(self.header))}

    def batches(self, numbers: Collection[int], texts: Collection[int], start: Bookmark | None) -> Iterator[Batch]:
        # Told of decimal commas, polars would take `1.234` too, which in such a file is a thousand and more.
        parsed = {str(field): pl.Float64 for field in numbers if field not in texts and self.decimal_mark == "."}
        schemas = [self._as_text | parsed, self._as_text] if parsed else [self._as_text]
        has_value = pl.any_horizontal(pl.col(pl.Float64).is_not_null(), pl.col(pl.String).str.contains(r"\S"))
        start = start or Bookmark(self._body_start, self._layout.header_line)
        with self._path.open("rb") as file:
            file.seek(start.offset)
            while block := _with_line_feeds(file.read(BLOCK_SIZE) + file.readline()):
                frame = self._read_regular(block, schemas, start.place)
                if frame is None:
                    frame = self._read_irregular(block, file, start.place)
                end = Bookmark(file.tell(), frame[PLACE][-1])
                frame = frame.filter(has_value)
                self._refuse_totals(frame.tail(1))
                yield start, frame
                start = end

    def _refuse_totals(self, last: pl.DataFrame) -> None:
        for row in last.iter_rows(named=True):
            if str(row["0"]).strip(" :").lower() in ("total", "totals", "grand total"):
                raise InputError(f"{self._name}, {self.unit} {row[PLACE]}: this row holds totals, not data; delete it")

    def _read_regular(
        self, block: bytes, schemas: list[dict[str, type[pl.DataType]]], lines_read: int
    ) -> pl.DataFrame | None:
        """None unless each line is one row of the header's width."""
        separator = self._layout.separator
        codes = np.frombuffer(block, np.uint8)
        has_quotes = b'"' in block
        if has_quotes and f'{separator} "'.encode() in block:
            return None
        lines = np.count_nonzero(codes[:-1] == ord("\n")) + 1
        separators = np.count_nonzero(codes == ord(separator))
        for schema in schemas:
            with suppress(pl.exceptions.PolarsError):
                frame = pl.read_csv(block, has_header=False, separator=separator, schema=schema)
                if has_quotes:
                    texts = frame.select(pl.col(pl.String))
                    separators -= sum(int(text.str.count_matches(separator, literal=True).sum()) for text in texts)
                # polars refuses long rows, so with the right total none is short.
                is_regular = frame.height == lines and separators == lines * (frame.width - 1)
                return frame.with_row_index(PLACE, lines_read + 1) if is_regular else None
        return None

    def _read_irregular(self, block: bytes, rest: BinaryIO, lines_read: int) -> pl.DataFrame:
        lines = block.splitlines(keepends=True)
        # A quoted cell may run on past the end of the block.
        text = map(bytes.decode, chain(lines, map(_with_line_feeds, rest)))
        reader = csv.reader(text, delimiter=self._layout.separator, skipinitialspace=True, strict=True)
        width = len(self.header)
        needed = max((field + 1 for field, name in enumerate(self.header) if name is not None), default=0)
        rows = []
        places = []
        while reader.line_num < len(lines):
            where = f"{self._name}, {self.unit} {lines_read + reader.line_num + 1}"
            try:
                row = next(reader)
            except csv.Error as error:
                raise InputError(f"{where}: a quoted cell does not end well ({error}); mend its quotes") from None
            if "".join(row[needed:]).strip() or (len(row) < needed and "".join(row).strip()):
                raise InputError(
                    f"{where}: the row has {len(row)} cell(s) but the header on line {self._layout.header_line} has "
                    f"{needed}; give each column one cell, and quote cells that hold {self._layout.separator!r}"
                )
            rows.append(row[:width] + [""] * (width - len(row)))
            places.append(lines_read + reader.line_num)
        return pl.DataFrame(rows, schema=self._as_text, orient="row").with_columns(pl.Series(PLACE, places))


def _with_line_feeds(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
