"""Open items that cannot wait, for a silence, a time limit, a stop or a lack of room, and what follows them."""

import math
from collections import Counter
from collections.abc import Callable

from beltwise.detectors.flags import Flag
from beltwise.detectors.segmenters.settings import Segmenting
from beltwise.stream.log import Block
from beltwise.stream.pipeline.collector import SegmentCollector
from beltwise.stream.pipeline.handover import first_frame
from beltwise.stream.pipeline.layout import ContextPlan, Layout
from beltwise.stream.pipeline.pause import Pause
from beltwise.stream.pipeline.source import SourceState
from beltwise.stream.pipeline.state import State


class Timeouts:
    """Looks at the sources only at a tick at which one of them may be due."""

    def __init__(
        self, state: State, layout: Callable[[], Layout], counts: Counter[str], collector: SegmentCollector
    ) -> None:
        self._state = state
        self._layout = layout
        self._counts = counts
        self._collector = collector
        self.check_all()

    def check_all(self) -> None:
        """Have the next tick look at every source."""
        self.next_due = 0.0
        """The uptime before which no open item needs attention."""
        self._held = math.inf
        """Undecided items hold at most so many bytes."""

    def hear(self, source: SourceState, plan: ContextPlan, frames: int) -> None:
        """Before a block is taken. Pauses count from half the silence, since a beat may lie on both sides of it."""
        pause = self._state.uptime - source.heard
        if 2 * pause >= plan.segmenting.silence_seconds and not source.has_ended:
            source.pace.note_pause(pause)
            if (item := source.segmenter.item) and pause >= plan.segmenting.silence_seconds:
                item.note_silence()
        source.pace.frames += frames
        source.heard = self._state.uptime

    def schedule(self, source: SourceState, plan: ContextPlan, frames: int) -> None:
        """After a block has been taken."""
        self.next_due = min(self.next_due, self._due(source, plan))
        self._held += frames * plan.frame_bytes

    def decide_due(self) -> None:
        """At a tick, decide the open items whose time is up, and those for which there is no room."""
        if self._state.uptime >= self.next_due:
            self._decide_overdue()
        if self._held > (limit := self._state.settings.max_open_megabytes * 1e6):
            self._decide_largest(limit)

    def suspend(self) -> None:
        """An object cannot wait for a restart. Nobody knows whether all of it has come, so it gets the fallback."""
        for source in self._state.sources.values():
            if source.segmenter.is_busy and not self._collector.turn_to(source).segmenting.items_are_faults:
                self._collector.collect(source.segmenter.settle(self._collector.setup))
                if source.segmenter.item:
                    self._collector.collect(source.segmenter.item.cut_short(Flag.GAP))
                    if self._collector.plan.segmenting.finds_objects:  # keys and marks show a new object by themselves
                        source.pause = source.pause or Pause(source.time, is_a_stop=True)

    def resume(self, pause: Pause, block: Block) -> None:
        """The rest of an object gets no second decision. What may be another object gets the fallback."""
        source, plan = self._collector.source, self._collector.plan
        source.pause = None
        if not (item := source.segmenter.item):
            return
        detail: dict[str, object] = {"item": source.next_item - 1}
        frame = first_frame(source, block, plan, plan)
        goes_on = source.segmenter.goes_on_in(frame, self._collector.setup)
        hides_a_border = pause.hides_a_border(block, item, plan.segmenting)
        if hides_a_border is None and (source.segmenter.borders > 0 or pause.is_a_stop):
            item.presumed_rest = frame.copied()
            hides_a_border = False
        if hides_a_border is not False:
            self._collector.close(source, "silence")
            if goes_on:
                source.segmenter.silent_ends = 0  # nothing shows that the item had ended
                self._counts["items_maybe_split"] += 1
                said = f"what follows the silence may be more of item {detail['item']}, and gets the fallback"
                self._collector.say(
                    "maybe_split", f"{said}; send `end` after each item, or raise segmenter.silence", detail
                )
        elif goes_on and not pause.is_a_stop:
            self._counts["items_resumed"] += 1
            said = f"item {detail['item']} goes on after a silence, and was decided within {item.length} frames"
            self._collector.say("resumed", f"{said}; to wait for all of an item, raise segmenter.silence", detail)

    def _decide_overdue(self) -> None:
        uptime = self._state.uptime
        self.next_due = math.inf
        for source in self._state.sources.values():
            if source.pause or not source.segmenter.is_busy:
                continue
            plan = self._layout().plan_of(source.context)
            item = source.segmenter.item
            if _silent_at(source, plan.segmenting) <= uptime:
                self._pause(source)
            elif item and item.due(plan.segmenting) <= uptime:
                self._collector.turn_to(source)
                self._collector.collect(item.decide(item.length))
            self.next_due = min(self.next_due, self._due(source, plan))

    def _pause(self, source: SourceState) -> None:
        if self._collector.turn_to(source).segmenting.items_are_faults:
            self._collector.close(source, "silence")
        else:
            self._collector.collect(source.segmenter.pause(self._collector.setup))
            source.pause = Pause(source.time)

    def _decide_largest(self, limit: float) -> None:
        def bytes_held(source: SourceState) -> int:
            return source.segmenter.frames_held * self._layout().plan_of(source.context).frame_bytes

        busy = [source for source in self._state.sources.values() if source.segmenter.is_busy]
        self._held = sum(map(bytes_held, busy))
        for source in sorted(busy, key=bytes_held, reverse=True) if self._held > limit else ():
            if self._held > limit and source.segmenter.item:
                self._held -= bytes_held(source)
                self._collector.turn_to(source)
                self._collector.collect(source.segmenter.item.cut_short(Flag.OVERLONG))
                self._held += bytes_held(source)

    def _due(self, source: SourceState, plan: ContextPlan) -> float:
        """The uptime at which the source next needs attention."""
        if source.pause:
            return math.inf
        item = source.segmenter.item
        settings = plan.segmenting
        silent = _silent_at(source, settings) if source.segmenter.is_busy else math.inf
        return min(silent, item.due(settings)) if item else silent


def _silent_at(source: SourceState, settings: Segmenting) -> float:
    """The uptime from which it counts as silent."""
    pace = source.pace
    is_awaited = pace.usual_pause and not settings.silence and pace.cuts_through_items(source.segmenter)
    return source.heard + max(settings.silence_seconds, pace.seconds_until_overdue if is_awaited else 0)
