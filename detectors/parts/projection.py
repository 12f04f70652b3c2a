"""Wide rows as a few coordinates, which the members model in place of the features."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import Fields, inlined, kernel
from beltwise.detectors.kernels.vectors.lanes import WIDTH, Lanes, load_part, multiply_add, splat, store_part, total
from beltwise.detectors.kernels.vectors.products import BLOCK, Block, dot
from beltwise.detectors.parts.transform import Transform

MOST_DEVIATIONS = 10.0
"""A feature counts up to so many standard deviations, except toward the largest residual."""
RESIDUALS = 2
"""The last coordinates: the logs of the mean squared residual and of the largest, in units of each one's noise."""
_LEAST_SHARE_SEEN = 0.25
"""A coordinate is missing if the features that are present hold less than this share of what it measures."""
_LEAST_RELIABILITY = 1 / 3
"""With less, all the coordinates are missing. What still seems to tell is then mostly noise that the axes fitted."""
_LEAST_SQUARE = 1e-12
_NUMBERS_AT_ONCE = 1 << 17


class _Factors(NamedTuple):
    """What the kernels read of a projection."""

    axes: Floats
    variances: Floats
    noise: Floats
    discriminants: Floats
    loadings: Floats
    """(features, components): the axes, each feature in units of its noise."""
    precision: Floats
    """(components, components): of the components, given a complete row."""
    least_share: float
    contrasts: Floats
    """(contrasts, components): their weights on the components."""
    contrasts_of_residuals: Floats
    """(contrasts, features): their weights on the residuals, by way of the discriminants."""


@dataclass(frozen=True, eq=False)
class Projection:
    """Principal components, then discriminant scores, then the size of what the components leave over.

    The components and the noise are a covariance of low rank plus a diagonal. A missing feature takes its conditional
    mean under that. The members cannot tell such a guess from a reading, so a row also gets a reliability.
    """

    transform: Transform
    axes: Floats
    """(components, features), orthonormal."""
    variances: Floats
    """(components,)"""
    noise: Floats
    """(features,): the standard deviation of each residual."""
    discriminants: Floats
    """(scores, features)"""
    limits: Floats
    """(2, coordinates): the least and the most. They keep the rows that it was fitted on, which lie nearer to the axes
    and further from other classes than any new row, from looking novel."""
    kept: int = 0
    """So many columns of a row stay before its coordinates, so that discrete features keep their places.
    If there are contrasts, the last of these columns is the row's reliability instead."""
    least_share: float = _LEAST_SHARE_SEEN
    """The residuals' sizes are missing unless more than this share of the features are present."""
    contrasts: Floats = field(default_factory=lambda: np.empty((0, 0)))
    """(contrasts, components + scores): the directions in which the classes differ. Within a class, each has a
    variance equal to the share of its whole variance that lies between the classes."""

    @property
    def coordinates(self) -> int:
        return len(self.axes) + len(self.discriminants) + RESIDUALS

    def apply(self, rows: Floats) -> Floats:
        """(rows, kept + coordinates). An infinite value stays visible."""
        projected = np.empty((len(rows), self.kept + self.coordinates))
        levels = self.kept - bool(len(self.contrasts))
        step = _NUMBERS_AT_ONCE // rows.shape[1] + 1
        for start in range(0, len(rows), step):
            own, into = rows[start : start + step], projected[start : start + step]
            into[:, :levels] = own[:, :levels]
            into[:, self.kept :], reliability = self.project(self.transform.apply(own))
            into[:, levels : self.kept] = reliability[:, None]
            into[np.isinf(own).any(axis=1), -1] = np.inf
        return projected

    def project(self, z: Floats) -> tuple[Floats, Floats]:
        """The coordinates and the reliabilities of rows that are transformed already."""
        coordinates, _, reliability = _project(np.ascontiguousarray(z), self._factors)
        return np.clip(coordinates, *self.limits), reliability

    def reliability(self, projected: Floats, bounds: Ints | None) -> Floats:
        """(items,): the factor by which marginalising the gaps shrinks log-likelihood ratios, at worst."""
        by_row = np.nan_to_num(projected[:, self.kept - 1], nan=1.0)
        return by_row if bounds is None else np.add.reduceat(by_row[: bounds[-1]], bounds[:-1]) / np.diff(bounds)

    def filled(self, z: Floats) -> Floats:
        """Transformed rows, clipped, with conditional means in their gaps."""
        return _project(np.ascontiguousarray(z), self._factors)[1]

    def residual_log_density(self, projected: Floats, share_seen: Floats) -> Floats:
        """(rows,), up to a constant: what the density of the coordinates lacks to be one of the features."""
        return np.nan_to_num(-0.5 * len(self.noise) * share_seen * np.exp(projected[:, -RESIDUALS]))

    def residual_distance(self, projected: Floats) -> Floats:
        """(rows,): the squared distance from the axes. The largest residual counts again, and without any clipping,
        or one faulty feature would be lost among so many."""
        mean, largest = np.nan_to_num(np.exp(projected[:, -RESIDUALS:]), posinf=0.0).T
        distance: Floats = len(self.noise) * mean + largest
        return distance

    def covariance(self, of_coordinates: Floats) -> Floats:
        """That of the transformed features."""
        components = slice(len(self.axes))
        return self.axes.T @ of_coordinates[components, components] @ self.axes + np.diag(self.noise**2)

    @cached_property
    def _factors(self) -> Fields:
        loadings = np.ascontiguousarray((self.axes / self.noise).T)
        precision = _precision(self.axes / self.noise, self.variances)
        of_components, of_scores = np.hsplit(self.contrasts, [len(self.axes)])
        of_residuals = np.einsum("cs,sj->cj", of_scores, self.discriminants[: of_scores.shape[1]], order="C")
        own = self.axes, self.variances, self.noise, self.discriminants
        return _Factors(*own, loadings, precision, self.least_share, of_components.copy(), of_residuals)[:]


