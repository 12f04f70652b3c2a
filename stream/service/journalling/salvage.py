"""Making a sound state folder from a damaged one."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count, islice
from pathlib import Path

from beltwise.configs.line import LineSettings
from beltwise.detectors.archive import move, sync
from beltwise.detectors.errors import DamageError, InputError
from beltwise.detectors.model_file import load
from beltwise.stream.outputs import Event
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.service.journalling.failures import one_line_errors
from beltwise.stream.service.journalling.journal import JOURNAL_FILE, SNAPSHOT_FORMAT, Journal, Record, snapshots_in
from beltwise.stream.service.journalling.keeper import claim_folder
from beltwise.stream.service.journalling.tally import Tally, place_of
from beltwise.stream.service.journalling.totals import LogSpan, Place, Totals, spans_in, store_totals
from beltwise.stream.service.journalling.versions import model_versions
from beltwise.stream.service.journalling.watermark import (
    ITEMS_SKIPPED,
    SPARE_ITEM_NUMBERS,
    WATERMARK_FILE,
    Point,
    Watermark,
    read_watermark,
)

_RECORDS_A_COMMIT = 1000


def salvage(folder: Path) -> str:
    """Keep all that is sound, move the old files aside, and return a report. A sound folder is left as it is."""
    if not (snapshots_in(folder) or any(folder.glob("journal.*"))):
        raise InputError(f"{folder}: it holds no journal; name the --state folder of `beltwise run`")
    with ExitStack() as stack:
        claim_folder(folder, stack)
        draft = folder / ".salvage"
        shutil.rmtree(draft, ignore_errors=True)  # left by a crash
        stack.callback(shutil.rmtree, draft, ignore_errors=True)
        with closing(_Remains(folder)) as remains:
            if not remains.is_damaged:
                return f"{folder} is sound, and was left as it is."
            draft.mkdir()
            with one_line_errors(draft), closing(Journal(draft, writable=True)) as journal:
                report, lost = _rebuild(remains, journal)
            Journal(draft, writable=True).close()  # which proves it sound, and moves its watermark to the snapshot
        aside = _exchange(folder, draft)
        if latest := _latest_totals(remains, is_whole=remains.is_current and not lost):
            with suppress(InputError, OSError):  # reports will say that they are missing
                store_totals(folder, *latest)
        return f"{report} The old files are in {aside}."


class _Remains:
    """What can still be read.

    Attributes:
        pipeline: From the newest sound snapshot, and as much of the log as follows it without a break.
        end: The furthest that the journal is known to have got.
        is_end_known: Whether a watermark vouches for that end.
        is_current: Whether the pipeline is known to have got to the true end.
        tally: Of what the stored totals lack. The old journal can give it only now.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._snapshots = folder, snapshots_in(folder)
        self._journal: Journal | None = None
        self.is_damaged = not (folder / JOURNAL_FILE).exists()
        if not self.is_damaged:
            with self._until_damage():
                self._journal = Journal(folder)
                self._journal.require_whole()
                self._journal.require_sound_pages()
                for _ in self._journal.turns(min(self._snapshots, default=self._journal.end)):
                    pass
        watermark = read_watermark(folder)
        self.is_end_known = watermark is not None
        self.tally = Tally(max((each.stop for each in spans_in(folder)), default=Place(0, 0)))
        self.pipeline, position = self._replayed()
        self.begin = min(self._snapshots, default=Point(0, 0, 0))
        outputs = max((record.stop for record in self.records()), default=0)
        known = [Point(position or 0, 0, outputs), *self._snapshots, *([watermark.end] if watermark else [])]
        known += [Point(each.stop.position, 0, each.stop.outputs) for each in spans_in(folder)]
        self.end = Point(*map(max, zip(*known, strict=True)))
        self.is_current = position == self.end.position and (not self._journal or position >= self._journal.end[0])
        self.is_current &= self.is_end_known
        self.marks = self._latest_marks(watermark)

    def close(self) -> None:
        if self._journal:
            self._journal.close()

    def records(self) -> Iterator[Record]:
        """The sound ones, in order and each once."""
        if not self._journal:
            return
        reached, is_through = 0, False
        with self._until_damage():
            for record in self._journal.records():
                if record.start >= reached:
                    yield record
                    reached = record.stop
            is_through = True
        self.is_damaged |= bool(self._journal.damaged_rows)
        later = []
        if not is_through:
            with self._until_damage():
                for record in self._journal.records_backwards():
                    if record.start >= reached:
                        later.append(record.start)
        for start in sorted(set(later)):
            with self._until_damage():
                yield from (record for record in self._journal.records(start, 1) if record.start == start)

    def _latest_marks(self, watermark: Watermark | None) -> dict[str, int | None]:
        marks: dict[str, int | None] = {}
        progress = (0, 0)  # the position first, since a salvage counts revisions from 0 again
        with self._until_damage():
            if self._journal:
                marks |= self._journal.marks()
                progress = (self._journal.end.position, self._journal.marks_revision) if marks else progress
        if watermark is None:  # output numbers may have been given out that nothing here shows
            marks.pop("stream", None)
        elif (watermark.end.position, watermark.revision) > progress:
            marks |= watermark.marks
        if self.is_current:
            return marks
        # The part of the log that is lost may have held a new launch.
        return {name: value for name, value in marks.items() if not name.startswith("launched ")}

    def _replayed(self) -> tuple[Pipeline, int | None]:
        """With the position that it reached, unless it had to begin anew."""
        newest: tuple[Pipeline, Point] | None = None
        for point, path in self._snapshots.items():
            with self._until_damage():
                newest = SNAPSHOT_FORMAT.load(path, Pipeline.restore), point
        if newest is None:
            self.is_damaged = True
            return self._from_a_kept_model(), None
        pipeline, point = newest
        position = point.position
        self.tally.start = max(self.tally.start, place_of(point))
        with self._until_damage():
            for entries in self._journal.turns(point) if self._journal else ():
                pipeline.listen(self.tally.recount if position >= self.tally.start.position else None)
                pipeline.process(entries)
                position += 1
        return pipeline, position

    def _from_a_kept_model(self) -> Pipeline:
        """The next start gives it the config's settings."""
        for path in reversed(model_versions(self._folder, MAIN)):
            with self._until_damage():
                return Pipeline.of({MAIN: load(path)}, LineSettings())
        raise InputError(f"{self._folder}: no snapshot or model in it is sound; restore a backup, or use a new --state")

    @contextmanager
    def _until_damage(self) -> Iterator[None]:
        try:
            yield
        except DamageError:
            self.is_damaged = True


