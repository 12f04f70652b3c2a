"""The readings of long-format tables, in memory and in the order of their times."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np
import polars as pl

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.errors import InputError, listing, suggestion
from beltwise.detectors.names import name_of
from beltwise.stream.history.shape import LongColumns
from beltwise.stream.history.times import Style, parsed, parsed_singly
from beltwise.stream.readings.holding import NEVER, SECOND, Series
from beltwise.stream.readings.values import is_good, number_in
from beltwise.stream.tables import Tables
from beltwise.stream.tables.table import LazyChunk

log = logging.getLogger("beltwise")
_NO_WORD = -1
_SPREADSHEET_DAYS = 32_874, 54_789
"""The years 1990 to 2050."""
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


def read_history(table: Tables, columns: LongColumns) -> History:
    history = History(table.name, table.columns, columns)
    texts = {"tag": columns.tag, "label": columns.label, "group": columns.group}
    texts |= {f"other {name}": name for name in columns.others}
    numberings = {role: _numbering() for role in (*texts, "word")}
    parts: list[Series] = []
    coded: dict[str, list[Ints]] = defaultdict(list)
    for chunk in _chunks(table, columns):
        own = {role: _coded(chunk, column, numberings[role]) for role, column in texts.items() if column}
        value, own["word"] = _values(chunk, columns.value, numberings["word"])
        if columns.quality:
            qualities, places = chunk.distinct(columns.quality)
            is_bad = ~np.array(list(map(is_good, qualities)), bool)[places]
            value[is_bad] = np.nan
            own["word"] = np.where(is_bad, _NO_WORD, own["word"])
            history.bad_quality += int(np.count_nonzero(is_bad))
        time, history.style = _times(chunk, columns.time)
        parts.append(Series(own.pop("tag"), time, value))
        for role, places in own.items():
            coded[role].append(places)
    if not parts:
        raise InputError(f"{table.name} has no readings; export some")
    history.readings = Series.joined(parts)
    history.names = {role: list(numbering) for role, numbering in numberings.items() if numbering}
    history.coded = {role: np.concatenate(places) for role, places in coded.items() if role in history.names}
    _require_one_machine(history)
    _report(history)
    return history


def _chunks(table: Tables, columns: LongColumns) -> Iterable[LazyChunk]:
    texts = [*filter(None, (columns.time, columns.tag, columns.quality, columns.label, columns.group)), *columns.others]
    for file in table.with_times(columns.time).tables():
        yield from file.lazy_chunks([columns.value], texts)


def _coded(chunk: LazyChunk, column: str, numbering: dict[str | None, int]) -> Ints:
    names, places = chunk.distinct(column)
    return np.array([numbering[name] for name in names], np.int64)[places]


def _values(chunk: LazyChunk, column: str, words: dict[str | None, int]) -> tuple[Floats, Ints]:
    """The numbers, and each row's word if it has one."""
    try:
        numbers = chunk.numbers([column])[:, 0]
    except InputError:
        texts, places = chunk.distinct(column)
        spelt = texts.cast(pl.Float64, strict=False)
        codes = np.full(len(texts), _NO_WORD)
        odd = (spelt.is_null() & texts.is_not_null()).arg_true()
        codes[odd.to_numpy()] = [words[text] for text in texts.gather(odd)]
        return spelt.to_numpy()[places], codes[places]
    return numbers, np.broadcast_to(_NO_WORD, len(numbers))


def _times(chunk: LazyChunk, column: str) -> tuple[Ints, Style]:
    if chunk.has_plain_times and (found := parsed(chunk.cells(column))):
        return found
    texts, places = chunk.distinct(column)
    is_given = texts.is_not_null().to_numpy()
    given = texts.drop_nulls()
    times = np.full(len(texts), NEVER)
    times[is_given], style = parsed(given) or parsed_singly(given)
    return times[places], style


def _require_one_machine(history: History) -> None:
    """Where a column keeps changing from one reading of a tag to the next, several machines share the tag's name."""
    readings = history.readings
    for column in history.columns.others:
        own = history.coded.pop(f"other {column}")
        rows = np.flatnonzero(readings.tag == np.bincount(readings.tag).argmax())
        groups = history.coded["group"][rows] if "group" in history.coded else np.zeros(len(rows))
        changes = np.count_nonzero(np.diff(own[rows[np.lexsort((readings.time[rows], groups))]]))
        if changes > _TAKING_TURNS * len(rows) > 1:
            raise InputError(
                f"{history.name}: the readings of one tag take turns between values of the column {column!r}; "
                "if those are different machines, give it as --group; otherwise list it in data.ignore"
            )


def _report(history: History) -> None:
    rows, columns = len(history.readings), history.columns
    untimed = int(np.count_nonzero(history.readings.time == NEVER))
    if 2 * untimed > rows:
        raise InputError(
            f"{history.name}, column {columns.time!r}: most of its cells are no dates with times, or seconds; "
            "set data.time to the right column, or data.time_format to its pattern"
        )
    if history.bad_quality == rows:
        raise InputError(
            f"{history.name}, column {columns.quality!r}: no reading has a good quality, such as Good, 192 or 0; "
            "if it means something else, leave it out with data.ignore"
        )
    said = "%s: %s readings of %s tags, by the columns %s."
    log.info(said, history.name, f"{rows:,}", f"{len(history.tags):,}", listing(list(filter(None, columns[:4]))))
    if history.bad_quality:
        log.info("%s readings have a bad quality, and are treated as missing.", f"{history.bad_quality:,}")
    time = history.readings.time
    if (
        history.style == "number"
        and _SPREADSHEET_DAYS[0] < time.min() / SECOND <= time.max() / SECOND < _SPREADSHEET_DAYS[1]
    ):
        said = "%s: the times in %r are taken for seconds. If they are a spreadsheet's days, save them as dates."
        log.warning(said, history.name, columns.time)
    if untimed:
        log.warning("%s: %s readings have no time that can be read, and are left out.", history.name, f"{untimed:,}")
    if None in history.names["tag"]:
        nameless = np.count_nonzero(history.readings.tag == history.names["tag"].index(None))
        log.warning("%s: %s readings have no tag, and are left out.", history.name, f"{nameless:,}")
