"""What the rows of data look like, so that titles, headers and notes can be told from them."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from typing import TypeAlias, TypeVar

import numpy as np
import polars as pl

from beltwise.detectors.arrays import Floats
from beltwise.stream.tables.cells import DATE_OR_CLOCK, NO_NUMBER

NUMBER, TIME, WORD, BLANK = "number", "time", "word", "blank"
_SUM_OR_MEAN = "(grand |sub)?totals?|sum(me|ma)?|gesamt|somme|合計|mean|average|avg|mittelwert|moyenne|平均"
_SPREAD = r"median|(min|max)(imum)?|sd|std?\.? ?(dev\w*)?|standard deviation|variance|count|range|最大|最小"
_LIMIT = r"nominal|target|[ul][sc]l|(upper|lower) (spec )?(limit|tol(erance)?)|[cp]pk"
SUMMARY = rf"(?i:{_SUM_OR_MEAN}|{_SPREAD}|{_LIMIT})[ .:]*"
_KINDS = re.compile(
    rf"(?P<{TIME}>{DATE_OR_CLOCK})"
    rf"|(?P<{NUMBER}>(?i:([<>+\-\u2212] *)?([.,]?\d[\d.,' \xa0\u202f]*([ed][+-]?\d+)?|inf(inity)?))$)"
)
_SAMPLED_ROWS = 100
_SAMPLED_CELLS = 5000
_MOST = 0.75
"""A column with more words among its values may hold ids or classes."""
FEW_ROWS = 10
"""So few rows show no pattern, and may each have a class of their own."""
Row: TypeAlias = list[str]
T = TypeVar("T")


@lru_cache(1 << 15)
def kind_of(cell: str) -> str:
    match = _KINDS.match(cell)
    return str(match.lastgroup) if match else BLANK if cell.lower() in NO_NUMBER else WORD


def is_value(cell: str) -> bool:
    return kind_of(cell) in (NUMBER, TIME)


def sample_of(rows: list[T]) -> list[T]:
    """The first, and as many spread over the rest."""
    return rows[:_SAMPLED_ROWS] + rows[_SAMPLED_ROWS :: len(rows) // _SAMPLED_ROWS + 1]


def roughly(cells: Row) -> Floats:
    return pl.Series(cells, dtype=pl.String).str.replace(",", ".").cast(pl.Float64, strict=False).to_numpy()


def _typical(rows: list[Row]) -> list[Row]:
    """Some of the usual width, from the lower half, since titles come first and are mostly narrow."""
    valued = [row for row in rows if any(map(is_value, row))] or rows
    votes = Counter[int]()
    for place, row in enumerate(valued, 1):
        votes[len(row)] += place * min(len(row), 3)
    width = max(votes, key=votes.__getitem__)
    first = next(at for at, row in enumerate(rows) if len(row) == width and row in valued)
    alike = [row for row in rows[first + 1 :] if len(row) == width and row not in rows[:first]] or [rows[first]]
    later = alike[-max(len(alike) // 2, FEW_ROWS // 2) :]
    return later[:: len(later) // max(_SAMPLED_CELLS // width, FEW_ROWS) + 1]


class Body:
    """Attributes:
    value_fields: The kind of each column that mostly holds numbers or times.
    is_vague: A lone column of whole numbers may hold ids or classes, so a word in it proves little.
    """

    def __init__(self, rows: list[Row], missing: Sequence[str]) -> None:
        self._missing = set(missing)
        self._rows = rows
        typical = _typical(sample_of(rows))
        self.width = len(typical[0])
        self.used_fields = {at for row in typical if any(map(is_value, row)) for at, cell in enumerate(row) if cell}
        self.value_fields: dict[int, str] = {}
        for at, cells in enumerate(zip(*typical, strict=True)):
            kinds = [kind for kind in map(self.kind_of, cells) if kind != BLANK]
            if len(kinds) - kinds.count(WORD) >= _MOST * len(kinds) > 0:
                self.value_fields[at] = TIME if kinds.count(TIME) >= _MOST * len(kinds) else NUMBER
        values = (row[at] for row in typical for at in self.value_fields if is_value(row[at]))
        self.is_vague = len(self.value_fields) < 2 and all(map(str.isdecimal, values))
        numbers = [int(row[0]) for row in rows if row[0].isdecimal() and len(row) == self.width][:FEW_ROWS]
        is_numbered = numbers in ([*range(FEW_ROWS)], [*range(1, FEW_ROWS + 1)]) and not self.is_vague
        self._has_keys = is_numbered or self.value_fields.get(0) == TIME
        """Whether each row begins with its time or its number."""
        self._texts = {
            (at, cell) for row in filter(self.holds, typical) for at, cell in enumerate(row) if self.is_word(cell)
        }

    def kind_of(self, cell: str) -> str:
        return BLANK if self._missing and cell.lower() in self._missing else kind_of(cell)

    def is_word(self, cell: str) -> bool:
        return self.kind_of(cell) == WORD

    def own_cells(self, row: Row) -> set[str]:
        """In the data's columns, those that are no class or tag of the data."""
        cells = (each for each in enumerate(row) if each[0] in self.used_fields and each not in self._texts)
        return {cell for _, cell in cells if cell}

    def _fits(self, row: Row) -> set[bool]:
        """Of each filled cell in a column of values: whether it is of that column's kind."""
        kinds = ((self.kind_of(row[at]), kind) for at, kind in self.value_fields.items() if at < len(row))
        return {own in (NUMBER, kind) for own, kind in kinds if own != BLANK}

    def has_values(self, row: Row) -> bool:
        return True in self._fits(row)

    def has_words(self, row: Row) -> bool:
        """In place of values."""
        return False in self._fits(row)

    def holds(self, row: Row) -> bool:
        """Whether it is plainly data."""
        begins_well = bool(row[0]) if self._has_keys else 0 in self.used_fields or not row[0]
        return len(row) >= self.width and begins_well and self._fits(row) == {True}

    def is_wordy(self, row: Row) -> bool:
        """Whether it has words in place of all its values, and no class or tag that the data has."""
        return not self.is_vague and self._fits(row) == {False} and self._texts.isdisjoint(enumerate(row))

    def is_note(self, row: Row) -> bool:
        """A comment, or a summary whose word stands in place of a value. Either may be among the data."""
        if len(row) != self.width and (row[0].startswith(("#", "%")) or not any(map(is_value, row))):
            return bool(self.value_fields) and self.is_word(row[0])
        first = min(self.value_fields, default=len(row))
        return first < len(row) and bool(re.fullmatch(SUMMARY, row[first]))

    def is_margin(self, row: Row) -> bool:
        """Just above or below the data, a word in place of the row's time or number is enough, or a few words alone."""
        lacks_key = self._has_keys and self.is_word(row[0]) and not re.search(r"\d", row[0])
        is_remark = self.is_wordy(row) and sum(map(bool, row)) < len(self.used_fields)
        return lacks_key or is_remark or self.is_note(row)

    def footer_of(self, rows: list[Row]) -> int:
        """How many of a file's last rows are no data. A blank row is an empty list.

        Below the last row with values of its own, the footer begins at the first blank row, note or summary.
        """
        end = len(rows)
        while end and self.value_fields and not self._is_data(rows[end - 1], rows[: end - 1]):
            end -= 1
        below = range(end, len(rows))
        words = {at: word for at in below for word in self.summary_words(rows[at], rows[:at])}
        # A lone `Max` or `SD` may be a name.
        summaries = words if len(words) > 2 or any(self._is_total(rows[at], words[at]) for at in words) else {}
        return next((len(rows) - at for at in below if not rows[at] or at in summaries or self.is_margin(rows[at])), 0)

    def _is_total(self, row: Row, word: str) -> bool:
        """Among a few rows any word may be a class, unless the numbers bear it out."""
        above = [*filter(self.holds, takewhile(row.__ne__, self._rows))]
        if not re.match(_SUM_OR_MEAN, word, re.IGNORECASE) or len(above) < 2 or len(row) < self.width:
            return False
        sums = np.nansum([roughly([each[at] for at in self.value_fields]) for each in above[:FEW_ROWS]], axis=0)
        own = roughly([row[at] for at in self.value_fields])
        agrees = np.isclose(own, [sums, sums / len(above)], rtol=0.01).any(axis=0) | np.isnan(own)
        return len(above) >= FEW_ROWS or bool(agrees.all())

    def _is_data(self, row: Row, earlier: list[Row]) -> bool:
        has_values = self.has_values(row) and bool(row[0] or not self._has_keys)
        return has_values and not self.is_margin(row) and not self.summary_words(row, earlier)

    def summary_words(self, row: Row, earlier: list[Row]) -> list[str]:
        """One that another row has too is a class or a name."""
        found = [(at, cell) for at, cell in enumerate(row) if self.is_word(cell) and re.fullmatch(SUMMARY, cell)]
        others = [*earlier, *(other for other in self._rows if other != row)] if found else []
        return [cell for at, cell in found if not any(other[at : at + 1] == [cell] for other in others)]
