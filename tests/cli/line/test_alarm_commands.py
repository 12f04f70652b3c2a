"""Alarms on a running line, by command and from Python."""

import json

import numpy as np
import pytest

import beltwise
from beltwise import Alarms, InputError, Receiver, Sender
from beltwise.configs.line import LineSettings
from beltwise.configs.schema import PRESETS, read_config
from beltwise.stream.evaluation.journal_runner import JournalRunner
from beltwise.stream.log import Configure
from beltwise.stream.service.metrics import _readings

PRESET = PRESETS / "feeds" / "alarm.toml"


def machine(frames, seed, shift=0):
    return np.random.default_rng(seed).normal(size=(frames, 3)) + np.array([shift, 0, 0])


@pytest.fixture(scope="module")
def model():
    config = read_config(PRESET)
    return beltwise.fit(machine(2000, 0), front_end=config.front_end, segmenter=config.segmenter)


def send(endpoint, *parts):
    with Sender(endpoint) as sender:
        sender.send(np.concatenate(parts))


def test_an_alarm_survives_a_kill_and_a_restart_and_a_replay_agrees(launch, ipc, tmp_path, until):
    arguments, alarms = ("--listen", ipc(), "--state", "state"), Alarms(tmp_path / "state", by="ana")
    service = launch(*arguments)
    with Sender(ipc()) as sender:
        sender.send(np.concatenate([machine(100, 1), machine(50, 2, 12)]))
        sender.flush()
        (acknowledged,) = alarms.acknowledge(note="seen")
        for seed, stop in enumerate(("kill", "terminate"), 3):
            getattr(service, stop)()
            service.wait()
            service = launch(*arguments)
            sender.send(machine(50, seed, 12))
            sender.flush()
            assert alarms.list() == [acknowledged]
        assert alarms.shelve(1, 0.3)["state"] == "shelved"
        events = []
        with Receiver(ipc()) as receiver:  # nothing but the clock wakes the line

            def has_rung_again():
                receiver.receive(0.1)
                events[:] = [each for each in receiver.events if each.event == "alarm"]
                return len(events) == 4

            until(has_rung_again)
        said = [(each.detail["change"], each.detail["by"]) for each in events]
        assert said == [("raised", "line"), ("acknowledged", "ana"), ("shelved", "ana"), ("unshelved", "line")]
        runner, replayed = JournalRunner(tmp_path / "state"), []
        runner.listeners.append(replayed.append)
        runner.play()
        assert [each for each in replayed if each.event == "alarm"] == events
        assert runner.pipeline.status()["alarms"] == alarms.list()


def test_the_commands(serve, command):
    line = serve()

    def alarms(*arguments):
        return json.loads(command("alarms", *arguments, "--state", line.state, "--json"))

    assert command("alarms", "--state", line.state) == "No alarms.\n"
    send(line["listen"], machine(100, 1), machine(50, 2, 12), machine(200, 3), machine(50, 4, -12))
    assert [each["state"] for each in alarms("list")] == ["cleared", "unacknowledged"]
    assert "Alarm 2 of default: active, unacknowledged" in (status := command("status", "--state", line.state))
    assert "miss rate" not in status
    assert "takes over" not in status
    gauges = {labels["state"]: n for name, _, labels, n in _readings(line.status()) if name == "alarms"}
    assert gauges == {"unacknowledged": 1, "acknowledged": 0, "shelved": 0, "cleared": 1}
    shelved = alarms("shelve", "2", "--for", "1.5h", "--by", "ana")
    assert (shelved["shelved_until"] - shelved["acknowledged"], shelved["shelved_by"]) == (5400, "ana")
    assert alarms("unshelve", "2")["state"] == "unacknowledged"
    assert [each["state"] for each in alarms("acknowledge", "--all")] == ["closed", "acknowledged"]
    assert alarms("name", "1", "hot bearing")["name"] == "hot bearing"
    assert alarms("false", "1")["verdict"] == "false"
    assert alarms("normal", "2")["verdict"] == "normal"
    assert alarms("undo", "1")["name"] is None
    assert [each["id"] for each in alarms("--closed")] == [1, 2]
    for arguments, said in [
        (("unshelve", "1"), "alarm 1 is not shelved"),
        (("shelve", "1", "--for", "10"), "a number and a unit"),
        (("acknowledge",), "or --all"),
        (("ack", "7"), "alarm 7 has not been raised"),
    ]:
        with pytest.raises(InputError, match=said):
            alarms(*arguments)


def test_apply_changes_the_sensitivity_of_a_running_line(serve, command, tmp_path):
    line, healthy = serve(), machine(3000, 5)

    def raised_at(rate):
        (tmp_path / "line.toml").write_text(PRESET.read_text().replace("= 0.001", f"= {rate}"))
        command("apply", "line.toml", "--state", line.state)
        before = line.count("alarms_raised")
        send(line["listen"], healthy)
        return line.count("alarms_raised") - before

    assert raised_at(0.001) <= 2 < 20 < raised_at(0.2)
    assert raised_at(0.001) <= 2


def test_a_replay_with_another_sensitivity_teaches_from_no_other_alarm(serve):
    line = serve()
    send(line["listen"], machine(500, 1), machine(50, 2, 12), machine(200, 3))
    Alarms(line.state).mark_false(1)
    keen = LineSettings(front_end={"monitor": {"false_alarm_rate": 0.2}})
    for settings, lessons in ((LineSettings(), 1), (keen, 0)):
        (runner := JournalRunner(line.state, Configure(settings))).play()
        assert runner.pipeline.counts["alarms_taught"] == lessons
