"""How a sensor's readings have moved from those of training, measured on a sample of items' mean frames.

A correction is an array of (2, features): a reading x is scored as x * gain + offset.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import UNSET

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.decisions.rule import Evidence
from beltwise.detectors.model import Model
from beltwise.detectors.online.priors import estimate_priors
from beltwise.detectors.online.sampling_error import chance_limit
from beltwise.detectors.parts.profile import CLIP

_ITERATIONS = 3
"""Each diagnosis goes on from the last, so a few are enough."""
_LEAST_SHIFT, _LEAST_LOG_GAIN = 0.25, 0.15
"""Where classes overlap, less than this can show on a steady line."""
_MOST_GAIN = 2.0
"""A sensor whose gain has changed by more needs repair."""
_LEAST_SPREAD = 0.1
"""Of a sound feature, as a share of that in training."""
_CLEARLY_BETTER = 0.5
"""In nats an item, between two explanations of a sample."""
MOST_NATS = 6.0
"""No single item weighs more."""


def no_correction(features: int) -> Floats:
    return np.stack([np.ones(features), np.zeros(features)])


def corrected(frames: Floats, correction: Floats) -> Floats:
    """`correction` is one for all the frames, or one for each."""
    with np.errstate(over="ignore"):
        return frames * correction[..., 0, :] + correction[..., 1, :]


class Diagnosis(NamedTuple):
    correction: Floats
    measured_on: int
    """The class whose items speak most for it."""
    fitting_share: float
    """Of the items, under it."""
    suspect: int | None
    """The feature that seems to have failed."""


class Reference:
    """The trained classes in the sensor's own units. Shifts are in standard deviations of the commonest class."""

    def __init__(self, model: Model, priors: Floats) -> None:
        self.model, self.commonest = model, int(priors.argmax())
        self._priors, self._log_priors = priors, np.log(np.maximum(priors, 1e-300))
        self.centre, spread = model.profile or np.zeros((2, len(model.labels), len(model.features)))
        self._trained_on = model.primary.class_counts[self.commonest]
        self.spread = np.where(spread > 0, spread, np.nan)
        self.inverse_spread = np.nan_to_num(1 / self.spread)

    def shift(self, correction: Floats) -> Floats:
        """How far a sensor that needs this correction reads from training."""
        centre, (gain, offset) = self.centre[self.commonest], correction
        return ((centre - offset) / gain - centre) * self.inverse_spread[self.commonest]  # type: ignore[no-any-return]

    def residuals(self, frames: Floats, classes: Ints | int) -> Floats:
        """In standard deviations, and bounded. NaN where a feature is missing, or is no guide."""
        with np.errstate(over="ignore"):
            return np.clip((frames - self.centre[classes]) / self.spread[classes], -1e3, 1e3)

    def assess(self, frames: Floats, correction: Floats) -> Evidence:
        """Score items' mean frames under this correction, as log densities of the readings."""
        rows = self.model.rows_like(corrected(frames, correction))
        evidence = self._densities.assess_rows(rows)
        gains = np.where(np.isfinite(frames), np.log(correction[..., 0, :]), 0).sum(axis=1)
        if (projection := self.model.projection) is not UNSET:
            gains += projection.residual_log_density(rows, np.isfinite(frames).mean(axis=1))
        return evidence._replace(scores=evidence.scores + gains[:, None])

    def fits(self, evidence: Evidence) -> Bools:
        return evidence.anomaly_score <= self.model.novelty.ill_fit

    def log_odds(self, one: Evidence, other: Evidence) -> Floats:
        """Each item's log odds of one correction against the other. They favour `one` only if the item fits it."""
        first, second = (np.logaddexp.reduce(each.scores + self._log_priors, axis=1) for each in (one, other))
        return np.clip(first - second, -MOST_NATS, MOST_NATS * self.fits(one))  # type: ignore[no-any-return]

    def diagnose(self, sample: Floats, start: Floats) -> Diagnosis:
        """Estimate the correction for a sample, going on from the one at `start`.

        After a small move the items' classes can still be told. After a jump, the usual class mix is the only guide.
        Both estimates are made, and the better is kept.
        """
        found = [start, self._refined(sample, start), self._refined(sample, self._to_usual_mix(sample, start))]
        evidence = [self.assess(sample, each) for each in found]
        densities = np.array([each.scores.max(axis=1) for each in evidence])
        by_class, by_mix = np.clip(densities[1:] - densities[0], -MOST_NATS, MOST_NATS).mean(axis=1)
        mix_is_worse = np.clip(densities[1] - densities[2], -MOST_NATS, MOST_NATS).mean() > _CLEARLY_BETTER
        # Of two moves that explain the sample alike, the smaller is likelier: by a nat for each standard deviation.
        further = abs(self.shift(found[2])).sum() - abs(self.shift(found[1])).sum()
        mix_is_likelier = self.log_odds(evidence[2], evidence[1]).sum() > further
        takes_mix = by_mix > _CLEARLY_BETTER and mix_is_likelier and not mix_is_worse
        best = 2 if takes_mix else int(by_class > -_CLEARLY_BETTER)
        classes = evidence[best].scores.argmax(axis=1)
        gains = densities[best] - self.assess(sample, no_correction(sample.shape[1])).scores.max(axis=1)
        measured_on = np.bincount(classes, np.clip(gains, -MOST_NATS, MOST_NATS)).argmax()
        # Several features seldom fail at once. It is then the product, or the state of the process, that has changed.
        unrelated = np.flatnonzero(self._unrelated(sample, found[best], classes))
        suspect = unrelated.item() if len(unrelated) == 1 else None
        return Diagnosis(found[best], int(measured_on), float(self.fits(evidence[best]).mean()), suspect)

    def _unrelated(self, sample: Floats, correction: Floats, classes: Ints) -> Bools:
        """The features that no shift and gain would mend: those that have all but stopped varying, those that have
        moved and vary nothing like they did, and those that no longer go with any other."""
        residuals = np.nan_to_num(self.residuals(corrected(sample, correction), classes))
        low, high = np.quantile(residuals, [0.16, 0.84], axis=0)
        is_odd = (high - low < 2 / _MOST_GAIN) | (high - low > 2 * _MOST_GAIN)
        # Where some items still read as they did, the others are another product.
        has_moved = np.quantile(abs(self.residuals(sample, self.commonest)), 0.1, axis=0) > CLIP
        unrelated = is_odd & has_moved & (abs(self.shift(correction)) > CLIP)
        values = np.nan_to_num(self.residuals(sample, self.commonest))
        unrelated |= (values.std(axis=0) > 0) & (values.std(axis=0) < _LEAST_SPREAD)
        now = _strongest_correlations(np.atleast_2d(np.cov(values.T)))
        by_chance = chance_limit(len(now)) / np.sqrt(min(len(sample), self._trained_on))
        return unrelated | (now < by_chance) & (self._correlations > 2 * by_chance)  # type: ignore[no-any-return]

    @cached_property
    def _densities(self) -> Model:
        """The model without its calibration, since calibrated scores are no densities."""
        first = self.model.primary.replace(weight=1.0)
        return replace(self.model, members=(first,), calibration=None, trackers=None, blend=np.ones(1))

    @cached_property
    def _correlations(self) -> Floats:
        """Each feature's strongest correlation with another in training, within the classes."""
        model = self.model
        columns, strongest = model.feature_transform.columns, np.zeros(len(model.features))
        statistics = model.primary.merged().statistics
        if statistics.holds_diagonals:
            return strongest
        own = columns < len(strongest)  # of an item's summaries, the first
        scatter = statistics.scatters.sum(axis=0)
        if model.projection is not UNSET:
            scale = model.transform.scale
            scatter = model.projection.covariance(scatter * np.outer(scale, scale) / statistics.counts.sum())
        strongest[columns[own]] = _strongest_correlations(scatter[np.ix_(own, own)])
        return np.nan_to_num(strongest)

    def _to_usual_mix(self, sample: Floats, start: Floats) -> Floats:
        usual = self.residuals(self._priors @ self.centre, self.commonest)
        residuals = np.nan_to_num(self.residuals(corrected(sample, start), self.commonest) - usual)
        residuals = np.clip(residuals, *np.quantile(residuals, [0.02, 0.98], axis=0, method="nearest"))
        shift = residuals.mean(axis=0)
        is_clear = abs(shift) > chance_limit(len(shift)) * np.maximum(residuals.std(axis=0), 1) / np.sqrt(len(sample))
        return np.stack([start[0], start[1] - np.where(is_clear, shift * self.spread[self.commonest], 0)])

    def _refined(self, sample: Floats, correction: Floats) -> Floats:
        """EM for the gain and offset of each feature that has clearly moved."""
        limit, moves = chance_limit(sample.shape[1]), np.zeros((2, sample.shape[1]), bool)
        has_gaps = np.isnan(sample).any(axis=1)
        for _ in range(_ITERATIONS):
            evidence = self.assess(sample, correction)
            classes = _likeliest_classes(evidence.scores)
            # The profile is of such items. With a feature missing, that choice would cut deep into a class.
            typical = self.fits(evidence) & ((classes == evidence.scores.argmax(axis=1)) | has_gaps)
            chosen = typical if typical.mean() > 0.5 else slice(None)
            gain, shift, pivot, errors = self._step(corrected(sample[chosen], correction), classes[chosen])
            moves |= errors > limit
            moves[1] |= moves[0]
            if not moves.any():
                break
            gain = np.clip(correction[0] * np.where(moves[0], gain, 1), 1 / _MOST_GAIN, _MOST_GAIN) / correction[0]
            offset = gain * correction[1] + np.where(moves[1], shift + (1 - gain) * pivot, 0)
            correction = np.stack([gain * correction[0], offset])
        by_training = limit / np.sqrt(self._trained_on)
        has_moved = abs(self.shift(correction)) >= max(_LEAST_SHIFT, by_training)
        has_moved |= abs(np.log(correction[0])) >= max(_LEAST_LOG_GAIN, by_training)
        return np.where(has_moved, correction, no_correction(len(has_moved)))

    def _step(self, frames: Floats, classes: Ints) -> tuple[Floats, Floats, Floats, Floats]:
        """By maximum likelihood: a gain, a shift, the reading about which the gain acts, and the size of the first two
        in standard errors."""
        residuals = self.residuals(frames, classes)
        median = np.median(np.nan_to_num(residuals), axis=0)
        residuals = np.clip(residuals, median - CLIP, median + CLIP)
        precision = np.where(np.isnan(residuals), 0, self.inverse_spread[classes])
        residuals, count, centres = np.nan_to_num(residuals), (precision > 0).sum(axis=0), self.centre[classes]
        with np.errstate(all="ignore"):  # a feature without readings gives NaN, and so does not move
            weight = (precision**2).sum(axis=0)
            shift = -(precision * residuals).sum(axis=0) / weight
            middle = (precision**2 * centres).sum(axis=0) / weight
            expected = precision * (centres - middle)
            read = expected + residuals + precision * shift
            cross, squares = (read * expected).sum(axis=0), (read**2).sum(axis=0)
            gain = (cross + np.sqrt(cross**2 + 4 * count * squares)) / (2 * squares)
            errors = np.stack([abs(np.log(gain)) * np.sqrt(2 * count), abs(shift) * np.sqrt(weight)])
        return gain, shift, middle - shift, errors


def _likeliest_classes(scores: Floats) -> Ints:
    """Under the sample's own class mix, found by EM. Without a mix, the tail of a common class would be taken for a
    rare one; with the stated one, a burst of the rare class would be taken for drift."""
    priors = estimate_priors(scores, tolerance=1e-3)
    return (scores + np.log(np.maximum(priors, 1e-300))).argmax(axis=1)  # type: ignore[no-any-return]


def _strongest_correlations(covariance: Floats) -> Floats:
    """NaN for a feature that does not vary."""
    deviations = np.sqrt(np.where(np.diag(covariance) > 0, np.diag(covariance), np.nan))
    correlations = abs(covariance / deviations / deviations[:, None]) - np.eye(len(covariance))
    return np.fmax.reduce(correlations, axis=1, initial=np.nan)  # type: ignore[no-any-return]
