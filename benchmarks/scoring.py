"""Batch scoring of textbook models, beside scikit-learn and ONNX Runtime, on one core; then on all."""

import os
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
OTHER_SHAPES = [(7, 3, 2), (23, 5, 1), (61, 9, 1)]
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


def blas_rate():
    """GFLOP/s of dgemm, at the size that suits it best."""
    squares = [np.random.default_rng(0).normal(size=(2, size, size)) for size in (256, 512, 1024)]
    seconds = best_seconds(*(partial(np.matmul, *pair, out=np.empty_like(pair[0])) for pair in squares), repeats=9)
    return max(2 * len(pair[0]) ** 3 / each for pair, each in zip(squares, seconds, strict=True)) / 1e9


def textbook(rng, features, classes, components):
    X, y = gaussian_classes(rng, features, classes, components, BATCHES[-1])
    return beltwise.fit(X, y, components=components, restarts=1, passes=3), X, y


def shape_rows(shapes, blas):
    """The operations counted are those that a triangular product and a squared length need, and no others."""
    rng, over_sklearn = np.random.default_rng(0), []
    for shape in shapes:
        (model, X, y), (features, classes, components) = textbook(rng, *shape), shape
        own, sklearn, onnx = best_rates([[model.log_likelihood], *peers(X, y, components)], X) / 1e6
        over_sklearn.append(own / sklearn)
        flops, error = own / 1e3 * classes * components * features * (features + 3), error_against_scipy(model, X[:500])
        yield shape, own, sklearn, onnx, own / sklearn, own / max(sklearn, onnx), flops, f"{flops / blas:.0%}", error
    yield "geometric mean", "", "", "", geometric_mean(over_sklearn), "", "", "", ""


def core_rows():
    for shape, copies in [((4, 2, 1), 64), ((16, 7, 4), 16), ((128, 6, 2), 1)]:
        model, X, _ = textbook(np.random.default_rng(0), *shape)
        rows = np.tile(X, (copies, 1))
        with one_core():
            (alone,), expected = best_seconds(partial(model.posterior, rows)), model.posterior(rows)
        (together,) = best_seconds(partial(model.posterior, rows))
        is_same = np.array_equal(model.posterior(rows), expected)
        yield (
            shape,
            f"{len(rows):,}",
            *(len(rows) / 1e6 / each for each in (alone, together)),
            alone / together,
            is_same,
        )


def run():
    header = ["Features, classes, components", "Beltwise", "scikit-learn", "ONNX Runtime", "Over scikit-learn"]
    header += ["Over the faster", "GFLOP/s", "Share of dgemm", "Error"]
    with one_core():
        blas = blas_rate()
        print_table(f"Batch scoring, M frames/s; dgemm does {blas:.1f} GFLOP/s", header, shape_rows(SHAPES, blas))
        print_table("Other shapes", header, shape_rows(OTHER_SHAPES, blas))
    header = [header[0], "Rows", "One core", f"{len(os.sched_getaffinity(0))} cores", "Ratio", "Same to the bit"]
    print_table("Posteriors of a large batch, M frames/s", header, core_rows())
