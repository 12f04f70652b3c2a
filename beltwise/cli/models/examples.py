"""Reading labelled examples from a table."""

from typing import NamedTuple

import numpy as np

from beltwise.configs.schema import Columns
from beltwise.detectors.arrays import Values
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.stream.tables import open_table


class Labelled(NamedTuple):
    X: dict[str, Values]
    y: Values | None
    items: Values | None


def examples_for(model: Model, data: str, columns: Columns, need_labels: bool) -> Labelled:
    """The model's inputs, from a table whose items can be read without a pipeline."""
    feed = model.feed
    has_memory = feed.front_end and feed.front_end.has_state
    if has_memory or feed.segmenter.needs_borders:
        raise InputError("this needs a table of items, and the model reads a raw feed; `beltwise tune` explains those")
    item = columns.item or feed.item_column
    with open_table(data) as table:
        label = table.require(columns.label) if need_labels else table.find(columns.label)
        numbers = [name for name in model.inputs if name not in model.categories]
        chunk = table.read(numbers, [*model.categories, *filter(None, (label, item))])
    rows = np.not_equal(chunk.texts[item], None) if item else slice(None)  # type: ignore[call-overload]
    X = {
        name: column[rows] for name, column in (dict(zip(numbers, chunk.numbers.T, strict=True)) | chunk.texts).items()
    }
    return Labelled(X, X[label] if label else None, X[item] if item else None)
