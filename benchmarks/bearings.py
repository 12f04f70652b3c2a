"""The kind of a bearing's fault from its vibration, beside a random forest on the same window features.

No recording is ever on both sides of a split. The windows and the bands follow from the rig's speed and its bearing's
geometry alone, and both classifiers keep their defaults.
"""

import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestClassifier

import beltwise
from beltwise.detectors.frontend.windows import Window, WindowStep
from benchmarks._common import has_data, print_table, read_data

CHANNELS = ["de", "fe"]
FRAMING = {"rate": 12_000, "length": 4096, "step": 1024}
"""Ten turns of the shaft."""
SHAFT = np.array([1730, 1797]) / 60
"""Turns a second, at the two loads."""
IMPACTS_PER_TURN = {"outer": 3.585, "ball": 4.714, "inner": 5.415}
SLIP = np.array([0.97, 1.03])
IMPACTS = {
    "features": ["kurtosis", "crest"],
    "envelope_bands": [
        (harmonic * order * SHAFT * SLIP).round().tolist() for harmonic in (1, 2) for order in IMPACTS_PER_TURN.values()
    ],
}
SPECTRUM = {"features": ["spread"], "bands": [(low, low + 750) for low in range(0, 6000, 750)]}
FEATURE_SETS = {
    "Kurtosis, crest, envelope bands": IMPACTS,
    "Spread, 8 spectral bands": SPECTRUM,
    "All of those": IMPACTS | SPECTRUM | {"features": IMPACTS["features"] + SPECTRUM["features"]},
}


def windows_of(table, window):
    """Each window's features, label and recording."""
    step, recordings = WindowStep(Window(**window), CHANNELS), table.partition_by("batch")
    features = [step.apply(each.select(CHANNELS).to_numpy(), step.start())[0] for each in recordings]
    labels, names = (
        np.repeat([each[column][0] for each in recordings], list(map(len, features))) for column in ("label", "batch")
    )
    return np.concatenate(features), labels, names


def results(known, test, window):
    """For Beltwise and the forest: the share of windows right, and the recordings right by a majority of theirs."""
    X, y, names = windows_of(test, window)
    model = beltwise.fit(known.select(CHANNELS), known["label"], groups=known["batch"], front_end={"window": window})
    forest = RandomForestClassifier(300, random_state=0).fit(*windows_of(known, window)[:2])
    is_right = model.without_front_end().decide(X).classes == y, forest.predict(X) == y
    return [(own.mean(), sum(own[names == name].mean() > 0.5 for name in set(names))) for own in is_right]


def rows(table):
    for column in ("load", "size"):
        for name, features in FEATURE_SETS.items():
            held_out = [pl.col(column) == value for value in sorted(set(table[column]))]
            found = np.array(
                [results(table.filter(~each), table.filter(each), FRAMING | features) for each in held_out]
            )
            cells = [
                f"{shares.mean():.1%} ({', '.join(f'{share:.0%}' for share in shares)}), {recordings.sum():.0f}"
                for shares, recordings in found.transpose(1, 2, 0)
            ]
            yield column, name, *cells


def run():
    if has_data():
        title = "Bearings: windows right (in each fold), and recordings right of 18"
        print_table(title, ["Held out", "Features", "Beltwise", "Random forest"], rows(read_data("bearings")[2]))
