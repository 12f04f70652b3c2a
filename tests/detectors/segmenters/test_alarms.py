"""The alarm preset on a machine with two steady channels and one that wanders."""

import io
import os
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import beltwise
from beltwise import InputError
from beltwise.stream.training.certifying import certify
from tests.fixtures.monitors import ends, ringing, trained


def machine(frames, seed):
    noise = np.random.default_rng(seed).normal(size=(frames, 4))
    return np.column_stack([50 + noise[:, 0], 3 + 0.1 * noise[:, 1], noise[:, 2].cumsum() + noise[:, 3]])


@pytest.fixture(scope="module")
def model():
    return trained(machine(1000, 0))


def test_wandering_and_slight_drift_do_not_keep_it_ringing(model):
    frames = machine(10_000, 1)
    frames[:, 0] += np.linspace(0, 2, len(frames))
    assert (ringing(model, frames) >= 0).mean() < 0.02


def test_a_reading_far_outside_all_that_a_channel_has_done_rings_however_slowly_it_got_there(model):
    frames = machine(100_000, 1)
    frames[:, 2] = machine(1000, 0)[:, 2].mean()
    frames[:, 0] -= np.linspace(0, 20, len(frames))
    assert (ringing(model, frames)[60_000:] >= 0).all()


@pytest.mark.parametrize(("channel", "size"), [(0, 12), (1, -1.2), (2, 1000)])
def test_a_lasting_fault_gives_one_alarm_that_stays_on_until_it_is_over(model, channel, size):
    frames = machine(4000, 2)
    frames[500:3500, channel] += size
    alarm = ringing(model, frames)
    assert len(set(alarm[520:3500])) == 1
    assert alarm[520] >= 0
    assert alarm[520] not in alarm[3700:]


def test_a_fault_that_is_there_from_the_first_frame_rings(model):
    assert (ringing(model, machine(2000, 3) + np.array([5, 0, 0]))[20:500] == 0).all()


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
    assert not ends(plain)
    assert push(plain, [0, 9, 9, 9]) == [(14, 16, "novel")]
    assert ends(plain) == [{"item": 0, "first": 3, "last": 12, "reason": "recovered"}]
    assert plain.counts["items_too_short"] == 1


def test_an_alarm_outlasts_slow_frames_and_gaps_but_is_raised_anew_after_a_restart(plain, push):
    raised = []
    for minute, seq in enumerate([0, 1, 2, 3, 50, 51, 0, 1, 2]):
        raised += plain.tick(60 * minute) + push(plain, [9], seq=seq)
    assert raised == [(0, 2, "novel")] * 2
    assert [(each["last"], each["reason"]) for each in ends(plain)] == [(51, "restart")]


def test_a_small_step_rings_for_a_while_and_then_becomes_the_level(model):
    frames = machine(8000, 4)
    frames[500:, 0] += 2.5
    alarm = ringing(model, frames) >= 0
    assert alarm[520:600].mean() > 0.8
    assert alarm[5000:].mean() < 0.05


def test_a_line_can_go_over_to_a_model_with_a_monitor(model):
    before = trained(machine(1000, 0), front_end={"window": {"length": 10}})
    pipeline, frames = beltwise.Pipeline(before), machine(600, 1)
    pipeline.push(frames[:5])
    pipeline.configure(model)
    frames[300:, 0] += 5
    assert [300 <= each["first"] < 310 for each in pipeline.push(frames[5:])] == [True]


def noise(frames, seed):
    return np.random.default_rng(seed).normal(size=(frames, 4))


def test_the_rate_is_about_the_share_of_healthy_frames_that_are_abnormal():
    model = trained(noise(20_000, 0), segmenter={"kind": "alarm"})
    for rate in (0.002, 0.02, 0.1):
        share = (ringing(model, noise(10_000, 1), front_end={"monitor": {"false_alarm_rate": rate}}) >= 0).mean()
        assert rate / 4 < share < 1.5 * rate


def test_a_running_line_can_change_the_rate_and_an_alarm_goes_on(model):
    frames, keen = machine(1500, 8), {"monitor": {"false_alarm_rate": 0.2}}
    frames[100:300, 0] += 8
    pipeline = beltwise.Pipeline(model)
    assert len(pipeline.push(frames[:200])) == 1
    pipeline.configure(front_end=keen)
    assert not ends(pipeline)
    later = [each["first"] for each in pipeline.push(frames[200:])]
    assert later == [
        each["first"] for each in beltwise.Pipeline(model, front_end=keen).push(frames) if each["first"] > 200
    ]
    assert len(later) > len(beltwise.Pipeline(model).push(frames))
    with pytest.raises(InputError, match="not what the model was trained with"):
        pipeline.configure(front_end={"monitor": {"channels": ["x0"]}})


