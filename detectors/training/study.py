"""Cross-validation of the candidates on one way of describing the items, and the model that comes of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.decisions.rule import Evidence
from beltwise.detectors.model import Model
from beltwise.detectors.parts.calibration import Calibration, Novelty
from beltwise.detectors.parts.items import ItemFeature
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.estimation.candidates import Candidates
from beltwise.detectors.training.estimation.fusion import balanced, fuse, fuse_the_worthwhile, isotonic_curve
from beltwise.detectors.training.estimation.out_of_core import AllItems, OutOfCoreEM
from beltwise.detectors.training.estimation.projecting import fit_projection, with_copies_grouped
from beltwise.detectors.training.estimation.recipes import Recipe
from beltwise.detectors.training.novelty import calibrated_novelty
from beltwise.detectors.training.settings import Training

_DEPTH = 20.0
"""See `Calibration.depth`."""
_LEAST_ITEMS_TO_FUSE = 10
_NATS_FOR_A_DEARER_DENSITY = 0.05
"""For each frame. A density that is slower to score must fit better by this much."""


class Choice(NamedTuple):
    """What cross-validation chose, and what that made of the held-out items."""

    recipes: list[Recipe]
    weights: list[float]
    """One for each recipe."""
    calibration: Calibration | None
    scores: Floats
    anomaly_score: Floats
    discrete_weight: float = 1.0
    loss: float | None = None
    """Of the fusion. None if there was none: for a textbook model, a single class, or too few items."""


class Study:
    """
    Args:
        blank: A model that has only the names and the shares yet.
        advance: Hears of each fold that is done.

    Attributes:
        examples: As the members see them: described, and projected if they are wide.
        sample: The part of the examples that is cross-validated.
        held: Its items as they were held out, one fold after another.
    """

    def __init__(
        self,
        blank: Model,
        examples: Examples,
        item_features: Sequence[ItemFeature],
        discrete: Ints,
        settings: Training,
        curved: bool,
        projected: bool,
        advance: Callable[[], None],
    ) -> None:
        # Every study draws the same items and folds, so that their losses can be compared.
        rng = np.random.default_rng(settings.seed)
        self.settings = settings
        self._discrete = discrete
        examples = with_copies_grouped(examples) if projected else examples
        self.examples = examples.described(item_features, discrete)
        self.sample = examples.thinned(rng).described(item_features, discrete)
        self._projecting = fit_projection(self.examples, discrete, curved, settings.seed) if projected else None
        ignored = discrete
        if self._projecting:
            self.examples, self.sample = map(self._projecting.projected, (self.examples, self.sample))
            blank = replace(blank, projection=self._projecting.projection)
            ignored = np.arange(self._projecting.projection.kept)
            curved = False  # the curves are in the projection
        self._folds = self.sample.folds(settings.folds, rng)
        self._tested = np.concatenate([np.empty(0, np.int64), *(test for _, test in self._folds)])
        self.held = self.sample.take(self._tested)
        self.candidates = Candidates(self.examples, self.sample, discrete, settings, curved, ignored=ignored)
        transform = self.candidates.transform
        novelty = Novelty.textbook(len(transform.columns), settings.novelty_rate)
        self.blank = replace(blank, transform=transform, novelty=novelty, item_features=tuple(item_features))
        self.choice = self._choose(advance)

    def _choose(self, advance: Callable[[], None]) -> Choice:
        settings = self.settings
        held = self.held
        recipes = self.candidates.recipes
        is_calibrated = settings.calibration is not None or not settings.is_textbook
        if is_calibrated and len(held) >= _LEAST_ITEMS_TO_FUSE and len(np.unique(held.truth)) > 1:
            depth = math.inf if settings.is_textbook else _DEPTH
            return self._fused(*self._cross_validate(recipes, depth, advance), depth)
        if held.classes > 1 or not len(held):  # too few items to choose on, so the most cautious will do
            recipes = [recipe for recipe in recipes if recipe.is_a_density and recipe.components == 1][-1:] or recipes
        calibration = Calibration(np.zeros(held.classes), length_power=1.0) if is_calibrated else None
        if not len(held):
            return Choice(recipes, [1.0], calibration, np.empty((0, held.classes)), np.empty(0))
        scores, anomaly_score = self._cross_validate(recipes, math.inf, advance)
        best = _best_density(scores[: len(recipes)], held)
        summed = scores[best] + scores[len(recipes) :].sum(axis=0)
        return Choice([recipes[best]], [1.0], calibration, summed, anomaly_score[best])

    def model(self, all_items: AllItems | None = None) -> tuple[Model, list[str]]:
        """The choice, fitted on all the examples or on `all_items`, and lines for the report."""
        choice = self.choice
        out_of_core = (
            OutOfCoreEM(all_items, self.blank, self._discrete, projecting=self._projecting) if all_items else None
        )
        fitted = self.candidates.fitted(self.examples, choice.recipes, is_final=True, out_of_core=out_of_core)
        members = tuple(member.replace(weight=weight) for member, weight in zip(fitted, choice.weights, strict=False))
        if discrete := self.candidates.counted(self.examples, out_of_core):
            discrete = replace(discrete, weight=choice.discrete_weight)
        features = len(self.blank.transform.columns)
        rate = self.settings.novelty_rate
        held = self.held
        different = int(np.count_nonzero(np.bincount(self._tested)))
        novelty, notes = calibrated_novelty(features, rate, choice.anomaly_score, held.weights, held.times, different)
        model = replace(self.blank, members=members, discrete=discrete, calibration=choice.calibration, novelty=novelty)
        return model, [*notes, *(out_of_core.describe(len(self.examples)) if out_of_core else ())]

    def _cross_validate(
        self, recipes: list[Recipe], depth: float, advance: Callable[[], None]
    ) -> tuple[Floats, Floats]:
        """Held-out (members, items, classes) scores and (members, items) anomaly score. Discrete features come last."""
        alone = replace(self.blank, calibration=Calibration(np.zeros(self.sample.classes), depth=depth))
        folds: list[list[Evidence]] = []
        for training, test in self._folds:
            known = self.sample.take(training)
            held = self.sample.take(test)
            members = self.candidates.fitted(known, recipes, is_final=False)
            models = [replace(alone, members=(member,)) for member in members]
            if discrete := self.candidates.counted(known):
                models.append(replace(alone, members=(models[0].primary.replace(weight=0.0),), discrete=discrete))
            folds.append([model.assess_rows(held.rows, held.bounds) for model in models])
            advance()
        scores = np.concatenate([[evidence.scores for evidence in fold] for fold in folds], axis=1)
        return scores, np.concatenate([[evidence.anomaly_score for evidence in fold] for fold in folds], axis=1)

    def _fused(self, scores: Floats, anomaly_score: Floats, depth: float) -> Choice:
        held = self.held
        recipes = self.candidates.recipes
        by_class = scores.transpose(0, 2, 1).copy()
        weights = balanced(held.truth, held.weights)
        power = 0.0
        if held.bounds is not None:
            power = min(
                (1.0, 0.5, 0.0), key=lambda each: fuse(by_class * held.lengths**-each, held.truth, weights).loss
            )
            by_class *= held.lengths**-power
        prices = np.array([recipe.price for recipe in recipes] + [0.0])
        kept, fusion = fuse_the_worthwhile(by_class, held.truth, weights, prices)
        pooled = np.einsum("m,mkn->nk", fusion.weights, by_class[kept], order="C") + fusion.bias
        calibration = Calibration(fusion.bias, power, depth)
        if self.settings.calibration == "isotonic":
            curve = isotonic_curve(pooled[:, 1] - pooled[:, 0], held.truth, held.weights)
            calibration = replace(calibration, curve=curve)
            pooled = curve.apply(pooled)
        weight = dict(zip(kept.tolist(), fusion.weights.tolist(), strict=True))
        used = [at for at in weight if at < len(recipes)]
        # The primary member judges novelty, so it must be a density, even if it then has no weight.
        judge = max((at for at in used if recipes[at].is_a_density), default=0)
        order = [judge, *(at for at in used if at != judge)]
        return Choice(
            [recipes[at] for at in order],
            [weight.get(at, 0.0) for at in order],
            calibration,
            pooled,
            anomaly_score[judge],
            discrete_weight=weight.get(len(recipes), 0.0),
            loss=fusion.loss,
        )


def _best_density(scores: Floats, held: Examples) -> int:
    """The first, and so the cheapest, of those whose held-out fit is within noise of the best."""
    fits = scores[:, np.arange(len(held)), held.truth] / held.lengths
    best = fits[fits.mean(axis=1).argmax()]
    noise = (fits - best).std(axis=1) / math.sqrt(len(held)) + _NATS_FOR_A_DEARER_DENSITY
    return int(np.argmax((best - fits).mean(axis=1) <= noise))
