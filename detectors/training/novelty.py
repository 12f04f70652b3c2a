"""The limit of novelty, from the anomaly score of held-out items."""

import math
from dataclasses import replace

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.decisions.caps import items_needed
from beltwise.detectors.parts.calibration import Novelty

_TAIL_ITEMS = 50
"""The most from which a tail's index is estimated."""
_HEAVIEST_TAIL = 0.75
"""Bounds that index, or one outlier would put the limit out of reach."""


def limit_at(anomaly_score: Floats, weights: Floats, allowance: float, rate: float) -> float:
    """The score that at most `rate` of such scores exceed. With the `allowance`, they are squared distances."""
    order = np.argsort(-anomaly_score)
    anomaly_score, weights = anomaly_score[order], weights[order] / weights.mean()
    room = rate * (len(weights) + 1) - 1  # the next item is one of the sample too
    if room >= 0:
        return float(anomaly_score[np.searchsorted(np.cumsum(weights), room, side="right")])
    # Too few items to have seen such a rate: follow their tail outward, by Hill's estimate of its index.
    tail = np.maximum(anomaly_score[: min(max(len(weights) // 10, 2), _TAIL_ITEMS) + 1] + allowance, 1e-9)
    index = min(float(np.log(tail / tail[-1]).mean()), _HEAVIEST_TAIL)
    return float(max(tail[0], tail[-1] * (len(tail) / (len(weights) * rate)) ** index) - allowance)


def calibrated_novelty(
    features: int, rate: float, anomaly_score: Floats, weights: Floats, times: Ints | None, independent: int
) -> tuple[Novelty, list[str]]:
    """The limit, and what the user should know of it. `independent` is how many different items were held out."""
    novelty = Novelty.textbook(features, rate)
    measured = np.isfinite(anomaly_score)
    if not rate or not features:
        return novelty, []
    if not measured.any():
        return novelty, describe_limit(rate, 0)
    anomaly_score, weights, allowance = anomaly_score[measured], weights[measured], novelty.allowance[-1]
    novelty = replace(novelty, limit=max(limit_at(anomaly_score, weights, allowance, rate), 0.0))
    notes = describe_limit(rate, independent)
    if times is not None and (earlier := times[measured] < np.median(times)).any() and not earlier.all():
        limit = max(limit_at(anomaly_score[earlier], weights[earlier], allowance, rate), 0.0)
        notes += describe_drift(anomaly_score[~earlier] > limit, rate)
    return novelty, notes


def describe_limit(rate: float, held_out: int, how_near: str = "at most") -> list[str]:
    if not rate:
        return []
    if not held_out:
        return ["Novelty: no item could be held out, so the limit assumes exactly Gaussian classes."]
    notes = [f"Novelty: the limit is set to flag {how_near} {rate:.2%} of normal items, on {held_out:,} held out."]
    if held_out < math.ceil(1 / rate):
        needed = items_needed(rate, 0.95)
        notes.append(f"That rate cannot be verified from so few (it takes {needed:,}), so the limit is extrapolated.")
    return notes


def describe_drift(is_flagged: Bools, rate: float) -> list[str]:
    """`is_flagged` is of the later items, by what the earlier ones showed."""
    if (later := is_flagged.mean()) <= 3 * rate + 3 / len(is_flagged):
        return []
    return [
        f"That rate cannot be met for long: a limit from the earlier items flags {later:.0%} of the later. "
        "The data drift; train on a longer stretch, or give the drifting channels a baseline."
    ]