def test_plain_limits_ring_whatever_training_saw(model):
    frames = machine(600, 9)
    frames[300:310, 0] = 51
    limits = {"monitor": {"limits": {"x0": {"low": 40, "high": 50.9}}}}
    assert not beltwise.Pipeline(model).push(frames)
    alarm = next(each for each in beltwise.Pipeline(model, front_end=limits).push(frames) if 300 <= each["last"] < 310)
    assert alarm["blame"] == [{"channel": "x0", "actual": 51, "expected": 50.9}]
    with pytest.raises(InputError, match="'x9' is not watched"):
        beltwise.Pipeline(model, front_end={"monitor": {"limits": {"x9": {"low": 0}}}})


def finds_a_shift(model, frames, channel=0, size=5):
    """It is quiet on the first half, and blames the channel in the second."""
    half = len(frames) // 2
    assert (ringing(model, frames) >= 0).mean() < 0.03
    frames[half:, channel] += size
    alarm = next(each for each in beltwise.Pipeline(model).push(frames) if each["last"] >= half)
    assert alarm["last"] < half + 50
    assert alarm["blame"][0]["channel"] == f"x{channel}"


@pytest.mark.parametrize("frames_run", [6, 60])
def test_a_rare_state_blinds_nothing_else(frames_run):
    known, later = noise(4000, 0), noise(2000, 1)
    known[:, 2:] = later[:, 2:] = 0
    known[3000 : 3000 + frames_run, 2:] = [1, 35]
    finds_a_shift(trained(known), later)


def test_a_wild_cell_in_training_is_named_and_blinds_nothing():
    known = noise(1000, 0)
    known[200, 0] = -9999
    model = trained(known)
    assert any("'x0'" in line and "-9999" in line for line in model.report)
    finds_a_shift(model, noise(2000, 1))


def test_what_never_happened_before_rings():
    known, later = noise(1000, 0), noise(2000, 1)
    known[:, 3] = later[:, 3] = 0
    finds_a_shift(trained(known), later, channel=3, size=1)


def test_a_slow_channel_that_is_blank_between_its_samples_is_used():
    known, later = noise(4000, 0), noise(2000, 1)
    known[np.arange(4000) % 20 > 0, 1] = later[np.arange(2000) % 20 > 0, 1] = np.nan
    finds_a_shift(trained(known), later, channel=1, size=8)


