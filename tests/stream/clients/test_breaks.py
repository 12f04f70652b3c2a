"""What a sender's breaks mean reaches the line."""

from itertools import islice

import numpy as np
import pytest

from beltwise import Pipeline, Receiver, Sender
from beltwise.stream.clients.pacing import Pacer
from beltwise.stream.log import Block, Stop
from beltwise.stream.outputs import Decisions

LANES = {"contexts": {"export": {}, "home": {}}}
KEYS = list("..aaaa..bbbbcccc..dddd..")
BREAKS = {
    "lost inside": [(0, 3, 0), (5, 24, 5)],
    "lost beginning": [(0, 7, 0), (9, 24, 9)],
    "lost end": [(0, 4, 0), (7, 24, 7)],
    "lost boundary": [(0, 11, 0), (13, 24, 13)],
    "restart inside": [(0, 4, 900), (4, 24, 0)],
    "restart before": [(0, 8, 900), (8, 24, 0)],
    "restart at a boundary": [(0, 12, 900), (12, 24, 0)],
}
"""Each block is its first row, the row after its last, and its `seq`."""


def contexts_decided(endpoint, count):
    with Receiver(endpoint, timeout=30) as receiver:
        return [each.get("context") for each in islice(receiver, count)]


def test_a_service_that_has_lost_its_record_is_told_the_context_again(serve, ipc):
    served = serve(line=LANES, journal=False)
    with Sender(ipc(), timeout=30) as sender:
        sender.send([0, 0], context="export")
        assert contexts_decided(ipc(), 1) == ["export"]
        sender.flush()
        served.stop()
        serve(line=LANES, journal=False)
        sender.send([0, 0])
        assert contexts_decided(ipc(), 1) == ["export"]


def test_another_sender_may_still_change_the_context(serve, ipc):
    serve(line=LANES)
    with Sender(ipc(), timeout=30) as camera, Sender(ipc(), timeout=30) as panel:
        for sender, context in [(camera, "export"), (panel, "home"), (camera, None), (camera, None)]:
            sender.send([0, 0], context=context)
            sender.flush()
    assert contexts_decided(ipc(), 4) == ["export", "home", "home", "home"]


@pytest.mark.parametrize("kind", ["key", "trigger"])
@pytest.mark.parametrize("name", BREAKS)
def test_a_recording_is_sent_with_the_breaks_that_scoring_sees(serve, ipc, model, kind, name):
    frames, keys = np.random.default_rng(0).normal(size=(24, 2)), [key.strip(".") for key in KEYS]
    blocks = [Block(frames[start:stop], seq=seq, key=keys[start:stop]) for start, stop, seq in BREAKS[name]]
    outputs = Pipeline(model, segmenter={"kind": "key"}).process([*blocks, Stop()])
    scored = [decision for each in outputs if isinstance(each, Decisions) for decision in each]
    served = serve(line={"segmenter": {"kind": kind}})
    with Sender(ipc(), timeout=30) as sender:
        pacer = Pacer(sender, None, marked_contexts=sender.line()["marked_contexts"])
        for block in blocks:
            pacer.send(block)
    assert served.count("items") == len(scored)
    with Receiver(ipc(), timeout=30) as receiver:
        for sent, expected in zip(islice(receiver, len(scored)), scored, strict=True):
            assert all(sent[field] == expected[field] for field in ("key", "first", "last", "flags", "action"))
