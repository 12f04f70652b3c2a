"""Training on a dataset that is in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from beltwise.configs.line import Context, LineSettings
from beltwise.detectors.arrays import Ints, Values
from beltwise.detectors.decisions.policy import GOOD, Policy
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.feed import Feed
from beltwise.detectors.frontend.settings import FrontEnd
from beltwise.detectors.model import Model
from beltwise.detectors.names import name_of
from beltwise.detectors.rows import is_missing, named_columns
from beltwise.detectors.segmenters.settings import Segmenting
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.detectors.training.data.reading import ranked
from beltwise.detectors.training.emissions import STRETCHES
from beltwise.detectors.training.estimation.out_of_core import AllItems
from beltwise.detectors.training.fitting import Progress, fit_items
from beltwise.detectors.training.good_only.fitting import fit_good_only
from beltwise.detectors.training.hmm import fit_hmm
from beltwise.detectors.training.settings import Training
from beltwise.stream.datasets.extractor import LabelledItems
from beltwise.stream.datasets.outside_labels import Order, Ranges, labelled_by
from beltwise.stream.training.caps import capped, caps_novelty
from beltwise.stream.training.front_end import settled
from beltwise.stream.training.monitor import train_monitor
from beltwise.stream.training.request import TrainingRequest, extractor_for
from beltwise.stream.training.resting import holding, resting_channels

_ENOUGH_GROUPS = 3
"""With fewer recordings than this, folds are made of stretches of them."""


def fit(
    X: Any,
    y: Any = None,
    *,
    items: Any = None,
    weights: Any = None,
    groups: Any = None,
    time: Any = None,
    seq: Any = None,
    features: Sequence[str] | None = None,
    front_end: FrontEnd | Mapping[str, Any] | None = None,
    segmenter: Segmenting | Mapping[str, Any] | None = None,
    ranges: Ranges | None = None,
    order: Order | None = None,
    context: Any = None,
    contexts: Mapping[str, Context | Mapping[str, Any]] | None = None,
    policy: Policy | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Model:
    """Train a model. `model.report` says what was chosen and regularised, and what it costs on held-out items.

    With no settings it chooses, regularises and calibrates by itself. `covariance` or `components` selects just
    that textbook model.

    Args:
        X: (rows, features), or a data frame. NaN is a missing value.
        y: (rows,) labels. Without any, all rows are good, and the model is an anomaly detector.
        items: (rows,) ids. Each run of equal ids is one item; a missing id is a frame between items.
        weights: (rows,). An item of weight 2 counts as two.
        groups: (rows,). Items of one group are held out together.
        time: (rows,). Validation then trains on the past and tests on what follows.
        seq: (rows,) frame numbers of a feed, which show where frames were lost.
        features: Names for the columns of an array, or the columns to take of a data frame.
        front_end, segmenter: As in a config file. X is then a recording of raw frames, or one for each of `groups`.
            The model remembers both, and a pipeline starts from them.
        ranges: In place of y: (since, until, label), in the units of `time`, or in rows without it.
        order: In place of y, for an HMM: the items' classes in order, or such a list for each of `groups`.
        context, contexts: Each row's context, and a config's table of them, whose corrections are then applied.
        policy: For the report, or a cap to certify.
        progress: Hears how many steps are done, and of how many.
        settings: Any of a config's `training` table.
    """
    tables: dict[str, Any] = {"front_end": front_end, "segmenter": segmenter or None, "contexts": contexts or {}}
    extractor = extractor_for(LineSettings(**tables), has_ids=items is not None, has_contexts=context is not None)
    training = Training(**settings)
    dataset = Dataset.of(X, _channels(X, features, extractor.feed), training.discrete)
    dataset = dataset.with_columns(y=y, items=items, weights=weights, groups=groups, time=time, seq=seq)
    if extractor.corrections:
        dataset = dataset.with_columns(context=context)
    features = list(map(str, features or dataset.names))
    return train(dataset, TrainingRequest(extractor, features, training, policy, ranges, order, progress))


def train(dataset: Dataset, request: TrainingRequest, all_items: AllItems | None = None) -> Model:
    """With `all_items`, the dataset is a weighted sample of those."""
    return holding(_trained(dataset, request, all_items), resting_channels(dataset))


def _trained(dataset: Dataset, request: TrainingRequest, all_items: AllItems | None) -> Model:
    if sum(labels is not None for labels in (dataset.y, request.ranges, request.order)) > 1:
        raise InputError("give one of labels, ranges and order")
    if caps_novelty(request.policy) and dataset.y is None and not request.has_outside_labels:
        request = replace(request, training=request.training.model_copy(update={"novelty_rate": 0}))
    if request.extractor.takes_as_it_is(dataset) and not request.has_outside_labels:
        return capped(_classifier(dataset, request, all_items, np.arange(len(dataset))), request)

    if request.ranges is not None:
        dataset = labelled_by(dataset, request.ranges)
    if request.has_monitor:
        return train_monitor(dataset, request)
    request, notes = settled(request, dataset)
    segmenter = request.feed.segmenter
    if request.order is None:
        found = request.extractor.items(dataset)
    else:
        found = request.extractor.items_in_order(dataset, request.features, request.order)
    _require_background(found, segmenter)
    found = replace(found, recording=replace(found.recording, dataset=_for_validation(found, request)))
    if segmenter.hmm_settings and len(found.labels) > 1 and request.training.item_features is None:
        # An HMM draws its own borders on the line, so summaries of the labelled items would mislead.
        request = replace(request, training=request.training.model_copy(update={"item_features": []}))
    model = _classifier(found.dataset(request.features), request, all_items, found.recording.rows[found.frames])
    notes += [*_never_left_out(dataset, segmenter), *found.notes]
    if hmm_settings := segmenter.hmm_settings:
        frames = found.recording.dataset.select(request.features, "front_end.keep")
        hmm = fit_hmm(frames, found.whole, len(found.labels), hmm_settings, request.training)
        model = replace(model, finder=hmm)
        notes += hmm.emissions.report
    return capped(with_feed(model, request.feed, notes), request)


def with_feed(model: Model, feed: Feed, notes: Sequence[str]) -> Model:
    """A model of the ready items becomes one of the feed. The `notes` open its report."""
    if len(model.labels) > 1 and feed.segmenter.finds_objects:
        notes = [*notes, "Costs and caps here leave out items that the segmenter misses. `evaluate` charges those too."]
    return replace(model, feed=feed, report=(*notes, *model.report)).identified()


def _channels(X: Any, features: Sequence[str] | None, feed: Feed) -> Sequence[str] | None:
    """A gate or a baseline may watch a channel that is no feature."""
    if not features or not feed.watched or (columns := named_columns(X)) is None:
        return features
    return list(dict.fromkeys([*features, *(name for name in feed.watched if name in columns)]))


def _classifier(dataset: Dataset, request: TrainingRequest, all_items: AllItems | None, row_numbers: Ints) -> Model:
    segmenter = request.feed.segmenter
    judges_items = not (segmenter.items_are_faults or segmenter.hmm_settings or request.is_for_an_alarm)
    if judges_items and (dataset.y is None or _is_all_good(dataset.y)):
        return fit_good_only(
            dataset,
            request.training,
            policy=request.policy,
            progress=request.progress,
            all_items=all_items,
            row_numbers=None if all_items else row_numbers,
        )
    return fit_items(
        dataset,
        request.training,
        policy=request.policy,
        progress=request.progress,
        whole_items=not segmenter.decides_early,
        all_items=all_items,
    )


def _is_all_good(y: Values) -> bool:
    return y.dtype.kind in "OU" and (is_missing(y[0]) or y[0] == GOOD) and ranked(y, "y")[0] == [GOOD]


def _require_background(found: LabelledItems, segmenter: Segmenting) -> None:
    name = segmenter.background_label
    if name is not None and (found.whole.stop - found.whole.start).sum() == len(found.recording.rows):
        names = map(name_of, found.labels)
        raise InputError(f"segmenter.hmm.background: no frame has the label {name!r}; {suggestion(name, names)}")


def _never_left_out(dataset: Dataset, segmenter: Segmenting) -> list[str]:
    """Lines for the report. A misspelt label would otherwise become a class unnoticed."""
    if dataset.y is None or not segmenter.leave_out:
        return []
    names = list(map(name_of, ranked(dataset.y, "y")[0]))
    absent = [name for name in segmenter.leave_out if name not in names]
    return [f"segmenter.leave_out: no frame has the label {name!r}; {suggestion(name, names)}" for name in absent]


def _for_validation(found: LabelledItems, request: TrainingRequest) -> Dataset:
    """The recording's frames. Where neighbours would give a frame away, stretches are held out whole."""
    dataset = found.recording.dataset
    front_end = request.feed.front_end
    is_hmm = request.feed.segmenter.hmm_settings is not None
    neighbours_are_alike = is_hmm or request.extractor.is_windowed
    if not neighbours_are_alike or dataset.time is not None or len(found.recording.sources) >= _ENOUGH_GROUPS:
        return dataset
    # The limit of novelty must allow for drift, which only the future shows. Where a baseline takes the drift out,
    # folds in time would only add the noise of their short beginnings to it. A cap is always put to the future.
    is_followed = front_end and front_end.baseline and not (request.policy and request.policy.is_capped)
    frames = np.arange(len(dataset))
    if len(found.labels) == 1 and not is_hmm and not is_followed:
        return replace(dataset, groups=None, time=frames)
    return replace(dataset, groups=frames * STRETCHES // len(frames))
