"""Sender and Receiver, and the acknowledged protocol under them."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice, permutations

import msgspec
import numpy as np
import pytest
import zmq

from beltwise import InputError, Receiver, Sender

FRAMES = np.random.default_rng(1).normal(size=(100, 2))


def items(receiver, count):
    receiver.timeout = 30
    return [decision["item"] for decision in islice(receiver, count)]


@pytest.mark.parametrize("journal", [True, False])
@pytest.mark.parametrize("order", list(permutations(["service", "sender", "receiver"])), ids="-".join)
def test_any_start_order(serve, ipc, order, journal):
    with ExitStack() as stack:
        for role in order:
            if role == "service":
                serve(journal=journal)
            elif role == "sender":
                stack.enter_context(Sender(ipc(), timeout=30)).send(FRAMES)
            else:
                receiver = stack.enter_context(Receiver(ipc()))
            time.sleep(0.03)
        assert items(receiver, 100) == list(range(100))
        assert receiver.receive(0.02) is None


@pytest.mark.parametrize("journal", [True, False])
def test_a_stalled_reader_holds_the_sender_back_and_loses_nothing(serve, ipc, until, journal):
    served = serve(journal=journal, journal_megabytes=0.5, buffer_megabytes=0.2)

    def send():
        with Sender(ipc(), timeout=30) as sender:
            for _ in range(5000):
                sender.send(FRAMES[:30])

    with Receiver(ipc()) as receiver, ThreadPoolExecutor() as pool:
        until(lambda: receiver.receive(0.01) or receiver.position)
        sending = pool.submit(send)
        until(lambda: not served.status()["admitting"])
        assert served.count("frames") < 150_000
        assert items(receiver, 150_000) == list(range(150_000))
        sending.result()
    assert served.count("frames_repeated") == served.count("frames_lost") == 0


def test_clients_carry_on_across_a_restart(serve, ipc):
    served = serve()
    with Sender(ipc(), timeout=30) as sender, Receiver(ipc()) as receiver:
        sender.send(FRAMES)
        assert items(receiver, 40) == list(range(40))
        served.stop()
        sender.send(FRAMES)
        sender.label(3, "apple")
        served = serve()
        assert items(receiver, 160) == list(range(40, 200))
    assert served.count("labels_learnt") == 1


def test_where_a_receiver_starts(serve, ipc):
    serve()
    with Sender(ipc()) as sender:
        sender.send(FRAMES)
    with Receiver(ipc(), name="gate") as named:
        assert items(named, 10) == list(range(10))
    with Receiver(ipc()) as nameless:
        assert items(nameless, 5) == list(range(10, 15))
    with Receiver(ipc(), name="gate") as named:
        assert items(named, 1) == [10]
    with Receiver(ipc(), start=nameless.position) as resumed:
        assert items(resumed, 1) == [15]


def test_an_error_in_the_reader_repeats_only_the_decision_in_hand(serve, ipc):
    serve()
    with Sender(ipc()) as sender:
        sender.send(FRAMES)
    with pytest.raises(ZeroDivisionError), Receiver(ipc()) as receiver:
        items(receiver, 10)[1] / 0
    with Receiver(ipc()) as receiver:
        assert items(receiver, 1) == [9]


@pytest.mark.parametrize("take", [lambda receiver: next(iter(receiver)), lambda receiver: receiver.receive(30, 1)])
def test_a_slow_reader_acknowledges_within_a_block(serve, ipc, until, take):
    """So one that is killed does not act on the whole block again."""
    served = serve()
    with Sender(ipc()) as sender:
        sender.send(FRAMES)
    with Receiver(ipc(), name="gate", timeout=30) as receiver:
        for _ in range(3):
            take(receiver)
            time.sleep(0.02)
        until(lambda: served.status()["receivers"] == {"gate": 98})


def test_a_named_receiver_may_leave_just_after_a_restart(serve, ipc):
    served = serve()
    with Sender(ipc()) as sender:
        sender.send(FRAMES)
    with Receiver(ipc(), name="gate") as receiver:
        items(receiver, 10)
        served.stop()
        served = serve()
    assert served.status()["receivers"] == {"gate": 90}


def test_only_an_epoch_tells_a_repeat_from_a_restart(serve, ipc):
    served = serve()
    for epoch in ("monday", "monday", "tuesday"):
        with Sender(ipc(), epoch=epoch) as sender:
            sender.send(FRAMES)
    assert [served.count(name) for name in ("items", "frames_repeated", "restarts")] == [200, 100, 1]


def test_refused_frames_raise_and_refused_labels_do_not(serve, ipc):
    serve(max_message_bytes=1024)
    with Sender(ipc(), timeout=30) as sender:
        for frames, message in (([1, 2, 3], "has 3 values"), (np.zeros(5000), "max_message_bytes")):
            sender.send(frames)
            with pytest.raises(InputError, match=message):
                sender.flush()
        sender.label(99, "apple")
    assert sender.refused == 3


def test_a_sender_gives_up_only_when_told_to(ipc):
    with pytest.raises(TimeoutError, match="has not acknowledged"), Sender(ipc(), timeout=0.05) as sender:
        sender.send(FRAMES)


def test_a_child_process_that_never_closes_its_sender_loses_nothing(serve, ipc):
    served = serve()
    script = (
        "import beltwise, multiprocessing\n"
        f"def sense(): beltwise.Sender({ipc()!r}).send([[0, 0]] * 300)\n"
        "multiprocessing.get_context('fork').Process(target=sense).start()"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    assert served.count("items") == 300


@pytest.mark.parametrize(("last_line", "flags"), [("pass", []), ("raise OSError", ["gap"])])
def test_a_script_that_dies_does_not_call_its_open_item_complete(serve, ipc, last_line, flags):
    serve(line={"segmenter": {"kind": "gate", "channel": "red", "on": 3, "off": 2}})
    script = f"import beltwise\nbeltwise.Sender({ipc()!r}).send([[0, 0], [6, 6]])\n{last_line}"
    subprocess.run([sys.executable, "-c", script], check=False, timeout=60)
    with Receiver(ipc(), timeout=30) as receiver:
        assert next(iter(receiver))["flags"] == flags


def test_a_script_that_never_closes_its_sender_loses_nothing(serve, ipc):
    served = serve()
    script = f"import beltwise\nsender = beltwise.Sender({ipc()!r})\nfor _ in range(300): sender.send([0, 0])"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    assert served.count("items") == 300


def test_a_receiver_withholds_what_is_late(serve, ipc):
    serve(line={"deadline": {"seconds": 600, "counted_from": "time"}})
    with Sender(ipc()) as sender, Receiver(ipc()) as receiver:
        sender.send(FRAMES[:4], time=time.time() - np.array([700, 0, 700, 0]))
        assert (items(receiver, 2), receiver.expired) == ([1, 3], 2)


def test_the_protocol_as_documented(serve, ipc, plug):
    """In plain msgpack maps, as a client in another language speaks it."""
    served, dealer = serve(), plug(zmq.DEALER, ipc(), routing_id=b"a sensor's own id")

    def ask(**request):
        dealer.send(msgspec.msgpack.encode(request))
        return msgspec.msgpack.decode(dealer.recv())

    body = {"x": FRAMES[:3].tobytes(), "width": 2}
    assert ask(type="post", n=1, body=body) == {"type": "receipt", "done": 0, "resend": 0}
    assert ask(type="post", n=0, round=1, body=body) == {"type": "receipt", "done": 1}
    assert ask(type="post", n=0, round=1, body=body) == {"type": "receipt", "done": 1}
    assert ask(type="post", n=1, body={})["refused"][0][0] == 1
    subscribed = ask(type="subscribe", name="gate")
    delivery = msgspec.msgpack.decode(dealer.recv())
    assert (subscribed["next"], delivery["number"], delivery["stream"]) == (0, 0, subscribed["stream"])
    assert np.frombuffer(delivery["body"]["item"], "<i8").tolist() == [0, 1, 2]
    assert ask(type="ack", stream=subscribed["stream"], acked=2, leave=True)["type"] == "answer"
    assert served.status()["receivers"] == {"gate": 1}


def test_clients_may_come_and_go_all_day(launch, ipc):
    process = launch(f"--listen={ipc()}", "--no-journal")
    for _ in range(200):
        with Sender(ipc(), timeout=30) as sender:
            sender.send(FRAMES[:1])
    assert process.poll() is None
