import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import ROOT


def summary(output):
    """The figures of each line, after the word Summary."""
    rows = (row.split(": ") for row in output.partition("Summary")[2].splitlines()[1:])
    return {
        title: {name: float(n.replace(",", "")) for name, n in re.findall(r"([a-z][a-z ]+) ([\d.,]+)", row)}
        for title, row in rows
    }


def test_under_a_new_lamp_the_learning_line_stays_near_the_ideal_and_the_frozen_one_does_not(cli):
    lines = summary(cli("demo", "lamp", "--items", 14_000).stdout)
    assert lines["frozen"]["items"] == lines["learning"]["items"] == 14_000
    assert (
        lines["learning"]["expected cost"]
        < 1.3 * lines["learning"]["ideal cost"]
        < lines["frozen"]["expected cost"] / 2
    )


@pytest.fixture
def installed(tmp_path):
    """The wheel of a clone without links, unpacked where nothing of the checkout can be seen."""
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("beltwise", "configs", "detectors", "simulators", "stream"):
        shutil.copytree(
            ROOT / name,
            source / name,
            ignore=lambda folder, names: [n for n in names if Path(folder, n).is_symlink() or n == "__pycache__"],
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, source],
        check=True,
        capture_output=True,
    )
    return site


def test_the_wheel_holds_every_file_in_one_package(installed):
    def files(folder, prefix=""):
        return {
            prefix + str(path.relative_to(folder)) for path in folder.rglob("*.*") if "__pycache__" not in path.parts
        }

    expected = files(ROOT / "beltwise").union(
        *(files(ROOT / name, f"{name}/") for name in ("configs", "detectors", "simulators", "stream"))
    )
    assert files(installed / "beltwise") == expected
    assert [path.name for path in installed.iterdir() if "beltwise" not in path.name] == ["bin"]


@pytest.mark.parametrize("name", ["apples", "fish"])
def test_the_demo_ends_by_itself_near_the_ideal(cli, name):
    figures = summary(cli("demo", name, "--items", 3000).stdout)["learning"]
    assert figures["items"] == 3000
    assert figures["ideal cost"] <= figures["expected cost"] < 1.1 * figures["ideal cost"]
    assert figures["false alarms"] > 0


def test_the_pumps_alarms_are_shown_beside_the_truth(cli):
    said = cli("demo", "pump", "--items", 4500).stdout
    assert re.search(r"Alarm at frame 4,0\d\d: vibration reads .* Truth: unbalance\.", said)
    assert re.search(r"unbalance from frame 4,000: found after \d+ s, by vibration", said)
    assert f"of 2. Alarms without a fault: {said.count('Truth: no fault')}." in said
