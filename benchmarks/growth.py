"""How time and memory grow when one size of a job is ten times as large, on one core."""

import tracemalloc
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np

import beltwise
from beltwise import river, sklearn
from benchmarks._common import best_seconds, gaussian_classes, one_core, print_table
from benchmarks.metrics import everything


class Size(NamedTuple):
    rows: int = 20_000
    classes: int = 3
    components: int = 2
    features: int = 11
    length: int = 10


def examples(size):
    """Rows, their labels and their items."""
    X, y = gaussian_classes(np.random.default_rng(0), size.features, size.classes, size.components, size.rows)
    order = np.argsort(y, kind="stable")
    return X[order], y[order], np.arange(size.rows) // size.length * size.classes + y[order]


def textbook(size):
    return partial(
        beltwise.fit, *examples(size)[:2], components=size.components, restarts=1, passes=10, tolerance=1e-99
    )


def automatic(size):
    return partial(beltwise.fit, *examples(size)[:2])


def automatic_by_item(size):
    X, y, items = examples(size._replace(rows=300 * size.length))
    return partial(beltwise.fit, X, y, items=items)


def posterior(size):
    return partial(textbook(size)().posterior, examples(size)[0])


def posterior_with_gaps(size):
    X = examples(size)[0]
    return partial(textbook(size)().posterior, np.where(np.random.default_rng(1).random(X.shape) < 0.05, np.nan, X))


def decide_by_item(size):
    X, _, items = examples(size._replace(rows=2000 * size.length))
    return partial(textbook(size)().decide, X, items=items)


def predict(size):
    X, y, _ = examples(size)
    return partial(sklearn.BayesClassifier("full").fit(X, y).predict, X.astype(np.float32))


def partial_fit(size):
    X, y, _ = examples(size)
    return partial(sklearn.BayesClassifier("full").fit(X, y).partial_fit, X, y)


def predict_then_learn(size):
    X, y = gaussian_classes(np.random.default_rng(0), size.features, size.classes, 2, size.rows // 10)
    rows = [dict(enumerate(row)) for row in X.tolist()]

    def job():
        model = river.BayesClassifier()
        for row, label in zip(rows, y.tolist(), strict=True):
            model.predict_one(row)
            model.learn_one(row, label)

    return job


def metrics(size):
    y = np.arange(10 * size.rows) % 2 == 0
    return partial(everything, np.random.default_rng(0).normal(y), y, None)


JOBS = {
    "`fit`, 10 passes of EM": (textbook, "rows classes components features"),
    "`fit`, automatic": (automatic, "rows classes features"),
    "`fit`, automatic, 300 items": (automatic_by_item, "length"),
    "`posterior`": (posterior, "rows classes components features"),
    "`posterior`, 5% of cells missing": (posterior_with_gaps, "rows classes components features"),
    "`decide`, 2,000 items": (decide_by_item, "classes length"),
    "scikit-learn `predict`, float32": (predict, "rows classes features"),
    "scikit-learn `partial_fit`": (partial_fit, "rows classes features"),
    "river, a tenth of the rows": (predict_then_learn, "rows classes features"),
    "All metrics, ten times the rows": (metrics, "rows"),
}


def cost(job):
    """Milliseconds, and the peak of the megabytes that it allocates."""
    job()
    (seconds,) = best_seconds(job, repeats=1)
    if seconds < 0.1:
        (seconds,) = best_seconds(job)
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds * 1e3, peak / 1e6])


def rows():
    for name, (make, grown) in JOBS.items():
        usual, cells = cost(make(Size())), dict.fromkeys(Size._fields, "")
        for field in grown.split():
            time, memory = cost(make(Size(**{field: 10 * getattr(Size(), field)}))) / usual
            cells[field] = f"{time:.1f}, {memory:.1f}"
        yield name, *usual.tolist(), *cells.values()


def run():
    with one_core(), warnings.catch_warnings(action="ignore"):
        header = [f"{field.capitalize()}, from {value:,}" for field, value in Size()._asdict().items()]
        print_table("Growth of time, then of memory, at ten times the size", ["Job", "ms", "MB", *header], rows())
