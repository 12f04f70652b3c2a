"""Online learning: errors on real drifting streams, and the time to predict and learn one dict.

In file order. The first tenth is learnt; then each row is predicted, and its label is learnt 50 rows later.
"""

import time
import warnings
from collections import deque

import numpy as np
from river.forest import ARFClassifier
from river.naive_bayes import GaussianNB
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import beltwise
from beltwise.river import BayesClassifier
from beltwise.stream.log import Block, Labelling
from benchmarks._common import gaussian_classes, geometric_mean, has_data, one_core, print_table, read_data

DELAY, WINDOW, REFIT_EVERY = 50, 1000, 25
# The best peer as the targets state it. A peer is credited with the lower of this and what it scores here.
STATED_PEERS = {"outdoor_objects": 0.4931, "insects_2013": 0.1567, "gas_drift": 0.1415, "noaa_weather": 0.2157}


def online_error(model, X, y, predict="predict_one"):
    """The error rate, and the microseconds for a row. A missing value is an absent key."""
    rows = [{key: value for key, value in enumerate(row) if value == value} for row in X.tolist()]
    labels, warm, predict = y.tolist(), len(y) // 10, getattr(model, predict)
    for row, label in zip(rows[:warm], labels, strict=False):
        model.learn_one(row, label)
    errors, waiting, began = 0, deque(), time.perf_counter()
    for row, label in zip(rows[warm:], labels[warm:], strict=True):
        errors += predict(row) != label
        waiting.append((row, label))
        if len(waiting) > DELAY:
            model.learn_one(*waiting.popleft())
    return errors / (len(y) - warm), (time.perf_counter() - began) / (len(y) - warm) * 1e6


def refit_error(model, X, y):
    warm, errors = len(y) // 10, 0
    for start in range(warm, len(y), REFIT_EVERY):
        known, part = max(start - DELAY, warm), slice(start, start + REFIT_EVERY)
        recent = slice(max(known - WINDOW, 0), known)
        errors += (make_pipeline(StandardScaler(), model).fit(X[recent], y[recent]).predict(X[part]) != y[part]).sum()
    return float(errors / (len(y) - warm))


def error_rows():
    ratios = []
    for name, stated in STATED_PEERS.items():
        X, y, _ = read_data(name)
        own, bayes, forest = (
            online_error(model, X, y) for model in (BayesClassifier(), GaussianNB(), ARFClassifier(seed=0))
        )
        refits = [LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"), KNeighborsClassifier(5)]
        peers = [bayes[0], forest[0], *(refit_error(model, X, y) for model in refits)]
        ratios.append(own[0] / min(*peers, stated))
        yield name, own[0], *peers, stated, ratios[-1], own[1], forest[1]
    yield "geometric mean", *[""] * 6, geometric_mean(ratios), "", ""


def speeds(X, y, predict="predict_one"):
    makers = [lambda: BayesClassifier("full"), GaussianNB, BayesClassifier, lambda: ARFClassifier(seed=0)]
    plain, bayes, adaptive, forest = np.min(
        [[online_error(make(), X, y, predict)[1] for make in makers] for _ in range(2)], axis=0
    )
    return plain, bayes, bayes / plain, adaptive, forest, forest / adaptive


def speed_rows():
    for features, classes in [(4, 2), (8, 2), (16, 7), (49, 5), (128, 6)]:
        yield (features, classes), *speeds(*gaussian_classes(np.random.default_rng(0), features, classes, 2, 10_000))
    rng = np.random.default_rng(1)
    X, y = gaussian_classes(rng, 23, 5, 2, 5000)
    yield "(23, 5), by `predict_proba_one`", *speeds(X, y, "predict_proba_one")
    yield "(23, 5), 5% of the keys absent", *speeds(np.where(rng.random(X.shape) < 0.05, np.nan, X), y)


def pipeline_microseconds(model, X, y, size):
    """For an item. Each call has a block of `size` items, and then the labels that have come meanwhile."""
    pipeline, labels = beltwise.Pipeline(model), [Labelling(str(label), item=item) for item, label in enumerate(y)]
    calls = [
        [Block(X[at : at + size]), *labels[max(at - DELAY, 0) : max(at + size - DELAY, 0)]]
        for at in range(0, len(y), size)
    ]
    began = time.perf_counter()
    for entries in calls:
        pipeline.process(entries)
    seconds = time.perf_counter() - began
    assert pipeline.counts["labels_learnt"] == len(y) - DELAY
    return seconds / len(y) * 1e6


def pipeline_rows(trained=2000, items=5120):
    rng = np.random.default_rng(0)
    X, y = gaussian_classes(rng, 13, 5, 2, trained + items)
    order = rng.permutation(len(y))
    known, later = order[:trained], order[trained:]
    model = beltwise.fit(X[known], y[known])
    for size in (1, 64, 1024):
        turns = [
            (pipeline_microseconds(model, X[later], y[later], size), online_error(GaussianNB(), X[later], y[later])[1])
            for _ in range(2)
        ]
        own, bayes = np.min(turns, axis=0)
        yield size, own, bayes, bayes / own


def run():
    with one_core(), warnings.catch_warnings(action="ignore"):
        header = ["Features, classes", "One full Gaussian", "GaussianNB", "Ratio", "Adaptive", "ARFClassifier", "Ratio"]
        print_table("Predict, then learn, microseconds", header, speed_rows())
        header = ["Items a call", "`Pipeline.process`", "GaussianNB", "Ratio"]
        print_table("The automatic model with every item labelled, microseconds an item", header, pipeline_rows())
        if has_data():
            header = ["File", "Beltwise", "GaussianNB", "ARF", "LDA, refit", "5 neighbours, refit", "Best as stated"]
            print_table("Errors on drifting streams", [*header, "Over the best", "Our µs", "ARF's µs"], error_rows())
