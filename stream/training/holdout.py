"""Setting some of the sample aside to certify a cap, and keeping the passes from all that is too like it."""

import numpy as np

from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.data.reading import ranked
from beltwise.detectors.training.fitting import set_aside
from beltwise.stream.datasets.columns import typed
from beltwise.stream.datasets.reader import Spare
from beltwise.stream.datasets.sample import KeyedItems
from beltwise.stream.datasets.survey import Survey


def spared(survey: Survey, target: str | None) -> tuple[KeyedItems, Spare]:
    """The items that certify, and what training must therefore leave out."""
    reading, sample, starts = survey.reading, survey.sample, survey.drawn().starts
    items, group = sample.drawn(), reading.roles.columns.group
    groups, times = items.rows.texts[group][starts] if group else None, reading.times(items)
    times = None if times is None else typed(times, float)
    ranks = (None if column is None else ranked(column, "groups")[1] + 1 for column in (groups, times))
    present, truth = np.unique(items.stratum, return_inverse=True)
    no_features = np.empty((len(truth), 0))
    training, held = set_aside(Examples(no_features, None, truth, items.weights, len(present), *ranks), reading.seed)

    since = None if times is None else min((time for time in times[held] if time is not None), default=None)
    spare = Spare(items.keys[held], frozenset(() if groups is None else groups[held]), since, np.empty(0))
    lent = training[reading.are_spare(items, spare)[training]]
    # A false-alarm rate is of all other classes together, so they must certify in their true mix.
    is_other = np.array([name != target for name in sample.strata])
    ceilings = np.where(is_other, sample.ceilings[is_other].min(initial=1), 1)
    certifying = held[items.keys[held] < ceilings[items.stratum[held]]]
    return items.take(certifying), spare._replace(lent=items.keys[lent])
