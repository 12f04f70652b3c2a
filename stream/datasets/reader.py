"""Reading the labelled items of files that do not fit in memory, a batch at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from beltwise.detectors.arrays import Ints
from beltwise.detectors.errors import InputError
from beltwise.detectors.parts.items import runs
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.detectors.training.data.reading import read_items
from beltwise.detectors.training.emissions import STRETCHES
from beltwise.detectors.training.fitting import is_serial
from beltwise.stream.datasets.columns import Roles
from beltwise.stream.datasets.extractor import Extractor, LabelledItems
from beltwise.stream.datasets.holdout import GROUP, TIME, Holdout
from beltwise.stream.datasets.parts import Batch, TablePart, head_of, naming
from beltwise.stream.datasets.sample import KeyedItems, random_keys
from beltwise.stream.tables import Chunk
from beltwise.stream.tables.many import Mark, open_files, title_of

SAMPLES_PER_RECORDING = 16
"""A recording cannot be thinned, so it may have this many times the rows of a sample."""
_ROWS_PER_CHAIN = 2**36
"""More than any has, so that a row's number is its place among the rows of all the files."""
_LABEL = " label"


def too_long(what: str, rows: int, remedy: str) -> InputError:
    return InputError(
        f"{what} is held in memory, and may have {rows:,} rows, which is {SAMPLES_PER_RECORDING} times --sample; "
        f"{remedy}, or raise that if memory allows"
    )


def require_short_recording(rows: Chunk, most: int) -> None:
    if len(rows) > most:
        raise too_long("a file of a raw feed", most, "split it into shorter recordings")


class ExtractedBatch(NamedTuple):
    batch: Batch
    classes: list[Any]
    items: KeyedItems | None
    """The usable ones, if there are any. Their rows have the columns of `ItemReader.ready`."""
    left_out: Counter[str]
    warnings: list[str]


@dataclass(frozen=True)
class ItemReader:
    """Each file of a raw feed is a recording, and one batch. Other files are cut into batches between items."""

    roles: Roles
    extractor: Extractor
    features: Sequence[str]
    sample_rows: int
    seed: int
    has_stretches: bool = False
    """Whether stretches of each recording stand in for groups."""
    is_serial: bool = False
    """Whether the order of the rows stands in for a time."""
    is_stratified: bool = True
    """Whether a sample favours the rare classes."""
    holdout: Holdout | None = None
    """Items to pass over."""

    def suited_to(self, head: Chunk) -> Self:
        """Validation must not test on the neighbours of training items. Only unthinned rows show if those are alike."""
        roles = self.roles
        if roles.time or roles.group:
            return self
        if roles.label and len(set(head.texts[roles.label]) - {None}) > 1:
            return replace(self, has_stretches=self.extractor.is_windowed)
        if self.extractor.is_windowed:
            return replace(self, is_serial=True)
        found = self.extractor.items(roles.dataset(head))
        frames = found.recording.dataset.select(self.features, "front_end.keep").frames
        return replace(self, is_serial=is_serial(frames[found.judged.start]))

    @property
    def ids(self) -> list[str]:
        """The columns in which a change ends an item."""
        has_ids = self.roles.item and self.extractor.feed.segmenter.uses_item_column
        return [name for name in (self.roles.item, self.roles.group) if name and has_ids]

    @property
    def ready(self) -> Roles:
        """The columns of the items' rows."""
        roles = self.roles
        return Roles(
            self.features,
            [name for name in roles.discrete if name in self.features],
            label=_LABEL if roles.label else None,
            group=GROUP if roles.group or self.has_stretches else None,
            time=TIME if roles.time or self.is_serial else None,
        )

    def read(self, part: TablePart, chain: int) -> Iterator[ExtractedBatch]:
        """`chain` is the number of the part's chain of files."""
        for batch in self._recordings(part) if self.extractor.is_raw else part.batches(self.roles, self.ids):
            with naming(title_of([file.name for file in part.files])):
                items = self._items(batch, chain)
            yield items

    def _recordings(self, part: TablePart) -> list[Batch]:
        most = SAMPLES_PER_RECORDING * self.sample_rows
        with open_files(part.files) as table:
            rows = head_of(table, self.roles, most)
        with naming(table.name):
            require_short_recording(rows, most)
        return [Batch(Mark(), 0, rows)] if len(rows) else []

    def _items(self, batch: Batch, chain: int) -> ExtractedBatch:
        dataset = self.roles.dataset(batch.rows)
        if not self.extractor.is_raw:
            dataset = replace(dataset, groups=_unbroken_groups(dataset, batch.first) if self.ids else None)
        found = self.extractor.items(dataset, batch.first)
        if not len(found.judged.start):
            return ExtractedBatch(batch, found.labels, None, found.left_out, found.warnings)
        dataset = found.dataset(self.features)
        examples, _, faults = read_items(replace(dataset, y=None, groups=None, time=None))
        # Wherever a batch begins, a row has the same place, and so its item gets the same key.
        places = np.arange(len(dataset)) if self.extractor.is_raw else batch.first + found.frames
        keys = random_keys(self.seed, chain, places[np.cumsum(examples.lengths) - examples.lengths])
        rows = self._ready_rows(batch.rows, found, dataset, chain, places)
        items = KeyedItems(rows, examples.lengths, found.judged.truth, keys, examples.weights)
        is_unwanted = np.any([*faults.values(), *([self.holdout.covers(items)] if self.holdout else ())], axis=0)
        if is_unwanted.any():
            items = items.take(np.flatnonzero(~is_unwanted))
        left_out = found.left_out.copy()
        left_out.update({cause: int(fault.sum()) for cause, fault in faults.items()})
        return ExtractedBatch(batch, found.labels, items, left_out, found.warnings)

    def _ready_rows(self, source: Chunk, found: LabelledItems, dataset: Dataset, chain: int, places: Ints) -> Chunk:
        ready = self.ready
        own = found.recording.rows[found.frames]
        texts = {_LABEL: dataset.y} if ready.label and dataset.y is not None else {}
        if self.roles.group:
            texts[GROUP] = source.texts[self.roles.group][own]
        elif self.has_stretches:
            stretch = found.judged.start * STRETCHES // len(found.recording.rows)
            texts[GROUP] = chain * STRETCHES + stretch[dataset.items]
        if self.roles.time:
            texts[TIME] = source.texts[self.roles.time][own]
        elif self.is_serial:
            texts[TIME] = chain * _ROWS_PER_CHAIN + places
        for name in ready.discrete:  # as text again, since each batch has numbered its own levels
            is_missing = np.isnan(dataset.frames[:, dataset.names.index(name)])
            texts[name] = np.where(is_missing, np.array(None), source.texts[name][own])
        return Chunk(dataset.select(ready.numbers, "front_end.keep").frames, texts)


def _unbroken_groups(dataset: Dataset, first_row: int) -> Ints | None:
    """Each run of a group as a group by itself, so that the rows keep their order. No item may go on in a later one."""
    if dataset.groups is None or dataset.items is None:
        return None
    bounds = runs(dataset.groups, len(dataset))
    latest: dict[str | None, str | None] = {}
    for start, stop in pairwise(bounds.tolist()):
        group, item = dataset.groups[start], dataset.items[start]
        if item is not None and item == latest.get(group):
            raise InputError(
                f"the item that holds row {first_row + start + 1} is interrupted by another group, which only data "
                "within the sample may be; sort the rows by group, or raise --sample"
            )
        latest[group] = dataset.items[stop - 1]
    return np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
