"""Times as loggers write them, turned into ISO 8601, which sorts and which the line reads."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime

import polars as pl
from dateutil import parser

from beltwise.configs.schema import DATE_ORDERS
from beltwise.detectors.errors import InputError
from beltwise.stream.tables.cells import DATE_OR_CLOCK

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = DATE_ORDERS
CLOCK = r"^\d\d?:\d\d[\d:.,]*( ?[AaPp][Mm])?$"
ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
_ELAPSED = r"^(\d+ days? )?\d{2,}:\d\d(:\d\d)?(\.\d+)?$"
_NUMERIC_DATE = r"(?:^|\s)(\d\d?)([-/.])(\d\d?)[-/.](\d{4}|\d\d)\b"
_MINUTES = r"( \d\d?):([0-5]\d:[0-5]\d)(\.\d{1,6})?( ?[AaPp][Mm])?$"
_NO_DATE = datetime(1904, 1, 1)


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


def unread(text: pl.Series, time_format: str | None) -> pl.Series:
    """The places of the cells to convert. ISO 8601 and elapsed times stay as they are, and so does what is no date."""
    if time_format and time_format not in DATE_ORDERS:
        return (~text.str.contains(ISO) | ("%Y-%d" in time_format)).arg_true()
    others = (~text.str.contains(f"{ISO}|{_ELAPSED}")).arg_true()
    return others.filter(text.gather(others).str.contains(rf"{DATE_OR_CLOCK}|\d:\d\d"))


def needs_order(text: pl.Series) -> bool:
    return bool(text.str.contains(_NUMERIC_DATE).any())


def hour_by_hour(text: pl.Series, read: Callable[[str, int], str]) -> pl.Series:
    """`read` takes a time and its place, and is slow. So it reads one time of each hour, which serves for the rest."""
    parts = text.str.extract_groups(_MINUTES).struct.unnest()
    hours = text.str.replace(_MINUTES, "$1::$4")
    firsts = hours.arg_unique()
    known = pl.Series([read(each, at) for each, at in zip(text.gather(firsts), firsts, strict=True)])
    result = known.gather(hours.cast(pl.Enum(hours.gather(firsts))).to_physical())
    fraction = parts["3"].fill_null(".").str.pad_end(7, "0").str.replace(".000000", "", literal=True)
    copied = (result.str.extract(r"^(.*?\d\d:)\d\d:\d\d(\.\d+)?$") + parts["2"] + fraction).fill_null(result)
    if (copied.gather(firsts) == known).all() and (parts["2"].is_null() | result.str.contains(r" [\d:.]+$")).all():
        return copied
    return pl.Series([read(each, at) for at, each in enumerate(text)])  # a pattern gave the minutes another meaning


def iso_time(text: str, time_format: str | None) -> str:
    """`time_format` is one of `DATE_ORDERS`, or a pattern for `strptime`."""
    date = re.search(_NUMERIC_DATE, text)
    if date and not time_format:
        raise InputError(
            f"the dates, such as {text!r}, do not show which number is the day; "
            f'set data.time_format to "{DAY_FIRST}", "{MONTH_FIRST}" or "{YEAR_FIRST}"'
        )
    try:
        if time_format and time_format not in DATE_ORDERS:
            return datetime.strptime(text, time_format).isoformat(" ")
        order = time_format if date else None
        # dateutil takes GMT-5 for five hours east, and knows no colon before the milliseconds.
        plain = re.sub(r"(:\d\d:\d\d):(?=\d)", r"\1.", re.sub("(GMT|UTC)(?=[+-])", "", text))
        time = parser.parse(plain, default=_NO_DATE, dayfirst=order == DAY_FIRST, yearfirst=order == YEAR_FIRST)
    except (ValueError, OverflowError, re.error):
        raise InputError(
            f"{text[:40]!r} is not a time that can be read{f' as {time_format}' if time_format else ''}; "
            'mend it, or set data.time_format to its pattern, such as "%d.%m.%Y %H:%M:%S"'
        ) from None
    if date and time.month != int(date[1 if order == MONTH_FIRST else 3]):  # the library swaps what does not fit
        raise InputError(f"{text!r} is not {order}, as the other dates are; mend it, or set data.time_format")
    if time.date() == _NO_DATE.date():
        return time.timetz().isoformat()
    return time.isoformat(" ") if ":" in text or time.hour else time.date().isoformat()
