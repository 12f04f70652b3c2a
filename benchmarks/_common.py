"""Timing, tables and data for the benchmarks."""

import os
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

DATA = Path(os.environ.get("BELTWISE_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


def best_seconds(*functions, repeats=5, calls=1):
    """The shortest time of each function, as a mean of so many `calls`.

    They take turns, so that a busy spell hits all alike.
    """
    best = [np.inf] * len(functions)
    for _ in range(repeats):
        for at, function in enumerate(functions):
            began = time.perf_counter()
            for _ in range(calls):
                function()
            best[at] = min(best[at], (time.perf_counter() - began) / calls)
    return best


@contextmanager
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        with threadpool_limits(1):
            yield
    finally:
        os.sched_setaffinity(0, cores)


def geometric_mean(values):
    return float(np.exp(np.log(values).mean()))


def _written(cell):
    return str(cell) if not isinstance(cell, float) else f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.4g}"


def print_table(title, header, rows):
    """As Markdown, a row at a time."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print("|", " | ".join(map(_written, row)), "|", flush=True)


def has_data():
    if not DATA.is_dir():
        print(f"\nSkipped a table: the public data sets are not in {DATA}. Set BELTWISE_DATA to their folder.")
    return DATA.is_dir()


def read_data(name):
    """The features, which are the columns before `label`; the labels; and the whole table."""
    (path,) = DATA.glob(f"{name}.*")
    table = pl.read_csv(path, infer_schema_length=None) if path.suffix == ".csv" else pl.read_parquet(path)
    features = table.columns[: table.columns.index("label")]
    return table.select(features).cast(pl.Float64).to_numpy(order="c"), table["label"].to_numpy(), table


def gaussian_classes(rng, features, classes, components, rows):
    """Labelled rows of random mixtures, with correlated features of different scales."""
    y, component = np.arange(rows) % classes, rng.integers(components, size=rows)
    X = rng.normal(size=(rows, features))
    for k in range(classes):
        for c in range(components):
            own = (y == k) & (component == c)
            mixing = np.eye(features) + 0.5 * rng.normal(size=(features, features)) / np.sqrt(features)
            X[own] = X[own] @ mixing + 4 * rng.normal(size=features) / np.sqrt(features)
    return X * np.exp(rng.normal(size=features)), y
