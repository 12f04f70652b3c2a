"""Slip by a whole item joins each part to its neighbour's. The uneven gaps between the items give it away.

No level of noise is learnt here, so a line that is merely noisy cannot talk itself into doubt.
"""

import numpy as np

from beltwise.detectors.arrays import Floats

_COMPARED = 8
"""Parts of each sensor, back from a pair."""
_SHIFTS = 4
"""Items, either way."""
KEPT = _COMPARED + 2 * _SHIFTS


def evidence_of_slip(up: list[float], down: list[float], usual_lag: float, tolerance: float) -> float:
    """By how many tolerances, in all, the parts before a pair line up better if that is taken for two neighbours.

    Args:
        up, down: The travels of two sensors' latest parts, each ending with the pair's.
    """
    travels = np.array([*up[-1 - _COMPARED : -1], *down[-1 - _COMPARED : -1]])
    is_down = np.arange(len(travels)) >= min(len(up) - 1, _COMPARED)
    shifted = [down[-1] - each for each in up[-1 - _SHIFTS : -1]] + [each - up[-1] for each in down[-1 - _SHIFTS : -1]]
    lags = np.array([down[-1] - up[-1], usual_lag, *shifted])[:, None]
    misfits = np.where(is_down, _misfits(travels - lags, up, tolerance), _misfits(travels + lags, down, tolerance))
    gains = np.fmin(misfits[0], misfits[1]) - misfits[2:]
    # They are summed back in time, since the slip may just have begun.
    return float(np.nancumsum(gains[:, np.argsort(-travels)], axis=1).max(initial=0))


def _misfits(due: Floats, others: list[float], tolerance: float) -> Floats:
    """To the nearest of the others, in tolerances and at most 1. NaN beyond their ends, where nothing is known."""
    nearest = abs(due[..., None] - others).min(axis=-1) / tolerance
    return np.where((others[0] - tolerance < due) & (due < others[-1] + tolerance), np.minimum(nearest, 1), np.nan)
