"""A change of settings or model gives each object one decision, and a refused entry changes nothing."""

import numpy as np
import pytest

import beltwise
from beltwise import InputError
from beltwise.configs.line import LineSettings
from beltwise.stream.log import Block, Configure, Labelling, Sample, Stop
from beltwise.stream.outputs import Refusal

GATE = {"kind": "gate", "channel": "x", "on": 3, "off": 2}
SEGMENTERS = [
    {"kind": "key"},
    GATE,
    GATE | {"on": 4, "silence": 9},
    {"kind": "trigger"},
    {"kind": "key", "max_frames": 9},
]


def model_of(*features):
    means = {"low": np.arange(len(features)) + 5.0, "high": np.arange(len(features)) + 9.0}
    densities = {name: {"mean": mean, "covariance": np.eye(len(features))} for name, mean in means.items()}
    return beltwise.define(densities, features=features)


def outcomes(decisions):
    return [(each["first"], each["last"], each["class"], *each["flags"]) for each in decisions]


@pytest.mark.parametrize("after", SEGMENTERS)
@pytest.mark.parametrize("before", SEGMENTERS)
def test_an_open_item_goes_on_under_another_segmenter(line, before, after):
    pipeline = beltwise.Pipeline(line.model, segmenter=before)
    decisions = pipeline.push([6, 6], key="a", start=True) + pipeline.configure(segmenter=after)
    decisions += pipeline.push([9, 9, 9], key="a", end=True)
    assert outcomes(decisions) == [(0, 4, "high")]


@pytest.mark.parametrize("segmenter", SEGMENTERS)
def test_an_item_that_a_restart_cuts_gets_the_fallback_once(line, segmenter):
    pipeline = beltwise.Pipeline(line.model, segmenter=segmenter)
    pipeline.push([6, 6], key="a", start=True)
    (batch,) = pipeline.process([Stop(resumes=True)])
    assert outcomes(batch) == [(0, 1, "low", "gap")]
    pipeline = beltwise.Pipeline.restore(pipeline.save())
    assert pipeline.push([9, 9, 9], key="a", end=True) == []
    assert pipeline.counts["frames_after_decision"] == 3


@pytest.mark.parametrize(("limit", "flags"), [({"max_frames": 2}, ["overlong"]), ({"early_frames": 2}, [])])
def test_an_open_item_that_is_longer_than_a_new_limit_gets_one_decision(line, limit, flags):
    pipeline = line("key")
    decisions = pipeline.push([5] * 4, key="a") + pipeline.configure(segmenter={"kind": "key", **limit})
    decisions += pipeline.push([9] * 9, key="a", end=True)
    assert [(each["class"], each["flags"]) for each in decisions] == [("low", flags)]


def test_a_new_silence_holds_for_an_open_item(line):
    pipeline = line("key", silence=100)
    pipeline.tick(0), pipeline.push([5], key="a"), pipeline.tick(1)
    assert pipeline.configure(segmenter={"kind": "key", "silence": 3}) + pipeline.tick(2) == []
    assert len(pipeline.tick(3)) == 1


def test_an_open_item_that_a_new_model_cannot_read_gets_the_fallback_once(line):
    pipeline = line("key")
    decisions = pipeline.push([5, 5], key="a") + pipeline.configure(model_of("x", "y"))
    decisions += pipeline.push([[9, 10]] * 3, key=["a", "a", "b"], end=True)
    assert outcomes(decisions) == [(0, 1, "low", "gap"), (4, 4, "high")]


def test_a_new_hmm_splits_no_item(belt):
    data = belt(60)
    models = [
        beltwise.fit(data.X, data.y, segmenter={"kind": "hmm", "hmm": {"lag": lag}}, covariance="full")
        for lag in (16, 6)
    ]
    pipeline, decisions = beltwise.Pipeline(models[0]), []
    for turn, part in enumerate(np.split(data.frames, [(first + last + 1) // 2 for first, last in data.spans])):
        decisions += pipeline.push(part) + pipeline.configure(models[turn % 2])
    assert [(each["first"], each["last"]) for each in decisions + pipeline.end()] == data.spans


@pytest.mark.parametrize("features", ["yx", "zx"])
def test_a_model_that_would_misread_the_frames_is_refused(features):
    pipeline = beltwise.Pipeline(model_of("x", "y"))
    with pytest.raises(InputError, match="the line's order"):
        pipeline.configure(model_of(*features))
    assert pipeline.channels == ("x", "y")


def test_a_change_of_the_channels_is_said():
    (event,) = beltwise.Pipeline(model_of("x", "y")).process([Configure(None, {"": model_of("y", "x")})])
    assert "A frame now holds 'y', 'x'" in event.message


@pytest.fixture
def busy(line):
    """With a decided item and an open one. Its `is_unchanged` passes over the counts."""
    pipeline = line(settings={"contexts": {"dim": {}}, "max_sources": 1})
    pipeline.push([5, 0, 5], time=1.0, seq=0, epoch=1)

    def state():
        copy = beltwise.Pipeline.restore(pipeline.save())
        copy.counts.clear()
        return copy.save()

    before = state()
    pipeline.is_unchanged = lambda: state() == before
    return pipeline


@pytest.mark.parametrize(
    "entry",
    [
        Block(np.ones((1, 2)), context="dim", end=True),
        Block(np.ones((2, 1)), seq=9, epoch=2, key=["a"]),
        Block(np.ones((1, 1)), "another"),
        Block(np.ones((1, 1)), seq=-1, epoch=2),
        Labelling("lwo", item=0),
        Labelling("lwo", since=0, until=2),
        Labelling("low", item=1),
        Labelling("low", key="k"),
        Labelling("low", "another", 0),
        Labelling("low", since=5, until=6),
        Sample("lwo", "low", 1, 2),
        Sample("low", "lwo", 1, 2),
        Configure(LineSettings(segmenter={"kind": "hmm"})),
        Configure(None, {"pears": model_of("x")}),
        Configure(LineSettings(), accepted={"default": True}),
    ],
)
def test_a_refused_entry_changes_nothing(busy, entry):
    assert [type(each) for each in busy.process([entry])] == [Refusal]
    assert busy.is_unchanged()


@pytest.mark.parametrize(
    "call",
    [
        lambda pipeline: pipeline.push([0], context="dimm", seq=9, end=True),
        lambda pipeline: pipeline.push([0], seq=-1, epoch=2),
        lambda pipeline: pipeline.push([0], seq="7", epoch=2),
        lambda pipeline: pipeline.push([0], seq=2**70, epoch=2),
        lambda pipeline: pipeline.push([0], key=[1, 2]),
        lambda pipeline: pipeline.tick(np.nan),
        lambda pipeline: pipeline.configure(segmenter={"kind": "gate"}),
        lambda pipeline: pipeline.accept(),
    ],
)
def test_a_call_that_raises_changes_nothing(busy, call):
    with pytest.raises(InputError):
        call(busy)
    assert busy.is_unchanged()


def test_a_source_may_be_a_number(line):
    pipeline = line("frame")
    pipeline.push([5], np.int64(3), seq=np.int64(0), epoch=np.int64(1))
    assert beltwise.Pipeline.restore(pipeline.save()).label(0, "low", 3)
