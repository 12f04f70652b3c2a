"""The OPC UA bridge as a process, between a real server and a real line."""

import asyncio
import signal
import time
from datetime import UTC, datetime

import pytest
from asyncua import ua

import beltwise
from beltwise.bridges.link import Heartbeat
from beltwise.bridges.nodes import Target, plain
from beltwise.bridges.opcua import OpcUaLink
from beltwise.configs.bridge import OpcUa
from beltwise.stream.clients.control import ask_service
from beltwise.stream.service.turn import Complaints
from beltwise.stream.wire.protocol import Ask
from tests.fixtures.plant_servers import certify

NODES = {
    "Weight": "Float",
    "Red": "Int16",
    "Serial": "String",
    "Count": "UInt16",
    "Taken": "UInt16",
    "Eject": "Boolean",
    "Key": "Int32",
    "Class": "String",
    "Sequence": "Byte",
    "Done": "Byte",
    "Beat": "UInt16",
    "Alive": "Boolean",
    "Verdict": "String",
    "Judged": "Boolean",
    "ReadOnly": "Int16",
}


def nodes(**names):
    return {field.rstrip("_"): f"ns=2;s={name}" for field, name in names.items()}


FRAMES = {"nodes": nodes(weight="Weight", red="Red", key="Serial"), **nodes(trigger="Count", taken="Taken")}
DECISIONS = {
    "nodes": nodes(action="Eject", key="Key", class_="Class", sequence="Sequence"),
    "codes": {"apple": False, "grenade": True},
}


def config(controller, **more):
    ways = {"heartbeat": "nsu=urn:plc;s=Beat", "alive": "ns=2;s=Alive", "frames": [FRAMES], "decisions": [DECISIONS]}
    return {"url": controller.url, "security": "none"} | ways | more


def measure(controller, number):
    controller.set(Weight=6.0 * (number % 2), Red=6 * (number % 2), Serial=str(100 + number), Count=number)


def test_items_go_in_and_decisions_come_out_whatever_is_killed(launch, controller, bridge, until, ipc, tmp_path):
    service = launch("--listen", ipc())
    running = bridge(opcua=config(controller.start(NODES)))

    def is_done(number):
        return controller["Taken"] == number and controller["Key"] == 100 + number and controller["Sequence"] >= number

    for number in (1, 2):
        measure(controller, number)
        until(lambda: is_done(number))  # noqa: B023
    decided = [each for each in controller.written if each[0] in ("Eject", "Key", "Class", "Sequence")]
    assert decided[:4] == [("Eject", True), ("Key", 101), ("Class", "grenade"), ("Sequence", 1)]

    until(lambda: not ask_service(tmp_path / "beltwise-state", Ask())["undelivered"])  # or the last may come again
    service.kill()
    until(lambda: controller.history("Alive")[-1:] == [False])
    beat = controller["Beat"]
    measure(controller, 3)
    until(lambda: controller.history("Alive")[-2:] == [False, False])
    assert (controller["Beat"], controller["Taken"]) == (beat, 2)
    running.kill()
    running = bridge(opcua=config(controller))
    launch("--listen", ipc())
    until(lambda: is_done(3) and controller["Alive"] and controller["Beat"] > beat)

    controller.unplug()
    until(lambda: "keeps trying" in running.log())
    with beltwise.Sender(ipc()) as sender:
        sender.send([0, 0], key=7)
    measure(controller, 4)
    controller.plug_in()
    until(lambda: is_done(4) and controller["Sequence"] == 5)
    assert controller.history("Key") == [101, 102, 103, 7, 104]
    running.terminate()
    assert running.wait() == 0
    assert not controller["Alive"]
    assert "Traceback" not in running.log()


def test_readings_labels_and_bad_nodes_behind_a_login(serve, controller, bridge, until, tmp_path):
    served = serve(line={"tags": {"period": 0.05, "wait": 0.1, "stale": 0}})
    keys, own, other = (certify(tmp_path / name) for name in ("plc", "own", "other"))
    controller.start(NODES, keys, ("line", "hunter2")).set(Weight=6.1, Red=6)
    readings = {"nodes": nodes(weight="Weight", red="Red", spare="Absent"), "seconds": 0.02}
    labels = {"nodes": nodes(item="Key", label="Verdict"), "trigger": "ns=2;s=Judged"}
    settings = {"url": controller.url, "username": "line", "password_env": "KEY", "alive": "ns=2;s=ReadOnly"}
    settings |= {"certificate": own[0], "private_key": own[1], "server_certificate": keys[0]}
    settings |= {"readings": [readings], "labels": [labels], "decisions": [{"nodes": nodes(class_="Class"), "hold": 0}]}
    refused = [
        bridge("no session was opened", opcua=settings | {"server_certificate": other[0]}, env={"KEY": "hunter2"}),
        bridge("BadUserAccessDenied", opcua=settings, env={"KEY": "hunter3"}),
    ]
    for each in refused:
        each.kill()
    running = bridge(opcua=settings, env={"KEY": "hunter2"})
    until(lambda: controller["Class"] == "grenade")
    controller.set("UncertainLastUsableValue", Weight=60.0)
    controller.set(Red=0)
    until(lambda: controller["Class"] == "apple")
    controller.set(Key=0, Verdict="grenade", Judged=True)
    until(lambda: served.count("labels") == 1)
    for said in (
        "s=Absent counts as missing",
        "its status is UncertainLastUsableValue",
        "refused to write ns=2;s=ReadOnly",
    ):
        assert said in running.log()
    assert not any("hunter" in each.log() for each in (*refused, running))


