"""Learning from a block of labelled rows at once."""

from dataclasses import replace

import numpy as np

from beltwise.detectors.arrays import Floats, Values
from beltwise.detectors.learning import growth, online_em
from beltwise.detectors.model import Model
from beltwise.detectors.names import name_of
from beltwise.detectors.rows import sealed
from beltwise.detectors.training.data.reading import faulty_rows, ranked


def taught(model: Model, rows: Floats, y: Values, weights: Floats) -> Model:
    """A model that has seen these rows too, as training would take them: none is bounded, doubted or forgotten."""
    rows = sealed(rows)
    # Only the statistics change in place, so the rest is shared with the old model.
    members = tuple(replace(member, statistics=member.statistics.copy()) for member in model.members)
    discrete = model.discrete and replace(model.discrete, counts=model.discrete.counts.copy())
    model, (labels, truth) = replace(model, members=members, discrete=discrete), ranked(y, "y")
    truth[np.logical_or(*faulty_rows(rows)) | (weights <= 0)] = -1
    for place, label in enumerate(labels):
        chosen = (truth == place).nonzero()[0]
        own, own_weights = rows.take(chosen, axis=0), weights[chosen]
        if len(own) and (model.is_blank or name_of(label) not in model.class_names):
            model, _ = growth.with_class(model, label, own[0], own_weights[0])
            own, own_weights = own[1:], own_weights[1:]
        if len(own):
            online_em.step(model, sealed(own), own_weights, model.class_names.index(name_of(label)), 1.0)
    counts = model.members[0].class_counts
    members = tuple(map(replace, model.members))  # without the factors, which a stored model would not have either
    shares, updates = counts / counts.sum(), model.updates + len(y)
    return replace(model, members=members, shares=shares, updates=updates, certificate=None)
