"""Batch scoring of textbook models, beside scikit-learn and ONNX Runtime, on one core."""

import warnings
from functools import partial

import numpy as np
import onnxruntime
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from skl2onnx import to_onnx
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.mixture import GaussianMixture

import beltwise
from benchmarks._common import best_seconds, gaussian_classes, geometric_mean, one_core, print_table

SHAPES = [(4, 2, 1), (4, 2, 4), (16, 7, 1), (16, 7, 4), (40, 4, 16), (128, 6, 2)]
BATCHES = (1024, 8192, 65_536)
"""Each system is credited with its best batch size."""


def peers(X, y, components):
    """Ways to get each class's log density. For one component, QDA is a further one."""
    with warnings.catch_warnings(action="ignore"):
        mixtures = [GaussianMixture(components, max_iter=3, random_state=0).fit(X[y == k]) for k in np.unique(y)]
        graphs = [to_onnx(each, X[:1], options={"score_samples": True}).SerializeToString() for each in mixtures]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    sessions = [onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"]) for graph in graphs]
    by_sklearn = [lambda rows: [each.score_samples(rows) for each in mixtures]]
    if components == 1:
        by_sklearn.append(QuadraticDiscriminantAnalysis().fit(X, y).decision_function)
    return by_sklearn, [lambda rows: [each.run(["score_samples"], {"X": rows}) for each in sessions]]


def best_rates(systems, X):
    """Frames a second of each system, which is a list of alternatives."""
    trials = [(at, X[:size], way) for at, ways in enumerate(systems) for way in ways for size in BATCHES]
    rates = np.zeros(len(systems))
    for (at, rows, _), seconds in zip(
        trials, best_seconds(*(partial(way, rows) for _, rows, way in trials)), strict=True
    ):
        rates[at] = max(rates[at], len(rows) / seconds)
    return rates


def error_against_scipy(model, X):
    def density(label):
        parts = beltwise.gaussians(model, label)
        return logsumexp([np.log(p.share) + multivariate_normal(p.mean, p.covariance).logpdf(X) for p in parts], axis=0)

    return float(abs(model.log_likelihood(X) - np.transpose([density(label) for label in model.classes])).max())


def textbook_rows():
    rng, over_sklearn = np.random.default_rng(0), []
    for features, classes, components in SHAPES:
        X, y = gaussian_classes(rng, features, classes, components, BATCHES[-1])
        model = beltwise.fit(X, y, components=components, restarts=1, passes=3)
        own, sklearn, onnx = best_rates([[model.log_likelihood], *peers(X, y, components)], X) / 1e6
        over_sklearn.append(own / sklearn)
        flops = own / 1e3 * classes * components * features * (features + 3)
        error = error_against_scipy(model, X[:500])
        yield (features, classes, components), own, sklearn, onnx, own / sklearn, own / max(sklearn, onnx), flops, error
    yield "geometric mean", "", "", "", geometric_mean(over_sklearn), "", "", ""


def other_rows():
    """Inputs that the kernel was not shaped for. scikit-learn's QDA takes no missing values."""
    rng = np.random.default_rng(1)
    X, y = gaussian_classes(rng, 23, 5, 1, BATCHES[-1])
    model, peer = beltwise.fit(X, y, covariance="full"), QuadraticDiscriminantAnalysis().fit(X, y)
    dead, scattered = X.copy(), np.where(rng.random(X.shape) < 0.05, np.nan, X)
    dead[:, 3] = np.nan
    cases = {
        "23 features, posteriors": (model, X, X),
        "float32": (model, X.astype(np.float32), X.astype(np.float32)),
        "column-major": (model, np.asfortranarray(X), np.asfortranarray(X)),
        "one row": (model, X[:1], X[:1]),
        "a dead channel": (model, dead, X),
        "5% of cells missing": (model, scattered, X),
        "the automatic model": (beltwise.fit(X, y), X, X),
    }
    for name, (own, rows, for_peer) in cases.items():
        seconds = best_seconds(partial(own.posterior, rows), partial(peer.predict_proba, for_peer), repeats=9)
        yield name, len(rows) / seconds[0] / 1e6, len(rows) / seconds[1] / 1e6, seconds[1] / seconds[0]


def run():
    with one_core():
        header = ["Features, classes, components", "Beltwise", "scikit-learn", "ONNX Runtime", "Over scikit-learn"]
        print_table("Batch scoring, M frames/s", [*header, "Over the faster", "GFLOP/s", "Error"], textbook_rows())
        print_table("Other inputs, M frames/s", ["Input", "Beltwise", "QDA, complete rows", "Ratio"], other_rows())
