"""A state folder belongs to one line."""

import shutil

import numpy as np
import pytest

import beltwise
from beltwise.configs.line import LineSettings
from beltwise.configs.service import Serving
from beltwise.plant.launch import Launch
from beltwise.stream.service import service
from tests import ROOT


def trained_on(*features):
    X = np.random.default_rng(2).normal(size=(len(features), 60))
    return beltwise.fit(dict(zip(features, X, strict=True)), ["x", "y"] * 30, covariance="shared")


@pytest.fixture
def start(model, tmp_path, ipc, monkeypatch):
    """Starts a line and stops it again."""
    monkeypatch.setattr(service, "_SECONDS_TO_DRAIN", 0.0)

    def run(features=None, name="left", endpoint="left", **more):
        settings = Serving(listen=ipc(endpoint), state=tmp_path / "state")
        models = {"": trained_on(*features) if features else model}
        Launch(models, LineSettings(), settings, name, **more).serve(lambda: True)

    return run


@pytest.mark.parametrize(
    ("second", "said"),
    [
        ({"features": ["length", "depth"]}, "frames of 'weight', 'red'"),
        ({"name": "right", "endpoint": "right"}, "the config 'left' and the endpoints"),
        ({"name": "right", "features": ["weight", "red"]}, "the config 'left' and the model"),
        ({"endpoint": "right", "features": ["weight", "red"]}, "and the endpoints"),
    ],
)
def test_another_line_is_refused_unless_that_is_meant(start, second, said):
    start()
    with pytest.raises(beltwise.InputError, match=f"belongs to another line.*{said}.*--same-line"):
        start(**second)
    start()
    start(**second, is_same_line=True)
    start(**second)


def test_a_line_may_change_one_thing_at_a_time(start, tmp_path):
    changes = {}
    for change in ({}, {"name": "renamed"}, {"endpoint": "moved"}, {"features": ["weight", "red", "blue"]}):
        changes |= change
        start(**changes)
    with pytest.raises(beltwise.InputError, match="the config 'renamed'"):
        start()


def test_a_folder_of_format_1_is_known_by_its_frames(start, tmp_path):
    shutil.copytree(ROOT / "tests" / "formats/format-1/state", tmp_path / "state")
    with pytest.raises(beltwise.InputError, match="frames of 'x0', 'x1'"):
        start()


def test_the_command_refuses_the_default_folder_of_another_line(launch, cli, ipc, tmp_path):
    for name in ("left", "right"):
        (tmp_path / f"{name}.toml").write_text(f'service.listen = "{ipc(name)}"')
    first = launch("left.toml")
    first.kill()
    first.wait()
    assert "belongs to another line" in cli("run", "right.toml", "--model=line.model", expect=2).stderr
    launch("right.toml", "--same-line")


def test_configs_of_one_name_in_two_folders_are_two_lines(launch, cli, ipc, tmp_path):
    for name in ("north", "south"):
        (tmp_path / name / "cfg").mkdir(parents=True)
        (tmp_path / name / "cfg/line.toml").write_text(f'service.listen = "{ipc(name)}"')
    first = launch("north/cfg/line.toml")
    first.kill()
    first.wait()
    assert "north/cfg'" in cli("run", "south/cfg/line.toml", "--model=line.model", expect=2).stderr


def test_an_identity_without_a_config_folder_is_not_held_against_a_line(start):
    start()
    start(endpoint="moved", config_folder="north")
    with pytest.raises(beltwise.InputError, match="in the folder 'north'"):
        start(config_folder="south")
