"""One row at a time, with no tile to fill: the commonest online cases.

Each declines a row that it cannot take exactly, and the general kernels then take over.
"""

import math
from typing import TypeAlias

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import Fields, bare_kernel, inlined, kernel
from beltwise.detectors.kernels.fitting.factors import place
from beltwise.detectors.kernels.missing.projection import missing_features, project_out, span
from beltwise.detectors.kernels.tiles import CENTRE, GAIN
from beltwise.detectors.kernels.trackers import DEGREES_OF_FREEDOM, TRACKERS, Trackers
from beltwise.detectors.kernels.vectors.lanes import WIDTH
from beltwise.detectors.kernels.vectors.products import squared_gap
from beltwise.detectors.online.kernels.blending import PRIOR_HALF_LIVES, Blend, normalise

PlainArrays: TypeAlias = tuple[Floats, Floats, Floats, Floats, Floats, Floats, Floats, Floats]
"""Transform steps; counts, means and scatters; whiteners, offsets and log scales; and (3, features) of scratch."""

# Far above the floors of a factorisation, so that none would have applied.
_LEAST_SHARE, _LEAST_VARIANCE = 1e-8, 1e-13


@inlined
def _standardise(row: Floats, steps: Floats, z: Floats) -> bool:
    size = 0.0
    for j in range(len(z)):
        z[j] = (row[j] - steps[j, CENTRE]) * steps[j, GAIN]
        size += abs(z[j])
    return size < 1e100


@inlined
def _whiten(whitener: Floats, offset: Floats, z: Floats, white: Floats) -> float:
    place(whitener, z, white)
    squared = 0.0
    for j in range(len(z)):
        white[j] = offset[j] - white[j]
        squared += white[j] ** 2
    return squared


@inlined
def _likeliest(joint: Floats) -> int:
    """It also turns these logs into the posterior."""
    best = 0
    for k in range(len(joint)):
        best = k if joint[k] > joint[best] else best
    normalise(joint)
    return best


@bare_kernel
def posterior_one(row: Floats, plain: PlainArrays, posterior: Floats) -> int:
    """Fill it, with the counts as priors, and return the likeliest class. Or -1, if a value is missing or infinite."""
    steps, counts, _, _, whitener, offset, log_scale, scratch = plain
    z = scratch[0, : len(steps)]
    if not _standardise(row[0], steps, z):
        return -1
    for k in range(len(counts)):
        posterior[k] = log_scale[k] + math.log(counts[k]) - _whiten(whitener[k], offset[k], z, scratch[1]) / 2
    return _likeliest(posterior)


@kernel
def _standardise_with_gaps(row: Floats, steps: Floats, z: Floats) -> Ints:
    """Returns the missing features, which are 0 in `z`. It lists none if all are, or if a value is infinite."""
    missing, filled = missing_features(row.reshape(-1, 1), 0), row[0].copy()
    for j in missing:
        filled[j] = steps[j, CENTRE]
    return missing if len(missing) < len(z) and _standardise(filled, steps, z) else missing[:0]


