"""Labels for items that somebody picked for how they look."""

import numpy as np

from beltwise import Pipeline
from beltwise.stream.log import Labelling
from tests.small_line import POLICY, items, run, trained


def test_they_are_learnt_and_leave_the_rates_as_they_were():
    X, y = items(1, 3000, 0.05)
    plain, picky = (Pipeline(trained("full"), POLICY) for _ in range(2))
    for pipeline in (plain, picky):
        run(pipeline, X)
    doubtful = np.argsort(abs(np.diff(trained("full").log_likelihood(X))).ravel())[:200].tolist()
    picky.process([Labelling(y[item], item=item, chosen=True) for item in doubtful])
    assert picky.status()["contexts"][""]["labels"] == {}
    assert (picky.counts["labels_chosen"], picky.counts["labels_learnt"], picky.counts["labels"]) == (200, 200, 0)

    picky = Pipeline.restore(picky.save())
    for pipeline in (plain, picky):  # an inspector takes every third item, and some of those were chosen before
        pipeline.process([Labelling(y[item], item=item) for item in range(0, 3000, 3)])
    rates = [[each.status()["contexts"][""][key] for key in ("labels", "cost", "passed")] for each in (plain, picky)]
    assert rates[0] == rates[1]
    learnt = picky.model.primary.class_counts.sum() - trained("full").primary.class_counts.sum()
    assert round(learnt) == len({*doubtful, *range(0, 3000, 3)})


def test_one_corrects_an_earlier_label_of_either_kind():
    pipeline = Pipeline(trained("full"), POLICY)
    run(pipeline, items(1, 10)[0])
    pipeline.process([Labelling("grenade", item=0, chosen=True), Labelling("grenade", item=1)])
    pipeline.process([Labelling("apple", item=item, chosen=True) for item in (0, 1)])
    assert list(pipeline.status()["contexts"][""]["labels"].values()) == [{"apple": 1}]
    assert np.allclose(pipeline.model.primary.class_counts - trained("full").primary.class_counts, [2, 0])
