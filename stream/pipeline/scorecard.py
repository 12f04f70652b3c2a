"""What was decided, what was done, and what each item turned out to be. Rates are estimated within each action, so
biased labels do not bend them; what no label or lab count covers is reported as unknown."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.metrics.confusion import CONFIDENCE, Estimate, expectation
from beltwise.stream.pipeline.pending import LABEL, OUTCOME, UNLABELLED, Pending, Waiting

_NEGLIGIBLE_SHARE = 0.01
"""Of the items. An action that is this rare may lack labels without making the cost unknown."""
_RECENT_LABELS = 1000
_MOST_RECENT_ITEMS = 100_000


class Disposition(NamedTuple):
    context: str
    action: str
    passed: bool
    """Whether the item was judged routine, even if the audit then took it."""
    audited: bool
    report: str | None = None
    """What the actuator did, if that is known."""
    instead: str | None = None
    """The action that the item then got, if it is not the one that was decided."""

    @property
    def taken(self) -> str:
        return self.instead or self.action


class Recount(NamedTuple):
    """A change, `by` so many, in the count of items that met an outcome or, with a `label`, that also had that."""

    clock: float
    """When the items were decided."""
    source: str
    outcome: Disposition
    label: str | None
    by: int
    """0 for a chosen label, which counts in no rate."""
    item: Waiting | None = None
    """None for a lab's count."""


RecountListener: TypeAlias = Callable[[Recount], None]


class Scorecard(Struct):
    decided: Ints
    """(outcomes, classes drawn from the posteriors)"""
    outcomes: list[Disposition] = field(default_factory=list)
    is_routine: Bools = field(default_factory=lambda: np.zeros(0, bool))
    labelled: list[dict[str, int]] = field(default_factory=list)
    """For each outcome, its labels by class."""
    sampled: list[dict[str, int]] = field(default_factory=list)
    """Likewise, from labs' counts."""

    def id_of(self, outcome: Disposition) -> int:
        if outcome not in self.outcomes:
            self.outcomes.append(outcome)
            self.labelled.append({})
            self.sampled.append({})
            self.is_routine = np.append(self.is_routine, outcome.passed)
            self.decided = np.pad(self.decided, ((0, 1), (0, 0)))
        return self.outcomes.index(outcome)

    def ids_for(self, context: str, rule: Rule) -> Ints:
        """(2, actions): without an audit, and with one."""
        plain = [Disposition(context, name, at == rule.routine, False) for at, name in enumerate(rule.actions)]
        return np.array(
            [[self.id_of(each) for each in plain], [self.id_of(Disposition(*each[:2], True, True)) for each in plain]]
        )

    def move(self, origin: int, outcome: Disposition, drawn: int, label: str | None) -> int:
        """Count an item under another outcome, whose id it returns."""
        target = self.id_of(outcome)
        self.decided[[origin, target], min(drawn, self.decided.shape[1] - 1)] += -1, 1
        if label is not None:
            self.labelled[origin][label] -= 1
            self.labelled[target][label] = self.labelled[target].get(label, 0) + 1
        return target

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

    def report(self, context: str, rule: Rule | None, labels_are_fair: bool) -> dict[str, Any]:
        """`labels_are_fair` says that passed items are labelled as readily as others, with no audit. Without
        a rule there are only counts."""
        actions: Counter[str] = Counter()
        decided: Counter[str] = Counter()
        reports: defaultdict[str, Counter[str]] = defaultdict(Counter)
        confusion: defaultdict[str, Counter[str]] = defaultdict(Counter)
        strata: defaultdict[str | None, _Stratum] = defaultdict(_Stratum)  # what passed is one, audited or not
        strays: defaultdict[str | None, _Stratum] = defaultdict(_Stratum)
        for at, outcome in enumerate(self.outcomes):
            if outcome.context != context:
                continue
            name, items = None if outcome.passed else outcome.action, int(self.decided[at].sum())
            actions[outcome.taken] += items
            decided[outcome.action] += items
            confusion[outcome.taken].update(self.labelled[at])
            if outcome.report and items:
                reports[outcome.action][outcome.report] += items
            labels = Counter(self.labelled[at] if not outcome.passed or outcome.audited or labels_are_fair else {})
            has_passed = outcome.passed and not outcome.audited
            if outcome.instead:
                has_passed = rule is not None and outcome.instead == rule.actions[rule.routine]
            # A rejected item that went astray may have its label only from a complaint, so it speaks for itself alone.
            if outcome.instead and not outcome.passed:
                strays[name].add(outcome.taken, labels.total(), has_passed, labels)
                items, labels = items - labels.total(), Counter()
            strata[name].add(outcome.taken, items, has_passed, labels + Counter(self.sampled[at]))
        for name, stray in strays.items():
            strata[name].found = +strata[name].found or stray.found
        is_known = actions.total() and all(
            +each.found or each.actions.total() <= (name is not None) * _NEGLIGIBLE_SHARE * actions.total()
            for name, each in strata.items()
        )
        filled = [each for each in (*strata.values(), *strays.values()) if each.actions.total()]
        return {
            "actions": dict(+actions),
            "decided": dict(+decided),
            "outcomes": {action: dict(each) for action, each in reports.items()},
            "passed_items": sum(each.passed for each in filled),
            "possible_actions": list(rule.actions) if rule else [],
            "labels": {action: dict(+found) for action, found in confusion.items() if +found},
            **dict.fromkeys(name + end for name in ("cost", "passed", "outgoing_defects") for end in ("", "_interval")),
            **(_estimates(filled, rule.priced()) if is_known and rule else {}),
        }


