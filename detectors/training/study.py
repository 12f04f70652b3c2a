"""Cross-validation of candidate members on one way of describing the items, and the model that comes of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.calibration import Calibration, Novelty
from beltwise.detectors.discrete import Discrete
from beltwise.detectors.items import ItemFeature, describe_items
from beltwise.detectors.kernels.expectation import fill_gaps
from beltwise.detectors.kernels.factors import Shrinkage
from beltwise.detectors.member import TEXTBOOK_SHRINKAGE, Member
from beltwise.detectors.model import Model
from beltwise.detectors.rule import Evidence
from beltwise.detectors.statistics import Statistics, tiled
from beltwise.detectors.training.em import ClassFrames, Convergence, Effort, fit_member
from beltwise.detectors.training.examples import Examples
from beltwise.detectors.training.fusion import balanced, fuse, fuse_the_worthwhile, isotonic_curve
from beltwise.detectors.training.novelty import calibrated_novelty
from beltwise.detectors.training.recipes import Recipe, automatic_recipes, cautious_shrinkage
from beltwise.detectors.training.scaling import curved_transform, robust_transform, standardised, varying_columns
from beltwise.detectors.training.settings import Training
from beltwise.detectors.transform import Transform, untiled

_DEPTH = 20.0
_ROWS_STUDIED, _LEAST_ROWS_A_CLASS = 60_000, 2000
_FRAMES_A_COMPONENT, _COMPONENT_PASSES, _EM_RIDGE = 8, 36, 0.01
_NATS_FOR_A_DEARER_DENSITY = 0.05


class Choice(NamedTuple):
    """What cross-validation chose, and what that made of the held-out items."""

    recipes: list[Recipe]
    weights: list[float]
    """One for each recipe, then one for the discrete features."""
    calibration: Calibration | None
    loss: float
    scores: Floats
    strangeness: Floats


class Study:
    """
    Args:
        blank: A model that has only the names and the shares yet.
        discrete: The columns of discrete features.
        curved: Whether an automatic model evens out skew.
    """

    def __init__(
        self,
        blank: Model,
        examples: Examples,
        item_features: Sequence[ItemFeature],
        discrete: Ints,
        settings: Training,
        curved: bool,
    ) -> None:
        self.settings, self._rng = settings, np.random.default_rng(settings.seed)
        # Every description is judged on the same items, so that their losses can be compared.
        both = [examples, _thinned(examples, self._rng)]
        if item_features:
            rows = (describe_items(each.rows, each.bounds, item_features, discrete) for each in both)
            both = [replace(each, rows=described, bounds=None) for each, described in zip(both, rows, strict=True)]
        examples, self.sample = both
        self.examples = examples
        self._folds = self.sample.folds(settings.folds, self._rng)
        self.held = np.concatenate([np.empty(0, np.int64), *(test for _, test in self._folds)])

        columns = np.setdiff1d(varying_columns(examples.rows), discrete)
        transform = robust_transform(examples.rows, columns, one_scale=settings.covariance == "spherical")
        if settings.is_textbook:
            shrinkage = TEXTBOOK_SHRINKAGE[settings.covariance or "full"]._replace(prior=settings.prior_strength)
            self.recipes = [Recipe(f"{settings.covariance or 'full'} covariance", shrinkage, settings.components or 1)]
        else:
            transform = curved_transform(transform, self.sample) if curved else standardised(transform, self.sample)
            self.recipes = automatic_recipes(len(columns), examples.classes)[: None if len(columns) else 1]
        self._levels = (
            Discrete.of(examples.rows, discrete, examples.classes, settings.smoothing) if len(discrete) else None
        )
        novelty = Novelty.textbook(len(columns), settings.novelty_rate)
        self.blank = replace(blank, transform=transform, novelty=novelty, item_features=tuple(item_features))
        self.convergence: Convergence | None = None

    def choose(self, advance: Callable[[], None]) -> Choice:
        settings, held = self.settings, self.sample.take(self.held)
        if not len(held):
            plain = [recipe for recipe in self.recipes if recipe.is_a_density and recipe.components == 1][-1:]
            return Choice(plain or self.recipes, [1.0, 1.0], None, math.inf, np.empty((0, held.classes)), np.empty(0))
        fused = held.classes > 1 and (settings.calibration is not None or not settings.is_textbook)
        depth = _DEPTH if fused and not settings.is_textbook else math.inf
        scores, strangeness = self._cross_validate(depth, advance)
        if not fused:
            best = _best_density(scores[: len(self.recipes)], held)
            summed = scores[best] + (scores[-1] if self._levels else 0)
            return Choice([self.recipes[best]], [1.0, 1.0], None, 0.0, summed, strangeness[best])

        by_class, weights = scores.transpose(0, 2, 1).copy(), balanced(held.truth, held.weights)
        powers = (0.0,) if held.bounds is None else (1.0, 0.5, 0.0)
        power = (
            powers[0]
            if len(powers) == 1
            else min(powers, key=lambda power: fuse(by_class * held.lengths**-power, held.truth, weights).loss)
        )
        by_class *= held.lengths**-power
        prices = np.array([recipe.price for recipe in self.recipes] + [0.0])
        kept, fusion = fuse_the_worthwhile(by_class, held.truth, weights, prices)
        weight = dict(zip(kept.tolist(), fusion.weights.tolist(), strict=True))
        pooled = np.einsum("m,mkn->nk", fusion.weights, by_class[kept], order="C") + fusion.bias
        calibration = Calibration(fusion.bias, power, depth)
        if settings.calibration == "isotonic":
            curve = isotonic_curve(pooled[:, 1] - pooled[:, 0], held.truth, held.weights)
            calibration, pooled = replace(calibration, curve=curve), curve.apply(pooled)
        used = [at for at in weight if at < len(self.recipes)]
        judge = max((at for at in used if self.recipes[at].is_a_density), default=0)
        order = [judge, *(at for at in used if at != judge)]
        chosen_weights = [weight.get(at, 0.0) for at in (*order, len(self.recipes))]
        recipes = [self.recipes[at] for at in order]
        return Choice(recipes, chosen_weights, calibration, fusion.loss, pooled, strangeness[judge])

    def model(self, choice: Choice) -> tuple[Model, list[str]]:
        """The choice, fitted on all the examples, and what there is to say of its novelty limit."""
        fitted = self._fit(self.examples, choice.recipes, thorough=True)
        members = tuple(replace(member, weight=weight) for member, weight in zip(fitted, choice.weights, strict=False))
        discrete, held = self._count(self.examples), self.sample.take(self.held)
        features, rate = len(self.blank.transform.columns), self.settings.novelty_rate
        different = len(np.unique(self.held))
        novelty, said = calibrated_novelty(features, rate, choice.strangeness, held.weights, held.times, different)
        discrete = discrete and replace(discrete, weight=choice.weights[-1])
        return replace(
            self.blank, members=members, discrete=discrete, calibration=choice.calibration, novelty=novelty
        ), said

    def _cross_validate(self, depth: float, advance: Callable[[], None]) -> tuple[Floats, Floats]:
        """Held-out (members, items, classes) scores and (members, items) strangeness. Discrete features come last."""
        alone = replace(self.blank, calibration=Calibration(np.zeros(self.sample.classes), depth=depth))
        folds: list[list[Evidence]] = []
        for training, test in self._folds:
            known, held = self.sample.take(training), self.sample.take(test)
            models = [replace(alone, members=(member,)) for member in self._fit(known, self.recipes, thorough=False)]
            if discrete := self._count(known):
                models.append(replace(alone, members=(replace(models[0].members[0], weight=0.0),), discrete=discrete))
            folds.append([model.assess_rows(held.rows, held.bounds) for model in models])
            advance()
        scores = np.concatenate([[evidence.scores for evidence in fold] for fold in folds], axis=1)
        return scores, np.concatenate([[evidence.strangeness for evidence in fold] for fold in folds], axis=1)

    def _count(self, examples: Examples) -> Discrete | None:
        discrete = self._levels and replace(self._levels, counts=np.zeros_like(self._levels.counts))
        for k in range(examples.classes):
            if discrete:
                discrete.count(*examples.of_class(k), k)
        return discrete

    def _fit(self, examples: Examples, recipes: list[Recipe], thorough: bool) -> list[Member]:
        if self.settings.is_textbook:
            return [self._fit_textbook(examples, recipes[0], thorough)]
        z = replace(examples, rows=_completed(self.blank.transform, examples.rows))
        features = z.rows.shape[1]
        frames = ClassFrames.split(z, Transform.linear(np.arange(features), np.zeros(features), np.ones(features)))
        sizes = np.bincount(z.truth, z.lengths).astype(int)
        shrinkage, fitted = cautious_shrinkage(features)._replace(ridge=_EM_RIDGE), {}
        for components in sorted({recipe.components for recipe in recipes}):
            counts = np.clip(sizes // _FRAMES_A_COMPONENT, 1, components)
            # With fewer frames than that, a Gaussian fits its own frames too well for EM to move any.
            passes = _COMPONENT_PASSES // components if len(z.rows) > counts.sum() * features else 0
            fitted[components], _ = fit_member(frames, counts, shrinkage, Effort(passes=passes), self._rng)
        some = _thinned(z, self._rng)
        truth, weights = np.repeat(some.truth, some.lengths), np.repeat(some.weights, some.lengths)
        return [recipe.member(fitted[recipe.components], some.rows, truth, weights) for recipe in recipes]

    def _fit_textbook(self, examples: Examples, recipe: Recipe, thorough: bool) -> Member:
        settings, frames = self.settings, ClassFrames.split(examples, self.blank.transform)
        effort = Effort(settings.restarts, settings.passes, settings.tolerance) if thorough else Effort(1, 10, 1e-2)
        member, self.convergence = fit_member(
            frames, np.full(examples.classes, recipe.components), recipe.shrinkage, effort, self._rng
        )
        return member


def _thinned(examples: Examples, rng: np.random.Generator) -> Examples:
    rows = _ROWS_STUDIED * (1 if examples.bounds is None else 3)
    return examples.sample(max(rows // examples.classes, _LEAST_ROWS_A_CLASS), rng)


def _best_density(scores: Floats, held: Examples) -> int:
    """The first, and so the cheapest, of those whose held-out fit is within noise of the best."""
    fits = scores[:, np.arange(len(held)), held.truth] / held.lengths
    best = fits[fits.mean(axis=1).argmax()]
    noise = (fits - best).std(axis=1) / math.sqrt(len(held)) + _NATS_FOR_A_DEARER_DENSITY
    return int(np.argmax((best - fits).mean(axis=1) <= noise))


def _completed(transform: Transform, rows: Floats) -> Floats:
    """Transformed rows with each gap filled by its conditional mean under one Gaussian that is blind to the classes.

    Exact EM would cost a pass over the gaps for each of dozens of Gaussians. Scoring still marginalises exactly.
    """
    tiles, features = transform.tiles(rows), len(transform.columns)
    values = tiles.values
    if tiles.observed.min() < features:
        weights, statistics = tiled(np.ones(len(rows))), Statistics.empty(1, features)
        statistics.add(0, np.nan_to_num(values), weights)
        blind = Member(np.array([0, 1]), statistics, Shrinkage(floor=0.01 + features / len(rows)))
        values, _ = fill_gaps(values, tiles.observed, weights, blind.mixtures, 0)
    return untiled(values, len(rows))
