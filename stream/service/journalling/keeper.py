"""Housekeeping in the state folder: the lock, snapshots, totals and the size limit."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile

from filelock import lock_descriptor

from beltwise.detectors.archive import remove
from beltwise.detectors.errors import InputError, file_error
from beltwise.stream.log import Configure
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.service.journalling.journal import SNAPSHOT_FORMAT, WRITE_FAILURES, Journal, Point
from beltwise.stream.service.journalling.tally import Tally, place_of
from beltwise.stream.service.journalling.totals import LogSpan, merge_old_totals, store_totals
from beltwise.stream.service.journalling.versions import keep_version

_STRETCHES = 4
"""The journal is dropped a stretch at a time, so that what is left always begins with a snapshot."""
_BULK_FILES = 32
"""So the folder outgrows the limit by little, and a reader can hold them all open."""
_LEAST_DROPPED = 128 << 10
"""Bytes after each turn, or as many as it wrote. To delete a stretch at once would stall the line for most of a second.
Even to run ahead is slow, since SQLite searches its free pages for each one that it takes."""
_REPLAY_SECONDS = 10.0
"""Of work since the last snapshot, which a restart would have to do again."""
_SECONDS_BETWEEN_SNAPSHOTS = 600.0
_SECONDS_BEFORE_A_RETRY = 5.0


def claim_folder(folder: Path, stack: ExitStack) -> None:
    """Make the folder if need be, and keep other services out of it."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()  # SQLite would not say why it cannot write
        lock = stack.enter_context((folder / "lock").open("ab"))
        is_free = lock_descriptor(lock.fileno(), blocking=False)
    except OSError as error:
        raise file_error(folder, error, "choose a --state folder that you can write to") from None
    if not is_free:
        raise InputError(f"{folder}: another service is using it; stop that one, or choose another --state")
    for draft in (
        *folder.glob(".*.snapshot.*"),
        *folder.glob("*/.*.totals.*"),
        *folder.glob("models/**/.*.model.*"),
    ):  # left by a crash
        remove(draft)


class Keeper:
    def __init__(
        self, journal: Journal, pipeline: Pipeline, tally: Tally, limit_bytes: float, stack: ExitStack
    ) -> None:
        self._journal, self._limit = journal, limit_bytes
        journal.bulk_file_bytes = limit_bytes / _BULK_FILES
        self._pipeline = pipeline
        self._count_into(tally)
        self._unstored: list[tuple[LogSpan, Tally]] = []
        self._points = journal.snapshots()
        self._writer = stack.enter_context(ThreadPoolExecutor(1, "beltwise snapshots"))
        self._writing: Future[Point] | None = None
        self._work, self._taken, self._retry = 0.0, time.monotonic(), 0.0
        self._is_dropping, self._volume = False, journal.end.volume

    @property
    def size(self) -> int:
        return self._journal.end.volume - self._points[0].volume

    def tend(self, work: float, needed: int) -> bool:
        """After a turn whose replay would take `work` seconds. Outputs from `needed` on must stay.

        Returns whether there is room for more.
        """
        self._work += work
        if self._writing and self._writing.done():
            self._collect()
        end, now = self._journal.end, time.monotonic()
        overdue = self._work > _REPLAY_SECONDS or now - self._taken > _SECONDS_BETWEEN_SNAPSHOTS
        stretch = end.volume - self._stretch_start().volume > self._limit / _STRETCHES
        if (overdue or stretch) and not self._writing and end > self._points[-1] and now > self._retry:
            self._begin()
        while self.size > self._limit and len(self._points) > 1 and self._points[1].outputs <= needed:
            # The snapshot goes first, so that none outlives the log that follows it.
            if not remove(self._journal.snapshot_path(self._points[0])):
                break
            del self._points[0]
            self._is_dropping = True
        if self._is_dropping:
            self._drop(max(_LEAST_DROPPED, end.volume - self._volume))
        self._volume = end.volume
        return self.size <= self._limit

    def snapshot(self) -> None:
        """Take one now, and wait for it."""
        if self._writing:
            self._collect()
        if self._journal.end not in self._points:
            self._begin()
            self._collect(must_succeed=not self._points)

    def prepare_for(self, changes: list[Configure]) -> None:
        """Keep the models that will be replaced, and those that replace them, so that a rollback finds both."""
        self.snapshot()
        with suppress(InputError, OSError):  # the next snapshot tries again, and reports it
            for change in changes:
                for context, model in change.models.items():
                    keep_version(self._journal.folder, context, model)

    def _drop(self, most_bytes: int) -> None:
        try:
            self._is_dropping = not self._journal.drop_before(self._points[0], most_bytes)
        except WRITE_FAILURES as error:  # a full disk; the next stretch takes these rows too
            self._is_dropping = False
            logging.getLogger("beltwise").error("Old records could not be dropped: %s", error)

    def _stretch_start(self) -> Point:
        """The newest snapshot may be only a recent one, which the next will replace."""
        points = self._points
        is_recent = len(points) > 1 and points[-1].volume - points[-2].volume < self._limit / _STRETCHES
        return points[-2] if is_recent else points[-1]

    def _count_into(self, tally: Tally) -> None:
        self.tally = tally
        self._pipeline.listen(tally.recount)

    def _begin(self) -> None:
        point, state, models = self._journal.end, self._pipeline.save(), self._pipeline.versions
        if point.position > self.tally.start.position:
            self.tally.close(self._pipeline)
            self._unstored.append((LogSpan(self.tally.start, place_of(point)), self.tally))
            self._count_into(Tally(place_of(point)))

        def write() -> Point:
            while self._unstored:  # first, since the snapshot lets the log before it be dropped
                span, tally = self._unstored[0]
                store_totals(self._journal.folder, span, tally.totals())
                del self._unstored[0]
            for context, model in models:
                keep_version(self._journal.folder, context, model)
            SNAPSHOT_FORMAT.write(self._journal.snapshot_path(point), state)
            with suppress(InputError, OSError):  # the next snapshot tries again
                merge_old_totals(self._journal.folder)
            return point

        self._writing, self._work, self._taken = self._writer.submit(write), 0.0, time.monotonic()

    def _collect(self, must_succeed: bool = False) -> None:
        assert self._writing is not None
        writing, self._writing = self._writing, None
        try:
            point = writing.result()
        except (InputError, OSError) as error:
            if must_succeed:
                raise
            logging.getLogger("beltwise").error("No snapshot could be written: %s", error)
            self._retry = time.monotonic() + _SECONDS_BEFORE_A_RETRY
            return
        is_superseded = self._points and self._stretch_start() != self._points[-1]
        if is_superseded and remove(self._journal.snapshot_path(self._points[-1])):
            self._points.pop()
        self._points.append(point)
