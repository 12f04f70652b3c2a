"""The scores of targets and of other items, sorted once so that any threshold is a look-up."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from beltwise.detectors.arrays import Bools, Floats
from beltwise.detectors.errors import InputError
from beltwise.detectors.metrics.confusion import Confusion, ratio


class ErrorRates(NamedTuple):
    """Error rates at rising thresholds. An item at or above a threshold counts as detected."""

    threshold: Floats
    miss: Floats
    false_alarm: Floats


class Side:
    """The items of one class, by rising score."""

    def __init__(self, scores: Floats, weights: Floats | None) -> None:
        self.scores = scores
        self.weights = weights
        self.total = float(self.weight_of_first(len(scores)))

    def part(self, chosen: Bools) -> "Side":
        return Side(self.scores.compress(chosen), None if self.weights is None else self.weights.compress(chosen))

    def weight_of_first(self, count: Any) -> Any:
        return count if self.weights is None else self._running[count]

    def below(self, thresholds: Any) -> Any:
        return self.weight_of_first(np.searchsorted(self.scores, thresholds))

    def split(self, thresholds: Floats) -> Floats:
        """(3, thresholds, 2): the weight, the squared weight and the greatest weight below each, and from it up."""
        count = np.searchsorted(self.scores, thresholds)
        weights = np.ones(len(self.scores)) if self.weights is None else self.weights

        def running(values: Floats) -> Floats:
            parts = np.cumsum(values), np.cumsum(values**2), np.maximum.accumulate(values)
            return np.pad(parts, ((0, 0), (1, 0)))

        return np.stack([running(weights)[:, count], running(weights[::-1])[:, len(weights) - count]], axis=-1)

    @cached_property
    def _running(self) -> Floats:
        assert self.weights is not None
        return np.concatenate([[0], np.cumsum(self.weights)])


class Trials:
    """A higher score speaks for the target. Scores may tie or be infinite."""

    def __init__(self, scores: Any, is_target: Any, weights: Any = None) -> None:
        scores, is_target = np.asarray(scores, float), np.asarray(is_target, bool)
        weights = None if weights is None else np.asarray(weights, float)
        if scores.ndim != 1 or any(each.shape != scores.shape for each in (is_target, weights) if each is not None):
            raise InputError("the scores, labels and weights differ in shape; give one of each for every item")
        if np.isnan(scores).any():
            raise InputError("a score is missing; leave that item out")
        if weights is not None and not ((weights >= 0) & (weights < 1e100)).all():
            raise InputError("a weight is negative, missing or huge; give each item the number that it stands for")

        def side(own: Any) -> Side:
            if weights is None:
                return Side(np.sort(np.compress(own, scores)), None)
            rows = np.flatnonzero(own & (weights > 0))
            rows = rows[np.argsort(scores[rows])]
            return Side(scores[rows], weights[rows])

        self.targets, self.others = side(is_target), side(~is_target)

    def part(self, targets: Bools, others: Bools) -> "Trials":
        """Those that are chosen of each side. They need no sorting."""
        part = Trials([], [])
        part.targets = self.targets.part(targets)
        part.others = self.others.part(others)
        return part

    @property
    def has_both(self) -> bool:
        return self.targets.total > 0 and self.others.total > 0

    def at(self, thresholds: Any) -> ErrorRates:
        targets, others = self.targets, self.others
        miss = ratio(targets.below(thresholds), targets.total)
        return ErrorRates(thresholds, miss, ratio(others.total - others.below(thresholds), others.total))

    def confusion(self, thresholds: Floats) -> Confusion:
        """(thresholds, 2, 2): the others, then the targets; passed, then detected."""
        weight, square, heaviest = np.stack([self.others.split(thresholds), self.targets.split(thresholds)], axis=2)
        heaviest = heaviest.max(axis=1, keepdims=True)
        return Confusion(weight, square, np.where(heaviest > 0, heaviest, heaviest.max(initial=0) or 1))

    def curve(self, points: int | None = None) -> ErrorRates:
        """The ROC or DET at every distinct score or, for drawing, at about `points` that crowd towards the ends."""
        sides = [side.scores for side in (self.targets, self.others) if len(side.scores)]
        if points is not None:
            ranks = [np.geomspace(1, (len(scores) + 1) / 2, points // 4).astype(int) for scores in sides]
            sides = [scores[np.append(rank - 1, -rank)] for scores, rank in zip(sides, ranks, strict=True)]
        return self.at(np.unique(np.concatenate([*sides, [np.inf]])))

    @cached_property
    def hull(self) -> ErrorRates:
        """The corners of the ROC's convex hull, from detecting all to detecting none. Between two lies one bin of the
        isotonic fit of the labels to the scores."""
        from scipy.optimize import isotonic_regression

        if not self.has_both:
            return ErrorRates(*np.full((3, 2), np.nan))
        targets, others = self.targets, self.others
        # A corner can lie only just below a target that comes next after one of the others.
        passed = np.searchsorted(others.scores, targets.scores)
        missed = np.flatnonzero(np.diff(passed, prepend=0))
        passed = passed[missed]
        target_edges, other_edges = (
            side.weight_of_first(np.concatenate([[0], counts, [len(side.scores)]]))
            for side, counts in ((targets, missed), (others, passed))
        )
        hits, sizes = np.diff(target_edges), np.diff(target_edges) + np.diff(other_edges)
        sizes = np.maximum(sizes, np.finfo(float).tiny)  # a slight weight can vanish in a running sum
        corners = isotonic_regression(hits / sizes, weights=sizes).blocks
        above, beneath = targets.scores[missed[corners[1:-1] - 1]], others.scores[passed[corners[1:-1] - 1] - 1]
        middle = np.nan_to_num(above) / 2 + np.nan_to_num(beneath) / 2
        between = np.where(np.isfinite(above) & np.isfinite(beneath) & (middle > beneath), middle, above)
        return ErrorRates(
            np.concatenate([[-np.inf], between, [np.inf]]),
            target_edges[corners] / targets.total,
            1 - other_edges[corners] / others.total,
        )
