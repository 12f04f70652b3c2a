"""The MQTT bridge between a real Mosquitto and a real line."""

import json
import signal
import subprocess
import time

import pytest

import beltwise
from tests.fixtures.plant_servers import certify, spare_port

WAYS = {
    "decisions": "out/{source}/{action}",
    "heartbeat": "alive",
    "frames": [{"topic": "in/{source}"}],
    "labels": [{"topic": "lab"}],
}


def item(key):
    """Odd ones are grenades."""
    return {"key": key, "weight": 6 * (key % 2) + key % 7 / 20, "red": 6 * (key % 2) + key % 5 / 20}


def keys(client):
    return [decision["key"] for decision in client.on("out/#")]


def is_alive(client):
    return client.on("alive") and client.on("alive")[-1]["alive"]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_frames_and_labels_go_in_and_decisions_come_out(version, serve, broker, bridge, until, ipc):
    served, plant = serve(), broker.start().client("out/#", "alive")
    plant.say("in/belt", item(99), retain=True)
    running = bridge(mqtt={"url": broker.url, "version": version} | WAYS)
    for key in range(50):
        plant.say("in/belt", item(key) | {"device": "scale"} if key % 3 else item(key))
        if key == 20:
            for bad in (b"\xff", b"{", {"weight": 1}, {"weight": "heavy", "red": 1}, item(1) | {"key": [1]}):
                plant.say("in/belt", bad)
    until(lambda: len(keys(plant)) == 50)
    assert [(topic, each["key"]) for topic, each in plant.got if topic != "alive"] == [
        (f"out/belt/{'grenade' if key % 2 else 'apple'}", key) for key in range(50)
    ]
    for label in ({"key": 1, "label": "grenade"}, {"item": 3, "outcome": "failed"}, {"item": -1, "label": "x"}, {}):
        plant.say("lab", label | {"source": "belt"})
    with beltwise.Sender(ipc(), "a/+/#\n") as sender:
        sender.send([0, 0])
    until(lambda: plant.on("out/a%2F%2B%2F%23%0A/apple"))
    wanted = {"messages_malformed": 4, "input_refused": 3, "retained_skipped": 1, "decisions": 51}
    until(lambda: plant.on("alive") and wanted.items() <= plant.on("alive")[-1]["counts"].items())
    assert (served.count("labels"), served.count("decisions_failed")) == (1, 1)
    running.terminate()
    assert running.wait() == 0
    until(lambda: not is_alive(plant))
    assert "in/belt: a message is left out, since it is neither JSON nor text" in running.log()
    assert served.status()["undelivered"] == 0


def test_readings_become_frames(serve, broker, bridge_thread, until):
    serve(line={"tags": {"period": 0.05, "wait": 0.1, "stale": 0}})
    plant = broker.start().client("out/#")
    plant.say("tags/weight", "6.1", retain=True)
    bridge_thread(mqtt={"url": broker.url, "decisions": WAYS["decisions"], "readings": [{"topic": "tags/+"}]})

    def decided(reading, **wanted):
        plant.got.clear()
        until(lambda: plant.say("tags/red", reading) or any(wanted.items() <= each.items() for _, each in plant.got))

    decided({"value": 5.9, "quality": "Good"}, action="grenade")
    plant.say("tags/weight", "0.1")
    decided({"value": 6, "quality": "Bad"}, action="apple")


def test_the_broker_the_bridge_and_the_service_are_killed_in_turn(launch, serve, broker, bridge, until, ipc):
    service, config = launch("--state=state", "--listen", ipc()), {"url": broker.start().url} | WAYS
    running, plant = bridge(mqtt=config), broker.client("out/#", "alive")
    until(lambda: is_alive(plant))

    service.kill()
    until(lambda: plant.on("alive")[-1]["state"] == "the line does not answer")
    for key in range(10):
        plant.say("in/belt", item(key))
    running.kill()  # with those in its hands
    until(lambda: plant.on("alive")[-1]["state"] == "the bridge is gone")
    for key in range(10, 20):
        plant.say("in/belt", item(key))
    running = bridge(mqtt=config)
    serve()
    until(lambda: len(keys(plant)) == 20 and is_alive(plant) and plant.on("alive")[-1]["counts"].get("decisions") == 20)
    assert keys(plant) == list(range(20))

    broker.process.kill()
    broker.process.wait()
    with beltwise.Sender(ipc(), "belt") as sender:
        sender.send([[0, 0], [6, 6]], key=[20, 21])
    until(lambda: "keeps trying" in running.log())
    running.send_signal(signal.SIGSTOP)  # so that the subscriber is back first
    plant = broker.start().client("out/#")
    running.send_signal(signal.SIGCONT)
    until(lambda: keys(plant) == [20, 21])
    plant.say("in/belt", item(22))
    until(lambda: keys(plant) == [20, 21, 22])


