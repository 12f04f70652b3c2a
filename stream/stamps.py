"""Stamps: a sender's own keys, times and positions."""

import math
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from beltwise.detectors.block import Stamp, Stamps
from beltwise.detectors.errors import InputError
from beltwise.detectors.rows import is_missing, unmasked

_CLOCK_SKEW = 60.0
"""Seconds by which two clocks may differ. It is far below the quarter of an hour between the nearest time zones."""
_SMALLER_UNITS = {"milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}


def plain_stamps(given: Any, frames: int) -> Stamps:
    """A caller's keys, times or positions as values that can be sent and stored."""
    if given is None or type(given) in (str, int, float):
        return given  # type: ignore[no-any-return]
    if np.ndim(given := unmasked(given)) == 0:
        return _plain(given[()] if isinstance(given, np.ndarray) else given)
    if np.shape(given) != (frames,):
        raise InputError(
            f"there are {frames} frames, but keys, times or positions of shape {np.shape(given)}; match them"
        )
    if isinstance(given, np.ndarray) and given.dtype.kind in "iufU":
        return given.tolist()  # type: ignore[no-any-return]
    return [plain_stamps(stamp, 1) for stamp in given]  # type: ignore[misc]


def plain_keys(given: Any, frames: int) -> Stamps:
    """A blank among the keys is empty text, as it is in a table: its frame lies between items.

    A None that the caller wrote, alone or in a plain list, is no blank: that frame has no key.
    """
    keys = plain_stamps(given := unmasked(given), frames)
    if not isinstance(keys, list):
        return "" if given is not None and is_missing(keys) else keys
    if isinstance(given, np.ndarray) and given.dtype.kind in "iuU":
        return keys
    if isinstance(given, list | tuple):
        return ["" if own is not None and is_missing(key) else key for own, key in zip(given, keys, strict=True)]
    return ["" if key is None or key != key else key for key in keys]


def seconds_given(time: Any) -> float:
    """A caller's time, of any type that a frame's may have."""
    if math.isnan(seconds := seconds_of(_plain(time))):
        raise InputError(f"{time!r} is not a time; give a number, a datetime, or ISO 8601 text")
    return seconds


def _plain(value: Any) -> Stamp:
    if isinstance(value, np.integer | np.floating) and not isinstance(value, np.timedelta64):
        return value.item()
    if is_missing(value):
        return None
    if isinstance(value, bytes):  # as a barcode reader's port gives them
        return value.decode(errors="backslashreplace")
    return value.isoformat() if isinstance(value, date) else str(value)


def seconds_of(time: Stamp, otherwise: float = np.nan) -> float:
    """A sender's time as a number, whether it is one or ISO 8601 text. Text without a zone is local time."""
    try:
        return otherwise if time is None or math.isnan(seconds := float(time)) else seconds
    except (ValueError, OverflowError):
        try:
            return datetime.fromisoformat(str(time)).timestamp()
        except (ValueError, OverflowError):
            return otherwise


def require_clock_times(times: Stamps, clock: float | None) -> None:
    """Raises `InputError` unless a deadline can be counted from each time. Without a `clock`, it need only be read."""
    for time in times if isinstance(times, list) else [times]:
        if time is not None and time == time and (fault := _fault_of(time, clock)):
            raise InputError(f"the deadline is counted from time, and {time!r} {fault}")


def _fault_of(time: Stamp, clock: float | None) -> str | None:
    seconds = seconds_of(time)
    if not math.isfinite(seconds):
        return "is not a time; send seconds since 1970, or ISO 8601 text such as 2024-05-01T10:00:00Z"
    if clock is None or abs(seconds - clock) <= _CLOCK_SKEW:
        return None
    if isinstance(time, str) and abs(_seconds_in_utc(time) - clock) <= _CLOCK_SKEW:
        return "is in UTC but has no zone, so it reads as local time; end it with Z, or send seconds since 1970"
    for unit, scale in _SMALLER_UNITS.items():
        if clock / 2 < seconds / scale < 2 * clock:
            return f"is in {unit}; send seconds since 1970"
    if seconds > clock:
        return f"is {seconds - clock:,.0f} s ahead of this clock; set both clocks, and give the time's zone"
    return "is not counted from 1970; send seconds since then" if seconds < clock / 2 else None


def _seconds_in_utc(text: str) -> float:
    """What text without a zone would mean in UTC, as `numpy.datetime64("now")` means it."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return math.nan
    return math.nan if time.tzinfo else time.replace(tzinfo=UTC).timestamp()
