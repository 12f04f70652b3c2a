"""From raw frames to the labelled items that a line would judge, through its own front end and segmenter."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from beltwise.configs.line import Context
from beltwise.detectors.arrays import Bools, Ints
from beltwise.detectors.decisions.policy import GOOD
from beltwise.detectors.errors import InputError
from beltwise.detectors.feed import Feed
from beltwise.detectors.frontend.settings import FrontEnd
from beltwise.detectors.names import name_of
from beltwise.detectors.parts.items import runs, spans
from beltwise.detectors.segmenters.kinds import items_in
from beltwise.detectors.segmenters.settings import TrainingItems
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.detectors.training.data.reading import left_out, ranked, two_labels
from beltwise.detectors.training.hmm import Spans
from beltwise.stream.datasets.outside_labels import Order, aligned
from beltwise.stream.datasets.recording import Corrections, Recording
from beltwise.stream.datasets.truth import NO_CLASS, commonest, true_runs

_IDS_RECUR = "Item ids recur, and each run of one counts as an item; sort the rows if that is wrong."


@dataclass(frozen=True)
class LabelledItems:
    recording: Recording
    """What the segmenter sees. The spans count its frames."""
    labels: list[Any]
    """The classes that have an item. The spans hold indices into these."""
    whole: Spans
    judged: Spans
    """The frames that the line would judge each item on, without the items that it would flag for lost frames."""
    left_out: Counter[str]
    """How many items, by cause."""
    warnings: list[str]

    @property
    def notes(self) -> list[str]:
        """Lines for the report."""
        return [*self.warnings, *left_out(self.left_out)]

    @property
    def frames(self) -> Ints:
        """The judged ones, item after item."""
        return spans(self.judged.start, self.judged.stop - self.judged.start)[0]

    def dataset(self, features: Sequence[str]) -> Dataset:
        """The judged frames, each with the number and the label of its item."""
        if not len(self.whole.start):
            raise InputError("no labelled item was found in the recording; check the labels and the segmenter")
        if not len(self.judged.start):
            raise InputError("every item has lost frames; check the column seq, or rename it")
        start, stop, truth = self.judged
        item = np.repeat(np.arange(len(start)), stop - start)
        dataset = self.recording.dataset.select(features, "front_end.keep")
        if len(item) < len(dataset):
            dataset = dataset.take(self.frames)
        return replace(dataset, y=np.array(self.labels, object)[truth[item]], items=item, context=None, seq=None)


@dataclass(frozen=True)
class Extractor:
    """Training, in memory and out of core, certification and cross-validation all get their items from it."""

    feed: Feed
    corrections: Corrections = field(default_factory=dict)

    @classmethod
    def of(cls, feed: Feed, contexts: Mapping[str, Context], rows_name_contexts: bool) -> Self:
        """Contexts matter only if the rows name theirs, and some of them correct a channel."""
        corrections = {name: context.channels for name, context in contexts.items()}
        return cls(feed, corrections if rows_name_contexts and any(corrections.values()) else {})

    @property
    def front_end(self) -> FrontEnd | None:
        return self.feed.front_end or (FrontEnd() if self.corrections else None)

    @property
    def is_raw(self) -> bool:
        """Whether an item's frames, or where it ends, depend on more than its own rows."""
        return bool(self.front_end or self.feed.segmenter.finds_objects or self.feed.segmenter.leave_out)

    @property
    def is_windowed(self) -> bool:
        return bool(self.front_end and self.front_end.window)

    def takes_as_it_is(self, dataset: Dataset) -> bool:
        """Whether each row is an item just as it stands, so that there is nothing to extract."""
        return self.feed.segmenter.frames_are_items and not self.is_raw and dataset.items is None

    def recording(self, dataset: Dataset) -> Recording:
        """What enters the front end."""
        return Recording.of(dataset, self._kept_rows(dataset))

    def items(self, dataset: Dataset, first_row: int = 0) -> LabelledItems:
        """By the dataset's labels and ids. There may be none. Messages count the rows from `first_row`."""
        segmenter = self.feed.segmenter
        self._require_ids(dataset)
        recording = self._for_the_segmenter(dataset)
        y = recording.dataset.y
        ids = recording.dataset.items
        labels, classes = ([GOOD], np.zeros_like(recording.rows)) if y is None else ranked(y, "y")
        if segmenter.background_label in (names := list(map(name_of, labels))):
            classes = np.where(classes == names.index(segmenter.background_label), NO_CLASS, classes)
        warnings = []
        if segmenter.training_items is TrainingItems.FRAMES:
            found = Spans(np.arange(len(classes)), np.arange(len(classes)) + 1, classes)
        elif segmenter.training_items is TrainingItems.SEGMENTER:
            found = self._segmented(recording, classes)
        elif ids is None:
            found = _by_ids(recording, classes, classes, first_row)
        else:
            ids = ranked(ids, "items")[1]
            found = _by_ids(recording, np.where(ids >= 0, 0, NO_CLASS) if y is None else classes, ids, first_row)
            if np.count_nonzero(np.bincount(ids[found.start])) < len(found.start) / 2:
                warnings.append(_IDS_RECUR)
        return self._labelled(recording, found, labels, warnings)

    def items_in_order(self, dataset: Dataset, features: Sequence[str], order: Order) -> LabelledItems:
        """For an HMM, from just the order of their classes."""
        if not (hmm := self.feed.segmenter.hmm_settings):
            raise InputError('order needs a segmenter of kind "hmm"; set that, or give labels or ranges')
        recording = self._for_the_segmenter(dataset)
        return self._labelled(recording, *aligned(recording, features, order, hmm.min_frames or hmm.states), [])

    def _require_ids(self, dataset: Dataset) -> None:
        segmenter = self.feed.segmenter
        if segmenter.training_items is TrainingItems.IDS and dataset.items is None:
            raise InputError(f"segmenter: the kind {segmenter.kind!r} needs to know the items; name their column")
        if segmenter.training_items is TrainingItems.LABELS and dataset.items is None and dataset.y is None:
            raise InputError("segmenter: an HMM must be shown where the items are; give labels, ranges or their order")

    def _kept_rows(self, dataset: Dataset) -> Bools | None:
        """Those whose label is not to be left out. None for all."""
        if dataset.y is None or not (unwanted := self.feed.segmenter.leave_out):
            return None
        labels, classes = ranked(dataset.y, "y")
        kept = ~np.isin(classes, [k for k, label in enumerate(labels) if name_of(label) in unwanted])
        if not kept.any():
            raise InputError("segmenter.leave_out: that leaves no frame; name fewer labels")
        return kept

    def _for_the_segmenter(self, dataset: Dataset) -> Recording:
        recording = self.recording(dataset)
        return recording.through(self.front_end, self.corrections) if self.front_end else recording

    def _segmented(self, recording: Recording, classes: Ints) -> Spans:
        dataset = recording.dataset
        if channel := self.feed.segmenter.watched_channel:
            dataset = dataset.select([channel], "segmenter.channel")
        start, stop = items_in(dataset.frames, recording.sources, self.feed.segmenter)
        item = np.repeat(np.arange(len(start)), stop - start)
        return Spans(start, stop, commonest(classes[spans(start, stop - start)[0]], item, len(start)))

    def _labelled(self, recording: Recording, found: Spans, labels: list[Any], warnings: list[str]) -> LabelledItems:
        segmenter = self.feed.segmenter
        start, stop, truth = (column[found.truth >= 0] for column in found)
        is_present = np.bincount(truth, minlength=len(labels)) > 0
        labels = [labels[k] for k in np.flatnonzero(is_present)]
        whole = Spans(start, stop, (np.cumsum(is_present) - 1)[truth])

        is_early = stop - start >= (segmenter.early_frames or np.inf)
        stop = np.where(is_early, start + (segmenter.early_frames or 0), stop)
        margin = int(segmenter.needs_borders)  # frames lost just before or after such an item may have been its own
        gaps_before = recording.gaps.searchsorted(start + 1 - margin)
        is_intact = recording.gaps.searchsorted(stop + margin * ~is_early) == gaps_before
        judged = Spans(start[is_intact], stop[is_intact], whole.truth[is_intact])

        is_background = segmenter.training_items is TrainingItems.LABELS  # there, no label means no item
        unlabelled = 0 if is_background else len(found.start) - len(start)
        counts = Counter({"no label": unlabelled, "lost frames": len(start) - len(judged.start)})
        return LabelledItems(recording, labels, whole, judged, counts, warnings)


def _by_ids(recording: Recording, classes: Ints, ids: Ints, first_row: int) -> Spans:
    """The true items. Training refuses labels that disagree with the ids."""
    start, stop, truth = true_runs(classes, ids, recording.bounds)
    is_item = ids[start] >= 0
    rows = first_row + recording.rows[start]
    if len(strays := rows[~is_item & (truth >= 0)]):
        raise InputError(f"row {strays[0] + 1} has a label but no item; mend it")
    is_border = np.zeros(len(ids) + 1, bool)
    is_border[runs(ids, len(ids))] = is_border[recording.bounds] = True
    if len(clashes := rows[~is_border[start]]):
        raise two_labels(clashes[0])
    return Spans(start[is_item], stop[is_item], truth[is_item])
