"""What the labels of a table say about its items. Training and evaluation both follow these rules.

- A true item is a run of frames with the same id, of which just one needs the label. Without an id, it is a run of
  frames with the same label. See `true_runs`, and `TrueItems` for a table that comes in blocks.
- An item that a segmenter finds takes the commonest label of its frames, and a window has the label of its middle
  sample. See `commonest`, and `FrameLabels` for a table that comes in blocks.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Ints, Values
from beltwise.detectors.errors import InputError
from beltwise.detectors.frontend.preprocessor import Preprocessor
from beltwise.detectors.parts.items import runs, spans
from beltwise.detectors.training.data.reading import ranked
from beltwise.detectors.training.hmm import Spans
from beltwise.stream.log import Block
from beltwise.stream.pipeline.layout import MAIN, ContextPlan

NO_CLASS = -1
"""The class of a frame or an item that has no label."""
NO_FAULT = "0"
"""The label of a healthy frame in a recording for an alarm."""


def true_runs(classes: Ints, ids: Ints, bounds: Ints) -> Spans:
    """Cut frames into runs, each of which is a true item or lies between items.

    Args:
        classes, ids: (frames,), with -1 where a frame has none.
        bounds: Where a run ends in any case. They include 0 and the number of frames.
    """
    edges = np.union1d(runs(ids, len(ids)), bounds)
    known = np.flatnonzero((classes >= 0) | (ids < 0))  # a frame with just an id takes the class of its item
    changes = np.flatnonzero(np.diff(classes[known]))
    before, after = known[changes], known[changes + 1]
    edges = np.union1d(edges, after[edges.searchsorted(before, "right") == edges.searchsorted(after, "right")])
    return Spans(edges[:-1], edges[1:], np.maximum.reduceat(classes, edges[:-1]))


def commonest(classes: Ints, item: Ints, items: int) -> Ints:
    """For each of so many items, the commonest class of its frames; in a tie, the first. Frame i is in `item[i]`."""
    is_labelled = classes >= 0
    width = int(classes.max(initial=0)) + 1
    pairs, votes = np.unique(item[is_labelled] * width + classes[is_labelled], return_counts=True)
    pairs = pairs[np.lexsort([-votes, pairs // width])]
    voted, winners = np.unique(pairs // width, return_index=True)
    found = np.full(items, NO_CLASS)
    found[voted] = pairs[winners] % width
    return found


class FrameLabels:
    """Gives decisions their labels, while a table is played. It holds only frames that a decision may yet cover."""

    def __init__(self) -> None:
        self._held: dict[str, list[tuple[Ints, Values]]] = defaultdict(list)

    def add(self, block: Block, labels: Values) -> None:
        """The block must be numbered. `labels` has text or None for each of its frames."""
        rows = np.flatnonzero(np.not_equal(labels, np.array(None)))
        self._held[block.source].append((rows + (block.seq or 0), labels[rows]))

    def take(self, source: str, first: Ints, last: Ints, front: Preprocessor | None) -> Values:
        """The label, or None, of each of a source's next decisions. Earlier frames are then forgotten.

        `first` and `last` are the decisions' own, and `front` made their frames.
        """
        found = np.full(len(first), None, object)
        if not (held := self._held.get(source)) or not len(first):
            return found
        numbers, labels = map(np.concatenate, zip(*held, strict=True)) if len(held) > 1 else held[0]
        if front:
            first, last = first + front.middle_offset, last + front.middle_offset
        low, high = numbers.searchsorted(first), numbers.searchsorted(last, "right")
        held[:] = [(numbers[low[-1] :], labels[low[-1] :])]
        rows = spans(low, high - low)[0]
        item = np.repeat(np.arange(len(first)), high - low)
        if front and front.stride > 1:
            is_middle = (numbers[rows] - first[item]) % front.stride == 0
            rows, item = rows[is_middle], item[is_middle]
        found[item] = labels[rows]
        if (found[item] == labels[rows]).all():  # the usual case, which needs no vote
            return found
        names, classes = ranked(labels[rows], "labels")
        return np.array([*names, None], object)[commonest(classes, item, len(first))]


class TrueItem(NamedTuple):
    """The frames from `first` to `last`, both included."""

    first: int
    last: int
    label: str


class _OpenRun(NamedTuple):
    """The latest run of a source, which the next block may continue."""

    first: int
    label: str | None
    id: str | None


class TrueItems:
    """Gathers the true items of a table, block by block. `plans` are those of the pipeline that plays it.

    Attributes:
        items: By context and source, in order. The last of each list may yet grow; the caller may remove the others.
        frames: How many there were, by context and source.
    """

    def __init__(self, plans: Mapping[str, ContextPlan]) -> None:
        self._plans = plans
        self._background = {name: _background_labels(plan) for name, plan in plans.items()}
        self.items: dict[tuple[str, str], list[TrueItem]] = {}
        self.frames: Counter[tuple[str, str]] = Counter()
        self._context: dict[str, str] = {}
        self._next_frame: Counter[str] = Counter()
        self._open: dict[str, _OpenRun] = {}

    def add(self, block: Block, labels: Values, ids: Values | None) -> list[tuple[Block, slice]]:
        """Note the true items of a block. `labels` and `ids` have text or None for each of its frames.

        Returns what the pipeline is to get: the numbered parts of the block that `segmenter.leave_out` does not
        remove, each with its rows.
        """
        source = block.source
        first = self._next_frame[source] if block.seq is None else block.seq
        if first < self._next_frame[source]:
            raise InputError(f"{source}: the frame numbers start again at {first:,}; give each run its own group")
        self._next_frame[source] = first + len(labels)
        context = self._context.get(source, MAIN)
        ids = np.full(len(labels), None) if ids is None else ids
        if block.context is not None and block.context != context and block.context in self._plans:
            self._change_context(source, context, block.context, labels[0], ids[0])
            context = block.context
        is_left_out = np.isin(labels, self._plans[context].segmenting.leave_out)
        parts = []
        for start, stop in pairwise(runs(is_left_out, len(labels)).tolist()):
            if is_left_out[start]:
                self._open.pop(source, None)
                continue
            rows = slice(start, stop)
            self._add_frames(context, source, first + start, labels[rows], ids[rows])
            parts.append((block.reframed(block.x[rows], first + start, rows), rows))
        return parts

    def _change_context(self, source: str, old: str, new: str, label: str | None, item_id: str | None) -> None:
        """As on the line, an object that goes on, with this label and id, belongs to the new context."""
        self._context[source] = new
        run = self._open.pop(source, None)
        if not (run and self._plans[old].segmenting.has_objects and self._plans[new].segmenting.has_objects):
            return
        if (run.label, run.id) == (label, item_id) and label not in self._background[old]:
            item = self.items[old, source].pop()
            self.items.setdefault((new, source), []).append(item)
            self.frames[old, source] -= item.last + 1 - item.first
            self.frames[new, source] += item.last + 1 - item.first
            self._open[source] = run

    def _add_frames(self, context: str, source: str, first: int, labels: Values, ids: Values) -> None:
        items = self.items.setdefault((context, source), [])
        background = self._background[context]
        self.frames[context, source] += len(labels)
        numbers = first + np.arange(len(labels))
        if run := self._open.get(source):  # it goes in front, as its first frame and its last
            last = items.pop().last if run.label not in background else run.first
            numbers = np.concatenate([[run.first, last], numbers])
            labels = np.concatenate([np.full(2, run.label, object), labels])
            ids = np.concatenate([np.full(2, run.id, object), ids])
        names, classes = ranked(labels, "labels")
        start, stop, truth = true_runs(classes, ranked(ids, "items")[1], np.array([0, len(labels)]))
        run_labels = np.array([*names, None], object)[truth].tolist()
        found = map(TrueItem, numbers[start].tolist(), numbers[stop - 1].tolist(), run_labels)
        items += [item for item in found if item.label not in background]
        self._open[source] = _OpenRun(int(numbers[start[-1]]), run_labels[-1], ids[-1])


def _background_labels(plan: ContextPlan) -> Collection[str | None]:
    """Those of the frames that are in no true item."""
    if plan.segmenting.items_are_faults:
        return {None, NO_FAULT, plan.rule.classes[int(plan.rule.priors.argmax())]}
    return {None, plan.segmenting.background_label}
