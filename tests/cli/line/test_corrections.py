"""An operator sees a proposed correction on a running line, and accepts or rejects it."""

import socket
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import pytest

from beltwise import InputError, Receiver, Sender
from beltwise.stream.service.metrics import serving_metrics

APPLES_UNDER_A_NEW_LAMP = np.random.default_rng(1).normal(size=(400, 2)) + [0, -6]


def metrics_of(served):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with serving_metrics(port, lambda: {None: served.status()}), closing(HTTPConnection("127.0.0.1", port)) as client:
        client.request("GET", "/metrics")
        lines = client.getresponse().read().decode().splitlines()
    return dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))


def share_passed(endpoint):
    actions = []
    with Sender(endpoint, source="belt") as sender, Receiver(endpoint, name="ejector") as receiver:
        sender.send(APPLES_UNDER_A_NEW_LAMP)
        sender.flush()
        while len(actions) < len(APPLES_UNDER_A_NEW_LAMP):
            actions += [each["action"] for each in receiver.receive(30)]
    return actions.count("apple") / len(actions)


def test_a_proposal_is_shown_then_accepted_kept_over_a_restart_and_rejected(serve, ipc, command):
    served = serve()
    state = "--state", served.state
    with pytest.raises(InputError, match="no correction is proposed"):
        command("accept", *state)
    assert share_passed(ipc()) < 0.1
    assert "a correction is proposed, and labels give 0% of the evidence" in command("status", *state)
    assert float(metrics_of(served)['beltwise_proposed_shift{feature="red",source="belt"}']) == pytest.approx(-6, abs=1)

    assert "since an operator accepted it" in command("accept", *state)
    served.stop()
    served = serve()
    assert share_passed(ipc()) > 0.95
    assert "Saved against the frozen model" in command("status", *state)
    metrics = metrics_of(served)
    assert float(metrics['beltwise_corrected_shift{feature="red",source="belt"}']) == pytest.approx(-6, abs=1)
    assert float(metrics['beltwise_learning_savings{context="",figure="high"}']) > 0

    command("reject", "belt", *state)
    assert share_passed(ipc()) < 0.1
