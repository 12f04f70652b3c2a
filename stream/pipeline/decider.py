"""The second half of the pipeline: one context's items become decisions."""

from collections import Counter
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from beltwise.configs.line import LineSettings
from beltwise.detectors.arrays import Bools, Floats, Indices, Ints
from beltwise.detectors.block import Stamp
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.drift.health import cannot_tell_apart
from beltwise.detectors.drift.monitor import LEAST_SAMPLE, Seen
from beltwise.detectors.drift.reference import Reference, corrected, no_correction
from beltwise.detectors.drift.sensor import channel_finding
from beltwise.detectors.flags import Flag, flag_names
from beltwise.detectors.kernels.compiling import kernel
from beltwise.detectors.parts.items import describe_items
from beltwise.detectors.rows import sealed
from beltwise.stream.outputs import Decisions, EarlySend, Event
from beltwise.stream.pipeline import pending as p
from beltwise.stream.pipeline.alarms import as_faults, fault_class
from beltwise.stream.pipeline.backlog import ItemBatch
from beltwise.stream.pipeline.contest import CORRECTED, FROZEN, LEARNT
from beltwise.stream.pipeline.layout import ContextPlan
from beltwise.stream.pipeline.odometer import position_of
from beltwise.stream.pipeline.panel import Opinion, Panel
from beltwise.stream.pipeline.referee import Referee
from beltwise.stream.pipeline.selection import draws
from beltwise.stream.pipeline.source import SourceState
from beltwise.stream.stamps import seconds_of

if TYPE_CHECKING:
    from beltwise.stream.pipeline.model_state import ModelState

_ITEMS_AT_ONCE = 4096
_UNKNOWN_CONTEXT = Flag.UNKNOWN_CONTEXT.value
_NO_POSITION = (
    "The deadline is a distance, and cannot hold for an item without a position; send a number with each frame."
)
_NO_NOTES, _NO_ODDS = np.empty((0, 0, 0)), np.empty((0, 0))
_NO_NUMBERS = np.empty(0)
_UNANIMOUS = np.empty((0, 0), np.int64), False


