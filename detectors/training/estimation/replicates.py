"""Finding the rows that are scans of one item, so that they are held out together.

Among hundreds of features, one scan gives another away. Validation would then promise too much, and the limit of
novelty would flag new items.
"""

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.parts.projection import MOST_DEVIATIONS
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.estimation.projecting import Axes, class_means, row_keys
from beltwise.detectors.training.estimation.scaling import automatic_transform

_ROWS_TO_COMPARE = 1000
"""Replicates are looked for among so many neighbouring rows, since the work grows with the cube."""
_RANKS_TO_COMPARE_IN = np.array([4, 8, 16, 32])
_ALIKE_BY_CHANCE = 0.02
"""About this share of independent Gaussian rows are taken for replicates, which does no harm."""
_LEAST_COSINE = 0.8
"""Real classes are not Gaussian, and their rows come closer by chance."""
MOST_REPLICATES = 10
"""More rows that are alike are a variety, which the line will see again, and which must not be held out whole."""
_NOTABLE_SHARE = 0.25
"""The report tells of replicates if they make up more of the rows than this. Fewer are mostly chance."""


def replicate_groups(examples: Examples, discrete: Ints) -> Ints:
    """(rows,): the number of each one's item. Exact copies are always of one item."""
    _, firsts, copies = np.unique(row_keys(examples.rows), return_index=True, return_inverse=True)
    groups = np.arange(len(examples))
    for rows in np.array_split(np.sort(firsts), len(firsts) // _ROWS_TO_COMPARE + 1):
        own = examples.take(rows)
        z = np.nan_to_num(automatic_transform(own, own, discrete, curved=False).apply(own.rows))
        truth = np.unique(own.truth, return_inverse=True)[1]
        are_alike = _alike_beyond_chance(np.clip(z, -MOST_DEVIATIONS, MOST_DEVIATIONS), truth)
        sizes = are_alike.sum(axis=1)
        is_replicate = (sizes > 1) & (sizes <= MOST_REPLICATES)
        groups[rows[is_replicate]] = rows[are_alike[is_replicate].argmax(axis=1)]
    return np.unique(groups[firsts[copies]], return_inverse=True)[1]


def _alike_beyond_chance(z: Floats, truth: Ints) -> Bools:
    """(rows, rows): the pairs of one class that deviate from its mean in the same direction.

    Scans of one item agree in the components that carry signal. How many those are is unknown, so several are tried.
    """
    from scipy.special import betaincinv

    deviations = z - class_means(z, truth)[truth]
    axes = Axes.of(deviations)
    white = axes.along(deviations) / np.sqrt(axes.variances)
    are_alike = np.zeros((len(z), len(z)), bool)
    for rank in _RANKS_TO_COMPARE_IN[white.shape[1] >= _RANKS_TO_COMPARE_IN]:
        directions = white[:, :rank] / np.maximum(np.linalg.norm(white[:, :rank], axis=1, keepdims=True), 1e-12)
        by_chance = np.sqrt(1 - betaincinv((rank - 1) / 2, 0.5, _ALIKE_BY_CHANCE / len(z)))
        are_alike |= directions @ directions.T > max(by_chance, _LEAST_COSINE)
    are_alike &= truth[:, None] == truth
    return are_alike


def describe_replicates(groups: Ints) -> list[str]:
    if (items := groups.max() + 1) > (1 - _NOTABLE_SHARE) * len(groups):
        return []
    return [
        f"The {len(groups):,} rows seem to be scans of {items:,} items, so like rows are held out together. "
        "If you know which rows belong together, give them as groups."
    ]
