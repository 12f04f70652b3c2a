"""A labelled recording, decided by a frozen model and held in memory with its frames, for the console."""

from collections import Counter
from collections.abc import Mapping
from functools import partial

import numpy as np

from beltwise.configs.schema import Config
from beltwise.detectors.decisions.caps import Certificate
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.model import Model
from beltwise.stream.core.pipeline import Pipeline
from beltwise.stream.evaluation.items import Decided, Scored, frames_of, places, require_classes
from beltwise.stream.evaluation.playback import Playback
from beltwise.stream.tables import Table


class Run(Playback):
    """
    Args:
        models: By context.
        keep_frames: Keep every item's frames, for `Scored.frames`.

    Attributes:
        labels: For each decision, the label of the middle one of its labelled frames, or None.
    """

    def __init__(self, models: Mapping[str, Model], config: Config, table: Table, keep_frames: bool = False) -> None:
        super().__init__(models, config)
        self._name, line = table.name, self.pipeline.settings
        if not (rows := sum(map(len, table.chunks()))):
            raise InputError(f"{table.name}: it has no rows; give some items")
        if keep_frames:
            learning = line.learning.model_copy(update={"wait_frames": rows + 1})
            self.pipeline = Pipeline.of(models, line.model_copy(update={"learning": learning}))
        decided, labels = zip(*self.play(table), strict=True)
        self.decided = Decided._make(map(np.concatenate, zip(*decided, strict=True)))
        self.labels = np.concatenate(labels)

    def scored(self) -> Scored:
        """A cap on a model that has no certificate is set on these items."""
        decided, classes, model = self.decided, self.rule.classes, self.pipeline.model
        require_classes(classes)
        truth, evidence = places(self.labels, classes), decided.evidence
        if not (known := truth >= 0).any():
            raise InputError(f"{self._name}: no item has a label among {listing(classes)}; check the label column")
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
            notes=tuple(self.notes(Counter(zip(self.labels[~known], decided.action[~known], strict=True)))),
        )
