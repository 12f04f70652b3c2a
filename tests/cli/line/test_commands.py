"""The commands that run a line, talk to it and operate it."""

import csv
import io
import json
import re
import signal
import socket
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import polars as pl
import pytest
import zmq

import beltwise
from beltwise import InputError, Sender
from beltwise.stream.service.metrics import serving_metrics
from tests import ROOT


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_drains_and_decides_the_open_item(launch, ipc, plug, tmp_path, number):
    (tmp_path / "line.toml").write_text('[segmenter]\nkind = "key"\nsilence = 600')
    process = launch("line.toml", "--pull", ipc("in"), "--push", ipc("out"), "--json-log")
    into, out = plug(zmq.PUSH, ipc("in"), linger=30_000), plug(zmq.PULL, ipc("out"))
    into.send(b"not\nJSON")
    for key in range(500):
        into.send_json({"key": key, "x": [0, 0]})
    keys = [out.recv_json()["key"]]
    process.send_signal(number)
    assert keys + [out.recv_json()["key"] for _ in range(499)] == list(range(500))
    assert process.wait(30) == 0
    complaint, *_, last = map(json.loads, process.stderr)
    assert (complaint["level"], complaint["reason"]) == ("warning", "messages_malformed")
    assert "items 500" in last["message"]


def test_dry_beans_through_real_sockets(real_data, command, serve, ipc, plug, tmp_path):
    beans = pl.read_csv(real_data / "dry_bean.csv").sample(fraction=1, shuffle=True, seed=0)
    training, held = beans[: len(beans) * 4 // 5], beans[len(beans) * 4 // 5 :]
    training.write_csv("training.csv")
    held.write_csv("held.csv")
    command("train", "training.csv", "-o", "beans.model")
    scored = [
        (int(row["item"]), row["class"], row["action"])
        for row in csv.DictReader(io.StringIO(command("score", "beans.model", "held.csv")))
    ]
    assert np.mean([row[1] == truth for row, truth in zip(scored, held["label"], strict=True)]) >= 0.9

    model = beltwise.load("beans.model")
    serve(model)
    command("send", "held.csv", "--to", ipc())
    watched = list(map(json.loads, command("watch", ipc(), "--count", len(held), "--timeout", 30).splitlines()))
    served = serve(model, plain=True, state=tmp_path / "plain")
    into, out = plug(zmq.PUSH, served["pull"], sndhwm=0), plug(zmq.PULL, served["push"])
    for row in held.drop("label").iter_rows(named=True):
        into.send_json({"x": row})
    for decisions in (watched, [out.recv_json() for _ in scored]):
        assert [(each["item"], each["class"], each["action"]) for each in decisions] == scored


@pytest.fixture
def running(serve, ipc, tmp_path, command):
    """A line in the default state folder that has decided on four items."""
    served = serve(state=tmp_path / "beltwise-state")
    with Sender(ipc()) as sender:
        sender.send([[0, 0], [6, 6], [0.5, 1], [1, 0]], key=list("abcd"))
    return served


def test_label_freeze_and_rollback(running, command, ipc, model, tmp_path):
    def label(rows):
        (tmp_path / "labels.csv").write_text(f"item,key,label\n{rows}")
        command("label", "labels.csv", "--to", ipc())
        return running.status()["model"]

    learnt = label("0,,apple\n,b,grenade\n")
    assert running.count("labels_learnt") == 2
    assert "frozen" in command("freeze")
    assert label("2,,apple\n") == learnt
    assert "learning" in command("freeze", "--off")
    assert label("3,,apple\n") != learnt
    with pytest.raises(InputError, match="1 of 1 labels were refused"):
        label("99,,apple\n")
    assert model.version in command("rollback")
    assert learnt in command("rollback", "--list")
    assert learnt in command("rollback", learnt)
    with pytest.raises(InputError, match="is not kept"):
        command("rollback", "nonsense")


def test_apply_brings_a_new_contexts_model_and_keeps_what_it_learns(running, command, ipc, model, tmp_path):
    model.save("pears.model")
    (tmp_path / "line.toml").write_text('contexts.pears.model = "pears.model"')
    command("apply", "line.toml")
    with Sender(ipc(), "lane") as sender:
        sender.send([0, 0], context="pears")
        sender.label(0, "apple")
    command("apply", "line.toml")
    with Sender(ipc(), "lane") as sender:
        sender.send([0, 0])
    versions = [json.loads(line)["model"] for line in command("watch", ipc(), "--count", 6).splitlines()]
    assert versions[-2:] == [model.version, f"{model.training_id}+1"]


def test_apply_replaces_a_contexts_own_model(running, command, ipc, model, tmp_path, caplog):
    model.save("pears.model")
    (tmp_path / "line.toml").write_text('contexts.pears.model = "pears.model"\ncontexts.left = {}')
    command("apply", "line.toml")
    retrained = beltwise.fit(np.eye(2), ["pear", "stone"], features=model.features, covariance="spherical")
    retrained.save("pears.model")
    command("apply", "line.toml")
    assert "--model with --context pears does that" in caplog.text
    with pytest.raises(InputError, match="'left' has no model of its own"):
        command("apply", "--model", "pears.model", "--context", "left")
    assert retrained.version in command("apply", "--model", "pears.model", "--context", "pears")
    with Sender(ipc(), "lane") as sender:
        sender.send([1, 0], context="pears")
    decision = json.loads(command("watch", ipc(), "--count", 5).splitlines()[-1])
    assert (decision["model"], decision["class"]) == (retrained.version, "pear")
    assert json.loads(command("status", "--json"))["model"].startswith(model.training_id)


def test_each_context_goes_back_to_its_own_versions(running, command, ipc, model, tmp_path):
    pears = beltwise.fit(np.eye(2), ["pear", "stone"], features=model.features, covariance="spherical")
    pears.save("pears.model")
    (tmp_path / "line.toml").write_text('contexts."../pears".model = "pears.model"')
    command("apply", "line.toml")
    with Sender(ipc(), "lane") as sender:
        sender.send([1, 0], context="../pears")
        sender.label(0, "pear")
    command("export", "model", "-o", "learnt.model", "--context", "../pears")
    assert beltwise.load("learnt.model").version == f"{pears.training_id}+1"
    assert f"'../pears' now runs model {pears.version}" in command("rollback", "--context", "../pears")
    assert pears.version in command("rollback", "--list", "--context", "../pears")
    assert pears.training_id not in command("rollback", "--list")
    with pytest.raises(InputError, match="is not kept"):
        command("rollback", pears.version)
    with pytest.raises(InputError, match="no model of 'plums'"):
        command("rollback", "--context", "plums")


def test_apply_takes_effect_at_once_and_outlives_a_restart(running, serve, command, ipc, tmp_path):
    config = tmp_path / "costs.toml"
    config.write_text('[policy]\ntarget = "pear"\nmiss = 10\nfalse_alarm = 1')
    with pytest.raises(InputError, match="pear"):
        command("apply", config)
    beltwise.fit(np.eye(3), ["a", "b", "b"], covariance="spherical").save("wider.model")
    with pytest.raises(InputError, match="alters what a frame holds"):
        command("apply", "--model", "wider.model")
    config.write_text(config.read_text().replace("pear", "grenade"))
    command("apply", config)
    with Sender(ipc()) as sender:
        sender.send([6, 6])
        running.stop()
        serve(state=running.state)
        sender.send([0, 0])
    actions = [json.loads(line)["action"] for line in command("watch", ipc(), "--count", 6).splitlines()]
    assert actions == ["apple", "grenade", "apple", "apple", "eject", "pass"]


@pytest.mark.parametrize(("suffix", "read"), [("csv", pl.read_csv), ("parquet", pl.read_parquet)])
def test_export_from_a_running_line(running, command, ipc, suffix, read):
    with Sender(ipc()) as sender:
        sender.label(1, "grenade")
    for what in ("decisions", "frames", "labels"):
        command("export", what, "-o", f"{what}.{suffix}")
    assert read(f"decisions.{suffix}").select("key", "class").rows()[:2] == [("a", "apple"), ("b", "grenade")]
    assert read(f"frames.{suffix}")["weight"].to_list() == [0, 6, 0.5, 1]
    assert read(f"labels.{suffix}")["label"].to_list() == ["grenade"]
    command("export", "model", "-o", "learnt.model")
    assert beltwise.load("learnt.model").version == running.status()["model"]


def test_status(running, command, ipc):
    assert "Actions: apple 3, grenade 1" in command("status")
    assert json.loads(command("status", ipc(), "--json"))["counts"]["items"] == 4
    running.stop()
    with pytest.raises(InputError, match="no service"):
        command("status")


def test_metrics(running, ipc):
    with Sender(ipc()) as sender:
        for item in range(4):
            sender.label(item, "apple")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match="choose another"), serving_metrics(port, lambda: {None: running.status()}):
            pass
    with (
        serving_metrics(port, lambda: {None: running.status()}),
        closing(HTTPConnection("127.0.0.1", port)) as connection,
    ):
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    assert {"beltwise_items_total 4.0", 'beltwise_actions_total{action="apple",context=""} 3.0'} <= set(lines)
    assert 'beltwise_recent_cost_an_item{context=""} 0.25' in lines


def test_every_counter_is_served_from_the_start(serve):
    served, root = serve(), ROOT
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with (
        serving_metrics(port, lambda: {None: served.status()}),
        closing(HTTPConnection("127.0.0.1", port)) as connection,
    ):
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    at_zero = set(re.findall(r"^beltwise_(\w+)_total 0.0$", text, re.MULTILINE))
    table = (root / "docs/service.md").read_text().split("| Counts | Of |")[1].split("\n\n")[0]
    assert at_zero == {name for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])}
    source = "".join(
        path.read_text()
        for each in ("pipeline", "feed", "service", "wire")
        for path in (root / "stream" / each).rglob("*.py")
    )
    assert set(re.findall(r'(?:counts\[|Refused\(\s*|complaints\.count\(\s*)"(\w+)"', source)) <= at_zero
    assert 'beltwise_actions_total{action="grenade",context=""} 0.0' in text
