"""A trial run before the sockets are bound."""

import numpy as np

from beltwise.detectors.block import Stamp
from beltwise.detectors.drift.reference import no_correction
from beltwise.detectors.rows import sealed
from beltwise.stream.log import Block, Handling, Labelling, Readings, Stop
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.readings.holding import SECOND

_FRAMES_TO_WARM = 600


def warm_up(pipeline: Pipeline) -> None:
    """Load or compile every kernel before the first frame has to wait for it."""
    scratch = Pipeline.of(pipeline.models, pipeline.settings)
    frames = np.random.default_rng(0).normal(size=(_FRAMES_TO_WARM, len(scratch.channels)))
    frames[1, 0], frames[::2, -1] = np.nan, 1e6  # a gap, and presence for a gate
    if scratch.layout.timing:
        times = np.arange(_FRAMES_TO_WARM) * scratch.layout.timing.period / SECOND
        tag = np.zeros(len(times), np.int64)
        scratch.process([Readings([scratch.channels[0]], tag, times, frames[:, 0].copy()), Stop()])
    for name, sensor in scratch.layout.sensors.items():
        scratch.process([Block(np.ones((2, len(sensor.channels))), name, 0, epoch=0, end=True)])
    for context, plan in scratch.layout.plans.items():
        labels = [Labelling(name, context, item) for item in range(40) for name in plan.rule.classes[: 1 + (item == 0)]]
        keys: list[Stamp] = [0, 0, *range(len(frames) - 2)]
        first, second = (
            Block(x, context, seq, epoch=0, key=keys, end=True, context=context)
            for seq, x in ((0, frames), (len(frames), sealed(frames)))
        )
        scratch.process([first, first, *labels, second, Handling("false", 1, "a trial"), Stop()])
        if reference := scratch.drift_reference(context):
            reference.diagnose(reference.centre.repeat(2, axis=0), no_correction(reference.centre.shape[1]))
    for each in scratch.state.model_states.values():  # labels wait for a block to fill, or for a snapshot
        each.learner.snapshot(scratch.settings.learning)
