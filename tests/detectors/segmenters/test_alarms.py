"""The alarm preset on a machine with two steady channels and one that wanders."""

import numpy as np
import pytest

import beltwise
from beltwise.configs.schema import PRESETS, read_config


def machine(frames, seed):
    noise = np.random.default_rng(seed).normal(size=(frames, 4))
    return np.column_stack([50 + noise[:, 0], 3 + 0.1 * noise[:, 1], noise[:, 2].cumsum() + noise[:, 3]])


def trained(frames):
    config = read_config(PRESETS / "feeds" / "alarm.toml")
    settings = config.training.model_dump(exclude_unset=True)
    return beltwise.fit(frames, front_end=config.front_end, segmenter=config.segmenter, **settings)


@pytest.fixture(scope="module")
def model():
    return trained(machine(1000, 0))


def ringing(model, frames):
    """For each frame, the number of the alarm that rings, or -1."""
    pipeline, alarm = beltwise.Pipeline(model), np.full(len(frames), -1)
    decisions = pipeline.push(frames) + pipeline.end()
    for decision, ended in zip(decisions, pipeline.events, strict=True):
        alarm[decision["last"] : ended.detail["last"] + 1] = decision["item"]
    return alarm


def test_wandering_and_slow_drift_do_not_keep_it_ringing(model):
    frames = machine(20_000, 1)
    frames[:, 0] += np.linspace(0, 20, len(frames))
    assert (ringing(model, frames)[10_000:] >= 0).mean() < 0.1


@pytest.mark.parametrize(("channel", "size"), [(0, 5), (1, -0.5), (2, 1000)])
def test_a_lasting_fault_gives_one_alarm_that_stays_on_until_it_is_over(model, channel, size):
    frames = machine(4000, 2)
    frames[500:3500, channel] += size
    alarm = ringing(model, frames)
    assert len(set(alarm[520:3500])) == 1
    assert alarm[520] >= 0
    assert alarm[520] not in alarm[3700:]


def test_a_fault_that_is_there_from_the_first_frame_rings(model):
    assert (ringing(model, machine(2000, 3) + np.array([5, 0, 0]))[20:] == 0).all()


def test_a_channel_that_gets_three_times_as_noisy_rings(model):
    frames = machine(2000, 6)
    frames[500:, 0] += 2 * (frames[500:, 0] - 50)
    assert (ringing(model, frames)[520:] >= 0).mean() > 0.9


def test_a_level_that_stirs_in_training_gets_more_room():
    noise, swell = np.random.default_rng(0).normal(size=(2, 3000)), np.sin(np.arange(3000) / 30)
    frames = np.column_stack([noise[0], noise[1] + 0.7 * swell])
    model = trained(frames[:400])
    frames[:, 1] += 1.3 * swell
    assert (ringing(model, frames[400:]) >= 0).mean() < 0.05


def test_units_and_offsets_change_no_alarm(model):
    frames, scale = machine(3000, 7), np.array([1e-4, -300, 7])
    frames[1000:1500, 1] += 0.2
    rescaled = trained(machine(1000, 0) * scale + 9)
    np.testing.assert_array_equal(ringing(rescaled, frames * scale + 9), ringing(model, frames))


@pytest.fixture
def plain():
    model = beltwise.define({"good": {"mean": [0.0], "covariance": [[1.0]]}}, features=["x"])
    return beltwise.Pipeline(model, segmenter={"kind": "alarm", "min_frames": 3, "off_frames": 4})


def test_on_and_off_delays(plain, push):
    assert push(plain, [9, 9, 0, 9, 9, 9, 0, 0, 0, 9, 0, 0, 0]) == [(3, 5, "novel")]
    assert not plain.events
    assert push(plain, [0, 9, 9, 9]) == [(14, 16, "novel")]
    assert [event.detail for event in plain.events] == [{"item": 0, "first": 3, "last": 12}]
    assert plain.counts["items_too_short"] == 1


def test_an_alarm_outlasts_slow_frames_and_gaps_but_is_raised_anew_after_a_restart(plain, push):
    raised = []
    for minute, seq in enumerate([0, 1, 2, 3, 50, 51, 0, 1, 2]):
        raised += plain.tick(60 * minute) + push(plain, [9], seq=seq)
    assert raised == [(0, 2, "novel")] * 2
    assert [event.detail["last"] for event in plain.events] == [51]


def test_a_small_step_rings_for_a_while_and_its_end_does_not(model):
    frames = machine(6000, 4)
    frames[500:5000, 0] += 2.5
    alarm = ringing(model, frames) >= 0
    assert alarm[550:800].mean() > 0.8
    assert alarm[2500:5000].mean() < 0.05
    assert alarm[5040:].mean() < 0.05


def test_drift_after_a_step_cannot_latch_it_for_good(model):
    frames = machine(12_000, 5)
    frames[500:, 0] += 2 + np.linspace(0, 3, len(frames) - 500)
    assert (ringing(model, frames)[4000:] >= 0).mean() < 0.05


def test_a_line_can_go_over_to_a_model_with_a_baseline(model):
    window = {"window": model.feed.front_end.window}
    before = beltwise.fit(machine(1000, 0), front_end=window, segmenter=model.feed.segmenter)
    pipeline, frames = beltwise.Pipeline(before), machine(600, 1)
    pipeline.push(frames[:5])
    pipeline.configure(model)
    frames[300:, 0] += 5
    assert [300 <= each["first"] < 310 for each in pipeline.push(frames[5:])] == [True]
