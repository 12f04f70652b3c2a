"""The OPC UA bridge between a real server and a real line."""

import asyncio
import json
import shutil
import signal
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from asyncua import ua

import beltwise
from beltwise.bridges.intake import Intake
from beltwise.bridges.link import Heartbeat
from beltwise.bridges.memory import BridgeMemory
from beltwise.bridges.nodes import Target, node_id, plain
from beltwise.bridges.opcua import OpcUaLink
from beltwise.configs.bridge import OpcUa
from beltwise.detectors.errors import InputError
from beltwise.stream.service.turn import Complaints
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
    "codes": {"apple": False, "grenade": True, "unknown": True},
}


def config(controller, **more):
    ways = {"heartbeat": "nsu=urn:plc;s=Beat", "alive": "ns=2;s=Alive", "frames": [FRAMES], "decisions": [DECISIONS]}
    return {"url": controller.url, "security": "none"} | ways | more


def measure(controller, number):
    controller.set(Weight=6.0 * (number % 2), Red=6 * (number % 2), Serial=str(100 + number), Count=number)


def test_items_go_in_and_decisions_come_out_whatever_is_killed(launch, serve, controller, bridge, until, ipc):
    service = launch("--state=state", "--listen", ipc())
    running = bridge(opcua=config(controller.start(NODES)))

    def is_done(number):
        return controller["Taken"] == number and controller["Key"] == 100 + number and controller["Sequence"] >= number

    for number in (1, 2):
        measure(controller, number)
        until(lambda: is_done(number))  # noqa: B023
    decided = [each for each in controller.written if each[0] in ("Eject", "Key", "Class", "Sequence")]
    assert decided[:4] == [("Eject", True), ("Key", 101), ("Class", "grenade"), ("Sequence", 1)]

    service.kill()
    service.wait()
    measure(controller, 3)
    until(lambda: controller.history("Alive")[-1:] == [False])
    beat = controller["Beat"]
    running.end()
    running = bridge(opcua=config(controller))
    assert (controller["Beat"], controller["Taken"]) == (beat, 2)
    serve()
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
    is_alive = False
    for name, value in controller.written:
        is_alive = value if name == "Alive" else is_alive
        assert is_alive or name != "Beat"


def test_a_decision_is_written_once_wherever_the_bridge_dies(serve, controller, bridge, until, ipc):
    serve()
    controller.start(NODES)
    with beltwise.Sender(ipc()) as sender:
        sender.send([[6, 6], [0, 0], [6, 6]], key=[1, 2, 3])
    settings = {"url": controller.url, "security": "none", "decisions": [DECISIONS]}
    acted_on, started = [], []

    def on_write(name):
        if name == "Sequence":
            acted_on.append(controller.history("Key")[-1])
        if (len(started), name) in ((1, "Sequence"), (2, "Class")):
            started[-1].end()

    controller.on_write = on_write
    for _ in range(2):
        started.append(bridge("", opcua=settings))
        started[-1].wait(60)
    started.append(bridge(opcua=settings))
    until(lambda: 3 in acted_on)
    assert (acted_on, controller.history("Sequence")) == ([1, 2, 3], [1, 2, 3])
    assert bridge("another bridge is using it", opcua=settings).wait() == 2


def test_what_the_line_forgot_is_not_repeated_but_its_new_decisions_are_written(
    serve, controller, bridge_thread, until, ipc, tmp_path
):
    """A copy of the state folder stands for a line that has lost acknowledgements, and then for a backup."""
    controller.start(NODES)

    def decide(*keys):
        served = serve()
        with beltwise.Sender(ipc()) as sender:
            sender.send([[0, key / 10] for key in keys], key=list(keys))
        return served

    def restore(name):
        shutil.rmtree(tmp_path / "state")
        shutil.copytree(tmp_path / name, tmp_path / "state")

    def bridge_until(served, key):
        stop = bridge_thread(opcua=config(controller, frames=[]))
        until(lambda: controller["Key"] == key)
        stop()
        served.stop()

    for name, keys in (("first", [1]), ("third", [2, 3])):
        decide(*keys).stop()
        shutil.copytree(tmp_path / "state", tmp_path / name, ignore=shutil.ignore_patterns("control"))
    bridge_until(serve(), 3)
    restore("third")
    bridge_until(decide(4), 4)
    restore("first")
    bridge_until(decide(5), 5)
    assert controller.history("Key") == [1, 2, 3, 4, 5]


def test_the_heartbeat_stands_still_while_decisions_cannot_be_written(serve, controller, bridge_thread, until, caplog):
    serve()
    controller.start(NODES)
    for wrong, said in (
        ({"nodes": nodes(action="Ejct")}, "cannot be written to ns=2;s=Ejct"),
        ({"nodes": nodes(action="ReadOnly")}, "cannot be written to ns=2;s=ReadOnly"),
        ({"codes": {"apple": False, "grenade": True}}, "`codes` lacks 'unknown'"),
    ):
        controller.written.clear()
        stop = bridge_thread(opcua=config(controller, decisions=[DECISIONS | wrong]))
        until(lambda: controller.written)
        stop()
        assert (set(controller.written), said in caplog.text) == ({("Alive", False)}, True)


