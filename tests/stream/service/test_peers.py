"""Fleet learning between real services."""

import shutil

import numpy as np
import pytest

import beltwise
from beltwise import Sender
from beltwise.configs.line import LineSettings
from beltwise.detectors.errors import InputError
from beltwise.stream.clients.control import configure_service
from beltwise.stream.log import Configure
from beltwise.stream.service import peers as peers_module
from beltwise.stream.service.journalling.journal import Journal


@pytest.fixture
def start(serve, ipc, tmp_path):
    def line(name, peers="ab", **settings):
        learning = {"learning": {"peers": list(map(ipc, peers))}}
        return serve(line=learning, listen=ipc(name), state=tmp_path / name, pool_seconds=0.1, **settings)

    return line


def label_grenades(endpoint, count, source="default", **keys):
    with Sender(endpoint, source, timeout=60, **keys) as sender:
        sender.send(6.5 + np.random.default_rng(count).normal(size=(count, 2)), key=list(range(count)))
        for key in range(count):
            sender.label(label="grenade", key=key)


def grenades_seen(state):
    journal = Journal(state)
    try:
        return journal.recover().model.primary.class_counts[1]
    finally:
        journal.close()


def test_labels_reach_the_other_line_once_across_restarts(start, ipc, until, tmp_path, command):
    a, b = start("a"), start("b")
    label_grenades(b["listen"], 7)
    until(lambda: a.status()["peers"][ipc("b")]["frames"] == 7)
    a.stop(), b.stop()
    a, b = start("a"), start("b")
    label_grenades(b["listen"], 5, "later")
    label_grenades(a["listen"], 3)
    until(lambda: a.status()["peers"][ipc("b")]["frames"] == 12 and b.status()["peers"][ipc("a")]["frames"] == 3)
    assert grenades_seen(tmp_path / "a") == grenades_seen(tmp_path / "b") == 215
    assert f"Peer {ipc('b')}: pooling, 12 labelled frames" in command("status", "--state", "a")
    assert a.status()["peers"][ipc("a")] == {"condition": "itself", "frames": 0}


def test_a_line_that_goes_back_to_a_backup_is_heard_and_a_copy_is_not(start, ipc, until, tmp_path):
    start("b").stop()
    shutil.copytree(tmp_path / "b", tmp_path / "backup", ignore=shutil.ignore_patterns("control"))
    a, b = start("a"), start("b")
    for source in "vwxyz":
        label_grenades(b["listen"], 1, source)
    until(lambda: a.status()["peers"][ipc("b")]["frames"] == 5)
    b.stop()
    shutil.rmtree(tmp_path / "b")
    shutil.copytree(tmp_path / "backup", tmp_path / "b")
    label_grenades(start("b")["listen"], 2)
    until(lambda: a.status()["peers"][ipc("b")]["frames"] == 2)
    copy = start("backup")
    until(lambda: copy.status()["peers"][ipc("b")]["condition"] == "a copy")


def test_each_reason_for_not_pooling_is_shown(start, ipc, until, monkeypatch):
    monkeypatch.setattr(peers_module, "_LEAST_SILENCE", 1.0)
    other = beltwise.fit({"weight": [0, 1, 2, 6, 7, 9], "red": [1, 0, 2, 7, 6, 8]}, ["apple"] * 3 + ["grenade"] * 3)
    start("b", model=other), start("c", peers="")
    a, wanted = start("a", peers="bcd"), ["another model", "not pooling", "silent"]
    until(lambda: [each["condition"] for each in a.status()["peers"].values()] == wanted)
    assert not any(each["frames"] for each in a.status()["peers"].values())


def test_lines_with_keys_pool_and_a_stranger_does_not(start, ipc, until, command, tmp_path):
    for name in "abc":
        command("keygen", name)

    def security(own):
        allowed, known = [tmp_path / f"{n}.key" for n in "ab"], {ipc(n): tmp_path / f"{n}.key" for n in "ab"}
        return {"key": tmp_path / f"{own}.key_secret", "allowed_keys": allowed, "peer_keys": known}

    a, b, c = (start(name, security=security(name)) for name in "abc")
    label_grenades(b["listen"], 4, key=tmp_path / "a.key_secret", server_key=tmp_path / "b.key")
    until(lambda: a.status()["peers"][ipc("b")]["frames"] == 4 and b.count("keys_refused"))
    assert c.count("shares_pooled") == 0


def test_a_peer_on_another_machine_needs_keys_or_trust(serve, tmp_path):
    far = LineSettings(learning={"peers": ["tcp://line-2.invalid:5555"]})
    with pytest.raises(InputError, match="could change this line"):
        serve(line=far.given)
    with pytest.raises(InputError, match="could change this line"):
        configure_service(serve().state, Configure(far))
    with pytest.raises(InputError, match=r"set service\.listen"):
        serve(line=far.given, plain=True, state=tmp_path / "plain")
