"""Running the trials by one context's losses: what is at stake on each decision, and what its label shows."""

from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.decisions.policy import UNKNOWN
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.drift.monitor import Monitor
from beltwise.detectors.drift.sensor import Finding
from beltwise.detectors.online.settings import Learning
from beltwise.detectors.online.trial import Stake, Trial
from beltwise.stream.pipeline import pending as p
from beltwise.stream.pipeline.contest import CHAMPION, CORRECTED, FROZEN, LEARNT, TAKEN, UPDATED, Contest
from beltwise.stream.pipeline.scorecard import Disposition, Scorecard

_UPDATED, _LEARNT = "The model with small updates", "The learnt model"


class Disputes(NamedTuple):
    """Items on which two contestants differ."""

    learnt: list[Stake]
    changed: list[Stake]
    """Where the action taken is not the frozen model's."""


class Referee:
    def __init__(self, contest: Contest, monitor: Monitor, card: Scorecard, rule: Rule, settings: Learning) -> None:
        self._contest, self._monitor, self._card, self._rule, self._settings = contest, monitor, card, rule, settings
        spans = [max(row.values()) - min(row.values()) for row in rule.costs.values()]
        self.largest_loss = max(spans) or 1.0
        self._routine = rule.actions[rule.routine]
        self._best_actions = {name: min(row, key=row.__getitem__) for name, row in rule.costs.items()}

    def disputes(self, choices: Ints, serial: int, trained: Rule, risk: Floats) -> Disputes:
        """The items that contestants disagree on. `serial` is that of the first item; `risk` is by the trained rule."""
        # `unknown` is charged as the worst action. Another that the trained model lacks is for a class that it lacks.
        columns = {UNKNOWN: -2} | {action: at for at, action in enumerate(trained.actions[: risk.shape[1]])}
        column_of = np.array([columns.get(each.action, -1) for each in self._card.outcomes])
        risk = np.column_stack([risk, risk.max(axis=1), risk.min(axis=1)]) / self.largest_loss

        def stakes(challenger: int, champion: int) -> list[Stake]:
            items = np.flatnonzero(choices[challenger] != choices[champion])
            own, other = (risk[items, column_of[choices[each, items]]] for each in (challenger, champion))
            fields = serial + items, np.maximum(own - other, 0), self._card.is_routine[choices[challenger, items]]
            return list(map(Stake, *(each.tolist() for each in fields)))

        return Disputes(stakes(LEARNT, CHAMPION), stakes(TAKEN, FROZEN))

    def unaffordable(self, disputes: Disputes) -> int | None:
        """The serial number of the first item at which the learnt model would have more at risk than its lead."""
        trial = self._contest.learnt
        is_on_trial = trial.decides and not trial.is_trusted and self._settings.enabled
        return trial.first_beyond_lead(disputes.learnt) if is_on_trial else None

    def stake(self, disputes: Disputes, stop: int) -> None:
        """Record the disputes on the items that were decided, which are those before the serial number `stop`."""
        for each in disputes.changed:
            self._contest.changes[each.passes].items += each.serial < stop
        for each in disputes.learnt:
            if each.serial < stop and self._settings.enabled:
                self._contest.learnt.stake(each)

    def judge(self, serial: int, facts: list[int], label: str, earlier: str | None, weight: float) -> list[Finding]:
        """Take the label of an item that stands for `weight` items. It may replace an `earlier` one."""
        contest, outcomes = self._contest, self._card.outcomes
        outcome, is_disputed = outcomes[facts[p.OUTCOME]], facts[p.CHOICES] >= 0
        if is_disputed:
            choices = [outcomes[at] for at in facts[p.CHOICES : p.CLOCK]]
            costs = [self._cost(label, each) - self._cost(earlier, each) for each in choices]
            if choices[TAKEN] != choices[FROZEN]:
                before = self._cost(earlier, choices[FROZEN]) - self._cost(earlier, choices[TAKEN])
                contest.changes[outcome.passed].note(costs[FROZEN] - costs[TAKEN], before, is_new=earlier is None)
        if not (self._settings.enabled and weight):
            return []

        def changes(trial: Trial, challenger: int, champion: int) -> bool:
            if not is_disputed:
                return trial.judge(serial, 0.0, weight, outcome.passed, True)
            own, saving = choices[challenger], costs[champion] - costs[challenger]
            if own != choices[champion] and earlier is None:
                saving -= self._saving_from_wrong_labels(own, choices[champion])
            return trial.judge(serial, saving / self.largest_loss, weight, own.passed, own is choices[TAKEN])

        findings = []
        if changes(contest.updates, UPDATED, CORRECTED):
            findings += self._change(_UPDATED, contest.updates.decides)
        if changes(contest.learnt, LEARNT, CHAMPION):
            findings += self._change(_LEARNT, contest.learnt.decides)
        sensor = self._monitor.sensors.get(facts[p.SLOT])
        if sensor and sensor.grounds and changes(sensor.trial, CORRECTED, FROZEN):
            sensor.refused_by = "labels"
            findings += sensor.withdraw("it has cost more on labelled items")
        if not facts[p.FLAGS]:
            expected = self._rule.classes[min(facts[p.DRAWN], len(self._rule.classes) - 1)]
            errors = self.is_error(outcome, expected), self.is_error(outcome, label)
            contest.count_errors(*errors)
            if outcome.passed and not is_disputed:
                contest.count_undisputed(*errors)
        if contest.labels_echo and (contest.learnt.decides or contest.updates.decides):
            reason = "the labels report too few errors, as if they only repeated what the line did"
            contest.learnt.is_trusted = False
            findings += self.recall(reason) or self._change(_UPDATED, False, reason)
            contest.updates.step_back()
        return findings

    def is_error(self, outcome: Disposition, label: str) -> bool:
        return self._best_actions.get(label) != (self._routine if outcome.passed else outcome.action)

    def recall(self, reason: str) -> list[Finding]:
        """The learnt model must prove itself anew, unless it has other grounds."""
        if self._contest.learnt.is_trusted:
            return []
        trial, self._contest.learnt = self._contest.learnt, Trial(record=self._contest.learnt.record)
        return self._change(_LEARNT, False, reason) if trial.decides else []

    def _change(self, who: str, decides: bool, reason: str = "") -> list[Finding]:
        reason = reason or f"it has {'been cheaper' if decides else 'cost more'} on labelled items"
        event, verb = ("took_over", "takes over") if decides else ("fell_back", "steps back")
        return [Finding(event, f"{who} {verb}, since {reason}", {"reason": reason})] * self._settings.require_proof

    def _saving_from_wrong_labels(self, own: Disposition, other: Disposition) -> float:
        """The saving per item that wrong labels alone would show. It is an estimate, so it counts double if
        positive."""
        classes = self._rule.classes
        savings = sum(self._cost(name, other) - self._cost(name, own) for name in classes)
        saving = self._contest.wrong_labels * savings / max(len(classes) - 1, 1)
        return max(saving, 2 * saving)

    def _cost(self, label: str | None, outcome: Disposition) -> float:
        return 0.0 if label is None else self._rule.cost_of(label, outcome.action)
