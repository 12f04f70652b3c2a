"""Only a frame that really came before is a repeat."""

import time
from itertools import product

import msgspec
import numpy as np
import pytest

from beltwise import Pipeline, Sender
from beltwise.stream.log import Block
from beltwise.stream.outputs import Decisions
from beltwise.stream.pipeline.history import FrameHistory

FRAMES = np.random.default_rng(1).normal(size=(100_000, 2))
EPOCHS = pytest.mark.parametrize("epoch", [None, "monday"])


def numbers_decided(pipeline, blocks, frames=FRAMES):
    """Each block is its first row of `frames`, its length and its `seq`."""
    log = [Block(frames[row : row + length], seq=seq, epoch=1) for row, length, seq in blocks]
    return [first for each in pipeline.process(log) if isinstance(each, Decisions) for first in each.first.tolist()]


@EPOCHS
@pytest.mark.parametrize("frames", [FRAMES, np.zeros_like(FRAMES)], ids=["varied", "constant"])
def test_a_counter_of_16_bits_may_wrap(serve, ipc, epoch, frames):
    served = serve(journal=False)
    with Sender(ipc(), epoch=epoch, timeout=30) as sender:
        for at in range(0, len(frames), 100):
            sender.send(frames[at : at + 100], seq=np.uint16(at % 65536))
    assert [served.count(name) for name in ("items", "frames_repeated", "frames_lost", "restarts")] == [
        100_000,
        0,
        0,
        0,
    ]


@EPOCHS
@pytest.mark.parametrize("wild", [0, 50, 101, 700, 65_636, 10**12])
def test_one_wild_number_costs_no_frame(serve, ipc, epoch, wild):
    served = serve()
    with Sender(ipc(), epoch=epoch, timeout=30) as sender:
        for at, frame in enumerate(FRAMES[:1000]):
            sender.send(frame, seq=wild if at == 100 else at)
    assert (served.count("items"), served.count("frames_repeated")) == (1000, 0)


def test_a_counter_may_be_set_back_to_anywhere_and_a_call_be_tried_again(serve, ipc):
    served = serve()
    with Sender(ipc(), timeout=30) as sender:
        for row, seq in [(0, 0), (5000, 5000), (5000, 5000), (10_000, 3000)]:
            sender.send(FRAMES[row : row + 5000], seq=seq)
    assert (served.count("items"), served.count("frames_repeated")) == (15_000, 5000)


@pytest.mark.parametrize("period", [10, 256, 9999])
def test_any_counter_may_start_over(model, period):
    assert len(numbers_decided(Pipeline(model), [(at, 7, at % period) for at in range(0, 21_000, 7)])) == 21_000


@pytest.mark.parametrize("sent", [5000, 65_536])
@pytest.mark.parametrize("since", [0, 3000])
def test_a_true_repeat_is_dropped_however_it_is_cut(model, sent, since):
    pipeline = Pipeline(model)
    numbers_decided(pipeline, [(0, sent, 0)])
    again = [(at, 300, at) for at in range(since, sent + 300, 300)]
    assert numbers_decided(Pipeline.restore(pipeline.save()), again) == list(range(sent, again[-1][0] + 300))


def test_a_retry_across_a_wrap_is_a_repeat(model):
    blocks = [(0, 65_500, 0), (65_500, 100, 65_500), (65_600, 100, 64), (65_500, 100, 65_500), (65_600, 200, 64)]
    assert numbers_decided(Pipeline(model), blocks) == list(range(65_800))


def test_frames_that_were_missed_may_come_late_and_double_none(model):
    pipeline = Pipeline(model)
    order = [0, 1, 4, 5, 2, 3, 4, 5, 6]
    assert numbers_decided(pipeline, [(at, 1, at) for at in order]) == [0, 1, 4, 5, 2, 3, 6]
    assert (pipeline.counts["frames_lost"], pipeline.counts["frames_repeated"]) == (2, 2)


def test_many_wild_numbers_silence_nothing(model):
    blocks = [(at, 1, 10**6 + 7 * at if at % 10 == 5 else at) for at in range(2000)]
    assert len(numbers_decided(pipeline := Pipeline(model), blocks)) == 2000
    assert len(msgspec.msgpack.encode(pipeline.state.sources["default"].histories[0].spans)) < 500


