"""Running a labelled recording through the pipeline: frozen, or learning from labels that come late."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise

import numpy as np

from beltwise.configs.feed import Segmenting
from beltwise.configs.schema import Config
from beltwise.detectors.arrays import Ints, Values
from beltwise.detectors.caps import Certificate
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.items import runs
from beltwise.detectors.learning.settings import Learning
from beltwise.detectors.model import Model
from beltwise.stream.core.layout import MAIN, feed_of
from beltwise.stream.core.pipeline import Pipeline
from beltwise.stream.evaluation.items import Decided, Scored, frames_of, places, require_classes
from beltwise.stream.events import EventScore, TrueSpans, decided_spans
from beltwise.stream.log import Block, Entry, Labelling, Stop
from beltwise.stream.outputs import Decisions, Output, Refusal
from beltwise.stream.recordings import SEQ, table_blocks
from beltwise.stream.tables import Table

_MOST_FRAMES_A_STEP = 16


class Run:
    """One pass over a table, which is held in memory.

    Args:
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
        feed, self._name = feed_of(models[MAIN]), table.name
        columns = config.data.model_copy(update={"item": config.data.item or feed.item_column})
        segmenter = config.segmenter or feed.segmenter
        if columns.item and not config.segmenter and segmenter.kind == "frame":
            segmenter = Segmenting(kind="key")
        elif segmenter.kind == "trigger" and not segmenter.channel:  # a table has ids in place of start and end
            segmenter = segmenter.model_copy(update={"kind": "key"})
        line = config.line.model_copy(update={"deadline": None, "segmenter": segmenter})
        layout = Pipeline.of(models, line).layout
        self._is_cut = any(each.segmenting.kind != "frame" or each.front for each in layout.stations.values())
        self._label, self._ids = table.find(columns.label), columns.item or table.find("item")
        also = [name for name in (self._label, self._ids if self._is_cut else None) if name]
        blocks = table_blocks(table, layout.channels, layout.categories, columns, numbered=self._is_cut, also=also)
        self._blocks = list(self._numbered(blocks))
        if not self._blocks:
            raise InputError(f"{table.name}: it has no rows; give some items")
        self._truth = self._labelled_frames()

        if delay is None:
            kept = sum(len(block.x) for block, _ in self._blocks) + 1 if keep_frames else 1
            frozen = Learning(enabled=False, adaptive=False, alarms=False, wait_frames=kept)
            line = line.model_copy(update={"learning": frozen})
        self.pipeline = Pipeline.of(models, line)
        self._outputs = self._frozen() if delay is None else self._learning(delay)
        self.rule = self.pipeline.layout.stations[MAIN].rule
        self.decided = Decided.of([each for each in self._outputs if isinstance(each, Decisions)], self.rule.classes)
        self.labels = self._labels_of(self.decided.source, self.decided.first, self.decided.last)

    def scored(self) -> Scored:
        """A cap on a model that has no certificate is set on these items."""
        decided, classes, model, counts = self.decided, self.rule.classes, self.pipeline.model, self.pipeline.counts
        require_classes(classes)
        truth = places(self.labels, classes)
        if not (known := truth >= 0).any():
            raise InputError(f"{self._name}: no item has a label among {listing(classes)}; check the label column")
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
        certificate = model.certificate or Certificate(truth[known], *(column[known] for column in decided.evidence))
        frames = partial(frames_of, self.pipeline)
        return Scored(
            *(classes, model.shares, decided.evidence, truth, decided.source, decided.item),
            certificate=certificate,
            model=model,
            frames=frames,
            notes=tuple(notes),
        )

    def charge(self, score: EventScore) -> EventScore:
        """Add this run by true item, so that items which it missed, split or made up are charged too."""
        truth = TrueSpans({self.pipeline.layout.stations[MAIN].segmenting.hmm.background})
        for block, texts in self._blocks if self._label else ():
            truth.add(block.source, block.seq or 0, texts[self._label or ""], texts.get(self._ids or ""))
        found = decided_spans(self._outputs)
        for source, spans in truth.spans.items():
            score.add(spans, found.get(source, []), truth.frames[source])
        return score

    def _numbered(self, blocks: Iterator[tuple[Block, dict[str, Values]]]) -> Iterator[tuple[Block, dict[str, Values]]]:
        ends: dict[str, int] = defaultdict(int)
        for block, texts in blocks:
            block.seq = ends[block.source] if block.seq is None else block.seq
            if block.seq < ends[block.source]:
                raise InputError(
                    f"{self._name}, column {SEQ!r}: it falls back to {block.seq}, so labels cannot find their frames; "
                    "name each recording in a column, and give that as --group"
                )
            ends[block.source] = block.seq + len(block.x)
            yield block, texts

    def _labelled_frames(self) -> dict[str, tuple[Values, ...]]:
        """By source: the numbers of the frames that have a label, and those labels."""
        parts = defaultdict(list)
        for block, texts in self._blocks if self._label else ():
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
                raise InputError(f"{self._name}: {output.message}")
        return outputs

    def _frozen(self) -> list[Output]:
        return self._processed([*(block for block, _ in self._blocks), Stop()])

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
        for block, texts in self._blocks:
            rows, cuts = len(block.x), np.arange(0, len(block.x), step)
            for column in texts.values():
                cuts = np.union1d(cuts, runs(column, rows))
            for start, stop in pairwise(np.union1d(cuts, [rows]).tolist()):
                yield block.reframed(block.x[start:stop], (block.seq or 0) + start, slice(start, stop))
        yield Stop()
