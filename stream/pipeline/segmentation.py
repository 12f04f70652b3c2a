"""The first half of the pipeline: blocks are numbered, go through the front end, and are cut into items."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.flags import Flag
from beltwise.detectors.model import Model
from beltwise.stream.log import Block
from beltwise.stream.outputs import Output, Refused
from beltwise.stream.pipeline.alarm_lessons import teach_source
from beltwise.stream.pipeline.collector import SegmentCollector
from beltwise.stream.pipeline.handover import hands_over
from beltwise.stream.pipeline.layout import MAIN, ContextPlan, Layout
from beltwise.stream.pipeline.odometer import Odometer
from beltwise.stream.pipeline.presence import PresenceHealth
from beltwise.stream.pipeline.registry import SourceRegistry
from beltwise.stream.pipeline.source import SourceState
from beltwise.stream.pipeline.state import State
from beltwise.stream.pipeline.timeouts import Timeouts

Tap: TypeAlias = Callable[[Block, ContextPlan, Model], None]
"""Hears each block as the segmenter gets it, with its plan and the trained model."""

_LARGEST_SEQ = 2**62


class SegmentationStage:
    """Takes each source's blocks, through breaks in its feed and changes of its context or the settings."""

    def __init__(self, state: State, layout: Callable[[], Layout], counts: Counter[str], outputs: list[Output]) -> None:
        self._state = state
        self._layout = layout
        self._counts = counts
        self._collector = SegmentCollector(state, layout, counts, outputs)
        self.flush = self._collector.flush
        self.close = self._collector.close
        self.annunciator = self._collector.annunciator
        self.timeouts = Timeouts(state, layout, counts, self._collector)
        self._registry = SourceRegistry(state, self._close_and_flush)
        self.tap: Tap | None = None
        self.raw_tap: Callable[[Block], None] | None = None
        """It hears each block as it came, just before `tap` hears its features."""
        for source in state.sources.values():  # in format 1, an unknown context had no segmenter and no front end
            if source.context not in layout().plans and source.front is None:
                source.segmenter = source.segmenter.replaced_by(self._collector.plan.segmenting.start())
                source.front = self._collector.plan.front.start() if self._collector.plan.front else None

    def take(self, block: Block, joined: dict[str, Any] | None = None) -> None:
        """`joined` has further stamps, for frames that a join has made. Its sensors' frames have been counted."""
        layout, counts = self._layout(), self._counts
        require_sound(block, layout.channels)
        source = self._state.sources.get(block.source) or self._new_source(block)
        context = block.context
        if block.standing_context is not None and context is None and source.has_missed_some_of(block):
            context = block.standing_context
        fresh, lost = source.admit(block, counts, layout.is_sequential)
        if fresh is None:  # a repeat changes nothing, not even the context
            return
        if fresh.time is not None and joined is None and len(fresh.x) and (steps := source.steps_back(fresh.time)):
            counts["times_backwards"] += steps
        source.seen = self._state.clock
        plan = self._collector.turn_to(source)
        if not plan.segmenting.frames_are_items or context is not None:  # which may bring another segmenter
            self.timeouts.hear(source, plan, len(fresh.x))
        source.has_ended = fresh.end
        if lost != 0:
            self._interrupt(lost)
        if source.pause and len(fresh.x):
            self.timeouts.resume(source.pause, fresh)
        if context is not None or source.next_context is not None:
            plan = self._name_context(context, fresh)
        counts["frames"] += len(fresh.x) if joined is None else 0
        if layout.join:
            self._collector.stamps = {"missing": _missing(fresh.x, layout), **(joined or {})}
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
            self.tap(features, plan, self._collector.model)
        self._collector.collect(source.segmenter.feed(features, self._collector.setup))
        if fresh.end:
            self.close(source, "source_ended")
            source.segmenter = source.segmenter.after_end(plan.segmenting.start())
            self._restart(source, plan)
            self._registry.crowded_at = None
        elif not plan.segmenting.frames_are_items:
            self.timeouts.schedule(source, plan, len(fresh.x))

    def before_change(self, after: Layout, new_models: Collection[str]) -> None:
        """Before a change of settings or models. An open item goes on under the new ones wherever it can."""
        for source in self._state.sources.values():
            old, new = self._collector.turn_to(source), after.plan_of(_context_in(after, source))
            is_readable = old.reads_like(new) and self._layout().categories == after.categories
            if not old.cuts_like(new) or old.model_name != new.model_name or new.model_name in new_models:
                self._collector.collect(source.segmenter.settle(self._collector.setup))
            are_faults = old.segmenting.items_are_faults, new.segmenting.items_are_faults
            if any(are_faults) and not (all(are_faults) and is_readable):  # a fault is found anew
                self.close(source, "changed")
            elif item := source.segmenter.item:
                if new.segmenting.frames_are_items or not is_readable:
                    self._collector.collect(item.cut_short(Flag.GAP))
                if new.segmenting.frames_are_items:
                    self.close(source, "changed")
        self.flush()

    def after_change(self, before: Layout) -> None:
        """Carry each source over from the layout `before` to the one in force."""
        self.timeouts.check_all()
        self._registry.crowded_at = None
        if not ((deadline := self._state.settings.deadline) and deadline.distance):
            self._state.odometers.clear()
        self._collector.stamps = {}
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
                self._collector.source = source
                self._report_context()
        models = {name: each.model_for(capped=True) for name, each in self._state.model_states.items()}
        taught = {alarm.source for alarm in self._state.alarms.by_id.values() if alarm.verdict}
        self._collector.alarms.withdraw_lessons(list(models.values()))
        for source in filter(None, map(self._state.sources.get, taught)):
            plan = self._layout().plan_of(source.context)
            teach_source(self._state.alarms, source, plan, models[plan.model_name])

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
        self._collector.alarms.forget(source)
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
        source = self._collector.source
        named = source.next_context if context is None else context
        assert named is not None
        source.named_context = named
        source.next_context = None
        if named != source.context and len(self._layout().plans) > 1:
            is_within_an_object = source.segmenter.is_busy and self._collector.plan.segmenting.has_objects
            if is_within_an_object and not (len(block.x) or block.start or block.end):
                source.next_context = named
            else:
                self._change_context(named, block)
        return self._collector.plan

    def _change_context(self, context: str, block: Block) -> None:
        """An item that this block goes on with is decided under the new context, and any other under the old."""
        source, before, after = self._collector.source, self._collector.plan, self._layout().plan_of(context)
        segmenter, setup = source.segmenter, self._collector.setup
        self._collector.collect(segmenter.catch_up(setup) if before.finds_like(after) else segmenter.settle(setup))
        if not hands_over(source, block, before, after, self._collector.setup_for):
            self.close(source, "changed")
        is_kept = segmenter.item or before.segmenting == after.segmenting
        source.segmenter = segmenter.replaced_by(after.segmenting.start()) if is_kept else after.segmenting.start()
        source.context = context
        self._restart(source, before)
        self._collector.turn_to(source)
        self._report_context()

    def _report_context(self) -> None:
        if fault := self._layout().fault_of(self._collector.source.context):
            self._counts["contexts_unknown"] += 1
            said = f"its items get the fallback action, since {fault}"
            self._collector.say("unknown_context", said, {"context": self._collector.source.context})

    def _interrupt(self, lost: int | None) -> None:
        collector = self._collector
        source, front = collector.source, collector.plan.front
        if front and source.front:
            front.interrupt(source.front)
        collector.collect(source.segmenter.settle(collector.setup))
        collector.collect(
            source.segmenter.interrupt(lost, collector.setup), "restart" if lost is None else "frames_lost"
        )

    def _features(self, block: Block) -> Block:
        block, changes = self._collector.plan.features_of(block, self._collector.source.front)
        for channel, health in changes:
            self._report_health(channel, health, "and is treated as missing")
        return block

    def _check_presence(self, frames: Floats) -> None:
        source, plan = self._collector.source, self._collector.plan
        source.presence = source.presence or PresenceHealth()
        counts_blanks = not plan.front  # a front end reports them itself
        for health in source.presence.changes(frames, plan.essential_columns, counts_blanks, plan.idle_frames):
            for channel in plan.essential_channels:
                self._report_health(channel, health, "so no item can be found")

    def _report_health(self, channel: str, health: str, consequence: str) -> None:
        self._counts[f"channels_{health}"] += health != "healthy"
        said = "is healthy again" if health == "healthy" else f"is {health}, {consequence}"
        self._collector.say("channel", f"the channel {channel!r} {said}", {"channel": channel, "health": health})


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
