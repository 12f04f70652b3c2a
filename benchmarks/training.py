"""The time to train, beside scikit-learn's GaussianMixture."""

import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial

import numpy as np
from sklearn.mixture import GaussianMixture

import beltwise
from beltwise.detectors.kernels.fitting.factors import Shrinkage
from beltwise.detectors.parts.statistics import tiled
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.training.estimation.em import ClassFrames, Effort, expect, fit_member, maximise
from benchmarks._common import DATA, best_seconds, gaussian_classes, has_data, one_core, print_table, read_data
from benchmarks._mixture_grid import grid_of_mixtures


def em_rows():
    for rows, features, components in [(200_000, 4, 4), (100_000, 16, 8), (50_000, 40, 16)]:
        rng = np.random.default_rng(0)
        X, _ = gaussian_classes(rng, features, 1, components, rows)
        transform = Transform.linear(np.arange(features), X.mean(axis=0), X.std(axis=0))
        frames = [ClassFrames(transform.tiles(X), tiled(np.ones(rows)))]
        member, _ = fit_member(frames, np.array([components]), Shrinkage(), Effort(iterations=1), rng)
        peer = GaussianMixture(components, max_iter=1, random_state=0).fit(X)

        def own_pass(member=member, frames=frames):
            return maximise(member, expect(frames, member, np.ones(1, bool)))[0].mixtures

        def peer_pass(peer=peer, X=X):
            peer._m_step(X, peer._e_step(X)[1])

        own, theirs = best_seconds(own_pass, peer_pass)
        yield (rows, features, components), own * 1e3, theirs * 1e3, theirs / own


def default_rows():
    X, y, _ = read_data("dry_bean")
    own, peer = best_seconds(partial(beltwise.fit, X, y), partial(grid_of_mixtures, X, y), repeats=3)
    yield "dry_bean, `fit`", own, peer, peer / own
    with tempfile.TemporaryDirectory() as folder:
        commands = [
            [sys.executable, "-m", "beltwise", "train", DATA / "dry_bean.csv", "-o", f"{folder}/model"],
            [sys.executable, "-m", "benchmarks._mixture_grid", DATA / "dry_bean.csv"],
        ]
        own, peer = best_seconds(
            *(partial(subprocess.run, each, check=True, capture_output=True) for each in commands), repeats=3
        )
    yield "dry_bean, `train` as a process", own, peer, peer / own
    for name, (X, y) in {
        "secom": read_data("secom")[:2],
        "1 M rows by 16": gaussian_classes(np.random.default_rng(0), 16, 7, 3, 10**6),
    }.items():
        began = time.perf_counter()
        beltwise.fit(X, y)
        yield name, time.perf_counter() - began, "", ""


def run():
    with warnings.catch_warnings(action="ignore"):
        with one_core():
            print_table(
                "One pass of EM, ms", ["Rows, features, components", "Beltwise", "scikit-learn", "Ratio"], em_rows()
            )
        if has_data():
            print_table("Default training, seconds", ["Data", "Beltwise", "scikit-learn", "Ratio"], default_rows())
