"""The members that training may choose from, and how each is made from fitted statistics."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.fitting.factors import Shrinkage
from beltwise.detectors.parts.member import Member
from beltwise.detectors.training.estimation.fusion import balanced, log_loss

_FLOOR = 1e-6
_DEGREES_OF_FREEDOM = 5.0
"""Of a Student's t with heavy tails. It is the least whole number that gives a finite kurtosis."""
_LOGISTIC_EFFORT: Any = {"maxiter": 40, "ftol": 1e-4}
"""A step that saves less than this share of the loss changes it far less than sampling does."""


class Recipe(NamedTuple):
    name: str
    shrinkage: Shrinkage
    components: int = 1
    degrees_of_freedom: float = math.inf
    refinement: Literal["sparse", "logistic"] | None = None

    @property
    def price(self) -> float:
        """Roughly what it costs to score, where the dearest is one."""
        return 0.0 if self.shrinkage.pooled == 1 else self.components / 8

    @property
    def is_a_density(self) -> bool:
        """Whether it describes the classes, and not just their borders, so that it can judge novelty."""
        return self.refinement is None and self.shrinkage.ridge == 0

    def member(self, fitted: Member, z: Floats, truth: Ints, weights: Floats) -> Member:
        """`z` is some of the training rows, transformed and complete."""
        member = fitted.replace(shrinkage=self.shrinkage, degrees_of_freedom=self.degrees_of_freedom)
        if self.refinement is None:
            return member
        refinements = (
            _sparse_refinements(member)
            if self.refinement == "sparse"
            else _logistic_refinements(member, z, truth, weights)
        )
        return member.replace(refinements=refinements)


def cautious_shrinkage(features: int) -> Shrinkage:
    """Full covariances that a handful of frames cannot make singular."""
    return Shrinkage(prior=0.1 * features + 1, floor=_FLOOR)


def automatic_recipes(features: int, classes: int) -> list[Recipe]:
    """From the plainest to the most flexible."""
    tied = Shrinkage(pooled=1.0, floor=_FLOOR)
    full = cautious_shrinkage(features)
    own = Recipe("a covariance for each class", full._replace(fade=3.0 * features))
    if classes == 1:
        diagonal = Recipe("a diagonal covariance", full._replace(diagonal=1.0))
        return [diagonal, own, *(Recipe(f"{count} components", full, count) for count in (2, 4, 8))]
    return [
        Recipe("one covariance", tied),
        Recipe(
            "one covariance with a ridge, heavy tails", tied._replace(ridge=1.0), degrees_of_freedom=_DEGREES_OF_FREEDOM
        ),
        Recipe("the telling features alone", tied._replace(diagonal=1.0), refinement="sparse"),
        Recipe("one covariance, means refined to discriminate", tied, refinement="logistic"),
        own,
        Recipe("a shrunk covariance for each class, heavy tails", full, degrees_of_freedom=_DEGREES_OF_FREEDOM),
        Recipe("up to 4 components", full, 4, 4 * _DEGREES_OF_FREEDOM),
        Recipe("up to 8 components, heavy tails", full, 8, _DEGREES_OF_FREEDOM),
        Recipe("up to 8 components with a ridge, heavy tails", full._replace(ridge=1.0), 8, _DEGREES_OF_FREEDOM),
    ]


def share_by_chance(counts: Floats, means: Floats, precisions: Floats) -> Floats:
    """(features,): how much of the spread of the class means the luckiest of so many features would show by chance."""
    spread = means - counts @ means / counts.sum()
    freedom = max(len(counts) - 1, 1)
    f_ratio = counts @ spread**2 * precisions / freedom + 1e-9
    share: Floats = np.minimum(1, (1 + math.log(max(means.shape[1], 1)) / math.sqrt(freedom)) / f_ratio)
    return share


def _sparse_refinements(member: Member) -> Floats:
    """A feature whose class means differ no more than by chance gets one mean for all classes."""
    counts, means, _ = member.statistics
    spread = means - counts @ means / counts.sum()
    lost = share_by_chance(counts, means, np.diag(member.whitener(0)) ** 2)
    return np.column_stack([-spread * lost, np.zeros(len(counts))])


def _logistic_refinements(member: Member, z: Floats, truth: Ints, weights: Floats) -> Floats:
    """Maximise the conditional likelihood. Under one covariance that is a ridge logistic regression on whitened
    features, whose coefficients are whitened means."""
    from scipy.linalg import solve_triangular
    from scipy.optimize import minimize

    classes, features = member.statistics.means.shape
    whitener = member.mixtures.whitener[0, :features]
    weights = balanced(truth, weights)
    inputs = np.vstack([whitener @ z.T, np.ones(len(z))])
    true_weights = (np.arange(classes)[:, None] == truth) * weights
    log_priors = np.log(true_weights.sum(axis=1))[:, None]

    def loss_and_slope(point: Floats) -> tuple[float, Floats]:
        coefficients = point.reshape(classes, features + 1)
        loss, posterior = log_loss(coefficients @ inputs + log_priors, true_weights, weights)
        slope = (posterior * weights - true_weights) @ inputs.T
        slope[:, :-1] += coefficients[:, :-1]
        return float((coefficients[:, :-1] ** 2).sum() / 2 + loss), slope.reshape(-1)

    start = np.zeros(classes * (features + 1))
    best = minimize(loss_and_slope, start, jac=True, method="L-BFGS-B", options=_LOGISTIC_EFFORT)
    white_means, intercepts = np.split(best.x.reshape(classes, features + 1), [features], axis=1)
    # Moving all the means alike changes no posterior of a complete row. About the classes' own centre, little is left
    # in the log weights, which would otherwise stay behind as a bias when a feature is missing.
    white_means += whitener @ member.statistics.means.mean(axis=0)
    means = solve_triangular(whitener, white_means.T, lower=True).T
    return np.column_stack([means - member.statistics.means, intercepts[:, 0] + (white_means**2).sum(axis=1) / 2])
