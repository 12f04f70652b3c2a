"""Telling a long-format table from one with a column for each channel, and finding its columns."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from beltwise.configs.schema import Columns
from beltwise.detectors.errors import InputError, listing
from beltwise.stream.tables import Table, Tables
from beltwise.stream.tables.features import TEXT, TIME

log = logging.getLogger("beltwise")

_TAG = r"(tag|var|variable|signal|channel|metric|parameter|point|node|field|topic)(name|id|path|index|key)?"
_MAYBE_A_TAG = r"name|(value|entity|measure|sensor)(name|id)"
"""With values and times, if its cells repeat."""
_VALUE = r"(tag|var|raw|real|float|double|numeric|measured)?(value|val)|v|reading"
_TYPED_VALUE = r"(v|int|integer|float|double|bool|boolean|str|string|text)value"
_QUALITY = r"(data|opc)?(quality|integrity)(code)?|q|statuscode|(is)?(good|valid)|validity"
MAY_BE_A_QUALITY = "(?i)status|^sts|qual|flag|confidence|question"
_NOTE = r"(eng|engineering)?units?|eu|uom|description|comment"
"""Such a column of text names no tags."""
_DATED = r"\d[-/.]\w+[-/.]\d|^\d{10}|^[345]\d{4}[.,]\d{4}"
"""A date, a time since 1970, or a spreadsheet's day."""
_NARROW = 6
"""A table of more columns is not long-format, unless their names say so."""


class LongColumns(NamedTuple):
    time: str
    tag: str | None
    value: str
    quality: str | None
    label: str | None = None
    group: str | None = None
    others: tuple[str, ...] = ()
    """Those with few different values, which might tell machines apart."""
    more_values: tuple[str, ...] = ()
    """For tags of other types, where `value` is empty."""
    only_tag: str | None = None
    """Of a file without a column of tags."""


def file_for_each_tag(table: Tables, stated: Columns) -> list[LongColumns] | None:
    """Each file's columns, if each has dated values of one tag. That is named by their title, or else by the file."""
    has_roles = stated.tag or stated.item or stated.group or stated.context or stated.weight or table.find(stated.label)
    if len(table.files) < 2 or has_roles:
        return None
    found = []
    for file in table.tables():
        if len(file.columns) > _NARROW:
            return None
        free = [name for name in file.columns if name not in stated.ignore or len(file.columns) == 2]
        quality = file.require(stated.quality) if stated.quality else _quality(file, free)
        survey = file.survey([name for name in free if name != quality and not _named(f"{_NOTE}|status", [name])])
        clocks = [name for name, kind in survey.items() if kind == TIME and not _named(_VALUE, [name])]
        time = file.find(stated.time) if stated.time else _time(file, clocks[:2])
        values = [name for name in survey if name != time and not (name in clocks and len(survey) > 2)]
        if not time or len(values) != 1:
            return None
        if not any(each.cells[:1].str.contains(_DATED).any() for each in file.first_cells([time, *clocks]).values()):
            return None
        is_general = (values[0] == stated.value or _named(_VALUE, values)) and values[0] not in (stated.features or ())
        name = Path(file.name.removesuffix(".gz")).stem if is_general else values[0]
        found.append(LongColumns(time, None, values[0], quality, only_tag=name))
    return found if len({each.only_tag for each in found}) > 1 else None


