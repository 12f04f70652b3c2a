"""A file that a later release wrote asks for an upgrade."""

import numpy as np
import pytest

import beltwise
from beltwise.detectors.archive import pack
from beltwise.detectors.model import MODEL_FORMAT


def test_a_model_with_an_unknown_kind_of_segmenter(tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 2))
    model = beltwise.fit(X, ["a", "b"] * 30, covariance="shared", items=np.arange(60), segmenter={"kind": "key"})
    MODEL_FORMAT.write(tmp_path / "model", pack(model).replace(b"\xa4kind\xa3key", b"\xa4kind\xa5laser"))
    with pytest.raises(beltwise.InputError, match=r"kind = 'laser', which this release lacks; upgrade Beltwise$"):
        beltwise.load(tmp_path / "model")