@kernel
def _precision(scaled_axes: Floats, variances: Floats) -> Floats:
    """Not by BLAS, whose bits depend on its threads."""
    precision = np.empty((len(variances), len(variances)))
    for a in range(len(variances)):
        for b in range(len(variances)):
            precision[a, b] = dot(scaled_axes[a], scaled_axes[b])
        precision[a, a] += 1 / variances[a]
    return precision


@inlined
def _add_multiple(target: Floats, source: Floats, multiple: float) -> None:
    for j in range(len(source)):
        target[j] += multiple * source[j]


@inlined
def _invert(matrix: Floats) -> None:
    """In place, by Gauss-Jordan elimination. A positive definite matrix needs no pivoting."""
    for a in range(len(matrix)):
        row, scale = matrix[a], 1 / matrix[a, a]
        row[a] = 1.0
        for j in range(len(row)):
            row[j] *= scale
        for b in range(len(matrix)):
            if b != a:
                multiple, matrix[b, a] = matrix[b, a], 0.0
                _add_multiple(matrix[b], row, -multiple)


@inlined
def _fill(z: Floats, factors: _Factors, filled: Floats, covariance: Floats, room: Floats) -> None:
    """Put conditional means in the gaps of `filled`, and set the `covariance` of the components given the rest."""
    pull, expected = room[0], room[1]
    for a in range(len(pull)):
        pull[a] = 0.0
        for b in range(len(pull)):
            covariance[a, b] = factors.precision[a, b]
    for j in range(len(z)):
        loading = factors.loadings[j]
        if math.isnan(z[j]):
            for a in range(len(pull)):
                _add_multiple(covariance[a], loading, -loading[a])
        else:
            _add_multiple(pull, loading, filled[j] / factors.noise[j])
    _invert(covariance)
    for a in range(len(pull)):
        expected[a] = dot(covariance[a], pull)
    for j in range(len(z)):
        if math.isnan(z[j]):
            filled[j] = dot(factors.loadings[j], expected) * factors.noise[j]


@inlined
def _made_up_for_gaps(z: Floats, residual: Floats, weights: Floats, noise: Floats) -> float:
    """What a score lacks, if the missing features' residuals would have told the same as the others'. Without it, gaps
    would pull every item toward the commonest class."""
    whole = seen = told = 0.0
    for j in range(len(z)):
        part = (weights[j] * noise[j]) ** 2
        whole += part
        if not math.isnan(z[j]):
            seen += part
            told += weights[j] * residual[j]
    return told * (whole / seen - 1) if seen > _LEAST_SHARE_SEEN * whole else np.nan


@inlined
def _reliability(z: Floats, factors: _Factors, uncertainty: Floats) -> float:
    """Gaps add noise to each contrast, and its log-likelihood ratios fall as its variance within a class rises.

    `uncertainty` is the covariance that the gaps add to the components.
    """
    worst = 0.0
    for c in range(len(factors.contrasts)):
        weights = factors.contrasts[c]
        unknown = spread = 0.0
        for a in range(len(weights)):
            unknown += weights[a] * dot(uncertainty[a], weights)
            spread += weights[a] ** 2 * factors.variances[a]
        # Many small weights are just noise that was fitted, so the share that is seen goes by the large ones.
        variance = 0.0
        whole = seen = _LEAST_SQUARE**2
        for j in range(len(z)):
            part = (factors.contrasts_of_residuals[c, j] * factors.noise[j]) ** 2
            variance += part
            whole += part**2
            seen += 0.0 if math.isnan(z[j]) else part**2
        # A conditional mean shrinks toward the centre, so its error counts for more than its size.
        of_components = unknown * spread / max(spread - unknown, _LEAST_SQUARE)
        worst = max(worst, of_components + min(variance, 1.0) * (whole / seen - 1))
    return 1 / (1 + worst)


