"""A recording of raw frames, and what the front end makes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints, Values
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.frontend.preprocessor import Preprocessor
from beltwise.detectors.frontend.settings import Channel, FrontEnd
from beltwise.detectors.names import name_of
from beltwise.detectors.parts.items import runs
from beltwise.detectors.training.data.reading import ranked
from beltwise.stream.datasets.truth import label_offset
from beltwise.stream.log import Block

Corrections = Mapping[str, Mapping[str, Channel]]
"""By context, then by channel."""


@dataclass(frozen=True)
class Recording:
    frames: Floats
    names: tuple[str, ...]
    bounds: Ints
    """Where one source's run of frames ends and the next begins."""
    rows: Ints
    """For each frame, the row of the input that gives it its label."""
    holes: Ints
    """The frames that follow lost ones within a run."""

    @classmethod
    def of(
        cls,
        frames: Floats,
        names: tuple[str, ...],
        groups: Values | None,
        seq: Values | None = None,
        kept: Bools | None = None,
    ) -> Self:
        """Each group is a source, as on the line, so its frames follow one another even if its rows do not.

        Frames are lost wherever `seq` does not count on by one, and where rows are not `kept`.
        """
        group, kept = np.zeros(len(frames), np.int64), np.ones(len(frames), bool) if kept is None else kept
        if groups is not None:
            _, firsts, group = np.unique(ranked(groups, "groups")[1], return_index=True, return_inverse=True)
            group = firsts[group]
        rows = np.argsort(group, kind="stable")
        rows, places = rows[kept[rows]], np.flatnonzero(kept[rows])
        lost = (np.diff(places) != 1) | (False if seq is None else np.diff(_frame_numbers(seq)[rows]) != 1)
        bounds = runs(group[rows], len(rows))
        return cls(frames[rows], names, bounds, rows, np.setdiff1d(np.flatnonzero(lost) + 1, bounds))

    @property
    def parts(self) -> list[slice]:
        return [slice(int(start), int(stop)) for start, stop in pairwise(self.bounds) if stop > start]

    def columns(self, names: Sequence[str], setting: str) -> Floats:
        for name in names:
            if name not in self.names:
                raise InputError(f"{setting}: {name!r} is not a channel; {suggestion(name, self.names)}")
        return self.frames[:, [self.names.index(name) for name in names]]

    def through(self, settings: FrontEnd, context: Values | None, corrections: Corrections) -> "Recording":
        """`context` has one value for each row of the input."""
        main = Preprocessor(settings, self.names)
        fronts = {name: Preprocessor(settings.with_channels(own), self.names) for name, own in corrections.items()}
        contexts, which = (
            ([], np.full(len(self.rows), -1)) if context is None else ranked(context[self.rows], "context")
        )
        for name in map(name_of, contexts):
            if name not in fronts:
                raise InputError(f"{name!r} is not a context; {suggestion(name, fronts)}")
        blocks, bounds, holes, lost = [], [0], [], set(self.holes.tolist())
        for part in self.parts:
            front, state, made = main, main.start(), 0
            named = np.flatnonzero(np.diff(which[part], prepend=-2)) + part.start
            edges = np.union1d(named, self.holes[(self.holes > part.start) & (self.holes < part.stop)])
            for start, stop in pairwise([*edges.tolist(), part.stop]):
                if start in lost:
                    front.interrupt(state)
                    holes.append(bounds[-1] + made)
                if which[start] >= 0 and front is not fronts[name_of(contexts[which[start]])]:
                    front = fronts[name_of(contexts[which[start]])]
                    front.interrupt(state)
                blocks.append(front.apply(Block(self.frames[start:stop], seq=start), state)[0])
                made += len(blocks[-1].x)
            bounds.append(bounds[-1] + made)
        if not bounds[-1]:
            raise InputError("front_end.window: no recording is as long as one window; shorten it")
        lead = label_offset(settings.window)
        rows = np.concatenate([(block.seq or 0) + lead + main.stride * np.arange(len(block.x)) for block in blocks])
        frames = np.concatenate([block.x for block in blocks])
        inner = np.setdiff1d(np.array(holes, np.int64), bounds)
        return Recording(frames, main.outputs, np.array(bounds), self.rows[rows], inner)


def _frame_numbers(seq: Values) -> Floats:
    try:
        numbers = seq.astype(float)
    except (TypeError, ValueError):
        numbers = np.full(1, np.nan)
    if not (numbers == np.floor(numbers)).all():
        raise InputError("seq holds more than frame numbers; mend or rename it")
    return numbers