@pytest.mark.parametrize("levels", [[-1, 1], [0, 1], [2048, 2049]], ids=str)
def test_frames_of_few_levels_are_told_apart(levels):
    before, *others = np.array(list(product(levels, repeat=8)), float)[:, None]

    def is_new(frame):
        history = FrameHistory(epoch=1)
        history.add(before, 0)
        return bool(history.new_rows(frame, 0))

    assert (is_new(before), all(map(is_new, others))) == (False, True)


def test_an_epoch_may_be_used_again_for_other_frames(model):
    pipeline = Pipeline(model)
    decided = [pipeline.push(FRAMES[row : row + 5], seq=0, epoch=epoch) for row, epoch in [(0, 0), (5, 1), (10, 0)]]
    assert list(map(len, decided)) == [5, 5, 5]


def test_a_snapshot_without_histories_still_knows_its_repeats(model):
    pipeline = Pipeline(model)
    numbers_decided(pipeline, [(0, 10, 0)])
    pipeline.state.sources["default"].histories.clear()
    assert numbers_decided(pipeline, [(5, 7, 5)]) == [10, 11]


@pytest.mark.parametrize("since", [0, 1024, 4096, 16_384])
@pytest.mark.parametrize("distance", [1 << 15, 1 << 16])
@pytest.mark.parametrize("frames", [FRAMES, FRAMES.round()], ids=["varied", "whole"])
def test_a_resend_from_a_whole_period_back_is_no_wrap(model, frames, since, distance):
    crash = since + distance
    blocks = [(at, 1024, at) for at in [*range(0, crash, 1024), *range(since, crash + 1024, 1024)]]
    assert numbers_decided(Pipeline(model), blocks, frames) == list(range(crash + 1024))


@pytest.mark.parametrize(("times", "items"), [("resent", 300), ("later", 556), ("of the counter", 556)])
def test_a_clock_tells_a_resend_of_constant_readings_from_a_wrap(model, times, items):
    pipeline, clock = Pipeline(model), 0 if times == "of the counter" else 1.8e9
    for seq in range(256):
        pipeline.push([0, 0], seq=seq, epoch=1, time=clock + seq)
    for seq in range(300):
        pipeline.push([0, 0], seq=seq, epoch=1, time=clock + seq + 256 * (times == "later"))
    assert pipeline.counts["items"] == items


def test_long_blocks_may_wrap(model):
    blocks = [(at, 5000, at % 65_536) for at in range(0, 100_000, 5000)]
    assert numbers_decided(Pipeline(model), blocks) == list(range(100_000))


@pytest.mark.parametrize(("lost", "length"), [(320, 16), (1000, 1), (5000, 200)])
def test_frames_may_be_lost_across_the_first_wrap(model, lost, length):
    later = [(at, length, at % 65_536) for at in range(65_520 + lost, 67_520 + lost, length)]
    assert len(numbers_decided(Pipeline(model), [(0, 65_520, 0), *later])) == 67_520


@pytest.mark.parametrize("frames", [FRAMES.round(), (FRAMES > 1.5) * 1.0], ids=["whole", "mostly idle"])
def test_a_counter_of_8_bits_may_wrap_over_equal_readings(model, frames):
    assert numbers_decided(Pipeline(model), [(at, 1, at % 256) for at in range(5000)], frames) == list(range(5000))


def test_a_retry_of_most_of_a_short_period_is_a_repeat(model):
    blocks = [(0, 256, 0), (256, 200, 0), (256, 200, 0), (456, 10, 200)]
    assert numbers_decided(Pipeline(model), blocks) == list(range(466))


def test_a_run_of_repeats_is_logged(serve, ipc, caplog):
    serve()
    with Sender(ipc(), timeout=30) as sender:
        for _ in range(2):
            sender.send(FRAMES[:500], seq=0)
        deadline = time.monotonic() + 30
        while "500 frames were dropped as repeats" not in caplog.text:
            assert time.monotonic() < deadline
            sender.line()
