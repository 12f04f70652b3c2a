"""A service with its own simulator, each in a process."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import tomlkit

from beltwise.stream.clients.receiver import Receiver
from beltwise.stream.wire.endpoints import local_endpoint

TRAINING_SEED, LINE_SEED = 1, 2


@contextmanager
def _process(log: Path, *arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as file:
        process = subprocess.Popen([sys.executable, "-P", "-m", "beltwise", *map(str, arguments)], stderr=file)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


class DemoProcesses:
    """They work in a new `folder`, and end with the `stack`."""

    def __init__(
        self, folder: Path, model: Path, config: dict[str, Any], scenario: str, items: int, stack: ExitStack
    ) -> None:
        folder.mkdir()
        (folder / "line.toml").write_text(tomlkit.dumps(config) or "# The defaults.", encoding="utf-8")
        self.state, endpoint = folder / "state", local_endpoint(folder)
        self._logs = folder / "service.log", folder / "simulator.log"
        serve = ("run", folder / "line.toml", "--model", model, "--state", self.state, "--listen", endpoint)
        feed = ("simulate", scenario, "--to", endpoint, "--items", items, "--seed", LINE_SEED)
        self._processes = [
            stack.enter_context(_process(log, *each)) for log, each in zip(self._logs, (serve, feed), strict=True)
        ]
        self.receiver = stack.enter_context(Receiver(endpoint))

    def is_fed(self) -> bool:
        """Whether the service has taken all the frames. Raises `OSError` if a process has failed."""
        for process, log in zip(self._processes, self._logs, strict=True):
            if process.poll():
                last_words = log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
                raise OSError(f"a process of the demo failed: {last_words}")
        return self._processes[1].poll() == 0
