"""The journal as tables."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Values
from beltwise.stream.log import STAMPS, Block, Labelling, Readings
from beltwise.stream.reports.gathering import LineHistory
from beltwise.stream.reports.journal_reading import decisions_in, entries_with_layouts, timed_entries
from beltwise.stream.reports.outcomes import JournalOutcomes
from beltwise.stream.reports.period import Period, shown
from beltwise.stream.reports.report import alarms_in
from beltwise.stream.service.journalling.journal import Journal
from beltwise.stream.tables import Writer
from beltwise.stream.tables.decisions import BufferedWriter, DecisionTable, blame_text, by_channel, texts_of

_ALARM_TEXTS = ("source", "state", "reason", "name", "named_by", "acknowledged_by", "verdict", "taught_by")
_ALARM_TIMES = ("raised", "acknowledged", "cleared")


def warn_if_dropped(journal: Journal, period: Period, what: str) -> None:
    if what == "alarms" or (what == "decisions" and any(record.start == 0 for record in journal.records(0, 1))):
        return  # the totals keep the alarms, and a salvage keeps the decisions without their log
    oldest = min(journal.snapshots(), default=journal.end)
    if oldest.position:
        clock = journal.restore(oldest).state.clock
        if period.since < clock:
            logging.getLogger("beltwise").warning("The journal has dropped all before %s.", shown(clock))


def write_decisions(journal: Journal, writer: Writer, period: Period) -> None:
    classes: dict[str, None] = {}
    actions: dict[str, None] = {}
    extras = dict.fromkeys([*STAMPS, "context", "clock", "chance", "audit", "expires", "outcome", "action_taken"])
    for batch in decisions_in(journal, period):  # a first pass, since classes and actions may have changed on the way
        classes |= dict.fromkeys(batch.classes)
        actions |= dict.fromkeys(batch.actions[: batch.risk.shape[1]])
        extras |= {
            name: None
            for name in ("last_position", "expires_position", "blame", "missing")
            if getattr(batch, name) is not None
        }
    outcomes = JournalOutcomes(journal)
    with DecisionTable(writer, classes, actions, list(extras)) as table:
        for batch in decisions_in(journal, period):
            outcome, taken = outcomes.of(batch)
            table.add(batch, outcome=outcome, action_taken=taken)


def _with_channels(journal: Journal, period: Period) -> Iterator[tuple[float, Block, dict[str, Values]]]:
    for entry, clock, layout in entries_with_layouts(journal):
        if isinstance(entry, Block) and period.holds(clock):
            yield clock, entry, by_channel(entry.x, *layout.frame_of(entry.source))


def write_frames(journal: Journal, writer: Writer, period: Period) -> None:
    """As they arrived, repeats included."""
    kinds = {
        name: column.dtype for _, _, columns in _with_channels(journal, period) for name, column in columns.items()
    }

    def table(block: Block, clock: float, channels: dict[str, Values]) -> dict[str, Values]:
        rows = len(block.x)
        own = {name: texts_of(getattr(block, name), rows) for name in ("source", "epoch", "context", *STAMPS)}
        seq = texts_of(None if block.seq is None else list(range(block.seq, block.seq + rows)), rows)
        readings = {name: channels.get(name, np.full(rows, None, kind)) for name, kind in kinds.items()}
        return readings | {
            f"{name}_" if name in kinds else name: column
            for name, column in (own | {"seq": seq, "clock": np.full(rows, clock)}).items()
        }

    with BufferedWriter(writer, table(Block(np.empty((0, 0))), 0.0, {})) as rows:
        for clock, block, channels in _with_channels(journal, period):
            rows.write(table(block, clock, channels))
    if any(isinstance(entry, Readings) for entry, _ in timed_entries(journal)):
        logging.getLogger("beltwise").warning("The journal has readings of tags, which `export readings` writes.")


def write_readings(journal: Journal, writer: Writer, period: Period) -> None:
    """As they arrived, in long format. One without a time has that of its arrival."""

    def table(readings: Readings, clock: float) -> dict[str, Values]:
        value = readings.value.astype(object)
        value[np.isnan(readings.value)] = None
        value[list(readings.texts)] = list(readings.texts.values())
        return {
            "time": np.where(np.isfinite(readings.time), readings.time, clock),
            "tag": np.array(readings.tags, object)[readings.tag],
            "value": texts_of(value.tolist(), len(value)),
            "source": texts_of(readings.source, len(value)),
        }

    with BufferedWriter(writer, table(Readings([], np.empty(0, np.int64), np.empty(0), np.empty(0)), 0.0)) as rows:
        for entry, clock in timed_entries(journal):
            if isinstance(entry, Readings) and period.holds(clock):
                rows.write(table(entry, clock))


def write_labels(journal: Journal, writer: Writer, period: Period) -> None:
    """In the form that `beltwise label` reads."""

    def table(labelling: Any, clock: float, rows: int) -> dict[str, Values]:
        texts = {name: texts_of(getattr(labelling, name), rows) for name in Labelling.__struct_fields__}
        return texts | {"clock": np.full(rows, clock)}

    with BufferedWriter(writer, table(Labelling(""), 0.0, 0)) as rows:
        for entry, clock in timed_entries(journal):
            if isinstance(entry, Labelling) and period.holds(clock):
                rows.write(table(entry, clock, 1))


def write_alarms(journal: Journal, writer: Writer, period: Period) -> None:
    alarms = alarms_in(LineHistory.of(journal.folder).events(period.until), period.since)
    texts = {
        **{name: [None if alarm[name] is None else shown(alarm[name]) for alarm in alarms] for name in _ALARM_TIMES},
        "channels": [", ".join(alarm["channels"]) for alarm in alarms],
        "blame": [blame_text(alarm["blame"]) for alarm in alarms],
        **{name: [alarm[name] for alarm in alarms] for name in _ALARM_TEXTS},
    }
    ids = np.array([alarm["id"] for alarm in alarms], np.int64)
    writer.write({"alarm": ids} | {name: texts_of(column, len(alarms)) for name, column in texts.items()})


TABLES: dict[str, Callable[[Journal, Writer, Period], None]] = {
    "decisions": write_decisions,
    "frames": write_frames,
    "readings": write_readings,
    "labels": write_labels,
    "alarms": write_alarms,
}
