"""The true densities of the items: drawn from by the belt, and known to the ideal decision-maker."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.special import softmax, xlogy

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.training.defining import Component
from beltwise.simulators.scenario import Scenario
from beltwise.simulators.settings import Pose

_MATRIX_CELLS_AT_ONCE = 2**20


class Population:
    """A pose is a linear map, so each variant (a class, a component and a pose) is one Gaussian."""

    def __init__(self, scenario: Scenario) -> None:
        poses = scenario.poses.values()
        variants = []
        for index, name in enumerate(scenario.classes):
            pairs = list(product(scenario.densities[name], poses))
            total = sum(component.share * pose.share for component, pose in pairs)
            for component, pose in pairs:
                variants.append(
                    (index, component.share * pose.share / total, *_posed(component, pose, scenario.features))
                )
        self._class, self._share_of_class, self._means, self._covariances = map(np.array, zip(*variants, strict=True))
        self._factors = np.linalg.cholesky(self._covariances)

    def draw(self, mix: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """The class (items,) and true features (items, features) of an item for each row of `mix`."""
        choosing, varying = rng.spawn(2)
        bounds = self._priors(mix).cumsum(axis=1)
        chosen = (bounds <= choosing.random((len(mix), 1)) * bounds[:, -1:]).sum(axis=1)
        values = varying.standard_normal((len(mix), self._means.shape[1]))
        for variant in np.unique(chosen):
            rows = chosen == variant
            # Not a BLAS product, whose rounding would depend on where the run is cut off.
            values[rows] = self._means[variant] + np.einsum("ij,nj->ni", self._factors[variant], values[rows])
        return self._class[chosen], values

    def posterior(self, mix: Floats, estimates: Floats, variances: Floats) -> Floats:
        """(items, classes), from noisy estimates (items, features) that are NaN where nothing was seen."""
        log_joint = xlogy(1, self._priors(mix))
        step = max(1, _MATRIX_CELLS_AT_ONCE // self._covariances[0].size)
        for start, variant in product(range(0, len(mix), step), range(len(self._means))):
            rows = slice(start, start + step)
            residuals = estimates[rows] - self._means[variant]
            log_joint[rows, variant] += _log_density(residuals, self._covariances[variant], variances[rows])
        first_variants = np.searchsorted(self._class, range(mix.shape[1]))
        return np.add.reduceat(softmax(log_joint, axis=1), first_variants, axis=1)

    def _priors(self, mix: Floats) -> Floats:
        priors: Floats = mix[:, self._class] * self._share_of_class
        return priors


def _posed(component: Component, pose: Pose, features: Sequence[str]) -> tuple[Floats, Floats]:
    """The mean and covariance of a component's items when they lie in this pose."""
    matrix = np.diag([pose.scale.get(name, 1.0) for name in features]) @ np.array(pose.matrix or np.eye(len(features)))
    deformation = np.diag([pose.deformation.get(name, 0.0) ** 2 for name in features])
    return matrix @ component.mean, matrix @ component.covariance @ matrix.T + deformation


def _log_density(residuals: Floats, covariance: Floats, variances: Floats) -> Floats:
    """Of each row under `covariance` plus that row's own variances, up to a constant of the row."""
    seen = ~np.isnan(residuals)
    # An unseen feature is marginalised by making it an independent standard normal that reads 0.
    covariances = covariance * (seen[:, :, None] & seen[:, None, :])
    covariances += np.where(seen, variances, 1)[:, None] * np.eye(len(covariance))
    factors = np.linalg.cholesky(covariances)
    whitened = np.linalg.solve(factors, np.where(seen, residuals, 0)[..., None])[..., 0]
    log_density: Floats = -(whitened**2 / 2 + np.log(factors.diagonal(axis1=1, axis2=2))).sum(axis=1)
    return log_density
