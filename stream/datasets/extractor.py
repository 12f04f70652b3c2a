"""From raw frames to the examples that the line would score. Training, certifying and the passes all go this way."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from beltwise.configs.line import Context
from beltwise.detectors.arrays import Floats, Values
from beltwise.detectors.feed import Feed
from beltwise.detectors.frontend.preprocessor import Preprocessor
from beltwise.detectors.frontend.settings import FrontEnd
from beltwise.detectors.model import Model
from beltwise.stream.datasets.labelling import Found, by_labels, judged, kept_rows
from beltwise.stream.datasets.recording import Corrections, Recording
from beltwise.stream.training.front_end import settled


def corrections_in(contexts: Mapping[str, Context], are_named: bool) -> Corrections:
    """Contexts matter to training only if the rows name theirs, and some of them correct a channel."""
    corrections = {name: each.channels for name, each in contexts.items()}
    return corrections if are_named and any(corrections.values()) else {}


class Raw:
    """Frames as they were recorded. `per_row` has the other columns, by their arguments of `fit`."""

    def __init__(
        self,
        frames: Floats,
        names: tuple[str, ...],
        per_row: Mapping[str, Values],
        feed: Feed,
        corrections: Corrections,
    ) -> None:
        self.feed, self._per_row, self._corrections = feed, per_row, corrections
        kept = kept_rows(per_row.get("y"), feed.segmenter)
        self._recording = Recording.of(frames, names, per_row.get("groups"), per_row.get("seq"), kept)

    def settle(self, features: list[str], discrete: Sequence[str]) -> tuple[list[str], list[str]]:
        """Completes the feed's front end from these frames. Gives the model's features, and lines for the report."""
        if not (self.feed.front_end or self._corrections):
            return features, []
        front_end, said = settled(self.feed, features, discrete, self._through)
        self.feed = self.feed.model_copy(update={"front_end": front_end, "inputs": list(self._recording.names)})
        return Preprocessor(front_end, self._recording.names).features_from(features), said

    def fronted(self) -> Recording:
        """What the segmenter sees."""
        if not (self.feed.front_end or self._corrections):
            return self._recording
        return self._through(self.feed.front_end or FrontEnd())

    def items(self) -> tuple[Recording, Found]:
        """That, and the frames of it that the line would judge each labelled item on."""
        recording, segmenting = self.fronted(), self.feed.segmenter
        found = by_labels(recording, segmenting, self._per_row.get("y"), self._per_row.get("items"))
        return recording, judged(found, recording.holes, segmenting)

    def _through(self, front_end: FrontEnd) -> Recording:
        context = self._per_row.get("context") if self._corrections else None
        return self._recording.through(front_end, context, self._corrections)


def remembering(model: Model, feed: Feed, said: Sequence[str]) -> Model:
    """A model of the ready items becomes one of the feed."""
    if len(model.labels) > 1 and (feed.segmenter.watched_channel or feed.segmenter.kind == "hmm"):
        said = [*said, "Costs and caps here leave out items that the segmenter misses. `evaluate` charges those too."]
    dumped = feed.model_dump(mode="json", exclude_unset=True)
    return replace(model, feed=dumped, report=(*said, *model.report)).identified()
