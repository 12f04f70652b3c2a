"""What the steps for spectra share: which channels are the spectrum, and what becomes of its gaps."""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from beltwise.detectors.arrays import Floats
from beltwise.detectors.errors import InputError
from beltwise.detectors.frontend.step import Step, column_of
from beltwise.detectors.kernels.compiling import kernel
from beltwise.detectors.settings import Settings

MOST_MISSING = 0.25
"""An output is missing if more than this share of the channels that it is made from are."""


class Spectrum(Settings):
    channels: Annotated[list[str], Field(min_length=1)] | None = None
    """The spectrum, in order of wavelength: names, or patterns such as `"nir_*"`. By default that of another
    step for spectra, or else all the continuous features."""


class SpectrumStep(Step):
    """It sees the spectrum with its gaps bridged by straight lines, so that one dead pixel spoils no others."""

    key: ClassVar[str]
    filled_in_by_training = ("channels",)

    def __init__(self, settings: Spectrum, inputs: Sequence[str], least_channels: int) -> None:
        super().__init__(settings, inputs)
        places = {name: at for at, name in enumerate(self.inputs)}
        columns = []
        for name in settings.channels or self.inputs:
            found = [places[name]] if name in places else [at for own, at in places.items() if fnmatchcase(own, name)]
            columns += found or [column_of(name, self.inputs, f"{self.key}.channels")]
        self.columns = np.array(list(dict.fromkeys(columns)))
        if len(self.columns) < least_channels:
            raise InputError(
                f"front_end.{self.key}: it needs a spectrum of {least_channels} channels, "
                f"and has {len(self.columns)}; name more as its channels"
            )

    def read(self, x: Floats) -> tuple[Floats, Floats]:
        """The spectra as they came, and bridged."""
        raw = x.take(self.columns, axis=1)
        return raw, _bridged(raw)

    def write(self, x: Floats, raw: Floats, made: Floats) -> Floats:
        """Each channel in its own place. One that came missing or infinite stays so."""
        x[:, self.columns] = np.where(np.isfinite(raw), made, raw)
        return x


@kernel
def _bridged(spectra: Floats) -> Floats:
    """Level beyond the first and the last reading."""
    bridged = spectra.copy()
    for row in range(len(bridged)):
        own, last = bridged[row], -1
        for j in range(len(own)):
            if math.isfinite(own[j]):
                for gap in range(last + 1, j):
                    own[gap] = own[j] if last < 0 else own[last] + (own[j] - own[last]) * (gap - last) / (j - last)
                last = j
        for gap in range(last + 1, len(own)):
            own[gap] = own[last] if last >= 0 else np.nan
    return bridged
