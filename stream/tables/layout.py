"""Finding the data in a delimited file, from its first lines.

The rule: the data has values in the columns that mostly hold numbers or times. Of the rows just above it that have
words there, the header is the one with the most names.
"""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, filterfalse, groupby, islice, takewhile
from statistics import mode

import numpy as np

from beltwise.configs.schema import FileFormat
from beltwise.detectors.arrays import Floats
from beltwise.detectors.errors import InputError, listing
from beltwise.stream.tables.body import FEW_ROWS, NUMBER, TIME, Body, Row, is_value, kind_of, roughly
from beltwise.stream.tables.cells import UNIT
from beltwise.stream.tables.source import warn

_SEPARATORS = "\t;|, "  # The last two lose ties, since they also occur inside cells.
_OTHER_THAN_SPACE = re.compile(r"[;|]|\D,|,\D")
_MAY_BE_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,]\d{3})+")
_DECLARED_NAME = re.compile(r"""(?im)^@attribute\s+['"]?((?<=['"])[^'"]+|[^\s{]+)""")
_UNIT_CELL = re.compile(rf"[\[(].*[\])]|[-=_]{{3,}}|[^\s/]+/[^\s/]+|{UNIT}|(?i:units?|avg|smp|tot|max|ts|rn)")
_LINES_FOR_A_SEPARATOR = 600
_ROWS_TO_COMPARE = 30
_MARKS_TO_COUNT = 1000
_LEAST_RUN = 4
"""Fewer numbers show none, unless they count as `0, 1, 2` does."""
_ROWS_BESIDE_SETTINGS = 20
"""Oscilloscopes write their settings in columns of their own, beside so many rows."""


@dataclass(frozen=True)
class FileLayout:
    separator: str
    quote: str
    decimal_mark: str
    header: list[str | None]  # One for each field of a row: "" if it has no name, None if it has no values either.
    lines_above: int
    above: list[Row]
    """The titles, the header and the units, which files that were joined repeat."""
    body: Body


def find_layout(name: str, lines: Sequence[str], stated: FileFormat) -> FileLayout:
    header_line = stated.header if isinstance(stated.header, int) else None
    if header_line and not "".join(lines[header_line - 1 : header_line]).strip():
        raise InputError(f"{name}: line {header_line} is blank or past the end; set data.header to the line of names")
    if declared := _DECLARED_NAME.findall("".join(lines)):  # ARFF has a line for each name
        header_line = next((at for at, line in enumerate(lines, 1) if line.lower().startswith("@data")), 0)
    quote = "'" if declared else '"'
    lines = [line if at >= (header_line or 0) else "\n" for at, line in enumerate(lines, 1)]
    separator = "," if declared else _separator(lines[: (header_line or 0) + _LINES_FOR_A_SEPARATOR], stated.decimal)
    if not (rows := split(lines, separator, quote)):
        raise InputError(f"{name} is empty; give a table with a header and rows")
    body = Body([row for line, row in rows.items() if line != header_line] or [*rows.values()], stated.missing_words)
    for row in rows.values() if separator == " " else ():
        if row[0] in ("#", "%"):  # a comment, in which numpy writes the names
            row[:] = row[1:] if len(row) == body.width + 1 and not row[1].endswith(":") else [""]
    if header_line is None:
        header_line = _find_header(name, rows, body)
    start = _first_of_data(name, rows, header_line, body)
    data = [row for line, row in rows.items() if line >= start]
    given = stated.header if isinstance(stated.header, list) else declared
    names = list(given) or _names(rows.get(header_line), data, body.width)
    if not header_line and stated.header is None:
        warn(f"{name} has no header above line {start}; the columns are 'column 1' and so on, or set data.header")
    if data and any(names[body.width :]) and not any(row[body.width :] for row in data):
        warn(f"{name}: the rows end before {listing(filter(None, names[body.width :]))}, which is taken for empty")
    above = [row for line, row in rows.items() if line <= header_line or (line < start and _are_units(row, body))]
    lines_above = max((line for line in rows if line < start), default=0)
    mark = stated.decimal or _decimal_mark(name, data, separator)
    return FileLayout(separator, quote, mark, names, lines_above, above, body)


