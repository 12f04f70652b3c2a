"""What a runner gives: decisions and their labels, as columns."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Bits, Bools, Floats, Ints, Values
from beltwise.detectors.decisions.rule import Evidence
from beltwise.detectors.flags import Flag
from beltwise.detectors.parts.items import runs
from beltwise.stream.outputs import Decisions
from beltwise.stream.pipeline.layout import MAIN


class Fate(IntEnum):
    """What a segmenter made of a true item, or that a decision had no item of its own."""

    FOUND = 0
    MERGED = 1
    """It got the decision of its neighbour."""
    MISSED = 2
    """It got none and so passed, whatever the policy. It has no scores."""
    SPARE = 3
    """A decision, which has no label."""


_TYPES_AND_DEFAULTS: dict[str, tuple[type, Any]] = {
    "source": (object, None),
    "item": (np.int64, -1),
    "first": (np.int64, -1),
    "last": (np.int64, -1),
    "context": (object, MAIN),
    "action": (object, None),
    "flags": (np.uint8, 0),
    "label": (object, None),
    "fate": (np.uint8, Fate.FOUND.value),
    "key": (object, None),
}


@dataclass(frozen=True, eq=False)
class Decided:
    """One row for each decision or, after matching, for each true item. Actions and labels are names, or None."""

    classes: tuple[str, ...]
    scores: Floats
    """(rows, classes): log-likelihoods."""
    source: Values
    item: Ints
    first: Ints
    last: Ints
    context: Values
    action: Values
    flags: Bits
    label: Values
    fate: Bits
    key: Values

    @classmethod
    def filled(cls, classes: Sequence[str], scores: Floats, **given: Any) -> "Decided":
        """Each column is given as an array, or as one value for all rows, or not at all."""
        columns: dict[str, Any] = {}
        for name, (kind, default) in _TYPES_AND_DEFAULTS.items():
            values: Values = np.asarray(given.get(name, default), kind)
            columns[name] = values if values.ndim else values.repeat(len(scores))
        return cls(tuple(classes), scores, **columns)

    @classmethod
    def of(cls, batches: Sequence[Decisions], classes: Sequence[str]) -> "Decided":
        if not batches:
            return cls.filled(classes, np.empty((0, len(classes))))
        return cls.filled(
            classes,
            np.concatenate([scores_for(classes, each.log_likelihood, each.classes) for each in batches]),
            source=np.concatenate([np.array(each.sources, object)[each.source] for each in batches]),
            action=np.concatenate([np.array(each.actions, object)[each.action] for each in batches]),
            context=np.array([each.context or MAIN for each in batches], object).repeat(list(map(len, batches))),
            key=_keys(batches),
            **{name: _joined(batches, name) for name in ("item", "first", "last")},
            flags=_joined(batches, "flags") & ~np.uint8(Flag.INCOMPLETE),  # here, any flag means the fallback
        )

    @classmethod
    def joined(cls, pieces: Iterable["Decided"]) -> "Decided":
        """With the most classes that any piece has, since labels can bring new ones."""
        pieces = list(pieces)
        classes = max((piece.classes for piece in pieces[::-1]), key=len)
        scores = np.concatenate([scores_for(classes, piece.scores, piece.classes) for piece in pieces])
        return cls(classes, scores, **{name: _joined(pieces, name) for name in _TYPES_AND_DEFAULTS})

    def __len__(self) -> int:
        return len(self.item)

    def __getitem__(self, rows: slice | Ints | Bools) -> "Decided":
        return Decided(self.classes, self.scores[rows], **{n: getattr(self, n)[rows] for n in _TYPES_AND_DEFAULTS})

    def with_classes(self, classes: Sequence[str]) -> "Decided":
        return replace(self, classes=tuple(classes), scores=scores_for(classes, self.scores, self.classes))

    @property
    def is_labelled(self) -> Bools:
        return np.asarray(np.not_equal(self.label, np.array(None)))

    @property
    def truth(self) -> Ints:
        """Class indices, or -1 where the label is none of them."""
        return places(self.label, self.classes)

    @property
    def evidence(self) -> Evidence:
        """Decisions carry no anomaly score, which only a model of one class would need."""
        return Evidence(self.scores, np.zeros(len(self)), self.flags)


def _joined(pieces: Sequence[object], column: str) -> Any:
    return np.concatenate([getattr(piece, column) for piece in pieces])


def _keys(batches: Sequence[Decisions]) -> Values | None:
    if all(each.key is None for each in batches):
        return None
    return np.array([key for each in batches for key in each.key or [None] * len(each)], object)


def scores_for(classes: Sequence[str], scores: Floats, known: Sequence[str]) -> Floats:
    """From scores for the `known` classes. One that was not known was impossible."""
    if list(known) == list(classes):
        return scores
    by_name = dict(zip(known, scores.T, strict=True))
    return np.column_stack([by_name.get(name, np.full(len(scores), -np.inf)) for name in classes])


def places(names: Values, known: Sequence[str]) -> Ints:
    """Each name's index, or -1."""
    index = {name: at for at, name in enumerate(known)}
    return np.fromiter(map(index.get, names.tolist(), repeat(-1)), np.int64, len(names))


def rows_by(names: Values) -> dict[str, Ints]:
    """The rows that have each name. It is quick where equal names come in runs."""
    parts = defaultdict(list)
    for start, stop in pairwise(runs(names, len(names)).tolist()):
        parts[names[start]].append(np.arange(start, stop))
    return {name: np.concatenate(own) for name, own in parts.items()}
