"""Decoding, against hmmlearn and against a plain reference that keeps whole paths."""

from itertools import pairwise

import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM
from msgspec.structs import replace

import beltwise
from beltwise.detectors.kernels.viterbi import advance
from beltwise.detectors.parts.topology import Arc, Topology, best_path, build_graph

FOLLOW = np.array([[0, 0.5, 0.5], [0.6, 0.2, 0.2], [0.6, 0.2, 0.2]])
TOPOLOGY = Topology(np.array([0, 1, 1, 2]), np.array([1, 2, 2, 3]), np.array([0.7, 0.3, 0.4, 0.5]), FOLLOW)


def transitions(graph):
    table = np.full((len(graph.emitter),) * 2, -np.inf)
    for target, (start, stop) in enumerate(pairwise(graph.bounds)):
        np.maximum.at(table[:, target], graph.origin[start:stop], graph.log_odds[start:stop])
    return table


def plain_lagged(table, emissions, lag):
    paths, final = {state: (0.0, []) for state in range(len(table))}, 0
    for frame, emission in enumerate(emissions):
        paths = {
            to: max((score + table[at, to] + emission[to], [*path, to]) for at, (score, path) in paths.items())
            for to in range(len(table))
        }
        if frame + 1 - final == lag:
            final += (lag + 1) // 2
            agreed = max(paths.values())[1][:final]
            paths = {at: (score, path) for at, (score, path) in paths.items() if path[:final] == agreed}
    return agreed


def lagged(emissions, lag, size):
    scores, choices = np.zeros(len(TOPOLOGY.phase)), np.zeros((lag, len(TOPOLOGY.phase)), np.uint16)
    pieces, waiting = [], 0
    for at in range(0, len(emissions), size):
        *final, waiting = advance(TOPOLOGY.graph, emissions[at : at + size], scores, choices, waiting)
        pieces.append(final)
        assert waiting < lag
    return np.concatenate(pieces, axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_unbounded_lag_agrees_with_hmmlearn(seed):
    rng, peer = np.random.default_rng(seed), GaussianHMM(5, "diag")
    before, variances = rng.dirichlet(np.ones(5)), rng.uniform(0.5, 2, (5, 3))
    peer.transmat_, peer.means_, peer.covars_ = rng.dirichlet(np.ones(5), 5), rng.normal(size=(5, 3)), variances
    peer.startprob_ = peer.transmat_[before.argmax()]
    X = rng.normal(size=(2000, 3))
    model = beltwise.define({k: {"mean": peer.means_[k], "covariance": np.diag(variances[k])} for k in range(5)})
    graph, _ = build_graph([Arc(to, at, chance) for (at, to), chance in np.ndenumerate(peer.transmat_)], range(5))
    states, _ = best_path(graph, model.log_likelihood(X), np.where(before == before.max(), 0, -np.inf))
    np.testing.assert_array_equal(states, peer.decode(X)[1])


@pytest.mark.parametrize("lag", [2, 5, 16])
def test_bounded_lag_equals_the_plain_reference(lag):
    emissions = np.random.default_rng(lag).normal(size=(150, 4))
    expected = plain_lagged(transitions(TOPOLOGY.graph), emissions[:, TOPOLOGY.phase], lag)
    assert TOPOLOGY.phase[lagged(emissions, lag, 7)[0]].tolist() == TOPOLOGY.phase[expected].tolist()


@pytest.mark.parametrize("lag", [2, 3, 16])
def test_bounded_lag_never_revises_and_keeps_minimum_durations(lag):
    emissions = 5 * np.random.default_rng(0).normal(size=(3000, 4))
    states, arcs = lagged(emissions, lag, 3000)
    shorter, _ = lagged(emissions[:1000], lag, 1)
    np.testing.assert_array_equal(states[: len(shorter)], shorter)
    np.testing.assert_array_equal(TOPOLOGY.graph.origin[arcs[1:]], states[:-1])
    starts = np.flatnonzero(TOPOLOGY.segments(states, arcs)[1])
    kinds, lengths = TOPOLOGY.kind[TOPOLOGY.phase[states[starts[:-1]]]], np.diff(starts)
    assert [lengths[kinds == kind].min() for kind in range(3)] == [1, 4, 3]


def test_the_best_path_with_a_lag_is_the_one_that_the_line_makes_final():
    emissions = np.random.default_rng(0).normal(size=(200, 4))
    states, final = (
        best_path(TOPOLOGY.graph, emissions, np.zeros(len(TOPOLOGY.phase)), lag=6)[0],
        lagged(emissions, 6, 7)[0],
    )
    assert len(states) == len(emissions)
    np.testing.assert_array_equal(states[: len(final)], final)


def test_inertia_and_toll_amount_to_scaling_and_shifting_the_emissions():
    emissions, start = 4 * np.random.default_rng(0).normal(size=(500, 4)), np.zeros(len(TOPOLOGY.phase))
    expected, _ = best_path(TOPOLOGY.graph, (emissions - [0, 1.5, 1.5, 1.5]) / 3, start)
    np.testing.assert_array_equal(
        best_path(replace(TOPOLOGY, transition_scale=3, insertion_penalty=1.5).graph, emissions, start)[0], expected
    )


def test_the_arcs_out_of_each_state_add_up_to_one():
    assert np.bincount(TOPOLOGY.graph.origin, np.exp(TOPOLOGY.graph.log_odds)) == pytest.approx(1)
