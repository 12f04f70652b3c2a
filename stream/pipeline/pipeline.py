"""The one pipeline: an ordered log in, decisions out."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from threading import RLock
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from beltwise.configs.line import LineSettings
from beltwise.detectors.archive import pack
from beltwise.detectors.arrays import Floats
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.drift.reference import Reference
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.model import Model
from beltwise.detectors.names import name_of
from beltwise.detectors.rows import as_rows
from beltwise.stream.log import (
    DEFAULT_SOURCE,
    OUTCOMES,
    Actuation,
    Block,
    Configure,
    Entry,
    Handling,
    Labelling,
    Tick,
)
from beltwise.stream.outputs import Decisions, EarlySend, Event, Output, Refusal
from beltwise.stream.pipeline.layout import MAIN, Layout
from beltwise.stream.pipeline.migrating import restored
from beltwise.stream.pipeline.model_state import ModelState
from beltwise.stream.pipeline.pending import NUMBER
from beltwise.stream.pipeline.router import LogRouter
from beltwise.stream.pipeline.scorecard import RecountListener
from beltwise.stream.pipeline.segmentation import Tap
from beltwise.stream.pipeline.source import SourceState
from beltwise.stream.pipeline.state import State
from beltwise.stream.pipeline.status import status_of
from beltwise.stream.readings.columns import plain_columns, readings_of
from beltwise.stream.stamps import plain_keys, plain_stamps, require_clock_times, seconds_given

_EVENTS_KEPT = 3000
"""Enough for 1,000 alarms, each raised, cleared and ended."""
_Given = ParamSpec("_Given")
_Result = TypeVar("_Result")


def _locked(
    method: Callable[Concatenate["Pipeline", _Given], _Result],
) -> Callable[Concatenate["Pipeline", _Given], _Result]:
    @wraps(method)
    def locked(self: "Pipeline", /, *arguments: _Given.args, **named: _Given.kwargs) -> _Result:
        with self._lock:
            return method(self, *arguments, **named)

    return locked


class Pipeline:
    """The same log gives the same decisions, however it is cut into blocks and calls. It does no I/O.

    `push`, `label`, `end` and `tick` take one entry each and give decisions as dicts. `process` takes many and
    gives columns, which is much faster. Threads may share a pipeline: their calls take turns. An entry that is
    refused changes nothing but a count.

    Args:
        models: Other models, by the context that selects them.
        settings: The tables of a config file that concern the line, such as `segmenter` and `learning`.

    Attributes:
        counts: All that was taken, dropped, refused or late.
        events: The latest events that the single-entry methods came across.
    """

    def __init__(
        self, model: Model, policy: Policy | None = None, *, models: Mapping[str, Model] | None = None, **settings: Any
    ) -> None:
        self._adopt(_first_state({MAIN: model, **(models or {})}, LineSettings(policy=policy or Policy(), **settings)))

    @classmethod
    def of(cls, models: Mapping[str, Model], settings: LineSettings) -> "Pipeline":
        return cls.from_state(_first_state(models, settings))

    @classmethod
    def from_state(cls, state: State) -> "Pipeline":
        pipeline = cls.__new__(cls)
        pipeline._adopt(state)
        return pipeline

    @classmethod
    def restore(cls, saved: bytes) -> "Pipeline":
        return cls.from_state(restored(saved))

    def __reduce__(self) -> tuple[Any, ...]:
        return Pipeline.restore, (self.save(),)

    @_locked
    def save(self) -> bytes:
        """All the state, open items and those awaiting labels included."""
        return pack(self.state)

    def _adopt(self, state: State) -> None:
        self.state = state
        self.counts = Counter(state.counts)
        self._lock = RLock()
        self.events: list[Event] = []
        state.counts = self.counts
        self._router = LogRouter(state, self.counts)

    @property
    def settings(self) -> LineSettings:
        return self.state.settings

    @property
    def layout(self) -> Layout:
        return self._router.labels.layout

    @property
    def channels(self) -> tuple[str, ...]:
        """What a frame holds, in order: the model's inputs, then any that only a gate or another context needs."""
        return self.layout.channels

    @property
    @_locked
    def models(self) -> dict[str, Model]:
        """Snapshots of all that has been learnt, by context."""
        return {name: each.learner.snapshot(self.settings.learning) for name, each in self.state.model_states.items()}

    @property
    @_locked
    def versions(self) -> list[tuple[str, Model]]:
        """The models that a rollback may ask for, each with its context: as trained, and as learnt."""
        trained = [
            (name, each.learner.baseline) for name, each in self.state.model_states.items() if each.learner.baseline
        ]
        return [*trained, *self.models.items()]

    @property
    @_locked
    def model(self) -> Model:
        return self.state.model_states[MAIN].learner.snapshot(self.settings.learning)

    @property
    @_locked
    def is_waiting(self) -> bool:
        """Whether any tick could decide a joined item, or take a queued label further."""
        return bool(self.state.queued_labels) or self._router.join.is_waiting

    @property
    def seconds_until_due(self) -> float:
        """Of listening, after which a tick may decide an open item, or make a frame of held readings."""
        return min(self._router.framing.next_due, self._router.segmentation.timeouts.next_due) - self.state.uptime

    @property
    def senders(self) -> Mapping[str, SourceState]:
        return self._router.join.senders

    @property
    def started_blank(self) -> bool:
        return self.state.model_states[MAIN].learner.baseline is None

    @property
    def labels_are_selective(self) -> bool:
        """Whether the main model's passed and rejected items are known to differ in their chance of a label."""
        return self.state.model_states[MAIN].selection.chances is not None

    def model_for(self, capped: bool) -> Model:
        """The main model for a policy with or without a cap. It is no snapshot, so learning may change it."""
        return self.state.model_states[MAIN].model_for(capped)

    def tap(self, listener: Tap | None, raw: Callable[[Block], None] | None = None) -> None:
        self._router.segmentation.tap = listener
        self._router.segmentation.raw_tap = raw

    def listen(self, listener: RecountListener | None) -> None:
        """It hears what each label and each actuator's report changes in the counts."""
        self._router.labels.listener = listener

    def drift_reference(self, context: str) -> Reference | None:
        return self.state.model_states[self.layout.plans[context].model_name].deciders[context].panel.reference

    @_locked
    def items_named_by(self, labelling: Labelling) -> list[int]:
        """The numbers of the items that a label reaches, of those that can still be labelled."""
        if (source := self.state.sources.get(labelling.source)) is None:
            return []
        return [
            each.pending.get(serial).facts.item(NUMBER)
            for each in self.state.model_states.values()
            for serial in each.pending.find(source.slot, labelling)
        ]

    @_locked
    def frames_of(self, source: str, item: int) -> Floats | None:
        """An item, after the front end. It is kept for as long as it can be labelled."""
        if (known := self.state.sources.get(source)) is not None:
            for model_state in self.state.model_states.values():
                if serials := model_state.pending.find(known.slot, Labelling("", source, item)):
                    return model_state.believed(model_state.pending.get(serials[0]).frames, known.slot)
        return None

    @_locked
    def status(self) -> dict[str, Any]:
        return status_of(self.state, self.layout) | self._router.join.status()

    def process(self, entries: Iterable[Entry], send_early: EarlySend = None) -> list[Output]:
        """An entry that cannot be taken is counted, and gives a `Refusal`.

        If the first output is a lone item's, `send_early` may get it early, before the item is watched and remembered.
        """
        with self._lock:
            return self._router.process(entries, send_early)

    def push(
        self,
        x: Any,
        source: str = DEFAULT_SOURCE,
        *,
        key: Any = None,
        time: Any = None,
        position: Any = None,
        **rest: Any,
    ) -> list[dict[str, Any]]:
        """Take a frame or (frames, channels). The other arguments are those of `Block`."""
        with self._lock:
            frames = as_rows(x, *self.layout.frame_of(_name(source)))
            rows = len(frames)
            key, time, position = plain_keys(key, rows), plain_stamps(time, rows), plain_stamps(position, rows)
            if time is not None and (deadline := self.settings.deadline) and deadline.counted_from == "time":
                require_clock_times(time, self.state.clock if self.state.has_ticked else None)
            block = Block(frames, _name(source), key=key, time=time, position=position, **rest)
            if rest:
                _make_plain(block)
                self.require_context(block.context)
            return self._one(block)

    @_locked
    def push_readings(
        self, tag: Any, value: Any, time: Any = None, source: str = DEFAULT_SOURCE, *, quality: Any = None
    ) -> list[dict[str, Any]]:
        """Take readings of single tags, as `Sender.send_readings` does."""
        return self._one(readings_of(_name(source), *plain_columns(tag, value, time, quality)))

    def require_context(self, context: str | None) -> None:
        """For a caller who can mend a wrong name. `process` cannot ask, and gives such items the fallback."""
        if context is not None and (fault := self.layout.fault_of(context)):
            raise InputError(fault)

    def label(
        self,
        item: int | None = None,
        label: object = None,
        source: str = DEFAULT_SOURCE,
        *,
        key: Any = None,
        since: Any = None,
        until: Any = None,
    ) -> bool:
        """Name an item by number, by `key`, or by `since` and `until`. Returns False if the label was refused."""
        if label is None or (item is None and key is None and (since is None or until is None)):
            raise InputError("a label needs a class, and an item, a key, or since and until")
        since, until = (None if time is None else seconds_given(time) for time in (since, until))
        key = plain_stamps(key, 1)
        labelling = Labelling(name_of(label), _name(source), None if item is None else int(item), key, since, until)
        with self._lock:
            outputs = self._router.process([labelling])
            self._keep_events(outputs)
            if any(isinstance(output, Refusal) for output in outputs):
                return False
        while self.state.queued_labels:
            with self._lock:  # other threads' frames come in between
                self._router.labels.work()
                self._keep_events(self._router.process([]))
        return True

    @_locked
    def report(self, item: int, outcome: str, source: str = DEFAULT_SOURCE) -> bool:
        """Say what became of a decision: `fired`, `too_late`, `failed` or `expired`. False if that was refused."""
        if outcome not in OUTCOMES:
            raise InputError(f"{outcome!r} is not an outcome; give one of {listing(OUTCOMES)}")
        outputs = self._router.process([Actuation(outcome, _name(source), int(item))])
        self._keep_events(outputs)
        return not any(isinstance(output, Refusal) for output in outputs)

    @_locked
    def travel(self, sources: Iterable[str]) -> dict[str, float]:
        """How far their belts have run, for `Decisions.are_expired`."""
        own = {name: odometer.travel for name in sources if (odometer := self.state.odometers.get(name))}
        return own | self._router.join.travel()

    @_locked
    def end(self, source: str = DEFAULT_SOURCE) -> list[dict[str, Any]]:
        """The source has ended, so decide its open item. For a join's own source, decide all that wait for parts."""
        sensor = self.state.join.sensors.get(name := _name(source))
        known = sensor.source if sensor else self.state.sources.get(name)
        if known is None and name not in self.state.tag_sources and name not in self._router.join.sources:
            return []
        no_frames = np.empty((0, len(self.layout.frame_of(name)[0])))
        return self._one(Block(no_frames, name, epoch=known.epoch if known else None, end=True))

    @_locked
    def tick(self, clock: float) -> list[dict[str, Any]]:
        """Tell the time, in seconds. It stamps the decisions, and closes the items of sources that fell silent."""
        if not math.isfinite(clock):
            raise InputError(f"the clock is {clock}; give seconds")
        return self._one(Tick(float(clock)))

    @_locked
    def configure(self, /, model: Model | None = None, **settings: Any) -> list[dict[str, Any]]:
        """Replace the model, or some tables of the settings, such as `policy`, without losing a frame."""
        change = Configure(LineSettings(**self.settings.given | settings), {MAIN: model} if model else {})
        old, new = self.channels, self.layout_after(change).channels
        # With another number of channels, an array that is laid out as before is refused.
        if len(old) == len(new) and any(name != own and name in old for name, own in zip(new, old, strict=True)):
            raise InputError(
                f"frames hold {listing(old)}, and the change would read them as {listing(new)}; "
                "train with the features in the line's order, or make a new Pipeline"
            )
        return self._one(change)

    @_locked
    def accept(self, source: str = DEFAULT_SOURCE) -> None:
        """Put the correction that is proposed for a source in force."""
        self._one(Configure(accepted={_name(source): True}))

    @_locked
    def reject(self, source: str = DEFAULT_SOURCE) -> None:
        """Withdraw a source's correction. None takes effect by itself until it reads as in training again."""
        self._one(Configure(accepted={_name(source): False}))

    @_locked
    def handle(self, /, action: str, alarm: int | None = None, **details: Any) -> None:
        """Do to an alarm what `beltwise alarms ACTION` does. The details are `by`, `note`, `seconds` and `name`."""
        self._one(Handling.of(action, alarm, **details))

    @_locked
    def layout_after(self, change: Configure) -> Layout:
        return self._router.layout_after(change)

    def _one(self, entry: Entry) -> list[dict[str, Any]]:
        outputs = self._router.process([entry])
        self._keep_events(outputs)
        for output in outputs:
            if isinstance(output, Refusal):
                raise InputError(output.message)
        models = [each.learner.model for each in self.state.model_states.values()]
        labels = {name: label for model in models for name, label in zip(model.class_names, model.labels, strict=True)}
        decisions = [decision for output in outputs if isinstance(output, Decisions) for decision in output]
        for decision in decisions:
            decision["class"] = labels.get(decision["class"], decision["class"])
        return decisions

    def _keep_events(self, outputs: list[Output]) -> None:
        self.events += [output for output in outputs if isinstance(output, Event)]
        del self.events[:-_EVENTS_KEPT]


def _name(source: object) -> str:
    return source if type(source) is str else name_of(source)


def _make_plain(block: Block) -> None:
    """What the decoder does for a message. A wrong type would otherwise fail when the block is half taken."""
    seq, epoch = block.seq, block.epoch
    if seq is not None and not isinstance(seq, int | np.integer):
        raise InputError(f"seq is {seq!r}; give a whole number")
    block.seq = None if seq is None else int(seq)
    block.epoch = int(epoch) if isinstance(epoch, int | np.integer) else None if epoch is None else _name(epoch)
    block.context = None if block.context is None else _name(block.context)
    block.start, block.end = bool(block.start), bool(block.end)


def _first_state(models: Mapping[str, Model], settings: LineSettings) -> State:
    state = State(settings, {})
    state.layout_after(settings, models)
    state.model_states = {name: ModelState.of(model, settings.learning) for name, model in models.items()}
    return state
