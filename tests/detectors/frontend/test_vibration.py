"""Kurtosis, crest factor and envelope bands, against scipy."""

import numpy as np
import pytest
from scipy import signal, stats

from beltwise import InputError
from beltwise.detectors.frontend.windows import Window, WindowStep

RATE = 1000
BANDS = [(20, 40), (50, 130)]


def described(x, cuts=(), **settings):
    window = Window(**{"rate": RATE, "features": ["kurtosis", "crest"], "envelope_bands": BANDS} | settings)
    step = WindowStep(window, list("abc")[: x.shape[1]])
    state, parts = step.start(), []
    for block in np.split(x, cuts):
        made, state = step.apply(block, state)
        parts.append(made)
    return dict(zip(step.outputs, np.concatenate(parts).T, strict=True))


def envelope_power(samples, carrier, band):
    frequencies = np.arange(len(samples) // 2 + 1) * RATE / len(samples)
    spectrum = np.fft.rfft(samples - samples.mean()) * ((carrier[0] <= frequencies) & (frequencies < carrier[1]))
    envelope = abs(signal.hilbert(np.fft.irfft(spectrum, len(samples))))
    _, density = signal.periodogram(envelope, RATE, signal.windows.hann(len(samples) + 2)[1:-1])
    return np.log(
        density[(band[0] <= frequencies) & (frequencies < band[1])].sum() * frequencies[1] / envelope.mean() ** 2
    )


@pytest.mark.parametrize("length", [200, 211])
@pytest.mark.parametrize("carrier", [None, (200, 400), (0, 9999)])
def test_they_equal_scipys(length, carrier):
    x = 7 + np.random.default_rng(0).standard_t(4, (600, 2))
    made = described(x, length=length, step=90, carrier=carrier)
    windows = np.array([x[at : at + length, 1] for at in range(0, 601 - length, 90)])
    assert made["kurtosis(b)"] == pytest.approx(stats.kurtosis(windows, axis=1, fisher=False), rel=1e-10)
    assert made["crest(b)"] == pytest.approx(abs(stats.zscore(windows, axis=1)).max(axis=1), rel=1e-10)
    for low, high in BANDS:
        expected = [envelope_power(each, carrier or (125, 500), (low, high)) for each in windows]
        assert made[f"envelope {low}-{high}(b)"] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("level", [1e-90, 1, 1e90])
def test_a_modulated_tone_gives_half_its_squared_depth_at_any_level(level):
    t = np.arange(1000) / RATE
    x = (1 + 0.4 * np.cos(2 * np.pi * 30 * t)) * np.sin(2 * np.pi * 300 * t) + 50 * np.sin(2 * np.pi * 25 * t)
    made = described(level * x[:, None], length=1000)
    assert np.exp(made["envelope 20-40(a)"]) == pytest.approx(0.4**2 / 2, rel=1e-4)
    assert made["envelope 50-130(a)"] < -20
    assert made["kurtosis(a)"] == pytest.approx(1.5, abs=0.01)


@pytest.mark.parametrize("length", [64, 250, 251])
@pytest.mark.parametrize("channels", [1, 3])
def test_blocks_change_no_bit(length, channels):
    rng = np.random.default_rng(0)
    x = rng.standard_t(3, (3000, channels))
    x[rng.random(x.shape) < 0.002] = np.nan
    settings = {"length": length, "step": 3, "bands": [(100, 300)]}
    whole = described(x, **settings)
    for cuts in (np.arange(1, 3000, 3), np.sort(rng.integers(3000, size=100))):
        for name, column in described(x, cuts, **settings).items():
            assert column.tobytes() == whole[name].tobytes()


def test_a_dropout_is_no_impact():
    x = np.sin(2 * np.pi * 0.3 * np.arange(1000))[:, None]
    x[np.arange(1000) % 100 < 20] = np.nan
    made = described(x, length=1000)
    assert made["kurtosis(a)"] == pytest.approx(stats.kurtosis(x, fisher=False, nan_policy="omit"))
    assert made["crest(a)"] == pytest.approx(np.nanmax(abs(stats.zscore(x, nan_policy="omit"))))
    assert np.exp(made["envelope 20-40(a)"]) < 1e-3


def test_a_flat_or_empty_window_is_missing_and_an_infinite_one_is_shown():
    x = np.repeat([0.1, np.nan, np.inf], 100)[:, None]
    for column in described(x, length=100, step=100).values():
        np.testing.assert_array_equal(column, [np.nan, np.nan, np.inf])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"envelope_bands": [(21, 29)]}, "holds no frequency"),
        ({"envelope_bands": BANDS, "carrier": (600, 900)}, "holds no frequency"),
        ({"envelope_bands": BANDS, "carrier": (400, 200)}, "holds no frequency"),
        ({"envelope_bands": [(200, 400)], "carrier": (20, 40)}, "a carrier 20 wide holds nothing"),
        ({"carrier": (200, 400)}, "serves only envelope_bands"),
    ],
)
def test_bands_that_can_hold_nothing_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        Window(length=100, rate=RATE, **settings)
