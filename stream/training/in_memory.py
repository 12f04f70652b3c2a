"""`fit` and `certify`, for tables of items and for recordings of a feed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from beltwise.configs.line import Context, LineSettings
from beltwise.detectors.arrays import Floats, Values
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.feed import Feed
from beltwise.detectors.frontend.settings import FrontEnd
from beltwise.detectors.model import Finder, Model
from beltwise.detectors.names import name_of
from beltwise.detectors.rows import as_rows, named_columns
from beltwise.detectors.segmenters.kinds import EACH_FRAME, suited_to_ids
from beltwise.detectors.segmenters.settings import Segmenting
from beltwise.detectors.training import fitting
from beltwise.detectors.training.chains import fit_finder
from beltwise.detectors.training.data.reading import column_of, read_frames
from beltwise.detectors.training.emissions import STRETCHES
from beltwise.stream.datasets import labelling
from beltwise.stream.datasets.extractor import Raw, corrections_in, remembering
from beltwise.stream.datasets.labelling import Found, never_left_out
from beltwise.stream.datasets.recording import Recording
from beltwise.stream.pipeline.layout import feed_of
from beltwise.stream.training.caps import capped, caps_novelty

_ENOUGH_GROUPS = 3
_FOR_EMISSIONS = ("covariance", "components", "discrete", "seed", "features")


def fit(
    X: Any,
    y: Any = None,
    *,
    items: Any = None,
    front_end: FrontEnd | Mapping[str, Any] | None = None,
    segmenter: Segmenting | Mapping[str, Any] | None = None,
    ranges: Sequence[tuple[Any, Any, Any]] | None = None,
    order: Sequence[Any] | Mapping[Any, Sequence[Any]] | None = None,
    context: Any = None,
    contexts: Mapping[str, Context | Mapping[str, Any]] | None = None,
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
        context, contexts: Each row's context, and a config's table of them, whose corrections are then applied.
        options: `weights`, `groups`, `time` and a feed's frame numbers `seq`, one value a row; `features`, the names;
            a `policy` for the report or a cap; and any setting of a config's `training` table.
    """
    given: dict[str, Any] = {
        "front_end": front_end,
        "segmenter": segmenter or {"kind": "frame" if items is None else "key"},
        "contexts": contexts or {},
    }
    line, seq, policy = LineSettings(**given), options.pop("seq", None), options.get("policy")
    feed = Feed(front_end=line.front_end, segmenter=line.segmenter or EACH_FRAME)
    corrections = corrections_in(line.contexts, context is not None)
    _require_one_way(feed.segmenter, y, items, ranges, order)
    if caps_novelty(policy) and y is None and ranges is None and order is None:
        options["novelty_rate"] = 0
    if _is_ready(feed) and ranges is None and items is None and not corrections:
        return capped(fitting.fit(X, y, **options), feed, policy)

    features, discrete = options.pop("features", None), options.get("discrete", ())
    frames, inputs, categories = read_frames(X, _inputs(X, features, feed), discrete)
    per_row = {name: options.pop(name, None) for name in ("weights", "groups", "time")}
    per_row |= {"y": y, "items": items, "context": context if corrections else None, "seq": seq}
    per_row = _columns(per_row, len(frames))
    if ranges is not None:
        per_row |= labelling.within(ranges, per_row.get("time", np.arange(len(frames))))
    raw = Raw(frames, inputs, per_row, feed, corrections)
    features, said = raw.settle(list(features or inputs), discrete)
    feed, recording = raw.feed, raw.fronted()
    frames, options = recording.columns(features, "front_end.keep"), options | {"features": features}

    if order is not None:
        found = labelling.by_order(recording, frames, feed.segmenter, order, per_row.get("groups"))
    else:
        found = labelling.by_labels(recording, feed.segmenter, per_row.get("y"), per_row.get("items"))
    _require_background(found, len(frames), feed.segmenter)
    per_frame = _for_validation(recording, feed, per_row, len(found.labels), policy)
    judged = labelling.judged(found, recording.holes, feed.segmenter)
    model = _classifier(frames, judged, feed.segmenter, per_frame, options)
    finder = _finder(frames, found, feed.segmenter, per_frame, options)
    said += [
        *never_left_out(per_row.get("y"), feed.segmenter),
        *judged.said,
        *(finder.emissions.report if finder else ()),
    ]
    return capped(remembering(replace(model, finder=finder, categories=categories), feed, said), feed, policy)


