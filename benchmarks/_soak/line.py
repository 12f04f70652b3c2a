"""The processes of the line. They are forked from a warm one, which spares each start two seconds."""

import logging
import multiprocessing
import os
import shutil
import sys
import time
from collections import Counter
from functools import partial

import beltwise
from beltwise import cli
from beltwise.plant import launch  # noqa: F401, so that no fork has to import it
from beltwise.stream.service import service
from beltwise.stream.service.journalling import journal
from beltwise.stream.service.warming import warm_up
from benchmarks._soak import clients
from benchmarks._soak.site import ENDPOINT, cross_the_cable

_forking = multiprocessing.get_context("fork")
_NEEDS_A_PERSON = 2
_LARGE_COMMIT_BYTES = 1500
"""A few blocks. So the faults meet commits to bulk files as often as others, without megabytes to audit."""
_CLIENTS = {
    "actuator": clients.act,
    "visitor": clients.visit,
    "threads": clients.sense_in_threads,
    **{lane: partial(clients.sense, lane=lane) for lane in clients.SENSORS},
}


def _command(log, *words):
    with log.open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    sys.argv[1:] = map(str, words)
    cli.main()


def _client(role, folder):
    logging.disable(logging.WARNING)  # the audit judges what they were told
    cross_the_cable()
    _CLIENTS[role](folder)


class Line:
    """
    Attributes:
        may_be_damaged: Whether a file was harmed since the last salvage. Otherwise no start may be refused.
    """

    def __init__(self, folder, state, megabytes, patience):
        self.folder, self.state, self._patience = folder, state, patience
        self.tally, self.processes, self.may_be_damaged = Counter(), {}, False
        model = beltwise.fit(*clients.block("training", 0, 400))
        model.save(folder / "model")
        (folder / "actions").touch()
        (folder / "line.toml").write_text(
            f'model = "model"\nlearning.wait_frames = 20_000\n[service]\njournal_megabytes = {megabytes}\n'
            f'listen = "{ENDPOINT}"\nsecurity.trusted = ["{ENDPOINT}"]'
        )
        warm_up(beltwise.Pipeline(model))
        service._SECONDS_TO_DRAIN = 0.1  # the sensors never pause, so a clean stop would take all of its 3 s
        journal._LEAST_BULK = _LARGE_COMMIT_BYTES

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def start(self, role):
        if role == "service":
            (self.folder / "log").write_text("")
            work = partial(_command, self.folder / "log", "run", self.folder / "line.toml", "--state", self.state)
        else:
            work = partial(_client, role, self.folder)
        self.processes[role] = _forking.Process(target=work, daemon=True)
        self.processes[role].start()

    def kill(self, role):
        self.processes[role].kill()
        if (code := self.wait_for(role)) > 0 and not (role == "service" and self._is_refused(code)):
            raise RuntimeError(f"the {role} ended by itself with {code}: {self.log}")

    def wait_for(self, role):
        """Its exit code."""
        process = self.processes.pop(role)
        process.join(self._patience)
        if process.exitcode is None:
            raise RuntimeError(f"the {role} does not end: {self.log}")
        return process.exitcode

    def wait_until(self, condition):
        """Returns whether it came true in time. A line that is refused as damaged meanwhile is salvaged."""
        deadline = time.monotonic() + self._patience
        while not condition():
            if (code := self.processes["service"].exitcode) is not None:
                if not self._is_refused(code):
                    raise RuntimeError(f"the service ended by itself with {code}: {self.log}")
                self._salvage()
                self.start("service")
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        return True

    def await_progress(self):
        """Until every sender has been acknowledged anew, and the actuator has acted."""

        def marks():
            lanes = [clients.acknowledged(self.folder, lane) for lane in (*clients.SENSORS, *clients.THREADS)]
            return [*lanes, (self.folder / "actions").stat().st_size // (1 << 12)]

        before = marks()
        if not self.wait_until(lambda: all(now > then for now, then in zip(marks(), before, strict=True))):
            raise RuntimeError(f"the line is stuck, from {before} to {marks()}: {self.log}")

    def _is_refused(self, code):
        return code == _NEEDS_A_PERSON and self.may_be_damaged and "beltwise salvage" in self.log

    def _salvage(self):
        words = (self.folder / "log", "salvage", "--state", self.state)
        self.processes["salvage"] = _forking.Process(target=_command, args=words)
        self.processes["salvage"].start()
        if self.wait_for("salvage") or "was damaged" not in self.log:
            raise RuntimeError(f"the salvage failed: {self.log}")
        shutil.rmtree(self.state / "damaged-1")
        self.tally["salvages"] += 1
        self.may_be_damaged = False
