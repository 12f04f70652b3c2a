"""The label join: each label finds its item, is judged by the original decision, and is learnt once."""

from collections import Counter
from dataclasses import replace

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.flags import Flag
from beltwise.detectors.learning.learner import Lesson
from beltwise.detectors.training.data.reading import MOST_CLASSES
from beltwise.stream.core.layout import MAIN, Layout, Station
from beltwise.stream.core.product import Product
from beltwise.stream.core.state import State
from beltwise.stream.feedback import pending as p
from beltwise.stream.feedback.pending import Waiting
from beltwise.stream.feedback.scorecard import Outcome
from beltwise.stream.feedback.selection import label_weights
from beltwise.stream.log import Labelling, Sample
from beltwise.stream.outputs import Event, Output, Refused

_LABELS_A_COST_WINDOW = 128
_UNTEACHABLE = ~Flag.NOVEL.value


class LabelDesk:
    """Attributes: layout: Made anew whenever a label changes a model's classes."""

    def __init__(self, state: State, layout: Layout, counts: Counter[str], outputs: list[Output]) -> None:
        self.state, self.layout, self._counts, self._outputs = state, layout, counts, outputs

    def take(self, labelling: Labelling) -> None:
        source = self.state.sources.get(labelling.source)
        if source is None or (labelling.item is not None and not 0 <= labelling.item < source.next_item):
            raise Refused("labels_for_unknown_items", f"{_named(labelling)} has not been decided; check the id")
        found = [(name, each.pending.find(source.slot, labelling)) for name, each in self.state.products.items()]
        if not any(serials for _, serials in found):
            reason = "labels_for_unknown_items" if labelling.item is None else "labels_too_late"
            raise Refused(reason, f"{_named(labelling)} is not waiting; if labels are slow, raise learning.wait_frames")
        for name, serials in found:
            if serials:
                self.require_class(name, labelling.label)
        for name, serials in found:
            for serial in serials:
                self._label(self.state.products[name], serial, labelling.label)

    def sample(self, sample: Sample) -> None:
        source = self.state.sources.get(sample.source)
        station = self.layout.stations.get(source.context if source else MAIN) or self.layout.stations[MAIN]
        rule, card = station.rule, self.state.products[station.product].card
        for given, known in ((sample.label, rule.costs), (sample.action, rule.actions)):
            if given not in known:
                raise Refused("samples_refused", f"a lab's count names {given!r}; {suggestion(given, known)}")
        passed = rule.actions.index(sample.action) == rule.routine
        found = card.sampled[card.id_of(Outcome(station.context, sample.action, passed, False))]
        found[sample.label] = found.get(sample.label, 0) + sample.found
        for rest in [rule.classes[k] for k in np.argsort(-rule.priors) if rule.classes[k] != sample.label][:1]:
            found[rest] = found.get(rest, 0) + sample.size - sample.found
        self._counts["samples"] += 1

    def _stations(self, product: Product) -> list[Station]:
        return [each for each in self.layout.stations.values() if self.state.products[each.product] is product]

    def require_class(self, name: str, label: str) -> None:
        product, settings = self.state.products[name], self.state.settings
        model, allowed = product.learner.model, settings.learning.new_classes
        if label in model.class_names and not model.is_blank:
            return
        named = any(label in station.rule.untrained for station in self._stations(product))
        if not (named or (product.learner.guard is None if allowed is None else allowed)) or not label:
            raise Refused(
                "labels_of_unknown_classes", f"{label!r} is not a class; {suggestion(label, model.class_names)}"
            )
        try:
            if len(product.label_names) >= MOST_CLASSES:
                raise InputError(f"there are {MOST_CLASSES:,} classes already")
            labels = (label,) if model.is_blank else (*model.labels, label)
            grown = replace(model, labels=labels, shares=np.ones(len(labels)), novelty=replace(model.novelty, limit=0))
            live = {each: own.learner.model for each, own in self.state.products.items()} | {name: grown}
            Layout(settings, live, {each: own.model_for(True) for each, own in self.state.products.items()})
        except InputError as error:
            raise Refused("labels_of_unknown_classes", f"the class {label!r} cannot be added: {error}") from None

    def _label(self, product: Product, serial: int, label: str) -> None:
        item, names, card = product.pending.get(serial), product.label_names, product.card
        outcome, earlier = card.outcomes[item.facts[p.OUTCOME]], item.facts[p.LABEL]
        if earlier != p.UNLABELLED and names[earlier] == label:
            self._counts["labels_repeated"] += 1
            return
        judged = card.labelled[item.facts[p.OUTCOME]]
        if earlier == p.UNLABELLED:
            self._counts["labels"] += 1
            product.selection.note(product.pending, serial, card.is_routine, outcome.passed)
            self._watch_cost(product, outcome, label)
        else:
            self._counts["labels_corrected"] += 1
            judged[names[earlier]] -= 1
        judged[label] = judged.get(label, 0) + 1
        if label not in names:
            names.append(label)
        item.facts[p.LABEL] = names.index(label)
        if self.state.settings.learning.enabled and not item.facts[p.FLAGS] & _UNTEACHABLE:
            self._teach(product, item, outcome, label, None if earlier == p.UNLABELLED else names[earlier])

    def _teach(self, product: Product, item: Waiting, outcome: Outcome, label: str, earlier: str | None) -> None:
        learner, settings, notes = product.learner, self.state.settings.learning, item.notes
        model = learner.model
        rows, _ = model.rows_of(item.frames, np.array([0, len(item.frames)]) if model.item_features else None)
        if earlier in model.class_names and notes[p.WEIGHT] > 0:
            learner.unlearn(rows, model.class_names.index(earlier), notes[p.WEIGHT], notes[p.TAUGHT], settings)
            notes[p.WEIGHT] = 0
        if model.is_blank or label not in model.class_names:
            self._counts["labels_learnt"] += self.add_class(product, label, rows)
            return
        k, weights = model.class_names.index(label), (1.0, 1.0)
        by_audit = product.selection.relies_on(settings.audit)
        if chances := (1.0, settings.audit) if by_audit else product.selection.chances:
            own = notes[p.CHANCE] if by_audit else chances[outcome.passed]
            weights = label_weights(own, chances, product.card.passed_share(k))
        if weights == (0, 0):
            self._counts["labels_too_biased_to_learn"] += 1
            return
        terms = notes[p.TERMS :].reshape(-1, len(model.labels))
        notes[p.WEIGHT] = learner.learn(Lesson(rows, k, terms, *weights, bool(item.facts[p.FLAGS])), settings)
        notes[p.TAUGHT] = learner.taught[k]
        self._counts["labels_learnt"] += 1
        if learner.guard and learner.guard.is_breached:
            self._fall_back(product)
        for decider in product.deciders.values():
            decider.update_priors()

    def add_class(self, product: Product, label: str, rows: Floats | None) -> bool:
        """From an item's rows or, without them, from the pool. Returns whether it did."""
        learner, pending, was_blank = product.learner, product.pending, product.learner.model.is_blank
        # To a detector of good items, a few faults would make a poor second class, and blunt it.
        if learner.guard and len(learner.model.labels) == 1 and not self.state.settings.learning.new_classes:
            return False
        k = learner.adopt_class(label) if rows is None else learner.add_class(label, rows)
        if not was_blank:
            terms = learner.terms_noted(self.state.settings.learning)
            pending.notes = np.insert(
                pending.notes, p.TERMS + k + np.arange(terms) * (len(learner.model.labels) - 1), np.nan, axis=1
            )
            product.card.decided = np.insert(product.card.decided, k, 0, axis=1)
            product.watcher.add_class(k)
            product.refit(self.state.settings.learning)
        self.layout = self.state.lay_out()
        self._say("new_class", f"The class {label!r} is new, and is learnt from here on.", {"class": label})
        return True

    def _fall_back(self, product: Product) -> None:
        assert product.learner.guard is not None
        learnt, anchor, watcher = product.learner.version, product.learner.guard.anchor, product.watcher
        try:
            self.state.plan(
                self.state.settings, {n: anchor for n, own in self.state.products.items() if own is product}
            )
        except InputError as error:  # the settings have since come to need a class that only the line has taught
            product.learner.guard.excess = 0.0
            self._say("drift", f"Model {learnt} does worse than {anchor.version}, which cannot take over: {error}", {})
            return
        had_peers = bool(product.learner.pool and product.learner.pool.others)
        product.install(anchor, self.state.settings.learning)
        if len(watcher.centre) == len(anchor.labels):  # the sensors' corrections owe nothing to the labels
            product.watcher = watcher
        self.layout = self.state.lay_out()
        message = f"Model {learnt} did worse on fresh labels than {anchor.version}, which takes over again."
        if had_peers and product.learner.pool:  # any of them may be to blame, and would teach it the same again
            product.learner.pool.is_wary = True
            message += " Nothing is taken from its peers until `beltwise rollback`, or a new model."
        self._say("fell_back", message, {"from": learnt, "to": anchor.version})

    def _watch_cost(self, product: Product, outcome: Outcome, label: str) -> None:
        station = self.layout.stations.get(outcome.context)
        if station is None or not self.state.settings.learning.alarms:
            return
        rule, costs = station.rule, product.recent_costs
        costs.append(rule.cost_of(label, outcome.action) - min(rule.costs.get(label, {"": 0.0}).values()))
        if len(costs) == _LABELS_A_COST_WINDOW:
            worst = max(float(np.ptp(rule.loss, axis=1).max()), 1e-300)  # in units of it, a cost is at most a count
            now, product.recent_costs = sum(costs) / len(costs), []
            if (usual := product.cost_alarm.rings(sum(costs) / worst)) is not None:
                before = usual * worst / len(costs)
                message = f"The cost of errors on labelled items went from {before:.3g} to {now:.3g} an item."
                self._say("drift", message, {"of": "cost", "before": before, "now": now})

    def _say(self, event: str, message: str, detail: dict[str, object]) -> None:
        self._outputs.append(Event(event, message, self.state.clock, None, detail))


def _named(labelling: Labelling) -> str:
    if labelling.item is not None:
        return f"item {labelling.item} of {labelling.source!r}"
    which = "an item in that time" if labelling.key is None else f"the item with key {labelling.key!r}"
    return f"{which} of {labelling.source!r}"
