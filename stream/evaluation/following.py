"""The latest items of a running line, read from its journal."""

import time
from collections import deque
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Values
from beltwise.detectors.errors import InputError
from beltwise.stream.evaluation.decided import Decided, places
from beltwise.stream.evaluation.journal_runner import JournalRunner
from beltwise.stream.evaluation.scored import Scored, require_classes
from beltwise.stream.log import Entry
from beltwise.stream.outputs import Decisions, Event
from beltwise.stream.service.journalling.journal import Journal
from beltwise.stream.stamps import seconds_of

_WINDOW = 200_000
"""Items. The console sorts them all whenever it takes in new ones."""
_EVENTS_KEPT = 30
_LONGEST_DELAY = 3600.0
"""Seconds. A sender's time that is further from the line's clock is taken for no Unix time."""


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


class LineFollower(JournalRunner):
    """Holds the latest items that the main model and policy decided.

    Attributes:
        seen: How many of them there have been since it began, held or not.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, items=_WINDOW)
        self.seen = 0
        self.events: deque[Event] = deque(maxlen=_EVENTS_KEPT)
        self.listeners.append(lambda event: None if event.event == "ended" else self.events.append(event))

    def advance(self, seconds: float = np.inf) -> bool:
        """Read what is new, for about so long. Returns whether that reached the end."""
        deadline = time.monotonic() + seconds
        with closing(self.turns()) as turns:
            is_current = all(time.monotonic() <= deadline for _ in turns)
        self._gather()
        return is_current

    def process(self, entries: list[Entry]) -> list[Decisions]:
        routine = self.rule.actions[self.rule.routine]
        batches = super().process(entries)
        for batch in batches:
            if not batch.context or batch.context not in self.rules:
                self._fresh.append((batch, _circumstances(batch, routine)))
                self.seen += len(batch)
        if self.rule.classes != self.decided.classes:  # older scores say nothing of a new class
            self._forget()
        return batches

    def scored(self) -> Scored:
        """Labels count within each stratum of the audit, so that neither its bias nor late labels bend the rates."""
        rule, chance = self.rule, self.circumstances.chance
        if len(rule.classes) < 2 and self.pipeline.started_blank:
            raise InputError("the line started from nothing, and has not learnt two classes yet; send it labels first")
        require_classes(rule.classes)
        rows, passed = self.labelled(self.decided), chance < 1
        is_fair = (chance == 0) & (not self.pipeline.labels_are_selective)
        rows.label[~(self.circumstances.sent | is_fair)] = None
        is_labelled = places(rows.label, rule.classes) >= 0
        notes = []
        if not (misses_known := bool(is_labelled[passed].any() or not passed.any())):
            rows.label[passed] = rule.classes[rule.priors.argmax()]
            is_labelled |= passed
            notes.append("No passed item was audited, so misses are unknown. Set learning.audit to measure them.")
        if (~passed).any() and not is_labelled[~passed].any():
            notes.append("No rejected item has a label yet, so the rates are not to be trusted.")
        model = self.pipeline.model
        return Scored(
            rows,
            model.shares if rule.policy.states_priors else rule.priors,
            sampling_weights(chance, is_labelled),
            self.pipeline.model_for(capped=True).certificate,
            model,
            frames=self.pipeline.frames_of,
            misses_known=misses_known,
            notes=tuple(notes),
        )

    def _start(self, journal: Journal) -> None:
        super()._start(journal)
        self._forget()

    def _forget(self) -> None:
        self.decided = Decided.of([], self.rule.classes)
        none = np.empty(0)
        self.circumstances = Circumstances(none, none, none.astype(object), none, none.astype(bool))
        self._fresh: list[tuple[Decisions, Circumstances]] = []

    def _gather(self) -> None:
        if not self._fresh:
            return
        batches, circumstances = zip(*self._fresh, strict=True)
        self._fresh = []
        self.decided = Decided.joined([self.decided, Decided.of(batches, self.decided.classes)])[-_WINDOW:]
        columns = zip(self.circumstances, *circumstances, strict=True)
        self.circumstances = Circumstances._make(np.concatenate(parts)[-_WINDOW:] for parts in columns)
        if len(self.labels) > 2 * _WINDOW:
            held = zip(self.decided.source, self.decided.item.tolist(), strict=True)
            self.labels = {item: self.labels[item] for item in held if item in self.labels}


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
