from itertools import islice

import numpy as np
import pytest

from beltwise.detectors.errors import InputError
from beltwise.simulators import load_scenario, preset_names, simulate

ONE_CLASS = """
features = ["u", "v"]
mix.a = 1
densities.a = [{ mean = [10, 20], covariance = [[4, 3], [3, 9]] }]
"""


def assert_moments(samples, mean, covariance):
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (samples - mean).T)
    error = 4 / np.sqrt(len(samples))
    np.testing.assert_allclose(whitened.mean(axis=1), 0, atol=error)
    np.testing.assert_allclose(np.cov(whitened), np.eye(len(mean)), atol=1.5 * error)


@pytest.mark.parametrize("name", preset_names())
def test_every_preset_is_consistent(name, run):
    scenario = load_scenario(name)
    line = run(scenario, 16_500)
    occupied = line.item >= 0
    inside = np.searchsorted(line.first, line.seq, side="right") - np.searchsorted(line.last, line.seq)
    assert line.frames.shape == (len(line.seq), len(scenario.channels))
    assert line.frames.dtype == np.float64
    assert {column.dtype for column in (line.seq, line.item, line.first, line.truth, line.label)} == {np.dtype("int64")}
    assert (np.diff(line.seq) > 0).all()
    assert line.item[0] == line.item[-1] == -1
    np.testing.assert_array_equal(line.number, np.arange(16_500))
    np.testing.assert_array_equal(inside, occupied)
    np.testing.assert_array_equal(np.searchsorted(line.last, line.seq[occupied]), line.item[occupied])
    np.testing.assert_allclose(line.frames[:, -1], occupied, atol=0.55)
    np.testing.assert_allclose(line.posterior.sum(axis=1), 1)


@pytest.mark.parametrize("items", [1, 2, 7, 1000, 1234])
def test_a_shorter_run_is_a_prefix(items, scenario_of, run):
    scenario = scenario_of('base = "faulty"\nbelt.touching = 0.7\nchanges = [{ at = 5, sensor.weight.bend = 0.01 }]')
    short, long = run(scenario, items, seed=3), run(scenario, 2100, seed=3)
    assert short.item[-1] == -1
    np.testing.assert_allclose(vars(short).pop("posterior"), long.posterior[:items], rtol=1e-12)
    for name, column in vars(short).items():
        rows = (short.seq <= short.last[-1]).sum() if name in ("frames", "seq", "item") else items
        np.testing.assert_array_equal(column[:rows], getattr(long, name)[:rows], err_msg=name)


def test_runs_for_ever_for_no_items_and_by_seed():
    fish = load_scenario("fish")
    first, _, third = islice(simulate(fish), 3)
    assert third.items.number[0] == 2000
    assert not np.array_equal(first.items.truth, third.items.truth)
    assert not np.array_equal(first.items.truth, next(simulate(fish, seed=1)).items.truth)
    assert not list(simulate(fish, 0))
    with pytest.raises(InputError, match="seed"):
        next(simulate(fish, seed=-1))


def test_frames_have_the_stated_moments_and_share_their_item(run):
    scenario = load_scenario("fish")
    line = run(scenario, 20_000)
    noise = np.diag([2, 0.3]) ** 2
    pairs = np.hstack([line.frames[line.first, :2], line.frames[line.last, :2]])
    for index, name in enumerate(scenario.classes):
        (stated,) = scenario.densities[name]
        covariance = np.kron(np.ones((2, 2)), stated.covariance) + np.kron(np.eye(2), noise)
        assert_moments(pairs[line.truth == index], stated.mean * 2, covariance)
        assert (line.truth == index).mean() == pytest.approx(scenario.priors[name], abs=0.012)
    assert_moments(line.frames[line.item < 0], [0, 0, 0], np.diag([2, 0.3, 0.05]) ** 2)


