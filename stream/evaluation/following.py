"""The latest items of a running line, read from its journal."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Values
from beltwise.detectors.errors import InputError
from beltwise.stream.evaluation.decided import Decided
from beltwise.stream.evaluation.faults import as_two_classes, judges_items
from beltwise.stream.evaluation.journal_runner import JournalRunner
from beltwise.stream.evaluation.scored import Scored, require_classes
from beltwise.stream.log import Entry
from beltwise.stream.outputs import Decisions, Event
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.service.journalling.journal import Journal
from beltwise.stream.stamps import seconds_of

_WINDOW = 200_000
"""Items. The console sorts them all whenever it takes in new ones."""
_BATCHES_UNGATHERED = 2000
_EVENTS_KEPT = 30
_SECONDS_TO_JUDGE, _SECONDS_TO_CATCH_UP = 3.0, 120.0
"""Of work. If the first shows that it would take more than the second, as behind a line that fills a core, it skips."""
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
    is_main: Bools
    """Whether the main model and policy decided, with the classes that they have now."""


class LineFollower(JournalRunner):
    """Holds the latest items. It stays within about a snapshot of the line, and leaves items out if it must.

    Attributes:
        seen: How many items of the main model and policy it has read, held or not.
        is_current: Whether it reached the end of the journal, when it last read.
        is_outrun: Whether it has since been found too slow to do so.
    """

    def __init__(self, folder: Path, on_start: Callable[[Pipeline], None] = lambda pipeline: None) -> None:
        self._on_start = on_start
        self._fresh: list[tuple[Decisions, Circumstances]] = []
        self._held: tuple[Decided, Circumstances] | None = None
        self._behind_for, self._seen_when_gathered = 0.0, 0
        self._rows_behind: int | None = None
        self.seen, self._seen_at_a_gap = 0, -_WINDOW
        self.is_current, self.is_outrun = True, False
        super().__init__(folder, items=_WINDOW)
        self.events: deque[Event] = deque(maxlen=_EVENTS_KEPT)
        self.listeners.append(lambda event: None if event.event == "ended" else self.events.append(event))

    def advance(self, seconds: float = np.inf) -> bool:
        """Read what is new, for about so long. Returns whether that reached the end."""
        if self._behind_for >= _SECONDS_TO_JUDGE:
            self._skip_if_hopeless()
        began = time.monotonic()
        with closing(self.turns()) as turns:
            self.is_current = all(time.monotonic() <= began + seconds for _ in turns)
        self._behind_for += time.monotonic() - began
        if self.is_current:
            self._behind_for, self._rows_behind, self.is_outrun = 0.0, None, False
        elif self._rows_behind is None:
            with closing(Journal(self._folder)) as journal:
                self._behind_for, self._rows_behind = 0.0, journal.end.position - self.position
        return self.is_current

    @property
    def cautions(self) -> list[str]:
        """Why the items that it holds may not be just the latest."""
        gaps = "The console could not follow every item, so these are stretches of the line's items."
        late = f"The console is still reading the journal, and has reached {time.ctime(self.pipeline.state.clock)}."
        return [gaps] * (self.seen - self._seen_at_a_gap < _WINDOW) + [late] * (not self.is_current)

    def process(self, entries: list[Entry]) -> list[Decisions]:
        plans, own_rules = self.pipeline.layout.plans, self.rules.keys() - {MAIN}
        batches = super().process(entries)
        for batch in batches:
            rule = plans.get(batch.context or MAIN, plans[MAIN]).rule
            is_main = batch.context not in own_rules
            self._fresh.append((batch, _circumstances(batch, rule.actions[rule.routine], is_main)))
            self.seen += len(batch) * is_main
        is_much = len(self._fresh) > _BATCHES_UNGATHERED or self.seen - self._seen_when_gathered > _WINDOW
        if is_much or not self._held or self.rule.classes != self._held[0].classes:
            self.held()
        return batches

    def held(self) -> tuple[Decided, Circumstances]:
        """The latest items of all contexts."""
        classes, none = self.rule.classes, np.empty(0)
        decided, circumstances = self._held or (
            Decided.of([], classes),
            Circumstances(none, none, none.astype(object), none, none.astype(bool), none.astype(bool)),
        )
        if self._fresh:
            batches, fresh = zip(*self._fresh, strict=True)
            decided = Decided.joined([decided, Decided.of(batches, decided.classes)])[-_WINDOW:]
            columns = zip(circumstances, *fresh, strict=True)
            circumstances = Circumstances._make(np.concatenate(parts)[-_WINDOW:] for parts in columns)
            self._fresh, self._seen_when_gathered = [], self.seen
        if classes != decided.classes:  # older scores say nothing of a new class
            decided, circumstances.is_main[:] = decided.with_classes(classes), False
        if len(self.labels) + len(self.chosen) > 2 * _WINDOW:
            items = set(zip(decided.source, decided.item.tolist(), strict=True))
            self.labels, self.chosen = (
                {k: v for k, v in each.items() if k in items} for each in (self.labels, self.chosen)
            )
        self._held = decided, circumstances
        return self._held

    @property
    def decided(self) -> Decided:
        """The items of the main model and policy."""
        decided, circumstances = self.held()
        return decided if circumstances.is_main.all() else decided[circumstances.is_main]

    @property
    def circumstances(self) -> Circumstances:
        """Of `decided`."""
        _, circumstances = self.held()
        return Circumstances._make(column[circumstances.is_main] for column in circumstances)

    def scored(self) -> Scored:
        """Labels count within each stratum of the audit, so that neither its bias nor late labels bend the rates."""
        rule, circumstances, model = self.rule, self.circumstances, self.pipeline.model
        if len(rule.classes) < 2 and self.pipeline.started_blank:
            raise InputError(
                "the line started from nothing, and has not learnt two classes yet; label some items first"
            )
        if not (is_detector := judges_items(self.pipeline.layout.plans[MAIN])):
            require_classes(rule.classes)
        rows, passed = self.labelled(self.decided), circumstances.chance < 1
        is_fair = (circumstances.chance == 0) & (not self.pipeline.labels_are_selective)
        rows.label[~(circumstances.sent | is_fair)] = None
        if is_detector:
            if not len(rows):
                raise InputError("the line has decided no items yet; start its feed")
            is_unknown = ~rows.is_labelled
            rows.label[is_unknown] = rule.classes[0]  # without any label, it could not tell which mean faulty
            rows = as_two_classes(rows, model, rule)[0]
            rows.label[is_unknown] = None
        is_labelled = rows.truth >= 0
        notes = self.cautions
        if not (misses_known := bool(is_labelled[passed].any() or not passed.any())):
            rows.label[passed] = rule.classes[rule.priors.argmax()]
            notes.append("No passed item was audited, so misses are unknown. Set learning.audit to measure them.")
        if not (rejects_known := bool(is_labelled[~passed].any() or passed.all())):
            likeliest = 1 if is_detector else rows.scores[~passed].argmax(axis=1)
            rows.label[~passed] = np.array(rows.classes, object)[likeliest]
            notes.append("No rejected item has a label yet. The charts show each as the class that it looks like.")
        weights = sampling_weights(circumstances.chance, rows.truth >= 0)
        scored = Scored(
            rows,
            model.shares if rule.policy.states_priors else rule.priors,
            weights,
            misses_known=misses_known and rejects_known,
            rejects_known=rejects_known,
            notes=tuple(notes),
        )
        if is_detector:
            found = np.bincount(scored.truth + 1, weights, 3)[1:] + [1, 0]
            return replace(scored, shares=found / found.sum(), raw_scores=rows.scores[:, 1])
        certificate = self.pipeline.model_for(capped=True).certificate
        return replace(scored, certificate=certificate, model=model, frames=self.pipeline.frames_of)

    def _start(self, journal: Journal) -> None:
        """The items and labels that it holds stay, unless the journal is another one."""
        is_ahead = self._held is not None and self.position <= journal.end.position
        labels = (self.labels, self.chosen) if is_ahead else ({}, {})
        if not is_ahead:
            self._held, self._fresh = None, []
        super()._start(journal)
        self.labels, self.chosen = labels
        if is_ahead:
            self._seen_at_a_gap = self.seen
        self._on_start(self.pipeline)
        self.held()

    def _skip_if_hopeless(self) -> None:
        with closing(Journal(self._folder)) as journal:
            left = journal.end.position - self.position
            is_hopeless = left * self._behind_for >= ((self._rows_behind or 0) - left) * _SECONDS_TO_CATCH_UP
            self._behind_for, self._rows_behind = 0.0, None
            ahead = [point for point in journal.snapshots() if self.position < point.position <= journal.end.position]
            self.is_outrun |= is_hopeless
            if is_hopeless and ahead:
                self._items = _WINDOW if journal.end.outputs - ahead[0].outputs >= _WINDOW else 0
                self._start(journal)


def sampling_weights(chances: Floats, is_labelled: Bools) -> Floats:
    """A labelled item stands for its share of all those that had the same chance of a label."""
    stratum = np.unique(chances, return_inverse=True)[1]
    weights: Floats = np.bincount(stratum) / np.maximum(np.bincount(stratum, is_labelled), 1)
    return weights[stratum]


def _circumstances(batch: Decisions, routine: str, is_main: bool) -> Circumstances:
    judged = np.array(batch.actions, object)[batch.action]
    clock = np.full(len(batch), batch.clock)
    delay = clock - (np.nan if batch.time is None else np.array(list(map(seconds_of, batch.time))))
    delay[abs(delay) > _LONGEST_DELAY] = np.nan
    if batch.chance is None or batch.audit is None:
        chance, sent = (judged != routine) * 1.0, judged != routine
    else:
        chance, sent = batch.chance, batch.audit | (batch.chance == 1)
        judged[batch.audit] = routine
    return Circumstances(clock, delay, judged, chance, sent, np.full(len(batch), is_main))
