"""Long-format history as a table of frames, made by the line's own code. Whatever reads tables can then read it."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from beltwise.configs.line import LineSettings
from beltwise.configs.schema import Columns, Config
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.join import Join
from beltwise.detectors.model import Model
from beltwise.detectors.tags import Tags
from beltwise.stream.datasets.columns import SEQ
from beltwise.stream.datasets.executors import Executor
from beltwise.stream.datasets.leaks import without_leaks
from beltwise.stream.datasets.sensors import KEY, POSITION, SensorRecordings, holds_parts
from beltwise.stream.history.choosing import TagChoice, chosen_tags
from beltwise.stream.history.rates import core_of
from beltwise.stream.history.reading import History, read_history, report_on
from beltwise.stream.history.shape import file_for_each_tag, long_columns
from beltwise.stream.history.times import written
from beltwise.stream.log import DEFAULT_SOURCE
from beltwise.stream.pipeline.layout import MAIN, Layout
from beltwise.stream.readings.framer import Framer, Now
from beltwise.stream.readings.holding import SECOND, Frames, Series, Timing
from beltwise.stream.readings.source import TagSource
from beltwise.stream.tables import Tables, open_tables, open_writer
from beltwise.stream.tables.many import FILE_COLUMN, File, open_files
from beltwise.stream.tables.writing import write_scratch

log = logging.getLogger("beltwise")
_OFTEN_STALE = 0.05
_READINGS_AT_ONCE = 1 << 18
"""The framer copies what it takes."""


@dataclass(frozen=True)
class Framed:
    """A table with a row for each frame, and the config by which to read it."""

    table: Tables
    config: Config
    executor: Executor
    """For tasks on the table. Frames that were made here lie on this machine alone."""
    tags: Tags | None = None
    """How the frames were made. None if the table had them already."""

    @property
    def rate(self) -> float | None:
        """Frames a second, if the frames were made here."""
        return 1 / self.tags.period if self.tags and self.tags.period else None


@contextmanager
def open_frames(
    paths: Sequence[str], config: Config, models: Mapping[str, Model] | None = None, executor: Executor = map
) -> Iterator[Framed]:
    """Tables, or folders of them. They are for the line of these `models` or, without any, for training."""
    with open_tables(paths, executor, config.data) as table, _framed(table, config, models, executor) as found:
        yield found


def _as_recordings(table: Tables, config: Config, models: Mapping[str, Model] | None) -> tuple[Tables, Config]:
    """No window may span two files, so without another group each file is one. A monitor's files follow one another."""
    front_end = config.front_end or (models[MAIN].feed.front_end if models else None)
    if config.data.group or len(table.files) < 2 or not (front_end and front_end.window) or front_end.monitor:
        return table, config
    log.info("Each file is taken for a recording of its own; --group would name the recordings.")
    columns = config.data.model_copy(update={"group": FILE_COLUMN})
    return table.with_file_column(), config.model_copy(update={"data": columns})


@contextmanager
def _framed(table: Tables, config: Config, models: Mapping[str, Model] | None, executor: Executor) -> Iterator[Framed]:
    if join := config.join or (models[MAIN].feed.join if models else None):
        with _joined(table, join, config, models, executor) as found:
            yield found
        return
    has_frames = models is not None and all(map(table.find, models[MAIN].inputs))
    layout = _layout(config, models) if models and not has_frames else None
    if has_frames or (history := history_in(table, config, layout.channels if layout else None)) is None:
        yield Framed(*_as_recordings(table, config, models), executor)
        return
    if layout:
        require_period(history, layout.tags.period)
        choice = TagChoice(list(layout.channels), None, layout.categories, layout.tags)
        sources = dict(history.by_source(choice.channels, choice.categories))
    else:
        choice, sources = chosen_tags(history, config)
    channels, features, categories, tags = choice
    timing = Timing.of(tags, channels)
    sources = {name: without_wild_times(each, timing, history.name) for name, each in sources.items()}
    given = config.data
    columns = Columns(label=given.label, time=history.columns.time, group=history.columns.group, features=features)
    if clash := {columns.time, columns.group} & set(channels):
        raise InputError(f"{table.name}: a tag and a column are both named {clash.pop()!r}; rename the column")
    with TemporaryDirectory(prefix="beltwise-") as scratch:
        path = Path(scratch) / "frames.arrow"
        write_scratch(path, _rows(history, sources, timing, categories, given.label))
        del history, sources
        with open_files([File(table.name, str(path), columns)]) as frames:
            if features and not given.features:
                columns = columns.model_copy(update={"features": without_leaks(frames, features, config)})
            yield Framed(frames, config.model_copy(update={"data": columns}), map, tags)


@contextmanager
def _joined(
    table: Tables, join: Join, config: Config, models: Mapping[str, Model] | None, executor: Executor
) -> Iterator[Framed]:
    """With a row for each item: as it is, or made of the sensors' recordings."""
    given, layout = config.data, _layout(config, models) if models else None
    if config.segmenter and not config.segmenter.frames_are_items:
        raise InputError("segmenter: each joined item is one frame; give it to a sensor, in join.sensors")
    features = given.features or [name for name in join.channels if name not in given.ignore]
    own: dict[str, Any] = {"features": features, "ignore": [], "item": given.item if layout else None}
    if not holds_parts(table, join, layout.channels if layout else features):
        yield Framed(table, config.model_copy(update={"data": given.model_copy(update=own)}), executor)
        return
    carried = [name for name in (given.label, given.group, given.weight) if name and table.find(name)]
    recordings = SensorRecordings(
        table,
        join,
        given,
        layout.categories if layout else {},
        [*carried, *([] if layout else config.training.discrete)],
    )
    roles = given.model_dump(include={"label", "group", "time", "context", "weight"})
    stamps = {"item": KEY} if join.by == "key" else {"position": POSITION}
    columns = Columns.model_validate(roles | own | {"item": None} | (stamps if layout else {}))
    with TemporaryDirectory(prefix="beltwise-") as scratch:
        with open_writer(path := Path(scratch) / "items.parquet") as writer:
            for rows in recordings.items():
                writer.write(rows)
        with open_files([File(table.name, str(path), columns)]) as items:
            yield Framed(items, config.model_copy(update={"data": columns}), map)


