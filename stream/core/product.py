"""Everything that the line remembers for one model."""

from functools import cached_property

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.learning.learner import Learner
from beltwise.detectors.learning.priors import PriorTracker
from beltwise.detectors.learning.settings import Learning
from beltwise.detectors.model import Model
from beltwise.detectors.rows import encode_levels
from beltwise.stream.core.decider import Decider
from beltwise.stream.feedback import pending as p
from beltwise.stream.feedback.alarms import Alarm
from beltwise.stream.feedback.pending import Pending
from beltwise.stream.feedback.scorecard import Scorecard
from beltwise.stream.feedback.selection import Selection
from beltwise.stream.feedback.watcher import Watcher


class Product(Struct, dict=True):
    learner: Learner
    watcher: Watcher
    pending: Pending
    card: Scorecard
    selection: Selection = field(default_factory=Selection)
    label_names: list[str] = field(default_factory=list)
    """The ledger holds indices into these."""
    cost_alarm: Alarm = field(default_factory=Alarm)
    recent_costs: list[float] = field(default_factory=list)
    prior_trackers: dict[str, PriorTracker] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model, settings: Learning) -> "Product":
        learner, classes = Learner.of(model), len(model.labels)
        pending = Pending.empty(
            len(model.features), p.TERMS + classes * learner.terms_noted(settings), settings.wait_frames
        )
        learner.join(settings.peers)
        return cls(learner, Watcher.of(model), pending, Scorecard(np.zeros((0, classes), np.int64)))

    def install(self, model: Model, settings: Learning) -> None:
        """Go on with another model. The items that wait for labels will teach that one."""
        for name, levels in self.learner.model.categories.items():  # their frames hold the old model's codes
            column = self.pending.frames[:, model.features.index(name)]
            codes = np.append(encode_levels(levels, model.categories.get(name, ())), np.nan)
            column[:] = codes[np.where(np.isin(column, range(len(levels))), column, -1).astype(int)]
        self.learner, self.watcher, self.prior_trackers = Learner.of(model, self.learner), Watcher.of(model), {}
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
        return self.learner.guard.anchor if capped and self.learner.guard else self.learner.model

    @cached_property
    def deciders(self) -> dict[str, Decider]:
        """By context. They are not state."""
        return {}