class Decider:
    """Scores and decides one context's items. It is not stored, since it follows from the settings and the model's
    state."""

    def __init__(self, model_state: "ModelState", plan: ContextPlan, settings: LineSettings) -> None:
        self._model_state, self._plan, self._deadline = model_state, plan, settings.deadline
        self._width = len(model_state.learner.model.features)
        self._fault_class = fault_class(plan)
        self.learning = settings.learning
        if plan.rule.policy.is_capped:  # a correction would void the guarantee
            self.learning = settings.learning.model_copy(update={"enabled": False})
        self.panel = Panel(model_state, plan, settings.learning)
        self._outcomes = {rule: model_state.card.ids_for(plan.context, rule) for rule in self.panel.rules}
        self.referee = Referee(model_state.contest, model_state.monitor, model_state.card, plan.rule, self.learning)

    def preview(self, source: SourceState, frames: Floats, bounds: Ints | None) -> tuple[Floats, Bools]:
        """The posteriors that these items would get, and whether they would pass. It changes nothing."""
        self.panel.refresh()
        items = self._as_scored(ItemBatch.of(source, sealed(frames), bounds))
        opinion = self.panel.opinions(items, self.panel.corrections(items))[self.panel.decider]
        return opinion.verdicts.posterior, opinion.verdicts.action == opinion.rule.routine

    def steady_items(self, slot: int) -> int:
        """How many more of a source's items can be decided before what `preview` gives may change."""
        model_state, tracker = self._model_state, self.panel.tracker
        if slot in model_state.monitor.sensors or model_state.contest.learnt.decides:
            return 1
        return min(LEAST_SAMPLE, model_state.health.steady_for(slot), tracker.room if tracker else LEAST_SAMPLE)

    def decide(
        self, items: ItemBatch, clock: float, counts: Counter[str], send_early: EarlySend
    ) -> list[Decisions | Event]:
        """A channel's health, a correction, the priors or the model that decides may change after any item. The items
        after it are then scored again."""
        health, count, done, checked = self._model_state.health, len(items.number), 0, 0
        outputs: list[Decisions | Event] = []
        self._model_state.make_room(items.sources)
        if self._plan.join and any(items.stamps["missing"]):
            items = items.flagged(self._cannot_be_judged(items), Flag.BLANK)
        while done < count:
            if done == checked:
                checked = health.take_steady(items.frames, items.bounds, items.slot, done)
            if done == checked:
                outputs += self._check_health(items.part(done, done + 1), clock, counts)
                checked += 1
            room = self.panel.tracker.room if self.panel.tracker else _ITEMS_AT_ONCE
            part = self._as_scored(items.part(done, min(done + room, checked)))
            done += self._decide_some(part, clock, counts, send_early if count == 1 and not outputs else None, outputs)
        return outputs

    def _cannot_be_judged(self, items: ItemBatch) -> Bools:
        """For want of a sensor's part. Joined items have a frame each."""
        assert self._plan.join
        sensors, profile = self._plan.join.sensors, self._model_state.model_for(capped=True).profile
        is_blind = np.array([any(sensors[name].required for name in names) for names in items.stamps["missing"]])
        if profile:
            rows = np.flatnonzero(list(map(len, items.stamps["missing"])))
            patterns, own = np.unique(np.isnan(items.frames[rows, : self._width]), axis=0, return_inverse=True)
            rule = self.panel.trained or self._plan.rule
            is_blind[rows] |= np.array([cannot_tell_apart(lost, *profile, rule) for lost in patterns])[own.ravel()]
        return is_blind

    def _check_health(self, item: ItemBatch, clock: float, counts: Counter[str]) -> list[Event]:
        model, findings = self._model_state.model_for(capped=True), []
        frame, rule = item.frames[0, : len(model.features)], self.panel.trained or self._plan.rule
        for at, health in self._model_state.health.change(item.slot.item(0), frame, model, rule).items():
            findings.append(channel_finding(model.features[at], health))
        return self._model_state.announce(findings, item.sources[item.source[0]].name, clock, counts)

    def _as_scored(self, items: ItemBatch) -> ItemBatch:
        """With just the model's features, and without the readings that cannot be believed."""
        faults, width = self._model_state.health.faults, self._width
        if not faults and items.frames.shape[1] == width:
            return items
        frames = items.frames[:, :width]
        for slot in faults.keys() & items.slot.tolist() if faults else ():
            own = items.slot == slot
            frames = frames.copy()
            frames[np.ix_(own.repeat(np.diff(items.bounds)), faults[slot].ignored)] = np.nan
            items = items.flagged(own & faults[slot].is_blind, Flag.BLANK)
        return replace(items, frames=sealed(frames))

    def _decide_some(
        self,
        items: ItemBatch,
        clock: float,
        counts: Counter[str],
        send_early: EarlySend,
        outputs: list[Decisions | Event],
    ) -> int:
        """Decide items until something changes that would affect the next one. Returns how many were decided."""
        model_state, panel, serial = self._model_state, self.panel, self._model_state.pending.next_serial
        panel.refresh()
        corrections = panel.corrections(items)
        opinions = panel.opinions(items, corrections)
        chosen, trained = opinions[panel.decider], opinions[CORRECTED]
        choices, is_disputed = _UNANIMOUS if opinions[LEARNT] is opinions[FROZEN] else self._choices(*opinions, chosen)
        disputes = self.referee.disputes(choices, serial, trained.rule, trained.verdicts.risk) if is_disputed else None
        limit = self.referee.unaffordable(disputes) if disputes else None
        if not (taken := len(items.number) if limit is None else limit - serial):
            findings = self.referee.recall("too many of its decisions await a label")
            outputs += model_state.announce(findings, None, clock, counts)
            return 0
        decisions = self._decisions(items, chosen, clock)
        if send_early:  # what follows can change only later items
            send_early(self._as_sent(decisions))
        findings = []
        # Items of an unknown context come in batches of their own, and say nothing about the sensor.
        if (reference := panel.reference) and (items.flags is None or not items.flags.item(0) & _UNKNOWN_CONTEXT):
            seen, means = _seen(items, corrections, trained, chosen, reference, taken)
            taken, findings = model_state.monitor.watch(
                seen, means, items.belts[:taken], serial, chosen.rule.routine, reference, self.learning
            )
        terms = opinions[LEARNT].terms
        if taken < len(items.number):
            items, decisions, terms = items.part(0, taken), decisions[:taken], terms[:, :taken].copy()
        if disputes:
            self.referee.stake(disputes, serial + taken)
        self._remember(items, chosen.rule, choices, terms, decisions, counts)
        outputs.append(self._as_sent(decisions))
        if decisions.expires_position is not None and (unplaced := int(np.isnan(decisions.expires_position).sum())):
            if not counts["items_without_position"]:
                outputs.append(Event("no_position", _NO_POSITION, clock))
            counts["items_without_position"] += unplaced
        if findings and (faults := model_state.health.faults.get(items.slot.item(-1))):  # those are reported already
            known = [model_state.learner.model.features[at] for at in faults.health]
            findings = [each for each in findings if each.detail.get("channel") not in known]
        if model_state.monitor.has_jumped(items.slot.item(-1), serial + taken):
            findings += self.referee.recall("the readings have jumped")
        if findings:
            outputs += model_state.announce(findings, items.sources[items.source[-1]].name, clock, counts)
        if panel.tracker and self.learning.enabled:
            panel.tracker.add(opinions[LEARNT].evidence.scores[:taken], decisions.flags != 0)
        return taken

    def _as_sent(self, decisions: Decisions) -> Decisions:
        if decisions.missing and any(decisions.missing):  # only here, since any flag before this means the fallback
            is_incomplete = np.array(list(map(bool, decisions.missing)))
            decisions = replace(decisions, flags=decisions.flags | is_incomplete * np.uint8(Flag.INCOMPLETE))
        return as_faults(decisions, self._plan, self._fault_class) if self._fault_class else decisions

    def _choices(self, *opinions: Opinion) -> tuple[Ints, bool]:
        outcomes = [self._outcomes[each.rule] for each in opinions]
        return _outcomes_chosen(tuple(outcomes), tuple([each.verdicts.action for each in opinions]))

    def _decisions(self, items: ItemBatch, opinion: Opinion, clock: float) -> Decisions:
        rule = opinion.rule
        scores, _, flags = opinion.evidence
        posterior, risk, likeliest, action = opinion.verdicts
        names, source = [source.name for source in items.sources], items.source.astype(np.uint32)
        heading = names, list(rule.classes), list(rule.actions), self.panel.version, clock
        numbers = source, items.number, items.first, items.last
        decisions = Decisions(*heading, *numbers, likeliest, action, flags, scores, posterior, risk)
        decisions.context = self._plan.context or None
        decisions.basis = rule.basis
        for name, stamps in items.stamps.items():
            if name != "travel":
                setattr(decisions, name, stamps)
        if audit := self.learning.audit:
            passed, wanted = action == rule.routine, self.learning.audit_action
            audit_action = rule.actions.index(wanted) if wanted in rule.actions else rule.fallback
            drawn = draws(self.learning.seed, decisions.sources, items.source, items.number) < audit
            decisions.chance, decisions.audit = np.where(passed, audit, 1.0), passed & drawn
            decisions.action = np.where(decisions.audit, np.uint16(audit_action), action)
        if (deadline := self._deadline) and deadline.seconds:
            began = _times(decisions.time, clock) if deadline.counted_from == "time" and decisions.time else clock
            decisions.expires = np.full(len(decisions), deadline.seconds) + began
        if deadline and deadline.distance:
            unknown = [None] * len(decisions)
            limits = np.array(list(map(position_of, decisions.position or unknown))) + deadline.distance
            decisions.wrap = deadline.wrap or (self._plan.join.wrap if self._plan.join else None)
            decisions.expires_position = limits % decisions.wrap if decisions.wrap else limits
            decisions.expires_travel = np.array(items.stamps.get("travel", unknown), float) + deadline.distance
        return decisions

    def _remember(
        self, items: ItemBatch, rule: Rule, choices: Ints, terms: Floats, decisions: Decisions, counts: Counter[str]
    ) -> None:
        model_state, audit_chances = self._model_state, _NO_NUMBERS
        if decisions.audit is not None and decisions.chance is not None:
            audit_chances = np.where(decisions.audit, decisions.chance, np.nan)
            counts["items_audited"] += int(decisions.audit.sum())
        posterior, classes = decisions.posterior, model_state.learner.model.class_names
        if len(classes) > len(rule.classes):  # the model that decides lacks those that the line has learnt
            posterior = posterior @ np.equal.outer(rule.classes, classes).astype(float)
        notes = _NO_NOTES if terms.shape[2] < len(classes) else model_state.learner.notes(terms, self.learning)
        clock, flags = float(decisions.clock), decisions.flags
        times = _times(decisions.time, clock) if decisions.time else _NO_NUMBERS
        outcomes = self._outcomes[rule]
        facts = p.Facts(outcomes, decisions.action, audit_chances, posterior, flags, times, notes, choices, clock)
        counts["items"] += len(flags)
        if decisions.missing:
            counts["items_incomplete"] += sum(map(bool, decisions.missing))
        expired, is_any_flagged = model_state.pending.add(items, facts, model_state.card.decided)
        if expired:
            counts["items_never_labelled"] += expired
        if is_any_flagged:
            for bits, count in enumerate(np.bincount(decisions.flags).tolist()):
                for name in flag_names(bits) if count else ():
                    counts[f"items_{name}"] += count


