"""The readings of long-format tables, in memory and in the order of their times."""

import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np
import polars as pl

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.errors import InputError, listing, suggestion
from beltwise.detectors.names import name_of
from beltwise.stream.history.shape import MAY_BE_A_QUALITY, LongColumns
from beltwise.stream.history.times import Style, time_reader, unfolded
from beltwise.stream.readings.holding import NEVER, Series
from beltwise.stream.readings.values import is_good, number_in, quality_code
from beltwise.stream.tables import Tables
from beltwise.stream.tables.cells import trimmed
from beltwise.stream.tables.table import LazyChunk

log = logging.getLogger("beltwise")
_NO_WORD = -1
_GOOD_ELSEWHERE = (0, 100, 128)
"""A status code, as in OPC UA; a percentage; and a PROFIBUS status, as in WinCC."""
_MOST_BAD = 0.9
_TAKING_TURNS = 0.25
"""The share of readings at which a column changes. A shift or a batch changes far less often."""


def _numbering() -> defaultdict[str | None, int]:
    return defaultdict(count().__next__)


@dataclass
class History:
    """A row for each reading, as the files have them. A column of text holds places among that column's `names`."""

    name: str
    titles: tuple[str, ...]
    columns: LongColumns
    readings: Series = field(default_factory=Series.empty)
    coded: dict[str, Ints] = field(default_factory=dict)
    """`word`, where a value is text; and `label` and `group`, if the table has them."""
    names: dict[str, list[str | None]] = field(default_factory=dict)
    style: Style = "number"
    bad_quality: int = 0

    @property
    def tags(self) -> list[str]:
        return sorted(name for name in self.names["tag"] if name is not None)

    @property
    def has_tags_side_by_side(self) -> bool:
        """Whether most tags report at the middle of its time. Files of one sensor follow each other instead."""
        time, tag = self.readings.time, self.readings.tag
        middle = np.median(time)
        return 2 * len(np.intersect1d(tag[time < middle], tag[time > middle])) >= max(len(self.tags), 3)

    def words_of(self, tag: str) -> list[str]:
        """Its values that are text."""
        if "word" not in self.coded:
            return []
        words = self.coded["word"][self.readings.tag == self.names["tag"].index(tag)]
        return sorted(str(self.names["word"][at]) for at in np.unique(words[words != _NO_WORD]))

    def numbers_of(self, tag: str) -> Floats:
        values = self.readings.value[self.readings.tag == self.names["tag"].index(tag)]
        return values[~np.isnan(values)]  # type: ignore[no-any-return]

    def by_source(
        self, channels: Sequence[str], categories: Mapping[str, Sequence[str]]
    ) -> Iterator[tuple[str | None, Series]]:
        """Each group's readings of these tags, in order, with levels as numbers. A label is a further tag."""
        places = {name: place for place, name in enumerate(channels)}
        tag = np.array([places.get(name, -1) for name in self.names["tag"]], np.int64)[self.readings.tag]  # type: ignore[arg-type]
        readings = Series(tag, self.readings.time, self._values(tag, channels, categories))
        is_used = (tag >= 0) & (readings.time != NEVER)
        if "group" not in self.coded:
            yield None, (readings if is_used.all() else readings[is_used]).in_order()
        for place, name in sorted(enumerate(self.names.get("group", ())), key=lambda each: each[1] or ""):
            if len(own := readings[is_used & (self.coded["group"] == place)]):
                yield name, own.in_order()

    def labels(self, group: str | None, label: str) -> tuple[Ints, list[str | None], Ints] | None:
        """The times in order, the names, and each time's place among them. They are a column's, or a tag's values."""
        time = self.readings.time
        rows = time != NEVER
        if "group" in self.coded:
            rows &= self.coded["group"] == self.names["group"].index(group)
        if "label" in self.coded:
            names, places = self.names["label"], self.coded["label"][rows]
        elif label in self.tags:
            rows &= self.readings.tag == self.names["tag"].index(label)
            numbers, places = np.unique(self.readings.value[rows], return_inverse=True)
            names = [None if math.isnan(number) else name_of(number) for number in numbers.tolist()]
            if "word" in self.coded:
                places = np.where((words := self.coded["word"][rows]) == _NO_WORD, places, len(names) + words)
                names += self.names["word"]
        else:
            return None
        order = np.argsort(time[rows], kind="stable")
        return time[rows][order], names, places[order]

    def require_some_of(self, channels: Sequence[str]) -> None:
        """Says which tags the line and the history do not share."""
        absent = [name for name in channels if name not in self.tags]
        if len(absent) == len(channels):
            raise InputError(f"{self.name} has no reading of the tag {absent[0]!r}; {suggestion(absent[0], self.tags)}")
        if absent:
            log.warning("%s has no reading of %s, which will be missing.", self.name, listing(absent))

    def _values(self, tag: Ints, channels: Sequence[str], categories: Mapping[str, Sequence[str]]) -> Floats:
        value = self.readings.value.copy() if categories or "word" in self.coded else self.readings.value
        for name in categories.keys() & set(channels):  # a level may be spelt like a number
            rows = np.flatnonzero(tag == channels.index(name))
            numbers, places = np.unique(value[rows], return_inverse=True)
            value[rows] = np.array([number_in(name_of(each), categories[name]) for each in numbers.tolist()], float)[
                places
            ]
        if "word" not in self.coded:
            return value
        words = self.names["word"]
        rows = np.flatnonzero((self.coded["word"] != _NO_WORD) & (tag >= 0))
        pairs, places, amounts = np.unique(
            tag[rows] * len(words) + self.coded["word"][rows], return_inverse=True, return_counts=True
        )
        named = [(channels[pair // len(words)], str(words[pair % len(words)])) for pair in pairs.tolist()]
        meant = [number_in(word, categories.get(name)) for name, word in named]
        value[rows] = np.array(meant, float)[places]
        odd = Counter(
            {pair: int(amount) for pair, amount, each in zip(named, amounts, meant, strict=True) if each is None}
        )
        for (name, word), _ in odd.most_common(1):
            said = "%s: %s values are no numbers or known levels, such as %r of %r, and are treated as missing."
            log.warning(said, self.name, f"{odd.total():,}", word[:40], name)
        return value


def read_history(table: Tables, by_file: Sequence[LongColumns]) -> History:
    history = History(table.name, table.columns, by_file[0])
    numberings: dict[str, dict[str | None, int]] = defaultdict(_numbering)
    parts: list[Series] = []
    coded: dict[str, list[Ints]] = defaultdict(list)
    for file, columns in zip(table.tables(), by_file, strict=True):
        texts = {"tag": columns.tag, "label": columns.label, "group": columns.group, "quality": columns.quality}
        texts |= {f"other {name}": name for name in columns.others}
        timed = file.with_times(columns.time)
        wanted = [columns.time, *filter(None, texts.values()), *columns.more_values]
        times_in = time_reader(columns.time, file.first_cells([columns.time])[columns.time].cells, file.name)
        for chunk in timed.lazy_chunks([columns.value], wanted):
            own = {role: _coded(chunk, column, numberings[role]) for role, column in texts.items() if column}
            value, own["word"] = _values(chunk, [columns.value, *columns.more_values], numberings["word"])
            tag = np.full(len(value), numberings["tag"][columns.only_tag]) if columns.only_tag else own.pop("tag")
            if "quality" not in own and any(each.quality for each in by_file):
                own["quality"] = np.full(len(value), numberings["quality"][None])
            time, history.style = times_in(chunk)
            parts.append(Series(tag, time, value))
            for role, places in own.items():
                coded[role].append(places)
    if not parts:
        raise InputError(f"{table.name} has no readings; export some")
    history.readings = readings = Series.joined(parts)
    history.names = {role: list(numbering) for role, numbering in numberings.items() if numbering}
    history.coded = {role: np.concatenate(places) for role, places in coded.items() if role in history.names}
    if history.style == "local":
        groups = history.coded.get("group")
        series = readings.tag if groups is None else groups * len(history.names["tag"]) + readings.tag
        readings.time = unfolded(readings.time, series)
    if "quality" in history.coded:
        _blank_bad_readings(history)
    _require_one_machine(history)
    return history


def _coded(chunk: LazyChunk, column: str, numbering: dict[str | None, int]) -> Ints:
    names, places = chunk.distinct(column)
    return np.array([numbering[name] for name in names], np.int64)[places]


def _values(chunk: LazyChunk, columns: Sequence[str], words: dict[str | None, int]) -> tuple[Floats, Ints]:
    """The numbers, and each row's word if it has one. A row's value is in the first column that has any."""
    numbers, odd = chunk.numbers(columns[0])
    codes: Ints = np.broadcast_to(_NO_WORD, len(numbers))
    if len(odd):
        codes = codes.copy()
        codes[odd] = [words[text] for text in trimmed(chunk.cells(columns[0]).gather(odd).cast(pl.String))]
    if columns[1:] and (is_empty := np.isnan(numbers) & (codes == _NO_WORD)).any():
        more_numbers, more_codes = _values(chunk, columns[1:], words)
        return np.where(is_empty, more_numbers, numbers), np.where(is_empty, more_codes, codes)
    return numbers, codes


def _blank_bad_readings(history: History) -> None:
    """Qualities mean what they do on the line, unless the commonest shows that the historian counts otherwise."""
    names, places = history.names["quality"], history.coded.pop("quality")
    usual = names[np.bincount(places).argmax()]
    is_own_code = quality_code(usual) in _GOOD_ELSEWHERE and 192 not in map(quality_code, names)
    is_bad = ~np.array([name in (usual, None) if is_own_code else is_good(name) for name in names])[places]
    history.readings.value[is_bad] = np.nan
    if "word" in history.coded:
        history.coded["word"][is_bad] = _NO_WORD
    history.bad_quality = int(np.count_nonzero(is_bad))


def _require_one_machine(history: History) -> None:
    """Where a column keeps changing from one reading of a tag to the next, several machines share the tag's name."""
    readings = history.readings
    for column in history.columns.others:
        own = history.coded.pop(f"other {column}")
        if re.search(MAY_BE_A_QUALITY, column) and not history.columns.quality and own.any():
            said = "%s: %r is not used. If it tells good readings from bad ones, give it as data.quality."
            log.warning(said, history.name, column)
        rows = np.flatnonzero(readings.tag == np.bincount(readings.tag).argmax())
        groups = history.coded["group"][rows] if "group" in history.coded else np.zeros(len(rows))
        changes = np.count_nonzero(np.diff(own[rows[np.lexsort((readings.time[rows], groups))]]))
        if changes > _TAKING_TURNS * len(rows) > 1:
            raise InputError(
                f"{history.name}: the readings of one tag take turns between values of the column {column!r}; "
                "if those are different machines, give it as --group; otherwise list it in data.ignore"
            )


def report_on(history: History) -> None:
    rows, columns = len(history.readings), history.columns
    untimed = int(np.count_nonzero(history.readings.time == NEVER))
    if 2 * untimed > rows:
        raise InputError(
            f"{history.name}, column {columns.time!r}: most of its cells are no dates with times, or seconds; "
            "set data.time to the right column, or data.time_format to its pattern"
        )
    if history.bad_quality > _MOST_BAD * rows:
        raise InputError(
            f"{history.name}, column {columns.quality!r}: hardly a reading has a good quality, such as Good or 192; "
            "if it means something else, leave it out with data.ignore"
        )
    how = f"by the columns {listing(list(filter(None, columns[:4])))}" if columns.tag else "a tag from each file"
    log.info("%s: %s readings of %s tags, %s.", history.name, f"{rows:,}", f"{len(history.tags):,}", how)
    if history.bad_quality:
        log.info("%s readings have a bad quality, and are treated as missing.", f"{history.bad_quality:,}")
    if untimed:
        log.warning("%s: %s readings have no time that can be read, and are left out.", history.name, f"{untimed:,}")
    if None in history.names["tag"]:
        nameless = np.count_nonzero(history.readings.tag == history.names["tag"].index(None))
        if 2 * nameless > rows:
            raise InputError(
                f"{history.name}, column {columns.tag!r}: most of its cells are empty; give each row its tag"
            )
        log.warning("%s: %s readings have no tag, and are left out.", history.name, f"{nameless:,}")
