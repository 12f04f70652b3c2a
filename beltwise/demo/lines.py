"""A belt's demo line, and the tally of what it decides."""

import time
from collections import deque
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from beltwise.demo.processes import LINE_SEED, TRAINING_SEED, DemoProcesses
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.metrics.confusion import Confusion
from beltwise.detectors.model import Model
from beltwise.simulators import Scenario, simulate
from beltwise.simulators.scenario import loss_rows
from beltwise.stream.outputs import Decisions
from beltwise.stream.training.in_memory import fit

_TRAINING_ITEMS = 20_000
_GATE = {"kind": "gate", "channel": "presence", "on": 0.6, "off": 0.4}


def policy_of(scenario: Scenario) -> Policy:
    return Policy(priors=scenario.priors, loss={name: scenario.loss[name] for name in scenario.priors})


def trained_on(scenario: Scenario, items: int = _TRAINING_ITEMS, seed: int = TRAINING_SEED) -> Model:
    """On a recording of the line as it is at the start, cut by the gate."""
    stretches = list(simulate(scenario.model_copy(update={"changes": ()}), items, seed))
    frames, item = (np.concatenate([getattr(each, name) for each in stretches]) for name in ("frames", "item"))
    truth = np.concatenate([each.items.truth for each in stretches])
    labels = np.where(item >= 0, np.array(scenario.classes, object)[truth[item]], None)
    X = dict(zip(scenario.channels, frames.T, strict=True))
    return fit(X, labels, features=scenario.features, segmenter=_GATE, policy=policy_of(scenario))


class DemoLine:
    """One service with its own simulator. The truth comes from running the same seed here."""

    def __init__(self, title: str, name: str, scenario: Scenario, items: int, model: Path, stack: ExitStack) -> None:
        self.title, self._scenario, self._wanted = title, scenario, items
        self.items = self.frames = 0
        self.expected_cost = self.ideal_cost = 0.0
        self.news: deque[str] = deque()
        self._began = self._latest = 0.0
        self._loss = np.array(loss_rows(scenario.loss, scenario.classes))
        commonest = max(scenario.priors, key=scenario.priors.__getitem__)
        self._passes = np.arange(self._loss.shape[1]) == self._loss[scenario.classes.index(commonest)].argmin()
        self._should_pass = self._passes[self._loss.argmin(axis=1)]
        self._confusion = np.zeros(self._loss.shape)
        self._stretches = simulate(scenario, items, LINE_SEED)
        self._truth = next(self._stretches).items

        config = {
            "policy": policy_of(scenario).model_dump(exclude_unset=True),
            "learning": {"enabled": title != "frozen"},
        }
        self._processes = DemoProcesses(model.parent / title, model, config, name, items, stack)
        self._receiver = self._processes.receiver
        self.is_done = False

    @property
    def frames_per_second(self) -> float:
        return self.frames / max(self._latest - self._began, 1e-3)

    @property
    def cost(self) -> float:
        return float((self._confusion * self._loss).sum())

    @property
    def misses(self) -> int:
        return int(~self._should_pass @ self._confusion @ self._passes)

    @property
    def false_alarms(self) -> int:
        return int(self._should_pass @ self._confusion @ ~self._passes)

    def follow(self, seconds: float) -> None:
        """Tally what arrives in about this long."""
        fed, deadline = self._processes.is_fed(), time.monotonic() + seconds
        while (batch := self._receiver.receive(max(deadline - time.monotonic(), 0.05))) is not None:
            self._began, self._latest = self._began or batch.clock, time.time()
            self._tally(batch)
            self.news += [
                f"item {self.items:,}: {event.message.removeprefix('default: ')}" for event in self._receiver.events
            ]
            self._receiver.events.clear()
            if time.monotonic() > deadline:
                return
        self.is_done = fed or self.items >= self._wanted

    def _tally(self, batch: Decisions) -> None:
        self.frames = int(batch.last[-1]) + 1
        numbers = np.array([-1 if key == "" else key for key in batch.key or ()])
        numbers, actions = numbers[numbers >= 0], np.minimum(batch.action[numbers >= 0], self._loss.shape[1] - 1)
        while len(numbers):
            if not (now := numbers <= self._truth.number[-1]).any():
                self._truth = next(self._stretches).items
                continue
            places, action = numbers[now] - self._truth.number[0], actions[now]
            expected = self._truth.expected_losses(self._scenario.loss)[places]
            self.items += len(action)
            self._confusion += Confusion.of(self._truth.truth[places], action, self._loss.shape).weight
            self.expected_cost += expected[np.arange(len(action)), action].sum()
            self.ideal_cost += expected.min(axis=1).sum()
            numbers, actions = numbers[~now], actions[~now]
