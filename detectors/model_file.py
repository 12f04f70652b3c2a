"""Reading a model, and checking it: the kernels trust shapes and indices, so a file must earn that trust."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import numpy as np
from msgspec import UNSET

from beltwise.detectors.arrays import Ints, Values
from beltwise.detectors.decisions.policy import GOOD
from beltwise.detectors.errors import InputError
from beltwise.detectors.kernels.trackers import TRACKERS
from beltwise.detectors.model import MODEL_FORMAT, Model
from beltwise.detectors.online.tracking import empty_trackers
from beltwise.detectors.parts.items import column_names
from beltwise.detectors.parts.projection import Projection
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.upgrading import unpack_upgraded


def load(path: str | PathLike[str]) -> Model:
    """Read a file that `Model.save` or `beltwise train` wrote."""
    return checked(MODEL_FORMAT.load(Path(path), lambda body: unpack_upgraded(body, Model)), str(path))


def checked(model: Model, place: str) -> Model:
    for part, sound in _checks(model):
        if not sound:
            raise InputError(f"{place}: the model's {part} do not fit together; {MODEL_FORMAT.remedy}")
    return model


def _finite(array: Values, *shape: int) -> bool:
    return array.shape == shape and bool((abs(array) < 1e250).all())


def _indices(array: Ints, limit: int) -> bool:
    return array.ndim == 1 and bool(((array >= 0) & (array < limit)).all())


def _partition(bounds: Ints, parts: int, least: int) -> bool:
    return bounds.shape == (parts + 1,) and bounds[0] == 0 and bool((np.diff(bounds) >= least).all())


def _transform_checks(transform: Transform, columns: int) -> Iterator[tuple[str, bool]]:
    yield "columns", _indices(transform.columns, columns)
    features = len(transform.columns)
    scales = (transform.scale, transform.curved_scale)
    steps = (transform.centre, transform.power, transform.curved_centre, *scales)
    yield "transforms", all(_finite(step, features) for step in steps) and all((scale > 0).all() for scale in scales)


def _projection_checks(projection: Projection, columns: int) -> Iterator[tuple[str, bool]]:
    yield from _transform_checks(projection.transform, columns)
    features, components = len(projection.transform.columns), projection.variances.size
    yield "axes", _finite(projection.axes, components, features) and 0 <= projection.kept <= columns + 1
    yield "variances", _finite(projection.variances, components) and bool((projection.variances > 0).all())
    yield "noise levels", _finite(projection.noise, features) and bool((projection.noise > 0).all())
    yield "discriminants", _finite(projection.discriminants, *projection.discriminants.shape[:1], features)
    if contrasts := len(projection.contrasts):
        width = components + len(projection.discriminants)
        yield "contrasts", _finite(projection.contrasts, contrasts, width) and projection.kept > 0
    limits = projection.limits
    yield "coordinates' limits", limits.shape == (2, projection.coordinates) and bool((limits[0] <= limits[1]).all())


def _checks(model: Model) -> Iterator[tuple[str, bool]]:
    """Each check may rely on those before it."""
    classes = len(model.labels)
    columns = len(column_names(model.features, model.item_features))
    yield "names", 0 < classes == len(set(model.class_names)) and 0 < len(set(model.features)) == len(model.features)
    yield "item features", model.item_features != ("length",) and set(model.categories) <= set(model.features)
    yield "shares", _finite(model.shares, classes) and bool((model.shares > 0).all())
    if (projection := model.projection) is not UNSET:
        yield from _projection_checks(projection, columns)
        yield "kept columns", not model.discrete or _indices(model.discrete.columns, projection.kept)
        columns = projection.kept + projection.coordinates
    yield from _transform_checks(model.transform, columns)
    features = len(model.transform.columns)
    yield "novelty limits", _finite(model.novelty.allowance, features + 1) and not np.isnan(model.novelty.limit)
    if (good_only := model.novelty.good_only) is not UNSET:
        yield "limits for good items", GOOD in model.class_names and good_only.mode.shape in ((0,), (columns,))
    yield "members", bool(model.members)
    for member in model.members:
        yield "mixtures", _partition(member.bounds, classes, 1) and 0 <= member.weight < 1e100
        yield "degrees of freedom", 1e-100 < member.degrees_of_freedom < 1e100 or member.degrees_of_freedom == np.inf
        gaussians = member.bounds[-1]
        counts, means, scatters = member.statistics
        rows = 1 if member.is_diagonal and scatters.shape[1:2] == (1,) else features
        yield "counts", _finite(counts, gaussians) and bool((counts >= 0).all())
        yield "class counts", bool((member.class_counts > 0).all())
        yield "statistics", _finite(means, gaussians, features) and _finite(scatters, gaussians, rows, features)
        yield "shrinkages", all(amount >= 0 for amount in member.shrinkage) and max(member.shrinkage[:3]) <= 1
        yield "refinements", _finite(member.refinements, 0, 0) or _finite(member.refinements, gaussians, features + 1)
    yield "blend weights", _finite(model.blend, 1 + len(TRACKERS) * bool(model.trackers))
    if trackers := model.trackers:
        shapes = empty_trackers(classes, features)
        yield "trackers", all(_finite(array, *blank.shape) for array, blank in zip(trackers, shapes, strict=True))
        for bounds, (_, _, slots) in zip(trackers.bounds, TRACKERS, strict=True):
            yield "trackers' mixtures", _partition(bounds, classes, 1) and np.diff(bounds).max() <= slots
    if profile := model.profile:
        yield "profiles", all(_finite(array, classes, len(model.features)) for array in profile)
        yield "spreads", bool(((profile.spread == 0) | (profile.spread > 1e-250)).all())
    if calibration := model.calibration:
        yield "biases", _finite(calibration.bias, classes) and 0 <= calibration.length_power <= 1
        if curve := calibration.curve:
            knots = max(curve.raw.size, 1)
            yield "curves", classes == 2 and _finite(curve.raw, knots) and _finite(curve.calibrated, knots)
    if discrete := model.discrete:
        yield "discrete columns", _indices(discrete.columns, len(model.features))
        yield "levels", _partition(discrete.bounds, len(discrete.columns), 0) and discrete.smoothing >= 0
        levels = discrete.bounds[-1]
        yield "level counts", _finite(discrete.levels, levels) and _finite(discrete.counts, levels, classes)
        yield "unseen levels", discrete.unseen is UNSET or _finite(discrete.unseen, len(discrete.columns))
    if held := model.certificate:
        yield "held-out classes", _indices(held.truth, classes) and _finite(held.scores, len(held.truth), classes)
        yield "held-out flags", held.flags.shape == held.anomaly_score.shape == held.truth.shape
    if hmm := model.hmm:
        topology = hmm.topology
        phases = len(hmm.emissions.labels)
        kinds = len(np.atleast_1d(topology.follow))
        yield from _checks(hmm.emissions)
        yield "phases", hmm.emissions.features == model.features and _finite(topology.kind, phases)
        yield "idle frames", hmm.idle_frames is None or hmm.idle_frames.shape[1:] == (len(hmm.emissions.used_columns),)
        yield "kinds", np.array_equal(np.unique(topology.kind), range(kinds)) and all(np.diff(topology.kind) >= 0)
        yield "durations", _finite(topology.min_frames, phases) and _indices(topology.min_frames - 1, 256)
        yield "chances to stay", _finite(topology.stay, phases) and all((topology.stay > 0) & (topology.stay < 1))
        yield "transitions", _finite(topology.follow, kinds, kinds)
