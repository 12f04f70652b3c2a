"""Evaluating on files. Every count is exact; measures of the scores rest on a sample once they outgrow it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, repeat

import numpy as np

from beltwise.configs.schema import Config
from beltwise.detectors.archive import pack, unpack
from beltwise.detectors.arrays import Ints, Values
from beltwise.detectors.decisions.rule import Evidence, Rule
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.detectors.training.fitting import Progress
from beltwise.stream.datasets.columns import Roles, choose_features
from beltwise.stream.datasets.executors import Executor, while_wanted
from beltwise.stream.datasets.parts import chains, head_of, naming
from beltwise.stream.datasets.sample import KeyedItems, Sample, random_keys, rows_to_hold
from beltwise.stream.datasets.survey import Survey
from beltwise.stream.evaluation.figures import Summary
from beltwise.stream.evaluation.folds import cross_validate
from beltwise.stream.evaluation.items import Fate, Scored, places, require_classes, widened
from beltwise.stream.evaluation.playback import Labelled, Playback, require_few_labels
from beltwise.stream.evaluation.summary import of_contexts, of_decisions
from beltwise.stream.evaluation.true_items import TrueItemPlayback
from beltwise.stream.passes.feed_folds import cross_validated_feed, needs_a_pipeline
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.tables import Chunk, Table, Tables
from beltwise.stream.tables.many import File, open_files
from beltwise.stream.training.files import reading_of


def held_out(
    table: Tables,
    models: Mapping[str, Model],
    config: Config,
    spread: Executor,
    *,
    delay: int | None = None,
    target: str | None = None,
    sample: int | None = None,
) -> dict[str, Summary]:
    """By context, as `rules_of` tells them apart.

    Frozen, each file is a task. Learning from labels `delay` items late is one pass, in this process.
    """
    playback = TrueItemPlayback(models, config, delay)
    require_classes(playback.rule.classes)
    rows = max((sample or rows_to_hold(len(playback.classes))) // len(playback.rules), 1)
    if delay is None:
        linked, drawn = chains(table.files, playback.ids, spread), {name: Sample(rows) for name in playback.rules}
        for others in spread(_of_files, linked, count(), repeat(pack(dict(models))), repeat(config), repeat(rows)):
            for name, other in others.items():
                drawn[name].merge(other)
    else:
        drawn = _outcomes(playback, table, 0, rows)
    if not (parts := {name: _scored(own, playback, name) for name, own in drawn.items() if own.strata}):
        raise InputError(f"{table.name}: it has no rows, or no item was found in them; give some items")
    with naming(table.name):
        return of_contexts(parts, playback.rules, target, is_census=True)


def cross_validated(
    table: Tables,
    folds: int,
    config: Config,
    spread: Executor,
    progress: Progress,
    *,
    target: str | None = None,
    sample: int | None = None,
) -> dict[str, Summary]:
    """On all the items if they fit the sample, and otherwise on the sample, by its weights."""
    if needs_a_pipeline(config):
        return cross_validated_feed(table, folds, config, progress, target)
    features, discrete = choose_features(table, config.data, config.training.discrete), config.training.discrete
    roles = Roles(config.data.model_copy(update={"context": None}), features, list(map(table.require, discrete)), True)
    rows, notes = sample or rows_to_hold(len(features)), []
    config = config.model_copy(update={"data": roles.columns})
    head = head_of(table, roles.numbers, roles.texts, rows)
    if len(head) <= rows:
        X, y, given = roles.arguments(head)
    else:
        # A cap is certified on items of equal weight, which rules out favouring the rare classes.
        reading = replace(reading_of(head, roles, config, features), is_stratified=not config.policy.is_capped)
        del head
        survey = Survey.of(chains(table.files, reading.ids, spread), reading, rows, spread)
        with naming(table.name):
            X, y, given = survey.arguments(items := survey.drawn())
        notes = [
            *survey.said,
            f"The folds are of a sample of {len(items.keys):,} of the {sum(survey.items.values()):,} items, and each "
            "counts for those that it stands for. --sample takes more.",
        ]
    assert y is not None
    with naming(table.name):
        scored, actions = cross_validate(X, y, folds, config, progress, **given)
    scored = replace(scored, notes=(*notes, *scored.notes))
    return {MAIN: of_decisions(scored, actions, scored.rule(config.policy), target)}


def _of_files(files: Sequence[File], chain: int, models: bytes, config: Config, rows: int) -> dict[str, Sample]:
    with open_files(files) as table:
        table.require(config.data.label)
        return _outcomes(TrueItemPlayback(unpack(models, dict[str, Model]), config, quiet=True), table, chain, rows)


def _outcomes(playback: Playback, table: Table, chain: int, rows: int) -> dict[str, Sample]:
    """The items' scores and flags. A stratum is a label, an action, the likeliest class, being flagged, and a fate.

    So whatever counts those is exact, and rare errors are all kept.
    """
    samples = {name: Sample(rows) for name in playback.rules}
    classes = {name: rule.classes for name, rule in playback.rules.items()}
    for whole in while_wanted(playback.play(table)):
        for name, piece in playback.by_rule(whole).items():
            drawn, rule, size = samples[name], playback.rules[name], len(piece.labels)
            if classes[name] != rule.classes:  # a label brought a new one, which was impossible before
                drawn.change_rows(partial(_widened, known=classes[name], classes=rule.classes))
                classes[name] = rule.classes
            strata, stratum = _strata(piece, rule)
            keys = random_keys(0, chain, drawn.counts.sum() + np.arange(size))
            scores = Chunk(piece.decided.scores, {"flags": piece.decided.flags})
            drawn.add(strata, KeyedItems(scores, np.ones(size, np.int64), stratum, keys, np.ones(size)))
            require_few_labels((label for label, *_ in drawn.strata), table.name)
    for drawn in samples.values():
        drawn.trim()
    return samples


def _strata(piece: Labelled, rule: Rule) -> tuple[list[tuple[object, ...]], Ints]:
    decided, known = piece.decided, defaultdict[tuple[object, ...], int](count().__next__)
    columns = piece.labels, decided.action, rule.decide(decided.evidence).likeliest, decided.flags != 0, decided.fate
    outcomes = zip(*(column.tolist() for column in columns), strict=True)
    stratum = np.fromiter(map(known.__getitem__, outcomes), np.int64, len(piece.labels))
    return list(known), stratum


def _widened(rows: Chunk, known: Sequence[str], classes: Sequence[str]) -> Chunk:
    return Chunk(widened(rows.numbers, known, classes), rows.texts)


def _scored(drawn: Sample, playback: Playback, context: str) -> tuple[Scored, Values]:
    pipeline, items = playback.pipeline, drawn.drawn()
    classes, model_name = playback.rules[context].classes, pipeline.layout.plans[context].model_name
    labels, actions = (np.array([stratum[at] for stratum in drawn.strata], object) for at in (0, 1))
    fates = np.array([stratum[-1] for stratum in drawn.strata], np.uint8)
    strange = (places(labels, classes) < 0) & (fates != Fate.SPARE)
    strangers = Counter[tuple[str | None, str]]()
    for label, action, size in zip(labels[strange], actions[strange], drawn.counts[strange].tolist(), strict=True):
        strangers[label, action] += size
    notes, weights, held = playback.notes(strangers), None, np.bincount(items.stratum)
    if (held < drawn.counts).any():
        weights = (drawn.counts / held)[items.stratum]
        notes.append(
            f"Counts, rates and costs are of all {drawn.counts.sum():,} items. The DCFs, the equal error rate, Cllr, "
            f"the tuned threshold and the charts are of a weighted sample of {held.sum():,}; --sample takes more."
        )
    size = len(items.keys)
    scored = Scored(
        classes,
        pipeline.models[model_name].shares,
        Evidence(items.rows.numbers, np.zeros(size), items.rows.texts["flags"]),
        places(labels, classes)[items.stratum],
        np.full(size, "item", object),
        np.arange(size),
        weights,
        notes=tuple(notes),
        fate=fates[items.stratum],
    )
    return scored, actions[items.stratum]
