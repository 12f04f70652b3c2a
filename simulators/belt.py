"""The truth: which items pass, when, and what a perfect sensor would read."""

from dataclasses import dataclass

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.simulators.population import Population
from beltwise.simulators.timeline import Timeline


@dataclass(frozen=True)
class Scene:
    """A piece of belt that ends empty. Its items and frames count from 0."""

    truth: Ints
    """(items,) the class of each item."""
    first: Ints
    last: Ints
    owner: Ints
    """(frames,) the item whose conditions hold: the one in view, or else the one that just left."""
    occupied: Bools
    signal: Floats
    """(frames, channels), 0 on empty belt."""


def lay_items(population: Population, timeline: Timeline, rng: np.random.Generator) -> Scene:
    """Lengths do not depend on the class, so they tell the ideal decision-maker nothing."""
    drawing, spacing = rng.spawn(2)
    truth, features = population.draw(timeline.mix(), drawing)
    length_draw, gap_draw, touch_draw = spacing.random((len(truth), 3)).T

    def frames(setting: str, draw: Floats) -> Ints:
        fewest, most = timeline.belt(setting).round().T
        at_speed_one: Floats = np.floor(fewest + draw * (most - fewest + 1))
        return np.ceil(at_speed_one / timeline.belt("speed")).astype(np.int64)

    length, gap = frames("item_frames", length_draw), frames("gap_frames", gap_draw)
    lead_in = np.where(timeline.numbers == 0, gap, 0)
    touches_next = np.flatnonzero((touch_draw < timeline.belt("touching"))[:-1])
    gap[touches_next] = 0

    span = lead_in + length + gap
    last = span.cumsum() - gap - 1
    first = last - length + 1
    owner = np.arange(len(truth)).repeat(span)
    position = np.arange(len(owner))
    occupied = (first[owner] <= position) & (position <= last[owner])

    signal = np.column_stack([features, np.ones(len(truth))]).repeat(span, axis=0) * occupied[:, None]
    signal[first[touches_next + 1], -1] -= timeline.belt("dip")[touches_next]
    return Scene(truth, first, last, owner, occupied, signal)
