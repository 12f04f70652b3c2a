"""Peers that vanish, that are of the wrong kind, or that are too many."""

import resource
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import pytest
import zmq

from beltwise import Sender
from beltwise.stream.clients.control import ask_service
from beltwise.stream.wire.protocol import Ask

LINE, PEER = "192.0.2.1", "192.0.2.2"
SENSOR = """
import sys, time, zmq
socket = zmq.Context().socket(getattr(zmq, sys.argv[1]))
socket.bind(sys.argv[2])
while True:
    socket.send_json({"source": sys.argv[3], "x": [0, 0]})
    time.sleep(0.02)
"""
ACTUATOR = """
import sys, beltwise
for decision in beltwise.Receiver(sys.argv[1]):
    print(flush=True)
"""


class Host:
    """A network namespace of the test's own, which reaches nothing but the others."""

    def __init__(self, stack, parent=None):
        self._stack, self._processes = stack, []
        self.under = parent.under if parent else []
        holder = self.start("unshare", "-n" if parent else "-rn", "sh", "-c", "echo; exec cat", stdin=subprocess.PIPE)
        if not holder.stdout.readline():
            pytest.skip("network namespaces cannot be made here")
        self.pid = holder.pid
        self.under = ["nsenter", f"--target={self.pid}", "--user", "--net", "--preserve-credentials"]

    def start(self, *command, **options):
        process = subprocess.Popen([*self.under, *command], stdout=subprocess.PIPE, **options)
        self._processes.append(self._stack.enter_context(process))
        self._stack.callback(process.kill)
        return process

    def ip(self, *commands):
        subprocess.run([*self.under, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def plug_in(self):
        """A new host, at the other end of this one's bridge."""
        peer = Host(self._stack, self)
        cable = f"cable{peer.pid}"
        self.ip(f"link add {cable} type veth peer eth0 netns {peer.pid}", f"link set {cable} master switch up")
        peer.ip("link set eth0 address 02:00:00:00:00:02 up", f"address add {PEER}/24 dev eth0")
        return peer

    def lose_power(self):
        self.ip("link set eth0 down")
        for process in self._processes:
            process.kill()


@pytest.fixture
def host():
    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])):
        pytest.skip("it needs unshare, nsenter and ip")
    with ExitStack() as stack:
        host = Host(stack)
        bridge = "link add switch address 02:00:00:00:00:01 type bridge"
        host.ip(bridge, "link set switch up", f"address add {LINE}/24 dev switch")
        yield host


@pytest.fixture
def status(tmp_path):
    return lambda: ask_service(tmp_path / "beltwise-state", Ask())


@pytest.mark.parametrize(("ours", "theirs"), [("sub", "PUB"), ("pull", "PUSH")])
def test_a_sensor_that_loses_power_is_missed_and_heard_again(host, launch, status, until, tmp_path, ipc, ours, theirs):
    endpoint = f"tcp://{PEER}:6000"
    (tmp_path / "line.toml").write_text(f'[[service.inputs]]\nsocket = "{ours}"\nconnect = "{endpoint}"')
    service = launch("line.toml", f"--listen={ipc()}", under=host.under)
    sensor = host.plug_in()
    sensor.start(sys.executable, "-c", SENSOR, theirs, endpoint, "before")
    until(lambda: status()["sources"] == 1)
    sensor.lose_power()
    until(lambda: status()["inputs"][endpoint]["silent"])
    assert any(f"{endpoint}: it has been silent" in line for line in service.stderr)
    host.plug_in().start(sys.executable, "-c", SENSOR, theirs, endpoint, "after")
    until(lambda: status()["sources"] == 2 and not status()["inputs"][endpoint]["silent"])


def test_a_receiver_whose_cable_is_pulled_is_let_go(host, launch, status, until, tmp_path, ipc, plug):
    endpoint = f"tcp://{LINE}:5555"
    (tmp_path / "line.toml").write_text(f'service.security.trusted = ["{endpoint}"]')
    launch("line.toml", f"--listen={endpoint}", f"--pull={ipc('in')}", f"--push={ipc('out')}", under=host.under)
    into, out, actuator = plug(zmq.PUSH, ipc("in")), plug(zmq.PULL, ipc("out")), host.plug_in()
    into.send_json({"x": [0, 0]})
    assert actuator.start(sys.executable, "-c", ACTUATOR, endpoint).stdout.readline()
    actuator.ip("link set eth0 down")
    into.send_json({"x": [0, 0]})
    assert [out.recv_json()["item"] for _ in range(2)] == [0, 1]
    assert status()["undelivered"] > 0
    until(lambda: status()["undelivered"] == 0)