def test_a_mixture_has_the_stated_moments(scenario_of, run):
    second = "{ share = 3, mean = [14, 20], covariance = [[1, 0], [0, 1]] }"
    line = run(scenario_of(ONE_CLASS.replace("}]", f"}}, {second}]")), 20_000)
    assert_moments(line.frames[line.first, :2], [13, 20], [[1.75 + 3, 0.75], [0.75, 3]])


def test_a_pose_turns_then_scales_then_deforms(scenario_of, run):
    pose = "poses.turned = { matrix = [[0, -1], [1, 0]], scale.u = 2, deformation.v = 3 }"
    line = run(scenario_of(ONE_CLASS + pose), 10_000)
    assert_moments(line.frames[line.first, :2], [-40, 10], [[36, -6], [-6, 13]])


def test_the_sensor_applies_gain_then_curve_then_offset(scenario_of, run):
    truth = run(scenario_of(ONE_CLASS), 100).frames
    read = run(scenario_of(ONE_CLASS + "sensor.u = { gain = 2, bend = 0.1, offset = 5 }"), 100).frames
    np.testing.assert_allclose(read[:, 0], 5 + 10 * np.arcsinh(0.2 * truth[:, 0]))
    np.testing.assert_array_equal(read[:, 1:], truth[:, 1:])


def test_changes_ramp_jump_and_take_over_in_order_of_time(scenario_of, run):
    changes = """changes = [
        { at = 1500, sensor.u.offset = -1 },
        { at = 900, over = 200, sensor.u.offset = 4 },
        { at = 1200, sensor.u.gain = 3 },
    ]"""
    line = run(scenario_of(ONE_CLASS + changes), 2000)
    offsets = line.frames[line.last + 1, 0]
    np.testing.assert_allclose(offsets[[0, 900, 950, 1000, 1100, 1499, 1500, 1999]], [0, 0, 1, 2, 4, 4, -1, -1])


def test_apples_lie_apart(run):
    line = run(load_scenario("apples"), 3000)
    np.testing.assert_array_equal(line.seq, np.arange(len(line.seq)))
    assert set(line.last - line.first + 1) == {4, 5, 6, 7, 8}
    assert set(line.first[1:] - line.last[:-1] - 1) == {3, 4, 5, 6, 7}
    np.testing.assert_array_equal(line.label, line.truth)


def test_crowded_items_touch_and_speed_up(run):
    line = run(load_scenario("crowded"), 12_000)
    touching = line.first[1:] == line.last[:-1] + 1
    lengths = line.last - line.first + 1
    assert touching.mean() == pytest.approx(0.3, abs=0.015)
    assert line.frames[line.first[1:][touching], -1].mean() == pytest.approx(0.7, abs=0.01)
    assert set(lengths[11_000:]) == {3, 4, 5, 6}


def test_faults_come_at_their_stated_rates(run):
    line = run(load_scenario("faulty"), 16_000)
    assert 1 - len(line.seq) / line.seq[-1] == pytest.approx(0.005, abs=0.001)
    np.testing.assert_allclose(np.isnan(line.frames).mean(axis=0), [0.02, 0.05, 0, 0], atol=0.002)
    stuck = (line.first[10_000] <= line.seq) & (line.seq < line.first[15_000])
    np.testing.assert_array_equal(line.frames[:, 2] == 70, stuck)


def test_the_inspector_skips_and_errs(scenario_of, run):
    line = run(scenario_of('base = "intruder"\nlabels = { share = 0.5, wrong = 0.2 }'), 10_000)
    shares = np.bincount(line.label[line.truth == 0] + 1) / (line.truth == 0).sum()
    np.testing.assert_allclose(shares, [0.5, 0.4, 0.05, 0.05], atol=0.02)


def test_the_mix_shifts_and_an_unknown_kind_arrives(run):
    line = run(load_scenario("intruder"), 20_000)
    assert (line.truth[:5000] == 1).mean() == pytest.approx(0.01, abs=0.005)
    assert not line.posterior[:10_000, 2].any()
    assert (line.truth[:10_000] < 2).all()
    np.testing.assert_allclose(np.bincount(line.truth[10_000:]) / 10_000, [0.94, 0.05, 0.01], atol=0.007)
