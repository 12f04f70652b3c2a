"""Simulated lines, and a pump, whose truth is known."""

from beltwise.simulators.from_items import scenario_from_items
from beltwise.simulators.line import Items, Stretch, simulate
from beltwise.simulators.pump import simulate_pump
from beltwise.simulators.pump_scenario import is_pump, load_pump
from beltwise.simulators.scenario import Scenario, load_scenario, preset_names

__all__ = [
    "Items",
    "Scenario",
    "Stretch",
    "is_pump",
    "load_pump",
    "load_scenario",
    "preset_names",
    "scenario_from_items",
    "simulate",
    "simulate_pump",
]
