"""What a monitor's alarms teach the line."""

import numpy as np
import pytest

import beltwise
from beltwise import InputError, Pipeline
from beltwise.configs.schema import PRESETS, read_config
from beltwise.demo.pump import trained_on_healthy
from beltwise.simulators import simulate_pump
from beltwise.simulators.pump_scenario import PumpScenario
from beltwise.stream.log import Block
from beltwise.stream.outputs import Event

PRESET = read_config(PRESETS / "feeds" / "alarm.toml")


def trained(seed):
    healthy = np.random.default_rng(seed).normal(size=(3000, 3))
    return beltwise.fit(healthy, front_end=PRESET.front_end, segmenter=PRESET.segmenter)


@pytest.fixture(scope="module")
def model():
    return trained(0)


class Machine:
    def __init__(self, model, **settings):
        self.line, self._rng = Pipeline(model, **settings), np.random.default_rng(1)
        self.run(200)

    def run(self, frames, *shifts, **block):
        """Returns the alarms that it raised."""
        before = self.line.state.alarms.next_id
        self.line.push(self._rng.normal(size=(frames, 3)) + (*shifts, 0, 0, 0)[:3], **block)
        return [self[each] for each in range(before, self.line.state.alarms.next_id)]

    def episode(self, *shifts, **block):
        return self.run(60, *shifts, **block) + self.run(400, **block)

    def __getitem__(self, alarm):
        return self.line.state.alarms.by_id[alarm].record()


def test_a_false_alarm_does_not_ring_again_but_all_else_does(model):
    machine = Machine(model)
    (alarm,) = machine.episode(5)
    machine.line.handle("false", alarm["id"], by="ana")
    assert (machine[1]["state"], machine[1]["taught_by"]) == ("closed", "ana")
    machine.line = Pipeline.restore(machine.line.save())
    assert not machine.episode(5)
    assert all(machine.episode(*other) for other in ([15], [-5], [0, 5]))
    assert machine.episode(5, source="another")


def test_each_lesson_is_undone_by_itself(model):
    machine = Machine(model)
    for alarm in machine.episode(5) + machine.episode(0, 5):
        machine.line.handle("false", alarm["id"])
    machine.line.handle("undo", 1)
    assert not machine.episode(0, 5)
    assert machine.episode(5)


def test_a_new_normal_clears_the_alarm_for_good(model):
    machine = Machine(model)
    machine.run(100, 8)
    machine.line.handle("normal", 1)
    assert not machine.run(5000, 8)
    assert (machine[1]["state"], machine[1]["reason"]) == ("closed", "normal")
    machine.line.handle("undo", 1)
    assert machine.run(50, 8)


def test_a_lesson_outlives_its_source_and_new_settings_but_not_its_model(model):
    machine = Machine(model, max_sources=1)
    machine.episode(5)
    machine.line.handle("false", 1)
    machine.line.end()
    machine.run(10, source="another", end=True)
    machine.run(200)
    machine.line.configure(front_end={"monitor": {"false_alarm_rate": 0.0005}})
    assert not machine.episode(5)
    machine.line.configure(trained(7))
    assert [each.detail["by"] for each in machine.line.events if each.detail.get("change") == "undone"] == ["line"]
    assert machine.episode(5)
    with pytest.raises(InputError, match="another model"):
        machine.line.handle("false", 1)


def test_a_plain_limit_cannot_be_taught_away(model):
    machine = Machine(model, front_end={"monitor": {"limits": {"x0": {"high": 6}}}})
    machine.run(50, 12)
    with pytest.raises(InputError, match="plain limit"):
        machine.line.handle("normal", 1)


def test_a_level_that_is_absorbed_must_be_acknowledged_again(model):
    machine = Machine(model)
    machine.run(100, 2.5)
    machine.line.handle("acknowledge")
    machine.run(8000, 2.5)
    absorbed = [each for each in machine.line.status()["alarms"] if each["reason"] == "absorbed"]
    assert [each["state"] for each in absorbed[:1]] == ["cleared"]
    assert any("new level of 'x0'" in each.message for each in machine.line.events)
    assert "absorbed" in [each.detail["reason"] for each in machine.line.events if each.event == "ended"]


def test_a_new_models_first_frames_are_no_recovery(model):
    machine = Machine(model)
    machine.run(50, 8)
    machine.line.configure(trained(7))
    assert not machine.run(50, 8)
    assert (machine[1]["active"], machine[1]["lost"]) == (True, None)


def test_a_name_goes_to_the_next_like_it_on_any_source_and_outlives_training(model):
    machine = Machine(model)
    machine.episode(6)
    machine.line.handle("name", 1, name="blockage")
    machine.line.configure(trained(7))
    machine.run(200, source="another")
    (like,) = machine.episode(9, source="another")
    assert (like["name"], like["named_by"]) == ("blockage", "line")
    assert [machine.episode(*other)[0]["name"] for other in ([-6], [0, 6], [12, 6])] == [None] * 3
    machine.line.handle("undo", 1)
    assert machine.episode(6)[0]["name"] is None


@pytest.fixture(scope="module")
def pump():
    kinds = ["unbalance", "cavitation", "throttled_valve", "leak"]
    faults = [{"kind": kind, "at": 500 + 1000 * n, "lasts": 150} for n, kind in enumerate(kinds * 2)]
    scenario = PumpScenario(base="pump", modes={"normal": {"speed": 0.85}}, faults=faults)
    return trained_on_healthy(scenario), np.concatenate([each.frames for each in simulate_pump(scenario, 8000, 3)])


@pytest.mark.parametrize("known", [(0, 2), (1, 3)])
def test_faults_that_share_their_worst_channel_are_not_confused(pump, known):
    model, frames = pump
    line = Pipeline(model)

    def alarm_of(fault):
        return next(each for each in line.status()["alarms"] if 0 <= each["first"] - 500 - 1000 * fault < 50)

    line.push(frames[:4000])
    for fault in known:
        line.handle("name", alarm_of(fault)["id"], name=f"kind {fault}")
    line.push(frames[4000:])
    assert [alarm_of(4 + n)["name"] for n in range(4)] == [f"kind {n}" if n in known else None for n in range(4)]


def test_names_and_lessons_do_not_depend_on_the_blocks(pump):
    model, frames = pump

    def events(size):
        line, outputs = Pipeline(model), []
        for part in np.split(frames, 2):
            outputs += line.process([Block(part[at : at + size]) for at in range(0, len(part), size)])
            line.handle("name", 1, name="unbalance")
            line.handle("false", 3)
        return [each for each in outputs if isinstance(each, Event) and each.event in ("alarm", "ended")]

    assert events(4000) == events(13)
