"""Choosing a threshold on labelled items, and what that choice costs on others."""

import math
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Bools, Floats
from beltwise.detectors.metrics.confusion import ratio
from beltwise.detectors.metrics.detection import Stakes
from beltwise.detectors.metrics.trials import ErrorRates, Trials

_FOLDS = 5
_LARGEST_RATIO = 100.0
"""For a range of scores that holds one class only, whose ratio would be infinite."""


class Tuned(NamedTuple):
    """Costs are normalised DCFs."""

    threshold: float
    optimistic: float
    """On the items that chose the threshold."""
    held_out: float
    """Of choosing it on four fifths of the items, and using it on the rest."""


class Tuner:
    """It sorts once, so that each new set of stakes costs a few look-ups."""

    def __init__(self, scores: Floats, is_target: Bools, weights: Floats | None = None) -> None:
        self.trials = trials = Trials(scores, is_target, weights)
        rng = np.random.default_rng(0)
        targets, others = (
            (rng.permutation(len(side.scores)) % _FOLDS).astype(np.int8) for side in (trials.targets, trials.others)
        )
        self._folds = [
            (trials.part(targets != fold, others != fold).hull, trials.part(targets == fold, others == fold))
            for fold in range(_FOLDS)
        ]

    def tune(self, stakes: Stakes) -> Tuned:
        trials, missed, passed = self.trials, 0.0, 0.0
        for hull, test in self._folds:
            threshold = _best(hull, stakes)
            missed += math.nan if math.isnan(threshold) else test.targets.below(threshold)
            passed += test.others.below(threshold)
        threshold = _best(trials.hull, stakes)
        rates = ratio(missed, trials.targets.total), 1 - ratio(passed, trials.others.total)
        return Tuned(
            threshold, float(stakes.dcf(trials.at(threshold))), float(stakes.dcf(ErrorRates(np.empty(0), *rates)))
        )


def _best(hull: ErrorRates, stakes: Stakes) -> float:
    return float(hull.threshold[stakes.dcf(hull).argmin()])


def as_likelihood_ratios(scores: Floats, trials: Trials) -> Floats:
    """Any detector's scores as the log-likelihood ratios that fit `trials` best. Their order is kept strictly."""
    hull = trials.hull
    with np.errstate(divide="ignore"):
        steps = np.log(np.diff(hull.miss)) - np.log(abs(np.diff(hull.false_alarm)))
    stepped = np.clip(steps, -_LARGEST_RATIO, _LARGEST_RATIO)[
        np.searchsorted(hull.threshold[1:-1], scores, side="right")
    ]
    ratios: Floats = stepped + 1e-12 * np.unique(scores, return_inverse=True)[1]
    return ratios
