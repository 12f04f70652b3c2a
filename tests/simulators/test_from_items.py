import numpy as np
import pytest

from beltwise.detectors.errors import InputError
from beltwise.simulators import scenario_from_items


def test_the_line_resembles_the_table(scenario_of, run):
    rng = np.random.default_rng(0)
    labels = rng.choice([3, 7], 8000, p=[0.75, 0.25])
    X = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 8000) + 2 * (labels == 7)[:, None]
    X[rng.random(8000) < 0.3, 1] = np.nan
    unit, offset = np.array([1e-6, 10]), np.array([0, 1e12])
    scenario = scenario_of(scenario_from_items(["größe", 'a.b "c"'], X * unit + offset, labels))
    assert scenario.features == ("größe", 'a.b "c"')
    assert scenario.priors == pytest.approx({"3": 0.75, "7": 0.25}, abs=0.02)

    line = run(scenario, 8000)
    rows = (line.frames[line.item >= 0, :2] - offset) / unit
    np.testing.assert_allclose(np.isnan(rows).mean(axis=0), [0, 0.3], atol=0.02)
    whole = rows[(line.truth == 1) & ~np.isnan(rows[:, 1])]
    np.testing.assert_allclose(whole.mean(axis=0), [2, 2], atol=0.12)
    np.testing.assert_allclose(np.cov(whole.T), [[1, 0.8], [0.8, 1]], atol=0.15)


def test_constant_and_empty_columns_tell_nothing(scenario_of, run):
    X = np.tile([0.1, 0, np.nan, 1e9], (30, 1))
    line = run(scenario_of(scenario_from_items(list("abcd"), X, ["x"] * 27 + ["y"] * 3)), 50)
    np.testing.assert_allclose(line.posterior, [[0.9, 0.1]] * 50)


def test_tiny_classes_and_twin_columns_work(scenario_of, run):
    X = np.random.default_rng(0).normal(size=(6, 10))
    X[:, 1], X[0, 2], X[5, 3] = X[:, 0], np.inf, np.nan
    line = run(scenario_of(scenario_from_items(list("abcdefghij"), X, list("xxxyyz"))), 50)
    assert np.isfinite(line.posterior).all()


@pytest.mark.parametrize(
    ("features", "X", "labels", "message"),
    [
        (["u"], np.empty((0, 1)), [], "at least one row"),
        (["u"], [[1], [2]], ["a"], "a label for each row"),
        (["presence"], [[1], [2]], ["a", "b"], "'presence' is taken"),
    ],
)
def test_a_bad_table(features, X, labels, message):
    with pytest.raises(InputError, match=message):
        scenario_from_items(features, X, labels)
