"""Where items begin and end, and what bad input does to them."""

import numpy as np
import pytest

import beltwise
from beltwise import InputError
from beltwise.stream.log import Block


def spans(decisions):
    return [(each["first"], each["last"], *each["flags"]) for each in decisions]


@pytest.mark.parametrize(("on", "off"), [(6, 4), (4, 6)])
def test_a_gate_equals_the_plain_reference(line, push, on, off):
    levels = np.random.default_rng(0).choice([3, 4, 5, 6, 7, np.nan], 2000)
    found, first = [], None
    for at, level in enumerate(levels):
        if first is None and (level >= on if on > off else level <= on):
            first = at
        elif first is not None and (level < off if on > off else level > off):
            found, first = [*found, (first, at - 1)], None
    pipeline = line(on=on, off=off, min_frames=3)
    assert push(pipeline, levels) == [(first, last) for first, last in found if last - first >= 2]
    assert pipeline.counts["items_too_short"] == sum(last - first < 2 for first, last in found)


def test_keys_make_items_and_come_back(line):
    pipeline = line("key")
    decisions = pipeline.push(np.full((7, 1), 5.0), key=["a", "a", "", "b", None, None, "c"]) + pipeline.end()
    assert spans(decisions) == [(0, 1), (3, 3), (4, 4), (5, 5), (6, 6)]
    assert [each.get("key") for each in decisions] == ["a", "b", None, None, "c"]


def test_start_and_end_messages_make_items(line, push):
    pipeline = line("trigger")
    assert push(pipeline, [5]) + push(pipeline, [5, 5], start=True) == []
    assert push(pipeline, [9], start=True) + push(pipeline, [9], end=True) == [(1, 2), (3, 4)]
    assert push(pipeline, [5], end=True) == []
    assert pipeline.counts["frames_between_items"] == 2


@pytest.mark.parametrize(("resumes", "expected"), [(5, [(1, 6, "gap")]), (6, [(1, 2, "gap"), (6, 7, "gap")])])
def test_a_gap_in_an_item_flags_it_and_a_long_one_cuts_it(line, push, resumes, expected):
    pipeline = line(bridge=2)
    assert push(pipeline, [0, 5, 5], seq=0) + push(pipeline, [5, 5, 0], seq=resumes) == expected
    assert pipeline.counts["frames_lost"] == resumes - 3


def test_a_gap_on_the_empty_belt_harms_no_item(line, push):
    pipeline = line()
    assert push(pipeline, [5, 0], seq=0) + push(pipeline, [0, 5, 0, 5, 0], seq=9) == [(0, 0), (10, 10), (12, 12)]


def test_repeats_are_dropped_within_an_epoch(line, push):
    pipeline = line()
    blocks = [([0, 5], 0), ([0, 5], 0), ([5, 5, 0], 1), ([5, 0], 2)]
    assert [span for values, seq in blocks for span in push(pipeline, values, seq=seq, epoch=1)] == [(1, 2)]
    assert (pipeline.counts["frames_repeated"], pipeline.counts["restarts"]) == (5, 0)


def test_a_repeat_from_an_earlier_epoch_is_known(line, push):
    pipeline = line("frame")
    assert [len(push(pipeline, [5], seq=0, epoch=epoch)) for epoch in "aba"] == [1, 1, 0]


@pytest.mark.parametrize("epochs", [(None, None), ("a", "b")])
def test_a_restart_decides_the_open_item_and_numbers_go_on(line, epochs):
    pipeline = line()
    pipeline.push([[0], [5], [5]], seq=0, epoch=epochs[0])
    decisions = pipeline.push([[5], [0], [9], [0]], seq=0, epoch=epochs[1])
    assert spans(decisions) == [(1, 2, "gap"), (0, 0, "gap"), (2, 2)]
    assert [each["item"] for each in decisions] == [0, 1, 2]
    assert pipeline.counts["restarts"] == 1


def test_an_item_that_never_ends_gets_one_decision_in_bounded_memory(line, push):
    pipeline = line(max_frames=10)
    assert push(pipeline, [5] * 1000) == [(0, 9, "overlong")]
    size = len(pipeline.save())
    assert push(pipeline, [5] * 50_000) == []
    assert len(pipeline.save()) < size + 50
    assert pipeline.counts["frames_after_decision"] == 50_990
    assert push(pipeline, [0, 5, 0]) == [(51_001, 51_001)]


