"""The stage before the others, for several sensors on one item: it makes the blocks of frames that they take."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any, cast

from beltwise.stream.log import Block
from beltwise.stream.outputs import Event
from beltwise.stream.pipeline.assembly import Assembler
from beltwise.stream.pipeline.frame_maker import FrameMaker
from beltwise.stream.pipeline.layout import Layout
from beltwise.stream.pipeline.parts import JoinedItem, JoinState
from beltwise.stream.pipeline.segmentation import require_sound
from beltwise.stream.pipeline.sensor_news import ABSENT_AFTER, SensorNews
from beltwise.stream.pipeline.source import SourceState


class JoinStage(FrameMaker):
    """
    Attributes:
        sources: Those whose blocks it may take: the sensors, and the source of the joined items.
        ready: What the sensors' blocks have completed. It goes on as one block, at the `flush` that must come before
            any other entry of the log.
    """

    @property
    def is_waiting(self) -> bool:
        return self._assembler is not None and self._assembler.is_waiting

    @property
    def senders(self) -> Mapping[str, SourceState]:
        """The sources that can fall silent. Once sensors send, they take the place of the joined items' source."""
        sensors = {name: each.source for name, each in self._state.join.sensors.items() if each.source.seen}
        if not (self._assembler and sensors):
            return self._state.sources
        joined = self._assembler.join.source
        return sensors | {name: each for name, each in self._state.sources.items() if name != joined}

    def take(self, block: Block) -> None:
        """The joined source may send whole frames itself. Its end is that of all the waiting."""
        assert self._assembler
        if sensor := self._assembler.join.sensors.get(block.source):
            require_sound(block, sensor.inputs)
            self._assembler.take(block, self._state.uptime)
            source = self._state.join.sensors[block.source].source
            source.seen = self._state.clock
            source.has_ended = block.end
        elif block.end and not len(block.x):
            self.finish()
        else:
            self.flush()
            self._segmentation.take(block)

    def tick(self) -> None:
        if self._assembler:
            self._assembler.tick(self._state.uptime)
            self.flush()

    def finish(self) -> None:
        if self._assembler:
            self._assembler.finish()
            self.flush()

    def before_change(self, after: Layout) -> None:
        """With other sensors, channels or levels, the items that wait are decided as they are."""
        old, new = self._layout().join, after.join
        if old and not (new and new.carries_on_from(old) and after.categories == self._layout().categories):
            self.finish()
            self._state.join = JoinState()

    def take_up_layout(self) -> None:
        layout = self._layout()
        join = layout.join
        self._assembler = Assembler(self._state.join, join, layout.categories, self._counts) if join else None
        self.ready = self._assembler.ready if self._assembler else []
        self.sources = {*join.sensors, join.source} if join else set()
        self._columns = list(map(join.channels.index, layout.channels)) if join else []

    def travel(self) -> dict[str, float]:
        assembler = self._assembler
        return (
            {assembler.join.source: assembler.aligner.items.travel()}
            if assembler and self._state.join.next_serial
            else {}
        )

    def status(self) -> dict[str, Any]:
        if not (join := self._layout().join):
            return {"join": None, "sensors": {}, "parts_unmatched": False}
        state = self._state.join
        sensors = {
            name: {
                "channels": list(join.sensors[name].inputs),
                "absent": state.sensors[name].missed >= ABSENT_AFTER,
                "slip": state.sensors[name].slip if ("slip", name) in state.said else None,
                "awaited": sum(not item.parts[at] for each in state.sensors.values() for item in each.waiting.values()),
            }
            for at, name in enumerate(join.features)
        }
        return {
            "join": join.model_dump(mode="json", exclude_unset=True),
            "sensors": sensors,
            "parts_unmatched": ("unmatched", join.source) in state.said,
        }

    def flush(self) -> None:
        assembler, ready = self._assembler, self.ready[:]
        self.ready.clear()
        assert assembler
        for kind, run in groupby(ready, type):
            if kind is SensorNews:
                self._say(cast(Any, run))
                continue
            items, start = cast(list[JoinedItem], list(run)), 0
            for context, same in groupby(assembler.stamps(items, "context")):
                stop = start + len(list(same))
                self._pass_on(assembler, items[start:stop], context)
                start = stop

    def _pass_on(self, assembler: Assembler, items: list[JoinedItem], context: str | None) -> None:
        fronts, backs, travels = assembler.places(items)
        block = Block(assembler.frames(items)[:, self._columns], assembler.join.source, context=context or None)
        block.key, block.time = (_if_any(assembler.stamps(items, name)) for name in ("key", "time"))
        block.position = _if_any(fronts)
        self._segmentation.take(block, {"last_position": backs, "travel": travels} if block.position else {})

    def _say(self, news: Iterable[SensorNews]) -> None:
        self._segmentation.flush()
        for sensor, reason, message in news:
            detail = {"sensor": sensor, "reason": reason}
            self._outputs.append(Event("sensor", f"{sensor}: {message}.", self._state.clock, sensor, detail))


def _if_any(stamps: list[Any]) -> list[Any] | None:
    return stamps if stamps.count(None) < len(stamps) else None
