"""A centrifugal pump that lifts water from a tank, through a strainer, into a main.

It runs where its curve meets the system's, and follows the affinity laws. Flows and speeds are shares of their rated
values here, and heads are in metres.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.signal import lfilter

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.errors import InputError
from beltwise.simulators.pump_scenario import PumpScenario

FRAME_SECONDS = 10
_DAY = 86_400 // FRAME_SECONDS
_FRAMES_PER_STRETCH = 5000
_SENSORS = {
    "speed": (2.0, 1.0),
    "flow": (0.25, 0.01),
    "suction_pressure": (0.004, 0.001),
    "discharge_pressure": (0.01, 0.001),
    "power": (0.03, 0.01),
    "vibration": (0.06, 0.01),
    "bearing_temperature": (0.1, 0.1),
    "room_temperature": (0.1, 0.1),
}
"""Each one's noise and resolution, in rpm, m3/h, bar, kW, mm/s and degrees Celsius."""
CHANNELS = tuple(_SENSORS)
_RATED_RPM, _RATED_FLOW, _RATED_POWER = 2950, 50, 6.2
"""50 m3/h against 32 m takes 4.36 kW, at an efficiency of 70%."""
_SHUT_OFF_HEAD, _DROOP = 40, 8
_TANK_LEVEL, _MAIN_LEVEL = 4, 14
"""Above the pump. The losses at rated flow make up the rest of its 32 m."""
_SUCTION_LOSS, _DISCHARGE_LOSS = 2, 20
_BAR_PER_METRE = 0.0981
_RATED_VIBRATION, _FLOOR_VIBRATION = 1.8, 0.2
_ROOM, _BEARING_RISE = 22, 25


@dataclass(frozen=True, eq=False)
class PumpStretch:
    frames: Floats
    """(frames, channels)"""
    seq: Ints
    speed: Floats
    """What the drive was asked for, which tells the mode."""
    fault: Ints
    """An index into the scenario's `faults`, or -1."""


class _Lag:
    """A first-order lag that goes on from stretch to stretch. Without a `start` it begins settled."""

    def __init__(self, seconds: float, start: float | None = None) -> None:
        self.memory = float(np.exp(-FRAME_SECONDS / seconds))
        self._latest = start

    def follow(self, target: Floats) -> Floats:
        latest = target[0] if self._latest is None else self._latest
        values: Floats = lfilter([1 - self.memory], [1, -self.memory], target, zi=[self.memory * latest])[0]
        self._latest = values[-1]
        return values

    def wander(self, noise: Floats) -> Floats:
        """White noise becomes a slow wander with the same spread."""
        return self.follow(noise * np.sqrt((1 + self.memory) / (1 - self.memory)))


def simulate_pump(scenario: PumpScenario, frames: int | None = None, seed: int = 0) -> Iterator[PumpStretch]:
    """Run the pump, for ever if `frames` is None. A shorter run is a prefix of a longer one with the same seed."""
    if seed < 0:
        raise InputError(f"seed: {seed} is negative; use 0 or more")
    operating, disturbing, sensing = np.random.default_rng(seed).spawn(3)
    pump, stays, asked = _Pump(scenario), _stays(scenario, operating), np.empty(0)
    noise, resolution = np.array(list(_SENSORS.values())).T
    for start in count(0, _FRAMES_PER_STRETCH) if frames is None else range(0, frames, _FRAMES_PER_STRETCH):
        seq = np.arange(start, min(start + _FRAMES_PER_STRETCH, frames or start + _FRAMES_PER_STRETCH))
        while len(asked) < len(seq):
            asked = np.append(asked, next(stays))
        speed, asked = np.split(asked, [len(seq)])
        fault, causes = _faults(scenario, seq)
        truth = pump.run(seq, speed, causes, disturbing.standard_normal((len(seq), 4)))
        readings = truth + noise * sensing.standard_normal(truth.shape)
        yield PumpStretch((np.round(readings / resolution) * resolution).round(3) + 0.0, seq, speed, fault)


