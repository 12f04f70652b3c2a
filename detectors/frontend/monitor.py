"""The monitor: how far each frame lies from a machine's healthy behaviour, and which channels are to blame."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.frontend import alarm_summary, modes
from beltwise.detectors.frontend import views as v
from beltwise.detectors.frontend.step import Step, column_of
from beltwise.detectors.settings import Settings

FEATURES = (*v.GAUSSIAN_VIEWS, "range", "limit")
"""Each is 0 for the most ordinary frame, and 1 where it alone makes a frame abnormal."""
BLAME_COLUMNS = tuple(f"{what} {at + 1}" for at in range(v.MOST_BLAMED) for what in ("blamed", "actual", "expected"))
"""For each place: the index of a channel or -1, its reading, and what was expected of it."""
ALIKE = 0.8
"""The least dot product of the signatures of two alarms of one kind."""
_QUIET = 0.1
"""A score below this is well within the limit: a step is then about half as large as one that rings."""
_MISFIT = "its parts do not fit together; remove it, and train anew"
_SURE_FRAMES = 1000
"""A recording of this length leaves as much doubt about a channel's level as its own variance."""
_LEVEL_PACE = 6
"""The slow level follows over so many times the root of training's frames. A longer recording vouches for more."""
_UNKNOWN_LAGS = 5.0
"""After so many time constants, under 1% is left of what came before a source's first frame."""
_MOST_KEPT = 1 / 3
"""However long training was, a drift may go three times as far as a step before it rings."""


class PlainLimits(Settings):
    """A reading beyond either is abnormal, whatever training saw."""

    low: float | None = None
    """The least that is normal."""
    high: float | None = None
    """The most that is normal."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError("low is above high; swap the two")
        return self


class HealthyChannel(Settings):
    """Training writes it."""

    centre: float
    """The mean reading."""
    deviation: PositiveFloat
    """Their standard deviation."""
    lags: tuple[float, float]
    """The weights by which the last two changes predict the next."""
    change_spread: PositiveFloat
    """Of that prediction's error, in deviations."""
    held_frames: NonNegativeInt
    """A slow channel's reading stands in for so many blank ones."""
    range: tuple[float, float]
    """The lowest and the highest reading."""
    margin: PositiveFloat
    """A reading so far outside the range is abnormal."""
    doubt: NonNegativeFloat
    """How little training has shown of its level. Its limits may grow by up to so many times on the line."""
    hold: Annotated[float, Field(ge=0, le=1)]
    """How firmly its slow level stands before a fault. That of a channel which wanders by itself gives way sooner."""
    limits: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat]
    """For its contribution to the distance in each view."""


class Behaviour(Settings):
    """Training writes it, for all of a recording and for each operating mode."""

    frames: PositiveInt
    """How many it was trained on."""
    channels: dict[str, HealthyChannel]
    precisions: list[list[list[float]]]
    """The inverse covariance of the channels in each view."""
    joint_limits: list[tuple[NonNegativeFloat, PositiveFloat]]
    """For each view: the usual squared Mahalanobis distance per channel, and how far the whole may exceed the usual."""

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if (
            np.shape(self.precisions) != (v.VIEWS, len(self.channels), len(self.channels))
            or len(self.joint_limits) != v.VIEWS
        ):
            raise ValueError(_MISFIT)
        return self


class Switching(Settings):
    """Training writes it."""

    centres: list[list[float]]
    """For each mode, the usual reading of each channel once it has settled."""
    spreads: list[NonNegativeFloat]
    """Of each channel around those, or 0 if it does not tell the modes apart."""
    lags: list[NonNegativeFloat]
    """The time constant, in frames, with which each channel follows a change of mode, or 0."""
    swings: list[list[float]]
    """For each mode, the part of each channel's centre that comes with that lag."""
    leaving_frames: NonNegativeInt
    """For so long a departure from a mode may be the start of a change."""
    settling_frames: NonNegativeInt
    """So long the machine takes to settle in a mode, but for the lags."""

    def transients(self, mode_of: Ints, unknown_lags: float, state: Floats) -> Floats:
        return modes.transients_of(mode_of, np.array(self.lags, float), np.array(self.swings), unknown_lags, state)


