"""The scored items of one model, with all that is needed to put them through any policy."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from beltwise.detectors.arrays import Bools, Floats, Indices, Ints
from beltwise.detectors.decisions.caps import Certificate
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.decisions.rule import Evidence, Rule, Verdicts
from beltwise.detectors.errors import InputError
from beltwise.detectors.metrics.confusion import CONFIDENCE, Confusion, Estimate
from beltwise.detectors.model import Model
from beltwise.stream.evaluation.decided import Decided, Fate

_UNKNOWN_LABELS_LISTED = 8


@dataclass(frozen=True, eq=False)
class Scored:
    rows: Decided
    shares: Floats
    """The priors of a policy that states none."""
    weights: Floats | None = None
    """How many items each labelled one stands for."""
    certificate: Certificate | None = None
    model: Model | None = None
    frames: Callable[[str, int], Floats | None] = lambda source, item: None
    """An item's frames as the model saw them, if they are still at hand."""
    raw_scores: Floats | None = None
    """Another detector's scores, if the evidence was fitted to them on these very items."""
    misses_known: bool = True
    """False if no passed item was checked. They are then all taken to be of the commonest class."""
    notes: tuple[str, ...] = ()
    is_census: bool = False
    """The weights stand for items that were all seen to have the same outcome, so they add no doubt."""
    rejects_known: bool = True
    """False if no rejected item was checked either. Each is then taken to be of the class that it looks like."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.rows.classes

    @cached_property
    def evidence(self) -> Evidence:
        return self.rows.evidence

    @cached_property
    def truth(self) -> Ints:
        return self.rows.truth

    def rule(self, policy: Policy) -> Rule:
        return Rule(policy, self.classes, self.shares, self.certificate)

    def having(self, fate: Fate) -> Bools:
        rows: Bools = self.rows.fate == fate
        return rows

    def decide(self, rule: Rule) -> Verdicts:
        verdicts = rule.decide(self.evidence)
        verdicts.action[self.having(Fate.MISSED)] = rule.routine
        return verdicts

    def count(self, rows: Bools) -> int:
        """How many items were seen, of those that these rows stand for."""
        return round(self.weights[rows].sum()) if self.is_census and self.weights is not None else int(rows.sum())

    def confusion(self, choices: Ints | Indices, columns: int) -> Confusion:
        """Of the labelled items, by class and by choice. A choice of -1 leaves the item out."""
        truth = np.where(choices >= 0, self.truth, -1)
        found = Confusion.of(truth, choices.clip(0), (len(self.classes), columns), self.weights)
        counts = found.weight.round()
        return Confusion(counts, counts, np.ones((1, columns))) if self.is_census else found

    def spare_cost(self, rule: Rule, actions: Ints | Indices, names: Sequence[str]) -> Estimate:
        """What spare decisions add to the cost per labelled item. `actions` are places among `names`."""
        if not (is_spare := self.having(Fate.SPARE)).any():
            return Estimate(0.0, 0.0, 0.0)
        weights = np.ones(len(self)) if self.weights is None else self.weights
        costs = rule.loss_matrix(names)[rule.priors.argmax(), actions[is_spare]]
        total = weights[is_spare] @ costs
        doubt = ndtri((1 + CONFIDENCE) / 2) * np.sqrt(weights[is_spare] @ costs**2)  # their number is taken as Poisson
        return Estimate(total, max(total - doubt, min(total, 0)), total + doubt).scaled(
            1 / weights[self.truth >= 0].sum()
        )

    def segmenting_errors(self) -> dict[str, int]:
        """How many labelled items were `missed` and `merged`, and how many decisions were `spare`."""
        weights = np.ones(len(self)) if self.weights is None else self.weights
        is_known = self.truth >= 0
        rows = {
            "missed": self.having(Fate.MISSED) & is_known,
            "merged": self.having(Fate.MERGED) & is_known,
            "spare": self.having(Fate.SPARE),
        }
        return {name: round(weights[chosen].sum()) for name, chosen in rows.items()}

    @cached_property
    def all_notes(self) -> list[str]:
        if not any((errors := self.segmenting_errors()).values()):
            return list(self.notes)
        said = (
            "The segmenter missed {missed:,} items, which are charged as passed, and merged {merged:,} with a "
            "neighbour. It made {spare:,} spare decisions, which are charged as for the commonest class."
        )
        return [said.format_map(errors), *self.notes]


def unlabelled_notes(rows: Decided, weights: Floats | None = None) -> list[str]:
    """For a report, on the items whose label is no class."""
    left_out = np.flatnonzero((rows.truth < 0) & (rows.fate != Fate.SPARE))
    weights = np.ones(len(rows)) if weights is None else weights
    alike = Counter(zip(*(column[left_out].tolist() for column in (rows.label, rows.action, weights)), strict=True))
    counts = Counter[tuple[str | None, str]]()
    for (label, action, weight), count in alike.items():
        counts[label, action] += weight * count
    return [
        f"Left out {round(count):,} items that got {action!r}, for "
        + ("no label." if label is None else f"the label {label!r}, which the model lacks.")
        for (label, action), count in counts.most_common(_UNKNOWN_LABELS_LISTED)
    ]


def require_classes(classes: Sequence[str]) -> None:
    if len(classes) < 2:
        raise InputError(
            "the model knows one class, so it has no costs to weigh here. Set its limit with training.novelty_rate or "
            "policy.max_false_alarm, and count its errors on a labelled table with `beltwise score --events`"
        )
