"""The number under which each of the latest frames went to the line, noted before it goes.

A frame that the line had stored just before the bridge died comes from the plant again. It is then sent under its first
number, so the line knows it for a repeat, and takes it if it had never come.
"""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from beltwise.detectors.errors import file_error

_KEPT = 1 << 16
"""Frames. A broker leaves fewer messages unacknowledged."""
_RECORD = np.dtype([(name, "<u8") for name in ("count", "delivery", "part", "checksum", "epoch", "seq")])


class Origin(NamedTuple):
    """What a frame is known by, if it comes again."""

    delivery: int
    """A packet's id, or a table's number."""
    part: int
    """Its place among that one's frames."""
    checksum: int


class Receipts:
    """A ring of records in a file. Like the bridge's state, it is not synced."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        try:
            path.touch()
            self._file = stack.enter_context(path.open("r+b", buffering=0))
            content = self._file.read(_KEPT * _RECORD.itemsize)
        except OSError as error:
            raise file_error(path, error, "set `state` to a folder that you can write to") from None
        records = sorted(np.frombuffer(content, _RECORD, len(content) // _RECORD.itemsize).tolist())
        self._count = (records[-1][0] + 1) % 2**62 if records else 0
        self._earlier = {(delivery, part): rest for _, delivery, part, *rest in records}
        self._is_failing = False

    def find(self, origin: Origin) -> tuple[str, int] | None:
        """The epoch and the number that an earlier run of the bridge gave this frame."""
        checksum, epoch, seq = self._earlier.pop(origin[:2], (None, 0, 0))
        return (f"{epoch:016x}", seq) if epoch and checksum == origin.checksum else None

    def note(self, frames: Sequence[tuple[Origin, int]], epoch: str) -> None:
        """Each with its number. A full disk must not stop the ejector."""
        number = int(epoch, 16)
        records = [(count, *origin, number, seq) for count, (origin, seq) in enumerate(frames, self._count)]
        self._count += len(records)
        try:
            while records:
                at = records[0][0] % _KEPT
                self._file.seek(at * _RECORD.itemsize)
                self._file.write(np.array(records[: _KEPT - at], _RECORD).tobytes())
                del records[: _KEPT - at]
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                said = "%s: %s. After a crash, a frame may be decided twice."
                logging.getLogger("beltwise").warning(said, self._file.name, error.strerror)
            self._is_failing = True

    def cancel(self, delivery: int) -> None:
        """The plant has been told, so whatever it shows there from now on is new."""
        self._earlier.pop((delivery, 0), None)
        self.note([(Origin(delivery, 0, 0), 0)], "0")
