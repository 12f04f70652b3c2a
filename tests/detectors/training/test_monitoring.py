"""A monitor on the kinds of machine that it must cope with: quiet while healthy, and a fault rings and is blamed."""

import tracemalloc

import numpy as np
import pytest
from scipy.signal import lfilter

import beltwise
from beltwise.demo.pump import trained_on_healthy
from beltwise.detectors.block import Block
from beltwise.detectors.frontend.preprocessor import Preprocessor
from beltwise.detectors.training.monitoring import healthy_behaviour, smallest_shifts
from beltwise.simulators.pump import simulate_pump
from beltwise.simulators.pump_scenario import load_pump
from tests.fixtures.monitors import ends, ringing, trained

KNOWN, LATER, FAULT_FRAMES = 6000, 4000, 150


def noise(rng, frames, channels=5):
    return rng.normal(size=(frames, channels))


def wander(rng, frames, memory, channels=1):
    """With a deviation of 1."""
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise(rng, frames, channels), axis=0)


def stays(rng, frames, values, ramp=1):
    """Each value in turn, in random orders, for 200 to 500 frames."""
    order = np.concatenate([rng.permutation(values) for _ in range(frames // 200)])
    steps = np.repeat(order, rng.integers(200, 500, len(order)))[: frames + ramp - 1]
    return np.convolve(steps, np.ones(ramp) / ramp, "valid")[:, None]


def modes(rng, frames):
    return noise(rng, frames) + 100 * stays(rng, frames, [0.6, 0.8, 1], ramp=15) ** np.array([1, 2, 3, 0.5, 0])


def standby(rng, frames):
    running = stays(rng, frames, [0, 0, 0, 1])
    return np.hstack([noise(rng, frames, 3) + running * [15, 0, 0], running, running * (30 + noise(rng, frames, 1))])


def off_at_times(rng, frames):
    return (noise(rng, frames) + np.array([50, 200, 30, 80, 1000])) * stays(rng, frames, [0, 1, 1, 1])


def off_once(rng, frames):
    is_on = (np.arange(frames) % KNOWN // 300 != 7)[:, None]
    return (noise(rng, frames) + np.array([50, 200, 30, 80, 1000])) * is_on


def daily(rng, frames):
    return noise(rng, frames) + np.sin(np.arange(frames) * 2 * np.pi / 1440)[:, None] * [20, 10, -15, 5, 0]


def drifting(rng, frames):
    return noise(rng, frames) + np.arange(frames)[:, None] / KNOWN * [3, -10, 1, 0, 30]


def coarse(rng, frames):
    return np.round((0.5 * noise(rng, frames) + 0.5 * wander(rng, frames, 0.99, 5)) / [2, 1, 4, 2, 1]) * [2, 1, 4, 2, 1]


def slow_and_blank(rng, frames):
    return np.where(np.arange(frames)[:, None] % [10, 1, 60, 1, 1], np.nan, noise(rng, frames))


def slow_and_repeated(rng, frames):
    return np.take_along_axis(
        noise(rng, frames), np.arange(frames)[:, None] // [10, 1, 60, 1, 1] * [10, 1, 60, 1, 1], 0
    )


def dropouts(rng, frames):
    readings = daily(rng, frames)
    readings[rng.random(readings.shape) < 0.05] = np.nan
    for start in range(300, frames, 1000):
        readings[start : start + 300, start // 1000 % 5] = np.nan
    readings[KNOWN + 700 : KNOWN + 900] = np.nan
    return readings


def set_points(rng, frames):
    return noise(rng, frames) + np.repeat(rng.uniform(0, 100, frames), 800)[:frames, None] * [1, 2, 3, 1, 0]


def hundreds_of_channels(rng, frames):
    return noise(rng, frames, 200) + wander(rng, frames, 0.9, 6) @ noise(rng, 6, 200)


def one_channel(rng, frames):
    return noise(rng, frames, 1)


def one_channel_on_and_off(rng, frames):
    return noise(rng, frames, 1) + stays(rng, frames, [0, 60], ramp=5)


def lagged(values, frames):
    return values[0] + lfilter([1 / frames], [1, 1 / frames - 1], values - values[0], axis=0)


def warming(rng, frames):
    running = stays(rng, frames, [0, 1])
    return noise(rng, frames, 3) + np.hstack([150 * lagged(running, 90), 100 * running, 50 * running])


def loading(rng, frames):
    loaded = np.repeat(np.arange(frames) % 2, rng.integers(10, 30, frames))[:frames, None]
    return noise(rng, frames, 3) + np.hstack([60 * loaded, 40 * loaded, 100 * lagged(loaded, 15)])


MACHINES = [
    warming,
    loading,
    modes,
    standby,
    off_at_times,
    off_once,
    daily,
    drifting,
    coarse,
    slow_and_blank,
    slow_and_repeated,
    dropouts,
    hundreds_of_channels,
    one_channel,
    one_channel_on_and_off,
]


@pytest.mark.parametrize("machine", MACHINES)
def test_it_is_quiet_while_healthy_and_blames_a_shifted_channel_until_that_is_back(machine):
    known, later = np.split(machine(np.random.default_rng(0), KNOWN + LATER), [KNOWN])
    model, fault = trained(known), slice(3050, 3050 + FAULT_FRAMES)
    assert (ringing(model, later) >= 0).mean() < 0.01
    later[fault, 0] += 8
    alarm = ringing(model, later)
    assert (alarm[fault] >= 0).mean() > 0.7
    assert (np.delete(alarm, fault) >= 0).mean() < 0.02
    first = next(each for each in beltwise.Pipeline(model).push(later) if each["last"] >= fault.start)
    assert first["blame"][0]["channel"] == "x0"
    assert 4 < first["blame"][0]["actual"] - first["blame"][0]["expected"] < 12


@pytest.mark.parametrize(
    ("machine", "count"), [(modes, 3), (standby, 2), (off_once, 2), (daily, 0), (coarse, 0), (set_points, 0)]
)
def test_modes_are_found_only_where_there_are_some(machine, count):
    assert len(trained(machine(np.random.default_rng(1), KNOWN)).feed.front_end.monitor.healthy.modes) == count


def test_a_reading_that_sticks_between_two_modes_rings():
    known, later = np.split(one_channel_on_and_off(np.random.default_rng(2), KNOWN + 1000), [KNOWN])
    later[500:] = 30 + noise(np.random.default_rng(3), 500, 1)
    assert (ringing(trained(known), later)[550:] >= 0).all()


def test_a_fault_is_one_alarm_through_changes_of_mode_and_cutting_changes_no_bit():
    rng = np.random.default_rng(4)
    known, later = np.split(modes(rng, KNOWN + 2000), [KNOWN])
    model = trained(known)
    later[500:, 4] += 8
    assert set(ringing(model, later)[560:]) == {0}
    later[rng.random(later.shape) < 0.1] = np.nan
    front = Preprocessor(model.feed.front_end, model.inputs)

    def outputs(cuts):
        state = front.start()
        return np.vstack([front.apply(Block(part, seq=0), state)[0].x for part in np.split(later, cuts)])

    np.testing.assert_array_equal(outputs(np.sort(rng.integers(2000, size=700))), outputs([]))


def test_a_temperature_that_lags_the_modes_is_judged_as_finely_as_any_channel():
    known, later = np.split(warming(np.random.default_rng(12), KNOWN + LATER), [KNOWN])
    model = trained(known)
    assert model.feed.front_end.monitor.healthy.switching.lags == pytest.approx([90, 0, 0], rel=0.06)
    starts = np.flatnonzero(np.diff(later[:, 1]) > 50)
    just_started = later[starts[0] + 20 :][:400].copy()
    assert (ringing(model, just_started) < 0).all()
    just_started[50:, 0] += 500
    assert (ringing(model, just_started)[60:] == 0).all()
    start = starts[1] + 20
    later[start : start + 100, 0] -= 10
    alarm = ringing(model, later)
    assert (alarm[start + 10 : start + 100] == 0).all()
    assert (alarm >= 0).sum() < 120


def test_lost_readings_on_a_fast_cycle_do_not_ring():
    rng = np.random.default_rng(13)
    known, later = np.split(loading(rng, KNOWN + LATER), [KNOWN])
    later[rng.random(later.shape) < 0.02] = np.nan
    assert (ringing(trained(known), later) >= 0).mean() < 0.01


def reasons(model, frames, **settings):
    pipeline = beltwise.Pipeline(model, **settings)
    pipeline.push(frames)
    return [each["reason"] for each in ends(pipeline)]


def test_a_faint_lasting_step_chatters_less_and_soon_clears_when_it_is_mended():
    known, later = np.split(noise(np.random.default_rng(14), KNOWN + 3000), [KNOWN])
    model = trained(known)
    later[200:, 0] += 1.8
    fixed_delay = {"kind": "alarm", "min_frames": 3, "off_frames": 3, "max_off_frames": 3}
    assert len(reasons(model, later)) < len(reasons(model, later, segmenter=fixed_delay)) / 3
    whole, pipeline = ringing(model, later), beltwise.Pipeline(model)
    for part in np.split(later, range(7, len(later), 7)):
        pipeline.push(part)
    pipeline.end()
    assert [each["last"] for each in ends(pipeline)] == [
        np.flatnonzero(whole == item)[-1] for item in range(whole.max() + 1)
    ]
    assert set(reasons(model, later)) == {"absorbed"}
    later[800:, 0] -= 1.8
    assert (ringing(model, later)[850:] < 0).all()


def test_of_two_channels_whose_relation_breaks_the_one_that_moved_is_blamed():
    scenario = load_pump("pump")
    model = trained_on_healthy(scenario)
    for seed in (0, 2):
        frames = np.concatenate([each.frames for each in simulate_pump(scenario, 8200, seed)])
        dry_bearing = next(each for each in beltwise.Pipeline(model).push(frames) if each["first"] >= 8000)
        assert dry_bearing["blame"][0]["channel"] == "bearing_temperature"


@pytest.mark.parametrize("end", range(700, 740, 5))
def test_a_mended_fault_on_a_cycling_channel_has_recovered(end):
    known, later = np.split(loading(np.random.default_rng(15), 3000), [2000])
    later[200:end, 0] += 15
    assert reasons(trained(known), later) == ["recovered"]


def test_a_level_that_a_short_recording_showed_as_steady_may_wander_later():
    rng = np.random.default_rng(5)
    frames = noise(rng, 8000) + 0.04 * noise(rng, 8000).cumsum(axis=0)
    assert (ringing(trained(frames[:400]), frames[400:]) >= 0).mean() < 0.05


def test_a_relation_that_breaks_slowly_rings_while_the_channel_is_within_its_range():
    known, later = np.split(daily(np.random.default_rng(6), KNOWN + 10_000), [KNOWN])
    later[:, 1] += np.linspace(0, 8, len(later))
    assert (ringing(trained(known), later)[-1000:] >= 0).mean() > 0.9


@pytest.mark.parametrize("machine", [noise, modes, daily, drifting, coarse])
def test_the_smallest_shift_rings_and_a_third_of_it_seldom_does(machine):
    known, later = np.split(machine(np.random.default_rng(7), KNOWN + 2000), [KNOWN])
    model, caught = trained(known), {1: [], 1 / 3: []}
    shifts = smallest_shifts(healthy_behaviour(known, np.zeros(1, int), model.inputs), 0.001, 3)
    for channel, shift in enumerate(shifts.values()):
        for place, start in enumerate(range(0, 1800, 300)):
            for factor, results in caught.items():
                frames = later[start : start + 200].copy()
                frames[130:, channel] += factor * shift * (-1) ** place
                results.append(bool(beltwise.Pipeline(model).push(frames)))
    assert np.mean(caught[1]) >= 0.9
    assert np.mean(caught[1 / 3]) <= 0.25


def test_a_long_recording_needs_little_more_memory_than_itself():
    frames = noise(np.random.default_rng(8), 400_000, 8)
    tracemalloc.start()
    healthy_behaviour(frames, np.zeros(1, int), list("abcdefgh"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * frames.nbytes


def test_a_sensor_that_sticks_rings():
    known, later = np.split(noise(np.random.default_rng(9), 3000), [2000])
    later[500:, 2] = 0
    alarm = ringing(trained(known), later)
    assert (alarm[:500] < 0).all()
    assert (alarm[560:] == 0).all()


def test_many_unrelated_channels_do_not_add_up_to_an_alarm():
    known, later = np.split(noise(np.random.default_rng(10), 2300, 400), [2000])
    assert (ringing(trained(known), later) < 0).all()


def test_a_sensor_that_repeats_its_readings_raises_few_false_alarms():
    known, later = np.split(noise(np.random.default_rng(11), 10_300, 2).repeat(10, axis=0), [3000])
    assert len(beltwise.Pipeline(trained(known)).push(later)) <= 3
