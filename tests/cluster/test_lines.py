"""Lines as Ray actors."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import beltwise
from beltwise import Receiver, Sender
from tests.cluster.conftest import ADDRESS, MACHINES, until

PORTS = {"beans": 7001, "rice": 7002, "nuts": 7003}
FEATURES = 100  # the model is then too large for Ray to keep as an argument once its driver has gone


def frames(items):
    """The odd ones are grenades."""
    return np.random.default_rng(0).normal(size=(len(items), FEATURES)) + (np.array(items) % 2)[:, None]


def configure(cluster, name, service="", rest=""):
    text = f'model = "line.model"\n{rest}\n[service]\nlisten = "{PORTS[name]}"\npool_seconds = 0.2\n{service}'
    (cluster.shared / f"{name}.toml").write_text(text)
    return f"{name}.toml"


@pytest.fixture
def plant(cluster):
    items = np.arange(4000)
    model = beltwise.fit(frames(items), np.array(["apple", "grenade"])[items % 2], covariance="full")
    model.save(cluster.shared / "line.model")
    yield cluster
    if names := list(cluster.listing()["lines"]):
        cluster.beltwise("stop", *names)
    for machine in MACHINES:
        for folder in cluster.disk(machine).iterdir():
            shutil.rmtree(folder)


def feed(name, enough):
    """Sends items until it has had `enough`, and ten blocks more. Returns how many."""
    sent, left = 0, 10
    with Sender(str(PORTS[name]), timeout=120) as sender:
        while left:
            items = list(range(sent, sent := sent + 10))
            sender.send(frames(items), key=items)
            sender.flush()
            left -= enough.wait(0.02)
    return sent


def read(name, sent):
    decisions = []
    with Receiver(str(PORTS[name])) as receiver:
        while not sent.done() or len(decisions) < sent.result():
            decisions += [(each["item"], each["key"], each["class"]) for each in receiver.receive(0.2) or ()]
    return decisions


def decide_one(name):
    with Sender(str(PORTS[name]), timeout=60) as sender, Receiver(str(PORTS[name])) as receiver:
        sender.send(frames([1]))
        sender.flush()
        return next(iter(receiver.receive(60)))


def test_every_item_gets_one_decision_though_the_driver_a_process_and_a_machine_die(plant):
    with plant.spawn("run", *(configure(plant, name) for name in PORTS), "--state=state", f"--ray={ADDRESS}") as driver:
        said = [driver.stdout.readline() for _ in PORTS]
        driver.kill()
        assert all(" started on " in line for line in said), driver.stderr.read()
    places, enough = plant.listing()["places"], threading.Event()
    assert {place["machine"] for place in places.values()} == set(MACHINES)
    lost = places["beans"]["machine"]
    spared = next(name for name, place in places.items() if place["machine"] != lost)

    with ThreadPoolExecutor(6) as threads:
        try:
            sent = {name: threads.submit(feed, name, enough) for name in PORTS}
            received = {name: threads.submit(read, name, sent[name]) for name in PORTS}
            until(lambda: all(status["counts"].get("items") for status in plant.listing()["lines"].values()))
            os.kill(places[spared]["pid"], signal.SIGKILL)
            plant.cut_power(lost)
            try:
                until(lambda: "its machine is lost" in plant.listing()["places"]["beans"]["trouble"])
                assert "is lost" in plant.beltwise("run", "beans.toml", "--state=state", expect=2)
            finally:
                plant.start(lost)
        finally:
            enough.set()
    for name in PORTS:
        assert received[name].result() == [(i, i, ("apple", "grenade")[i % 2]) for i in range(sent[name].result())]
    after = plant.listing()
    assert {name: after["lines"][name]["counts"]["items"] for name in PORTS} == {n: sent[n].result() for n in PORTS}
    assert [place["machine"] for place in after["places"].values()] == [place["machine"] for place in places.values()]
    assert after["places"][spared]["pid"] != places[spared]["pid"]


def test_a_line_is_updated_kept_through_a_bad_update_stopped_and_moved(plant):
    def run(service="", rest="", expect=0):
        return plant.beltwise("run", configure(plant, "rice", service, rest), "--state=state", expect=expect)

    assert "did you mean 'north'" in run('machine = "nort"', expect=2)
    assert "open to other machines" in run('tap = "tcp://*:7100"', expect=2)
    assert plant.listing()["lines"] == {}
    assert not list(plant.shared.glob("disk-*/rice"))
    assert "rice: started on north" in run('machine = "north"')
    assert "rice: unchanged" in run('machine = "north"')
    assert decide_one("rice")["action"] == "grenade"
    assert "rice: updated" in run(rest='[policy]\ntarget = "grenade"\nmiss = 9\nfalse_alarm = 1')
    assert "did not start" in run('tap = "tcp://*:7100"', expect=2)
    assert decide_one("rice")["action"] == "eject"

    assert "stop it" in run('machine = "south"', expect=2)
    plant.beltwise("stop", "rice")
    assert "copy its state folder to 'south'" in run('machine = "south"', expect=2)
    shutil.move(plant.disk("north") / "rice", plant.disk("south"))
    assert "rice: started on south" in run()
    assert decide_one("rice")["item"] == 2


def test_a_label_on_one_machine_teaches_a_line_on_another(plant):
    peers = f"[learning]\npeers = {[str(PORTS[name]) for name in ('beans', 'rice')]}"
    lines = [configure(plant, n, f'machine = "{m}"', peers) for n, m in zip(PORTS, MACHINES, strict=False)]
    plant.beltwise("run", *lines, "--state=state")
    with Sender(str(PORTS["beans"]), timeout=60) as sender:
        sender.send(frames([1]))
        sender.label(0, "grenade")
    until(lambda: plant.listing()["lines"]["rice"]["peers"][str(PORTS["beans"])]["frames"] == 1)
    plant.beltwise("stop", "rice")
    with plant.spawn("export", "model", "-o", "learnt.model", "--state", plant.disk("south") / "rice") as process:
        assert process.wait() == 0
    assert beltwise.load(plant.shared / "learnt.model").members[0].class_counts.tolist() == [2000, 2001]


@pytest.mark.parametrize(
    ("address", "remedy"), [("127.0.0.1:7999", "start the head"), ("local", "HOST:PORT"), (ADDRESS, "token")]
)
def test_a_wrong_address_or_token_is_refused(cluster, address, remedy):
    with cluster.spawn("status", f"--ray={address}", RAY_AUTH_TOKEN="wrong") as process:
        assert remedy in process.communicate()[1].splitlines()[-1]
    assert process.returncode == 2
