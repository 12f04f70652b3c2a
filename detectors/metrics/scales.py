"""Signs that another detector's scores do not mean what the measures take them to."""

import numpy as np

from beltwise.detectors.metrics.detection import area_under_roc
from beltwise.detectors.metrics.trials import Side, Trials

_STANDARD_ERRORS = 2.0
"""A detector that merely knows nothing is then called inverted about one time in forty."""


def is_inverted(trials: Trials) -> bool:
    """Whether targets score lower than the others by more than chance, by Mann and Whitney's test."""
    if not trials.has_both:
        return False
    m, n = _effective_size(trials.targets), _effective_size(trials.others)
    return bool(area_under_roc(trials) < 0.5 - _STANDARD_ERRORS * np.sqrt((m + n + 1) / (12 * m * n)))


def why_no_ratios(trials: Trials) -> str | None:
    """Log-likelihood ratios of two classes lie on both sides of zero, unless they all are zero."""
    if not trials.has_both:
        return None
    sides = trials.targets.scores, trials.others.scores
    low, high = min(side[0] for side in sides), max(side[-1] for side in sides)
    if low < 0 < high or low == high == 0:
        return None
    if low >= 0 and high <= 1:
        return "they all lie between 0 and 1, as probabilities do"
    return f"none of them is {'below' if low >= 0 else 'above'} 0"


def _effective_size(side: Side) -> float:
    return len(side.scores) if side.weights is None else float(side.total**2 / (side.weights**2).sum())
