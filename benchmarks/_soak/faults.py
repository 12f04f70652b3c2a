"""A seeded mix of faults. Each round ends with a kill of the service."""

import json
import os
import random
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks._soak import clients
from benchmarks._soak.audit import Audit
from benchmarks._soak.line import Line
from benchmarks._soak.site import Site

_ROUNDS_A_DECK = 10
"""Each fault comes once in so many rounds, or more often in a shorter run, in a shuffled order."""
_LONG_CUT_SECONDS, _SHARE_OF_LONG_CUTS = 6.0, 0.1
"""Long enough for both ends to give the connection up."""


class Faults:
    """Each takes a line that is running, and leaves it running or starting."""

    def __init__(self, line, site, audit, rng):
        self._line, self._site, self._audit, self._rng, self._tally = line, site, audit, rng, line.tally

    def pause(self, longest):
        time.sleep(self._rng.uniform(0, longest))

    def kill_a_sensor(self):
        self._replace(self._rng.choice(clients.SENSORS))
        self._tally["sensor kills"] += 1

    def kill_the_actuator(self):
        self._replace("actuator")
        self._tally["actuator kills"] += 1

    def kill_while_starting(self):
        self._replace("service")
        self.pause(0.1)
        self._replace("service")
        self._tally["further kills, around a start"] += 2

    def restart(self):
        self._stop()
        self._line.start("service")
        self._tally["clean restarts"] += 1

    def cut_the_cable(self):
        with self._site.cut_cable():
            is_long = self._rng.random() < _SHARE_OF_LONG_CUTS
            time.sleep(_LONG_CUT_SECONDS if is_long else self._rng.uniform(0, 0.3))
        self._tally["cable cuts"] += 1
        self._tally["cable cuts of several seconds"] += is_long
        self._line.await_progress()

    def fill_the_disk(self):
        """After a clean stop, since an old write-ahead log has room to spare."""
        line, is_at_start = self._line, self._rng.random() < 0.5
        self._stop()
        if not is_at_start:
            line.start("service")
            line.wait_until(lambda: "Ready: " in line.log)
        with self._site.full_disk():
            if is_at_start:
                line.start("service")
            if not line.wait_until(lambda: "space" in line.log):
                raise RuntimeError(f"a full disk went unsaid: {line.log}")
            if self._rng.random() < 0.5:
                self._replace("service")
        self._tally["full disks"] += 1
        line.await_progress()

    def damage_a_file(self):
        def choose(state):
            stored = [state / name for name in ("journal.db", "journal.db-wal", "journal.db-wal", "journal.watermark")]
            return self._rng.choice([*stored, self._one_of(sorted(state.glob("*.snapshot")))])

        self._damage(choose, [self._flip_a_bit, self._flip_a_bit, Path.unlink, lambda path: path.write_bytes(b"")])

    def damage_a_bulk_file(self):
        """One of the last two, which a restart or the actuator is likely to need."""

        def choose(state):
            filled = [path for path in state.glob("*.bulk") if path.stat().st_size]
            return self._one_of(sorted(filled, key=lambda path: path.stat().st_mtime_ns)[-2:])

        self._line.wait_until(lambda: any(self._line.state.glob("*.bulk")))
        self._damage(choose, [self._flip_a_bit, self._cut_short, Path.unlink])
        self._tally["bulk files among the damaged"] += 1

    def _damage(self, choose, harms):
        """The actuator is away for a moment first, so that there are decisions to lose."""
        line, rng = self._line, self._rng
        line.await_progress()  # a sensor that resends frames of a lost log gets them decided again
        line.kill("actuator")
        self.pause(0.1)
        line.kill("service")
        self._audit.read_journal()
        path = choose(line.state)
        rng.choice(harms)(path)
        line.may_be_damaged = True
        self._tally["files damaged"] += 1
        line.start("service")
        line.start("actuator")
        line.await_progress()

    def _flip_a_bit(self, path):
        """Among the bytes that hold something."""
        content = np.fromfile(path, np.uint8)
        content[self._one_of(np.flatnonzero(content))] ^= 1 << self._rng.randrange(8)
        content.tofile(path)

    def _cut_short(self, path):
        os.truncate(path, self._one_of(range(path.stat().st_size)))

    def _one_of(self, many):
        """`choice` would let their number, which differs from run to run, change all later draws."""
        return many[int(self._rng.random() * len(many))]

    def _stop(self):
        self._line.await_progress()
        self._line.processes["service"].terminate()
        if self._line.wait_for("service") and not self._line.may_be_damaged:
            raise RuntimeError(f"the service did not stop cleanly: {self._line.log}")

    def _replace(self, role):
        self._line.kill(role)
        self._line.start(role)


def _batter(line, faults, kills, rng, damage):
    kinds = [faults.kill_a_sensor, faults.kill_the_actuator, faults.kill_while_starting, faults.restart]
    kinds += [faults.cut_the_cable, faults.fill_the_disk]
    kinds += [faults.damage_a_file, faults.damage_a_file, faults.damage_a_bulk_file] * damage
    for first in range(0, kills, _ROUNDS_A_DECK):
        rounds = min(_ROUNDS_A_DECK, kills - first)
        deck = kinds + [None] * (rounds - len(kinds))
        rng.shuffle(deck)
        for at in range(rounds):
            line.await_progress()
            for fault in filter(None, deck[at::rounds]):
                fault()
            faults.pause(0.05)
            line.kill("service")
            line.tally["service kills"] += 1
            line.start("service")


def _finish(line):
    """The sensors stop, and the actuator gets the rest."""
    line.await_progress()
    (line.folder / "stop").touch()
    for role in (*clients.SENSORS, "threads"):
        line.wait_until(lambda role=role: not line.processes[role].is_alive())
        if line.wait_for(role):
            raise RuntimeError(f"the {role} sensor failed")
    lanes = (*clients.SENSORS, *clients.THREADS)
    last = {clients.keys(lane, clients.acknowledged(line.folder, lane) - 1)[-1] for lane in lanes}
    line.wait_until(lambda: last <= {action["decision"]["key"] for action in clients.actions(line.folder)})
    for role in list(line.processes):
        line.kill(role)


def main():
    """It takes the arguments of `soak` as JSON, and prints the result so."""
    folder, given = Path(sys.argv[1]), json.loads(sys.argv[2])
    site, rng = Site(folder), random.Random(given["seed"])
    line = Line(folder, site.disk / "state", given["megabytes"], given["patience"])
    audit = Audit(line)
    for role in ("service", "actuator"):
        line.start(role)
    time.sleep(1)  # the actuator is known before there is anything to drop, or another receiver to take it
    for role in (*clients.SENSORS, "threads", "visitor"):
        line.start(role)
    began = time.monotonic()
    _batter(line, Faults(line, site, audit, rng), given["kills"], rng, given["damage"])
    seconds = round(time.monotonic() - began)
    _finish(line)
    sizes, faults = audit.close()
    print(json.dumps([dict(sorted(line.tally.items())) | sizes | {"seconds": seconds}, faults]))
