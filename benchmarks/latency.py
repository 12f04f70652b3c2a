"""The round trip of one frame, and the time to start."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import msgspec
import numpy as np
import zmq

import beltwise
from beltwise.console.live import Live
from beltwise.stream.wire.columns import decode_columns
from benchmarks import _line
from benchmarks._common import best_seconds, print_table

TRIPS, WARMING, LABEL_DELAY, RATE = 10_000, 500, 50, 1000


def _one_at_a_time(into, out, bodies, labels):
    for body in bodies:
        began = time.perf_counter()
        into.send(body)
        out.recv()
        yield time.perf_counter() - began


def _paced(into, out, bodies, labels):
    """A belt does not wait for answers, so a stall is charged to every frame that it holds up."""

    def send():
        began = time.perf_counter()
        for item, body in enumerate(bodies):
            time.sleep(max(began + item / RATE - time.perf_counter(), 0))
            yield time.perf_counter()
            into.send(body)
            if labels is not None and item >= LABEL_DELAY:
                into.send(msgspec.json.encode({"item": item - LABEL_DELAY, "label": str(labels[item - LABEL_DELAY])}))

    with ThreadPoolExecutor() as pool:
        sent = pool.submit(list, send())
        received = [out.recv() and time.perf_counter() for _ in bodies]
    return np.subtract(received, sent.result())


def _watch_live(state, ready):
    live = Live(state)
    while live.view(rejects_only=False):
        ready.set()
        time.sleep(1)


@contextmanager
def _console(server):
    """Another process does what the console does while its Live tab is open."""
    ready = _line.spawning.Event()
    with _line.beside(_watch_live, server.state, ready):
        ready.wait(60)
        yield


def _trips(serving, form, manner=_one_at_a_time, labelled=False, beside=nullcontext):
    """Microseconds at the median, p99 and p99.9."""
    X, y = _line.rows()
    bodies = [_line.message(X[at : at + 1], form) for at in range(WARMING + TRIPS)]
    with (
        serving as server,
        _line.connected(zmq.PUSH, server.endpoints["pull"]) as into,
        _line.connected(zmq.PULL, server.endpoints["push"]) as out,
        beside(server),
    ):
        seconds = list(manner(into, out, bodies, y if labelled else None))
    return (1e6 * np.percentile(seconds[WARMING:], [50, 99, 99.9])).tolist()


def _round_trips(model):
    echo = _trips(_line.peer("echo"), "raw")
    yield "bare echo", *echo, 0.0
    for name, serving, form in (
        ("glue", _line.peer("raw"), "raw"),
        ("msgpack, journal off", _line.service(model, False), "msgpack"),
        ("JSON, journal off", _line.service(model, False), "json"),
        ("msgpack, journal on", _line.service(model, True), "msgpack"),
    ):
        trips = _trips(serving, form)
        yield name, *trips, trips[0] - echo[0]
    echo = _trips(_line.peer("echo"), "raw", _paced)
    yield "bare echo at 1,000 items/s", *echo, 0.0
    trips = _trips(_line.service(model, True), "json", _paced, labelled=True, beside=_console)
    yield "JSON at 1,000 items/s, journal on, every item labelled, console on", *trips, trips[0] - echo[0]


def _first_decision(model):
    began = time.perf_counter()
    with (
        _line.service(model, True) as server,
        _line.connected(zmq.PUSH, server.endpoints["pull"]) as into,
        _line.connected(zmq.PULL, server.endpoints["push"]) as out,
    ):
        into.send(_line.message(np.zeros((1, _line.FEATURES)), "msgpack"))
        decode_columns(out.recv())
        return time.perf_counter() - began


def _starts(model):
    def command(*arguments):
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    bare, ours = best_seconds(command("-c", "import numpy, typer"), command("-m", "beltwise", "--help"))
    yield '`python -c "import numpy, typer"`', bare
    yield "`beltwise --help`", ours
    for name, served in (("textbook", model), ("automatic", beltwise.fit(*_line.rows()))):
        yield f"`beltwise run` to the first decision, {name} model", min(_first_decision(served) for _ in range(3))


def run():
    model = _line.textbook_model()
    header = ["Path", "Median, us", "p99, us", "p99.9, us", "Median less the echo's, us"]
    print_table("Round trip of one frame", header, _round_trips(model))
    print_table("Start, with the kernels compiled", ["Work", "Seconds"], _starts(model))