def _rebuild(remains: _Remains, journal: Journal) -> tuple[str, int]:
    """Returns a report, and how many outputs are lost."""
    pipeline, end, marks = remains.pipeline, remains.end, remains.marks
    records, lost = remains.records(), end.outputs - remains.begin.outputs
    while batch := list(islice(records, _RECORDS_A_COMMIT)):
        journal.commit(None, batch, {})
        remains.tally.add(record.output for record in batch if record.start >= remains.tally.start.outputs)
        lost -= sum(record.stop - record.start for record in batch if record.start >= remains.begin.outputs)
    report = f"The journal was damaged, and {lost:,} of its {end.outputs:,} decisions and events are lost."
    if not remains.is_end_known:
        report = (
            "The journal was damaged and has no watermark, so any number of its latest decisions and labels may be "
            f"lost. Of the {end.outputs:,} decisions and events that it still shows, {lost:,} are lost."
        )
    if remains.is_current:
        report += " All that was learnt is kept."
    else:
        for name in list(pipeline.state.sources):  # an item that is open here may have been decided since
            pipeline.end(name)
        report += f" The line goes back to model {pipeline.model.version}, and forgets the items that were open."
        report += " A source may be back in an earlier context: a `Sender` mends that, and others must name it again."
    if not (remains.is_current and "stream" in marks):
        used = [source.next_item for source in pipeline.state.sources.values()]
        first_item = max([end.outputs + (marks.get(ITEMS_SKIPPED) or 0), *used]) + SPARE_ITEM_NUMBERS
        pipeline.state.number_items_from(first_item)
        marks[ITEMS_SKIPPED] = first_item - end.outputs
        report += f" Item numbers go on from {first_item:,}."
    pipeline.counts["outputs_damaged"] += lost
    event = Event("journal_damaged", report, time.time(), detail={"lost": lost})
    journal.commit(None, [Record(end.outputs, end.outputs + 1, event)], marks)
    SNAPSHOT_FORMAT.write(journal.snapshot_path(Point(end.position + 1, end.volume, end.outputs + 1)), pipeline.save())
    return report, lost


def _latest_totals(remains: _Remains, is_whole: bool) -> tuple[LogSpan, Totals] | None:
    """Whole ones reach the new snapshot. Others stop just short of it, and reports take that for a gap."""
    tally, end = remains.tally, remains.end
    if is_whole:
        tally.close(remains.pipeline)
        return LogSpan(tally.start, Place(end.position + 1, end.outputs + 1)), tally.totals()
    if tally.start.position < end.position and tally.close_in_doubt():
        return LogSpan(tally.start, place_of(end)), tally.totals()
    return None


def _exchange(folder: Path, draft: Path) -> Path:
    """Returns where the old files went. If this is cut short, the folder is still refused and can be salvaged again."""
    aside = next(path for number in count(1) if not (path := folder / f"damaged-{number}").exists())
    aside.mkdir()
    old = [*snapshots_in(folder).values(), *folder.glob(f"{JOURNAL_FILE}*")]
    (snapshot,) = snapshots_in(draft).values()
    move(snapshot, folder / snapshot.name)
    for path in old:
        move(path, aside / path.name)
    for name in (JOURNAL_FILE, WATERMARK_FILE):
        move(draft / name, folder / name)
    sync(folder)
    return aside
