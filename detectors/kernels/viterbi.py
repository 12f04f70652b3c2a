"""Viterbi decoding on a sparse graph of states, with a bounded lag."""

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


@kernel
def trace(graph: Graph, choices: Choices, state: int, states: Ints, arcs: Ints) -> None:
    """Follow `choices`, (frames, states), back from `state`, noting each frame's state and the arc that led to it."""
    for frame in range(len(choices) - 1, -1, -1):
        states[frame], arcs[frame] = state, graph.bounds[state] + choices[frame, state]
        state = graph.origin[arcs[frame]]


@inlined
def _step(graph: Graph, emission: Floats, before: Floats, after: Floats, choice: Choices) -> None:
    peak = -np.inf
    for state in range(len(after)):
        first = np.uint64(graph.bounds[state])
        best, chosen = -np.inf, first
        for arc in range(first, np.uint64(graph.bounds[state + 1])):
            score = before[np.uint64(graph.origin[arc])] + graph.log_odds[arc]
            best, chosen = max(best, score), np.uint64(arc) if score > best else chosen
        after[state], choice[state] = best + emission[np.uint64(graph.emitter[state])], chosen - first
        peak = max(peak, after[state])
    for state in range(len(after)):
        before[state] = after[state] - peak


@kernel
def advance(graph: Graph, emissions: Floats, scores: Floats, choices: Choices, waiting: int) -> tuple[Ints, Ints, int]:
    """Take more frames, updating `scores`, (states,), and `choices`, (lag, states), of which `waiting` are in use.

    When the lag is used up, the older half of the best path becomes final, and paths that differ there are dropped.
    Returns the states and arcs of the frames that became final, and how many frames now wait.
    """
    lag, half = len(choices), (len(choices) + 1) // 2
    states, arcs = np.empty(waiting + len(emissions), np.int64), np.empty(waiting + len(emissions), np.int64)
    after, final = np.empty_like(scores), 0
    for frame in range(len(emissions)):
        _step(graph, emissions[frame], scores, after, choices[waiting])
        waiting += 1
        if waiting < lag:
            continue
        trace(graph, choices, int(np.argmax(scores)), states[final:], arcs[final:])
        final, waiting = final + half, lag - half
        for state in range(len(scores)):
            ancestor = state
            for back in range(lag - 1, half - 1, -1):
                ancestor = graph.origin[graph.bounds[ancestor] + choices[back, ancestor]]
            if ancestor != states[final - 1]:
                scores[state] = -np.inf
        for kept in range(waiting):
            for state in range(len(scores)):
                choices[kept, state] = choices[half + kept, state]
    return states[:final], arcs[:final], waiting
