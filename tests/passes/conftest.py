import gc
import random
import tempfile

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from beltwise.cli import app
from beltwise.stream.tables import delimited, formats


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch, tmp_path):
    """So that a few thousand rows have many borders."""
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 30_000)
    monkeypatch.setattr(formats, "_BATCH_CELLS", 4000)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def scratch(monkeypatch, tmp_path):
    """The temporary folder, with no garbage collector to empty it."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    gc.disable()
    yield folder
    gc.enable()


@pytest.fixture
def command():
    return lambda line, *more: CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False).stdout


@pytest.fixture
def unruly_map():
    """Runs every task twice, in a random order, as a cluster that loses workers may."""

    def spread(function, *arguments):
        tasks = list(enumerate(zip(*arguments, strict=False)))
        results = {at: function(*each) for at, each in random.Random(0).sample(tasks * 2, 2 * len(tasks))}
        return (results[at] for at, _ in tasks)

    return spread


@pytest.fixture
def draw():
    """Apples of two kinds, pears, and rare grenades. With `frames`, an item has up to so many rows."""

    def table(items, seed=0, frames=1):
        rng = np.random.default_rng(seed)
        y, lengths = rng.choice(3, items, p=[0.7, 0.01, 0.29]), rng.integers(1, frames + 1, items)
        centres = np.array([[0, 0, 0], [3, 3, 0], [0, 2, 2]])[y] + np.outer(
            (y == 0) & (rng.random(items) < 0.4), [-5, 0, 0]
        )
        X = np.repeat(centres, lengths, axis=0) + rng.normal(size=(lengths.sum(), 3)) @ [
            [1, 0.5, 0],
            [0, 1, 0],
            [0, 0, 1],
        ]
        labels = np.repeat(np.array(["apple", "grenade", "pear"])[y], lengths)
        rows = pl.DataFrame(X, schema=["a", "b", "c"]).with_columns(label=labels)
        return rows.with_columns(item=np.repeat(np.arange(items), lengths)) if frames > 1 else rows

    return table


@pytest.fixture
def scatter(tmp_path):
    """Writes a table as whole.csv, and cut anywhere into files of several formats in the folder `data`."""

    def write(table):
        (folder := tmp_path / "data").mkdir(exist_ok=True)
        table.write_csv(tmp_path / "whole.csv")
        first, second, third = len(table) // 2, len(table) * 3 // 4, len(table) * 7 // 8
        table[:first].write_csv(folder / "0.csv")
        table[:0].write_csv(folder / "1.csv")
        table[first:second].select(table.columns[::-1]).write_parquet(folder / "2.parquet")
        table[second:third].write_ndjson(folder / "3.jsonl")
        table[third:].write_csv(folder / "4.csv.gz", compression="gzip")
        (folder / "_SUCCESS").touch()
        return table

    return write
