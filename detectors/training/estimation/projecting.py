"""Fitting a projection of wide rows.

With more features than rows, a direction can be found that tells any classes apart, and the rows lie closer to their
principal axes than new ones will. So each row gets its scores and residuals from a projection that never saw it.
"""

from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.parts.projection import MOST_DEVIATIONS, RESIDUALS, Projection
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.estimation.fusion import balanced
from beltwise.detectors.training.estimation.recipes import share_by_chance
from beltwise.detectors.training.estimation.scaling import automatic_transform, continuous_columns
from beltwise.detectors.training.settings import Training

_MOST_NARROW = 128
_ALWAYS_WIDE = 500
"""From here a full covariance takes two megabytes, and a model may have hundreds."""
_ROWS_PER_FEATURE = 2
"""With fewer, the covariances of the folds are too unlike the final ones to set a limit of novelty by."""
_NUMBERS_TO_FIT_ON = 1 << 22
_FOLDS = 5
_MOST_COMPONENTS = 32
"""What further ones say of the classes is in the discriminants."""
_MOST_DENSE, _MOST_SPARSE = 64, 16
"""Discriminants of each kind. Fewer classes need one less than their number."""
_MOST_SINGLE = 8
"""Features that are kept for their spread. More would leave too few rows for each coordinate."""
_ITEMS_FOR_A_SPREAD = 20
"""In a smaller class, a feature that is mostly zero is often constant by chance."""
_SPREAD_BY_CHANCE = 0.01
"""The chance that any feature is kept for its spread, where the classes spread alike."""
_MOST_CONTRASTS = 16
"""Each costs a pass over a row with gaps. Features that tell classes apart seldom have no part in the strongest."""
_LEAST_HELD_OUT_SHARE = 0.5
"""A component is noise if new rows vary along it by less than this share of what the fitted ones do."""
_RIDGES = 10.0 ** np.arange(2.5, -7, -0.5)
"""Added to the variances of the standardised features."""
_NOISE_OF_PRIOR = 0.1
"""Of the mean variance of the residuals. It is added to each, since the axes may fit a feature exactly by chance."""
_LEAST_NOISE = 1e-10
_LEAST_WITHIN = 1e-3
"""Added to a feature's variance within the classes, so that none has unbounded weight."""
_ROUND_OFF = 1e-12
_FILLINGS = 4
_LOW_RESIDUAL = 0.05
"""The quantile of held-out residuals below which a smaller one is no stranger."""


def whether_to_project(examples: Examples, discrete: Ints, settings: Training) -> tuple[bool, ...]:
    """The answer, or both if cross-validation is to choose."""
    if settings.projection is not None or settings.is_textbook or examples.rows.shape[1] <= _MOST_NARROW:
        return (bool(settings.projection),)
    features = len(continuous_columns(examples.rows, discrete))
    if features <= _MOST_NARROW:
        return (False,)
    return (True,) if features >= _ALWAYS_WIDE or len(examples.rows) < _ROWS_PER_FEATURE * features else (False, True)


@dataclass(frozen=True, eq=False)
class CrossFitted:
    """A projection, and the held-out coordinates of the rows that it was fitted on."""

    projection: Projection
    keys: Ints
    """(rows,), rising: what those rows are known by when they come again, in memory or from a file."""
    held_out: Floats
    """(rows, coordinates)"""

    def projected(self, examples: Examples) -> Examples:
        rows, keys = self.projection.apply(examples.rows), row_keys(examples.rows)
        place = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        is_known = self.keys[place] == keys
        rows[is_known, self.projection.kept :] = self.held_out[place[is_known]]
        return replace(examples, rows=rows)


def with_copies_grouped(examples: Examples) -> Examples:
    """So that they are held out together. Among so many features, a copy of a row would give it away."""
    if examples.groups is not None or examples.bounds is not None or examples.times is not None:
        return examples
    _, firsts, copies = np.unique(row_keys(examples.rows), return_index=True, return_inverse=True)
    return replace(examples, groups=np.unique(firsts[copies], return_inverse=True)[1])


def row_keys(rows: Floats) -> Ints:
    contents = (np.where(np.isnan(row), np.inf, row).tobytes() for row in rows)  # NaN has many forms
    return np.array([int.from_bytes(blake2b(own, digest_size=7).digest()) for own in contents], np.int64)


