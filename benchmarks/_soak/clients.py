"""The clients. Each keeps its place as a real one would, so that it may be killed at any moment."""

import json
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import numpy as np

import beltwise
from benchmarks._soak.site import ENDPOINT

SENSORS = ("left", "right")
THREADS = ("first thread", "second thread")
BLOCK, BLOCKS_A_FLUSH, LABEL_DELAY = 8, 4, 2
_SECONDS_A_BLOCK = 0.004


def block(lane, number, frames=BLOCK):
    y = np.arange(frames) % 2
    return np.random.default_rng([zlib.crc32(lane.encode()), number]).normal(size=(frames, 3)) + 2 * y[:, None], y


def keys(lane, number):
    """Every frame has its own."""
    return [f"{lane} {number * BLOCK + at}" for at in range(BLOCK)]


def acknowledged(folder, lane):
    """How many blocks."""
    path = folder / f"{lane}.acknowledged"
    return int(path.read_text()) if path.exists() else 0


def _send(folder, lane, sender, is_numbered):
    """Blocks, and a label for one item of each, until the file `stop` appears."""
    for number in count(acknowledged(folder, lane)):
        sender.send(block(lane, number)[0], seq=number * BLOCK if is_numbered else None, key=keys(lane, number))
        if number >= LABEL_DELAY:
            sender.label(key=keys(lane, number - LABEL_DELAY)[number % 2], label=number % 2)
        time.sleep(_SECONDS_A_BLOCK)
        if (number + 1) % BLOCKS_A_FLUSH == 0:
            is_last = (folder / "stop").exists()
            sender.flush()
            (folder / f"{lane}.new").write_text(str(number + 1))
            (folder / f"{lane}.new").replace(folder / f"{lane}.acknowledged")
            if is_last:
                return


def sense(folder, lane):
    """It notes what was acknowledged, and after a kill resends the rest in the same epoch."""
    with beltwise.Sender(ENDPOINT, lane, epoch=1) as sender:
        _send(folder, lane, sender, is_numbered=True)


def sense_in_threads(folder):
    """They share one sender and one source."""
    with beltwise.Sender(ENDPOINT, "threads") as sender, ThreadPoolExecutor(len(THREADS)) as pool:
        list(pool.map(lambda lane: _send(folder, lane, sender, is_numbered=False), THREADS))


def actions(folder):
    """The actuator's notes, without a last one that a kill cut short."""
    with (folder / "actions").open("rb") as file:
        yield from (json.loads(line) for line in file if line.endswith(b"\n"))


def last_action(folder):
    """With the offset at which it ends."""
    with (folder / "actions").open("rb") as file:
        start = file.seek(max(file.seek(0, 2) - (1 << 16), 0))
        *lines, cut = file.read().split(b"\n")
        return (json.loads(lines[-1]), file.tell() - len(cut)) if lines else (None, start)


def act(folder):
    """It writes each decision together with its position, and with what it was told since the one before."""
    last, whole = last_action(folder)
    receiver = beltwise.Receiver(ENDPOINT, name="actuator", start=tuple(last["position"]) if last else None)
    with (folder / "actions").open("ab", buffering=0) as file:
        file.truncate(whole)
        lost = 0
        for decision in receiver:
            told = {"lost": receiver.lost - lost, "events": [event.event for event in receiver.events]}
            file.write(json.dumps({"position": receiver.position, "decision": decision} | told).encode() + b"\n")
            lost = receiver.lost
            receiver.events.clear()


def visit(folder):
    """Another receiver comes and goes, which must take nothing from the actuator."""
    while True:
        with beltwise.Receiver(ENDPOINT, timeout=1) as receiver:
            list(islice(iter(lambda: receiver.receive(1), None), 20))
        time.sleep(0.2)
