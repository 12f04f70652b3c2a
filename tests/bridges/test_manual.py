"""The manual's pages on bridges and clients, followed to the letter."""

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
    follow("historian-to-mqtt", tmp_path)
    assert lines(tmp_path / "alarm.txt") == ["beltwise/pump-1/alarms raised TT102"]


def test_two_sensors_lead_to_one_decision_in_a_node(tmp_path):
    follow("sensors-to-opcua", tmp_path)
    assert lines(tmp_path / "ejector.txt") == ["7001 False", "7002 True"]
    counts = json.loads((tmp_path / "status.json").read_text())["counts"]
    assert (counts["items"], counts.get("items_incomplete", 0)) == (2, 0)


def test_a_sensor_and_an_ejector_work_as_told(tmp_path):
    follow("clients", tmp_path)
    assert lines(tmp_path / "actions.txt") == ["A1 pass", "A2 eject", "A3 pass", "A4 eject"]


def test_the_example_configs_are_valid():
    mqtt, opcua, line = (tomllib.loads(code) for language, code, _ in blocks("bridges") if language == "toml")
    assert BridgeConfig(**mqtt).mqtt
    assert BridgeConfig(**opcua).opcua
    assert LineSettings(**line).deadline
