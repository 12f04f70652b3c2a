"""Fitting the transform of each feature. Nothing here depends on a feature's unit or offset."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.training.data.examples import Examples

# Beyond 0 and 2 the curve is bounded, and a wild value on that side would no longer look novel.
_POWERS = np.array([1e-6, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2 - 1e-6])
_NATS_FOR_A_CURVE = 3.0
_FRAMES_OF_PRIOR = 10
_ROWS_FOR_QUANTILES, _FIRST_ROWS = 50_000, 64


def varying_columns(rows: Floats) -> Ints:
    """Those that vary by more than round-off."""
    for some in (rows[:_FIRST_ROWS], rows):  # usually all of them do so at once
        least, most = np.fmin.reduce(some), np.fmax.reduce(some)
        if (varies := most - least > 8 * np.finfo(float).eps * abs(most)).all():
            break
    return np.flatnonzero(varies)


def robust_transform(rows: Floats, columns: Ints, one_scale: bool = False) -> Transform:
    """By the median and the quartiles. `one_scale` keeps the raw geometry, which a spherical covariance needs."""
    centre, scale = np.empty((2, len(columns)))
    for at, column in enumerate(columns):
        values = np.ascontiguousarray(rows[:, column])
        values = values[~gaps] if (gaps := np.isnan(values)).any() else values
        low, centre[at], high = _quartiles(values[:: len(values) // _ROWS_FOR_QUANTILES + 1])
        deviations = abs(values - centre[at])
        # A feature that mostly rests has no quartile range, and a lone glitch must not set the scale either.
        moving = np.count_nonzero(deviations > 0)
        rank = len(values) - moving + int((moving - 1) * 0.99)
        typical = np.minimum(deviations, np.partition(deviations, rank)[rank]).sum() / len(values)
        scale[at] = (
            max((high - low) / 1.349, typical / 4)
            if high > low
            else np.sqrt(typical * np.median(deviations[deviations > 0]))
        )
    return Transform.linear(columns, centre, np.full_like(scale, scale.max(initial=0)) if one_scale else scale)


def _quartiles(values: Floats) -> Iterator[float]:
    """As `np.percentile` gives them, which takes several times as long as a whole sort."""
    ordered, last = np.sort(values), len(values) - 1
    for quarters in (1, 2, 3):
        at, rest = divmod(last * quarters, 4)
        below, above = ordered.item(at), ordered.item(min(at + 1, last))
        yield below + (above - below) * (rest / 4) if rest < 2 else above - (above - below) * (1 - rest / 4)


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
