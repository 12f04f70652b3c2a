"""The warm-up of a new class. It cannot tell an outlier among its first rows, so it checks them again as more come."""

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.model import Model
from beltwise.detectors.online import em
from beltwise.detectors.rows import sealed

WeightedRows = list[tuple[Floats, float]]
"""Items' rows, each with its label's weight."""

LEAST_ROWS = 8
"""For a median and a quartile that one outlier does not move."""
_GLITCH, _PULLED_TO = 30, 4
"""In units of the deviation from the median that three rows in four stay within."""


def joined(examples: WeightedRows) -> tuple[Floats, Floats]:
    """All the rows, and a weight for each."""
    items, weights = zip(*examples, strict=True)
    return np.concatenate(items), np.array(weights).repeat(list(map(len, items)))


def remove(examples: WeightedRows, rows: Floats) -> bool:
    """Remove an item. Returns whether it was there."""
    for at, (item, _) in enumerate(examples):
        if np.array_equal(item, rows, equal_nan=True):
            del examples[at]
            return True
    return False


def pull_in_glitches(examples: WeightedRows, model: Model) -> bool:
    """Move outliers nearer to the median, in place. Returns whether there were any."""
    rows: Floats = np.concatenate([item for item, _ in examples])
    columns = model.transform.columns[_may_hold_glitches(rows)[model.transform.columns]]
    if not len(columns):
        return False
    known = np.isfinite(rows).sum(axis=0)
    columns = columns[known[columns] >= LEAST_ROWS]
    centre = _quantile(rows[:, columns], known[columns], 0.5)
    deviation = abs(rows[:, columns] - centre)
    usual = _quantile(deviation, known[columns], 0.75)
    limit = np.where(usual > 0, _GLITCH * usual, np.inf)  # a feature that is mostly constant says nothing
    if not (deviation > limit).any():
        return False
    for item, _ in examples:
        off = item[:, columns] - centre
        item[:, columns] = np.where(abs(off) > limit, centre + np.sign(off) * _PULLED_TO * usual, item[:, columns])
    return True


def refit_class(model: Model, examples: WeightedRows, k: int) -> None:
    """Class k forgets all but these rows. Subtracting a glitch would leave its round-off behind."""
    rows, weights = joined(examples)
    z = model.transform.apply(rows)
    for member in model.members:
        member.statistics.means[member.slots(k)] = np.nan_to_num(_quantile(z, np.isfinite(z).sum(axis=0), 0.5))
        member.statistics.scatters[member.slots(k)] = 0
    em.step(model, sealed(rows[:1]), np.zeros(1), k, 1e-9)  # brings the factors up to date
    em.step(model, sealed(rows), weights, k, 1.0)


def _may_hold_glitches(rows: Floats) -> Bools:
    """For each column, without sorting. Beside a glitch three rows in four lie in a narrow band, so fewer pairs than
    a quarter of the rows can be further apart than that is wide."""
    half, band = len(rows) // 2, (np.fmax.reduce(rows) - np.fmin.reduce(rows)) * (2 / _GLITCH)
    suspects: Bools = (abs(rows[:half] - rows[len(rows) - half :]) > band).sum(axis=0) < len(rows) / 4
    return suspects


def _quantile(values: Floats, known: Ints, share: float) -> Floats:
    """Of each column's `known` values. numpy's `nanquantile` loops over the columns in Python."""
    quantiles: Floats = np.sort(values, axis=0)[(known * share).astype(int), np.arange(len(known))]
    return quantiles
