"""Viterbi decoding on a sparse graph of states, with a bounded lag.

Indices are cast to unsigned, which spares numba the test for negative ones.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import inlined, kernel

Choices = NDArray[np.uint16]


class Graph(NamedTuple):
    """The arcs from bounds[s] up to bounds[s + 1] lead into state s."""

    bounds: Ints
    origin: Ints
    """(arcs,): the state that each leaves."""
    log_odds: Floats
    """(arcs,)"""
    emitter: Ints
    """(states,): the column of the emission scores that each state reads."""


@inlined
def _trace(graph: Graph, choices: Choices, state: int, states: Ints, arcs: Ints) -> None:
    for frame in range(len(choices) - 1, -1, -1):
        arc = graph.bounds[np.uint64(state)] + choices[frame, np.uint64(state)]
        states[frame] = state
        arcs[frame] = arc
        state = graph.origin[np.uint64(arc)]


@kernel
def trace(graph: Graph, choices: Choices, state: int, states: Ints, arcs: Ints) -> None:
    """Follow `choices`, (frames, states), back from `state`, noting each frame's state and the arc that led to it."""
    _trace(graph, choices, state, states, arcs)


@inlined
def _step(graph: Graph, emission: Floats, before: Floats, after: Floats, choice: Choices) -> None:
    peak = -np.inf
    for state in range(len(after)):
        first = np.uint64(graph.bounds[state])
        best, chosen = -np.inf, first
        for arc in range(first, np.uint64(graph.bounds[state + 1])):
            score = before[np.uint64(graph.origin[arc])] + graph.log_odds[arc]
            chosen = np.uint64(arc) if score > best else chosen
            best = max(best, score)
        after[state] = best + emission[np.uint64(graph.emitter[state])]
        choice[state] = chosen - first
        peak = max(peak, after[state])
    for state in range(len(after)):
        before[state] = after[state] - peak


@inlined
def _settle(graph: Graph, scores: Floats, choices: Choices, ancestors: Ints, states: Ints, arcs: Ints) -> None:
    """The best path through the older frames of `choices` becomes `states` and `arcs`, and the newer move up."""
    older = len(states)
    best = 0
    for state in range(len(scores)):
        ancestors[state] = state
        best = state if scores[state] > scores[best] else best
    for frame in range(len(choices) - 1, older - 1, -1):  # all states in step, so that none waits for its own loads
        for state in range(len(scores)):
            at = np.uint64(ancestors[state])
            ancestors[state] = graph.origin[np.uint64(graph.bounds[at] + choices[frame, at])]
    _trace(graph, choices[:older], ancestors[best], states, arcs)
    for state in range(len(scores)):
        scores[state] = scores[state] if ancestors[state] == ancestors[best] else -np.inf
    for frame in range(len(choices) - older):
        for state in range(len(scores)):
            choices[frame, state] = choices[older + frame, state]


@kernel
def advance(graph: Graph, emissions: Floats, scores: Floats, choices: Choices, waiting: int) -> tuple[Ints, Ints, int]:
    """Take more frames, updating `scores`, (states,), and `choices`, (lag, states), of which `waiting` are in use.

    When the lag is used up, the older half of the best path becomes final, and paths that differ there are dropped.
    Returns the states and arcs of the frames that became final, and how many frames now wait.
    """
    lag = len(choices)
    half = (lag + 1) // 2
    states, arcs = np.empty(waiting + len(emissions), np.int64), np.empty(waiting + len(emissions), np.int64)
    after = np.empty_like(scores)
    ancestors = np.empty(len(scores), np.int64)
    final = 0
    for frame in range(len(emissions)):
        _step(graph, emissions[frame], scores, after, choices[waiting])
        waiting += 1
        if waiting == lag:
            _settle(graph, scores, choices, ancestors, states[final : final + half], arcs[final : final + half])
            final += half
            waiting = lag - half
    return states[:final], arcs[:final], waiting