class Healthy(Behaviour):
    """Training writes it."""

    modes: list[Behaviour] = []
    switching: Switching | None = None
    rates: list[PositiveFloat]
    """Rates of false alarms, rising."""
    scores: list[PositiveFloat]
    """The factor on all limits for each of them."""

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        own, width = self.switching, len(self.channels)
        rows = [*own.centres, *own.swings, own.spreads, own.lags] if own else []
        if (
            any(len(each) != width for each in (*rows, *(mode.channels for mode in self.modes)))
            or ((len(own.centres), len(own.swings)) if own else (0, 0)) != (len(self.modes),) * 2
            or not 0 < len(self.rates) == len(self.scores)
        ):
            raise ValueError(_MISFIT)
        return self

    def limit_at(self, rate: float) -> float:
        return float(np.interp(np.log(rate), np.log(self.rates), self.scores))


class Monitoring(Settings):
    """Watches a machine's channels together, for an alarm. It is trained on healthy data alone."""

    false_alarm_rate: Annotated[float, Field(ge=1e-6, le=0.2)] = 0.001
    """The share of a healthy machine's frames that may be abnormal. A running line can change it."""
    limits: dict[str, PlainLimits] = {}
    channels: list[str] | None = None
    """The channels that it watches. By default all the features."""
    healthy: Healthy | None = None

    def limit_for(self, rate: float) -> float:
        """A score that was recorded under these settings would be abnormal at another rate from about this on."""
        assert self.healthy
        return (self.healthy.limit_at(rate) / self.healthy.limit_at(self.false_alarm_rate)) ** 2

    def quiet_at(self, rate: float) -> float:
        """The score below which a frame is well within the limit. A keener rate makes no healthy frame less so."""
        assert self.healthy
        return _QUIET / min(self.healthy.limit_at(rate), 1) ** 2


def doubt_after(frames: int) -> float:
    return (_SURE_FRAMES / frames) ** 2


def kernel_model(
    channels: Sequence[HealthyChannel], precisions: Floats, joint_limits: Floats, frames: int
) -> v.MonitorModel:
    """At the default rate, and without plain limits."""
    doubt, level_frames = doubt_after(frames), _LEVEL_PACE * frames**0.5
    rows = []
    for each in channels:
        held_pace = 1 / max(each.hold * v.HOLD_FRAMES, level_frames)
        dynamics = *each.lags, each.change_spread, each.held_frames
        extent = *each.range, each.margin, each.doubt
        rows.append((each.centre, each.deviation, *dynamics, *extent, held_pace, -np.inf, np.inf, *each.limits))
    return v.MonitorModel(
        table=np.array(rows).T.copy(),
        precisions=precisions,
        joint_limits=joint_limits,
        trained_frames=float(frames),
        level_frames=level_frames,
        kept=1 / (1 / _MOST_KEPT + doubt),
        doubt=doubt,
        limit=1.0,
    )


def kernel_models(healthy: Healthy, limit: float) -> list[v.MonitorModel]:
    """The overall one, and each mode's."""
    return [
        kernel_model(
            list(each.channels.values()), np.array(each.precisions), np.array(each.joint_limits), each.frames
        )._replace(limit=limit)
        for each in (healthy, *healthy.modes)
    ]


def first_state(channels: int, models: int = 1) -> Floats:
    """It is flat: that of the modes, and for each model the last scores and blame, and the kernel's rows."""
    own = np.append(np.zeros(v.JUDGED), v.first_state(channels))
    return np.append(np.zeros(modes.STATE_FIELDS), np.tile(own, models))


def states_in(state: Floats, models: int = 1) -> list[tuple[Floats, Floats]]:
    rows = state[modes.STATE_FIELDS :].reshape(models, -1)
    return [(each[v.JUDGED :].reshape(v.STATE_ROWS, -1), each[: v.JUDGED]) for each in rows]


def watched(frames: Floats, models: Sequence[v.MonitorModel], switching: Switching | None, state: Floats) -> Floats:
    """The outputs for (frames, channels). It updates `state`."""
    width, states = frames.shape[1], states_in(state, len(models))
    outputs = np.empty((len(frames), v.JUDGED + v.SHOWN * width + 1))
    v.watch(frames, np.empty((0, width)), models[0][:], *states[0], v.workspace(width), outputs)
    if switching is None or not len(frames):
        return outputs
    mode_of, ages = modes.modes_of(frames, np.array(switching.centres), np.array(switching.spreads), state)
    transients = switching.transients(mode_of, _UNKNOWN_LAGS, states[0][0][v.LAGGING : v.EXCUSED])
    is_unknown = np.isnan(transients)
    frames = np.where(is_unknown, np.nan, frames)
    mode_of[ages < switching.settling_frames] = 0
    in_mode, is_entry = np.zeros_like(outputs), ages == switching.settling_frames
    for start, stop in pairwise([0, *(np.flatnonzero(is_entry[1:] | (np.diff(mode_of) != 0)) + 1), len(frames)]):
        if mode := mode_of[start]:
            own, (by_channel, latest) = in_mode[start:stop], states[mode]
            if is_entry[start]:
                v.pause(by_channel, models[mode].level_frames)
                latest[:] = 0
            rows = slice(start, stop)
            v.watch(frames[rows], transients[rows], models[mode][:], by_channel, latest, v.workspace(width), own)
            own[:, -1] = mode * (ages[start:stop] >= switching.settling_frames + v.RECENT_FRAMES - 1)
    modes.prefer_modes(outputs, in_mode, is_unknown.sum(axis=1) > 0, switching.leaving_frames, models[0].limit, state)
    return outputs


