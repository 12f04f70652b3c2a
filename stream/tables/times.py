"""Times as loggers write them. A cell's look gives a pattern, by which polars reads all the cells that fit it."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from beltwise.configs.schema import DATE_ORDERS
from beltwise.detectors.arrays import Ints
from beltwise.detectors.errors import InputError
from beltwise.stream.tables.cells import DATE_OR_CLOCK, MONTH

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = DATE_ORDERS
CLOCK = r"^\d\d?:\d\d[\d:.,;]*( ?[AaPp][Mm])?$"
ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
ELAPSED = r"^(\d+ days? )?\d{2,}:\d\d(:\d\d)?(\.\d+)?$"
_FIELDS = {DAY_FIRST: "dmy", MONTH_FIRST: "mdy", YEAR_FIRST: "ymd"}
_NUMERIC_DATE = r"(?:^|\s)(\d\d?)([-/.])(\d\d?)[-/.](\d{4}|\d\d)\b"
_TIME_OF_DAY = re.compile(
    r"(?<![\d:])\d\d?:\d\d(?P<seconds>:\d\d)?(\.(?P<fraction>\d+))?((?P<space> ?)(?P<half>[AaPp][Mm]))?"
    r"(?P<zone> ?(?P<name>Z|[A-Z]{3,4})? ?((?P<hours>[+-]\d\d?)(:?(?P<minutes>\d\d))?)?)"
)
_WEEKDAY = r"(?i)\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_FILLERS = r"%[a-zA-Z]|T|at|st|nd|rd|th|[年月日]|\W"
"""Any other word might mean the afternoon."""
_YEAR_1000 = -30_610_224_000_000_000
"""In microseconds. `%Y` would take the 24 of 1/2/24 for a year before that."""


class Times(NamedTuple):
    """Cells that are written alike."""

    rows: Ints
    shown: pl.Series
    """Dates, times of day or both, as the cells show them."""
    zone: str
    """Such as +05:30. Empty for local time."""

    def as_iso(self) -> pl.Series:
        text = self.shown.dt.to_string("iso").str.strip_suffix(".000000")
        return text + self.zone


class TimeReader:
    """Of one column. `find_order` is asked once, if a date is all numbers and no setting says which is the day."""

    def __init__(self, time_format: str | None, find_order: Callable[[], str | None]) -> None:
        self._order = time_format if time_format in DATE_ORDERS else None
        self._pattern = None if self._order else time_format
        self._find_order = find_order

    def read(self, text: pl.Series, place: Callable[[int], str]) -> Iterator[Times]:
        """Cells that look like no time are passed over. `place` names a row, for a cell that cannot be read."""
        rows = np.arange(len(text))
        is_tidy = False
        while len(text):
            first = text[0] or ""
            try:
                shown, zone = self._like(first, text)
            except InputError as error:
                raise InputError(f"{place(int(rows[0]))}: {error}") from None
            if not shown.has_nulls():
                yield Times(rows, shown, zone)
                return
            is_read = shown.is_not_null()
            if is_read.any():
                yield Times(rows[is_read.to_numpy()], shown.drop_nulls(), zone)
            if is_tidy and not is_read[0]:
                raise InputError(
                    f"{place(int(rows[0]))}: {first[:40]!r} is not a time that can be read"
                    f"{f' as {known}' if (known := self._pattern or self._order) else ''}; "
                    'mend it, or set data.time_format to its pattern, such as "%d.%m.%Y %H:%M:%S"'
                )
            rows, text = self._tidied(rows[~is_read.to_numpy()], text.filter(~is_read))
            is_tidy = True

    def _tidied(self, rows: Ints, text: pl.Series) -> tuple[Ints, pl.Series]:
        """Those that look like times, with a point before the fraction of a second."""
        text = text.str.strip_chars().str.replace_all(r"\s+", " ").str.replace(r"(:\d\d:\d\d)[:;,](\d)", "$1.$2")
        text = text.str.replace(r"(?i)([ap])\. ?m\.", "${1}m")
        looks = r"[1-9]" if self._pattern else rf"{DATE_OR_CLOCK}|\d:\d\d"
        is_time = (text.str.contains(looks) & ~text.str.contains(f"^0000-|{ELAPSED}")).fill_null(False)
        return rows[is_time.to_numpy()], text.filter(is_time)

    def _like(self, cell: str, text: pl.Series) -> tuple[pl.Series, str]:
        """The cells that are written as this one is, and its zone. The others are null."""
        if self._pattern and (not re.match(ISO, cell) or "%Y-%d" in self._pattern):
            pattern, zone = re.sub("[.,:]%f", "%.f", self._pattern), ""
        else:
            pattern, zone = self._pattern_of(cell)
        has_date, has_clock = (bool(re.search(f"%-?[{codes}]", pattern)) for codes in ("deFDjs", "HITRs"))
        kind = pl.Datetime("us") if has_date and has_clock else pl.Date if has_date else pl.Time
        try:
            shown = text.str.strptime(kind, pattern, strict=False, cache=False)
        except pl.exceptions.PolarsError:  # the pattern makes no time
            return pl.repeat(None, len(text), dtype=kind, eager=True), zone
        if getattr(shown.dtype, "time_zone", None):
            return shown.dt.replace_time_zone(None), "+00:00"
        if "%Y" in pattern and not pattern.startswith("%Y-") and (is_early := shown.dt.epoch("us") < _YEAR_1000).any():
            shown = shown.set(is_early, None)
        return shown, zone

    def _pattern_of(self, cell: str) -> tuple[str, str]:
        """For `strptime`, and the cell's zone. The pattern is empty if the cell shows none."""
        clock = _TIME_OF_DAY.search(cell)
        date = cell.replace(clock[0], "\0", 1) if clock else cell
        fields = self._fields_of(date, cell)
        date = re.sub(MONTH, lambda name: "%B" if len(name[0]) > 3 else "%b", date.replace("%", "%%"))
        date = re.sub(_WEEKDAY, lambda name: "%A" if len(name[0]) > 3 else "%a", date)
        if len(re.findall(r"\d+", date)) != len(fields) or not (fields or clock):
            return "", ""
        for field in fields:
            date = re.sub(r"\d{4}" if field == "Y" else r"\d+", f"%{field}", date, count=1)
        if re.sub(_FILLERS, "", date):
            return "", ""
        return (date.replace("\0", _clock_pattern(clock)), _zone(clock)) if clock else (date, "")

    def _fields_of(self, date: str, cell: str) -> str:
        """What the numbers in a date stand for."""
        numbers = re.findall(r"\d+", date)
        if not numbers:
            return ""
        has_name = re.search(MONTH, date)
        order = YEAR_FIRST if len(numbers[0]) == 4 else DAY_FIRST
        if not has_name and re.search(_NUMERIC_DATE, date):
            self._order = self._order or self._find_order()
            if not self._order:
                raise InputError(
                    f"the dates, such as {cell!r}, do not show which number is the day; "
                    f'set data.time_format to "{DAY_FIRST}", "{MONTH_FIRST}" or "{YEAR_FIRST}"'
                )
            order = self._order
        fields = _FIELDS[order].replace("m", "") if has_name else _FIELDS[order]
        return fields.replace("y", "Y") if max(map(len, numbers)) == 4 else fields