def test_an_expired_decision_is_never_published(serve, broker, bridge_thread, until, ipc):
    served, plant = serve(line={"deadline": {"seconds": 0.5}}), broker.start().client("out/#")
    broker.client("out/#", name="away").disconnect()
    bridge_thread(mqtt={"url": broker.url} | WAYS)
    with beltwise.Sender(ipc()) as sender:
        broker.process.send_signal(signal.SIGSTOP)
        sender.send([0, 0], key=0)
        time.sleep(0.6)
        broker.process.send_signal(signal.SIGCONT)
        until(lambda: served.count("decisions_expired") == 1)
        until(lambda: sender.send([0, 0], key=1) or keys(plant))
    assert 0 not in keys(plant)
    time.sleep(0.6)
    returned = broker.client("out/#", name="away")
    plant.say("out/last", {"key": "last"})
    assert until(lambda: keys(returned)) == ["last"]


def test_a_decision_that_the_belt_has_passed_is_never_published(serve, broker, bridge_thread, until, ipc):
    served, plant = serve(line={"deadline": {"distance": 100}}), broker.start().client("out/#")
    bridge_thread(mqtt={"url": broker.url} | WAYS)
    broker.process.send_signal(signal.SIGSTOP)
    with beltwise.Sender(ipc()) as sender:
        for key, position in enumerate((0, 50, 120)):
            sender.send([0, key / 10], key=key, position=position)
            sender.flush()
    broker.process.send_signal(signal.SIGCONT)
    until(lambda: len(keys(plant)) == 2 and served.count("decisions_expired") == 1)
    assert keys(plant) == [1, 2]


def test_a_message_counts_once_however_subscriptions_overlap(serve, broker, bridge_thread, until):
    serve()
    plant, config = broker.start().client("out/#"), {"url": broker.url, "decisions": "out/all"}
    for key, ways in (
        (0, {"frames": [{"topic": "in/+/scale"}], "readings": [{"topic": "in/belt/+"}], "labels": [{"topic": "in/#"}]}),
        (2, {"frames": [{"topic": "+/belt/scale"}]}),  # the broker still has the subscriptions of the first
    ):
        stop = bridge_thread(mqtt=config | ways)
        plant.say("in/belt/scale", item(key))
        plant.say("in/belt/scale", item(key + 1))
        until(lambda: key + 1 in keys(plant))  # noqa: B023
        stop()
    assert keys(plant) == [0, 1, 2, 3]


def test_frames_that_were_stored_and_not_acknowledged_are_decided_once(
    serve, broker, bridge_thread, until, monkeypatch
):
    served, plant = serve(), broker.start().client("out/#")
    with monkeypatch.context() as dying:
        dying.setattr("beltwise.bridges.mqtt.MqttLink._acknowledge", lambda *_: None)
        stop = bridge_thread(mqtt={"url": broker.url} | WAYS)
        for key in range(3):
            plant.say("in/belt", item(key))
        until(lambda: len(keys(plant)) == 3)
        stop()
    bridge_thread(mqtt={"url": broker.url} | WAYS)
    plant.say("in/belt", item(3))
    until(lambda: 3 in keys(plant))
    assert (keys(plant), served.count("frames_repeated")) == ([0, 1, 2, 3], 3)


def test_a_frame_that_waited_for_the_line_misses_its_deadline(serve, broker, bridge_thread, until):
    plant = broker.start().client("out/#")
    bridge_thread(mqtt={"url": broker.url} | WAYS)
    plant.say("in/belt", item(0))
    time.sleep(1.1)
    served = serve(line={"deadline": {"seconds": 1}})
    until(lambda: served.count("decisions_expired") == 1)
    until(lambda: plant.say("in/belt", item(1)) or keys(plant))
    assert set(keys(plant)) == {1}


