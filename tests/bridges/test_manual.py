"""The manual's page on bridges, followed to the letter."""

import json
import os
import tomllib
from pathlib import Path

from beltwise.configs.bridge import BridgeConfig
from beltwise.configs.line import LineSettings
from tests.fixtures.plant_servers import mosquitto
from tests.test_docs import blocks, follow, lines


def test_a_historians_export_leads_to_an_alarm_on_a_topic(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{Path(mosquitto()).parent}")
    follow("bridges", "From a historian's export to alarms on MQTT", tmp_path)
    assert lines(tmp_path / "alarm.txt") == ["beltwise/pump-1/alarms raised TT102"]


def test_two_sensors_lead_to_one_decision_in_a_node(tmp_path):
    follow("bridges", "From two sensors to one decision in OPC UA", tmp_path)
    assert lines(tmp_path / "ejector.txt") == ["7001 False", "7002 True"]
    counts = json.loads((tmp_path / "status.json").read_text())["counts"]
    assert (counts["items"], counts.get("items_incomplete", 0)) == (2, 0)


def test_the_example_configs_are_valid():
    examples = [code for language, code, file in blocks("bridges") if language == "toml" and not file]
    mqtt, opcua, line = map(tomllib.loads, examples)
    assert BridgeConfig(**mqtt).mqtt
    assert BridgeConfig(**opcua).opcua
    assert LineSettings(**line).deadline