class _Stratum(Struct):
    """Items that had the same chance of a label."""

    actions: Counter[str] = field(default_factory=Counter)
    passed: int = 0
    found: Counter[str] = field(default_factory=Counter)
    """The classes of a fair sample of them."""

    def add(self, action: str, items: int, has_passed: bool, found: Counter[str]) -> None:
        self.actions[action] += items
        self.passed += items * has_passed
        self.found.update(found)

    def losses(self, classes: Sequence[str], rule: Rule) -> Floats:
        """For each class, the mean over the actions that these items got."""
        counts = np.array(list(self.actions.values()))
        losses: Floats = rule.loss_matrix(list(self.actions), classes) @ counts / counts.sum()
        return losses


def _estimates(strata: list[_Stratum], rule: Rule) -> dict[str, Any]:
    """Arrays are (strata, classes). A class that no label has shown yet still widens the intervals."""
    names = sorted({*rule.classes, *(name for each in strata for name in +each.found)})
    found = np.array([[each.found[name] for name in names] for each in strata], float)
    items, passed = np.array([[each.actions.total(), each.passed] for each in strata], float).T
    share, low, high = shares = _shares(found)
    cost, least, most = map(float, expectation(np.array([each.losses(names, rule) for each in strata]), shares, items))
    is_routine = passed > 0
    seen = np.flatnonzero(found.any(axis=0)).tolist()

    def passed_share(k: int, own: Floats, others: Floats) -> float:
        return float(passed @ own[:, k] / (items @ np.where(is_routine, own[:, k], others[:, k]) or 1))

    routine = rule.actions[rule.routine]
    is_defect = [rule.cost_of(name, routine) > rule.least_costs.get(name, 0.0) for name in names]
    outgoing: dict[str, Any] = {}
    if passed.any() and any(is_defect):
        defects = expectation(np.tile(np.array(is_defect, float), (len(strata), 1)), shares, passed)
        outgoing["outgoing_defects"], *outgoing["outgoing_defects_interval"] = map(float, defects)
    return {
        **outgoing,
        "cost": cost,
        "cost_interval": [min(least, cost), most],
        "passed": {names[k]: passed_share(k, share, share) for k in seen},
        "passed_interval": {names[k]: [passed_share(k, low, high), passed_share(k, high, low)] for k in seen},
    }


def _shares(found: Floats) -> Estimate:
    """Of each count in its row, with Clopper and Pearson's interval."""
    from scipy.special import betaincinv

    total, tail = found.sum(axis=1, keepdims=True), (1 - CONFIDENCE) / 2
    low, high = np.zeros_like(found), np.where(found < total, 1 - tail ** (1 / np.maximum(total, 1)), 1.0)
    own, rest = found[found > 0], (total - found)[found > 0]  # with many classes, most counts are 0
    low[found > 0] = betaincinv(own, rest + 1, tail)
    high[found > 0] = np.where(rest > 0, betaincinv(own + 1, np.maximum(rest, 1), 1 - tail), 1.0)
    return Estimate(found / np.maximum(total, 1), low, high)
