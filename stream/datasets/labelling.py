"""Where the items of a recording lie and what they are: from frame labels, from ranges, or from just their order."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints, Values
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.names import name_of
from beltwise.detectors.parts.items import runs
from beltwise.detectors.parts.items import spans as frames_of
from beltwise.detectors.segmenters.kinds import items_in
from beltwise.detectors.segmenters.settings import Segmenting, TrainingItems
from beltwise.detectors.training.chains import Spans, align
from beltwise.detectors.training.data.reading import GOOD, ranked
from beltwise.stream.datasets.recording import Recording
from beltwise.stream.datasets.truth import NO_CLASS, commonest, true_runs
from beltwise.stream.tags import seconds_of

IDS_RECUR = "Item ids recur, and each run of one counts as an item; sort the rows if that is wrong."


class Found(NamedTuple):
    spans: Spans
    labels: list[Any]
    """The classes that have an item. The spans hold indices into these."""
    said: list[str]
    """Lines for the report."""

    def examples(self) -> tuple[Ints, Values, Ints]:
        """The items' frames, one after another, with the label and the number of each one's item."""
        start, stop, truth = self.spans
        item = np.repeat(np.arange(len(start)), stop - start)
        return frames_of(start, stop - start)[0], np.array(self.labels, object)[truth[item]], item


def within(ranges: Sequence[tuple[Any, Any, Any]], stamps: Values) -> dict[str, Values]:
    """The columns `y` and `items` that ranges of (since, until, label) amount to. Each range is an item."""
    times = np.array([seconds_of(str(stamp)) for stamp in stamps.tolist()])
    y, items = np.full((2, len(times)), None, object)
    for number, (since, until, label) in enumerate(ranges):
        inside = (times >= seconds_of(str(since))) & (times < seconds_of(str(until)))
        if not inside.any():
            raise InputError(
                f"the range from {since} to {until} holds no frame; give it in the units of the time column"
            )
        if any(item is not None for item in items[inside]):
            raise InputError(f"the range from {since} to {until} overlaps an earlier one; shorten one of the two")
        y[inside], items[inside] = label, number
    return {"y": y, "items": items}


def kept_rows(y: Values | None, segmenting: Segmenting) -> Bools | None:
    """Those whose label is not to be left out, unless that is all of them."""
    if y is None or not segmenting.leave_out:
        return None
    labels, truth = ranked(y, "y")
    kept = ~np.isin(truth, [k for k, label in enumerate(labels) if name_of(label) in segmenting.leave_out])
    if not kept.any():
        raise InputError("segmenter.leave_out: that leaves no frame; name fewer labels")
    return kept


def never_left_out(y: Values | None, segmenting: Segmenting) -> list[str]:
    """Lines for the report. A misspelt label would otherwise become a class unnoticed."""
    if y is None or not segmenting.leave_out:
        return []
    names = list(map(name_of, ranked(y, "y")[0]))
    absent = [name for name in segmenting.leave_out if name not in names]
    return [f"segmenter.leave_out: no frame has the label {name!r}; {suggestion(name, names)}" for name in absent]


def by_labels(recording: Recording, segmenting: Segmenting, y: Values | None, items: Values | None) -> Found:
    """`y` and `items` have one value for each row of the input."""
    labels, truth = ([GOOD], np.zeros_like(recording.rows)) if y is None else ranked(y[recording.rows], "y")
    names, background = list(map(name_of, labels)), segmenting.background_label
    if background is not None and background in names:
        truth = np.where(truth == names.index(background), NO_CLASS, truth)
    said = []
    if segmenting.training_items is TrainingItems.SEGMENTER:
        spans = _gated(recording, segmenting, truth)
    elif segmenting.kind in ("frame", "alarm"):
        spans = Spans(np.arange(len(truth)), np.arange(len(truth)) + 1, truth)
    else:
        ids = truth if items is None else ranked(items[recording.rows], "items")[1]
        if y is None:
            truth = np.where(ids >= 0, truth, NO_CLASS)
        spans = _runs_of(ids, truth, recording)
        if items is not None and len(np.unique(ids[spans.start])) < len(spans.start) / 2:
            said.append(IDS_RECUR)
    if (unlabelled := (spans.truth < 0).sum()) and segmenting.kind != "hmm":
        said.append(f"Left out {unlabelled:,} of the items, for no label.")
    return _found(spans, labels, said)


def by_order(recording: Recording, frames: Floats, segmenting: Segmenting, order: Any, groups: Values | None) -> Found:
    """`order` is a list of classes, or one for each of the `groups`. A group without one holds no item."""
    if not isinstance(order, Mapping) and len(recording.parts) == 1:
        lists = [order]
    elif groups is None or not isinstance(order, Mapping):
        raise InputError("with several recordings, give the order for each group; with one, a plain list")
    else:
        by_name = {name_of(group): each for group, each in order.items()}
        lists = [by_name.pop(name_of(groups[recording.rows[part.start]]), []) for part in recording.parts]
        if by_name:
            raise InputError(f"the order names the group {min(by_name)!r}, which has no frames; check its name")
    labels, truth = ranked(np.array([label for each in lists for label in each], object), "order")
    if not labels or (truth < 0).any():
        raise InputError("the order is empty, or an item in it has no label; name every item")
    orders = np.split(truth, np.cumsum([len(each) for each in lists[:-1]], dtype=int))
    assert segmenting.hmm_settings is not None
    shortest = segmenting.hmm_settings.min_frames or segmenting.hmm_settings.states
    return _found(align(frames, list(zip(recording.parts, orders, strict=True)), len(labels), shortest), labels, [])


def judged(found: Found, holes: Ints, segmenting: Segmenting) -> Found:
    """The frames that the line would judge each item on, without the items that it would flag for lost frames."""
    start, stop, truth = found.spans
    is_early = stop - start >= (segmenting.early_frames or np.inf)
    stop = np.where(is_early, start + (segmenting.early_frames or 0), stop)
    # Frames that were lost just before or after an item may have been its own, unless its key or kind rules that out.
    edge = int(segmenting.kind not in ("frame", "alarm", "key"))
    whole = np.searchsorted(holes, start + 1 - edge) == np.searchsorted(holes, stop + edge * ~is_early)
    said = [] if whole.all() else [f"Left out {(~whole).sum():,} of the items, for lost frames."]
    if not whole.any():
        raise InputError("every item has lost frames; check the column seq, or rename it")
    return Found(Spans(start[whole], stop[whole], truth[whole]), found.labels, found.said + said)


def _gated(recording: Recording, segmenting: Segmenting, truth: Ints) -> Spans:
    """Each item that the gate finds takes the commonest label of its frames."""
    channel = segmenting.watched_channel
    frames = recording.columns([channel], "segmenter.channel") if channel else recording.frames
    start, stop = items_in(frames, recording.parts, segmenting)
    item = np.repeat(np.arange(len(start)), stop - start)
    return Spans(start, stop, commonest(truth[frames_of(start, stop - start)[0]], item, len(start)))


def _runs_of(ids: Ints, truth: Ints, recording: Recording) -> Spans:
    """The label may stand on just one of an item's frames."""
    start, stop, own = true_runs(truth, ids, recording.bounds)
    is_item, is_border = ids[start] >= 0, np.isin(start, np.union1d(runs(ids, len(ids)), recording.bounds))
    if len(clashes := start[np.where(is_item, ~is_border, own >= 0)]):
        row = recording.rows[clashes[0]] + 1
        raise InputError(f"row {row} has no item, or a label unlike the rest of its item; mend it")
    return Spans(start[is_item], stop[is_item], own[is_item])


def _found(spans: Spans, labels: list[Any], said: list[str]) -> Found:
    start, stop, truth = (column[spans.truth >= 0] for column in spans)
    if not len(truth):
        raise InputError("no labelled item was found in the recording; check the labels and the segmenter")
    present, places = np.unique(truth, return_inverse=True)
    return Found(Spans(start, stop, places), [labels[k] for k in present], said)
