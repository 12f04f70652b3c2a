"""Labels that are no column of the frames: ranges of time, or just the order of the items."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from beltwise.detectors.errors import InputError
from beltwise.detectors.names import name_of
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.detectors.training.data.reading import ranked
from beltwise.detectors.training.hmm import Spans, align
from beltwise.stream.datasets.recording import Recording
from beltwise.stream.stamps import seconds_of

Ranges: TypeAlias = Sequence[tuple[Any, Any, Any]]
"""Each item as (since, until, label), in the units of the time column, or in rows without one."""
Order: TypeAlias = Sequence[Any] | Mapping[Any, Sequence[Any]]
"""The items' classes in order, or such a list for each group. A group without one holds no item."""


def labelled_by(dataset: Dataset, ranges: Ranges) -> Dataset:
    """With the labels and the ids that the ranges amount to."""
    stamps = range(len(dataset)) if dataset.time is None else dataset.time.tolist()
    times = np.array([seconds_of(str(stamp)) for stamp in stamps])
    y, items = np.full((2, len(times)), None, object)
    for number, (since, until, label) in enumerate(ranges):
        inside = (times >= seconds_of(str(since))) & (times < seconds_of(str(until)))
        if not inside.any():
            raise InputError(
                f"the range from {since} to {until} holds no frame; give it in the units of the time column"
            )
        if any(item is not None for item in items[inside]):
            raise InputError(f"the range from {since} to {until} overlaps an earlier one; shorten one of the two")
        y[inside] = label
        items[inside] = number
    return replace(dataset, y=y, items=items)


def aligned(recording: Recording, features: Sequence[str], order: Order, min_frames: int) -> tuple[Spans, list[Any]]:
    """Where the items lie, and their classes."""
    groups = recording.dataset.groups
    if not isinstance(order, Mapping) and len(recording.sources) == 1:
        lists = [order]
    elif groups is None or not isinstance(order, Mapping):
        raise InputError("with several recordings, give the order for each group; with one, a plain list")
    else:
        by_name = {name_of(group): each for group, each in order.items()}
        lists = [by_name.pop(name_of(groups[source.start]), []) for source in recording.sources]
        if by_name:
            raise InputError(f"the order names the group {min(by_name)!r}, which has no frames; check its name")
    labels, truth = ranked(np.array([label for each in lists for label in each], object), "order")
    if not labels or (truth < 0).any():
        raise InputError("the order is empty, or an item in it has no label; name every item")
    orders = np.split(truth, np.cumsum([len(each) for each in lists[:-1]], dtype=int))
    frames = recording.dataset.select(features, "front_end.keep").frames
    return align(frames, list(zip(recording.sources, orders, strict=True)), len(labels), min_frames), labels
