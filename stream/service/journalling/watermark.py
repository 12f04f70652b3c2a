"""How far the journal has got, noted outside it.

SQLite takes a damaged or missing write-ahead log for a transaction that was never finished, and goes back to an earlier
commit without a word. Only a record in another file can show that.
"""

import struct
import threading
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, msgpack

from beltwise.detectors.archive import sync
from beltwise.detectors.errors import file_error

WATERMARK_FILE = "journal.watermark"
ITEMS_SKIPPED = "items skipped"
"""A mark. No item number is above the count of outputs plus this."""
SPARE_ITEM_NUMBERS = 10_000_000
"""Skipped beyond all that are known to be used, once commits are lost. The watermark is never so far behind."""
_SECONDS_BETWEEN_SYNCS = 0.25
"""Short, and yet few flushes beside the journal's own, of which a busy line has hundreds a second."""
_LASTING_MARKS = ("stream", ITEMS_SKIPPED)
_MARKS_KEPT = 64
"""Enough for the clients that are active, and few enough to write after every commit."""
_HEADER = struct.Struct("<II")
"""The checksum and the length of the rest."""


class Point(NamedTuple):
    """A place in the journal. A snapshot's file is named after the one at which it was taken."""

    position: int
    """Of the last row of the log."""
    volume: int
    """Bytes written so far."""
    outputs: int


class Watermark(Struct):
    end: Point
    revision: int
    """How many commits have changed the marks."""
    marks: dict[str, int | None]
    """Those that changed last, so that a salvage sends nothing twice. None is a deleted one."""


def read_watermark(folder: Path) -> Watermark | None:
    """None if it is missing or damaged."""
    try:
        content = (folder / WATERMARK_FILE).read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise file_error(folder / WATERMARK_FILE, error, "check its owner and its rights") from None
    checksum, length = _HEADER.unpack_from(content.ljust(_HEADER.size))
    body = content[_HEADER.size :][:length]
    return msgpack.decode(body, type=Watermark) if body and zlib.crc32(body) == checksum else None


class WatermarkWriter:
    """It writes after the commit, so it is never ahead. A thread syncs it soon after, for which no turn waits."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / WATERMARK_FILE
        self._marks: dict[str, int | None] = {}
        try:
            self._path.touch()
            self._file = self._path.open("r+b", buffering=0)
        except OSError as error:
            raise file_error(self._path, error, "check its owner and its rights") from None
        self._is_synced = True
        self._closing = threading.Event()
        self._syncer = threading.Thread(target=self._keep_synced, name="beltwise watermark", daemon=True)
        self._syncer.start()

    def write(self, end: Point, revision: int, changed: Mapping[str, int | None]) -> None:
        marks = self._marks
        for name, value in changed.items():
            marks.pop(name, None)
            marks[name] = value
            if len(marks) > _MARKS_KEPT:
                del marks[next(oldest for oldest in marks if oldest not in _LASTING_MARKS)]
        body = msgpack.encode(Watermark(end, revision, marks))
        with suppress(OSError):  # the commit stands, and the next one reports a full disk
            self._file.seek(0)
            self._file.write(_HEADER.pack(zlib.crc32(body), len(body)) + body)
        self._is_synced = False

    def close(self) -> None:
        self._closing.set()
        self._syncer.join()
        self._file.close()

    def _keep_synced(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closing.wait(_SECONDS_BETWEEN_SYNCS)
            if not self._is_synced:
                self._is_synced = True  # first, so that a write during the sync gets another
                try:
                    sync(self._path)
                except OSError:  # a disk that fails here fails the next commit too, which reports it
                    self._is_synced = False
