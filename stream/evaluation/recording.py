"""Running a labelled recording through the pipeline: frozen, or learning from labels that come late."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise

import numpy as np

from beltwise.configs.schema import Config
from beltwise.detectors.arrays import Ints, Values
from beltwise.detectors.decisions.caps import Certificate
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import runs
from beltwise.stream.core.layout import MAIN
from beltwise.stream.core.pipeline import Pipeline
from beltwise.stream.evaluation.items import Decided, Scored, frames_of, places, require_classes
from beltwise.stream.log import Block, Entry, Labelling, Stop
from beltwise.stream.outputs import Decisions, Output, Refusal
from beltwise.stream.recordings import SEQ
from beltwise.stream.scoring import Scorer
from beltwise.stream.tables import Table

_MOST_FRAMES_A_STEP = 16


class Run(Scorer):
    """One pass over a table, which is held in memory.

    Args:
        models: By context.
        delay: With it, the model learns each label so many items after its decision. Without, it stays frozen.
        keep_frames: Keep every item's frames, for `Scored.frames`.

    Attributes:
        labels: For each decision, the label of the middle one of its labelled frames, or None.
    """

    def __init__(
        self,
        models: Mapping[str, Model],
        config: Config,
        table: Table,
        delay: int | None = None,
        keep_frames: bool = False,
    ) -> None:
        super().__init__(models[MAIN], config.line, config.data, models)
        self._models, self._config, self._table = models, config, table
        is_cut = any(station.segmenting.kind != "frame" or station.front for station in self._stations)
        self._label, ids = table.find(config.data.label), self._columns.item or table.find("item")
        also = [name for name in (self._label, ids if is_cut else None) if name]
        self._recorded = list(self._numbered(self._blocks(table, is_cut, also)))
        if not self._recorded:
            raise InputError(f"{table.name}: it has no rows; give some items")
        self._truth = self._labelled_frames()

        line, learning = self.pipeline.settings, config.learning
        if delay is None:
            kept = sum(len(block.x) for block, _ in self._recorded) + 1 if keep_frames else 1
            learning = line.learning.model_copy(update={"wait_frames": kept})
        self.pipeline = Pipeline.of(models, line.model_copy(update={"learning": learning}))
        outputs = self._frozen() if delay is None else self._learning(delay)
        self.rule = self.pipeline.layout.stations[MAIN].rule
        self.decided = Decided.of([each for each in outputs if isinstance(each, Decisions)], self.rule.classes)
        self.labels = self._labels_of(self.decided.source, self.decided.first, self.decided.last)

    def scored(self) -> Scored:
        """A cap on a model that has no certificate is set on these items."""
        decided, classes, model, counts = self.decided, self.rule.classes, self.pipeline.model, self.pipeline.counts
        require_classes(classes)
        truth = places(self.labels, classes)
        if not (known := truth >= 0).any():
            raise InputError(
                f"{self._table.name}: no item has a label among {listing(classes)}; check the label column"
            )
        strangers = Counter(zip(self.labels[~known], decided.action[~known], strict=True))
        notes = [
            f"Left out {count:,} items that got {action!r}, for "
            + ("no label." if label is None else f"the label {label!r}, which the model lacks.")
            for (label, action), count in strangers.most_common(8)
        ]
        if counts["labels_too_late"]:
            notes.append(f"{counts['labels_too_late']:,} labels came too late to teach; raise learning.wait_frames.")
        if len(self.pipeline.layout.stations) > 1:
            notes.append("Each context decided by its own settings, and all are charged by the main policy.")
        evidence = decided.evidence
        own = Certificate(truth[known], evidence.scores[known], evidence.strangeness[known], evidence.flags[known])
        return Scored(
            classes,
            model.shares,
            evidence,
            truth,
            decided.source,
            decided.item,
            certificate=model.certificate or own,
            model=model,
            frames=partial(frames_of, self.pipeline),
            notes=tuple(notes),
        )

    def cost_by_event(self) -> float:
        """By true item, so that items which were missed, split or made up are charged too."""
        frozen = Scorer(self._models[MAIN], self._config.line, self._config.data, self._models)
        return float(frozen.events(self._table).summary()["cost"])

    def _numbered(self, blocks: Iterator[tuple[Block, dict[str, Values]]]) -> Iterator[tuple[Block, dict[str, Values]]]:
        ends: dict[str, int] = defaultdict(int)
        for block, texts in blocks:
            block.seq = ends[block.source] if block.seq is None else block.seq
            if block.seq < ends[block.source]:
                raise InputError(
                    f"{self._table.name}, column {SEQ!r}: it falls back to {block.seq}, so labels are ambiguous; "
                    "name each recording in a column, and give that as --group"
                )
            ends[block.source] = block.seq + len(block.x)
            yield block, texts

    def _labelled_frames(self) -> dict[str, tuple[Values, ...]]:
        """By source: the numbers of the frames that have a label, and those labels."""
        parts = defaultdict(list)
        for block, texts in self._recorded if self._label else ():
            labels = texts[self._label or ""]
            rows = np.flatnonzero(np.not_equal(labels, None))  # type: ignore[call-overload]
            parts[block.source].append((rows + (block.seq or 0), labels[rows]))
        return {source: tuple(map(np.concatenate, zip(*own, strict=True))) for source, own in parts.items()}

    def _labels_of(self, sources: Values, first: Ints, last: Ints) -> Values:
        found = np.full(len(sources), None, object)
        for start, stop in pairwise(runs(sources, len(sources)).tolist()):
            if sources[start] in self._truth:
                frames, labels = self._truth[sources[start]]
                low, high = frames.searchsorted(first[start:stop]), frames.searchsorted(last[start:stop], "right")
                found[start:stop][high > low] = labels[((low + high - 1) // 2)[high > low]]
        return found

    def _processed(self, entries: list[Entry]) -> list[Output]:
        outputs = self.pipeline.process(entries)
        for output in outputs:
            if isinstance(output, Refusal) and not isinstance(entries[output.entry], Labelling):
                raise InputError(f"{self._table.name}: {output.message}")
        return outputs

    def _frozen(self) -> list[Output]:
        return self._processed([*(block for block, _ in self._recorded), Stop()])

    def _learning(self, delay: int) -> list[Output]:
        """With an audit, only what it would bring to an inspector is labelled."""
        outputs: list[Output] = []
        due: deque[Labelling | None] = deque()
        for step in self._steps():
            labellings = [due.popleft() for _ in range(len(due) - delay)]
            outputs += (fresh := self._processed([*filter(None, labellings), step]))
            for batch in (output for output in fresh if isinstance(output, Decisions)):
                sources = np.array(batch.sources, object)[batch.source]
                labels = self._labels_of(sources, batch.first, batch.last)
                if batch.chance is not None and batch.audit is not None:
                    labels[(batch.chance < 1) & ~batch.audit] = None
                rows = zip(labels, sources, batch.item.tolist(), strict=True)
                due += [None if label is None else Labelling(label, source, item) for label, source, item in rows]
        return outputs

    def _steps(self) -> Iterator[Entry]:
        """Pieces that end about one item each, so that labels can come between them."""
        station = self.pipeline.layout.stations[MAIN]
        step = station.stride if station.segmenting.kind == "frame" else _MOST_FRAMES_A_STEP
        for block, texts in self._recorded:
            rows, cuts = len(block.x), np.arange(0, len(block.x), step)
            for column in texts.values():
                cuts = np.union1d(cuts, runs(column, rows))
            for start, stop in pairwise(np.union1d(cuts, [rows]).tolist()):
                yield block.reframed(block.x[start:stop], (block.seq or 0) + start, slice(start, stop))
        yield Stop()
