"""Frames in the order in which a line would get them, and what the front end makes of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints, Values
from beltwise.detectors.block import Block
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.frontend.preprocessor import Preprocessor
from beltwise.detectors.frontend.settings import Channel, FrontEnd
from beltwise.detectors.names import name_of
from beltwise.detectors.parts.items import runs
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.detectors.training.data.reading import ranked

Corrections = Mapping[str, Mapping[str, Channel]]
"""By context, then by channel."""


@dataclass(frozen=True)
class Recording:
    dataset: Dataset
    bounds: Ints
    """Where one source's frames end and the next one's begin."""
    rows: Ints
    """For each frame, the row of the input that gives it its label."""
    gaps: Ints
    """The frames that follow lost ones of the same source."""

    @classmethod
    def of(cls, dataset: Dataset, kept: Bools | None = None) -> Self:
        """Each group is a source, as on the line, so its frames follow one another even if its rows do not.

        Frames are lost wherever `seq` does not count on by one, and where rows are not `kept`.
        """
        rows = np.arange(len(dataset))
        source = np.zeros_like(rows)
        if dataset.groups is not None:  # sources come in the order of their first rows
            _, firsts, group = np.unique(ranked(dataset.groups, "groups")[1], return_index=True, return_inverse=True)
            source = firsts[group]
            rows = np.argsort(source, kind="stable")
        is_lost = np.zeros(len(rows) - 1, bool)
        if kept is not None:
            is_lost = np.diff(np.flatnonzero(kept[rows])) != 1
            rows = rows[kept[rows]]
        if dataset.seq is not None:
            is_lost |= np.diff(_frame_numbers(dataset.seq)[rows]) != 1
        bounds = runs(source[rows], len(rows))
        gaps = np.setdiff1d(np.flatnonzero(is_lost) + 1, bounds)
        return cls(dataset if dataset.groups is None and kept is None else dataset.take(rows), bounds, rows, gaps)

    @property
    def sources(self) -> list[slice]:
        """The frames of each."""
        return [slice(int(start), int(stop)) for start, stop in pairwise(self.bounds) if stop > start]

    def through(self, settings: FrontEnd, corrections: Corrections) -> "Recording":
        """What leaves this front end."""
        dataset = self.dataset
        main = Preprocessor(settings, dataset.names)
        contexts, context_at = self._contexts(corrections)
        fronts = {name: Preprocessor(settings.with_channels(own), dataset.names) for name, own in corrections.items()}
        after_a_gap = set(self.gaps.tolist())
        blocks = []
        bounds = [0]
        gaps = []
        made = 0
        for source in self.sources:
            front = main
            state = main.start()
            changes = np.flatnonzero(np.diff(context_at[source], prepend=-2)) + source.start
            edges = np.union1d(changes, self.gaps[(self.gaps > source.start) & (self.gaps < source.stop)])
            for start, stop in pairwise([*edges.tolist(), source.stop]):
                if start in after_a_gap:
                    front.interrupt(state)
                    gaps.append(made)
                if context_at[start] >= 0 and front is not fronts[contexts[context_at[start]]]:
                    front = fronts[contexts[context_at[start]]]
                    front.interrupt(state)
                blocks.append(front.apply(Block(dataset.frames[start:stop], seq=start), state)[0])
                made += len(blocks[-1].x)
            bounds.append(made)
        if not made:
            raise InputError("front_end.window: no recording is as long as one window; shorten it")
        numbers = np.concatenate([(block.seq or 0) + main.stride * np.arange(len(block.x)) for block in blocks])
        labelled = numbers + main.middle_offset
        frames = np.concatenate([block.x for block in blocks])
        outputs = replace(dataset.take(labelled), frames=frames, names=main.outputs)
        return Recording(outputs, np.array(bounds), self.rows[labelled], np.setdiff1d(np.array(gaps, np.int64), bounds))

    def _contexts(self, corrections: Corrections) -> tuple[list[str], Ints]:
        """Their names, and the place of each frame's among them. A frame with -1 stays in the context before it."""
        if not corrections or self.dataset.context is None:
            return [], np.full(len(self.rows), -1)
        contexts, places = ranked(self.dataset.context, "context")
        names = list(map(name_of, contexts))
        for name in names:
            if name not in corrections:
                raise InputError(f"{name!r} is not a context; {suggestion(name, corrections)}")
        return names, places


def _frame_numbers(seq: Values) -> Floats:
    try:
        numbers = seq.astype(float)
    except (TypeError, ValueError):
        numbers = np.full(1, np.nan)
    if not (numbers == np.floor(numbers)).all():
        raise InputError("seq holds more than frame numbers; mend or rename it")
    return numbers
