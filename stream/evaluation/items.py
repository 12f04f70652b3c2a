"""Scored items with their labels, wherever they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Bits, Floats, Ints, Values
from beltwise.detectors.decisions.caps import Certificate
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.decisions.rule import Evidence, Rule
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.stream.core.layout import MAIN
from beltwise.stream.core.pipeline import Pipeline
from beltwise.stream.log import Labelling
from beltwise.stream.outputs import Decisions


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

    def __len__(self) -> int:
        return len(self.truth)

    def rule(self, policy: Policy) -> Rule:
        return Rule(policy, self.classes, self.shares, self.certificate)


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

    @classmethod
    def of(cls, batches: Sequence[Decisions], classes: Sequence[str]) -> "Decided":
        """A class that a batch's model lacked is impossible there."""

        def columns(batch: Decisions) -> tuple[Values, ...]:
            scores = batch.log_likelihood
            if batch.classes != list(classes):
                by_name, absent = dict(zip(batch.classes, scores.T, strict=True)), np.full(len(batch), -np.inf)
                scores = np.column_stack([by_name.get(name, absent) for name in classes])
            sources, actions = np.array(batch.sources, object), np.array(batch.actions, object)
            return (
                sources[batch.source],
                batch.item,
                batch.first,
                batch.last,
                actions[batch.action],
                batch.flags,
                scores,
                np.array([batch.context or MAIN], object).repeat(len(batch)),
            )

        names, numbers = np.empty(0, object), np.empty(0, np.int64)
        none = cls(names, numbers, numbers, numbers, names, np.empty(0, np.uint8), np.empty((0, len(classes))), names)
        return cls._make(map(np.concatenate, zip(none, *map(columns, batches), strict=True)))

    @property
    def evidence(self) -> Evidence:
        """Decisions carry no strangeness, which only a model of one class would need."""
        return Evidence(self.scores, np.zeros(len(self.flags)), self.flags)


def places(names: Values, known: Sequence[str]) -> Ints:
    """Each name's index, or -1."""
    index = {name: at for at, name in enumerate(known)}
    return np.fromiter(map(index.get, names.tolist(), repeat(-1)), np.int64, len(names))


def rules_of(pipeline: Pipeline) -> dict[str, Rule]:
    """The main context's, and those of the contexts with their own policy or model. Others decide as the main one."""
    contexts = pipeline.settings.contexts
    return {
        name: station.rule
        for name, station in pipeline.layout.stations.items()
        if name == MAIN or station.product != MAIN or contexts[name].policy
    }


def waiting(pipeline: Pipeline, labelling: Labelling, product: str = MAIN) -> list[int]:
    """The serials of that model's items that a label would reach."""
    source = pipeline.state.sources.get(labelling.source)
    return list(pipeline.state.products[product].pending.find(source.slot, labelling)) if source else []


def frames_of(pipeline: Pipeline, source: str, item: int) -> Floats | None:
    """A pipeline keeps an item's frames, after the front end, for as long as a label could still teach."""
    serials = waiting(pipeline, Labelling("", source, item))
    return pipeline.state.products[MAIN].pending.get(serials[0]).frames if serials else None


def require_classes(classes: Sequence[str]) -> None:
    if len(classes) < 2:
        raise InputError(
            "the model knows one class, so it has no costs to weigh. Set its limit with training.novelty_rate or "
            "policy.max_false_alarm, and count its alarms on a labelled recording with `beltwise score --events`"
        )
