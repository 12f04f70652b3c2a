import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import zmq

import beltwise
from beltwise.configs.line import LineSettings
from beltwise.configs.service import Serving
from beltwise.stream.clients.control import ask_service
from beltwise.stream.service import service as service_module
from beltwise.stream.service.service import Service
from beltwise.stream.wire.protocol import Ask


@pytest.fixture(scope="session")
def model():
    """Apples lie around (0, 0), and grenades around (6, 6)."""
    y = np.arange(400) % 2
    X = np.random.default_rng(0).normal(size=(400, 2)) + 6 * y[:, None]
    columns = {"weight": X[:, 0], "red": X[:, 1]}
    return beltwise.fit(columns, np.array(["apple", "grenade"])[y], covariance="full")


@pytest.fixture
def ipc():
    """Names an endpoint before anything is bound to it. The path of `tmp_path` can be too long for that."""
    with TemporaryDirectory() as folder:
        yield lambda name="line": f"ipc://{folder}/{name}"


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + 30
        while not (result := condition()):
            assert time.monotonic() < deadline, "it never came true"
            time.sleep(0.01)
        return result

    return wait


class Served:
    """A service in a thread."""

    def __init__(self, model, line, settings):
        self.state, self._stop, started = settings.state, threading.Event(), Future()

        def serve():
            try:
                service = Service({"": model}, line, settings)
            except Exception as error:
                started.set_exception(error)
                return
            with service:
                started.set_result(service.endpoints)
                service.run(self._stop.is_set)

        self._thread = threading.Thread(target=serve, daemon=True)
        self._thread.start()
        self._endpoints = started.result()

    def __getitem__(self, role):
        return self._endpoints[role]

    def status(self):
        return ask_service(self.state, Ask())

    def count(self, name):
        return self.status()["counts"].get(name, 0)

    def stop(self):
        self._stop.set()
        self._thread.join()


@pytest.fixture
def serve(model, tmp_path, ipc, monkeypatch):
    """Starts a service. `plain` gives it `pull` and `push` in place of `listen`."""
    monkeypatch.setattr(service_module, "_SECONDS_TO_DRAIN", 0.2)
    with ExitStack() as stack:

        def start(model=model, line=None, plain=False, **settings):
            sockets = {"pull": "tcp://127.0.0.1:*", "push": "tcp://127.0.0.1:*"} if plain else {"listen": ipc()}
            serving = Serving(**{"state": tmp_path / "state"} | sockets | settings)
            served = Served(model, LineSettings(**line or {}), serving)
            stack.callback(served.stop)
            return served

        yield start


@pytest.fixture
def launch(model, tmp_path, ipc):
    """Starts `beltwise run` as a process, `under` another command if given, and waits `until` it says so."""
    model.save(tmp_path / "line.model")
    with ExitStack() as stack:

        def start(*arguments, under=(), until="Ready: "):
            command = [*under, sys.executable, "-m", "beltwise", "run", "--model=line.model", *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            assert any(until in line for line in process.stderr)
            return process

        yield start


@pytest.fixture
def plug():
    """Opens a plain ZeroMQ socket."""
    context, opened = zmq.Context(), []

    def open_socket(kind, endpoint, bind=False, **options):
        opened.append(socket := context.socket(kind))
        for name, value in ({"linger": 0, "rcvtimeo": 30_000, "sndtimeo": 30_000} | options).items():
            setattr(socket, name, value)
        (socket.bind if bind else socket.connect)(endpoint)
        return socket

    yield open_socket
    context.destroy()


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, which spares its start. Returns what it printed."""
    from beltwise.cli import app

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        app([str(each) if isinstance(each, Path | int) else each for each in arguments], standalone_mode=False)
        return capsys.readouterr().out

    return run
