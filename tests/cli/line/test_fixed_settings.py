"""A setting that a running line cannot take is refused, and never said to be in force."""

import json
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import beltwise
from beltwise.cli import app
from beltwise.detectors.training.recovering import trained_with

Y = np.arange(200) % 2
X = np.random.default_rng(0).normal(size=(200, 2)) + 4 * Y[:, None]
CONFIG = """model = "line.model"
[training]
covariance = "full"
novelty_rate = 0.01
[service]
listen = "ipc://overridden.ipc"
buffer_megabytes = 8
"""


def command(words):
    return CliRunner().invoke(app, words.split(), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("line")
    beltwise.fit(X, Y, covariance="full", novelty_rate=0.01).save(folder / "line.model")
    (folder / "line.toml").write_text(CONFIG)
    run = [sys.executable, "-m", "beltwise", "run", "line.toml", "--listen", "ipc://line.ipc", "--state", "state"]
    with subprocess.Popen(run, cwd=folder, stderr=subprocess.PIPE, text=True) as service:
        try:
            assert any("Ready: " in said for said in service.stderr)
            yield folder
        finally:
            service.kill()


@pytest.fixture
def line(running):
    with chdir(running):
        yield


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("0.01", "0.2", "training.novelty_rate is 0.2, but the model was trained with 0.01"),
        ('"full"', '"diagonal"', "training.covariance"),
        ("= 8", "= 9", "service.buffer_megabytes.*restart"),
        ("overridden", "another", "service.listen.*restart"),
    ],
)
def test_apply_refuses_a_change_that_would_have_no_effect(line, old, new, said):
    Path("new.toml").write_text("max_sources = 7\n" + CONFIG.replace(old, new))
    with pytest.raises(beltwise.InputError, match=said):
        command("apply new.toml --state state")
    assert "max_sources" not in json.loads(command("status --state state --json"))["settings"]


def test_apply_takes_what_is_unchanged_or_unsaid_and_a_model_that_was_trained_so(line):
    Path("policy.toml").write_text('policy = { target = "1", miss = 9, false_alarm = 1 }')
    Path("new.toml").write_text(CONFIG.replace("0.01", "0.2"))
    beltwise.fit(X, Y, covariance="full", novelty_rate=0.2).save("new.model")
    for words in ("policy.toml", "line.toml", "new.toml --model new.model", "new.toml", "line.toml --model line.model"):
        assert "now runs" in command(f"apply {words} --state state")


def test_run_refuses_a_rate_that_the_model_was_not_trained_with(line):
    Path("new.toml").write_text(CONFIG.replace("0.01", "0.2"))
    run = [sys.executable, "-m", "beltwise", "run", "new.toml", "--state", "other"]
    result = subprocess.run(run, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert "training.novelty_rate is 0.2" in result.stderr


@pytest.mark.parametrize(
    "settings",
    [
        {"covariance": None, "components": None, "calibration": "isotonic", "novelty_rate": 0},
        {"covariance": "shared", "components": 2, "calibration": None, "novelty_rate": 0.003},
        {"covariance": "spherical", "calibration": "affine", "item_features": ["mean"], "discrete": []},
    ],
)
def test_settings_are_read_back_from_a_model(settings):
    assert settings.items() <= trained_with(beltwise.fit(X, Y, **settings)).items()
