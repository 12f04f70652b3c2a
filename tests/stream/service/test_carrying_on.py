"""What is under way on a live line when it is restarted, relabelled or told a wrong context."""

import logging
from itertools import islice

import numpy as np
import pytest

import beltwise
from beltwise import InputError, Receiver, Sender
from beltwise.stream.evaluation.journal_runner import JournalRunner
from beltwise.stream.log import Configure

KEYED = {"segmenter": {"kind": "key", "silence": 60}}


@pytest.mark.parametrize("after", [KEYED, {"segmenter": {"kind": "key", "silence": 70}}])
def test_a_clean_restart_within_an_item_gives_one_decision(serve, ipc, after):
    served = serve(line=KEYED)
    with Sender(ipc(), timeout=30) as sender:
        sender.send([[0, 0]], key="a")
        sender.flush()
        served.stop()
        serve(line=after)
        sender.send([[6, 6]] * 4 + [[0, 0]], key=list("aaaab"), end=True)
    with Receiver(ipc(), timeout=30) as receiver:
        decided = [(each["key"], each["first"], *each["flags"]) for each in islice(receiver, 2)]
    assert decided == [("a", 0, "gap"), ("b", 5)]


def test_the_actuator_hears_of_an_unknown_context(serve, ipc, caplog):
    served = serve(line={"contexts": {"left": {}}, "policy": {"target": "grenade", "miss": 9, "false_alarm": 1}})
    with caplog.at_level(logging.WARNING, "beltwise"), Sender(ipc(), timeout=30) as sender:
        sender.send(np.random.default_rng(0).normal(0, 0.5, (700, 2)), context="lfet")
    with Receiver(ipc(), timeout=30) as receiver:
        assert {(each["action"], *each["flags"]) for each in islice(receiver, 700)} == {("eject", "unknown_context")}
        assert [event.event for event in receiver.events] == ["unknown_context"]
    assert served.count("items_unknown_context") == 700
    assert "did you mean 'left'" in caplog.text


def test_the_line_decides_while_a_long_period_is_labelled_and_a_restart_loses_none(serve, ipc, until):
    served, items = serve(), 30_000
    with Sender(ipc(), timeout=30) as sender:
        sender.send(np.random.default_rng(0).normal(size=(items, 2)), time=5.0)
        sender.label(label="apple", since=0, until=9)
        sender.send([0, 0])
    counts = served.status()["counts"]
    assert counts["items"] == items + 1
    assert 0 < counts["labels"] < items
    served.stop()
    assert set(JournalRunner(served.state).play().label[:items]) == {"apple"}
    served = serve()
    until(lambda: served.count("labels") == items)
    assert served.count("labels_repeated") == 0


def test_a_journal_is_not_replayed_with_its_channels_swapped(serve, ipc):
    served = serve()
    with Sender(ipc(), timeout=30) as sender:
        sender.send([0, 6])
    served.stop()
    swapped = beltwise.fit({"red": [0, 1, 6, 7], "weight": [1, 0, 6, 8]}, ["apple"] * 2 + ["grenade"] * 2)
    with pytest.raises(InputError, match="alters what a frame holds"):
        JournalRunner(served.state, Configure(None, {"": swapped}))
