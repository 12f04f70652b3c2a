"""The comparison of an adapted model with the one that it started from, on fresh labels."""

import math

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.risks import weighed
from beltwise.detectors.model import Model

_LABELS_AT_ONCE, _LEAST_NOISE = 32, 0.01
_NATS_ALLOWED_A_LABEL, _NATS_TO_FALL_BACK = 0.02, 30.0


class Guard(Struct):
    anchor: Model
    fresh: list[tuple[Floats, int, float, float]] = field(default_factory=list)
    """Rows, class, the adapted model's posterior for it before the label was known, and weight."""
    excess: float = 0.0
    """A CUSUM of how much greater the adapted model's log loss has been."""
    priors: list[list[float]] = field(default_factory=list)
    """Behind each fresh posterior. The anchor is given the same, so that the class mix favours neither."""

    @property
    def is_breached(self) -> bool:
        return self.excess > _NATS_TO_FALL_BACK

    def note(
        self, rows: Floats, name: str, belief: float, weight: float, noise: float, priors: dict[str, float]
    ) -> None:
        """`noise` is the share of labels thought to be wrong."""
        if math.isnan(belief) or weight == 0:
            return
        names = self.anchor.class_names  # a class that it lacks is -1, and counts against it
        self.fresh.append((rows.copy(), names.index(name) if name in names else -1, belief, weight))
        self.priors += [[priors[each] for each in names]] * (len(self.fresh) - len(self.priors))
        if len(self.fresh) < _LABELS_AT_ONCE:
            return
        items, truth, adapted, weights = zip(*self.fresh, strict=True)
        log_priors, anchor = np.log(np.maximum(self.priors, 1e-300)), self.anchor
        self.fresh, self.priors = [], []
        evidence = anchor.assess_rows(np.concatenate(items), np.cumsum([0, *map(len, items)]))
        posterior, _ = weighed(evidence.scores + log_priors, np.zeros(len(names)))
        trained = posterior[np.arange(len(truth)), truth] * (np.array(truth) >= 0)
        # Allowing for wrong labels bounds each loss, and stops them from favouring whichever model is less sure.
        floor = max(noise, _LEAST_NOISE) / max(len(anchor.labels) - 1, 1)
        for step in (np.log((trained + floor) / (np.array(adapted) + floor)) - _NATS_ALLOWED_A_LABEL) * weights:
            self.excess = max(0.0, self.excess + float(step))


def belief_in(scores: Floats, priors: list[float], k: int) -> float:
    """The posterior of class k. A score of NaN is a class that was not known."""
    own, pairs = scores.item(k), zip(scores.tolist(), priors, strict=True)
    if math.isnan(own):
        return own
    return priors[k] / sum(prior * math.exp(min(score - own, 700)) for score, prior in pairs if score == score)
