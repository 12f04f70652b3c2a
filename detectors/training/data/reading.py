"""From a dataset of ready items to checked examples."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import compress
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints, Values
from beltwise.detectors.decisions.policy import GOOD
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.names import Label, name_of
from beltwise.detectors.parts.items import runs
from beltwise.detectors.rows import is_missing, sealed
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.detectors.training.data.examples import Examples

MOST_CLASSES = 1000
_LARGEST_VALUE = 1e150
"""The squares of larger ones overflow."""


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


def instants(times: Values) -> Values:
    """ISO 8601 text as seconds, since it sorts wrongly where the zone's offset changes. Other times are kept."""
    if times.dtype.kind not in "OU":
        return times
    seconds: dict[object, float] = {}
    for text in set(listed := times.tolist()):
        try:
            if not is_missing(text):
                time = datetime.fromisoformat(text)
                seconds[text] = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
        except (TypeError, ValueError):
            return times
    return np.array(list(map(seconds.get, listed)), object)


def faulty_rows(frames: Floats) -> tuple[Bools, Bools]:
    """The rows that hold an infinite value, or one as good as that; and those that hold no value."""
    is_infinite, is_empty = np.zeros((2, len(frames)), bool)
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


def two_labels(row: int) -> InputError:
    return InputError(f"the item that holds row {row + 1} has two different labels; give it one")


def read_items(dataset: Dataset) -> tuple[Examples, list[Any], dict[str, Bools]]:
    """Every item, the classes, and the unusable items by cause."""
    rows = len(dataset)
    labels, truth = ([GOOD], np.zeros(rows, np.int64)) if dataset.y is None else ranked(dataset.y, "y")
    is_infinite, is_empty = faulty_rows(dataset.frames)
    bounds = None if dataset.items is None else runs(dataset.items, rows)
    if bounds is None or len(bounds) > rows:  # each row is an item
        bounds = None
        starts = np.arange(rows)
    else:
        starts = bounds[:-1]
        by_row, truth = truth, np.maximum.reduceat(truth, starts)  # just one of an item's rows may have the label
        if len(clashes := np.flatnonzero((by_row >= 0) & (by_row != np.repeat(truth, np.diff(bounds))))):
            raise two_labels(clashes[0])
        is_infinite = np.logical_or.reduceat(is_infinite, starts)
        is_empty = np.logical_and.reduceat(is_empty, starts)
    weights = np.ones(len(starts)) if dataset.weights is None else _weights(dataset.weights[starts])
    groups = None if dataset.groups is None else ranked(dataset.groups[starts], "groups")[1] + 1
    times = None if dataset.time is None else ranked(instants(dataset.time[starts]), "time")[1] + 1
    is_labelled = truth >= 0
    faults = {
        "no label": ~is_labelled,
        "a weight of zero": is_labelled & (weights == 0),
        "an infinite value": is_labelled & is_infinite,
        "no usable feature": is_labelled & is_empty,
    }
    return Examples(dataset.frames, bounds, truth, weights, len(labels), groups, times), labels, faults


def left_out(counts: Mapping[str, int]) -> list[str]:
    return [f"Left out {count:,} of the items, for {cause}." for cause, count in counts.items() if count]


def read_examples(dataset: Dataset) -> tuple[Examples, tuple[Label, ...], list[str]]:
    """The usable items, their classes, and a line on each kind of item that was left out."""
    examples, labels, faults = read_items(replace(dataset, frames=sealed(dataset.frames)))
    notes = left_out({cause: int(fault.sum()) for cause, fault in faults.items()})
    if notes:
        examples = examples.take(np.flatnonzero(~np.any(list(faults.values()), axis=0)))
    if not len(examples):
        raise InputError(f"no item is left to train on. {' '.join(notes)}")
    present = np.bincount(examples.truth, minlength=len(labels)) > 0
    if not present.all():
        notes.append(f"No item is left of {listing(list(compress(labels, ~present)))}.")
    labels = list(compress(labels, present))
    truth = (np.cumsum(present) - 1)[examples.truth]
    check_classes(labels, len(examples))
    return replace(examples, truth=truth, classes=len(labels)), tuple(labels), notes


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
