"""The density of wide good items: a covariance of low rank plus a diagonal, and neighbours along its axes.

Time, memory and the file grow with the features, and not with their square.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from msgspec import UNSET

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.kernels.fitting.factors import Shrinkage
from beltwise.detectors.model import Model
from beltwise.detectors.parts.member import Member
from beltwise.detectors.parts.projection import MOST_DEVIATIONS, RESIDUALS, Projection
from beltwise.detectors.parts.statistics import Statistics
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.good_only.densities import ROWS_OF_RIDGE, Density
from beltwise.detectors.training.settings import Training

_MOST_COMPONENTS = 64
"""Half as many find fewer faults in image embeddings, and more find no more."""
_COMPONENTS_PER_ROW = 0.5
"""The other rows are left to show the noise."""
_MOST_ROWS = 1000
"""They show so few axes well enough, and the time grows with their cube."""
_MOST_NEIGHBOURS = 256
"""Each adds to the time that scoring takes."""
_NOISE_OF_PRIOR = 0.1
"""Of the median variance of the residuals. It is added to each, since the axes may fit a feature exactly by chance."""
_LEAST_NOISE = 1e-10
_FILLINGS = 4
_NOISE_THRESHOLD = (0.56, -0.95, 1.82, 1.43)
"""Gavish and Donoho's, in median singular values, as a polynomial in the ratio of the table's sides."""
_ONE_DIAGONAL = Shrinkage(pooled=1.0, diagonal=1.0)


class ProjectedDensity(Density):
    """The mean log density of one Gaussian, and of one such Gaussian about each row. The residuals add to both.

    Args:
        repeats: How many rows there are of each item, on average.
    """

    def __init__(self, blank: Model, examples: Examples, discrete: Ints, settings: Training, repeats: float) -> None:
        super().__init__(blank, examples, discrete, settings)
        rows = min(len(examples.rows) / repeats, _MOST_ROWS)
        features = len(self.features.transform.columns)
        # The same in every fold, so that their scores are on one scale.
        self._components = min(max(int(_COMPONENTS_PER_ROW * rows), 1), _MOST_COMPONENTS, features)
        self._kept = int(discrete.max(initial=-1)) + 1
        self._ridge = ROWS_OF_RIDGE / rows * self.features.have_one_unit
        self.blank = self._blank_for(self._components)

    def cross_fitted(self, examples: Examples, tests: list[Ints], usable: Bools) -> tuple[Model, Iterator[Model]]:
        filled = self._filled(examples)
        model = self._model(examples, filled, np.arange(len(examples)))
        folds = (self._model(examples, filled, np.setdiff1d(np.flatnonzero(usable), test)) for test in tests)
        return self._finished(model, examples), (_as_noisy_as(model, fold) for fold in folds)

    def describe(self, model: Model) -> list[str]:
        return [
            f"The {len(self.features.transform.columns):,} features are projected onto {self._components} principal "
            f"components, from at most {_MOST_ROWS:,} rows. What is left over still counts toward novelty.",
            f"Members: one Gaussian, and one about each of {model.members[1].bounds[-1]} rows.",
        ]

    def _filled(self, examples: Examples) -> Examples:
        """Transformed. The axes and the values in the gaps improve each other in turn.

        Only axes that stand above the noise are used. Others would carry each row into the gaps of the rest, and so
        give it away when it is held out.
        """
        z = self.features.transform.apply(examples.rows)
        filled = replace(examples, rows=np.clip(np.nan_to_num(z), -MOST_DEVIATIONS, MOST_DEVIATIONS))
        for _ in range(_FILLINGS if np.isnan(z).any() else 0):
            filled = replace(filled, rows=self._projection(filled, above_noise=True)[0].filled(z))
        return filled

    def _projection(self, filled: Examples, above_noise: bool = False) -> tuple[Projection, Floats, Floats]:
        """With the coordinates and the weights of the rows that it was fitted on."""
        step = -(-len(filled.rows) // _MOST_ROWS)
        rows, weights = filled.rows[::step], filled.by_row[1][::step]
        shares = weights / weights.sum()
        axes = _principal_axes(rows * np.sqrt(shares)[:, None], self._components, above_noise)
        coordinates = rows @ axes.T
        variances = shares @ coordinates**2
        noise = shares @ (rows - coordinates @ axes) ** 2
        noise += _NOISE_OF_PRIOR * np.median(noise) + _LEAST_NOISE
        noise += self.features.noise + self._ridge * (shares @ rows**2).mean()
        variances += axes**2 @ noise
        limits = np.outer([-np.inf, np.inf], np.ones(len(axes) + RESIDUALS))
        transform = self.features.transform
        projection = Projection(transform, axes, variances, np.sqrt(noise), axes[:0], limits, self._kept, 0.0)
        return projection, coordinates, weights

    def _model(self, examples: Examples, filled: Examples, known: Ints) -> Model:
        projection, coordinates, weights = self._projection(filled := filled.take(known))
        scale = np.sqrt(projection.variances)
        transform = Transform.linear(self._kept + np.arange(len(scale)), np.zeros_like(scale), scale)
        some = np.linspace(0, len(weights) - 1, min(len(weights), _MOST_NEIGHBOURS)).astype(int)
        total = filled.by_row[1].sum(keepdims=True)
        members = (
            _unit_gaussians(total, np.zeros((1, len(scale)))),
            _unit_gaussians(weights[some] * total / weights[some].sum(), coordinates[some] / scale),
        )
        discrete = self._counted(examples, known)
        return replace(self.blank, projection=projection, transform=transform, members=members, discrete=discrete)


def _as_noisy_as(whole: Model, fold: Model) -> Model:
    """The axes of fewer rows fit those better, which would make a fold's scores too high, and the limit with them."""
    assert whole.projection is not UNSET
    assert fold.projection is not UNSET
    ratio = np.median(whole.projection.noise / fold.projection.noise)
    return replace(fold, projection=replace(fold.projection, noise=ratio * fold.projection.noise))


def _principal_axes(rows: Floats, count: int, above_noise: bool) -> Floats:
    """(count, features), orthonormal even where the rows span fewer. With `above_noise` there may be fewer."""
    variances, mixing = np.linalg.eigh(rows @ rows.T)
    if above_noise:
        variances = variances[-min(rows.shape) :]
        least = np.polyval(_NOISE_THRESHOLD, min(rows.shape) / max(rows.shape)) ** 2 * np.median(variances)
        count = min(max(int(np.count_nonzero(variances > least)), 1), count)
    directions, mixing = np.zeros((rows.shape[1], count)), mixing[:, ::-1][:, :count]
    directions[:, : mixing.shape[1]] = rows.T @ mixing
    return np.ascontiguousarray(np.linalg.qr(directions)[0].T)


def _unit_gaussians(counts: Floats, means: Floats) -> Member:
    squares = np.repeat(counts, means.shape[1]).reshape(len(counts), 1, -1)
    return Member(np.array([0, len(counts)]), Statistics(counts, means, squares), _ONE_DIAGONAL, weight=0.5)
