"""Finding the data in a delimited file, from its first lines.

The rule: the columns that mostly hold numbers or times are found first. Data has values in them, the header is the
nearest row above that has words in them, and any other row with a word in place of its values is a note.
"""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from statistics import mode

import numpy as np

from beltwise.configs.schema import FileFormat
from beltwise.detectors.errors import InputError, listing
from beltwise.stream.tables.body import NUMBER, TIME, Body, Row, is_value
from beltwise.stream.tables.cells import UNIT
from beltwise.stream.tables.source import warn

_SEPARATORS = "\t;|, "  # The last two lose ties, since they also occur inside cells.
_MAY_GROUP_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,]\d{3})+")
_OTHER_SEPARATOR = re.compile(r"[\t;|]|\D,|,\D")
_DECLARED_NAME = re.compile(r"""(?im)^@attribute\s+['"]?((?<=['"])[^'"]+|[^\s{]+)""")
_UNIT_CELL = re.compile(rf"[\[(].*[\])]|[-=_]{{3,}}|{UNIT}|(?i:units?|avg|smp|tot|max)")
_ROWS_TO_COMPARE = 30
_STRAY_ROWS = 3
"""So few rows of values, above a blank line and a header, belong to the title."""


@dataclass(frozen=True)
class FileLayout:
    separator: str
    quote: str
    decimal_mark: str
    header: list[str | None]  # One for each field of a row: "" if it has no name, None if it has no values either.
    lines_above: int
    above: list[Row]
    body: Body


