"""Working out from its first lines how a delimited file is laid out."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, filterfalse, pairwise
from statistics import median_high, mode
from typing import TypeAlias

from beltwise.detectors.errors import InputError
from beltwise.stream.tables.cells import NO_NUMBER, NUMBER_LIKE

_SEPARATORS = "\t;|,"  # The comma loses ties, since it also occurs inside numbers.
_NUMBER = re.compile(NUMBER_LIKE)
_MAY_GROUP_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,]\d{3})+")
_Row: TypeAlias = list[str]


@dataclass(frozen=True)
class FileLayout:
    separator: str
    decimal_mark: str
    header: list[str | None]  # One for each field of a row: "" if it has no name, None if it has no values either.
    header_line: int


def find_layout(name: str, lines: Sequence[str]) -> FileLayout:
    splits = {separator: _split(lines, separator) for separator in _SEPARATORS}
    if not all(splits.values()):
        raise InputError(f"{name} is empty; give a table with a header and rows")
    separator = max(splits, key=lambda separator: _regularity(list(splits[separator].values())))
    line_numbers = list(splits[separator])
    rows = list(splits[separator].values())
    at = _find_header(rows)
    if at is None:
        raise InputError(f"{name}, line {line_numbers[0]}: the data has no header; add a line of column names above it")
    header, body = rows[at], rows[at + 1 :]
    if _has_row_names(header, body):
        header = ["", *header]
    used = {index for row in body for index, cell in enumerate(row) if cell}
    names = [cell or ("" if index in used else None) for index, cell in enumerate(header)]
    return FileLayout(separator, _decimal_mark(body, separator), names, line_numbers[at])


def _split(lines: Sequence[str], separator: str) -> dict[int, _Row]:
    """The rows that are not blank, by line number."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = {}
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows[reader.line_num] = cells
    except csv.Error:  # The wrong separator can make one overlong field. Real faults are named when rows are read.
        rows[reader.line_num] = [lines[reader.line_num - 1]]
    return rows


def _regularity(rows: list[_Row]) -> int:
    widths = [len(row) for row in rows if len(row) > 1]
    return widths.count(mode(widths)) if 2 * len(widths) >= len(rows) else 0


def _numbers(row: _Row) -> list[str]:
    return list(filter(_NUMBER.match, row))


def _find_header(rows: list[_Row]) -> int | None:
    """The fullest row above the data. The rest of those are titles and notes."""
    counts = [len(_numbers(row)) for row in rows]
    usual = median_high([count for count in counts if count] or [0])
    start = next((at for at, count in enumerate(counts) if 2 * count > usual), len(rows))
    filled = [sum(cell.lower() not in NO_NUMBER for cell in row) for row in rows[:start]]
    if start < len(rows) and 2 * max(filled, default=0) <= len(rows[start]) and _has_numbers_for_names(rows[start:]):
        return start
    return filled.index(max(filled)) if filled else None


def _has_numbers_for_names(rows: list[_Row]) -> bool:
    """Columns named by position or wavelength rise from left to right, where measurements seldom do."""
    is_axis = [len(numbers) > 3 and _rises(numbers) for numbers in map(_numbers, rows[:2])]
    return is_axis == [True, False] or "label" in map(str.lower, rows[0])


def _rises(numbers: list[str]) -> bool:
    whole_parts = [int(re.findall(r"\d+", number)[0]) for number in numbers]
    return whole_parts == sorted(whole_parts) and all(left != right for left, right in pairwise(numbers))


def _has_row_names(header: _Row, body: list[_Row]) -> bool:
    """R writes a name before each row, and nothing for it in the header."""
    if not body or len(header) < 2 or mode(map(len, body)) != len(header) + 1 or not any(row[-1] for row in body):
        return False
    names = [row[0] for row in body]
    return len(set(names)) == len(names) and (all(map(str.isdecimal, names)) or not _numbers(names))


def _decimal_mark(body: list[_Row], separator: str) -> str:
    """`1,234` and `1.234` prove nothing, since either mark may group thousands. Then the separator decides."""
    telling = filterfalse(_MAY_GROUP_THOUSANDS.fullmatch, filter(_NUMBER.match, chain.from_iterable(body)))
    marks = [number[at] for number in telling if (at := max(number.rfind("."), number.rfind(","))) >= 0]
    return mode(marks) if marks else "," if separator == ";" else "."