def split(lines: Sequence[str], separator: str, quote: str) -> dict[int, Row]:
    """The rows that are not blank, by the number of their last line."""
    text = map(str.strip, lines) if separator == " " else lines
    reader = csv.reader(text, delimiter=separator, quotechar=quote, skipinitialspace=True)
    rows = {}
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows[reader.line_num] = cells
    except csv.Error:  # The wrong separator can make one overlong field. Real faults are named when rows are read.
        rows[reader.line_num] = [lines[reader.line_num - 1]]
    return rows


def _separator(lines: Sequence[str], decimal: str | None) -> str:
    """The one that makes most rows in a row alike or, under a long title, that sets most numbers apart."""
    text = "".join(lines)
    splits = {each: list(split(lines, each, '"').values()) for each in _SEPARATORS if each in text or each == "\t"}
    spaced = splits.get(" ", [])
    if 2 * sum(map(_is_parted_by_spaces, later := spaced[len(spaced) // 2 :])) < len(later):
        del splits[" "]
    if decimal == "," and '"' not in text and "," not in "".join(lines[:1]):
        splits.pop(",", None)

    def rank(separator: str) -> tuple[int, int]:
        rows = [row for row in splits[separator] if len(row) > 1 and "\t" not in "".join(row)]
        if rows and 2 * len(rows) >= len(splits[separator]):
            widths = (len(row) * ("\t" not in "".join(row)) for row in splits[separator])
            return max(len(list(run)) for width, run in groupby(widths) if width > 1), 0
        return 0, sum(len(_numbers(row)) for row in rows)

    return max(splits, key=rank)


def _is_parted_by_spaces(row: Row) -> bool:
    """It takes two values, since `grade 1` and `2024-03-01 10:00` are single cells."""
    return bool(_numbers(row)) and sum(map(is_value, row)) > 1 and not _OTHER_THAN_SPACE.search(" ".join(row))


def _numbers(row: Row) -> list[str]:
    return [cell for cell in row if kind_of(cell) == NUMBER]


def _find_header(name: str, rows: dict[int, Row], body: Body) -> int:
    """Its line, or 0."""
    above = list(takewhile(lambda line: not body.holds(rows[line]), rows))
    if not body.value_fields:
        return max(above, key=lambda line: sum(map(bool, rows[line])))
    naming = [line for line in above if _could_name(rows[line], body)]
    if not naming:
        data = list(rows.items())[len(above) :][:_ROWS_TO_COMPARE]
        return data[0][0] if data and _has_numbers_for_names(name, [row for _, row in data]) else 0
    names = {line: _count_names(rows[line], body) for line in naming}
    line = naming[-1]
    for upper in reversed(naming[:-1]):
        is_better = names[upper] > names[line] or (names[upper] == names[line] and body.is_vague)
        if is_better and (upper == line - 1 or body.has_values(rows[line])):  # One with values may be data.
            line = upper
    if names.get(line - 1) == names[line] and sum(map(bool, rows[line - 1])) == sum(map(bool, rows[line])):
        warn(f"{name}: line {line} is taken for the header; if line {line - 1} is, set data.header = {line - 1}")
    return line


def _could_name(row: Row, body: Body) -> bool:
    """R's header is one cell short."""
    return len(row) + 1 >= body.width and 2 * sum(map(bool, row)) >= len(body.used_fields) and body.has_words(row)


def _count_names(row: Row, body: Body) -> float:
    """A number is half a name, and so is a unit in a row of units."""
    cells = body.own_cells(row)
    units = set(filter(_UNIT_CELL.fullmatch, cells)) if _are_units(row, body) else set()
    return len(cells) - len(units.union(filter(is_value, cells))) / 2


def _are_units(row: Row, body: Body) -> bool:
    words = list(filter(body.is_word, row))
    return 2 * sum(map(bool, map(_UNIT_CELL.fullmatch, words))) >= len(words) and not body.has_values(row)


def _has_numbers_for_names(name: str, rows: list[Row]) -> bool:
    """Positions and wavelengths run one way from left to right: in even steps, or as no other row does."""
    first = _numbers(rows[0])
    if "label" in map(str.lower, rows[0]):
        return True
    is_run = len(first) > 1 and first == list(map(str, range(len(first))))
    if len(first) >= _LEAST_RUN and (steps := _steps(rows[0])).all() and abs(np.sign(steps).sum()) == len(steps):
        others = [each for each in map(_steps, rows[1:]) if len(each) == len(steps)]
        is_even = [np.allclose(each, steps[0], rtol=0.02) for each in (steps, *others[:1])] == [True, False]
        is_run = is_even or (bool(others) and not any((each * steps >= 0).all() for each in others))
    if is_run and len(first) < FEW_ROWS and first == rows[0]:
        warn(f"{name}: the first row of numbers is taken for names; if it is data, set data.header = 0")
    return is_run


def _steps(row: Row) -> Floats:
    return np.diff(roughly(_numbers(row)))


def _first_of_data(name: str, rows: dict[int, Row], header_line: int, body: Body) -> int:
    """Its line, past the units and notes below the header, or the titles of a file without one."""

    def is_no_data(line: int) -> bool:
        if not header_line:
            return len(rows[line]) < body.width or body.is_wordy(rows[line])
        return line in limits or body.is_margin(rows[line]) or body.is_wordy(rows[line])

    below = [line for line in rows if line > header_line]
    limits = [line for line in below[:FEW_ROWS] if len(below) > 2 * FEW_ROWS and body.summary_words(rows[line], [])]
    limits *= len(limits) > 1  # A lone `Max` may be a name.
    start = next(filterfalse(is_no_data, below), min(below, default=header_line + 1))
    if header_line and (notes := [line for line in below if line < start and not _are_units(rows[line], body)]):
        warn(f"{name}: taken for notes, and not read: line {listing(notes)}; data.missing names codes that are gaps")
    return start


def _names(header: Row | None, data: list[Row], width: int) -> list[str | None]:
    if header is None and len(data) > 2 * _ROWS_BESIDE_SETTINGS:
        data = data[_ROWS_BESIDE_SETTINGS:]
    used = {at for row in data for at, cell in enumerate(row) if cell}
    if header is None:
        return [f"column {at + 1}" if at in used else None for at in range(width)]
    if len(header) > 1 and width == len(header) + 1 and width - 1 in used:
        # R writes a name before each row and nothing for it in the header, and spaces part a date from its time.
        first = [row[0] for row in data]
        are_names = len(set(first)) == len(first) and (all(map(str.isdecimal, first)) or not _numbers(first))
        if are_names or set(map(kind_of, data[0][:2])) == {TIME}:
            header = ["", *header]
    return [cell or ("" if at in used else None) for at, cell in enumerate(header)]


def _decimal_mark(name: str, data: list[Row], separator: str) -> str:
    """`1,234` and `1.234` prove nothing, since either mark may group thousands. Then the separator decides."""
    telling = (cell for cell in chain(*data) if kind_of(cell) == NUMBER and not _MAY_BE_GROUPED.fullmatch(cell))
    marks = list(islice((cell[at] for cell in telling if (at := max(map(cell.rfind, ".,"))) >= 0), _MARKS_TO_COUNT))
    if marks or separator != ";":
        return mode(marks or ["."])
    # Grouped counts would have some below a thousand, or above a million, among them.
    if not any({cell.count(".") for cell in _numbers([*cells])} == {1} for cells in zip(*data, strict=False)):
        return ","
    warn(f'{name}: the points in numbers are taken for decimal; if they group thousands, set data.decimal = ","')
    return "."
