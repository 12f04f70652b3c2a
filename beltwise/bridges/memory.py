"""What a bridge remembers across its own restarts, in one small file. Its lock keeps a second bridge from starting."""

import logging
from contextlib import ExitStack
from pathlib import Path

import msgspec
from filelock import lock_descriptor

from beltwise.detectors.errors import InputError, file_error


class OutputPlace(msgspec.Struct):
    """A place in the line's output."""

    stream: int = 0
    number: int = 0
    clock: float = 0.0
    """When the line decided. A line that is restored from a backup uses numbers again, but later."""


class Remembered(msgspec.Struct):
    place: OutputPlace = msgspec.field(default_factory=OutputPlace)
    """All decisions before it are settled."""
    sequences: dict[int, int | bool | None] = {}
    """For the decision at `place`, by table: the `sequence` that is being written, or None once that is settled."""
    heard: float | None = None
    """The line has all that the plant sent before this time."""
    filters: list[str] = []
    """The subscriptions that the broker may hold."""


class BridgeMemory:
    """It is written in place and not synced, so that no decision waits for a disk. A power cut may set it back."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._path, self._log = path, logging.getLogger("beltwise")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            self._file = stack.enter_context(path.open("r+b", buffering=0))
            if not lock_descriptor(self._file.fileno(), blocking=False):
                raise InputError(f"{path}: another bridge is using it; stop that one, or each decision comes twice")
            self._saved = self._file.read()
        except OSError as error:
            raise file_error(path, error, "set `state` to a folder that you can write to") from None
        self._is_failing = False
        try:
            self.state = msgspec.json.decode(self._saved or b"{}", type=Remembered)
        except ValueError:
            self._log.warning("%s is damaged, so the last decision may be repeated.", path)
            self.state = Remembered()

    def note_heard(self, time: float) -> None:
        self.state.heard = time
        self.save()

    def save(self) -> None:
        """A full disk must not stop the ejector."""
        content = msgspec.json.encode(self.state).ljust(len(self._saved))
        try:
            if content != self._saved:
                self._file.seek(0)
                self._file.write(content)
            self._saved, self._is_failing = content, False
        except OSError as error:
            if not self._is_failing:
                self._log.warning("%s: %s. After a crash, a decision may be repeated.", self._path, error.strerror)
            self._is_failing = True
