"""The front end against plain references."""

import numpy as np
import pytest
from scipy import signal, stats

from beltwise import InputError
from beltwise.detectors.frontend.preprocessor import Preprocessor
from beltwise.detectors.frontend.settings import FrontEnd
from beltwise.stream.log import Block

NAN = np.nan


def through(columns, **settings):
    front = Preprocessor(FrontEnd(**settings), list(columns))
    block = Block(np.column_stack(list(columns.values())).astype(float), seq=0)
    made, reports = front.apply(block, front.start())
    return dict(zip(front.outputs, made.x.T, strict=True)), reports


def band(samples, low, high):
    frequencies, density = signal.periodogram(samples, 50, np.hanning(len(samples) + 2)[1:-1])
    return np.log(density[(frequencies >= low) & (frequencies < high)].sum() * frequencies[1])


WINDOW_FEATURES = {
    "mean": np.mean,
    "deviation": np.std,
    "spread": lambda w: np.log(np.std(w)),
    "energy": lambda w: np.log(np.mean(w**2)),
    "slope": lambda w: stats.linregress(np.arange(len(w)) / 50, w).slope,
    "min": min,
    "max": max,
    "difference": lambda w: w[-1] - w[0],
    "roughness": lambda w: np.log(np.mean((w[1:] - w[:-1]) ** 2)),
    "band 2-10": lambda w: band(w, 2, 10),
    "band 10-24": lambda w: band(w, 10, 24),
}


@pytest.mark.parametrize("name", WINDOW_FEATURES)
def test_window_features_equal_their_definitions(name):
    a, b = np.random.default_rng(0).normal(3, 2, (2, 100))
    window = {"length": 20, "step": 7, "rate": 50, "features": list(WINDOW_FEATURES)[:9], "bands": [(2, 10), (10, 24)]}
    made, _ = through({"a": a, "b": b}, window=window)
    assert made[f"{name}(b)"] == pytest.approx([WINDOW_FEATURES[name](b[at : at + 20]) for at in range(0, 81, 7)])


def test_a_window_survives_few_missing_samples_and_shows_infinite_ones():
    a = [1, 2, NAN, 3, 1, NAN, NAN, 3, 1, np.inf, 2, 3, 0.1, 0.1, 0.1, 0.1]
    made, _ = through({"a": a}, window={"length": 4, "step": 4})
    np.testing.assert_allclose(made["mean(a)"], [2, NAN, np.inf, 0.1])
    assert np.isnan(made["spread(a)"][3])


@pytest.mark.parametrize(
    ("references", "expected"),
    [([(1, 3)], [2, 4, 8]), ([(1, 0), (3, 4)], [-2, 2, 10]), ([(4, 7), (1, 1), (3, 3)], [0, 2, 15])],
)
def test_references_correct_offset_gain_and_bend(references, expected):
    assert through({"a": [0, 2, 6]}, channels={"a": {"references": references}})[0]["a"] == pytest.approx(expected)


def test_faulty_channels_are_reported_once_and_go_missing():
    columns = {"stuck": [1, 2, 2, 2, 2, 3], "full": [1, 9, 10, 11, 12, 2], "mute": [1, NAN, NAN, NAN, 2, 3]}
    made, reports = through(columns, stuck_frames=2, silent_frames=3, channels={"full": {"saturates": (0, 10)}})
    np.testing.assert_array_equal(made["stuck"], [1, 2, 2, NAN, NAN, 3])
    np.testing.assert_array_equal(made["full"], [1, 9, NAN, NAN, NAN, 2])
    assert reports == [
        *[("stuck", "stuck"), ("mute", "silent"), ("full", "saturated")],
        *[("mute", "healthy"), ("stuck", "healthy"), ("full", "healthy")],
    ]


def test_the_baseline_follows_only_the_empty_belt():
    rng = np.random.default_rng(0)
    presence = np.append(0, rng.random(200) < 0.4)
    a = np.linspace(10, 20, 201) + 100 * presence + rng.normal(size=201)
    seen, expected = [], []
    for reading, present in zip(a, presence, strict=True):
        if not present:
            seen.append(reading)
            level = np.mean(seen) if len(seen) <= 8 else level + (reading - level) / 8  # noqa: F821
        expected.append(reading - level)
    made, _ = through({"a": a, "p": presence}, baseline={"channels": ["a"], "frames": 8, "presence": "p"})
    assert made["a"] == pytest.approx(expected)


def test_derived_features_build_on_each_other():
    derived = {"density": "weight / 'the size' ** 3", "level": "-log(density) + sqrt(abs(2 * 8))"}
    made, _ = through({"weight": [16, 2], "the size": [2, 1]}, derived=derived)
    assert made["level"] == pytest.approx([4 - np.log(2)] * 2)


@pytest.mark.parametrize(
    ("formula", "said"),
    [
        ("wieght", "did you mean 'weight'"),
        ("weight.real", "not allowed"),
        ("exp(weight)", "not allowed"),
        ("1 +", "not a"),
    ],
)
def test_bad_formulas_name_their_place(formula, said):
    with pytest.raises(InputError, match=f"front_end.derived.new: .*{said}"):
        through({"weight": [1]}, derived={"new": formula})
