"""Two runs of one recording, side by side."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from beltwise.detectors.arrays import Ints, Values
from beltwise.detectors.decisions.rule import Rule
from beltwise.stream.evaluation.items import Decided
from beltwise.stream.evaluation.playback import Labelled, by_source
from beltwise.stream.pipeline.layout import MAIN

Changes: TypeAlias = dict[str, list[Any]]
"""A table of the items whose action differs. An item that only one run found has no action in the other."""
CHANGE_COLUMNS = ("source", "item", "first", "last", "context", "label", "before", "after")
_Outcome: TypeAlias = tuple[str, str | None, str]
"""A context, a label and an action."""


@dataclass
class Difference:
    """What two runs of one recording came to. Each pair is of the old run and the new."""

    outcomes: tuple[Counter[_Outcome], Counter[_Outcome]] = field(default_factory=lambda: (Counter(), Counter()))
    moves: Counter[tuple[str | None, str | None]] = field(default_factory=Counter)
    same_cuts: bool = True
    keeps_actions: bool = True
    """Whether the new policy has a loss for every old action."""
    same_contexts: bool = True
    """False if costs are by true item, and only one run tells the contexts apart that have their own losses."""
    prices: tuple[dict[_Outcome, float], ...] = ()
    """Under each policy, of the outcomes that it has costs for."""
    uncharged: frozenset[str] = frozenset()
    drops_priors: bool = False

    def changes(self, pieces: Iterable[tuple[int, Labelled]]) -> Iterator[Changes]:
        """Takes pieces of the old run, 0, and of the new, 1. They wait only until the other run has caught up."""
        waiting: list[Labelled | None] = [None, None]
        for run, piece in pieces:
            earlier = waiting[run]
            waiting[run] = Labelled.joined([earlier, piece]) if earlier and len(earlier.labels) else piece
            old, new = waiting
            if old and new:
                done = self._settled(old.decided, new.decided)
                yield self._compared(old.take(done[0]), new.take(done[1]))
                waiting = [_without(old, done[0]), _without(new, done[1])]
        old, new = waiting
        assert old is not None
        assert new is not None
        yield self._compared(old, new)

    def price(self, old: Mapping[str, Rule], new: Mapping[str, Rule]) -> None:
        """Once the runs are over. The rules are by context, and the main one stands in for any that has none."""
        self.prices = {}, {}
        for outcome in {*self.outcomes[0], *self.outcomes[1]}:
            context, label, action = outcome
            was, now = rules = old.get(context, old[MAIN]), new.get(context, new[MAIN])
            for prices, rule in zip(self.prices, rules, strict=True):
                if label is not None and label in rule.costs:
                    prices[outcome] = rule.cost_of(label, action)
            self.keeps_actions &= set(was.costs[was.classes[0]]) <= set(now.actions)
            self.uncharged |= {label} if label and label not in now.costs else set()
            self.drops_priors |= was.policy.states_priors and not now.policy.states_priors

    def _settled(self, old: Decided, new: Decided) -> tuple[Ints, Ints]:
        """The rows of each whose partners cannot be among later items."""
        common = min(len(old.item), len(new.item))
        if all(np.array_equal(a[:common], b[:common]) for a, b in zip(old[:4], new[:4], strict=True)):
            return np.arange(common), np.arange(common)
        self.same_cuts = False
        done, rivals = np.zeros((2, max(len(old.item), len(new.item))), bool), by_source(new)
        for source, own in by_source(old).items():
            if source in rivals:
                runs = (old, own), (new, rivals[source])
                border = _clean_border([(run.first[rows], run.last[rows]) for run, rows in runs])
                for marks, (run, rows) in zip(done, runs, strict=True):
                    marks[rows] = run.last[rows] <= border
        return np.flatnonzero(done[0]), np.flatnonzero(done[1])

    def _compared(self, before: Labelled, after: Labelled) -> Changes:
        old, new = before.decided, after.decided
        same_cuts = all(np.array_equal(a, b) for a, b in zip(old[:4], new[:4], strict=True))
        self.same_cuts &= same_cuts
        partner = np.arange(len(old.item)) if same_cuts else _partners(old, new)
        # Where only one run tells contexts apart, both its item and the other's are of the context that it names.
        paired, contexts = np.flatnonzero(partner >= 0), (old.context.copy(), new.context.copy())
        named = new.context[partner[paired]]
        contexts[0][paired] = contexts[1][partner[paired]] = np.where(named == MAIN, old.context[paired], named)
        for outcomes, context, run in zip(self.outcomes, contexts, (before, after), strict=True):
            outcomes.update(zip(context.tolist(), run.labels.tolist(), run.decided.action.tolist(), strict=True))
        added = np.flatnonzero(np.bincount(partner + 1, minlength=len(new.item) + 1)[1:] == 0)
        pairs = np.append(np.arange(len(partner)), np.full(len(added), -1)), np.append(partner, added)
        actions = [_picked(run.action, rows) for run, rows in zip((old, new), pairs, strict=True)]
        differs = actions[0] != actions[1]
        old_rows, new_rows = (rows[differs] for rows in pairs)
        columns = [
            np.concatenate([a[old_rows[old_rows >= 0]], b[new_rows[old_rows < 0]]])
            for a, b in zip((*old[:4], contexts[0], before.labels), (*new[:4], contexts[1], after.labels), strict=True)
        ]
        columns += [each[differs] for each in actions]
        changes = {name: column.tolist() for name, column in zip(CHANGE_COLUMNS, columns, strict=True)}
        self.moves.update(zip(changes["before"], changes["after"], strict=True))
        return changes


class Comparison:
    """Of some recordings together.

    Attributes:
        shares_losses: Both runs are charged by the new policy, unless it lacks an old action or the items are cut anew.
    """

    def __init__(self, differences: Sequence[Difference]) -> None:
        self._differences = differences
        self.same_cuts = all(each.same_cuts for each in differences)
        self._has_contexts = any(context for each in differences for run in each.outcomes for context, *_ in run)
        self.shares_losses = self.same_cuts and all(each.keeps_actions and each.same_contexts for each in differences)

    def charged(self, difference: Difference, changes: Changes) -> dict[str, Values]:
        """With the change in cost of each: NaN without an action, or without a label that has costs."""
        items = changes["context"], changes["label"]
        was, now = (
            np.array([prices.get(outcome, np.nan) for outcome in zip(*items, changes[run], strict=True)])
            for prices, run in zip(self._prices(difference), ("before", "after"), strict=True)
        )
        shown = [name for name in changes if name != "context" or self._has_contexts]
        kinds = {name: np.int64 if name in ("item", "first", "last") else object for name in shown}
        return {name: np.array(changes[name], kind) for name, kind in kinds.items()} | {"cost_change": now - was}

    def cost(self, run: int, without: Collection[str] = ()) -> float:
        """Of the items that it found, but for those of some contexts. NaN if none has a label with costs."""
        costs = [
            count * prices[outcome]
            for each in self._differences
            for prices in [self._prices(each)[run]]
            for outcome, count in each.outcomes[run].items()
            if outcome in prices and outcome[0] not in without
        ]
        return float(sum(costs)) if costs else np.nan

    def figures(self, before: float, after: float) -> dict[str, Any]:
        """`before` and `after` are the runs' costs."""
        differences = self._differences
        moves = sum((each.moves for each in differences), Counter[tuple[str | None, str | None]]())
        return {
            "items_before": sum(each.outcomes[0].total() for each in differences),
            "items_after": sum(each.outcomes[1].total() for each in differences),
            "changed": moves.total(),
            "moves": [{"before": was, "after": now, "items": count} for (was, now), count in moves.most_common()],
            "cost_before": before,
            "cost_after": after,
            "cost_change": after - before,
            "uncharged_labels": sorted({label for each in differences for label in each.uncharged}),
            "drops_priors": any(each.drops_priors for each in differences),
            "charged_by": "the new policy" if self.shares_losses else "each run's own policy",
        }

    def _prices(self, difference: Difference) -> tuple[dict[_Outcome, float], dict[_Outcome, float]]:
        return difference.prices[1 if self.shares_losses else 0], difference.prices[1]


