"""The Gaussian of each of a monitor's views, with room for what a recording cannot have shown, and its limits."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri, stdtrit

from beltwise.detectors.arrays import Floats
from beltwise.detectors.frontend import views as v
from beltwise.detectors.kernels.contributions import Pair

FOLDS = 5
RATE = 0.001
"""The limits are for this share of frames."""
_MARGINS = (1.0, 2.5, 3.0, 2.5)
"""By view: a factor on its limits. The quicker views of real machines have heavier tails than their levels."""
_FEW_FRAMES = 200
"""With so few frames the limits are doubled."""
_TAIL_MARGIN = 1.5
"""What training saw may come back so much larger, as a square."""
_RIDGES = (1e-5, 1e-5, 0.3, 0.3)
"""By view: the share that is added to each variance. A level's is small, so that it sees a tight relation break."""
_LOOSENESS = (0.001, 0.1)
"""A relation of levels may loosen by these shares of the variances of a channel's level and of its usual shifts."""
_ACCURACY = 0.005
"""But by no more than a sensor's accuracy, as a share of its largest reading. One that cycles is no less exact."""
_OUT_OF_STEP = 0.005
"""To that comes this share of the variance of its usual steps. A wild or lost reading disturbs its recent mean."""
_UNSEEN = 0.05
"""Even a level that was steady in training may stir by this share of the variance of its noise."""
_FREEDOM = 2
"""Degrees of freedom for each independent value: squares forget twice as fast as the values do."""
_LEAST_NOISE_VARIANCE = 0.01
_EM_ROUNDS = 4


class ChannelFacts(NamedTuple):
    """What a recording says of its channels. Variances are in squared deviations."""

    frames: int
    independent: Floats
    """How many independent readings each is worth."""
    rounding: Floats
    """The variance that each one's resolution adds."""
    noise: Floats
    """Half the covariance of the steps from one frame to the next."""
    repeats: Floats
    """For how many frames each usually repeats a reading, as a slow sensor does."""
    usual_steps: Floats
    """The variance of each one's steps, without its switching."""
    sizes: Floats
    """Each one's largest reading, in deviations."""


class ViewGaussian(NamedTuple):
    precision: Floats
    held_out: Floats
    """For each fold, the precision without it."""
    limits: Floats
    joint_limit: Pair
    independent: Floats
    """How many independent values each channel has, less what the others say of it."""
    scatter: Floats
    """Nine times in ten, a channel lies no further below what the others say of it."""


def mean_square(values: Floats) -> Floats:
    """Along the first axis, of those that are not missing. It is 1 where all are."""
    count = np.isfinite(values).sum(axis=0)
    return np.where(count, np.nansum(values**2, axis=0) / np.maximum(count, 1), 1.0)


def usual_variance(values: Floats) -> Floats:
    """From the median square, so that switching and spikes do not count."""
    medians = [np.median(each[np.isfinite(each)] ** 2) if np.isfinite(each).any() else 0.0 for each in values.T]
    variances: Floats = np.array(medians) / chdtri(1, 0.5)
    return variances


def independent_values(values: Floats) -> float:
    """Their number over the integrated autocorrelation time about 0, which is summed up to the first negative lag."""
    if not values.any():
        return len(values)
    power = abs(np.fft.rfft(values / abs(values).max(), 2 * len(values))) ** 2
    covariances = np.fft.irfft(power)[: len(values)]
    summed = covariances[np.logical_and.accumulate(covariances > 0)].sum() / covariances[0]
    return float(len(values) / (2 * summed - 1))


def view_gaussians(views: Floats, facts: ChannelFacts, change_spreads: Floats) -> list[ViewGaussian]:
    """From (frames, views, channels), in the order of time."""
    # A slow sensor's steps are fewer, and so are the readings that a recent mean and an on delay rest on.
    slowness = facts.repeats * np.minimum(facts.repeats, v.RECENT_FRAMES)
    unseen = _UNSEEN * (facts.noise + np.diag(facts.noise.diagonal() * (slowness - 1)))
    loose = np.dot(_LOOSENESS, [mean_square(views[:, v.LEVEL]), usual_variance(views[:, v.SHIFT])])
    loosest = (_ACCURACY * facts.sizes) ** 2 + _OUT_OF_STEP * facts.usual_steps
    of_levels = unseen + np.diag(facts.rounding + np.minimum(loose, loosest))
    rooms = (
        of_levels,
        of_levels,
        np.diag(facts.rounding / change_spreads**2),
        _LEAST_NOISE_VARIANCE * np.eye(len(unseen)),
    )
    return [_gaussian(views[:, view], view, room, facts) for view, room in enumerate(rooms)]


