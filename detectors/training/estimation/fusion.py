"""Weights and biases for held-out scores: the fusion and the calibration in one fit."""

from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.parts.calibration import Curve

_WEIGHT_PENALTY = 10.0
"""An L2 penalty, since the members are alike and few items would give them wild weights."""
_ITEMS_AT_FULL_PENALTY = 300
"""With more items than this, the penalty on the weights falls in proportion."""
_BIAS_PENALTY = 10.0
_NATS_TO_STAY = 0.1
_FRACTION_TO_STAY = 0.01
"""A member must save `_NATS_TO_STAY`, and this fraction of the loss times its price."""
_NEWTON_STEPS = 30


class Fusion(NamedTuple):
    weights: Floats
    bias: Floats
    loss: float
    """Penalised log loss, in nats."""
    curvature: Floats


def balanced(truth: Ints, weights: Floats) -> Floats:
    """Item weights halfway, on a log scale, between the training mix and equal classes: any policy may follow."""
    evened: Floats = weights / np.sqrt(np.bincount(truth, weights)[truth])
    return evened / float(evened.mean())


def log_softmax(scores: Floats) -> Floats:
    """Over the first axis, which keeps numpy's loops long."""
    scores = scores - scores.max(axis=0)
    normalised: Floats = scores - np.log(np.exp(scores).sum(axis=0))
    return normalised


def log_loss(scores: Floats, true_weights: Floats, weights: Floats) -> tuple[float, Floats]:
    """The weighted loss of (classes, items) scores, and the posteriors, which overwrite them.

    `true_weights` has each item's weight in the row of its class.
    """
    scores -= scores.max(axis=0)
    of_the_truth = np.vdot(true_weights, scores)
    totals = np.exp(scores, out=scores).sum(axis=0)
    scores /= totals
    return float(weights @ np.log(totals) - of_the_truth), scores


def fuse(scores: Floats, truth: Ints, weights: Floats, start: Floats | None = None) -> Fusion:
    """Newton's method on (members, classes, items) scores, with weights that are not negative."""
    from scipy.optimize import nnls

    members, classes, items = scores.shape
    is_true = np.arange(classes)[:, None] == truth
    log_priors = np.log(np.maximum(is_true @ weights, 1e-3))[:, None]
    penalty = np.repeat([_WEIGHT_PENALTY * min(1, _ITEMS_AT_FULL_PENALTY / items), _BIAS_PENALTY], [members, classes])
    flat = scores.reshape(members, -1)
    true_weights = is_true * weights

    def evaluate(point: Floats) -> tuple[float, Floats]:
        pooled = (point[:members] @ flat).reshape(classes, items) + (point[members:, None] + log_priors)
        loss, posterior = log_loss(pooled, true_weights, weights)
        return float(penalty @ point**2 / 2 + loss), posterior

    point = np.concatenate([np.full(members, 0.5 / members), np.zeros(classes)]) if start is None else start
    loss, posterior = evaluate(point)
    for _ in range(_NEWTON_STEPS):
        mass = posterior * weights
        error = mass - true_weights
        centred = scores - np.einsum("mkn,kn->mn", scores, posterior)[:, None]
        cross = np.einsum("mkn,kn->mk", centred, mass)
        centred *= np.sqrt(mass)
        weighted = centred.reshape(members, -1)
        among_biases = np.diag(mass.sum(axis=1)) - mass @ posterior.T
        curvature = np.block([[weighted @ weighted.T, cross], [cross.T, among_biases]])
        curvature += np.diag(penalty)
        pull = curvature @ point - np.concatenate([flat @ error.reshape(-1), error.sum(axis=1)]) - penalty * point
        # With the biases eliminated, the step is a non-negative least-squares problem in the weights.
        solved = np.linalg.solve(curvature[members:, members:], np.column_stack([cross.T, pull[members:]]))
        root = np.linalg.cholesky(curvature[:members, :members] - cross @ solved[:, :members])
        target = nnls(root.T, np.linalg.solve(root, pull[:members] - cross @ solved[:, members]))[0]
        step = np.concatenate([target, solved[:, members] - solved[:, :members] @ target]) - point
        while (outcome := evaluate(point + step))[0] > loss + 1e-9:
            step /= 2
        point = point + step
        gain = loss - outcome[0]
        loss, posterior = outcome
        if gain < 0.01:
            break
    return Fusion(np.maximum(point[:members], 0), point[members:], loss, curvature)


def fuse_the_worthwhile(scores: Floats, truth: Ints, weights: Floats, prices: Floats) -> tuple[Ints, Fusion]:
    """Drop members, one at a time, while the loss that this adds is small for what they cost to score."""
    kept = np.arange(len(scores))
    start = None
    while True:
        fusion = fuse(scores[kept], truth, weights, start)
        added_loss = fusion.weights**2 / (2 * np.diag(np.linalg.inv(fusion.curvature))[: len(kept)])  # Wald's estimate
        worth = added_loss / (_NATS_TO_STAY + _FRACTION_TO_STAY * fusion.loss * prices[kept])
        if len(kept) == 1 or worth.min() >= 1:
            return kept, fusion
        # Those without any weight go at once, since that changes no other weight.
        dropped = np.flatnonzero(worth == worth.min())[: len(kept) - 1]
        kept = np.delete(kept, dropped)
        start = np.delete(np.concatenate([fusion.weights, fusion.bias]), dropped)


def isotonic_curve(ratios: Floats, truth: Ints, weights: Floats) -> Curve:
    """The rising map of held-out log-likelihood ratios that fits best."""
    from scipy.optimize import isotonic_regression

    levels, level = np.unique(ratios, return_inverse=True)
    weights = weights / weights.mean()
    others, targets = (np.bincount(level, weights * (truth == k), len(levels)).astype(float) for k in (0, 1))
    for counts in (others, targets):  # half an item of each class at both ends keeps the map finite
        counts[[0, -1]] += 0.5
    mass = others + targets
    fit = isotonic_regression(targets / mass, weights=mass)
    starts = fit.blocks[:-1]
    centres = np.add.reduceat(levels * mass, starts) / np.add.reduceat(mass, starts)
    share = fit.x[starts]
    return Curve(centres, np.log(share / (1 - share)) - np.log(targets.sum() / others.sum()))
