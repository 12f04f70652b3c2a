"""Many sources on one process, and what a frame and a source cost. The model and the journal are the defaults."""

import time

import zmq

import beltwise
from beltwise.stream.wire.columns import decode_columns
from benchmarks import _line
from benchmarks._common import print_table

CROWDS = ((1, 1), (1000, 1), (1000, 1000), (10_000, 1))
"""Sources, and the connections that they share."""


def _measured(model, size, sources, connections):
    with (
        _line.service(model, True, config=f"[service]\nconnections = {max(connections, 16)}") as server,
        _line.connected(zmq.PULL, server.endpoints["push"]) as out,
        _line.flood(server, size, "msgpack", sources, connections),
    ):
        heard = set()
        while len(heard) < sources:
            heard.update(decode_columns(out.recv()).sources)
        began, used = time.perf_counter(), _line.core_seconds(server.pid)
        rate = _line.rate(lambda: len(decode_columns(out.recv())), seconds=3.0)
        cores = (_line.core_seconds(server.pid) - used) / (time.perf_counter() - began)
        return rate, 1e6 * cores / rate, _line.megabytes(server.pid)


def _rows():
    model = beltwise.fit(*_line.rows())
    for size in (1, 10, 64):
        found = [_measured(model, size, *crowd) for crowd in CROWDS]
        for crowd, (rate, microseconds, megabytes) in zip(CROWDS, found, strict=True):
            yield size, *crowd, rate / 1e3, rate / found[0][0], microseconds, megabytes


def run():
    header = ["Frames a message", "Sources", "Connections", "Thousand frames/s", "Over one source"]
    print_table("Many sources", [*header, "Core µs a frame", "Resident, MB"], _rows())
