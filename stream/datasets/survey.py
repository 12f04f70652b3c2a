"""The first pass: it counts the items, draws a sample of them, and finds where the files can be divided."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, repeat
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Values
from beltwise.detectors.errors import InputError
from beltwise.detectors.training.data.reading import MOST_CLASSES, check_classes, left_out
from beltwise.stream.datasets.executors import Executor
from beltwise.stream.datasets.parts import Part, divided, naming
from beltwise.stream.datasets.reader import Reading
from beltwise.stream.datasets.sample import KeyedItems, Sample
from beltwise.stream.tables.many import File

_MOST_NOTES = 8


@dataclass
class Survey:
    reading: Reading
    sample: Sample
    """By class."""
    parts: list[tuple[Part, int]] = field(default_factory=list)
    """Each with the number of its chain."""
    faults: Counter[str] = field(default_factory=Counter)
    rows: int = 0
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, chains: Sequence[Sequence[File]], reading: Reading, rows: int, executor: Executor) -> "Survey":
        """`rows` is the size of the sample, and the least of a part."""
        whole = cls(reading, Sample(rows))
        for other in executor(_survey, chains, count(), repeat(reading), repeat(rows)):
            whole.sample.merge(other.sample)
            whole.parts += other.parts
            whole.faults.update(other.faults)
            whole.rows += other.rows
            whole.note(other.notes)
        return whole

    @property
    def items(self) -> dict[str, int]:
        """How many each class has."""
        return dict(zip(self.sample.strata, self.sample.counts.tolist(), strict=True))

    @property
    def said(self) -> list[str]:
        lost = [f"No item is left of {name!r}." for name, items in self.items.items() if not items]
        return [*self.notes, *left_out(self.faults), *lost]

    def note(self, lines: list[str]) -> None:
        self.notes = list(dict.fromkeys([*self.notes, *lines]))
        if len(self.notes) > _MOST_NOTES:
            self.notes[_MOST_NOTES:] = ["There is more of that kind in other files."]

    def drawn(self, whole: "Survey | None" = None) -> KeyedItems:
        """The sample, weighted so that each class counts as it does here, or in the `whole`."""
        if not self.sample.counts.any():
            raise InputError(f"no item is left to train on. {' '.join(self.said)}")
        items, totals = self.sample.drawn(), (whole or self).sample
        wanted = totals.weights[[totals.strata[name] for name in self.sample.strata]]
        held = np.bincount(items.stratum, items.weights)
        return items._replace(weights=items.weights * (wanted[items.stratum] / held[items.stratum]))

    def arguments(self, items: KeyedItems) -> tuple[dict[str, Values], Values | None, dict[str, Any]]:
        """X, y, and the other arguments of `fit` for some of the sample."""
        X, y, given = self.reading.roles.arguments(items.rows)
        given["weights"] = np.repeat(items.weights, items.lengths)
        given.pop("context", None)
        if self.reading.is_serial:
            given["time"] = items.rows.numbers[:, -1]
        if self.reading.ids:  # thinning can bring two items of one id together
            given["items"] = np.repeat(np.arange(len(items.lengths)), items.lengths)
        else:
            given.pop("items", None)
        return X, y, given


def _survey(files: Sequence[File], chain: int, reading: Reading, rows: int) -> Survey:
    found, borders = Survey(reading, Sample(rows)), []
    for batch, classes, items, faults, said in reading.judged(Part(files), chain):
        if not reading.is_stratified:
            classes, items = ["any class"], items._replace(stratum=np.zeros_like(items.stratum))
        found.sample.add(classes, items)
        if len(found.sample.strata) > MOST_CLASSES:  # each would keep its own items
            with naming(files[0].name):
                check_classes(list(found.sample.strata), 0)
        found.faults.update(faults)
        found.rows += len(batch.rows)
        found.note(said)
        borders.append((batch.mark, batch.first))
    found.sample.trim()
    found.parts = [(part, chain) for part in divided(files, borders, rows)]
    return found
