"""Features of windows of raw samples. Every sum runs along one window, so none depends on its neighbours."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from beltwise.configs.feed import Window
from beltwise.detectors.arrays import Floats

_NUMBERS_AT_ONCE = 1 << 17
_LEAST_PRESENT = 0.75


def window_names(window: Window, channels: Sequence[str]) -> list[str]:
    features = [*window.features, *(f"band {low:g}-{high:g}" for low, high in window.bands)]
    return [f"{feature}({channel})" for feature in features for channel in channels]


def window_features(window: Window, samples: Floats) -> Floats:
    """(windows, features) for the windows that start at samples 0, step, 2 step and so on."""
    if len(samples) < window.length:
        return np.empty((0, (len(window.features) + len(window.bands)) * samples.shape[1]))
    views = sliding_window_view(samples, window.length, axis=0)[:: window.step]
    step = max(1, _NUMBERS_AT_ONCE // views[0].size)
    return np.concatenate([_describe(window, views[at : at + step].copy()) for at in range(0, len(views), step)])


def _log_power(power: Floats) -> Floats:
    """A window that is perfectly flat has no level to speak of."""
    return np.log(np.where(power > 0, power, np.nan))


def _describe(window: Window, samples: Floats) -> Floats:
    """`samples` is (windows, channels, length). A few missing ones take the window's mean."""
    infinite, missing = np.isinf(samples).any(axis=-1), np.isnan(samples)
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
    }
    columns = [features[name]() for name in window.features]
    if window.bands:
        taper = np.hanning(window.length + 2)[1:-1]
        spectrum = np.fft.rfft(centred * taper)
        power = (spectrum.real**2 + spectrum.imag**2) * (2 / (window.length * (taper * taper).sum()))
        frequencies = np.arange(power.shape[-1]) * window.rate / window.length
        columns += [_log_power(power[..., slice(*np.searchsorted(frequencies, band))].sum(-1)) for band in window.bands]
    return np.concatenate([np.where(infinite, np.inf, column) for column in columns], axis=1)
