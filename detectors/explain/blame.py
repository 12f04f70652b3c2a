"""The channels that are most to blame for abnormal frames."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints, Values
from beltwise.detectors.frontend.monitor import BLAME_COLUMNS
from beltwise.detectors.frontend.preprocessor import Preprocessor
from beltwise.detectors.frontend.views import MOST_BLAMED
from beltwise.detectors.model import Model

_LEAST_SHARE = 0.5
"""A further feature is named if it lies at least this part as far out as the worst."""


class Culprits(NamedTuple):
    """The arrays are (frames, places), the worst channel first."""

    names: Sequence[str]
    channel: Ints
    """Indices into `names`, and -1 for an empty place."""
    actual: Floats
    expected: Floats

    @property
    def channel_names(self) -> Values:
        """None for an empty place."""
        return np.array([*self.names, None], object)[self.channel]

    def records(self) -> list[list[dict[str, Any]]]:
        rows = zip(self.channel.tolist(), self.actual.tolist(), self.expected.tolist(), strict=True)
        return [
            [
                {"channel": self.names[at], "actual": actual, "expected": expected}
                for at, actual, expected in zip(*row, strict=True)
                if at >= 0
            ]
            for row in rows
        ]


def blamed(model: Model, front: Preprocessor | None, frames: Floats) -> Culprits:
    """Of frames as the segmenter gets them. Without a monitor, it is the features furthest from the commonest class."""
    width = len(model.features)
    if front and (monitor := front.monitor):
        places = frames[:, width : width + len(BLAME_COLUMNS)].reshape(len(frames), MOST_BLAMED, 3)
        return Culprits(monitor.channels, places[..., 0].astype(np.int64), places[..., 1], places[..., 2])
    centre, spread = (each[model.shares.argmax()] for each in model.profile or np.zeros((2, len(model.labels), width)))
    with np.errstate(all="ignore"):
        distance = np.nan_to_num(abs(frames[:, :width] - centre) / np.where(spread > 0, spread, np.nan))
    worst = np.argsort(-distance, axis=1, kind="stable")[:, :MOST_BLAMED]
    distance = np.take_along_axis(distance, worst, axis=1)
    is_named = distance > _LEAST_SHARE * distance[:, :1]
    return Culprits(model.features, np.where(is_named, worst, -1), np.take_along_axis(frames, worst, 1), centre[worst])
