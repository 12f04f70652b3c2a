"""The topology of a hidden Markov model that finds items."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.kernels.viterbi import Graph, advance, trace

BACKGROUND = 0
_LARGEST_VALUE = 1e100
"""Far beyond any real value, yet its square is still finite."""


class Arc(NamedTuple):
    target: int
    origin: int
    probability: float
    opens: bool = False
    """Taking it begins a stretch of background or an item, even one of the class that has just ended."""


def build_graph(arcs: Sequence[Arc], emitters: Sequence[int]) -> tuple[Graph, Bools]:
    """The graph, and which of its arcs open something."""
    target, origin, probability, opens = map(np.array, zip(*sorted(arcs), strict=True))
    bounds = np.searchsorted(target, np.arange(len(emitters) + 1))
    return Graph(bounds, origin, np.log(probability), np.array(emitters)), opens


def measurable(frames: Floats) -> Floats:
    """An infinite value would rule out every path for good, so it is missing here. Its item is still flagged."""
    return np.where(abs(frames) < _LARGEST_VALUE, frames, np.nan)


def best_path(
    graph: Graph, emissions: Floats, start: Floats, end: Floats | float = 0.0, lag: int | None = None
) -> tuple[Ints, Ints]:
    """The likeliest states and arcs, by default with no limit on the lag. `start` and `end` are log weights of the
    states before the first frame and at the last."""
    scores = start.copy()
    choices = np.empty((lag or len(emissions) + 1, len(start)), np.uint16)
    final_states, final_arcs, waiting = advance(graph, emissions, scores, choices, 0)
    states, arcs = np.empty((2, waiting), np.int64)
    trace(graph, choices[:waiting], int(np.argmax(scores + end)), states, arcs)
    return np.concatenate([final_states, states]), np.concatenate([final_arcs, arcs])


class Topology(Struct, frozen=True, eq=False, dict=True):
    """Kind 0 is the background, with one phase; kind k + 1 is class k, whose items pass through its phases in order.

    Each phase has its own emission density, and is unrolled into as many states as the frames that it must last.
    """

    kind: Ints
    """(phases,), rising."""
    min_frames: Ints
    """(phases,)"""
    stay: Floats
    """(phases,): the chance of one more frame, once the least is over."""
    follow: Floats
    """(kinds, kinds): the chance that a kind comes after another."""
    transition_scale: float = field(default=1.0, name="inertia")
    """The weight of those chances against the emissions. Above 1, so many frames count as one independent frame."""
    insertion_penalty: float = field(default=0.0, name="toll")
    """Taken off the log-likelihood of each frame in an item. It moves the border with the background."""

    @property
    def inertia(self) -> float:
        """The first release's name of `transition_scale`."""
        return self.transition_scale

    @property
    def toll(self) -> float:
        """The first release's name of `insertion_penalty`."""
        return self.insertion_penalty

    @cached_property
    def phase(self) -> Ints:
        """(states,)"""
        return np.repeat(np.arange(len(self.kind)), self.min_frames)

    @cached_property
    def _unrolled(self) -> tuple[Graph, Bools]:
        lasts = np.cumsum(self.min_frames) - 1
        entries = np.searchsorted(self.kind[self.phase], np.arange(len(self.follow)))
        arcs = [Arc(state + 1, state, 1.0) for state in range(len(self.phase)) if state not in lasts]
        for phase, (last, stay, kind) in enumerate(zip(lasts, self.stay, self.kind, strict=True)):
            arcs.append(Arc(last, last, stay))
            if kind in self.kind[phase + 1 :]:
                arcs.append(Arc(last + 1, last, 1 - stay))
            else:
                onward = zip(entries, (1 - stay) * self.follow[kind], strict=True)
                arcs += [Arc(entry, last, chance, True) for entry, chance in onward if chance > 0]
        graph, opens = build_graph(arcs, self.phase.tolist())
        enters_item = np.repeat(self.kind[self.phase] != BACKGROUND, np.diff(graph.bounds))
        log_odds = self.transition_scale * graph.log_odds - self.insertion_penalty * enters_item
        return graph._replace(log_odds=log_odds), opens

    @property
    def graph(self) -> Graph:
        return self._unrolled[0]

    def segments(self, states: Ints, arcs: Ints) -> tuple[Bools, Bools]:
        """For each frame of a path: whether it is in an item, and whether something begins with it."""
        return self.kind[self.phase[states]] != BACKGROUND, self._unrolled[1][arcs]
