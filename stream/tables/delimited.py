"""CSV and its relatives, a block of lines at a time.

polars reads the regular blocks. It pads short rows and cannot name a line, so any other block goes through `csv`.
"""

import csv
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from beltwise.configs.schema import FileFormat
from beltwise.detectors.errors import InputError, listing
from beltwise.stream.tables.body import SUMMARY
from beltwise.stream.tables.layout import find_layout, split
from beltwise.stream.tables.source import PLACE, Batch, Bookmark, Source, warn

BLOCK_SIZE = 1 << 23
_FIRST_BYTES_PER_FIELD = 100_000
"""Columns are judged as text, and mostly by the first block alone. So that is smaller."""
_HEAD_SIZE = 1 << 16
_HEAD_LINES = 30
_TAIL_SIZE = 1 << 16
_MARK = "\N{BYTE ORDER MARK}"


class Delimited(Source):
    guards_formulas = True

    def __init__(self, name: str, path: Path, stated: FileFormat, unit: str = "line") -> None:
        self._name = name
        self._path = path
        self.unit = unit
        with path.open(encoding="utf-8", newline="") as file:
            titles = stated.header if isinstance(stated.header, int) else 0
            head = [*islice(file, titles + _HEAD_LINES), *file.readlines(_HEAD_SIZE)]
        self._layout = find_layout(name, [line.removeprefix(_MARK) for line in head], stated)
        self._body_start = len(("".join(head[: self._layout.lines_above]) or _MARK * (head[0][0] == _MARK)).encode())
        self._body_end = self._find_end(stated.footer)
        self.header = self._layout.header
        self.decimal_mark = self._layout.decimal_mark
        self._as_text: dict[str, type[pl.DataType]] = {str(field): pl.String for field in range(len(self.header))}
        # Files that were joined repeat their headers, and reports have subtotals. Both show in this field.
        self._watched = next(iter(self._layout.body.value_fields), 0)
        cells = {row[self._watched] for row in self._layout.above if len(row) > self._watched}
        words = "|".join([SUMMARY, *map(pl.escape_regex, filter(self._layout.body.is_word, cells))])
        self._no_data = rf"^[\s{_MARK}]*({words})\s*$"

    def _find_end(self, footer: int | None) -> int:
        """Where the notes and summaries below the data begin."""
        layout, size = self._layout, self._path.stat().st_size
        with self._path.open("rb") as file:
            first = file.seek(max(self._body_start, size - _TAIL_SIZE * (1 + (footer or 0) // 100)))
            lines = file.read().splitlines(keepends=True)[first > self._body_start :]
        if footer is None:
            # A line with an odd quote is part of a cell that has line breaks, and so is data.
            whole = list(takewhile(lambda line: not line.count(layout.quote.encode()) % 2, reversed(lines)))[::-1]
            texts = [line.decode(errors="replace").strip("\0\x1a") for line in whole]
            found = split(texts, layout.separator, layout.quote)
            rows = [found.get(line, []) for line in range(1, len(whole) + 1)]
            footer = layout.body.footer_of(rows)
            if notes := [
                max(row, key=layout.body.is_word)[:40] or max(row) for row in rows[len(rows) - footer :] if row
            ]:
                warn(f"{self._name}: taken for notes below the data: {listing(notes)}; data.footer = 0 reads them")
        return size - sum(map(len, lines[len(lines) - footer :]))

    def batches(self, numbers: Collection[int], texts: Collection[int], start: Bookmark | None) -> Iterator[Batch]:
        # Told of decimal commas, polars would take `1.234` too, which in such a file is a thousand and more.
        parsed = {str(field): pl.Float64 for field in numbers if field not in texts and self.decimal_mark == "."}
        schemas = [self._as_text | parsed, self._as_text] if parsed else [self._as_text]
        size = BLOCK_SIZE if numbers or start else min(_FIRST_BYTES_PER_FIELD * len(self.header), BLOCK_SIZE)
        start = start or Bookmark(self._body_start, self._layout.lines_above)
        with self._path.open("rb") as file:
            file.seek(start.offset)
            while block := self._next_block(file, size):
                frame = self._read_regular(block, schemas, start.place)
                if frame is None or self._may_have_notes(frame):
                    frame = self._read_irregular(block, file, start.place)
                end = Bookmark(file.tell(), frame[PLACE][-1])
                yield start, _without_blank_rows(frame)
                start = end
                size = BLOCK_SIZE

    def _next_block(self, file: BinaryIO, size: int) -> bytes:
        start = file.read(min(size, max(self._body_end - file.tell(), 0)))
        return _with_line_feeds(start + file.readline(max(self._body_end - file.tell(), 0)))

    def _may_have_notes(self, frame: pl.DataFrame) -> bool:
        cells = frame.get_column(str(self._watched), default=None)
        if cells is None or cells.dtype != pl.String or "+" <= str(cells.min()) <= str(cells.max()) < ":":
            return False  # Each cell begins as a number does, which is much quicker to see.
        return bool(cells.str.contains(self._no_data).any())

    def _read_regular(
        self, block: bytes, schemas: list[dict[str, type[pl.DataType]]], lines_read: int
    ) -> pl.DataFrame | None:
        """None unless each line is one row of the header's width."""
        separator = self._layout.separator
        codes = np.frombuffer(block, np.uint8)
        has_quotes = b'"' in block
        if has_quotes and f'{separator} "'.encode() in block:
            return None
        if self._layout.quote != '"' or (separator == " " and re.search(rb"(?m)^ |  ", block)):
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
        layout, body, lines = self._layout, self._layout.body, block.splitlines(keepends=True)
        # Files that were joined repeat their titles with other dates and counts.
        titles = {row[0] for row in layout.above if body.is_word(row[0])} - {self.header[0]}
        if 0 in body.used_fields and 0 not in body.value_fields:  # A word there may be a name.
            titles.clear()
        # A quoted cell may run on past the end of the block.
        text = map(bytes.decode, chain(lines, map(_with_line_feeds, rest)))
        reader = csv.reader(
            text, delimiter=layout.separator, quotechar=layout.quote, skipinitialspace=True, strict=True
        )
        width = len(self.header)
        needed = max((field + 1 for field, name in enumerate(self.header) if name is not None), default=0)
        least = min(needed, body.width) if body.value_fields else needed
        rows, places, notes = [], [], []
        while reader.line_num < len(lines):
            where = f"{self._name}, {self.unit} {lines_read + reader.line_num + 1}"
            try:
                row = next(reader)
            except csv.Error as error:
                raise InputError(f"{where}: a quoted cell does not end well ({error}); mend its quotes") from None
            if row and (len(row) != body.width or not row[self._watched][:1].isdigit() or row[0] in titles):
                cells = [cell.removeprefix(_MARK).strip() for cell in row]
                if cells in layout.above and body.value_fields and not body.holds(cells):
                    row = []
                elif body.is_note(cells) or (cells[0] in titles and not body.holds(cells)):
                    notes.append(lines_read + reader.line_num)
                    row = []
            if "".join(row[needed:]).strip() or (len(row) < least and "".join(row).strip()):
                raise InputError(
                    f"{where}: the row has {len(row)} cell(s) but the table has {needed} columns; give each column one "
                    f"cell, and quote cells that hold {layout.separator!r}, or set "
                    "data.header, data.footer or data.decimal"
                )
            rows.append(row[:width] + [""] * (width - len(row)))
            places.append(lines_read + reader.line_num)
        if notes:
            warn(f"{self._name}: taken for notes, and not read: {self.unit} {listing(notes)}")
        return pl.DataFrame(rows, schema=self._as_text, orient="row").with_columns(pl.Series(PLACE, places))


def _without_blank_rows(frame: pl.DataFrame) -> pl.DataFrame:
    columns = chain(*(frame.select(pl.col(kind)) for kind in (pl.Float64, pl.String)))
    if any(not column.has_nulls() and str(column.min()) >= "!" for column in columns):  # which is much quicker to see
        return frame
    return frame.filter(pl.any_horizontal(pl.col(pl.Float64).is_not_null(), pl.col(pl.String).str.contains(r"\S")))


def _with_line_feeds(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
