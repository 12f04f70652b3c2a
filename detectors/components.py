"""The Gaussians of a textbook model, in the features' own units."""

from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.model import Model
from beltwise.detectors.names import name_of


class Gaussian(NamedTuple):
    share: float
    mean: Floats
    covariance: Floats


def class_index(model: Model, label: object) -> int:
    if name_of(label) not in model.class_names:
        raise InputError(f"{label!r} is not a class; {suggestion(name_of(label), model.class_names)}")
    return model.class_names.index(name_of(label))


def gaussians(model: Model, label: object) -> list[Gaussian]:
    """A class's components, with any regularisation. A feature that never varied in training has NaN."""
    if model.calibration or model.trackers or model.discrete or model.item_features:
        raise InputError("only a textbook model of continuous features has a closed form; train with `covariance`")
    member, transform, width = model.primary, model.transform, len(model.features)
    slots, used = member.slots(class_index(model, label)), transform.columns
    counts, found = member.statistics.counts[slots], []
    for count, z, scaled in zip(counts, member.statistics.means[slots], member.covariances(slots), strict=True):
        mean, covariance = np.full(width, np.nan), np.full((width, width), np.nan)
        mean[used] = transform.centre + z * transform.scale
        covariance[np.ix_(used, used)] = scaled * np.outer(transform.scale, transform.scale)
        found.append(Gaussian(float(count / counts.sum()), mean, covariance))
    return found
