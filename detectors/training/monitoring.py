"""What a monitor learns of a healthy machine: each channel's ways, each view's Gaussian, and the limits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.feed import Feed
from beltwise.detectors.frontend import views as v
from beltwise.detectors.frontend.monitor import (
    FEATURES,
    Behaviour,
    Healthy,
    HealthyChannel,
    Switching,
    doubt_after,
    first_state,
    kernel_model,
    kernel_models,
    states_in,
    views_in,
    watched,
)
from beltwise.detectors.model import Model
from beltwise.detectors.names import Label
from beltwise.detectors.parts.calibration import Novelty
from beltwise.detectors.training.defining import define
from beltwise.detectors.training.operating_modes import find_modes
from beltwise.detectors.training.view_gaussians import (
    FOLDS,
    RATE,
    ChannelFacts,
    ViewGaussian,
    independent_values,
    mean_square,
    usual_variance,
    view_gaussians,
)

_LEAST_FRAMES, _LEAST_READINGS = 50, 5
_WILD_SHARE = 0.002
"""Lone readings far from all others are errors if they are no more than this share. Otherwise the channel pulses."""
_SURE_READINGS = 20
"""So many independent readings leave as much doubt about a channel's level as its own variance."""
_LAG_RIDGE, _LEAST_CHANGE = 0.05, 0.05
"""Shares of the variances of a channel's changes and shifts. One that happened to move smoothly may not always."""
_MOST_SAMPLED, _CELLS_SAMPLED, _CELLS_AT_ONCE = 20_000, 2_000_000, 100_000
"""The Gaussians are fitted to a sample of the frames, and the recording is run in pieces, which bounds the memory."""
_LEAST_BESIDE_CHANGES = 500
_FINE_STEPS = 5
"""A sensor whose usual step is so many times its resolution seldom repeats a reading by chance."""
_RATES, _GROWTH_A_DECADE = np.array([1e-6, RATE, 0.002, 0.01, 0.03, 0.1, 0.2]), 1.5
"""The limits above the default rate are held-out quantiles. For a tenth of it they are so many times higher."""
_STEP_FRAMES = 40
"""By then a step shows in full."""
UNBOUNDED = 1e100
"""Settings hold no infinity."""
_UNTRAINED: dict[str, Any] = {"lags": (0, 0), "change_spread": 1, "hold": 1, "limits": (UNBOUNDED,) * v.VIEWS}
"""A channel whose change is not predicted, and which has no limits."""


class MonitorFindings(NamedTuple):
    healthy: Healthy
    scores: Floats
    """Of each frame when it was held out. It is abnormal above `healthy.limit_at` a rate."""
    scatter: Floats
    """(overall and modes, views, channels), as a `ViewGaussian` has it."""
    notes: list[str]


class _Fitted(NamedTuple):
    channels: list[HealthyChannel]
    gaussians: list[ViewGaussian]
    facts: ChannelFacts

    def stored(self, names: Sequence[str]) -> Behaviour:
        return Behaviour(
            frames=self.facts.frames,
            channels=dict(zip(names, self.channels, strict=True)),
            precisions=[each.precision.tolist() for each in self.gaussians],
            joint_limits=[each.joint_limit for each in self.gaussians],
        )

    def without(self, fold: int) -> v.MonitorModel:
        precisions = np.array([each.held_out[fold] for each in self.gaussians])
        return kernel_model(
            self.channels, precisions, np.array([each.joint_limit for each in self.gaussians]), self.facts.frames
        )


def monitor_model(feed: Feed, label: Label) -> Model:
    """One Gaussian on the monitor's features, so that the anomaly score is the sum of their squares."""
    width = len(FEATURES)
    model = define({label: {"mean": np.zeros(width), "covariance": np.eye(width)}}, features=FEATURES)
    return replace(model, feed=feed, novelty=Novelty(np.zeros(width + 1), 1.0), profile=None, report=()).identified()


