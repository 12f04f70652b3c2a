"""The monitor: how far each frame lies from a machine's healthy behaviour, and which channels are to blame."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from beltwise.detectors.arrays import Floats
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.frontend import alarm_summary
from beltwise.detectors.frontend import views as v
from beltwise.detectors.frontend.step import Step, column_of
from beltwise.detectors.settings import Settings

FEATURES = (*v.GAUSSIAN_VIEWS, "range", "limit")
"""Each is 0 for the most ordinary frame, and 1 where it alone makes a frame abnormal."""
BLAME_COLUMNS = tuple(f"{what} {at + 1}" for at in range(v.MOST_BLAMED) for what in ("blamed", "actual", "expected"))
"""For each place: the index of a channel or -1, its reading, and what was expected of it."""
ALIKE = 0.8
"""The least dot product of the signatures of two alarms of one kind."""
_JUDGED = len(FEATURES) + len(BLAME_COLUMNS)
_FRAMES_AT_ONCE = 1024
"""Their views stay in the processor's cache."""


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
    """Training writes it. `start`, `spread`, `step` and `change_spread` are in deviations."""

    centre: float
    """The mean reading."""
    deviation: PositiveFloat
    """Their standard deviation."""
    start: tuple[float, float] | None
    """The slow level begins at the first readings, but within these bounds."""
    spread: PositiveFloat
    """Of the readings around the slow level. It takes no more of one reading."""
    step: PositiveFloat
    """A shift of this size slows that level down."""
    lags: tuple[float, float]
    """The weights by which the last two changes predict the next."""
    change_spread: PositiveFloat
    """Of that prediction's error."""
    held_frames: NonNegativeInt
    """A slow channel's reading stands in for so many blank ones."""
    range: tuple[float, float] | None
    """The lowest and the highest reading."""
    margin: PositiveFloat
    """A reading so far outside the range is abnormal."""


class Healthy(Settings):
    """Training writes it."""

    channels: dict[str, HealthyChannel]
    precisions: list[list[list[float]]]
    """The inverse covariance of the channels in each view."""
    rates: list[PositiveFloat]
    """Rates of false alarms, rising."""
    scores: list[PositiveFloat]
    """The limit for each of them."""

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        shape = len(v.GAUSSIAN_VIEWS), len(self.channels), len(self.channels)
        if np.shape(self.precisions) != shape or not 0 < len(self.rates) == len(self.scores):
            raise ValueError("its parts do not fit together; remove it, and train anew")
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
        """A score that was recorded under these settings would be abnormal at another rate if it is above this."""
        assert self.healthy
        return (self.healthy.limit_at(rate) / self.healthy.limit_at(self.false_alarm_rate)) ** 2


def channel_table(channels: Sequence[HealthyChannel]) -> Floats:
    """As the kernels read it, without plain limits."""
    table = np.full((len(channels), v.CHANNEL_FIELDS), np.nan)
    for row, each in zip(table, channels, strict=True):
        row[[v.CENTRE, v.DEVIATION, v.SPREAD, v.STEP]] = each.centre, each.deviation, each.spread, each.step
        row[[v.LEAST_START, v.MOST_START]] = each.start or (-np.inf, np.inf)
        row[[v.LAG_1, v.LAG_2, v.CHANGE_SPREAD]] = *each.lags, each.change_spread
        row[[v.HELD_FRAMES, v.MARGIN]] = each.held_frames, each.margin
        row[[v.LOWEST, v.HIGHEST]] = each.range or np.nan
    return table