def _clock_pattern(clock: re.Match[str]) -> str:
    digits = len(clock["fraction"] or "")
    fraction = f".%{digits}f" if digits in (3, 6, 9) else "%.f" * bool(digits)  # a fixed width is seven times as quick
    rest = f":%M{':%S' * bool(clock['seconds'])}{fraction}"
    return (f"%I{rest}{clock['space']}%p" if clock["half"] else f"%H{rest}") + clock["zone"]


def _zone(clock: re.Match[str]) -> str:
    """A name such as CET is taken for local time."""
    if clock["hours"]:
        return f"{clock['hours'][0]}{clock['hours'][1:]:0>2}:{clock['minutes'] or '00'}"
    return "+00:00" if clock["name"] in ("Z", "UTC", "GMT") else ""


def date_order(texts: Iterable[pl.Series]) -> str | None:
    """The order of day, month and year, as soon as the dates leave just one. None if they never do."""
    possible = set(DATE_ORDERS)
    for text in texts:
        dates = text.str.extract(f"({_NUMERIC_DATE})").drop_nulls().unique()
        for first, mark, second, last in re.findall(_NUMERIC_DATE, " ".join(dates)):
            possible -= {YEAR_FIRST} if int(last) > 31 or int(second) > 12 else set()
            possible -= {MONTH_FIRST} if int(first) > 12 or (mark == "." and int(second) <= 12) else set()
            possible -= {DAY_FIRST} if int(first) > 31 or int(second) > 12 else set()
        if len(possible) < 2:
            break
    return possible.pop() if len(possible) == 1 else None


def are_dates(text: pl.Series) -> bool:
    """Without a time of day. A workbook gives them midnight."""
    is_date = text.str.contains(DATE_OR_CLOCK) & ~text.str.strip_suffix(" 00:00:00").str.contains(":")
    return 2 * is_date.sum() > len(text)