class Axes(NamedTuple):
    """The principal axes of some rows, as sums of the `basis` rows, since only a few are ever needed whole."""

    variances: Floats
    mixing: Floats
    """(axes, basis)"""
    basis: Floats | None
    """None for the features themselves."""

    @classmethod
    def of(cls, scaled: Floats) -> "Axes":
        """By the smaller of the two squares, which is never larger than the rows are."""
        by_rows = len(scaled) < scaled.shape[1]
        variances, vectors = np.linalg.eigh(scaled @ scaled.T if by_rows else scaled.T @ scaled)
        order = np.flatnonzero(variances > _ROUND_OFF * variances.max(initial=_ROUND_OFF))[::-1]
        variances, mixing = variances[order], vectors.T[order]
        return cls(variances, mixing / np.sqrt(variances)[:, None], scaled) if by_rows else cls(variances, mixing, None)

    def along(self, rows: Floats) -> Floats:
        """(rows, axes)"""
        return (rows if self.basis is None else rows @ self.basis.T) @ self.mixing.T

    def rows_at(self, amounts: Floats) -> Floats:
        """The rows that lie these `amounts` along the first axes."""
        mixed = amounts @ self.mixing[: amounts.shape[1]]
        return mixed if self.basis is None else mixed @ self.basis


class _Fit:
    """What some of the rows show, from which a projection of any rank and ridge follows.

    Args:
        z: All the examples, transformed.
        filled: Their rows without gaps.
        codes: (classes, codes): the numbers that stand for each class.
    """

    def __init__(self, z: Examples, filled: Floats, rows: Ints, codes: Floats) -> None:
        self._rows = filled[rows]
        self._seen = ~np.isnan(z.rows[rows])
        truth, weights = z.by_row[0][rows], z.by_row[1][rows]
        self._shares = balanced(truth, weights) / len(rows)
        self.axes = Axes.of(self._rows * np.sqrt(self._shares)[:, None])
        membership = (np.arange(z.classes)[:, None] == truth) * self._shares
        class_shares, sums = membership.sum(axis=1), membership @ self._rows
        self.codes = codes - class_shares @ codes
        self._covariances = self.axes.along(self.codes.T @ sums)
        means = sums / np.maximum(class_shares, _ROUND_OFF)[:, None]
        within = np.maximum(self._shares @ self._rows**2 - class_shares @ means**2, 0) + _LEAST_WITHIN
        items = np.bincount(truth, 1 / np.repeat(z.lengths, z.lengths)[rows], z.classes).astype(float)
        kept = 1 - share_by_chance(items, means, 1 / within)
        self._sparse = self.codes.T[:_MOST_SPARSE] @ sums * (kept / within)

    def regression(self, ridge: float) -> Floats:
        """(codes, axes): of the codes on the rows. It spans what regularised discriminant analysis would."""
        return self._covariances / (self.axes.variances + ridge)

    def projection(
        self, transform: Transform, components: int, ridge: float, beside: Floats | None = None
    ) -> Projection:
        """Its discriminants keep just what lies outside its axes, or outside those `beside` which they will stand.

        The rest would differ from fold to fold in a way that gives the held-out classes away.
        """
        axes = self.axes.rows_at(np.eye(min(components, len(self.axes.variances))))
        squares = (self._rows - self._rows @ axes.T @ axes) ** 2 * self._seen
        noise = self._shares @ squares / np.maximum(self._shares @ self._seen, _ROUND_OFF)
        noise = np.sqrt(noise + _NOISE_OF_PRIOR * noise.mean() + _LEAST_NOISE)
        beside = axes if beside is None else beside
        discriminants = np.vstack([self.axes.rows_at(self.regression(ridge)), self._sparse])
        discriminants -= discriminants @ beside.T @ beside
        # More rows leave more features beyond chance, so only a common length makes these alike in every fit.
        sparse = discriminants[len(discriminants) - len(self._sparse) :]
        sparse /= np.maximum(np.linalg.norm(sparse, axis=1, keepdims=True), _ROUND_OFF)
        limits = np.outer([-np.inf, np.inf], np.ones(len(axes) + len(discriminants) + RESIDUALS))
        return Projection(transform, axes, self.axes.variances[: len(axes)].copy(), noise, discriminants, limits)


