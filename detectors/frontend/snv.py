"""The standard normal variate: each spectrum less its own mean, over its own standard deviation."""

import math
from collections.abc import Sequence

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.frontend.spectra import MOST_MISSING, Spectrum, SpectrumStep
from beltwise.detectors.kernels.compiling import kernel


class NormalVariate(Spectrum):
    """The standard normal variate of a spectrum. It takes out the offset and the gain that scatter and distance add."""


@kernel
def _standardise(spectra: Floats) -> None:
    """A flat spectrum has no shape, and becomes missing."""
    for row in range(len(spectra)):
        own = spectra[row]
        summed = squared = 0.0
        for j in range(len(own)):
            summed += own[j] - own[0]
        mean = own[0] + summed / len(own)
        for j in range(len(own)):
            squared += (own[j] - mean) ** 2
        deviation = math.sqrt(squared / (len(own) - 1))
        for j in range(len(own)):
            own[j] = (own[j] - mean) / deviation if deviation > 0 else np.nan


class NormalVariateStep(SpectrumStep):
    key = "snv"

    def __init__(self, settings: NormalVariate, inputs: Sequence[str]) -> None:
        super().__init__(settings, inputs, least_channels=3)

    def apply(self, x: Floats, state: Floats) -> tuple[Floats, Floats]:
        raw, spectra = self.read(x)
        _standardise(spectra)
        spectra[np.isnan(raw).mean(axis=1) > MOST_MISSING] = np.nan  # a wrong mean and gain would spoil the rest
        return self.write(x, raw, spectra), state
