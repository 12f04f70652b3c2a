"""An actuator's reports, and expiry by distance, through a real service."""

import csv
from contextlib import closing

import numpy as np
import pytest
import zmq

from beltwise import Receiver, Sender
from beltwise.stream.service.journalling.journal import Journal

LINE = {"policy": {"target": "grenade", "miss": 100, "false_alarm": 1}, "deadline": {"distance": 100, "wrap": 1000}}
GRENADES = np.full((5, 2), 6.0)


def test_status_export_and_replay_agree_on_what_happened(serve, ipc, command):
    served, belt = serve(line=LINE), [990]
    with Sender(ipc()) as sender:
        sender.send(GRENADES, position=[800, 900, 950, 970, 990])
        sender.report(5, "fired")  # before there is such an item
    with Sender(ipc()) as sender, Receiver(ipc(), timeout=30, encoder=lambda: belt[0]) as receiver:
        decisions = iter(receiver)
        receiver.report(first := next(decisions), "fired")
        belt[0] = 60
        for _ in range(2):
            receiver.report(second := next(decisions), "failed")
        receiver.report(second, "failed")
        sender.send(GRENADES[0], position=60)
        assert [first["item"], second["item"], next(decisions)["item"], receiver.expired] == [1, 4, 5, 2]
    status = served.status()
    card = status["contexts"][""]
    assert card["outcomes"] == {"eject": {"expired": 2, "fired": 1, "failed": 2}}
    assert (card["actions"], status["counts"]["reports_repeated"]) == ({"eject": 2, "pass": 4}, 1)
    assert "Of 6 decisions to eject: " in command("status", "--state", served.state)
    rows = csv.DictReader(command("export", "decisions", "--state", served.state).splitlines())
    assert [(row["outcome"], row["action_taken"]) for row in rows] == [
        *[("expired", "pass"), ("fired", "eject"), ("expired", "pass")],
        *[("failed", "pass"), ("failed", "pass"), ("", "eject")],
    ]
    with closing(Journal(served.state)) as journal:
        assert journal.recover().status()["contexts"][""] == card


def test_a_watcher_reports_nothing_and_a_lap_makes_no_decision_good_again(serve, ipc):
    served = serve(line=LINE)
    with Sender(ipc()) as sender:
        sender.send(GRENADES, position=[0, 300, 600, 900, 10])
    with Receiver(ipc(), watching=True, encoder=lambda: 10) as receiver:
        assert receiver.receive(30).item.tolist() == [4]
    assert served.count("decisions_expired") == 0


def test_plain_sockets_expire_by_distance_and_take_reports(serve, plug, until):
    served = serve(plain=True, line=LINE, heartbeat=1e6)
    into, out = plug(zmq.PUSH, served["pull"]), plug(zmq.PULL, served["push"])
    into.send_json({"x": GRENADES[:3].tolist(), "position": [0, 50, 150]})
    assert [out.recv_json()["expires_position"] for _ in range(2)] == [150, 250]
    for report in ({"item": 1, "outcome": "late"}, {"outcome": "fired"}, {"item": 1, "outcome": "too_late"}):
        into.send_json(report)
    until(lambda: served.count("decisions_too_late"))
    served.stop()
    status = serve(plain=True, line=LINE).status()
    assert status["contexts"][""]["outcomes"] == {"eject": {"expired": 1, "too_late": 1}}
    assert "reports_repeated" not in status["counts"]


def test_reports_are_taken_while_input_is_held_back(serve, ipc, until):
    served = serve(line=LINE, journal=False, buffer_megabytes=0.001)
    with Sender(ipc(), timeout=30) as sensor, Sender(ipc(), timeout=30) as actuator:
        sensor.send(GRENADES, position=0)
        until(lambda: not served.status()["admitting"])
        actuator.report(0, "fired")
        actuator.flush()
        assert served.count("decisions_fired") == 1
        sensor.close(flush=False)


@pytest.mark.parametrize(("actuator", "taken"), [(False, {"eject": 5}), (True, {"eject": 1, "pass": 4})])
def test_only_what_an_actuator_withholds_counts_as_passed(serve, ipc, actuator, taken):
    served = serve(line=LINE)
    with Sender(ipc()) as sender:
        sender.send(GRENADES, position=[0, 200, 400, 600, 800])
    with Receiver(ipc(), actuator=actuator) as slow:
        assert (slow.receive(30).item.tolist(), slow.expired) == ([4], 4)
    assert served.status()["contexts"][""]["actions"] == taken


@pytest.mark.parametrize(("is_actuator", "taken"), [(None, {"eject": 3}), (True, {"eject": 2, "pass": 1})])
def test_push_beside_a_receiver_may_be_a_slow_logger(serve, ipc, until, is_actuator, taken):
    served = serve(line=LINE, push=ipc("logger"), push_is_actuator=is_actuator)
    with Sender(ipc()) as sender:
        for position in (0, 60, 120):
            sender.send(GRENADES[0], position=position)
            with Receiver(ipc(), name="ejector") as ejector:
                assert len(ejector.receive(30)) == 1
    until(lambda: served.count("decisions_expired"))
    assert served.status()["contexts"][""]["actions"] == taken