def test_a_decision_is_written_whole_and_in_time_or_not_at_all(serve, controller, bridge, until, ipc):
    served = serve(line={"deadline": {"seconds": 1}})
    running = bridge(opcua=config(controller.start(NODES), decisions=[DECISIONS | nodes(taken="Done")]))
    with beltwise.Sender(ipc()) as sender:
        sender.send([[0, 0], [0.1, 0]], key=["ns=2;s=Alive", 2**40])
        until(lambda: served.count("decisions_failed") == 2)
        controller.hang(1.2)
        sender.send([6, 6], key=1)
        until(lambda: served.count("decisions_expired") == 1)
        sender.send([[6, 6], [0, 0]], key=[2, 3])  # the second waits in vain for the controller to take the first
        until(lambda: served.count("decisions_expired") == 2)
        controller.set(Done=1)
        sender.send([0, 0], key=4)
        until(lambda: controller["Sequence"] == 2)
    assert (controller.history("Key"), controller.history("Eject")) == ([2, 4], [True, False])
    assert "ns=2;s=Key holds Int32, which cannot be 'ns=2;s=Alive'" in running.log()


def test_items_that_come_too_fast_are_counted_and_never_mixed_up(serve, controller, bridge, until):
    served, frames = serve(), {"nodes": FRAMES["nodes"], "trigger": "ns=2;s=Count"}
    measure(controller.start(NODES), 1)  # an old item
    running = bridge(opcua=config(controller, frames=[frames]))
    until(lambda: controller["Alive"])
    running.send_signal(signal.SIGSTOP)
    for number in range(2, 6):
        measure(controller, number)
    time.sleep(0.1)
    running.send_signal(signal.SIGCONT)
    until(lambda: controller["Sequence"])
    running.terminate()
    running.wait()
    assert (controller.history("Key"), controller.history("Eject"), served.count("items")) == ([105], [True], 1)
    assert "items_missed 3" in running.log()


def test_alarms_show_as_they_stand(controller):
    """The heartbeat is given here, since the manual's test raises a real alarm."""
    table = {"nodes": nodes(active="Eject", unacknowledged="Red", id="Key", channel="Class"), "source": "pump"}
    settings = OpcUa(url=controller.start(NODES).url, security="none", alarms=[table])
    link = OpcUaLink(settings, "default", None, Complaints())
    alarm = {"id": 7, "source": "pump", "active": True, "state": "unacknowledged", "channels": ["flow"], "name": None}

    async def shown(*alarms):
        await link.beat(Heartbeat(True, "", "", list(alarms)))
        return [controller[name] for name in ("Eject", "Red", "Key", "Class")]

    async def check():
        serving = asyncio.create_task(link.serve((ready := asyncio.Event()).set))
        await asyncio.wait_for(ready.wait(), 30)
        assert await shown(alarm, alarm | {"id": 8, "source": "fan"}) == [True, 1, 7, "flow"]
        await link.beat(Heartbeat(False, "the line does not answer"))
        assert controller["Eject"]
        assert await shown(alarm | {"state": "shelved"}) == [False, 0, 0, ""]
        assert await shown(alarm | {"state": "cleared", "active": False}) == [False, 1, 0, ""]
        serving.cancel()
        await asyncio.wait([serving])

    asyncio.run(check())


def target(kind):
    return Target("node", None, ua.VariantType[kind])


@pytest.mark.parametrize(
    ("kind", "value", "held"),
    [
        ("Boolean", 2, True),
        ("Byte", "255", 255),
        ("Int64", str(2**62 + 1), 2**62 + 1),
        ("Int16", None, 0),
        ("Float", 3, 3.0),
        ("String", 7, "7"),
        ("LocalizedText", "a", ua.LocalizedText("a")),
        ("DateTime", "2024-05-01T10:00:00Z", datetime(2024, 5, 1, 10, tzinfo=UTC)),
    ],
)
def test_a_write_has_the_nodes_own_type(kind, value, held):
    variant = target(kind).holding(value).Value
    assert (variant.VariantType.name, variant.Value, type(variant.Value)) == (kind, held, type(held))


@pytest.mark.parametrize(
    ("kind", "value"), [("Byte", 256), ("UInt16", -1), ("Int32", "A7"), ("Float", 2**24 + 1), ("Guid", 1)]
)
def test_a_value_that_does_not_fit_is_refused(kind, value):
    with pytest.raises(ValueError, match="cannot be"):
        target(kind).holding(value)


def test_counters_wrap_and_names_need_codes():
    assert [target("Byte").after(count) for count in (None, 7, 255)] == [1, 8, 1]
    assert (target("Boolean").after(True), target("String").after("7"), target("Int16").wrapped(2**15)) == (
        False,
        8,
        -(2**15),
    )
    with pytest.raises(ValueError, match="`codes` lacks 'unknown'"):
        target("Int16").holding("unknown", {"pass": 0})
    assert plain([ua.LocalizedText("a"), ua.ServerState.Failed, datetime.fromtimestamp(5, UTC)]) == ["a", 1, 5]
