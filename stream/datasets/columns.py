"""Which columns of a table are read, and how its rows become a dataset."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beltwise.configs.schema import Columns
from beltwise.detectors.arrays import Floats, Values
from beltwise.detectors.decisions.policy import GOOD, PASS
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.rows import Categories, encode_levels
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.stream.tables import Chunk, Table
from beltwise.stream.tables.features import TEXT

log = logging.getLogger("beltwise")
SEQ = "seq"
"""The column of a raw feed's frame numbers."""
LABEL_WEIGHT = "label_weight"
"""The column of weights that `beltwise export items` writes. Training takes it unless another is named."""
GOOD_WORDS = {GOOD, PASS, "passed", "ok", "accept", "accepted", "normal", "healthy"}
"""The labels that say good, in lower case."""
_ROWS_FOR_A_COUNTER = 30


def choose_features(table: Table, columns: Columns, discrete: Sequence[str]) -> list[str]:
    """Says which columns it passes over, so that none is left out unnoticed."""
    roles = (columns.item, columns.group, columns.time, columns.context, columns.weight, table.find(columns.label))
    taken = {table.require(name) for name in (*roles, table.find(LABEL_WEIGHT)) if name} | {
        table.find(columns.position or "")
    }
    levels = set(map(table.require, discrete))
    if columns.features is not None:
        features = list(dict.fromkeys(map(table.require, columns.features)))
        if clash := [name for name in features if name == table.find(columns.label)]:
            raise InputError(f"{clash[0]!r} is the label, and cannot be a feature too; take it off the features")
        for name, objection in table.survey([name for name in features if name not in levels]).items():
            if objection == TEXT:
                raise InputError(
                    f"{table.name}: the feature {name!r} holds text; "
                    "name it in --discrete too if its values are levels, or take it off the features"
                )
        return features
    taken |= set(map(table.require, columns.ignore))
    features = []
    for name, objection in table.survey([name for name in table.columns if name not in taken]).items():
        if objection and name not in levels:
            remedy = "--discrete" if objection == TEXT else "--features"
            log.info("Passed over %r, as %s; %s would take it.", name, objection, remedy)
        else:
            features.append(name)
    if not features:
        raise InputError(f"{table.name}: no column is usable as a feature; add columns of numbers, or name them")
    return features


class Roles(NamedTuple):
    """The names of the columns to read. Those from `label` on become the other columns of a `Dataset`."""

    channels: Sequence[str]
    discrete: Sequence[str] = ()
    """The channels that are read as text."""
    label: str | None = None
    item: str | None = None
    group: str | None = None
    time: str | None = None
    context: str | None = None
    weight: str | None = None
    seq: str | None = None

    @property
    def numbers(self) -> list[str]:
        return [name for name in (*self.channels, self.seq, self.weight) if name and name not in self.discrete]

    @property
    def texts(self) -> list[str]:
        return [name for name in (*self.discrete, self.item, self.group, self.time, self.context, self.label) if name]

    def read(self, table: Table) -> Chunk:
        return table.read(self.numbers, self.texts)

    def dataset(self, rows: Chunk, categories: Categories | None = None) -> Dataset:
        """Labels and times stay text. `categories` are a model's; without them, the rows give the levels."""
        numbers = dict(zip(self.numbers, rows.numbers.T, strict=True))
        if categories is None:
            categories = {name: levels for name in self.discrete if (levels := _levels_of(rows.texts[name]))}
        return Dataset(
            self.frames(rows, categories),
            tuple(self.channels),
            categories,
            y=rows.texts[self.label] if self.label else None,
            items=rows.texts[self.item] if self.item else None,
            groups=rows.texts[self.group] if self.group else None,
            time=rows.texts[self.time] if self.time else None,
            context=rows.texts[self.context] if self.context else None,
            weights=numbers[self.weight] if self.weight else None,
            seq=numbers[self.seq] if self.seq else None,
        )

    def frames(self, rows: Chunk, categories: Categories) -> Floats:
        """(rows, channels), with each level as its number."""
        if not self.discrete:
            return rows.numbers[:, : len(self.channels)]
        columns = dict(zip(self.numbers, rows.numbers.T, strict=True))
        columns |= {name: numbers_in(rows.texts[name], categories.get(name)) for name in self.discrete}
        return np.column_stack([columns[name] for name in self.channels])


def typed(dataset: Dataset) -> Dataset:
    """With labels and times as numbers, where they all are: 2 must sort before 10."""
    y = None if dataset.y is None else converted(dataset.y, int)
    return replace(dataset, y=y, time=None if dataset.time is None else converted(dataset.time, float))


def converted(texts: Values, kind: type[int] | type[float]) -> Values:
    """As numbers, unless some text is none. A whole number must be spelt plainly, so that 07 keeps its name."""
    try:
        values = {text: kind(text) for text in set(texts.tolist()) - {None}}
    except ValueError:
        return texts
    if kind is int and any(str(value) != text for text, value in values.items()):
        return texts
    return np.array(list(map(values.get, texts.tolist())), object)


def numbers_in(texts: Values, levels: Sequence[str] | None = None) -> Floats:
    """Each text's place among the `levels` or, without them, the number that it spells. NaN where there is none."""
    values = dict.fromkeys(texts.tolist(), np.nan)
    if levels is not None:
        values = dict(zip(values, encode_levels(list(values), levels).tolist(), strict=True))
    for text in values if levels is None else ():
        with suppress(TypeError, ValueError):
            values[text] = float(text)
    return np.array([values[text] for text in texts.tolist()])


def _levels_of(texts: Values) -> tuple[str, ...]:
    """None if they are all numbers, which stand for themselves."""
    distinct = np.array(sorted(set(texts.tolist()) - {None}), object)
    return tuple(distinct) if converted(distinct, float) is distinct else ()


def warn_of_counters(rows: Chunk, roles: Roles) -> None:
    """Held-out items lie within a counter's range, so validation cannot show that all later ones will lie beyond it.

    It stays a feature, because a table may be sorted by a measurement.
    """
    columns = zip(roles.numbers, rows.numbers.T, strict=True)
    if counters := [name for name, values in columns if name in roles.channels and _goes_one_way(values)]:
        log.warning(
            "From row to row, %s moves only one way. If it is a counter or an order's number, later items will lie "
            "beyond it and be flagged; --ignore leaves it out.",
            listing(counters),
        )


def _goes_one_way(values: Floats) -> bool:
    values = values[np.isfinite(values)]
    rises, falls = int((values[1:] > values[:-1]).sum()), int((values[1:] < values[:-1]).sum())
    return len(values) >= _ROWS_FOR_A_COUNTER and min(rises, falls) == 0 and max(rises, falls) > 1
