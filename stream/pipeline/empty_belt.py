"""How a source reads the empty belt between its items. If that moves with them, it is the sensor that has moved."""

import numpy as np
from msgspec import Struct

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import bare_kernel
from beltwise.detectors.rows import sealed
from beltwise.stream.log import Block

_FRAMES_PER_READING = 64
"""Their mean has an eighth of the noise of one frame."""
_FRAMES, _FINITE, _TOTAL = range(3)
"""The rows of the sums: the frames, the finite values among them, and the total of those."""


@bare_kernel
def _gather(frames: Floats, gaps: Ints, start: int, sums: Floats) -> int:
    """Add the frames from `start` on that lie in the (start, stop) `gaps`, until there are enough for a reading.

    Returns the frame after those, or -1.
    """
    for gap in range(0, len(gaps), 2):
        for frame in range(max(gaps[gap], start), gaps[gap + 1]):
            for j in range(sums.shape[1]):
                sums[_FRAMES, j] += 1
                if np.isfinite(frames[frame, j]):
                    sums[_FINITE, j] += 1
                    sums[_TOTAL, j] += frames[frame, j]
            if sums[_FRAMES, 0] == _FRAMES_PER_READING:
                return frame + 1
    return -1


class EmptyBelt(Struct):
    sums: Floats
    latest: Floats | None = None
    ahead: list[tuple[int, Floats]] = []
    """The newest block's readings, each with the number of its last frame. Earlier items must not see them."""

    @classmethod
    def of(cls, features: int) -> "EmptyBelt":
        return cls(np.zeros((_TOTAL + 1, features)))

    def add(self, block: Block, gaps: list[int], stride: int) -> None:
        if self.ahead:
            self.latest, self.ahead = self.ahead[-1][1], []
        edges, start = np.array(gaps), 0
        while (start := _gather(sealed(block.x), edges, start, self.sums)) >= 0:
            reading = self.sums[_TOTAL] / np.where(self.sums[_FINITE], self.sums[_FINITE], np.nan)
            self.ahead.append(((block.seq or 0) + (start - 1) * stride, reading))
            self.sums[:] = 0

    def before(self, frame: int) -> Floats | None:
        while self.ahead and self.ahead[0][0] < frame:
            self.latest = self.ahead.pop(0)[1]
        return self.latest
