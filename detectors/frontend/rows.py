"""A model's front end, for rows that come without a pipeline."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Values
from beltwise.detectors.block import Block
from beltwise.detectors.errors import InputError
from beltwise.detectors.frontend.preprocessor import Preprocessor
from beltwise.detectors.frontend.settings import FrontEnd
from beltwise.detectors.rows import Categories, as_numbers, named_columns

_REMEDY = (
    "push the frames in order to `beltwise.Pipeline(model)`, or use `beltwise score`. "
    "For features that are ready, use `model.without_front_end()`"
)


class RowFrontEnd:
    """It makes the `features` from each row alone, and refuses where a line would look at earlier frames too."""

    def __init__(self, settings: FrontEnd, inputs: Sequence[str], features: Sequence[str]) -> None:
        self._front = Preprocessor(settings, inputs)
        self._features = features
        self._keys_with_state = [key for key, step in settings.steps.items() if step.state_name]

    def frames_of(self, X: Any, categories: Categories) -> Values:
        front, features = self._front, self._features
        if self._keys_with_state:
            renames_all = set(front.outputs).isdisjoint(front.inputs)  # so mean(weight) cannot be a raw channel
            if renames_all and set(features) <= set(named_columns(X, features) or ()):
                return as_numbers(X, features, categories)
            key = self._keys_with_state[-1]
            raise InputError(f"the model's front end has a {key}, which depends on earlier frames; {_REMEDY}")
        x = np.asarray(as_numbers(X, front.inputs, categories), np.float64)
        made, changes = front.apply(Block(x, seq=0), front.start())
        for channel, health in changes:
            if health == "stuck":
                raise InputError(f"{channel!r} repeats so often that the model's front end finds it stuck; {_REMEDY}")
        return made.x[:, [front.outputs.index(name) for name in features]]
