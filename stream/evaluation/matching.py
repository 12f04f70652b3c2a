"""Matching decisions with true items by their frames. A segmenter can miss, merge and split them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Ints
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.parts.items import spans
from beltwise.stream.datasets.truth import TrueItem, TrueItems
from beltwise.stream.evaluation.decided import Decided, Fate, rows_by
from beltwise.stream.outputs import Event


class Extents(NamedTuple):
    """The first and the last frames of some items of one source, in order."""

    first: Ints
    last: Ints

    @classmethod
    def of(cls, items: Sequence[TrueItem]) -> "Extents":
        return cls(
            np.array([each.first for each in items], np.int64), np.array([each.last for each in items], np.int64)
        )

    @property
    def frames(self) -> int:
        return int((self.last - self.first + 1).sum())

    def overlaps(self, others: "Extents") -> tuple[Ints, int]:
        """For each item the other that it overlaps most, or -1; and how many frames the two lists share."""
        starts = others.last.searchsorted(self.first)
        counts = others.first.searchsorted(self.last, side="right") - starts
        # One entry for each pair that overlaps.
        other, bounds = spans(starts, counts)
        own = np.repeat(np.arange(len(counts)), counts)
        shared = np.minimum(self.last[own], others.last[other]) - np.maximum(self.first[own], others.first[other]) + 1
        best = np.full(len(counts), -1)
        best[counts > 0] = other[np.lexsort([-shared, own])[bounds[:-1][counts > 0]]]
        return best, int(shared.sum())


def clean_border(lists: Sequence[Extents], before: int) -> int:
    """The latest frame before that one at which an item ends, and across which none reaches; or -1."""
    borders = np.concatenate([each.last for each in lists])
    borders = borders[borders < before]
    for first, last in lists:
        following = np.append(first, before)[last.searchsorted(borders, "right")]
        borders = borders[following > borders]
    return int(borders.max(initial=-1))


class Match:
    """Some true items and decisions of one source, which overlap no others.

    Args:
        ends: The last frame of each decision's item, which is later than its `last` if it was decided early.

    Attributes:
        cover: For each true item, the decision that covers most of it, or -1.
        owner: For each decision, the true item that it overlaps most, or -1.
        owned: For each true item, how many decisions it owns.
    """

    def __init__(self, context: str, source: str, truths: Sequence[TrueItem], decisions: Decided, ends: Ints) -> None:
        self.context, self.source = context, source
        self.decisions = decisions
        self.labels = np.array([each.label for each in truths], object)
        self.true = Extents.of(truths)
        self.found = Extents(decisions.first, ends)
        self.cover = self.true.overlaps(self.found)[0]
        self.owner = self.found.overlaps(self.true)[0]
        self.owned = np.bincount(self.owner[self.owner >= 0], minlength=len(truths))

    def by_true_item(self, rule: Rule) -> Decided:
        """A row for each true item, with the decision that covers most of it. One that nothing covers passes by.

        Then there is a row for each spare decision: one with no item, or only one that another covers better.
        """
        is_covered = self.cover >= 0
        fate = np.where(self.owned[is_covered] > 0, Fate.FOUND, Fate.MERGED).astype(np.uint8)
        covered = replace(self.decisions[self.cover[is_covered]], label=self.labels[is_covered], fate=fate)
        spare = self.decisions[np.append(self.cover, -1)[self.owner] != np.arange(len(self.owner))]
        spare.label[:], spare.fate[:] = None, Fate.SPARE
        missed = Decided.filled(
            covered.classes,
            np.zeros((len(is_covered) - len(covered), len(covered.classes))),
            source=self.source,
            context=self.context,
            action=rule.actions[rule.routine],
            label=self.labels[~is_covered],
            fate=Fate.MISSED,
        )
        return Decided.joined([covered, spare, missed])


class Matcher:
    """Takes a recording's decisions piece by piece, and gives each match once nothing later can change it."""

    def __init__(self, truth: TrueItems) -> None:
        self._truths = truth.items
        self._waiting: dict[tuple[str, str], Decided] = {}
        self._ends: dict[tuple[str | None, int], int] = {}

    def note_end(self, event: Event) -> None:
        if event.event == "ended":
            self._ends[event.source, event.detail["item"]] = event.detail["last"]

    def add(self, piece: Decided) -> list[Match]:
        matches = []
        for context, rows in rows_by(piece.context).items():
            for source, own in rows_by(piece.source[rows]).items():
                key, fresh = (context, source), piece[rows[own]]
                decisions = Decided.joined([self._waiting.get(key, fresh[:0]), fresh])
                truths = self._truths.setdefault(key, [])
                true, found = Extents.of(truths), Extents(decisions.first, self._ends_of(source, decisions))
                # The last of each list may yet grow.
                border = clean_border([true, found], min([*true.first[-1:], found.first[-1]]))
                known, made = (int(each.last.searchsorted(border, "right")) for each in (true, found))
                if known or made:
                    matches.append(Match(*key, truths[:known], decisions[:made], found.last[:made]))
                del truths[:known]
                self._waiting[key] = decisions[np.arange(made, len(decisions))]  # a slice would keep all in memory
                for item in decisions.item[:made].tolist() if self._ends else ():
                    self._ends.pop((source, item), None)
        return matches

    def finish(self, classes: Sequence[str]) -> list[Match]:
        none, matches = Decided.of([], classes), []
        for (context, source), truths in self._truths.items():
            decisions = self._waiting.get((context, source), none)
            matches.append(Match(context, source, truths, decisions, self._ends_of(source, decisions)))
        return matches

    def _ends_of(self, source: str, decisions: Decided) -> Ints:
        rows = zip(decisions.item.tolist(), decisions.last.tolist(), strict=True)
        return np.array([self._ends.get((source, item), last) for item, last in rows], np.int64)
