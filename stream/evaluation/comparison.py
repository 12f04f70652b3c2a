"""Two runs of one recording, side by side."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import starmap
from typing import Any, TypeAlias

import numpy as np

from beltwise.detectors.arrays import Bools, Ints, Values
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.metrics.costs import total_cost
from beltwise.stream.evaluation.decided import Decided, rows_by
from beltwise.stream.evaluation.matching import Extents, clean_border
from beltwise.stream.pipeline.layout import MAIN

Changes: TypeAlias = dict[str, list[Any]]
"""A table of the items whose action differs. An item that only one run found has no action in the other."""
CHANGE_COLUMNS = ("source", "item", "first", "last", "context", "label", "before", "after")
_CUT = ("source", "item", "first", "last")
OLD, NEW = RUNS = 0, 1


@dataclass
class Difference:
    """What two runs of one recording came to. Each pair is of the old run and the new."""

    counts: tuple[Counter[Any], Counter[Any]] = field(default_factory=lambda: (Counter(), Counter()))
    """Of the items, by context, label and action."""
    moves: Counter[tuple[str | None, str | None]] = field(default_factory=Counter)
    rules: Sequence[Mapping[str, Rule]] = ()
    """By context, once the runs are over."""
    same_cuts: bool = True
    same_contexts: bool = True
    """False if costs are by true item, and only one run tells the contexts apart that have their own losses."""

    def rule(self, run: int, context: str) -> Rule:
        return self.rules[run].get(context, self.rules[run][MAIN])

    def changes(self, pieces: Iterable[tuple[int, Decided]]) -> Iterator[Changes]:
        """Takes pieces of either run. They wait only until the other run has caught up."""
        waiting: dict[int, Decided] = {}
        for run, piece in pieces:
            waiting[run] = Decided.joined([waiting[run], piece]) if len(waiting.get(run, ())) else piece
            if len(waiting) == len(RUNS):
                done = self._settled(waiting[OLD], waiting[NEW])
                yield self._compared(*(waiting[run][done[run]] for run in RUNS))
                waiting = {run: waiting[run][~done[run]] for run in RUNS}
        yield self._compared(waiting[OLD], waiting[NEW])

    def _settled(self, old: Decided, new: Decided) -> list[Bools]:
        """The rows of each whose partners cannot be among later items."""
        common = min(len(old), len(new))
        if _cut_alike(old[:common], new[:common]):
            return [np.arange(len(run)) < common for run in (old, new)]
        self.same_cuts = False
        done = [np.zeros(len(run), bool) for run in (old, new)]
        for both in _shared_sources(old, new):
            extents = [Extents(run.first[rows], run.last[rows]) for run, rows in zip((old, new), both, strict=True)]
            border = clean_border(extents, min(each.last[-1] for each in extents) + 1)
            for run in RUNS:
                done[run][both[run]] = extents[run].last <= border
        return done

    def _compared(self, old: Decided, new: Decided) -> Changes:
        same_cuts = _cut_alike(old, new)
        self.same_cuts &= same_cuts
        partner = np.arange(len(old)) if same_cuts else _partners(old, new)
        paired = np.flatnonzero(partner >= 0)
        # Where only one run tells contexts apart, both its item and the other's are of the context that it names.
        named = new.context[partner[paired]]
        old.context[paired] = new.context[partner[paired]] = np.where(named == MAIN, old.context[paired], named)
        for counts, run in zip(self.counts, (old, new), strict=True):
            counts.update(zip(run.context.tolist(), run.label.tolist(), run.action.tolist(), strict=True))
        after = np.concatenate([new.action, np.array([None])])[partner]
        differs = old.action != after
        changed = old[differs]
        added = new[np.bincount(partner[paired], minlength=len(new)) == 0]
        changes = {
            name: getattr(changed, name).tolist() + getattr(added, name).tolist()
            for name in (*_CUT, "context", "label")
        }
        changes["before"] = changed.action.tolist() + [None] * len(added)
        changes["after"] = after[differs].tolist() + added.action.tolist()
        self.moves.update(zip(changes["before"], changes["after"], strict=True))
        return changes


class Comparison:
    """Of some recordings together.

    Attributes:
        shares_losses: Both runs are charged by the new policy, unless it lacks an old action or the items are cut anew.
    """

    def __init__(self, differences: Sequence[Difference]) -> None:
        self._differences = differences
        met = [(each, context, label) for each in differences for run in each.counts for context, label, _ in run]
        rules = {(each.rule(OLD, context), each.rule(NEW, context)) for each, context, _ in met}
        keeps_actions = all(set(old.costs[old.classes[0]]) <= set(new.actions) for old, new in rules)
        self.same_cuts = all(each.same_cuts for each in differences)
        self.shares_losses = self.same_cuts and keeps_actions and all(each.same_contexts for each in differences)
        self._has_contexts = any(context for _, context, _ in met)
        self._drops_priors = any(old.policy.states_priors and not new.policy.states_priors for old, new in rules)
        self._uncharged = {
            label for each, context, label in met if label and label not in each.rule(NEW, context).costs
        }

    def charged(self, difference: Difference, changes: Changes) -> dict[str, Values]:
        """With the change in cost of each: NaN without an action, or without a label that has costs."""

        def cost_change(context: str, label: str, before: str | None, after: str | None) -> float:
            old, new = (self._charging(difference, run, context) for run in RUNS)
            if before is None or after is None or label not in old.costs or label not in new.costs:
                return np.nan
            return new.cost_of(label, after) - old.cost_of(label, before)

        costs = map(cache(cost_change), *(changes[name] for name in ("context", "label", "before", "after")))
        shown = [name for name in changes if name != "context" or self._has_contexts]
        kinds = {name: np.int64 if name in ("item", "first", "last") else object for name in shown}
        table = {name: np.array(changes[name], kind) for name, kind in kinds.items()}
        return table | {"cost_change": np.fromiter(costs, float)}

    def cost(self, run: int, without: Collection[str] = ()) -> float:
        """Of the items that it found, but for those of some contexts. NaN if none has a label with costs."""
        confusions: dict[Rule, Counter[tuple[str, str]]] = defaultdict(Counter)
        for each in self._differences:
            for (context, label, action), count in each.counts[run].items():
                if context not in without and label in (rule := self._charging(each, run, context)).costs:
                    confusions[rule][label, action] += count
        return sum(starmap(total_cost, confusions.items())) if confusions else np.nan

    def figures(self, before: float, after: float) -> dict[str, Any]:
        """`before` and `after` are the runs' costs."""
        moves = sum((each.moves for each in self._differences), Counter[tuple[str | None, str | None]]())
        return {
            "items_before": sum(each.counts[OLD].total() for each in self._differences),
            "items_after": sum(each.counts[NEW].total() for each in self._differences),
            "changed": moves.total(),
            "moves": [{"before": was, "after": now, "items": count} for (was, now), count in moves.most_common()],
            "cost_before": before,
            "cost_after": after,
            "cost_change": after - before,
            "uncharged_labels": sorted(self._uncharged),
            "drops_priors": self._drops_priors,
            "charged_by": "the new policy" if self.shares_losses else "each run's own policy",
        }

    def _charging(self, difference: Difference, run: int, context: str) -> Rule:
        return difference.rule(NEW if self.shares_losses else run, context)


def _cut_alike(old: Decided, new: Decided) -> bool:
    return all(np.array_equal(getattr(old, name), getattr(new, name)) for name in _CUT)


def _shared_sources(old: Decided, new: Decided) -> list[tuple[Ints, Ints]]:
    """For each source that both runs have items of, its rows in each."""
    in_new = rows_by(new.source)
    return [(rows, in_new[source]) for source, rows in rows_by(old.source).items() if source in in_new]


def _partners(old: Decided, new: Decided) -> Ints:
    """For each old item, the new one that overlaps it at its middle or next to that, or -1. None is taken twice."""
    partner = np.full(len(old), -1)
    for own, rivals in _shared_sources(old, new):
        at = np.minimum(np.searchsorted(new.last[rivals], (old.first[own] + old.last[own]) // 2), len(rivals) - 1)
        nearest = rivals[np.maximum(at - (new.first[rivals[at]] > old.last[own]), 0)]
        overlaps = (new.first[nearest] <= old.last[own]) & (new.last[nearest] >= old.first[own])
        taken, firsts = np.unique(nearest[overlaps], return_index=True)
        partner[own[overlaps][firsts]] = taken
    return partner
