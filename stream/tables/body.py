"""Telling rows of data from titles, headers and notes, by the columns that mostly hold numbers or times."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress, pairwise
from statistics import median_high, mode
from typing import TypeAlias

import numpy as np

from beltwise.stream.tables.cells import DATE_OR_CLOCK, NO_NUMBER

SUMMARY = (
    r"(?i:(grand |sub)?totals?|sum(me|ma)?|mean|average|avg|median|(min|max)(imum)?|sd|std?\.? ?(dev\w*)?"
    r"|standard deviation|variance|count|range|mittelwert|gesamt|moyenne|somme|合計|平均|最大|最小)[ .:]*"
)
NUMBER = re.compile(r"(?i)([+\-\u2212] *)?([.,]?\d[\d.,' \xa0\u202f]*([ed][+-]?\d+)?|inf(inity)?)")
TIME = re.compile(DATE_OR_CLOCK)
_ROWS_IN_FULL = 100
_THINNING = 8
"""Past the first rows only one in so many is looked at, which keeps a folder of many files quick."""
_LEAST_KEYS = 5
_MOST_WORDS = 0.1
"""A column with more words than this among its values cannot show which rows are data."""
Row: TypeAlias = list[str]


@lru_cache(1 << 12)
def is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or TIME.match(cell))


class Body:
    """What the rows of data look like."""

    def __init__(self, rows: list[Row], missing: Sequence[str]) -> None:
        self._blanks = {*NO_NUMBER, *missing}
        rows = rows[:_ROWS_IN_FULL] + rows[_ROWS_IN_FULL::_THINNING]
        marks = [[is_value(cell) for cell in row] for row in rows]
        weights = Counter[int]()
        for place, mark in enumerate(marks, 1):  # Later rows count for more, since titles come first.
            weights[len(mark)] += place * min(sum(mark), 3)
        self.width = max(weights, key=weights.__getitem__) if weights.total() else mode(map(len, rows))
        alike = {place: mark for place, mark in enumerate(marks, 1) if len(mark) == self.width and any(mark)}
        counts = np.dot(list(alike), list(alike.values())) if alike else np.zeros(0)
        columns = list(zip(*(row for row in rows if len(row) == self.width), strict=True))
        marked = list(zip(*(mark for mark in marks if len(mark) == self.width), strict=True))
        frequent = np.flatnonzero(2 * counts > counts.max(initial=0)).tolist()
        self.value_fields: list[int] = [at for at in frequent if not self._is_mixed(columns[at], marked[at])]
        # One column of whole numbers may hold ids or classes, so a word in it proves little.
        digits = [cell.isdecimal() for at in self.value_fields for cell in compress(columns[at], marked[at])]
        self.is_vague = len(self.value_fields) == 1 and all(digits)
        self._usual = median_high([sum(mark[at] for at in self.value_fields) for mark in alike.values()] or [0])
        self._texts = Counter(text for row in rows if self.holds(row) for text in self._texts_of(row))
        self.used_fields = sorted({*self.value_fields, *(at for at, _ in self._texts)})
        keys = list(compress(columns[0], marked[0])) if 0 in self.value_fields else []
        counts_up = all(map(str.isdecimal, keys)) and all(int(a) < int(b) for a, b in pairwise(keys))
        self.has_keys = len(keys) > _LEAST_KEYS and (counts_up or all(map(TIME.match, keys)))
        """Whether each row begins with its time or number."""

    def _is_mixed(self, cells: Sequence[str], marked: Sequence[bool]) -> bool:
        """As ids and classes may be. The words of a header that is repeated do not count."""
        first, last = marked.index(True), len(cells) - marked[::-1].index(True)
        skipped = {*cells[:first]}
        words = [at for at, cell in enumerate(cells) if cell not in skipped and self.is_word(cell)]
        among_values = sum(at for at in words if at < last) / max(np.flatnonzero(marked).sum(), 1)
        return len(words) > sum(marked) or bool(among_values > _MOST_WORDS)

    def is_word(self, cell: str) -> bool:
        return cell.lower() not in self._blanks and not is_value(cell)

    def _texts_of(self, row: Row) -> list[tuple[int, str]]:
        return [(at, cell) for at, cell in enumerate(row) if cell and not is_value(cell)]

    def values(self, row: Row) -> int:
        return sum(is_value(row[at]) for at in self.value_fields if at < len(row))

    def words(self, row: Row) -> int:
        """In place of values."""
        return sum(self.is_word(row[at]) for at in self.value_fields if at < len(row))

    def holds(self, row: Row) -> bool:
        """Whether it is plainly data."""
        is_whole = len(row) >= self.width or not self.is_word(row[0])
        return is_whole and 2 * self.values(row) > self._usual and not self.words(row)

    def shares_text(self, row: Row) -> bool:
        """Whether it has a class or a tag that other rows have too."""
        return any(self._texts[text] > self.holds(row) for text in self._texts_of(row) if self.is_word(text[1]))

    def fits(self, row: Row) -> bool:
        """R's header is one cell short."""
        return len(row) + 1 >= self.width

    def could_name(self, row: Row) -> bool:
        is_filled = 2 * sum(map(bool, row[: self.width])) > len(self.used_fields)
        return is_filled and 2 * self.words(row) > self.values(row) and not self.shares_text(row)

    def is_note(self, row: Row, at_an_end: bool) -> bool:
        """Among the data it takes more, since there a faulty row is likelier, and must be refused."""
        at, lead = next(((at, cell) for at, cell in enumerate(row) if cell), (0, ""))
        if not self.is_word(lead) or not self.value_fields or at > self.used_fields[0] or self.shares_text(row):
            return False
        is_misplaced = at in self.value_fields
        if re.fullmatch(SUMMARY, lead) and (is_misplaced or at_an_end):
            return True
        if len(row) != self.width and (lead[0] in "#%" or not any(map(is_value, row))):
            return True
        if at_an_end and self.has_keys and self.values(row) and not any(map(str.isdigit, lead)):
            return True  # a summary or a limit, in whatever language
        if is_misplaced:
            is_full = [at for at, cell in enumerate(row) if cell] == self.used_fields and not re.search("[ :]", lead)
            return at_an_end and not is_full and (2 * self.values(row) < self._usual or len(row) < self.width)
        is_sentence = lead.count(" ") > max((text.count(" ") for _, text in self._texts), default=0) + 1
        return at_an_end and is_sentence and sum(map(bool, row)) == 1
