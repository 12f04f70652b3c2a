"""From rows to each item's scores, anomaly score and flags, in one call: for one frame, Python would cost the most."""

import math
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Bits, Floats, Ints
from beltwise.detectors.flags import Flag
from beltwise.detectors.kernels.compiling import Fields, inlined, kernel
from beltwise.detectors.kernels.densities import Mixtures, add_scores
from beltwise.detectors.kernels.tiles import tile_rows, untile
from beltwise.detectors.kernels.trackers import Trackers, score_trackers
from beltwise.detectors.kernels.vectors.lanes import allocate, zero_tiles

_NOVEL, _INFINITE, _BLANK = int(Flag.NOVEL), int(Flag.INFINITE), int(Flag.BLANK)
_NUMBERS_IN_CACHE, _LEAST_ROWS = 1 << 14, 1024


class ScoringParameters(NamedTuple):
    """The parts of a model that the kernel reads, besides its mixtures."""

    columns: Ints
    steps: Floats
    weights: Floats
    bias: Floats
    allowance: Floats
    limit: float
    depth: float
    length_power: float
    is_calibrated: bool


@inlined
def _pool(
    scores: Floats, usable: Floats, length_power: float, bias: Floats, bias_weight: float, pooled: Floats
) -> None:
    """An item without a usable row keeps scores of zero, so that its posteriors are the priors."""
    length = 0
    for row in range(len(usable)):
        length += usable[row] > 0
    scale = 1.0 if length == 1 else float(length) ** -length_power
    for k in range(len(pooled)):
        summed = 0.0
        for row in range(len(scores)):
            summed += scores[row, k]
        pooled[k] = summed * scale + bias_weight * bias[k] if length else 0.0


@inlined
def _inspect(
    rows: Floats, observed: Floats, usable: Floats, nearest: Floats, parameters: ScoringParameters
) -> tuple[float, int]:
    """Strangeness is the mean excess of a row's squared distance over the allowance for its number of features."""
    excess, measured, known, infinite = 0.0, 0, 0.0, 0
    for row in range(len(rows)):
        known += usable[row]
        if observed[row]:
            excess += nearest[row] - parameters.allowance[int(observed[row])]
            measured += 1
        for j in range(rows.shape[1] if observed[row] < rows.shape[1] else 0):
            infinite |= math.isinf(rows[row, j])
    anomaly_score = excess / measured if measured else -np.inf
    return anomaly_score, (anomaly_score > parameters.limit) * _NOVEL | infinite * _INFINITE | (known == 0) * _BLANK


@inlined
def _finish(
    rows: Floats,
    bounds: Ints,
    known: tuple[Floats, Floats, Floats],
    raw: Floats,
    parameters: ScoringParameters,
    start: int,
    results: tuple[Floats, Floats, Bits],
) -> None:
    """For the items from `start` on that these rows hold."""
    (observed, usable, nearest), (terms, anomaly_score, flags) = known, results
    pooled_terms = len(terms) if len(bounds) else int(parameters.is_calibrated)
    if not (pooled_terms or len(flags)):
        return
    for item in range(len(bounds) - 1 if len(bounds) else len(rows)):
        a, b = (bounds[item] - bounds[0], bounds[item + 1] - bounds[0]) if len(bounds) else (item, item + 1)
        for term in range(pooled_terms):
            own = raw[term, a:b] if len(bounds) else raw[term, start + a : start + b]
            power = 1.0 if term else parameters.length_power
            _pool(own, usable[a:b], power, parameters.bias, term == 0, terms[term, start + item])
        if len(flags):
            verdict = _inspect(rows[a:b], observed[a:b], usable[a:b], nearest[a:b], parameters)
            anomaly_score[start + item], flags[start + item] = verdict


@kernel
def score_items(
    rows: Floats,
    bounds: Ints,
    start: int,
    stop: int,
    parameter_fields: Fields,
    members: tuple[Fields, ...],
    trackers: Fields | None,
    discrete: Floats,
    terms: Floats,
    anomaly_score: Floats,
    flags: Bits,
) -> None:
    """Fill the last three for the items from `start` up to `stop`. Empty `flags` spare the inspection.

    `rows` are just theirs. With empty `bounds`, every row is an item. `discrete` is empty, or for each row the scores
    of its discrete features and then their number. `terms` is (1 + trackers, items, classes).
    """
    classes, parameters, last = terms.shape[2], ScoringParameters(*parameter_fields), 0
    step = max(_NUMBERS_IN_CACHE // max(rows.shape[1], classes) // _LEAST_ROWS, 1) * _LEAST_ROWS
    while start < stop:
        end, own_bounds = min(start + step, stop), bounds
        if len(bounds):
            end = start + 1
            while end < stop and bounds[end + 1] - bounds[start] <= step:
                end += 1
            own_bounds = bounds[start : end + 1]
        first, last = last, last + (bounds[end] - bounds[start] if len(bounds) else end - start)
        raw, at = (np.empty((len(terms), last - first, classes)), 0) if len(bounds) else (terms, start)

        values, observed, log_gain = tile_rows(rows[first:last], parameters.columns, parameters.steps)
        fused, nearest = zero_tiles(len(values), classes), allocate(len(values)).reshape(-1)
        for member in range(len(parameters.weights) - 1, -1, -1):  # the first member's distances are the ones that stay
            add_scores(
                values,
                observed,
                Mixtures(*members[member]),
                parameters.weights[member],
                parameters.depth,
                fused,
                nearest,
            )
        untile(fused, log_gain, not parameters.is_calibrated, raw[0, at : at + last - first])
        if trackers is not None:
            score_trackers(Trackers(*trackers), values, observed, raw, at, last - first, nearest)
        usable = observed.reshape(-1).copy() if len(discrete) else observed.reshape(-1)
        for row in range(last - first if len(discrete) else 0):
            usable[row] += discrete[first + row, classes]
            for k in range(classes):
                raw[0, at + row, k] += discrete[first + row, k]
        known = observed.reshape(-1), usable, nearest
        _finish(rows[first:last], own_bounds, known, raw, parameters, start, (terms, anomaly_score, flags))
        start = end


@kernel
def blend_terms(terms: Floats, weights: Floats) -> Floats:
    """The weighted sum over the first axis, in a fixed order."""
    blended = np.zeros(terms.shape[1:])
    for term in range(len(weights)):
        source, target = terms[term].reshape(-1), blended.reshape(-1)
        for at in range(len(target)):
            target[at] += weights[term] * source[at]
    return blended
