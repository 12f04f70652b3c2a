"""A model's front end, for rows that come without a pipeline."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Floats, Values
from beltwise.detectors.errors import InputError
from beltwise.detectors.parts.channels import Channels

_REMEDY = (
    "push the frames in order to `beltwise.Pipeline(model)`, or use `beltwise score`. "
    "For features that are ready, use `model.without_front_end()`"
)
_NEVER_SILENT = -1


class RowFrontEnd:
    """It makes the `features` from each row alone, and refuses where a line would look at earlier frames too."""

    def __init__(self, settings: Mapping[str, Any], inputs: Sequence[str], features: Sequence[str]) -> None:
        for step in ("baseline", "window"):
            if settings.get(step):
                raise InputError(f"the model's front end has a {step}, which depends on earlier frames; {_REMEDY}")
        self._channels = Channels(settings, inputs)
        self._kept = [self._channels.outputs.index(name) for name in features]

    def apply(self, readings: Values) -> Floats:
        x = np.array(readings, np.float64, order="C")
        for channel, health in self._channels.check_and_correct(x, self._channels.start(), _NEVER_SILENT):
            if health == "stuck":
                raise InputError(f"{channel!r} repeats so often that the model's front end finds it stuck; {_REMEDY}")
        return self._channels.with_derived(x)[:, self._kept]
