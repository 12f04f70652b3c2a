"""Where items begin and end. Each source has its own segmenter, whose fields are all of its state."""

from itertools import pairwise
from typing import TypeAlias

import numpy as np
from msgspec import Struct, field

from beltwise.configs.feed import Segmenting
from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.flags import Flag
from beltwise.detectors.kernels.compiling import kernel
from beltwise.detectors.kernels.viterbi import Choices, advance, trace
from beltwise.detectors.parts.chain import measurable
from beltwise.stream.feed.open_item import OpenItem, Outlet, take_whole
from beltwise.stream.log import Block
from beltwise.stream.tags import Tag


class _Segmenter(Struct, tag=True, kw_only=True):
    item: OpenItem | None = None
    headless: bool = False
    """Frames were lost or an item was cut short just now, so an item that begins next may lack its beginning."""

    @property
    def is_busy(self) -> bool:
        return self.item is not None

    @property
    def frames_held(self) -> int:
        return self.item.length if self.item and not self.item.decided else 0

    def feed(self, block: Block, outlet: Outlet) -> None:
        raise NotImplementedError

    def settle(self, outlet: Outlet) -> None:
        """Assign every frame that has come to an item or to none."""

    def adopt(self, item: OpenItem) -> None:
        """Go on with an item that another kind of segmenter began."""
        self.item = item

    def finish(self, outlet: Outlet) -> None:
        """No more frames are to be waited for. If more of the open item comes after all, that rest is flagged."""
        self.headless |= self.item is not None
        self._close(outlet)

    def interrupt(self, outlet: Outlet, lost: int | None) -> None:
        """Frames were lost: so many, or an unknown number."""
        self.headless = True
        if self.item:
            self.item.flags |= Flag.GAP.value
            if lost is None or not self._bridges(lost, outlet.segmenting):
                self._close(outlet)

    def _bridges(self, lost: int, settings: Segmenting) -> bool:
        return lost <= settings.bridge

    def _close(self, outlet: Outlet) -> None:
        if self.item:
            self.item.close(outlet)
        self.item = None

    def _take_runs(self, block: Block, edges: list[int], inside: list[bool], outlet: Outlet) -> None:
        """Runs of frames, of which each but the first ends what came before it. The last may go on."""
        if not all(inside):
            gaps = (run for run, is_item in zip(pairwise(edges), inside, strict=True) if not is_item)
            outlet.add_background(block, [edge for gap in gaps for edge in gap])
        self._take(block, edges[0], edges[1], inside[0], outlet)
        if len(inside) == 1:
            return
        self._close(outlet)
        settings, between = outlet.segmenting, 0
        usual, whole = range(settings.min_frames, settings.max_frames + 1), list[tuple[int, int]]()
        for start, stop, is_item in zip(edges[1:], edges[2:-1], inside[1:], strict=False):
            if is_item and stop - start in usual and not self.headless:
                whole.append((start, stop - start))
            elif is_item or self.headless:
                take_whole(block, whole, outlet)
                whole = []
                self._take(block, start, stop, is_item, outlet)
                self._close(outlet)
            else:
                between += stop - start
        take_whole(block, whole, outlet)
        outlet.counts["frames_between_items"] += between
        self._take(block, edges[-2], edges[-1], inside[-1], outlet)

    def _take(self, block: Block, start: int, stop: int, inside: bool, outlet: Outlet) -> None:
        """A run of frames that continue or begin an item, or that lie between items."""
        if start == stop:
            return
        if inside:
            if self.item is None:
                self.item = OpenItem(block.head(start, outlet.stride), outlet.uptime, self.headless * Flag.GAP.value)
            self.item.extend(block, start, stop, outlet)
        else:
            self._close(outlet)
            outlet.counts["frames_between_items"] += stop - start
        self.headless = False


class EachFrame(_Segmenter):
    def feed(self, block: Block, outlet: Outlet) -> None:
        outlet.add_frames(block)


class ByKey(_Segmenter):
    """A frame without a key is an item by itself, and one whose key is empty text lies between items."""

    unfinished: Tag = None
    """The key of an item that had to be decided before it ended."""

    def feed(self, block: Block, outlet: Outlet) -> None:
        keys = block.key if isinstance(block.key, list) else [block.key] * len(block.x)
        if not keys:
            return
        if None in keys:
            outlet.note_keyless(keys.count(None))
        if self.item and self.item.head.key != keys[0]:
            self._close(outlet)
        self.headless = keys[0] is not None and (self.headless or keys[0] == self.unfinished)
        self.unfinished = None
        starts = [0, *(at for at, (before, key) in enumerate(pairwise(keys), 1) if key is None or key != before)]
        self._take_runs(block, [*starts, len(keys)], [keys[at] != "" for at in starts], outlet)
        if keys[-1] is None:
            self._close(outlet)

    def finish(self, outlet: Outlet) -> None:
        if self.item:
            self.unfinished = self.item.head.key  # type: ignore[assignment]
        self._close(outlet)

    def _bridges(self, lost: int, settings: Segmenting) -> bool:
        return True


@kernel
def _flips(levels: Floats, on: float, off: float, present: bool) -> Ints:
    """The frames at which presence changes. A missing level changes nothing."""
    sign, flips, count = 1.0 if on >= off else -1.0, np.empty(len(levels), np.int64), 0
    for frame in range(len(levels)):
        if levels[frame] * sign < off * sign if present else levels[frame] * sign >= on * sign:
            flips[count], count, present = frame, count + 1, not present
    return flips[:count]


