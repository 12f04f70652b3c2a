"""The commands as processes, on small and large files, beside a script of polars and scikit-learn."""

import subprocess
import sys
import tempfile
from pathlib import Path

import joblib
import numpy as np
import polars as pl
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

import beltwise
from benchmarks import _line
from benchmarks._common import best_seconds, gaussian_classes, print_table

FEATURES, CLASSES, SIZES = 13, 5, (1000, 2_000_000)


def _process(module, *arguments):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _beside_a_script(folder, X, y):
    model, estimator = folder / "line.model", folder / "qda.joblib"
    joblib.dump(QuadraticDiscriminantAnalysis().fit(X[:20_000], y[:20_000]), estimator)
    for rows in SIZES:
        scores = folder / "scores.csv"
        pl.DataFrame({"score": X[:rows, 0] + (y[:rows] == 0), "label": (y[:rows] == 0) * 1}).write_csv(scores)
        jobs = [("metrics, CSV", ["metrics", scores, "--target=1"], ["metrics", scores])]
        for kind in ("csv", "parquet"):
            data = folder / f"{rows}.{kind}"
            jobs += [
                (f"{name}, {kind}", [name, model, data], [name, estimator, data]) for name in ("score", "evaluate")
            ]
        for title, ours, theirs in jobs:
            own, peer = best_seconds(_process("beltwise", *ours), _process("benchmarks._scripts", *theirs), repeats=3)
            yield title, f"{rows:,}", own, peer, peer / own


def _on_a_line(folder, model):
    for rows in SIZES:
        with _line.service(model, True, ["listen"]) as server:
            endpoint, state = server.endpoints["listen"], f"--state={server.state}"
            for title, *arguments in (
                ("send", "send", folder / f"{rows}.csv", f"--to={endpoint}"),
                ("watch", "watch", endpoint, f"--count={rows}"),
                ("status", "status", state),
                ("export decisions", "export", "decisions", state),
                ("replay of the journal", "replay", state, f"--new-model={folder}/line.model"),
                ("simulate, to Parquet", "simulate", "apples", f"--items={rows // 11}", "-o", folder / "line.parquet"),
            ):
                yield title, f"{rows:,}", *best_seconds(_process("beltwise", *arguments), repeats=1)


def run():
    X, y = gaussian_classes(np.random.default_rng(7), FEATURES, CLASSES, 1, max(SIZES))
    table = pl.DataFrame(X.round(5), [f"f{j}" for j in range(FEATURES)]).with_columns(label=y)
    model = beltwise.fit(table[:20_000].drop("label"), y[:20_000], covariance="full")
    with tempfile.TemporaryDirectory() as name:
        model.save((folder := Path(name)) / "line.model")
        for rows in SIZES:
            table[:rows].write_csv(folder / f"{rows}.csv")
            table[:rows].write_parquet(folder / f"{rows}.parquet")
        header = ["Command", "Rows", "Beltwise, s", "The script, s", "Times faster"]
        print_table("Commands on files", header, _beside_a_script(folder, X, y))
        print_table("Commands on a line", ["Command", "Frames", "Seconds"], _on_a_line(folder, model))
