"""A trial run before the sockets are bound."""

import numpy as np

from beltwise.detectors.rows import sealed
from beltwise.stream.core.pipeline import Pipeline
from beltwise.stream.log import Block, Labelling, Stop

_FRAMES_TO_WARM = 600


def warm_up(pipeline: Pipeline) -> None:
    """Load or compile every kernel before the first frame has to wait for it."""
    scratch = Pipeline.of(pipeline.models, pipeline.settings)
    frames = np.random.default_rng(0).normal(size=(_FRAMES_TO_WARM, len(scratch.channels)))
    frames[1, 0], frames[::2, -1] = np.nan, 1e6  # a gap, and presence for a gate
    for context, station in scratch.layout.stations.items():
        labels = [
            Labelling(name, context, item) for item in range(40) for name in station.rule.classes[: 1 + (item == 0)]
        ]
        blocks = [
            Block(x, context, context=context, key=[0, 0, *range(len(x) - 2)], end=True)
            for x in (frames, sealed(frames))
        ]
        scratch.state.products[station.product].watcher.has_moved = True  # as after a change of lamp
        scratch.process([blocks[0], *labels, blocks[1], Stop()])
