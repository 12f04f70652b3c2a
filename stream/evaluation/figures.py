"""What a report is made of. It needs no model, so that `metrics` does not wait for the compiler."""

import math
from typing import Any, NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.metrics.confusion import Estimate
from beltwise.detectors.metrics.detection import Stakes
from beltwise.detectors.metrics.trials import Trials
from beltwise.detectors.metrics.tuning import Tuner


class TwoWay(NamedTuple):
    """The choice between passing and catching, with the good classes taken as one."""

    loss: Floats
    """(good and target, passed and caught)"""
    prior: float

    @property
    def priors(self) -> Floats:
        return np.array([1 - self.prior, self.prior])

    @property
    def stakes(self) -> Stakes | None:
        """None if one action is never worse than the other, so that there is nothing to choose."""
        miss, false_alarm = self.loss[1, 0] - self.loss[1, 1], self.loss[0, 1] - self.loss[0, 0]
        return Stakes(self.prior, miss, false_alarm) if min(miss, false_alarm) > 0 and 0 < self.prior < 1 else None

    def tuned(self, tuner: Tuner, spare_cost: float) -> dict[str, float] | None:
        """The best threshold for these items, with costs in the policy's own unit that include `spare_cost`."""
        if (stakes := self.stakes) is None or not tuner.trials.has_both:
            return None
        best = tuner.tune(stakes)
        floor = self.priors @ self.loss.diagonal() + spare_cost
        return {
            "threshold": best.threshold,
            "optimistic_cost": floor + best.optimistic * stakes.constant_cost,
            "held_out_cost": floor + best.held_out * stakes.constant_cost,
        }


class Summary(NamedTuple):
    figures: dict[str, Any]
    trials: Trials
    threshold: float | None
    choice: TwoWay
    names: tuple[str, str]
    """Of the others, and of the target."""
    are_ratios: bool = True
    """Whether the scores are log-likelihood ratios."""


def plain(value: Any) -> Any:
    """Ready for JSON, where a number that is unknown or infinite is null."""
    if isinstance(value, Estimate):
        value = value._asdict()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and np.isfinite(value).all():
        return value.tolist()  # a chart has thousands of numbers
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def context_title(name: str) -> str:
    return f"the context {name!r}" if name else "the main context"
