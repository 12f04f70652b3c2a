"""Fitting on more items than memory holds. A pass sends one query to every part, and merges the results."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.model import Model
from beltwise.detectors.parts.discrete import Discrete
from beltwise.detectors.parts.member import Member
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.data.screening import ReadingRanges
from beltwise.detectors.training.estimation.em import ClassFrames, Convergence, Effort, Expectation, expect, iterate
from beltwise.detectors.training.estimation.filling import completed, split_transformed
from beltwise.detectors.training.estimation.projecting import CrossFitted


class PassResult(NamedTuple):
    expectation: Expectation | None
    level_counts: Floats

    def merge(self, other: "PassResult") -> None:
        """In place."""
        if self.expectation and other.expectation:
            self.expectation.merge(other.expectation)
        np.add(self.level_counts, other.level_counts, out=self.level_counts)


@dataclass(frozen=True, eq=False)
class Query:
    """EM's first step for a `member`, or the counts of some `levels`."""

    blank: Model
    """It has the classes, the transform and what is scored of an item."""
    discrete: Ints
    active: Bools
    member: Member | None = None
    filler: Member | None = None
    """It fills the gaps. Without it, EM allows for them."""
    levels: Discrete | None = None
    ranges: ReadingRanges | None = None
    """A cell beyond them counts as missing."""
    projecting: CrossFitted | None = None

    def answer(self, examples: Examples) -> PassResult:
        if self.ranges:
            examples = replace(examples, rows=self.ranges.blanked(examples.rows))
        examples = examples.described(self.blank.item_features, self.discrete)
        if self.projecting:
            examples = self.projecting.projected(examples)
        transform = self.blank.transform
        counts = examples.count(self.levels) if self.levels else np.empty(0)
        if self.member is None:
            return PassResult(None, counts)
        if self.filler:
            frames = split_transformed(replace(examples, rows=completed(transform, examples.rows, self.filler)))
        else:
            frames = ClassFrames.split(examples, transform)
        return PassResult(expect(frames, self.member, self.active), counts)


class AllItems(Protocol):
    """All the items to train on, wherever they lie."""

    @property
    def items(self) -> Mapping[str, int]:
        """How many each class has."""

    def ask(self, query: Query) -> PassResult:
        """The answers of all its parts, merged in an order that never varies."""


class OutOfCoreEM:
    def __init__(
        self,
        all_items: AllItems,
        blank: Model,
        discrete: Ints,
        ranges: ReadingRanges | None = None,
        projecting: CrossFitted | None = None,
    ) -> None:
        self._all_items = all_items
        self._passes = 0
        self._query = Query(blank, discrete, np.ones(len(blank.labels), bool), ranges=ranges, projecting=projecting)

    def refine(self, member: Member, effort: Effort, filler: Member | None = None) -> tuple[Member, Convergence]:
        """After the first pass, the statistics hold each item once, and nothing of the sample."""

        def first_step(member: Member, active: Bools) -> Expectation:
            found = self._ask(replace(self._query, member=member, active=active, filler=filler)).expectation
            assert found is not None
            return found

        return iterate(member, first_step, self._query.active, effort)

    def count(self, levels: Discrete) -> Floats:
        return self._ask(replace(self._query, levels=levels)).level_counts

    def describe(self, sampled: int) -> list[str]:
        return [
            f"On a sample of {sampled:,} items: the transform, the choice and calibration of the members, the limit "
            "of novelty and the costs.",
            f"On all {sum(self._all_items.items.values()):,} items: the class shares and the members' statistics, "
            f"in {self._passes} {'pass' if self._passes == 1 else 'passes'} after the count.",
        ]

    def _ask(self, query: Query) -> PassResult:
        self._passes += 1
        return self._all_items.ask(query)
