"""What in labelled data is probably a mistake, though it could be meant."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.errors import listing
from beltwise.detectors.names import Label, label_key, name_of
from beltwise.detectors.training.data.examples import Examples

_ITEMS_PER_CLASS = 200
"""Enough to tell a copy of the label from a good feature."""
_LEAST_ITEMS = 5
"""With fewer in a class, or for each value of a column, they may agree by chance."""
_SLIPS = 0.02
"""The share of a class on which a copy of the label may disagree with it."""


def describe_suspects(examples: Examples, labels: Sequence[Label], features: Sequence[str]) -> list[str]:
    """Lines for the report."""
    spellings = defaultdict(list)
    for name in map(name_of, labels):
        spellings[label_key(name)].append(name)
    notes = [
        f"The classes {listing(names)} differ only in case, spaces or a full stop. If they are one, spell it one way."
        for names in spellings.values()
        if len(names) > 1
    ]
    items = some_of_each_class(examples.truth)
    rows = examples.rows[items if examples.bounds is None else examples.bounds[items]]
    if leaks := leaking(rows, examples.truth[items], features):
        notes.append(
            f"The label can be read off {listing(leaks)}. If that is filled in after the item was judged, the line "
            "will not have it, and these figures are too good: take it off the features."
        )
    return notes


def some_of_each_class(truth: Ints) -> Ints:
    """The places of evenly spread items. A negative class is none."""
    of_class = (np.flatnonzero(truth == k) for k in range(truth.max(initial=-1) + 1))
    return np.concatenate([np.empty(0, np.int64), *(each[:: len(each) // _ITEMS_PER_CLASS + 1] for each in of_class)])


def leaking(rows: Floats, truth: Ints, features: Sequence[str]) -> list[str] | None:
    """The features that give the class away. None if too few classes have enough items to tell."""
    is_large = np.bincount(truth) >= _LEAST_ITEMS
    if np.count_nonzero(is_large) < 2:
        return None
    rows = rows[is_large[truth]]
    truth = (np.cumsum(is_large) - 1)[truth[is_large[truth]]]
    # Some value, or none, must fill a few rows. That rules out most measurements at once.
    ordered = np.sort(rows, axis=0)
    repeats = (ordered[_LEAST_ITEMS - 1 :] == ordered[: 1 - _LEAST_ITEMS]).any(axis=0) | np.isnan(ordered[-1])
    return [features[at] for at in np.flatnonzero(repeats).tolist() if _gives_away(rows[:, at], truth)]


def _gives_away(values: Floats, truth: Ints) -> bool:
    """Whether it is a code for the class, or has a value (or none) for all of one class and for no other."""
    levels, level = np.unique(values, return_inverse=True)
    classes = truth.max() + 1
    counts = np.bincount(level * classes + truth, minlength=len(levels) * classes).reshape(-1, classes)
    sizes = counts.sum(axis=0)
    is_whole = not np.any(levels[np.isfinite(levels)] % 1)
    if is_whole and _LEAST_ITEMS * len(levels) <= len(values) and len(levels) <= _LEAST_ITEMS * classes:
        outvoted = np.where(np.arange(classes) == counts.argmax(axis=1)[:, None], 0, counts)
        if (outvoted.sum(axis=0) <= _SLIPS * sizes).all():
            return True
    usual = counts[counts.argmax(axis=0)] / sizes  # (classes, classes): how often each has another's commonest value
    return bool((abs(usual - np.eye(classes)) <= _SLIPS).all(axis=1).any())
