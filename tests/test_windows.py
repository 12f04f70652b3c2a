"""The paths that Windows takes, run on Linux under `fixtures/like_windows`."""

import json
import os
import signal
import stat
import subprocess
import sys
import threading
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest

import beltwise
from beltwise.detectors.errors import InputError, for_shell
from beltwise.stream.clients.connection import Connection
from beltwise.stream.clients.control import ask_service, control_sender
from beltwise.stream.wire.endpoints import make_keys
from beltwise.stream.wire.protocol import Ask
from tests import ROOT
from tests.fixtures.live_line import ipc, launch, model, serve, until  # noqa: F401


@pytest.fixture(autouse=True)
def like_windows(monkeypatch):
    """For the processes that a test starts. Text that is read or written without an encoding is an error there."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/fixtures/like_windows"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONWARNDEFAULTENCODING", "1")
    for name, value in {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def line(launch, tmp_path):  # noqa: F811
    def start(*arguments):
        process = launch("--state=state", "--listen=tcp://127.0.0.1:*", *arguments)
        return process, ask_service(tmp_path / "state", Ask())["endpoints"]["listen"]

    return start


def test_a_line_is_controlled_killed_and_stopped(line, cli, tmp_path):
    process, endpoint = line()
    with beltwise.Sender(endpoint, "Süd") as sender:
        sender.send([[0, 0], [6, 6]])
    with control_sender(tmp_path / "state", "Süd") as sender:
        sender.label(1, "grenade")
    assert "another service is using it" in cli("run", "--model=line.model", "--state=state", expect=2).stderr
    process.kill()
    process.wait()
    assert "no service that you may reach" in cli("status", "--state=state", expect=2).stderr

    process, _ = line()
    cli("freeze", "--state=state")
    status = json.loads(cli("status", "--state=state", "--json").stdout)
    assert (status["counts"]["labels"], status["settings"]["learning"]["enabled"]) == (1, False)
    for _ in range(2):  # the second replaces a file
        cli("export", "model", "--state=state", "-o", "learnt.model")
    assert list(beltwise.load(tmp_path / "learnt.model").classes) == ["apple", "grenade"]
    process.send_signal(signal.SIGUSR1)  # Ctrl-Break
    assert process.wait() == 0
    assert "encoding" not in process.stderr.read()


def test_the_console_labels_an_item(line, tmp_path):
    _, endpoint = line()
    with beltwise.Sender(endpoint, "belt") as sender:
        sender.send(np.random.default_rng(0).normal(size=(20, 2)))
    command = [sys.executable, "-m", "beltwise", "tune", "--state=state"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as console:
        try:
            address, token = next(said for said in console.stdout if "http" in said).split()[-1].split("#")
            with closing(HTTPConnection(urlsplit(address).netloc, timeout=60)) as page:
                label = json.dumps({"source": "belt", "item": 3, "label": "apple", "is_fair": True})
                page.request("POST", "/api/label", label, {"x-token": token})
                assert (answer := page.getresponse()).status == 200, answer.read()
        finally:
            console.kill()
    assert ask_service(tmp_path / "state", Ask())["counts"]["labels"] == 1


def test_only_the_key_in_the_private_folder_controls_it(line, tmp_path, until):  # noqa: F811
    (tmp_path / "state/control").mkdir(0o777, parents=True)
    line()
    place = tmp_path / "state/control"
    assert stat.S_IMODE(place.stat().st_mode) == 0o700
    endpoint, other = (place / "endpoint").read_text(), make_keys(tmp_path / "other")[1]
    for keys in ((), (other, place / "control.key")):
        with Connection(endpoint, *keys) as connection, pytest.raises(TimeoutError):
            connection.ask(Ask(), 0.3)
    until(lambda: ask_service(tmp_path / "state", Ask())["counts"].get("keys_refused"))


def test_a_state_folder_moves_between_the_systems(line, serve, tmp_path):  # noqa: F811
    serve().stop()
    process, _ = line()
    process.kill()
    process.wait()
    with pytest.raises(InputError, match="no service"):
        ask_service(tmp_path / "state", Ask())
    assert serve().status()["admitting"]


def test_a_snapshot_that_a_reader_holds_stops_nothing(line, tmp_path, until):  # noqa: F811
    (tmp_path / "line.toml").write_text("service.journal_megabytes = 0.2")
    process, endpoint = line("line.toml")
    first = min((tmp_path / "state").glob("*.snapshot"))
    with beltwise.Sender(endpoint, timeout=60) as sender:
        with first.open("rb"):
            for _ in range(20):
                sender.send(np.zeros((1000, 2)))
                if not sender.line()["admitting"]:
                    break
            assert first.exists()
        sender.send(np.zeros((1000, 2)))
        until(lambda: not first.exists())
    assert process.poll() is None


def test_a_file_is_replaced_once_its_reader_lets_go(model, tmp_path):  # noqa: F811
    model.save(path := tmp_path / "line.model")
    save = f"import beltwise; model = beltwise.load({str(path)!r}); print(flush=True); model.save({str(path)!r})"
    with path.open("rb") as reader:
        refused = subprocess.run([sys.executable, "-c", save], capture_output=True, text=True)
        assert "close any program that has it open" in refused.stderr
        with subprocess.Popen([sys.executable, "-c", save], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            threading.Timer(0.2, reader.close).start()
    assert process.returncode == 0
    assert list(tmp_path.iterdir()) == [path]


def test_output_is_utf_8_and_ipc_is_refused(cli, tmp_path):
    rows = [f"{number**2 % 17 / 3},{'Äpfel' if number % 2 else '梨'}" for number in range(40)]
    (tmp_path / "items.csv").write_bytes("\r\n".join(["°C,label", *rows]).encode())
    assert "梨" in cli("scenario", "items.csv", encoding="utf-8").stdout
    assert "use an endpoint like tcp://" in cli("watch", "ipc://line", expect=2).stderr


def test_a_suggested_command_suits_the_shell():
    assert [for_shell(path, "nt") for path in (r"C:\line\a.model", r"my line\a")] == [
        r"C:\line\a.model",
        r'"my line\a"',
    ]
    assert for_shell("my line/a", "posix") == "'my line/a'"
