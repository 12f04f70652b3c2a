"""A recording's true items, each with the decision that it got. A segmenter can miss, merge and split them."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from beltwise.detectors.arrays import Ints, Values
from beltwise.stream.evaluation.items import Decided, Fate, widened
from beltwise.stream.evaluation.playback import Labelled, Playback
from beltwise.stream.events import Match, Span, Tally
from beltwise.stream.log import Block, Entry
from beltwise.stream.outputs import Output
from beltwise.stream.tables import Table


class TrueItemPlayback(Playback):
    """Where the segmenter has to find the items, it gives a row for each true item and for each spare decision.

    They are matched as in scoring by event. Elsewhere it gives the decisions, as any `Playback` does.
    """

    _tally: Tally | None = None

    def play(self, table: Table) -> Iterator[Labelled]:
        if not (segmented := self.segmented_contexts):
            yield from super().play(table)
            return
        self._tally = tally = Tally(self.pipeline.layout.plans)
        waiting = _Waiting(self.classes)
        for piece in super().play(table):
            waiting.add(piece, self.classes)
            yield self._settled(tally.settled(), waiting, segmented)
        yield self._settled(tally.settled(is_over=True), waiting, segmented)

    def _settled(
        self, stretches: Iterator[tuple[str, str, list[Span], list[Span]]], waiting: "_Waiting", segmented: set[str]
    ) -> Labelled:
        pieces, done = [waiting.take([])], []
        for context, source, truths, decisions in stretches:
            done += (serials := [decision.serial for decision in decisions])
            own = waiting.take(serials)
            pieces += self._by_true_item(context, source, truths, decisions, own) if context in segmented else [own]
        waiting.remove(done)
        return Labelled.joined(pieces)

    def _by_true_item(
        self, context: str, source: str, truths: list[Span], decisions: list[Span], rows: Labelled
    ) -> list[Labelled]:
        match, labels = Match.of(truths, decisions), np.array([truth.name for truth in truths], object)
        is_covered, spare = match.cover >= 0, np.flatnonzero(match.is_spare)
        fate = np.where(match.owned[is_covered] > 0, Fate.FOUND, Fate.MERGED)
        missed = [truth for truth, covered in zip(truths, is_covered.tolist(), strict=True) if not covered]
        return [
            _relabelled(rows, match.cover[is_covered], labels[is_covered], fate),
            _relabelled(rows, spare, np.full(len(spare), None), np.full(len(spare), Fate.SPARE)),
            Labelled(self._passed_unseen(context, source, missed), labels[~is_covered]),
        ]

    def _passed_unseen(self, context: str, source: str, missed: list[Span]) -> Decided:
        rule, size = self.pipeline.layout.plans[context].rule, len(missed)
        return Decided(
            source=np.full(size, source, object),
            item=np.full(size, -1),
            first=np.array([span.first for span in missed], np.int64),
            last=np.array([span.last for span in missed], np.int64),
            action=np.full(size, rule.actions[rule.routine], object),
            flags=np.zeros(size, np.uint8),
            scores=np.zeros((size, len(self.classes))),
            context=np.full(size, context, object),
            fate=np.full(size, Fate.MISSED, np.uint8),
        )

    def _blocks(
        self, table: Table, numbered: bool, also: Sequence[str] = ()
    ) -> Iterator[tuple[Block, dict[str, Values]]]:
        label, ids = table.require(self._columns.label), self._columns.item or table.find("item")
        for block, texts in super()._blocks(table, numbered, also):
            if self._tally is None:
                yield block, texts
                continue
            for piece, rows in self._tally.admit(block, texts[label], texts[ids] if ids else None):
                yield piece, {name: column[rows] for name, column in texts.items()}

    def _outputs(self, entries: list[Entry]) -> list[Output]:
        outputs = super()._outputs(entries)
        if self._tally:
            self._tally.add(outputs)
        return outputs


class _Waiting:
    """The decisions that are yet to be matched, by their serials in a `Tally`."""

    def __init__(self, classes: list[str]) -> None:
        self._rows, self._classes = Labelled(Decided.of([], classes), np.empty(0, object)), classes
        self._serials, self._next = np.empty(0, np.int64), count()

    def add(self, piece: Labelled, classes: list[str]) -> None:
        decided, labels = self._rows
        decided = decided._replace(scores=widened(decided.scores, self._classes, classes))
        self._rows, self._classes = Labelled.joined([Labelled(decided, labels), piece]), classes
        self._serials = np.append(self._serials, np.fromiter(self._next, np.int64, len(piece.labels)))

    def take(self, serials: list[int]) -> Labelled:
        return self._rows.take(self._serials.searchsorted(serials))

    def remove(self, serials: list[int]) -> None:
        kept = np.flatnonzero(~np.isin(self._serials, serials))
        self._rows, self._serials = self._rows.take(kept), self._serials[kept]


def _relabelled(rows: Labelled, chosen: Ints, labels: Values, fate: Values) -> Labelled:
    return Labelled(rows.take(chosen).decided._replace(fate=fate.astype(np.uint8)), labels)
