"""Some scored items, and what any policy would do with them."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from beltwise.console.showing.charts import ScoreCharts, cost_by_class
from beltwise.console.showing.tables import threshold_text
from beltwise.detectors.arrays import Bools, Floats, Indices
from beltwise.detectors.decisions.policy import UNKNOWN, Policy
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import listing
from beltwise.detectors.metrics.confusion import Confusion, Estimate
from beltwise.detectors.metrics.tuning import Tuner
from beltwise.stream.evaluation.decided import Fate, places
from beltwise.stream.evaluation.scored import Scored
from beltwise.stream.evaluation.two_class import TwoClassReduction

_SWEEPS_KEPT = 3
"""Each holds several sorted copies of all the scores."""
_NEEDS_MISSES = ("cost", "miss", "outgoing")
_UNKNOWN = Estimate(np.nan, np.nan, np.nan)


class Sweep(NamedTuple):
    """All the items, sorted by the score of one target."""

    ratios: Floats
    tuner: Tuner
    charts: ScoreCharts
    scores: Floats
    """Sorted, and on the scale of the charts."""


class TuningSession:
    """Every draft is compared with the `policy` in force.

    Args:
        limit: Given for a detector of good items, which catches those whose raw score is above it.
    """

    def __init__(self, scored: Scored, policy: Policy, limit: float | None = None) -> None:
        self.scored, self.policy, self.limit = scored, policy, limit
        self._sweeps: dict[tuple[Any, ...], Sweep] = {}
        # A rule with a cap sorts the held-out items, which is too slow to repeat.
        self._rule = lru_cache(16)(lambda text: scored.rule(Policy.model_validate_json(text)))
        self.before = self.reduction(policy)
        self.actions_before = self.actions(self.before, limit)
        self._confusion_before = scored.confusion(self.actions_before, len(self.before.rule.actions))
        self._held_back_before = _held_back(self.before, self.actions_before)
        raw, sweep = scored.raw_scores, self.sweep(self.before)
        self._sorted_scores = None if raw is None else (np.sort(sweep.ratios), sweep.scores)

    def reduction(self, policy: Policy) -> TwoClassReduction:
        fixed = None if self.scored.raw_scores is None else self.scored.classes[1]
        return TwoClassReduction(self._rule(policy.model_dump_json()), fixed)

    def sweep(self, reduction: TwoClassReduction) -> Sweep:
        key = (reduction.name, reduction.good.tobytes(), reduction.passing[reduction.rule.fallback])
        if key not in self._sweeps:
            ratios, raw = reduction.ratios(self.scored), self.scored.raw_scores
            scores = ratios if raw is None else raw
            tuner = reduction.tuner(self.scored, scores, with_flags=True)
            sweep = Sweep(ratios, tuner, ScoreCharts(tuner.trials, reduction.names, raw is None), np.sort(scores))
            self._sweeps = dict([*self._sweeps.items(), (key, sweep)][-_SWEEPS_KEPT:])
        return self._sweeps[key]

    def actions(self, reduction: TwoClassReduction, limit: float | None) -> Indices:
        scored = self.scored
        if limit is None or scored.raw_scores is None:
            return scored.decide(reduction.rule).action
        is_caught = ((scored.raw_scores > limit) | (scored.evidence.flags != 0)) & ~scored.having(Fate.MISSED)
        return np.where(is_caught, reduction.catching, reduction.passing.argmax()).astype(np.uint16)

    def threshold(self, reduction: TwoClassReduction, limit: float | None = None) -> float | None:
        """On the scale of the charts."""
        if limit is not None or reduction.threshold is None or self._sorted_scores is None:
            return reduction.threshold if limit is None else limit
        ratios, raw = self._sorted_scores
        at = int(np.searchsorted(ratios, reduction.threshold, side="right"))
        return -np.inf if at == 0 else np.inf if at == len(raw) else float(raw[at - 1]) / 2 + float(raw[at]) / 2

    def view(self, reduction: TwoClassReduction, limit: float | None = None) -> dict[str, Any]:
        rule = reduction.rule
        known = self.scored.misses_known
        sweep = self.sweep(reduction)
        limit = self.limit if limit is None else limit
        actions, threshold = self.actions(reduction, limit), self.threshold(reduction, limit)
        confusion = self.scored.confusion(actions, len(rule.actions))
        spare = self.scored.spare_cost(rule, actions, rule.actions)
        figures, before = reduction.figures(confusion, spare), self._figures_before(reduction)
        if not known:
            unknown = dict.fromkeys(_NEEDS_MISSES if self.scored.rejects_known else figures, _UNKNOWN)
            figures, before = figures | unknown, before | unknown
        # Only then can costs, or a limit, put the threshold anywhere along the curve.
        is_free = threshold is not None and not rule.policy.is_capped
        tuned = reduction.two_way.tuned(sweep.tuner, spare.value) if known and is_free else None
        if is_free:
            costs = sweep.charts.cost(reduction.two_way, threshold, tuned["threshold"] if tuned else None)
        else:
            costs = cost_by_class(rule.classes, self._class_costs(rule, confusion))
        return {
            "is_changed": (rule.policy, limit) != (self.policy, self.limit),
            "threshold": threshold,
            "threshold_text": threshold_text(threshold, sweep.scores),
            "threshold_before": threshold_text(self._threshold_before(reduction), sweep.scores),
            "catching": rule.actions[reduction.catching],
            "fallback": rule.actions[rule.fallback if limit is None else reduction.catching],
            "prior": rule.priors[reduction.target],
            "figures": figures,
            "before": before,
            "is_free": is_free,
            "tuned": tuned and tuned | {"threshold_text": threshold_text(tuned["threshold"], sweep.scores)},
            "flips": np.count_nonzero(self.flipped(reduction, actions)),
            "held_back": [self._held_back_before, _held_back(reduction, actions)],
            "confusion": {
                "classes": rule.classes,
                "actions": rule.actions,
                "counts": confusion.weight,
                "is_error": reduction.loss > reduction.loss.min(axis=1, keepdims=True),
                "is_unknown": (~reduction.good[:, None] & reduction.passing & (not known))
                | (not self.scored.rejects_known),
            },
            "charts": {
                "scores": sweep.charts.histogram(threshold),
                "cost": costs,
                "det": sweep.charts.det(figures["miss"].value, figures["false_alarm"].value),
            },
            "notes": [*self.scored.all_notes, *self.warnings(reduction), *self._notes(reduction)],
        }

    def warnings(self, reduction: TwoClassReduction) -> list[str]:
        """What must be known before a line runs the draft."""
        rule, model, before = reduction.rule, self.scored.model, self.before.rule
        warnings = [rule.caution] if rule.caution else []
        if rule.policy.is_capped:
            held_back = before.loss.argmin(axis=1) != before.routine
            if freed := [rule.classes[at] for at in np.flatnonzero(held_back & reduction.good)]:
                warnings.append(
                    f"A cap catches {reduction.name!r} alone. {listing(freed)} would pass, and now count as good."
                )
            if model and not model.certificate and self.scored.weights is None:
                warnings.append("The cap is set on these items. Before a line can use it, certify the model on them.")
        return warnings

    def flipped(self, reduction: TwoClassReduction, actions: Indices) -> Bools:
        """Where the actions have other names altogether, as under a cap, by whether an item passes."""
        before = self.before
        same = places(np.array(before.rule.actions, object), reduction.rule.actions)
        is_renamed = (same[: before.rule.loss.shape[1]] < 0).all()
        was, now = (before.passing, reduction.passing[actions]) if is_renamed else (same, actions)
        flipped: Bools = was.take(self.actions_before) != now
        return flipped

    def _threshold_before(self, draft: TwoClassReduction) -> float | None:
        return self.threshold(self.before, self.limit) if draft.name == self.before.name else None

    def _figures_before(self, draft: TwoClassReduction) -> dict[str, Estimate]:
        """Of the actions in force, but at the draft's costs and shares, or the two would not compare."""
        actions = self.before.rule.actions
        spare = self.scored.spare_cost(draft.rule, self.actions_before, actions)
        figures = TwoClassReduction(self.before.rule, draft.name, draft.priors).figures(self._confusion_before, spare)
        cost = self._confusion_before.mean(draft.rule.loss_matrix(actions), draft.priors).plus(spare)
        return figures | {"cost": cost if self._prices_the_old_actions(draft.rule) else _UNKNOWN}

    def _prices_the_old_actions(self, draft: Rule) -> bool:
        return set(self.before.rule.actions) <= {*draft.actions, UNKNOWN}

    def _class_costs(self, draft: Rule, confusion: Confusion) -> dict[str, Floats]:
        """Each class's part of the cost per item."""
        sides = {"after": (confusion, draft.actions)}
        if draft.policy == self.policy:
            sides = {"in force": sides["after"]}
        elif self._prices_the_old_actions(draft):
            sides = {"before": (self._confusion_before, self.before.rule.actions)} | sides
        return {
            name: draft.priors * (counts.rates.value * draft.loss_matrix(actions)).sum(axis=1)
            for name, (counts, actions) in sides.items()
        }

    def _notes(self, reduction: TwoClassReduction) -> list[str]:
        scored, rule, notes = self.scored, reduction.rule, []
        if scored.raw_scores is not None and self.limit is None:
            notes.append(
                "The threshold is fitted on these items, so the figures are optimistic; see the held-out cost."
            )
        if rule.policy.is_capped and scored.model and scored.weights is not None:
            notes.append(
                "Under a cap the line decides with the model as it was certified, and not as it has learnt since."
            )
        elif rule.policy.is_capped and scored.model and scored.model.certificate:
            notes.append("The cap rests on the model's own held-out items.")
        if reduction.good.sum() > 1 and rule.policy.priors:
            notes.append("The charts mix the good classes as these items do; the figures go by the policy's shares.")
        if not self.sweep(reduction).tuner.trials.has_both:
            notes.append(f"The charts need labelled items both of {reduction.name!r} and of a good class.")
        return notes


def _held_back(reduction: TwoClassReduction, actions: Indices) -> float | None:
    """The share of these very items, which needs no label."""
    return 1 - np.count_nonzero(reduction.passing.take(actions)) / len(actions) if len(actions) else None