def long_columns(table: Tables, stated: Columns, discrete: Sequence[str] = ()) -> LongColumns | None:
    """None if the table has a column for each channel. A column that has another role names no tags."""
    roles = stated.label, stated.item, stated.group, stated.context, stated.weight, stated.time, stated.quality
    taken = {table.find(name) for name in (*roles, *stated.ignore, *discrete, *(stated.features or ())) if name}
    free = [name for name in table.columns if name not in taken]
    tag = table.require(stated.tag) if stated.tag else _named(_TAG, free)
    value = table.require(stated.value) if stated.value else _named(_VALUE, free)
    is_stated = bool(stated.tag or stated.value)
    if not (is_stated or value or len(table.columns) <= _NARROW):
        return None
    quality = table.require(stated.quality) if stated.quality else _quality(table, free)
    survey = table.survey(free)
    more_values = tuple(name for name in free if value and name != value and _named(_TYPED_VALUE, [name]))
    others = {name: kind for name, kind in survey.items() if name not in (tag, value, quality, *more_values)}
    time = table.require(stated.time) if stated.time else _time(table, [n for n in others if others[n] == TIME])
    if time and not tag and (maybe := _named(_MAYBE_A_TAG, list(others))) and _repeats(table, maybe):
        tag = maybe if value or maybe.casefold() != "name" else None
    numbers = [name for name, kind in others.items() if kind is None and name != tag]
    texts = [name for name, kind in others.items() if kind == TEXT and _repeats(table, name)]
    texts = [name for name in texts if not _named(_NOTE, [name])]
    is_named = is_stated or bool(tag and value and (not numbers or (time and _repeats(table, tag))))
    if not is_named:
        if not time or not (value or len(numbers) == 1) or not (tag or texts):
            return None
        is_plain = not (value and numbers) and len(table.columns) <= _NARROW
        if not (is_plain and (tag or _share_times(table, time, texts[0]) or (value and len(texts) == 1))):
            said = "If %r names the tag of each row of %s, set data.tag; otherwise leave it out with data.ignore."
            log.warning(said, tag or texts[0], table.name)
            return None
    tag, value = tag or _only(table, "tag", texts), value or _only(table, "value", numbers)
    if not time:
        raise InputError(
            f"{table.name} has a row for each reading of a {tag!r}, and no column of times was found; "
            f"name it as data.time, or pool all the values with data.ignore = [{tag!r}]"
        )
    for setting in ("item", "context", "weight"):
        if getattr(stated, setting):
            raise InputError(
                f"{table.name} has a row for each reading, and those have no {setting}; unset data.{setting}"
            )
    group = table.require(stated.group) if stated.group else None
    spare = [name for name, kind in others.items() if name not in (time, tag, value) and kind != TIME]
    few = tuple(name for name in spare if _repeats(table, name) or re.search(MAY_BE_A_QUALITY, name))
    return LongColumns(time, tag, value, quality, table.find(stated.label), group, few, more_values)


def _named(pattern: str, columns: Sequence[str]) -> str | None:
    return next((name for name in columns if re.fullmatch(pattern, re.sub(r"[\W_]", "", name.casefold()))), None)


def _quality(table: Table, columns: Sequence[str]) -> str | None:
    """A `status` may be anything, so its words must show it."""
    if (status := _named("status", columns)) and not _named(_QUALITY, columns):
        cells = table.first_cells([status])[status].cells
        return status if cells.str.contains(r"(?i)^(good|bad|error|-\d)").any() else None
    return _named(_QUALITY, columns)


def _time(table: Table, candidates: list[str]) -> str | None:
    """Of a date and a time of day, the reader joins the first to the second."""
    if len(candidates) < 2:
        return next(iter(candidates), None)
    first = table.first_cells(candidates)
    return next((name for name in candidates if first[name].cells.str.contains(":").any()), candidates[0])


def _repeats(table: Table, column: str) -> bool:
    cells = table.first_cells([column])[column].cells
    return 2 * cells.n_unique() <= len(cells)


def _share_times(table: Table, time: str, column: str) -> bool:
    """Whether most times come once for each of several names, as when tags are read together."""
    texts = next(table.chunks((), [time, column])).texts
    rows = len(texts[time])
    return 3 * len(set(texts[time])) <= 2 * rows and len(set(zip(texts[time], texts[column], strict=True))) == rows


def _only(table: Table, setting: str, candidates: list[str]) -> str:
    if len(candidates) != 1:
        raise InputError(
            f"{table.name} has a row for each reading, but it is not clear which column holds the {setting}; "
            f"set data.{setting} to one of {listing(candidates or table.columns)}"
        )
    return candidates[0]
