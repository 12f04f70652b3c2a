"""What every density of good items has in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from msgspec import UNSET

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.model import Model
from beltwise.detectors.parts.calibration import Calibration, Novelty
from beltwise.detectors.parts.discrete import NEVER, Discrete
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.good_only.features import RATE_FOR_FIRST_TIMES, Features
from beltwise.detectors.training.settings import Training

ROWS_OF_RIDGE = 10
"""For many features, the ridge is this over the number of rows, much as by Ledoit and Wolf's estimate."""
_ROWS_FOR_THE_MODE = 500
_LEAST_SMOOTHING = 1e-100


class Density(ABC):
    """One shape of model, which can be fitted to any part of the examples. Its models have no limit yet.

    Args:
        blank: A detector that has only its names yet.
    """

    def __init__(self, blank: Model, examples: Examples, discrete: Ints, settings: Training) -> None:
        assert blank.novelty.good_only is not UNSET
        self.blank = blank
        self.good_only = blank.novelty.good_only
        self.features = Features(examples.rows, discrete, settings, self.good_only.rate)
        self._settings = settings
        self._levels = Discrete.of(examples.rows, discrete, 1, settings.smoothing) if len(discrete) else None

    @abstractmethod
    def cross_fitted(self, examples: Examples, tests: list[Ints], usable: Bools) -> tuple[Model, Iterator[Model]]:
        """The model of the examples; and for each part in `tests`, one of the `usable` items outside that part."""

    @abstractmethod
    def describe(self, model: Model) -> list[str]:
        """Lines for the report, on the latest fit."""

    def _blank_for(self, dimensions: int) -> Model:
        """Ready for members."""
        allowance = Novelty.textbook(dimensions, self.good_only.rate).allowance
        calibration = None if self._settings.is_textbook else Calibration(np.zeros(1), length_power=1.0)
        return replace(self.blank, novelty=Novelty(allowance, np.inf, self.good_only), calibration=calibration)

    def _counted(self, examples: Examples, known: Ints) -> Discrete | None:
        """Folds know all the levels and the whole weight, so that a lone level is as rare as a new one will be."""
        if self._levels is None:
            return None
        counts = examples.take(known).count(self._levels)
        return replace(self._levels, counts=counts * examples.weights.sum() / examples.weights[known].sum())

    def _finished(self, model: Model, examples: Examples) -> Model:
        """With its mode, and what it makes of new levels."""
        if discrete := model.discrete:
            model = replace(model, discrete=replace(discrete, unseen=_unseen(discrete, examples, self.good_only.rate)))
        if self._settings.is_textbook:
            return model
        good_only = replace(self.good_only, mode=_mode(model, examples))
        return replace(model, novelty=replace(model.novelty, good_only=good_only))


def anomaly_scores(model: Model, examples: Examples) -> Floats:
    """For examples whose items have been described already."""
    rows = examples.rows if model.projection is UNSET else model.projection.apply(examples.rows)
    return model.assess_rows(rows, examples.bounds).anomaly_score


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
        elif lone > max(1, RATE_FOR_FIRST_TIMES * rate * len(values)):
            unseen[at] = np.log(prior / (counts + prior).sum())
    return unseen


def _mode(model: Model, examples: Examples) -> Floats:
    """The likeliest of some rows and their centre, with any gaps filled from that."""
    rows = examples.rows[:: len(examples.rows) // _ROWS_FOR_THE_MODE + 1]
    rows = rows if model.projection is UNSET else model.projection.apply(rows)
    centre = np.full(rows.shape[1], np.nan)
    centre[model.transform.columns] = model.transform.centre
    if discrete := model.discrete:
        for column, start, stop in zip(discrete.columns, discrete.bounds, discrete.bounds[1:], strict=False):
            centre[column] = discrete.levels[start + discrete.counts[start:stop].argmax()] if stop > start else np.nan
    rows = np.vstack([centre, np.where(np.isnan(rows), centre, rows)])
    mode: Floats = rows[model.scores(rows)[0].argmax()].copy()
    return mode
