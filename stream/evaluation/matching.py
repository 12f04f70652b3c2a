"""Matching decisions with true items by their frames. A segmenter can miss, merge and split them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import starmap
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


class MatchGroup(NamedTuple):
    """Some true items and decisions of one source, which overlap no others."""

    source: str
    truths: Sequence[TrueItem]
    decisions: Decided
    ends: Ints
    """The last frame of each decision's item, which is later than its `last` if it was decided early."""


class Match:
    """How the true items and the decisions of some stretches overlap.

    The stretches are laid end to end on one axis of frames, since matching each alone is slow with many sources.

    Attributes:
        true, found, decided_at: On that axis.
        cover: For each true item, the decision that covers most of it, or -1.
        owner: For each decision, the true item that it overlaps most, or -1.
        owned: For each true item, how many decisions it owns.
    """

    def __init__(self, context: str, stretches: Sequence[MatchGroup]) -> None:
        sources, truths_of, decisions_of, ends_of = zip(*stretches, strict=True)
        truths = [truth for each in truths_of for truth in each]
        self.context = context
        self.decisions = Decided.joined(decisions_of)
        self.labels = np.array([each.label for each in truths], object)
        self._sources = np.array(sources, object)
        self._stretch_of_truth = np.arange(len(stretches)).repeat(list(map(len, truths_of)))
        self._stretch_of_decision = np.arange(len(stretches)).repeat(list(map(len, ends_of)))
        offsets = np.array(list(_offsets(stretches)))
        self.true = Extents(*(frames + offsets[self._stretch_of_truth] for frames in Extents.of(truths)))
        shift = offsets[self._stretch_of_decision]
        self.found = Extents(self.decisions.first + shift, np.concatenate(ends_of) + shift)
        self.decided_at = self.decisions.last + shift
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
        is_spare = np.append(self.cover, -1)[self.owner] != np.arange(len(self.owner))
        spare = self.decisions[is_spare]
        spare.label[:], spare.fate[:] = None, Fate.SPARE
        missed = Decided.filled(
            covered.classes,
            np.zeros((len(is_covered) - len(covered), len(covered.classes))),
            source=self._sources[self._stretch_of_truth[~is_covered]],
            context=self.context,
            action=rule.actions[rule.routine],
            label=self.labels[~is_covered],
            fate=Fate.MISSED,
        )
        stretches = (
            self._stretch_of_truth[is_covered],
            self._stretch_of_decision[is_spare],
            self._stretch_of_truth[~is_covered],
        )
        return Decided.joined([covered, spare, missed])[np.concatenate(stretches).argsort(kind="stable")]


def _offsets(stretches: Sequence[MatchGroup]) -> Iterator[int]:
    """What to add to the frame numbers of each, so that it begins where the one before it ended."""
    used = 0
    for _, truths, decisions, ends in stretches:
        borders = [*decisions.first[:1], *ends[-1:], *([truths[0].first, truths[-1].last] if truths else [])]
        yield used - min(borders, default=0)
        used += max(borders, default=0) - min(borders, default=0) + 1


class Matcher:
    """Takes a recording's decisions piece by piece, and gives each match once nothing later can change it."""

    def __init__(self, truth: TrueItems) -> None:
        self._truths = truth.items
        self._waiting: dict[tuple[str, str], Decided] = {}
        self._ends: dict[tuple[str | None, int], int] = {}

    def note_end(self, event: Event) -> None:
        if event.event == "ended":
            self._ends[event.source, event.detail["item"]] = event.detail["last"]

    def add(self, piece: Decided) -> Iterator[Match]:
        for context, rows in rows_by(piece.context).items():
            sources = rows_by(piece.source[rows])
            yield Match(context, [self._settled(context, source, piece[rows[own]]) for source, own in sources.items()])

    def finish(self, classes: Sequence[str]) -> Iterator[Match]:
        none, stretches = Decided.of([], classes), defaultdict(list)
        for (context, source), truths in self._truths.items():
            decisions = self._waiting.get((context, source), none)
            stretches[context].append(MatchGroup(source, truths, decisions, self._ends_of(source, decisions)))
        return starmap(Match, stretches.items())

    def _settled(self, context: str, source: str, fresh: Decided) -> MatchGroup:
        key = context, source
        decisions = Decided.joined([self._waiting[key], fresh]) if key in self._waiting else fresh
        truths = self._truths.setdefault(key, [])
        true, found = Extents.of(truths), Extents(decisions.first, self._ends_of(source, decisions))
        border = clean_border([true, found], min([*true.first[-1:], found.first[-1]]))  # the last of each may yet grow
        known, made = (int(each.last.searchsorted(border, "right")) for each in (true, found))
        stretch = MatchGroup(source, truths[:known], decisions[:made], found.last[:made])
        del truths[:known]
        self._waiting[key] = decisions[np.arange(made, len(decisions))]  # a slice would keep all in memory
        for item in stretch.decisions.item.tolist() if self._ends else ():
            self._ends.pop((source, item), None)
        return stretch

    def _ends_of(self, source: str, decisions: Decided) -> Ints:
        rows = zip(decisions.item.tolist(), decisions.last.tolist(), strict=True)
        return np.array([self._ends.get((source, item), last) for item, last in rows], np.int64)
