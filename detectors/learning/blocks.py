"""Learning from a block of labelled rows at once."""

from dataclasses import replace

import numpy as np

from beltwise.detectors.archive import copied
from beltwise.detectors.arrays import Floats, Values
from beltwise.detectors.learning import growth, online_em
from beltwise.detectors.model import Model
from beltwise.detectors.names import name_of
from beltwise.detectors.rows import sealed
from beltwise.detectors.training.reading import ranked


def taught(model: Model, rows: Floats, y: Values, weights: Floats) -> Model:
    """A model that has seen these rows too, as training would take them: none is bounded, doubted or forgotten."""
    model, (labels, truth) = copied(model), ranked(y, "y")
    usable = (weights > 0) & ~np.isnan(rows).all(axis=1) & ~np.isinf(rows).any(axis=1)
    for place, label in enumerate(labels):
        own, own_weights = rows[usable & (truth == place)], weights[usable & (truth == place)]
        if len(own) and (model.is_blank or name_of(label) not in model.class_names):
            model, _ = growth.with_class(model, label, own[0], own_weights[0])
            own, own_weights = own[1:], own_weights[1:]
        if len(own):
            online_em.step(model, sealed(own), own_weights, model.class_names.index(name_of(label)), 1.0)
    counts = model.members[0].class_counts
    return copied(replace(model, shares=counts / counts.sum(), updates=model.updates + len(y), certificate=None))
