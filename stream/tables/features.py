"""Telling measurements from bookkeeping, which would let a model learn the order of the file."""

import re

import numpy as np
import polars as pl

from beltwise.detectors.arrays import Floats
from beltwise.stream.tables.cells import DATE_OR_CLOCK, NUMBER_LIKE, all_numbers, as_numbers

_EMPTY = "it is empty"
TEXT = "it holds text"
_ROW_NUMBER = "it is a row number"
_ID = "it looks like an id"
TIME = "it is a time"

# These match whole names, split into words, so that `width`, `cycle_time` and `edges_index` pass.
_COUNTER = "(#|no|nr|num|number|index|idx)"
_ROW_NAME = rf"|{_COUNTER}|seq|sequence|unnamed \d+|index level \d+|(row|frame|record) ?{_COUNTER}?"
_NUMBERED = "(sample|part|run|line|image|object|scan|sweep|shot|test|trial|order|job|piece|unit|serial|batch|lot)"
_ORDER = "(work|works|shop|job|production|prod|process|manufacturing|sales|purchase|customer) ?order"
_ID_NAME = (
    rf"(.* )?(id|uid|uuid|barcode)|id .*|(item|{_ORDER}) ?{_COUNTER}?|batch|lot|serial|{_NUMBERED}( code)? ?{_COUNTER}"
)
_TIME_NAME = (
    r"(time|ts|epoch|year|month|day|hour)( (s|sec|seconds|ms|us|ns|utc))?|(.* )?(date|datetime|t(ime)? ?stamp)( .*)?"
)
_CALENDAR_NAME = "doy|julian day|day of (year|month|week)|weekday|minute"
_CLOCK_WORDS = {"time", "elapsed", "uptime", "runtime", "millis", "micros", "ticks", "clock", "seconds", "minutes"}
"""A column with one of these in its name is a clock if it keeps rising, and otherwise a duration."""

_STEADY = 0.8
"""The share of a counter's or a clock's steps that are alike. Counters restart, and clocks skip and jitter."""
_ROWS_FOR_A_PATTERN = 10
_ROWS_FOR_A_TIE = 200  # A file sorted by a whole-numbered measurement repeats a value by then.


def holds_numbers(cells: pl.Series, decimal_mark: str) -> bool:
    """By majority, so that a bad cell is reported rather than turning the column into text."""
    meant_as_number = cells.str.contains(NUMBER_LIKE) | as_numbers(cells, decimal_mark).is_not_null()
    return 2 * meant_as_number.sum() >= len(cells) > 0


def objection(name: str, cells: pl.Series, decimal_mark: str) -> str | None:
    """Why a column is no feature, judged by its name and its first cells that are not missing."""
    if cells.is_empty():
        return _EMPTY
    if (values := all_numbers(cells, decimal_mark)) is None:
        if 2 * cells.str.contains(DATE_OR_CLOCK).sum() > len(cells):
            return TIME
        if not holds_numbers(cells, decimal_mark):
            return TEXT
        values = as_numbers(cells, decimal_mark).to_numpy()
        values = values[np.isfinite(values)]
    words = " ".join(re.findall(r"[^\W_]+|[#%]", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))).lower()
    return _by_name(words, values) or _by_content(words, values)


def _by_name(words: str, values: Floats) -> str | None:
    is_whole = not (values % 1).any()  # With fractions, `bore_id` is an inner diameter.
    if is_whole and re.fullmatch(_ROW_NAME, words):
        return _ROW_NUMBER
    if is_whole and re.fullmatch(_ID_NAME, words):
        return _ID
    counts_up = is_whole and len(values) >= _ROWS_FOR_A_PATTERN and (np.diff(values) >= 0).all()
    if counts_up and re.fullmatch(f"{_NUMBERED}|table", words):
        return _ID
    is_calendar = (is_whole and re.fullmatch(_CALENDAR_NAME, words)) or (counts_up and words == "ms")
    return TIME if is_calendar or re.fullmatch(_TIME_NAME, words) else None


@np.errstate(over="ignore", invalid="ignore")
def _by_content(words: str, values: Floats) -> str | None:
    steps = np.diff(values)
    if len(values) < _ROWS_FOR_A_PATTERN:
        return None
    goes_both_ways = min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)) > (1 - _STEADY) * len(steps)
    if goes_both_ways and values.max() - values.min() != len(steps):  # as a measurement does, and no shuffled id
        return None
    if len(distinct := np.unique(values)) < 3:
        return None
    pace = np.median(steps)
    never_falls = (steps >= 0).all()
    if np.mean(abs(steps - pace) < 0.1 * abs(pace)) > _STEADY:
        return _ROW_NUMBER if abs(pace) == 1 else TIME
    is_unix_time = any(distinct[0] / unit > 1e9 and distinct[-1] / unit < 4e9 for unit in (1, 1e3, 1e6, 1e9))
    keeps_rising = never_falls or np.mean(steps > 0) > 0.95  # a restart sets a clock back
    if (never_falls and is_unix_time) or (keeps_rising and _CLOCK_WORDS & set(words.split())):
        return TIME
    never_repeats = len(distinct) == len(values)
    has_no_gaps = len(distinct) >= _ROWS_FOR_A_PATTERN and (np.diff(distinct) == 1).all()
    only_rises = never_falls and never_repeats and len(values) >= _ROWS_FOR_A_TIE and not (values % 1).any()
    return _ID if only_rises or (has_no_gaps and (never_falls or never_repeats)) else None
