"""The times that bound a report or an export."""

import math
import re
import time
from contextlib import suppress
from datetime import datetime, timedelta
from datetime import time as TimeOfDay
from typing import NamedTuple

from beltwise.detectors.errors import InputError
from beltwise.stream.stamps import seconds_of

_SECONDS_IN = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_EARLIEST, _LATEST = 1e8, 4e9
"""Seconds since 1970, in 1973 and 2096. Any other number but 0 is an hour, a date, or in another unit."""


class Period(NamedTuple):
    since: float = -math.inf
    until: float = math.inf

    def holds(self, clock: float) -> bool:
        return not (clock < self.since or clock >= self.until)


def period_of(since: str | None, until: str | None) -> Period:
    """In whole seconds. A time of day is the latest such, so 22:00 to 06:00 is the last whole night shift."""
    now = time.time()
    stop = _seconds(until, now, now, "--until") if until else math.inf
    start = _seconds(since, now, min(stop, now), "--since") if since else -math.inf
    if start >= stop:
        raise InputError(f"the period would run from {shown(start)} to {shown(stop)}; make --until the later")
    return Period(*(bound // 1 if math.isfinite(bound) else bound for bound in (start, stop)))


def duration_in(text: str) -> float | None:
    """The seconds that 90s, 30m, 8h or 2d mean. None for any other kind of text."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h|d)", text)
    return float(found[1]) * _SECONDS_IN[found[2]] if found else None


def _seconds(text: str, now: float, before: float, option: str) -> float:
    text = text.strip()
    if (ago := duration_in(text)) is not None:
        return max(now - ago, 0)
    if re.fullmatch(r"\d?\d:\d\d(:\d\d)?", text):
        with suppress(ValueError):
            that_day = datetime.combine(datetime.fromtimestamp(before), TimeOfDay(*map(int, text.split(":"))))  # type: ignore[arg-type]
            return (that_day - timedelta(days=that_day.timestamp() >= before)).timestamp()
    if (seconds := seconds_of(text)) and not _EARLIEST <= seconds < _LATEST:
        raise InputError(
            f"{option}: {text!r} is not a time; give one such as 2027-01-04T06:00, a time of day such as 06:00, "
            "how long ago such as 8h, or seconds since 1970"
        )
    return seconds


def shown(seconds: float) -> str:
    """In local time, with its zone."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat(" ", "seconds")
