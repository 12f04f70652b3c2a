"""Telling rows of data from titles, headers and notes, by the columns that hold numbers or times."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, takewhile
from typing import TypeAlias

import numpy as np

from beltwise.stream.tables.cells import DATE_OR_CLOCK, NO_NUMBER

_SUM_OR_MEAN = "(grand |sub)?totals?|sum(me|ma)?|gesamt|somme|合計|mean|average|avg|mittelwert|moyenne|平均"
_SPREAD = r"median|(min|max)(imum)?|sd|std?\.? ?(dev\w*)?|standard deviation|variance|count|range|最大|最小"
SUMMARY = rf"(?i:{_SUM_OR_MEAN}|{_SPREAD})[ .:]*"
NUMBER = re.compile(r"(?i)([<>+\-\u2212] *)?([.,]?\d[\d.,' \xa0\u202f]*([ed][+-]?\d+)?|inf(inity)?)")
TIME = re.compile(DATE_OR_CLOCK)
_SAMPLED_ROWS = 100
_MOST = 0.75
"""A column with more words among its values may hold ids or classes."""
_FEW_ROWS = 10
"""So few rows show no pattern, and may each have a class of their own."""
Row: TypeAlias = list[str]


def is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or TIME.match(cell))


def roughly(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


def _mostly(test: Callable[[str], object], cells: Row) -> bool:
    return sum(map(bool, map(test, cells))) >= _MOST * len(cells) > 0


def _later_rows(rows: list[Row]) -> list[Row]:
    """Some of the usual width, from the lower half, since titles come first."""
    valued = [row for row in rows if any(map(is_value, row))] or rows
    votes = Counter[int]()
    for place, row in enumerate(valued, 1):
        votes[len(row)] += place * min(len(row), 3)  # Titles are mostly narrow.
    first = max(valued, key=lambda row: votes[len(row)])
    titles, below = rows[: rows.index(first)], rows[rows.index(first) + 1 :]
    alike = [row for row in below if len(row) == len(first) and row not in titles] or [first]
    return alike[-max(len(alike) // 2, _FEW_ROWS // 2) :]


class Body:
    """What the rows of data look like."""

    def __init__(self, rows: list[Row], missing: Sequence[str]) -> None:
        self._blanks = {*NO_NUMBER, *missing}
        sample = rows[:_SAMPLED_ROWS] + rows[_SAMPLED_ROWS :: len(rows) // _SAMPLED_ROWS + 1]
        later = _later_rows(sample)
        columns = [list(filter(self._is_filled, cells)) for cells in zip(*later, strict=True)]
        self.width = len(columns)
        self.used_fields = {at for row in later if any(map(is_value, row)) for at, cell in enumerate(row) if cell}
        self.value_fields = [at for at, cells in enumerate(columns) if _mostly(is_value, cells)]
        self._time_fields = {at for at in self.value_fields if _mostly(TIME.match, columns[at])}
        values = [cell for at in self.value_fields for cell in columns[at] if is_value(cell)]
        self.is_vague = len(self.value_fields) < 2 and all(map(str.isdecimal, values))
        """A lone column of whole numbers may hold ids or classes, so a word in it proves little."""
        numbers = [int(row[0]) for row in sample if row[0].isdecimal() and len(row) == self.width][:_FEW_ROWS]
        is_numbered = numbers in ([*range(_FEW_ROWS)], [*range(1, _FEW_ROWS + 1)]) and not self.is_vague
        self._has_keys = is_numbered or 0 in self._time_fields
        """Whether each row begins with its time or its number."""
        self._data = list(filter(self.holds, sample))
        self._texts = {(at, cell) for row in self._data for at, cell in enumerate(row) if self.is_word(cell)}

    def _is_filled(self, cell: str) -> bool:
        return cell.lower() not in self._blanks

    def is_word(self, cell: str) -> bool:
        return self._is_filled(cell) and not is_value(cell)

    def _fits(self, row: Row) -> list[bool]:
        """For each filled cell in a column of values, whether it is a value of that column's kind."""
        filled = (at for at in self.value_fields if at < len(row) and self._is_filled(row[at]))
        return [is_value(row[at]) if at in self._time_fields else bool(NUMBER.fullmatch(row[at])) for at in filled]

    def has_values(self, row: Row) -> bool:
        return any(self._fits(row))

    def has_words(self, row: Row) -> bool:
        """In place of values."""
        return not all(self._fits(row))

    def holds(self, row: Row) -> bool:
        """Whether it is plainly data."""
        fits = self._fits(row)
        begins_well = bool(row[0]) if self._has_keys else 0 in self.used_fields or not row[0]
        return len(row) >= self.width and begins_well and bool(fits) and all(fits)

    def is_wordy(self, row: Row) -> bool:
        """Whether it has words in place of all its values, and no class or tag that the data has."""
        return self.has_words(row) and not self.has_values(row) and self._texts.isdisjoint(enumerate(row))

    def could_name(self, row: Row) -> bool:
        """R's header is one cell short."""
        is_filled = len(row) + 1 >= self.width and 2 * sum(map(bool, row)) > len(self.used_fields)
        return is_filled and self.is_wordy(row)

    def is_note(self, row: Row) -> bool:
        """A comment, or a summary whose word stands in place of a value. Either may be among the data."""
        if len(row) != self.width and (row[0].startswith(("#", "%")) or not any(map(is_value, row))):
            return bool(self.value_fields) and self.is_word(row[0])
        return any(re.fullmatch(SUMMARY, cell) for at in self.value_fields[:1] for cell in row[at : at + 1])

    def is_margin(self, row: Row) -> bool:
        """Just above or below the data, a word in place of the row's time or number is enough."""
        return self.is_note(row) or (self._has_keys and self.is_word(row[0]) and not re.search(r"\d", row[0]))

    def footer_of(self, rows: list[Row]) -> int:
        """How many of a file's last rows are notes and summaries. A blank row is an empty list."""
        start = len(rows)
        words: list[str] = []
        for at in reversed(range(len(rows) if self.value_fields else 0)):
            if not (row := rows[at]):
                start -= start == at + 1
                continue
            lacks_values = not self.has_values(row) or (self._has_keys and not row[0])
            is_remark = self.is_wordy(row) and sum(map(bool, row)) < len(self.used_fields) and not self.is_vague
            if self.is_margin(row) or is_remark or (lacks_values and at > 0 and not rows[at - 1]):
                start = at
            elif found := self._summary_words(row, rows[:at]):
                words += found
                start = at if self._are_summaries(words, row) else start
            elif not lacks_values:
                break
        return len(rows) - start

    def _summary_words(self, row: Row, earlier: list[Row]) -> list[str]:
        """One that another row has too is a class or a name."""
        found = [(at, cell) for at, cell in enumerate(row) if re.fullmatch(SUMMARY, cell)]
        others = chain(earlier, (other for other in self._data if other != row))
        seen = {text for other in others for text in enumerate(other)} if found else set()
        return [cell for at, cell in found if (at, cell) not in seen]

    def _are_summaries(self, words: list[str], row: Row) -> bool:
        """A lone `Max` or `SD` may be a name. Among a few rows any word may, unless the numbers bear it out."""
        is_telling = len(words) > 1 or bool(re.match(_SUM_OR_MEAN, words[0], re.IGNORECASE))
        above = [*takewhile(row.__ne__, self._data)]
        if not is_telling or len(above) >= _FEW_ROWS or len(words) > 2:
            return is_telling
        *rows, last = ([roughly(each[at]) for at in self.value_fields if at < len(row)] for each in (*above, row))
        agrees = np.isclose(last, np.nansum(rows, axis=0) / np.array([[1], [len(rows) or 1]]), rtol=0.01)
        return len(rows) > 1 and bool((agrees.any(axis=0) | np.isnan(last)).all())
