"""A sender's own keys, times and positions."""

from datetime import date, datetime
from typing import Any, TypeAlias

import numpy as np

from beltwise.detectors.errors import InputError

Tag: TypeAlias = str | int | float | None
"""A sender's own value, which comes back unchanged on the decision."""
Tags: TypeAlias = Tag | list[Tag]
"""One value for all the frames of a block, or one for each."""


def plain_tags(given: Any, frames: int) -> Tags:
    """A caller's keys, times or positions as values that can be sent and stored."""
    if given is None or type(given) in (str, int, float):
        return given  # type: ignore[no-any-return]
    if isinstance(given, date | np.datetime64):
        return given.isoformat() if isinstance(given, date) else str(given)
    if np.ndim(given) == 0:
        return given.item() if isinstance(given, np.number) else str(given)
    if np.shape(given) != (frames,):
        raise InputError(
            f"there are {frames} frames, but keys, times or positions of shape {np.shape(given)}; match them"
        )
    if isinstance(given, np.ndarray) and given.dtype.kind in "iufU":
        return given.tolist()  # type: ignore[no-any-return]
    return [plain_tags(tag, 1) for tag in given]  # type: ignore[misc]


def seconds_of(time: Tag, otherwise: float = np.nan) -> float:
    """A sender's time as a number, whether it is one or ISO 8601 text."""
    try:
        return otherwise if time is None else float(time)
    except (ValueError, OverflowError):
        try:
            return datetime.fromisoformat(str(time)).timestamp()
        except (ValueError, OverflowError):
            return otherwise
