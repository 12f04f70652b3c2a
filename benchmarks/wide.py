"""Spectra and other wide data, beside PCA with LDA, and PLS-DA."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

import beltwise
from benchmarks._common import has_data, print_table, read_data
from benchmarks._pca_lda import pca_and_lda

MOST_LATENT = 30
FOLD_SEEDS = 3
MISS, FALSE_ALARM = 500, 10
_DIAGONAL = """
import sys, numpy as np, beltwise
features, rng, y = int(sys.argv[1]), np.random.default_rng(0), np.arange(5000) % 500
X = rng.normal(size=(len(y), features)) + rng.normal(size=(500, features))[y]
model = beltwise.fit(X, y, covariance="diagonal")
model.save(sys.argv[2])
assert (model.decide(X[:500]).classes == y[:500]).all()
"""


def spectra(rows, channels):
    """Four classes of forty peaks, with scatter, a sloping baseline and noise."""
    rng, places, y = np.random.default_rng(0), np.linspace(0, 1, channels), np.arange(rows) % 4
    peaks = np.exp(-0.5 * ((places - rng.random((40, 1))) / rng.uniform(0.005, 0.05, (40, 1))) ** 2)
    heights = 1 + 0.05 * rng.normal(size=(4, 40))[y] + 0.1 * rng.normal(size=(rows, 40))
    gain, offset, slope = rng.normal(0, [[[0.1]], [[0.2]], [[0.2]]], (3, rows, 1))
    return heights @ peaks * np.exp(gain) + offset + slope * places + 0.01 * rng.normal(size=(rows, channels)), y


def process(*arguments, written):
    """Seconds, and megabytes at the peak and in the file. A small process starts it, since a peak is inherited."""
    measure = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.executable, sys.argv[1:]), 0)[2].ru_maxrss)"
    written.unlink(missing_ok=True)
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-S", "-c", measure, sys.executable, *map(os.fspath, arguments)],
        capture_output=True,
        check=True,
    )
    return time.perf_counter() - began, int(done.stdout.split()[-1]) / 1024, written.stat().st_size / 1e6


def training_rows(folder):
    X, y = spectra(2300, 1500)
    data, model = folder / "spectra.csv", folder / "model"
    pl.DataFrame(X[:300].round(5), [f"nm{at}" for at in range(1500)]).with_columns(label=y[:300]).write_csv(data)
    turns = [
        (
            process("-m", "benchmarks._pca_lda", data, model, written=model),
            process("-m", "beltwise", "train", data, "-o", model, written=model),
        )
        for _ in range(3)
    ]
    peer, own = np.min(turns, axis=0).tolist()
    wrong = beltwise.load(model).decide(X[300:]).classes.astype(int) != y[300:]
    yield "`beltwise train`", *own, f"{wrong.mean():.1%}", peer[0] / own[0]
    yield "The script", *peer, f"{1 - pca_and_lda(X[:300], y[:300]).score(X[300:], y[300:]):.1%}", ""


def diagonal_rows(folder):
    for features in (500, 1000, 2000):
        yield features, *process("-c", _DIAGONAL, str(features), folder / "model", written=folder / "model")


def _pls_classes(X, y, new, scale):
    """(latent variables, rows): the classes by each number of them, from one fit."""
    targets = np.eye(y.max() + 1)[y]
    fit = PLSRegression(MOST_LATENT, scale=scale).fit(X, targets)
    loadings = fit.y_loadings_.T * (targets.std(axis=0, ddof=1) if scale else 1)
    return (np.cumsum(fit.transform(new).T[:, :, None] * loadings[:, None], axis=0) + targets.mean(axis=0)).argmax(
        axis=2
    )


def pls_da(X, y, new):
    """The number of latent variables, and whether to standardise, are chosen in five inner folds."""
    folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(X, y))
    errors = [
        sum((_pls_classes(X[known], y[known], X[held], scale) != y[held]).sum(axis=1) for known, held in folds)
        for scale in (False, True)
    ]
    scale, latent = divmod(int(np.argmin(errors)), MOST_LATENT)
    return _pls_classes(X, y, new, bool(scale))[latent]


def error_rows():
    systems = [
        lambda X, y, new: beltwise.fit(X, y).decide(new).classes,
        pls_da,
        lambda X, y, new: pca_and_lda(X, y).predict(new),
    ]
    for name in ("mango", "strawberry"):
        X, labels, _ = read_data(name)
        y, errors = np.unique(labels, return_inverse=True)[1], np.zeros(len(systems))
        for seed in range(FOLD_SEEDS):
            for known, held in StratifiedKFold(5, shuffle=True, random_state=seed).split(X, y):
                errors += [np.count_nonzero(system(X[known], y[known], X[held]) != y[held]) for system in systems]
        yield name, f"{len(X)} x {X.shape[1]:,}", *(errors / FOLD_SEEDS).tolist()


def scania_rows():
    X, labels, _ = read_data("scania")
    y = np.unique(labels, return_inverse=True)[1] == 1
    systems = {
        "Beltwise": lambda X, y, new: beltwise.fit(X, y * 1).posterior(new),
        "`projection = false`": lambda X, y, new: beltwise.fit(X, y * 1, projection=False).posterior(new),
        "A random forest": lambda X, y, new: RandomForestClassifier(random_state=0).fit(X, y).predict_proba(new),
    }
    for name, system in systems.items():
        costs = np.zeros(FOLD_SEEDS)
        for seed in range(FOLD_SEEDS):
            for known, held in StratifiedKFold(5, shuffle=True, random_state=seed).split(X, y):
                is_ejected = system(X[known], y[known], X[held]) @ [-FALSE_ALARM, MISS] > 0
                costs[seed] += np.where(y[held], MISS * ~is_ejected, FALSE_ALARM * is_ejected).sum() / len(y)
        yield name, *costs.tolist(), float(costs.mean())


def run():
    sizes = ["Seconds", "Peak, MB", "File, MB"]
    with tempfile.TemporaryDirectory() as name:
        header = ["Process", *sizes, "Errors", "Times faster"]
        print_table("300 spectra of 1,500 channels", header, training_rows(Path(name)))
        print_table("A diagonal model of 500 classes", ["Features", *sizes], diagonal_rows(Path(name)))
    if has_data():
        with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
            print_table("Errors on real spectra", ["File", "Size", "Beltwise", "PLS-DA", "PCA and LDA"], error_rows())
            print_table(
                "Cost per item on scania", ["System", *map("Seed {}".format, range(FOLD_SEEDS)), "Mean"], scania_rows()
            )