def _layout(config: Config, models: Mapping[str, Model]) -> Layout:
    """A policy plays no part in the frames, and may ask for a cap that the model has yet to get."""
    contexts = {name: each.model_copy(update={"policy": None}) for name, each in config.contexts.items()}
    line = LineSettings(tags=config.tags, front_end=config.front_end, segmenter=config.segmenter, contexts=contexts)
    return Layout(line.model_copy(update={"join": config.join}), models, models)


def history_in(table: Tables, config: Config, channels: Sequence[str] | None) -> History | None:
    """None if the table has frames, as one does that has a column for each of a line's `channels`."""
    if channels and all(map(table.find, channels)):
        return None
    if by_file := file_for_each_tag(table, config.data):
        history = read_history(table, by_file)
        if not (channels or history.has_tags_side_by_side or len({each.value for each in by_file}) > 1):
            log.info("%s: the files do not cover the same time, so they are taken for one sensor's.", table.name)
            return None
    elif columns := long_columns(table, config.data, config.training.discrete):
        history = read_history(table, [columns] * len(table.files))
    else:
        return None
    report_on(history)
    if channels:
        history.require_some_of(channels)
        if unknown := [name for name in history.tags if name not in (*channels, config.data.label)]:
            log.info("Passed over the tags that the line does not have: %s.", listing(unknown))
    return history


def require_period(history: History, period: float | None) -> None:
    if not period:
        raise InputError(
            f"{history.name} has a row for each reading, and the model was trained on frames; "
            "set tags.period to the seconds between those"
        )


def require_same_frames(tags: Tags, model: Model, config: Config) -> None:
    """For a second run over frames that were made with these `tags`."""
    own = (model.feed.tags or Tags()).on_line(config.tags)
    own = own.model_copy(update={"period": own.period or tags.period})
    made, wanted = (Timing.of(each, model.inputs) for each in (tags, own))
    if made.period != wanted.period or (made.stale != wanted.stale).any():
        raise InputError(
            "the two runs would make different frames of the readings, so their items cannot be paired; "
            "give both configs the same tags.period and tags.stale_by_tag, or compare them with `beltwise evaluate`"
        )


def frames_of(readings: Series, timing: Timing) -> Iterator[Frames]:
    """Of one source's readings, which are in order."""
    framer, now = Framer.of(timing.channels), Now(timing, lambda *_: None, is_ordered=True)
    for start in range(0, len(readings), _READINGS_AT_ONCE):
        yield from framer.take(readings[start : start + _READINGS_AT_ONCE], now)
    yield from framer.finish(now)


def without_wild_times(readings: Series, timing: Timing, place: str) -> Series:
    """A setpoint's value from long before the others is no fault, and stays."""
    core = core_of(readings)
    if core == slice(0, len(readings)):
        return readings
    is_kept = np.zeros(len(readings), bool)
    is_kept[core] = True
    is_kept[: core.start] = ~timing.expires[readings.tag[: core.start]]
    if len(wild := readings[~is_kept]):
        said = "%s: %s readings lie far from all others in time, and are left out, such as one of %r at %s."
        example = np.datetime64(int(wild.time[0]) // SECOND, "s")
        log.warning(said, place, f"{len(wild):,}", timing.channels[wild.tag[0]], example)
    return readings[is_kept]


def _rows(
    history: History,
    sources: Mapping[str | None, Series],
    timing: Timing,
    categories: Mapping[str, Sequence[str]],
    label: str,
) -> Iterator[dict[str, Any]]:
    """A frame has the latest label at or before its time."""
    stale, made, lost = np.zeros(len(timing.channels), np.int64), 0, 0
    for group, readings in sources.items():
        source = TagSource(DEFAULT_SOURCE, Framer.of(timing.channels))
        labels = history.labels(group, label)
        for frames in frames_of(readings, timing):
            length = len(frames.x)
            times = (frames.first + np.arange(length)) * timing.period
            rows: dict[str, Any] = {history.columns.time: written(times, history.style)}
            rows[SEQ] = (source.block_of(frames).seq or 0) + np.arange(length)
            if history.columns.group:
                rows[history.columns.group] = np.full(length, group, object)
            if labels:
                since, names, places = labels
                rows[label] = np.array([*names, None], object)[
                    np.append(places, -1)[since.searchsorted(times, "right") - 1]
                ]
            rows |= dict(zip(timing.channels, frames.x.T, strict=True))
            for name, levels in categories.items():
                rows[name] = np.array([*levels, None], object)[np.nan_to_num(rows[name], nan=-1).astype(int)]
            yield rows
            stale += np.count_nonzero(frames.is_stale, axis=0)
            made += length
        lost += source.next_seq
    if not made:
        raise InputError(f"{history.name}: no reading of {listing(timing.channels)} has a time; mend the file")
    said = f"Made {made:,} frames, one every {timing.period / SECOND:g} s."
    log.info("%s%s", said, f" Where no tag reported, {lost - made:,} are left out." * (lost > made))
    for name, count in zip(timing.channels, stale.tolist(), strict=True):
        if count:
            said = "The tag %r is stale, and so missing, in %s frames; tags.stale_by_tag says how long it is held."
            log.log(logging.WARNING if count > _OFTEN_STALE * made else logging.INFO, said, name, f"{count:,}")
