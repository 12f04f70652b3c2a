"""What held-out anomaly scores show: which items lie beyond the tail of the good ones, and where the limit belongs."""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.decisions.caps import items_needed
from beltwise.detectors.model import Model
from beltwise.detectors.parts.calibration import GoodOnly, Novelty
from beltwise.detectors.training.novelty import describe_limit

_USUAL_RATE = 0.01
"""A few hundred held-out items can show it. A lower one would be a guess from their tail, and catch little."""
_HIGHEST_DEFAULT_RATE = 0.015
"""Few items cannot verify that either, but a line can hardly afford more."""
_CONFIDENCE = 0.95
LEAST_ITEMS_TO_SCREEN = 30
_ILL_FITTING = 0.02
_MOST_ILL_FITTING_TO_NOVEL = 20
"""The share of good items that fit ill, for the drift monitor, and its most as a multiple of the rate."""
_SHARE_OF_BAD_ITEMS = 0.03
"""More items than this, far from the rest, are a variety of good item."""
_CHANCE_OF_A_GAP = 0.05
"""Below the highest score. Below the i-th it is this over i squared, so that few good items are lost on average."""
_GAPS_COMPARED = 20
_SHARE_IN_THE_TAIL = 0.2
"""A gap is compared with so many below it, or with this share of all if that is fewer."""
_HEAVIEST_TAIL = 0.75
"""Bounds the index by which a tail is followed, or one outlier would put the limit out of reach."""
_GAP_TO_A_BAD_ITEM = 3.0
"""Its score is at least so many times as far above the median as that of the next item."""
_LEAST_EXCESS = 25.0
"""And at least so far, as five standard deviations are."""
_GAP_TO_MANY_BAD_ITEMS = 100.0
"""Spikes in more than the share of bad items are a trait of good ones, unless a limit among them would see nothing."""


def default_rate(items: int) -> float:
    """Raised toward the lowest that so many items can verify. Their highest score alone makes an unsteady limit."""
    verifiable = 1 - math.exp(math.log(1 - _CONFIDENCE) / items)
    return round(min(max(verifiable, _USUAL_RATE), _HIGHEST_DEFAULT_RATE), 3)


def most_bad_items(items: int) -> int:
    return math.ceil(_SHARE_OF_BAD_ITEMS * items)


