import pytest

from beltwise.detectors.errors import InputError
from beltwise.detectors.training.defining import Component
from beltwise.simulators import Scenario, load_scenario, preset_names, settings
from tests import ROOT

MANUAL = ROOT / "docs" / "simulation.md"


def test_names():
    scenario = load_scenario("intruder")
    assert scenario.channels == ("weight", "red_share", "diameter", "presence")
    assert scenario.classes == ("apple", "grenade", "tennis ball")
    assert scenario.priors == {"apple": 0.99, "grenade": 0.01}
    assert scenario.labels.delay == 200


def test_every_error_costs_one_by_default():
    densities = {name: [{"mean": [0], "covariance": [[1]]}] for name in "ab"}
    scenario = Scenario(features=["u"], mix={"a": 3, "b": 1}, densities=densities)
    assert scenario.loss == {"a": {"a": 0, "b": 1}, "b": {"a": 1, "b": 0}}
    assert scenario.priors == {"a": 0.75, "b": 0.25}


def test_a_base_is_found_beside_the_file_and_merged(scenario_of, tmp_path):
    (tmp_path / "other.toml").write_text('base = "lamp"\nsensor.weight.gain = 2')
    scenario = scenario_of('base = "other.toml"\nsensor.weight.offset = 3')
    assert scenario.sensor["weight"] == settings.SensorChannel(noise=8, gain=2, offset=3)
    assert scenario.changes[0].sensor["red_share"].model_fields_set == {"offset"}


def fish_density(mean="[1, 2]", covariance="[[1, 0], [0, 1]]"):
    return f"densities.salmon = [{{ mean = {mean}, covariance = {covariance} }}]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame_rat = 1", "unknown key 'frame_rat'; did you mean 'frame_rate'"),
        ("sensor.length.nois = 1", "sensor.length: unknown key 'nois'; did you mean 'noise'"),
        ("sensor.length.dropout = 2", "sensor.length.dropout: input should be less than or equal to 1"),
        ("changes = [{ at = 1, mix.samon = 1 }]", "changes.0.mix: unknown class 'samon'; did you mean 'salmon'"),
        ("changes = [{ at = 1, sensor.lenght.gain = 2 }]", "changes.0.sensor: unknown channel 'lenght'; did you"),
        ("changes = [{ at = 1, mix.salmon = 0 }]", "changes.0.mix: no class occurs"),
        ("changes = [{ belt.speed = 2 }]", "changes.0.at: it is missing"),
        (fish_density(covariance="[[1, 2], [2, 1]]"), "densities.salmon.0.covariance: it is not positive definite"),
        (fish_density(covariance="[[1, 0], [0.5, 1]]"), "densities.salmon.0.covariance: it is not symmetric"),
        (fish_density(covariance="[[1, 0], [1]]"), "densities.salmon.0.covariance: it is not square"),
        (fish_density(covariance="[[1]]"), "densities.salmon.0.covariance: its size is 1; make it 2"),
        (fish_density(mean="[1]"), "densities.salmon.0.mean: its size is 1; make it 2"),
        (fish_density(mean="[1, nan]"), "densities.salmon.0.mean.1: input should be a finite number"),
        ("poses.flat.matrix = [[1, 1], [1, 1]]", "poses.flat.matrix: it is singular"),
        ("poses.flat.matrix = [[1]]", "poses.flat.matrix: its size is 1"),
        ("poses.near.scale.size = 2", "poses.near: unknown feature 'size'"),
        ("belt.gap_frames = [5, 2]", "belt.gap_frames: [5, 2] is no range"),
        ('features = ["length", "presence"]', "features: the name 'presence' is taken"),
        ('features = ["length", "length"]', "features: the name 'length' is taken"),
        ("loss.salmon.bin = 1", "loss.sea bass: a cost is missing"),
        ("loss.cod.bin = 1", "loss: unknown class 'cod'"),
        ("mix = ", "save it as TOML"),
    ],
)
def test_a_bad_file_gets_one_line(text, message, scenario_of):
    with pytest.raises(InputError, match=r"^\S*line\.toml: [^\n]*$") as raised:
        scenario_of(f'base = "fish"\n{text}')
    assert message in str(raised.value)


@pytest.mark.parametrize(("base", "message"), [("aples", "neither a file nor a preset"), ("line.toml", "form a loop")])
def test_a_bad_base(base, message, scenario_of):
    with pytest.raises(InputError, match=message):
        scenario_of(f'base = "{base}"')


@pytest.mark.parametrize("name", ["pears", "x" * 5000], ids=["unknown", "too long"])
def test_an_unknown_scenario_lists_the_presets(name):
    with pytest.raises(InputError, match=r"neither a file nor a preset; use one of .*orchard"):
        load_scenario(name)


def test_the_manual_names_every_setting_and_preset_and_its_example_loads(scenario_of):
    text = MANUAL.read_text(encoding="utf-8")
    tables = (Scenario, settings.Change, Component, settings.Pose, settings.Belt, settings.SensorChannel)
    names = [name for table in (*tables, settings.Labels) for name in table.model_fields] + preset_names()
    assert [name for name in names if f"`{name}`" not in text] == []
    assert scenario_of(text.split("```toml")[1].split("```")[0]).changes
