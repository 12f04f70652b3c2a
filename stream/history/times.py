"""A column of times as microseconds since 1970, and back. As on the line, a time without a zone is local."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from beltwise.detectors.arrays import Ints, Values
from beltwise.stream.readings.holding import NEVER, SECOND
from beltwise.stream.readings.values import microseconds, seconds_in

Style: TypeAlias = Literal["number", "local", "utc"]
_ISO = [f"%Y-%m-%d{mark}%H:%M:%S%.f{zone}" for zone in ("", "%#z") for mark in " T"]
_QUARTER_HOUR = 900 * SECOND
"""A zone's offset changes only at these."""
_EPOCH = datetime(1970, 1, 1)


def parsed(cells: pl.Series) -> tuple[Ints, Style] | None:
    """None unless all are numbers, datetimes, or ISO 8601 of one form."""
    if cells.dtype == pl.String:
        forms: list[Callable[[pl.Series], pl.Series]] = [lambda text: text.cast(pl.Float64, strict=False)]
        forms += [lambda text, form=form: text.str.to_datetime(form, time_unit="us", strict=False) for form in _ISO]
        if (read := next((form for form in forms if not form(cells[:1]).has_nulls()), None)) is None:
            return None
        cells = read(cells)
    if cells.has_nulls():
        return None
    if cells.dtype.is_numeric():
        return microseconds(cells.cast(pl.Float64).to_numpy()), "number"
    if not isinstance(cells.dtype, pl.Datetime):
        return None
    times = cells.dt.epoch("us").to_numpy()
    return (times, "utc") if cells.dtype.time_zone else (_shifted(times, _from_local), "local")


def parsed_singly(texts: pl.Series) -> tuple[Ints, Style]:
    """`NEVER` for what is no time."""
    times = microseconds(np.array(list(map(seconds_in, texts)), np.float64))
    return times, "utc" if texts.str.contains(r":\d\d.*(Z|[+-][\d:]+)$").any() else "local"


def written(times: Ints, style: Style) -> Values:
    if style == "number":
        return times / SECOND
    moments = pl.Series(_shifted(times, _to_local) if style == "local" else times).cast(pl.Datetime("us"))
    return moments.dt.to_string("%Y-%m-%d %H:%M:%S%.f" + "Z" * (style == "utc")).to_numpy()


def _shifted(times: Ints, convert: Callable[[int], float]) -> Ints:
    """`convert` takes and gives seconds. It is called once for each quarter of an hour that occurs."""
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


def _to_local(seconds: int) -> float:
    return datetime.fromtimestamp(seconds).replace(tzinfo=UTC).timestamp()
