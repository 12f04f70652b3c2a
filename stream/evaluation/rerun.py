"""A line's journal run again: as it was, or as it would have been with a change."""

import sys
from pathlib import Path

import numpy as np

from beltwise.configs.line import LineSettings
from beltwise.detectors.errors import InputError, listing
from beltwise.stream.evaluation.following import Follower
from beltwise.stream.log import Configure, Entry
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.service.journalling.journal import Journal


class Rerun(Follower):
    """All the items that the journal holds, with their labels, and learning as the line did.

    As with `apply`, a context's model in the `change` is only for a context that has none of its own yet.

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
            before, served = self.pipeline.layout.plans[MAIN], self.pipeline.models.keys() - {MAIN}
            models = {name: model for name, model in self._change.models.items() if name not in served}
            change = Configure(self._in_place_of(self.pipeline.settings), models)
            if not (layout := self.pipeline.layout_after(change)).takes_frames_of(self.pipeline.layout):
                raise InputError(
                    f"the change alters what a frame holds, and those in the journal hold "
                    f"{listing(self.pipeline.channels)}; export the frames, and replay that table"
                )
            self._cuts_anew = not before.cuts_like(layout.plans[MAIN])
            self._process([change])

    def _take(self, entries: list[Entry]) -> None:
        super()._take([kept for entry in entries if (kept := self._overruled(entry)) is not None])

    def _follows(self, context: str) -> bool:
        return True

    def _meet_new_classes(self) -> None:
        """Only actions are compared, and the earlier ones stand."""

    def _overruled(self, entry: Entry) -> Entry | None:
        """The change stays in force. Where it cuts other items, a label's item number would name the wrong one."""
        if self._change and isinstance(entry, Configure):
            settings = entry.settings and self._in_place_of(entry.settings)
            wanted = {MAIN} - self._change.models.keys()
            wanted |= {name for name, context in (settings or self.pipeline.settings).contexts.items() if context.model}
            models = {name: model for name, model in entry.models.items() if name in wanted}
            return Configure(settings, models, entry.accepted)
        return None if self._cuts_anew and getattr(entry, "item", None) is not None else entry

    def _in_place_of(self, logged: LineSettings) -> LineSettings:
        """A freeze and the peers stand unless the change names them, or their effect would be put down to it."""
        if self._change is None or (new := self._change.settings) is None:
            return logged
        standing = {"enabled": logged.learning.enabled, "peers": logged.learning.peers}
        learning = new.learning.model_copy(update=standing | new.learning.given)
        return new.model_copy(update={"learning": learning})
