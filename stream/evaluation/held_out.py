"""Evaluating a model on files. Every count is exact; measures of the scores rest on a sample once they outgrow it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count, repeat

import numpy as np

from beltwise.configs.schema import Config
from beltwise.detectors.arrays import Ints
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.stream.datasets.executors import Executor, while_wanted
from beltwise.stream.datasets.parts import chains, naming
from beltwise.stream.datasets.sample import KeyedItems, StratifiedSample, random_keys, rows_to_hold
from beltwise.stream.evaluation.decided import Decided, scores_for
from beltwise.stream.evaluation.faults import judges_items, of_detector
from beltwise.stream.evaluation.figures import Summary
from beltwise.stream.evaluation.scored import Scored, require_classes, unlabelled_notes
from beltwise.stream.evaluation.summary import of_contexts
from beltwise.stream.evaluation.table_runner import RunSetup, TableRunner, require_few_labels
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.tables import Chunk, Table, Tables
from beltwise.stream.tables.many import File, open_files


def held_out(
    table: Tables,
    models: Mapping[str, Model],
    config: Config,
    executor: Executor,
    *,
    delay: int | None = None,
    target: str | None = None,
    sample: int | None = None,
) -> dict[str, Summary]:
    """By context, as `Runner.rules` tells them apart.

    Frozen, each file is a task. Learning from labels `delay` items late takes one reading, in this process.
    """
    runner = TableRunner(models, config.line, config.data, delay)
    runner.log_cautions()
    plans = runner.pipeline.layout.plans
    if not judges_items(plans[MAIN]):
        require_classes(runner.rule.classes)
    rows = max((sample or rows_to_hold(len(runner.classes))) // len(runner.rules), 1)
    if delay is None:
        linked = chains(table.files, runner.ids, executor)
        samples = {name: StratifiedSample(rows) for name in runner.rules}
        for others in executor(_of_files, linked, count(), repeat(RunSetup.of(models, config)), repeat(rows)):
            for name, other in others.items():
                samples[name].merge(other)
    else:
        samples = _sampled(runner, table, 0, rows)
    if not (parts := {name: _scored(own, runner, name) for name, own in samples.items() if own.strata}):
        raise InputError(f"{table.name}: it has no rows, or no item was found in them; give some items")
    with naming(table.name):
        detectors = {
            name: of_detector(parts.pop(name), runner.pipeline.models[plans[name].model_name], rule, target)
            for name, rule in runner.rules.items()
            if name in parts and judges_items(plans[name])
        }
        return detectors | (of_contexts(parts, runner.rules, target) if parts else {})


def _of_files(files: Sequence[File], chain: int, setup: RunSetup, rows: int) -> dict[str, StratifiedSample]:
    with open_files(files) as table:
        return _sampled(setup.runner(), table, chain, rows)


def _sampled(runner: TableRunner, table: Table, chain: int, rows: int) -> dict[str, StratifiedSample]:
    """The items' scores and flags, for each of the runner's rules."""
    samples = {name: StratifiedSample(rows) for name in runner.rules}
    classes = {name: rule.classes for name, rule in runner.rules.items()}
    for whole in while_wanted(runner.true_items(table)):
        for name, piece in runner.by_rule(whole).items():
            sample, size = samples[name], len(piece)
            if classes[name] != piece.classes:  # a label brought a new one
                sample.change_rows(partial(_with_classes, piece.classes, classes[name]))
                classes[name] = piece.classes
            strata, stratum = _strata(piece, runner.rules[name])
            keys = random_keys(0, chain, sample.counts.sum() + np.arange(size))
            scores = Chunk(piece.scores, {"flags": piece.flags})
            sample.add(strata, KeyedItems(scores, np.ones(size, np.int64), stratum, keys, np.ones(size)))
            require_few_labels((label for label, *_ in sample.strata), table.name)
    for sample in samples.values():
        sample.trim()
    return samples


def _strata(piece: Decided, rule: Rule) -> tuple[list[tuple[object, ...]], Ints]:
    """A stratum holds the items that agree in all that is counted. So counts are exact, and rare errors are kept."""
    columns = piece.label, piece.action, piece.fate, rule.decide(piece.evidence).likeliest, piece.flags != 0
    known = defaultdict[tuple[object, ...], int](count().__next__)
    outcomes = zip(*(column.tolist() for column in columns), strict=True)
    stratum = np.fromiter(map(known.__getitem__, outcomes), np.int64, len(piece))
    return list(known), stratum


def _with_classes(classes: Sequence[str], known: Sequence[str], rows: Chunk) -> Chunk:
    return Chunk(scores_for(classes, rows.numbers, known), rows.texts)


def _scored(sample: StratifiedSample, runner: TableRunner, context: str) -> Scored:
    items, plan = sample.drawn(), runner.pipeline.layout.plans[context]
    label, action, fate = np.array(list(sample.strata), object).T[:3, items.stratum]
    flags = items.rows.texts["flags"]
    rows = Decided.filled(plan.rule.classes, items.rows.numbers, flags=flags, label=label, action=action, fate=fate)
    held = np.bincount(items.stratum)
    weights = (sample.counts / held)[items.stratum] if (held < sample.counts).any() else None
    notes = [] if judges_items(plan) else unlabelled_notes(rows, weights)
    if late := runner.pipeline.counts["labels_too_late"]:
        notes.append(f"{late:,} labels came too late to be learnt; raise learning.wait_frames.")
    if weights is not None:
        notes.append(
            f"Counts, rates and costs are of all {sample.counts.sum():,} items. The DCFs, the equal error rate, Cllr, "
            f"the tuned threshold and the charts are of a weighted sample of {held.sum():,}; --sample takes more."
        )
    return Scored(rows, runner.pipeline.models[plan.model_name].shares, weights, notes=tuple(notes), is_census=True)
