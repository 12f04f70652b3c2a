"""The training items in a batch of rows, judged as `fit` judges them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints, Values
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import spans
from beltwise.detectors.rows import encode_levels
from beltwise.detectors.segmenters.settings import Segmenting
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.data.reading import ranked, read_items
from beltwise.stream.datasets.columns import Roles, numbers_in
from beltwise.stream.datasets.labelling import IDS_RECUR
from beltwise.stream.datasets.parts import Batch, Part, item_starts, naming
from beltwise.stream.datasets.raw import RawFeed
from beltwise.stream.datasets.sample import KeyedItems, random_keys
from beltwise.stream.tables import Chunk
from beltwise.stream.tables.many import title_of

_ROWS_A_CHAIN = 2**36


class Spare(NamedTuple):
    """What training must not see, so that it can certify a cap."""

    keys: Floats
    groups: frozenset[str | None]
    since: float | str | None
    """Every item from this time on."""
    lent: Floats
    """The keys of items that train all the same, since their class has no others."""


class Judged(NamedTuple):
    batch: Batch
    classes: list[Any]
    items: KeyedItems
    """The usable ones. The last column of their numbers is each row's place in the order of all the files."""
    faults: Counter[str]
    said: list[str]
    """Lines for the report."""


@dataclass(frozen=True)
class Reading:
    """How every task makes items of rows."""

    roles: Roles
    segmenting: Segmenting
    seed: int
    is_serial: bool = False
    """Whether the order of the rows stands in for a time."""
    is_stratified: bool = True
    """Whether a sample favours the rare classes."""
    spare: Spare | None = None
    raw: RawFeed | None = None
    """What makes the rows that `roles` describes, if the files do not hold them."""

    @property
    def ids(self) -> list[str]:
        """The columns in which a change ends an item."""
        columns = self.roles.columns
        has_items = columns.item and self.segmenting.kind in ("key", "trigger")
        return [name for name in (columns.item, columns.group) if name and has_items]

    def judged(self, part: Part, chain: int) -> Iterator[Judged]:
        """`chain` is the number of the part's chain of files."""
        for batch, said in self._batches(part, chain):
            with naming(title_of([file.name for file in part.files])):
                judged = self._judged(batch, chain, said)
            yield judged

    def examples(self, judged: Judged, blank: Model) -> Examples:
        """With the model's own classes and levels."""
        items, known = judged.items, {name: k for k, name in enumerate(blank.class_names)}
        # A class that the model lacks has no usable item.
        truth = np.array([known.get(name, -1) for name in judged.classes], np.int64)[items.stratum]
        if (truth < 0).any():
            raise InputError("a file changed during the training; train on files that are no longer being written")
        bounds = np.append(items.starts, len(items.rows)) if len(items.rows) > len(truth) else None
        return Examples(self._frames(items.rows, blank), bounds, truth, items.weights, len(known))

    def times(self, items: KeyedItems) -> Values | None:
        """Of each item: numbers, or the text of the time column."""
        if time := self.roles.columns.time:
            return items.rows.texts[time][items.starts]
        return items.rows.numbers[items.starts, -1] if self.is_serial else None

    def are_spare(self, items: KeyedItems, spare: Spare) -> Bools:
        chosen: Bools = np.isin(items.keys, spare.keys)
        if group := self.roles.columns.group:
            chosen |= np.array([name in spare.groups for name in items.rows.texts[group][items.starts]], bool)
        if spare.since is not None and (times := self.times(items)) is not None:
            if isinstance(spare.since, str):
                chosen |= np.array([(text or "") >= spare.since for text in times], bool)
            else:
                chosen |= numbers_in(times) >= spare.since
        return chosen & ~np.isin(items.keys, spare.lent)

    def _batches(self, part: Part, chain: int) -> Iterator[tuple[Batch, list[str]]]:
        if self.raw:
            return self.raw.batches(part, chain)
        return ((batch, []) for batch in part.batches(self.roles.numbers, self.roles.texts, self.ids))

    def _judged(self, batch: Batch, chain: int, said: list[str]) -> Judged:
        roles, rows, places = self.roles, batch.rows, batch.first + np.arange(len(batch.rows))
        item, ids_recur = None, False
        if self.ids:
            kept, item, ids_recur = self._in_items(batch)
            rows, places = rows[kept], places[kept]
        y = rows.texts[roles.columns.label] if roles.labelled else None
        weights = rows.numbers[:, -1] if roles.columns.weight else None
        found, classes, faults = read_items(self._frames(rows), y, item, weights, places=places)
        rows = Chunk(np.column_stack([rows.numbers, places + chain * _ROWS_A_CHAIN]), rows.texts)
        keys = random_keys(self.seed, chain, places[np.cumsum(found.lengths) - found.lengths])
        items, unwanted = KeyedItems(rows, found.lengths, found.truth, keys, found.weights), list(faults.values())
        unwanted += [self.are_spare(items, self.spare)] if self.spare else []
        if np.any(unwanted):
            items = items.take(np.flatnonzero(~np.any(unwanted, axis=0)))
        counts = Counter({cause: int(fault.sum()) for cause, fault in faults.items()})
        return Judged(batch, classes, items, counts, said + [IDS_RECUR] * ids_recur)

    def _in_items(self, batch: Batch) -> tuple[Ints, Ints, bool]:
        """The rows that training takes of the items, the item of each, and whether few of the ids differ."""
        rows, label = batch.rows, self.roles.columns.label
        starts = item_starts(rows, self.ids)
        lengths, (distinct, ids) = np.diff(starts, append=len(rows)), ranked(rows.texts[self.ids[0]][starts], "items")
        if len(self.ids) > 1:
            groups = ranked(rows.texts[self.ids[1]][starts], "groups")[1]
            order = np.argsort(groups, kind="stable")
            resumed = order[1:][(np.diff(groups[order]) == 0) & (np.diff(ids[order]) == 0) & (ids[order][1:] >= 0)]
            if len(resumed):
                raise InputError(
                    f"the item that holds row {batch.first + starts[resumed.min()] + 1} is interrupted by another "
                    "group, which only data within the sample may be; sort the rows by group, or raise --sample"
                )
        between = starts[ids < 0]
        if self.roles.labelled and len(strays := between[np.not_equal(rows.texts[label][between], np.array(None))]):
            raise InputError(f"row {batch.first + strays[0] + 1} has a label but no item; mend it")
        starts, lengths = starts[ids >= 0], lengths[ids >= 0]
        if most := self.segmenting.early_frames:
            self._move_labels_forward(rows, starts, lengths)
            lengths = np.minimum(lengths, most)
        return spans(starts, lengths)[0], np.repeat(np.arange(len(starts)), lengths), len(distinct) < len(starts) / 2

    def _move_labels_forward(self, rows: Chunk, starts: Ints, lengths: Ints) -> None:
        """A label may stand on just the last row of an item, of which only the first rows are kept."""
        if self.roles.labelled:
            labels, (own, _) = rows.texts[self.roles.columns.label], spans(starts, lengths)
            marked = np.not_equal(labels[own], np.array(None))
            labels[np.repeat(starts, lengths)[marked]] = labels[own[marked]]

    def _frames(self, rows: Chunk, blank: Model | None = None) -> Floats:
        """Until there is a model to give the levels, it matters only whether a discrete feature has a value."""
        roles = self.roles
        if not roles.discrete:
            return rows.numbers[:, : len(roles.channels)]
        columns = dict(zip(roles.numbers, rows.numbers.T, strict=False))
        for name in roles.discrete:
            texts = rows.texts[name]
            if blank is None:
                columns[name] = np.where(np.equal(texts, np.array(None)), np.nan, 0)
            else:
                levels = blank.categories.get(name)
                columns[name] = numbers_in(texts) if levels is None else encode_levels(texts, levels)
        return np.column_stack([columns[name] for name in roles.channels])
