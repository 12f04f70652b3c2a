"""Stored bytes that are no longer what was written: it is said, they are not delivered, and the rest is saved."""

import random
import shutil
import sqlite3
from contextlib import closing, nullcontext
from itertools import islice

import numpy as np
import pytest

from beltwise import InputError, Receiver, Sender
from beltwise.stream.outputs import Decisions
from beltwise.stream.service.journalling import watermark
from beltwise.stream.service.journalling.journal import Journal

FRAMES = np.random.default_rng(1).normal(size=(1000, 2)) + 6 * (np.arange(1000) % 2)[:, None]
LINE = {"learning": {"wait_frames": 1000}}


def stored_decisions(state):
    with closing(Journal(state)) as journal:
        return [each for record in journal.records() if isinstance(record.output, Decisions) for each in record.output]


@pytest.fixture
def killed(serve, ipc, tmp_path):
    """The folder as a kill leaves it, with 1,000 decisions of which `gate` has had 100; and those decisions."""
    served = serve(state=tmp_path / "first", line=LINE)
    with Sender(ipc(), "belt") as sender:
        for at in range(0, 1000, 100):
            sender.send(FRAMES[at : at + 100], source="belt" if at < 900 else "late")
            sender.label(at if at < 900 else 1, "apple" if at < 900 else "grenade")
            sender.flush()
    with Receiver(ipc(), name="gate", timeout=30) as receiver:
        list(islice(receiver, 100))
    shutil.copytree(served.state, tmp_path / "state", ignore=shutil.ignore_patterns("control", "*-shm"))
    served.stop()
    return tmp_path / "state", stored_decisions(served.state)


def flip(path, at, bit=0):
    content = bytearray(path.read_bytes())
    content[at] ^= 1 << bit
    path.write_bytes(content)


def flip_in_row(state, table, column, index):
    """As a failing disk would, and past SQLite's own checks."""
    with closing(sqlite3.connect(state / "journal.db")) as db, db:
        rows = db.execute(f"SELECT rowid, {column} FROM {table} WHERE length({column}) > 1000").fetchall()
        key, content = rows[index]
        content = content[:900] + bytes([content[900] ^ 1]) + content[901:]
        db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (content, key))


def move_a_mark(state):
    with closing(sqlite3.connect(state / "journal.db")) as db, db:
        db.execute("UPDATE marks SET value = value + 512 WHERE name = 'receiver gate'")


def go_on(served, endpoint):
    """Two more items. Returns all that the gate then gets before those, those two, and the gate."""
    with Sender(endpoint) as sender:
        sender.send(FRAMES[0], source="belt", key="new")
        sender.send(FRAMES[0], source="late", key="last")
    with Receiver(endpoint, name="gate", timeout=30) as receiver:
        decisions = []
        for decision in receiver:
            decisions.append(decision)
            if decision.get("key") == "last":
                break
    served.stop()
    return decisions[:-2], decisions[-2:], receiver


def assert_nothing_is_wrong_or_unsaid(served, endpoint, truth):
    old, new, receiver = go_on(served, endpoint)
    assert old == [each for each in truth[100:] if each in old]
    assert len(old) + receiver.lost == 900
    assert not {(each["source"], each["item"]) for each in new} & {(each["source"], each["item"]) for each in truth}
    return receiver


