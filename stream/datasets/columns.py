"""Which columns of a table training reads, and as which arguments of `fit`."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from beltwise.configs.schema import Columns
from beltwise.detectors.arrays import Floats, Values
from beltwise.detectors.errors import InputError
from beltwise.stream.tables import Chunk, Table
from beltwise.stream.tables.features import TEXT

log = logging.getLogger("beltwise")


def choose_features(table: Table, columns: Columns, discrete: Sequence[str]) -> list[str]:
    """Says which columns it passes over, so that none is left out unnoticed."""
    roles = (columns.item, columns.group, columns.time, columns.context, columns.weight, table.find(columns.label))
    taken, levels = {table.require(name) for name in roles if name}, set(map(table.require, discrete))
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


def typed(texts: Values, *kinds: type) -> Values:
    """As the first kind that spells every value just so: 2 must sort before 10."""
    distinct = {text for text in texts.tolist() if text is not None}
    for kind in kinds:
        try:
            values = {text: kind(text) for text in distinct}
        except ValueError:
            continue
        if kind is float or all(str(value) == text for text, value in values.items()):
            return np.array(list(map(values.get, texts.tolist())), object)
    return texts


def numbers_in(texts: Values) -> Floats:
    """NaN for each text that is none."""
    values = dict.fromkeys(texts.tolist(), np.nan)
    for text in values:
        with suppress(TypeError, ValueError):
            values[text] = float(text)
    return np.array([values[text] for text in texts.tolist()])


class Roles(NamedTuple):
    columns: Columns
    channels: Sequence[str]
    discrete: Sequence[str]
    """The channels that are read as text."""
    labelled: bool
    seq: str | None = None
    """A raw feed's frame numbers."""

    @property
    def numbers(self) -> list[str]:
        return [name for name in (*self.channels, self.seq, self.columns.weight) if name and name not in self.discrete]

    @property
    def texts(self) -> list[str]:
        return [*self.discrete, *self._named.values(), *[self.columns.label] * self.labelled]

    @property
    def _named(self) -> dict[str, str]:
        columns = self.columns
        named = {"items": columns.item, "groups": columns.group, "time": columns.time, "context": columns.context}
        return {role: name for role, name in named.items() if name}

    def arguments(self, rows: Chunk) -> tuple[dict[str, Values], Values | None, dict[str, Any]]:
        """X, y, and the other columns by their arguments of `fit`."""
        read: dict[str, Values] = dict(zip(self.numbers, rows.numbers.T, strict=False))
        read |= {name: typed(rows.texts[name], float) for name in self.discrete}
        given = {role: rows.texts[name] for role, name in self._named.items()}
        given |= {"time": typed(given["time"], float)} if self.columns.time else {}
        given |= {"weights": read[self.columns.weight]} if self.columns.weight else {}
        given |= {"seq": read[self.seq]} if self.seq else {}
        y = typed(rows.texts[self.columns.label], int) if self.labelled else None
        return {name: read[name] for name in self.channels}, y, given
