"""What a monitor learns of a healthy machine: each channel's ways, each view's Gaussian, and the limits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter

from beltwise.detectors.arrays import Floats
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.feed import Feed
from beltwise.detectors.frontend import views as v
from beltwise.detectors.frontend.monitor import BLAME_COLUMNS, FEATURES, Healthy, HealthyChannel, channel_table
from beltwise.detectors.model import Model
from beltwise.detectors.names import Label
from beltwise.detectors.parts.calibration import Novelty
from beltwise.detectors.training.defining import define

_LEAST_FRAMES, _LEAST_READINGS = 50, 5
_FOLDS = 5
_WILD_SHARE = 0.002
"""Lone readings far from all others are errors if they are no more than this share. Otherwise the channel pulses."""
_WANDERS = 10
"""With fewer independent readings than this, a channel's level in training says little about its level later."""
_STEP, _STEP_DOUBT = 2.5, 1000
"""A shift of so many of its usual sizes is a step, and no drift. With so few frames in training, it takes one more."""
_LEAST_SPREAD = 0.1
"""In deviations. A channel that happened to move smoothly may not always."""
_RIDGES = np.array([0.0003, 0.05, 0.05, 0.05])
"""By view: the share that is added to each variance. The level's is small, so that it sees a tight relation break."""
_WEIGHTS = np.array([10, 1, 0.75, 2])
"""By view: each distance is divided by this times its 99% quantile. The level drifts, so only a gross one counts."""
_SHIFT_DOUBT = 100
"""With so many independent readings, the shift's variance is doubled: a longer run will show larger shifts."""
_LEAST_NOISE_VARIANCE = 0.01
_TAIL_SHARE, _TAIL_DEVIATIONS, _TAIL_ROOM = 0.001, 3.3, 3
"""A Gaussian has that share beyond so many deviations. A channel with more gets the excess variance so many times."""
_RATES = (1e-6, 1e-5, 1e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2)
_SEEN_RATE, _GROWTH_A_DECADE = 0.01, 1.5
"""Even a short recording shows the limit for that rate. For a tenth of the rate it is so many times higher."""
_SHIFT_SEEN = 0.8
"""About this part of a step shows as a shift, since the slow level moves while the recent mean rises."""
UNBOUNDED = 1e100
"""Settings hold no infinity."""
_QUIET = 1e-30
"""Scales the precisions so that no frame is abnormal, and `judge` gives just the distances."""


def monitor_model(feed: Feed, label: Label) -> Model:
    """One Gaussian on the monitor's features, so that the anomaly score is the sum of their squares."""
    width = len(FEATURES)
    model = define({label: {"mean": np.zeros(width), "covariance": np.eye(width)}}, features=FEATURES)
    return replace(model, feed=feed, novelty=Novelty(np.zeros(width + 1), 1.0), profile=None, report=()).identified()


def healthy_behaviour(stretches: Sequence[Floats], names: Sequence[str]) -> tuple[Healthy, Floats, list[str]]:
    """From unbroken stretches of (frames, channels). Returns the held-out scores and lines for the report too."""
    frames = np.concatenate(stretches)
    frames[np.isinf(frames)] = np.nan
    is_read = np.isfinite(frames).sum(axis=0) >= _LEAST_READINGS
    unread = [name for name, read in zip(names, is_read, strict=True) if not read]
    names, frames = [name for name in names if name not in unread], frames[:, is_read]
    if not names:
        raise _too_short()
    notes = [f"The monitor watches {listing(names)}."]
    notes += [f"These have next to no readings, and are not watched: {listing(unread)}."] if unread else []
    notes += filter(None, map(_drop_wild_readings, frames.T, names))
    stretches = np.split(frames, np.cumsum([len(each) for each in stretches])[:-1])

    independent = np.array([_independent_readings(column) for column in frames.T])
    resolution = np.array([_resolution(column) for column in frames.T])
    channels = list(map(_first_guess, frames.T, independent, resolution))
    rounding = (resolution / [each.deviation for each in channels]) ** 2 / 12
    _, views = _views(stretches, channels)
    channels = list(map(_with_dynamics, channels, views.T, independent, rounding))
    readings, views = _views(stretches, channels)

    # The level's Gaussian is that of single readings, and judges their recent mean. Rounding then cannot set it off.
    standard = (readings - [each.centre for each in channels]) / [each.deviation for each in channels]
    views[:, v.LEVEL] = np.where(np.isnan(views[:, v.LEVEL]), np.nan, standard)
    is_judged = np.isfinite(views[:, v.LEVEL]).any(axis=1)
    if is_judged.sum() < _LEAST_FRAMES:
        raise _too_short()
    readings, views = readings[is_judged], views[is_judged]
    room = _room(views, channels, independent, rounding)
    held_out = _held_out_distances(readings, views, channel_table(channels), room)
    # Where all channels are constant the distances are zero, so no scale is below a Gaussian's mean for one.
    scales = np.maximum(np.quantile(held_out, 1 - _SEEN_RATE, axis=0), 1) * _WEIGHTS
    scores = np.linalg.norm(held_out / scales, axis=1)
    healthy = Healthy(
        channels=dict(zip(names, channels, strict=True)),
        precisions=(_precisions(views, room) / scales[:, None, None]).tolist(),
        rates=list(_RATES),
        scores=_limits(scores).tolist(),
    )
    if wandering := [name for name, count in zip(names, independent, strict=True) if count < _WANDERS]:
        notes.append(f"These wander, so they are judged mostly by their changes: {listing(wandering)}.")
    return healthy, scores, notes


