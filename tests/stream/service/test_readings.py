"""Readings of single tags, through a real service."""

import time

import msgspec
import numpy as np
import polars as pl
import pytest
import zmq

from beltwise import InputError, Pipeline, Receiver, Sender

T0 = 1_714_557_600
LINE = {"tags": {"period": 1, "wait": 30}}
ROWS = [
    (tag, value, T0 + at // 2)
    for at, (tag, value) in enumerate(zip(["weight", "red"] * 400, np.linspace(0, 6, 800).tolist(), strict=True))
]
ROWS[100:102] = [("weight", "Bad Input", T0 + 50), ("blue", 1.0, T0 + 50)]


def essence(decisions):
    return [(each["item"], each["time"], each["posterior"]) for each in decisions]


@pytest.fixture
def expected(model):
    pipeline = Pipeline(model, **LINE)
    return essence(pipeline.push_readings(*zip(*ROWS, strict=True)) + pipeline.end())


def received(served, count):
    decisions = []
    with Receiver(served["listen"]) as receiver:
        while len(decisions) < count:
            decisions += receiver.receive(30)
    return decisions


def test_they_outlast_a_restart_and_a_resend(serve, expected):
    served = serve(line=LINE, max_message_bytes=4096)
    with Sender(served["listen"]) as sender:
        for row in ROWS[:20]:
            sender.send_readings(*row)
        sender.send_readings(*zip(*ROWS[20:301], strict=True))
    served.stop()
    served = serve(line=LINE, max_message_bytes=4096)
    with Sender(served["listen"]) as sender:
        table = pl.DataFrame(ROWS[299:], ["tag", "value", "time"], orient="row")
        sender.send_readings(table["tag"], table["value"], pl.from_epoch(table["time"]).dt.replace_time_zone("UTC"))
        sender.end()
    assert essence(received(served, 400)) == expected
    assert [served.count(f"readings_{name}") for name in ("repeated", "of_text", "of_unknown_tags")] == [2, 1, 1]


def test_a_plain_producer_sends_them_singly_or_in_lists(serve, plug, expected):
    served = serve(line=LINE, plain=True)
    into, out = plug(zmq.PUSH, served["pull"]), plug(zmq.PULL, served["push"])
    for tag, value, seconds in ROWS[:500]:
        into.send_json({"tag": tag, "value": value, "time": seconds, "quality": "Good"})
    for bad in ({"tag": ["a"], "value": [1, 2]}, {"tag": [["a"]], "value": 1}, {"readings": b"x", "tags": []}):
        into.send(msgspec.msgpack.encode(bad))
    into.send_json(dict(zip(("tag", "value", "time"), zip(*ROWS[500:], strict=True), strict=True)))
    into.send_json({"end": True})
    assert essence(out.recv_json() for _ in expected) == expected
    assert served.count("messages_malformed") == 3


def test_frames_go_on_while_the_tags_are_quiet(serve):
    served, began = serve(line={"tags": {"period": 0.05, "wait": 0.1, "stale": 0}}), time.time()
    with Sender(served["listen"]) as sender:
        sender.send_readings(["weight", "red"], [6, 6])
    decisions = received(served, 10)
    assert {each["class"] for each in decisions} == {"grenade"}
    assert decisions[0]["time"] >= began
    assert np.diff([each["time"] for each in decisions]) == pytest.approx(0.05, abs=1e-5)


def test_a_line_without_a_period_tells_the_sender(serve):
    with pytest.raises(InputError, match=r"tags\.period"), Sender(serve()["listen"]) as sender:
        sender.send_readings("weight", 1)
