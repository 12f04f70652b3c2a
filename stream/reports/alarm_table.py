"""A period's alarms as a table."""

from pathlib import Path

import numpy as np

from beltwise.stream.reports.gathering import LineHistory
from beltwise.stream.reports.period import Period, shown
from beltwise.stream.reports.report import alarms_in
from beltwise.stream.tables import Writer
from beltwise.stream.tables.decisions import blame_text, texts_of

_TEXTS = ("source", "state", "reason", "name", "named_by", "acknowledged_by", "verdict", "taught_by")
_TIMES = ("raised", "acknowledged", "cleared")


def write_alarms(state: Path, writer: Writer, period: Period) -> None:
    alarms = alarms_in(LineHistory.of(state).events(period.until), period.since)
    texts = {
        **{name: [None if alarm[name] is None else shown(alarm[name]) for alarm in alarms] for name in _TIMES},
        "channels": [", ".join(alarm["channels"]) for alarm in alarms],
        "blame": [blame_text(alarm["blame"]) for alarm in alarms],
        **{name: [alarm[name] for alarm in alarms] for name in _TEXTS},
    }
    ids = np.array([alarm["id"] for alarm in alarms], np.int64)
    writer.write({"alarm": ids} | {name: texts_of(column, len(alarms)) for name, column in texts.items()})
