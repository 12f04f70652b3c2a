"""Deciding on a table with the line's own pipeline, frozen."""

import logging
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from beltwise.configs.line import LineSettings
from beltwise.configs.schema import Columns
from beltwise.detectors.arrays import Values
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.detectors.online.settings import Learning
from beltwise.detectors.segmenters.kinds import suited_to_ids
from beltwise.stream.datasets.blocks import table_blocks
from beltwise.stream.events import NO_FAULT, EventScore, Tally
from beltwise.stream.log import Block, Entry, Stop
from beltwise.stream.outputs import Decisions, Event, Output, Refusal
from beltwise.stream.pipeline.layout import MAIN, feed_of
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.tables import Table, Writer
from beltwise.stream.tables.decisions import DecisionTable

log = logging.getLogger("beltwise")


def frozen_pipeline(models: Mapping[str, Model], settings: LineSettings) -> Pipeline:
    """One that learns nothing, follows no drift and has no deadline. `models` are by context."""
    learning = Learning(enabled=False, adaptive=False, alarms=False, wait_frames=1)
    return Pipeline.of(models, settings.model_copy(update={"learning": learning, "deadline": None}))


class Scorer:
    """Takes one table, a piece at a time. `models` are the other contexts' own. If `quiet`, it logs nothing."""

    def __init__(
        self,
        model: Model,
        settings: LineSettings | None = None,
        columns: Columns | None = None,
        models: Mapping[str, Model] | None = None,
        quiet: bool = False,
    ) -> None:
        settings, columns, feed = settings or LineSettings(), columns or Columns(), feed_of(model)
        self._columns = columns.model_copy(update={"item": columns.item or feed.item_column})
        segmenter = settings.segmenter or feed.segmenter
        if self._columns.item and not settings.segmenter and segmenter.kind == "frame":
            segmenter = suited_to_ids(None, has_ids=True)
        line = settings.model_copy(update={"segmenter": segmenter.for_table()})
        self.pipeline = frozen_pipeline({MAIN: model, **(models or {})}, line)
        self._plans, self._quiet = list(self.pipeline.layout.plans.values()), quiet
        for plan in self._plans:
            if plan.rule.caution and not quiet:
                log.warning("%s", plan.rule.caution)

    def decisions(self, table: Table) -> Iterator[Decisions]:
        # Where each row is an item, a `seq` column may be anything: the rows could be shuffled.
        for block, _ in self._blocks(table, self.pipeline.layout.is_sequential):
            yield from (output for output in self._process(block) if isinstance(output, Decisions))
        yield from (output for output in self._process(Stop()) if isinstance(output, Decisions))

    def write(self, table: Table, writer: Writer) -> None:
        columns, rules = self._columns, [plan.rule for plan in self._plans]
        roles = {"key": columns.item, "time": columns.time, "context": columns.context}
        classes = [name for rule in rules for name in rule.classes]
        actions = [name for rule in rules for name in rule.actions[: rule.loss.shape[1]]]
        with DecisionTable(writer, classes, actions, [tag for tag, column in roles.items() if column]) as written:
            for batch in self.decisions(table):
                written.add(batch)

    def events(self, table: Table, rules: Mapping[str, Rule] | None = None) -> EventScore:
        """How the items that it finds match the labelled ones. `rules` are as for `Tally.score`."""
        tally, label = Tally(self.pipeline.layout.plans), self._columns.label
        ids = self._columns.item or table.find("item")
        # A healthy recording has nothing to label, and is the plainest test of an alarm. A misspelt name is not.
        are_alarms = all(plan.segmenting.kind == "alarm" for plan in self._plans)
        if is_healthy := are_alarms and label == Columns().label and not table.find(label):
            log.warning(
                "%s has no column %r, so every alarm counts as false; --label names another.", table.name, label
            )
        for block, texts in self._blocks(table, True, [*[label] * (not is_healthy), *filter(None, [ids])]):
            labels = np.full(len(block.x), NO_FAULT, object) if is_healthy else texts[label]
            for piece, _ in tally.admit(block, labels, texts[ids] if ids else None):
                tally.add(self._process(piece))
        tally.add(self._process(Stop()))
        return tally.score(rules)

    def _blocks(
        self, table: Table, numbered: bool, also: Sequence[str] = ()
    ) -> Iterator[tuple[Block, dict[str, Values]]]:
        layout = self.pipeline.layout
        return table_blocks(table, layout.channels, layout.categories, self._columns, numbered=numbered, also=also)

    def _process(self, entry: Entry) -> list[Output]:
        self.pipeline.require_context(getattr(entry, "context", None))
        outputs = self.pipeline.process([entry])
        for output in outputs:
            if isinstance(output, Refusal):
                raise InputError(output.message)
            if isinstance(output, Event) and output.event != "ended" and not self._quiet:
                log.info("%s", output.message)
        return outputs
