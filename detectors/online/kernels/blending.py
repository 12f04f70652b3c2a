"""Learning, label by label, how much to trust each term of the score and each estimate of the priors."""

import math
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.compiling import Fields, inlined, kernel

PRIOR_HALF_LIVES = (5.0, 30.0, 200.0, np.inf)
"""In labels, for the estimates of the class mix: from the length of a small lot to all time."""
_PRIOR_FLOOR = 1e-3
"""Spread evenly over the classes, so that no log prior is infinite."""
_RARE_FLOOR = 0.1
"""The share of its long-run prior that an absent class keeps."""
_RIDGE = 20.0
"""It keeps the first Newton steps short."""
_STEEPEST = 4.0
"""The bound on one label's gradient, so that an outlier cannot upset the weights."""
_SWEEPS = 8
"""Of coordinate descent, for a step within the bounds."""
_LEAST_BELIEF = 0.01
_NOISE_MEMORY = 2000.0
"""The labels over which the share of wrong ones is averaged."""
_MOST_NOISE = 0.2
"""More disagreement than this is taken for a fault of the model."""


class Blend(NamedTuple):
    weights: Floats
    """One for each term of the score, then one for each of PRIOR_HALF_LIVES."""
    curvature: Floats
    tallies: Floats
    """(PRIOR_HALF_LIVES, classes): recent labels."""
    log_shares: Floats
    """(PRIOR_HALF_LIVES, classes): the terms that the tallies give."""
    priors: Floats
    noise: Floats
    """The estimated share of wrong labels, and the number of labels behind that estimate."""
    mistake_half_life: float
    """The weights forget by mistakes, not by labels, so a quiet line does not wear them away."""
    least_prior_weight: float
    """Below zero, a class that was just seen can count as less likely, which suits classes that take turns."""


@inlined
def normalise(logs: Floats) -> None:
    """Logs into shares, in place. NaN is a class that was not known."""
    peak, mass = -np.inf, 0.0
    for k in range(len(logs)):
        peak = logs[k] if logs[k] > peak else peak
    for k in range(len(logs)):
        logs[k] = 0.0 if math.isnan(logs[k]) else math.exp(logs[k] - peak)
        mass += logs[k]
    for k in range(len(logs)):
        logs[k] /= mass


@kernel
def settle_priors(blend: Blend) -> None:
    """However long a class has been absent, it keeps a share of its long-run prior."""
    memories, classes = blend.tallies.shape
    blend.priors[:] = 0
    for memory in range(memories):
        mass = blend.tallies[memory].sum() + 1
        for k in range(classes):
            share = (1 - _PRIOR_FLOOR) * (blend.tallies[memory, k] + 1 / classes) / mass + _PRIOR_FLOOR / classes
            blend.log_shares[memory, k] = math.log(share)
            blend.priors[k] += blend.weights[memory - memories] * blend.log_shares[memory, k]
    normalise(blend.priors)
    for k in range(classes):
        blend.priors[k] = max(blend.priors[k], _RARE_FLOOR * math.exp(blend.log_shares[-1, k]))


@kernel
def noted_terms(scores: Floats, log_shares: Floats, count: int) -> Floats:
    """(items, count, classes): the terms of the score, then those of the priors. The last of each fills any gap."""
    notes, memories = np.empty((scores.shape[1], count, scores.shape[2])), len(PRIOR_HALF_LIVES)
    for item in range(len(notes)):
        for k in range(notes.shape[2]):
            for term in range(count - memories):
                notes[item, term, k] = scores[min(term, len(scores) - 1), item, k]
            for memory in range(memories):
                notes[item, count - memories + memory, k] = log_shares[min(memory, len(log_shares) - 1), k]
    return notes


@inlined
def _newton_step(blend: Blend, slope: Floats, mistake: float, move: Floats) -> None:
    """An online Newton step, within the bounds: no score counts negatively."""
    weights, curvature, keep = blend.weights, blend.curvature, 0.5 ** (mistake / blend.mistake_half_life)
    for i in range(len(slope)):
        for j in range(len(slope)):
            curvature[i, j] = keep * curvature[i, j] + slope[i] * slope[j]
    for _ in range(_SWEEPS):
        for i in range(len(slope)):
            gradient = slope[i] + _RIDGE * move[i]
            for j in range(len(slope)):
                gradient += curvature[i, j] * move[j]
            least = 0.0 if i < len(slope) - len(PRIOR_HALF_LIVES) else blend.least_prior_weight
            move[i] = max(least - weights[i], move[i] - gradient / (curvature[i, i] + _RIDGE))
    for i in range(len(slope)):
        weights[i] += move[i]


@kernel
def judge_label(fields: Fields, terms: Floats, k: int, weight: float, doubt: bool, in_force: Floats) -> float:
    """Learn from the (terms, classes) that were noted before label k was known, and put the new weights of the
    score's terms `in_force`.

    Returns the chance that the label is right: one, unless it is in `doubt`.
    """
    blend, (count, classes) = Blend(*fields), terms.shape
    belief, credence = np.zeros(classes), 1.0
    for c in range(classes):
        for term in range(count):
            belief[c] += blend.weights[term] * terms[term, c]
    if not math.isnan(belief[k]):
        normalise(belief)
        if doubt and classes > 1:
            # The floor keeps a model that is sure and wrong from dismissing every label that would mend it.
            right = (1 - blend.noise[0]) * max(belief[k], _LEAST_BELIEF * math.exp(blend.log_shares[-1, k]))
            credence = right / (right + blend.noise[0] * (1 - belief[k]) / (classes - 1))
            blend.noise[1] = min(blend.noise[1] + 1, _NOISE_MEMORY)
            blend.noise[0] += (1 - credence - blend.noise[0]) / blend.noise[1]
            blend.noise[0] = min(max(blend.noise[0], 1e-5), _MOST_NOISE)
        slope = np.zeros(count)
        for c in range(classes):
            for term in range(count if belief[c] > 0 else 0):
                slope[term] += belief[c] * (terms[term, c] - terms[term, k])
        slope *= weight * credence * _STEEPEST / max(np.abs(slope).max(), _STEEPEST)
        _newton_step(blend, slope, weight * credence * (1 - belief[k]), np.zeros(count))
    for memory in range(len(PRIOR_HALF_LIVES)):
        keep = 0.5 ** (weight / PRIOR_HALF_LIVES[memory])
        for c in range(classes):
            doubted = (1 - credence) * belief[c] / (1 - belief[k]) if credence < 1 and c != k else 0.0
            blend.tallies[memory, c] = keep * blend.tallies[memory, c] + weight * (credence if c == k else doubted)
    settle_priors(blend)
    for term in range(len(in_force)):
        in_force[term] = blend.weights[term]
    return credence
