"""The pump's demo: it learns from healthy running alone, and each alarm is shown beside the truth."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from beltwise.configs.schema import PRESETS, read_config
from beltwise.demo.processes import TRAINING_SEED, DemoProcesses
from beltwise.detectors.model import Model
from beltwise.simulators.pump import CHANNELS, FRAME_SECONDS, simulate_pump
from beltwise.simulators.pump_scenario import PumpScenario, load_pump
from beltwise.stream.clients.control import ask_service
from beltwise.stream.training.in_memory import fit
from beltwise.stream.wire.protocol import Ask

_TRAINING_FRAMES = 20_000
_SECONDS_PER_LOOK = 0.2


def trained_on_healthy(scenario: PumpScenario, frames: int = _TRAINING_FRAMES, seed: int = TRAINING_SEED) -> Model:
    stretches = simulate_pump(scenario.model_copy(update={"faults": ()}), frames, seed)
    readings = np.concatenate([each.frames for each in stretches])
    preset = read_config(PRESETS / "feeds" / "alarm.toml")
    return fit(dict(zip(CHANNELS, readings.T, strict=True)), front_end=preset.front_end, segmenter=preset.segmenter)


def run_pump_demo(name: str, frames: int) -> None:
    scenario = load_pump(name)
    print(f"Training on {_hours(_TRAINING_FRAMES)} of healthy running, by {', '.join(CHANNELS)}.", flush=True)
    model = trained_on_healthy(scenario)
    print(f"Starting the service and the simulator, for {_hours(frames)} with faults.", flush=True)
    faults = [each for each in scenario.faults if each.at < frames]
    found: dict[int, dict[str, Any]] = {}
    false_alarms = 0
    for alarm in _alarms(name, frames, model):
        fault = next((each for each in faults if each.at <= alarm["last"] < each.at + each.lasts), None)
        if fault:
            found.setdefault(fault.at, alarm)
        else:
            false_alarms += 1
        blame = "; ".join("{channel} reads {actual:.4g}, expected {expected:.4g}".format(**b) for b in alarm["blame"])
        print(f"Alarm at frame {alarm['last']:,}: {blame}. Truth: {fault.kind if fault else 'no fault'}.", flush=True)
    print(f"Summary. Faults found: {len(found)} of {len(faults)}. Alarms without a fault: {false_alarms}.")
    for fault in faults:
        outcome = "missed"
        if first := found.get(fault.at):
            channels = ", ".join(each["channel"] for each in first["blame"])
            outcome = f"found after {(first['last'] - fault.at + 1) * FRAME_SECONDS:,} s, by {channels}"
        print(f"{fault.kind} from frame {fault.at:,}: {outcome}")


def _alarms(name: str, frames: int, model: Model) -> Iterator[dict[str, Any]]:
    """The decisions of a real service, as they come."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="beltwise-")))
        model.save(folder / "line.model")
        line = DemoProcesses(folder / "pump", folder / "line.model", {}, name, frames, stack)
        received = 0
        while not line.is_fed() or received < ask_service(line.state, Ask())["counts"].get("items", 0):
            for decision in line.receiver.receive(_SECONDS_PER_LOOK) or ():
                received += 1
                yield decision


def _hours(frames: int) -> str:
    return f"{frames * FRAME_SECONDS / 3600:,.0f} hours"
