"""The one pipeline: an ordered log in, decisions out."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from beltwise.configs.line import LineSettings
from beltwise.detectors.archive import pack
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.detectors.names import name_of
from beltwise.detectors.rows import as_rows
from beltwise.stream.core import fleet, overruling
from beltwise.stream.core.cutter import Cutter
from beltwise.stream.core.labels import LabelDesk
from beltwise.stream.core.layout import MAIN, Layout
from beltwise.stream.core.migrating import restored
from beltwise.stream.core.product import Product
from beltwise.stream.core.state import State
from beltwise.stream.core.status import status_of
from beltwise.stream.log import DEFAULT_SOURCE, Block, Configure, Entry, Labelling, Pooling, Sample, Stop, Tick
from beltwise.stream.outputs import Decisions, Event, Hurry, Output, Refusal, Refused
from beltwise.stream.tags import Tag, plain_tags, require_clock_times

_EVENTS_KEPT = 1000


class Pipeline:
    """The same log gives the same decisions, however it is cut into blocks and calls. It does no I/O.

    `push`, `label`, `end` and `tick` take one entry each and give decisions as dicts. `process` takes many and
    gives columns, which is much faster.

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

    def save(self) -> bytes:
        """All the state, open items and those awaiting labels included."""
        return pack(self.state)

    def _adopt(self, state: State) -> None:
        self.state, self.counts = state, Counter(state.counts)
        self.events: list[Event] = []
        self._outputs: list[Output] = []
        state.counts = self.counts
        self._desk = LabelDesk(state, state.lay_out(), self.counts, self._outputs)
        self._cutter = Cutter(state, lambda: self._desk.layout, self.counts, self._outputs)

    @property
    def settings(self) -> LineSettings:
        return self.state.settings

    @property
    def layout(self) -> Layout:
        return self._desk.layout

    @property
    def channels(self) -> tuple[str, ...]:
        """What a frame holds, in order: the model's inputs, then any that only a gate or another context needs."""
        return self.layout.channels

    @property
    def models(self) -> dict[str, Model]:
        """Snapshots of all that has been learnt, by context."""
        return {name: each.learner.snapshot(self.settings.learning) for name, each in self.state.products.items()}

    @property
    def versions(self) -> list[tuple[str, Model]]:
        """The models that a rollback may ask for, each with its context: as trained, and as learnt."""
        trained = [(name, each.learner.baseline) for name, each in self.state.products.items() if each.learner.baseline]
        return [*trained, *self.models.items()]

    @property
    def model(self) -> Model:
        return self.state.products[MAIN].learner.snapshot(self.settings.learning)

    @property
    def is_waiting(self) -> bool:
        """Whether a tick could decide an open item."""
        return self._cutter.next_due < math.inf

    def status(self) -> dict[str, Any]:
        return status_of(self.state, self.layout)

    def process(self, entries: Iterable[Entry], hurry: Hurry = None) -> list[Output]:
        """An entry that cannot be taken is counted, and gives a `Refusal`.

        If the first output is a lone item's, `hurry` may get it early, before the item is watched and remembered.
        """
        cutter = self._cutter
        for index, entry in enumerate(entries):
            try:
                if type(entry) is Block:
                    cutter.take(entry)
                else:
                    cutter.flush()
                    self._take(entry)
            except Refused as refusal:
                self.counts[refusal.args[0]] += 1
                self._outputs.append(Refusal(index, *refusal.args))
        cutter.flush(None if self._outputs else hurry)
        outputs, self._outputs[:] = self._outputs[:], ()
        return outputs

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
        frames = as_rows(x, self.channels, self.layout.categories)
        if time is not None and (deadline := self.settings.deadline) and deadline.counted_from == "time":
            require_clock_times(time, self.state.clock if self.state.has_ticked else None)
        key, time, position = (plain_tags(tags, len(frames)) for tags in (key, time, position))
        return self._one(Block(frames, source, key=key, time=time, position=position, **rest))

    def label(
        self,
        item: int | None = None,
        label: object = None,
        source: str = DEFAULT_SOURCE,
        *,
        key: Tag = None,
        **period: float,
    ) -> bool:
        """Name an item by number, by `key`, or by `since` and `until`. Returns False if the label was refused."""
        if label is None or (item is None and key is None and len(period) < 2):
            raise InputError("a label needs a class, and an item, a key, or since and until")
        outputs = self.process([Labelling(name_of(label), source, None if item is None else int(item), key, **period)])
        self._keep_events(outputs)
        return not any(isinstance(output, Refusal) for output in outputs)

    def end(self, source: str = DEFAULT_SOURCE) -> list[dict[str, Any]]:
        """The source has ended, so decide its open item."""
        epoch = self.state.sources[source].epoch if source in self.state.sources else None
        return self._one(Block(np.empty((0, len(self.channels))), source, epoch=epoch, end=True))

    def tick(self, clock: float) -> list[dict[str, Any]]:
        """Tell the time, in seconds. It stamps the decisions, and closes the items of sources that fell silent."""
        return self._one(Tick(clock))

    def configure(self, model: Model | None = None, **settings: Any) -> list[dict[str, Any]]:
        """Replace the model, or some tables of the settings, such as `policy`, without losing a frame."""
        return self._one(Configure(LineSettings(**self.settings.given | settings), {MAIN: model} if model else {}))

    def number_items_from(self, number: int) -> None:
        """No source, known or new, gives a later item a lower number. For when the record of those used is lost."""
        self.state.first_item = max(self.state.first_item, number)
        for source in self.state.sources.values():
            source.next_item = max(source.next_item, number)

    def accept(self, source: str = DEFAULT_SOURCE) -> None:
        """Put the correction that is proposed for a source in force."""
        self._one(Configure(accepted={source: True}))

    def reject(self, source: str = DEFAULT_SOURCE) -> None:
        """Withdraw a source's correction. None takes effect by itself until it reads as in training again."""
        self._one(Configure(accepted={source: False}))

    def plan(self, change: Configure) -> Layout:
        overruling.check(self.state, self.layout, change.accepted)
        return self.state.plan(change.settings or self.settings, change.models)

    def _one(self, entry: Entry) -> list[dict[str, Any]]:
        outputs = self.process([entry])
        self._keep_events(outputs)
        for output in outputs:
            if isinstance(output, Refusal):
                raise InputError(output.message)
        models = [each.learner.model for each in self.state.products.values()]
        labels = {name: label for model in models for name, label in zip(model.class_names, model.labels, strict=True)}
        decisions = [decision for output in outputs if isinstance(output, Decisions) for decision in output]
        for decision in decisions:
            decision["class"] = labels.get(decision["class"], decision["class"])
        return decisions

    def _keep_events(self, outputs: list[Output]) -> None:
        self.events += [output for output in outputs if isinstance(output, Event)]
        del self.events[:-_EVENTS_KEPT]

    def _take(self, entry: Entry) -> None:
        state = self.state
        if isinstance(entry, Tick):
            elapsed = max(entry.clock - state.clock, 0) if state.has_ticked else 0
            state.uptime += elapsed if entry.listened is None else entry.listened
            state.clock, state.has_ticked = entry.clock, True
            if state.uptime >= self._cutter.next_due:
                self._cutter.attend()
        elif isinstance(entry, Labelling):
            self._desk.take(entry)
        elif isinstance(entry, Sample):
            self._desk.sample(entry)
        elif isinstance(entry, Stop):
            for source in state.sources.values():
                self._cutter.close(source)
        elif isinstance(entry, Configure):
            self._configure(entry)
        elif isinstance(entry, Pooling):
            fleet.take(entry, self._desk, self.counts)

    def _configure(self, change: Configure) -> None:
        state, before = self.state, self.layout.stations
        try:
            after = self.plan(change).stations
        except InputError as error:
            raise Refused("controls_refused", str(error)) from None
        self._outputs += overruling.carry_out(state, self.layout, change.accepted, self.counts)
        if change.accepted and not (change.settings or change.models):
            return
        disturbed = []
        for source in state.sources.values():
            old, new = before.get(source.context), after.get(source.context)
            same_states = old and new and old.product == new.product and new.product not in change.models
            if not (old and new and old.cuts_like(new) and (same_states or new.segmenting.kind != "hmm")):
                disturbed.append((source, old))
                self._cutter.close(source)
            elif old.front and new.front and source.front:
                new.front.take_over(old.front, source.front)
        self._cutter.flush()
        state.settings = settings = change.settings or state.settings
        used = {station.product for station in after.values()}
        earlier = list(state.products.values())
        state.products = {name: each for name, each in state.products.items() if name in used}
        for name, model in change.models.items():
            if name in state.products and state.products[name].learner.model.features == model.features:
                state.products[name].install(model, settings.learning)
            else:
                state.products[name] = Product.of(model, settings.learning)
        for product in state.products.values():
            product.refit(settings.learning)
        for product in earlier:
            if all(product is not kept for kept in state.products.values()):
                self.counts["items_never_labelled"] += product.pending.unlabelled
        self._desk.layout = state.lay_out()
        for source, old in disturbed:
            self._cutter.renew(source, old)
        version = state.products[MAIN].learner.version
        self._outputs.append(Event("configured", f"New settings are in force, with model {version}.", state.clock))


def _first_state(models: Mapping[str, Model], settings: LineSettings) -> State:
    state = State(settings, {})
    state.plan(settings, models)
    state.products = {name: Product.of(model, settings.learning) for name, model in models.items()}
    return state