@pytest.mark.parametrize(("version", "counted_from"), [("5", "arrival"), ("3.1.1", "time")])
def test_frames_that_the_broker_has_kept_miss_their_deadline(
    version, counted_from, serve, broker, bridge_thread, until, tmp_path
):
    """With 3.1.1, the broker sends them twenty at a time."""
    served = serve(line={"deadline": {"seconds": 30, "counted_from": counted_from}})
    plant, config = broker.start().client("out/#"), {"url": broker.url, "version": version} | WAYS
    bridge_thread(mqtt=config)()
    state = json.loads((tmp_path / "bridge.state").read_text())
    (tmp_path / "bridge.state").write_text(json.dumps(state | {"heard": state["heard"] - 60}))  # a minute goes by
    for key in range(70):
        plant.say("in/belt", item(key))
    bridge_thread(mqtt=config)
    until(lambda: served.count("decisions_expired") >= 70)
    until(lambda: plant.say("in/belt", item(70)) or keys(plant))
    assert set(keys(plant)) == {70}


def test_a_bridge_that_feeds_another_actuator_warns_of_the_deadline(serve, broker, bridge_thread, until, caplog):
    serve(line={"deadline": {"seconds": 1}})
    bridge_thread(mqtt={"url": broker.start().url, "frames": WAYS["frames"]})
    until(lambda: 'Set deadline.counted_from = "time"' in caplog.text)


def test_a_bridge_that_may_not_subscribe_is_not_alive(serve, broker, bridge_thread, until, tmp_path):
    serve()
    rights, port = {"publishClientSend": True, "subscribe": False}, spare_port()
    (tmp_path / "rights.json").write_text(json.dumps({"defaultACLAccess": rights, "clients": [], "roles": []}))
    plugin = ["plugin mosquitto_dynamic_security.so", f"plugin_opt_config_file {tmp_path}/rights.json"]
    plant = broker.start(f"listener {port} 127.0.0.1", "allow_anonymous true", *plugin).client("alive")
    bridge_thread(mqtt={"url": f"mqtt://127.0.0.1:{port}"} | WAYS)
    beat = until(lambda: plant.on("alive"))[0]
    assert (beat["alive"], beat["state"]) == (False, "the broker refuses the subscription to lab")


def test_tls_is_verified_and_the_password_is_kept_secret(serve, broker, bridge, until, tmp_path, ipc):
    (certificate, key), own, port = certify(tmp_path / "broker"), certify(tmp_path / "own"), spare_port()
    subprocess.run(["mosquitto_passwd", "-c", "-b", tmp_path / "users", "line", "hunter2"], check=True)
    (tmp_path / "rights").write_text("user line\ntopic readwrite in/#\ntopic write alive\ntopic write out/+/apple\n")
    (tmp_path / "secret").write_text("hunter2\n")
    tls = [f"certfile {certificate}", f"keyfile {key}", f"cafile {own[0]}", "require_certificate true"]
    broker.start(f"listener {port} 127.0.0.1", *tls, f"password_file {tmp_path}/users", f"acl_file {tmp_path}/rights")
    config = {
        "url": f"mqtts://127.0.0.1:{port}",
        "username": "line",
        "certificate": own[0],
        "private_key": own[1],
    } | WAYS
    refused = []
    for said, wrong in (
        ("is not trusted", {"password_file": "secret"}),
        ("check the login", {"ca": certificate, "password_env": "KEY"}),
    ):
        refused.append(bridge(said, mqtt=config | wrong, env={"KEY": "hunter3"}))
        refused[-1].end()
    served, plant = serve(), broker.client("out/#")
    running = bridge(mqtt=config | {"ca": certificate, "password_file": "secret"})
    for key in range(100):
        plant.say("in/belt", item(key))
    until(lambda: served.count("decisions_failed") == 50 and len(keys(plant)) == 50)
    assert "The broker refused a message on out/" in running.log()
    assert not any("hunter" in each.log() for each in (*refused, running))
