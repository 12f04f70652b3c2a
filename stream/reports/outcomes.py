"""What became of a journal's decisions, by the reports in its log."""

from array import array
from collections import defaultdict

import numpy as np

from beltwise.detectors.arrays import Floats, Values
from beltwise.stream.log import EXPIRED, FIRED, OUTCOMES, Actuation
from beltwise.stream.outputs import Decisions
from beltwise.stream.pipeline.layout import MAIN, Layout
from beltwise.stream.reports.journal_reading import entries_with_layouts
from beltwise.stream.service.journalling.journal import Journal


class JournalOutcomes:
    """As on the line, an actuator's report replaces any earlier one, and an expiry replaces none."""

    def __init__(self, journal: Journal) -> None:
        self._layouts: list[Layout] = []
        rows: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        for entry, clock, layout in entries_with_layouts(journal):
            if not self._layouts or layout is not self._layouts[-1]:
                self._layouts.append(layout)
            if isinstance(entry, Actuation):
                for item in range(entry.item, entry.item + entry.count):
                    rows[entry.source].extend((item, OUTCOMES.index(entry.outcome), clock, len(self._layouts) - 1))
        self._reports = {source: _standing(np.frombuffer(own).reshape(-1, 4)) for source, own in rows.items()}

    def of(self, decisions: Decisions) -> tuple[Values, Values]:
        """Each item's outcome, or None if there was no report; and the action that it really got."""
        outcomes = np.full(len(decisions), None, object)
        taken = np.array(decisions.actions, object)[decisions.action]
        for index, source in enumerate(decisions.sources):
            if (reports := self._reports.get(source)) is None:
                continue
            rows = np.flatnonzero(decisions.source == index)
            nearest = reports[0].searchsorted(decisions.item[rows]).clip(max=reports.shape[1] - 1)
            item, outcome, clock, layout = reports[:, nearest]
            is_own = (item == decisions.item[rows]) & (clock >= decisions.clock)  # an earlier one was refused
            outcomes[rows[is_own]] = np.array(OUTCOMES, object)[outcome[is_own].astype(int)]
            is_idle = is_own & (outcome != OUTCOMES.index(FIRED))
            plans = (self._layouts[int(at)].plan_of(decisions.context or MAIN) for at in layout[is_idle])
            taken[rows[is_idle]] = [plan.idle_action for plan in plans]
        return outcomes, taken


def _standing(reports: Floats) -> Floats:
    """From a row for each report, in the log's order, to a column for each item, in rising order."""
    order = np.arange(1, len(reports) + 1)
    rank = np.where(reports[:, 1] == OUTCOMES.index(EXPIRED), -order, order)
    reports = reports[np.lexsort((rank, reports[:, 0]))]
    return np.ascontiguousarray(reports[np.append(np.diff(reports[:, 0]) != 0, True)].T)
