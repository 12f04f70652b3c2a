"""Binning: neighbouring channels of a spectrum become their mean."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from beltwise.detectors.arrays import Floats
from beltwise.detectors.errors import InputError
from beltwise.detectors.frontend.spectra import MOST_MISSING, Spectrum, SpectrumStep
from beltwise.detectors.kernels.compiling import kernel


class Binning(Spectrum):
    """Neighbouring channels of a spectrum are replaced by their mean, which is named `FIRST..LAST`."""

    size: Annotated[int, Field(ge=2)]
    """Channels in a bin. The last bin has those that are left."""


@kernel
def _bin(raw: Floats, spectra: Floats, size: int) -> Floats:
    """An infinite value stays visible."""
    bins = np.empty((len(spectra), -(-spectra.shape[1] // size)))
    for row in range(len(bins)):
        for at in range(bins.shape[1]):
            start, stop = at * size, min((at + 1) * size, spectra.shape[1])
            summed, gaps, is_infinite = 0.0, 0, False
            for j in range(start, stop):
                summed += spectra[row, j]
                gaps += math.isnan(raw[row, j])
                is_infinite |= math.isinf(raw[row, j])
            mean = summed / (stop - start) if gaps <= MOST_MISSING * (stop - start) else np.nan
            bins[row, at] = np.inf if is_infinite else mean
    return bins


class BinningStep(SpectrumStep):
    """The other channels come first, and then the bins."""

    key = "binning"

    def __init__(self, settings: Binning, inputs: Sequence[str]) -> None:
        super().__init__(settings, inputs, least_channels=settings.size)
        names = [self.inputs[at] for at in self.columns]
        parts = [names[start : start + settings.size] for start in range(0, len(names), settings.size)]
        self._bins = [f"{part[0]}..{part[-1]}" for part in parts]
        self._others = np.setdiff1d(np.arange(len(self.inputs)), self.columns)
        self.outputs = (*(self.inputs[at] for at in self._others), *self._bins)
        if len(set(self.outputs)) < len(self.outputs):
            raise InputError("front_end.binning: a channel has the name of a bin already; rename it")

    def apply(self, x: Floats, state: Floats) -> tuple[Floats, Floats]:
        return np.hstack([x.take(self._others, axis=1), _bin(*self.read(x), self.settings.size)]), state

    def features_from(self, features: Sequence[str]) -> list[str]:
        others = {self.inputs[at] for at in self._others}
        return [*(name for name in features if name in others), *self._bins]
