"""The first pass over files: it counts the items, draws a sample of them, and finds where they can be divided."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count, repeat

import numpy as np

from beltwise.detectors.errors import InputError
from beltwise.detectors.rows import Categories
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.detectors.training.data.reading import MOST_CLASSES, check_classes, left_out
from beltwise.stream.datasets.columns import typed
from beltwise.stream.datasets.executors import Executor
from beltwise.stream.datasets.parts import TablePart, divided, naming
from beltwise.stream.datasets.reader import ItemReader
from beltwise.stream.datasets.sample import KeyedItems, StratifiedSample
from beltwise.stream.tables.many import File


@dataclass
class Survey:
    reader: ItemReader
    sample: StratifiedSample
    """By class."""
    parts: list[tuple[TablePart, int]] = field(default_factory=list)
    """Each with the number of its chain."""
    left_out: Counter[str] = field(default_factory=Counter)
    warnings: set[str] = field(default_factory=set)
    rows: int = 0
    """Of the usable items."""

    @classmethod
    def of(cls, chains: Sequence[Sequence[File]], reader: ItemReader, executor: Executor) -> "Survey":
        whole = cls(reader, StratifiedSample(reader.sample_rows))
        for other in executor(_survey, chains, count(), repeat(reader)):
            whole.sample.merge(other.sample)
            whole.parts += other.parts
            whole.left_out.update(other.left_out)
            whole.warnings |= other.warnings
            whole.rows += other.rows
        return whole

    @property
    def items(self) -> dict[str, int]:
        """How many each class has."""
        return dict(zip(self.sample.strata, self.sample.counts.tolist(), strict=True))

    @property
    def notes(self) -> list[str]:
        """Lines for the report."""
        lost = [f"No item is left of {name!r}." for name, items in self.items.items() if not items]
        return [*sorted(self.warnings), *left_out(self.left_out), *lost]

    def require_items(self) -> None:
        if not self.sample.counts.any():
            raise InputError(f"no item is left to train on. {' '.join(self.notes)}")

    def drawn(self, whole: "Survey | None" = None) -> KeyedItems:
        """The sample, weighted so that each class counts as it does here, or in the `whole`."""
        self.require_items()
        items = self.sample.drawn()
        totals = (whole or self).sample
        wanted = totals.weights[[totals.strata[name] for name in self.sample.strata]]
        held = np.bincount(items.stratum, items.weights)
        return items._replace(weights=items.weights * (wanted[items.stratum] / held[items.stratum]))

    def dataset(self, items: KeyedItems, categories: Categories | None = None) -> Dataset:
        """Of some of the sample. `categories` are as for `Roles.dataset`."""
        item = np.repeat(np.arange(len(items.lengths)), items.lengths)
        ids = None if self.reader.extractor.feed.segmenter.trains_on_frames else item
        return replace(typed(self.reader.ready.dataset(items.rows, categories)), items=ids, weights=items.weights[item])


def _survey(files: Sequence[File], chain: int, reader: ItemReader) -> Survey:
    found = Survey(reader, StratifiedSample(reader.sample_rows))
    borders = []
    for batch, classes, items, left_out_items, warnings in reader.read(TablePart(files), chain):
        found.left_out.update(left_out_items)
        found.warnings.update(warnings)
        borders.append((batch.mark, batch.first))
        if items is None:
            continue
        if not reader.is_stratified:
            classes, items = ["any class"], items._replace(stratum=np.zeros_like(items.stratum))
        found.sample.add(classes, items)
        found.rows += len(items.rows)
        if len(found.sample.strata) > MOST_CLASSES:  # each would keep its own items
            with naming(files[0].name):
                check_classes(list(found.sample.strata), 0)
    found.sample.trim()
    found.parts = [(part, chain) for part in divided(files, borders, reader.sample_rows)]
    return found
