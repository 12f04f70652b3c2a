"""Everything that belongs to one model on the line: how it decides, and how it learns from what comes back."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from msgspec import Struct, field

from beltwise.configs.line import LineSettings
from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.flags import Flag
from beltwise.detectors.items import describe_items
from beltwise.detectors.learning.learner import Learner
from beltwise.detectors.learning.priors import PriorTracker
from beltwise.detectors.learning.settings import Learning
from beltwise.detectors.model import Model
from beltwise.detectors.rows import sealed
from beltwise.detectors.rule import Evidence, Verdicts
from beltwise.stream.core.backlog import Items
from beltwise.stream.core.layout import Station
from beltwise.stream.feedback import pending as p
from beltwise.stream.feedback.alarms import Alarm
from beltwise.stream.feedback.pending import Pending, seconds_of
from beltwise.stream.feedback.scorecard import Scorecard
from beltwise.stream.feedback.selection import Selection, draws
from beltwise.stream.feedback.watcher import Finding, Watcher
from beltwise.stream.feedback.windows import Seen
from beltwise.stream.outputs import Decisions, Event

_ITEMS_AT_ONCE = 4096
_NOT_FOLLOWING = np.empty(0)


class Product(Struct):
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
        return cls(learner, Watcher.of(model), pending, Scorecard(np.zeros((0, classes), np.int64)))

    def install(self, model: Model, settings: Learning) -> None:
        """Go on with another model. The items that wait for labels will teach that one."""
        self.learner, self.watcher, self.prior_trackers = Learner.of(model, self.learner), Watcher.of(model), {}
        decided = np.zeros((len(self.card.decided), len(model.labels)), np.int64)
        decided[:, model.shares.argmax()] = self.card.decided.sum(axis=1)
        self.card.decided = decided if decided.shape != self.card.decided.shape else self.card.decided
        self.pending.notes[:, p.WEIGHT] = 0
        self.refit(settings, forget=True)

    def refit(self, settings: Learning, forget: bool = False) -> None:
        """Size the pending items' store as the settings and the learner now need. New notes start out empty."""
        if settings.wait_frames not in (None, self.pending.capacity):
            self.pending = self.pending.resized(settings.wait_frames or 0)
        notes, width = self.pending.notes, len(self.learner.model.labels) * self.learner.terms_noted(settings)
        if forget or notes.shape[1] != p.TERMS + width:
            self.pending.notes = np.pad(notes[:, : p.TERMS], ((0, 0), (0, width)), constant_values=np.nan)

    def model_for(self, capped: bool) -> Model:
        """Learning would void a cap's guarantee, so a capped policy keeps the model that was certified."""
        return self.learner.guard.anchor if capped and self.learner.guard else self.learner.model

    def attach(self, station: Station, settings: Learning) -> None:
        rule, context = station.rule, station.context
        station.outcomes = self.card.ids_for(context, rule)
        tracker = self.prior_trackers.pop(context, None)
        if settings.track_priors and not rule.policy.is_capped and station.segmenting.kind != "alarm":
            is_current = tracker is not None and np.array_equal(tracker.stated, rule.priors)
            self.prior_trackers[context] = tracker if tracker and is_current else PriorTracker.of(rule.priors)
        self.update_priors(station)

    def update_priors(self, station: Station) -> None:
        policy = station.rule.policy
        if tracker := self.prior_trackers.get(station.context):
            station.rule.set_priors(tracker.priors)
        elif self.learner.blend is not None and not policy.states_priors and not policy.is_capped:
            station.rule.set_priors(self.learner.priors)

    def preview(self, station: Station, slot: int, frames: Floats, bounds: Ints | None, settings: Learning) -> Verdicts:
        """What would be decided on these items of one source. It changes nothing."""
        self.watcher.make_room(slot + 1, station.rule.priors)
        frames = self._corrected(station, frames, np.array([0, len(frames)]), np.array([slot]))
        return station.rule.decide(self._judge(station, frames, bounds, settings)[0])

    def _corrected(self, station: Station, frames: Floats, bounds: Ints, slot: Ints) -> Floats:
        frames = sealed(frames[:, : len(self.learner.model.features)])
        return frames if station.rule.policy.is_capped else sealed(self.watcher.corrected(frames, bounds, slot))

    def _judge(
        self, station: Station, frames: Floats, bounds: Ints | None, settings: Learning
    ) -> tuple[Evidence, Floats]:
        """The evidence on some items, and the notes that their labels will need."""
        model = self.model_for(station.rule.policy.is_capped)
        rows, bounds = model.rows_of(frames, bounds)
        if model is self.learner.model:
            return self.learner.assess(rows, bounds, settings)
        evidence = model.assess_rows(rows, bounds)
        return evidence, np.full((len(evidence.flags), self.pending.notes.shape[1] - p.TERMS), np.nan)

    def decide(
        self, items: Items, station: Station, settings: LineSettings, clock: float, counts: Counter[str]
    ) -> Iterator[Decisions | Event]:
        """A correction or the priors may change after any item. The items after it are then scored again."""
        learning, rule, done = settings.learning, station.rule, 0
        self.watcher.make_room(max(source.slot for source in items.sources) + 1, rule.priors)
        tracker = self.prior_trackers.get(station.context) if learning.enabled else None
        while done < len(items.number):
            part = items.part(done, min(done + (tracker.room if tracker else _ITEMS_AT_ONCE), len(items.number)))
            frames = self._corrected(station, part.frames, part.bounds, part.slot)
            evidence, notes = self._judge(station, frames, part.ragged_bounds, learning)
            np.bitwise_or(evidence.flags, part.flags, out=evidence.flags, casting="unsafe")
            verdicts = rule.decide(evidence)
            taken, findings = self._watch(part, frames, evidence, verdicts, station, learning)
            if taken < len(part.number):
                part, notes = part.part(0, taken), notes[:taken]
                evidence, verdicts = (
                    Evidence._make(c[:taken] for c in evidence),
                    Verdicts._make(c[:taken] for c in verdicts),
                )
            decisions = self._decisions(part, evidence, verdicts, station, settings, clock)
            self._remember(part, frames[: part.bounds[-1]], notes, decisions, verdicts, station, counts)
            yield decisions
            source = part.sources[part.source[-1]].name if findings else None
            yield from (Event(event, f"{source}: {said}.", clock, source, detail) for event, said, detail in findings)
            if tracker:
                tracker.add(evidence.scores, evidence.flags != 0)
                self.update_priors(station)
            done += taken

    def _watch(
        self, items: Items, frames: Floats, evidence: Evidence, verdicts: Verdicts, station: Station, settings: Learning
    ) -> tuple[int, list[Finding]]:
        model, rule = self.model_for(station.rule.policy.is_capped), station.rule
        following = self._following(station, settings)
        if model.is_blank or station.segmenting.kind == "alarm" or not (settings.alarms or len(following)):
            return len(items.number), []
        ill_fit = model.novelty.ill_fit

        def fits(means: Floats) -> Bools:
            return self.learner.assess(model.rows_like(means), None, settings)[0].strangeness <= ill_fit

        means = frames if items.ragged_bounds is None else sealed(describe_items(frames, items.bounds, ["mean"], None))
        seen = Seen(
            items.slot, means, verdicts.likeliest, evidence.strangeness <= ill_fit, verdicts.action != rule.routine
        )
        return self.watcher.watch(seen, self.watcher.yardstick(rule.priors, following), model, settings, fits)

    def _following(self, station: Station, settings: Learning) -> Floats:
        model = self.learner.model
        if not settings.enabled or station.rule.policy.is_capped or model.profile is None or settings.drifting == []:
            return _NOT_FOLLOWING
        if settings.drifting:
            return np.array([2.0 * (name in settings.drifting) for name in model.features])
        # To a detector that knows only good items, a slow fault looks just like drift.
        by_default = len(model.labels) > 1 and self.learner.is_adaptive(settings)
        return np.ones(len(model.features)) if by_default else _NOT_FOLLOWING

    def _decisions(
        self,
        items: Items,
        evidence: Evidence,
        verdicts: Verdicts,
        station: Station,
        settings: LineSettings,
        clock: float,
    ) -> Decisions:
        rule, learning, deadline = station.rule, settings.learning, settings.deadline
        decisions = Decisions(
            sources=[source.name for source in items.sources],
            classes=list(rule.classes),
            actions=list(rule.actions),
            model=self.model_for(True).version if rule.policy.is_capped else self.learner.version,
            clock=clock,
            source=items.source.astype(np.uint32),
            item=items.number,
            first=items.first,
            last=items.last,
            likeliest=verdicts.likeliest.astype(np.uint16),
            action=verdicts.action.astype(np.uint16),
            flags=evidence.flags,
            log_likelihood=evidence.scores,
            posterior=verdicts.posterior,
            risk=verdicts.risk,
            context=station.context or None,
            **items.tags,  # type: ignore[arg-type]
        )
        if learning.audit:
            passed = verdicts.action == rule.routine
            decisions.chance = np.where(passed, learning.audit, 1.0)
            decisions.audit = passed & (
                draws(learning.seed, decisions.sources, items.source, items.number) < learning.audit
            )
            action = learning.audit_action
            decisions.action[decisions.audit] = rule.actions.index(action) if action in rule.actions else rule.fallback
        if deadline:
            began = _times(decisions) if deadline.counted_from == "time" else clock
            decisions.expires = np.full(len(decisions), deadline.seconds) + began
        return decisions

    def _remember(
        self,
        items: Items,
        frames: Floats,
        terms: Floats,
        decisions: Decisions,
        verdicts: Verdicts,
        station: Station,
        counts: Counter[str],
    ) -> None:
        assert station.outcomes is not None
        notes = np.empty((len(terms), self.pending.notes.shape[1]))
        notes[:, : p.TERMS], notes[:, p.TERMS :] = (decisions.clock, 1.0, 0.0, 0.0), terms.reshape(len(terms), -1)
        if decisions.time is not None:
            notes[:, p.TIME] = _times(decisions)
        if decisions.audit is None or decisions.chance is None:
            outcomes = station.outcomes[0].take(verdicts.action)
        else:
            outcomes = station.outcomes[decisions.audit.astype(int), decisions.action]
            notes[decisions.audit, p.CHANCE] = decisions.chance[decisions.audit]
            counts["items_audited"] += int(decisions.audit.sum())
        self.card.count(outcomes, verdicts.likeliest)
        counts["items"] += len(terms)
        counts["items_never_labelled"] += self.pending.add(items, frames, outcomes, decisions.flags, notes)
        if np.count_nonzero(decisions.flags):
            for name, flag in Flag.__members__.items():
                counts[f"items_{name.lower()}"] += int(np.count_nonzero(decisions.flags & flag.value))


def _times(decisions: Decisions) -> Floats | float:
    clock = decisions.clock
    return clock if decisions.time is None else np.array([seconds_of(time, clock) for time in decisions.time])
