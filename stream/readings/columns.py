"""A caller's or a message's readings, as a log entry."""

import math
import struct
from collections import defaultdict
from itertools import count
from typing import Any

import numpy as np

from beltwise.detectors.errors import InputError
from beltwise.detectors.rows import unmasked
from beltwise.stream.log import Readings
from beltwise.stream.readings.values import is_good, seconds_in
from beltwise.stream.stamps import plain_stamps

LONGEST_TEXT = 256
_PLAIN = {float, int, bool, type(None)}
_NUMERIC = "biuf"


def plain_columns(*given: Any) -> list[Any]:
    """A caller's tags, values, times and qualities. Each becomes one plain value, a list, or an array of numbers."""
    columns = [each if each is None or type(each) in (str, float, bool) else _plain_column(each) for each in given]
    if len({len(each) for each in columns if isinstance(each, list | np.ndarray)}) > 1:
        raise InputError("the tags, values, times and qualities differ in number; give one of each, or one for all")
    return columns


def _plain_column(given: Any) -> Any:
    if not isinstance(given, list | tuple):
        array = np.asarray(unmasked(given))
        if not array.ndim:
            return _plain_cell(array[()] if isinstance(given, np.ndarray) else given)
        if array.ndim > 1:
            raise InputError(f"readings have the shape {array.shape}; give one value, or a flat sequence")
        if array.dtype.kind in _NUMERIC:
            return array
        is_zoned = getattr(getattr(given, "dtype", None), "time_zone", None)  # numpy would drop a polars zone
        given = list(given if is_zoned else array) if array.dtype.kind == "M" else array.tolist()
    return list(given) if set(map(type, given)) <= {str, *_PLAIN} else list(map(_plain_cell, given))


def _plain_cell(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if type(value) is int:
        return value if abs(value) < 2**63 else str(value)
    return str(value) if np.ndim(value) else plain_stamps(value, 1)


def readings_of(source: str, tag: Any, value: Any, time: Any, quality: Any) -> Readings:
    """Each is one value for all the readings, or has one for each. Raises `ValueError`."""
    lengths = {len(each) for each in (tag, value, time, quality) if isinstance(each, list | np.ndarray)}
    if len(lengths) > 1:
        raise ValueError("tag, value, time and quality differ in length")
    rows = lengths.pop() if lengths else 1
    tag, value, time = (each if isinstance(each, list | np.ndarray) else [each] * rows for each in (tag, value, time))
    names, places = _coded(tag.tolist() if isinstance(tag, np.ndarray) else tag)
    numbers, texts = _values(value)
    if quality is not None:
        qualities = quality.tolist() if isinstance(quality, np.ndarray) else quality
        is_bad = ~np.array(
            list(map(is_good, qualities)) if isinstance(qualities, list) else [is_good(quality)] * rows, bool
        )
        numbers[is_bad] = math.nan
        texts = {row: text for row, text in texts.items() if not is_bad[row]}
    if (seconds := _numbers(time)) is None:
        seconds = np.array(list(map(seconds_in, time)), np.float64)
    return Readings(names, places, seconds, numbers, source, texts)


def names_of(tags: list[Any]) -> list[str]:
    return [str(tag)[:LONGEST_TEXT] for tag in tags]


def _coded(tags: list[Any]) -> tuple[list[str], Any]:
    places: dict[Any, int] = defaultdict(count().__next__)
    try:
        coded = np.fromiter(map(places.__getitem__, tags), np.int64, len(tags))
    except TypeError:
        raise ValueError("a tag is not text") from None
    return names_of(list(places)), coded


def _numbers(cells: Any) -> Any:
    """None unless all are numbers. Packing checks and converts a list five times as fast as numpy does."""
    if isinstance(cells, np.ndarray):
        return np.array(cells, np.float64)
    try:
        return np.frombuffer(struct.pack(f"{len(cells)}d", *cells)).copy()
    except struct.error:
        return None


def _values(cells: Any) -> tuple[Any, dict[int, str]]:
    """The numbers, and by row whatever is none."""
    if (numbers := _numbers(cells)) is not None:
        return numbers, {}
    texts = {row: str(cell)[:LONGEST_TEXT] for row, cell in enumerate(cells) if type(cell) not in _PLAIN}
    return np.array([None if row in texts else cell for row, cell in enumerate(cells)], np.float64), texts
