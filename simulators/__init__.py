"""Simulated lines, whose true densities are known."""

from beltwise.simulators.from_items import scenario_from_items
from beltwise.simulators.line import Items, Stretch, simulate
from beltwise.simulators.scenario import Scenario, load_scenario, preset_names

__all__ = ["Items", "Scenario", "Stretch", "load_scenario", "preset_names", "scenario_from_items", "simulate"]
