"""Training on files: in memory if they fit the sample, and otherwise out of core."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from beltwise.configs.schema import Columns, Config, read_config
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.feed import Feed
from beltwise.detectors.model import Model
from beltwise.detectors.segmenters.kinds import EACH_FRAME, KINDS
from beltwise.detectors.segmenters.settings import Segmenting
from beltwise.detectors.training.data.dataset import check_features
from beltwise.detectors.training.fitting import FOLLOWS_THE_ORDER, Progress
from beltwise.detectors.training.good_only.long_tails import certify_screened
from beltwise.stream.datasets.columns import (
    GOOD_WORDS,
    LABEL_WEIGHT,
    SEQ,
    Roles,
    choose_features,
    typed,
    warn_of_counters,
)
from beltwise.stream.datasets.executors import Executor, thread_map
from beltwise.stream.datasets.extractor import Extractor
from beltwise.stream.datasets.holdout import hold_out
from beltwise.stream.datasets.leaks import without_leaks
from beltwise.stream.datasets.outside_labels import Order, Ranges
from beltwise.stream.datasets.parts import chains, head_of, naming
from beltwise.stream.datasets.reader import SAMPLES_PER_RECORDING, ItemReader, require_short_recording, too_long
from beltwise.stream.datasets.sample import rows_to_hold
from beltwise.stream.datasets.survey import Survey
from beltwise.stream.history.choosing import remembered
from beltwise.stream.history.frames import open_frames
from beltwise.stream.tables import Chunk, Table, Tables
from beltwise.stream.training.caps import capped
from beltwise.stream.training.front_end import settled
from beltwise.stream.training.in_memory import train, with_feed
from beltwise.stream.training.out_of_core import items_in_files
from beltwise.stream.training.request import TrainingRequest, extractor_for
from beltwise.stream.training.resting import holding, resting_channels

log = logging.getLogger("beltwise")


def fit_files(
    paths: str | PathLike[str] | Sequence[str | PathLike[str]],
    config: Config | Mapping[str, Any] | str | PathLike[str] | None = None,
    *,
    all_good: bool = False,
    sample: int | None = None,
    spread: Executor | None = None,
    on_features: Callable[[list[str]], None] | None = None,
    ranges: Ranges | None = None,
    order: Order | None = None,
    progress: Progress | None = None,
) -> Model:
    """Train on tables, or folders of them, in flat memory. It is what `beltwise train` does.

    Args:
        config: A config file, or its tables as a mapping, such as `{"data": {"item": "part"}}`.
        all_good: There are no labels, and the model is an anomaly detector.
        sample: The most rows to hold. By default they are four million cells.
        spread: An executor, which is any function like `map`. By default tasks run on this machine's cores.
        on_features: Hears the features, once they are chosen.
        ranges, order, progress: As for `fit`.
    """
    if not isinstance(config, Config):
        config = Config(**config) if isinstance(config, Mapping) else read_config(Path(config) if config else None)
    if sample is not None and sample < 1:
        raise InputError(f"a sample of {sample} rows is none; give at least 1")
    with ExitStack() as stack:
        executor = spread or stack.enter_context(thread_map())
        listed = [paths] if isinstance(paths, str | PathLike) else paths
        found = stack.enter_context(open_frames([fspath(path) for path in listed], config, executor=executor))
        table, config, executor = found.table, found.config, found.executor
        roles, request = request_for(table, config, all_good=all_good, ranges=ranges, order=order)
        request = replace(request, progress=progress)
        sample_rows = sample or rows_to_hold(len(roles.channels))
        head, is_everything = _head(table, roles, request, sample_rows)
        if on_features:
            on_features(list(request.features))
        if config.data.features is None and not request.extractor.is_raw:
            warn_of_counters(head, roles)
        if is_everything:
            with naming(table.name):
                model = train(typed(roles.dataset(head)), request)
        else:
            with naming(table.name):
                request, notes = settled(request, roles.dataset(head))
                reader = reader_for(head, roles, request)
            notes += [f"That was settled on the first {len(head):,} rows."] if notes else []
            resting = resting_channels(roles.dataset(head))
            del head
            model = holding(_train_out_of_core(table, reader, request, notes, executor), resting)
    if roles.item and request.feed.segmenter.uses_item_column:
        model = replace(model, feed=model.feed.model_copy(update={"item_column": roles.item}))
    if config.join:
        model = replace(model, feed=model.feed.model_copy(update={"join": config.join}))
    if found.tags:
        tags, notes = remembered(found.tags, model.inputs)
        model = replace(model, feed=model.feed.model_copy(update={"tags": tags}), report=(*notes, *model.report))
    return model


def request_for(
    table: Table, config: Config, *, all_good: bool = False, ranges: Ranges | None = None, order: Order | None = None
) -> tuple[Roles, TrainingRequest]:
    """The columns to read, and what a config asks of training on them."""
    columns = config.data
    extractor = extractor_for(config, has_ids=bool(columns.item), has_contexts=bool(columns.context))
    label = None
    if ranges is None and order is None:
        label = _label_column(table, columns.label, extractor.feed.segmenter, all_good)
        if extractor.feed.segmenter.hmm_settings and not columns.item:  # labels cannot tell touching items apart
            columns = columns.model_copy(update={"item": table.find("item")})
    columns = columns.model_copy(update={"weight": columns.weight or table.find(LABEL_WEIGHT)})
    features = choose_features(table, columns, config.training.discrete)
    if all_good:
        _warn_of_faulty_rows(table, columns, features)
    if label and columns.features is None:
        features = without_leaks(table, features, config)
    channels = list(dict.fromkeys([*features, *filter(table.find, extractor.feed.watched)]))
    discrete = list(map(table.require, config.training.discrete))
    check_features(channels, discrete)
    seq = table.find(SEQ) if extractor.is_raw and table.find(SEQ) not in channels else None
    roles = Roles(
        channels, discrete, label, columns.item, columns.group, columns.time, columns.context, columns.weight, seq
    )
    training = config.training.model_copy(update={"discrete": discrete})
    return roles, TrainingRequest(extractor, features, training, config.policy, ranges, order)


def reader_for(head: Chunk, roles: Roles, request: TrainingRequest) -> ItemReader:
    """`head` has the table's first rows, one more than a sample."""
    return ItemReader(roles, request.extractor, request.features, len(head) - 1, request.training.seed).suited_to(head)


