"""Learning from a block of labelled rows at once."""

from dataclasses import replace

import numpy as np

from beltwise.detectors.arrays import Floats, Ints, Values
from beltwise.detectors.model import Model
from beltwise.detectors.names import name_of
from beltwise.detectors.online import growth
from beltwise.detectors.parts.transform import is_complete
from beltwise.detectors.rows import sealed
from beltwise.detectors.training.data.reading import faulty_rows, ranked


def with_block(model: Model, rows: Floats, y: Values, weights: Floats) -> Model:
    """A model that has seen these rows too, as training would take them: none is bounded, doubted or forgotten."""
    rows = sealed(rows)
    # Only the statistics change in place, so the rest is shared with the old model.
    members = tuple(member.replace(statistics=member.statistics.copy()) for member in model.members)
    discrete = model.discrete and replace(model.discrete, counts=model.discrete.counts.copy())
    model, (labels, truth) = replace(model, members=members, discrete=discrete), ranked(y, "y")
    truth[np.logical_or(*faulty_rows(rows)) | (weights <= 0)] = -1
    for place, label in enumerate(labels):
        chosen = (truth == place).nonzero()[0]
        if len(chosen) and (model.is_blank or name_of(label) not in model.class_names):
            model, _ = growth.with_class(model, label, rows[chosen[0]], weights[chosen[0]])
            chosen = chosen[1:]
        if len(chosen):
            _add(model, rows, weights, chosen, model.class_names.index(name_of(label)))
    counts = model.primary.class_counts
    members = tuple(
        member.replace() for member in model.members
    )  # without the factors, which a stored model would not have either
    shares, updates = counts / counts.sum(), model.updates + len(y)
    return replace(model, members=members, shares=shares, updates=updates, certificate=None)


def _add(model: Model, rows: Floats, weights: Floats, chosen: Ints, k: int) -> None:
    """The first step of EM, in place. The factors stay as they were when first needed, as in a pass of training."""
    for tiles, own_weights in model.transform.in_parts(rows, weights, chosen):
        complete = is_complete(tiles)
        for member in model.members:
            if complete and member.bounds[k + 1] - member.bounds[k] == 1:  # which needs no factors at all
                member.statistics.add(member.bounds[k], tiles.values, own_weights)
            else:
                member.gather(tiles, own_weights, k, member.statistics)
    if model.discrete:
        model.discrete.count(rows[chosen], weights[chosen], k)