def test_an_address_that_is_not_up_yet_is_waited_for(host, launch, tmp_path):
    endpoint = "tcp://192.0.2.3:5555"
    (tmp_path / "line.toml").write_text(f'service.security.trusted = ["{endpoint}"]')
    service = launch("line.toml", f"--listen={endpoint}", under=host.under, until="bring that address up")
    host.ip("address add 192.0.2.3/24 dev switch")
    assert any("Ready: " in line for line in service.stderr)


def test_a_producer_of_the_wrong_kind_is_named_and_may_be_mended(serve, plug, ipc, until, caplog):
    wrong = plug(zmq.PUB, ipc("in"), bind=True)
    served = serve(inputs=[{"socket": "pull", "connect": ipc("in")}], listen=ipc())
    until(lambda: f"{ipc('in')}: the other end is not a PUSH socket" in caplog.text)
    assert 'PUB needs "sub"' in caplog.text
    wrong.close()
    plug(zmq.PUSH, ipc("in"), bind=True).send_json({"x": [0, 0]})
    until(lambda: served.count("items") == 1)


def test_busy_req_sensors_are_answered_across_clean_restarts(serve, until):
    served = serve(inputs=[{"socket": "rep", "bind": "tcp://127.0.0.1:*"}])
    endpoint, sensing, answered = served["rep"], threading.Event(), {"a": [], "b": []}

    def sense(source):
        with zmq.Context() as context, context.socket(zmq.REQ) as socket:
            socket.linger, socket.rcvtimeo = 0, 30_000
            socket.connect(endpoint)
            while sensing.is_set():
                socket.send_json({"source": source, "x": [0, 0]})
                answered[source] += [each["item"] for each in socket.recv_json().get("decisions", ())]

    def wait_for_more():
        before = {source: len(items) for source, items in answered.items()}
        until(lambda: all(len(items) > before[source] + 5 for source, items in answered.items()))

    sensing.set()
    with ThreadPoolExecutor() as pool:
        sensors = [pool.submit(sense, source) for source in answered]
        try:
            for _ in range(3):
                wait_for_more()
                served.stop()
                served = serve(inputs=[{"socket": "rep", "bind": endpoint}])
            wait_for_more()
        finally:
            sensing.clear()
        for sensor in sensors:
            sensor.result()
    assert all(items == list(range(len(items))) for items in answered.values())
    assert served.count("items") == sum(map(len, answered.values()))


def test_a_req_sensor_with_a_timeout_outlasts_a_crash_and_doubles_nothing(launch, plug, ipc, tmp_path, status):
    (tmp_path / "line.toml").write_text(f'[[service.inputs]]\nsocket = "rep"\nbind = "{ipc()}"')
    service = launch("line.toml")
    sensor = plug(zmq.REQ, ipc(), rcvtimeo=200, req_relaxed=True, req_correlate=True)

    def ask(seq):
        for _ in range(300):
            sensor.send_json({"epoch": 1, "seq": seq, "x": [seq, 0]})
            with suppress(zmq.Again):
                return sensor.recv_json()
        raise TimeoutError("the service never answered")

    assert "decisions" in ask(0)
    service.send_signal(signal.SIGSTOP)
    sensor.send_json({"epoch": 1, "seq": 1, "x": [1, 0]})
    service.kill()
    service.wait()
    launch("line.toml")
    assert ["decisions" in ask(seq) for seq in (1, 1, 2)] == [True] * 3
    assert status()["counts"]["items"] == 3


@pytest.fixture
def crowd(ipc):
    """1,050 producers, each with one frame to send."""
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    if not shutil.which("prlimit") or usual[1] < 8192:
        pytest.skip("it needs prlimit, and leave to open many files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (usual[1], usual[1]))
    context = zmq.Context()
    context.max_sockets = 2000
    producers = [context.socket(zmq.PUSH) for _ in range(1050)]
    for producer in producers:
        producer.connect(ipc("in"))
        producer.send_json({"x": [0, 0]})
    yield producers
    context.destroy(0)
    resource.setrlimit(resource.RLIMIT_NOFILE, usual)


@pytest.mark.usefixtures("crowd")
def test_the_service_raises_its_limit_of_open_files(launch, ipc, status, until):
    launch(f"--pull={ipc('in')}", f"--listen={ipc()}", under=["prlimit", "--nofile=1024:4096"])
    until(lambda: status()["counts"].get("items") == 1050)


def test_at_the_limit_of_open_files_newcomers_wait_and_lose_nothing(crowd, launch, ipc, status, until):
    service = launch(f"--pull={ipc('in')}", f"--listen={ipc()}", under=["prlimit", "--nofile=1024"])
    assert any("LimitNOFILE" in line for line in service.stderr)
    assert until(lambda: status()["counts"].get("items")) < 1050
    for producer in crowd:
        producer.close(30_000)  # each goes once its frame is sent
    with Sender(ipc(), "late", timeout=30) as sender:
        sender.send(np.zeros(2))
    until(lambda: status()["counts"]["items"] == 1051)