def _label_column(table: Table, name: str, segmenter: Segmenting, all_good: bool) -> str | None:
    """Catches `all_good` where it was forgotten."""
    if all_good:
        return None
    if not table.find(name) and segmenter.items_are_faults:
        raise InputError(
            f"{table.name} has no column {name!r}; if all its rows are healthy give --all-good, "
            "and otherwise name the column as --label"
        )
    table.require(name)
    return name


def _warn_of_faulty_rows(table: Table, columns: Columns, features: Sequence[str]) -> None:
    """A plant's verdicts are seldom named `label`, so any other column that says good of only some rows counts too."""
    named = *columns.ignore, columns.item, columns.group, columns.time, columns.context
    label, known = table.find(columns.label), {*features, *map(table.find, filter(None, named))}
    others = [name for name in table.columns if name == label or name not in known]
    for name, first in table.first_cells(others).items():
        values = set(first.cells.unique())
        words = {value.casefold() for value in values}
        has_mixed_verdicts = bool(words & GOOD_WORDS and words - GOOD_WORDS)
        if has_mixed_verdicts or (name == label and len(values) > 1):
            log.warning(
                "--all-good takes every row for good, though %r has several values (%s); remove any faulty rows.",
                name,
                listing(sorted(values)),
            )


def _head(table: Tables, roles: Roles, request: TrainingRequest, sample_rows: int) -> tuple[Chunk, bool]:
    """The first rows, and whether they are all."""
    most = SAMPLES_PER_RECORDING * sample_rows
    if request.has_outside_labels or request.feed.segmenter.hmm_settings or request.has_monitor:  # of the whole stream
        head = head_of(table, roles, most)
        if len(head) > most:
            raise too_long(f"{table.name}: a feed for an HMM, a monitor, --ranges or --order", most, "train on less")
        return head, True
    if request.extractor.is_raw and len(table.files) == 1:  # a lone recording has to be held anyway
        head = head_of(table, roles, most)
        with naming(table.name):
            require_short_recording(head, most)
        return head, True
    head = head_of(table, roles, sample_rows)
    return head, len(head) <= sample_rows


def _train_out_of_core(
    table: Tables, reader: ItemReader, request: TrainingRequest, notes: list[str], executor: Executor
) -> Model:
    """Choose on a sample of the items, and then fit the choice on all of them."""
    files = chains(table.files, reader.ids, executor)
    survey = whole = Survey.of(files, reader, executor)
    on_the_sample = request
    certifying = None
    if request.policy and request.policy.is_capped:
        with naming(table.name):
            whole.require_items()
            certifying, holdout = hold_out(whole.sample, request.policy.target, reader.seed)
        survey = Survey.of(files, replace(reader, holdout=holdout), executor)
        on_the_sample = replace(on_the_sample, policy=None)
    if request.extractor.is_raw:
        segmenter = request.feed.segmenter
        ready = _of_ready_items(segmenter)
        on_the_sample = replace(on_the_sample, extractor=ready, is_for_an_alarm=segmenter.items_are_faults)
    with naming(table.name), items_in_files(survey, executor) as all_items:
        model = train(survey.dataset(survey.drawn(whole)), on_the_sample, all_items)
        if certifying:
            model = certify_screened(model, whole.dataset(certifying, model.categories))
        model = replace(model, report=(*whole.notes, *[FOLLOWS_THE_ORDER] * reader.is_serial, *model.report))
        return capped(with_feed(model, request.feed, notes) if request.extractor.is_raw else model, request)


def _of_ready_items(segmenter: Segmenting) -> Extractor:
    """For rows that have been through the front end and the segmenter already."""
    early = segmenter.model_dump(include={"early_frames", "early_seconds", "early_confidence"})
    return Extractor(Feed(segmenter=EACH_FRAME if segmenter.trains_on_frames else KINDS["key"](kind="key", **early)))
