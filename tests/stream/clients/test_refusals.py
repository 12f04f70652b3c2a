import beltwise


def test_a_sender_that_hears_refusals_goes_on(serve, ipc):
    served, reasons = serve(), []
    with beltwise.Sender(ipc(), on_refusal=reasons.append) as sender:
        sender.send([1, 2, 3])
        sender.flush()
        sender.send([0, 0])
        sender.label(99, "apple")
    assert (len(reasons), sender.refused, served.count("items")) == (2, 2, 1)
