"""Setting part of a sample aside to certify a cap, and keeping training from all that is too like it."""

from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Values
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.data.reading import instants, ranked
from beltwise.detectors.training.fitting import set_aside
from beltwise.stream.datasets.columns import converted, numbers_in
from beltwise.stream.datasets.sample import KeyedItems, StratifiedSample

# Columns of the items' rows. The names in a table are trimmed, so no feature can have these.
GROUP = " group"
TIME = " time"


class Holdout(NamedTuple):
    """What training must not see."""

    keys: Floats
    groups: frozenset[str | None]
    since: float | str | None
    """Every item from this time on."""
    exempt: Floats
    """The keys of items that train all the same, since their class has no others."""

    def covers(self, items: KeyedItems) -> Bools:
        covered: Bools = np.isin(items.keys, self.keys)
        if (groups := _of_each(items, GROUP)) is not None:
            covered |= np.array([name in self.groups for name in groups], bool)
        if self.since is not None and (times := _of_each(items, TIME)) is not None:
            if isinstance(self.since, str):
                covered |= np.array([(text or "") >= self.since for text in times], bool)
            else:
                covered |= numbers_in(instants(converted(times, float))) >= self.since
        return covered & ~np.isin(items.keys, self.exempt)


def hold_out(sample: StratifiedSample, target: str | None, seed: int) -> tuple[KeyedItems, Holdout]:
    """The items that certify, and what training must therefore leave out."""
    items = sample.drawn()
    groups = _of_each(items, GROUP)
    times = _of_each(items, TIME)
    times = None if times is None else instants(converted(times, float))
    ranks = (None if column is None else ranked(column, "groups")[1] + 1 for column in (groups, times))
    present, truth = np.unique(items.stratum, return_inverse=True)
    no_features = np.empty((len(truth), 0))
    training, held = set_aside(Examples(no_features, None, truth, items.weights, len(present), *ranks), seed)

    since = None if times is None else min((time for time in times[held] if time is not None), default=None)
    holdout = Holdout(items.keys[held], frozenset(() if groups is None else groups[held]), since, np.empty(0))
    exempt = training[holdout.covers(items)[training]]
    # A false-alarm rate is of all other classes together, so they must certify in their true mix.
    is_other = np.array([name != target for name in sample.strata])
    ceilings = np.where(is_other, sample.ceilings[is_other].min(initial=1), 1)
    certifying = held[items.keys[held] < ceilings[items.stratum[held]]]
    return items.take(certifying), holdout._replace(exempt=items.keys[exempt])


def _of_each(items: KeyedItems, column: str) -> Values | None:
    return items.rows.texts[column][items.starts] if column in items.rows.texts else None
