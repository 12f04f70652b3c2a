"""A state folder: the log and its outputs in SQLite, and snapshots of the pipeline beside them."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from beltwise.detectors.archive import Format, unpack
from beltwise.detectors.errors import InputError
from beltwise.stream.core.pipeline import Pipeline
from beltwise.stream.log import Entry
from beltwise.stream.outputs import Decisions, Event
from beltwise.stream.service.journalling.compact import compacted, expanded
from beltwise.stream.wire.columns import encode_columns

JOURNAL_FORMAT = 1
SNAPSHOT_FORMAT = Format("snapshot", 2, "restore the folder from a backup, or start with another --state")
_ROW_BYTES = 64
_PRAGMAS = (
    *("page_size = 16384", "journal_mode = WAL", "synchronous = FULL", "secure_delete = OFF"),
    f"journal_size_limit = {64 << 20}",  # the write-ahead log grows while a reader is open, and shrinks after
)
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE log (position INTEGER PRIMARY KEY, volume INTEGER NOT NULL, entries BLOB NOT NULL);
    CREATE TABLE outputs (stop INTEGER PRIMARY KEY, start INTEGER NOT NULL, content BLOB NOT NULL);
    CREATE TABLE marks (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
    PRAGMA user_version = {JOURNAL_FORMAT};
    COMMIT;
"""


class Record(Struct):
    """Outputs are numbered one by one. This holds those from `start` up to `stop`."""

    start: int
    stop: int
    output: Decisions | Event
    _packed: bytes | None = None

    @property
    def packed(self) -> bytes:
        """As it is sent."""
        if self._packed is None:
            self._packed = encode_columns(self.output)
        return self._packed


class Point(NamedTuple):
    """A place in the journal. A snapshot's file is named after the one at which it was taken."""

    position: int
    """Of the last row of the log."""
    volume: int
    """Bytes written so far."""
    outputs: int


class Journal:
    """Opened `writable` by the service alone. Others may read it meanwhile, but it grows until they close."""

    def __init__(self, folder: Path, writable: bool = False) -> None:
        self.folder, self._forgotten, path = folder, 0, folder / "journal.db"
        if not writable and not path.is_file():
            raise InputError(f"{folder}: it holds no journal; name the --state folder of `beltwise run`")
        with self._one_line_errors():
            uri = f"{path.resolve().as_uri()}?mode={'rwc' if writable else 'ro'}"
            self._db = sqlite3.connect(uri, uri=True, isolation_level=None)
            try:
                self._prepare(writable)
            except BaseException:
                self._db.close()
                raise

    def _prepare(self, writable: bool) -> None:
        version = self._db.execute("PRAGMA user_version").fetchone()[0]
        if version > JOURNAL_FORMAT:
            raise InputError(
                f"{self.folder}: its journal has format {version}, and this release reads format {JOURNAL_FORMAT}; "
                "upgrade Beltwise"
            )
        if writable:
            for pragma in _PRAGMAS:
                self._db.execute(f"PRAGMA {pragma}")
            if version == 0:
                self._db.executescript(_SCHEMA)
        else:
            self._db.execute("BEGIN")  # one view of the journal, however far the service gets
        last = self._db.execute("SELECT position, volume FROM log ORDER BY position DESC LIMIT 1").fetchone()
        outputs = self._db.execute("SELECT max(stop) FROM outputs").fetchone()[0]
        # What was dropped from the tables lives on in the names of the snapshots.
        floor = next(iter(self.snapshots()), Point(0, 0, 0))
        position, volume = last or floor[:2]
        self.end = Point(position, volume, outputs or floor.outputs)

    def close(self) -> None:
        self._db.close()

    def marks(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT name, value FROM marks"))

    def commit(self, entries: bytes | None, records: Sequence[Record], marks: Mapping[str, int | None]) -> None:
        """One synced transaction. A mark of None is deleted. On `sqlite3.Error` nothing has been stored."""
        end = self.end
        with self._transaction() as db:
            if entries is not None:
                rows = [(record.stop, record.start, compacted(record.output)) for record in records]
                volume = end.volume + len(entries) + sum(len(content) + _ROW_BYTES for _, _, content in rows)
                end = Point(end.position + 1, volume + _ROW_BYTES, records[-1].stop if records else end.outputs)
                db.execute("INSERT INTO log VALUES (?, ?, ?)", (end.position, end.volume, entries))
                db.executemany("INSERT INTO outputs VALUES (?, ?, ?)", rows)
            for name, value in marks.items():
                if value is None:
                    db.execute("DELETE FROM marks WHERE name = ?", (name,))
                else:
                    db.execute("INSERT OR REPLACE INTO marks VALUES (?, ?)", (name, value))
        self.end = end

    def drop_before(self, point: Point, most_bytes: int) -> bool:
        """Forget what a snapshot at `point` makes needless, up to about so much a table. Returns if that was all."""
        is_all, self._forgotten = True, point.outputs  # a new reader must not start on rows that are about to go
        with self._transaction() as db:
            for table, key, blob, last in (
                ("log", "position", "entries", point.position),
                ("outputs", "stop", "content", point.outputs),
            ):
                query, room = f"SELECT {key}, length({blob}) FROM {table} WHERE {key} <= ? ORDER BY {key}", most_bytes
                for reached, length in db.execute(query, (last,)):
                    if (room := room - length - _ROW_BYTES) < 0:
                        last, is_all = reached, False
                        break
                db.execute(f"DELETE FROM {table} WHERE {key} <= ?", (last,))
        return is_all

    def records(self, start: int = 0, limit: int = -1) -> Iterator[Record]:
        """From the one that holds output `start`, or from the oldest."""
        query = "SELECT start, stop, content FROM outputs WHERE stop > ? ORDER BY stop LIMIT ?"
        with self._one_line_errors():
            for first, stop, content in self._db.execute(query, (max(start, self._forgotten), limit)):
                yield Record(first, stop, expanded(content))

    def turns(self, after: Point) -> Iterator[list[Entry]]:
        query = "SELECT position, entries FROM log WHERE position > ? ORDER BY position"
        with self._one_line_errors():
            for expected, (position, entries) in enumerate(self._db.execute(query, after[:1]), after.position + 1):
                if position != expected:
                    raise ValueError(f"row {expected} of the log is missing")
                yield unpack(entries, list[Entry])

    def snapshots(self) -> list[Point]:
        """Oldest first."""
        return sorted(Point(*map(int, path.stem.split("-"))) for path in self.folder.glob("[0-9]*-*-*.snapshot"))

    def snapshot_path(self, point: Point) -> Path:
        return self.folder / f"{point.position}-{point.volume}-{point.outputs}.snapshot"

    def restore(self, point: Point) -> Pipeline:
        return SNAPSHOT_FORMAT.load(self.snapshot_path(point), Pipeline.restore)

    def recover(self) -> Pipeline:
        """The pipeline at the end of the log, from the newest snapshot that can be read."""
        error = InputError(f"{self.folder}: its journal has no snapshot; {SNAPSHOT_FORMAT.remedy}")
        for point in reversed([point for point in self.snapshots() if point <= self.end]):
            try:
                pipeline = self.restore(point)
            except InputError as unreadable:
                error = unreadable
                continue
            for entries in self.turns(point):
                pipeline.process(entries)
            return pipeline
        raise error

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self._db.execute("BEGIN")
        with self._db:
            yield self._db

    @contextmanager
    def _one_line_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (sqlite3.Error, ValueError) as error:
            raise InputError(f"{self.folder}: its journal cannot be read ({error}); {SNAPSHOT_FORMAT.remedy}") from None