def _stays(scenario: PumpScenario, rng: np.random.Generator) -> Iterator[Floats]:
    """The speed that is asked for, one stay in a mode at a time. At rest a fault could not show, so the pump runs."""
    speeds, shares = np.array([(mode.speed, mode.share) for mode in scenario.modes.values()]).T
    start = 0
    while True:
        stop = start + int(rng.uniform(*scenario.mode_hours) * 3600 / FRAME_SECONDS)
        speed = rng.choice(speeds, p=shares / shares.sum())
        if not speed and any(each.at < stop and start < each.at + each.lasts for each in scenario.faults):
            speed = speeds[speeds * shares > 0].min()
        yield np.full(stop - start, speed)
        start = stop


def _faults(scenario: PumpScenario, seq: Ints) -> tuple[Ints, dict[str, Floats]]:
    """Which fault each frame has, and how large each kind is there."""
    which, causes = np.full(len(seq), -1), defaultdict[str, Floats](lambda: np.zeros(len(seq)))
    for number, fault in enumerate(scenario.faults):
        own = (seq >= fault.at) & (seq < fault.at + fault.lasts)
        which[own] = number
        causes[fault.kind][own] = fault.size * np.minimum((seq[own] - fault.at + 1) / (fault.over + 1), 1)
    return which, causes


class _Pump:
    def __init__(self, scenario: PumpScenario) -> None:
        self._scenario = scenario
        self._drive, self._bearing = _Lag(15), _Lag(20 * 60)
        self._tank, self._demand, self._weather = _Lag(2 * 3600, 0), _Lag(30 * 60, 0), _Lag(24 * 3600, 0)

    def run(self, seq: Ints, asked: Floats, causes: dict[str, Floats], chance: Floats) -> Floats:
        """What perfect sensors would read, as (frames, channels)."""
        speed = self._drive.follow(asked)
        tank = _TANK_LEVEL + 0.3 * self._tank.wander(chance[:, 0])
        room = _ROOM - self._scenario.daily_swing * np.cos(2 * np.pi * seq / _DAY) + self._weather.wander(chance[:, 1])
        bubbles = causes["cavitation"] * (1 + 0.3 * chance[:, 2])
        worn = (1 - self._scenario.wear_a_day) ** (seq / _DAY)
        shut_off_head = _SHUT_OFF_HEAD * speed**2 * worn * (1 - 0.06 * bubbles)
        suction_loss = _SUCTION_LOSS * (1 + 2 * causes["clogged_strainer"])
        discharge_loss = _DISCHARGE_LOSS * (1 + 0.02 * self._demand.wander(chance[:, 3]))
        discharge_loss *= 1 + 0.6 * causes["throttled_valve"]
        delivered = 1 - 0.1 * causes["leak"]  # the rest escapes before the flow meter
        resistance = _DROOP + suction_loss + discharge_loss * delivered**2
        flow = np.sqrt(np.maximum(shut_off_head - (_MAIN_LEVEL - tank), 0) / resistance)  # a check valve stops backflow
        suction = tank - suction_loss * flow**2
        discharge = suction + shut_off_head - _DROOP * flow**2
        power = _RATED_POWER * (speed**3 + speed**2 * flow) / 2 * (1 - 0.03 * bubbles)
        power += 0.05 * speed * causes["dry_bearing"]
        off_design = np.divide(flow, speed, out=np.ones(len(seq)), where=speed > 0) - 1
        shaking = [
            np.full(len(seq), _FLOOR_VIBRATION),
            _RATED_VIBRATION * speed * (1 + 2 * off_design**2),
            3 * speed**2 * causes["unbalance"],
            2.5 * speed * bubbles,
            0.8 * speed * causes["dry_bearing"],
        ]
        return np.column_stack(
            [
                _RATED_RPM * speed,
                _RATED_FLOW * flow * delivered,
                _BAR_PER_METRE * suction,
                _BAR_PER_METRE * discharge + 0.25 * causes["gauge_drift"],
                power,
                np.linalg.norm(shaking, axis=0),  # independent sources add in power
                self._bearing.follow(room + _BEARING_RISE * speed * (1 + 0.6 * causes["dry_bearing"])),
                room,
            ]
        )
