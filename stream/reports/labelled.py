"""The items that got labels, as a table that `train` reads. The journal is replayed to find their frames."""

import logging
from collections import Counter
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.errors import InputError
from beltwise.stream.datasets.columns import LABEL_WEIGHT
from beltwise.stream.pipeline import pending as p
from beltwise.stream.pipeline.scorecard import Recount
from beltwise.stream.pipeline.selection import Selection
from beltwise.stream.reports.journal_reading import decisions_in
from beltwise.stream.reports.period import Period
from beltwise.stream.service.journalling.journal import Journal
from beltwise.stream.tables import Writer
from beltwise.stream.tables.decisions import by_channel, texts_of

_log = logging.getLogger("beltwise")


class _Example(NamedTuple):
    frames: Floats
    label: str
    has_passed: bool
    is_fair: bool
    """False if the item was picked for how it looks."""
    context: str


def write_items(journal: Journal, writer: Writer, period: Period, context: str) -> None:
    """Of the model that this context uses, as that model saw them."""
    examples: dict[str, _Example] = {}

    def note(change: Recount) -> None:
        if change.item and change.label is not None and change.by >= 0 and period.holds(change.clock):
            name = f"{change.source}/{change.item.facts[p.NUMBER]}"
            fate = change.outcome
            examples[name] = _Example(change.item.frames.copy(), change.label, fate.passed, change.by > 0, fate.context)

    oldest = min(journal.snapshots(), default=journal.end)
    pipeline = journal.recover(oldest.position, listener=note)
    plans = pipeline.layout.plans
    model = pipeline.models[plans[context].model_name]
    routines = {name: plan.rule.actions[plan.rule.routine] for name, plan in plans.items()}
    routines = {name: routine for name, routine in routines.items() if plans[name].model_name == context}
    examples = {
        name: each
        for name, each in examples.items()
        if each.context in routines and each.frames.shape[1] == len(model.features)
    }
    if not examples:
        raise InputError(f"{journal.folder}: its journal holds no label for an item of that period")

    lengths = [len(each.frames) for each in examples.values()]
    own = {
        "item": texts_of(list(examples), len(examples)),
        "label": texts_of([each.label for each in examples.values()], len(examples)),
        LABEL_WEIGHT: _weights(list(examples.values()), _items_by_fate(journal, period, routines)),
    }
    frames = np.concatenate([each.frames for each in examples.values()])
    columns = by_channel(frames, model.features, model.categories)
    writer.write(columns | {name + "_" * (name in columns): column.repeat(lengths) for name, column in own.items()})
    if max(lengths) > 1:
        _log.info("Items have several frames, so train with --item item.")


def _items_by_fate(journal: Journal, period: Period, routines: dict[str, str]) -> list[int]:
    """How many were rejected, and how many passed."""
    items: Counter[bool] = Counter()
    for batch in decisions_in(journal, period):
        if (routine := routines.get(batch.context or "")) is not None:
            has_passed = (np.array(batch.actions) == routine)[batch.action]
            items.update((has_passed if batch.audit is None else has_passed | batch.audit).tolist())
    return [items[False], items[True]]


def _weights(examples: list[_Example], items: list[int]) -> Floats:
    """They undo a difference between passed and rejected items in the chance of a label, and add up to the effective
    number of labels."""
    has_passed, is_fair = np.array([(each.has_passed, each.is_fair) for each in examples]).T
    chances = Selection(np.array([items, np.bincount(has_passed[is_fair], minlength=2)], float)).chances
    if chances is None:
        return np.ones(len(examples))
    if not all(chances):
        unlabelled = ("rejected", "passed")[chances.index(0)]
        _log.warning("No %s item has a label, so these are no fair sample. Add other data to train on.", unlabelled)
        return np.ones(len(examples))
    weights: Floats = 1 / np.where(is_fair, np.take(chances, has_passed), max(chances))
    return weights * float(weights.sum() / (weights**2).sum())