@kernel
def posterior_with_gaps(row: Floats, plain: PlainArrays, posterior: Floats) -> int:
    """Like `posterior_one`, for a row with missing values."""
    steps, counts, _, _, whitener, offset, log_scale, scratch = plain
    z, amounts = scratch[0, : len(steps)], scratch[1]
    missing = _standardise_with_gaps(row, steps, z)
    if len(missing) == 0:
        return -1
    white = np.zeros((-(-len(z) // WIDTH), WIDTH))
    for k in range(len(counts)):
        basis, triangle = span(whitener[k], missing)
        _whiten(whitener[k], offset[k], z, white.reshape(-1))
        posterior[k] = log_scale[k] + math.log(counts[k]) - project_out(basis, len(basis), white, amounts) / 2
        for m in range(len(missing)):
            posterior[k] -= math.log(triangle[m, m])
    return _likeliest(posterior)


@inlined
def _heavy_tailed(offsets: Floats, log_scales: Floats, white: Floats, features: int) -> float:
    """The log density of a mixture with one whitener and the trackers' tails, up to a constant."""
    peak, mass = -np.inf, 0.0
    for g in range(len(offsets)):
        term = log_scales[g] - (DEGREES_OF_FREEDOM + features) / 2 * math.log(
            1 + squared_gap(white, offsets[g]) / DEGREES_OF_FREEDOM
        )
        if term > peak:
            peak, mass = term, mass * math.exp(peak - term) + 1
        elif term > peak - 40:
            mass += math.exp(term - peak)
    return peak + math.log(mass)


@inlined
def _blended_class(blend: Blend, notes: Floats) -> int:
    """The likeliest, by the scores in `notes`. It fills in their terms of the priors."""
    best, peak = -1, -np.inf
    for k in range(notes.shape[1]):
        joint = math.log(blend.priors[k])
        for term in range(1 + len(TRACKERS)):
            joint += blend.weights[term] * notes[term, k]
        for memory in range(len(PRIOR_HALF_LIVES)):
            notes[1 + len(TRACKERS) + memory, k] = blend.log_shares[memory, k]
        best, peak = (k, joint) if joint > peak else (best, peak)
    return best


@bare_kernel
def blend_one(row: Floats, steady: PlainArrays, tracker_fields: Fields, blend_fields: Fields, notes: Floats) -> int:
    """For an adaptive model that began with nothing: fill the (terms, classes) `notes`, and return the likeliest
    class. Or -1, if a value is missing or infinite."""
    steps, _, _, _, whitener, offset, log_scale, scratch = steady
    trackers, blend, features = Trackers(*tracker_fields), Blend(*blend_fields), len(steps)
    z, white, norm = scratch[0, :features], scratch[1], trackers.log_norm[features]
    if not _standardise(row[0], steps, z):
        return -1
    for k in range(len(offset)):
        place(whitener[k], z, white)
        notes[0, k] = norm + _heavy_tailed(offset[k : k + 1], log_scale[k : k + 1], white, features)
    for t in range(len(TRACKERS)):  # last, so that learning finds their whiteners in the cache
        place(trackers.whitener[t], z, white)
        for k in range(len(offset)):
            own = slice(trackers.bounds[t, k], trackers.bounds[t, k + 1])
            notes[1 + t, k] = norm + _heavy_tailed(trackers.offset[t, own], trackers.log_scale[t, own], white, features)
    return _blended_class(blend, notes)


@kernel
def _marginal_scores(
    whitener: Floats, offsets: Floats, log_scales: Floats, bounds: Ints, z: Floats, missing: Ints, scores: Floats
) -> None:
    """`_heavy_tailed` for each class in `bounds`, with the `missing` features' columns projected out."""
    basis, triangle = span(whitener, missing)
    white, amounts, lift = np.zeros(len(whitener)), np.empty(len(missing) + 1), 0.0
    for m in range(len(missing)):
        lift -= math.log(triangle[m, m])
    place(whitener, z, white)
    left = np.zeros((bounds[-1], basis.shape[1], WIDTH))
    flat, origin = left.reshape(len(left), -1), np.zeros(len(z))
    for g in range(len(left)):
        own, offset = flat[g], offsets[g]
        for j in range(len(z)):
            own[j] = offset[j] - white[j]
        project_out(basis, len(basis), left[g], amounts)
    for k in range(len(scores)):
        slots = slice(bounds[k], bounds[k + 1])
        scores[k] = lift + _heavy_tailed(flat[slots], log_scales[slots], origin, len(z) - len(missing))


@kernel
def blend_with_gaps(
    row: Floats, steady: PlainArrays, tracker_fields: Fields, blend_fields: Fields, notes: Floats
) -> int:
    """Like `blend_one`, for a row with missing values."""
    steps, _, _, _, whitener, offset, log_scale, scratch = steady
    trackers, z = Trackers(*tracker_fields), scratch[0, : len(steps)]
    missing = _standardise_with_gaps(row, steps, z)
    if len(missing) == 0:
        return -1
    one_gaussian = np.arange(2)
    for k in range(len(offset)):
        _marginal_scores(whitener[k], offset[k:], log_scale[k:], one_gaussian, z, missing, notes[0, k : k + 1])
    for t in range(len(TRACKERS)):
        own = trackers.whitener[t], trackers.offset[t], trackers.log_scale[t], trackers.bounds[t]
        _marginal_scores(*own, z, missing, notes[1 + t])
    for term in range(1 + len(TRACKERS)):
        for k in range(len(offset)):
            notes[term, k] += trackers.log_norm[len(z) - len(missing)]
    return _blended_class(Blend(*blend_fields), notes)


@inlined
def _update_whitener(whitener: Floats, white: Floats, spread: float, shrink: float, passed: Floats) -> float:
    """For a covariance that becomes shrink * (itself + spread * r r'), where `white` is r whitened.

    Returns half the log of the factor by which its determinant grew.
    """
    grown = 1.0
    for i in range(len(passed)):
        row, before, passed[i] = whitener[i], grown, 0.0
        grown += spread * white[i] ** 2
        pull, scale, own = spread * white[i] / before, math.sqrt(before / (grown * shrink)), white[i]
        for j in range(i + 1):
            row[j], passed[j] = (row[j] - pull * passed[j]) * scale, passed[j] + own * row[j]
    return (math.log(grown) + len(passed) * math.log(shrink)) / 2


@bare_kernel
def update_class(row: Floats, plain: PlainArrays, k: int, weight: float, keep: float, reach: float) -> bool:
    """Decay class k by `keep` and add the row, by a rank-one update. If it declines, nothing has changed."""
    steps, counts, means, scatters, whiteners, offsets, log_scale, scratch = plain
    features, count = len(steps), counts[k] * keep
    mean, scatter, whitener, offset = means[k], scatters[k], whiteners[k], offsets[k]
    z, white = scratch[0, :features], scratch[1]
    declines = not _standardise(row[0], steps, z) or count <= features + 1
    for other in counts:
        declines |= other <= features + 1
    for j in range(features):
        declines |= whitener[j, j] ** -2 < max(_LEAST_SHARE * scatter[j, j] / counts[k], _LEAST_VARIANCE)
    if declines or _whiten(whitener, offset, z, white) > reach:
        return False
    share = weight / (count + weight)
    for j in range(features):
        z[j] -= mean[j]
        mean[j] += share * z[j]
    for i in range(features):
        own, step = scatter[i], z[i]
        for j in range(features):
            own[j] = own[j] * keep + step * z[j] * (count * share)
    counts[k] = count + weight
    log_scale[k] -= _update_whitener(whitener, white, share, 1 - share, scratch[2, :features])
    place(whitener, mean, offset)
    return True


@kernel
def update_with_gaps(row: Floats, plain: PlainArrays, k: int, weight: float, keep: float, reach: float) -> bool:
    """Like `update_class`. As in EM, the gaps take their conditional means, and add their conditional covariance."""
    steps, counts, means, scatters, whiteners, offsets, log_scale, scratch = plain
    whitener, z, amounts = whiteners[k], scratch[0, : len(steps)], scratch[1]
    missing = _standardise_with_gaps(row, steps, z)
    if len(missing) == 0:
        return False
    basis, triangle = span(whitener, missing)
    white = np.zeros((basis.shape[1], WIDTH))
    _whiten(whitener, offsets[k], z, white.reshape(-1))
    project_out(basis, len(basis), white, amounts)
    roots, filled = np.zeros((len(missing), len(z))), row.copy()  # the outer products of the roots are that covariance
    for j in missing:
        filled[0, j] = steps[j, CENTRE]
    for m in range(len(missing)):
        roots[m, missing[m]] = 1 / triangle[m, m]
        for j in missing[: m + 1]:
            for earlier in range(m):
                roots[m, j] -= triangle[m, earlier] * roots[earlier, j] / triangle[m, m]
            filled[0, j] -= roots[m, j] * amounts[m] / steps[j, GAIN]
    if not update_class(filled, plain, k, weight, keep, reach):
        return False
    for root in roots:
        for i in missing:
            for j in missing:
                scatters[k, i, j] += weight * root[i] * root[j]
        place(whitener, root, scratch[1])
        log_scale[k] -= _update_whitener(whitener, scratch[1], weight / counts[k], 1.0, scratch[2, : len(z)])
    place(whitener, means[k], offsets[k])
    return True
