"""What was decided and what it turned out to be. Rates are estimated within each action, so biased labels do not
bend them; what no label or lab count covers is reported as unknown."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Bools, Ints
from beltwise.detectors.decisions.rule import Rule
from beltwise.stream.feedback.pending import LABEL, OUTCOME, UNLABELLED, Pending

_NEGLIGIBLE_SHARE = 0.01
_RECENT_LABELS, _MOST_RECENT_ITEMS = 1000, 100_000


class Outcome(NamedTuple):
    context: str
    action: str
    passed: bool
    """Whether the item was judged routine, even if the audit then took it."""
    audited: bool


class Scorecard(Struct):
    decided: Ints
    """(outcomes, classes drawn from the posteriors)"""
    outcomes: list[Outcome] = field(default_factory=list)
    is_routine: Bools = field(default_factory=lambda: np.zeros(0, bool))
    labelled: list[dict[str, int]] = field(default_factory=list)
    """For each outcome, its labels by class."""
    sampled: list[dict[str, int]] = field(default_factory=list)
    """Likewise, from labs' counts."""

    def id_of(self, outcome: Outcome) -> int:
        if outcome not in self.outcomes:
            self.outcomes.append(outcome)
            self.labelled.append({})
            self.sampled.append({})
            self.is_routine = np.append(self.is_routine, outcome.passed)
            self.decided = np.pad(self.decided, ((0, 1), (0, 0)))
        return self.outcomes.index(outcome)

    def ids_for(self, context: str, rule: Rule) -> Ints:
        """(2, actions): without an audit, and with one."""
        plain = [Outcome(context, name, at == rule.routine, False) for at, name in enumerate(rule.actions)]
        return np.array(
            [[self.id_of(each) for each in plain], [self.id_of(Outcome(*each[:2], True, True)) for each in plain]]
        )

    def passed_share(self, k: int) -> float:
        column = self.decided[:, k]
        return float(column[self.is_routine].sum() / max(column.sum(), 1))

    def recent(self, context: str, pending: Pending, label_names: Sequence[str]) -> "Scorecard":
        """Of the context's items back to its thousandth latest label, if they still wait. It has no lab counts."""
        outcome, label = (pending.latest(column, _MOST_RECENT_ITEMS) for column in (OUTCOME, LABEL))
        is_own = np.array([each.context == context for each in self.outcomes], bool).take(outcome)
        rows = np.flatnonzero(is_own & (label != UNLABELLED))[-_RECENT_LABELS:]
        labelled: list[dict[str, int]] = [{} for _ in self.outcomes]
        for (at, name), count in Counter(zip(outcome[rows].tolist(), label[rows].tolist(), strict=True)).items():
            labelled[at][label_names[name]] = count
        decided = np.bincount(outcome[rows[0] if len(rows) == _RECENT_LABELS else 0 :], minlength=len(self.outcomes))
        return Scorecard(decided[:, None], self.outcomes, self.is_routine, labelled, [{} for _ in self.outcomes])

    def report(self, context: str, rule: Rule, labels_are_fair: bool) -> dict[str, Any]:
        """`labels_are_fair` says that passed items are labelled as readily as others, with no audit."""
        own = {at: outcome for at, outcome in enumerate(self.outcomes) if outcome.context == context}
        decided = {at: int(self.decided[at].sum()) for at in own}
        actions: Counter[str] = Counter()
        confusion: dict[str, Counter[str]] = {}
        evidence: dict[str | None, Counter[str]] = {}  # what passed is one stratum, whether audited or not
        for at, outcome in own.items():
            actions[outcome.action] += decided[at]
            confusion.setdefault(outcome.action, Counter()).update(self.labelled[at])
            found = evidence.setdefault(None if outcome.passed else outcome.action, Counter())
            found.update(self.sampled[at])
            found.update(self.labelled[at] if not outcome.passed or outcome.audited or labels_are_fair else {})
        items, cost, known = actions.total(), 0.0, bool(actions.total())
        seen: Counter[str] = Counter()
        passed: Counter[str] = Counter()
        for at, outcome in own.items():
            found = +evidence[None if outcome.passed else outcome.action]
            known &= bool(found) or decided[at] <= (not outcome.passed) * _NEGLIGIBLE_SHARE * items
            for name, count in found.items():
                estimate = decided[at] * count / found.total()
                seen[name] += estimate  # type: ignore[assignment]
                passed[name] += estimate * (outcome.passed and not outcome.audited)  # type: ignore[assignment]
                cost += estimate * rule.cost_of(name, outcome.action)
        return {
            "actions": dict(+actions),
            "labels": {action: dict(+found) for action, found in confusion.items() if +found},
            "cost": cost / items if known else None,
            "passed": {name: passed[name] / seen[name] for name in sorted(+seen)} if known else None,
        }
