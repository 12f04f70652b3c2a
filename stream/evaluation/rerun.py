"""A line's journal run again: as it was, or as it would have been with a change."""

import sys
from pathlib import Path

import numpy as np

from beltwise.configs.line import LineSettings
from beltwise.stream.core.layout import MAIN
from beltwise.stream.evaluation.following import Follower
from beltwise.stream.log import Configure, Entry
from beltwise.stream.service.journalling.journal import Journal


class Rerun(Follower):
    """All that the journal holds of the main model's items, with their labels, and learning as the line did.

    Attributes:
        labels: For each decision, its label or None.
    """

    def __init__(self, folder: Path, change: Configure | None = None, until: int | None = None) -> None:
        self._change, self._cuts_anew = change, False
        super().__init__(folder, window=sys.maxsize)
        self.advance(until=until)
        items = zip(self.decided.source, self.decided.item.tolist(), strict=True)
        self.labels = np.array([self.label_of(*item) for item in items], object)

    def _begin(self, journal: Journal) -> None:
        super()._begin(journal)
        if self._change:
            before = self.pipeline.layout.stations[MAIN]
            self._cuts_anew = not before.cuts_like(self.pipeline.plan(self._change).stations[MAIN])
            self._process([Configure(self._in_place_of(self.pipeline.settings), self._change.models)])

    def _take(self, entries: list[Entry]) -> None:
        super()._take([kept for entry in entries if (kept := self._overruled(entry)) is not None])

    def _follows(self, context: str) -> bool:
        return context not in self.pipeline.state.products

    def _overruled(self, entry: Entry) -> Entry | None:
        """The change stays in force. Where it cuts other items, a label's item number would name the wrong one."""
        if self._change and isinstance(entry, Configure):
            settings = entry.settings and self._in_place_of(entry.settings)
            return Configure(settings, {} if self._change.models else entry.models)
        return None if self._cuts_anew and getattr(entry, "item", None) is not None else entry

    def _in_place_of(self, logged: LineSettings) -> LineSettings:
        """A freeze and the peers stand unless the change names them, or their effect would be put down to it."""
        if self._change is None or (new := self._change.settings) is None:
            return logged
        standing = {"enabled": logged.learning.enabled, "peers": logged.learning.peers}
        learning = new.learning.model_copy(update=standing | new.learning.given)
        return new.model_copy(update={"learning": learning})
