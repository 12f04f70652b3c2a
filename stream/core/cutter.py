"""The first half of the pipeline: blocks are numbered, go through the front end, and are cut into items."""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.errors import suggestion
from beltwise.detectors.model import Model
from beltwise.stream.core.backlog import Backlog
from beltwise.stream.core.decider import Decider
from beltwise.stream.core.layout import MAIN, Layout, Station
from beltwise.stream.core.source import Source
from beltwise.stream.core.state import State
from beltwise.stream.feed.belt import EmptyBelt
from beltwise.stream.feed.segmenters import EachFrame, new_segmenter
from beltwise.stream.log import Block
from beltwise.stream.outputs import Event, Hurry, Output, Refused


class Cutter:
    """It is also the `Outlet` of the segmenter whose turn it is."""

    def __init__(self, state: State, layout: Callable[[], Layout], counts: Counter[str], outputs: list[Output]) -> None:
        self._state, self._layout, self.counts, self._outputs = state, layout, counts, outputs
        self._backlog = Backlog()
        self.next_due = 0.0
        """The uptime before which no open item needs attention."""
        self._source: Source
        self._station = layout().stations[MAIN]
        self.segmenting, self.stride = self._station.segmenting, self._station.stride

    def take(self, block: Block) -> None:
        layout, counts = self._layout(), self.counts
        if block.x.shape[1:] != (len(layout.channels),):
            raise Refused("messages_of_wrong_width", f"frames have shape {block.x.shape}; send {layout.channels}")
        if block.key is not None or block.time is not None or block.position is not None:
            _require_tags(block)
        source = self._state.sources.get(block.source) or self._new_source(block)
        fresh, lost = source.admit(block, counts)
        if fresh is None:  # a repeat changes nothing, not even the context
            return
        if fresh.time is not None and len(fresh.x) and (steps := source.steps_back(fresh.time)):
            counts["times_backwards"] += steps
        self._source, station = source, layout.stations.get(source.context)
        if station and station is not self._station:
            self._turn_to(station)
        if station and lost != 0:
            self._interrupt(lost)
        if block.context is not None and block.context != source.context and len(layout.stations) > 1:
            station = self._change_context(block.context, station)
        if station is None:  # until it names a known one: the old context's model may be the wrong product's
            counts["frames_refused"] += len(fresh.x)
            remedy = suggestion(source.context, filter(None, layout.stations))
            raise Refused("contexts_unknown", f"{source.context!r} is not a context; {remedy}")
        counts["frames"] += len(fresh.x)
        source.segmenter.feed(self._features(fresh) if station.reshapes else fresh, self)
        if fresh.end:
            self.close(source)
            self._restart(source, source.context, station)
        elif type(source.segmenter) is not EachFrame:
            source.heard = self._state.uptime
            self.next_due = min(self.next_due, self._due(source, station))

    def attend(self) -> None:
        """Decide the open items whose time is up."""
        uptime, stations, self.next_due = self._state.uptime, self._layout().stations, math.inf
        for source in self._state.sources.values():
            if not source.segmenter.is_busy:
                continue
            station, item = stations[source.context], source.segmenter.item
            if source.heard + station.segmenting.patience <= uptime:
                self.close(source)
            elif item and item.due(station.segmenting) <= uptime:
                self._source = source
                self._turn_to(station)
                item.decide(self, item.length)
            self.next_due = min(self.next_due, self._due(source, station))

    def close(self, source: Source) -> None:
        if source.segmenter.is_busy:
            self._source = source
            self._turn_to(self._layout().stations[source.context])
            source.segmenter.finish(self)

    def renew(self, source: Source, before: Station | None) -> None:
        """After a change of settings that a source's front end or segmenter cannot outlive."""
        self._restart(source, source.context if len(self._layout().stations) > 1 else MAIN, before)

    def flush(self, hurry: Hurry = None) -> None:
        if self._backlog.items:
            items, self._backlog, state = self._backlog.gather(), Backlog(), self._state
            self._outputs += self._decider.decide(items, state.clock, self.counts, hurry)

    @property
    def _decider(self) -> Decider:
        return self._state.products[self._station.product].deciders[self._station.context]

    def _turn_to(self, station: Station) -> None:
        if station is not self._station:
            self.flush()
            self._station, self.segmenting, self.stride = station, station.segmenting, station.stride

    def _due(self, source: Source, station: Station) -> float:
        item, settings = source.segmenter.item, station.segmenting
        silent = source.heard + settings.patience if source.segmenter.is_busy else math.inf
        return min(silent, item.due(settings)) if item else silent

    def _new_source(self, block: Block) -> Source:
        name, sources, most = block.source, self._state.sources, self._state.settings.max_sources
        if len(sources) >= most:
            self.counts["frames_refused"] += len(block.x)
            raise Refused("sources_refused", f"{name!r} would be source number {most + 1:,}; raise max_sources")
        sources[name] = Source(name, len(sources), EachFrame(), None, next_item=self._state.first_item)
        self._restart(sources[name], MAIN, None)
        return sources[name]

    def _restart(self, source: Source, context: str, before: Station | None) -> None:
        """The baseline and the channels' health carry over, if the front end is of the same shape."""
        station = self._layout().stations.get(context)
        source.context, source.belt = context, source.belt if station is before else None
        source.segmenter = new_segmenter(station.segmenting) if station else EachFrame()
        if station and station.front and source.front and before and before.cuts_like(station):
            station.front.interrupt(source.front)
        else:
            source.front = station.front.start() if station and station.front else None

    def _change_context(self, context: str, before: Station | None) -> Station | None:
        """An open item is decided under the old context. If it goes on, the rest of it is flagged."""
        source, segmenter = self._source, self._source.segmenter
        self.close(source)
        self._restart(source, context, before)
        if station := self._layout().stations.get(context):
            self._turn_to(station)
            if before and before.segmenting == station.segmenting:
                source.segmenter = segmenter
        return station

    def _interrupt(self, lost: int | None) -> None:
        source, front = self._source, self._station.front
        if front and source.front:
            front.interrupt(source.front)
        source.segmenter.interrupt(self, lost)

    def _features(self, block: Block) -> Block:
        station, source = self._station, self._source
        assert block.seq is not None
        if station.columns is not None:
            block = block.reframed(block.x[:, station.columns], block.seq)
        if station.front and source.front:
            block = station.front.apply(block, source.front, self._report_health)
        return block if station.kept is None else block.reframed(block.x[:, station.kept], block.seq or 0)

    def _say(self, event: str, message: str, detail: dict[str, object]) -> None:
        self.flush()
        self._outputs.append(
            Event(event, f"{self._source.name}: {message}.", self._state.clock, self._source.name, detail)
        )

    def _report_health(self, channel: str, health: str) -> None:
        self.counts[f"channels_{health}"] += health != "healthy"
        said = "is healthy again" if health == "healthy" else f"is {health}, and is treated as missing"
        self._say("channel", f"the channel {channel!r} {said}", {"channel": channel, "health": health})

    @property
    def uptime(self) -> float:
        return self._state.uptime

    @property
    def model(self) -> Model:
        return self._state.products[self._station.product].learner.model

    def add_frames(self, block: Block) -> None:
        if len(block.x):
            self._backlog.add(self._source, block, len(block.x), (block.seq or 0) + self.stride - 1, 0, self.stride)

    def add_item(self, item: Block, last: int, flags: int) -> None:
        self._backlog.add(self._source, item, 1, last, flags, 0)

    def add_background(self, block: Block, gaps: list[int]) -> None:
        source, width = self._source, len(self.model.features)
        source.belt = source.belt or EmptyBelt(np.zeros((3, width)))
        source.belt.add(block, gaps, self.stride)

    def note_end(self, first: int, last: int) -> None:
        if self.segmenting.kind in ("alarm", "hmm"):  # there, an item can last for hours after its decision
            item = self._source.next_item - 1
            self._say("ended", f"item {item} has ended", {"item": item, "first": first, "last": last})

    def note_keyless(self, frames: int) -> None:
        if not self.counts["frames_without_key"]:
            self._say("no_key", "frames without a key are each an item; give the frames of one item the same key", {})
        self.counts["frames_without_key"] += frames

    def levels(self, block: Block) -> Floats:
        return block.x[:, self._station.level].copy()

    def preview(self, frames: Floats, bounds: Ints | None) -> Floats:
        self.flush()  # what waits may yet change the correction or the priors
        return self._decider.preview(self._source, frames, bounds)[0]

    def steady_items(self) -> int:
        self.flush()
        return self._decider.steady_items(self._source.slot)

    def abnormal(self, frames: Floats) -> Floats:
        self.flush()
        return np.where(self._decider.preview(self._source, frames, None)[1], 0.0, 1.0)


def _require_tags(block: Block) -> None:
    for tags in (block.key, block.time, block.position):
        if isinstance(tags, list) and len(tags) != len(block.x):
            raise Refused("messages_malformed", f"{len(block.x)} frames have {len(tags)} keys, times or positions")
