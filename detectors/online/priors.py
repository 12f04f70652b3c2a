"""The class mix, estimated from items that have no labels."""

import numpy as np
from msgspec import Struct

from beltwise.detectors.arrays import Bools, Floats
from beltwise.detectors.kernels.risks import weighed

WINDOW = 1000
"""Items for each estimate: about ten of a class with a prior of 1%."""
_PACE = 0.25
"""Of the way to each new estimate, so that one lot does not set the priors."""
_LEEWAY = 10.0
"""The factor by which they may differ from those stated."""


def estimate_priors(log_likelihoods: Floats, tolerance: float = 1e-9) -> Floats:
    """The priors under which these (items, classes) scores are likeliest, by EM."""
    scores = np.array(log_likelihoods, np.float64, order="C")
    priors = np.full(scores.shape[1], 1 / scores.shape[1])
    for _ in range(round(tolerance**-0.4)):
        before, priors = priors, weighed(scores, np.log(np.maximum(priors, 1e-300)))[0].mean(axis=0)
        if abs(priors - before).max() < tolerance:
            break
    return priors


class PriorTracker(Struct):
    stated: Floats
    priors: Floats
    window: Floats
    """(WINDOW, classes). A flagged item's row is NaN."""
    filled: int = 0

    @classmethod
    def of(cls, stated: Floats) -> "PriorTracker":
        return cls(stated, stated, np.zeros((WINDOW, len(stated))))

    @property
    def room(self) -> int:
        return WINDOW - self.filled

    def add(self, scores: Floats, flagged: Bools) -> None:
        """At most `room` items. The priors move when the window is full."""
        self.window[self.filled : self.filled + len(scores)] = np.where(flagged[:, None], np.nan, scores)
        self.filled = (self.filled + len(scores)) % WINDOW
        if self.filled == 0 and len(usable := self.window[~np.isnan(self.window[:, 0])]) >= WINDOW / 2:
            moved = self.priors + _PACE * (estimate_priors(usable, 1e-5) - self.priors)
            bounded = np.clip(moved, self.stated / _LEEWAY, self.stated * _LEEWAY)
            self.priors = bounded / bounded.sum()
