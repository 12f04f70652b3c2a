"""Hands each entry of the log to the stage that takes it."""

import sys
from collections import Counter
from collections.abc import Iterable

from beltwise.detectors.errors import InputError, listing
from beltwise.stream.log import (
    Actuation,
    Block,
    Configure,
    Entry,
    Handling,
    Labelling,
    Pooling,
    Readings,
    Sample,
    Shortfall,
    Stop,
    Tick,
)
from beltwise.stream.outputs import EarlySend, Event, Output, Refusal, Refused
from beltwise.stream.pipeline import fleet, overruling
from beltwise.stream.pipeline.actuations import take_report
from beltwise.stream.pipeline.alarm_handling import AlarmDesk
from beltwise.stream.pipeline.changes import alterations, install
from beltwise.stream.pipeline.framing import FramingStage
from beltwise.stream.pipeline.join_stage import JoinStage
from beltwise.stream.pipeline.labels import LabelJoiner
from beltwise.stream.pipeline.layout import MAIN, Layout
from beltwise.stream.pipeline.segmentation import SegmentationStage
from beltwise.stream.pipeline.state import State


class LogRouter:
    def __init__(self, state: State, counts: Counter[str]) -> None:
        self._state = state
        self._counts = counts
        self._outputs: list[Output] = []
        self.labels = LabelJoiner(state, state.lay_out(), counts, self._outputs)
        self.segmentation = SegmentationStage(state, self._layout, counts, self._outputs)
        self.framing = FramingStage(state, self._layout, self.segmentation, counts, self._outputs)
        self.join = JoinStage(state, self._layout, self.segmentation, counts, self._outputs)
        self._frame_makers = (self.framing, self.join)
        self._alarm_desk = AlarmDesk(self.segmentation.annunciator, state, self._layout)

    def _layout(self) -> Layout:
        return self.labels.layout

    def layout_after(self, change: Configure) -> Layout:
        overruling.check(self._state, self._layout(), change.accepted)
        return self._state.layout_after(change.settings or self._state.settings, change.models)

    def process(self, entries: Iterable[Entry], send_early: EarlySend = None) -> list[Output]:
        segmentation, join = self.segmentation, self.join
        for index, entry in enumerate(entries):
            try:
                if join.ready and not (type(entry) is Block and entry.source in join.sources):
                    join.flush()
                if type(entry) is Block:
                    if entry.end and not len(entry.x) and entry.source in self._state.tag_sources:
                        self.framing.end(entry.source)
                    elif entry.source in join.sources:
                        join.take(entry)
                    else:
                        segmentation.take(entry)
                elif type(entry) is Readings:
                    self.framing.take(entry)
                else:
                    segmentation.flush()
                    self._take(entry)
            except Refused as refusal:
                self._counts[refusal.args[0]] += 1
                self._outputs.append(Refusal(index, *refusal.args))
        if join.ready:
            join.flush()
        segmentation.flush(None if self._outputs else send_early)
        outputs = self._outputs.copy()
        self._outputs.clear()
        return outputs

    def _take(self, entry: Entry) -> None:
        if type(entry) is Tick:
            self._tick(entry)
        elif type(entry) is Labelling:
            self.labels.take(self._layout().addressed(entry))
        elif type(entry) is Sample:
            self.labels.sample(self._layout().addressed(entry))
        elif type(entry) is Actuation:
            self._outputs += take_report(entry, self._state, self._layout(), self._counts, self.labels.listener)
        elif type(entry) is Stop and entry.resumes:
            self.segmentation.timeouts.suspend()
        elif type(entry) is Stop:
            self._finish()
        elif type(entry) is Shortfall:
            self._skip_numbers(entry)
        elif type(entry) is Configure:
            self._configure(entry)
        elif type(entry) is Handling:
            self._alarm_desk.take(entry)
        elif type(entry) is Pooling:
            fleet.take(entry, self.labels, self._counts)

    def _tick(self, tick: Tick) -> None:
        state = self._state
        elapsed = max(tick.clock - state.clock, 0) if state.has_ticked else 0
        state.uptime += elapsed if tick.listened is None else tick.listened
        state.clock = tick.clock
        state.has_ticked = True
        self.labels.work()
        for stage in self._frame_makers:
            stage.tick()
        self.segmentation.timeouts.decide_due()
        self.segmentation.annunciator.end_shelves()

    def _finish(self) -> None:
        self.labels.work(sys.maxsize)
        for stage in reversed(self._frame_makers):
            stage.finish()
        for source in self._state.sources.values():
            self.segmentation.close(source, "source_ended")

    def _skip_numbers(self, shortfall: Shortfall) -> None:
        state = self._state
        first = max([state.first_item, *(each.next_item for each in state.sources.values())]) + shortfall.spare_numbers
        state.number_items_from(first)
        self._counts["journal_shortfalls"] += 1
        said = (
            f"The journal has lost its last commits from before this start: {shortfall.evidence}. Items since the "
            f"start may have numbers that were used before. They go on from {first:,}. Check the disk."
        )
        self._outputs.append(Event("journal_shortfall", said, state.clock, detail={"first_item": first}))

    def _configure(self, change: Configure) -> None:
        state, before = self._state, self._layout()
        try:
            after = self.layout_after(change)
        except InputError as error:
            raise Refused("controls_refused", str(error)) from None
        self._outputs += overruling.carry_out(state, before, change, self._counts)
        if change.accepted and not (change.settings or change.models):
            return
        for stage in self._frame_makers:
            stage.before_change(after)
        detail = {"by": change.by, "changes": alterations(state, change)}
        self.segmentation.before_change(after, change.models)
        install(state, change, after, self._counts)
        self.labels.layout = state.lay_out()
        self.segmentation.after_change(before)
        for stage in self._frame_makers:
            stage.take_up_layout()
        said = f"New settings are in force, with model {state.model_states[MAIN].learner.version}."
        if after.channels != before.channels:
            said += f" A frame now holds {listing(after.channels)}, in that order."
        self._outputs.append(Event("configured", said, state.clock, detail=detail))
