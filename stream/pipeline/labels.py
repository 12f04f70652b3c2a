"""The label join: each label finds its item, is judged by the original decision, and is learnt once."""

import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.drift.sensor import Finding
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.flags import Flag
from beltwise.detectors.online.learner import LabelledExample
from beltwise.detectors.training.data.reading import MOST_CLASSES
from beltwise.stream.log import Labelling, Sample
from beltwise.stream.outputs import Event, Output, Refused
from beltwise.stream.pipeline import pending as p
from beltwise.stream.pipeline.layout import MAIN, ContextPlan, Layout
from beltwise.stream.pipeline.model_state import ModelState
from beltwise.stream.pipeline.pending import Pending, Waiting
from beltwise.stream.pipeline.scorecard import Disposition, Recount, RecountListener
from beltwise.stream.pipeline.selection import EQUAL_CHANCES, Chances, label_weights
from beltwise.stream.pipeline.source import SourceState
from beltwise.stream.pipeline.state import QueuedLabel, State

ITEMS_A_TICK = 128
"""That get a queued label. It is a few milliseconds of work."""
_LABELS_A_COST_WINDOW = 128
_NOT_LEARNT = ~Flag.NOVEL.value


class LabelJoiner:
    """Joins labels to decided items. Its `layout` is made anew whenever a label adds a class."""

    def __init__(self, state: State, layout: Layout, counts: Counter[str], outputs: list[Output]) -> None:
        self.state, self.layout, self._counts, self._outputs = state, layout, counts, outputs
        self.listener: RecountListener | None = None

    def take(self, labelling: Labelling) -> None:
        """Labels reach their items in the order in which they came. What is beyond the allowance is queued."""
        state, source = self.state, self.state.sources.get(labelling.source)
        if source is None or (labelling.item is not None and not 0 <= labelling.item < source.next_item):
            raise _unknown(labelling, source)
        found = []
        for name, model_state in state.model_states.items():
            if serials := model_state.pending.find(source.slot, labelling):
                self._require_known(name, labelling.label)
                found.append((name, serials))
        if not found:
            raise _not_waiting(labelling, source, [each.pending for each in state.model_states.values()])
        name, serials = found[0]
        if not state.queued_labels and len(found) == len(serials) == 1:
            self._give(labelling, name, serials, True)
            return
        for name, serials in found:
            state.queued_labels.append(QueuedLabel(labelling, name, serials[0], serials[-1] + 1, len(serials)))
        # Each label pays for one item, or a flood of them would outrun the ticks. Without ticks, nothing is in a hurry.
        self.work(state.label_allowance + 1 if state.has_ticked else sys.maxsize)

    def work(self, allowance: int = ITEMS_A_TICK) -> None:
        """Give the queued labels to at most so many items."""
        state = self.state
        while state.queued_labels and allowance:
            queued = state.queued_labels[0]
            serials = self._items_left(queued)
            self._counts["labels_too_late"] += queued.left - len(serials)
            some = serials[:allowance]
            try:  # the classes or the settings may have changed since it came
                if queued.is_learnt:
                    self._require_known(queued.model_name, queued.labelling.label)
                self._give(queued.labelling, queued.model_name, some, queued.is_learnt)
            except Refused as refusal:
                self._counts[refusal.args[0]] += 1
                some = serials
            queued.left, allowance = len(serials) - len(some), max(allowance - len(some), 0)
            if queued.left:
                queued.start = serials[len(some)]
            else:
                del state.queued_labels[0]
        state.label_allowance = min(allowance, ITEMS_A_TICK)

    def _items_left(self, queued: QueuedLabel) -> Sequence[int]:
        pending = self.state.model_states[queued.model_name].pending
        if queued.stop - queued.start == queued.left:
            return range(max(queued.start, pending.oldest_serial), queued.stop)
        serials = pending.find(self.state.sources[queued.labelling.source].slot, queued.labelling)
        return serials[bisect_left(serials, queued.start) : bisect_left(serials, queued.stop)]

    def _require_known(self, name: str, label: str) -> None:
        if label not in self.state.settings.learning.references:
            self.require_class(name, label)

    def _give(self, labelling: Labelling, name: str, serials: Sequence[int], is_learnt: bool) -> None:
        model_state, label = self.state.model_states[name], labelling.label
        for serial in serials:
            if label in self.state.settings.learning.references:
                findings = self._compare(model_state, serial, label)
            elif labelling.chosen and model_state.pending.get(serial).facts[p.LABEL] == p.UNLABELLED:
                findings = self._label_chosen(model_state, serial, labelling, is_learnt)
            else:
                findings = self._label(model_state, serial, labelling, is_learnt)
            if findings:
                self._outputs += model_state.announce(findings, labelling.source, self.state.clock, self._counts)

    def sample(self, sample: Sample) -> None:
        source = self.state.sources.get(sample.source)
        plan = self.layout.plans.get(source.context if source else MAIN) or self.layout.plans[MAIN]
        rule, card = plan.rule, self.state.model_states[plan.model_name].card
        for given, known in ((sample.label, rule.costs), (sample.action, rule.actions)):
            if given not in known:
                raise Refused("samples_refused", f"a lab's count names {given!r}; {suggestion(given, known)}")
        passed = rule.actions.index(sample.action) == rule.routine
        outcome = Disposition(plan.context, sample.action, passed, False)
        found, clock = card.sampled[card.id_of(outcome)], self.state.clock
        rest = [rule.classes[k] for k in np.argsort(-rule.priors) if rule.classes[k] != sample.label][:1]
        if sample.since is not None and sample.until is not None and clock / 2 < sample.since < clock:
            clock = (sample.since + min(sample.until, clock)) / 2
        for label, count in zip([sample.label, *rest], (sample.found, sample.size - sample.found), strict=False):
            found[label] = found.get(label, 0) + count
            if self.listener:
                self.listener(Recount(clock, sample.source, outcome, label, count))
        self._counts["samples"] += 1

    def _recount(self, model_state: ModelState, item: Waiting, source: str, label: str, by: int) -> None:
        if self.listener:
            outcome = model_state.card.outcomes[item.facts.item(p.OUTCOME)]
            self.listener(Recount(item.facts.item(p.CLOCK), source, outcome, label, by, item))

    def _plans(self, model_state: ModelState) -> list[ContextPlan]:
        return [each for each in self.layout.plans.values() if self.state.model_states[each.model_name] is model_state]

    def require_class(self, name: str, label: str) -> None:
        model_state, settings = self.state.model_states[name], self.state.settings
        model, allowed = model_state.learner.model, settings.learning.new_classes
        if label in model.class_names and not model.is_blank:
            return
        named = any(label in plan.rule.untrained for plan in self._plans(model_state))
        if not (named or (model_state.learner.baseline is None if allowed is None else allowed)) or not label:
            raise Refused(
                "labels_of_unknown_classes", f"{label!r} is not a class; {suggestion(label, model.class_names)}"
            )
        try:
            if len(model_state.label_names) >= MOST_CLASSES:
                raise InputError(f"there are {MOST_CLASSES:,} classes already")
            labels = (label,) if model.is_blank else (*model.labels, label)
            grown = replace(model, labels=labels, shares=np.ones(len(labels)), novelty=replace(model.novelty, limit=0))
            live = {each: own.learner.model for each, own in self.state.model_states.items()} | {name: grown}
            Layout(settings, live, {each: own.model_for(True) for each, own in self.state.model_states.items()})
        except InputError as error:
            raise Refused("labels_of_unknown_classes", f"the class {label!r} cannot be added: {error}") from None

    def _compare(self, model_state: ModelState, serial: int, name: str) -> list[Finding]:
        """A reference object shows how the sensor reads now."""
        item = model_state.pending.get(serial)
        decider = model_state.deciders.get(model_state.card.outcomes[item.facts[p.OUTCOME]].context)
        self._counts["references"] += 1
        if not (decider and (reference := decider.panel.reference)):
            return []
        stated = self.state.settings.learning.references[name]
        truth = np.array([stated.get(feature, np.nan) for feature in reference.model.features])
        sensor = model_state.monitor.sensor(item.facts.item(p.SLOT))
        findings = sensor.note_reference(reference, name, np.stack([item.mean, truth]))
        return findings + sensor.review(reference, decider.learning)

    def _label(self, model_state: ModelState, serial: int, labelling: Labelling, is_learnt: bool) -> list[Finding]:
        label = labelling.label
        item, names, card = model_state.pending.get(serial), model_state.label_names, model_state.card
        facts = item.facts.tolist()
        outcome, judged = card.outcomes[facts[p.OUTCOME]], card.labelled[facts[p.OUTCOME]]
        earlier = None if facts[p.LABEL] == p.UNLABELLED else names[facts[p.LABEL]]
        if earlier == label:
            self._counts["labels_repeated"] += 1
            return []
        if earlier is None:
            self._counts["labels"] += 1
            model_state.selection.note(model_state.pending, serial, card.is_routine)
            self._watch_cost(model_state, outcome, label)
        else:
            self._counts["labels_corrected"] += 1
            judged[earlier] -= 1
            self._recount(model_state, item, labelling.source, earlier, -1)
        judged[label] = judged.get(label, 0) + 1
        self._recount(model_state, item, labelling.source, label, 1)
        if label not in names:
            names.append(label)
        item.facts[p.LABEL] = names.index(label)
        settings, decider = self.state.settings.learning, model_state.deciders.get(outcome.context)
        sensor = model_state.monitor.sensors.get(facts[p.SLOT])
        chance, chances = model_state.selection.chance_of(outcome.passed, item.notes.item(p.CHANCE), settings.audit)
        is_sound = is_learnt and not facts[p.FLAGS] & _NOT_LEARNT
        findings = []
        if decider and decider.panel.trained:
            findings = decider.referee.judge(serial, facts, label, earlier, is_sound * max(chances) / chance)
            if sensor and is_sound and not model_state.contest.labels_echo and (reference := decider.panel.reference):
                is_error = decider.referee.is_error(outcome, label)
                findings += sensor.note_label(reference, decider.learning, serial, label, item.mean, is_error)
        learnt_as = model_state.chosen_labels.pop(serial, earlier)
        if settings.enabled and is_sound:
            self._learn(model_state, item, label, learnt_as, chance, chances)
        return findings

    def _label_chosen(
        self, model_state: ModelState, serial: int, labelling: Labelling, is_learnt: bool
    ) -> list[Finding]:
        """It is no evidence for a rate, a correction or a trial. An ordinary label for the item still is."""
        chosen, item, label = model_state.chosen_labels, model_state.pending.get(serial), labelling.label
        self._recount(model_state, item, labelling.source, label, 0)
        while chosen and (oldest := next(iter(chosen))) < model_state.pending.oldest_serial:
            del chosen[oldest]
        earlier, chosen[serial] = chosen.get(serial), label
        self._counts["labels_repeated" if earlier == label else "labels_corrected" if earlier else "labels_chosen"] += 1
        is_sound = is_learnt and not item.facts[p.FLAGS] & _NOT_LEARNT
        if self.state.settings.learning.enabled and is_sound and earlier != label:
            self._learn(model_state, item, label, earlier, None, EQUAL_CHANCES)
        return []

    def _learn(
        self,
        model_state: ModelState,
        item: Waiting,
        label: str,
        earlier: str | None,
        chance: float | None,
        chances: Chances,
    ) -> None:
        """A label whose `chance` is unknown says what its class looks like, and not how common that is."""
        learner, settings, notes = model_state.learner, self.state.settings.learning, item.notes
        model, frames = learner.model, model_state.believed(item.frames, item.facts.item(p.SLOT), label)
        rows, _ = model.rows_of(frames, np.array([0, len(frames)]) if model.item_features else None)
        if earlier in model.class_names and notes[p.WEIGHT] > 0:
            learner.unlearn(rows, model.class_names.index(earlier), notes[p.WEIGHT], notes[p.LEARNT_BEFORE], settings)
            notes[p.WEIGHT] = 0
        if model.is_blank or label not in model.class_names:
            self._counts["labels_learnt"] += self.add_class(model_state, label, rows)
            return
        k = model.class_names.index(label)
        weight, prior_weight = 1.0, float(chance is not None)
        if chance is not None and chances != EQUAL_CHANCES:
            weight, prior_weight = label_weights(chance, chances, model_state.card.passed_share(k))
        if weight == prior_weight == 0:
            self._counts["labels_too_biased_to_learn"] += 1
            return
        terms = notes[p.TERMS :].reshape(learner.terms_noted(settings), len(model.labels))
        example = LabelledExample(rows, k, terms, weight, prior_weight, item.facts.item(p.FLAGS) != 0)
        notes[p.WEIGHT] = learner.learn(example, settings)
        notes[p.LEARNT_BEFORE] = learner.learnt[k]
        self._counts["labels_learnt"] += 1

    def add_class(self, model_state: ModelState, label: str, rows: Floats | None) -> bool:
        """Begin a class from an item's rows or, without them, from the peers' statistics. Returns whether it did."""
        learner, pending, was_blank = model_state.learner, model_state.pending, model_state.learner.model.is_blank
        # To a detector of good items, a few faults would make a poor second class, and blunt it.
        if learner.baseline and len(learner.model.labels) == 1 and not self.state.settings.learning.new_classes:
            return False
        k = learner.adopt_class(label) if rows is None else learner.add_class(label, rows)
        if not was_blank:
            terms = learner.terms_noted(self.state.settings.learning)
            pending.notes = np.insert(
                pending.notes, p.TERMS + k + np.arange(terms) * (len(learner.model.labels) - 1), np.nan, axis=1
            )
            model_state.card.decided = np.insert(model_state.card.decided, k, 0, axis=1)
            model_state.refit(self.state.settings.learning)
        self.layout = self.state.lay_out()
        self._say("new_class", f"The class {label!r} is new, and is learnt from here on.", {"class": label})
        return True

    def _watch_cost(self, model_state: ModelState, outcome: Disposition, label: str) -> None:
        plan = self.layout.plans.get(outcome.context)
        if plan is None or not self.state.settings.learning.alarms:
            return
        rule, costs = plan.rule, model_state.recent_costs
        costs.append(rule.cost_of(label, outcome.action) - rule.least_costs.get(label, 0.0))
        if len(costs) == _LABELS_A_COST_WINDOW:
            worst = max(float(np.ptp(rule.loss, axis=1).max()), 1e-300)  # in units of it, a cost is at most a count
            now, model_state.recent_costs = sum(costs) / len(costs), []
            if (usual := model_state.cost_alarm.rings(sum(costs) / worst)) is not None:
                before = usual * worst / len(costs)
                message = f"The cost of errors on labelled items went from {before:.3g} to {now:.3g} an item."
                self._say("drift", message, {"of": "cost", "before": before, "now": now})

    def _say(self, event: str, message: str, detail: dict[str, object]) -> None:
        self._outputs.append(Event(event, message, self.state.clock, None, detail))


