"""Writing decisions as a table."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from beltwise.detectors.arrays import Floats, Values
from beltwise.detectors.flags import flag_names
from beltwise.detectors.rows import Categories
from beltwise.stream.outputs import Decisions
from beltwise.stream.tables.writing import Writer

_BLAME = "{channel} is {actual:.6g}, expected {expected:.6g}"
_ROWS_AT_ONCE = 32_768
_ROWS_PER_PIECE = 32
"""However short, a piece takes about as much memory as so many rows."""


def texts_of(values: Any, rows: int) -> Values:
    """A column of text from one value, or from one for each row."""
    if not isinstance(values, list | np.ndarray):
        return np.array([None if values is None else str(values)], object).repeat(rows)  # `full` would copy the text
    return np.array([None if value is None else str(value) for value in values], object)


def by_channel(frames: Floats, channels: Sequence[str], categories: Categories) -> dict[str, Values]:
    """With the levels of a discrete one by name."""
    columns: dict[str, Values] = dict(zip(channels, frames.T, strict=True))
    for name in categories.keys() & columns.keys():
        codes = np.where(np.isin(columns[name], np.arange(len(categories[name]))), columns[name], -1).astype(int)
        columns[name] = np.array([*categories[name], None], object)[codes]
    return columns


def blame_text(channels: Iterable[dict[str, Any]]) -> str | None:
    return "; ".join(map(_BLAME.format_map, channels)) or None


class BufferedWriter:
    """Joins small pieces of a table before they are written. With none at all, it writes the `header`."""

    def __init__(self, writer: Writer, header: dict[str, Values]) -> None:
        self._writer = writer
        self._header = header
        self._pieces: list[dict[str, Values]] = []
        self._rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None:
            self._flush()

    def write(self, columns: dict[str, Values]) -> None:
        self._pieces.append(columns)
        self._rows += len(next(iter(columns.values()))) + _ROWS_PER_PIECE
        if self._rows > _ROWS_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        pieces, self._pieces, self._rows = self._pieces or [self._header], [], 0
        self._writer.write({name: np.concatenate([piece[name] for piece in pieces]) for name in self._header})


class DecisionTable(BufferedWriter):
    """The same columns for every batch: a class or an action that one lacks has empty cells."""

    def __init__(self, writer: Writer, classes: Iterable[str], actions: Iterable[str], extras: Sequence[str]) -> None:
        self._classes = list(dict.fromkeys(classes))
        self._actions = list(dict.fromkeys(actions))
        self._extras = extras
        none = np.empty(0, int)
        table = np.empty((0, 0))
        nothing: Any = [none] * 7
        super().__init__(writer, self._columns(Decisions([], [], [], "", 0.0, *nothing, table, table, table)))  # type: ignore[call-arg]

    def add(self, decisions: Decisions, **known: Values) -> None:
        """`known` has the extras that are not the decisions' own."""
        self.write(self._columns(decisions) | known)

    def _columns(self, decisions: Decisions) -> dict[str, Values]:
        rows = len(decisions)

        def named(names: Sequence[str | None], indices: Values) -> Values:
            return np.array(names, object)[indices]

        def by_column(title: str, names: Sequence[str], own: Sequence[str], table: Values) -> dict[str, Values]:
            by_name = dict(zip(own, table.T, strict=False))
            return {f"{title}_{name}": by_name[name] if name in by_name else np.full(rows, np.nan) for name in names}

        flags = [" ".join(flag_names(bits)) or None for bits in range(int(decisions.flags.max(initial=0)) + 1)]
        return {
            "item": decisions.item,
            "class": named(decisions.classes, decisions.likeliest),
            "action": named(decisions.actions, decisions.action),
            **by_column("posterior", self._classes, decisions.classes, decisions.posterior),
            **by_column("risk", self._actions, decisions.actions, decisions.risk),
            **by_column("log_likelihood", self._classes, decisions.classes, decisions.log_likelihood),
            "flags": named(flags, decisions.flags),
            "source": named(decisions.sources, decisions.source),
            "first": decisions.first,
            "last": decisions.last,
            "model": texts_of(decisions.model, rows),
            **{name: _extra(name, getattr(decisions, name, None), rows) for name in self._extras},
        }


def _extra(name: str, values: Any, rows: int) -> Values:
    if name == "missing" and values:
        values = [" ".join(sensors) or None for sensors in values]
    if name == "blame" and values:
        values = list(map(blame_text, values))
    return (
        np.full(rows, values, float)
        if name in ("clock", "chance", "audit", "expires", "expires_position")
        else texts_of(values, rows)
    )
