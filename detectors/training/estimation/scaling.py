"""Fitting the transform of each feature. Nothing here depends on a feature's unit or offset."""

from dataclasses import replace

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import kernel
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.rows import sealed
from beltwise.detectors.training.data.examples import Examples

# Beyond 0 and 2 the curve is bounded, and a wild value on that side would no longer look novel.
_POWERS = np.array([1e-6, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2 - 1e-6])
_NATS_FOR_A_CURVE = 3.0
"""What a power other than 1 must gain in log-likelihood, so that noise bends no feature."""
_FRAMES_OF_PRIOR = 10
"""Pulls a small class's variance toward the pooled one."""
_ROWS_FOR_QUARTILES = 10_000
_FIRST_ROWS = 64
_MOST_DEVIATION = 4
"""The scale is raised until the mean deviation, with glitches pulled in, is at most this many of it."""


def varying_columns(rows: Floats) -> Ints:
    """Those that vary by more than round-off."""
    for some in (rows[:_FIRST_ROWS], rows):  # usually all of them do so at once
        least, most = np.fmin.reduce(some), np.fmax.reduce(some)
        if (varies := most - least > 8 * np.finfo(float).eps * abs(most)).all():
            break
    return np.flatnonzero(varies)


def continuous_columns(rows: Floats, discrete: Ints) -> Ints:
    columns = varying_columns(rows)
    return np.setdiff1d(columns, discrete) if len(discrete) else columns


def automatic_transform(examples: Examples, sample: Examples, discrete: Ints, curved: bool) -> Transform:
    """The `sample` is enough to choose the curves on."""
    linear = robust_transform(examples.rows, continuous_columns(examples.rows, discrete))
    return (curved_transform if curved else standardised)(linear, sample)


def robust_transform(rows: Floats, columns: Ints, one_scale: bool = False) -> Transform:
    """By the median and the quartiles. `one_scale` keeps the raw geometry, which a spherical covariance needs."""
    centre, scale = _by_quartiles(rows)
    # Quartiles will do for a feature without gaps, unless most of its spread lies beyond them.
    will_do = _summed_deviations(sealed(rows), centre) / len(rows) < _MOST_DEVIATION * scale
    for column in columns[~will_do[columns]]:
        centre[column], scale[column] = _by_deviations(np.ascontiguousarray(rows[:, column]))
    centre, scale = centre[columns], scale[columns]
    return Transform.linear(columns, centre, np.full_like(scale, scale.max(initial=0)) if one_scale else scale)


def _by_quartiles(rows: Floats) -> tuple[Floats, Floats]:
    """Each column's centre and scale. `np.percentile` gives the same, but takes several times as long as a sort."""
    ordered = rows[:: len(rows) // _ROWS_FOR_QUARTILES + 1].T.copy()
    ordered.sort()
    last = ordered.shape[1] - 1

    def quartile(quarters: int) -> Floats:
        at, rest = divmod(last * quarters, 4)
        below, above = ordered[:, at], ordered[:, min(at + 1, last)]
        step = above - below
        between: Floats = below + step * (rest / 4) if rest < 2 else above - step * (1 - rest / 4)
        return between

    return quartile(2), (quartile(3) - quartile(1)) / 1.349


@kernel
def _summed_deviations(rows: Floats, centre: Floats) -> Floats:
    sums = np.zeros(len(centre))
    for row in range(len(rows)):
        for j in range(len(centre)):
            sums[j] += abs(rows[row, j] - centre[j])
    return sums


def _by_deviations(values: Floats) -> tuple[float, float]:
    """A feature that mostly rests has no quartile range, and a lone glitch must not set its scale either."""
    values = values[~np.isnan(values)]
    (centre,), (scale,) = _by_quartiles(values[:, None])
    deviations = abs(values - centre)
    moving = np.count_nonzero(deviations > 0)
    rank = len(values) - moving + int((moving - 1) * 0.99)
    typical = np.minimum(deviations, np.partition(deviations, rank)[rank]).sum() / len(values)
    if scale > 0:
        return centre, max(scale, typical / _MOST_DEVIATION)
    return centre, np.sqrt(typical * np.median(deviations[deviations > 0]))


def curved_transform(linear: Transform, examples: Examples) -> Transform:
    """Give each feature the Yeo-Johnson power under which its classes look most normal."""
    z = linear.apply(examples.rows)
    seen = ~np.isnan(z)
    membership = np.eye(examples.classes)[examples.by_row[0]].T
    counts = membership @ seen
    stretch = np.nansum(np.sign(z) * np.log1p(abs(z)), axis=0)
    gaps = np.nonzero(~seen)
    fits = []
    for power in _POWERS:
        curved = replace(linear, power=np.full(len(linear.columns), power)).apply(examples.rows)
        curved[gaps] = 0
        scatters = np.maximum(membership @ curved**2 - (membership @ curved) ** 2 / np.maximum(counts, 1), 0)
        pooled = scatters.sum(axis=0) / np.maximum(counts.sum(axis=0), 1) + 1e-9
        variances = (scatters + _FRAMES_OF_PRIOR * pooled) / (counts + _FRAMES_OF_PRIOR)
        fits.append(
            (power - 1) * stretch - (counts * np.log(variances)).sum(axis=0) / 2 - _NATS_FOR_A_CURVE * (power != 1)
        )
    two_valued = ((z == np.fmin.reduce(z)) | (z == np.fmax.reduce(z)) | ~seen).all(axis=0)
    return standardised(replace(linear, power=np.where(two_valued, 1.0, _POWERS[np.argmax(fits, axis=0)])), examples)


def standardised(bent: Transform, examples: Examples) -> Transform:
    """To a mean of 0 and a variance of 1, which a ridge needs in order to treat all features alike."""
    curved = bent.apply(examples.rows)
    straight = bent.power == 1
    centre, scale = _trimmed_moments(curved)
    return replace(
        bent,
        centre=np.where(straight, bent.centre + centre * bent.scale, bent.centre),
        scale=np.where(straight, scale * bent.scale, bent.scale),
        curved_centre=np.where(straight, 0.0, centre),
        curved_scale=np.where(straight, 1.0, scale),
    )


def _trimmed_moments(z: Floats) -> tuple[Floats, Floats]:
    """Mean and standard deviation, with glitches pulled in."""
    seen = np.maximum((~np.isnan(z)).sum(axis=0), 1)
    z = np.clip(z, -100, 100)
    mean = np.nansum(z, axis=0) / seen
    deviation = np.sqrt(np.nansum((z - mean) ** 2, axis=0) / seen)
    return mean, np.where(deviation > 1e-9, deviation, 1.0)
