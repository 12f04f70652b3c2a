"""The measures of a detector whose scores are meant as natural log-likelihood ratios."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, xlogy

from beltwise.detectors.arrays import Floats
from beltwise.detectors.metrics.trials import ErrorRates, Side, Trials

_SCORES_IN_CACHE = 1 << 15
_RELIABILITY_BINS = 10


class Stakes(NamedTuple):
    """The target's prior, and the cost of each error."""

    prior: Any = 0.5
    miss: float = 1.0
    false_alarm: float = 1.0

    @property
    def threshold(self) -> Any:
        return math.log(self.false_alarm) - math.log(self.miss) - logit(self.prior)

    @property
    def constant_cost(self) -> Any:
        """Of the better of detecting all and detecting none."""
        return np.minimum(self.prior * self.miss, (1 - self.prior) * self.false_alarm)

    def dcf(self, rates: ErrorRates) -> Any:
        """Normalised: 1 is no better than a constant decision."""
        cost = self.prior * self.miss * rates.miss + (1 - self.prior) * self.false_alarm * rates.false_alarm
        return cost / self.constant_cost


class Reliability(NamedTuple):
    """For each bin of the posterior that holds any item."""

    predicted: Floats
    observed: Floats


def actual_dcf(trials: Trials, stakes: Stakes) -> Any:
    return stakes.dcf(trials.at(stakes.threshold))


def minimum_dcf(trials: Trials, stakes: Stakes) -> Any:
    """At the threshold that suits these very items, and so optimistic."""
    return stakes._replace(prior=np.asarray(stakes.prior)[..., None]).dcf(trials.hull).min(axis=-1)


def bayes_error(trials: Trials, log_odds: Floats) -> tuple[Floats, Floats]:
    """The normalised Bayes error curve: the actual and the minimum DCF at unit costs, for each prior."""
    stakes = Stakes(expit(log_odds))
    return stakes.dcf(trials.at(-log_odds)), minimum_dcf(trials, stakes)


def equal_error_rate(trials: Trials) -> float:
    """Where the ROC's convex hull crosses the diagonal."""
    _, miss, false_alarm = trials.hull
    return float(np.interp(0, miss - false_alarm, miss)) if trials.has_both else math.nan


def area_under_roc(trials: Trials) -> float:
    """The chance that a target scores above another item. A tie counts as half."""
    if not trials.has_both:
        return math.nan
    targets, others = trials.targets, trials.others
    beaten_or_tied = others.weight_of_first(others.scores.searchsorted(targets.scores, "right"))
    beaten = (others.below(targets.scores) + beaten_or_tied) / 2
    return float(np.average(beaten, weights=targets.weights) / others.total)


def cllr(trials: Trials) -> float:
    """In bits: 0 is perfect, and 1 is what saying nothing gets."""
    return (_mean_softplus(trials.targets, -1) + _mean_softplus(trials.others, 1)) / math.log(4)


def _mean_softplus(side: Side, sign: int) -> float:
    total = 0.0
    for start in range(0, len(side.scores), _SCORES_IN_CACHE):
        part = slice(start, start + _SCORES_IN_CACHE)
        scores = sign * side.scores[part]
        losses = np.maximum(scores, 0) + np.log1p(np.exp(-abs(scores)))  # several times faster than logaddexp
        total += ((losses if side.weights is None else losses * side.weights[part]) / side.total).sum()
    return float(total) if side.total else math.nan


def minimum_cllr(trials: Trials) -> float:
    """After the best rising map of the scores."""
    targets, others = np.diff(trials.hull.miss), -np.diff(trials.hull.false_alarm)
    both = targets + others
    return float((xlogy(both, both) - xlogy(targets, targets) - xlogy(others, others)).sum() / math.log(4))


def reliability(trials: Trials) -> Reliability:
    """How often items of each posterior were targets, with the items' own mix as the prior."""
    if not trials.has_both:
        return Reliability(*np.empty((2, 0)))
    log_odds = math.log(trials.targets.total / trials.others.total)
    edges = logit(np.arange(1, _RELIABILITY_BINS) / _RELIABILITY_BINS) - log_odds
    predicted, weights = np.zeros(_RELIABILITY_BINS), []
    for side in (trials.targets, trials.others):
        bounds = np.concatenate([[0], np.searchsorted(side.scores, edges), [len(side.scores)]])
        weights.append(np.diff(side.weight_of_first(bounds)))
        posterior = expit(side.scores + log_odds)
        posterior *= 1 if side.weights is None else side.weights
        predicted += [part.sum() for part in np.split(posterior, bounds[1:-1])]
    weight = np.add(*weights, dtype=float)
    is_filled = weight > 0
    return Reliability(predicted[is_filled] / weight[is_filled], weights[0][is_filled] / weight[is_filled])


def measures(trials: Trials, stakes: Stakes) -> dict[str, float]:
    return {
        "act_dcf": float(actual_dcf(trials, stakes)),
        "min_dcf": float(minimum_dcf(trials, stakes)),
        "eer": equal_error_rate(trials),
        "cllr": cllr(trials),
        "min_cllr": minimum_cllr(trials),
    }
