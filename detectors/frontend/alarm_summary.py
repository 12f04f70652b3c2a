"""A summary of an alarm's frames, of fixed size: what it looked like, how it ended, and what would excuse it."""

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.frontend import views as v

ROWS = 7
_COUNT, _SUM, _LEAST, _MOST, _FIRST, _LAST, _WORST = range(ROWS)
"""A summary is (these, views, channels + 1). The last column is the view's distance."""
_EXCUSED_TO = 0.5
"""Channels are excused until a view's distance is this part of its limit, since the next time will differ a little."""
_LEEWAY = 0.25
"""The same condition may be this much larger the next time."""


def empty(channels: int) -> Floats:
    summary = np.full((ROWS, len(v.GAUSSIAN_VIEWS), channels + 1), np.nan)
    summary[[_COUNT, _SUM]] = 0
    return summary


def extend(summary: Floats, views: Floats, distances: Floats) -> None:
    """By (frames, views, channels) and (frames, views). Sums run in order, so that no bit depends on the blocks."""
    if not len(views):
        return
    values = np.concatenate([views, distances[..., None]], axis=2)
    is_seen = ~np.isnan(values)
    summary[_COUNT] += is_seen.sum(axis=0)
    summary[_SUM] = np.concatenate([summary[[_SUM]], np.nan_to_num(values)]).cumsum(axis=0)[-1]
    summary[_LEAST] = np.fmin(summary[_LEAST], np.fmin.reduce(values))
    summary[_MOST] = np.fmax(summary[_MOST], np.fmax.reduce(values))
    first, last = (np.take_along_axis(values[::way], is_seen[::way].argmax(axis=0)[None], 0)[0] for way in (1, -1))
    np.copyto(summary[_FIRST], first, where=np.isnan(summary[_FIRST]))
    np.copyto(summary[_LAST], last, where=~np.isnan(last))
    worst = values[distances.argmax(axis=0), np.arange(distances.shape[1])]
    np.copyto(summary[_WORST], worst, where=~(worst[:, -1:] <= summary[_WORST, :, -1:]))


def _means(summary: Floats) -> Floats:
    means: Floats = summary[_SUM, :, :-1] / np.maximum(summary[_COUNT, :, :-1], 1)
    return means


def signature(summary: Floats, precisions: Floats) -> Floats:
    """How far each channel's level and noise lay from what the others said of them, as a unit vector."""
    means, parts = _means(summary), []
    means[v.SHIFT] = np.nan_to_num(means[v.LEVEL] - _slow_level_before(summary))
    for view in (v.LEVEL, v.SHIFT, v.NOISE):
        values, vectors = np.linalg.eigh(precisions[view])
        parts.append(vectors @ (np.sqrt(np.maximum(values, 0)) * (means[view] @ vectors)))
    whole = np.concatenate([parts[0] + parts[1], parts[2]])
    return whole / (np.linalg.norm(whole) or 1.0)


def _slow_level_before(summary: Floats) -> Floats:
    level: Floats = summary[_FIRST, v.LEVEL, :-1] - summary[_FIRST, v.SHIFT, :-1]
    return level


def absorbed(summary: Floats, precisions: Floats) -> Ints:
    """The channels by which the last frame would be abnormal, if the slow level had stood still."""
    return v.culprits(summary[_LAST, v.LEVEL, :-1] - _slow_level_before(summary), precisions[v.SHIFT])


def excuse(summary: Floats, precisions: Floats, excused: Floats) -> None:
    """Widen `excused`, which is (least and most, views, channels), to cover the channels that rang."""
    for view, mean in enumerate(_means(summary)):
        least, most, worst = summary[[_LEAST, _MOST, _WORST], view, :-1]
        rang = np.union1d(*(v.culprits(each, precisions[view] / _EXCUSED_TO) for each in (worst, mean)))
        if view == v.CHANGE:  # what jolts one way as it comes jolts the other way as it goes
            least, most = np.fmin(least, -most), np.fmax(most, -least)
        excused[0, view, rang] = np.fmin(excused[0, view, rang], np.fmin(least[rang], 0) * (1 + _LEEWAY))
        excused[1, view, rang] = np.fmax(excused[1, view, rang], np.fmax(most[rang], 0) * (1 + _LEEWAY))
