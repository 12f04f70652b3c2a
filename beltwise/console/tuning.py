"""Some scored items, and what any policy would do with them."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from beltwise.console import edits
from beltwise.console.edits import Cap, Edit
from beltwise.console.showing.charts import ScoreCharts
from beltwise.detectors.arrays import Bools, Floats, Indices
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import listing
from beltwise.detectors.metrics.confusion import Estimate
from beltwise.detectors.metrics.tuning import Tuner
from beltwise.stream.evaluation.decided import places
from beltwise.stream.evaluation.scored import Scored
from beltwise.stream.evaluation.two_class import TwoClassReduction

_ROUNDS_FOR_AN_OUTGOING_CAP = 8
_SWEEPS_KEPT = 3
"""Each holds several sorted copies of all the scores."""
_NEEDS_MISSES = ("cost", "miss", "outgoing")


class Sweep(NamedTuple):
    """All the items, sorted by the score of one target."""

    ratios: Floats
    tuner: Tuner
    charts: ScoreCharts


class TuningSession:
    """`policy` is the one in force, with which every draft is compared."""

    def __init__(self, scored: Scored, policy: Policy) -> None:
        self.scored, self.policy = scored, policy
        self._sweeps: dict[tuple[Any, ...], Sweep] = {}
        # A rule with a cap sorts the held-out items, which is too slow to repeat.
        self._rule = lru_cache(16)(lambda text: scored.rule(Policy.model_validate_json(text)))
        self.before = self.reduction(policy)
        self.actions_before = scored.decide(self.before.rule).action
        self._confusion_before = scored.confusion(self.actions_before, len(self.before.rule.actions))
        raw = scored.raw_scores
        self._sorted_scores = None if raw is None else (np.sort(self.sweep(self.before).ratios), np.sort(raw))

    def reduction(self, policy: Policy, target: str | None = None) -> TwoClassReduction:
        fixed = None if self.scored.raw_scores is None else self.scored.classes[1]
        return TwoClassReduction(
            self._rule(policy.model_dump_json()), fixed or (policy.is_capped and policy.target) or target
        )

    def sweep(self, reduction: TwoClassReduction) -> Sweep:
        key = (reduction.name, reduction.good.tobytes(), reduction.passing[reduction.rule.fallback])
        if key not in self._sweeps:
            ratios, raw = reduction.ratios(self.scored), self.scored.raw_scores
            tuner = reduction.tuner(self.scored, ratios if raw is None else raw, with_flags=True)
            sweep = Sweep(ratios, tuner, ScoreCharts(tuner.trials, reduction.names, raw is None))
            self._sweeps = dict([*self._sweeps.items(), (key, sweep)][-_SWEEPS_KEPT:])
        return self._sweeps[key]

    def edited(self, policy: Policy, target: str | None, edit: Edit) -> tuple[Policy, Policy]:
        """The policy with costs, and the draft: the same, or with the edit's cap in their place."""
        if policy.is_capped:
            uncapped = {"max_miss": None, "max_false_alarm": None, "confidence": 0.95, "miss": 1.0, "false_alarm": 1.0}
            policy = policy.model_copy(update=uncapped)
        policy = edits.with_priors(self.reduction(policy, target), edit)
        policy = edits.with_costs(self.reduction(policy, target), edit)
        return policy, self._capped(self.reduction(policy, target), edit.cap) if edit.cap else policy

    def view(self, reduction: TwoClassReduction) -> dict[str, Any]:
        rule, choice = reduction.rule, reduction.two_way
        sweep = self.sweep(reduction)
        known = self.scored.misses_known
        actions = self.scored.decide(rule).action
        confusion = self.scored.confusion(actions, len(rule.actions))
        threshold = self._shown(reduction.threshold)
        spare = self.scored.spare_cost(rule, actions, rule.actions)
        figures = reduction.figures(confusion, spare)
        tuned = choice.tuned(sweep.tuner, spare.value) if known else None
        if not known:
            figures |= dict.fromkeys(_NEEDS_MISSES, Estimate(np.nan, np.nan, np.nan))
        return {
            "policy": edits.written(rule.policy),
            "is_changed": rule.policy != self.policy,
            "controls": edits.controls(reduction),
            "threshold": threshold,
            "catching": rule.actions[reduction.catching],
            "fallback": rule.actions[rule.fallback],
            "figures": figures,
            "cost_in_force": self._cost_in_force(rule),
            "tuned": tuned,
            "flips": np.count_nonzero(self.flipped(reduction, actions)),
            "confusion": {
                "actions": rule.actions,
                "counts": confusion.weight,
                "is_error": reduction.loss > reduction.loss.min(axis=1, keepdims=True),
                "is_unknown": ~reduction.good[:, None] & reduction.passing & (not known),
            },
            "charts": {
                "scores": sweep.charts.histogram(threshold),
                "cost": sweep.charts.cost(choice, threshold, tuned["threshold"] if tuned else None),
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

    def _cost_in_force(self, draft: Rule) -> float | None:
        """At the draft's costs and priors, or the two would not compare."""
        actions = self.before.rule.actions
        if not (self.scored.misses_known and set(actions) <= {*draft.actions, "unknown"}):
            return None
        spare = self.scored.spare_cost(draft, self.actions_before, actions)
        return float(self._confusion_before.mean(draft.loss_matrix(actions), draft.priors).value + spare.value)

    def _shown(self, threshold: float | None) -> float | None:
        """On the scale of the charts."""
        if threshold is None or self._sorted_scores is None:
            return threshold
        ratios, raw = self._sorted_scores
        at = int(np.searchsorted(ratios, threshold, side="right"))
        return -np.inf if at == 0 else np.inf if at == len(raw) else float(raw[at - 1]) / 2 + float(raw[at]) / 2

    def _capped(self, reduction: TwoClassReduction, cap: Cap) -> Policy:
        if cap.on != "outgoing":
            return edits.with_cap(reduction, f"max_{cap.on}", cap.rate, cap.confidence)
        # It is a cap on misses. Ejecting more leaves fewer good items to dilute them, so tighten it until it holds.
        prior, kept = reduction.priors[reduction.target], 1.0
        for _ in range(_ROUNDS_FOR_AN_OUTGOING_CAP):
            rate = min(cap.rate / (1 - cap.rate) * kept * (1 - prior) / max(prior, 1e-12), 0.99)
            policy = edits.with_cap(reduction, "max_miss", max(rate, 1e-12), cap.confidence)
            capped = self.reduction(policy)
            now = 1 - float(self.sweep(capped).tuner.trials.at(self._shown(capped.threshold)).false_alarm)
            if not now < kept:
                break
            kept = now * 0.999
        return policy

    def _notes(self, reduction: TwoClassReduction) -> list[str]:
        scored, rule, notes = self.scored, reduction.rule, []
        if scored.raw_scores is not None:
            notes.append(
                "The threshold is fitted on these items, so the figures are optimistic; see the held-out cost."
            )
        if rule.policy.is_capped and scored.model and scored.weights is not None:
            notes.append(
                "Under a cap the line decides with the model as it was certified, and not as it has learnt since."
            )
        elif rule.policy.is_capped and scored.model and scored.model.certificate:
            notes.append("The cap rests on the model's own held-out items.")
        if reduction.threshold is None:
            notes.append("No one threshold describes this policy. The charts show the target against the good items.")
        if reduction.good.sum() > 1 and rule.policy.priors:
            notes.append("The charts mix the good classes as these items do; the figures go by the policy's shares.")
        if not self.sweep(reduction).tuner.trials.has_both:
            notes.append(f"The charts need labelled items both of {reduction.name!r} and of a good class.")
        return notes