@kernel
def _outcomes_chosen(outcomes: tuple[Ints, ...], actions: tuple[Indices, ...]) -> tuple[Ints, bool]:
    """(contestants, items), from each contestant's actions and its table of outcomes; and whether any two differ."""
    choices, is_disputed = np.empty((len(actions), len(actions[0])), np.int64), False
    for contestant in range(len(choices)):
        for item in range(choices.shape[1]):
            choices[contestant, item] = outcomes[contestant][0, actions[contestant][item]]
            is_disputed |= choices[contestant, item] != choices[0, item]
    return choices, is_disputed


def _seen(
    items: ItemBatch, corrections: Floats | None, trained: Opinion, chosen: Opinion, reference: Reference, count: int
) -> tuple[Seen, Floats]:
    """The first `count` items as the monitor needs them, and their mean frames as they were read."""
    bounds, log_odds, (scores, anomaly_score, _) = items.ragged_bounds, _NO_ODDS, trained.evidence
    means = proposed = items.frames if bounds is None else sealed(describe_items(items.frames, bounds, ["mean"], None))
    if corrections is not None:
        evidence = [reference.assess(means, each) for each in (no_correction(means.shape[1]), *corrections)]
        log_odds = np.array([reference.log_odds(*pair) for pair in pairwise(evidence)])
        proposed = sealed(corrected(means, corrections[1]))
        differs = (corrections[0] != corrections[1]).any(axis=(1, 2))
        scores = np.where(differs[:, None], evidence[-1].scores, scores)
        anomaly_score = np.where(differs, evidence[-1].anomaly_score, anomaly_score)
    own = proposed, scores, anomaly_score, chosen.verdicts.action, trained.evidence.anomaly_score
    return Seen(items.slot[:count], *own, log_odds), means


def _times(times: list[Stamp], clock: float) -> Floats:
    """The items' own times in seconds, or else that of their decision."""
    if len(times) > 1 and set(map(type, times)) == {float}:
        return np.where(np.isnan(seconds := np.array(times)), clock, seconds)
    return np.array([seconds_of(time, clock) for time in times], float)
