"""Large commits, whose contents lie in files beside the database."""

import errno
import shutil
import sqlite3
from contextlib import closing
from itertools import islice

import numpy as np
import pytest

from beltwise import InputError, Receiver, Sender
from beltwise.detectors.archive import pack
from beltwise.stream.log import Block
from beltwise.stream.outputs import Event
from beltwise.stream.service.journalling import bulk
from beltwise.stream.service.journalling import journal as journalling
from beltwise.stream.service.journalling.journal import Journal, Point, Record
from beltwise.stream.service.journalling.schema import MarksTable

LARGE, SMALL = 40_000, 4000
"""Frames of one number."""
START = Point(0, 0, 0)


def commit(journal, frames=LARGE):
    number = journal.end.position
    record = Record(number, number + 1, Event("drift", f"turn {number}", 0))
    journal.commit(pack([Block(np.full((frames, 1), float(number)))]), [record], {"push": number})
    return journal.end


def numbers_in(journal, after=START):
    turns = [int(entries[0].x.mean()) for entries in journal.turns(after)]
    assert [record.output.message for record in journal.records(after.outputs)] == [f"turn {each}" for each in turns]
    return turns


def bytes_in(folder, pattern):
    return sum(path.stat().st_size for path in folder.glob(pattern))


def test_large_and_small_commits_are_read_back_in_order_after_restarts(tmp_path):
    for _ in range(3):
        with closing(Journal(tmp_path, writable=True)) as journal:
            journal.bulk_file_bytes = 1e6
            for frames in (LARGE, SMALL, LARGE):
                commit(journal, frames)
            assert numbers_in(journal) == list(range(journal.end.position))
    with closing(Journal(tmp_path)) as journal:
        assert numbers_in(journal) == list(range(9))
    assert len(list(tmp_path.glob("*.bulk"))) == 2
    assert bytes_in(tmp_path, "journal.db") < 8 * LARGE


def test_a_reader_keeps_what_the_service_drops(tmp_path):
    with closing(Journal(tmp_path, writable=True)) as journal:
        journal.bulk_file_bytes = 1.5 * 8 * LARGE
        ends = [commit(journal) for _ in range(8)]
        with closing(Journal(tmp_path)) as reader:
            journal.drop_before(ends[4], 10_000)
            assert numbers_in(reader) == list(range(8))
        assert any(journal.drop_before(ends[4], 10_000) for _ in range(2))
        assert numbers_in(journal, ends[4]) == [5, 6, 7]
    assert len(list(tmp_path.glob("*.bulk"))) == 2


def test_the_free_pages_of_the_database_are_used_first(tmp_path):
    with closing(Journal(tmp_path, writable=True)) as journal:
        ends = [commit(journal, SMALL) for _ in range(30)]
        journal.drop_before(ends[-2], 10**9)
        commit(journal)
        assert not bytes_in(tmp_path, "*.bulk")
        for _ in range(3):
            commit(journal)
        assert bytes_in(tmp_path, "*.bulk")
        assert numbers_in(journal, ends[-1]) == [30, 31, 32, 33]


@pytest.mark.parametrize(
    ("where", "name", "error"),
    [(bulk, "sync", OSError(errno.ENOSPC, "full")), (MarksTable, "write", sqlite3.OperationalError("full"))],
)
def test_a_commit_that_fails_stores_nothing_and_its_retries_take_no_room(tmp_path, monkeypatch, where, name, error):
    def fail(*_):
        error.sqlite_errorcode = sqlite3.SQLITE_FULL
        raise error

    with closing(Journal(tmp_path, writable=True)) as journal:
        commit(journal)
        with monkeypatch.context() as patch:
            patch.setattr(where, name, fail)
            for _ in range(3):
                with pytest.raises(journalling.WRITE_FAILURES):
                    commit(journal)
        with closing(Journal(tmp_path)) as reader:
            assert numbers_in(reader) == [0]
        commit(journal)
        assert numbers_in(journal) == [0, 1]
    assert bytes_in(tmp_path, "*.bulk") < 2.1 * 8 * LARGE


def test_what_a_crash_left_before_its_commit_is_passed_over(tmp_path):
    with closing(Journal(tmp_path, writable=True)) as journal:
        end = commit(journal)
    with (tmp_path / "journal.db-0.bulk").open("ab") as file:
        file.write(b"torn")
    (tmp_path / f"journal.db-{end.volume}.bulk").write_bytes(b"torn")
    with closing(Journal(tmp_path, writable=True)) as journal:
        commit(journal)
        assert numbers_in(journal) == [0, 1]
    assert [path.name for path in tmp_path.glob("*.bulk")] == ["journal.db-0.bulk"]


@pytest.mark.parametrize("reference", ["0 1 60", "7 0 60", "0 0 9999999999999999", "0 -1 60", "0 0060", ""])
def test_a_damaged_reference_is_a_damaged_row(tmp_path, reference):
    with closing(Journal(tmp_path, writable=True)) as journal:
        commit(journal)
        commit(journal)
    with closing(sqlite3.connect(tmp_path / "journal.db")) as db, db:
        db.execute("UPDATE outputs SET content = ? WHERE stop = 1", [reference])
    with closing(Journal(tmp_path)) as journal:
        assert [record.start for record in journal.records()] == [1]
        assert journal.damaged_rows == {1}


HARMS = {
    "a bit": lambda path: path.write_bytes((content := path.read_bytes())[:-1] + bytes([content[-1] ^ 1])),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "missing": lambda path: path.unlink(),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_file_is_refused_until_it_is_salvaged(serve, ipc, command, tmp_path, monkeypatch, harm):
    monkeypatch.setattr(journalling, "_LEAST_BULK", 1000)
    served, state = serve(state=tmp_path / "first"), tmp_path / "state"
    with Sender(ipc()) as sender:
        sender.send(np.random.default_rng(0).normal(size=(100, 2)))
    shutil.copytree(served.state, state, ignore=shutil.ignore_patterns("control", "*-shm"))
    served.stop()
    HARMS[harm](*state.glob("*.bulk"))
    with pytest.raises(InputError, match="beltwise salvage"):
        serve()
    assert f" {100 * (harm == 'missing')} of its 100 decisions" in command("salvage", "--state", state)
    assert not list(state.glob("*.bulk"))
    serve()
    with Sender(ipc()) as sender, Receiver(ipc(), timeout=30) as receiver:
        sender.send(np.zeros((100, 2)))
        items = [each["item"] for each in islice(receiver, 100 if harm == "missing" else 200)]
    assert items[:-100] == ([] if harm == "missing" else list(range(100)))
    assert items[-100] >= 100


def test_the_files_keep_to_the_size_limit(serve, ipc, until, monkeypatch):
    monkeypatch.setattr(journalling, "_LEAST_BULK", 1000)
    served = serve(journal_megabytes=0.3, line={"learning": {"wait_frames": 1000}})
    with Sender(ipc(), timeout=30) as sender, Receiver(ipc(), timeout=30) as receiver:
        for seed in range(40):
            sender.send(np.random.default_rng(seed).normal(size=(1000, 2)))
            sender.flush()
            receiver.receive(30)
    until(lambda: 0.1e6 < bytes_in(served.state, "*.bulk") < 0.35e6)