class Gate(_Segmenter):
    present: bool = False

    def adopt(self, item: OpenItem) -> None:
        self.item, self.present = item, True

    def feed(self, block: Block, outlet: Outlet) -> None:
        settings = outlet.segmenting
        on, off = (0.5, 0.5) if settings.on is None or settings.off is None else (settings.on, settings.off)
        flips = _flips(outlet.levels(block), on, off, self.present).tolist()
        inside = ([self.present, not self.present] * (len(flips) // 2 + 1))[: len(flips) + 1]
        self._take_runs(block, [0, *flips, len(block.x)], inside, outlet)
        self.present = inside[-1]


class ByMessage(_Segmenter):
    started: bool = False

    def adopt(self, item: OpenItem) -> None:
        self.item, self.started = item, True

    def feed(self, block: Block, outlet: Outlet) -> None:
        if block.start:
            self._close(outlet)
            self.started, self.headless = True, False
        self._take_runs(block, [0, len(block.x)], [self.started], outlet)


class Alarm(_Segmenter):
    """An item opens with an abnormal frame and is decided after the on delay. It lasts until the off delay is over."""

    calm: int = 0

    def feed(self, block: Block, outlet: Outlet) -> None:
        if not len(block.x):
            return
        self.headless = False  # each frame is judged by itself
        abnormal = outlet.abnormal(block.x)
        flips = _flips(abnormal, 0.5, 0.5, False).tolist()
        for run, (start, stop) in enumerate(pairwise([0, *flips, len(abnormal)])):
            if run % 2:
                self.calm = 0
                self._take(block, start, stop, True, outlet)
                continue
            held = outlet.segmenting.off_frames - 1 - self.calm if self.item and self.item.decided else 0
            cleared = min(start + max(held, 0), stop)
            self._take(block, start, cleared, True, outlet)
            self._take(block, cleared, stop, False, outlet)
            self.calm += stop - start

    def interrupt(self, outlet: Outlet, lost: int | None) -> None:
        """A fault outlasts a gap. After a restart frames are numbered anew, so the alarm is raised anew too."""
        if lost is None:
            self._close(outlet)


class Viterbi(_Segmenter):
    """Frames wait here until their state is final."""

    waiting: list[Block] = field(default_factory=list)
    scores: Floats | None = None
    choices: Choices | None = None
    decoded: int = 0
    """How many of the waiting frames are in `choices`."""
    fresh: int = 0
    """How many are not. None can become final before the lag is used up, so they are scored together then."""

    @property
    def is_busy(self) -> bool:
        return bool(self.item or self.waiting)

    @property
    def frames_held(self) -> int:
        return super().frames_held + sum(len(block.x) for block in self.waiting)

    def feed(self, block: Block, outlet: Outlet) -> None:
        if not len(block.x):
            return
        self.waiting.append(block)
        self.fresh += len(block.x)
        if self.decoded + self.fresh >= outlet.segmenting.hmm.lag:
            self._decode(outlet)
        if self.waiting:
            self.waiting[-1] = self.waiting[-1].copied()

    def finish(self, outlet: Outlet) -> None:
        self.settle(outlet)
        super().finish(outlet)

    def interrupt(self, outlet: Outlet, lost: int | None) -> None:
        self.settle(outlet)
        super().interrupt(outlet, lost)

    def _decode(self, outlet: Outlet) -> None:
        finder = outlet.model.finder
        assert finder is not None
        if self.scores is None or self.choices is None:
            self.scores = np.zeros(len(finder.chain.phase))
            self.choices = np.zeros((outlet.segmenting.hmm.lag, len(self.scores)), np.uint16)
        frames = np.concatenate([part.x for part in self.waiting])[self.decoded :]
        emissions, self.fresh = finder.emissions.log_likelihood(measurable(frames)), 0
        states, arcs, self.decoded = advance(finder.chain.graph, emissions, self.scores, self.choices, self.decoded)
        self._release(*finder.chain.segments(states, arcs), outlet)

    def settle(self, outlet: Outlet) -> None:
        """Take the best path so far as final. Decoding then starts afresh, from any state."""
        if self.fresh:
            self._decode(outlet)
        finder = outlet.model.finder
        if finder and self.scores is not None and self.choices is not None:
            states, arcs = np.empty((2, self.decoded), np.int64)
            trace(finder.chain.graph, self.choices[: self.decoded], int(np.argmax(self.scores)), states, arcs)
            self._release(*finder.chain.segments(states, arcs), outlet)
        self.scores, self.choices, self.decoded = None, None, 0

    def _release(self, inside: Bools, opens: Bools, outlet: Outlet) -> None:
        while len(inside):
            block = self.waiting[0]
            final = min(len(block.x), len(inside))
            starts = [0, *(np.flatnonzero(opens[1:final]) + 1).tolist()]
            if opens[0]:
                self._close(outlet)
            self._take_runs(block, [*starts, final], inside[starts].tolist(), outlet)
            self.waiting[:1] = [block.after(final, outlet.stride)] if final < len(block.x) else []
            inside, opens = inside[final:], opens[final:]


Segmenter: TypeAlias = EachFrame | ByKey | Gate | ByMessage | Alarm | Viterbi


def new_segmenter(settings: Segmenting) -> Segmenter:
    if settings.kind == "trigger":
        return Gate() if settings.channel else ByMessage()
    kinds: dict[str, type[Segmenter]] = {"frame": EachFrame, "key": ByKey, "gate": Gate, "hmm": Viterbi, "alarm": Alarm}
    return kinds[settings.kind]()
