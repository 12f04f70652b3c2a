"""Training on recordings with lost frames, and with labels to leave out."""

import numpy as np
import pytest

import beltwise
from beltwise import InputError

GATE = {"kind": "gate", "channel": "presence", "on": 0.6, "off": 0.4}
WINDOW = {"window": {"length": 5, "features": ["spread"]}}


def two_levels():
    """A window across the two would have a huge spread."""
    return np.random.default_rng(0).normal(np.repeat([0, 1e6], 200))[:, None]


def test_no_window_spans_lost_frames():
    by_groups = beltwise.fit(two_levels(), groups=np.repeat([0, 1], 200), front_end=WINDOW, covariance="full")
    for seq in (np.r_[:200, 900:1100], np.r_[:200, :200]):
        model = beltwise.fit(two_levels(), seq=seq, front_end=WINDOW, covariance="full")
        assert "Trained on 392 items" in model.report[0]
        assert beltwise.gaussians(model, "good")[0].mean == pytest.approx(beltwise.gaussians(by_groups, "good")[0].mean)


@pytest.mark.parametrize("segmenter", [GATE, {"kind": "hmm"}, GATE | {"early_frames": 2}])
def test_training_leaves_out_the_items_that_the_line_flags(belt, segmenter):
    data = belt(200)
    firsts, lasts = np.array(data.spans).T
    seq = np.delete(np.arange(len(data.y)), [*firsts[10:20], *(firsts[30:35] + 3), *lasts[50:53]])
    X = {name: column[seq] for name, column in data.X.items()}
    model = beltwise.fit(X, data.y[seq], seq=seq, segmenter=segmenter, covariance="full")
    pipeline, pieces = beltwise.Pipeline(model), np.split(seq, np.flatnonzero(np.diff(seq) > 1) + 1)
    decisions = [each for rows in pieces for each in pipeline.push(data.frames[rows], seq=int(rows[0]))]
    flagged = sum("gap" in each["flags"] for each in decisions)
    assert flagged == (10 if "early_frames" in segmenter else 18)
    assert f"Left out {flagged} of the items, for lost frames." in model.report


def test_a_label_that_is_left_out_is_no_class_and_joins_no_window():
    y = np.repeat(["a", "setup", "b"], [200, 50, 200])
    X = np.insert(two_levels(), 200, np.full((50, 1), 5e5), axis=0)
    model = beltwise.fit(X, y, front_end=WINDOW, segmenter={"leave_out": ["setup"]}, covariance="full")
    assert "Trained on 392 items: a 196, b 196." in model.report
    misspelt = beltwise.fit(X, y, front_end=WINDOW, segmenter={"leave_out": ["set-up"]}, covariance="full")
    assert "segmenter.leave_out: no frame has the label 'set-up'; did you mean 'setup'?" in misspelt.report


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"seq": ["x"] * 400}, "more than frame numbers"),
        ({"seq": np.arange(400) / 2}, "more than frame numbers"),
        ({"seq": np.arange(400) * 2}, "no recording is as long"),
        ({"y": [7] * 400, "segmenter": {"leave_out": [7]}}, "leaves no frame"),
    ],
)
def test_bad_input_names_the_cause(given, said):
    with pytest.raises(InputError, match=said):
        beltwise.fit(two_levels(), front_end=WINDOW, **given)
