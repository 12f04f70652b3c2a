"""A recording of raw frames, and what the front end makes of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from beltwise.configs.feed import FrontEnd
from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.errors import InputError, suggestion
from beltwise.stream.feed.front_end import Front
from beltwise.stream.log import Block

_WANDER_FRAMES, _WANDER_SHARE = 20, 0.5


@dataclass(frozen=True)
class Recording:
    frames: Floats
    names: tuple[str, ...]
    bounds: Ints
    """Where one unbroken run of frames ends and the next begins."""
    rows: Ints
    """For each frame, the row of the input that gives it its label."""

    @property
    def parts(self) -> list[slice]:
        return [slice(int(start), int(stop)) for start, stop in pairwise(self.bounds) if stop > start]

    def columns(self, names: Sequence[str], setting: str) -> Floats:
        for name in names:
            if name not in self.names:
                raise InputError(f"{setting}: {name!r} is not a channel; {suggestion(name, self.names)}")
        return self.frames[:, [self.names.index(name) for name in names]]

    def through(self, settings: FrontEnd) -> "Recording":
        front, window = Front(settings, self.names), settings.window
        made = [
            front.apply(Block(self.frames[part], seq=part.start), front.start(), lambda *_: None) for part in self.parts
        ]
        # A window takes the label of its middle sample, which describes it best.
        lead = front.stride - 1 - window.length // 2 if window else 0
        rows = np.concatenate([(block.seq or 0) + lead + front.stride * np.arange(len(block.x)) for block in made])
        if not len(rows):
            raise InputError("front_end.window: no recording is as long as one window; shorten it")
        frames, bounds = np.concatenate([block.x for block in made]), np.cumsum([0, *(len(block.x) for block in made)])
        return replace(self, frames=frames, names=front.outputs, bounds=bounds, rows=self.rows[rows])

    def wandering(self) -> list[str]:
        """The channels whose level varies nearly as much as their readings do. For noise it would be a twentieth."""
        levels, spreads = np.zeros((2, len(self.names)))
        for part in self.parts:
            frames = np.ma.masked_invalid(self.frames[part])
            if blocks := len(frames) // _WANDER_FRAMES:
                means = frames[: blocks * _WANDER_FRAMES].reshape(blocks, _WANDER_FRAMES, -1).mean(axis=1)
                levels += blocks * means.var(axis=0).filled(0)
                spreads += blocks * frames.var(axis=0).filled(0)
        return [name for name, wanders in zip(self.names, levels > _WANDER_SHARE * spreads, strict=True) if wanders]
