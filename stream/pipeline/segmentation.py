"""The first half of the pipeline: blocks are numbered, go through the front end, and are cut into items."""

import math
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.explain.blame import blamed
from beltwise.detectors.flags import Flag
from beltwise.detectors.model import Model
from beltwise.detectors.segmenters.interface import Abnormal, Background, Ended, Item, Normal, Notice, Segments, Setup
from beltwise.detectors.segmenters.settings import Segmenting
from beltwise.stream.log import Block
from beltwise.stream.outputs import EarlySend, Event, Output, Refused
from beltwise.stream.pipeline.alarm_lessons import teach_source
from beltwise.stream.pipeline.alarm_list import Annunciator
from beltwise.stream.pipeline.alarm_watch import AlarmWatch
from beltwise.stream.pipeline.backlog import Backlog
from beltwise.stream.pipeline.decider import Decider
from beltwise.stream.pipeline.empty_belt import EmptyBelt
from beltwise.stream.pipeline.handover import first_frame, hands_over
from beltwise.stream.pipeline.layout import MAIN, ContextPlan, Layout
from beltwise.stream.pipeline.odometer import Odometer
from beltwise.stream.pipeline.pause import Pause
from beltwise.stream.pipeline.presence import PresenceHealth
from beltwise.stream.pipeline.registry import SourceRegistry
from beltwise.stream.pipeline.source import SourceState
from beltwise.stream.pipeline.state import State

Tap: TypeAlias = Callable[[Block, ContextPlan, Model], None]
"""Hears each block as the segmenter gets it, with its plan and the trained model."""

_LARGEST_SEQ = 2**62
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