HARMS = {
    "a bit of the write-ahead log": lambda state: flip(path := state / "journal.db-wal", path.stat().st_size // 2),
    "no write-ahead log": lambda state: (state / "journal.db-wal").unlink(),
    "an empty journal": lambda state: (state / "journal.db").write_bytes(b""),
    "no journal": lambda state: [path.unlink() for path in state.glob("journal.db*")],
    "noise": lambda state: [path.write_bytes(b"noise" * 999) for path in state.glob("journal.db*")],
    "a bit of the log": lambda state: flip_in_row(state, "log", "entries", 4),
    "a bit of a mark": move_a_mark,
    "no snapshot": lambda state: [path.unlink() for path in state.glob("*.snapshot")],
}


@pytest.mark.parametrize("harm", HARMS)
def test_damage_is_refused_until_it_is_salvaged(killed, serve, ipc, command, harm):
    state, truth = killed
    HARMS[harm](state)
    for _ in range(2):  # a refused start does not make it look sound
        with pytest.raises(InputError, match="beltwise salvage"):
            serve(line=LINE)
    report = command("salvage", "--state", state)
    assert "is sound" in command("salvage", "--state", state)
    receiver = assert_nothing_is_wrong_or_unsaid(serve(line=LINE), ipc(), truth)
    (event,) = [each for each in receiver.events if each.event == "journal_damaged"]
    assert event.message in report
    assert f" {event.detail['lost']:,} of its 1,000 decisions" in report
    assert (receiver.lost == 0) == (harm in ("a bit of the log", "a bit of a mark", "no snapshot"))


def test_a_salvage_keeps_what_was_learnt(killed, serve, command):
    state, _ = killed
    with closing(Journal(state)) as journal:
        learnt = journal.recover().model.version
    assert learnt.endswith("+10")
    move_a_mark(state)
    assert "All that was learnt is kept" in command("salvage", "--state", state)
    served = serve(line=LINE)
    assert served.status()["model"] == learnt
    served.stop()
    (state / "journal.db").unlink()
    command("salvage", "--state", state)
    assert serve(line=LINE).status()["model"] == learnt


@pytest.mark.parametrize("row", [4, -1])
def test_a_damaged_decision_is_never_delivered(killed, serve, ipc, caplog, row):
    state, truth = killed
    flip_in_row(state, "outputs", "content", row)
    served = serve(line=LINE)
    assert assert_nothing_is_wrong_or_unsaid(served, ipc(), truth).lost == 100
    assert "are damaged, and are left out" in caplog.text


def test_decisions_behind_an_unreadable_page_are_saved(killed, serve, ipc, command):
    state, truth = killed
    with closing(sqlite3.connect(state / "journal.db")) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        (page_size,) = db.execute("PRAGMA page_size").fetchone()
        (content,) = db.execute("SELECT content FROM outputs WHERE stop = 500").fetchone()
    at = (state / "journal.db").read_bytes().index(content)
    flip(state / "journal.db", at - at % page_size, bit=6)  # in the page's type
    with pytest.raises(InputError, match="beltwise salvage"):
        stored_decisions(state)
    command("salvage", "--state", state)
    assert stored_decisions(state)[-100:] == truth[-100:]
    assert assert_nothing_is_wrong_or_unsaid(serve(line=LINE), ipc(), truth).lost > 0


def test_a_damaged_snapshot_gives_way_to_an_older_one(killed, serve, caplog):
    state, _ = killed
    serve(line=LINE).stop()
    with closing(Journal(state)) as journal:
        journal.snapshot_path(journal.snapshots()[-1]).write_bytes(b"torn")
    assert serve(line=LINE).count("items") == 1000
    assert "An older snapshot and the log stand in" in caplog.text


@pytest.mark.parametrize("salvaged_since", [False, True])
def test_a_backup_with_the_later_watermark_reuses_no_number(killed, serve, ipc, command, tmp_path, salvaged_since):
    state, _ = killed
    backup = shutil.copytree(state, tmp_path / "backup")
    for _ in range(2 * salvaged_since):
        HARMS["no snapshot"](state)
        command("salvage", "--state", state)
    _, used, _ = go_on(serve(line=LINE), ipc())
    shutil.copy(state / "journal.watermark", backup)
    command("salvage", "--state", backup)
    old, new, _ = go_on(serve(state=backup, line=LINE), ipc())
    assert old == []
    assert min(each["item"] for each in new) > max(each["item"] for each in used)


@pytest.mark.parametrize("seed", range(4))
def test_any_flipped_bit_is_harmless_or_said(killed, serve, ipc, command, tmp_path, seed):
    state, truth = killed
    if seed % 2:  # into the main file
        with closing(sqlite3.connect(state / "journal.db")) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    rng = random.Random(seed)
    for trial in range(3):
        copy = shutil.copytree(state, tmp_path / f"trial-{trial}")
        path = copy / ("journal.db" if seed % 2 else "journal.db-wal")
        flip(path, rng.choice(np.flatnonzero(np.fromfile(path, np.uint8))), rng.randrange(8))
        try:
            stored_decisions(copy)  # a page that SQLite cannot read would stop the line only once it got there
            served = serve(state=copy, line=LINE)
        except InputError:
            assert "was damaged" in command("salvage", "--state", copy)
            served = serve(state=copy, line=LINE)
        assert_nothing_is_wrong_or_unsaid(served, ipc(), truth)


def test_without_a_watermark_a_salvage_does_not_claim_that_all_is_kept(serve, command):
    (served := serve(line=LINE)).stop()
    for path in served.state.glob("journal.*"):
        path.unlink()
    report = command("salvage", "--state", served.state)
    assert "All that was learnt" not in report
    assert "may be lost" in report
    assert "earlier context" in report


def test_the_watermark_reaches_the_disk_soon_after_each_commit(serve, ipc, until, monkeypatch, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    monkeypatch.setattr(watermark, "sync", lambda path: shutil.copy(path, disk))
    serve()
    with Sender(ipc()) as sender:
        sender.send(FRAMES)
    until(lambda: (synced := watermark.read_watermark(disk)) and synced.end.outputs == len(FRAMES))


@pytest.mark.parametrize("witness", ["sender", "receiver"])
def test_a_client_shows_a_loss_that_the_watermark_missed(serve, ipc, tmp_path, witness):
    served = serve(state=tmp_path / "first")
    with Sender(ipc(), timeout=30) as sender, Receiver(ipc(), name="gate", timeout=30) as gate:
        sender.send(FRAMES[:10])
        sender.flush()
        served.status()
        shutil.copytree(served.state, tmp_path / "state", ignore=shutil.ignore_patterns("control", "*-shm"))
        sender.send(FRAMES[10:30])
        had = [each["item"] for each in islice(gate, 30 if witness == "receiver" else 10)]
        sender.flush()
        position = gate.position
        gate.close()
        served.stop()
        served = serve()
        with Receiver(ipc(), name="gate", start=position, timeout=30) as gate:
            assert gate.receive(0.1) is None
            with nullcontext(sender) if witness == "sender" else Sender(ipc()) as later:
                later.send(FRAMES[:5])
                later.flush()
            new = [each["item"] for each in islice(gate, 5)]
    assert had == list(range(len(had)))
    assert new == list(range(10_000_010, 10_000_015))
    assert [each.event for each in gate.events] == ["journal_shortfall"]
    assert (served.count("journal_shortfalls"), gate.lost) == (1, 0)
