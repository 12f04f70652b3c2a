from dataclasses import replace

import numpy as np
import pytest

import beltwise
from beltwise import InputError


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    return {"size": np.exp(rng.normal(y)), "tone": rng.normal(y), "colour": rng.choice(["red", "grün"], 400)}, y


@pytest.fixture(scope="module")
def model(table):
    return beltwise.fit(*table, discrete=["colour"], calibration="isotonic")


def test_a_saved_model_is_the_same_model(model, table, tmp_path):
    model.save(tmp_path / "model")
    loaded = beltwise.load(tmp_path / "model")
    assert (loaded.version, loaded.labels, loaded.features, loaded.report) == (
        model.version,
        (0, 1),
        tuple(table[0]),
        model.report,
    )
    assert np.array_equal(loaded.posterior(table[0]), model.posterior(table[0]))
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content.replace(b"format 1", b"format 999", 1), "it has format 999.*upgrade Beltwise"),
        (lambda content: content[:-20], "cut short or damaged"),
        (lambda content: content[:10], "not a whole Beltwise model file"),
        (lambda content: content[:500] + bytes([content[500] ^ 1]) + content[501:], "cut short or damaged"),
        (lambda content: b"", "not a whole Beltwise model file"),
    ],
)
def test_a_damaged_file_is_refused(model, tmp_path, damage, message):
    model.save(path := tmp_path / "model")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        beltwise.load(path)


def test_indices_that_the_kernels_would_trust_are_checked(model, tmp_path):
    replace(model, transform=replace(model.transform, columns=model.transform.columns + 99)).save(tmp_path / "model")
    with pytest.raises(InputError, match="columns do not fit together"):
        beltwise.load(tmp_path / "model")


def test_a_failed_write_leaves_the_old_file(model, tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model").write_text("the old one")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(InputError, match="No space left"):
        model.save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["the old one"]
