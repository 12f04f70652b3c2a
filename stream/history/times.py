"""A column of times as microseconds since 1970, and back. As on the line, a time without a zone is local."""

import logging
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from beltwise.detectors.arrays import Floats, Ints, Values
from beltwise.stream.readings.holding import NEVER, SECOND
from beltwise.stream.readings.values import microseconds, seconds_in
from beltwise.stream.tables.table import SURVEYED_CELLS, LazyChunk

log = logging.getLogger("beltwise")
Style: TypeAlias = Literal["number", "local", "utc"]
_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T])\d\d:\d\d:\d\d(\.\d+)?(Z|[+-][\d:]+)?")
_PATTERNS = [
    f"{mark.join(date)} {clock}"
    for mark in "./-"
    for date in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"), ("%Y", "%m", "%d"), ("%d", "%b", "%y"))
    for clock in ("%H:%M:%S", "%H:%M:%S.%3f", "%I:%M:%S %p")
]
_QUARTER_HOUR = 900 * SECOND
"""A zone's offset changes only at these."""
_DAY = 86_400 * SECOND
_EPOCH = datetime(1970, 1, 1)
_SERIAL_EPOCH = 25_569
"""1970, among a spreadsheet's days."""
_SERIAL_YEARS = 32_874, 54_789
"""1990 to 2050."""
_ELAPSED = r"(?i)sec|elapsed|uptime|\bm?s\b|_m?s$"


class TimeColumn:
    """Of one file. The table knows every way to write a date, but is slow, so a pattern takes over where one fits."""

    def __init__(self, title: str, place: str) -> None:
        self._title = title
        self._place = place
        self._is_new = True
        self._serial_step: int | None = None
        self._patterns = _PATTERNS
        """Those that have agreed with the table so far."""

    def read(self, chunk: LazyChunk) -> tuple[Ints, Style]:
        cells = chunk.cells(self._title)
        if self._is_new:
            self._is_new = False
            self._serial_step = _serial_step(self._title, _as_numbers(cells[:SURVEYED_CELLS]))
            if self._serial_step:
                said = "%s: the times in %r are a spreadsheet's days. If they are seconds, name the column `seconds`."
                log.info(said, self._place, self._title)
        if self._serial_step:
            return _from_serial(_as_numbers(cells).to_numpy(), self._serial_step), "local"
        if chunk.has_plain_times and (found := _parsed(cells)):
            return found
        if len(self._patterns) == 1 and (found := _by_pattern(cells, self._patterns[0])):
            return found
        texts, places = chunk.distinct(self._title)
        given = texts.drop_nulls()
        times = np.full(len(texts), NEVER)
        times[texts.is_not_null().to_numpy()], style = _parsed(given) or _parsed_singly(given)
        times = times[places]
        if len(self._patterns) > 1:
            fitting = {each: found[0] for each in self._patterns if (found := _by_pattern(cells, each))}
            self._patterns = [each for each, own in fitting.items() if np.array_equal(own, times)]
        return times, style


def _as_numbers(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)


def _by_pattern(cells: pl.Series, pattern: str) -> tuple[Ints, Style] | None:
    def read(texts: pl.Series) -> pl.Series:
        return texts.cast(pl.String).str.to_datetime(pattern, time_unit="us", strict=False, cache=False)

    return None if read(cells[:1]).has_nulls() else _parsed(read(cells))


def _parsed(cells: pl.Series) -> tuple[Ints, Style] | None:
    """None unless all are numbers, datetimes, or ISO 8601 of one form."""
    if cells.dtype == pl.String:
        cells = _converted(cells)
    if cells.has_nulls():
        return None
    if cells.dtype.is_numeric():
        return microseconds(cells.cast(pl.Float64).to_numpy()), "number"
    if not isinstance(cells.dtype, pl.Datetime):
        return None
    times = cells.dt.epoch("us").to_numpy()
    return (times, "utc") if cells.dtype.time_zone else (_shifted(times, _from_local), "local")


def _converted(texts: pl.Series) -> pl.Series:
    """As the first is written. polars is seven times as quick with a pattern of a fixed width."""
    if not (iso := _ISO.fullmatch(texts.first() or "")):  # type: ignore[arg-type]
        return texts.cast(pl.Float64, strict=False)
    mark, fraction, zone = iso.groups("")
    digits = len(fraction) - 1
    has_fixed_width = digits in (-1, 3, 6, 9) and texts.str.len_bytes().n_unique() == 1
    seconds = f".%{digits}f" * bool(fraction) if has_fixed_width else "%.f"
    pattern = f"%Y-%m-%d{mark}%H:%M:%S{seconds}{'%#z' if zone not in ('', 'Z') else zone}"
    times = texts.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    return times.dt.replace_time_zone("UTC") if zone == "Z" else times


