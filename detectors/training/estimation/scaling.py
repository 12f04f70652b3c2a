"""Fitting the transform of each feature. Nothing here depends on a feature's unit or offset."""

from dataclasses import replace

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.training.examples import Examples

# Beyond 0 and 2 the curve is bounded, and a wild value on that side would no longer look novel.
_POWERS = np.array([1e-6, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2 - 1e-6])
_NATS_FOR_A_CURVE = 3.0
_FRAMES_OF_PRIOR = 10
_ROWS_FOR_QUANTILES = 50_000


def varying_columns(rows: Floats) -> Ints:
    """Those that vary by more than round-off."""
    least, most = np.fmin.reduce(rows), np.fmax.reduce(rows)
    return np.flatnonzero(most - least > 8 * np.finfo(float).eps * abs(most))


def robust_transform(rows: Floats, columns: Ints, one_scale: bool = False) -> Transform:
    """By the median and the quartiles. `one_scale` keeps the raw geometry, which a spherical covariance needs."""
    centre, scale = np.empty((2, len(columns)))
    for at, column in enumerate(columns):
        values = rows[:, column][~np.isnan(rows[:, column])]
        low, centre[at], high = np.percentile(values[:: len(values) // _ROWS_FOR_QUANTILES + 1], [25, 50, 75])
        deviations = abs(values - centre[at])
        # A feature that mostly rests has no quartile range, and a lone glitch must not set the scale either.
        typical = np.minimum(deviations, np.percentile(deviations[deviations > 0], 99, method="lower")).mean()
        scale[at] = (
            max((high - low) / 1.349, typical / 4)
            if high > low
            else np.sqrt(typical * np.median(deviations[deviations > 0]))
        )
    return Transform.linear(columns, centre, np.full_like(scale, scale.max(initial=0)) if one_scale else scale)


def curved_transform(linear: Transform, examples: Examples) -> Transform:
    """Give each feature the Yeo-Johnson power under which its classes look most normal."""
    z = linear.apply(examples.rows)
    seen, membership = ~np.isnan(z), np.eye(examples.classes)[np.repeat(examples.truth, examples.lengths)].T
    counts, stretch = membership @ seen, np.nansum(np.sign(z) * np.log1p(abs(z)), axis=0)
    fits = []
    for power in _POWERS:
        curved = np.where(seen, replace(linear, power=np.full(len(linear.columns), power)).apply(examples.rows), 0)
        means = membership @ curved / np.maximum(counts, 1)
        scatters = membership @ ((curved - membership.T @ means) ** 2 * seen)
        pooled = scatters.sum(axis=0) / np.maximum(counts.sum(axis=0), 1) + 1e-9
        variances = (scatters + _FRAMES_OF_PRIOR * pooled) / (counts + _FRAMES_OF_PRIOR)
        fits.append(
            (power - 1) * stretch - (counts * np.log(variances)).sum(axis=0) / 2 - _NATS_FOR_A_CURVE * (power != 1)
        )
    two_valued = ((z == np.fmin.reduce(z)) | (z == np.fmax.reduce(z)) | ~seen).all(axis=0)
    return standardised(replace(linear, power=np.where(two_valued, 1.0, _POWERS[np.argmax(fits, axis=0)])), examples)


def standardised(bent: Transform, examples: Examples) -> Transform:
    """To a mean of 0 and a variance of 1, which a ridge needs in order to treat all features alike."""
    curved, straight = bent.apply(examples.rows), bent.power == 1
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
    seen, z = np.maximum((~np.isnan(z)).sum(axis=0), 1), np.clip(z, -100, 100)
    mean = np.nansum(z, axis=0) / seen
    deviation = np.sqrt(np.nansum((z - mean) ** 2, axis=0) / seen)
    return mean, np.where(deviation > 1e-9, deviation, 1.0)
