"""Corrections: a channel's readings become true values, by measured references."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import model_validator

from beltwise.detectors.arrays import Floats
from beltwise.detectors.frontend.step import Step, column_of
from beltwise.detectors.kernels.compiling import kernel
from beltwise.detectors.settings import Settings


class ChannelReferences(Settings):
    references: list[tuple[float, float]] = []
    """Pairs of [reading, true value]. One corrects the offset, two the gain too, and more the non-linearity."""

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        if any(low[0] == high[0] for low, high in pairwise(sorted(self.references))):
            raise ValueError("two references have the same reading; keep one, or their mean")
        return self


@kernel
def _correct(x: Floats, channel: int, readings: Floats, truths: Floats) -> None:
    """Straight between the references, whose `readings` rise, and on along the outer lines."""
    for frame in range(len(x)):
        piece = 0
        while piece + 2 < len(readings) and x[frame, channel] > readings[piece + 1]:
            piece += 1
        slope = 1.0
        if len(readings) > 1:
            slope = (truths[piece + 1] - truths[piece]) / (readings[piece + 1] - readings[piece])
        x[frame, channel] = truths[piece] + (x[frame, channel] - readings[piece]) * slope


class CorrectionStep(Step):
    may_differ_on_line = True

    def __init__(self, settings: Mapping[str, ChannelReferences], inputs: Sequence[str]) -> None:
        super().__init__(settings, inputs)
        self._corrections = []
        for name, channel in settings.items():
            if channel.references:
                readings, truths = np.array(sorted(channel.references), float).T.copy()
                self._corrections.append((column_of(name, inputs, "channels"), readings, truths))

    def apply(self, x: Floats, state: Floats) -> tuple[Floats, Floats]:
        for column, readings, truths in self._corrections:
            _correct(x, column, readings, truths)
        return x, state