@inlined
def _allow_for_gaps(
    z: Floats, residual: Floats, covariance: Floats, when_complete: Floats, factors: _Factors, coordinates: Floats
) -> float:
    """Correct the coordinates of a row with gaps, or make them missing, and return its reliability."""
    components = len(factors.axes)
    for a in range(components):
        if not covariance[a, a] < (1 - _LEAST_SHARE_SEEN) * factors.variances[a]:
            coordinates[a] = np.nan
    for s in range(len(factors.discriminants)):
        coordinates[components + s] += _made_up_for_gaps(z, residual, factors.discriminants[s], factors.noise)
    if not len(factors.contrasts):
        return 1.0
    for a in range(components):
        _add_multiple(covariance[a], when_complete[a], -1.0)
    reliability = _reliability(z, factors, covariance)
    if reliability < _LEAST_RELIABILITY:
        coordinates[:] = np.nan
        return np.nan
    return reliability


@inlined
def _residual_sizes(z: Floats, filled: Floats, residual: Floats, factors: _Factors) -> tuple[float, float]:
    noise = factors.noise
    summed = largest = _LEAST_SQUARE
    seen = 0
    for j in range(len(z)):
        if not math.isnan(z[j]):
            summed += (residual[j] / noise[j]) ** 2
            largest = max(largest, ((residual[j] + (z[j] - filled[j])) / noise[j]) ** 2)
            seen += 1
    return (math.log(summed / seen), math.log(largest)) if seen > factors.least_share * len(z) else (np.nan, np.nan)


@inlined
def _less_multiples(sums: Block, lanes: Lanes, multiples: Floats, column: int) -> Block:
    return (
        multiply_add(lanes, -multiples[0, column], sums[0]),
        multiply_add(lanes, -multiples[1, column], sums[1]),
        multiply_add(lanes, -multiples[2, column], sums[2]),
        multiply_add(lanes, -multiples[3, column], sums[3]),
    )


@inlined
def _load_block(rows: Floats, at: int) -> Block:
    stop = rows.shape[1]
    return (
        load_part(rows[0], at, stop),
        load_part(rows[1], at, stop),
        load_part(rows[2], at, stop),
        load_part(rows[3], at, stop),
    )


@inlined
def _split(rows: Floats, axes: Floats, components: Floats, residuals: Floats) -> None:
    """Of `BLOCK` rows at once, since fetching an axis takes longer than applying it to one row."""
    features = rows.shape[1]
    for a in range(len(axes)):
        y0 = y1 = y2 = y3 = splat(0.0)
        for at in range(0, features, WIDTH):
            axis, block = load_part(axes[a], at, features), _load_block(rows, at)
            y0, y1 = multiply_add(axis, block[0], y0), multiply_add(axis, block[1], y1)
            y2, y3 = multiply_add(axis, block[2], y2), multiply_add(axis, block[3], y3)
        components[0, a], components[1, a] = total(y0), total(y1)
        components[2, a], components[3, a] = total(y2), total(y3)
    for at in range(0, features, WIDTH):
        block = _load_block(rows, at)
        for a in range(len(axes)):
            block = _less_multiples(block, load_part(axes[a], at, features), components, a)
        for row in range(BLOCK):
            store_part(residuals[row], at, features, block[row])


@kernel
def _project(rows: Floats, fields: Fields) -> tuple[Floats, Floats, Floats]:
    """The coordinates, the filled rows and the reliabilities. No bit of them depends on other rows."""
    factors = _Factors(*fields)
    components, scores, features = len(factors.axes), len(factors.discriminants), rows.shape[1]
    padded = len(rows) + -len(rows) % BLOCK
    coordinates, all_filled = np.empty((padded, components + scores + RESIDUALS)), np.empty((padded, features))
    all_filled[len(rows) :] = 0.0
    residuals, room, gaps = np.empty((BLOCK, features)), np.empty((2, components)), np.empty(BLOCK, np.int64)
    covariances, reliability = np.empty((BLOCK, components, components)), np.ones(len(rows))
    when_complete = factors.precision.copy()
    if len(factors.contrasts) and math.isnan(rows.sum()):
        _invert(when_complete)
    for start in range(0, len(rows), BLOCK):
        for at in range(min(BLOCK, len(rows) - start)):
            z, filled, missing = rows[start + at], all_filled[start + at], 0
            for j in range(len(z)):
                filled[j] = min(max(z[j], -MOST_DEVIATIONS), MOST_DEVIATIONS)
                missing += math.isnan(z[j])
            gaps[at] = missing
            if missing:
                _fill(z, factors, filled, covariances[at], room)
        _split(all_filled[start : start + BLOCK], factors.axes, coordinates[start : start + BLOCK], residuals)
        for at in range(min(BLOCK, len(rows) - start)):
            row = start + at
            z, filled, own = rows[row], all_filled[row], coordinates[row]
            for s in range(scores):
                own[components + s] = dot(factors.discriminants[s], filled)
            own[-2], own[-1] = _residual_sizes(z, filled, residuals[at], factors)
            if gaps[at]:
                reliability[row] = _allow_for_gaps(z, residuals[at], covariances[at], when_complete, factors, own)
    return coordinates[: len(rows)], all_filled[: len(rows)], reliability
