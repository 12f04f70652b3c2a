"""Scored items with their labels, wherever they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import repeat
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from beltwise.detectors.arrays import Bits, Bools, Floats, Indices, Ints, Values
from beltwise.detectors.decisions.caps import Certificate
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.decisions.rule import Evidence, Rule, Verdicts
from beltwise.detectors.errors import InputError
from beltwise.detectors.metrics.confusion import CONFIDENCE, Estimate
from beltwise.detectors.model import Model
from beltwise.stream.outputs import Decisions
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.pipeline.pipeline import Pipeline


class Fate(IntEnum):
    """What a segmenter made of a true item, or that a decision had no item of its own."""

    FOUND = 0
    MERGED = 1
    """It got the decision of its neighbour."""
    MISSED = 2
    """It got none and so passed, whatever the policy. It has no scores."""
    SPARE = 3
    """A decision, which has no label."""


@dataclass(frozen=True, eq=False)
class Scored:
    classes: tuple[str, ...]
    shares: Floats
    """The priors of a policy that states none."""
    evidence: Evidence
    truth: Ints
    """(items,): class indices, or -1 without a label."""
    source: Values
    item: Ints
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
    fate: Bits | None = None
    """Each row's `Fate`, if the rows are the true items of a recording."""

    def __len__(self) -> int:
        return len(self.truth)

    def rule(self, policy: Policy) -> Rule:
        return Rule(policy, self.classes, self.shares, self.certificate)

    def having(self, fate: Fate) -> Bools:
        rows: Bools = (np.zeros(len(self), np.uint8) if self.fate is None else self.fate) == fate
        return rows

    def decide(self, rule: Rule) -> Verdicts:
        verdicts = rule.decide(self.evidence)
        verdicts.action[self.having(Fate.MISSED)] = rule.routine
        return verdicts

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
        weights, is_known = np.ones(len(self)) if self.weights is None else self.weights, self.truth >= 0
        rows = {
            "missed": self.having(Fate.MISSED) & is_known,
            "merged": self.having(Fate.MERGED) & is_known,
            "spare": self.having(Fate.SPARE),
        }
        return {name: round(weights[chosen].sum()) for name, chosen in rows.items()}

    @property
    def all_notes(self) -> list[str]:
        if not any((errors := self.segmenting_errors()).values()):
            return list(self.notes)
        said = (
            "The segmenter missed {missed:,} items, which are charged as passed, and merged {merged:,} with a "
            "neighbour. It made {spare:,} spare decisions, which are charged as for the commonest class."
        )
        return [said.format_map(errors), *self.notes]


class Decided(NamedTuple):
    """Many batches of decisions as one, by name."""

    source: Values
    item: Ints
    first: Ints
    last: Ints
    action: Values
    flags: Bits
    scores: Floats
    context: Values
    fate: Bits
    """All are `Fate.FOUND`, until they are matched with true items."""

    @classmethod
    def of(cls, batches: Sequence[Decisions], classes: Sequence[str]) -> "Decided":
        def columns(batch: Decisions) -> tuple[Values, ...]:
            sources, actions = np.array(batch.sources, object), np.array(batch.actions, object)
            return (
                sources[batch.source],
                batch.item,
                batch.first,
                batch.last,
                actions[batch.action],
                batch.flags,
                widened(batch.log_likelihood, batch.classes, classes),
                np.array([batch.context or MAIN], object).repeat(len(batch)),
                np.zeros(len(batch), np.uint8),
            )

        names, numbers, bits = np.empty(0, object), np.empty(0, np.int64), np.empty(0, np.uint8)
        none = cls(names, numbers, numbers, numbers, names, bits, np.empty((0, len(classes))), names, bits)
        return cls._make(map(np.concatenate, zip(none, *map(columns, batches), strict=True)))

    @property
    def evidence(self) -> Evidence:
        """Decisions carry no anomaly score, which only a model of one class would need."""
        return Evidence(self.scores, np.zeros(len(self.flags)), self.flags)


def widened(scores: Floats, known: Sequence[str], classes: Sequence[str]) -> Floats:
    """Scores for the `known` classes as scores for `classes`. One that was not known was impossible."""
    if list(known) == list(classes):
        return scores
    by_name, absent = dict(zip(known, scores.T, strict=True)), np.full(len(scores), -np.inf)
    return np.column_stack([by_name.get(name, absent) for name in classes])


def places(names: Values, known: Sequence[str]) -> Ints:
    """Each name's index, or -1."""
    index = {name: at for at, name in enumerate(known)}
    return np.fromiter(map(index.get, names.tolist(), repeat(-1)), np.int64, len(names))


def rules_of(pipeline: Pipeline) -> dict[str, Rule]:
    """The main context's, and those of the contexts with their own policy or model. Others decide as the main one."""
    contexts = pipeline.settings.contexts
    return {
        name: plan.rule
        for name, plan in pipeline.layout.plans.items()
        if name == MAIN or plan.model_name != MAIN or contexts[name].policy
    }


def require_classes(classes: Sequence[str]) -> None:
    if len(classes) < 2:
        raise InputError(
            "the model knows one class, so it has no costs to weigh. Set its limit with training.novelty_rate or "
            "policy.max_false_alarm, and count its alarms on a labelled recording with `beltwise score --events`"
        )
