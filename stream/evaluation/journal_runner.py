"""A line's journal through a copy of its pipeline: as it was, or as it would have been with a change.

The same log gives the same decisions. So the copy has all that the line has: its scores, its items' frames, its
learnt model, and the join of each label to its item. Nothing is asked of the service.
"""

import sys
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from beltwise.configs.line import LineSettings
from beltwise.detectors.errors import InputError, listing
from beltwise.stream.evaluation.decided import Decided
from beltwise.stream.evaluation.runner import Runner
from beltwise.stream.log import Configure, Entry, Handling, Labelling
from beltwise.stream.outputs import Decisions, Refusal
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.service.journalling.journal import Journal, Point


class JournalRunner(Runner):
    """
    Args:
        change: It stays in force throughout. As with `apply`, a context's model in it is only for a context that
            has none of its own yet.
        items: It starts from the newest snapshot that leaves so many to decide.

    Attributes:
        position: Of the last row of the log that it has read.
        labels: By source and item.
        chosen: Likewise, those that count in no rate, since their items were picked for how they look.
    """

    def __init__(self, folder: Path, change: Configure | None = None, items: int = sys.maxsize) -> None:
        self._folder, self._change, self._items = folder, change, items
        self.listeners = []
        with closing(Journal(folder)) as journal:
            self._start(journal)

    def turns(self, until: int | None = None) -> Generator[list[Decisions], None, None]:
        """The decisions of each row of the log that is new, up to that position."""
        with closing(Journal(self._folder)) as journal:
            oldest = next(iter(journal.snapshots()), Point(0, 0, 0))
            if not oldest.position <= self.position <= journal.end.position:  # dropped before it could be read
                self._start(journal)
            if self._opening:
                yield self.process([self._opening.pop()])
            for entries in journal.turns(Point(self.position, 0, 0)):
                if self.position == until:
                    break
                self.position += 1
                yield self._take([kept for entry in entries if (kept := self._under_the_change(entry)) is not None])

    def play(self, until: int | None = None) -> Decided:
        """All the decisions, with their labels."""
        return self.labelled(Decided.of([batch for turn in self.turns(until) for batch in turn], self.classes))

    def labelled(self, decided: Decided) -> Decided:
        items = zip(decided.source.tolist(), decided.item.tolist(), strict=True)
        return replace(decided, label=np.array(list(map(self.labels.get, items)), object))

    def _start(self, journal: Journal) -> None:
        points = [point for point in journal.snapshots() if point <= journal.end]
        if not points:
            raise InputError(f"{self._folder}: its journal has no snapshot; start the line with it first")
        point = next((each for each in points[::-1] if journal.end.outputs - each.outputs >= self._items), points[0])
        self.pipeline, self.position = journal.restore(point), point.position
        self.labels: dict[tuple[str, int], str] = {}
        self.chosen: dict[tuple[str, int], str] = {}
        self._opening: list[Entry] = []
        self._cuts_anew = self._rings_anew = False
        if self._change:
            served = self.pipeline.models.keys() - {MAIN}
            models = {name: model for name, model in self._change.models.items() if name not in served}
            change = Configure(self._in_place_of(self.pipeline.settings), models)
            before, after = self.pipeline.layout, self.pipeline.layout_after(change)
            if not after.takes_frames_of(before):
                raise InputError(
                    f"the change alters what a frame holds, and those in the journal hold "
                    f"{listing(self.pipeline.channels)}; export the frames, and replay that table"
                )
            self._opening.append(change)
            self._cuts_anew = not before.plans[MAIN].cuts_like(after.plans[MAIN])
            old, new = (layout.plans[MAIN].front for layout in (before, after))
            self._rings_anew = self._cuts_anew or bool(models) or (old and old.settings) != (new and new.settings)

    def _take(self, entries: list[Entry]) -> list[Decisions]:
        """Labels and changes go in alone, since they must be read against the pipeline as it then stands."""
        batches = []
        for go_alone, group in groupby(entries, lambda entry: isinstance(entry, Labelling | Configure)):
            for step in [[entry] for entry in group] if go_alone else [list(group)]:
                self._was_refused = False
                batches += self.process(step)
                if isinstance(step[0], Labelling) and not self._was_refused:
                    self._note(self.pipeline.layout.addressed(step[0]))
        return batches

    def _on_refusal(self, entry: Entry, refusal: Refusal) -> None:
        """The line went on too."""
        self._was_refused = True

    def _note(self, labelling: Labelling) -> None:
        if labelling.label not in self.pipeline.settings.learning.references:
            for item in self.pipeline.items_named_by(labelling):
                is_chosen = labelling.chosen and (labelling.source, item) not in self.labels
                (self.chosen if is_chosen else self.labels)[labelling.source, item] = labelling.label

    def _under_the_change(self, entry: Entry) -> Entry | None:
        """Where the change cuts other items, a label's item number would name the wrong one. So would an alarm's."""
        if self._rings_anew and isinstance(entry, Handling):
            return None
        if self._change and isinstance(entry, Configure):
            settings = entry.settings and self._in_place_of(entry.settings)
            wanted = {MAIN} - self._change.models.keys()
            wanted |= (settings or self.pipeline.settings).model_files.keys()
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