def _gaussian(values: Floats, view: int, room: Floats, facts: ChannelFacts) -> ViewGaussian:
    is_judged = np.isfinite(values).any(axis=1)
    values = values[is_judged] if is_judged.sum() >= FOLDS else np.ones_like(values)
    is_seen, width = np.isfinite(values), values.shape[1]
    room = room + np.diag(_RIDGES[view] * mean_square(values))
    values, unknown = _completed(values, room)
    folds = np.array_split(values, FOLDS)
    scatters = np.array([each.T @ each for each in folds])
    covariance = scatters.sum(axis=0) / len(values) + unknown
    if view <= v.SHIFT:
        excess = _excess_deviation(np.array([independent_values(each) for each in values.T]))
        room = room + covariance * np.outer(excess, excess)
    precision = _inverse(covariance + room)
    others = (scatters.sum(axis=0) - scatters) / (len(values) - len(folds[0]))
    held_out = _inverse(others + unknown + room)
    # The fitted frames lie nearer than new ones will. The middle fold counts: a state that came once is in one alone.
    fitted = np.maximum((scatters * precision).sum(axis=(1, 2)), 1e-9)
    optimism = max(np.median((scatters * held_out).sum(axis=(1, 2)) / fitted), 1)
    margin = _MARGINS[view] * (1 + _FEW_FRAMES / facts.frames) * optimism

    pulls, own = values @ precision, precision.diagonal()
    tails = np.quantile(pulls**2 / own, 1 - RATE, axis=0, method="higher")
    distances = (pulls * values).sum(axis=1)
    usual, joint_tail = distances.mean(), np.quantile(distances, 1 - RATE, method="higher")
    joint_room = max(chdtri(width, RATE) - width + 1, _TAIL_MARGIN * (joint_tail - usual))
    surprises = [abs(each[seen]) if seen.any() else [0] for each, seen in zip((pulls / own).T, is_seen.T, strict=True)]
    return ViewGaussian(
        precision=precision,
        held_out=held_out,
        limits=margin * np.maximum(chdtri(1, RATE / width), _TAIL_MARGIN * tails),
        joint_limit=(float(optimism * usual / width), float(margin * joint_room)),
        independent=np.array([independent_values(each) for each in pulls.T]),
        scatter=np.sqrt(optimism) * np.array([np.quantile(each, 0.8) for each in surprises]),
    )


def _excess_deviation(independent: Floats) -> Floats:
    """What an unknown mean and variance add to a deviation of 1: Student's prediction limit against the Gaussian's."""
    tail = RATE / 2 / len(independent)
    ratio = stdtrit(np.maximum(_FREEDOM * independent, 1), tail) / ndtri(tail)
    excess: Floats = np.sqrt(ratio**2 * (1 + 1 / independent) - 1)
    return excess


def _inverse(covariances: Floats) -> Floats:
    precisions = np.linalg.inv(covariances)
    symmetric: Floats = (precisions + precisions.swapaxes(-1, -2)) / 2
    return symmetric


def _completed(values: Floats, room: Floats) -> tuple[Floats, Floats]:
    """By EM: the frames with what is expected of their missing values, and the covariance that those leave out."""
    is_missing = np.isnan(values)
    unknown = np.diag(mean_square(values) * is_missing.mean(axis=0))
    values = np.nan_to_num(values)
    counts = is_missing.sum(axis=1)
    for _ in range(_EM_ROUNDS if counts.any() else 0):
        precision, unknown = _inverse(values.T @ values / len(values) + unknown + room), np.zeros_like(room)
        values[is_missing] = 0
        for count in np.unique(counts[counts > 0]):
            alike = np.flatnonzero(counts == count)
            for rows in np.array_split(alike, 1 + len(alike) * count**2 // 1_000_000):
                lost = np.nonzero(is_missing[rows])[1].reshape(-1, count)
                pairs = lost[:, :, None], lost[:, None, :]
                covariances = np.linalg.inv(precision[pairs])
                pulls = np.take_along_axis(values[rows] @ precision, lost, axis=1)
                values[rows[:, None], lost] = -(covariances @ pulls[..., None])[..., 0]
                np.add.at(unknown, pairs, covariances / len(values))
    return values, unknown
