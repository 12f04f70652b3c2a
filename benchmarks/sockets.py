"""Frames a second from socket to socket, beside a bare echo and the glue loop."""

import sqlite3
import tempfile
from contextlib import closing
from statistics import median

import zmq

import beltwise
from beltwise.stream.wire.columns import decode_columns
from benchmarks import _line
from benchmarks._common import print_table

SIZES, ROUNDS, GLUE = (1, 64, 1024), 3, "glue, raw arrays"
STORED_BYTES_A_FRAME = 8 * _line.FEATURES + 8 * _line.CLASSES + 5
"""The frame; its likelihoods; and its class, action and flags."""
JOURNAL_BYTES, SECONDS_TO_FILL = 1e9, 6.0
"""A line spends its life with a full journal, which drops as much as it writes."""


def _plain(serving, size, form, count, warming=0.5):
    with (
        serving as server,
        _line.connected(zmq.PULL, server.endpoints["push"]) as out,
        _line.flood(server, size, form),
    ):
        return _line.rate(lambda: count(out.recv()), warming=warming)


def _acknowledged(serving, size, warming):
    with (
        serving as server,
        beltwise.Receiver(server.endpoints["listen"]) as receiver,
        _line.flood(server, size, "sender"),
    ):
        return _line.rate(lambda: len(receiver.receive(60)), warming=warming)


def _bare_sqlite(frames_a_commit=8192):
    """Synced commits of as many bytes as the journal stores, a turn's worth at a time, kept to its size."""
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(f"{folder}/db", isolation_level=None)) as db:
        db.executescript(
            "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "PRAGMA secure_delete = OFF; CREATE TABLE log (b BLOB)"
        )
        content = bytes(frames_a_commit * STORED_BYTES_A_FRAME)
        kept = int(JOURNAL_BYTES / len(content))

        def commit():
            if (row := db.execute("INSERT INTO log VALUES (?)", [content]).lastrowid) % (kept // 4) == 0:
                db.execute("DELETE FROM log WHERE rowid <= ?", [row - kept * 3 // 4])
            return frames_a_commit

        return _line.rate(commit, warming=SECONDS_TO_FILL)


def _round(model):
    """Frames a second, by size, path and journal."""
    for size in SIZES:
        yield (size, "bare echo", ""), _plain(_line.peer("echo"), size, "raw", lambda _, size=size: size)
        yield (size, GLUE, ""), _plain(_line.peer("raw"), size, "raw", lambda body: len(body) // 8)
        yield (size, "glue, JSON", ""), _plain(_line.peer("json"), size, "json", lambda _: 1)
        for journal in ("off", "on"):
            warming = SECONDS_TO_FILL if journal == "on" and size > 1 else 0.5
            for form, count in (("msgpack", lambda body: len(decode_columns(body))), ("json", lambda _: 1)):
                rate = _plain(_line.service(model, journal == "on"), size, form, count, warming)
                yield (size, f"pull and push, {form}", journal), rate
            rate = _acknowledged(_line.service(model, journal == "on", ["listen"]), size, warming)
            yield (size, "Sender and Receiver", journal), rate
    yield (SIZES[-1], "bare SQLite, the same bytes", ""), _bare_sqlite()


def _rows():
    model = _line.textbook_model()
    rounds = [dict(_round(model)) for _ in range(ROUNDS)]
    rates = {path: sorted(each[path] / 1e3 for each in rounds) for path in rounds[0]}
    for path, own in rates.items():
        yield *path, median(own), f"{own[0]:.0f} to {own[-1]:.0f}", median(own) / median(rates[path[0], GLUE, ""])


def run():
    header = ["Frames a message", "Path", "Journal", "Thousand frames/s", "Range", "Times the glue on raw arrays"]
    print_table("Socket to socket: 16 features, 7 classes, loopback TCP", header, _rows())
