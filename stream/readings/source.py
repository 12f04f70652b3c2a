"""What is kept of one source of readings."""

from msgspec import Struct, field

from beltwise.detectors.block import Block
from beltwise.stream.readings.framer import Framer
from beltwise.stream.readings.holding import Frames


class TagSource(Struct):
    name: str
    framer: Framer
    stale: set[str] = field(default_factory=set)
    """The tags that have been reported as stale."""
    next_frame: int | None = None
    next_seq: int = 0
    said: dict[str, list[str | None]] = field(default_factory=dict)
    """By trouble: the tags for which it has been reported, and is now only counted."""

    def block_of(self, frames: Frames) -> Block:
        """Frames that were left out while it was idle show as lost. Those that are made again get new numbers."""
        seq = self.next_seq + (0 if self.next_frame is None else max(frames.first - self.next_frame, 0))
        self.next_frame = frames.first + len(frames.x)
        self.next_seq = seq + len(frames.x)
        return Block(frames.x, self.name, seq)
