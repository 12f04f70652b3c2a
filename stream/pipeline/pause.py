"""Whether the frames that follow a silence are the rest of the item that was open, or may be another object."""

from msgspec import Struct

from beltwise.detectors.block import Stamp, first_of
from beltwise.detectors.segmenters.open_item import OpenItem
from beltwise.detectors.segmenters.settings import Segmenting
from beltwise.stream.log import Block
from beltwise.stream.pipeline.odometer import position_of
from beltwise.stream.stamps import seconds_of

_STEPS_WITHIN_AN_OBJECT = 2
"""The belt moves one usual step from frame to frame. This leaves room for a coarse encoder."""


class Pause(Struct):
    """A source has fallen silent. Its open item has been decided, and stays open."""

    time: float
    """The sender's latest before the silence, in seconds."""
    is_a_stop: bool = False
    """The line stopped listening, so the source may not have paused at all."""

    def hides_a_border(self, block: Block, item: OpenItem, settings: Segmenting) -> bool | None:
        """Whether another object may have begun in the silence, by the block that ends it. None if nothing tells."""
        waited = seconds_of(first_of(block.time)) - self.time
        if 0 < waited < settings.silence_seconds:
            return False  # only the link has stalled
        if (has_moved := _has_moved_on(item, first_of(block.position))) is not None:
            return has_moved
        if settings.needs_markers:
            return False  # a new object would have had its mark
        # A sensor that was out for a while may now see another object, which only a key would tell.
        return True if waited >= settings.silence_seconds and settings.finds_objects else None


def _has_moved_on(item: OpenItem, position: Stamp) -> bool | None:
    """Whether the belt has carried the item away. None unless the positions show it."""
    last = position_of(item.last_position)
    step = (last - position_of(first_of(item.head.position))) / max(item.length - 1, 1)
    moved = abs(position_of(position) - last)
    return moved > _STEPS_WITHIN_AN_OBJECT * step if step > 0 and moved >= 0 else None
