"""Features of windows of raw samples. Every sum runs along one window, so none depends on its neighbours."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.frontend.step import Step
from beltwise.detectors.settings import Settings

WindowFeature = Literal[
    "mean", "deviation", "spread", "energy", "slope", "min", "max", "difference", "roughness", "kurtosis", "crest"
]
Band = tuple[NonNegativeFloat, PositiveFloat]

_NUMBERS_AT_ONCE = 1 << 17
"""Overlapping windows are copied in parts of a megabyte, which stay in the processor's cache."""
_LEAST_PRESENT = 0.75
"""A window with a smaller part of its samples is missing."""
_CARRIER_FROM = 1 / 8
"""Of the rate. Lower down, the shaft's harmonics usually drown the ringing of impacts."""


class Window(Settings):
    """Framing of raw samples: every `step` of them gives one frame, which describes the last `length`."""

    length: Annotated[int, Field(ge=2, le=65_536)]
    """Samples in a window."""
    step: PositiveInt = 1
    """Samples between windows."""
    features: list[WindowFeature] = ["mean", "spread"]
    """For each channel. `difference` is the last sample less the first, and `roughness` the mean squared step.
    `spread` is the log of the standard `deviation`, and `energy` and `roughness` are logs too.
    `kurtosis` is 3 for Gaussian noise. `crest` is the largest distance from the mean, in deviations."""
    bands: list[Band] = []
    """[low, high) frequency ranges, whose log power is taken for each channel."""
    envelope_bands: list[Band] = []
    """[low, high) ranges of the rate at which impacts repeat. Each gives the log of the envelope's power there, over
    its squared mean, so the signal's level plays no part."""
    carrier: Band | None = None
    """The [low, high) frequencies whose envelope is taken. By default, all from an eighth of the rate up."""
    rate: PositiveFloat = 1.0
    """Samples per second, which gives the bands and `slope` their unit."""

    def lines(self, band: Band) -> slice:
        """The lines of a window's spectrum that lie in a band."""
        return slice(*np.searchsorted(np.arange(self.length // 2 + 1) * self.rate / self.length, band))

    @property
    def carrier_band(self) -> Band:
        return self.carrier or (_CARRIER_FROM * self.rate, self.rate / 2)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.step > self.length:
            raise ValueError("step is above length, so samples would be passed over; lower it")
        if not (self.features or self.bands or self.envelope_bands):
            raise ValueError("there is nothing to compute; give features or bands")
        if self.carrier and not self.envelope_bands:
            raise ValueError("carrier serves only envelope_bands; give some, or remove it")
        for low, high in [*self.bands, *self.envelope_bands, *([self.carrier] if self.carrier else [])]:
            if (lines := self.lines((low, high))).start >= lines.stop:
                raise ValueError(
                    f"the band [{low:g}, {high:g}] holds no frequency, since a window's are "
                    f"{self.rate / self.length:.3g} apart and end at {self.rate / 2:g}; "
                    "suit the bands and the length to the rate"
                )
        width = min(self.carrier_band[1], self.rate / 2) - self.carrier_band[0]
        for low, high in self.envelope_bands:
            if low >= width:
                raise ValueError(
                    f"the envelope of a carrier {width:g} wide holds nothing in [{low:g}, {high:g}]; give the rate at "
                    "which impacts repeat as an envelope band, and the frequencies at which they ring as the carrier"
                )
        return self


class WindowStep(Step):
    """The state is the samples that the next window needs."""

    state_name = "samples"

    def __init__(self, settings: Window, inputs: Sequence[str]) -> None:
        super().__init__(settings, inputs)
        self.outputs = tuple(self.features_from(inputs))
        self.span = settings.length
        self.stride = settings.step

    def features_from(self, features: Sequence[str]) -> list[str]:
        measures = [*self.settings.features, *(f"band {low:g}-{high:g}" for low, high in self.settings.bands)]
        measures += [f"envelope {low:g}-{high:g}" for low, high in self.settings.envelope_bands]
        return [f"{measure}({channel})" for measure in measures for channel in features]

    def start(self) -> Floats:
        return np.empty((0, len(self.inputs)))

    def interrupt(self, state: Floats) -> Floats:
        """No window may span lost frames."""
        return state[:0]

    def rows_before_output(self, state: Floats) -> int:
        return self.span - 1 - len(state)

    def apply(self, x: Floats, state: Floats) -> tuple[Floats, Floats]:
        samples = np.concatenate([state, x])
        if len(samples) < self.span:
            return np.empty((0, len(self.outputs))), samples
        views = sliding_window_view(samples, self.span, axis=0)[:: self.stride]
        at_once = max(1, _NUMBERS_AT_ONCE // views[0].size)
        with np.errstate(all="ignore"):  # what cannot be computed is missing or infinite, and is handled as such
            parts = [_describe(self.settings, views[at : at + at_once].copy()) for at in range(0, len(views), at_once)]
        return np.concatenate(parts), samples[len(views) * self.stride :].copy()


def _log_power(power: Floats) -> Floats:
    """A window that is perfectly flat has no level to speak of."""
    return np.log(np.where(power > 0, power, np.nan))


def _describe(window: Window, samples: Floats) -> Floats:
    """`samples` is (windows, channels, length). A few missing ones take the window's mean."""
    infinite = np.isinf(samples).any(axis=-1)
    missing = np.isnan(samples)
    present = window.length - missing.sum(axis=-1)
    samples[missing] = 0
    mean = np.where(present >= _LEAST_PRESENT * window.length, samples.sum(axis=-1) / present, np.nan)
    np.copyto(samples, mean[..., None], where=missing | np.isnan(mean)[..., None])
    centred = samples - mean[..., None]
    centred[np.ptp(samples, axis=-1) == 0] = 0  # or the mean's round-off would pass for a signal
    ramp = (np.arange(window.length) - (window.length - 1) / 2) / window.rate
    features: dict[str, Callable[[], Floats]] = {
        "mean": lambda: mean,
        "deviation": lambda: np.sqrt((centred * centred).mean(axis=-1)),
        "spread": lambda: _log_power((centred * centred).mean(axis=-1)) / 2,
        "energy": lambda: _log_power((samples * samples).mean(axis=-1)),
        "slope": lambda: (centred * ramp).sum(axis=-1) / (ramp * ramp).sum(),
        "min": lambda: samples.min(axis=-1),
        "max": lambda: samples.max(axis=-1),
        "difference": lambda: samples[..., -1] - samples[..., 0],
        "roughness": lambda: _log_power((np.diff(samples) ** 2).mean(axis=-1)),
        "kurtosis": lambda: np.square(np.square(_in_deviations(centred, present))).sum(axis=-1) / present,
        "crest": lambda: abs(_in_deviations(centred, present)).max(axis=-1),
    }
    columns = [features[name]() for name in window.features]
    if window.bands:
        columns += _band_powers(window, centred, window.bands)
    if window.envelope_bands:
        columns += _band_powers(window, _modulation(window, centred, missing), window.envelope_bands)
    return np.concatenate([np.where(infinite, np.inf, column) for column in columns], axis=1)


def _in_deviations(centred: Floats, present: Ints) -> Floats:
    scaled: Floats = centred / np.sqrt((centred * centred).sum(axis=-1) / present)[..., None]
    return scaled


def _band_powers(window: Window, centred: Floats, bands: Sequence[Band]) -> list[Floats]:
    """Logs, under a Hann taper."""
    taper = np.hanning(window.length + 2)[1:-1]
    spectrum = np.fft.rfft(centred * taper)
    power = (spectrum.real**2 + spectrum.imag**2) * (2 / (window.length * (taper * taper).sum()))
    return [_log_power(power[..., window.lines(band)].sum(axis=-1)) for band in bands]


def _modulation(window: Window, centred: Floats, missing: Bools) -> Floats:
    """How far the carrier's envelope, the size of its analytic signal, lies from its mean, as a share of that."""
    lines = window.lines(window.carrier_band)
    one_sided = np.zeros(centred.shape, complex)
    one_sided[..., lines] = np.fft.rfft(centred)[..., lines]
    if window.length % 2 == 0:
        one_sided[..., window.length // 2] *= 0.5  # the line at half the rate is its own mirror image
    analytic = np.fft.ifft(one_sided)
    envelope = np.where(missing, 0, np.sqrt(analytic.real**2 + analytic.imag**2))
    mean = envelope.sum(axis=-1) / (~missing).sum(axis=-1)
    return np.where(missing, 0, envelope / mean[..., None] - 1)  # or a dropout would pass for modulation
