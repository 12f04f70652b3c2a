"""Kills the service, its senders and its receiver at random moments, and checks that nothing was lost or repeated.

Each client keeps its place as a real one would: a sensor notes what was acknowledged and resends the rest in the same
epoch; the actuator writes each decision together with its position. Both are killed with SIGKILL too.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

import numpy as np

import beltwise
from beltwise.stream.log import Configure
from beltwise.stream.outputs import Decisions
from beltwise.stream.service.journalling.journal import Journal
from benchmarks._common import print_table
from benchmarks._line import spawning

SOURCES = ("left", "right")
BLOCK, BLOCKS_A_FLUSH, LABEL_DELAY = 8, 4, 2
SERVE = (sys.executable, "-m", "beltwise")


def _block(source, number, frames=BLOCK):
    rng = np.random.default_rng([SOURCES.index(source), number])
    y = np.arange(frames) % 2
    return rng.normal(size=(frames, 3)) + 2 * y[:, None], y


def _lines(path):
    """Without a last line that a kill cut short."""
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def _sense(folder, source):
    """Sends blocks, and a label for the first item of each, until the file `stop` appears."""
    noted = folder / f"{source}.acknowledged"
    first = int(noted.read_text()) if noted.exists() else 0
    with beltwise.Sender(f"ipc://{folder}/line", source, epoch=1) as sender:
        for number in count(first):
            sender.send(_block(source, number)[0], source=source, seq=number * BLOCK, key=number)
            if number >= LABEL_DELAY:
                sender.label((number - LABEL_DELAY) * BLOCK + number % 2, number % 2)
            time.sleep(0.002)
            if (number + 1) % BLOCKS_A_FLUSH == 0:
                sender.flush()
                noted.with_suffix(".new").write_text(str(number + 1))
                noted.with_suffix(".new").replace(noted)
                if (folder / "stop").exists():
                    return


def _act(folder):
    path = folder / "decisions"
    whole = _lines(path)
    start = tuple(json.loads(whole[-1])["position"]) if whole else None
    with path.open("ab") as file, beltwise.Receiver(f"ipc://{folder}/line", name="actuator", start=start) as receiver:
        file.truncate(sum(len(line) + 1 for line in whole))
        for decision in receiver:
            file.write(json.dumps({"position": receiver.position, "decision": decision}).encode() + b"\n")
            file.flush()


class _Line:
    """The processes, by role."""

    def __init__(self, folder, serve, stack):
        self.folder, self._serve, self._stack, self.clients = folder, serve, stack, {}
        stack.callback(lambda: [self.kill(role) for role in self.clients])

    def start_service(self):
        folder = self.folder
        options = [f"--model={folder}/model", f"--state={folder}/state", f"--listen=ipc://{folder}/line"]
        process = subprocess.Popen(
            [*self._serve, "run", folder / "line.toml", *options], stderr=subprocess.PIPE, text=True
        )
        self._stack.callback(self.kill_service, process)
        return process

    def kill_service(self, process):
        with process:
            process.kill()

    def start(self, role):
        target, arguments = (_sense, (self.folder, role)) if role in SOURCES else (_act, (self.folder,))
        self.clients[role] = spawning.Process(target=target, args=arguments)
        self.clients[role].start()

    def kill(self, role):
        self.clients[role].kill()
        self.clients[role].join()


def _await_ready(process):
    said = []
    for line in process.stderr:
        if "Ready: " in line:
            return
        said.append(line)
    raise RuntimeError(f"the service did not start: {''.join(said)}")


def _await_progress(path):
    """Until the actuator writes again, so that a kill falls on a line that is running."""
    path.touch()
    size, deadline = path.stat().st_size, time.monotonic() + 5
    while path.stat().st_size == size and time.monotonic() < deadline:
        time.sleep(0.005)


def _batter(line, kills, rng):
    tally, roles, decisions = Counter(), (*SOURCES, "actuator"), line.folder / "decisions"
    for role in roles:
        line.start(role)
    for kill in range(kills):
        process = line.start_service()
        if kill % 10 == 9:  # while it starts and recovers
            time.sleep(rng.uniform(0.5, 2))
        else:
            _await_ready(process)
            _await_progress(decisions)
            time.sleep(rng.uniform(0, 0.3))
        if rng.random() < 0.4:
            line.kill(role := rng.choice(roles))
            line.start(role)
            tally["sensor kills" if role in SOURCES else "actuator kills"] += 1
            time.sleep(rng.uniform(0, 0.02))
        if process.poll() is not None:
            raise RuntimeError(f"the service ended by itself: {process.stderr.read()}")
        line.kill_service(process)
        tally["service kills"] += 1
    return tally


def _finish(line, patience):
    """Returns how many blocks of each source were acknowledged."""
    process = line.start_service()
    _await_ready(process)
    (line.folder / "stop").touch()
    for source in SOURCES:
        line.clients[source].join(60)
    blocks = {source: int((line.folder / f"{source}.acknowledged").read_text()) for source in SOURCES}
    deadline = time.monotonic() + patience
    while len(_lines(line.folder / "decisions")) < BLOCK * sum(blocks.values()) and time.monotonic() < deadline:
        time.sleep(0.05)
    line.kill("actuator")
    line.kill_service(process)
    return blocks


def _decisions(outputs):
    return [decision for output in outputs if isinstance(output, Decisions) for decision in output]


def _audit(folder, blocks):
    lines = [json.loads(line) for line in _lines(folder / "decisions")]
    received = [line["decision"] for line in lines]
    with closing(Journal(folder / "state")) as journal:
        pipeline = journal.restore(first := journal.snapshots()[0])
        stored = _decisions(record.output for record in journal.records(first.outputs))
        replayed = _decisions(output for entries in journal.turns(first) for output in pipeline.process(entries))
        recovered = journal.recover()
        resets = sum(isinstance(entry, Configure) for entries in journal.turns(first) for entry in entries)
    sent = Counter((source, at, at, at // BLOCK) for source, number in blocks.items() for at in range(number * BLOCK))
    decided = Counter((each["source"], each["item"], each["first"], each["key"]) for each in received)
    labels = sum(number - LABEL_DELAY for number in blocks.values())
    faults = {
        "items without a decision": (sent - decided).total(),
        "decisions too many": (decided - sent).total(),
        "labels not learnt just once": abs(labels - recovered.counts["labels_learnt"]),
        "restarts that replaced the model": resets,
        "received unlike the journal": int(
            [line["decision"] for line in lines if line["position"][1] > first.outputs] != stored
        ),
        "replay unlike the journal": int(replayed != stored),
        "recovery unlike the replay": int(recovered.model.version != pipeline.model.version),
    }
    return {"items": sent.total(), "labels": labels, "outputs dropped by the size limit": first.outputs}, faults


def soak(kills, seed=0, serve=SERVE, patience=30, megabytes=1000):
    """Returns what was done, and the count of each kind of fault. The last decisions get `patience` seconds."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        beltwise.fit(*_block(SOURCES[0], 10**9, 400)).save(folder / "model")
        (folder / "line.toml").write_text(f"[service]\njournal_megabytes = {megabytes}")
        with ExitStack() as stack:
            line = _Line(folder, serve, stack)
            tally = _batter(line, kills, random.Random(seed))
            blocks = _finish(line, patience)
        sizes, faults = _audit(folder, blocks)
    return dict(tally) | sizes, faults


def run(kills=200):
    for title, options in (
        ("Soak", {"kills": kills}),
        ("Soak, with a journal small enough to be pruned all the time", {"kills": kills // 5, "megabytes": 0.05}),
    ):
        done, faults = soak(**options)
        print_table(title, ["", "Count"], [(name, f"{number:,}") for name, number in (done | faults).items()])
        if any(faults.values()):
            sys.exit("The soak found faults.")