class MonitorStep(Step):
    """The state is flat: the last features and blame, what was taught, and a row for each channel."""

    state_name = "monitor"
    filled_in_by_training = ("channels", "healthy")
    free_on_line = ("false_alarm_rate", "limits")

    def __init__(self, settings: Monitoring, inputs: Sequence[str]) -> None:
        super().__init__(settings, inputs)
        if (healthy := settings.healthy) is None:
            raise InputError("front_end.monitor: the model was trained without it; train anew with this config")
        self.channels = list(healthy.channels)
        views = (f"{view}({name})" for view in v.GAUSSIAN_VIEWS for name in self.channels)
        self.outputs = (*FEATURES, *BLAME_COLUMNS, *views)
        self._columns = np.array([column_of(name, inputs, "monitor.channels") for name in self.channels], np.int64)
        self._table = channel_table(list(healthy.channels.values()))
        for name, limits in settings.limits.items():
            if name not in self.channels:
                raise InputError(
                    f"front_end.monitor.limits: {name!r} is not watched; {suggestion(name, self.channels)}"
                )
            self._table[self.channels.index(name), [v.LOW, v.HIGH]] = np.array([limits.low, limits.high], float)
        self._precisions = np.array(healthy.precisions) / healthy.limit_at(settings.false_alarm_rate)

    def features_from(self, features: Sequence[str]) -> list[str]:
        return list(FEATURES)

    def start(self) -> Floats:
        excused = np.zeros(2 * len(v.GAUSSIAN_VIEWS) * len(self.channels))
        return np.concatenate([np.zeros(_JUDGED), excused, v.first_state(len(self.channels)).ravel()])

    def _parts(self, state: Floats) -> tuple[Floats, Floats, Floats]:
        width, end = len(self.channels), _JUDGED + 2 * len(v.GAUSSIAN_VIEWS) * len(self.channels)
        return state[:_JUDGED], state[_JUDGED:end].reshape(2, -1, width), state[end:].reshape(width, -1)

    def apply(self, x: Floats, state: Floats) -> tuple[Floats, Floats]:
        latest, excused, by_channel = self._parts(state)
        outputs = np.empty((len(x), len(self.outputs)))
        for start in range(0, len(x), _FRAMES_AT_ONCE):
            rows = slice(start, start + _FRAMES_AT_ONCE)
            readings = x[rows].take(self._columns, axis=1)
            views = v.views_of(readings, self._table, by_channel)
            outputs[rows, _JUDGED:] = views[:, : v.OFFSET].reshape(len(views), -1)
            judged = np.empty((len(views), _JUDGED))
            v.judge(readings, views, self._table, self._precisions, excused, latest, judged)
            outputs[rows, :_JUDGED] = judged
        return outputs, state

    def limit_for(self, rate: float) -> float:
        return float(self.settings.limit_for(rate))

    def summarise(self, frames: Floats, summary: Floats | None = None) -> Floats:
        """The `summary` of an alarm's earlier frames, with these of the step's output added. Its length is fixed."""
        whole = alarm_summary.empty(len(self.channels)) if summary is None else self._shaped(summary).copy()
        views = frames[:, _JUDGED : len(self.outputs)].reshape(len(frames), len(v.GAUSSIAN_VIEWS), len(self.channels))
        alarm_summary.extend(whole, views, frames[:, : len(v.GAUSSIAN_VIEWS)])
        return whole.ravel()

    def signature(self, summary: Floats) -> Floats:
        """A unit vector. Two alarms are of one kind if the dot product of theirs is at least `ALIKE`."""
        return alarm_summary.signature(self._shaped(summary), self._precisions)

    def absorbed(self, summary: Floats) -> list[str]:
        """The channels that have not come back at the end of an alarm: the slow level has followed them."""
        return [self.channels[at] for at in alarm_summary.absorbed(self._shaped(summary), self._precisions)]

    def teach(self, state: Floats, summary: Floats) -> None:
        """For this source, the channels that rang may go as far again, in the same direction."""
        alarm_summary.excuse(self._shaped(summary), self._precisions, self._parts(state)[1])

    def forget(self, state: Floats) -> None:
        """Undo all teaching."""
        self._parts(state)[1][:] = 0

    def _shaped(self, summary: Floats) -> Floats:
        shape = alarm_summary.ROWS, len(v.GAUSSIAN_VIEWS), len(self.channels) + 1
        if summary.size != np.prod(shape):
            raise InputError("the alarm was raised by a monitor of other channels")
        return summary.reshape(shape)
