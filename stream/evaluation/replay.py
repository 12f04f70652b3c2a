"""Two runs of one recording, side by side."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from beltwise.detectors.arrays import Ints, Values
from beltwise.detectors.decisions.rule import Rule
from beltwise.stream.evaluation.items import Decided
from beltwise.stream.evaluation.recording import Run
from beltwise.stream.evaluation.rerun import Rerun


class Comparison(NamedTuple):
    changes: dict[str, Values]
    """A table of the items whose action differs. An item that only one run found has no action in the other."""
    figures: dict[str, Any]


def compare(before: Run | Rerun, after: Run | Rerun) -> Comparison:
    """Both runs are charged by the new policy's losses, unless it lacks an old action or the items are cut anew."""
    old, new = before.decided, after.decided
    same_cuts = all(np.array_equal(a, b) for a, b in zip(old[:4], new[:4], strict=True))
    alike = same_cuts and set(before.rule.costs[before.rule.classes[0]]) <= set(after.rule.actions)
    rules = after.rule if alike else before.rule, after.rule
    partner = np.arange(len(old.item)) if same_cuts else _partners(old, new)
    added = np.setdiff1d(np.arange(len(new.item)), partner)
    pairs = np.append(np.arange(len(partner)), np.full(len(added), -1)), np.append(partner, added)
    actions = [_picked(run.action, rows) for run, rows in zip((old, new), pairs, strict=True)]
    differs = actions[0] != actions[1]
    old_rows, new_rows = (rows[differs] for rows in pairs)

    def either(old_column: Values, new_column: Values) -> Values:
        return np.concatenate([old_column[old_rows[old_rows >= 0]], new_column[new_rows[old_rows < 0]]])

    labels, was, now = either(before.labels, after.labels), actions[0][differs], actions[1][differs]
    changes = {name: either(getattr(old, name), getattr(new, name)) for name in ("source", "item", "first", "last")}
    changes |= {"label": labels, "before": was, "after": now}
    changes["cost_change"] = _costs(rules[1], labels, now) - _costs(rules[0], labels, was)
    costs = [_total(run, rule, same_cuts) for run, rule in zip((before, after), rules, strict=True)]
    moves = Counter(zip(was, now, strict=True)).most_common()
    figures = {
        "items_before": len(old.item),
        "items_after": len(new.item),
        "changed": len(labels),
        "moves": [{"before": first, "after": second, "items": count} for (first, second), count in moves],
        "cost_before": costs[0],
        "cost_after": costs[1],
        "cost_change": costs[1] - costs[0],
        "uncharged_labels": sorted(set(after.labels) - {None, *after.rule.costs}),
        "charged_by": "the new policy" if alike else "each run's own policy",
    }
    return Comparison(changes, figures)


def _picked(names: Values, rows: Ints) -> Values:
    return np.concatenate([names, np.array([None])])[rows]


def _partners(old: Decided, new: Decided) -> Ints:
    """For each old item, the new one that holds its middle frame, or -1. No new item is taken twice."""
    partner = np.full(len(old.item), -1)
    for source in set(old.source) & set(new.source):
        own, rivals = np.flatnonzero(old.source == source), np.flatnonzero(new.source == source)
        middle = (old.first[own] + old.last[own]) // 2
        nearest = rivals[np.minimum(np.searchsorted(new.last[rivals], middle), len(rivals) - 1)]
        overlaps = (new.first[nearest] <= old.last[own]) & (new.last[nearest] >= old.first[own])
        taken, firsts = np.unique(nearest[overlaps], return_index=True)
        partner[own[overlaps][firsts]] = taken
    return partner


def _costs(rule: Rule, labels: Values, actions: Values) -> Values:
    """NaN without an action, or without a label that has costs."""
    pairs = list(zip(labels, actions, strict=True))
    cost = {pair: rule.cost_of(*pair) if pair[0] in rule.costs and pair[1] else np.nan for pair in set(pairs)}
    return np.array([cost[pair] for pair in pairs], float)


def _total(run: Run | Rerun, rule: Rule, same_cuts: bool) -> float:
    costs = _costs(rule, run.labels, run.decided.action)
    if np.isnan(costs).all():
        return np.nan
    return float(np.nansum(costs) if same_cuts else run.cost_by_event())
