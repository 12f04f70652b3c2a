"""The round trip of one frame, and the time to start."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import zmq

import beltwise
from beltwise.console.live import Live
from beltwise.stream.wire.columns import decode_columns
from benchmarks import _line
from benchmarks._common import best_seconds, print_table

TRIPS, TRIPS_A_TURN, WARMING, LABEL_DELAY, RATE = 10_000, 250, 500, 50, 1000


def _one_at_a_time(into, out, bodies):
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
    while live.view():
        ready.set()
        while not live.activity()["is_current"]:
            time.sleep(0.05)
        time.sleep(1)


@contextmanager
def _console(server):
    """Another process does what the console does while its overview is open."""
    ready = _line.spawning.Event()
    with _line.beside(_watch_live, server.state, ready):
        ready.wait(60)
        yield


def _opened(stack, serving, form):
    """The server, the sockets into it and out of it, and what to send."""
    server, X = stack.enter_context(serving), _line.rows()[0]
    into = stack.enter_context(_line.connected(zmq.PUSH, server.endpoints["pull"]))
    out = stack.enter_context(_line.connected(zmq.PULL, server.endpoints["push"]))
    return server, into, out, [_line.message(X[at : at + 1], form) for at in range(WARMING + TRIPS)]


def _against_the_first(timed):
    spans = {name: 1e6 * np.percentile(seconds[WARMING:], [50, 99, 99.9]) for name, seconds in timed.items()}
    return [(name, *span.tolist(), span[0] - next(iter(spans.values()))[0]) for name, span in spans.items()]


def _round_trips(model):
    """The paths take turns, since the time to wake a process drifts by more than they differ."""
    with ExitStack() as stack:
        paths = {
            "bare echo": _opened(stack, _line.peer("echo"), "raw"),
            "glue": _opened(stack, _line.peer("raw"), "raw"),
            "msgpack, journal off": _opened(stack, _line.service(model, False), "msgpack"),
            "JSON, journal off": _opened(stack, _line.service(model, False), "json"),
            "msgpack, journal on": _opened(stack, _line.service(model, True), "msgpack"),
        }
        timed = {name: [] for name in paths}
        for at in range(0, WARMING + TRIPS, TRIPS_A_TURN):
            for name, (_, into, out, bodies) in paths.items():
                timed[name] += _one_at_a_time(into, out, bodies[at : at + TRIPS_A_TURN])
    return _against_the_first(timed)


def _paced_trips(model):
    with ExitStack() as stack:
        echo = _paced(*_opened(stack, _line.peer("echo"), "raw")[1:], None)
        server, *path = _opened(stack, _line.service(model, True), "json")
        with _console(server):
            line = _paced(*path, _line.rows()[1])
    title = "JSON at 1,000 items/s, journal on, every item labelled, console on"
    return _against_the_first({"bare echo at 1,000 items/s": echo, title: line})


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


def _command(*arguments, **options):
    return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True, **options)


def _starts(model):
    bare, ours = best_seconds(_command("-c", "import numpy, typer"), _command("-m", "beltwise", "--help"))
    yield '`python -c "import numpy, typer"`', bare
    yield "`beltwise --help`", ours
    for name, served in (("textbook", model), ("automatic", beltwise.fit(*_line.rows()))):
        yield f"`beltwise run` to the first decision, {name} model", min(_first_decision(served) for _ in range(3))


def _first_and_second_demo():
    with TemporaryDirectory() as no_kernels:
        demo = _command("-m", "beltwise", "demo", env=os.environ | {"NUMBA_CACHE_DIR": no_kernels})
        first, second = best_seconds(demo, demo, repeats=1)
    return first, second, first / second


def run():
    model = _line.textbook_model()
    header = ["Path", "Median, us", "p99, us", "p99.9, us", "Median less the echo's, us"]
    print_table("Round trip of one frame", header, _round_trips(model) + _paced_trips(model))
    print_table("Start, with the kernels compiled", ["Work", "Seconds"], _starts(model))
    print_table("`beltwise demo`", ["First, s", "Second, s", "Ratio"], [_first_and_second_demo()])
