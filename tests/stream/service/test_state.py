"""The state folder: restarts, the size limit and a full disk."""

import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import islice

import numpy as np
import pytest

import beltwise
from beltwise import InputError, Receiver, Sender
from beltwise.detectors.archive import pack
from beltwise.stream.log import Tick
from beltwise.stream.outputs import Event
from beltwise.stream.service.journalling import keeper
from beltwise.stream.service.journalling.journal import Journal, Record

FRAMES = np.random.default_rng(1).normal(size=(1000, 2))


def feed(endpoint, blocks=1):
    with Sender(endpoint, timeout=30) as sender:
        for _ in range(blocks):
            sender.send(FRAMES)
            sender.flush()


@pytest.fixture
def other_model():
    return beltwise.fit(np.random.default_rng(2).normal(size=(60, 3)), ["x", "y", "z"] * 20, covariance="shared")


def test_a_restart_keeps_what_was_learnt_until_the_model_or_the_settings_change(serve, ipc, model, other_model):
    served = serve()
    with Sender(ipc()) as sender:
        sender.send(FRAMES)
        sender.label(0, "apple")
    learnt = served.status()["model"]
    assert learnt != model.version
    for line in ({}, {"policy": {"priors": {"apple": 0.9, "grenade": 0.1}}}):
        served.stop()
        status = (served := serve(line=line)).status()
        assert (status["model"], status["settings"]) == (learnt, line)
    served.stop()
    served = serve(other_model)
    with Sender(ipc()) as sender, Receiver(ipc(), timeout=30) as receiver:
        sender.send([0, 0, 0])
        decisions = list(islice(receiver, 1001))
    assert (decisions[-1]["item"], decisions[-1]["model"]) == (1000, other_model.version)


def test_a_failed_start_leaves_no_trace(serve, model, other_model):
    with pytest.raises(InputError, match="not an endpoint"):
        serve(other_model, listen="udp://nowhere")
    served = serve()
    served.stop()
    with closing(Journal(served.state)) as journal:
        assert journal.restore(journal.snapshots()[0]).model.version == model.version
        assert list(journal.records()) == []


def test_the_size_limit_drops_only_what_every_known_receiver_has(serve, ipc, until, command):
    served = serve(journal_megabytes=0.28)
    feed(ipc(), 20)
    until(lambda: served.status()["journal_bytes"] <= 0.28e6)
    with Receiver(ipc(), name="gate") as receiver:
        oldest = int(receiver.receive(30, limit=1).item[0])
    assert oldest > 10_000
    with Sender(ipc(), timeout=30) as sender:
        for _ in range(10):
            sender.send(FRAMES)
        until(lambda: not served.status()["admitting"])
        served.stop()
        served = serve(journal_megabytes=0.28)
        with Receiver(ipc(), name="gate", timeout=30) as receiver:
            assert [each["item"] for each in islice(receiver, 29_999 - oldest)] == list(range(oldest + 1, 30_000))
    with pytest.raises(InputError, match="did you mean 'gate'"):
        command("forget", "gait", "--state", served.state)
    command("forget", "gate", "--state", served.state)
    assert served.status()["receivers"] == {}
    served.stop()
    with closing(Journal(served.state)) as journal:
        assert journal.recover().counts["items"] == 30_000


def test_old_rows_go_a_few_at_a_time_and_no_further_than_asked(tmp_path):
    with closing(Journal(tmp_path, writable=True)) as journal:
        ends = []
        for number in range(60):
            journal.commit(pack([Tick(number)]), [Record(number, number + 1, Event("drift", "x" * 900, 0))], {})
            ends.append(journal.end)
        point = ends[49]
        assert not journal.drop_before(point, 10_000)
        with closing(Journal(tmp_path)) as stored:
            assert (next(stored.records()).start, next(journal.records()).start) == (10, 50)
        assert [journal.drop_before(point, 10_000) for _ in range(5)] == [False] * 4 + [True]
    with closing(Journal(tmp_path)) as stored:
        assert [record.start for record in stored.records()] == list(range(50, 60))
        assert [entries[0].clock for entries in stored.turns(point)] == list(range(50, 60))


def test_an_idle_line_finishes_dropping(serve, ipc, until, monkeypatch):
    monkeypatch.setattr(keeper, "_LEAST_DROPPED", 10_000)
    served = serve(journal_megabytes=0.2)
    feed(ipc(), 20)

    def begins_at_its_snapshot():
        with closing(Journal(served.state)) as journal:
            return next(journal.records()).start == journal.snapshots()[0].outputs > 10_000

    until(begins_at_its_snapshot)


def test_a_failure_to_prune_does_not_stop_the_line(serve, ipc, monkeypatch):
    def fail(journal, point, most_bytes):
        failures.append(point)
        raise sqlite3.OperationalError("database or disk is full")

    failures = []
    monkeypatch.setattr(Journal, "drop_before", fail)
    served = serve(journal_megabytes=0.2)
    feed(ipc(), 10)
    assert failures
    assert served.count("items") == 10_000


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it needs Linux")
def test_a_full_disk_stops_acknowledgements_and_corrupts_nothing(launch, serve, ipc, tmp_path):
    process = launch("--listen", ipc(), "--state", "state")
    usual = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)

    def fill(sender):
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, usual[1]))
        sender.send(FRAMES)
        sender.timeout = 0.3
        with pytest.raises(TimeoutError):
            sender.flush()
        sender.timeout = 30

    with Sender(ipc(), timeout=30) as sender:
        fill(sender)
        assert "free some space" in process.stderr.readline()
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, usual)
        sender.flush()
        fill(sender)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 1
        assert "All that was acknowledged is safe" in process.stderr.read()
        served = serve()
    with Receiver(ipc(), timeout=30) as receiver:
        assert [each["item"] for each in islice(receiver, 2000)] == list(range(2000))
    assert served.count("items") == 2000


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it needs Linux")
@pytest.mark.parametrize("is_new", [True, False])
def test_a_start_on_a_full_disk_waits_for_room(serve, model, ipc, tmp_path, is_new):
    if not is_new:
        served = serve()
        feed(ipc())
        served.stop()
    model.save(tmp_path / "line.model")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    full = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1, {usual[1]}))"
    command = [sys.executable, "-Bc", f"{full}; from beltwise.cli import main; main()", "run", "--model=line.model"]
    for room_comes in (False, True):
        words = [*command, "--state=state", f"--listen={ipc()}"]
        with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert any("The line starts as soon as it can" in line for line in process.stderr)
                if room_comes:
                    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, usual)
                    feed(ipc())
            finally:
                process.terminate()
            assert "damaged" not in process.stderr.read()
        assert process.returncode == (0 if room_comes else 1)
    assert serve().count("items") == (1000 if is_new else 2000)


def test_commits_reach_the_drive_on_macos_too(tmp_path):
    with closing(Journal(tmp_path, writable=True)) as journal:
        assert journal._db.execute("PRAGMA fullfsync").fetchone() == (1,)
