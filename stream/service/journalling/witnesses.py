"""Clients that have had more than the journal holds. They show a loss that the watermark missed."""

from beltwise.stream.log import Entry, Shortfall
from beltwise.stream.service.journalling.marks import Marks
from beltwise.stream.service.journalling.watermark import ITEMS_SKIPPED, SPARE_ITEM_NUMBERS


class Witnesses:
    def __init__(self, marks: Marks) -> None:
        self._marks = marks
        self._has_heard_one = False

    def hear(self, evidence: str) -> list[Entry]:
        """What the log must take. The loss came before this run, so one witness is enough."""
        if self._has_heard_one:
            return []
        self._has_heard_one = True
        self._marks.set(ITEMS_SKIPPED, self._marks.values.get(ITEMS_SKIPPED, 0) + SPARE_ITEM_NUMBERS)
        return [Shortfall(evidence, SPARE_ITEM_NUMBERS)]
