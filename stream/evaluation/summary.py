"""What `evaluate` finds."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.metrics.confusion import Estimate
from beltwise.detectors.metrics.detection import Stakes, measures
from beltwise.stream.evaluation.decided import places
from beltwise.stream.evaluation.figures import Summary, context_title
from beltwise.stream.evaluation.scored import Scored
from beltwise.stream.evaluation.two_class import TwoClassReduction
from beltwise.stream.pipeline.layout import MAIN


def of_decisions(scored: Scored, rule: Rule, target: str | None = None) -> Summary:
    """Costs are at the policy's priors if it states any, and otherwise at the items' own mix."""
    classes, known = len(rule.classes), scored.truth >= 0
    taken = places(scored.rows.action, rule.actions)
    confusion = scored.confusion(taken, len(rule.actions))
    totals = confusion.weight.sum(axis=1)
    stated = rule.policy.states_priors
    reduction = TwoClassReduction(rule, target, None if stated else totals / (totals.sum() or 1))
    guesses = scored.confusion(rule.decide(scored.evidence).likeliest, classes)
    ratios, two_way = reduction.ratios(scored), reduction.two_way
    trials = reduction.tuner(scored, ratios, with_flags=False).trials
    notes = [*scored.all_notes, *filter(None, [rule.caution])]
    notes += [f"No item is a {name!r}." for name, total in zip(rule.classes, totals, strict=True) if not total]
    if strays := scored.count(known & (taken < 0)):
        notes.append(f"Left out {strays:,} items, for an action that the policy lacks by the end.")
    is_two_way = rule.loss.shape == (2, 2) and not rule.policy.is_capped
    spare = scored.spare_cost(rule, taken, rule.actions)
    figures = {
        "items": scored.count(known & (taken >= 0)),
        "flagged": scored.count(known & (scored.evidence.flags != 0)),
        **scored.segmenting_errors(),
        "priors": dict(zip(rule.classes, reduction.priors, strict=True)),
        "priors_from": "the policy" if stated else "these items",
        "confusion": {
            name: dict(zip(rule.actions, row, strict=True))
            for name, row in zip(rule.classes, confusion.weight, strict=True)
        },
        "error_rate": guesses.mean(1 - np.eye(classes)),
        "constant_cost": (reduction.priors @ rule.loss).min(),
        "target": reduction.name,
        "threshold": reduction.threshold,
        **reduction.figures(confusion, spare),
        **measures(trials, two_way.stakes or Stakes()),
        "tuned": two_way.tuned(reduction.tuner(scored, ratios, with_flags=True), spare.value) if is_two_way else None,
        "notes": notes,
    }
    return Summary(figures, trials, reduction.threshold, two_way, reduction.names)


def of_contexts(parts: Mapping[str, Scored], rules: Mapping[str, Rule], target: str | None) -> dict[str, Summary]:
    """Each context's items, charged by its own rule. `target` is for those that know that class."""
    usable = {name: part for name, part in parts.items() if len(rules[name].classes) > 1 and (part.truth >= 0).any()}
    if not usable:
        classes = sorted({name for context in parts for name in rules[context].classes})
        raise InputError(f"no item has a label among {listing(classes)}; check the label column")
    knowing = [name for name in usable if target in rules[name].classes] or list(usable)
    summaries = {
        name: of_decisions(part, rules[name], target if name in knowing else None) for name, part in usable.items()
    }
    next(iter(summaries.values())).figures["notes"] += [
        f"Left out {context_title(name)}: its model knows one class, or none of its labels."
        for name in parts
        if name not in usable
    ]
    return summaries


def pooled(summaries: Mapping[str, Summary]) -> dict[str, Any]:
    """The figures of the main context, if that is all. Otherwise the totals, and each context's under its name."""
    contexts = {name: summary.figures for name, summary in summaries.items()}
    if list(contexts) == [MAIN]:
        return contexts[MAIN]
    counted = ("items", "flagged", "missed", "merged", "spare")
    totals = {key: sum(each[key] for each in contexts.values()) for key in counted}
    cost = reduce(Estimate.plus, (each["cost"].scaled(each["items"] / totals["items"]) for each in contexts.values()))
    return totals | {"cost": cost, "contexts": contexts}