def _serial_step(title: str, first: pl.Series) -> int | None:
    """If these numbers are a spreadsheet's days: the microseconds to which they are exact.

    Seconds since midnight may be as large, but they have no more than three decimals.
    """
    days = first.drop_nulls().to_numpy()
    if not len(days) or re.search(_ELAPSED, title) or not _SERIAL_YEARS[0] < np.median(days) < _SERIAL_YEARS[1]:
        return None
    if (days.round(3) == days).all():
        return None
    return SECOND if (days.round(8) == days).all() else SECOND // 1000


def _from_serial(days: Floats, step: int) -> Ints:
    is_day = (days > 0) & (days < 10 * _SERIAL_YEARS[1])
    steps = np.rint((np.where(is_day, days, _SERIAL_EPOCH) - _SERIAL_EPOCH) * (_DAY / step))
    return np.where(is_day, _shifted(steps.astype(np.int64) * step, _from_local), NEVER)


def unfolded(times: Ints, series: Ints) -> Ints:
    """When summer time ends, an hour of local time comes twice. The order of each series' rows tells which is which.

    Its times go back or, if they were sorted, each comes twice. `times` take every reading for one of the first hour.
    """
    if time.timezone == time.altzone:
        return times
    later = _shifted(times, _second_time)
    rows = np.flatnonzero(later != times)
    if not len(rows):
        return times
    steps = np.diff(times)
    if np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0):  # the newest come first
        rows = rows[::-1]
    times = times.copy()
    nights = pl.DataFrame({"row": rows, "series": series[rows], "month": times[rows] // (30 * _DAY)})
    for _, night in nights.group_by("series", "month"):
        own = night["row"].to_numpy()
        steps = np.diff(times[own])
        back = np.flatnonzero(steps < 0)
        second = own[back[0] + 1 :] if len(back) == 1 else own[1:][steps == 0]
        times[second] = later[second]
    return times


def _parsed_singly(texts: pl.Series) -> tuple[Ints, Style]:
    """`NEVER` for what is no time."""
    times = microseconds(np.array(list(map(seconds_in, texts)), np.float64))
    return times, "utc" if texts.str.contains(r":\d\d.*(Z|[+-][\d:]+)$").any() else "local"


def written(times: Ints, style: Style) -> Values:
    if style == "number":
        return times / SECOND
    moments = pl.Series(_shifted(times, _to_local) if style == "local" else times).cast(pl.Datetime("us"))
    if (times % SECOND).any():
        texts = moments.dt.to_string("%Y-%m-%d %H:%M:%S%.f")
    else:  # which is much quicker
        texts = moments.cast(pl.String).str.head(len("1970-01-01 00:00:00"))
    return (texts + "Z" if style == "utc" else texts).to_numpy()


def _shifted(times: Ints, convert: Callable[[int], float]) -> Ints:
    """`convert` takes and gives seconds. It is called once for each quarter of an hour that occurs."""
    if not (time.timezone or time.altzone):
        return times
    quarters = times // _QUARTER_HOUR
    starts = np.flatnonzero(np.diff(quarters, prepend=NEVER))
    distinct, places = np.unique(quarters[starts] * (_QUARTER_HOUR // SECOND), return_inverse=True)
    offsets = np.array([_offset(convert, seconds) for seconds in distinct.tolist()], np.int64)
    return times + np.repeat(offsets[places], np.diff(starts, append=len(times))) if offsets.any() else times


def _offset(convert: Callable[[int], float], seconds: int) -> int:
    try:
        return round(convert(seconds) - seconds) * SECOND
    except (OverflowError, ValueError, OSError):  # a wild time, which the system's calendar lacks
        return 0


def _from_local(seconds: int) -> float:
    return (_EPOCH + timedelta(seconds=seconds)).timestamp()


def _second_time(seconds: int) -> float:
    return datetime.fromtimestamp(seconds).replace(fold=1).timestamp()


def _to_local(seconds: int) -> float:
    return datetime.fromtimestamp(seconds).replace(tzinfo=UTC).timestamp()
