"""Calibrating a model for a guaranteed miss or false-alarm rate, on ready items or on a raw feed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from beltwise.configs.line import Context, LineSettings
from beltwise.configs.schema import Config
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.detectors.rows import as_rows
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.detectors.training.good_only.long_tails import certify_screened
from beltwise.stream.datasets.columns import SEQ, Roles
from beltwise.stream.datasets.parts import naming
from beltwise.stream.tables import Table
from beltwise.stream.training.caps import capped
from beltwise.stream.training.monitor import NO_CAP
from beltwise.stream.training.request import TrainingRequest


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
    """Calibrate a model for a guaranteed miss or false-alarm rate. It must never have seen these items.

    The arguments are those of `fit`: for a model of a feed, X is a recording of raw frames. For an anomaly detector,
    the cap of a `policy` becomes the limit of novelty.
    """
    tables: dict[str, Any] = {"contexts": contexts or {}}
    request = TrainingRequest.to_certify(
        model, LineSettings(**tables), policy, has_ids=items is not None, has_contexts=context is not None
    )
    channels = _channels(model)
    dataset = Dataset(as_rows(X, channels, model.categories), channels)
    dataset = dataset.with_columns(y=y, items=items, groups=groups, seq=seq)
    if request.extractor.corrections:
        dataset = dataset.with_columns(context=context)
    return _certified(model, dataset, request)


def certify_on(table: Table, model: Model, config: Config) -> Model:
    """An anomaly detector takes every row for good, as its training did."""
    feed = model.feed
    columns = config.data
    channels = _channels(model)
    is_hmm = feed.segmenter.hmm_settings is not None
    is_sequential = feed.front_end or not feed.segmenter.frames_are_items
    roles = Roles(
        channels,
        list(model.categories),
        label=columns.label if len(model.labels) > 1 or is_hmm else None,
        item=columns.item or feed.item_column or (table.find("item") if is_hmm else None),
        group=columns.group,
        context=columns.context,
        seq=table.find(SEQ) if is_sequential and SEQ not in channels else None,
    )
    request = TrainingRequest.to_certify(
        model, config, config.policy, has_ids=bool(roles.item), has_contexts=bool(roles.context)
    )
    rows = roles.read(table)
    with naming(table.name):
        return _certified(model, roles.dataset(rows, model.categories), request)


def _certified(model: Model, dataset: Dataset, request: TrainingRequest) -> Model:
    if request.has_monitor:
        raise InputError(NO_CAP)
    if dataset.y is None and len(model.labels) > 1:
        raise InputError("the labels are missing; give each item's class")
    found = request.extractor.items(dataset)
    items = found.dataset(request.features)
    items = replace(items, y=None) if dataset.y is None else items
    model = certify_screened(model, items, found.recording.rows[found.frames])
    return capped(replace(model, report=(*model.report, *found.notes)), request)


def _channels(model: Model) -> tuple[str, ...]:
    """The raw channels that a model's feed reads."""
    watched = [] if model.feed.front_end else model.feed.watched  # a front end has them among its inputs or outputs
    return tuple(dict.fromkeys([*model.inputs, *watched]))
