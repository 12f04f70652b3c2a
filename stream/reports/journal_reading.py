"""Going through all that a journal still holds."""

import math
from collections.abc import Iterator

from beltwise.stream.log import Configure, Entry, Tick
from beltwise.stream.outputs import Decisions
from beltwise.stream.pipeline.layout import Layout
from beltwise.stream.reports.period import Period
from beltwise.stream.service.journalling.journal import Journal


def decisions_in(journal: Journal, period: Period) -> Iterator[Decisions]:
    outputs = (record.output for record in journal.records())
    return (each for each in outputs if isinstance(each, Decisions) and period.holds(each.clock))


def timed_entries(journal: Journal) -> Iterator[tuple[Entry, float]]:
    """Each entry of the log, with the line's clock."""
    clock = math.nan
    for entries in journal.turns(journal.snapshots()[0]):
        for entry in entries:
            if isinstance(entry, Tick):
                clock = entry.clock
            yield entry, clock


def entries_with_layouts(journal: Journal) -> Iterator[tuple[Entry, float, Layout]]:
    """Likewise, with the layout that was then in force."""
    pipeline = journal.restore(journal.snapshots()[0])
    for entry, clock in timed_entries(journal):
        if isinstance(entry, Configure):
            pipeline.process([entry])
        yield entry, clock, pipeline.layout
