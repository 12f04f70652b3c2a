"""The manual's pages on bridges and clients, followed to the letter."""

import tomllib

from beltwise.configs.bridge import BridgeConfig
from tests.test_docs import blocks, follow, lines


def test_a_sensor_and_an_ejector_work_as_told(tmp_path):
    follow("clients", tmp_path)
    assert lines(tmp_path / "actions.txt") == ["A1 pass", "A2 eject", "A3 pass", "A4 eject"]


def test_the_example_configs_are_valid():
    configs = [BridgeConfig(**tomllib.loads(code)) for language, code, _ in blocks("bridges") if language == "toml"]
    assert [bool(each.mqtt) for each in configs] == [True, False]
