"""The champion and its challengers for one context: what each would do with some items, and whose word counts."""

from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct, structs

from beltwise.detectors.arrays import Floats
from beltwise.detectors.decisions.rule import Evidence, Rule, Verdicts, stated_priors
from beltwise.detectors.drift.reference import Reference, corrected, no_correction
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.detectors.online.priors import PriorTracker
from beltwise.detectors.online.settings import Learning
from beltwise.detectors.rows import sealed
from beltwise.stream.pipeline.backlog import ItemBatch
from beltwise.stream.pipeline.contest import CORRECTED, LEARNT, UPDATED
from beltwise.stream.pipeline.layout import ContextPlan

if TYPE_CHECKING:
    from beltwise.stream.pipeline.model_state import ModelState


class Opinion(Struct, gc=False):
    rule: Rule
    evidence: Evidence
    verdicts: Verdicts
    terms: Floats
    """(terms, items, classes), of which the scores are the blend."""


class Panel:
    """The models that could decide, with their rules. It is not stored.

    Attributes:
        trained: The rule of the model as trained. None if there is none, or if the policy needs a class that it lacks.
        reference: What drift is measured against, if it is.
        tracker: Of the class mix, if the user has asked for that.
        decider: Whose action the next item gets, as of the latest `refresh`.
        version: That of the model which then decides.
    """

    def __init__(self, model_state: "ModelState", plan: ContextPlan, settings: Learning) -> None:
        self._model_state, self._plan, self._settings = model_state, plan, settings
        self._is_capped, baseline = plan.rule.policy.is_capped, model_state.learner.baseline
        self._refreshed_for: tuple[object, ...] = ()
        self.trained = None
        with suppress(InputError):
            self.trained = baseline.rule(plan.rule.policy) if baseline else None
        self.learnt, self.updated = copy(plan.rule), copy(self.trained or plan.rule)
        # An alarm's items are its faults, which say nothing about the sensor or the class mix.
        is_fair = not plan.segmenting.items_are_faults
        is_watched = is_fair and (settings.enabled or settings.alarms or bool(model_state.monitor.sensors))
        self.reference = None
        if is_watched and baseline and self.trained:
            self.reference = Reference(baseline, self.trained.priors)
        elif is_watched and not model_state.learner.model.is_blank:  # its rates can still be watched
            self.reference = Reference(replace(model_state.learner.model, profile=None), self.learnt.priors)
        self.tracker = model_state.prior_trackers.pop(plan.context, None)
        if not (settings.track_priors and is_fair) or self._is_capped:
            self.tracker = None
        elif self.tracker is None or not np.array_equal(self.tracker.stated, plan.rule.priors):
            self.tracker = PriorTracker.of(plan.rule.priors)
        if self.tracker:
            model_state.prior_trackers[plan.context] = self.tracker
        self.rules = [rule for rule in (self.trained, self.updated, self.learnt) if rule]
        self.refresh()

    @property
    def rule(self) -> Rule:
        if self.decider == UPDATED:
            return self.updated
        return self.learnt if self.decider == LEARNT else self.trained or self.learnt

    def refresh(self) -> None:
        """Follow any labels, and any change of the tracked priors. A run of labels thus costs one such call."""
        learner, contest, rule = self._model_state.learner, self._model_state.contest, self.learnt
        now = learner.updates, contest.learnt.decides, contest.updates.decides
        if now == self._refreshed_for and not self.tracker:
            return
        self._refreshed_for = now
        self._has_learnt = learner.baseline is None or learner.updates != learner.baseline.updates
        self._is_small = self._has_learnt and learner.is_within_sampling_error
        self._choose_decider()
        if self.tracker:
            for each in (rule, self.updated) if rule.classes == self.updated.classes else (rule,):
                each.set_priors(self.tracker.priors)
        elif not (self._is_capped or rule.has_fixed_priors) and (learnt := learner.priors):
            rule.set_priors(stated_priors(rule.policy, rule.classes, np.array(learnt, float)))
        if self.rule.classes == rule.classes:  # for those who look at the line from outside
            self._plan.rule.take_priors(self.rule)

    def corrections(self, items: ItemBatch) -> Floats | None:
        """(2, items, 2, features): each item's correction in force, and its proposal. None if no source has either."""
        if not (sensors := self._model_state.monitor.sensors):
            return None
        own = [sensors.get(source.slot) for source in items.sources]
        if not any(each and (each.grounds or each.proposes) for each in own):
            return None
        none = no_correction(items.frames.shape[1])
        in_force = [each.correction if each and not self._is_capped else none for each in own]
        both = np.array([in_force, [each.proposal if each else none for each in own]])
        return both[:, items.source] if len(own) > 1 else np.broadcast_to(both, (2, len(items.slot), *none.shape))

    def opinions(self, items: ItemBatch, corrections: Floats | None) -> list[Opinion]:
        """By the indices in `contest`. Those that cannot differ are one object."""
        learner, baseline, in_force = self._model_state.learner, self._model_state.learner.baseline, items
        if corrections is not None:
            in_force = _corrected(items, corrections[0])
        if baseline is None or self.trained is None:
            return [_opinion(learner.model, self.learnt, in_force)] * (LEARNT + 1)
        frozen = _opinion(baseline, self.trained, items)
        trained = frozen if corrections is None else _opinion(baseline, self.trained, in_force)
        updated = learnt = trained
        if (self._has_learnt or self.tracker) and not self._is_capped:
            learnt = _opinion(learner.model, self.learnt, in_force)
        if self._is_small or self.tracker:
            scores, anomaly_score, flags = trained.evidence
            if self._is_small:
                scores = scores + baseline.blend.item(0) * (learnt.terms[0] - trained.terms[0])
            evidence = Evidence(scores, anomaly_score, flags)
            updated = Opinion(self.updated, evidence, self.updated.decide(evidence), trained.terms)
        return [frozen, trained, updated, updated if self._champion == UPDATED else trained, learnt]

    def _choose_decider(self) -> None:
        learner, contest = self._model_state.learner, self._model_state.contest
        has_updates = (self._is_small or self.tracker) and contest.updates.decides
        self._champion = UPDATED if has_updates and not self._is_capped else CORRECTED
        is_learnt = self.trained is None or contest.learnt.decides or not self._settings.require_proof
        self.decider = LEARNT if is_learnt and not self._is_capped else self._champion  # learning would void a cap
        is_trained = self.decider == CORRECTED or (self.decider == UPDATED and not self._is_small)
        self.version = learner.baseline.version if learner.baseline and is_trained else learner.version


def _corrected(items: ItemBatch, corrections: Floats) -> ItemBatch:
    by_frame = corrections if items.ragged_bounds is None else corrections.repeat(np.diff(items.bounds), axis=0)
    return structs.replace(items, frames=sealed(corrected(items.frames, by_frame)))


def _opinion(model: Model, rule: Rule, items: ItemBatch) -> Opinion:
    evidence, terms = model.assess_terms(*model.rows_of(items.frames, items.ragged_bounds))
    if items.flags is not None:
        np.bitwise_or(evidence.flags, items.flags, out=evidence.flags, casting="unsafe")
    return Opinion(rule, evidence, rule.decide(evidence), terms)