def fit_projection(examples: Examples, discrete: Ints, curved: bool, seed: int) -> CrossFitted | None:
    """None if no continuous feature varies."""
    rng = np.random.default_rng([seed, 2])
    sample = examples.sample(max(_NUMBERS_TO_FIT_ON // examples.rows.shape[1] // examples.classes, 1), rng)
    transform = automatic_transform(sample, sample, discrete, curved)
    if not len(transform.columns):
        return None
    z = replace(sample, rows=transform.apply(sample.rows))
    folds = _folds(z, rng)
    filled = _filled(z, transform, folds)
    codes = _codes(z, filled)
    fits = [_Fit(z, filled, known, codes) for known, _ in folds]
    components, ridge = _chosen(z, filled, fits, [held for _, held in folds])
    projection = _Fit(z, filled, np.arange(len(filled)), codes).projection(transform, components, ridge)
    coordinates = projection.project(z.rows)[0]
    for fit, (_, held) in zip(fits, folds, strict=True):
        own = fit.projection(transform, components, ridge, projection.axes)
        coordinates[held, len(projection.axes) :] = own.project(z.rows[held])[0][:, len(own.axes) :]
    if len(single := _features_of_unlike_spread(z, filled, projection)):
        projection = _with_scores(projection, single)
        scores = projection.project(z.rows)[0][:, -RESIDUALS - len(single) : -RESIDUALS]
        coordinates = np.hstack([coordinates[:, :-RESIDUALS], scores, coordinates[:, -RESIDUALS:]])
    limits = _limits(coordinates, len(projection.axes))
    contrasts = _contrasts(coordinates[:, :-RESIDUALS], z)
    kept = int(discrete.max(initial=-1)) + 1 + bool(len(contrasts))
    projection = replace(projection, limits=limits, kept=kept, contrasts=contrasts)
    keys = row_keys(sample.rows)
    order = np.argsort(keys, kind="stable")
    return CrossFitted(projection, keys[order], np.clip(coordinates, *limits)[order])


def _features_of_unlike_spread(z: Examples, filled: Floats, projection: Projection) -> Floats:
    """(scores, features): discriminants that each give the residual of one feature.

    They are those whose spread differs between the classes, by Brown and Forsythe's test. No sum would show that.
    """
    from scipy.special import fdtrc

    axes = projection.axes
    groups = np.arange(len(z)) if z.groups is None else z.groups
    items = np.bincount(np.unique(groups * z.classes + z.truth) % z.classes)  # a group counts once in a class
    is_tested = items[z.by_row[0]] >= _ITEMS_FOR_A_SPREAD
    classes, truth = np.unique(z.by_row[0][is_tested], return_inverse=True)
    if len(classes) < 2:
        return axes[:0]
    freedom = len(classes) - 1, items[classes].sum() - len(classes)

    def f_ratios(values: Floats) -> Floats:
        fitted = class_means(values, truth)[truth]
        ratios: Floats = fitted.var(axis=0) / ((values - fitted).var(axis=0) + _ROUND_OFF) * freedom[1] / freedom[0]
        return ratios

    residuals = (filled - filled @ axes.T @ axes)[is_tested]
    medians = np.array([np.median(residuals[truth == k], axis=0) for k in range(len(classes))])
    # The root evens out the skew, which would make chance look like evidence.
    of_spreads = f_ratios(np.sqrt(abs(residuals - medians[truth])))
    # In counts the spread follows the mean, which the other discriminants hold already.
    excess = np.maximum(of_spreads - f_ratios(residuals), 0)
    best = np.argsort(-excess)[:_MOST_SINGLE]
    best = best[fdtrc(*freedom, excess[best]) < _SPREAD_BY_CHANCE / len(excess)]
    single: Floats = (np.arange(len(excess)) == best[:, None]) - axes[:, best].T @ axes
    return single


def _with_scores(projection: Projection, discriminants: Floats) -> Projection:
    limits = np.outer([-np.inf, np.inf], np.ones(projection.coordinates + len(discriminants)))
    return replace(projection, discriminants=np.vstack([projection.discriminants, discriminants]), limits=limits)


def _contrasts(held_out: Floats, z: Examples) -> Floats:
    """Fisher's canonical variates, scaled as `Projection.contrasts` says."""
    truth = z.by_row[0]
    held_out = np.nan_to_num(held_out)
    means = class_means(held_out, truth)
    deviations = held_out - means[truth]
    within = deviations.T @ deviations / len(truth) + np.diag(_LEAST_WITHIN * held_out.var(axis=0) + _ROUND_OFF)
    whitener = np.linalg.inv(np.linalg.cholesky(within))
    _, sizes, axes = np.linalg.svd((means - means.mean(axis=0)) @ whitener.T, full_matrices=False)
    contrasts: Floats = axes @ whitener * (sizes / np.sqrt(z.classes + sizes**2))[:, None]
    return contrasts[: min(z.classes - 1, _MOST_CONTRASTS)]


def class_means(rows: Floats, truth: Ints) -> Floats:
    sizes = np.bincount(truth)
    means: Floats = (np.arange(len(sizes))[:, None] == truth) @ rows / sizes[:, None]
    return means


def _limits(held_out: Floats, components: int) -> Floats:
    """A score stays within its held-out range, and a residual above its lowest few."""
    limits = np.outer([-np.inf, np.inf], np.ones(held_out.shape[1]))
    for column in range(components, held_out.shape[1]):
        if not len(values := held_out[~np.isnan(held_out[:, column]), column]):
            continue
        if column < held_out.shape[1] - RESIDUALS:
            limits[:, column] = values.min(), values.max()
        else:
            limits[0, column] = np.quantile(values, _LOW_RESIDUAL)
    return limits


def _folds(examples: Examples, rng: np.random.Generator) -> list[tuple[Ints, Ints]]:
    """Pairs of known and held-out rows. Items in time are held out by stretches, so that each is held out once."""
    if examples.times is not None:
        examples = replace(examples, groups=examples.stages(_FOLDS), times=None)
    item = np.repeat(np.arange(len(examples)), examples.lengths)
    folds = examples.folds(_FOLDS, rng) or replace(examples, groups=None).folds(_FOLDS, rng)
    return [(np.flatnonzero(np.isin(item, known)), np.flatnonzero(np.isin(item, held))) for known, held in folds]


def _filled(z: Examples, transform: Transform, folds: list[tuple[Ints, Ints]]) -> Floats:
    """The axes and the values in the gaps improve each other in turn, blind to the classes."""
    filled = np.clip(np.nan_to_num(z.rows), -MOST_DEVIATIONS, MOST_DEVIATIONS)
    for turn in range(_FILLINGS if folds and np.isnan(z.rows).any() else 0):
        known, held = folds[turn % len(folds)]
        fit = _Fit(z, filled, known, np.empty((z.classes, 0)))
        filled = fit.projection(transform, *_chosen(z, filled, [fit], [held])).filled(z.rows)
    return filled


def _codes(z: Examples, filled: Floats) -> Floats:
    """(classes, codes): numbers that stand for the classes, the widest difference between their means first."""
    means = class_means(filled, z.by_row[0])
    means -= means.mean(axis=0)
    return np.linalg.eigh(means @ means.T)[1][:, :0:-1][:, :_MOST_DENSE]


def _chosen(z: Examples, filled: Floats, fits: list[_Fit], held_out: list[Ints]) -> tuple[int, float]:
    """The number of components that new rows bear out, and the ridge that predicts their classes best."""
    truth, weights = z.by_row[0], balanced(*z.by_row)
    most = min([_MOST_COMPONENTS, *(len(fit.axes.variances) // 4 for fit in fits)]) if fits else 0
    shares = np.zeros(most)
    agreements, sizes = np.zeros((2, len(_RIDGES)))
    for fit, held in zip(fits, held_out, strict=True):
        along = fit.axes.along(filled[held])
        shares += weights[held] @ along[:, :most] ** 2 / weights[held].sum() / fit.axes.variances[:most] / len(fits)
        for at, ridge in enumerate(_RIDGES):
            predicted = along @ fit.regression(ridge).T
            agreements[at] += (weights[held] @ (predicted * fit.codes[truth[held]])).sum()
            sizes[at] += (weights[held] @ predicted**2).sum()
    # By correlation, since the squared error would blame a large ridge for shrinking the scores, which does no harm.
    correlations = agreements / np.sqrt(sizes + _ROUND_OFF)
    return int(np.count_nonzero(shares > _LEAST_HELD_OUT_SHARE)), float(_RIDGES[correlations.argmax()])
