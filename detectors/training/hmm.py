"""Training the hidden Markov model that finds items, from known spans or from just the items' order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.components import gaussians
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import HMM
from beltwise.detectors.parts.topology import BACKGROUND, Arc, Topology, best_path, build_graph
from beltwise.detectors.segmenters.hmm import HMMSettings
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.detectors.training.defining import define
from beltwise.detectors.training.emissions import fit_emissions, phase_scores, quick_fit
from beltwise.detectors.training.settings import Training

_LONGEST_DEFAULT_MINIMUM = 16
_MINIMUM_FRACTION = 0.75
"""By default an item lasts at least this fraction of the training items' 5th percentile."""
_PHASE_ITERATIONS = 3
_ALIGNMENT_ITERATIONS = 8
_MOST_TRELLIS_CELLS = 300_000_000
"""Frames times states. It bounds the memory of an alignment."""
_EVEN = 0.5
"""The chance of every arc in an alignment, so that only the emissions decide."""


class Spans(NamedTuple):
    """Items in order. Frames outside them are background."""

    start: Ints
    stop: Ints
    truth: Ints


def _scores(frames: Floats, labels: Ints, count: int) -> Floats:
    return phase_scores(quick_fit(replace(Dataset.of(frames), y=labels), Training(covariance="full")), frames, count)


def _through(emissions: Floats, emitters: Sequence[int], loops: Sequence[bool], optional: Sequence[bool]) -> Ints:
    """Each frame's place in a left-to-right row of states, of which some may be repeated or skipped."""
    arcs = [Arc(0, 0, 1e-300)]  # state 0 stands before the first frame
    for state in range(1, len(emitters) + 1):
        arcs.append(Arc(state, state - 1, _EVEN))
        arcs += [Arc(state, state, _EVEN)] * loops[state - 1]
        arcs += [Arc(state, state - 2, _EVEN)] * (state > 1 and optional[state - 2])
    start, end = np.full((2, len(emitters) + 1), -np.inf)
    start[0] = end[-1 - optional[-1] :] = 0
    states, _ = best_path(build_graph(arcs, [emitters[0], *emitters])[0], emissions, start, end)
    return states - 1


def align(frames: Floats, recordings: Sequence[tuple[slice, Ints]], classes: int, min_frames: int) -> Spans:
    """Forced alignment: where the items lie, given each recording's classes in order. It must begin with background."""
    for part, order in recordings:
        length = part.stop - part.start
        if length < len(order) * min_frames or length * len(order) * (min_frames + 1) > _MOST_TRELLIS_CELLS:
            remedy = "check the order" if length < len(order) * min_frames else "cut it into shorter ones, by a group"
            raise InputError(f"a recording of {length:,} frames cannot be aligned with {len(order):,} items; {remedy}")
    scores = _first_guess(frames, [part.start for part, _ in recordings], classes)
    found = None
    for _ in range(_ALIGNMENT_ITERATIONS):
        spans = []
        for part, order in recordings:
            emitters = [BACKGROUND, *(kind for k in order for kind in [k + 1] * min_frames + [BACKGROUND])]
            rests = np.arange(len(emitters)) % (min_frames + 1)
            place = _through(scores[part], emitters, np.isin(rests, (0, min_frames)).tolist(), (rests == 0).tolist())
            firsts = np.flatnonzero(rests == 1)
            spans.append([*(part.start + np.searchsorted(place, [firsts, firsts + min_frames])), order])
        before, found = found, Spans(*np.concatenate(spans, axis=1))
        if before is not None and np.array_equal(before, found):
            break
        scores = _scores(frames, _phases(len(frames), found, 1), classes + 1)
    assert found is not None
    return found


def _first_guess(frames: Floats, beginnings: list[int], classes: int) -> Floats:
    """Of a mixture of all the frames, the component that recordings begin in is background, and the rest any item."""
    mixture = quick_fit(Dataset.of(frames), Training(components=classes + 1))
    used = mixture.transform.columns
    parts = {
        at: {"mean": each.mean[used], "covariance": each.covariance[np.ix_(used, used)]}
        for at, each in enumerate(gaussians(mixture, *mixture.labels))
    }
    scores = define(parts).log_likelihood(frames[:, used])
    background = scores[beginnings].sum(axis=0).argmax()
    anything = np.delete(scores, background, axis=1).max(axis=1, initial=-1e100)
    return np.column_stack([scores[:, background], *[anything] * classes])


def _phases(frames: int, spans: Spans, states: int) -> Ints:
    """Each item in equal parts."""
    phase = np.full(frames, BACKGROUND)
    for start, stop, k in zip(*spans, strict=True):
        phase[start:stop] = 1 + k * states + np.arange(stop - start) * states // (stop - start)
    return phase


def fit_hmm(dataset: Dataset, spans: Spans, classes: int, hmm: HMMSettings, training: Training) -> HMM:
    """`dataset` has all the frames of the recording, of which `spans` are the items."""
    frames = dataset.frames
    states = hmm.states
    phase = _phases(len(frames), spans, states)
    lengths = spans.stop - spans.start
    count = 1 + classes * states
    if len(np.unique(phase)) < count:
        raise InputError(
            "segmenter.hmm: there is no background, or a class's items are shorter than `states`; "
            "name the background label, or lower `states`"
        )
    for _ in range(_PHASE_ITERATIONS if states > 1 else 0):
        scores = _scores(frames, phase, count)
        for start, stop, k in zip(*(column[lengths > states] for column in spans), strict=True):
            own = range(1 + k * states, 1 + (k + 1) * states)
            phase[start:stop] = own[0] + _through(scores[start:stop], own, [True] * states, [False] * states)

    gaps = np.append(spans.start, len(frames)) > np.append(0, spans.stop)
    kinds = np.column_stack([np.where(gaps, BACKGROUND, -1), np.append(spans.truth + 1, -1)]).reshape(-1)
    kinds = kinds[kinds >= 0]
    follow = np.full((classes + 1, classes + 1), 0.1)
    np.add.at(follow, (kinds[:-1], kinds[1:]), 1)
    follow[BACKGROUND, BACKGROUND] = 0

    kind = np.append(BACKGROUND, np.repeat(np.arange(1, classes + 1), states))
    visits = np.bincount(kinds)[kind]
    mean_lengths = np.bincount(phase) / visits
    shortest = hmm.min_frames or min(int(_MINIMUM_FRACTION * np.percentile(lengths, 5)), _LONGEST_DEFAULT_MINIMUM)
    least = np.ones(count, np.int64)
    for phases in np.arange(1, count).reshape(classes, states):  # the longer phases bear the minimum
        for _ in range(shortest - states):
            least[phases[np.argmax(mean_lengths[phases] / least[phases])]] += 1
    stay = np.clip(1 - 1 / np.maximum(mean_lengths - least + 1, 1), 0.05, 1 - 1e-9)
    topology = Topology(kind, least, stay, follow / follow.sum(axis=1, keepdims=True))
    return fit_emissions(dataset, phase, topology, hmm.lag, training)
