"""Labelled items, and their division into folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.parts.discrete import Discrete
from beltwise.detectors.parts.items import ItemFeature, describe_items, spans

_ROWS_TO_CHOOSE_ON = 30_000
"""Cross-validation fits every candidate several times, so it takes a sample of this size."""
_LEAST_ROWS_PER_CLASS = 2000


@dataclass(frozen=True, eq=False)
class Examples:
    rows: Floats
    bounds: Ints | None
    """Item i has the rows from bounds[i] up to bounds[i + 1]. Without bounds, every row is an item."""
    truth: Ints
    """(items,): class indices."""
    weights: Floats
    """(items,): an item of weight 2 counts as two."""
    classes: int
    groups: Ints | None = None
    """(items,): items of one group stay in one fold."""
    times: Ints | None = None
    """(items,): ranks in time. Folds then train on the past and test on what follows."""

    def __len__(self) -> int:
        return len(self.truth)

    @cached_property
    def lengths(self) -> Ints:
        return np.ones(len(self), np.int64) if self.bounds is None else np.diff(self.bounds)

    @cached_property
    def by_row(self) -> tuple[Ints, Floats]:
        """Each row's class and weight."""
        if self.bounds is None:
            return self.truth, self.weights
        return np.repeat(self.truth, self.lengths), np.repeat(self.weights, self.lengths)

    @property
    def first_rows(self) -> Floats:
        return self.rows if self.bounds is None else self.rows[self.bounds[:-1]]

    @property
    def class_weights(self) -> Floats:
        return np.bincount(self.truth, self.weights, self.classes).astype(float)

    def take(self, items: Ints) -> "Examples":
        rows, bounds = (items, None) if self.bounds is None else spans(self.bounds[items], self.lengths[items])
        groups, times = (None if column is None else column[items] for column in (self.groups, self.times))
        taken = self.rows.take(rows, axis=0)
        return Examples(taken, bounds, self.truth[items], self.weights[items], self.classes, groups, times)

    def of_class(self, k: int) -> tuple[Floats, Floats]:
        """The rows of one class, and their weights."""
        truth, weights = self.by_row
        chosen = np.flatnonzero(truth == k)
        return self.rows.take(chosen, axis=0), weights[chosen]

    def described(self, item_features: Sequence[ItemFeature], discrete: Ints) -> "Examples":
        """With one row that stands for each item, if there are `item_features`."""
        if not item_features:
            return self
        return replace(self, rows=describe_items(self.rows, self.bounds, item_features, discrete), bounds=None)

    def count(self, levels: Discrete) -> Floats:
        """(levels, classes): how much weight of rows has each level."""
        discrete = replace(levels, counts=np.zeros_like(levels.counts))
        for k in np.unique(self.truth).tolist():
            discrete.count(*self.of_class(k), k)
        return discrete.counts

    def sample(self, rows_per_class: int, rng: np.random.Generator) -> "Examples":
        """Thin the large classes. Their remaining items gain weight, so that the mix stays the same."""
        keep = np.minimum(1, rows_per_class / np.bincount(self.truth, self.lengths, self.classes))
        if (keep == 1).all():
            return self
        shuffled = [rng.permutation(np.flatnonzero(self.truth == k)) for k in range(self.classes)]
        kept = [items[: max(int(len(items) * share), 20)] for items, share in zip(shuffled, keep, strict=True)]
        thinned = self.take(np.sort(np.concatenate(kept)))
        return replace(thinned, weights=thinned.weights * (self.class_weights / thinned.class_weights)[thinned.truth])

    def thinned(self, rng: np.random.Generator) -> "Examples":
        """Enough to make choices on."""
        rows = _ROWS_TO_CHOOSE_ON * (1 if self.bounds is None else 6)
        return self.sample(max(rows // self.classes, _LEAST_ROWS_PER_CLASS), rng)

    def folds(self, count: int, rng: np.random.Generator) -> list[tuple[Ints, Ints]]:
        """Pairs of training and test items. Every class is in every training part; no test part is empty."""
        if self.times is not None:
            stage = self.stages(count + 1)
            splits = [(stage < cut, stage >= cut) for cut in range(1, count + 1)]
        else:
            fold = self._shuffled_folds(count, rng)
            splits = [(fold != number, fold == number) for number in range(count)]
        for training, test in splits:
            for k in np.flatnonzero(np.bincount(self.truth[training], minlength=self.classes) == 0):
                own = np.flatnonzero(self.truth == k)
                own = own if self.times is None else own[np.argsort(self.times[own], kind="stable")]
                lent = own[: (len(own) + 1) // 2]
                training[lent], test[lent] = True, False
        return [(np.flatnonzero(training), np.flatnonzero(test)) for training, test in splits if test.any()]

    def stages(self, count: int) -> Ints:
        """Which of so many stretches of time each item lies in."""
        assert self.times is not None
        times = self.times
        if self.groups is not None:  # a group takes the time of its first item
            starts = np.full(self.groups.max() + 1, times.max())
            np.minimum.at(starts, self.groups, times)
            times = starts[self.groups]
        return np.searchsorted(np.sort(times), times) * count // len(self)

    def _shuffled_folds(self, count: int, rng: np.random.Generator) -> Ints:
        """Deal the groups out like cards, one class after another, which keeps the mix of each fold."""
        firsts = group = np.arange(len(self))
        if self.groups is not None:
            _, firsts, group = np.unique(self.groups, return_index=True, return_inverse=True)
        order = np.argsort(rng.random(len(firsts)))
        order = order[np.argsort(self.truth[firsts[order]].astype(np.int16), kind="stable")]  # short keys sort by radix
        fold = np.empty(len(firsts), np.int64)
        fold[order] = np.arange(len(firsts)) % count
        return fold[group]
