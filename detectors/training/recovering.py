"""The training settings that can be read back from a model, which does not store them."""

from typing import Any

import numpy as np
from msgspec import UNSET
from scipy.special import chdtrc

from beltwise.detectors.model import Model
from beltwise.detectors.parts.member import TEXTBOOK_SHRINKAGE

CAP_SETS_NOVELTY = "Novelty: the cap sets the limit, in place of any rate."
"""The line in the report of a model on which `novelty_rate` has no effect."""


def trained_with(model: Model) -> dict[str, Any]:
    """By their names in `Training`. Those that leave no sure trace, such as the seed, are absent."""
    member = model.primary
    calibration = model.calibration
    kinds = {shrinkage: kind for kind, shrinkage in TEXTBOOK_SHRINKAGE.items()}
    covariance = kinds.get(member.shrinkage._replace(prior=0.0))
    if (good_only := model.novelty.good_only) is not UNSET:  # its textbook model may have a floor
        covariance = None if len(good_only.mode) else kinds.get(member.shrinkage._replace(prior=0.0, floor=0.0))
    found: dict[str, Any] = {
        "covariance": covariance,
        "calibration": calibration and ("isotonic" if calibration.curve else "affine"),
        "item_features": list(model.item_features),
        "projection": model.is_projected,
        "discrete": [model.features[at] for at in model.discrete.columns] if model.discrete else [],
    }
    if len(model.labels) == 1:  # there is nothing to calibrate
        del found["calibration"]
    if covariance is None:
        found["components"] = None
    elif not model.updates:  # a line may grow and merge them
        found["components"] = int(np.diff(member.bounds).max())
    if model.feed.front_end and model.feed.front_end.monitor:  # it has a rate of its own
        found["novelty_rate"] = None
    elif CAP_SETS_NOVELTY not in model.report and len(allowance := model.novelty.allowance) > 1:
        rate = 0.0 if np.isinf(model.novelty.limit) else chdtrc(1, allowance[1])  # the allowance is its quantile
        rate = rate if good_only is UNSET else good_only.rate
        found["novelty_rate"] = float(f"{rate:.9g}")
    return found
