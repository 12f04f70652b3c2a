"""Cost targets are measured against the true posterior, so it must be exact."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from beltwise.detectors.errors import InputError
from beltwise.simulators import load_scenario, population, simulate

EVERY_MECHANISM = """
features = ["u", "v"]
mix = { a = 3, b = 1 }
lost_frames = 0.2
belt = { item_frames = [1, 4], touching = 0.4 }
sensor.u = { noise = 0.8, offset = 2, bend = 0.3, dropout = 0.2 }
sensor.v = { noise = 0.5, gain = 1.5, stuck = 0.2 }
densities.a = [
    { share = 1, mean = [0, 0], covariance = [[1, 0.6], [0.6, 1]] },
    { share = 3, mean = [3, 1], covariance = [[0.5, -0.2], [-0.2, 2]] },
]
densities.b = [{ mean = [1.5, 2], covariance = [[1, 0], [0, 0.4]] }]
densities.c = [{ mean = [2, -1], covariance = [[2, 1], [1, 1]] }]
poses.plain.share = 2
poses.turned = { matrix = [[0.8, -0.6], [0.6, 0.8]], scale = { u = 0.5 }, deformation = { v = 0.7 } }
changes = [
    { at = 20, over = 60, sensor.u = { gain = 2, noise = 1.6 } },
    { at = 50, mix = { a = 1, b = 1, c = 2 } },
]
"""


def brute_force_posterior(scenario, number, frames):
    """From the joint density of all the item's readings, with the scenario's numbers written out again."""
    ramp = min(max((number - 20) / 60, 0), 1)
    gain, noise = np.array([1 + ramp, 1.5]), np.array([0.8 + 0.8 * ramp, 0.5])
    joint = np.array([3.0, 1, 0] if number < 50 else [1.0, 1, 2])
    readings = [(0, np.sinh(0.3 * (u - 2)) / 0.3) for u in frames[:, 0] if not np.isnan(u)]
    readings += [(1, v) for v in frames[:, 1] if v != 0]
    if not readings:
        return joint / joint.sum()
    channel, values = map(np.array, zip(*readings, strict=True))
    read = np.diag(gain)[channel]
    poses = [(2 / 3, np.eye(2), np.zeros((2, 2))), (1 / 3, np.array([[0.4, -0.3], [0.6, 0.8]]), np.diag([0, 0.49]))]
    for index, (name, weights) in enumerate({"a": [0.25, 0.75], "b": [1], "c": [1]}.items()):
        joint[index] *= sum(
            weight
            * share
            * multivariate_normal.pdf(
                values,
                read @ turn @ component.mean,
                read @ (turn @ component.covariance @ turn.T + deformation) @ read.T + np.diag(noise[channel] ** 2),
            )
            for weight, component in zip(weights, scenario.densities[name], strict=True)
            for share, turn, deformation in poses
        )
    return joint / joint.sum()


def test_equals_brute_force(scenario_of, run, monkeypatch):
    monkeypatch.setattr(population, "_MATRIX_CELLS_AT_ONCE", 4 * 64)
    scenario = scenario_of(EVERY_MECHANISM)
    line = run(scenario, 200)
    expected = [brute_force_posterior(scenario, number, line.frames[line.item == number]) for number in line.number]
    assert not np.isin(line.number, line.item).all(), "some item should have lost every frame"
    np.testing.assert_allclose(line.posterior, expected, rtol=1e-9)


def test_is_calibrated(scenario_of, run):
    line = run(scenario_of(EVERY_MECHANISM), 60_000)
    for index, claimed in enumerate(line.posterior.T):
        bins = np.digitize(claimed, [0.01, 0.1, 0.3, 0.5, 0.7, 0.9])
        surplus = np.bincount(bins, (line.truth == index) - claimed)
        assert (abs(surplus) <= 4 * np.sqrt(np.bincount(bins, claimed * (1 - claimed)))).all()


def test_a_known_offset_costs_the_ideal_decision_maker_nothing(run):
    steady, jumped = (run(load_scenario(name), 6000) for name in ("apples", "lamp-jump"))
    np.testing.assert_allclose(jumped.posterior, steady.posterior, rtol=1e-9)


def test_ignores_what_the_caller_does_to_the_frames():
    untouched, wiped = (next(simulate(load_scenario("fish"), 50)) for _ in range(2))
    wiped.frames[:] = 0
    np.testing.assert_array_equal(wiped.items.posterior, untouched.items.posterior)


def test_expected_losses_go_by_sorted_action():
    scenario = load_scenario("apples")
    items = next(simulate(scenario, 100)).items
    apple, grenade = items.posterior.T
    expected = np.column_stack([5 * apple + grenade, 0.01 * apple + 500 * grenade])
    np.testing.assert_allclose(items.expected_losses(scenario.loss), expected)
    with pytest.raises(InputError, match=r"loss\.grenade: a cost is missing"):
        items.expected_losses({"apple": {"jam": 0}})


def test_apples_and_grenades_overlap(run):
    line = run(load_scenario("apples"), 20_000)
    called = (line.posterior @ [[5, 0.01], [1, 500]]).argmin(axis=1) == 0
    assert 200 < (called & (line.truth == 0)).sum() < 500
    assert 1 < line.posterior[~called, 1].sum() < 6
