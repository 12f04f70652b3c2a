"""Real processes on both ends of a socket: the service, and the loops that it is measured beside."""

import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import zmq

import beltwise
from benchmarks._common import gaussian_classes

FEATURES, CLASSES = 16, 7
ANY_PORT = "tcp://127.0.0.1:*"
spawning = multiprocessing.get_context("spawn")


class Server(NamedTuple):
    pid: int
    endpoints: dict[str, str]
    state: Path | None = None


def rows():
    return gaussian_classes(np.random.default_rng(0), FEATURES, CLASSES, 1, 14_000)


def message(frames, form):
    """`raw` is the least that a peer can be sent: the bare array."""
    if form == "json":
        return msgspec.json.encode({"x": frames.tolist() if len(frames) > 1 else frames[0].tolist()})
    return frames.tobytes() if form == "raw" else msgspec.msgpack.encode({"x": frames.tobytes(), "width": FEATURES})


@contextmanager
def service(model, journal, sockets=("pull", "push"), config=""):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "line.model"))
        Path(folder, "beltwise.toml").write_text(f'model = "line.model"\n{config}')
        options = [f"--{role}={ANY_PORT}" for role in sockets] + ["--no-journal"] * (not journal)
        command = [sys.executable, "-m", "beltwise", "run", folder, f"--state={folder}/state"]
        with subprocess.Popen(command + options, stderr=subprocess.PIPE, text=True) as process:
            try:
                ready = next(line for line in process.stderr if "Ready: " in line).partition("Ready: ")[2]
                yield Server(process.pid, dict(each.split() for each in ready.split(", ")), Path(folder, "state"))
            finally:
                process.kill()


def textbook_model():
    return beltwise.fit(*rows(), covariance="full")


@contextmanager
def peer(kind):
    """`echo`; or the glue loop, on `raw` arrays or on `json`."""
    ours, theirs = spawning.Pipe()
    process = spawning.Process(target=_peer, args=(kind, theirs))
    process.start()
    try:
        yield Server(process.pid, ours.recv())
    finally:
        process.kill()
        process.join()


def _peer(kind, pipe):
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

    qda, loss = QuadraticDiscriminantAnalysis().fit(*rows()), 1 - np.eye(CLASSES)
    context = zmq.Context()
    pull, push = context.socket(zmq.PULL), context.socket(zmq.PUSH)
    pull.bind(ANY_PORT)
    push.bind(ANY_PORT)
    pipe.send({"pull": pull.last_endpoint.decode(), "push": push.last_endpoint.decode()})
    while kind == "echo":
        push.send(pull.recv())
    while kind == "raw":
        posterior = qda.predict_proba(np.frombuffer(pull.recv()).reshape(-1, FEATURES))
        push.send((posterior @ loss).argmin(axis=1).tobytes())
    while kind == "json":
        posterior = qda.predict_proba(np.array(msgspec.json.decode(pull.recv())["x"], ndmin=2))
        for action, row in zip((posterior @ loss).argmin(axis=1).tolist(), posterior.tolist(), strict=True):
            push.send(msgspec.json.encode({"action": action, "posterior": row}))


@contextmanager
def connected(kind, endpoint):
    with zmq.Context() as context, context.socket(kind) as socket:
        socket.linger, socket.rcvtimeo = 0, 60_000
        socket.connect(endpoint)
        yield socket


def flood(server, size, form, sources=1, connections=1):
    """Another process sends messages of `size` frames, as fast as they are taken. Its sources take turns."""
    return beside(_flood, server.endpoints, size, form, sources, connections)


@contextmanager
def beside(function, *arguments):
    """Runs it in another process meanwhile."""
    process = spawning.Process(target=function, args=arguments)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def _flood(endpoints, size, form, sources, connections):
    X = np.random.default_rng(0).permutation(rows()[0])
    blocks = [X[at : at + size] for at in range(0, len(X) - size, size)]
    blocks = blocks[: next(n for n in range(len(blocks), 0, -1) if math.gcd(n, sources) == 1)]  # so each sees them all
    if form == "sender":
        with beltwise.Sender(endpoints["listen"]) as sender:
            for frames in cycle(blocks):
                sender.send(frames)
    context = zmq.Context()
    context.max_sockets = connections
    sockets = [context.socket(zmq.PUSH) for _ in range(connections)]
    for socket in sockets:
        socket.connect(endpoints["pull"])
    bodies = cycle([message(frames, form) for frames in blocks])
    while sources == 1:
        sockets[0].send(next(bodies))
    # A third key is spliced into the msgpack map, since encoding each message would make this the slower end.
    heads = [b"\x83" + msgspec.msgpack.encode({"source": f"sensor-{number}"})[1:] for number in range(sources)]
    for socket, head, body in zip(cycle(sockets), cycle(heads), bodies):
        socket.send(head + body[1:])


def rate(take, seconds=2.0, warming=0.5):
    """`take` waits for some decisions, and says how many came."""
    take()
    for span in (warming, seconds):
        began, frames = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - began) < span:
            frames += take()
    return frames / elapsed


def core_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid, field="VmRSS"):
    """From Linux's /proc, where `VmHWM` is the peak. A process that has ended has none."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6
