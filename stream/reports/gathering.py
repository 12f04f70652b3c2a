"""All the totals of a state folder: those that are stored, and from its journal whatever they lack."""

from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from beltwise.detectors.errors import DamageError, InputError
from beltwise.stream.outputs import Event
from beltwise.stream.service.journalling.journal import Journal
from beltwise.stream.service.journalling.tally import Tally, place_of
from beltwise.stream.service.journalling.totals import Cell, Costs, LogSpan, Place, Totals, read_totals, spans_in


@dataclass
class LineHistory:
    parts: list[Totals]
    gaps: list[tuple[float, float]]
    """Times of which some totals are lost, or were never kept."""

    @classmethod
    def of(cls, state: Path) -> Self:
        stored = _stored(state)
        history = cls([], [])
        reached = Place(0, 0)
        with closing(Journal(state)) as journal:  # after the totals, so that it reaches at least as far
            end, kept = place_of(journal.end), [place_of(point) for point in journal.snapshots()]
            for span, totals in (*stored.items(), (LogSpan(end, end), None)):
                if reached.position < span.start.position:
                    start = max(reached, kept[0]) if kept else span.start
                    recounted = _recounted(journal, start, span.start)
                    if start != reached or not recounted:
                        history._note_gap(recounted or totals)
                    history.parts += [recounted] if recounted else []
                history.parts += [totals] if totals else []
                reached = span.stop
        return history

    def _note_gap(self, following: Totals | None) -> None:
        self.gaps.append((self.parts[-1].ended if self.parts else -np.inf, following.began if following else np.inf))

    def on_a_step(self, time: float) -> float:
        """The start of the step that holds this time, if that step is longer than a second."""
        for step in sorted({part.resolution for part in self.parts} - {1}, reverse=True) if np.isfinite(time) else ():
            start = time // step * step
            near = (part.counts for part in self.parts if part.resolution == step)
            if any(each.reaches(start, start + 1) and start in each.unpacked().rows[0] for each in near):
                return start
        return time

    def counts(self, since: float, until: float) -> Counter[Cell]:
        counts: Counter[Cell] = Counter()
        since, until = np.floor([since, until])
        for part in (each.counts.unpacked() for each in self.parts if each.counts.reaches(since, until)):
            time, cell, count = part.rows
            within = (time >= since) & (time < until)
            summed = np.bincount(cell[within], count[within], len(part.cells)).astype(int)
            counts.update({part.cells[at]: summed.item(at) for at in np.flatnonzero(summed)})
        return counts

    def events(self, until: float) -> list[Event]:
        return [event for part in self.parts for event in part.events if event.time < until]

    def costs(self, context: str, since: float, until: float) -> list[Costs]:
        """Those that were in force in the period, the last one last."""
        own = [costs for part in self.parts for costs in part.costs if costs.context == context]
        later = [costs for costs in own if costs.until >= until]
        return [costs for costs in own if since <= costs.until < until] + later[:1] or own[-1:]


def _stored(state: Path) -> dict[LogSpan, Totals]:
    while True:
        spans, stored = spans_in(state), {}
        try:
            for span in spans:
                with suppress(DamageError):
                    stored[span] = read_totals(state, span)
        except InputError:
            if spans == spans_in(state):  # or else the service has just merged them
                raise
        else:
            return stored


def _recounted(journal: Journal, start: Place, stop: Place) -> Totals | None:
    if start.position >= stop.position:
        return None
    tally = Tally(start)
    try:
        tally.close(tally.replay(journal, stop))
    except DamageError:
        return None
    return tally.totals()