def certify(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    items: Any = None,
    groups: Any = None,
    seq: Any = None,
    context: Any = None,
    contexts: Mapping[str, Context | Mapping[str, Any]] | None = None,
    policy: Policy | None = None,
) -> Model:
    """The same model, able to serve a policy with a cap. It must never have seen these items.

    The arguments are those of `fit`: for a model of a feed, X is a recording of raw frames. For an anomaly detector,
    the cap of a `policy` becomes the limit of novelty.
    """
    feed, given = feed_of(model), dict[str, Any](contexts=contexts or {})
    corrections = corrections_in(LineSettings(**given).contexts, context is not None)
    feed = feed.model_copy(update={"segmenter": suited_to_ids(feed.segmenter, items is not None)})
    if y is None and len(model.labels) > 1:
        raise InputError("the labels are missing; give each item's class")
    _require_one_way(feed.segmenter, y, items, None, None)
    inputs = channels_of(model)
    frames = as_rows(X, inputs, model.categories)
    per_row = {"y": y, "items": items, "groups": groups, "seq": seq, "context": context if corrections else None}
    recording, found = Raw(frames, inputs, _columns(per_row, len(frames)), feed, corrections).items()
    rows, labels, ids = found.examples()
    frames = recording.columns(model.features, "the model's features")[rows]
    coded = replace(model.without_front_end(), categories={})  # the levels are numbers by now
    certified = fitting.certify(coded, frames, None if y is None else labels, items=ids)
    model = replace(model, certificate=certified.certificate, report=(*certified.report, *found.said))
    return capped(model, feed, policy)


def channels_of(model: Model) -> tuple[str, ...]:
    """The raw channels that a model's feed reads."""
    feed = feed_of(model)
    watched = [] if feed.front_end else feed.watched  # a front end has them among its inputs or outputs
    return tuple(dict.fromkeys([*model.inputs, *watched]))


def _is_ready(feed: Feed) -> bool:
    """Whether each row is an item just as it stands."""
    return feed.segmenter.kind == "frame" and not feed.front_end and not feed.segmenter.leave_out


def _require_one_way(segmenting: Segmenting, y: Any, items: Any, ranges: Any, order: Any) -> None:
    if sum(way is not None for way in (y, ranges, order)) > 1 or (order is not None and segmenting.kind != "hmm"):
        raise InputError('give one of labels, ranges and order; order needs a segmenter of kind "hmm"')
    if segmenting.kind in ("key", "trigger") and not segmenting.watched_channel and items is None and ranges is None:
        raise InputError(f"segmenter: the kind {segmenting.kind!r} needs to know the items; name their column")
    if segmenting.kind == "hmm" and all(way is None for way in (y, items, ranges, order)):
        raise InputError("segmenter: an HMM must be shown where the items are; give labels, ranges or their order")


def _require_background(found: Found, frames: int, segmenting: Segmenting) -> None:
    name, names = segmenting.background_label, list(map(name_of, found.labels))
    if segmenting.kind == "hmm" and name is not None and (found.spans.stop - found.spans.start).sum() == frames:
        raise InputError(f"segmenter.hmm.background: no frame has the label {name!r}; {suggestion(name, names)}")


def _inputs(X: Any, features: Sequence[str] | None, feed: Feed) -> Sequence[str] | None:
    """A gate or a baseline may watch a channel that is no feature."""
    columns = named_columns(X)
    if not features or columns is None:
        return features
    return list(dict.fromkeys([*features, *(name for name in feed.watched if name in columns)]))


def _columns(given: Mapping[str, Any], rows: int) -> dict[str, Values]:
    if not rows:
        raise InputError("there are no rows; give some labelled items")
    return {name: column_of(column, name, rows) for name, column in given.items() if column is not None}


def _for_validation(
    recording: Recording, feed: Feed, per_row: Mapping[str, Values], classes: int, policy: Policy | None
) -> dict[str, Values]:
    """Weights, groups and times by frame. Where neighbours would give a frame away, stretches are held out whole."""
    per_frame = {name: per_row[name][recording.rows] for name in ("weights", "groups", "time") if name in per_row}
    is_hmm, frames = feed.segmenter.kind == "hmm", np.arange(len(recording.rows))
    if "time" in per_frame or not (is_hmm or (feed.front_end and feed.front_end.window)):
        return per_frame
    if len(recording.parts) >= _ENOUGH_GROUPS:
        return per_frame
    # The limit of novelty must allow for drift, which only the future shows. Where a baseline takes the drift out,
    # folds in time would only add the noise of their short beginnings to it. A cap is always put to the future.
    is_followed = feed.front_end and feed.front_end.baseline and not (policy and policy.is_capped)
    if classes == 1 and not is_hmm and not is_followed:
        return {name: column for name, column in per_frame.items() if name == "weights"} | {"time": frames}
    return per_frame | {"groups": frames * STRETCHES // len(frames)}


def _classifier(
    frames: Floats, found: Found, segmenting: Segmenting, per_frame: dict[str, Values], options: dict[str, Any]
) -> Model:
    rows, labels, item = found.examples()
    options = options | {name: column[rows] for name, column in per_frame.items()}
    return fitting.fit(
        frames[rows],
        labels,
        items=item,
        # An HMM draws its own borders on the line, so the labelled items' lengths and shapes would mislead.
        whole_items=not segmenting.decides_early and segmenting.kind != "hmm",
        **options,
    )


def _finder(
    frames: Floats, found: Found, segmenting: Segmenting, per_frame: dict[str, Values], options: dict[str, Any]
) -> Finder | None:
    if (hmm := segmenting.hmm_settings) is None:
        return None
    training = {name: options[name] for name in _FOR_EMISSIONS if name in options}
    return fit_finder(
        frames, found.spans, len(found.labels), hmm.states, hmm.min_frames, hmm.lag, by_frame=per_frame, **training
    )