def smallest_shifts(healthy: Healthy, rate: float) -> dict[str, float]:
    """For each channel, about the least sudden and lasting shift that rings, in its own units."""
    limit, shifts = healthy.limit_at(rate), {}
    for at, (name, channel) in enumerate(healthy.channels.items()):
        by_level, by_shift = (np.sqrt(limit / healthy.precisions[view][at][at]) for view in (v.LEVEL, v.SHIFT))
        by_shift = by_shift / _SHIFT_SEEN if by_shift < v.LARGEST_SHIFT * channel.spread else np.inf
        by_range = np.ptp(channel.range) / 2 + channel.margin if channel.range else np.inf
        shifts[name] = float(min(by_level * channel.deviation, by_shift * channel.deviation, by_range))
    return shifts


def _too_short() -> InputError:
    return InputError(f"front_end.monitor needs at least {_LEAST_FRAMES} frames with readings in a row; give more")


def _drop_wild_readings(column: Floats, name: str) -> str | None:
    """Makes them missing, and says so. A channel that otherwise rests, as a standby pump does, keeps them."""
    (rows,) = np.nonzero(np.isfinite(column))
    smooth = median_filter(column[rows], 5, mode="mirror")
    width = np.ptp(smooth)
    wild = rows[abs(column[rows] - smooth.min() - width / 2) > 2.5 * width]
    if not width or not 0 < len(wild) <= max(_WILD_SHARE * len(rows), 1):
        return None
    example, column[wild] = column[wild[0]], np.nan
    return f"Left out {len(wild):,} lone readings of {name!r} that lie far from all others, such as {example:g}."


def _independent_readings(column: Floats) -> float:
    """Their number over the integrated autocorrelation time, which is summed up to the first negative lag."""
    readings = column[np.isfinite(column)]
    if not np.ptp(readings):
        return len(readings)
    power = abs(np.fft.rfft((readings - readings.mean()) / np.ptp(readings), 2 * len(readings))) ** 2
    covariances = np.fft.irfft(power)[: len(readings)]
    summed = covariances[np.logical_and.accumulate(covariances > 0)].sum() / covariances[0]
    return float(len(readings) / (2 * summed - 1))


def _resolution(column: Floats) -> float:
    """The least step between two readings. Of a constant, any that a sensor is likely to show."""
    values = np.unique(column[np.isfinite(column)])
    size = abs(values).max()
    return float(max(np.diff(values).min(), 1e-9 * size) if len(values) > 1 else 1e-3 * (size or 1))


def _first_guess(column: Floats, independent: float, resolution: float) -> HealthyChannel:
    """Its slow level follows freely, and its change is not predicted."""
    (rows,) = np.nonzero(np.isfinite(column))
    readings, wait = column[rows], int(np.median(np.diff(rows)))
    # The less a recording has shown of a channel, the further outside its range the channel may go.
    widths = 1 + 1200 / len(column) + (_WANDERS / independent) ** 2
    margin = max(np.ptp(readings), resolution) * widths
    deviation = np.sqrt(readings.var() + resolution**2 / 12)
    furthest = (np.ptp(readings) + margin) / deviation
    return HealthyChannel(
        centre=readings.mean(),
        deviation=deviation,
        start=(-furthest, furthest),
        spread=UNBOUNDED,
        step=UNBOUNDED,
        lags=(0, 0),
        change_spread=1,
        held_frames=3 * wait if wait > 1 else 0,
        range=(readings.min(), readings.max()),
        margin=margin,
    )


