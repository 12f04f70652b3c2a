"""Whether an open item goes on in another context. The first frame there is tried, and nothing is taken yet."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np

from beltwise.detectors.flags import Flag
from beltwise.detectors.segmenters.interface import Setup
from beltwise.detectors.segmenters.settings import Segmenting
from beltwise.stream.log import Block
from beltwise.stream.pipeline.layout import ContextPlan
from beltwise.stream.pipeline.source import SourceState


def hands_over(
    source: SourceState,
    block: Block,
    before: ContextPlan,
    after: ContextPlan,
    setup_for: Callable[[ContextPlan], Setup[Segmenting]],
) -> bool:
    """Where the two find items by other means, both must see it go on. It is flagged if part of it cannot be judged."""
    segmenter = source.segmenter
    if not (segmenter.item and len(block.x) and before.segmenting.has_objects):
        return False
    if not before.finds_like(after):
        frame = first_frame(source, block, before, before)
        is_unread = len(before.essential_columns) and np.isnan(frame.x[0, before.essential_columns]).all()
        if is_unread or not segmenter.goes_on_in(frame, setup_for(before)):
            return False
    frame = first_frame(source, block, before, after)
    heir = segmenter.replaced_by(after.segmenting.start())
    goes_on = after.segmenting.has_objects and heir.goes_on_in(frame, setup_for(after))
    if goes_on and not before.frames_like(after):
        segmenter.item.forget_frames(frame.x.shape[1])
    elif not goes_on and not before.finds_like(after):
        segmenter.item.flags |= Flag.GAP.value
    return goes_on


def first_frame(source: SourceState, block: Block, own: ContextPlan, reader: ContextPlan) -> Block:
    """As the `reader` would have it, or blank if it completes no window. The source is under `own`."""
    front = deepcopy(source.front) if own.cuts_like(reader) else reader.front.start() if reader.front else None
    raw = block.reframed(block.x[:1], block.seq or 0, 0)
    frame, _ = reader.features_of(raw, front)
    return frame if len(frame.x) else raw.reframed(np.full((1, frame.x.shape[1]), np.nan), block.seq or 0)
