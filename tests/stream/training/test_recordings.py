"""Training on recordings."""

import numpy as np
import polars as pl
import pytest

import beltwise
from beltwise import InputError

HMM = {"kind": "hmm", "hmm": {"states": 2}}
GATE = {"kind": "gate", "channel": "presence", "on": 0.6, "off": 0.4}


def decide(model, frames, policy=None, **block):
    pipeline = beltwise.Pipeline(model, policy)
    return pipeline.push(frames, **block) + pipeline.end()


@pytest.mark.parametrize("way", ["labels", "ranges", "times", "order", "orders"])
def test_every_way_to_train_an_hmm_finds_the_items(belt, way):
    data, unseen = belt(200), belt(200, seed=1)
    ranges = [(first, last + 1, label) for (first, last), label in zip(data.spans, data.truth, strict=True)]
    rows = np.arange(len(data.y))
    given = {
        "labels": {"y": data.y},
        "ranges": {"ranges": ranges},
        "times": {"ranges": [(since / 4, until / 4, label) for since, until, label in ranges], "time": rows / 4},
        "order": {"order": data.truth},
        "orders": {"order": {1: data.truth[100:], 0: data.truth[:100]}, "groups": 1 * (rows > data.spans[99][1])},
    }[way]
    decisions = decide(beltwise.fit(data.X, segmenter=HMM, covariance="full", **given), unseen.frames)
    assert [(each["first"], each["last"]) for each in decisions] == unseen.spans
    assert np.mean([each["class"] == truth for each, truth in zip(decisions, unseen.truth, strict=True)]) > 0.95


def test_an_hmm_splits_touching_items_that_a_gate_merges(belt):
    data, unseen = belt(1000, name="crowded"), belt(300, seed=1, name="crowded")
    found = {}
    for segmenter in (GATE, {"kind": "hmm", "hmm": {"states": 3}}):
        model = beltwise.fit(data.X, data.y, items=data.items, segmenter=segmenter)
        spans = {(each["first"], each["last"]) for each in decide(model, unseen.frames)}
        found[segmenter["kind"]] = len(spans & set(unseen.spans)) / 300
    assert found["gate"] < 0.6
    assert found["hmm"] > 0.85


@pytest.mark.parametrize("segmenter", [GATE, HMM, {"kind": "key"}])
def test_text_levels_pass_through_the_front_end_and_the_file(belt, tmp_path, segmenter):
    data = belt()
    stalks = np.where(data.y == "grenade", "pin", "stalk").astype(object)
    X = {"diameter": data.X["diameter"], "top": stalks, "presence": data.X["presence"]}
    front_end = {"stuck_frames": 3, "baseline": {"presence": "presence"}}
    model = beltwise.fit(X, data.y, items=data.items, discrete=["top"], segmenter=segmenter, front_end=front_end)
    model.save(tmp_path / "line.model")
    keys = ["" if item is None else item for item in data.items]
    assert [each["class"] for each in decide(beltwise.load(tmp_path / "line.model"), X, key=keys)] == data.truth


@pytest.mark.parametrize("segmenter", [GATE, HMM, GATE | {"early_frames": 2}])
def test_a_cap_is_certified_through_feed_training(belt, segmenter):
    data, unseen = belt(1000), belt(1000, seed=1)
    policy = beltwise.Policy(target="grenade", max_false_alarm=0.05)
    model = beltwise.fit(data.X, data.y, segmenter=segmenter, front_end={}, policy=policy, covariance="full")
    ejected = np.array([each["action"] == "eject" for each in decide(model, unseen.frames, policy)])
    assert ejected[np.equal(unseen.truth, "apple")].mean() <= 0.05
    assert ejected[np.equal(unseen.truth, "grenade")].mean() > 0.9
    with pytest.raises(InputError, match="a cap holds only"):
        beltwise.Pipeline(model, policy, segmenter=segmenter | {"early_confidence": 0.9})


def test_interleaved_groups_train_as_separate_recordings():
    X, window = np.random.default_rng(0).normal(size=(400, 1)), {"window": {"length": 5}}
    groups, mixed = np.repeat(["b", "a"], 200), np.arange(400).reshape(2, 200).T.ravel()
    models = [
        beltwise.fit(X[at], groups=groups[at], front_end=window, covariance="full") for at in (slice(None), mixed)
    ]
    assert models[0].version == models[1].version


def test_the_line_cannot_make_other_features_than_training_did(belt):
    data, front_end = belt(), {"baseline": {"presence": "presence", "frames": 300}}
    model = beltwise.fit(data.X, data.y, segmenter=GATE, front_end=front_end, covariance="full")
    beltwise.Pipeline(model, front_end=front_end | {"stuck_frames": 9})
    with pytest.raises(InputError, match=r"front_end\.baseline is not what the model was trained with"):
        beltwise.Pipeline(model, front_end={"baseline": {"presence": "presence", "frames": 9}})


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"segmenter": HMM}, "must be shown where the items are"),
        ({"segmenter": GATE, "order": ["apple"]}, "order needs a segmenter"),
        ({"segmenter": HMM, "order": ["apple"] * 500}, "cannot be aligned"),
        ({"segmenter": HMM, "order": []}, "the order is empty"),
        ({"segmenter": HMM, "ranges": [(5, 9, "a"), (8, 12, "b")]}, "overlaps an earlier one"),
        ({"segmenter": HMM, "ranges": [(5000, 5009, "a")]}, "holds no frame"),
        ({"segmenter": {"kind": "key"}}, "needs to know the items"),
        ({"segmenter": GATE | {"channel": "present"}}, "did you mean 'presence'"),
        ({"segmenter": GATE | {"on": 50}}, "no labelled item was found"),
        ({"front_end": {"window": {"length": 5000}}}, "no recording is as long"),
    ],
)
def test_bad_input_names_the_cause(belt, given, said):
    with pytest.raises(InputError, match=said):
        beltwise.fit(belt(20).X, **given)


@pytest.mark.parametrize("sample", [None, 500])
def test_no_window_spans_two_files(tmp_path, sample):
    rng = np.random.default_rng(0)
    for number in range(8):
        loud = number % 2
        pl.DataFrame({"x": rng.normal(0, 1 + 4 * loud, 250), "label": loud}).write_csv(tmp_path / f"{number}.csv")
    config = {"front_end": {"window": {"length": 100, "step": 50, "features": ["spread"]}}}
    assert "Trained on 32 items" in " ".join(beltwise.fit_files(tmp_path, config, sample=sample).report)
    whole = beltwise.fit_files(tmp_path, config | {"data": {"item": "file"}}, sample=sample)
    assert "Trained on 8 items" in " ".join(whole.report)
