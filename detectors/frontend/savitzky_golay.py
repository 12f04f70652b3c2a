"""Savitzky-Golay smoothing and derivatives, along the channels of a spectrum."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from numpy.polynomial import legendre
from pydantic import Field, model_validator

from beltwise.detectors.arrays import Floats
from beltwise.detectors.frontend.spectra import MOST_MISSING, Spectrum, SpectrumStep
from beltwise.detectors.kernels.compiling import kernel


class SavitzkyGolay(Spectrum):
    """Each channel of a spectrum becomes the value, or a derivative, of a polynomial that is fitted around it."""

    length: Annotated[int, Field(ge=3, le=1001)] = 11
    """The channels that it is fitted to. An odd number."""
    order: Annotated[int, Field(ge=0, le=10)] = 2
    """Of the polynomial."""
    derivative: Annotated[int, Field(ge=0)] = 1
    """0 only smooths, 1 takes out an offset, and 2 a slope too. It is per channel, not per unit of wavelength."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.length % 2 == 0:
            raise ValueError(f"length is even, so it has no middle; take {self.length + 1}")
        if self.order >= self.length:
            raise ValueError(
                "the polynomial has more terms than there are channels to fit; lower order or raise length"
            )
        if self.derivative > self.order:
            raise ValueError("that derivative of the polynomial is zero; raise order")
        return self


@kernel
def _filter(raw: Floats, spectra: Floats, weights: Floats) -> Floats:
    """Row p of `weights` gives the channel at place p of a window. A window stops at the ends of the spectrum."""
    filtered, length = np.empty(spectra.shape), len(weights)
    for row in range(len(spectra)):
        for j in range(spectra.shape[1]):
            start = min(max(j - length // 2, 0), spectra.shape[1] - length)
            window, given, own = spectra[row, start:], raw[row, start:], weights[j - start]
            summed, gaps = 0.0, 0
            for at in range(length):
                summed += own[at] * window[at]
                gaps += given[at] != window[at]
            filtered[row, j] = summed if gaps <= MOST_MISSING * length else np.nan
    return filtered


class SavitzkyGolayStep(SpectrumStep):
    key = "savitzky_golay"

    def __init__(self, settings: SavitzkyGolay, inputs: Sequence[str]) -> None:
        super().__init__(settings, inputs, least_channels=settings.length)
        places = np.linspace(-1, 1, settings.length)  # on which Legendre's polynomials are well conditioned
        fitted = np.linalg.pinv(legendre.legvander(places, settings.order))
        derived = legendre.legder(fitted, settings.derivative, scl=places[1] - places[0])
        self._weights = np.ascontiguousarray(legendre.legval(places, derived).T, np.float64)

    def apply(self, x: Floats, state: Floats) -> tuple[Floats, Floats]:
        raw, spectra = self.read(x)
        return self.write(x, raw, _filter(raw, spectra, self._weights)), state
