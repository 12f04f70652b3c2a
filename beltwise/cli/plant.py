"""Several lines, each in a process of its own, which is started again when it dies."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from beltwise.cli.terminal import log
from beltwise.configs.schema import CONFIG_NAME, read_config
from beltwise.detectors.errors import InputError

_BAD_INPUT = 2
_BEAT, _FIRST_PAUSE, _LONGEST_PAUSE, _SECONDS_TO_COUNT_AS_SOUND = 0.1, 0.5, 30.0, 60.0


@dataclass
class Line:
    """Its process stops when its standard input closes, and so also when the supervisor is killed."""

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
                log.info("%s: started as process %d.", self.name, self.process.pid)
        elif (code := self.process.poll()) is not None:
            self.ask_to_stop()
            self.process, was_sound = None, now - self.started > _SECONDS_TO_COUNT_AS_SOUND
            if code == _BAD_INPUT and self.starts == 1:
                raise InputError(f"the line {self.name!r} cannot start, so none runs; mend what it says above")
            self.pause = _FIRST_PAUSE if was_sound or self.starts == 1 else min(2 * self.pause, _LONGEST_PAUSE)
            self.due = now + self.pause
            log.error("%s: it ended with %d, and starts again in %g s.", self.name, code, self.pause)

    def ask_to_stop(self) -> None:
        if self.process and self.process.stdin:
            self.process.stdin.close()


def lines_of(config_files: Sequence[Path], state: Path, options: Sequence[str]) -> list[Line]:
    """Each is named after its file or, if that has the usual name, after its folder."""
    lines: dict[str, Line] = {}
    for path in config_files:
        service = read_config(path).service
        whole = path.resolve()
        name = whole.name if whole.is_dir() else whole.parent.name if whole.name == CONFIG_NAME else whole.stem
        if name in lines:
            raise InputError(f"two lines would be named {name!r}; rename a config or its folder")
        folder = service.state if "state" in service.model_fields_set else state / name
        command = [sys.executable, "-m", "beltwise", "run", f"--state={folder}", f"--line={name}", *options]
        lines[name] = Line(name, [*command, str(path.absolute())])
    return list(lines.values())


def supervise(lines: Sequence[Line], stopping: Callable[[], bool]) -> None:
    try:
        while not stopping():
            for line in lines:
                line.tend(time.monotonic())
            time.sleep(_BEAT)
    finally:
        for line in lines:
            line.ask_to_stop()
        unclean = [line.name for line in lines if line.process and line.process.wait()]
    if unclean:
        raise OSError(f"the line {unclean[0]!r} did not stop cleanly; see its log above")
