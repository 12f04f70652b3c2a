import time

import numpy as np
import pytest

import beltwise
from beltwise.stream.clients import receiver as receiver_module


def test_a_sender_that_hears_refusals_goes_on(serve, ipc):
    served, reasons = serve(), []
    with beltwise.Sender(ipc(), on_refusal=reasons.append) as sender:
        sender.send([1, 2, 3])
        sender.flush()
        sender.send([0, 0])
        sender.label(99, "apple")
    assert (len(reasons), sender.refused, served.count("items")) == (2, 2, 1)


def test_the_call_that_tells_of_a_refusal_loses_no_frames_of_its_own(serve, ipc, until):
    served = serve()
    with beltwise.Sender(ipc()) as sender:
        sender.send([1, 2, 3])
        until(lambda: sender.refused)
        with pytest.raises(beltwise.InputError, match="has 3 values"):
            sender.send(np.zeros((20_000, 2)))
    assert served.count("items") == 20_000


@pytest.mark.parametrize("error", [beltwise.InputError, OSError, TimeoutError])
def test_an_error_that_ends_a_sender_loses_none_of_the_frames_before_it(serve, ipc, error):
    served = serve()

    def sense():
        with beltwise.Sender(ipc()) as sender:
            if error is beltwise.InputError:
                sender.send([1, 2, 3])
            sender.send(np.zeros((200_000, 2)))
            if error is not beltwise.InputError:
                raise error("the camera is gone")

    with pytest.raises(error):
        sense()
    assert served.count("items") == 200_000


def test_a_timeout_says_how_much_of_its_call_was_queued(ipc):
    with (
        pytest.raises(TimeoutError, match=r"queued 5\d\d,\d+ of its 600,000"),
        beltwise.Sender(ipc(), timeout=0.05) as sender,
    ):
        sender.send(np.zeros((600_000, 2)))


def test_a_receiver_that_closes_while_the_service_is_away_says_what_may_come_again(serve, ipc, caplog, monkeypatch):
    monkeypatch.setattr(receiver_module, "_SECONDS_TO_LEAVE", 0.05)
    served = serve()
    with beltwise.Sender(ipc()) as sender:
        sender.send([0, 0])
    with beltwise.Receiver(ipc(), name="ejector") as receiver:
        assert len(receiver.receive(30)) == 1
        served.stop()
    assert f"with start={receiver.position}" in caplog.text


def test_a_sender_that_was_idle_does_not_call_the_service_silent(serve, ipc):
    serve()
    with beltwise.Sender(ipc()) as sender:
        sender.line()
        sender._connection.heard -= 60
        sender.send([0, 0])
        assert time.monotonic() - sender._connection.heard < 60
