"""Peak memory and time of `train`, `evaluate` and `replay`, as processes, on some data and on ten times that."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks._common import gaussian_classes, print_table
from benchmarks._line import megabytes

FEATURES, CLASSES, COMPONENTS, FILES = 16, 4, 2, 4
# What users write today for the same textbook model. It reads everything, and runs EM to the same tolerance.
PEER = f"""
import sys, polars as pl
from sklearn.mixture import GaussianMixture
for own in pl.read_csv(sys.argv[1] + "/*.csv").partition_by("label", include_key=False):
    GaussianMixture({COMPONENTS}, tol=1e-4, random_state=0).fit(own.to_numpy())
"""
COMMANDS = {
    "train": "train {data} -o automatic.model",
    "train, 2 components": f"train {{data}} -o line.model --components {COMPONENTS}",
    "evaluate": "evaluate line.model {data}",
    "replay": "replay line.model {data} --new-config dearer.toml -o changes.parquet",
}


def _write(folder, sizes):
    """A folder of files for each size, and the largest as one file too."""
    X, y = gaussian_classes(np.random.default_rng(0), FEATURES, CLASSES, COMPONENTS, max(sizes))
    table = pl.DataFrame(X.round(5)).with_columns(label=y)
    for size in sizes:
        (folder / str(size)).mkdir()
        for number, part in enumerate(table.head(size).iter_slices(size // FILES)):
            part.write_csv(folder / f"{size}/{number}.csv")
    table.write_csv(folder / "one.csv")
    (folder / "dearer.toml").write_text('policy = { target = "0", miss = 20, false_alarm = 1 }')


def _measured(folder, *arguments):
    """Seconds, and the peak in MB."""
    began, peak = time.perf_counter(), 0.0
    with subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:  # getrusage would report this process's own peak, which a child inherits
            peak = max(peak, megabytes(process.pid, "VmHWM"))
            time.sleep(0.02)
    assert process.returncode == 0
    return round(time.perf_counter() - began, 1), round(peak)


def _rows(folder, sizes):
    def beltwise(line, data, workers):
        return _measured(folder, "-m", "beltwise", *line.format(data=data).split(), "--workers", str(workers))

    def row(title, workers, small, large):
        return title, workers, *small, *large, round(large[1] / small[1], 2)

    for title, line in COMMANDS.items():
        beltwise(line, sizes[0], 2)  # so that no figure holds the compiling
        for workers in (1, 2):
            yield row(title, workers, *(beltwise(line, size, workers) for size in sizes))
        yield f"{title}, one file", 2, "", "", *beltwise(line, "one.csv", 2), ""
    peer = (_measured(folder, "-c", PEER, str(size)) for size in sizes)
    yield row("polars and scikit-learn, 2 components", "all", *peer)


def run(rows=1_000_000):
    sizes = rows, 10 * rows
    with tempfile.TemporaryDirectory() as scratch:
        _write(folder := Path(scratch), sizes)
        title = f"{FILES} CSV files of {FEATURES} features, {(folder / 'one.csv').stat().st_size / 1e9:.1f} GB at most"
        columns = [f"{size:,} rows, {unit}" for size in sizes for unit in ("s", "MB")]
        print_table(title, ["Command", "Workers", *columns, "Memory ratio"], _rows(folder, sizes))
