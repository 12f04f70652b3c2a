"""Which channels rest in the training frames. If they come as tags, they may be reported only when they change."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from beltwise.detectors.model import Model
from beltwise.detectors.tags import Tags
from beltwise.detectors.training.data.dataset import Dataset

_APART, _LOOKS = 10, 6
"""A channel rests if it has one value in so many frames, this far apart: for half the time that a tag is held."""


def resting_channels(dataset: Dataset) -> set[str]:
    frames = dataset.frames[::_APART]
    if len(frames) < _LOOKS:
        return set()
    rests = sliding_window_view(frames[1:] == frames[:-1], _LOOKS - 1, axis=0).all(axis=2).any(axis=0)
    return {dataset.names[at] for at in np.flatnonzero(rests)}


def holding(model: Model, resting: set[str]) -> Model:
    """On its line those channels, such as setpoints, never go stale. Nor do states with names."""
    held = {name: 0.0 for name in model.inputs if name in resting or name in model.categories}
    return replace(model, feed=model.feed.model_copy(update={"tags": Tags(stale_by_tag=held)})) if held else model
