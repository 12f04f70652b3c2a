"""A summary of an alarm's frames, of fixed size: what it looked like, how it ended, and what would excuse it."""

from collections.abc import Sequence

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.frontend import views as v
from beltwise.detectors.kernels.contributions import culprits

ROWS = 8
_COUNT, _SUM, _LEAST, _MOST, _LAST, _WORST, _CALM_COUNT, _CALM_SUM = range(ROWS)
"""A summary is (these, what is shown, channels + 1). The last column is a view's score, or else the mode.
The calm ones are of the normal frames at its end. The n-th counts n times, since a recent mean is slow to return."""
_NEARLY = 0.5
"""A channel had a part in an alarm if it took a view to this share of its limit. The next time it may go further."""
_STILL_AWAY, _LEAST_AWAY = 0.55, 0.15
"""A channel is not back while it has this share of its mean departure during the alarm, and this of its limit."""
_LEEWAY = 0.25
"""The same condition may be this much larger the next time."""


def empty(channels: int) -> Floats:
    summary = np.full((ROWS, v.SHOWN, channels + 1), np.nan)
    summary[[_COUNT, _SUM, _CALM_COUNT, _CALM_SUM]] = 0
    return summary


def extend(summary: Floats, views: Floats, scores: Floats, modes: Floats, is_abnormal: Bools) -> None:
    """The arrays have a row for each frame. Sums run in order, so that no bit depends on the blocks."""
    if not len(views):
        return
    scores = np.column_stack([scores, *[np.where(modes > 0, modes, np.nan)] * (v.SHOWN - v.VIEWS)])
    values = np.concatenate([views, scores[..., None]], axis=2)
    is_seen = ~np.isnan(values)
    summary[_COUNT] += is_seen.sum(axis=0)
    _add(summary[_SUM], values)
    calm = np.flatnonzero(is_abnormal).max(initial=-1) + 1
    if calm:
        summary[[_CALM_COUNT, _CALM_SUM]] = 0
    _add(summary[_CALM_SUM], (summary[_CALM_COUNT] + is_seen[calm:].cumsum(axis=0)) * values[calm:])
    summary[_CALM_COUNT] += is_seen[calm:].sum(axis=0)
    summary[_LEAST] = np.fmin(summary[_LEAST], np.fmin.reduce(values))
    summary[_MOST] = np.fmax(summary[_MOST], np.fmax.reduce(values))
    last = np.take_along_axis(values[::-1], is_seen[::-1].argmax(axis=0)[None], 0)[0]
    np.copyto(summary[_LAST], last, where=~np.isnan(last))
    worst = values[scores.argmax(axis=0), np.arange(scores.shape[1])]
    np.copyto(
        summary[_WORST],
        worst,
        where=~(worst[:, -1:] <= summary[_WORST, :, -1:]) & (np.arange(v.SHOWN) < v.VIEWS)[:, None],
    )


def _add(total: Floats, values: Floats) -> None:
    total[:] = np.concatenate([total[None], np.nan_to_num(values)]).cumsum(axis=0)[-1]


def _means(summary: Floats) -> Floats:
    means: Floats = summary[_SUM, :, :-1] / np.maximum(summary[_COUNT, :, :-1], 1)
    return means


def _model_of(summary: Floats, models: Sequence[v.MonitorModel]) -> v.MonitorModel:
    """That of the last mode in which the alarm was judged."""
    return models[int(np.nan_to_num(summary[_LAST, v.FOLLOWED, -1]))]


def signature(summary: Floats, models: Sequence[v.MonitorModel]) -> Floats:
    """How far each channel's level and noise lay from what the others said of them, as a unit vector."""
    model, means, whitened = _model_of(summary, models), _means(summary), {}
    for view in (v.LEVEL, v.SHIFT, v.NOISE):
        values, vectors = np.linalg.eigh(model.precisions[view])
        whitened[view] = vectors @ (np.sqrt(np.maximum(values, 0)) * (means[view] @ vectors))
        whitened[view] /= np.sqrt(model.table[v.LIMITS + view] / model.table[v.LIMITS + view].min())
    whole: Floats = np.concatenate([(whitened[v.LEVEL] + whitened[v.SHIFT]) / 2, whitened[v.NOISE]])
    return whole / float(np.linalg.norm(whole) or 1.0)


def _culprits(values: Floats, view: int, model: v.MonitorModel, share: float) -> Ints:
    """Those without which the view's score is at most that share of its limit."""
    limits = model.table[v.LIMITS + view]
    return culprits(values, model.precisions[view], limits, tuple(model.joint_limits[view]), share * model.limit)


def _rang(summary: Floats, view: int, model: v.MonitorModel) -> Ints:
    worst, mean = summary[_WORST, view, :-1], _means(summary)[view]
    return np.union1d(_culprits(worst, view, model, _NEARLY), _culprits(mean, view, model, _NEARLY))


def absorbed(summary: Floats, models: Sequence[v.MonitorModel]) -> Ints:
    """The channels that rang, and would still lie most of the way out if their levels had not followed them."""
    model = _model_of(summary, models)
    view = v.LEVEL if summary[_MOST, v.LEVEL, -1] > _NEARLY else v.SHIFT
    count = summary[_CALM_COUNT, :, :-1]
    at_end = summary[_CALM_SUM, :, :-1] / np.maximum(count * (count + 1) / 2, 1)
    last, mean = (each[view] + each[v.FOLLOWED + view] for each in (at_end, _means(summary)))
    away = np.intersect1d(_culprits(last, view, model, _LEAST_AWAY), _rang(summary, view, model))
    last, mean = last @ model.precisions[view], mean @ model.precisions[view]  # less what the channels do together
    return np.compress(last[away] * mean[away] > _STILL_AWAY * mean[away] ** 2, away)


def excuse(summary: Floats, models: Sequence[v.MonitorModel], excused: Floats) -> None:
    """Widen `excused`, which is the least of each view and then the most, to cover the channels that rang."""
    model = _model_of(summary, models)
    for view in range(v.VIEWS):
        rang = _rang(summary, view, model)
        least, most = (1 + _LEEWAY) * summary[[_LEAST, _MOST], view][:, rang]
        if view in (v.SHIFT, v.CHANGE):  # what moves one way as it comes moves the other way as it goes
            least, most = np.fmin(least, -most), np.fmax(most, -least)
        excused[view, rang] = np.fmin(excused[view, rang], least)
        excused[v.VIEWS + view, rang] = np.fmax(excused[v.VIEWS + view, rang], most)
