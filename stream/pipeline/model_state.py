"""Everything that the line remembers for one model."""

from collections import Counter
from functools import cached_property

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Floats
from beltwise.detectors.drift.health import Health
from beltwise.detectors.drift.monitor import Monitor
from beltwise.detectors.drift.rates import RateAlarm
from beltwise.detectors.drift.reference import corrected
from beltwise.detectors.drift.sensor import Finding
from beltwise.detectors.model import Model
from beltwise.detectors.online.learner import Learner
from beltwise.detectors.online.priors import PriorTracker
from beltwise.detectors.online.settings import Learning
from beltwise.detectors.rows import encode_levels
from beltwise.stream.outputs import Event
from beltwise.stream.pipeline import pending as p
from beltwise.stream.pipeline.contest import Contest
from beltwise.stream.pipeline.decider import Decider
from beltwise.stream.pipeline.pending import Pending
from beltwise.stream.pipeline.scorecard import Scorecard
from beltwise.stream.pipeline.selection import Selection
from beltwise.stream.pipeline.source import SourceState


class ModelState(Struct, dict=True):
    learner: Learner
    monitor: Monitor
    health: Health
    pending: Pending
    card: Scorecard
    contest: Contest = field(default_factory=Contest)
    selection: Selection = field(default_factory=Selection)
    label_names: list[str] = field(default_factory=list)
    """The ledger holds indices into these."""
    cost_alarm: RateAlarm = field(default_factory=RateAlarm)
    recent_costs: list[float] = field(default_factory=list)
    prior_trackers: dict[str, PriorTracker] = field(default_factory=dict)
    chosen_labels: dict[int, str] = field(default_factory=dict)
    """By serial number. They stay out of the ledger, from which the rates are estimated."""

    @classmethod
    def of(cls, model: Model, settings: Learning) -> "ModelState":
        learner, features, classes = Learner.of(model), len(model.features), len(model.labels)
        pending = Pending.empty(features, p.TERMS + classes * learner.terms_noted(settings), settings.wait_frames)
        learner.join(settings.peers)
        card = Scorecard(np.zeros((0, classes), np.int64))
        return cls(learner, Monitor.of(features), Health.of(features), pending, card)

    def install(self, model: Model, settings: Learning) -> None:
        """Go on with another model. It learns from the items that still wait for labels."""
        for name, levels in self.learner.model.categories.items():  # their frames hold the old model's codes
            column = self.pending.frames[:, model.features.index(name)]
            codes = np.append(encode_levels(levels, model.categories.get(name, ())), np.nan)
            column[:] = codes[np.where(np.isin(column, range(len(levels))), column, -1).astype(int)]
        self.learner, self.monitor = Learner.of(model, self.learner), Monitor.of(len(model.features))
        self.contest, self.prior_trackers = Contest(), {}
        self.pending.ledger[p.CHOICES] = p.UNDISPUTED
        decided = np.zeros((len(self.card.decided), len(model.labels)), np.int64)
        decided[:, model.shares.argmax()] = self.card.decided.sum(axis=1)
        self.card.decided = decided if decided.shape != self.card.decided.shape else self.card.decided
        self.pending.notes[:, p.WEIGHT] = 0
        self.refit(settings, forget=True)

    def refit(self, settings: Learning, forget: bool = False) -> None:
        """Follow a change of the settings or the learner. New notes on the pending items start out empty."""
        learner, width = self.learner, len(self.learner.model.labels) * self.learner.terms_noted(settings)
        if settings.peers and not learner.pool:  # earlier labels are not in its share, so cannot be taken out of it
            self.pending.notes[:, p.WEIGHT] = 0
        learner.join(settings.peers)
        fitting = min(p.default_capacity(len(learner.model.features), p.TERMS + width), self.pending.capacity)
        self.pending = self.pending.resized(settings.wait_frames or fitting)
        notes = self.pending.notes
        if forget or notes.shape[1] != p.TERMS + width:
            self.pending.notes = np.pad(notes[:, : p.TERMS], ((0, 0), (0, width)), constant_values=np.nan)

    def model_for(self, capped: bool) -> Model:
        """Learning would void a cap's guarantee, so a capped policy keeps the model that was certified."""
        return (self.learner.baseline if capped else None) or self.learner.model

    def make_room(self, sources: list[SourceState]) -> None:
        for source in sources:
            if source.slot >= len(self.monitor.tallies):
                self.monitor.make_room(source.slot + 1)
            if source.slot >= len(self.health.readings):
                self.health.make_room(source.slot + 1)

    def believed(self, frames: Floats, slot: int, label: str | None = None) -> Floats:
        """A source's frames as they are to be learnt: corrected, and without its failed channels. An untrained class
        may be the very reason why a channel seems unrelated."""
        sensor, faults, baseline = self.monitor.sensors.get(slot), self.health.faults.get(slot), self.learner.baseline
        failed = list(faults.health) if faults else []
        if sensor and baseline and label in baseline.class_names:
            failed += sensor.failed
        if sensor and sensor.grounds:
            frames = corrected(frames, sensor.correction)
        return np.where(np.isin(range(frames.shape[1]), failed), np.nan, frames) if failed else frames

    def announce(self, findings: list[Finding], source: str | None, clock: float, counts: Counter[str]) -> list[Event]:
        """The events for a source's findings. A new correction or a failed channel also ends the learnt model's
        trial, since it has learnt from other readings."""
        events = []
        for event, said, detail in findings:
            if event in ("took_over", "fell_back"):
                versions = [self.model_for(capped=True).version, self.learner.version]
                detail |= dict(zip(("from", "to"), versions if event == "took_over" else versions[::-1], strict=True))
                events.append(Event(event, f"{said}.", clock, None, detail))
                continue
            events.append(Event(event, f"{source}: {said}.", clock, source, detail))
            if event == "channel" and detail["health"] != "healthy":
                counts[f"channels_{detail['health']}"] += 1
            if event == "shift" or detail.get("health") == "unrelated":
                recalled = next(iter(self.deciders.values())).referee.recall("the readings have changed")
                events += self.announce(recalled, None, clock, counts)
        return events

    @cached_property
    def deciders(self) -> dict[str, Decider]:
        """By context. They are not state."""
        return {}
