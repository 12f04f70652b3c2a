"""Messages a second through the MQTT bridge into a journalled line, beside a paho subscriber that only counts them."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import beltwise
from beltwise.stream.clients.control import ask_service
from beltwise.stream.wire.protocol import Ask
from benchmarks._common import print_table

_TAGS, _ROUNDS = [f"tag{number}" for number in range(8)], 2
_BARE = """
import sys, time
from paho.mqtt import client as paho
port, wanted, got = int(sys.argv[1]), int(sys.argv[2]), 0
def count(client, *_):
    global got
    got += 1
    if got == wanted:
        print(time.time(), flush=True)
client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
client.on_message, client.on_subscribe = count, lambda *_: print("Ready", flush=True)
client.connect("127.0.0.1", port)
client.subscribe("#", 1)
client.loop_forever()
"""
_BRIDGE = """
line.endpoint = "ipc://{folder}/line"
[mqtt]
url = "mqtt://127.0.0.1:{port}"
session_seconds = 0
readings = [{{ topic = "tags/+" }}]
frames = [{{ topic = "items" }}]
"""


def _packet(first, body):
    length, size = b"", len(body)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([first]) + length + bytes([size]) + body


def _flood(kind, count, qos):
    """As raw packets, so that the publisher takes no time from the others."""
    packets, now = [], time.time()
    for at, value in enumerate(np.random.default_rng(0).normal(size=count).round(4)):
        topic, payload = f"tags/{_TAGS[at % 8]}", str(value)
        if kind == "JSON with a time and a quality":
            payload = f'{{"value": {value}, "time": {now + at * 1e-6}, "quality": "Good"}}'
        elif kind == "JSON frames of 8 channels":
            topic, payload = "items", "{" + ", ".join(f'"{tag}": {value}' for tag in _TAGS) + "}"
        number = (at % 65535 + 1).to_bytes(2) * qos
        packets.append(_packet(0x30 | qos << 1, len(topic).to_bytes(2) + topic.encode() + number + payload.encode()))
    return b"".join(packets)


@contextmanager
def _process(*command, ready="Ready"):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        try:
            assert any(ready in line for line in run.stdout), command
            yield run
        finally:
            run.kill()


@contextmanager
def _publishing(port, flood):
    """Yields the time at which it began."""
    with socket.create_connection(("127.0.0.1", port)) as publisher:
        publisher.sendall(_packet(0x10, b"\0\4MQTT\4\2\0\0\0\0"))
        publisher.recv(4)
        began = time.time()
        publisher.sendall(flood)
        yield began


def _cpu_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _bare(port, flood, count):
    """Messages in a second, and in a second of the process's own CPU."""
    with _process(sys.executable, "-c", _BARE, port, count) as subscriber:
        used = _cpu_seconds(subscriber)
        with _publishing(port, flood) as began:
            ended = float(subscriber.stdout.readline())
        return count / (ended - began), count / (_cpu_seconds(subscriber) - used)


def _bridged(folder, port, flood, count, counted):
    def stored():
        return ask_service(folder / "state", Ask())["counts"].get(counted, 0)

    wanted = stored() + count
    with _process(sys.executable, "-m", "beltwise", "bridge", folder / "bridge.toml") as bridge:
        used = _cpu_seconds(bridge)
        with _publishing(port, flood) as began:
            while stored() < wanted:
                assert time.time() < began + 60, bridge.terminate() or bridge.stdout.read()
                time.sleep(0.05)
            return count / (time.time() - began), count / (_cpu_seconds(bridge) - used)


def _rows(folder, port):
    for kind, qos, count in (
        ("Bare numbers", 0, 100_000),
        ("Bare numbers", 1, 40_000),
        ("JSON with a time and a quality", 0, 100_000),
        ("JSON frames of 8 channels", 0, 80_000),
    ):
        counted, rates = "items" if "frames" in kind else "readings", []
        for _ in range(_ROUNDS):
            flood = _flood(kind, count, qos)
            rates.append((_bare(port, flood, count), _bridged(folder, port, flood, count, counted)))
        (bare, bare_by_cpu), (bridged, bridged_by_cpu) = np.max(rates, axis=0).tolist()
        yield kind, qos, bare, bridged, f"{bridged / bare:.0%}", f"{bridged_by_cpu / bare_by_cpu:.0%}"


def run():
    if not (mosquitto := shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")):
        print("\nSkipped a table: Mosquitto is not installed.")
        return
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        limits = f"user {getpass.getuser()}\nmax_queued_messages 0\n"
        (folder / "broker.conf").write_text(f"{limits}listener {port} 127.0.0.1\nallow_anonymous true\n")
        (folder / "bridge.toml").write_text(_BRIDGE.format(folder=folder, port=port))
        (folder / "line.toml").write_text("tags.period = 3600")  # so that only messages of frames make items
        y = np.arange(400) % 2
        X = np.random.default_rng(0).normal(size=(8, 400)) + 3 * y
        beltwise.fit(dict(zip(_TAGS, X, strict=True)), y, covariance="full").save(folder / "line.model")
        stack.enter_context(_process(mosquitto, "-c", folder / "broker.conf", ready="running"))
        line = (folder / "line.toml", "--model", folder / "line.model", "--state", folder / "state")
        stack.enter_context(
            _process(sys.executable, "-m", "beltwise", "run", *line, "--listen", f"ipc://{folder}/line")
        )
        print_table(
            "MQTT, messages a second",
            ["Messages", "QoS", "Bare paho", "Bridge", "Share", "Share by CPU time"],
            _rows(folder, port),
        )
