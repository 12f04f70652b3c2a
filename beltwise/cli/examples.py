"""Reading labelled examples from a table."""

from typing import Any, NamedTuple

import numpy as np

from beltwise.cli.terminal import log
from beltwise.configs.schema import Columns
from beltwise.detectors.arrays import Values
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.stream.core.layout import feed_of
from beltwise.stream.tables import Table, open_table


class Labelled(NamedTuple):
    X: dict[str, Values]
    y: Values | None
    items: Values | None


def choose_features(table: Table, columns: Columns, discrete: list[str]) -> list[str]:
    """Says which columns it passes over, so that none is left out unnoticed."""
    roles = (columns.item, columns.group, columns.time, columns.context, columns.weight, table.find(columns.label))
    taken = {table.require(name) for name in roles if name}
    if columns.features is not None:
        features = list(dict.fromkeys(map(table.require, columns.features)))
        if clash := [name for name in features if name == table.find(columns.label)]:
            raise InputError(f"{clash[0]!r} is the label, and cannot be a feature too; take it off the features")
        return features
    taken |= set(map(table.require, columns.ignore))
    wanted, features = set(map(table.require, discrete)), []
    for name, objection in table.survey().items():
        if name not in taken and objection and name not in wanted:
            remedy = "--discrete" if "text" in objection else "--features"
            log.info("Passed over %r, as %s; %s would take it.", name, objection, remedy)
        elif name not in taken:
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


def read_training_table(
    table: Table, columns: Columns, channels: list[str], discrete: list[str], labelled: bool
) -> tuple[dict[str, Values], Values | None, dict[str, Any]]:
    """X, y, and the other columns by their arguments of `fit`. A discrete feature may hold text."""
    levels = list(map(table.require, discrete))
    numbers = [name for name in (*channels, columns.weight) if name and name not in levels]
    named = {"items": columns.item, "groups": columns.group, "time": columns.time, "context": columns.context}
    chunk = table.read(numbers, [*levels, *filter(None, named.values()), *[columns.label] * labelled])
    read = dict(zip(numbers, chunk.numbers.T, strict=True)) | {name: typed(chunk.texts[name], float) for name in levels}
    roles = {role: chunk.texts[name] for role, name in named.items() if name}
    roles |= {"time": typed(roles["time"], float)} if columns.time else {}
    roles |= {"weights": read[columns.weight]} if columns.weight else {}
    return {name: read[name] for name in channels}, typed(chunk.texts[columns.label], int) if labelled else None, roles


def examples_for(model: Model, data: str, columns: Columns, need_labels: bool) -> Labelled:
    """The model's own features, from a table whose rows need no front end or segmenter."""
    feed = feed_of(model)
    if feed.front_end or feed.segmenter.kind not in ("frame", "key", "alarm"):
        raise InputError("this needs a table of the model's own features and items, and the model reads a raw feed")
    item = columns.item or feed.item_column
    with open_table(data) as table:
        label = table.require(columns.label) if need_labels else table.find(columns.label)
        numbers = [name for name in model.features if name not in model.categories]
        chunk = table.read(numbers, [*model.categories, *filter(None, (label, item))])
    rows = np.not_equal(chunk.texts[item], None) if item else slice(None)  # type: ignore[call-overload]
    X = {
        name: column[rows] for name, column in (dict(zip(numbers, chunk.numbers.T, strict=True)) | chunk.texts).items()
    }
    return Labelled(X, X[label] if label else None, X[item] if item else None)
