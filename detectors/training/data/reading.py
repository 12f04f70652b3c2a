"""From what a user passes to `fit`, to checked examples."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints, Values
from beltwise.detectors.errors import InputError, listing, suggestion
from beltwise.detectors.names import Label, name_of
from beltwise.detectors.parts.items import runs
from beltwise.detectors.rows import as_matrix, as_rows, is_missing, named_columns, numbered_features
from beltwise.detectors.training.data.examples import Examples

GOOD = "good"
"""The one class of a model that was given no labels."""
MOST_FEATURES, MOST_CLASSES = 2048, 1000
_LARGEST_VALUE = 1e150


def read_frames(
    X: Any, features: Sequence[str] | None, discrete: Sequence[str]
) -> tuple[Floats, tuple[str, ...], dict[str, tuple[str, ...]]]:
    """The frames, the names of their features, and the levels of those that are text."""
    if hasattr(X, "iloc") and X.ndim == 1:  # a pandas Series is a column here, since one row could train nothing
        X = X.to_numpy()
    columns = named_columns(X)
    if columns is None:
        X = as_matrix(X)
        X = X.reshape(-1, 1) if X.ndim == 1 else X
        if X.ndim != 2:
            raise InputError(f"X has shape {X.shape}; give (rows, features)")
        columns = dict(zip(features or numbered_features(X.shape[1]), X.T, strict=False))
    names = tuple(map(str, features or columns))
    check_features(names)
    categories = {}
    for name in discrete:
        if name not in names or name not in columns:
            raise InputError(f"training.discrete: {name!r} is not a feature; {suggestion(name, names)}")
        values = as_matrix(columns[name])
        if values.dtype == object and any(isinstance(value, str) for value in values):
            categories[name] = tuple(sorted({name_of(value) for value in values if not is_missing(value)}))
    return as_rows(X, names, categories), names, categories


def check_features(names: Sequence[str]) -> None:
    if not 0 < len(names) <= MOST_FEATURES or len(set(names)) < len(names):
        raise InputError(f"there are {len(names)} features; give 1 to {MOST_FEATURES:,}, each with its own name")


def column_of(given: Any, name: str, rows: int) -> Values:
    column = np.asarray(given) if hasattr(given, "dtype") else as_matrix(given)
    if column.shape not in ((rows,), (rows, 1)):
        raise InputError(f"X has {rows} rows, but {name} has shape {column.shape}; give one value for each row")
    return column.reshape(rows)


def ranked(values: Values, name: str) -> tuple[list[Any], Ints]:
    """The distinct values, sorted, and each value's place among them: -1 where it is missing."""
    if values.dtype.kind == "i" and len(values) and values.min() >= 0 and values.max() < MOST_CLASSES:
        occurs = np.bincount(values) > 0  # class numbers, which are quicker to count than to sort
        return occurs.nonzero()[0].tolist(), (occurs.cumsum() - 1)[values]
    if values.dtype != object:
        distinct, places = np.unique(values, return_inverse=True)
        present = distinct == distinct
        return distinct[present].tolist(), np.where(present[places], places, -1)
    listed = values.tolist()
    try:
        known = sorted(value for value in set(listed) if not is_missing(value))
    except TypeError:
        raise InputError(f"{name} mixes kinds of value, such as text and numbers; use one kind") from None
    place = {value: index for index, value in enumerate(known)}
    plain = [value.item() if isinstance(value, np.generic) else value for value in known]
    return plain, np.array([place.get(value, -1) for value in listed], np.int64)


def faulty_rows(frames: Floats) -> tuple[Bools, Bools]:
    """The rows that hold an infinite value, or one as good as that; and those that hold no value."""
    is_infinite, is_empty = np.zeros(len(frames), bool), np.zeros(len(frames), bool)
    is_plain = np.einsum("ij,ij->i", frames, frames) < _LARGEST_VALUE**2  # one quick pass clears most rows
    if not is_plain.all():
        suspects = frames[~is_plain]
        is_infinite[~is_plain] = ((suspects > _LARGEST_VALUE) | (suspects < -_LARGEST_VALUE)).any(axis=1)
        is_empty[~is_plain] = np.isnan(suspects).all(axis=1)
    return is_infinite, is_empty


