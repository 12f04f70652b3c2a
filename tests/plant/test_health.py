"""Each trouble of a real service shows in its health, and clears when it ends."""

import json

import numpy as np
import pytest

from beltwise import Receiver, Sender
from beltwise.plant import health
from beltwise.stream.service import vigil
from tests.small_line import POLICY, items, trained


@pytest.fixture
def line(serve, monkeypatch):
    monkeypatch.setattr(vigil, "LEAST_SILENCE", 0.3)
    monkeypatch.setattr(health, "_LONGEST_WAIT", 0.3)
    return serve(
        trained("full"), {"policy": POLICY, "learning": {"enabled": False, "audit": 0.3}}, tap="tcp://127.0.0.1:*"
    )


def said(line):
    return " ".join(trouble.said for trouble in health.health_of(line.status()).troubles)


def send(line, X):
    with Sender(line["listen"]) as sender:
        sender.send(X)


def test_a_flood_of_defects_and_a_moved_sensor(line, command):
    send(line, items(1, 1000)[0])
    assert command("status", "--state", line.state).startswith("Healthy.\n")  # though the audit ejects a third
    send(line, items(2, 500, share=0.7)[0])
    assert "% of the latest 500 items were rejected" in said(line)
    assert json.loads(command("status", "--json", "--state", line.state))["health"] == "attention"
    send(line, items(3, 1000)[0] + [0, 0, 9])
    assert "The readings of default have moved, in 'size'" in said(line)
    send(line, items(4, 1000)[0])
    assert said(line) == ""


def test_a_line_that_sorts_into_bins_is_healthy(serve):
    X, _ = items(1, 1000, share=0.5)
    line = serve(trained("full"), {"policy": {"priors": {"apple": 0.51, "grenade": 0.49}}})
    send(line, X)
    assert said(line) == ""


def test_a_silent_sensor_but_not_one_that_has_ended(line, until):
    with Sender(line["listen"], "camera") as sender:
        sender.send(items(1, 10)[0])
        until(lambda: "The sensor camera has been silent" in said(line))
    assert said(line) == ""


def test_decisions_that_nobody_takes(line, until):
    with Receiver(line["listen"], name="ejector") as receiver:
        receiver.receive(0.2)
    send(line, items(1, 786)[0])
    until(lambda: "786 decisions have not been delivered" in said(line))
    with Receiver(line["listen"], name="ejector") as receiver:
        until(lambda: [receiver.receive(0.05), not said(line)][1])


def test_decisions_that_no_receiver_has_ever_come_for(serve, monkeypatch, until):
    monkeypatch.setattr(health, "_LONGEST_WAIT", 0.1)
    line = serve(trained("full"), {"policy": POLICY})
    send(line, items(1, 40)[0])
    until(lambda: "40 decisions have not been delivered" in said(line))
    with Receiver(line["listen"], watching=True) as watcher:
        until(lambda: [watcher.receive(0.05), not said(line)][1])


def test_a_failed_channel_and_a_line_that_is_gone(line):
    send(line, np.where([False, False, True], np.nan, items(1, 300)[0]))
    assert "The channel size of default gives no readings" in said(line)
    send(line, items(2, 300)[0])
    assert said(line) == ""
    assert health.health_of(None).level == "down"


def test_a_joined_sensor_that_is_absent_slips_or_finds_no_other(serve, until):
    model = trained("full")
    first, *rest = model.features
    sensors = {"scale": {"channels": [first]}, "camera": {"channels": rest, "offset": 500}}
    line = serve(model, {"policy": POLICY, "join": {"by": "position", "tolerance": 20, "sensors": sensors}})
    X, places = items(1, 100)[0], np.arange(100) * 100
    with Sender(line["listen"]) as sender:
        for start, slip, trouble in (
            (10_000, 15, "The sensor camera sees items +14.4 from its offset."),
            (20_000, 50, "Many parts find no other"),
            (30_000, None, "Items lack the part of the sensor camera."),
        ):
            sender.send(X[:, :1], source="scale", position=start + places)
            if slip:
                sender.send(X[:, 1:], source="camera", position=start + places + 500 + slip)
            else:
                sender.end()
            sender.flush()
            until(lambda: trouble in said(line))  # noqa: B023


def test_joined_sensors_fall_silent_by_their_own_names_until_they_end(serve, monkeypatch, until):
    monkeypatch.setattr(vigil, "LEAST_SILENCE", 0.3)
    first, *rest = trained("full").features
    sensors = {"scale": {"channels": [first]}, "camera": {"channels": rest}}
    line, X = serve(trained("full"), {"policy": POLICY, "join": {"by": "key", "sensors": sensors}}), items(1, 10)[0]
    with Sender(line["listen"]) as sender:
        sender.send(X[:, :1], source="scale", key=list(range(10)))
        sender.send(X[:, 1:], source="camera", key=list(range(10)))
        until(lambda: line.status()["silent_sources"].keys() == {"scale", "camera"})
    assert said(line) == ""
