"""Cross-validation: each item goes through the pipeline with a model that was trained without it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from beltwise.configs.line import LineSettings
from beltwise.configs.schema import Config
from beltwise.detectors.arrays import Bools, Ints, Values
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import runs
from beltwise.detectors.segmenters.kinds import suited_to_ids
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.detectors.training.data.reading import ranked, read_examples
from beltwise.detectors.training.data.suspects import describe_suspects
from beltwise.detectors.training.fitting import Progress
from beltwise.stream.datasets.columns import typed
from beltwise.stream.datasets.executors import Executor
from beltwise.stream.datasets.parts import chains, head_of, naming
from beltwise.stream.datasets.sample import rows_to_hold
from beltwise.stream.datasets.survey import Survey
from beltwise.stream.evaluation.decided import Decided
from beltwise.stream.evaluation.events import EventScore
from beltwise.stream.evaluation.figures import Summary
from beltwise.stream.evaluation.runner import Runner, frozen_pipeline
from beltwise.stream.evaluation.scored import Scored, require_classes, unlabelled_notes
from beltwise.stream.evaluation.summary import of_contexts
from beltwise.stream.evaluation.table_runner import TableRunner
from beltwise.stream.log import Block, Stop
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.tables import Chunk, Table, Tables
from beltwise.stream.tables.table import FirstCells
from beltwise.stream.training.files import reader_for, request_for
from beltwise.stream.training.in_memory import fit, train
from beltwise.stream.training.request import extractor_for

_LEEWAY = 0.1
"""How far a cut may move, as a share of a fold, so as not to cut an item."""


def cross_validated(
    table: Tables,
    folds: int,
    config: Config,
    executor: Executor,
    progress: Progress,
    *,
    target: str | None = None,
    sample: int | None = None,
) -> dict[str, Summary]:
    """By context. Ready items are dealt into folds one by one, and a feed in stretches."""
    policies = {MAIN: config.policy} | {name: each.policy or config.policy for name, each in config.contexts.items()}
    if _is_a_feed(config):
        parts = _by_stretches(table, folds, config, progress)
    else:
        dataset, notes = _items_of(table, config, executor, sample)
        with naming(table.name):
            scored = _by_items(dataset, folds, config, progress)
        parts = {MAIN: replace(scored, notes=(*notes, *scored.notes))}
    return of_contexts(parts, {name: part.rule(policies[name]) for name, part in parts.items()}, target)


def cross_validated_events(table: Table, folds: int, config: Config, progress: Progress) -> EventScore:
    folded = _feed_folds(table, folds, config, progress)
    return sum((runner.events(held) for runner, held in folded), EventScore())


def _is_a_feed(config: Config) -> bool:
    """Whether items have to be found before they can be held out, or the main policy is not for all of them."""
    is_cut = config.segmenter and not config.segmenter.items_are_given
    has_rivals = config.data.context and any(each.policy or each.model for each in config.contexts.values())
    extractor = extractor_for(config, has_ids=bool(config.data.item), has_contexts=bool(config.data.context))
    return bool(extractor.is_raw or is_cut or has_rivals)


def _items_of(table: Tables, config: Config, executor: Executor, sample: int | None) -> tuple[Dataset, list[str]]:
    """All the items if they fit the sample, and otherwise a weighted sample; and notes on them."""
    roles, request = request_for(table, config)
    roles = roles._replace(context=None)
    rows = sample or rows_to_hold(len(roles.channels))
    if len(head := head_of(table, roles, rows)) <= rows:
        with naming(table.name):
            if request.extractor.takes_as_it_is(dataset := typed(roles.dataset(head))):
                return dataset, []
            found = request.extractor.items(dataset)
            return found.dataset(request.features), found.notes
    # A cap is certified on items of equal weight, which rules out favouring the rare classes.
    reader = replace(reader_for(head, roles, request), is_stratified=not config.policy.is_capped)
    del head
    survey = Survey.of(chains(table.files, reader.ids, executor), reader, executor)
    with naming(table.name):
        dataset = survey.dataset(items := survey.drawn())
    note = (
        f"The folds are of a sample of {len(items.keys):,} of the {sum(survey.items.values()):,} items, and each "
        "counts for those that it stands for. --sample takes more."
    )
    return dataset, [*survey.notes, note]


def _by_items(dataset: Dataset, folds: int, config: Config, progress: Progress) -> Scored:
    examples, labels, notes = read_examples(dataset)
    notes += describe_suspects(examples, labels, dataset.names)
    if not (splits := examples.folds(folds, np.random.default_rng(config.training.seed))):
        raise InputError("there are too few items or groups to hold any out; add more")
    segmenter = suited_to_ids(None, has_ids=examples.bounds is not None)
    longest = max(int(examples.lengths.max()), segmenter.max_frames)  # each item is judged whole, as in training
    line = LineSettings(policy=config.policy, segmenter=segmenter.model_copy(update={"max_frames": longest}))
    pieces = []
    for done, (training, test) in enumerate(splits, 1):
        own, held = examples.take(training), examples.take(test)
        item = np.repeat(np.arange(len(own)), own.lengths)
        per_item = {"weights": own.weights, "groups": own.groups, "time": own.times}
        given: dict[str, Any] = {role: column[item] for role, column in per_item.items() if column is not None}
        given |= config.training.model_dump(exclude_unset=True) | {"items": None if own.bounds is None else item}
        y = np.array(labels, object)[own.truth[item]]
        model = fit(own.rows, y, features=dataset.names, policy=config.policy, **given)
        require_classes(model.class_names)
        block = Block(held.rows, key=None if held.bounds is None else list(test.repeat(held.lengths).tolist()))
        decided = Decided.of(Runner(frozen_pipeline({MAIN: model}, line)).process([block, Stop()]), model.class_names)
        pieces.append(replace(decided, item=test, label=np.array(model.class_names, object)[held.truth]))
        progress(done, len(splits))
    # Folds in time test on all that follows them, so the last to decide an item is the one that knows most.
    rows = Decided.joined(pieces[::-1])
    rows = rows[np.unique(rows.item, return_index=True)[1]]
    if untested := len(examples) - len(rows):
        notes.append(f"{untested:,} items only ever served for training.")
    weights = None if dataset.weights is None else examples.weights[rows.item]
    return Scored(rows, examples.class_weights / examples.weights.sum(), weights, model.certificate, notes=tuple(notes))


def _by_stretches(table: Table, folds: int, config: Config, progress: Progress) -> dict[str, Scored]:
    pieces, models = list[Decided](), list[Model]()
    for runner, held in _feed_folds(table, folds, config, progress):
        models.append(model := runner.pipeline.model)
        require_classes(model.class_names)
        if model.class_names != models[0].class_names:
            raise InputError(f"{table.name}: some class occurs in just one fold; record more of it, or use fewer folds")
        pieces += runner.true_items(held)
    whole = Decided.joined(pieces)
    if not (whole.truth >= 0).any():
        raise InputError(f"{table.name}: no labelled item was found in any fold; check the segmenter")
    shares = np.mean([model.shares for model in models], axis=0)
    return {
        name: Scored(rows, shares, certificate=model.certificate, notes=tuple(unlabelled_notes(rows)))
        for name, rows in runner.by_rule(whole).items()
        if len(rows)
    }


def _feed_folds(table: Table, folds: int, config: Config, progress: Progress) -> Iterator[tuple[TableRunner, Table]]:
    """For each fold, a runner with the whole feed trained on the other rows, and the rows that it left out."""
    if own_models := list(config.model_files):
        raise InputError(f"folds train one model, and contexts.{own_models[0]} has its own; give MODEL before the data")
    roles, request = request_for(table, config)
    rows = roles.read(table)
    with naming(table.name):
        dataset = typed(roles.dataset(rows))
    filled = {}
    if roles.context:
        filled[roles.context] = _carried_on(rows.texts[roles.context], dataset.groups)
        dataset = replace(dataset, context=filled[roles.context])
    fold = np.zeros(len(dataset), np.int64) if dataset.groups is None else _folds_of_groups(dataset, folds)
    if not fold.any():
        fold = _folds_of_stretches(ranked(rows.texts[roles.item or config.data.label], "items")[1], folds)
        if dataset.seq is None:  # so that nothing spans the stretch that is held out
            dataset = replace(dataset, seq=np.arange(len(dataset)))
    if len(numbers := np.unique(fold)) < 2:
        raise InputError(f"{table.name}: there are too few rows to hold any out; add more")
    for done, number in enumerate(numbers, 1):
        known = fold != number
        with naming(table.name):
            model = train(dataset.take(np.flatnonzero(known)), request)
        yield TableRunner({MAIN: model}, config.line, config.data), _Rows(table, ~known, filled)
        progress(done, len(numbers))


def _carried_on(contexts: Values, groups: Values | None) -> Values:
    """A context holds for its source until another is named, which may be in an earlier fold."""
    source = 0 if groups is None else ranked(groups, "groups")[1]
    rows = pl.DataFrame({"context": pl.Series(contexts.tolist(), dtype=pl.String)}).with_columns(source=source)
    return rows.select(pl.col("context").forward_fill().over("source")).to_series().to_numpy()


def _folds_of_groups(dataset: Dataset, folds: int) -> Ints:
    """Whole recordings, neighbours together. If each has just one label, every class is divided by itself."""
    assert dataset.groups is not None
    _, firsts, group = np.unique(ranked(dataset.groups, "groups")[1], return_index=True, return_inverse=True)
    strata, fold = np.zeros_like(firsts), np.zeros_like(firsts)
    if dataset.y is not None and np.array_equal(labels := ranked(dataset.y, "y")[1], labels[firsts][group]):
        strata = labels[firsts]
    for stratum in np.unique(strata):
        own = firsts[strata == stratum]
        fold[strata == stratum] = own.argsort().argsort() * min(folds, len(own)) // len(own)
    return fold[group]


def _folds_of_stretches(ids: Ints, folds: int) -> Ints:
    """Stretches of about equal length, which end where `ids` change if they do so nearby."""
    fold, changes = np.zeros(len(ids), np.int64), runs(ids, len(ids))
    for cut in np.arange(1, folds) * len(ids) // folds:
        nearest = changes[abs(changes - cut).argmin()]
        fold[nearest if abs(nearest - cut) <= _LEEWAY * len(ids) / folds else cut :] += 1
    return fold


class _Rows(Table):
    """Some rows of another table, in which the `texts` replace whole columns."""

    def __init__(self, table: Table, chosen: Bools, texts: dict[str, Values]) -> None:
        self.name, self.columns, self._table, self._chosen = table.name, table.columns, table, chosen
        self._texts = texts

    def chunks(self, numbers: Sequence[str] = (), texts: Sequence[str] = ()) -> Iterator[Chunk]:
        done = 0
        for chunk in self._table.chunks(numbers, texts):
            span, done = slice(done, done + len(chunk)), done + len(chunk)
            replaced = {name: column[span] for name, column in self._texts.items() if name in texts}
            if len(rows := np.flatnonzero(self._chosen[span])):
                yield Chunk(chunk.numbers, chunk.texts | replaced)[rows]

    def first_cells(self, columns: Sequence[str]) -> dict[str, FirstCells]:
        return self._table.first_cells(columns)