def test_time_that_runs_backwards_changes_no_item(line):
    pipeline = line(silence=3)
    pipeline.tick(100)
    pipeline.push([[5], [5]], time=[9, 8])
    assert pipeline.tick(10) + pipeline.tick(12) == []
    assert [(each["last"], each["time"], each["flags"]) for each in pipeline.tick(13)] == [(1, 9, ["gap"])]


def test_early_frames_decide_on_the_beginning_alone(line, push):
    pipeline = line(early_frames=2)
    (decision,) = pipeline.push([[5], [5], [9], [9], [9]])
    assert (decision["class"], decision["last"], decision["flags"]) == ("low", 1, [])
    assert push(pipeline, [9, 0]) == []


def test_early_confidence_waits_just_until_the_evidence_suffices(line, push):
    # Each frame at 7.25 adds 1 to the log-likelihood ratio, and 0.99 needs 4.6.
    assert push(line(early_confidence=0.99), [7.25] * 30 + [0, 7.25, 7.25, 0]) == [(0, 4), (31, 32)]


def test_early_seconds_decide_when_the_deadline_nears(line, push):
    pipeline = line(early_seconds=0.5)
    pipeline.tick(0)
    push(pipeline, [5, 5])
    assert [spans(pipeline.tick(clock)) for clock in (0.4, 0.5)] == [[], [(0, 1)]]
    assert push(pipeline, [5, 0]) == []


def test_a_model_of_whole_items_refuses_to_decide_early(belt):
    data = belt()
    model = beltwise.fit(data.X, data.y, items=data.items, item_features=["mean", "length"], covariance="full")
    with pytest.raises(InputError, match="judges whole items"):
        beltwise.Pipeline(model, segmenter={"kind": "key", "early_frames": 2})


@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e200])
def test_a_wild_value_does_not_derail_an_hmm(belt, value):
    data = belt()
    model = beltwise.fit(data.X, data.y, segmenter={"kind": "hmm"}, covariance="full", novelty_rate=1e-6)
    data.frames[data.spans[5][0] + 1, 0] = value
    pipeline = beltwise.Pipeline(model)
    decisions = pipeline.push(data.frames) + pipeline.end()
    assert [(each["first"], each["last"]) for each in decisions] == data.spans
    assert decisions[5]["flags"]
    assert not decisions[6]["flags"]


@pytest.mark.parametrize(
    "times",
    [[9, 10, None, 8, 8, 7.5], ["9", "10", "noon", "8", "8", "7.5"], [f"2026-01-0{day}T00:00" for day in "343322"]],
)
@pytest.mark.parametrize("size", [1, 2, 6])
def test_time_that_runs_backwards_is_counted(line, push, times, size):
    pipeline = line()
    for at in range(0, 6, size):
        push(pipeline, [5] * size, time=times[at : at + size])
    assert pipeline.counts["times_backwards"] == 2


def test_frames_that_lack_the_key_are_counted_and_explained_once():
    pipeline = beltwise.Pipeline(beltwise.fit([[0.0], [1], [5], [7]], [0, 0, 1, 1]), segmenter={"kind": "key"})
    assert len(pipeline.push([[0.0], [1]]) + pipeline.push([0.0])) == pipeline.counts["frames_without_key"] == 3
    assert [event.event for event in pipeline.events] == ["no_key"]


@pytest.mark.parametrize("size", [1, 70, 1000])
@pytest.mark.parametrize("segmenter", [{"kind": "hmm"}, {"kind": "gate", "channel": "presence", "on": 0.6, "off": 0.4}])
def test_a_segmenter_that_has_lost_its_channels_says_so(belt, segmenter, size):
    data = belt(60)
    pipeline, frames = beltwise.Pipeline(beltwise.fit(data.X, data.y, segmenter=segmenter)), data.frames[:400].copy()
    watched = pipeline.layout.plans[""].essential_columns
    frames[10:109, watched] = frames[150:250, watched] = np.nan
    for start in range(0, len(frames), size):
        pipeline.push(frames[start : start + size])
    said = [(each.detail["channel"], each.detail["health"]) for each in pipeline.events if each.event == "channel"]
    assert said == [(pipeline.channels[at], health) for health in ("silent", "healthy") for at in watched] != []


