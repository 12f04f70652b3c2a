"""Which tags of a history are trained on, and what the model remembers of them."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from beltwise.configs.schema import Config
from beltwise.detectors.arrays import Floats
from beltwise.detectors.errors import InputError, listing, suggestion
from beltwise.detectors.feed import Feed
from beltwise.detectors.names import name_of
from beltwise.detectors.segmenters.kinds import EACH_FRAME
from beltwise.detectors.tags import Tags
from beltwise.stream.datasets.parts import naming
from beltwise.stream.history.rates import rows_by_tag, settled_tags
from beltwise.stream.history.reading import History
from beltwise.stream.readings.holding import Series, require_known_tags
from beltwise.stream.readings.values import number_in

log = logging.getLogger("beltwise")
_RISES_PER_FALL = 50
"""A tag that rises so much more often than it falls is a totaliser or a counter, which may be reset at times."""


class TagChoice(NamedTuple):
    channels: list[str]
    features: list[str] | None
    """For training. A channel that is only watched is none."""
    categories: Mapping[str, Sequence[str]]
    tags: Tags


def chosen_tags(history: History, config: Config) -> tuple[TagChoice, dict[str | None, Series]]:
    """With the chosen tags' readings, by source. Says which it passes over. The order of the rows plays no part."""
    given, discrete = config.data, config.training.discrete
    for name in (*(given.features or ()), *discrete):
        if name not in history.tags:
            raise InputError(f"{history.name} has no reading of the tag {name!r}; {suggestion(name, history.tags)}")
    for name in set(given.ignore) - {*history.tags, *history.titles}:
        raise InputError(f"{history.name} has no tag {name!r} to ignore; {suggestion(name, history.tags)}")
    features = given.features or sorted(set(history.tags) - {*given.ignore, given.label})
    has_monitor = bool(config.front_end and config.front_end.monitor)
    features = [name for name in features if name in discrete or not _is_text(history, name, has_monitor)]
    categories = {name: levels for name in discrete if name in features and (levels := _levels(history, name))}
    watched = Feed(front_end=config.front_end, segmenter=config.segmenter or EACH_FRAME).watched
    watched = [name for name in watched if name in history.tags]
    channels = list(dict.fromkeys([*features, *watched]))
    sources = dict(history.by_source(channels, categories))
    if not given.features and (unfit := _unfit(list(sources.values()), channels, discrete)):
        features = [name for name in features if name not in unfit]
        channels = list(dict.fromkeys([*features, *watched]))
        sources = dict(history.by_source(channels, categories))
    if not features:
        raise InputError(f"{history.name}: no tag is usable as a feature; check data.value, or name some as --features")
    require_known_tags(config.tags, channels)
    with naming(history.name):
        tags = settled_tags(config.tags, list(sources.values()), channels)
    return TagChoice(channels, features, categories, tags), sources


def _is_text(history: History, tag: str, has_monitor: bool) -> bool:
    """A switch has both its words. `Off` among `Auto` and `Manual` makes none."""
    words = history.words_of(tag)
    meanings = set(map(number_in, words))
    if None not in meanings or {0, 1} <= meanings or len(history.numbers_of(tag)):
        return False
    remedy = "a monitor takes a state as a number" if has_monitor else "--discrete would take it"
    log.info("Passed over the tag %r, as it holds text; %s.", tag, remedy)
    return True


def _levels(history: History, tag: str) -> list[str]:
    """None if they are all numbers, which stand for themselves."""
    words = history.words_of(tag)
    return sorted({*words, *map(name_of, np.unique(history.numbers_of(tag)).tolist())}) if words else []


def _unfit(sources: list[Series], channels: list[str], discrete: Sequence[str]) -> list[str]:
    rows = [rows_by_tag(each, len(channels)) for each in sources]
    unfit = []
    for at, name in enumerate(channels):
        values = np.concatenate([np.empty(0), *(each.value[own[at]] for each, own in zip(sources, rows, strict=True))])
        if name not in discrete and (objection := _objection(values[np.isfinite(values)])):
            log.info("Passed over the tag %r, as %s; --features would take it.", name, objection)
            unfit.append(name)
    return unfit


def _objection(values: Floats) -> str | None:
    if not len(values):
        return "it has no good reading"
    steps = np.diff(values)
    rises, falls = int(np.count_nonzero(steps > 0)), int(np.count_nonzero(steps < 0))
    return "it only counts up" if rises >= _RISES_PER_FALL * max(falls, 1) else None


def remembered(tags: Tags, channels: Sequence[str]) -> tuple[Tags, list[str]]:
    """What a model of these channels keeps, and lines for its report."""
    tags = tags.model_copy(update={"stale_by_tag": {n: s for n, s in tags.stale_by_tag.items() if n in channels}})
    limits = {name: tags.stale_by_tag.get(name, tags.stale) for name in channels}
    notes = [f"Readings of tags make a frame every {tags.period:g} s."]
    if expiring := [f"{name} {seconds:g} s" for name, seconds in limits.items() if seconds]:
        notes.append(f"A tag is stale, and then missing, after: {', '.join(expiring)}.")
    if lasting := [name for name, seconds in limits.items() if not seconds]:
        notes.append(f"These hold their value until the next reading, however long that takes: {listing(lasting)}.")
    return tags, notes
