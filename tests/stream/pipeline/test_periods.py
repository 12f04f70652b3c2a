"""A label by time reaches its items a few at a time, and says why it reaches none."""

import numpy as np
import pytest

import beltwise
from beltwise.stream.log import Block, Configure, Labelling, Stop, Tick
from beltwise.stream.outputs import Decisions
from beltwise.stream.pipeline.labels import ITEMS_A_TICK

ITEMS = 1000


@pytest.fixture
def running(line):
    """Makes a line on which two sources took turns, each with an item at every whole time below ITEMS."""

    def make(ticks=True, **learning):
        pipeline, x = line("frame", {"learning": learning}), np.random.default_rng(0).normal(5, 1, (ITEMS, 1))
        blocks = [
            Block(x[at : at + 100], name, time=list(range(at, at + 100)))
            for at in range(0, ITEMS, 100)
            for name in "ab"
        ]
        pipeline.process([Tick(0)] * ticks + blocks)
        return pipeline

    return make


def test_it_learns_the_same_in_steps_and_over_restarts(running):
    labels = [
        Labelling("low", "a", since=0, until=900),
        Labelling("high", "a", 850),
        Labelling("low", "b", since=5, until=9),
    ]
    at_once, pipeline = running(ticks=False), running()
    at_once.process(labels), pipeline.process(labels)
    given = [0, pipeline.counts["labels"]]
    while pipeline.state.queued_labels:
        pipeline = beltwise.Pipeline.restore(pipeline.save())
        assert pipeline.is_waiting
        (batch,) = pipeline.process([Tick(1), Block(np.ones((1, 1)), "c")])
        assert isinstance(batch, Decisions)
        given.append(pipeline.counts["labels"])
    assert max(np.diff(given)) <= ITEMS_A_TICK + len(labels)
    assert (given[-1], pipeline.counts["labels_corrected"]) == (904, 1)
    assert (pipeline.model.log_likelihood([4, 8]) == at_once.model.log_likelihood([4, 8])).all()


def test_many_short_periods_share_one_allowance(running):
    pipeline = running()
    pipeline.process([Labelling("low", "a", since=at, until=at + 100) for at in range(0, ITEMS, 100)])
    assert pipeline.counts["labels"] == ITEMS_A_TICK + 10
    pipeline.process([Stop()])
    assert pipeline.counts["labels"] == ITEMS


def test_a_call_from_python_returns_when_all_are_labelled(running):
    pipeline = running()
    assert pipeline.label(label="low", source="a", since=0, until=ITEMS)
    assert pipeline.counts["labels_learnt"] == ITEMS


def test_items_that_stop_waiting_meanwhile_are_counted(running):
    pipeline = running(wait_frames=2 * ITEMS)
    pipeline.process([Labelling("low", "a", since=0, until=ITEMS), Block(np.ones((ITEMS, 1)), "b"), Stop()])
    assert pipeline.counts["labels"] == ITEMS / 2 + ITEMS_A_TICK + 1
    assert pipeline.counts["labels"] + pipeline.counts["labels_too_late"] == ITEMS


def test_a_rollback_also_undoes_what_is_queued(running, line):
    pipeline = running()
    pipeline.process([Labelling("high", "a", since=0, until=ITEMS), Configure(None, {"": line.model}), Stop()])
    assert pipeline.counts["labels"] == ITEMS
    assert (pipeline.model.log_likelihood([4, 8]) == line.model.log_likelihood([4, 8])).all()


@pytest.mark.parametrize(
    ("named", "wait_frames", "cause"),
    [
        ({"since": 9, "until": 5}, 1000, "until must be later"),
        ({"since": 600.2, "until": 600.8}, 1000, "holds an item's first frame"),
        ({"since": 5e12, "until": 6e12}, 1000, "times from 500 to 999); check the unit"),
        ({"since": -9, "until": -5}, 5000, "times from 0 to 999); check the unit"),
        ({"key": "k"}, 5000, "check the key"),
        ({"since": 5, "until": 9}, 1000, "raise learning.wait_frames"),
        ({"item": 5}, 1000, "raise learning.wait_frames"),
    ],
)
def test_a_label_that_reaches_no_item_gets_its_real_cause(running, named, wait_frames, cause):
    (refusal,) = running(wait_frames=wait_frames).process([Labelling("low", "a", **named)])
    assert cause in refusal.message
    assert ("wait_frames" in refusal.message) == (refusal.reason == "labels_too_late") == ("wait_frames" in cause)
