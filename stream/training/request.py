"""What is asked of training, apart from the data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from beltwise.configs.line import LineSettings
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.feed import Feed
from beltwise.detectors.model import Model
from beltwise.detectors.segmenters.kinds import suited_to_ids
from beltwise.detectors.training.fitting import Progress
from beltwise.detectors.training.settings import Training
from beltwise.stream.datasets.extractor import Extractor
from beltwise.stream.datasets.outside_labels import Order, Ranges


@dataclass(frozen=True)
class TrainingRequest:
    """`fit`, `fit_files` and `certify` each make one of their arguments, and everything after them reads it."""

    extractor: Extractor
    features: Sequence[str]
    """The channels that the model is to use. Once the front end is settled, they are among its outputs."""
    training: Training = field(default_factory=Training)
    policy: Policy | None = None
    ranges: Ranges | None = None
    order: Order | None = None
    progress: Progress | None = None
    is_for_an_alarm: bool = False
    """Set where the items are ready, so that the feed no longer shows it."""

    @classmethod
    def to_certify(
        cls, model: Model, line: LineSettings, policy: Policy | None, *, has_ids: bool, has_contexts: bool
    ) -> Self:
        """The model's own feed makes the items."""
        feed = model.feed.model_copy(update={"segmenter": suited_to_ids(model.feed.segmenter, has_ids)})
        return cls(Extractor.of(feed, line.contexts, has_contexts), model.features, policy=policy)

    @property
    def feed(self) -> Feed:
        return self.extractor.feed

    @property
    def has_monitor(self) -> bool:
        return bool(self.feed.front_end and self.feed.front_end.monitor)

    @property
    def has_outside_labels(self) -> bool:
        return self.ranges is not None or self.order is not None


def extractor_for(line: LineSettings, *, has_ids: bool, has_contexts: bool) -> Extractor:
    """For a new model. Without a segmenter, the ids make the items if there are any, and otherwise the rows."""
    feed = Feed(front_end=line.front_end, segmenter=line.segmenter or suited_to_ids(None, has_ids))
    return Extractor.of(feed, line.contexts, has_contexts)
