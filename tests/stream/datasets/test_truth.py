"""The rules by which items get their labels."""

from collections import Counter
from itertools import groupby, pairwise

import numpy as np
import pytest

from beltwise.detectors.frontend.preprocessor import Preprocessor
from beltwise.detectors.frontend.settings import FrontEnd
from beltwise.detectors.frontend.windows import Window
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.stream.datasets.recording import Recording
from beltwise.stream.datasets.truth import FrameLabels, TrueItems
from beltwise.stream.log import Block


def column(text):
    return np.array([None if cell == "." else cell for cell in text], object)


def true_items(pipeline, labels, ids, cuts):
    truth = TrueItems(pipeline.layout.plans)
    for start, stop in pairwise([0, *cuts, len(labels)]):
        truth.add(Block(np.zeros((stop - start, 1))), column(labels[start:stop]), ids and column(ids[start:stop]))
    return truth.items["", "default"]


@pytest.mark.parametrize(
    ("labels", "ids", "expected"),
    [
        ("aab..aa", None, [(0, 1, "a"), (2, 2, "b"), (5, 6, "a")]),
        ("aaaa.bb", "1122.33", [(0, 1, "a"), (2, 3, "a"), (5, 6, "b")]),
        ("..a..b....", "1111222.33", [(0, 3, "a"), (4, 6, "b")]),
        ("a.b.aa", "1111..", [(0, 1, "a"), (2, 3, "b"), (4, 5, "a")]),
        ("aaxaa", None, [(0, 1, "a"), (3, 4, "a")]),
    ],
)
def test_true_items_are_the_same_however_the_table_is_cut(line, labels, ids, expected):
    inner = range(1, len(labels))
    for cuts in ([], inner, *([cut] for cut in inner)):
        assert true_items(line(leave_out=["x"]), labels, ids, cuts) == expected


def test_a_decision_takes_the_commonest_label_of_its_frames():
    rng, held = np.random.default_rng(0), FrameLabels()
    labels, item = column(rng.choice(list("abc..."), 600)), np.sort(rng.integers(150, size=600))
    held.add(Block(np.zeros((600, 1)), seq=0), labels)
    rows = [list(own) for _, own in groupby(range(600), item.__getitem__)]
    votes = [Counter(filter(None, labels[own])) for own in rows]
    first, last = (np.array([own[end] for own in rows]) for end in (0, -1))
    found = [held.take("default", first[half], last[half], None) for half in (slice(70), slice(70, None))]
    assert np.concatenate(found).tolist() == [max(sorted(vote), key=vote.get, default=None) for vote in votes]


def test_a_window_has_the_same_label_in_training_and_in_evaluation():
    window, held, labels = Window(length=7, step=3), FrameLabels(), np.arange(40).astype(str).astype(object)
    held.add(Block(np.zeros((40, 1)), seq=0), labels)
    last = np.arange(6, 40, 3)
    front = Preprocessor(FrontEnd(window=window), ["x"])
    trained = Recording.of(Dataset(np.zeros((40, 1)), ("x",))).through(FrontEnd(window=window), {})
    assert held.take("default", last - 2, last, front).tolist() == labels[last - 3].tolist()
    assert trained.rows.tolist() == (last - 3).tolist()
