"""What `beltwise score` does, for Python too: deciding on a table with the line's own pipeline, frozen."""

import logging
from collections.abc import Mapping

from beltwise.configs.line import LineSettings
from beltwise.configs.schema import Columns
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.model import Model
from beltwise.stream.evaluation.events import EventScore
from beltwise.stream.evaluation.table_runner import TableRunner
from beltwise.stream.outputs import Event
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.tables import Table, Writer
from beltwise.stream.tables.decisions import DecisionTable

log = logging.getLogger("beltwise")


class Scorer(TableRunner):
    """Takes one table, a piece at a time. `models` are the other contexts' own. If `quiet`, it logs nothing."""

    def __init__(
        self,
        model: Model,
        settings: LineSettings | None = None,
        columns: Columns | None = None,
        models: Mapping[str, Model] | None = None,
        quiet: bool = False,
    ) -> None:
        super().__init__({MAIN: model, **(models or {})}, settings or LineSettings(), columns or Columns())
        if not quiet:
            self.log_cautions()
            self.listeners.append(_log_event)

    def write(self, table: Table, writer: Writer) -> None:
        rules = [plan.rule for plan in self.pipeline.layout.plans.values()]
        roles = {"key": self.columns.item, "time": self.columns.time, "context": self.columns.context}
        classes = [name for rule in rules for name in rule.classes]
        actions = [name for rule in rules for name in rule.actions[: rule.loss.shape[1]]]
        with DecisionTable(writer, classes, actions, [tag for tag, column in roles.items() if column]) as written:
            for batch in self.decisions(table):
                written.add(batch)

    def events(self, table: Table, rules: Mapping[str, Rule] | None = None) -> EventScore:
        """A healthy recording has nothing to label, and is the plainest test of an alarm. A misspelt name is not."""
        label = self.columns.label
        are_alarms = all(plan.segmenting.items_are_faults for plan in self.pipeline.layout.plans.values())
        if are_alarms and label == Columns().label and not table.find(label):
            log.warning(
                "%s has no column %r, so every alarm counts as false; --label names another.", table.name, label
            )
        else:
            table.require(label)
        return super().events(table, rules)


def _log_event(event: Event) -> None:
    if event.event != "ended":
        log.info("%s", event.message)