def beyond_the_tail(scores: Floats, bad: int = 0, spiked: int = 0) -> Bools:
    """The few highest scores, if they lie above a gap that the tail of the others would hardly leave.

    In a Pareto tail, however heavy, i times the log of the i-th highest value over the next is exponential, with one
    mean for every i. So each such gap is tested against the mean of those below it.

    Args:
        bad: How many of the items were found to be bad before.
        spiked: How many have a spike in some cell.
    """
    measured = np.sort(scores[np.isfinite(scores)])[::-1]
    if len(measured) < LEAST_ITEMS_TO_SCREEN:
        return np.zeros(len(scores), bool)
    few = max(most_bad_items(len(measured)), bad)
    most = min(few + spiked, len(measured) // 2)
    compared = _gaps_compared(len(measured))
    median = measured[(len(measured) + most) // 2]
    excess = np.maximum(measured[: most + compared + 1] - median, 1.0)  # below one, ratios are round-off
    ranks = np.arange(1, len(excess))
    gaps = ranks * -np.diff(np.log(excess))
    below = np.sort(sliding_window_view(gaps[1:], compared))
    summed = below[:, :-1].sum(axis=1) + below[:, -2]  # the widest may part off more bad items, so it is censored
    chance = (summed / np.maximum(summed + gaps[:most], np.finfo(float).tiny)) ** (compared - 1)
    least_ratio = np.where(ranks[:most] > few, _GAP_TO_MANY_BAD_ITEMS, _GAP_TO_A_BAD_ITEM)
    is_wide = excess[:most] > np.maximum(least_ratio * excess[1 : most + 1], _LEAST_EXCESS)
    found = np.flatnonzero(is_wide & (chance < _CHANCE_OF_A_GAP / ranks[:most] ** 2))
    return scores >= (measured[found[-1]] if len(found) else np.inf)


def holding_up_the_limit(scores: Floats, limit: float) -> Ints:
    """The few highest items, highest first, if the limit would be far lower without them.

    Bad items of every degree leave no gap, and look just like a long tail. Only the user can tell which they are.
    """
    order = np.argsort(-scores)[: np.isfinite(scores).sum()]
    if len(order) < LEAST_ITEMS_TO_SCREEN:
        return order[:0]
    few, median = most_bad_items(len(order)), scores[order[len(order) // 2]]
    far = median + max(_GAP_TO_A_BAD_ITEM * (scores[order[few]] - median), _LEAST_EXCESS)
    return order[: np.count_nonzero(scores > far) if limit > far else 0]


def _gaps_compared(items: int) -> int:
    return min(_GAPS_COMPARED, math.ceil(_SHARE_IN_THE_TAIL * items))


def exceeded_by(rate: float, scores: Floats, weights: Floats, to_distance: float) -> float:
    """The score that this share of new items exceed. With `to_distance` added, scores are squared distances.

    A new item is as likely to take any place among n held-out ones, so it exceeds the k-th highest with a chance of
    k / (n + 1), whatever their distribution.
    """
    rank = rate * (len(scores) + 1)
    order = np.argsort(-scores)
    if rank >= 1:
        return float(np.interp(rank, np.cumsum(weights[order]) / weights.mean(), scores[order]))
    # Too few items to have seen such a rate: follow their tail beyond the highest, by Hill's estimate of its index.
    tail = np.maximum(scores[order[: _gaps_compared(len(scores)) + 1]] + to_distance, 1.0)
    index = min(np.log(tail[:-1] / tail[-1]).sum() / max(len(tail) - 1, 1), _HEAVIEST_TAIL)
    return float(tail[0] * rank**-index - to_distance)


def with_limit(model: Model, scores: Floats, weights: Floats) -> tuple[Model, float]:
    """The model on the scale of a squared distance less its allowance; and its limit on the scale of the `scores`."""
    good_only, allowance = model.novelty.good_only, model.novelty.allowance
    assert isinstance(good_only, GoodOnly)
    rate, to_distance = good_only.rate, allowance[-1]
    if len(good_only.mode):
        to_distance = -model.assess_rows(good_only.mode[None]).anomaly_score[0]
    limit = ill_fit = allowance[-1] - to_distance
    if (measured := np.isfinite(scores)).any():
        ill_fitting = min(_ILL_FITTING, _MOST_ILL_FITTING_TO_NOVEL * (rate or 1))
        limit = exceeded_by(rate or _USUAL_RATE, scores[measured], weights[measured], to_distance)
        ill_fit = exceeded_by(ill_fitting, scores[measured], weights[measured], to_distance)
    if rate:  # a shrunk density may need less than the allowance, and gaps never put an item further away
        allowance = np.minimum(allowance, max(limit + to_distance, 0.0))
    shift = float(to_distance - allowance[-1])
    shifted = max(limit + shift, 0.0) if rate else np.inf
    model = replace(model, novelty=Novelty(allowance, shifted, replace(good_only, ill_fit=ill_fit + shift)))
    if model.calibration and len(good_only.mode):
        model = replace(model, calibration=replace(model.calibration, bias=np.array([-shift / 2])))
    return model, limit


def describe_rate(rate: float, held_out: int, screened: float, first_changes: float) -> list[str]:
    """Lines for the report.

    Args:
        screened: The share of the items that had no part in the limit.
        first_changes: The share of new items that may be expected to change a feature that has never varied.
    """
    from scipy.special import betaincinv

    if not rate or not held_out:
        return describe_limit(rate, held_out)
    notes = [f"Novelty: the limit is set to flag about {rate:.2%} of normal items, on {held_out:,} held out."]
    if held_out < (needed := items_needed(rate, _CONFIDENCE)):
        rank = max(rate * (held_out + 1), 1)
        most = betaincinv(rank, held_out + 1 - rank, _CONFIDENCE)  # the true share above the k-th highest score
        notes.append(
            f"That rate cannot be verified from so few (it takes {needed:,}): the true share may be up to {most:.1%}."
        )
    causes = [
        (screened, f"{screened:.1%} of the items lay far from all the others"),
        (first_changes, f"about {first_changes:.1%} of new items will change a feature that has never varied"),
    ]
    if screened + first_changes > rate / 2:
        notes.append(
            f"Flagged on top of that rate: {', and '.join(cause for share, cause in causes if share)}. "
            f"If such items are good, expect {rate + screened + first_changes:.1%} in all, and train on more of them."
        )
    return notes
