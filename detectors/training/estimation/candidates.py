"""The members that may go into a model of some examples, and the fitting of them to any part of those."""

from dataclasses import replace

import numpy as np

from beltwise.detectors.arrays import Ints
from beltwise.detectors.parts.discrete import Discrete
from beltwise.detectors.parts.member import TEXTBOOK_SHRINKAGE, Member
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.estimation.em import ClassFrames, Convergence, Effort, fit_if_complete, fit_member
from beltwise.detectors.training.estimation.filling import blind_gaussian, completed, split_transformed
from beltwise.detectors.training.estimation.out_of_core import OutOfCoreEM
from beltwise.detectors.training.estimation.recipes import Recipe, automatic_recipes, cautious_shrinkage
from beltwise.detectors.training.estimation.scaling import automatic_transform, continuous_columns, robust_transform
from beltwise.detectors.training.settings import Training

_FRAMES_PER_COMPONENT = 8
"""A class with fewer than this for each gets fewer components."""
_COMPONENT_ITERATIONS = 36
"""Components times iterations, so that each size of mixture takes about as long."""
_LEAST_ITERATIONS = 4
_EM_RIDGE = 0.01
"""Keeps a component from collapsing while EM runs. The recipe then sets its own shrinkage."""
_EFFORT_FOR_A_FOLD = Effort(restarts=1, iterations=10, tolerance=1e-2)
# The fusion was weighed for members with a few iterations behind them, so they must not become quite different ones.
_EFFORT_AFTER_A_SAMPLE = Effort(iterations=2)


def textbook_recipe(settings: Training) -> Recipe:
    kind = settings.textbook_covariance or "full"
    shrinkage = TEXTBOOK_SHRINKAGE[kind]._replace(prior=settings.prior_strength)
    return Recipe(f"{kind} covariance", shrinkage, settings.components or 1)


def _usual(
    examples: Examples, sample: Examples, discrete: Ints, settings: Training, curved: bool
) -> tuple[Transform, list[Recipe]]:
    if settings.is_textbook:
        columns, one_scale = continuous_columns(examples.rows, discrete), settings.covariance == "spherical"
        return robust_transform(examples.rows, columns, one_scale), [textbook_recipe(settings)]
    transform = automatic_transform(examples, sample, discrete, curved)
    features = len(transform.columns)
    return transform, automatic_recipes(features, examples.classes)[: None if features else 1]


class Candidates:
    """
    Args:
        sample: A part of the examples that is enough to choose the curves on.
        discrete: The columns of discrete features.
        curved: Whether an automatic model evens out skew.
        ignored: The columns that are no continuous features, if those are more than the discrete ones.
        given: The transform and the recipes, where they are settled already.

    Attributes:
        convergence: Of the latest textbook fit, if it took EM.
    """

    def __init__(
        self,
        examples: Examples,
        sample: Examples,
        discrete: Ints,
        settings: Training,
        curved: bool,
        given: tuple[Transform, list[Recipe]] | None = None,
        ignored: Ints | None = None,
    ) -> None:
        self._settings = settings
        self._rng = np.random.default_rng([settings.seed, 1])
        self.convergence: Convergence | None = None
        ignored = discrete if ignored is None else ignored
        self.transform, self.recipes = given or _usual(examples, sample, ignored, settings, curved)
        self._levels = None
        if len(discrete):
            self._levels = Discrete.of(examples.rows, discrete, examples.classes, settings.smoothing)

    def counted(self, examples: Examples, out_of_core: OutOfCoreEM | None = None) -> Discrete | None:
        if self._levels is None:
            return None
        counts = out_of_core.count(self._levels) if out_of_core else examples.count(self._levels)
        return replace(self._levels, counts=counts)

    def fitted(
        self, examples: Examples, recipes: list[Recipe], is_final: bool, out_of_core: OutOfCoreEM | None = None
    ) -> list[Member]:
        """With `out_of_core`, the examples are a sample, and EM goes on from their fit over all the data."""
        if self._settings.is_textbook:
            return [self._textbook(examples, recipes[0], is_final, out_of_core)]
        z = replace(examples, rows=completed(self.transform, examples.rows))
        frames = split_transformed(z)
        features = z.rows.shape[1]
        filler = blind_gaussian(self.transform.tiles(examples.rows), len(examples.rows)) if out_of_core else None
        sizes = np.bincount(z.truth, z.lengths).astype(int)
        shrinkage = cautious_shrinkage(features)._replace(ridge=_EM_RIDGE)
        fitted = {}
        for components in sorted({recipe.components for recipe in recipes}):
            counts = np.clip(sizes // _FRAMES_PER_COMPONENT, 1, components)
            # With fewer frames than that, a Gaussian fits its own frames too well for EM to move any.
            can_move = len(z.rows) > counts.sum() * features
            effort = Effort(iterations=max(_COMPONENT_ITERATIONS // components, _LEAST_ITERATIONS) if can_move else 0)
            fitted[components], _ = fit_member(frames, counts, shrinkage, effort, self._rng)
            if out_of_core:
                fitted[components], _ = out_of_core.refine(fitted[components], _EFFORT_AFTER_A_SAMPLE, filler)
        some = z.thinned(self._rng)
        return [recipe.member(fitted[recipe.components], some.rows, *some.by_row) for recipe in recipes]

    def _textbook(self, examples: Examples, recipe: Recipe, is_final: bool, out_of_core: OutOfCoreEM | None) -> Member:
        needs_no_em = recipe.components == 1 and not out_of_core
        if needs_no_em and (member := fit_if_complete(examples, self.transform, recipe.shrinkage)):
            self.convergence = None
            return member
        settings = self._settings
        frames = ClassFrames.split(examples, self.transform)
        effort = Effort(settings.restarts, settings.passes, settings.tolerance) if is_final else _EFFORT_FOR_A_FOLD
        components = np.full(examples.classes, recipe.components)
        member, self.convergence = fit_member(frames, components, recipe.shrinkage, effort, self._rng)
        if out_of_core:
            member, on_all = out_of_core.refine(member, effort)
            self.convergence = on_all._replace(collapsed=self.convergence.collapsed)
        return member
