"""All the detection metrics, against scikit-learn's `det_curve` alone."""

import numpy as np
from sklearn.metrics import det_curve

from beltwise.detectors.metrics.detection import Stakes, bayes_error, measures, reliability
from beltwise.detectors.metrics.trials import Trials
from benchmarks._common import best_seconds, print_table

SCORES = 10_000_000


def everything(scores, labels, weights):
    trials = Trials(scores, labels, weights)
    curves = trials.curve(1000), bayes_error(trials, np.linspace(-8, 8, 161)), reliability(trials)
    return measures(trials, Stakes(0.01, 10, 1)), curves


def row(share, is_weighted):
    rng = np.random.default_rng(0)
    labels = rng.random(SCORES) < share
    scores, weights = 2 * rng.normal(size=SCORES) + 4 * labels - 2, rng.random(SCORES) if is_weighted else None
    ours, peer = best_seconds(
        lambda: everything(scores, labels, weights), lambda: det_curve(labels, scores, sample_weight=weights), repeats=2
    )
    return f"{share:.0%}", "yes" if is_weighted else "no", ours, peer, peer / ours


def run():
    print_table(
        "DCFs, EER, Cllrs, Bayes error, reliability and a DET of 1,000 points, on 10 M scores",
        ["Targets", "Weights", "Beltwise, s", "det_curve, s", "Times faster"],
        (row(*case) for case in ((0.01, False), (0.5, False), (0.5, True))),
    )