def test_an_item_that_was_stored_and_not_acknowledged_is_decided_once(
    serve, controller, bridge_thread, until, monkeypatch
):
    served = serve()
    measure(controller.start(NODES), 1)
    with monkeypatch.context() as dying:
        dying.setattr(Intake, "stored", lambda _: asyncio.sleep(60))
        dying.setattr("beltwise.bridges.bridge._SECONDS_TO_FINISH", 0.2)
        stop = bridge_thread(opcua=config(controller))
        until(lambda: controller["Sequence"] == 1)
        stop()
    bridge_thread(opcua=config(controller))
    until(lambda: controller["Taken"] == 1)
    assert (served.count("items"), served.count("frames_repeated")) == (1, 1)


@pytest.mark.parametrize("counted_from", ["arrival", "time"])
def test_an_item_that_has_waited_misses_its_deadline(counted_from, serve, controller, bridge_thread, until, tmp_path):
    served = serve(line={"deadline": {"seconds": 30, "counted_from": counted_from}})
    (tmp_path / "bridge.state").write_text(json.dumps({"heard": time.time() - 60}))
    measure(controller.start(NODES), 1)
    bridge_thread(opcua=config(controller))
    until(lambda: controller["Taken"] == 1 and served.count("decisions_expired") == 1)
    measure(controller, 2)
    until(lambda: controller["Sequence"])
    assert controller.history("Key") == [102]


def test_readings_labels_and_bad_nodes_behind_a_login(serve, controller, bridge, until, tmp_path):
    served = serve(line={"tags": {"period": 0.05, "wait": 0.1, "stale": 0}})
    keys, own, other = (certify(tmp_path / name) for name in ("plc", "own", "other"))
    controller.start(NODES, keys, ("line", "hunter2")).set(Weight=6.1, Red=6)
    readings = {"nodes": nodes(weight="Weight", red="Red", spare="Absent"), "seconds": 0.02}
    labels = {"nodes": nodes(item="Key", label="Verdict"), "trigger": "ns=2;s=Judged"}
    settings = {"url": controller.url, "username": "line", "password_env": "KEY", "alive": "ns=2;s=ReadOnly"}
    settings |= {"certificate": own[0], "private_key": own[1], "server_certificate": keys[0]}
    settings |= {"readings": [readings], "labels": [labels], "decisions": [{"nodes": nodes(class_="Class"), "hold": 0}]}
    refused = []
    for said, wrong, password in (
        ("no session was opened", {"server_certificate": other[0]}, "hunter2"),
        ("BadUserAccessDenied", {}, "hunter3"),
    ):
        refused.append(bridge(said, opcua=settings | wrong, env={"KEY": password}))
        refused[-1].end()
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


def test_a_decision_is_written_whole_and_in_time_or_not_at_all(serve, controller, bridge_thread, until, ipc, caplog):
    served = serve(line={"deadline": {"seconds": 1}})
    bridge_thread(opcua=config(controller.start(NODES), decisions=[DECISIONS | nodes(taken="Done")]))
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
    assert "ns=2;s=Key holds Int32, which cannot be 'ns=2;s=Alive'" in caplog.text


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


def test_alarms_show_as_they_stand(controller, tmp_path):
    """The heartbeat is given here, since the manual's test raises a real alarm."""
    table = {"nodes": nodes(active="Eject", unacknowledged="Red", id="Key", channel="Class"), "source": "pump"}
    settings = OpcUa(url=controller.start(NODES).url, security="none", alarms=[table])
    memory = BridgeMemory(tmp_path / "bridge.state", stack := ExitStack())
    link = OpcUaLink(settings, "default", None, memory, Complaints())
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

    with stack:
        asyncio.run(check())


@pytest.mark.parametrize("text", ["Pump.Flow", "ns=99999;i=1", "ns=2;i=99999999999", "ns=2;i=-1"])
def test_a_bad_node_id_is_refused_at_the_start(text):
    with pytest.raises(InputError, match="is no node id"):
        node_id(text)


def test_a_key_in_place_of_its_path_is_not_repeated(tmp_path):
    keys = {"certificate": certify(tmp_path / "own")[0], "private_key": "-----BEGIN hunter2", "verify": False}
    with pytest.raises(InputError, match="private_key: no private key") as refusal:
        OpcUaLink(OpcUa(url="opc.tcp://127.0.0.1", **keys), "default", None, None, None)
    assert "hunter2" not in str(refusal.value)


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