def _weights(given: Values) -> Floats:
    with suppress(TypeError, ValueError):
        weights = given.astype(float, copy=False)
        if ((weights >= 0) & (weights < 1e12)).all():
            return weights
    raise InputError("a weight is negative, missing or huge; weights count items, so give numbers near 1")


def read_items(
    frames: Floats,
    y: Any,
    items: Any = None,
    weights: Any = None,
    groups: Any = None,
    time: Any = None,
    places: Ints | None = None,
) -> tuple[Examples, list[Any], dict[str, Bools]]:
    """Every item, the classes, and the unusable items by cause. `places` number the rows in messages."""
    rows = len(frames)
    labels, truth = ([GOOD], np.zeros(rows, np.int64)) if y is None else ranked(column_of(y, "y", rows), "y")
    bounds = None if items is None else runs(column_of(items, "items", rows), rows)
    bounds = None if bounds is None or len(bounds) > rows else bounds
    starts = np.arange(rows) if bounds is None else bounds[:-1]
    own = truth if bounds is None else np.maximum.reduceat(truth, starts)  # just one of its rows may have the label
    if bounds is not None and len(clashes := np.flatnonzero((truth >= 0) & (truth != np.repeat(own, np.diff(bounds))))):
        row = (clashes[0] if places is None else places[clashes[0]]) + 1
        raise InputError(f"the item that holds row {row} has two different labels; give it one")
    weight = np.ones(len(starts)) if weights is None else _weights(column_of(weights, "weights", rows)[starts])
    group, rank = (
        None if given is None else ranked(column_of(given, name, rows)[starts], name)[1] + 1
        for given, name in ((groups, "groups"), (time, "time"))
    )
    is_infinite, is_empty = faulty_rows(frames)
    faults = {
        "no label": own < 0,
        "a weight of zero": weight == 0,
        "an infinite value": is_infinite if bounds is None else np.logical_or.reduceat(is_infinite, starts),
        "no usable feature": is_empty if bounds is None else np.logical_and.reduceat(is_empty, starts),
    }
    return Examples(frames, bounds, own, weight, len(labels), group, rank), labels, faults


def left_out(counts: Mapping[str, int]) -> list[str]:
    return [f"Left out {count:,} of the items, for {cause}." for cause, count in counts.items() if count]


def read_examples(
    frames: Floats, y: Any, *, items: Any = None, weights: Any = None, groups: Any = None, time: Any = None
) -> tuple[Examples, tuple[Label, ...], list[str]]:
    """The usable items, their classes, and a line on each kind of item that was left out."""
    if not len(frames):
        raise InputError("there are no rows; give some labelled items")
    examples, labels, faults = read_items(frames, y, items, weights, groups, time)
    said = left_out({cause: int(fault.sum()) for cause, fault in faults.items()})
    if said:
        examples = examples.take(np.flatnonzero(~np.any(list(faults.values()), axis=0)))
    if not len(examples):
        raise InputError(f"no item is left to train on. {' '.join(said)}")
    present = np.bincount(examples.truth, minlength=len(labels)) > 0
    if not present.all():
        said.append(f"No item is left of {listing(list(compress(labels, ~present)))}.")
    labels, truth = list(compress(labels, present)), (np.cumsum(present) - 1)[examples.truth]
    check_classes(labels, len(examples))
    return replace(examples, truth=truth, classes=len(labels)), tuple(labels), said


def check_classes(labels: Sequence[Label], items: int) -> None:
    """Numbers are taken for a measurement on two signs out of three: they are many, fractional, or seldom repeat."""
    if len(labels) > MOST_CLASSES:
        raise InputError(f"the labels have {len(labels):,} different values; name a column of at most 1,000 classes")
    names = list(map(name_of, labels))
    signs = [len(names) > 20, any("." in name for name in names), len(names) > max(5, items / 2)]
    if sum(signs) >= 2 and all(re.fullmatch(r"-?[\d.]+(e[+-]?\d+)?|-?inf", name) for name in names):
        raise InputError(
            f"the labels have {len(names):,} different values in {items:,} items, and look like a measurement; "
            "name the column of classes, or put a letter before each class's number"
        )
