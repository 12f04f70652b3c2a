"""The density of good items.

Mixtures of several sizes are averaged: the small ones know the correlations, and the large ones act like neighbours.
None is chosen by its fit to held-out good items, since the best fit need not be the best at finding faults.
"""

from bisect import bisect_left
from dataclasses import replace

import numpy as np
from msgspec import UNSET

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.fitting.factors import Shrinkage
from beltwise.detectors.model import Model
from beltwise.detectors.parts.calibration import Calibration, Novelty
from beltwise.detectors.parts.discrete import NEVER, Discrete
from beltwise.detectors.parts.member import Member
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.estimation.candidates import Candidates, textbook_recipe
from beltwise.detectors.training.estimation.out_of_core import OutOfCoreEM
from beltwise.detectors.training.estimation.recipes import Recipe, cautious_shrinkage
from beltwise.detectors.training.good_only.features import Features
from beltwise.detectors.training.report import describe_members, describe_regularisation
from beltwise.detectors.training.settings import Training

_MIXTURES = ((4, 1e-5), (16, 3e-4), (64, 3e-3))
"""Components, and the floor of their variances. A component of few rows needs a higher one."""
_NUMBERS_IN_A_MIXTURE = 1 << 18
"""Of its covariances. With many features there are fewer components, or the model would be large and slow."""
_ROWS_OF_RIDGE = 10
"""For many features, the ridge is this over the number of rows, much as by Ledoit and Wolf's estimate."""
_RIDGE_OVER_BEST_FIT = 10
"""But no more than so many times the ridge that fits best, or it would hide a break in a tight correlation."""
_ROWS_PER_FEATURE = 5
_LEAST_FEATURES_FOR_A_FLOOR = 5
_AMOUNTS = (1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0)
_ROWS_TO_SHRINK_ON = 5000
_FOLDS_TO_SHRINK_ON = 5
_FOLDS_TRIED = 2
"""They suffice to choose among powers of ten."""
_WORST_FITTING = 0.1
"""Less shrinkage must suit this quantile as well as the mean, which items at rest raise without bound."""
_ROWS_FOR_THE_MODE = 2000
_RATE_FOR_NEW_LEVELS = 0.5
_LEAST_SMOOTHING = 1e-100


class Density:
    """One shape of model, which can be fitted to any part of the examples.

    Args:
        blank: A detector that has only its names yet.
        is_plain: Whether the automatic model is held to one Gaussian.
    """

    def __init__(
        self, blank: Model, examples: Examples, discrete: Ints, settings: Training, is_plain: bool = False
    ) -> None:
        self._settings = settings
        self.features = Features(examples.rows, discrete, settings)
        transform = self.features.transform
        assert blank.novelty.good_only is not UNSET
        self.good_only = blank.novelty.good_only
        allowance = Novelty.textbook(len(transform.columns), self.good_only.rate).allowance
        novelty = replace(blank.novelty, allowance=allowance, limit=np.inf)
        calibration = None if settings.is_textbook else Calibration(np.zeros(1), length_power=1.0)
        self.blank = replace(blank, transform=transform, novelty=novelty, calibration=calibration)
        self._recipes = [textbook_recipe(settings)] if settings.is_textbook else self._automatic(is_plain)
        self._candidates = Candidates(examples, examples, discrete, settings, False, (transform, self._recipes))
        self._has_gaps = not np.isfinite(examples.rows).all()
        if self._lacks_rows(examples, transform):
            self._shrink(floor=self._best_fitting(examples, "floor"))
        elif self.features.have_one_unit:  # its idle features would fit best under no ridge at all
            self._shrink(ridge=_ROWS_OF_RIDGE / len(examples.rows))
        elif self.features.are_many:
            usual = _ROWS_OF_RIDGE / len(examples.rows)
            best = self._best_fitting(examples, "ridge", enough=usual / _RIDGE_OVER_BEST_FIT)
            self._shrink(ridge=min(usual, _RIDGE_OVER_BEST_FIT * best))

    def fitted(self, examples: Examples, is_final: bool = False, out_of_core: OutOfCoreEM | None = None) -> Model:
        """With no limit yet."""
        fitted = self._candidates.fitted(examples, self._recipes, is_final, out_of_core)
        members = tuple(self._with_noise(member).replace(weight=1 / len(fitted)) for member in fitted)
        discrete = self._candidates.counted(examples, out_of_core)
        if discrete and is_final:  # folds know all the levels, so that a lone one cannot put the limit out of reach
            discrete = replace(discrete, unseen=_unseen(discrete, examples, self.good_only.rate))
        model = replace(self.blank, members=members, discrete=discrete)
        if self._settings.is_textbook:
            return model
        # In a fold, the mode serves only to put rows with gaps on the scale of the others.
        mode = _mode(model, examples) if is_final or self._has_gaps else examples.rows[0]
        return replace(model, novelty=replace(model.novelty, good_only=replace(self.good_only, mode=mode)))

    def describe(self, model: Model) -> list[str]:
        """Of the latest fit."""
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
            (fitted,) = self._candidates.fitted(examples.take(known), self._recipes[:1], False)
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


def _unseen(discrete: Discrete, examples: Examples, rate: float) -> Floats:
    """The log-likelihood of a new level of each feature.

    By Good and Turing, new levels come about as often as those that came once. Where that would use up much of the
    rate, as with serial numbers, a new level is merely rare, as it was in the folds.
    """
    unseen, prior = np.full(len(discrete.columns), NEVER), max(discrete.smoothing, _LEAST_SMOOTHING)
    for at, column in enumerate(discrete.columns):
        values = examples.rows[:, column]
        lone = np.count_nonzero(np.unique(values[np.isfinite(values)], return_counts=True)[1] == 1)
        counts = discrete.counts[discrete.bounds[at] : discrete.bounds[at + 1]]
        if not len(counts):
            unseen[at] = 0.0
        elif lone > max(1, _RATE_FOR_NEW_LEVELS * rate * len(values)):
            unseen[at] = np.log(prior / (counts + prior).sum())
    return unseen


def _mode(model: Model, examples: Examples) -> Floats:
    """The likeliest of some rows and their centre, with any gaps filled from that."""
    centre = np.full(examples.rows.shape[1], np.nan)
    centre[model.transform.columns] = model.transform.centre
    if discrete := model.discrete:
        for column, start, stop in zip(discrete.columns, discrete.bounds, discrete.bounds[1:], strict=False):
            centre[column] = discrete.levels[start + discrete.counts[start:stop].argmax()] if stop > start else np.nan
    rows = examples.rows[:: len(examples.rows) // _ROWS_FOR_THE_MODE + 1]
    rows = np.vstack([centre, np.where(np.isnan(rows), centre, rows)])
    mode: Floats = rows[model.scores(rows)[0].argmax()].copy()
    return mode
