"""A column of times as microseconds since 1970, and back. As on the line, a time without a zone is local."""

import logging
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from beltwise.detectors.arrays import Floats, Ints
from beltwise.stream.readings.holding import NEVER, SECOND
from beltwise.stream.readings.values import microseconds
from beltwise.stream.tables.table import LazyChunk

log = logging.getLogger("beltwise")
Style: TypeAlias = Literal["number", "local", "utc"]
_QUARTER_HOUR = 900 * SECOND
"""A zone's offset changes only at these."""
_DAY = 86_400 * SECOND
_EPOCH = datetime(1970, 1, 1)
_SERIAL_EPOCH = 25_569
"""1970, among a spreadsheet's days."""
_SERIAL_YEARS = 32_874, 54_789
"""1990 to 2050."""
_PACKED = r"^20\d\d[01]\d[0-3]\d[T_ ]?[0-2]\d[0-5]\d([0-5]\d)?(\.0)?$"
"""As 20240313113000. In milliseconds since 1970, that would be centuries away."""
_TICKS, _TICK_EPOCHS = 1e7, (11_644_473_600, 62_135_596_800)
"""In a second; and the seconds from 1601 and from the year 1 to 1970."""
_RECENT = 1e9, 3e9
"""2001 to 2065. As nanoseconds since 1970, such ticks would lie before 1991."""
_ELAPSED = r"(?i)sec|elapsed|uptime|\bm?s\b|_m?s$"


def time_reader(title: str, first: pl.Series, place: str) -> Callable[[LazyChunk], tuple[Ints, Style]]:
    """For a column with these first cells. `NEVER` stands for what is no time."""
    if step := _serial_step(title, _as_numbers(first)):
        said = "%s: the times in %r are a spreadsheet's days. If they are seconds, name the column `seconds`."
        log.info(said, place, title)
        return lambda chunk: (_from_serial(_as_numbers(chunk.cells(title)).to_numpy(), step), "local")
    if len(first) and first.str.contains(_PACKED).all():
        return lambda chunk: (_from_packed(chunk.cells(title)), "local")
    size = np.nan_to_num(np.median(_as_numbers(first).to_numpy())) / _TICKS if len(first) else 0
    for epoch in (each for each in _TICK_EPOCHS if _RECENT[0] < size - each < _RECENT[1]):
        log.info("%s: the times in %r are Windows' ticks of 100 ns, and are taken for UTC.", place, title)
        return lambda chunk: (
            microseconds((_as_numbers(chunk.cells(title)).to_numpy() / _TICKS - epoch).round(3)),
            "utc",
        )
    return lambda chunk: _times_in(chunk, title)


def _from_packed(cells: pl.Series) -> Ints:
    digits = cells.cast(pl.String).str.replace_all(r"\D", "").str.pad_end(14, "0").str.head(14)
    times = digits.str.to_datetime("%Y%m%d%H%M%S", strict=False).dt.epoch("us")
    return np.where(times.is_null().to_numpy(), NEVER, _shifted(times.fill_null(0).to_numpy(), _from_local))


def _times_in(chunk: LazyChunk, title: str) -> tuple[Ints, Style]:
    cells = chunk.cells(title)
    if isinstance(cells.dtype, pl.Datetime) and not cells.has_nulls():
        times = cells.dt.epoch("us").to_numpy()
        return (times, "utc") if cells.dtype.time_zone else (_shifted(times, _from_local), "local")
    times = np.full(len(cells), NEVER)
    style: Style = "number"
    for rows, shown, zone in () if cells.dtype.is_numeric() else chunk.times(title):
        if shown.dtype != pl.Time:
            own = shown.dt.epoch("us").to_numpy()
            own = own - _offset_of(zone) if zone else _shifted(own, _from_local)
            style = "utc" if zone else "local"
            if len(rows) == len(times):
                return own, style
            times[rows] = own
    return microseconds(_as_numbers(cells).to_numpy()) if style == "number" else times, style


def _offset_of(zone: str) -> int:
    return (int(zone[:3]) * 60 + int(zone[0] + zone[4:])) * 60 * SECOND


def _as_numbers(cells: pl.Series) -> pl.Series:
    numbers = cells.cast(pl.Float64, strict=False)
    if cells.dtype != pl.String or not numbers.has_nulls():
        return numbers
    return cells.str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)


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


def written(times: Ints, style: Style) -> pl.Series:
    if style == "number":
        return pl.Series(times / SECOND)
    moments = pl.Series(_shifted(times, _to_local) if style == "local" else times).cast(pl.Datetime("us"))
    if (times % SECOND).any():
        texts = moments.dt.to_string("%Y-%m-%d %H:%M:%S%.f")
    else:  # which is much quicker
        texts = moments.cast(pl.String).str.head(len("1970-01-01 00:00:00"))
    return texts + "Z" if style == "utc" else texts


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
