"""What a reading's value, quality and time mean, in a message and in a table alike."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.stream.readings.holding import NEVER, SECOND
from beltwise.stream.stamps import seconds_of

_STATES = dict.fromkeys(("false", "off", "stopped", "closed", "inactive"), 0.0)
_STATES |= dict.fromkeys(("true", "on", "running", "open", "active"), 1.0)
_GOOD_WORDS = ("good", "true", "ok", "valid")
_CODE = re.compile(r"(?i)\s*(?:(?:0x|16#)([\da-f]{1,8})|(\d{1,10})(?:\.0)?)\s*")
_GOOD_IN_OPC_CLASSIC = range(192, 256)
_LATEST_SECOND = 1e11
"""In the year 5138. A larger time is in a smaller unit."""
_SMALLER_UNITS = 3


def number_in(text: str, levels: Sequence[str] | None = None) -> float | None:
    """None if the text means nothing. Empty text is a missing value."""
    if not (text := text.strip()):
        return math.nan
    if levels is not None:
        return float(levels.index(text)) if text in levels else None
    try:
        return float(text)
    except ValueError:
        return _STATES.get(text.casefold())


def is_good(quality: Any) -> bool:
    """Words are OPC's. A number is good if it is 1, or 192 to 255 as in OPC Classic, where 0 is bad."""
    if quality is None or isinstance(quality, bool):
        return quality is not False
    if (code := quality_code(quality)) is not None:
        return code == 1 or code in _GOOD_IN_OPC_CLASSIC
    text = str(quality).strip().casefold()
    return not text or text.startswith(_GOOD_WORDS)


def quality_code(quality: Any) -> int | None:
    """Its number, which may be hexadecimal."""
    found = _CODE.fullmatch(str(quality))
    return int(found[1], 16) if found and found[1] else int(found[2]) if found else None


def seconds_in(time: Any) -> float:
    """NaN if there is no time, and infinity if it cannot be read."""
    if time is None or time != time:
        return math.nan
    return seconds_of(time, math.inf) if type(time) in (str, int, float) else math.inf


def microseconds(seconds: Floats) -> Ints:
    """`NEVER` for what is no time. Milliseconds and smaller units since 1970 are known by their size."""
    if not abs(seconds).max(initial=0) < _LATEST_SECOND:
        for _ in range(_SMALLER_UNITS):
            seconds = np.where(seconds >= _LATEST_SECOND, seconds / 1000, seconds)
        is_time = abs(seconds) < _LATEST_SECOND
        return np.where(is_time, microseconds(np.where(is_time, seconds, 0)), NEVER)
    return np.rint(seconds * SECOND).astype(np.int64)
