"""Following a line from its journal, without asking anything of its service.

The same log gives the same decisions. So a copy of the pipeline, fed from the journal, has all that the line has:
its scores, its items' frames, its learnt model, and the join of each label to its item.
"""

import time
from collections import deque
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Values
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError
from beltwise.stream.evaluation.items import Decided, Scored, places, require_classes, rules_of
from beltwise.stream.log import Configure, Entry, Labelling
from beltwise.stream.outputs import Decisions, Event, Output, Refusal
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.service.journalling.journal import Journal, Point
from beltwise.stream.tags import seconds_of

WINDOW = 200_000
_EVENTS_KEPT = 30
_LONGEST_DELAY = 3600.0


class Circumstances(NamedTuple):
    """Of each decision."""

    clock: Floats
    delay: Floats
    """Seconds since the sender's own time on the item, if that is a Unix time."""
    judged: Values
    """The action, before any audit took the item."""
    chance: Floats
    """Of being sent to an inspector: 0 for an item that passed with no audit."""
    sent: Bools


class Follower:
    """Holds the latest items that the main model and policy decided.

    Attributes:
        seen: How many of them there have been since it began, held or not.
        position: Of the last row of the log that it has read.
    """

    def __init__(self, folder: Path, window: int = WINDOW) -> None:
        self.folder, self._window, self.seen = folder, window, 0
        self.events: deque[Event] = deque(maxlen=_EVENTS_KEPT)
        with closing(Journal(folder)) as journal:
            self._begin(journal)

    @property
    def rule(self) -> Rule:
        return self.pipeline.layout.plans[MAIN].rule

    def advance(self, seconds: float = np.inf, until: int | None = None) -> bool:
        """Read what is new, for about so long or up to that position. Returns whether that reached the end."""
        deadline, reached = time.monotonic() + seconds, True
        with closing(Journal(self.folder)) as journal:
            oldest = next(iter(journal.snapshots()), Point(0, 0, 0))
            if not oldest.position <= self.position <= journal.end.position:  # dropped before it could be read
                self._begin(journal)
            for entries in journal.turns(Point(self.position, 0, 0)):
                if self.position == until:
                    break
                self._take(entries)
                self.position += 1
                if time.monotonic() > deadline:
                    reached = False
                    break
        self._gather()
        return reached

    def rule_for(self, policy: Policy) -> Rule:
        """As the line would make it now."""
        return self.pipeline.model_for(policy.is_capped).rule(policy)

    def label_of(self, source: str, item: int) -> str | None:
        return self._labels.get((source, item))

    def scored(self) -> Scored:
        """Labels count within each stratum of the audit, so that neither its bias nor late labels bend the rates."""
        decided, chance, rule = self.decided, self.circumstances.chance, self.rule
        if len(rule.classes) < 2 and self.pipeline.started_blank:
            raise InputError("the line started from nothing, and has not learnt two classes yet; send it labels first")
        require_classes(rule.classes)
        labels = np.array(list(map(self._labels.get, zip(decided.source, decided.item.tolist(), strict=True))), object)
        truth, passed = places(labels, rule.classes), chance < 1
        is_fair = (chance == 0) & (not self.pipeline.labels_are_selective)
        truth[~(self.circumstances.sent | is_fair)] = -1
        if not (misses_known := bool((truth[passed] >= 0).any() or not passed.any())):
            truth[passed] = rule.priors.argmax()
        weights = sampling_weights(chance, truth >= 0)
        notes = []
        if not misses_known:
            notes.append("No passed item was audited, so misses are unknown. Set learning.audit to measure them.")
        if (~passed).any() and not (truth[~passed] >= 0).any():
            notes.append("No rejected item has a label yet, so the rates are not to be trusted.")
        model = self.pipeline.model
        return Scored(
            rule.classes,
            model.shares if rule.policy.states_priors else rule.priors,
            decided.evidence,
            truth,
            decided.source,
            decided.item,
            weights,
            self.pipeline.model_for(capped=True).certificate,
            model,
            frames=self.pipeline.frames_of,
            misses_known=misses_known,
            notes=tuple(notes),
        )

    def _begin(self, journal: Journal) -> None:
        """From the newest snapshot that leaves a full window."""
        points = [point for point in journal.snapshots() if point <= journal.end]
        if not points:
            raise InputError(f"{self.folder}: its journal has no snapshot; start the line with it first")
        point = next((each for each in points[::-1] if journal.end.outputs - each.outputs >= self._window), points[0])
        self.pipeline, self.position = journal.restore(point), point.position
        self._forget()

    def _forget(self) -> None:
        self._classes, self.decided = self.rule.classes, Decided.of([], self.rule.classes)
        none = np.empty(0)
        self.circumstances = Circumstances(none, none, none.astype(object), none, none.astype(bool))
        self._labels: dict[tuple[str, int], str] = {}
        self._fresh: list[tuple[Decisions, Circumstances]] = []

    def _take(self, entries: list[Entry]) -> None:
        """Labels and changes go in alone, since they must be read against the pipeline as it then stands."""
        start = 0
        for at, entry in enumerate(entries):
            if isinstance(entry, Labelling | Configure):
                self._process(entries[start:at])
                is_refused = any(isinstance(output, Refusal) for output in self._process([entry]))
                start = at + 1
                if isinstance(entry, Labelling) and not is_refused:
                    self._note(entry)
        self._process(entries[start:])

    def _process(self, entries: list[Entry]) -> list[Output]:
        routine = self.rule.actions[self.rule.routine]
        outputs = self.pipeline.process(entries) if entries else []
        for output in outputs:
            if isinstance(output, Decisions) and (not output.context or self._follows(output.context)):
                self._fresh.append((output, _circumstances(output, routine)))
                self.seen += len(output)
            elif isinstance(output, Event) and output.event != "ended":
                self.events.append(output)
        if self.rule.classes != self._classes:
            self._meet_new_classes()
        return outputs

    def _meet_new_classes(self) -> None:
        """Older scores say nothing of them."""
        self._forget()

    def _follows(self, context: str) -> bool:
        return context not in rules_of(self.pipeline)

    def _note(self, labelling: Labelling) -> None:
        if labelling.label in self.pipeline.settings.learning.references:
            return
        for item in self.pipeline.items_named_by(labelling):
            self._labels[labelling.source, item] = labelling.label

    def _gather(self) -> None:
        if not self._fresh:
            return
        (batches, circumstances), self._fresh = zip(*self._fresh, strict=True), []

        def latest(*parts: tuple[Values, ...]) -> list[Values]:
            return [np.concatenate(columns)[-self._window :] for columns in zip(*parts, strict=True)]

        self.decided = Decided._make(latest(self.decided, Decided.of(batches, self._classes)))
        self.circumstances = Circumstances._make(latest(self.circumstances, *circumstances))
        if len(self._labels) > 2 * self._window:
            held = zip(self.decided.source, self.decided.item.tolist(), strict=True)
            self._labels = {item: self._labels[item] for item in held if item in self._labels}


def sampling_weights(chances: Floats, is_labelled: Bools) -> Floats:
    """A labelled item stands for its share of all those that had the same chance of a label."""
    stratum = np.unique(chances, return_inverse=True)[1]
    weights: Floats = np.bincount(stratum) / np.maximum(np.bincount(stratum, is_labelled), 1)
    return weights[stratum]


def _circumstances(batch: Decisions, routine: str) -> Circumstances:
    judged, clock = np.array(batch.actions, object)[batch.action], np.full(len(batch), batch.clock)
    delay = clock - (np.nan if batch.time is None else np.array(list(map(seconds_of, batch.time))))
    delay[abs(delay) > _LONGEST_DELAY] = np.nan
    if batch.chance is None or batch.audit is None:
        return Circumstances(clock, delay, judged, (judged != routine) * 1.0, judged != routine)
    judged[batch.audit] = routine
    return Circumstances(clock, delay, judged, batch.chance, batch.audit | (batch.chance == 1))
