"""Idle sources make room, and what a line holds for its sources is bounded."""

import numpy as np
import pytest

import beltwise
from beltwise import InputError
from beltwise.stream.log import Block, Tick
from beltwise.stream.outputs import Decisions

RNG = np.random.default_rng(0)
y = np.arange(3000) % 2
X = RNG.normal(size=(3000, 3)) + 6 * y[:, None]


@pytest.fixture(scope="module")
def model():
    return beltwise.fit(X, y, covariance="full")


def test_ended_sources_make_room_and_no_number_is_used_twice(model):
    pipeline, decided, rng = beltwise.Pipeline(model, max_sources=5), [], np.random.default_rng(0)
    for turn in range(300):
        pipeline.tick(turn)
        decided += pipeline.push(X[: rng.integers(1, 9)], f"tray {rng.integers(20)}", end=True)
        pipeline = beltwise.Pipeline.restore(pipeline.save()) if turn % 7 == 0 else pipeline
        assert len({each.slot for each in pipeline.state.sources.values()}) == len(pipeline.state.sources) <= 5
    assert len({(each["source"], each["item"]) for each in decided}) == len(decided) == pipeline.counts["frames"]
    assert pipeline.counts["sources_forgotten"] > 100
    assert len(pipeline.state.model_states[""].health.readings) <= 10


def test_the_source_that_was_silent_for_longest_goes_and_a_busy_one_never(model):
    pipeline = beltwise.Pipeline(model, max_sources=3, segmenter={"kind": "key", "silence": 1e9})
    for clock, source in enumerate("abca"):
        pipeline.tick(clock), pipeline.push(X[:1], source, key=1)
    with pytest.raises(InputError, match="no other is idle"):
        pipeline.push(X[:1], "d")
    pipeline.tick(700)
    assert [each["source"] for each in pipeline.push(X[:1], "d", key=1)] == ["b"]
    assert list(pipeline.state.sources) == ["a", "c", "d"]


def test_a_new_source_inherits_nothing(model):
    used, fresh = (beltwise.Pipeline(model, max_sources=1, learning={"drifting": ["x0"]}) for _ in range(2))
    used.push(X * [1, 1, 0] + [3, 0, 0], "old", key="k", time=5, end=True)
    assert used.status()["troubled_sources"]
    used.events.clear()
    got, expected = ([each["log_likelihood"] for each in line.push(X[:700], "new")] for line in (used, fresh))
    assert got == expected
    assert (used.events, used.status()["troubled_sources"]) == ([], {})
    model_state, clean = used.state.model_states[""], fresh.state.model_states[""]
    assert repr((model_state.monitor, model_state.health)) == repr((clean.monitor, clean.health))
    assert not used.label(0, 1, "new")
    assert not used.label(label=1, source="new", key="k")
    assert not used.label(label=1, source="new", since=5, until=6)
    assert used.label(3000, 0, "new")


def test_the_largest_open_items_are_decided_when_there_is_no_room(model):
    pipeline = beltwise.Pipeline(model, segmenter={"kind": "key"}, max_open_megabytes=0.1)
    log = [Block(X[::2][:frames], str(frames), key="k") for frames in (1400, 1500, 1300, 1200, 10)]
    (batch,) = pipeline.process([*log, Tick(0)])
    assert [(each["source"], each["flags"]) for each in batch] == [("1500", ["overlong"])]
    assert len(pipeline.save()) - len(beltwise.Pipeline(model).save()) < 0.1e6 + 2 * 1500 * 200
    outputs = pipeline.process([Block(X[:1], each.source, key="k", end=True) for each in log])
    assert [each["source"] for batch in outputs if isinstance(batch, Decisions) for each in batch] == [
        "1400",
        "1300",
        "1200",
        "10",
    ]


def test_an_open_item_takes_little_more_than_its_frames(model):
    pipeline = beltwise.Pipeline(model, segmenter={"kind": "key"})
    empty = len(pipeline.save())
    pipeline.process([Block(X[row : row + 1], key="k") for row in range(3000)])
    assert len(pipeline.save()) - empty < 1.05 * X.nbytes
    (whole,) = beltwise.Pipeline(model, segmenter={"kind": "key"}).push(X, key="k", end=True)
    assert pipeline.end() == [whole]


@pytest.mark.parametrize(("shift", "bytes_a_feature"), [(0, 88), (3, 430)])
def test_a_source_takes_what_the_manual_states(shift, bytes_a_feature):
    rng, sources, features = np.random.default_rng(0), 300, 200
    model = beltwise.fit(rng.normal(size=(3000, features)) + 6 * y[:, None], y, covariance="diagonal")
    pipeline = beltwise.Pipeline(model, learning={"wait_frames": 1})
    empty = len(pipeline.save())
    for source in range(sources):
        pipeline.process([Block(rng.normal(size=(40, features)) + shift, str(source))])
    assert len(pipeline.save()) - empty < sources * (bytes_a_feature * features + 1000)


@pytest.mark.parametrize("features", [3, 20, 200])
def test_few_normal_items_fit_ill_however_many_features_they_have(features):
    rng = np.random.default_rng(0)
    model = beltwise.fit(rng.normal(size=(3000, features)) + 6 * y[:, None], y, covariance="diagonal")
    assert (model.assess(rng.normal(size=(3000, features))).anomaly_score > model.novelty.ill_fit).mean() < 0.06
