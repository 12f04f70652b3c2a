"""A labelled recording through the pipeline, a piece at a time: frozen, or learning from labels that come late."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from beltwise.configs.schema import Config
from beltwise.detectors.arrays import Ints, Values
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import runs
from beltwise.detectors.training.data.reading import MOST_CLASSES
from beltwise.stream.datasets.blocks import SEQ
from beltwise.stream.evaluation.items import Decided, places, rules_of
from beltwise.stream.events import can_miss_items
from beltwise.stream.log import Block, Entry, Labelling, Stop
from beltwise.stream.outputs import Decisions, Output, Refusal
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.scoring import Scorer
from beltwise.stream.tables import Table

_MOST_FRAMES_A_STEP, _STRANGERS_LISTED = 16, 8
_ROWS_A_PIECE, _ROWS_A_STEP = 65_536, 32
"""A step of the pipeline takes about as much memory as so many rows."""


class Labelled(NamedTuple):
    decided: Decided
    labels: Values
    """For each decision, its label or None."""

    def take(self, rows: slice | Ints) -> "Labelled":
        return Labelled(Decided._make(column[rows] for column in self.decided), self.labels[rows])

    @classmethod
    def joined(cls, pieces: Iterable["Labelled"]) -> "Labelled":
        decided, labels = zip(*pieces, strict=True)
        return cls(Decided._make(map(np.concatenate, zip(*decided, strict=True))), np.concatenate(labels))


class _Truth:
    """By source, the labelled frames that a decision may yet cover."""

    def __init__(self) -> None:
        self._parts: dict[str, list[tuple[Values, ...]]] = defaultdict(list)

    def add(self, block: Block, labels: Values) -> None:
        rows = np.flatnonzero(np.not_equal(labels, np.array(None)))
        self._parts[block.source].append((rows + (block.seq or 0), labels[rows]))

    def of(self, decided: Decided) -> Values:
        """The label of the middle one of each decision's labelled frames. Earlier frames are then forgotten."""
        found = np.full(len(decided.item), None, object)
        for source, rows in by_source(decided).items():
            if parts := self._parts.get(source):
                frames, labels = map(np.concatenate, zip(*parts, strict=True)) if len(parts) > 1 else parts[0]
                low, high = frames.searchsorted(decided.first[rows]), frames.searchsorted(decided.last[rows], "right")
                found[rows[high > low]] = labels[((low + high - 1) // 2)[high > low]]
                parts[:] = [(frames[low[-1] :], labels[low[-1] :])]
        return found


def by_source(decided: Decided) -> dict[str, Ints]:
    """The rows of each."""
    parts = defaultdict(list)
    for start, stop in pairwise(runs(decided.source, len(decided.source)).tolist()):
        parts[decided.source[start]].append(np.arange(start, stop))
    return {source: np.concatenate(own) for source, own in parts.items()}


def require_few_labels(labels: Iterable[str | None], table: str) -> None:
    """Each different one is counted apart, which takes memory."""
    if len(set(labels)) > 2 * MOST_CLASSES:
        raise InputError(f"{table}: the labels have thousands of different values; check the label column")


class Playback(Scorer):
    """It plays one table, and holds only what is still open.

    Args:
        models: By context.
        delay: With it, the model learns each label so many items after its decision. Without, it stays frozen.

    Attributes:
        rows: How many have been played.
    """

    def __init__(
        self, models: Mapping[str, Model], config: Config, delay: int | None = None, quiet: bool = False
    ) -> None:
        super().__init__(models[MAIN], config.line, config.data, models, quiet)
        self._delay, self._truth, self.rows = delay, _Truth(), 0
        self._due: deque[Labelling | None] = deque()
        if delay is not None:
            self.pipeline = Pipeline.of(models, self.pipeline.settings.model_copy(update={"learning": config.learning}))

    @property
    def rule(self) -> Rule:
        return self.pipeline.layout.plans[MAIN].rule

    @property
    def rules(self) -> dict[str, Rule]:
        """As `rules_of`. A table without a column of contexts meets only the main one."""
        return rules_of(self.pipeline) if self._columns.context else {MAIN: self.rule}

    @property
    def classes(self) -> list[str]:
        """Of all the `rules`."""
        return list(dict.fromkeys(name for rule in self.rules.values() for name in rule.classes))

    @property
    def segmented_contexts(self) -> set[str]:
        """Those of the table in which the decisions need not be the true items."""
        plans = self.pipeline.layout.plans
        return {name for name in (plans if self._columns.context else [MAIN]) if can_miss_items(plans[name])}

    @property
    def ids(self) -> list[str]:
        """The columns in which a change ends an item."""
        return [name for name in (self._columns.item, self._columns.group) if name and self._columns.item]

    def play(self, table: Table) -> Iterator[Labelled]:
        """Each piece has scores for the `classes` of that moment."""
        entries: list[Entry] = []
        size = 0
        for step in self._steps(table):
            entries.append(step)
            self.rows += len(step.x)
            if (size := size + len(step.x) + _ROWS_A_STEP) >= _ROWS_A_PIECE:
                yield self._piece(entries, table.name)
                entries, size = [], 0
        yield self._piece([*entries, Stop()], table.name)

    def by_rule(self, piece: Labelled) -> dict[str, Labelled]:
        """The items that each of the `rules` decided, with scores for its own classes."""
        if len(rules := self.rules) == 1:
            return {MAIN: piece}
        which, parts = np.maximum(places(piece.decided.context, list(rules)), 0), {}
        for at, (name, rule) in enumerate(rules.items()):
            decided, labels = piece.take(np.flatnonzero(which == at))
            scores = decided.scores.take(places(np.array(rule.classes, object), self.classes), axis=1)
            parts[name] = Labelled(decided._replace(scores=scores), labels)
        return parts

    def notes(self, strangers: Counter[tuple[str | None, str]]) -> list[str]:
        """For a report. `strangers` counts the items whose label is no class, by that label and their action."""
        notes = [
            f"Left out {count:,} items that got {action!r}, for "
            + ("no label." if label is None else f"the label {label!r}, which the model lacks.")
            for (label, action), count in strangers.most_common(_STRANGERS_LISTED)
        ]
        if late := self.pipeline.counts["labels_too_late"]:
            notes.append(f"{late:,} labels came too late to teach; raise learning.wait_frames.")
        return notes

    def _steps(self, table: Table) -> Iterator[Block]:
        label, ids = table.find(self._columns.label), self._columns.item or table.find("item")
        ends: dict[str, int] = defaultdict(int)
        numbered = self.pipeline.layout.is_sequential
        also = [name for name in (label, ids if numbered else None) if name]
        for block, texts in self._blocks(table, numbered, also):
            block.seq = ends[block.source] if block.seq is None else block.seq
            if block.seq < ends[block.source]:
                raise InputError(
                    f"{table.name}, column {SEQ!r}: it falls back to {block.seq}, so labels are ambiguous; "
                    "name each recording in a column, and give that as --group"
                )
            ends[block.source] = block.seq + len(block.x)
            if label:
                self._truth.add(block, texts[label])
            yield from [block] if self._delay is None else self._short(block, list(texts.values()))

    def _short(self, block: Block, texts: Sequence[Values]) -> Iterator[Block]:
        """Steps that end about one item each, so that labels can come between them."""
        plan, rows = self.pipeline.layout.plans[MAIN], len(block.x)
        cuts = np.arange(0, rows, plan.stride if plan.segmenting.kind == "frame" else _MOST_FRAMES_A_STEP)
        for column in texts:
            cuts = np.union1d(cuts, runs(column, rows))
        for start, stop in pairwise(np.union1d(cuts, [rows]).tolist()):
            yield block.reframed(block.x[start:stop], (block.seq or 0) + start, slice(start, stop))

    def _piece(self, entries: list[Entry], name: str) -> Labelled:
        if self._delay is None:
            decided = Decided.of(self._decided(entries, name), self.classes)
            return Labelled(decided, self._truth.of(decided))
        batches, labels = [], [np.empty(0, object)]
        for entry in entries:
            labellings = [self._due.popleft() for _ in range(len(self._due) - self._delay)]
            for batch in self._decided([*filter(None, labellings), entry], name):
                batches.append(batch)
                labels.append(self._await_labels(batch))
        return Labelled(Decided.of(batches, self.classes), np.concatenate(labels))

    def _await_labels(self, batch: Decisions) -> Values:
        """Returns the true labels. With an audit, only those that it would bring to an inspector will teach."""
        decided = Decided.of([batch], batch.classes)
        taught = (labels := self._truth.of(decided)).copy()
        if batch.chance is not None and batch.audit is not None:
            taught[(batch.chance < 1) & ~batch.audit] = None
        rows = zip(taught, decided.source, batch.item.tolist(), strict=True)
        self._due += [None if label is None else Labelling(label, source, item) for label, source, item in rows]
        return labels

    def _outputs(self, entries: list[Entry]) -> list[Output]:
        return self.pipeline.process(entries)

    def _decided(self, entries: list[Entry], name: str) -> list[Decisions]:
        try:
            for context in {entry.context: None for entry in entries if isinstance(entry, Block)}:
                self.pipeline.require_context(context)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        outputs = self._outputs(entries)
        for output in outputs:
            if isinstance(output, Refusal) and not isinstance(entries[output.entry], Labelling):
                raise InputError(f"{name}: {output.message}")
        return [output for output in outputs if isinstance(output, Decisions)]
