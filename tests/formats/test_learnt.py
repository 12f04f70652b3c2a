"""A pipeline that was stored in format 1 goes on with what it had learnt and corrected."""

import json
import lzma
from pathlib import Path

import numpy as np
import pytest

from beltwise import Pipeline

FOLDER = Path(__file__).parent / "format-1/learnt"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def stored(name):
    return Pipeline.restore(lzma.decompress((FOLDER / f"{name}.xz").read_bytes()))


@pytest.mark.parametrize("name", EXPECTED)
def test_it_decides_as_it_would_have(name):
    pipeline, expected = Pipeline.restore(stored(name).save()), EXPECTED[name]
    troubles = pipeline.status()["troubled_sources"]
    assert {source: each["shifts"] for source, each in troubles.items()} == expected["shifts"]
    assert pipeline.label(600, expected["label"])
    for ours, theirs in zip(pipeline.push(expected["frames"]), expected["decisions"], strict=True):
        assert ours["posterior"] == pytest.approx(theirs["posterior"], rel=1e-6)
        assert (ours["item"], ours["model"]) == (theirs["item"], theirs["model"])


def test_its_correction_is_withdrawn_when_the_sensor_is_back():
    pipeline = stored("automatic")
    assert pipeline.status()["troubled_sources"]["default"]["shifts"]
    pipeline.push(np.random.default_rng(0).normal(size=(10, 2)))
    assert not pipeline.status()["troubled_sources"]
