"""The same log gives the same decisions, however it is cut."""

from functools import cache
from itertools import pairwise, product

import numpy as np
import pytest

import beltwise
from beltwise.stream.log import Block, Stop
from beltwise.stream.outputs import Decisions

GATE = {"kind": "gate", "channel": "presence", "on": 0.6, "off": 0.4, "min_frames": 2, "max_frames": 7}
SEGMENTERS = {
    "frame": {"kind": "frame"},
    "key": {"kind": "key"},
    "gate": GATE,
    "early frames": GATE | {"early_frames": 3},
    "early confidence": GATE | {"early_confidence": 0.999},
    "barrier": {"kind": "trigger", "channel": "presence"},
    "messages": {"kind": "trigger"},
    "hmm": {"kind": "hmm", "hmm": {"states": 2, "lag": 6}},
    "alarm": {"kind": "alarm", "min_frames": 2, "off_frames": 3},
}
FRONT_ENDS = {
    "none": None,
    "corrections": {
        "stuck_frames": 3,
        "channels": {"weight": {"references": [(0, 1), (100, 99), (300, 305)], "saturates": (-50, 300)}},
        "baseline": {"presence": "presence", "frames": 80},
        "derived": {"ratio": "weight / (30 + diameter)"},
    },
    "windows": {"window": {"length": 3, "step": 2, "features": ["mean", "slope"], "bands": [(0.3, 0.5)]}},
}
SOURCES, FRAMES = 5, 120


@pytest.fixture(scope="module")
def trained(belt):
    @cache
    def train(segmenter, front_end):
        data, cutting = belt(150), dict(SEGMENTERS[segmenter])
        if front_end == "windows" and "channel" in cutting:
            cutting["channel"] = "mean(presence)"
        given = {"X": data.X, "y": data.y, "items": data.items}
        if segmenter == "alarm":  # the empty belt is normal
            given = {"X": {name: column[np.equal(data.y, None)] for name, column in data.X.items()}}
        if front_end == "monitor":  # keen, so that many alarms come and go
            return beltwise.fit(data.X, segmenter=cutting, front_end={"monitor": {"false_alarm_rate": 0.2}})
        return beltwise.fit(**given, segmenter=cutting, front_end=FRONT_ENDS[front_end], covariance="diagonal")

    return train


def blocks_of(data, source, cuts):
    """With missing values, a hole at frame 50, a restart at frame 90, and a start message every 10 frames."""
    offset, blocks = source * FRAMES, []
    frames = np.where(np.random.default_rng(0).random(data.frames.shape) < 0.02, np.nan, data.frames)
    for start, stop in pairwise(np.union1d(cuts, range(0, FRAMES + 1, 10)).tolist()):
        rows, seq = slice(offset + start, offset + stop), start + source * (start >= 50) if start < 90 else start - 90
        keys = ["" if item is None else item for item in data.items[rows]]
        block = Block(frames[rows], f"line {source}", seq, "ab"[start >= 90], keys, list(range(start, stop)))
        block.start = start % 10 == 0
        blocks.append(block)
    return blocks


def decided(outputs):
    decisions = [each for batch in outputs if isinstance(batch, Decisions) for each in batch]
    return sorted(decisions, key=lambda each: (each["source"], each["item"]))


@pytest.mark.parametrize(("segmenter", "front_end"), [*product(SEGMENTERS, FRONT_ENDS), ("alarm", "monitor")])
def test_blocks_calls_interleaving_and_restoring_change_nothing(belt, trained, segmenter, front_end):
    model, data = trained(segmenter, front_end), belt(100, seed=1)
    whole = beltwise.Pipeline(model)
    expected = decided(whole.process([*(b for at in range(SOURCES) for b in blocks_of(data, at, [0])), Stop()]))
    assert len(expected) > 2 * SOURCES
    for seed, cuts in enumerate((10, 50, 1000)):
        rng, pipeline, outputs = np.random.default_rng(seed), beltwise.Pipeline(model), []
        queues = [blocks_of(data, at, rng.integers(FRAMES, size=cuts)) for at in range(SOURCES)]
        turns = rng.permutation(np.repeat(range(SOURCES), [len(queue) for queue in queues]))
        log = [*(queues[at].pop(0) for at in turns), Stop()]
        for call, (start, stop) in enumerate(pairwise([0, *np.sort(rng.integers(len(log), size=12)), len(log)])):
            outputs += pipeline.process(log[start:stop])
            if call % 4 == 1:
                pipeline = beltwise.Pipeline.restore(pipeline.save())
        assert decided(outputs) == expected
        assert +pipeline.counts == +whole.counts


@pytest.mark.parametrize("segmenter", ["gate", "early confidence", "hmm", "alarm"])
def test_streams_that_agree_up_to_frame_20_emit_the_same_until_then(belt, trained, segmenter):
    one = belt(10, seed=1).frames[:70]
    other = np.concatenate([one[:21], belt(10, seed=2).frames[:49]])
    early, complete = [], []
    for frames in (one, other):
        for size in (1, 7):
            pipeline = beltwise.Pipeline(trained(segmenter, "none"))
            emitted = [pipeline.push(frames[at : at + size]) for at in range(0, 70, size)]
            early.append([each for batch in emitted[: 21 // size] for each in batch])
            complete.append([each for batch in emitted for each in batch] + pipeline.end())
    assert early[0]
    assert early == [early[0]] * 4
    assert complete[0] == complete[1] != complete[2] == complete[3]
    assert all([each["item"] for each in run] == list(range(len(run))) for run in complete)


@pytest.mark.parametrize("segmenter", SEGMENTERS)
def test_a_sender_may_reuse_its_array(belt, trained, segmenter):
    frames, results = belt(20, seed=1).frames[:150], []
    for buffer in (None, np.empty((3, 4))):
        pipeline, outputs = beltwise.Pipeline(trained(segmenter, "none")), []
        for at in range(0, 150, 3):
            x = np.positive(frames[at : at + 3], out=buffer)
            outputs += pipeline.process([Block(x, key=at // 9, start=at % 9 == 0)])
        results.append(decided(outputs))
    assert results[0]
    assert results[0] == results[1]
