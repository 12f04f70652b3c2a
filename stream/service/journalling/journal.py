"""A state folder: the log and its outputs in SQLite, and snapshots of the pipeline beside them."""

import math
import sqlite3
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import Struct

from beltwise.detectors.archive import Format, remove
from beltwise.detectors.errors import DamageError, InputError, PassingError
from beltwise.detectors.upgrading import unpack_upgraded
from beltwise.stream.log import Entry
from beltwise.stream.outputs import Decisions, Event
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.pipeline.scorecard import RecountListener
from beltwise.stream.service.journalling.bulk import BulkFiles
from beltwise.stream.service.journalling.compact import compacted, expanded
from beltwise.stream.service.journalling.failures import damaged, is_damage, one_line_errors, say_once
from beltwise.stream.service.journalling.schema import (
    JOURNAL_FORMAT,
    PRAGMAS,
    ROW_BYTES,
    MarksTable,
    Row,
    delete_rows,
    is_sound,
    migrate,
    row,
)
from beltwise.stream.service.journalling.watermark import Point as Point
from beltwise.stream.service.journalling.watermark import WatermarkWriter, read_watermark
from beltwise.stream.wire.columns import encode_columns

SNAPSHOT_FORMAT = Format("snapshot", 2, "`beltwise salvage` keeps what is sound in its folder")
JOURNAL_FILE = "journal.db"
WRITE_FAILURES = (sqlite3.OperationalError, OSError)
_LEAST_BULK = 256 << 10
"""Bytes of a commit. For fewer, to sync one more file takes longer than to write them twice."""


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


def snapshots_in(folder: Path) -> dict[Point, Path]:
    """Oldest first."""
    return dict(sorted((Point(*map(int, path.stem.split("-"))), path) for path in folder.glob("[0-9]*-*-*.snapshot")))


