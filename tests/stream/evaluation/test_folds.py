"""Folds of steady recordings."""

import json

import numpy as np
import polars as pl
import pytest

CONFIG = """
data.group = "batch"
front_end.window = { length = 20, step = 5, features = ["mean"] }
training.covariance = "full"
training.novelty_rate = 0
"""


@pytest.mark.parametrize("item", [[], ["--item", "batch"]], ids=["windows", "recordings"])
def test_recordings_sorted_by_class_are_held_out_whole(command, tmp_path, item):
    """In each class, the two recordings lie on opposite sides. Only a model that has seen one can get it right."""
    levels = {"a1": ("a", 0), "a2": ("a", 10), "b1": ("b", 10), "b2": ("b", 0)}
    rng = np.random.default_rng(0)
    recordings = [
        pl.DataFrame({"x": rng.normal(level, 1, 400), "label": label, "batch": name})
        for name, (label, level) in levels.items()
    ]
    pl.concat(recordings).write_csv(tmp_path / "steady.csv")
    (tmp_path / "steady.toml").write_text(CONFIG)
    said = command("evaluate --json", str(tmp_path / "steady.csv"), "--config", str(tmp_path / "steady.toml"), *item)
    figures = json.loads(said)
    assert (figures["items"], figures["error_rate"]["value"]) == (4 if item else 4 * 77, 1)
