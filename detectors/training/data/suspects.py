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
    of_class = [items for k in range(len(labels)) if len(items := np.flatnonzero(examples.truth == k)) >= _LEAST_ITEMS]
    if len(of_class) < 2:
        return notes
    items = np.concatenate([each[:: len(each) // _ITEMS_PER_CLASS + 1] for each in of_class])
    rows = examples.rows[items if examples.bounds is None else examples.bounds[items]]
    truth = np.unique(examples.truth[items], return_inverse=True)[1]
    if leaks := [name for name, values in zip(features, rows.T, strict=True) if _gives_away(values, truth)]:
        notes.append(
            f"The label can be read off {listing(leaks)}. If that is filled in after the item was judged, the line "
            "will not have it, and these figures are too good: leave it out with --ignore."
        )
    return notes


def _gives_away(values: Floats, truth: Ints) -> bool:
    """Whether it is a code for the class, or has a value (or none) for all of one class and for no other."""
    levels, level = np.unique(values, return_inverse=True)
    if len(levels) == len(values):
        return False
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
