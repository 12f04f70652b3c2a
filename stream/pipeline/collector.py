"""What a segmenter yields becomes items for the decider, alarms and events, in the order in which it came."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.explain.blame import blamed
from beltwise.detectors.model import Model
from beltwise.detectors.segmenters.interface import Abnormal, Background, Ended, Item, Normal, Notice, Segments, Setup
from beltwise.detectors.segmenters.settings import Segmenting
from beltwise.stream.outputs import EarlySend, Event, Output
from beltwise.stream.pipeline.alarm_list import Annunciator
from beltwise.stream.pipeline.alarm_watch import AlarmWatch
from beltwise.stream.pipeline.backlog import Backlog
from beltwise.stream.pipeline.decider import Decider
from beltwise.stream.pipeline.empty_belt import EmptyBelt
from beltwise.stream.pipeline.layout import MAIN, ContextPlan, Layout
from beltwise.stream.pipeline.source import SourceState
from beltwise.stream.pipeline.state import State

_ENDINGS = {
    "finished": "",
    "recovered": ", since the readings are normal again",
    "absorbed": ", since the monitor has followed the new level",
    "channel_missing": " without the channel that showed it, and may not be over",
    "source_ended": " with its source, and may not be over",
    "silence": " with its source's silence, and may not be over",
    "frames_lost": " with lost frames, and may not be over",
    "restart": " with a restart of its source, and may not be over",
    "changed": " with a change of the settings, the model or the context, and may not be over",
}
"""By the `reason` of an `ended` event: how its message goes on."""


class SegmentCollector:
    """It turns to one source at a time, and is the `Preview` that the source's segmenter gets."""

    def __init__(self, state: State, layout: Callable[[], Layout], counts: Counter[str], outputs: list[Output]) -> None:
        self._state = state
        self._layout = layout
        self._counts = counts
        self._outputs = outputs
        self._backlog = Backlog()
        self.annunciator = Annunciator(state.alarms, lambda: state.clock, counts, self._emit)
        self.alarms = AlarmWatch(self.annunciator)
        self.stamps: dict[str, Any] = {}
        """With a join, further ones for the items of the block in hand."""
        self.source: SourceState
        self.plan = layout().plans[MAIN]
        self.setup = self.setup_for(self.plan)

    def turn_to(self, source: SourceState) -> ContextPlan:
        self.source = source
        plan = self._layout().plan_of(source.context)
        if plan is not self.plan:
            self.flush()
            self.plan = plan
            self.setup = self.setup_for(plan)
        self.setup.uptime = self._state.uptime
        return plan

    def setup_for(self, plan: ContextPlan) -> Setup[Segmenting]:
        return Setup(plan.segmenting, plan.watched_column, plan.stride, self._counts, hmm=plan.hmm, preview=self)

    def collect(self, segments: Segments, reason: str | None = None) -> None:
        """`reason` says why an item ends here, unless the frames themselves show its end."""
        source, plan = self.source, self.plan
        for segment in segments:
            if type(segment) is Item:
                odometer, stride = self._state.odometers.get(source.name), self.setup.stride
                extras = {"travel": odometer.travel_of(segment, stride)} | self.stamps if odometer else self.stamps
                self._backlog.add(source, segment, plan.flags, stride, extras)
                if plan.segmenting.items_are_faults:
                    self.alarms.take_decision(segment.block, source, plan, self.model)
            elif type(segment) is Normal:
                self.alarms.take_normal(segment, source, plan, self.model)
            elif type(segment) is Abnormal:
                self.alarms.take_abnormal(segment.frames, source, plan, self.model)
            elif type(segment) is Background:
                source.belt = source.belt or EmptyBelt.of(len(plan.features))
                source.belt.add(segment.block, segment.gaps, self.setup.stride)
            elif type(segment) is Ended:
                item = source.next_item - 1
                why = reason or (self.alarms.reason_of_end(source) if plan.segmenting.items_are_faults else "finished")
                detail: dict[str, object] = {"item": item, "first": segment.first, "last": segment.last, "reason": why}
                self.say("ended", f"item {item} has ended{_ENDINGS[why]}", detail)
                self.alarms.take_end(source, plan, why)
            elif type(segment) is Notice:
                self.say(segment.event, segment.message, {})

    def close(self, source: SourceState, reason: str) -> None:
        if source.segmenter.is_busy:
            self.turn_to(source)
            self.collect(source.segmenter.settle(self.setup))
            self.collect(source.segmenter.finish(self.setup), reason)

    def flush(self, send_early: EarlySend = None) -> None:
        """Have the waiting items decided."""
        if self._backlog.items:
            items, self._backlog = self._backlog.gather(), Backlog()
            if self.plan.segmenting.items_are_faults:
                items.stamps["blame"] = blamed(
                    self.model, self.plan.front, items.frames[items.bounds[1:] - 1]
                ).records()
            self._outputs += self._decider.decide(items, self._state.clock, self._counts, send_early)

    @property
    def model(self) -> Model:
        return self._state.model_states[self.plan.model_name].model_for(capped=True)

    @property
    def _decider(self) -> Decider:
        return self._state.model_states[self.plan.model_name].deciders[self.plan.context]

    def say(self, event: str, message: str, detail: dict[str, object]) -> None:
        name = self.source.name
        stop = "" if message.endswith("?") else "."
        self._emit(Event(event, f"{name}: {message}{stop}", self._state.clock, name, detail))

    def _emit(self, event: Event) -> None:
        self.flush()
        self._outputs.append(event)

    def judge(self, frames: Floats, bounds: Ints | None) -> tuple[Floats, Bools]:
        self.flush()  # what waits may yet change the correction or the priors
        return self._decider.preview(self.source, frames, bounds)

    def is_quiet(self, frames: Floats) -> Bools:
        monitor = self.plan.front.monitor if self.plan.front else None
        return monitor.scores(frames) < monitor.quiet_score if monitor else np.zeros(len(frames), bool)

    def steady_items(self) -> int:
        self.flush()
        return self._decider.steady_items(self.source.slot)
