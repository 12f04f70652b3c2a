"""A model's front end, for rows that come without a pipeline."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Values
from beltwise.detectors.errors import InputError
from beltwise.detectors.parts.channels import Channels
from beltwise.detectors.rows import Categories, as_numbers, named_columns

_REMEDY = (
    "push the frames in order to `beltwise.Pipeline(model)`, or use `beltwise score`. "
    "For features that are ready, use `model.without_front_end()`"
)
_NEVER_SILENT = -1


class RowFrontEnd:
    """It makes the `features` from each row alone, and refuses where a line would look at earlier frames too."""

    def __init__(self, settings: Mapping[str, Any], inputs: Sequence[str], features: Sequence[str]) -> None:
        self._channels, self._features = Channels(settings, inputs), features
        self._sequential_step = next((step for step in ("window", "baseline") if settings.get(step)), None)

    def frames_of(self, X: Any, categories: Categories) -> Values:
        step, features = self._sequential_step, self._features
        if step == "window" and set(features) <= set(named_columns(X, features) or ()):
            return as_numbers(X, features, categories)  # names such as mean(weight) cannot be raw channels
        if step:
            raise InputError(f"the model's front end has a {step}, which depends on earlier frames; {_REMEDY}")
        x = np.array(as_numbers(X, self._channels.inputs, categories), np.float64, order="C")
        for channel, health in self._channels.check_and_correct(x, self._channels.start(), _NEVER_SILENT):
            if health == "stuck":
                raise InputError(f"{channel!r} repeats so often that the model's front end finds it stuck; {_REMEDY}")
        return self._channels.with_derived(x)[:, [self._channels.outputs.index(name) for name in features]]
