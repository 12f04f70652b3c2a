from types import SimpleNamespace

import numpy as np
import pytest

import beltwise
from beltwise.simulators import load_scenario, simulate


@pytest.fixture(scope="session")
def belt():
    """Makes a recording of apples with many grenades, as columns with their truth."""

    def record(items=300, seed=0, name="apples"):
        scenario = load_scenario(name).model_copy(update={"mix": {"apple": 0.7, "grenade": 0.3}})
        (stretch,) = simulate(scenario, items, seed)
        truth, inside = np.array(scenario.classes, object)[stretch.items.truth], stretch.item >= 0
        return SimpleNamespace(
            frames=stretch.frames,
            X=dict(zip(scenario.channels, stretch.frames.T, strict=True)),
            y=np.where(inside, truth[stretch.item], None),
            items=np.where(inside, stretch.item, None),
            truth=truth.tolist(),
            spans=list(zip(stretch.items.first.tolist(), stretch.items.last.tolist(), strict=True)),
        )

    return record


@pytest.fixture(scope="session")
def line():
    """Makes a pipeline whose one feature is near 5 for "low" and near 9 for "high". A gate opens from 3."""
    densities = {"low": {"mean": [5.0], "covariance": [[1.0]]}, "high": {"mean": [9.0], "covariance": [[1.0]]}}
    model = beltwise.define(densities, features=["x"])

    def make(kind="gate", settings=None, **segmenter):
        gate = {"channel": "x", "on": 3, "off": 2} if kind == "gate" else {}
        return beltwise.Pipeline(model, segmenter={"kind": kind, **gate, **segmenter}, **settings or {})

    make.model = model
    return make


@pytest.fixture(scope="session")
def push():
    """Gives a pipeline frames of one channel, and returns (first, last, *flags) of each decision."""

    def send(pipeline, values, **block):
        decisions = pipeline.push(np.array(values, float).reshape(-1, 1), **block)
        return [(each["first"], each["last"], *each["flags"]) for each in decisions]

    return send
