"""The second half of the pipeline: one station's items become decisions."""

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from beltwise.configs.line import LineSettings
from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.decisions.rule import Evidence, Verdicts, stated_priors
from beltwise.detectors.flags import flag_names
from beltwise.detectors.learning.priors import PriorTracker
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import describe_items
from beltwise.detectors.rows import sealed
from beltwise.stream.core.backlog import Items
from beltwise.stream.core.layout import Station
from beltwise.stream.feedback import pending as p
from beltwise.stream.feedback.selection import draws
from beltwise.stream.feedback.watcher import Finding
from beltwise.stream.feedback.windows import NAMED
from beltwise.stream.outputs import Decisions, Event, Hurry
from beltwise.stream.tags import seconds_of

if TYPE_CHECKING:
    from beltwise.stream.core.product import Product

_ITEMS_AT_ONCE = 4096


class Decider:
    """It holds only what follows from the settings and the product, and is made anew when those change shape."""

    def __init__(self, product: "Product", station: Station, settings: LineSettings) -> None:
        rule, learning = station.rule, settings.learning
        self._product, self._rule, self._context = product, rule, station.context
        self._learning, self._deadline, self._capped = learning, settings.deadline, rule.policy.is_capped
        self._classes, self._actions = list(rule.classes), list(rule.actions)
        self._outcomes = product.card.ids_for(station.context, rule)
        self._audit_action = (
            rule.actions.index(learning.audit_action) if learning.audit_action in rule.actions else rule.fallback
        )
        # An alarm's items are its faults, which say nothing about the sensor or the class mix.
        adapts = learning.enabled and not self._capped and station.segmenting.kind != "alarm"
        following = self._following() if adapts else np.empty(0)
        watches = (
            (learning.alarms or len(following)) and station.segmenting.kind != "alarm" and not self._model.is_blank
        )
        self._yardstick = product.watcher.yardstick(self._model, rule, following) if watches else None
        # Under a cap, the model that decides lacks the classes that the line has learnt since.
        live = product.learner.model.class_names
        self._widening = None if live == rule.classes else np.equal.outer(rule.classes, live).astype(float)
        if self._yardstick and self._widening is not None:
            self._yardstick = self._yardstick._replace(commonest=live.index(rule.classes[self._yardstick.commonest]))
        self._tracks_priors = learning.track_priors and adapts
        tracker = product.prior_trackers.pop(station.context, None)
        if learning.track_priors and not self._capped:
            is_current = tracker is not None and np.array_equal(tracker.stated, rule.priors)
            product.prior_trackers[station.context] = (
                tracker if tracker and is_current else PriorTracker.of(rule.priors)
            )
        self.update_priors()

    @property
    def _model(self) -> Model:
        return self._product.model_for(self._capped)

    def _following(self) -> Floats:
        model, named = self._model, self._learning.drifting
        # To a detector that knows only good items, a slow fault looks just like drift.
        by_default = len(model.labels) > 1 and self._product.learner.is_adaptive(self._learning)
        if model.profile is None or not (by_default if named is None else named):
            return np.empty(0)
        return np.array([1.0 if named is None else NAMED * (name in named) for name in model.features])

    def update_priors(self) -> None:
        if tracker := self._product.prior_trackers.get(self._context):
            self._rule.set_priors(tracker.priors)
        elif not (self._capped or self._rule.has_fixed_priors) and (learnt := self._product.learner.priors):
            self._rule.set_priors(stated_priors(self._rule.policy, self._rule.classes, np.array(learnt)))

    def preview(self, slot: int, frames: Floats, bounds: Ints | None) -> Verdicts:
        """What would be decided on these items of one source. It changes nothing."""
        frames = self._corrected(frames, np.array([0, len(frames)]), np.array([slot]))
        return self._rule.decide(self._model.assess(frames, bounds))

    def decide(self, items: Items, clock: float, counts: Counter[str], hurry: Hurry) -> list[Decisions | Event]:
        """A correction or the priors may change after any item. The items after it are then scored again."""
        product, model, done = self._product, self._model, 0
        tracker = product.prior_trackers[self._context] if self._tracks_priors else None
        outputs: list[Decisions | Event] = []
        while done < len(items.number):
            part = items.part(done, min(done + (tracker.room if tracker else _ITEMS_AT_ONCE), len(items.number)))
            frames, bounds = self._corrected(part.frames, part.bounds, part.slot), part.ragged_bounds
            evidence, terms = model.assess_terms(*model.rows_of(frames, bounds))
            if np.count_nonzero(part.flags):
                np.bitwise_or(evidence.flags, part.flags, out=evidence.flags, casting="unsafe")
            verdicts = self._rule.decide(evidence)
            decisions = self._decisions(part, evidence, verdicts, clock)
            if hurry and len(items.number) == 1:  # what follows can change only later items
                hurry(decisions)
            taken, findings = self._watch(part, frames, bounds, evidence, verdicts)
            if taken < len(part.number):
                part, decisions, terms = part.part(0, taken), decisions[:taken], terms[:, :taken].copy()
            self._remember(part, frames, terms, decisions, counts)
            outputs.append(decisions)
            for event, said, detail in findings:
                source = part.sources[part.source[-1]].name
                outputs.append(Event(event, f"{source}: {said}.", clock, source, detail))
            if tracker:
                tracker.add(decisions.log_likelihood, decisions.flags != 0)
                self.update_priors()
            done += taken
        return outputs

    def _corrected(self, frames: Floats, bounds: Ints, slot: Ints) -> Floats:
        watcher, width = self._product.watcher, len(self._model.features)
        frames = sealed(frames if frames.shape[1] == width else frames[:, :width])
        return sealed(watcher.corrected(frames, bounds, slot)) if watcher.has_moved and not self._capped else frames

    def _watch(
        self, items: Items, frames: Floats, bounds: Ints | None, evidence: Evidence, verdicts: Verdicts
    ) -> tuple[int, list[Finding]]:
        if self._yardstick is None:
            return len(items.number), []
        means = frames if bounds is None else sealed(describe_items(frames, bounds, ["mean"], None))
        seen = items.slot, means, evidence.scores, verdicts.action, evidence.strangeness
        return self._product.watcher.watch(seen, self._yardstick, self._model, self._learning)

    def _decisions(self, items: Items, evidence: Evidence, verdicts: Verdicts, clock: float) -> Decisions:
        decisions = Decisions(
            sources=[source.name for source in items.sources],
            classes=self._classes,
            actions=self._actions,
            model=self._model.version if self._capped else self._product.learner.version,
            clock=clock,
            source=items.source.astype(np.uint32),
            item=items.number,
            first=items.first,
            last=items.last,
            likeliest=verdicts.likeliest,
            action=verdicts.action,
            flags=evidence.flags,
            log_likelihood=evidence.scores,
            posterior=verdicts.posterior,
            risk=verdicts.risk,
            context=self._context or None,
            basis=self._rule.basis,
        )
        for name, tags in items.tags.items():
            setattr(decisions, name, tags)
        if audit := self._learning.audit:
            passed = verdicts.action == self._rule.routine
            drawn = draws(self._learning.seed, decisions.sources, items.source, items.number) < audit
            decisions.chance, decisions.audit = np.where(passed, audit, 1.0), passed & drawn
            decisions.action = np.where(decisions.audit, np.uint16(self._audit_action), verdicts.action)
        if deadline := self._deadline:
            began = _times(decisions) if deadline.counted_from == "time" else np.array([clock])
            decisions.expires = np.full(len(decisions), deadline.seconds) + began
        return decisions

    def _remember(
        self, items: Items, frames: Floats, terms: Floats, decisions: Decisions, counts: Counter[str]
    ) -> None:
        product, outcomes, chances = self._product, self._outcomes[0].take(decisions.action), _CERTAIN
        if decisions.audit is not None and decisions.chance is not None:
            outcomes = self._outcomes[decisions.audit.astype(int), decisions.action]
            chances = np.where(decisions.audit, decisions.chance, 1.0)
            counts["items_audited"] += int(decisions.audit.sum())
        notes = _NO_NOTES if self._capped else product.learner.notes(terms, self._learning)
        posterior = decisions.posterior if self._widening is None else decisions.posterior @ self._widening
        facts = p.Facts(outcomes, posterior, decisions.flags, _times(decisions), chances, notes)
        counts["items"] += len(outcomes)
        if expired := product.pending.add(items, frames, facts, product.card.decided):
            counts["items_never_labelled"] += expired
        if np.count_nonzero(decisions.flags):
            for bits, count in enumerate(np.bincount(decisions.flags).tolist()):
                for name in flag_names(bits) if count else ():
                    counts[f"items_{name}"] += count


_CERTAIN, _NO_NOTES = np.ones(1), np.empty((0, 0, 0))


def _times(decisions: Decisions) -> Floats:
    """One for each item, or one for all."""
    clock = decisions.clock
    return np.array([clock] if decisions.time is None else [seconds_of(time, clock) for time in decisions.time], float)
