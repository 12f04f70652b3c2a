"""The density of good items on all their features: a textbook model, or the mean log density of some mixtures.

Mixtures of several sizes are averaged: the small ones know the correlations, and the large ones act like neighbours.
None is chosen by its fit to held-out good items, since the best fit need not be the best at finding faults.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.kernels.compiling import kernel
from beltwise.detectors.kernels.fitting.factors import Shrinkage
from beltwise.detectors.kernels.fitting.moments import merge_moments
from beltwise.detectors.model import Model
from beltwise.detectors.parts.member import Member
from beltwise.detectors.parts.statistics import Statistics, tiled
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.estimation.candidates import Candidates, textbook_recipe
from beltwise.detectors.training.estimation.em import ClassFrames, Effort, fit_member
from beltwise.detectors.training.estimation.filling import blind_gaussian, completed
from beltwise.detectors.training.estimation.out_of_core import OutOfCoreEM
from beltwise.detectors.training.estimation.recipes import Recipe, cautious_shrinkage
from beltwise.detectors.training.good_only.densities import ROWS_OF_RIDGE, Density
from beltwise.detectors.training.report import describe_members, describe_regularisation
from beltwise.detectors.training.settings import Training

_MIXTURES = ((4, 1e-5), (16, 3e-4), (64, 3e-3))
"""Components, and the floor of their variances. A component of few rows needs a higher one."""
_ROWS_PER_COMPONENT = 8
_COMPONENT_ITERATIONS = 16
"""Components times iterations of EM, between k-means and the last step. More find no more faults."""
_NUMBERS_IN_A_MIXTURE = 1 << 18
"""Of its covariances. With many features there are fewer components, or the model would be large and slow."""
_RIDGE_OVER_BEST_FIT = 10
"""The ridge is no more than so many times the ridge that fits best, or it would hide a break in a tight correlation."""
_ROWS_PER_FEATURE = 5
_LEAST_FEATURES_FOR_A_FLOOR = 5
_AMOUNTS = (1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0)
_ROWS_TO_SHRINK_ON = 5000
_FOLDS_TO_SHRINK_ON = 5
_FOLDS_TRIED = 2
"""They suffice to choose among powers of ten."""
_WORST_FITTING = 0.1
"""Less shrinkage must suit this quantile as well as the mean, which items at rest raise without bound."""
_NEARLY_ALL = 1 - 1e-12
"""Of a part, as it is taken out. What stays outweighs round-off, so no count or variance comes out negative."""
_LEAST_LEFT = 1e-6


class MixtureDensity(Density):
    """
    Args:
        is_plain: Whether the automatic model is held to one Gaussian.
    """

    def __init__(
        self, blank: Model, examples: Examples, discrete: Ints, settings: Training, is_plain: bool = False
    ) -> None:
        super().__init__(blank, examples, discrete, settings)
        transform = self.features.transform
        self.blank = replace(self._blank_for(len(transform.columns)), transform=transform)
        self._recipes = [textbook_recipe(settings)] if settings.is_textbook else self._automatic(is_plain)
        self._candidates = Candidates(examples, examples, discrete[:0], settings, False, (transform, self._recipes))
        if self._lacks_rows(examples, transform):
            self._shrink(floor=self._best_fitting(examples, "floor"))
        elif self.features.have_one_unit:  # its idle features would fit best under no ridge at all
            self._shrink(ridge=ROWS_OF_RIDGE / len(examples.rows))
        elif self.features.are_many:
            usual = ROWS_OF_RIDGE / len(examples.rows)
            best = self._best_fitting(examples, "ridge", enough=usual / _RIDGE_OVER_BEST_FIT)
            self._shrink(ridge=min(usual, _RIDGE_OVER_BEST_FIT * best))

    def cross_fitted(self, examples: Examples, tests: list[Ints], usable: Bools) -> tuple[Model, Iterator[Model]]:
        """EM runs once. Its last step is taken part by part, and a fold's statistics are those of the other parts."""
        filled = self._filled(examples)
        members = self._members(filled, self._recipes)
        parts = [self._gathered(members, filled.take(test[usable[test]])) for test in tests]
        if parts:
            members = [_summed(member, own) for member, own in zip(members, zip(*parts, strict=True), strict=True)]
        model = self._model(members, examples, np.arange(len(examples)))

        def without(test: Ints, part: list[Statistics]) -> Model:
            others = [_less(member, own) for member, own in zip(members, part, strict=True)]
            return self._model(others, examples, np.delete(np.arange(len(examples)), test))

        return self._finished(model, examples), map(without, tests, parts)

    def fitted_on_all(self, sample: Examples, out_of_core: OutOfCoreEM) -> Model:
        if self._settings.is_textbook:
            members = self._candidates.fitted(sample, self._recipes, True, out_of_core)
        else:
            filler = blind_gaussian(self.blank.transform.tiles(sample.rows), len(sample.rows))
            starts = self._members(self._filled(sample), self._recipes)
            members = [out_of_core.refine(member, Effort(iterations=1), filler)[0] for member in starts]
        model = self._model(members, sample, np.arange(len(sample)))
        discrete = self._levels and replace(self._levels, counts=out_of_core.count(self._levels))
        return self._finished(replace(model, discrete=discrete), sample)

    def _filled(self, examples: Examples) -> Examples:
        """A textbook model's EM allows for gaps. That would take too long for each of dozens of Gaussians."""
        transform = self.blank.transform
        if self._settings.is_textbook or not np.isnan(examples.rows).any():
            return examples
        rows = examples.rows.copy()
        rows[:, transform.columns] = completed(transform, rows) * transform.scale + transform.centre
        return replace(examples, rows=rows)

    def _members(self, filled: Examples, recipes: list[Recipe], is_final: bool = True) -> list[Member]:
        if self._settings.is_textbook:
            return self._candidates.fitted(filled, recipes, is_final)
        frames = ClassFrames.split(filled, self.blank.transform)
        room = np.array([max(len(filled.rows) // _ROWS_PER_COMPONENT, 1)])
        rng = np.random.default_rng([self._settings.seed, 1])
        members = []
        for recipe in recipes:
            effort = Effort(iterations=_COMPONENT_ITERATIONS // recipe.components)
            members.append(fit_member(frames, np.minimum(room, recipe.components), recipe.shrinkage, effort, rng)[0])
        return members

    def _gathered(self, members: list[Member], examples: Examples) -> list[Statistics]:
        tiles, weights = self.blank.transform.tiles(examples.rows), tiled(examples.by_row[1])
        parts = [member.statistics.empty_like() for member in members]
        for member, part in zip(members, parts, strict=True):
            member.gather(tiles, weights, 0, part)
        return parts

    def _model(self, members: list[Member], examples: Examples, known: Ints) -> Model:
        weighted = tuple(self._with_noise(member).replace(weight=1 / len(members)) for member in members)
        return replace(self.blank, members=weighted, discrete=self._counted(examples, known))

    def describe(self, model: Model) -> list[str]:
        em = self._candidates.convergence
        notes = describe_members(model, self._recipes, em)
        if self._settings.is_textbook:
            notes += describe_regularisation(model, self._recipes, em)
        if self._settings.is_textbook and (floor := model.primary.shrinkage.floor):
            notes.append(f"Regularised: rows are few for so many features, so variances gain a share of {floor:g}.")
        return notes

    def _automatic(self, is_plain: bool) -> list[Recipe]:
        features = len(self.features.transform.columns)
        most = 1 if is_plain or not features else max(_NUMBERS_IN_A_MIXTURE // features**2, 1)
        floors = {min(components, most): floor for components, floor in reversed(_MIXTURES)}

        def shrinkage(floor: float) -> Shrinkage:
            if self.features.are_many:
                return Shrinkage(pooled=0.5, floor=1e-9)  # the ridge comes later
            return cautious_shrinkage(features)._replace(floor=floor)

        return [
            Recipe(f"up to {count} components" if count > 1 else "a shrunk covariance", shrinkage(floor), count)
            for count, floor in sorted(floors.items())
        ]

    def _lacks_rows(self, examples: Examples, transform: Transform) -> bool:
        """Whether a textbook covariance would be nearly singular. Those of the folds would then say nothing of it."""
        settings, features = self._settings, len(transform.columns)
        is_full = settings.textbook_covariance in ("full", "shared") and features >= _LEAST_FEATURES_FOR_A_FLOOR
        return is_full and len(examples.rows) < _ROWS_PER_FEATURE * features * (settings.components or 1)

    def _best_fitting(self, examples: Examples, name: str, enough: float = 1.0) -> float:
        """The amount of this part of the shrinkage under which the first member fits held-out items best.

        The fit has one peak, so the search goes down until it falls, from the first amount that is `enough`.
        """
        rng = np.random.default_rng(0)
        examples = replace(examples, groups=None, times=None).sample(_ROWS_TO_SHRINK_ON, rng)
        trials = []
        for known, test in examples.folds(_FOLDS_TO_SHRINK_ON, rng)[:_FOLDS_TRIED]:
            (fitted,) = self._members(self._filled(examples.take(known)), self._recipes[:1], False)
            trials.append((self._with_noise(fitted), examples.take(test)))
        best, best_fit = enough, np.full(2, -np.inf)
        for amount in _AMOUNTS[: bisect_left(_AMOUNTS, enough) + 1][::-1] if trials else ():
            fits = np.concatenate([self._fits(member, held, **{name: amount}) for member, held in trials])
            if ((fit := np.array([fits.mean(), np.quantile(fits, _WORST_FITTING)])) <= best_fit).any():
                break
            best, best_fit = amount, fit
        return best

    def _fits(self, member: Member, held: Examples, **amounts: float) -> Floats:
        member = member.replace(shrinkage=member.shrinkage._replace(**amounts))
        return replace(self.blank, members=(member,)).scores(held.rows, held.bounds)[0]

    def _shrink(self, **amounts: float) -> None:
        self._recipes = [each._replace(shrinkage=each.shrinkage._replace(**amounts)) for each in self._recipes]

    def _with_noise(self, member: Member) -> Member:
        """As if each reading had been anywhere within its resolution."""
        statistics = member.statistics.copy()
        statistics.squares[:] += statistics.counts[:, None] * self.features.noise
        return member.replace(statistics=statistics)


def _summed(member: Member, parts: tuple[Statistics, ...]) -> Member:
    statistics = member.statistics.empty_like()
    for part in parts:
        _merge(*statistics, *part, 1.0)
    return member.replace(statistics=statistics)


def _less(member: Member, part: Statistics) -> Member:
    """A component that had no other rows goes, or it would still mark where those of the part lie."""
    statistics = member.statistics.copy()
    _merge(*statistics, *part, -_NEARLY_ALL)
    left = statistics.counts / np.maximum(member.statistics.counts, np.finfo(float).tiny)
    if not (stays := left >= min(_LEAST_LEFT, left.max())).all():
        statistics = Statistics(*(array[stays] for array in statistics))
    return member.replace(bounds=np.array([0, stays.sum()]), statistics=statistics)


@kernel
def _merge(
    counts: Floats, means: Floats, scatters: Floats, added: Floats, centres: Floats, spreads: Floats, weight: float
) -> None:
    """Add the second statistics to the first, with a weight. A negative one takes them out."""
    for g in range(len(counts)):
        merge_moments(counts, means, scatters, g, weight * added[g], centres[g], weight * spreads[g])
