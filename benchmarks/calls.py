"""Each way in from Python, on one row and on many, beside the nearest scikit-learn call, on one core."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB

import beltwise
from beltwise.sklearn import BayesClassifier
from benchmarks._common import best_seconds, gaussian_classes, one_core, print_table

FEATURES, CLASSES, SIZES = 23, 5, (1, 100, 100_000)
NAMES = [f"x{column}" for column in range(FEATURES)]
HEADER = [cell for size in SIZES for cell in (f"{size:,} row{'s' * (size > 1)}, µs", "Times faster")]


def side_by_side(own, peer, inputs, for_peer=None):
    """For each size, our microseconds and the peer's time over ours. `inputs` gives the arguments for a size."""
    for size in SIZES:
        calls = partial(own, *inputs(size)), partial(peer, *(for_peer or inputs)(size))
        seconds = best_seconds(*calls, repeats=5, calls=20 if size < 1000 else 1)
        yield from (seconds[0] * 1e6, seconds[1] / seconds[0])


def input_rows(X, y):
    """QDA takes no missing values, so it is given complete rows."""
    rng, model = np.random.default_rng(1), beltwise.fit(X, y, covariance="full")
    peer, named_peer = (QuadraticDiscriminantAnalysis().fit(each, y) for each in (X, pd.DataFrame(X, columns=NAMES)))
    forms = {
        "float64": (peer, lambda rows: rows),
        "float32": (peer, lambda rows: rows.astype(np.float32)),
        "column-major": (peer, np.asfortranarray),
        "every other row and column": (peer, lambda rows: rows.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2]),
        "pandas": (named_peer, lambda rows: pd.DataFrame(rows, columns=NAMES)),
        "polars": (named_peer, lambda rows: pl.DataFrame(rows, NAMES, orient="row")),
    }
    for name, (qda, form) in forms.items():
        yield name, *side_by_side(model.posterior, qda.predict_proba, lambda size, form=form: [form(X[:size])])
    gaps = {"a dead channel": np.arange(FEATURES) == 3}
    gaps |= {f"{share:.0%} of cells missing": rng.random(X.shape) < share for share in (0.05, 0.3)}
    for name, missing in gaps.items():
        rows = np.where(missing, np.nan, X)
        rows[0, 3] = np.nan
        inputs = (lambda size, rows=rows: [rows[:size]]), (lambda size: [X[:size]])
        yield name, *side_by_side(model.posterior, peer.predict_proba, *inputs)


def call_rows(X, y):
    full, shared, diagonal, automatic = (
        BayesClassifier(kind).fit(X, y) for kind in ("full", "shared", "diagonal", None)
    )
    qda, lda, bayes = (
        make().fit(X, y) for make in (QuadraticDiscriminantAnalysis, LinearDiscriminantAnalysis, GaussianNB)
    )
    loss, model = (1 - np.eye(CLASSES)) * np.arange(1, CLASSES + 1)[:, None], full.model_
    policy = beltwise.Policy(loss={k: dict(enumerate(row)) for k, row in enumerate(loss.tolist())})

    def cheapest(rows):
        return (qda.predict_proba(rows) @ loss).argmin(axis=1)

    cases = [
        ("`log_likelihood`", model.log_likelihood, "QDA", qda.decision_function),
        ("`posterior` with a policy", partial(model.posterior, policy=policy), "QDA", qda.predict_proba),
        ("`decide` with a policy", partial(model.decide, policy=policy), "QDA and a product", cheapest),
        ("`posterior`, shared covariance", shared.model_.posterior, "LDA", lda.predict_proba),
        ("`posterior`, diagonal", diagonal.model_.posterior, "GaussianNB", bayes.predict_proba),
        ("`posterior`, automatic model", automatic.model_.posterior, "QDA", qda.predict_proba),
        ("Estimator: `predict_proba`", full.predict_proba, "QDA", qda.predict_proba),
        ("Estimator: `predict`", full.predict, "QDA", qda.predict),
        (
            "Estimator: `predict` with losses",
            BayesClassifier("full", loss=loss).fit(X, y).predict,
            "QDA and a product",
            cheapest,
        ),
    ]
    for name, own, peer_name, peer in cases:
        yield name, peer_name, *side_by_side(own, peer, lambda size: [X[:size]])
    for name, own in (("diagonal", diagonal), ("full", full), ("automatic model", automatic)):
        timings = side_by_side(own.partial_fit, bayes.partial_fit, lambda size: [X[:size], y[:size]])
        yield f"Estimator: `partial_fit`, {name}", "GaussianNB", *timings


def fit_rows(X, y):
    def mixtures(rows, labels):
        return [GaussianMixture(3, random_state=0).fit(rows[labels == k]) for k in range(CLASSES)]

    def whole(rows, labels):
        """With the novelty limit, the profile and the report, which no peer has and which `model_` waits for."""
        return BayesClassifier("full").fit(rows, labels).model_

    qda = QuadraticDiscriminantAnalysis().fit
    cases = [
        ("diagonal", BayesClassifier("diagonal").fit, "GaussianNB", GaussianNB().fit),
        ("shared", BayesClassifier("shared").fit, "LDA, by least squares", LinearDiscriminantAnalysis("lsqr").fit),
        ("full", BayesClassifier("full").fit, "QDA", qda),
        ("full, then reading `model_`", whole, "QDA", qda),
        ("full, by `beltwise.fit`", partial(beltwise.fit, covariance="full"), "QDA", qda),
        ("3 components", BayesClassifier(components=3).fit, "GaussianMixture for each class", mixtures),
        ("automatic model", BayesClassifier().fit, "the same", mixtures),
    ]
    for name, own, peer_name, peer in cases:
        cells = []
        for size in (1000, len(y)):
            seconds = best_seconds(*(partial(fit, X[:size], y[:size]) for fit in (own, peer)), repeats=2)
            cells += [seconds[0] * 1e3, seconds[1] / seconds[0]]
        yield name, peer_name, *cells


def run():
    X, y = gaussian_classes(np.random.default_rng(1), FEATURES, CLASSES, 3, SIZES[-1])
    with one_core(), warnings.catch_warnings(action="ignore"):
        print_table("Posteriors of each kind of input, beside QDA", ["Input", *HEADER], input_rows(X, y))
        print_table("Calls", ["Call", "Peer", *HEADER], call_rows(X, y))
        header = ["Model", "Peer", "1,000 rows, ms", "Times faster", f"{len(y):,} rows, ms", "Times faster"]
        print_table("The estimator's `fit`", header, fit_rows(X, y))
