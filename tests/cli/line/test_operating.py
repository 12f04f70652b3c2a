"""What the commands for a running line say when they cannot, or do not, do what was meant."""

from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from beltwise.cli import app
from beltwise.configs.schema import Config, read_config
from beltwise.detectors.errors import InputError


def test_the_release_is_shown():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"beltwise {version('beltwise')}\n"


@pytest.mark.parametrize("command", ["freeze", "rollback", "export labels", "forget gate", "apply line.toml"])
def test_a_command_for_one_line_names_those_of_a_plant(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "line.toml").write_text("# the defaults")
    (tmp_path / "plant/rice").mkdir(parents=True)
    (tmp_path / "plant/rice/lock").touch()
    with pytest.raises(InputError, match="give --state one of 'plant/rice'"):
        app([*command.split(), "--state", "plant"], standalone_mode=False)


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (b" \n", "is empty"),
        (rb'model = "C:\Users\line.model"', "single quotes"),
        (b"model =", "in UTF-8$"),
        ("# x".encode("utf-16"), "in UTF-8"),
    ],
)
def test_a_config_that_cannot_be_meant_is_refused_with_its_remedy(tmp_path, content, remedy):
    (path := tmp_path / "line.toml").write_bytes(content)
    with pytest.raises(InputError, match=remedy):
        read_config(path)
    path.write_text("# the defaults")
    assert read_config(path) == Config()