def test_an_hmm_watches_only_the_features_that_it_kept(belt):
    data = belt(60)
    noise = np.random.default_rng(0).normal(size=len(data.y))
    pipeline = beltwise.Pipeline(beltwise.fit({"noise": noise, **data.X}, data.y, segmenter={"kind": "hmm"}))
    pipeline.push(np.column_stack([noise, np.full_like(data.frames, np.nan)]))
    assert pipeline.counts["channels_silent"]


@pytest.mark.parametrize("size", [1, 70, 5000])
@pytest.mark.parametrize("front_end", [None, {"silent_frames": 50}])
@pytest.mark.parametrize("segmenter", [{"kind": "hmm"}, {"kind": "gate", "channel": "presence", "on": 0.6, "off": 0.4}])
def test_a_sensor_that_hangs_on_the_empty_belt_is_reported_each_time(belt, segmenter, front_end, size):
    data = belt(100)
    pipeline = beltwise.Pipeline(beltwise.fit(data.X, data.y, segmenter=segmenter, front_end=front_end))
    hung = data.frames[:1].repeat(150, axis=0)
    frames = np.vstack([data.frames, hung, data.frames[1:200], hung])
    for start in range(0, len(frames), size):
        pipeline.push(frames[start : start + size])
    said = [each.detail["health"] for each in pipeline.events if each.detail.get("channel") == "presence"]
    assert said == ["stuck", "healthy", "stuck"]
    assert (
        beltwise.Pipeline.restore(pipeline.save()).status()["troubled_sources"]["default"]["channels"]["presence"]
        == "stuck"
    )


@pytest.mark.parametrize("is_barrier", [True, False])
def test_a_pause_is_no_fault_of_a_channel_that_rests_between_items(belt, is_barrier):
    data = belt(100)
    gate = {"kind": "gate", "channel": "presence", "on": 0.6, "off": 0.4}
    level = np.where(data.X["presence"] > 0.5, 1.0 if is_barrier else data.X["presence"], 0.0)
    X = data.X | {"presence": level}
    pipeline = beltwise.Pipeline(beltwise.fit(X, data.y, segmenter=gate))
    assert pipeline.push(X)
    pipeline.push(X | {"presence": 0 * level})
    assert not pipeline.counts["channels_stuck"]


@pytest.mark.parametrize("covariance", [None, "shared", "diagonal"])
def test_a_machine_that_is_off_as_in_training_is_not_stuck(covariance):
    rng = np.random.default_rng(0)

    def shift(running, off):
        return np.vstack([rng.normal([10, 5], 1, (running, 2)), np.zeros((off, 2))])

    X, y = np.vstack([shift(100, 60) for _ in range(6)]), (["on"] * 100 + ["off"] * 60) * 6
    model = beltwise.fit(X, y, segmenter={"kind": "hmm", "hmm": {"background": "off"}}, covariance=covariance)
    pipeline = beltwise.Pipeline(model)
    assert len(pipeline.push(shift(1000, 300))) == 1
    assert not pipeline.counts["channels_stuck"]


def test_an_idle_that_training_hardly_saw_is_no_hang_and_a_hang_still_is(belt):
    data = belt(100)
    idle = data.frames[:1].round()
    X = dict(zip(data.X, np.vstack([idle, idle, data.frames]).T, strict=True))
    pipeline = beltwise.Pipeline(beltwise.fit(X, [None, None, *data.y], segmenter={"kind": "hmm"}, covariance="full"))
    pipeline = beltwise.Pipeline.restore(pipeline.save())
    for frame, is_stuck in ((idle, False), (data.frames[:1], True)):
        pipeline.push(data.frames)
        pipeline.push(frame.repeat(150, axis=0))
        assert bool(pipeline.counts["channels_stuck"]) == is_stuck


def test_a_key_that_is_nan_lies_between_items():
    pipeline = beltwise.Pipeline(beltwise.fit([[0.0], [1], [5], [7]], [0, 0, 1, 1]), segmenter={"kind": "key"})
    (decisions,) = pipeline.process([Block(np.zeros((5, 1)), key=[1.0, 1.0, np.nan, np.nan, 2.0], end=True)])
    assert decisions.key == [1, 2]