def healthy_behaviour(frames: Floats, starts: Ints, names: Sequence[str]) -> MonitorFindings:
    """From (frames, channels), in unbroken stretches that begin at the rows `starts`."""
    is_read = np.isfinite(frames).sum(axis=0) >= _LEAST_READINGS
    unread = [name for name, read in zip(names, is_read, strict=True) if not read]
    names, frames = [name for name in names if name not in unread], frames.compress(is_read, axis=1)
    if not names:
        raise _too_short()
    frames[np.isinf(frames)] = np.nan
    notes = [f"The monitor watches {listing(names)}."]
    notes += [f"These have next to no readings, and are not watched: {listing(unread)}."] if unread else []
    notes += filter(None, map(_drop_wild_readings, frames.T, names))

    resolution = np.array([_resolution(column) for column in frames.T])
    switching, modes, settled = find_modes(frames, resolution) or (None, np.zeros(len(frames), np.int64), frames)
    most = int(np.clip(_CELLS_SAMPLED // len(names), 10 * len(names), _MOST_SAMPLED))
    rows = _sample(np.arange(len(frames)), most)
    if switching:  # the overall Gaussians judge the changes of mode, so those must not be lost among the other frames
        is_changing = np.convolve(modes == 0, np.ones(2 * v.RECENT_FRAMES))[: len(frames)] > 0
        changing = _sample(np.flatnonzero(is_changing), most)
        rows = np.union1d(changing, _sample(rows, max(len(changing), _LEAST_BESIDE_CHANGES)))
    parts = [_fitted(frames, starts, rows, resolution, None)]
    for mode in range(1, modes.max() + 1):
        (own,) = np.nonzero(modes == mode)
        entries = np.flatnonzero(np.diff(own, prepend=-2) > 1)
        parts.append(_fitted(settled[own], entries, _sample(np.arange(len(own)), most), resolution, parts[0]))

    scores = _held_out_scores(frames, starts, parts, switching)
    overall, *by_mode = (each.stored(names) for each in parts)
    healthy = Healthy(
        **dict(overall), modes=by_mode, switching=switching, rates=_RATES.tolist(), scores=_limits(scores).tolist()
    )
    if switching:
        telling = [name for name, spread in zip(names, switching.spreads, strict=True) if spread]
        notes.append(
            f"It has {len(by_mode)} operating modes, each judged by itself. They are told by {listing(telling)}."
        )
    independent = np.max([each.facts.independent for each in parts], axis=0)
    if wandering := [name for name, own in zip(names, independent, strict=True) if own < _SURE_READINGS / 2]:
        notes.append(f"These wander, so they are judged mostly by their changes: {listing(wandering)}.")
    return MonitorFindings(
        healthy, scores, np.array([[each.scatter for each in part.gaussians] for part in parts]), notes
    )


def _sample(rows: Ints, most: int) -> Ints:
    return np.sort(np.random.RandomState(0).permutation(rows)[:most])  # this generator never changes


def _fitted(frames: Floats, starts: Ints, rows: Ints, resolution: Floats, overall: _Fitted | None) -> _Fitted:
    """On the views at these `rows`. A mode keeps the `overall` deviations, so that all views have the same units."""
    count, width = int(np.isfinite(frames).any(axis=1).sum()), frames.shape[1]
    independent, channels = np.ones(width), []
    for j, column in enumerate(frames.T):
        if overall and np.isfinite(column).sum() < _LEAST_READINGS:
            channels.append(overall.channels[j].model_copy(update=_UNTRAINED | {"doubt": doubt_after(count)}))
            independent[j] = overall.facts.independent[j]
            continue
        independent[j] = _independent_readings(column)
        channel = _first_guess(column, independent[j], resolution[j], count)
        channels.append(channel.model_copy(update={"deviation": overall.channels[j].deviation}) if overall else channel)
    deviations = np.array([each.deviation for each in channels])
    steps = np.nan_to_num((frames[rows] - frames[np.maximum(rows - 1, 0)]) / deviations)
    repeats = np.array(list(map(_repeats, frames.T, resolution)))
    rounding, sizes = (resolution / deviations) ** 2 / 12, np.array([max(map(abs, each.range)) for each in channels])
    noise = steps.T @ steps / (2 * len(rows))
    facts = ChannelFacts(count, independent, rounding, noise, repeats, usual_variance(steps), sizes / deviations)

    def sampled_views(precisions: Floats) -> tuple[Floats, Floats]:
        """With each frame's change and the two before it. No level is held, since there are no limits yet."""
        model = kernel_model(channels, precisions, np.ones((v.VIEWS, 2)), count)._replace(limit=UNBOUNDED)
        views, changes, state = [], [], first_state(width)
        for start, stop, is_start in _pieces(frames, starts):
            if is_start and overall:
                v.pause(states_in(state)[0][0], model.level_frames)
            elif is_start:
                state = first_state(width)
            seen = views_in(watched(frames[start:stop], [model], None, state), width)
            own = rows[slice(*np.searchsorted(rows, [start, stop]))] - start
            views.append(seen[own, : v.VIEWS])
            changes.append(seen[own[own >= 2, None] - np.arange(3), v.CHANGE])
        sample = np.concatenate(views)
        if (is_judged := np.isfinite(sample[:, v.LEVEL]).any(axis=1)).sum() < _LEAST_FRAMES:
            raise _too_short()
        return sample[is_judged], np.concatenate(changes)

    precisions = np.tile(np.eye(width), (v.VIEWS, 1, 1))
    views, changes = sampled_views(precisions)
    floors = facts.rounding + _LEAST_CHANGE * usual_variance(views[:, v.SHIFT])
    channels = list(map(_with_dynamics, channels, changes.T, floors))
    spreads = np.array([each.change_spread for each in channels])
    if np.isnan(frames).any():  # the level of a missing channel goes with the others, as their Gaussian says
        precisions = np.array([each.precision for each in view_gaussians(views, facts, spreads)])
    gaussians = view_gaussians(sampled_views(precisions)[0], facts, spreads)
    limits = np.array([each.limits for each in gaussians]).T.tolist()
    steadiest = np.maximum(independent, gaussians[v.LEVEL].independent)  # by itself, or in its relation to the others
    holds = (1 / (1 + (_SURE_READINGS / steadiest) ** 2)).tolist()
    for j, channel in enumerate(channels):
        channels[j] = channel.model_copy(update={"limits": tuple(limits[j]), "hold": holds[j]})
    return _Fitted(channels, gaussians, facts)


def smallest_shifts(findings: MonitorFindings, rate: float, on_delay: int) -> dict[str, float]:
    """For each channel, in its own units: the least sudden and lasting shift that rings nine times in ten.

    Of a machine with modes, it is the largest of theirs.
    """
    healthy = findings.healthy
    models = kernel_models(healthy, healthy.limit_at(rate))
    delay = on_delay + (healthy.switching.leaving_frames if healthy.switching else 0)
    shifts = [_smallest_shifts(*each, delay) for each in zip(models, findings.scatter, strict=True)]
    return dict(zip(healthy.channels, np.max(shifts[1:] or shifts, axis=0).tolist(), strict=True))


def _smallest_shifts(model: v.MonitorModel, scatter: Floats, delay: int) -> Floats:
    """From each view's response to a step, which must outlast the `delay`. The noise is not linear, and is left out."""
    table, deviation = model.table.copy(), model.table[v.DEVIATION]
    limits = model.limit * table[v.LIMITS :]
    needed = np.sqrt(limits / np.diagonal(model.precisions, axis1=1, axis2=2)) + scatter
    table[v.LIMITS :] = UNBOUNDED
    is_shifted = np.arange(2 * _STEP_FRAMES + delay) >= _STEP_FRAMES
    frames = table[v.CENTRE] + np.outer(is_shifted, deviation)
    outputs = watched(frames, [model._replace(table=table, limit=UNBOUNDED)], None, first_state(len(deviation)))
    responses = abs(views_in(outputs, len(deviation))[is_shifted, : v.NOISE])
    shown = sliding_window_view(responses, delay, axis=0).min(axis=-1).max(axis=0)
    by_range = table[v.HIGHEST] - table[v.LOWEST] + model.limit * table[v.MARGIN]
    shifts: Floats = np.minimum(deviation / (shown / needed[: v.NOISE]).max(axis=0), by_range)
    return shifts


def _too_short() -> InputError:
    return InputError(f"front_end.monitor needs at least {_LEAST_FRAMES} frames with readings in a row; give more")


def _drop_wild_readings(column: Floats, name: str) -> str | None:
    """Makes them missing, and says so. A channel that otherwise rests, as a standby pump does, keeps them."""
    from scipy.ndimage import median_filter

    (rows,) = np.nonzero(np.isfinite(column))
    smooth = median_filter(column[rows], 5, mode="mirror")
    width = np.ptp(smooth)
    wild = rows[abs(column[rows] - smooth.min() - width / 2) > 2.5 * width]
    if not width or not 0 < len(wild) <= max(_WILD_SHARE * len(rows), 1):
        return None
    example, column[wild] = column[wild[0]], np.nan
    return f"Left out {len(wild):,} lone readings of {name!r} that lie far from all others, such as {example:g}."


def _independent_readings(column: Floats) -> float:
    readings = column[np.isfinite(column)]
    return independent_values(readings - readings.mean()) if np.ptp(readings) else len(readings)


def _resolution(column: Floats) -> float:
    """The least step between two readings. Of a constant, any that a sensor is likely to show."""
    values = np.unique(column[np.isfinite(column)])
    size = abs(values).max()
    return float(max(np.diff(values).min(), 1e-9 * size) if len(values) > 1 else 1e-3 * (size or 1))


def _repeats(column: Floats, resolution: float) -> float:
    """The usual frames from one new reading to the next. A coarse sensor repeats itself without being slow."""
    steps = abs(np.diff(column))
    (rows,) = np.nonzero(steps > 0)
    is_fine = len(rows) > _LEAST_READINGS and np.median(steps[rows]) > _FINE_STEPS * resolution
    return float(np.median(np.diff(rows))) if is_fine and np.isfinite(steps).mean() > 0.5 else 1.0


def _first_guess(column: Floats, independent: float, resolution: float, frames: int) -> HealthyChannel:
    (rows,) = np.nonzero(np.isfinite(column))
    readings, wait = column[rows], int(np.median(np.diff(rows)))
    doubt = doubt_after(frames) + (_SURE_READINGS / independent) ** 2
    return HealthyChannel(
        centre=readings.mean(),
        deviation=np.sqrt(readings.var() + resolution**2 / 12),
        held_frames=3 * wait if wait > 1 else 0,
        range=(readings.min(), readings.max()),
        margin=max(np.ptp(readings), resolution) * (1 + doubt),
        doubt=doubt,
        **_UNTRAINED,
    )


def _with_dynamics(channel: HealthyChannel, changes: Floats, floor: float) -> HealthyChannel:
    """`changes` are (a change and the two before it, frames). `floor` is added to the variance of the error."""
    lagged = changes.T[np.isfinite(changes).all(axis=0)]
    products = lagged.T @ lagged / max(len(lagged), 1)
    lags = np.linalg.solve(products[1:, 1:] + _LAG_RIDGE * (products[0, 0] + floor) * np.eye(2), products[0, 1:])
    errors = lagged[:, 0] - lagged[:, 1:] @ lags if len(lagged) > _LEAST_READINGS else np.ones(1)
    spread = float(np.sqrt(mean_square(errors) + floor))
    return channel.model_copy(update={"lags": tuple(lags.tolist()), "change_spread": spread})


def _pieces(frames: Floats, starts: Ints) -> Iterator[tuple[int, int, bool]]:
    """Each one's rows, and whether it begins a stretch. None spans two folds."""
    folds = np.arange(FOLDS + 1) * len(frames) // FOLDS
    cuts = np.unique(np.concatenate([starts, folds, np.arange(0, len(frames), _CELLS_AT_ONCE // frames.shape[1] + 1)]))
    for (start, stop), is_start in zip(pairwise(cuts.tolist()), np.isin(cuts[:-1], starts).tolist(), strict=True):
        yield start, stop, is_start


def _held_out_scores(frames: Floats, starts: Ints, parts: Sequence[_Fitted], switching: Switching | None) -> Floats:
    """As the line would have them, each fold by the Gaussians of the others."""
    models = [[part.without(fold) for part in parts] for fold in range(FOLDS)]
    scores, state = np.empty(len(frames)), first_state(frames.shape[1], len(parts))
    for start, stop, is_start in _pieces(frames, starts):
        state = first_state(frames.shape[1], len(parts)) if is_start else state
        outputs = watched(frames[start:stop], models[(stop - 1) * FOLDS // len(frames)], switching, state)
        scores[start:stop] = np.linalg.norm(outputs[:, : v.SCORES], axis=1)
    return scores


def _limits(scores: Floats) -> Floats:
    """For the `_RATES`. The middle fold bounds them, so that one odd stretch cannot blind the monitor."""
    middle = np.median([np.quantile(fold, 1 - _RATES) for fold in np.array_split(scores, FOLDS)], axis=0)
    seen = np.minimum(np.quantile(scores, 1 - _RATES), _GROWTH_A_DECADE * middle)
    grown = _GROWTH_A_DECADE ** np.log10(RATE / _RATES)
    limits: Floats = np.where(_RATES > RATE, np.clip(seen, grown / 10, grown), grown)
    return limits