def test_modes_that_training_saw_are_normal():
    def running(frames, seed):
        return noise(frames, seed) + (np.arange(frames) // 250 % 2)[:, None] * [20, 30, -10, 0]

    finds_a_shift(trained(running(5000, 0)), running(2200, 1), channel=3)


def test_a_dropout_is_no_fault_and_is_reported(model):
    frames = machine(1000, 1)
    frames[200:400, 0] = frames[600:800] = np.nan
    pipeline = beltwise.Pipeline(model)
    assert not pipeline.push(frames)
    assert [event.detail["health"] for event in pipeline.events].count("silent") == 4


@pytest.mark.parametrize("lost", [0, slice(None)])
def test_losing_the_channel_that_shows_a_fault_is_no_recovery(model, lost):
    frames = machine(1500, 1)
    frames[200:300, 0] += 8
    frames[300:1000, lost] = np.nan
    pipeline = beltwise.Pipeline(model)
    pipeline.push(frames)
    assert ends(pipeline)[0]["last"] >= 1000
    assert ends(pipeline)[0]["reason"] == "recovered"


def test_an_alarm_says_why_it_has_ended(model):
    fault = machine(50, 1) + np.array([8, 0, 0])
    pipeline = beltwise.Pipeline(model, segmenter={"kind": "alarm", "silence": 5})
    pipeline.tick(0)
    other = trained(machine(1000, 1))
    for ending in (pipeline.end, lambda: pipeline.tick(10), lambda: pipeline.configure(other)):
        pipeline.push(fault)
        ending()
    assert [each["reason"] for each in ends(pipeline)] == ["source_ended", "silence", "changed"]


@pytest.mark.parametrize("front_end", [{"monitor": {}}, {"window": {"length": 4}}])
def test_an_alarm_reads_as_a_fault(front_end):
    model = trained(noise(1000, 0), front_end=front_end)
    for policy, reads in [
        (None, ("faulty", "eject")),
        (beltwise.Policy(target="leak", fallback="unknown"), ("leak", "unknown")),
    ]:
        (alarm,) = beltwise.Pipeline(model, policy).push(noise(30, 1) + 9)
        assert (alarm["class"], alarm["action"]) == reads
        assert alarm["posterior"] == {"good": 0, reads[0]: 1}


def test_a_real_collapse_of_a_temperature_rings():
    if not (path := Path(os.environ.get("BELTWISE_DATA", ""), "monitoring/nab_machine.parquet")).exists():
        pytest.skip("BELTWISE_DATA does not name the public data sets")
    table = pl.read_parquet(path)
    known, later = (
        table.filter(each)[["temperature"]] for each in (pl.col("split") == "train", pl.col("split") != "train")
    )
    rings = ringing(trained(known), later) >= 0
    assert rings[later["temperature"].to_numpy() < 45].mean() > 0.9
    assert rings.mean() < 0.1


def test_a_collapse_rings_in_a_channel_that_swings_by_the_day():
    def temperature(frames, seed):
        return 79 + 8 * np.sin(np.arange(frames) / 46)[:, None] + noise(frames, seed)[:, :1]

    later = temperature(4000, 1)
    later[3000:, 0] -= np.linspace(0, 77, 300).tolist() + [77] * 700
    rings = ringing(trained(temperature(3000, 0)), later) >= 0
    assert rings[:3000].mean() < 0.02
    assert rings[later[:, 0] < 35].all()


def test_without_a_monitor_the_furthest_feature_is_blamed():
    model = beltwise.define({"good": {"mean": [0, 10], "covariance": np.diag([100, 1])}}, features=["a", "b"])
    (alarm,) = beltwise.Pipeline(model, segmenter={"kind": "alarm"}).push([[0, 10], [20, 19]])
    assert alarm["blame"] == [{"channel": "b", "actual": 19, "expected": 10}]


def test_training_says_the_smallest_shift_that_rings_and_the_held_out_false_alarms(model):
    assert "0.00% were abnormal. Runs that outlast the on delay: 0." in model.report[-2]
    shifts = re.findall(r"x\d ([\d.e+]*\d)", model.report[-1])
    for channel, shift in enumerate(map(float, shifts[:2])):
        for factor, rings in ((1 / 3, False), (1, True)):
            frames = machine(400, 1)
            frames[300:, channel] += factor * shift
            assert bool(beltwise.Pipeline(model).push(frames)) == rings
    assert len(shifts) == 3
    keen = trained(noise(5000, 0), front_end={"monitor": {"false_alarm_rate": 0.1}})
    assert re.search(r"10\.0\d% were abnormal. Runs that outlast the on delay: [1-9]", keen.report[-2])


def test_labelled_faults_are_left_out_of_training():
    known, y = noise(3000, 0), np.repeat([0, 1, 0], [1500, 500, 1000])
    known[y == 1, 0] += 5
    finds_a_shift(trained(known, y), noise(2000, 1))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"front_end": {"baseline": {"hold": 3.5}}}, 'hold is gone.*"Alarms" in CHANGELOG'),
        ({"front_end": {"baseline": {"levels": {"x0": {"frames": 9, "reach": 1}}}}}, "reach is gone"),
        ({"policy": beltwise.Policy(target="fault", max_false_alarm=0.05)}, "false_alarm_rate"),
        ({"novelty_rate": 0.01}, "novelty_rate means nothing to a monitor"),
        ({"segmenter": None}, "is for an alarm"),
        ({"front_end": {"monitor": {"limits": {"x0": {"low": 2, "high": 1}}}}}, "swap the two"),
        ({"front_end": {"monitor": {"channels": ["x7"]}}}, "x7"),
        ({"frames": noise(20, 0)}, "at least"),
        ({"frames": np.full((500, 2), np.nan)}, "at least"),
    ],
)
def test_bad_settings_are_refused(options, said):
    with pytest.raises(InputError, match=said):
        trained(**{"frames": noise(500, 0)} | options)


def test_a_monitor_cannot_be_certified(model):
    with pytest.raises(InputError, match="takes no cap"):
        certify(model, machine(1000, 1))


@pytest.mark.parametrize("front_end", [{"monitor": {}}, {"window": {"length": 8, "step": 4}}])
def test_frames_give_the_trend_as_known_at_each_frame(cli, tmp_path, monkeypatch, front_end):
    model, frames = trained(machine(1000, 0), front_end=front_end), machine(900, 1)
    frames[300:400, 0] += 8
    frames[800:, 1] += 1
    monkeypatch.chdir(tmp_path)
    model.save("line.model")

    def trend(rows):
        pl.DataFrame(frames[:rows], schema=model.inputs).write_csv("later.csv")
        return pl.read_csv(
            io.StringIO(cli("score", "line.model", "later.csv", "--frames").stdout), infer_schema_length=None
        )

    whole = trend(900)
    assert whole["frame"].to_list() == list(range(900))
    pipeline, expected = beltwise.Pipeline(model), []
    for frame in frames:
        pipeline.push(frame)
        expected.append(pipeline.counts["items"] - len(ends(pipeline)))
    assert whole["ringing"].to_list() == expected
    assert whole["ringing"][350] == whole["ringing"][-1] == 1
    assert (whole["score"] > whole["limit"])[330:400].all()
    assert ["x0" in whole["channel"][350], "x1" in whole["channel"][850]] == [True, True]
    assert trend(333).equals(whole[:333])
