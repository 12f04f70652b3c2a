"""Training on files: in memory if they fit the sample, and otherwise in passes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from beltwise.configs.feed import Feed, Segmenting
from beltwise.configs.schema import Config, read_config
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.detectors.training.fitting import FOLLOWS_THE_ORDER, certify, is_serial
from beltwise.detectors.training.reading import read_frames
from beltwise.stream.passes.columns import Roles, choose_features
from beltwise.stream.passes.items import Reading
from beltwise.stream.passes.parts import chains, item_starts
from beltwise.stream.passes.population import population_of
from beltwise.stream.passes.sample import rows_to_hold
from beltwise.stream.passes.sparing import spared
from beltwise.stream.passes.survey import Survey
from beltwise.stream.passes.tasks import Spread, thread_map
from beltwise.stream.tables import Chunk, Table, Tables, open_tables
from beltwise.stream.tables.table import no_rows
from beltwise.stream.teaching.fitting import fit

_SAMPLES_A_RAW_FEED = 16
"""A raw feed cannot be thinned, so more of it is held before it is refused."""


def fit_files(
    paths: str | PathLike[str] | Sequence[str | PathLike[str]],
    config: Config | Mapping[str, Any] | str | PathLike[str] | None = None,
    *,
    all_good: bool = False,
    sample: int | None = None,
    spread: Spread | None = None,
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
        roles, features = roles_in(table, config, all_good, has_outside_labels)
        is_raw = has_outside_labels or is_raw_feed(config)
        rows = sample or rows_to_hold(len(roles.channels)) * (_SAMPLES_A_RAW_FEED if is_raw else 1)
        head = head_of(table, roles, rows)
        if is_raw and len(head) > rows:
            raise InputError(
                f"{table.name}: a raw feed is trained in memory, and this one has more than {rows:,} rows; "
                "train on fewer recordings, or raise --sample if memory allows"
            )
        if on_features:
            on_features(features)
        options |= config.training.model_dump(exclude_unset=True) | {"discrete": list(roles.discrete)}
        options |= {"front_end": config.front_end, "segmenter": config.segmenter, "contexts": config.contexts}
        train: Callable[..., Model] = partial(fit, features=features, policy=config.policy, **options)
        if len(head) <= rows:
            X, y, given = roles.arguments(head)
            with naming(table):
                model = train(X, y, **given)
        else:
            reading = reading_of(head, roles, config)
            del head
            model = _in_passes(table, reading, config, rows, spread, train)
    if roles.columns.item and model.feed["segmenter"]["kind"] in ("key", "trigger"):
        model = replace(model, feed=model.feed | {"item_column": roles.columns.item})
    return model


def roles_in(table: Table, config: Config, all_good: bool, has_outside_labels: bool) -> tuple[Roles, list[str]]:
    """The columns to read, and the features among them."""
    columns, segmenter = config.data, config.segmenter or Segmenting()
    if segmenter.kind == "hmm" and not (columns.item or has_outside_labels):
        columns = columns.model_copy(update={"item": table.find("item")})  # labels cannot tell touching items apart
    if labelled := not (all_good or has_outside_labels):
        table.require(columns.label)
    features = choose_features(table, columns, config.training.discrete)
    watched = Feed(front_end=config.front_end, segmenter=segmenter).watched
    channels = list(dict.fromkeys([*features, *(name for name in watched if table.find(name))]))
    return Roles(columns, channels, list(map(table.require, config.training.discrete)), labelled), features


def is_raw_feed(config: Config) -> bool:
    """Whether an item's frames, or where it ends, depend on more than its own rows."""
    segmenter = config.segmenter or Segmenting()
    is_corrected = config.data.context and any(context.channels for context in config.contexts.values())
    return bool(config.front_end or segmenter.channel or segmenter.kind == "hmm" or is_corrected)


def head_of(table: Table, roles: Roles, rows: int) -> Chunk:
    """All the rows or, if there are more than so many, the first few more."""
    chunks, held = [no_rows(roles.numbers, roles.texts)], 0
    for chunk in table.chunks(roles.numbers, roles.texts):
        chunks.append(chunk)
        if (held := held + len(chunk)) > rows:
            break
    return Chunk.joined(chunks)


def reading_of(head: Chunk, roles: Roles, config: Config) -> Reading:
    """Whether rows resemble their neighbours shows only before they are thinned, so the first rows tell."""
    columns = roles.columns
    reading = Reading(
        roles, config.segmenter or Segmenting(kind="key" if columns.item else "frame"), config.training.seed
    )
    if columns.time or columns.group or (roles.labelled and len(set(head.texts[columns.label]) - {None}) > 1):
        return reading
    X, _, _ = roles.arguments(head[item_starts(head, reading.ids)])
    return replace(reading, is_serial=is_serial(read_frames(X, None, roles.discrete)[0]))


def _in_passes(
    table: Tables, reading: Reading, config: Config, rows: int, spread: Spread, train: Callable[..., Model]
) -> Model:
    linked, policy, certifying = chains(table.files, reading.ids, spread), config.policy, None
    survey = whole = Survey.of(linked, reading, rows, spread)
    if policy.is_capped:
        with naming(table):
            certifying, spare = spared(whole, policy.target)
        survey, train = Survey.of(linked, replace(reading, spare=spare), rows, spread), partial(train, policy=None)
    with naming(table), population_of(survey, spread) as population:
        X, y, given = survey.arguments(survey.drawn(whole))
        model = train(X, y, population=population, **given)
        if certifying:
            X, y, given = whole.arguments(certifying)
            model = certify(model, X, y, items=given.get("items"))
            model.rule(policy)
    return replace(model, report=(*whole.said, *[FOLLOWS_THE_ORDER] * reading.is_serial, *model.report))


@contextmanager
def naming(table: Table) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{table.name}: {error}") from None