def _unknown(labelling: Labelling, source: SourceState | None) -> Refused:
    if source is None:
        said = f"no frame of {labelling.source!r} is remembered; check the label's source"
    else:
        said = f"item {labelling.item} of {source.name!r} has not been decided; check the id"
    return Refused("labels_for_unknown_items", said)


def _not_waiting(labelling: Labelling, source: SourceState, pendings: list[Pending]) -> Refused:
    """Why a label found no item. Only one that may have come too late is told so."""
    since, until, name = labelling.since, labelling.until, source.name
    slow, have_expired = "if labels are slow, raise learning.wait_frames", any(each.oldest_serial for each in pendings)
    if since is None or until is None:
        if labelling.item is not None:
            return Refused("labels_too_late", f"item {labelling.item} of {name!r} is not waiting; {slow}")
        said = f"no decided item of {name!r} with key {labelling.key!r} is waiting; check the key"
        return Refused("labels_for_unknown_items", f"{said} and, {slow}" if have_expired else said)
    times = np.concatenate([each.times_of(source.slot) for each in pendings])
    may_be_late = have_expired and len(times) < source.next_item and not (times < until).any()
    reason, said = "labels_for_unknown_items", f"no item of {name!r} has a time from {since:.15g} up to {until:.15g}"
    if not since < until:
        return Refused(reason, f"{said}; until must be later than since")
    if len(times):
        said += f" (those that wait have times from {times.min():.15g} to {times.max():.15g})"
    if may_be_late:
        return Refused("labels_too_late", f"{said}; check the unit and the zone and, {slow}")
    if not len(times) or since > times.max():
        return Refused(reason, f"{said}; check the unit and the zone, and label items only once they are decided")
    return Refused(reason, f"{said}; check the unit and the zone, and that the period holds an item's first frame")
