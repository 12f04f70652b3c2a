"""Setting up the trackers and their blend, and making room in them for a new class."""

import math

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.densities import padded
from beltwise.detectors.kernels.trackers import (
    DEGREES_OF_FREEDOM,
    ROWS,
    SCATTER_HALF_LIFE,
    TRACKERS,
    Trackers,
    refactorise,
)
from beltwise.detectors.online.kernels.blending import PRIOR_HALF_LIVES, Blend, settle_priors
from beltwise.detectors.parts.member import Member, log_norms

TERMS = 1 + len(TRACKERS) + len(PRIOR_HALF_LIVES)
_TRAINED_CURVATURE = 200.0
"""It makes a trained model's blend move slowly at first."""
_MOST_TRAINED_LABELS = 1000
"""The training items count as at most so many labels toward the class mix."""
_NOISE_AT_FIRST = (0.001, 100.0)
"""The share of wrong labels that is assumed, and how many labels that assumption is worth."""


def empty_trackers(classes: int, features: int) -> Trackers:
    count, room = len(TRACKERS), classes * int(max(slots for _, _, slots in TRACKERS))
    return Trackers(
        bounds=np.tile(np.arange(classes + 1), (count, 1)),
        counts=np.zeros((count, room)),
        means=np.zeros((count, room, features)),
        scatter=np.zeros((count, features, features)),
        tally=np.zeros((count, 3)),
        whitener=np.zeros((count, padded(features), features)),
        offset=np.zeros((count, room, padded(features))),
        log_scale=np.zeros((count, room)),
        log_norm=log_norms(features, DEGREES_OF_FREEDOM).copy(),
    )


def start_trackers(member: Member) -> Trackers:
    """As if they had been following the frames that trained this member."""
    classes, features = len(member.bounds) - 1, member.statistics.means.shape[1]
    trackers = empty_trackers(classes, features)
    for t, (half_life, _, slots) in enumerate(TRACKERS):
        own = member if np.diff(member.bounds).max() <= slots else member.merged()
        counts, means, scatters = own.statistics
        scatter = np.diag(scatters.sum(axis=0)[0]) if own.statistics.holds_diagonals else scatters.sum(axis=0)
        class_counts = np.repeat(own.class_counts, np.diff(own.bounds))
        trackers.bounds[t], trackers.means[t, : len(means)] = own.bounds, means
        trackers.counts[t, : len(counts)] = np.maximum(
            counts * np.minimum(1, half_life / math.log(2) / class_counts), 1e-9
        )
        freedom = max(counts.sum() - len(counts), 0.0)
        trackers.tally[t, ROWS] = min(freedom, SCATTER_HALF_LIFE / math.log(2))
        trackers.scatter[t] = scatter * (trackers.tally[t, ROWS] / max(freedom, 1e-9))
        refactorise(trackers, t)
    return trackers


def with_class(trackers: Trackers, k: int, mean: Floats) -> Trackers:
    """With a class at place k, that has seen one row."""
    grown = empty_trackers(trackers.bounds.shape[1], len(mean))._replace(scatter=trackers.scatter, tally=trackers.tally)
    for t, bounds in enumerate(trackers.bounds):
        used = bounds[-1]
        grown.bounds[t] = np.concatenate([bounds[: k + 1], bounds[k:] + 1])
        grown.counts[t, : used + 1] = np.insert(trackers.counts[t, :used], bounds[k], 1.0)
        grown.means[t, : used + 1] = np.insert(trackers.means[t, :used], bounds[k], mean, axis=0)
        refactorise(grown, t)
    return grown


def start_blend(score_weights: Floats, shares: Floats, labels: float, trained: bool) -> Blend:
    """A trained model keeps all the weight until labels say otherwise; one from nothing shares it out."""
    weights = np.full(TERMS, 1 / TERMS)
    if trained:
        weights[:], weights[: len(score_weights)], weights[-1] = 0, score_weights, 1
    tallies = np.outer(np.minimum(np.array(PRIOR_HALF_LIVES) / math.log(2), min(labels, _MOST_TRAINED_LABELS)), shares)
    curvature, noise = np.eye(TERMS) * _TRAINED_CURVATURE * trained, np.array(_NOISE_AT_FIRST)
    mistake_half_life, least_prior_weight = (1000.0, 0.0) if trained else (200.0, -1.0)
    blend = Blend(weights, curvature, tallies, tallies, shares, noise, mistake_half_life, least_prior_weight)
    return with_tallies(blend, tallies)


def with_tallies(blend: Blend, tallies: Floats) -> Blend:
    blend = blend._replace(tallies=tallies, log_shares=np.empty_like(tallies), priors=np.empty(tallies.shape[1]))
    settle_priors(blend)
    return blend