def _without(piece: Labelled, rows: Ints) -> Labelled:
    return piece.take(np.delete(np.arange(len(piece.labels)), rows))


def _picked(names: Values, rows: Ints) -> Values:
    return np.concatenate([names, np.array([None])])[rows]


def _clean_border(runs: Sequence[tuple[Ints, Ints]]) -> int:
    """The latest frame that both runs have passed and that no item reaches across, from their firsts and lasts."""
    borders = np.concatenate([last for _, last in runs])
    for first, last in runs:
        following = np.append(first, np.iinfo(np.int64).max)[np.searchsorted(last, borders, "right")]
        borders = borders[(borders <= last[-1]) & (following > borders)]
    return int(borders.max(initial=-1))


def _partners(old: Decided, new: Decided) -> Ints:
    """For each old item, the new one that overlaps it at its middle or next to that, or -1. None is taken twice."""
    partner, all_rivals = np.full(len(old.item), -1), by_source(new)
    for source, own in by_source(old).items():
        if (rivals := all_rivals.get(source)) is None:
            continue
        at = np.minimum(np.searchsorted(new.last[rivals], (old.first[own] + old.last[own]) // 2), len(rivals) - 1)
        nearest = rivals[np.maximum(at - (new.first[rivals[at]] > old.last[own]), 0)]
        overlaps = (new.first[nearest] <= old.last[own]) & (new.last[nearest] >= old.first[own])
        taken, firsts = np.unique(nearest[overlaps], return_index=True)
        partner[own[overlaps][firsts]] = taken
    return partner
