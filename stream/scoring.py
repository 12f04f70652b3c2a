"""What `beltwise score` does, for Python too: deciding on a table with the line's own pipeline, frozen."""

import logging
from collections.abc import Iterator, Mapping

import numpy as np

from beltwise.configs.line import LineSettings
from beltwise.configs.schema import Columns
from beltwise.detectors.arrays import Values
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.stream.evaluation.alarm_trend import NO_ROWS, AlarmTrend
from beltwise.stream.evaluation.events import EventScore
from beltwise.stream.evaluation.table_runner import TableRunner
from beltwise.stream.outputs import Event
from beltwise.stream.pipeline.alarms import fault_class
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.tables import Table, Writer
from beltwise.stream.tables.decisions import BufferedWriter, DecisionTable, texts_of

log = logging.getLogger("beltwise")
_MANY_NOVEL = 0.25
"""Such a share points to a changed feature, and seldom to defects."""


class Scorer(TableRunner):
    """Takes one table, a piece at a time. `models` are the other contexts' own."""

    def __init__(
        self,
        model: Model,
        settings: LineSettings | None = None,
        columns: Columns | None = None,
        models: Mapping[str, Model] | None = None,
    ) -> None:
        super().__init__({MAIN: model, **(models or {})}, settings or LineSettings(), columns or Columns())
        self.log_cautions()
        self.listeners.append(_log_event)

    def write(self, table: Table, writer: Writer) -> None:
        rules = [plan.rule for plan in self.pipeline.layout.plans.values()]
        roles = {"key": self.columns.item, "time": self.columns.time, "context": self.columns.context}
        classes = [name for rule in rules for name in rule.classes]
        classes += filter(None, map(fault_class, self.pipeline.layout.plans.values()))
        actions = [name for rule in rules for name in rule.priced_actions]
        extras = [stamp for stamp, column in roles.items() if column]
        extras += ["blame"] * any(plan.segmenting.items_are_faults for plan in self.pipeline.layout.plans.values())
        extras += ["position"] * bool(self.columns.position) + ["missing"] * bool(self.pipeline.layout.join)
        with DecisionTable(writer, classes, actions, extras) as written:
            for batch in self.decisions(table):
                written.add(batch)
        novel, items = self.pipeline.counts["items_novel"], self.pipeline.counts["items"]
        if novel > _MANY_NOVEL * items and not self._are_alarms:
            log.warning(
                "%s of %s items are unlike those of training, and are flagged as novel. "
                "`beltwise explain MODEL DATA --decision ITEM` names the features to blame.",
                f"{novel:,}",
                f"{items:,}",
            )

    def frames(self, table: Table) -> Iterator[dict[str, Values]]:
        """For an alarm: columns with a row for each row of the table, a piece at a time."""
        if not self._are_alarms:
            raise InputError('--frames gives the trend of an alarm, and the segmenter is not of the kind "alarm"')
        trend = AlarmTrend(self)
        for block, _ in self._blocks(table, numbered=True):
            yield trend.of(block) | ({"time": texts_of(block.time, len(block.x))} if self.columns.time else {})

    def write_frames(self, table: Table, writer: Writer) -> None:
        header = NO_ROWS | ({"time": np.empty(0, object)} if self.columns.time else {})
        with BufferedWriter(writer, header) as written:
            for columns in self.frames(table):
                written.write(columns)

    @property
    def _are_alarms(self) -> bool:
        return all(plan.segmenting.items_are_faults for plan in self.pipeline.layout.plans.values())

    def events(self, table: Table, rules: Mapping[str, Rule] | None = None) -> EventScore:
        """A healthy recording has nothing to label, and is the plainest test of an alarm. A misspelt name is not."""
        label = self.columns.label
        if self._are_alarms and label == Columns().label and not table.find(label):
            log.warning(
                "%s has no column %r, so every alarm counts as false; --label names another.", table.name, label
            )
        else:
            table.require(label)
        return super().events(table, rules)


def _log_event(event: Event) -> None:
    if event.event not in ("ended", "alarm"):
        log.info("%s", event.message)
