"""Caps on an error rate, which hold for a stated confidence however few items they were set on."""

import math
from bisect import bisect_right

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Bits, Floats, Ints


class Certificate(Struct, frozen=True, eq=False):
    """What one version of a model made of labelled items that it had never seen."""

    truth: Ints
    """(items,): class indices."""
    scores: Floats
    """(items, classes)"""
    anomaly_score: Floats = field(name="strangeness")
    flags: Bits


def items_needed(rate: float, confidence: float) -> int:
    """The fewest held-out items that can bound an error rate."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-rate))


def upper_limit(scores: Floats, rate: float, confidence: float) -> float | None:
    """The lowest score that at most `rate` of such scores exceed, with this confidence; None if they are too few.

    It is an order statistic: were the true rate any higher, so few exceedances would be unlikely under the binomial.
    """
    from scipy.special import bdtr

    if len(scores) < items_needed(rate, confidence):
        return None
    allowed = bisect_right(range(len(scores)), 1 - confidence, key=lambda k: float(bdtr(k, len(scores), rate))) - 1
    place = len(scores) - 1 - max(allowed, 0)
    return float(np.partition(scores, place)[place])
