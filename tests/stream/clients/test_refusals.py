import time

import beltwise


def test_a_sender_that_hears_refusals_goes_on(serve, ipc):
    served, reasons = serve(), []
    with beltwise.Sender(ipc(), on_refusal=reasons.append) as sender:
        sender.send([1, 2, 3])
        sender.flush()
        sender.send([0, 0])
        sender.label(99, "apple")
    assert (len(reasons), sender.refused, served.count("items")) == (2, 2, 1)


def test_a_sender_that_was_idle_does_not_call_the_service_silent(serve, ipc):
    serve()
    with beltwise.Sender(ipc()) as sender:
        sender.line()
        sender._connection.heard -= 60
        sender.send([0, 0])
        assert time.monotonic() - sender._connection.heard < 60