class Journal:
    """Opened `writable` by the service alone. Others may read it meanwhile, but it grows until they close.

    Attributes:
        damaged_rows: The keys of the rows of outputs that were passed over, since they fail their checksums.
        bulk_file_bytes: At which a file of large contents is full. Each is dropped whole.
    """

    def __init__(self, folder: Path, writable: bool = False) -> None:
        self.folder, self._forgotten, path = folder, 0, folder / JOURNAL_FILE
        self.damaged_rows: set[int] = set()
        self._is_writable = writable
        self._bulk = BulkFiles(folder)
        self.bulk_file_bytes = math.inf
        self._overdrawn = 0
        """Bytes that were dropped beyond what was asked, since rows go whole."""
        if not writable and not path.is_file():
            raise InputError(f"{folder}: it holds no journal; name the --state folder of `beltwise run`")
        # These two are read first, since a running service moves them on only after its commit.
        self._watermark, self._points_at_opening = read_watermark(folder), self.snapshots()
        with one_line_errors(folder), ExitStack() as stack:
            uri = f"{path.resolve().as_uri()}?mode={'rwc' if writable else 'ro'}"
            self._db = stack.enter_context(closing(sqlite3.connect(uri, uri=True, isolation_level=None)))
            self._db.text_factory = lambda text: text.decode(errors="replace")  # the checksums will judge it
            if not writable:
                self._bulk.hold(stack)  # before the service can drop any that the view will need
                self._db.execute("BEGIN")  # one view of the journal, however far the service gets
            self._format = self._stored_format()
            self.end = self._stored_end() if self._format else Point(0, 0, 0)
            if writable:
                self._prepare_to_write(stack)
            else:
                self._bulk.hold(stack)  # and any that it has begun meanwhile
                if shortfall := self._shortfall():
                    say_once(str(damaged(folder, shortfall)))
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()

    def require_whole(self) -> None:
        """That it has its latest commit, and sound marks. Rows are checked as they are read."""
        if shortfall := self._shortfall():
            raise damaged(self.folder, shortfall)
        if not self._marks.is_sound or (self._watermark and self._watermark.revision > self._marks.revision):
            raise damaged(self.folder, "it no longer knows how far each client has got")

    def require_sound_pages(self) -> None:
        """It reads the whole file."""
        with one_line_errors(self.folder):
            if self._db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                raise damaged(self.folder, "SQLite finds fault with its pages")

    def marks(self) -> dict[str, int]:
        """None at all, if they fail their checksum."""
        return dict(self._marks.values) if self._marks.is_sound else {}

    @property
    def marks_revision(self) -> int:
        return self._marks.revision if self._marks.is_sound else 0

    def commit(self, entries: bytes | None, records: Sequence[Record], marks: Mapping[str, int | None]) -> None:
        """One synced transaction. A mark of None is deleted. On one of `WRITE_FAILURES` nothing has been stored."""
        position, volume, outputs = self.end
        rows = [row(record.stop, record.start, compacted(record.output)) for record in records]
        volume += sum(len(content) + ROW_BYTES for _, _, content, _ in rows)
        if records:
            outputs = records[-1].stop
        if entries is not None:
            position += 1
            volume += len(entries) + ROW_BYTES
            rows.append(row(position, volume, entries))
        is_bulk = entries is not None and self._is_bulk(volume - self.end.volume)
        with self._in_bulk(rows) if is_bulk else nullcontext(rows) as stored, self._transaction() as db:
            db.executemany("INSERT INTO outputs VALUES (?, ?, ?, ?)", stored[: len(records)])
            db.executemany("INSERT INTO log VALUES (?, ?, ?, ?)", stored[len(records) :])
            if marks:
                self._marks.write(db, marks)
        self.end = Point(position, volume, outputs)
        if marks:
            self._marks.committed(marks)
        self._watermark_writer.write(self.end, self._marks.revision, marks)

    def drop_before(self, point: Point, most_bytes: int) -> bool:
        """Forget what a snapshot at `point` makes needless, about so much a call. Returns whether that was all."""
        self._forgotten = point.outputs  # a new reader must not start on rows that are about to go
        if (room := most_bytes - self._overdrawn) > 0:
            with self._transaction() as db:
                room = delete_rows(db, "outputs", point.outputs, room)
                room = delete_rows(db, "log", point.position, room)
        self._overdrawn = max(-room, 0)
        return room > 0 and self._bulk.drop_before(point.volume)

    def records(self, start: int = 0, limit: int | None = None) -> Iterator[Record]:
        """From the one that holds output `start`, or from the oldest. A damaged one leaves a gap in the numbers."""
        return islice(self._records(max(start, self._forgotten), "ASC"), limit)

    def records_backwards(self) -> Iterator[Record]:
        """For those that lie behind a page which SQLite cannot read."""
        return self._records(0, "DESC")

    def turns(self, after: Point) -> Iterator[list[Entry]]:
        query = "SELECT * FROM log WHERE position > ? ORDER BY position"
        with one_line_errors(self.folder):
            rows = map(self._with_content, self._db.execute(query, after[:1]))
            for position in range(after.position + 1, self.end.position + 1):
                stored = next(rows, None)
                if stored is None or stored[0] != position or not is_sound(*stored):
                    raise damaged(self.folder, f"row {position:,} of its log is missing or fails its checksum")
                yield unpack_upgraded(stored[2], list[Entry])

    def snapshots(self) -> list[Point]:
        """Oldest first."""
        return list(snapshots_in(self.folder))

    def snapshot_path(self, point: Point) -> Path:
        return self.folder / f"{point.position}-{point.volume}-{point.outputs}.snapshot"

    def restore(self, point: Point) -> Pipeline:
        return SNAPSHOT_FORMAT.load(self.snapshot_path(point), Pipeline.restore)

    def recover(
        self, start: int = sys.maxsize, stop: int = sys.maxsize, listener: RecountListener | None = None
    ) -> Pipeline:
        """The pipeline at the position `stop`, or at the end of the log, from the newest snapshot that can be read
        and is not after `start`. The `listener` hears the rows after `start`."""
        unreadable: dict[Point, InputError] = {}
        for point in reversed([each for each in self.snapshots() if each <= self.end and each.position <= start]):
            try:
                pipeline = self.restore(point)
            except PassingError:
                raise
            except InputError as error:
                unreadable[point] = error
                continue
            for position, entries in enumerate(islice(self.turns(point), stop - point.position), point.position):
                pipeline.listen(listener if position >= start else None)
                pipeline.process(entries)
            for path in [self.snapshot_path(at) for at, error in unreadable.items() if isinstance(error, DamageError)]:
                say_once(f"{path} is damaged. An older snapshot and the log stand in for it, so nothing is lost.")
                if self._is_writable:
                    remove(path)
            return pipeline
        raise next(iter(unreadable.values()), damaged(self.folder, "it has no snapshot"))

    @cached_property
    def _marks(self) -> MarksTable:
        with one_line_errors(self.folder):
            return MarksTable(self._db, self._format)

    def _stored_format(self) -> int:
        stored: int = self._db.execute("PRAGMA user_version").fetchone()[0]
        if stored > JOURNAL_FORMAT:
            raise InputError(
                f"{self.folder}: its journal has format {stored}, and this release reads up to format "
                f"{JOURNAL_FORMAT}; upgrade Beltwise"
            )
        return max(stored, 0)

    def _stored_end(self) -> Point:
        last = self._db.execute("SELECT position, CAST(volume AS INT) FROM log ORDER BY 1 DESC LIMIT 1").fetchone()
        outputs = self._db.execute("SELECT max(stop) FROM outputs").fetchone()[0]
        # What was dropped from the tables lives on in the names of the snapshots.
        floor = next(iter(self.snapshots()), Point(0, 0, 0))
        position, volume = last or floor[:2]
        return Point(position, volume or 0, outputs or floor.outputs)

    def _shortfall(self) -> str | None:
        """How it shows that commits are missing from the end."""
        noted, end = self._watermark.end if self._watermark else self.end, self.end
        if not self._format and self._points_at_opening:
            return f"{JOURNAL_FILE} is empty or missing"
        if noted.position >= end.position and noted != end:
            return f"it holds {end.outputs:,} decisions and events, where {noted.outputs:,} had been stored"
        if any(point > end for point in self._points_at_opening):
            return "it is older than its snapshots"
        return None

    def _prepare_to_write(self, stack: ExitStack) -> None:
        self.require_whole()
        if self._watermark is None and self._format == JOURNAL_FORMAT and self.end.position:
            say_once(f"{self.folder}: its watermark is missing or damaged, so a loss of the last commits may not show.")
        for pragma in PRAGMAS:
            self._db.execute(f"PRAGMA {pragma}")
        if self._format < JOURNAL_FORMAT:
            with self._transaction() as db:
                migrate(db, self._format)
                self._marks.write(db, {})
            self._marks.committed({})
        self._bulk.continue_at(self.end.volume)
        self._watermark_writer = stack.enter_context(closing(WatermarkWriter(self.folder)))
        values, latest = self._marks.values, self._watermark.marks if self._watermark else {}
        in_order = sorted(values, key=latest.__contains__)  # so that the same ones stay in it
        self._watermark_writer.write(self.end, self._marks.revision, {name: values[name] for name in in_order})

    def _records(self, after: int, order: str) -> Iterator[Record]:
        query = f"SELECT * FROM outputs WHERE stop > ? ORDER BY stop {order}"
        with one_line_errors(self.folder):
            for stored in map(self._with_content, self._db.execute(query, (after,))):
                stop, start, content = stored[:3]
                if not is_sound(*stored):
                    self.damaged_rows.add(stop)
                    say_once(f"{self.folder}: the decisions just before number {stop:,} are damaged, and are left out.")
                elif stop > after:
                    yield Record(start, stop, expanded(content))

    def _is_bulk(self, size: int) -> bool:
        """The database never shrinks, so its free pages are used first. Or the two together could outgrow the limit."""
        free_bytes = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        if size < _LEAST_BULK:
            return False
        with self._transaction() as db:
            return bool(db.execute(free_bytes).fetchone()[0] < size)

    @contextmanager
    def _in_bulk(self, rows: list[Row]) -> Iterator[list[Row]]:
        contents = [content for _, _, content, _ in rows]
        with self._bulk.storing(contents, self.end.volume, self.bulk_file_bytes) as references:
            yield [(key, number, at, checksum) for (key, number, _, checksum), at in zip(rows, references, strict=True)]

    def _with_content(self, stored: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*stored[:2], self._bulk.read(stored[2]), *stored[3:]) if type(stored[2]) is str else stored

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self._db.execute("BEGIN")
            with self._db:
                yield self._db
        except sqlite3.Error as error:
            if is_damage(error):
                raise damaged(self.folder, error) from None
            raise
