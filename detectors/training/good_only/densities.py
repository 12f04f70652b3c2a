"""The density of good items.

Mixtures of several sizes are averaged: the small ones know the correlations, and the large ones act like neighbours.
None is chosen by its fit to held-out good items, since the best fit need not be the best at finding faults.
"""

from dataclasses import replace

import numpy as np
from msgspec import UNSET

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.fitting.factors import Shrinkage
from beltwise.detectors.model import Model
from beltwise.detectors.parts.calibration import Calibration, Novelty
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
"""For features in one unit, the ridge is this over the number of rows, much as by Ledoit and Wolf's estimate."""
_RIDGE_OVER_BEST_FIT = 10
"""But no more than so many times the ridge that fits best, or it would hide a break in a tight correlation."""
_ROWS_PER_FEATURE = 5
_LEAST_FEATURES_FOR_A_FLOOR = 5
_AMOUNTS = (1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0)
_ROWS_TO_SHRINK_ON = 5000
_FOLDS_TO_SHRINK_ON = 5
_ROWS_FOR_THE_MODE = 2000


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
        if self._lacks_rows(examples, transform):
            self._shrink(floor=self._best_fitting(examples, "floor"))
        elif self.features.have_one_unit:
            most = _RIDGE_OVER_BEST_FIT * self._best_fitting(examples, "ridge")
            self._shrink(ridge=min(_ROWS_OF_RIDGE / len(examples.rows), most))

    def fitted(self, examples: Examples, is_final: bool = False, out_of_core: OutOfCoreEM | None = None) -> Model:
        """With no limit yet."""
        fitted = self._candidates.fitted(examples, self._recipes, is_final, out_of_core)
        members = tuple(self._with_noise(member).replace(weight=1 / len(fitted)) for member in fitted)
        model = replace(self.blank, members=members, discrete=self._candidates.counted(examples, out_of_core))
        if self._settings.is_textbook:
            return model
        return replace(
            model, novelty=replace(model.novelty, good_only=replace(self.good_only, mode=_mode(model, examples)))
        )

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
            if self.features.have_one_unit:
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

    def _best_fitting(self, examples: Examples, name: str) -> float:
        """The amount of this part of the shrinkage under which the first member fits held-out items best."""
        fits, rng = np.zeros(len(_AMOUNTS)), np.random.default_rng(0)
        examples = replace(examples, groups=None, times=None).sample(_ROWS_TO_SHRINK_ON, rng)
        for known, test in examples.folds(_FOLDS_TO_SHRINK_ON, rng):
            (fitted,), held = (
                self._candidates.fitted(examples.take(known), self._recipes[:1], False),
                examples.take(test),
            )
            for at, amount in enumerate(_AMOUNTS):
                member = self._with_noise(fitted).replace(shrinkage=fitted.shrinkage._replace(**{name: amount}))
                fits[at] += replace(self.blank, members=(member,)).scores(held.rows, held.bounds)[0].sum()
        return _AMOUNTS[fits.argmax()]

    def _shrink(self, **amounts: float) -> None:
        self._recipes = [each._replace(shrinkage=each.shrinkage._replace(**amounts)) for each in self._recipes]

    def _with_noise(self, member: Member) -> Member:
        """As if each reading had been anywhere within its resolution."""
        counts, _, scatters = member.statistics
        scatters = scatters + counts[:, None, None] * np.diag(self.features.noise)
        return member.replace(statistics=member.statistics._replace(scatters=scatters))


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