def views_in(outputs: Floats, channels: int) -> Floats:
    """(frames, the views and what stands beside them, channels)."""
    return outputs[:, v.JUDGED : v.JUDGED + v.SHOWN * channels].reshape(len(outputs), v.SHOWN, channels)


class MonitorStep(Step):
    state_name = "monitor"
    filled_in_by_training = ("channels", "healthy")
    free_on_line = ("false_alarm_rate", "limits")

    def __init__(self, settings: Monitoring, inputs: Sequence[str]) -> None:
        super().__init__(settings, inputs)
        if (healthy := settings.healthy) is None:
            raise InputError("front_end.monitor: the model was trained without it; train anew with this config")
        self.channels = list(healthy.channels)
        views = (
            f"{view}({name})"
            for view in (*v.GAUSSIAN_VIEWS, "level followed", "shift followed")
            for name in self.channels
        )
        self.outputs = (*FEATURES, *BLAME_COLUMNS, *views, "mode")
        self._columns = np.array([column_of(name, inputs, "monitor.channels") for name in self.channels], np.int64)
        self._models = kernel_models(healthy, healthy.limit_at(settings.false_alarm_rate))
        self._switching = healthy.switching
        self.quiet_score = settings.quiet_at(settings.false_alarm_rate)
        for name, limits in settings.limits.items():
            if name not in self.channels:
                raise InputError(
                    f"front_end.monitor.limits: {name!r} is not watched; {suggestion(name, self.channels)}"
                )
            for model in self._models:
                model.table[[v.LOW, v.HIGH], self.channels.index(name)] = np.array([limits.low, limits.high], float)

    def features_from(self, features: Sequence[str]) -> list[str]:
        return list(FEATURES)

    def start(self) -> Floats:
        return first_state(len(self.channels), len(self._models))

    def apply(self, x: Floats, state: Floats) -> tuple[Floats, Floats]:
        return watched(x.take(self._columns, axis=1), self._models, self._switching, state), state

    def limit_for(self, rate: float) -> float:
        return float(self.settings.limit_for(rate))

    def scores(self, frames: Floats) -> Floats:
        """Of frames of the step's output. One above 1 is abnormal."""
        scores: Floats = (frames[:, : v.SCORES] ** 2).sum(axis=1)
        return scores

    def summarise(self, frames: Floats, summary: Floats | None = None) -> Floats:
        """The `summary` of an alarm's earlier frames, with these of the step's output added. Its length is fixed."""
        whole = alarm_summary.empty(len(self.channels)) if summary is None else self._shaped(summary).copy()
        views, mode = views_in(frames, len(self.channels)), frames[:, len(self.outputs) - 1]
        alarm_summary.extend(whole, views, frames[:, : v.VIEWS], mode, self.scores(frames) > 1)
        return whole.ravel()

    def signature(self, summary: Floats) -> Floats:
        """A unit vector. Two alarms are of one kind if the dot product of theirs is at least `ALIKE`."""
        return alarm_summary.signature(self._shaped(summary), self._models)

    def absorbed(self, summary: Floats) -> list[str]:
        """The channels that have not come back at the end of an alarm: the slow level has followed them."""
        return [self.channels[at] for at in alarm_summary.absorbed(self._shaped(summary), self._models)]

    def teach(self, state: Floats, summary: Floats) -> None:
        """For this source, the channels that rang may go as far again, in the same direction."""
        for by_channel, _ in states_in(state, len(self._models)):
            alarm_summary.excuse(self._shaped(summary), self._models, by_channel[v.EXCUSED :])

    def forget(self, state: Floats) -> None:
        """Undo all teaching."""
        for by_channel, _ in states_in(state, len(self._models)):
            by_channel[v.EXCUSED :] = 0

    def _shaped(self, summary: Floats) -> Floats:
        shape = alarm_summary.ROWS, v.SHOWN, len(self.channels) + 1
        if summary.size != np.prod(shape):
            raise InputError("the alarm was raised by a monitor of other channels")
        return summary.reshape(shape)
