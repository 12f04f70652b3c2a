"""Writes pipelines that have learnt and corrected, with commit c8c7382: `python tests/formats/make_learnt.py`."""

import json
import lzma
from pathlib import Path

import numpy as np

import beltwise

FOLDER = Path(__file__).parent / "format-1/learnt"

rng, expected = np.random.default_rng(0), {}


def items(count, lamp=0.0):
    y = rng.random(count) < 0.1
    return rng.normal(size=(count, 2)) + np.outer(y, [4, -2]) + [0, lamp], np.where(y, "grenade", "apple")


FOLDER.mkdir(exist_ok=True)
for name, model, learning in [
    ("automatic", beltwise.fit(*items(500)), {}),
    ("textbook", beltwise.fit(*items(500), covariance="full"), {"drifting": ["x1"], "track_priors": True}),
    ("blank", beltwise.blank(["x0", "x1"]), {}),
]:
    pipeline = beltwise.Pipeline(model, learning={"wait_frames": 16, **learning})
    for row, label in zip(*map(np.concatenate, zip(items(100), items(500, lamp=5), strict=True)), strict=True):
        pipeline.label(pipeline.push(row)[0]["item"], label)
    X, y = items(4, lamp=5)
    pipeline.push(X[0])
    (FOLDER / f"{name}.xz").write_bytes(lzma.compress(pipeline.save()))
    shifts = {source: each["shifts"] for source, each in pipeline.status()["troubled_sources"].items()}
    pipeline.label(600, y[0])
    expected[name] = {"label": y[0], "frames": X[1:].tolist(), "decisions": pipeline.push(X[1:]), "shifts": shifts}
(FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")
