"""Several lines under one `beltwise run`."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families

from beltwise import InputError, Receiver, Sender

NAMES = ("beans", "rice")


@pytest.fixture
def plant(model, tmp_path, ipc):
    model.save(tmp_path / "line.model")
    for name in NAMES:
        (tmp_path / f"{name}.toml").write_text(f'model = "line.model"\n[service]\nlisten = "{ipc(name)}"')
    with ExitStack() as stack:

        def start(*options):
            command = [sys.executable, "-m", "beltwise", "run", *(f"{name}.toml" for name in NAMES), *options]
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            return process

        yield start


def once_ready(process):
    """Each line's process id."""
    log = ""
    while not all(f"{name}: Ready" in log for name in NAMES):
        said = process.stderr.readline()
        assert said, log
        log += said
    return {name: int(pid) for name, pid in re.findall(r"(\w+): started as process (\d+)", log)}


def test_a_killed_line_comes_back_and_loses_nothing(plant, ipc, command):
    process = plant()
    pids = once_ready(process)
    with Sender(ipc("rice"), timeout=60) as sender, Receiver(ipc("rice")) as receiver:
        sender.send([[0.0, 0.0]] * 3)
        sender.flush()
        os.kill(pids["rice"], signal.SIGKILL)
        sender.send([[6.0, 6.0]] * 2)
        sender.flush()
        decided = []
        while len(decided) < 5:
            decided += [(decision["item"], decision["class"]) for decision in receiver.receive(60)]
    assert decided == list(enumerate(["apple"] * 3 + ["grenade"] * 2))
    lines = json.loads(command("status", "--json"))["lines"]
    assert {name: status["counts"].get("items", 0) for name, status in lines.items()} == {"beans": 0, "rice": 5}
    process.terminate()
    assert process.wait(60) == 0
    assert process.stderr.read().count(": Stopped.") == 2


def test_the_metrics_hold_every_line_even_one_that_keeps_its_state_elsewhere(plant, ipc, tmp_path, command):
    with (tmp_path / "rice.toml").open("a") as config:
        config.write('\nstate = "other disk"')
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    pids = once_ready(plant(f"--metrics-port={port}"))
    with Sender(ipc("rice"), timeout=60) as sender:
        sender.send([[0.0, 0.0]] * 3)
    assert list(json.loads(command("status", "--json"))["lines"]) == list(NAMES)
    os.kill(pids["beans"], signal.SIGSTOP)
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    os.kill(pids["beans"], signal.SIGCONT)
    found = {(each.name, each.labels.get("line")): each.value for family in families for each in family.samples}
    assert (found["beltwise_up", "beans"], found["beltwise_up", "rice"]) == (0, 1)
    assert found["beltwise_items_total", "rice"] == 3


def test_the_lines_stop_when_their_supervisor_is_killed(plant):
    process = plant()
    once_ready(process)
    process.kill()
    assert process.stderr.read().count(": Stopped.") == 2


def test_no_line_runs_if_one_cannot_start(plant, tmp_path):
    (tmp_path / "rice.toml").write_text('model = "absent.model"')
    process = plant()
    assert process.wait(120) == 2
    assert "the line 'rice' cannot start" in process.stderr.read()


def test_a_damaged_line_stops_no_other_and_returns_once_salvaged(plant, serve, ipc, tmp_path, command, until):
    state = tmp_path / "beltwise-state/rice"
    serve(state=state).stop()
    (state / "journal.db").write_bytes(b"")
    process = plant()
    assert any("rice: it ended with 1" in line for line in process.stderr)
    with Sender(ipc("beans"), timeout=60) as sender:
        sender.send([0.0, 0.0])

    def is_salvaged():
        with suppress(InputError):  # the line holds the folder while it tries to start
            return command("salvage", "--state", state)

    until(is_salvaged)
    with Sender(ipc("rice"), timeout=60) as sender:
        sender.send([0.0, 0.0])


def test_status_names_a_line_that_is_down(tmp_path, command):
    (tmp_path / "beltwise-state/rice").mkdir(parents=True)
    (tmp_path / "beltwise-state/rice/lock").touch()
    with pytest.raises(OSError, match="no answer from 'rice'"):
        command("status")


def test_a_lines_folder_is_not_taken_for_a_plants_nor_the_reverse(plant, tmp_path, cli):
    (tmp_path / "several/rice").mkdir(parents=True)
    (tmp_path / "several/rice/lock").touch()
    assert "holds the lines 'rice'" in cli("run", "rice.toml", "--state=several", expect=2).stderr
    assert "holds a single line" in cli("run", "rice.toml", "beans.toml", "--state=several/rice", expect=2).stderr
