"""A table through the pipeline, a piece at a time: frozen, or learning from labels that come late."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from beltwise.configs.line import LineSettings
from beltwise.configs.schema import Columns, Config
from beltwise.detectors.archive import pack, unpack
from beltwise.detectors.arrays import Values
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import runs
from beltwise.detectors.segmenters.kinds import suited_to_ids
from beltwise.detectors.training.data.reading import MOST_CLASSES
from beltwise.stream.datasets.blocks import table_blocks
from beltwise.stream.datasets.columns import SEQ
from beltwise.stream.datasets.parts import naming
from beltwise.stream.datasets.truth import FrameLabels, TrueItems
from beltwise.stream.evaluation.decided import Decided, rows_by
from beltwise.stream.evaluation.events import EventScore, ItemOutcomes
from beltwise.stream.evaluation.faults import judges_items
from beltwise.stream.evaluation.matching import Match, Matcher
from beltwise.stream.evaluation.runner import Runner, frozen_pipeline
from beltwise.stream.log import Block, Entry, Labelling, Stop
from beltwise.stream.outputs import Decisions, Refusal
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.tables import Table

_ROWS_PER_PIECE = 65_536
_ROWS_PER_BLOCK = 32
"""A block takes about as much memory as so many rows, besides its own."""
_FRAMES_BETWEEN_LABELS = 16
"""At most, where the table does not say where items end."""


class TableRunner(Runner):
    """It plays one table, and holds only what is still open.

    Args:
        models: By context.
        delay: With it, the model learns each label so many items after its decision. Without, it stays frozen.
        frames_kept: For `Pipeline.frames_of`, when frozen.

    Attributes:
        rows: How many have been played.
    """

    def __init__(
        self,
        models: Mapping[str, Model],
        settings: LineSettings,
        columns: Columns,
        delay: int | None = None,
        frames_kept: int = 1,
    ) -> None:
        feed = models[MAIN].feed
        self.columns = columns.model_copy(update={"item": columns.item or feed.item_column})
        segmenter = settings.segmenter or feed.segmenter
        if self.columns.item and not settings.segmenter and segmenter.frames_are_items:
            segmenter = suited_to_ids(None, has_ids=True)
        line = settings.model_copy(update={"segmenter": segmenter.for_table(), "deadline": None})
        super().__init__(frozen_pipeline(models, line, frames_kept) if delay is None else Pipeline.of(models, line))
        self.rows = 0
        self._delay = delay
        self._labels = FrameLabels()
        self._labels_due: deque[Labelling | None] = deque()

    @property
    def rules(self) -> dict[str, Rule]:
        """A table without a column of contexts meets only the main one."""
        return super().rules if self.columns.context else {MAIN: self.rule}

    @property
    def segmented_contexts(self) -> set[str]:
        """Those of the table in which the decisions need not be the true items."""
        plans = self.pipeline.layout.plans
        met = plans.values() if self.columns.context else [plans[MAIN]]
        return {plan.context for plan in met if plan.can_miss_items}

    @property
    def ids(self) -> list[str]:
        """The columns in which a change ends an item."""
        return [name for name in (self.columns.item, self.columns.group) if name and self.columns.item]

    def decisions(self, table: Table) -> Iterator[Decisions]:
        """As the pipeline gives them. No label is read."""
        for block, _ in self._blocks(table, self.pipeline.layout.is_sequential):
            yield from self.process([block])
        yield from self.process([Stop()])

    def play(self, table: Table, truth: TrueItems | None = None) -> Iterator[Decided]:
        """The decisions with their labels. `truth` is told of every block."""
        entries: list[Entry] = []
        size = 0
        for block in self._labelled_blocks(table, truth):
            entries.append(block)
            self.rows += len(block.x)
            if (size := size + len(block.x) + _ROWS_PER_BLOCK) >= _ROWS_PER_PIECE:
                yield self._piece(entries, table)
                entries, size = [], 0
        yield self._piece([*entries, Stop()], table)

    def true_items(self, table: Table) -> Iterator[Decided]:
        """Like `play`, but where a segmenter has to find the items, the rows are those of `Match.by_true_item`."""
        table.require(self.columns.label)
        if not (segmented := self.segmented_contexts):
            yield from self.play(table)
            return
        for match in self._matches(table, TrueItems(self.pipeline.layout.plans)):
            rule = self.pipeline.layout.plans[match.context].rule
            yield (match.by_true_item(rule) if match.context in segmented else match.decisions).with_classes(
                self.classes
            )
        yield Decided.of([], self.classes)

    def events(self, table: Table, rules: Mapping[str, Rule] | None = None) -> EventScore:
        """Each context is charged by its own policy. With `rules`, just their contexts count, and they charge."""
        plans = self.pipeline.layout.plans
        rules = rules or {name: plan.rule for name, plan in plans.items()}
        truth = TrueItems(plans)
        score = EventScore()
        outcomes = {name: ItemOutcomes(rule) for name, rule in rules.items() if judges_items(plans[name])}
        for match in self._matches(table, truth):
            plan = plans[match.context]
            if match.context in outcomes:
                outcomes[match.context].add(match.by_true_item(plan.rule) if plan.can_miss_items else match.decisions)
                require_few_labels(outcomes[match.context].labels, table.name)
            elif match.context in rules:
                score.add(match, rules[match.context], plan.segmenting.items_are_faults)
        with naming(table.name):
            score = sum((each.score() for each in outcomes.values()), score)
        score.counts["frames"] = sum(count for (context, _), count in truth.frames.items() if context in rules)
        return score

    def _matches(self, table: Table, truth: TrueItems) -> Iterator[Match]:
        matcher = Matcher(truth)
        self.listeners.append(matcher.note_end)
        for piece in self.play(table, truth):
            yield from matcher.add(piece)
        yield from matcher.finish(self.classes)

    def _blocks(self, table: Table, numbered: bool, *also: str | None) -> Iterator[tuple[Block, dict[str, Values]]]:
        """Unless `numbered`, each row is an item and a `seq` column may be anything: the rows could be shuffled."""
        layout, texts = self.pipeline.layout, list(filter(None, also))
        for block, own in table_blocks(
            table, layout.channels, layout.categories, self.columns, numbered=numbered, also=texts
        ):
            with naming(table.name):
                self.pipeline.require_context(block.context)
            yield block, own

    def _labelled_blocks(self, table: Table, truth: TrueItems | None) -> Iterator[Block]:
        numbered = truth is not None or self.pipeline.layout.is_sequential
        label = table.find(self.columns.label)
        item = (self.columns.item or table.find("item")) if numbered else None
        ends: Counter[str] = Counter()
        for block, texts in self._blocks(table, numbered, label, item):
            block.seq = ends[block.source] if block.seq is None else block.seq
            if block.seq < ends[block.source]:
                raise InputError(
                    f"{table.name}, column {SEQ!r}: it falls back to {block.seq}, so labels are ambiguous; "
                    "name each recording in a column, and give that as --group"
                )
            ends[block.source] = block.seq + len(block.x)
            labels = texts[label] if label else np.full(len(block.x), None)
            ids = texts[item] if item else None
            for part, rows in truth.add(block, labels, ids) if truth else [(block, slice(None))]:
                self._labels.add(part, labels[rows])
                if self._delay is None:
                    yield part
                else:
                    yield from self._by_item(part, [column[rows] for column in texts.values()])

    def _by_item(self, block: Block, texts: list[Values]) -> Iterator[Block]:
        """Short blocks that end about one item each, so that labels can come between them."""
        plan, rows = self.pipeline.layout.plans[MAIN], len(block.x)
        cuts = np.arange(0, rows, plan.stride if plan.segmenting.frames_are_items else _FRAMES_BETWEEN_LABELS)
        for column in texts:
            cuts = np.union1d(cuts, runs(column, rows))
        for start, stop in pairwise(np.union1d(cuts, [rows]).tolist()):
            yield block.reframed(block.x[start:stop], (block.seq or 0) + start, slice(start, stop))

    def _piece(self, entries: list[Entry], table: Table) -> Decided:
        with naming(table.name):
            if self._delay is None:
                return self._labelled(self.process(entries))
            pieces = []
            for entry in entries:
                due = [self._labels_due.popleft() for _ in range(len(self._labels_due) - self._delay)]
                for batch in self.process([*filter(None, due), entry]):
                    pieces.append(self._labelled([batch]))
                    self._labels_due += _labellings(batch, pieces[-1])
            return Decided.joined([*pieces, Decided.of([], self.classes)])

    def _labelled(self, batches: list[Decisions]) -> Decided:
        decided = Decided.of(batches, self.classes)
        for source, rows in rows_by(decided.source).items():
            for start, stop in pairwise(runs(decided.context[rows], len(rows)).tolist()):
                own = rows[start:stop]
                front = self.pipeline.layout.plans[decided.context[own[0]]].front
                decided.label[own] = self._labels.take(source, decided.first[own], decided.last[own], front)
        return decided

    def _on_refusal(self, entry: Entry, refusal: Refusal) -> None:
        if not isinstance(entry, Labelling):  # the report says which labels the model lacks
            super()._on_refusal(entry, refusal)


class RunSetup(NamedTuple):
    """All that a task needs to make a frozen runner of its own."""

    packed_models: bytes
    config: Config

    @classmethod
    def of(cls, models: Mapping[str, Model], config: Config) -> "RunSetup":
        return cls(pack(dict(models)), config)

    def runner(self) -> TableRunner:
        return TableRunner(unpack(self.packed_models, dict[str, Model]), self.config.line, self.config.data)


def _labellings(batch: Decisions, decided: Decided) -> list[Labelling | None]:
    """One for each item. With an audit, only the items that it would bring to an inspector have one."""
    labels = decided.label.copy()
    if batch.chance is not None and batch.audit is not None:
        labels[(batch.chance < 1) & ~batch.audit] = None
    rows = zip(labels, decided.source, decided.item.tolist(), strict=True)
    return [None if label is None else Labelling(label, source, item) for label, source, item in rows]


def require_few_labels(labels: Iterable[str | None], table: str) -> None:
    """Each different one is counted apart, which takes memory."""
    if len(set(labels)) > 2 * MOST_CLASSES:
        raise InputError(f"{table}: the labels have thousands of different values; check the label column")