def _with_dynamics(channel: HealthyChannel, views: Floats, independent: float, rounding: float) -> HealthyChannel:
    """`views` are (views, frames), by the first guess. The level of a channel that wanders is never held back."""
    changes = views[v.CHANGE]
    lagged = np.column_stack([changes[2:], changes[1:-1], changes[:-2]])
    lagged = lagged[np.isfinite(lagged).all(axis=1)]
    products = lagged.T @ lagged / max(len(lagged), 1)
    ridge = _RIDGES[v.CHANGE] * (products[0, 0] + rounding)
    lags = np.linalg.solve(products[1:, 1:] + ridge * np.eye(2), products[0, 1:])
    errors = lagged[:, 0] - lagged[:, 1:] @ lags if len(lagged) > _LEAST_READINGS else np.ones(1)
    levels = np.nan_to_num(views[v.LEVEL] - views[v.SHIFT])
    levels = levels[len(levels) // _FOLDS :]  # by then the first readings are forgotten
    step = (_STEP + _STEP_DOUBT / len(changes)) * np.sqrt(_mean_square(views[v.SHIFT]) + rounding)
    changed = {
        "start": channel.start if independent < _WANDERS else (float(levels.min()), float(levels.max())),
        "spread": float(np.sqrt(_mean_square(views[v.OFFSET]) + rounding + _LEAST_SPREAD**2)),
        "step": UNBOUNDED if independent < _WANDERS else float(step),
        "lags": tuple(lags.tolist()),
        "change_spread": float(np.sqrt(_mean_square(errors) + rounding)),
    }
    return channel.model_copy(update=changed)


def _mean_square(values: Floats) -> Floats:
    """Along the first axis, of those that are not missing. It is 1 where all are."""
    count = np.isfinite(values).sum(axis=0)
    return np.where(count, np.nansum(values**2, axis=0) / np.maximum(count, 1), 1.0)


def _views(stretches: Sequence[Floats], channels: Sequence[HealthyChannel]) -> tuple[Floats, Floats]:
    """The readings and the views, as the line would have them."""
    table, filled = channel_table(channels), [each.copy() for each in stretches]
    views = [v.views_of(each, table, v.first_state(len(table))) for each in filled]
    return np.concatenate(filled), np.concatenate(views)


def _room(views: Floats, channels: Sequence[HealthyChannel], independent: Floats, rounding: Floats) -> Floats:
    """(views, channels): variance that is added for what the recording has not shown, or shown only seldom."""
    views = views[:, : v.OFFSET]
    variances = _mean_square(views)
    tails = np.quantile(np.nan_to_num(abs(views)), 1 - _TAIL_SHARE, axis=0) / _TAIL_DEVIATIONS
    room: Floats = _TAIL_ROOM * np.maximum(tails**2 - variances, 0)
    room[v.LEVEL] += rounding + (2 * _WANDERS / independent) ** 4
    room[v.SHIFT] += rounding + _LEAST_SPREAD**2 + variances[v.SHIFT] * _SHIFT_DOUBT / independent
    room[v.CHANGE] += rounding / np.square([each.change_spread for each in channels])
    room[v.NOISE] += _LEAST_NOISE_VARIANCE
    return room


def _precisions(views: Floats, room: Floats) -> Floats:
    """Missing values count as zero, which weakens correlations a little and keeps the covariance positive definite."""
    precisions = []
    for view, ridge in enumerate(_RIDGES):
        values = views[:, view]
        scaled = np.nan_to_num(values) / np.sqrt(np.maximum(np.isfinite(values).sum(axis=0), 1))
        covariance = scaled.T @ scaled
        np.fill_diagonal(covariance, (1 + ridge) * _mean_square(values) + room[view])
        precision = np.linalg.inv(covariance)
        precisions.append((precision + precision.T) / 2)
    return np.array(precisions)


def _held_out_distances(readings: Floats, views: Floats, table: Floats, room: Floats) -> Floats:
    """(frames, views): each stretch by the Gaussians of the others."""
    outputs = np.empty((len(views), len(FEATURES) + len(BLAME_COLUMNS)))
    for fold in range(_FOLDS):
        rows = slice(fold * len(views) // _FOLDS, (fold + 1) * len(views) // _FOLDS)
        precisions = _QUIET * _precisions(np.delete(views, rows, axis=0), room)
        v.judge(
            readings[rows],
            views[rows].copy(),
            table,
            precisions,
            np.zeros((2, v.OFFSET, len(table))),
            np.zeros(outputs.shape[1]),
            outputs[rows],
        )
    return outputs[:, : v.OFFSET] / _QUIET


def _limits(scores: Floats) -> Floats:
    """For the `_RATES`. The few highest scores have no say, so that one odd stretch cannot blind the monitor."""
    rates = np.array(_RATES)
    seen = np.maximum(np.quantile(scores, 1 - np.maximum(rates, _SEEN_RATE)), 0.1)
    limits: Floats = seen * _GROWTH_A_DECADE ** np.maximum(np.log10(_SEEN_RATE / rates), 0)
    return limits
