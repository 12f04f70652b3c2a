"""`fit`, for tables of items and for recordings of a feed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from beltwise.configs.feed import Feed, FrontEnd, Segmenting
from beltwise.detectors.arrays import Ints, Values
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.items import runs, spans
from beltwise.detectors.model import Model
from beltwise.detectors.names import name_of
from beltwise.detectors.rows import named_columns
from beltwise.detectors.training import fitting
from beltwise.detectors.training.chains import Spans, align, fit_finder
from beltwise.detectors.training.reading import GOOD, column_of, ranked, read_frames
from beltwise.stream.feed.windows import window_names
from beltwise.stream.feedback.pending import seconds_of
from beltwise.stream.teaching.cutting import gated
from beltwise.stream.teaching.recording import Recording

_STRETCHES = 12
_NO_CLASS = -1


def fit(
    X: Any,
    y: Any = None,
    *,
    items: Any = None,
    front_end: FrontEnd | Mapping[str, Any] | None = None,
    segmenter: Segmenting | Mapping[str, Any] | None = None,
    ranges: Sequence[tuple[Any, Any, Any]] | None = None,
    order: Sequence[Any] | Mapping[Any, Sequence[Any]] | None = None,
    **options: Any,
) -> Model:
    """Train a model. `model.report` says what was chosen and regularised, and what it costs on held-out items.

    With no settings it chooses, regularises and calibrates by itself. `covariance` or `components` selects just
    that textbook model.

    Args:
        X: (rows, features), or a data frame. NaN is a missing value.
        y: (rows,) labels. Without any, all rows are good, and the model is an anomaly detector.
        items: (rows,) ids. Each run of equal ids is one item; a missing id is a frame between items.
        front_end, segmenter: As in a config file. X is then a recording of raw frames, or one for each of `groups`.
            The model remembers both, and a pipeline starts from them.
        ranges: In place of y: (since, until, label), in the units of `time`, or in rows without it.
        order: In place of y, for an HMM: the items' classes in order, or such a list for each of `groups`.
        options: `weights`, `groups` and `time`, one value a row; `features`, the names; a `policy` for the report
            or a cap; and any setting of a config's `training` table.
    """
    given: dict[str, Any] = {
        "front_end": front_end,
        "segmenter": segmenter or {"kind": "frame" if items is None else "key"},
    }
    feed = Feed(**given)
    if sum(labelling is not None for labelling in (y, ranges, order)) > 1 or (
        order is not None and feed.segmenter.kind != "hmm"
    ):
        raise InputError('give one of labels, ranges and order; order needs a segmenter of kind "hmm"')
    if items is None and (feed.segmenter.kind, feed.segmenter.channel) in (("key", None), ("trigger", None)):
        raise InputError(f"segmenter: the kind {feed.segmenter.kind!r} needs to know the items; name their column")
    if front_end is None and feed.segmenter.kind == "frame" and ranges is None and items is None:
        return fitting.fit(X, y, **options)
    return _FeedTraining(X, feed, options).model(y, items, ranges, order)


class _FeedTraining:
    def __init__(self, X: Any, feed: Feed, options: dict[str, Any]) -> None:
        front_end, self._segmenting, self._options = feed.front_end, feed.segmenter, options
        features = options.pop("features", None)
        if features and named_columns(X) is not None:  # a gate or a baseline may watch a channel that is no feature
            inputs = list(
                dict.fromkeys([*features, *(name for name in feed.watched if name in (named_columns(X) or ()))])
            )
        else:
            inputs = features
        frames, names, self._categories = read_frames(X, inputs, options.get("discrete", ()))
        self._rows = len(frames)
        if not self._rows:
            raise InputError("there are no rows; give some labelled items")
        self._per_row = {
            name: column_of(column, name, self._rows)
            for name in ("weights", "groups", "time")
            if (column := options.pop(name, None)) is not None
        }
        bounds = runs(self._per_row.get("groups", np.zeros(self._rows)), self._rows)
        self._recording, self._features = (
            Recording(frames, names, bounds, np.arange(self._rows)),
            list(features or names),
        )
        self._feed = feed
        self._said: list[str] = []
        if front_end:
            self._apply(front_end, names)

    def _apply(self, front_end: FrontEnd, names: tuple[str, ...]) -> None:
        if self._categories and front_end.window:
            raise InputError("front_end.window: a window of a discrete feature means nothing; leave that feature out")
        if (baseline := front_end.baseline) and baseline.channels is None:
            chosen = (
                [name for name in self._features if name != baseline.presence]
                if baseline.presence
                else self._recording.wandering()
            )
            chosen = [
                name for name in chosen if name in self._features and name not in self._options.get("discrete", ())
            ]
            front_end = front_end.model_copy(update={"baseline": baseline.model_copy(update={"channels": chosen})})
            self._said.append(f"The baseline follows {listing(chosen) or 'no channel, as none wanders'}.")
        self._recording, made = self._recording.through(front_end), [*self._features, *front_end.derived]
        self._features = front_end.keep or (window_names(front_end.window, made) if front_end.window else made)
        self._feed = self._feed.model_copy(update={"front_end": front_end, "inputs": list(names)})

    def model(self, y: Any, items: Any, ranges: Any, order: Any) -> Model:
        recording, segmenting, options = self._recording, self._segmenting, self._options
        frames = recording.columns(self._features, "front_end.keep")
        labels, truth = self._frame_labels(y, ranges, order)
        per_frame = {name: column[recording.rows] for name, column in self._per_row.items()}
        overlapping = segmenting.kind == "hmm" or (self._feed.front_end and self._feed.front_end.window)
        if (
            overlapping
            and len(labels) + (segmenting.kind == "hmm") > 1
            and "time" not in per_frame
            and len(recording.parts) < 3
        ):
            per_frame["groups"] = np.arange(len(frames)) * _STRETCHES // len(frames)  # or neighbours would give it away
        if overlapping and len(labels) == 1 and segmenting.kind != "hmm" and not per_frame:
            per_frame["time"] = np.arange(len(frames))

        found = self._spans(frames, labels, truth, items, order)
        if not len(found.truth):
            raise InputError("no labelled item was found in the recording; check the labels and the segmenter")
        present, places = np.unique(found.truth, return_inverse=True)
        labels, found = [labels[k] for k in present], found._replace(truth=places)
        lengths = np.minimum(found.stop - found.start, segmenting.early_frames or len(frames))
        rows, _ = spans(found.start, lengths)
        options = options | {name: column[rows] for name, column in per_frame.items()}
        early = segmenting.early_frames or segmenting.early_seconds or segmenting.early_confidence
        model = fitting.fit(
            frames[rows],
            np.repeat(np.array(labels, object)[found.truth], lengths),
            items=np.repeat(np.arange(len(lengths)), lengths),
            features=self._features,
            whole_items=not early and segmenting.kind != "hmm",
            **options,
        )
        finder = None
        if segmenting.kind == "hmm":
            shared = {
                name: options[name] for name in ("covariance", "components", "discrete", "seed") if name in options
            }
            hmm, training = segmenting.hmm, shared | per_frame | {"features": self._features}
            finder = fit_finder(frames, found, len(labels), hmm.states, hmm.min_frames, **training)
        feed = self._feed.model_dump(mode="json", exclude_unset=True)
        return replace(
            model, feed=feed, finder=finder, categories=self._categories, report=(*self._said, *model.report)
        ).identified()

    def _frame_labels(self, y: Any, ranges: Any, order: Any) -> tuple[list[Any], Ints]:
        """The classes, and each frame's, which is -1 for background and for no label."""
        if order is not None:
            orders = order.values() if isinstance(order, Mapping) else [order]
            labels, _ = ranked(np.array([label for each in orders for label in each], object), "order")
            return labels, np.full(len(self._recording.rows), _NO_CLASS)
        if ranges is not None:
            y = self._labels_in(ranges)
        labels, truth = (
            ([GOOD], np.zeros(self._rows, np.int64)) if y is None else ranked(column_of(y, "y", self._rows), "y")
        )
        background = self._segmenting.hmm.background
        if background is not None and background in (names := list(map(name_of, labels))):
            truth = np.where(truth == names.index(background), _NO_CLASS, truth)
        return labels, truth[self._recording.rows]

    def _labels_in(self, ranges: Sequence[tuple[Any, Any, Any]]) -> Values:
        stamps = self._per_row.get("time", np.arange(self._rows))
        times, y = np.array([seconds_of(str(stamp)) for stamp in stamps.tolist()]), np.full(self._rows, None, object)
        for since, until, label in ranges:
            inside = (times >= seconds_of(str(since))) & (times < seconds_of(str(until)))
            if not inside.any():
                raise InputError(
                    f"the range from {since} to {until} holds no frame; give it in the units of the time column"
                )
            y[inside] = label
        return y

    def _spans(self, frames: Any, labels: list[Any], truth: Ints, items: Any, order: Any) -> Spans:
        recording, segmenting = self._recording, self._segmenting
        if order is not None:
            return align(
                frames, self._orders(order, labels), len(labels), segmenting.hmm.min_frames or segmenting.hmm.states
            )
        if segmenting.channel:
            start, stop = gated(
                recording.columns([segmenting.channel], "segmenter.channel")[:, 0], recording.parts, segmenting
            )
            votes = [np.bincount(truth[first:end] + 1)[1:] for first, end in zip(start, stop, strict=True)]
            own = np.array([vote.argmax() if len(vote) else _NO_CLASS for vote in votes], np.int64)
        else:
            ids = truth if items is None else ranked(column_of(items, "items", self._rows), "items")[1][recording.rows]
            each_frame = segmenting.kind in ("frame", "alarm")
            edges = np.arange(len(ids) + 1) if each_frame else np.union1d(runs(ids, len(ids)), recording.bounds)
            start, stop = edges[:-1], edges[1:]
            own = np.where((ids[start] >= 0) | each_frame, np.maximum.reduceat(truth, start), _NO_CLASS)
            if len(clashes := np.flatnonzero((truth >= 0) & (truth != np.repeat(own, stop - start)))):
                row = recording.rows[clashes[0]] + 1
                raise InputError(f"row {row} has no item, or a label unlike the rest of its item; mend it")
            if items is not None and not each_frame and len(np.unique(ids[start])) < (own >= 0).sum() / 2:
                self._said.append(
                    "Item ids recur, and each run of one counts as an item; sort the rows if that is wrong."
                )
        if (unlabelled := (own < 0).sum()) and segmenting.kind in ("frame", "alarm", "gate"):
            self._said.append(f"Left out {unlabelled:,} of the items, for no label.")
        return Spans(start[own >= 0], stop[own >= 0], own[own >= 0])

    def _orders(self, order: Any, labels: list[Any]) -> list[tuple[slice, Ints]]:
        parts, groups = self._recording.parts, self._per_row.get("groups")
        if not isinstance(order, Mapping) and len(parts) == 1:
            lists = [order]
        elif groups is None or not isinstance(order, Mapping):
            raise InputError("with several recordings, give the order for each group; with one, a plain list")
        else:
            by_name = {name_of(group): each for group, each in order.items()}
            lists = [by_name.get(name_of(groups[self._recording.rows[part.start]]), []) for part in parts]
        return [
            (part, np.array([labels.index(label) for label in each], np.int64))
            for part, each in zip(parts, lists, strict=True)
        ]
