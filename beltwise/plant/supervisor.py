"""Several lines, each in a process of its own, which is started again when it dies."""

import logging
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from beltwise.detectors.errors import InputError
from beltwise.plant.folders import Line, statuses
from beltwise.stream.service.metrics import serving_metrics

_log = logging.getLogger("beltwise")
_BAD_INPUT = 2
_SECONDS_BETWEEN_CHECKS = 0.1
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
"""Seconds before a restart. They double while a line keeps failing."""
_SECONDS_TO_COUNT_AS_SOUND = 60.0


@dataclass
class _Child:
    """A line. Its process stops when its standard input closes, and so also when the supervisor is killed."""

    name: str
    command: list[str]
    process: subprocess.Popen[bytes] | None = None
    started: float = 0.0
    due: float = 0.0
    pause: float = _FIRST_PAUSE
    starts: int = 0

    def tend(self, now: float) -> None:
        if self.process is None:
            if now >= self.due:
                self.process = subprocess.Popen(self.command, stdin=subprocess.PIPE)
                self.started, self.starts = now, self.starts + 1
                _log.info("%s: started as process %d.", self.name, self.process.pid)
        elif (code := self.process.poll()) is not None:
            self.ask_to_stop()
            self.process = None
            was_sound = now - self.started > _SECONDS_TO_COUNT_AS_SOUND
            if code == _BAD_INPUT and self.starts == 1 and not was_sound:
                raise InputError(f"the line {self.name!r} cannot start, so none runs; mend what it says above")
            self.pause = _FIRST_PAUSE if was_sound or self.starts == 1 else min(2 * self.pause, _LONGEST_PAUSE)
            self.due = now + self.pause
            _log.error("%s: it ended with %d, and starts again in %g s.", self.name, code, self.pause)

    def ask_to_stop(self) -> None:
        if self.process and self.process.stdin:
            self.process.stdin.close()


def supervise(
    lines: Mapping[str, Line], options: Sequence[str], metrics_port: int | None, stopping: Callable[[], bool]
) -> None:
    command = [sys.executable, "-P", "-m", "beltwise", "run", *options]
    children = [_Child(n, [*command, f"--state={it.state}", f"--line={n}", str(it.file)]) for n, it in lines.items()]
    try:
        with serving_metrics(metrics_port, lambda: statuses({name: line.state for name, line in lines.items()})):
            while not stopping():
                for child in children:
                    child.tend(time.monotonic())
                time.sleep(_SECONDS_BETWEEN_CHECKS)
    finally:
        for child in children:
            child.ask_to_stop()
        unclean = [child.name for child in children if child.process and child.process.wait()]
    if unclean:
        raise OSError(f"the line {unclean[0]!r} did not stop cleanly; see its log above")