def find_layout(name: str, lines: Sequence[str], stated: FileFormat) -> FileLayout:
    skipped = stated.header if isinstance(stated.header, int) else 0
    if skipped and not "".join(lines[skipped - 1 : skipped]).strip():
        raise InputError(f"{name}: line {skipped} is blank or past the end; set data.header to the line of names")
    if declared := _DECLARED_NAME.findall("".join(lines)):  # ARFF has a line for each name
        skipped = next((at for at, line in enumerate(lines, 1) if line.lower().startswith("@data")), 0)
    quote = "'" if declared else '"'
    lines = ["\n"] * (skipped - 1) + list(lines[max(skipped - 1, 0) :])
    has_bare_commas = stated.decimal == "," and '"' not in "".join(lines) and "," not in "".join(lines[:1])
    splits = {separator: split(lines, separator, quote) for separator in _SEPARATORS.replace("," * has_bare_commas, "")}
    if not all(splits.values()):
        raise InputError(f"{name} is empty; give a table with a header and rows")
    separator = _separator(splits, lines)
    rows = splits[separator]
    body = Body([row for line, row in rows.items() if line > skipped] or [*rows.values()], stated.missing_words)
    for row in rows.values() if separator == " " else ():
        if row[0] in ("#", "%"):  # a comment, in which numpy writes the names
            row[:] = row[1:] if len(row) == body.width + 1 and not row[1].endswith(":") else [""]
    is_known = isinstance(stated.header, int) or declared
    header_line = skipped if is_known else _find_header(name, rows, body)
    below = {line: row for line, row in rows.items() if line > header_line}
    start = _first_of_data(name, below, body, has_header=bool(header_line)) or max(rows) + 1
    data = [row for line, row in below.items() if line >= start]
    header = rows.get(header_line, [""] * body.width)
    if (nameless := _field_without_name(header, body.width, data, separator)) is not None:
        header = [*header[:nameless], "", *header[nameless:]]
    if given := stated.header if isinstance(stated.header, list) else declared:
        header = given
    elif not header_line and stated.header is None:
        warn(f"{name} has no header, so its columns are 'column 1' and so on; data.header gives its line, or the names")
    if data and any(header[body.width :]) and separator != " " and not any(row[body.width :] for row in data):
        warn(f"{name}: the rows end before {listing(filter(None, header[body.width :]))}, which is taken for empty")
    # Oscilloscopes write their settings beside the first rows.
    shown = data[len(data) // 2 :] if not header_line and len(data) > 40 else data
    used = {at for row in shown for at, cell in enumerate(row) if cell}
    # A nameless column under a header is likely a row number, but without a header it is not.
    names = [
        cell or ("" if header_line else f"column {at + 1}") if cell or at in used else None
        for at, cell in enumerate(header)
    ]
    above = {line: row for line, row in rows.items() if line < start}
    mark = stated.decimal or _decimal_mark(name, data, separator)
    return FileLayout(separator, quote, mark, names, max(above, default=0), list(above.values()), body)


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


def _separator(splits: dict[str, dict[int, Row]], lines: Sequence[str]) -> str:
    """The one that makes most rows alike or, under a long title, that sets most values apart."""
    rows = {separator: list(found.values()) for separator, found in splits.items()}
    spaced = [row for line, row in splits[" "].items() if not _OTHER_SEPARATOR.search(lines[line - 1])]
    numbers = [sum(map(bool, map(NUMBER.fullmatch, row))) for row in spaced]
    if not any(numbers) or (mode(numbers) < 2 and min(map(len, spaced)) < 2):  # one column, as of `grade 1`
        spaced = []
    rows[" "] = spaced

    def regularity(separator: str) -> int:
        widths = [len(row) for row in rows[separator] if len(row) > 1]
        alike = widths.count(mode(widths)) if widths else 0
        return alike if 2 * len(widths) >= len(splits[separator]) else 0

    if regularity(best := max(rows, key=regularity)) and (best != " " or 2 * sum(numbers) > len(spaced)):
        return best
    return max(rows, key=lambda separator: sum(map(bool, map(NUMBER.fullmatch, chain(*rows[separator])))))


def _find_header(name: str, rows: dict[int, Row], body: Body) -> int:
    """Its line, or 0."""
    data = list(islice((line for line, row in rows.items() if body.holds(row)), _ROWS_TO_COMPARE))
    if not data:
        return max(rows, key=lambda line: sum(map(body.is_word, rows[line])))
    naming = [line for line, row in rows.items() if line < data[-1] and body.could_name(row)]
    start = data[0]
    for line in naming if len(data) > 2 * _STRAY_ROWS else ():
        is_section = line - 1 not in rows and not body.values(rows[line]) and rows[line] != rows[naming[0]]
        if is_section and data[0] < line < data[_STRAY_ROWS]:
            warn(f"{name}: the values on line {data[0]} are taken for part of the title; if not, set data.header")
            start = line + 1
    above = [line for line, row in rows.items() if line < start and not _times_in(row) & _times_in(rows[data[0]])]
    wordy = [line for line in naming if line < start and not body.values(rows[line]) and body.fits(rows[line])]
    if not wordy:
        if not set(above) & set(naming) and _has_numbers_for_names([rows[line] for line in data], body):
            return start
        wide = [line for line in above if body.words(rows[line]) and 2 * len(rows[line]) >= body.width]
        return max(wide, key=lambda line: (sum(map(bool, rows[line])), line), default=0)
    line = wordy[-1]
    while line - 1 in rows and _is_subheading(rows[line], rows[line - 1], body):
        line -= 1
    if line - 1 in wordy and list(map(bool, rows[line - 1])) == list(map(bool, rows[line])) and body.width > 1:
        warn(f"{name}: line {line} is taken for the header; if line {line - 1} is, set data.header = {line - 1}")
    return line


def _times_in(row: Row) -> set[int]:
    return {at for at, cell in enumerate(row) if TIME.match(cell)}


def _is_subheading(row: Row, upper: Row, body: Body) -> bool:
    """Whether the row above names each of its columns, and it has units, gaps or a word twice."""
    if not (body.fits(upper) and body.words(upper)):
        return False
    row, upper = ([*cells, *[""] * body.width] for cells in (row, upper))
    names = {row[at] for at in body.used_fields} - {""}
    is_poorer = len(names) < sum(bool(upper[at]) for at in body.used_fields)
    is_covered = all(upper[at] for at in range(1, body.width) if body.is_word(row[at]))
    return is_covered and (is_poorer or body.is_vague or _are_units(row))


def _are_units(row: Row) -> bool:
    return 2 * sum(map(bool, map(_UNIT_CELL.fullmatch, row))) >= sum(not is_value(cell) for cell in row if cell) > 0


def _first_of_data(name: str, rows: dict[int, Row], body: Body, has_header: bool) -> int | None:
    """The line, past the units and notes below the header."""
    notes = []
    for line, row in rows.items():
        is_wordy = body.words(row) and not body.values(row) and not body.shares_text(row)
        if not any(row) or (is_wordy and (not has_header or (_are_units(row) and not body.is_vague))):
            continue
        if body.holds(row) or not ((is_wordy and body.words(row) > 1) or body.is_note(row, at_an_end=True)):
            break
        notes.append(line)
    else:
        return next(iter(rows), None)  # nothing but words, which are refused where numbers are asked for
    if notes and has_header:
        warn(f"{name}: taken for notes, and not read: line {listing(notes)}; data.missing names codes that are gaps")
    return line


def _has_numbers_for_names(data: list[Row], body: Body) -> bool:
    """Hours may name columns. Positions and wavelengths rise, evenly or unlike the values below them."""
    has_clocks = len(_times_in(data[0])) > 1 and len(data) > 1 and not _times_in(data[0]) & _times_in(data[1])
    if has_clocks or "label" in map(str.lower, data[0]):
        return True
    fields = [at for at in body.value_fields if at < len(data[0]) and NUMBER.fullmatch(data[0][at])]
    first, *rest = (np.array([_roughly(row[at]) for at in fields]) for row in data if len(row) > max(fields, default=0))
    if len(first) < 2 or not rest or not ((steps := np.diff(first)) > 0).all():
        return False
    if np.allclose(steps, steps[0], rtol=0.02) and (len(first) > 3 or (first[0], steps[0]) == (0, 1)):
        return not np.allclose(np.diff(rest[0]), steps[0], rtol=0.02)
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    is_apart = np.mean((first < 2 * low - high) | (first > 2 * high - low)) > 0.5
    return len(first) > 3 and bool(is_apart or (any(map(body.is_word, data[0])) and not body.shares_text(data[0])))


def _roughly(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


def _field_without_name(header: Row, width: int, data: list[Row], separator: str) -> int | None:
    """R writes a name before each row and nothing for it in the header, and spaces part a date from its time."""
    if len(header) < 2 or width != len(header) + 1 or not any(row[-1] for row in data):
        return None
    if separator == " " and (
        dates := [at for at in _times_in(data[0]) if at + 1 in _times_in(data[0]) and ":" not in data[0][at]]
    ):
        return min(dates)
    names = [row[0] for row in data]
    are_names = len(set(names)) == len(names) and (
        all(map(str.isdecimal, names)) or not any(map(NUMBER.fullmatch, names))
    )
    return 0 if are_names else None


def _decimal_mark(name: str, data: list[Row], separator: str) -> str:
    """`1,234` and `1.234` prove nothing, since either mark may group thousands. Then the separator decides."""
    marked = [cell for cell in chain(*data) if ("." in cell or "," in cell) and NUMBER.fullmatch(cell)]
    telling = [cell for cell in marked if not _MAY_GROUP_THOUSANDS.fullmatch(cell) and not TIME.match(cell)]
    if telling:
        return mode(cell[max(cell.rfind("."), cell.rfind(","))] for cell in telling)
    if separator != ";":
        return "."
    # Grouped counts would have some below a thousand, or above a million, among them.
    points = [
        {cell.count(".") for cell in column if cell[-1:].isdigit()} for column in zip_longest(*data, fillvalue="")
    ]
    if {1} not in points or any(1 in counts and len(counts) > 1 for counts in points) or "," in "".join(marked):
        return ","
    warn(f'{name}: the points in numbers are taken for decimal; if they group thousands, set data.decimal = ","')
    return "."
