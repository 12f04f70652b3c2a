"""Counting a span of the log for the totals. It is in memory only, since the journal can give it again."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import Any, Self

import numpy as np

from beltwise.detectors.arrays import Ints
from beltwise.stream.outputs import Decisions, Event, Output
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.pipeline.scorecard import Recount
from beltwise.stream.service.journalling.journal import Journal, Point
from beltwise.stream.service.journalling.totals import (
    Cell,
    CellCounts,
    Costs,
    Place,
    Totals,
    set_totals_aside,
    spans_in,
)

_EVENTS_KEPT = frozenset(("alarm", "configured", "shift", "took_over", "fell_back", "new_class"))
_MOST_CELLS = 1 << 28
"""A second and a cell make one number."""
_LOOSE_COUNTS = 1000
"""More are packed when the second ends. With thousands of sources, a dictionary would take hundreds of megabytes."""


def place_of(point: Point) -> Place:
    return Place(point.position, point.outputs)


class Tally:
    def __init__(self, start: Place) -> None:
        self.start = start
        self._cells: defaultdict[tuple[Any, ...], int] = defaultdict(count().__next__)
        """The number of each, by the fields of a `Cell`."""
        self._counts: defaultdict[int, int] = defaultdict(int)
        """By the second and the cell."""
        self._packed: list[Ints] = []
        self._second = 0
        self._events: list[Event] = []
        self._began = math.inf
        self._ended = 0.0
        self._costs: list[Costs] = []

    @classmethod
    def continuing(cls, journal: Journal) -> Self:
        """For a service. It counts on from the stored totals, but not from before the newest snapshot."""
        stored = [each.stop for each in spans_in(journal.folder)]
        if stored and stored[-1].position > journal.end.position:
            aside = set_totals_aside(journal.folder)
            logging.getLogger("beltwise").warning("The totals are of another journal, and were moved to %s.", aside)
            stored = []
        points = [place_of(point) for point in journal.snapshots() if point <= journal.end]
        return cls(max([*stored, *points], default=Place(0, 0)))

    def replay(self, journal: Journal, stop: Place) -> Pipeline:
        """Count what is stored from `start` to there. The decisions are those that were really sent."""
        pipeline = journal.recover(self.start.position, stop.position, self.recount)
        for record in journal.records(self.start.outputs):
            if record.stop > stop.outputs:
                break
            self.add([record.output])
        return pipeline

    def add(self, outputs: Iterable[Output]) -> None:
        for output in outputs:
            if type(output) is Decisions:
                self._add_decisions(output)
            elif type(output) is Event and output.event in _EVENTS_KEPT:
                self._events.append(output)

    def _add_decisions(self, batch: Decisions) -> None:
        second = int(batch.clock)
        context = batch.context or ""
        width = len(batch.actions)
        self._began = min(self._began, batch.clock)
        if second != self._second and len(self._counts) > _LOOSE_COUNTS:
            self._pack()
        self._second = second
        codes = batch.action if len(batch.sources) == 1 else batch.source * width + batch.action
        if batch.audit is not None:
            codes = codes + batch.audit * (width * len(batch.sources))
        items = np.bincount(codes)
        for code in items.nonzero()[0].tolist():
            audited, source = divmod(code // width, len(batch.sources))
            cell = context, batch.sources[source], batch.actions[code % width], audited > 0, None, None, None, False
            self._counts[second * _MOST_CELLS + self._cells[cell]] += items.item(code)

    def _pack(self) -> None:
        self._packed.append(np.array([list(self._counts), list(self._counts.values())], np.int64))
        self._counts.clear()

    def recount(self, change: Recount) -> None:
        fate = change.outcome
        cell = fate.context, change.source, fate.action, fate.audited, fate.report, fate.instead
        number = self._cells[*cell, change.label, change.item is None]
        self._counts[int(change.clock) * _MOST_CELLS + number] += change.by

    def close(self, pipeline: Pipeline) -> None:
        """The span ends with the pipeline as it now stands."""
        self._ended = pipeline.state.clock
        self._costs = [
            Costs.of(plan.rule.priced(), context, self._ended)
            for context, plan in pipeline.layout.plans.items()
            if not pipeline.state.model_states[plan.model_name].learner.model.is_blank
        ]

    def close_in_doubt(self) -> bool:
        """Something may be missing from its first decision on. Returns whether it has one."""
        self._ended = self._began
        return math.isfinite(self._began)

    def totals(self) -> Totals:
        """Once it is closed, any thread may ask."""
        self._pack()
        keys, counts = np.concatenate(self._packed, axis=1)
        rows = np.array([*np.divmod(keys, _MOST_CELLS), counts])
        packed = CellCounts([Cell(*fields) for fields in self._cells], rows).packed()
        return Totals(min(self._began, self._ended), self._ended, 1, packed, self._events, self._costs)
