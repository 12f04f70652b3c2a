"""Training on files: in memory if they fit the sample, and otherwise in passes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from beltwise.configs.schema import Config, read_config
from beltwise.detectors.errors import InputError
from beltwise.detectors.feed import Feed
from beltwise.detectors.model import Model
from beltwise.detectors.segmenters.kinds import EACH_FRAME, suited_to_ids
from beltwise.detectors.segmenters.settings import Segmenting
from beltwise.detectors.training.data.reading import read_frames
from beltwise.detectors.training.fitting import FOLLOWS_THE_ORDER, certify, is_serial
from beltwise.stream.datasets.blocks import SEQ
from beltwise.stream.datasets.columns import Roles, choose_features
from beltwise.stream.datasets.executors import Executor, thread_map
from beltwise.stream.datasets.extractor import remembering
from beltwise.stream.datasets.parts import chains, head_of, item_starts, naming
from beltwise.stream.datasets.raw import SAMPLES_A_RECORDING, RawFeed, is_raw_feed, too_long
from beltwise.stream.datasets.reader import Reading
from beltwise.stream.datasets.sample import rows_to_hold
from beltwise.stream.datasets.survey import Survey
from beltwise.stream.tables import Chunk, Table, open_tables
from beltwise.stream.tables.many import File
from beltwise.stream.training.caps import capped
from beltwise.stream.training.holdout import spared
from beltwise.stream.training.in_memory import fit
from beltwise.stream.training.population import population_of

log = logging.getLogger("beltwise")


def fit_files(
    paths: str | PathLike[str] | Sequence[str | PathLike[str]],
    config: Config | Mapping[str, Any] | str | PathLike[str] | None = None,
    *,
    all_good: bool = False,
    sample: int | None = None,
    spread: Executor | None = None,
    on_features: Callable[[list[str]], None] | None = None,
    **options: Any,
) -> Model:
    """Train on tables, or folders of them, in flat memory. It is what `beltwise train` does.

    Args:
        config: A config file, or its tables as a mapping, such as `{"data": {"item": "part"}}`.
        all_good: There are no labels, and the model is an anomaly detector.
        sample: The most rows to hold. By default they are four million cells.
        spread: A function like `map` that runs the tasks. By default they run on this machine's cores.
        on_features: Hears the features, once they are chosen.
        options: `ranges`, `order` and `progress`, as for `fit`.
    """
    if not isinstance(config, Config):
        config = Config(**config) if isinstance(config, Mapping) else read_config(Path(config) if config else None)
    if sample is not None and sample < 1:
        raise InputError(f"a sample of {sample} rows is none; give at least 1")
    with ExitStack() as stack:
        spread = spread or stack.enter_context(thread_map())
        listed = [paths] if isinstance(paths, str | PathLike) else paths
        table = stack.enter_context(open_tables([fspath(path) for path in listed], spread))
        has_outside_labels = any(options.get(way) is not None for way in ("ranges", "order"))
        if not has_outside_labels:
            _check_labels(table, config, all_good)
        roles, features = roles_in(table, config, all_good, has_outside_labels)
        rows, segmenting = sample or rows_to_hold(len(roles.channels)), segmenting_of(config)
        # An HMM and outside labels are of the whole stream, and a lone recording has to be held anyway.
        is_whole = has_outside_labels or segmenting.kind == "hmm" or (is_raw_feed(config) and len(table.files) == 1)
        most = rows * SAMPLES_A_RECORDING if is_whole else rows
        head = head_of(table, roles.numbers, roles.texts, most)
        if is_whole and len(head) > most:
            if has_outside_labels or segmenting.kind == "hmm":
                raise too_long(f"{table.name}: a feed for an HMM, --ranges or --order", most, "train on less")
            raise too_long(f"{table.name}: a file of a raw feed", most, "split it into shorter recordings")
        if on_features:
            on_features(features)
        options |= config.training.model_dump(exclude_unset=True) | {"discrete": list(roles.discrete)}
        options |= {"features": features, "policy": config.policy, "segmenter": config.segmenter}
        if len(head) <= most:
            X, y, given = roles.arguments(head)
            with naming(table.name):
                model = fit(X, y, front_end=config.front_end, contexts=config.contexts, **given, **options)
        else:
            with naming(table.name):
                reading = reading_of(head, roles, config, features)
            del head
            linked = chains(table.files, Reading(roles, segmenting, 0).ids, spread)
            model = _in_passes(table.name, linked, reading, rows, spread, options)
    if roles.columns.item and model.feed["segmenter"]["kind"] in ("key", "trigger"):
        model = replace(model, feed=model.feed | {"item_column": roles.columns.item})
    return model


def _check_labels(table: Table, config: Config, all_good: bool) -> None:
    """Catches `all_good` where it was forgotten, and where it would teach faults as normal."""
    label = table.find(config.data.label)
    if not (label or all_good) and segmenting_of(config).kind == "alarm":
        raise InputError(
            f"{table.name} has no column {config.data.label!r}; if all its rows are healthy give --all-good, "
            "and otherwise name the column as --label"
        )
    if label and all_good and table.first_cells([label])[label].cells.n_unique() > 1:
        log.warning("--all-good takes every row for good, though %r has several values; remove any faulty rows.", label)


def roles_in(table: Table, config: Config, all_good: bool, has_outside_labels: bool) -> tuple[Roles, list[str]]:
    """The columns to read, and the features among them."""
    columns, segmenter = config.data, config.segmenter or EACH_FRAME
    if segmenter.kind == "hmm" and not (columns.item or has_outside_labels):
        columns = columns.model_copy(update={"item": table.find("item")})  # labels cannot tell touching items apart
    if labelled := not (all_good or has_outside_labels):
        table.require(columns.label)
    features = choose_features(table, columns, config.training.discrete)
    watched = Feed(front_end=config.front_end, segmenter=segmenter).watched
    channels = list(dict.fromkeys([*features, *(name for name in watched if table.find(name))]))
    seq = table.find(SEQ) if is_raw_feed(config) and table.find(SEQ) not in channels else None
    return Roles(columns, channels, list(map(table.require, config.training.discrete)), labelled, seq), features


def segmenting_of(config: Config) -> Segmenting:
    return config.segmenter or suited_to_ids(None, bool(config.data.item))


def reading_of(head: Chunk, roles: Roles, config: Config, features: list[str]) -> Reading:
    """From the first rows, one more than a sample. Only unthinned rows show if neighbours are alike."""
    reading = Reading(roles, segmenting_of(config), config.training.seed)
    has_classes = roles.labelled and len(set(head.texts[roles.columns.label]) - {None}) > 1
    if is_raw_feed(config):
        most = SAMPLES_A_RECORDING * (len(head) - 1)
        raw = RawFeed.settled_on(head, roles, features, config, reading.segmenting, most)
        reading = replace(reading, roles=raw.ready_roles(has_classes), segmenting=raw.segmenting, raw=raw)
    if has_classes or roles.columns.time or roles.columns.group:
        return reading
    if reading.raw and reading.raw.is_windowed:
        return replace(reading, is_serial=True)
    rows = reading.raw.ready(head, 0)[0] if reading.raw else head
    X, _, _ = reading.roles.arguments(rows[item_starts(rows, reading.ids)])
    return replace(reading, is_serial=is_serial(read_frames(X, None, roles.discrete)[0]))


def _in_passes(
    name: str, linked: list[list[File]], reading: Reading, rows: int, spread: Executor, options: dict[str, Any]
) -> Model:
    policy, certifying, raw = options["policy"], None, reading.raw
    survey = whole = Survey.of(linked, reading, rows, spread)
    if policy.is_capped:
        with naming(name):
            certifying, spare = spared(whole, policy.target)
        survey, options = Survey.of(linked, replace(reading, spare=spare), rows, spread), options | {"policy": None}
    if raw:
        options = options | {"features": list(raw.features), "segmenter": raw.segmenting}
    with naming(name), population_of(survey, spread) as population:
        X, y, given = survey.arguments(survey.drawn(whole))
        model = fit(X, y, population=population, **given, **options)
        if certifying:
            X, y, given = whole.arguments(certifying)
            model = certify(model, X, y, items=given.get("items"))
    model = replace(model, report=(*whole.said, *[FOLLOWS_THE_ORDER] * reading.is_serial, *model.report))
    with naming(name):
        return (
            capped(remembering(model, raw.feed, raw.said), raw.feed, policy) if raw else capped(model, Feed(), policy)
        )