class SegmentationStage:
    """It turns to one source at a time, and is the `Preview` that the source's segmenter gets."""

    def __init__(self, state: State, layout: Callable[[], Layout], counts: Counter[str], outputs: list[Output]) -> None:
        self._state = state
        self._layout = layout
        self._counts = counts
        self._outputs = outputs
        self._backlog = Backlog()
        self._registry = SourceRegistry(state, self._close_and_flush)
        self.annunciator = Annunciator(state.alarms, lambda: state.clock, counts, self._emit)
        self._alarms = AlarmWatch(self.annunciator)
        self.next_due = 0.0
        """The uptime before which no open item needs attention."""
        self.tap: Tap | None = None
        self.raw_tap: Callable[[Block], None] | None = None
        """It hears each block as it came, just before `tap` hears its features."""
        self._held = math.inf
        """Undecided items hold at most so many bytes."""
        self._stamps: dict[str, Any] = {}
        """With a join, further ones for the items of the block in hand."""
        self._source: SourceState
        self._plan = layout().plans[MAIN]
        self._setup = self._setup_for(self._plan)
        for source in state.sources.values():  # in format 1, an unknown context had no segmenter and no front end
            if source.context not in layout().plans and source.front is None:
                source.segmenter = source.segmenter.replaced_by(self._plan.segmenting.start())
                source.front = self._plan.front.start() if self._plan.front else None

    def take(self, block: Block, joined: dict[str, Any] | None = None) -> None:
        """`joined` has further stamps, for frames that a join has made. Its sensors' frames have been counted."""
        layout, counts = self._layout(), self._counts
        require_sound(block, layout.channels)
        source = self._state.sources.get(block.source) or self._new_source(block)
        context = block.context
        if block.standing_context is not None and context is None and source.has_missed_some_of(block):
            context = block.standing_context
        fresh, lost = source.admit(block, counts)
        if fresh is None:  # a repeat changes nothing, not even the context
            return
        if fresh.time is not None and joined is None and len(fresh.x) and (steps := source.steps_back(fresh.time)):
            counts["times_backwards"] += steps
        source.seen = self._state.clock
        source.has_ended = fresh.end
        plan = self._turn_to(source)
        if lost != 0:
            self._interrupt(lost)
        if source.pause and len(fresh.x):
            self._resume(source.pause, fresh)
        if context is not None or source.next_context is not None:
            plan = self._name_context(context, fresh)
        counts["frames"] += len(fresh.x) if joined is None else 0
        if layout.join:
            self._stamps = {"missing": _missing(fresh.x, layout), **(joined or {})}
        if (deadline := self._state.settings.deadline) and deadline.distance and joined is None:
            odometer = self._state.odometers.setdefault(source.name, Odometer())
            if lost is None:
                odometer.restart()
            odometer.read(fresh, deadline.wrap or (layout.join and layout.join.wrap) or None, deadline.distance)
        features = self._features(fresh) if plan.reshapes else fresh
        if len(plan.essential_columns):
            self._check_presence(features.x)
        if self.tap:
            if self.raw_tap:
                self.raw_tap(fresh)
            self.tap(features, plan, self._model)
        self._collect(source.segmenter.feed(features, self._setup))
        if fresh.end:
            self.close(source, "source_ended")
            source.segmenter = source.segmenter.after_end(plan.segmenting.start())
            self._restart(source, plan)
            self._registry.crowded_at = None
        elif not plan.segmenting.frames_are_items:
            source.heard = self._state.uptime
            self.next_due = min(self.next_due, self._due(source, plan))
            self._held += len(fresh.x) * plan.frame_bytes

    def decide_due(self) -> None:
        """At a tick, decide the open items whose time is up, and those for which there is no room."""
        if self._state.uptime >= self.next_due:
            self._decide_overdue()
        if self._held > (limit := self._state.settings.max_open_megabytes * 1e6):
            self._decide_largest(limit)

    def close(self, source: SourceState, reason: str) -> None:
        if source.segmenter.is_busy:
            self._turn_to(source)
            self._collect(source.segmenter.settle(self._setup))
            self._collect(source.segmenter.finish(self._setup), reason)

    def suspend(self) -> None:
        """An object cannot wait for a restart. Nobody knows whether all of it has come, so it gets the fallback."""
        for source in self._state.sources.values():
            if source.segmenter.is_busy and not self._turn_to(source).segmenting.items_are_faults:
                self._collect(source.segmenter.settle(self._setup))
                if source.segmenter.item:
                    self._collect(source.segmenter.item.cut_short(Flag.GAP))
                    if self._plan.segmenting.finds_objects:  # keys and marks show a new object by themselves
                        source.pause = source.pause or Pause(source.time, is_a_stop=True)

    def before_change(self, after: Layout, new_models: Collection[str]) -> None:
        """Before a change of settings or models. An open item goes on under the new ones wherever it can."""
        for source in self._state.sources.values():
            old, new = self._turn_to(source), after.plan_of(_context_in(after, source))
            is_readable = old.reads_like(new) and self._layout().categories == after.categories
            if not old.cuts_like(new) or old.model_name != new.model_name or new.model_name in new_models:
                self._collect(source.segmenter.settle(self._setup))
            are_faults = old.segmenting.items_are_faults, new.segmenting.items_are_faults
            if any(are_faults) and not (all(are_faults) and is_readable):  # a fault is found anew
                self.close(source, "changed")
            elif item := source.segmenter.item:
                if new.segmenting.frames_are_items or not is_readable:
                    self._collect(item.cut_short(Flag.GAP))
                if new.segmenting.frames_are_items:
                    self.close(source, "changed")
        self.flush()

    def after_change(self, before: Layout) -> None:
        """Carry each source over from the layout `before` to the one in force."""
        self.next_due = 0.0
        self._held = math.inf
        self._registry.crowded_at = None
        if not ((deadline := self._state.settings.deadline) and deadline.distance):
            self._state.odometers.clear()
        self._stamps = {}
        for source in self._state.sources.values():
            old = before.plan_of(source.context)
            segmenter = source.segmenter
            source.named_context = source.named_context or source.context
            source.context = _context_in(self._layout(), source)
            new = self._layout().plan_of(source.context)
            if not old.reads_like(new):
                self._restart(source, None)
            elif old.front and new.front and source.front:
                new.front.take_over(old.front, source.front)
            source.segmenter = segmenter.replaced_by(new.segmenting.start())
            if new.flags and not old.flags:
                self._source = source
                self._report_context()
        models = {name: each.model_for(capped=True) for name, each in self._state.model_states.items()}
        taught = {alarm.source for alarm in self._state.alarms.by_id.values() if alarm.verdict}
        self._alarms.withdraw_lessons(list(models.values()))
        for source in filter(None, map(self._state.sources.get, taught)):
            plan = self._layout().plan_of(source.context)
            teach_source(self._state.alarms, source, plan, models[plan.model_name])

    def flush(self, send_early: EarlySend = None) -> None:
        """Have the waiting items decided."""
        if self._backlog.items:
            items, self._backlog = self._backlog.gather(), Backlog()
            if self._plan.segmenting.items_are_faults:
                items.stamps["blame"] = blamed(
                    self._model, self._plan.front, items.frames[items.bounds[1:] - 1]
                ).records()
            self._outputs += self._decider.decide(items, self._state.clock, self._counts, send_early)

    @property
    def _model(self) -> Model:
        return self._state.model_states[self._plan.model_name].model_for(capped=True)

    @property
    def _decider(self) -> Decider:
        return self._state.model_states[self._plan.model_name].deciders[self._plan.context]

    def _turn_to(self, source: SourceState) -> ContextPlan:
        self._source = source
        plan = self._layout().plan_of(source.context)
        if plan is not self._plan:
            self.flush()
            self._plan = plan
            self._setup = self._setup_for(plan)
        self._setup.uptime = self._state.uptime
        return plan

    def _setup_for(self, plan: ContextPlan) -> Setup[Segmenting]:
        return Setup(plan.segmenting, plan.watched_column, plan.stride, self._counts, hmm=plan.hmm, preview=self)

    def _collect(self, segments: Segments, reason: str | None = None) -> None:
        """`reason` says why an item ends here, unless the frames themselves show its end."""
        source, plan = self._source, self._plan
        for segment in segments:
            if type(segment) is Item:
                odometer, stride = self._state.odometers.get(source.name), self._setup.stride
                extras = {"travel": odometer.travel_of(segment, stride)} | self._stamps if odometer else self._stamps
                self._backlog.add(source, segment, plan.flags, stride, extras)
                if plan.segmenting.items_are_faults:
                    self._alarms.take_decision(segment.block, source, plan, self._model)
            elif type(segment) is Normal:
                self._alarms.take_normal(segment, source, plan, self._model)
            elif type(segment) is Abnormal:
                self._alarms.take_abnormal(segment.frames, source, plan, self._model)
            elif type(segment) is Background:
                source.belt = source.belt or EmptyBelt.of(len(plan.features))
                source.belt.add(segment.block, segment.gaps, self._setup.stride)
            elif type(segment) is Ended:
                item = source.next_item - 1
                why = reason or (self._alarms.reason_of_end(source) if plan.segmenting.items_are_faults else "finished")
                detail: dict[str, object] = {"item": item, "first": segment.first, "last": segment.last, "reason": why}
                self._say("ended", f"item {item} has ended{_ENDINGS[why]}", detail)
                self._alarms.take_end(source, plan, why)
            elif type(segment) is Notice:
                self._say(segment.event, segment.message, {})

    def _decide_overdue(self) -> None:
        uptime = self._state.uptime
        self.next_due = math.inf
        for source in self._state.sources.values():
            if source.pause or not source.segmenter.is_busy:
                continue
            plan = self._layout().plan_of(source.context)
            item = source.segmenter.item
            if source.heard + plan.segmenting.silence_seconds <= uptime:
                self._pause(source)
            elif item and item.due(plan.segmenting) <= uptime:
                self._turn_to(source)
                self._collect(item.decide(item.length))
            self.next_due = min(self.next_due, self._due(source, plan))

    def _pause(self, source: SourceState) -> None:
        if self._turn_to(source).segmenting.items_are_faults:
            self.close(source, "silence")
        else:
            self._collect(source.segmenter.pause(self._setup))
            source.pause = Pause(source.time)

    def _resume(self, pause: Pause, block: Block) -> None:
        """The rest of an object gets no second decision. What may be another object gets the fallback."""
        source, plan = self._source, self._plan
        source.pause = None
        if not (item := source.segmenter.item):
            return
        detail: dict[str, object] = {"item": source.next_item - 1}
        frame = first_frame(source, block, plan, plan)
        goes_on = source.segmenter.goes_on_in(frame, self._setup)
        hides_a_border = pause.hides_a_border(block, item, plan.segmenting)
        if hides_a_border is None and (source.segmenter.borders > 0 or pause.is_a_stop):
            item.presumed_rest = frame.copied()
            hides_a_border = False
        if hides_a_border is not False:
            self.close(source, "silence")
            if goes_on:
                self._counts["items_maybe_split"] += 1
                said = f"what follows the silence may be more of item {detail['item']}, and gets the fallback"
                self._say("maybe_split", f"{said}; send `end` after each item, or raise segmenter.silence", detail)
        elif goes_on and not pause.is_a_stop:
            self._counts["items_resumed"] += 1
            said = f"item {detail['item']} goes on after a silence, and was decided within {item.length} frames"
            self._say("resumed", f"{said}; to wait for all of an item, raise segmenter.silence", detail)

    def _decide_largest(self, limit: float) -> None:
        def bytes_held(source: SourceState) -> int:
            return source.segmenter.frames_held * self._layout().plan_of(source.context).frame_bytes

        busy = [source for source in self._state.sources.values() if source.segmenter.is_busy]
        self._held = sum(map(bytes_held, busy))
        for source in sorted(busy, key=bytes_held, reverse=True) if self._held > limit else ():
            if self._held > limit and source.segmenter.item:
                self._held -= bytes_held(source)
                self._turn_to(source)
                self._collect(source.segmenter.item.cut_short(Flag.OVERLONG))
                self._held += bytes_held(source)

    def _due(self, source: SourceState, plan: ContextPlan) -> float:
        """The uptime at which the source next needs attention."""
        if source.pause:
            return math.inf
        item = source.segmenter.item
        settings = plan.segmenting
        silent = source.heard + settings.silence_seconds if source.segmenter.is_busy else math.inf
        return min(silent, item.due(settings)) if item else silent

    def _new_source(self, block: Block) -> SourceState:
        try:
            source = self._registry.add(block.source, self._layout().plans[MAIN].segmenting.start())
        except Refused:
            self._counts["frames_refused"] += len(block.x)
            raise
        self._restart(source, None)
        return source

    def _close_and_flush(self, source: SourceState) -> None:
        self.close(source, "silence")
        self._alarms.forget(source)
        self.flush()

    def _restart(self, source: SourceState, before: ContextPlan | None) -> None:
        """The baseline and the channels' health carry over, if the front end is of the same shape."""
        plan = self._layout().plan_of(source.context)
        if plan is not before:
            source.belt = None
        if plan.front and source.front and before and before.cuts_like(plan):
            plan.front.interrupt(source.front)
        else:
            source.front = plan.front.start() if plan.front else None
            model = self._state.model_states[plan.model_name].model_for(capped=True)
            teach_source(self._state.alarms, source, plan, model)

    def _name_context(self, context: str | None, block: Block) -> ContextPlan:
        source = self._source
        named = source.next_context if context is None else context
        assert named is not None
        source.named_context = named
        source.next_context = None
        if named != source.context and len(self._layout().plans) > 1:
            is_within_an_object = source.segmenter.is_busy and self._plan.segmenting.has_objects
            if is_within_an_object and not (len(block.x) or block.start or block.end):
                source.next_context = named
            else:
                self._change_context(named, block)
        return self._plan

    def _change_context(self, context: str, block: Block) -> None:
        """An item that this block goes on with is decided under the new context, and any other under the old."""
        source, before, after = self._source, self._plan, self._layout().plan_of(context)
        segmenter = source.segmenter
        self._collect(segmenter.catch_up(self._setup) if before.finds_like(after) else segmenter.settle(self._setup))
        if not hands_over(source, block, before, after, self._setup_for):
            self.close(source, "changed")
        is_kept = segmenter.item or before.segmenting == after.segmenting
        source.segmenter = segmenter.replaced_by(after.segmenting.start()) if is_kept else after.segmenting.start()
        source.context = context
        self._restart(source, before)
        self._turn_to(source)
        self._report_context()

    def _report_context(self) -> None:
        if fault := self._layout().fault_of(self._source.context):
            self._counts["contexts_unknown"] += 1
            said = f"its items get the fallback action, since {fault}"
            self._say("unknown_context", said, {"context": self._source.context})

    def _interrupt(self, lost: int | None) -> None:
        source, front = self._source, self._plan.front
        if front and source.front:
            front.interrupt(source.front)
        self._collect(source.segmenter.settle(self._setup))
        self._collect(source.segmenter.interrupt(lost, self._setup), "restart" if lost is None else "frames_lost")

    def _features(self, block: Block) -> Block:
        block, changes = self._plan.features_of(block, self._source.front)
        for channel, health in changes:
            self._report_health(channel, health, "and is treated as missing")
        return block

    def _check_presence(self, frames: Floats) -> None:
        source, plan = self._source, self._plan
        source.presence = source.presence or PresenceHealth()
        counts_blanks = not plan.front  # a front end reports them itself
        for health in source.presence.changes(frames, plan.essential_columns, counts_blanks, plan.idle_frames):
            for channel in plan.essential_channels:
                self._report_health(channel, health, "so no item can be found")

    def _say(self, event: str, message: str, detail: dict[str, object]) -> None:
        name = self._source.name
        stop = "" if message.endswith("?") else "."
        self._emit(Event(event, f"{name}: {message}{stop}", self._state.clock, name, detail))

    def _emit(self, event: Event) -> None:
        self.flush()
        self._outputs.append(event)

    def _report_health(self, channel: str, health: str, consequence: str) -> None:
        self._counts[f"channels_{health}"] += health != "healthy"
        said = "is healthy again" if health == "healthy" else f"is {health}, {consequence}"
        self._say("channel", f"the channel {channel!r} {said}", {"channel": channel, "health": health})

    def judge(self, frames: Floats, bounds: Ints | None) -> tuple[Floats, Bools]:
        self.flush()  # what waits may yet change the correction or the priors
        return self._decider.preview(self._source, frames, bounds)

    def is_quiet(self, frames: Floats) -> Bools:
        monitor = self._plan.front.monitor if self._plan.front else None
        return monitor.scores(frames) < monitor.quiet_score if monitor else np.zeros(len(frames), bool)

    def steady_items(self) -> int:
        self.flush()
        return self._decider.steady_items(self._source.slot)


def _context_in(layout: Layout, source: SourceState) -> str:
    return (source.named_context or source.context) if len(layout.plans) > 1 else MAIN


def _missing(frames: Floats, layout: Layout) -> list[list[str]]:
    """For each frame, the sensors of which it has no reading."""
    missing: list[list[str]] = [[] for _ in frames]
    is_blank = np.isnan(frames)
    for name, sensor in layout.sensors.items() if is_blank.any() else ():
        for row in np.flatnonzero(is_blank[:, sensor.columns].all(axis=1)) if sensor.columns else ():
            missing[row].append(name)
    return missing


def require_sound(block: Block, channels: tuple[str, ...]) -> None:
    if block.x.shape[1:] != (len(channels),):
        raise Refused("messages_of_wrong_width", f"frames have shape {block.x.shape}; send {channels}")
    if block.seq is not None and not 0 <= block.seq <= _LARGEST_SEQ:  # the kernels use it as an index
        raise Refused("messages_malformed", f"seq is {block.seq}; give a whole number from 0 to 2^62")
    for stamps in (block.key, block.time, block.position):
        if isinstance(stamps, list) and len(stamps) != len(block.x):
            raise Refused("messages_malformed", f"{len(block.x)} frames have {len(stamps)} keys, times or positions")
