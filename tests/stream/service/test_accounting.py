"""Under a seeded mix of faults, each acknowledged frame ends in one decision or one count, and every loss is told."""

import shutil
import subprocess

import pytest

from benchmarks.soak import ISOLATED, soak

CAN_ISOLATE = shutil.which("unshare") and shutil.which("ip") and subprocess.run([*ISOLATED, "true"]).returncode == 0
pytestmark = pytest.mark.skipif(not CAN_ISOLATE, reason="it needs Linux, `unshare` and `ip`")
EVERY_FAULT = ("sensor kills", "actuator kills", "clean restarts", "cable cuts", "full disks", "service kills")

ACKNOWLEDGING_FIRST = """
from beltwise.stream.service.journalling.journal import Journal

commit, held = Journal.commit, []

def commit_late(journal, entries, records, marks):
    held.append((entries, records, dict(marks)))
    while len(held) > 8:
        commit(journal, *held.pop(0))

Journal.commit = commit_late
"""
KEEPING_ITEM_NUMBERS = """
from beltwise.stream.pipeline.state import State

State.number_items_from = lambda state, number: None
"""


@pytest.mark.parametrize(("seed", "megabytes"), [(0, 1000), (1, 0.05)])
def test_without_damage_nothing_is_lost_or_repeated(seed, megabytes):
    done, faults = soak(kills=4, seed=seed, megabytes=megabytes)
    assert all(done[name] for name in (*EVERY_FAULT, "labels"))
    assert bool(done["outputs no longer in the journal"]) == (megabytes < 1)
    assert not any(faults.values()), faults


@pytest.mark.parametrize("seed", [2, 3])
def test_what_damage_takes_is_counted_and_told(seed):
    done, faults = soak(kills=4, seed=seed, damage=True)
    assert all(done[name] for name in (*EVERY_FAULT, "salvages"))
    assert not any(faults.values()), faults


def test_it_catches_a_salvage_that_reuses_item_numbers():
    _, faults = soak(kills=4, seed=2, damage=True, sabotage=KEEPING_ITEM_NUMBERS)
    assert faults["item numbers used twice"]


def test_it_catches_a_service_that_acknowledges_before_it_commits():
    _, faults = soak(kills=1, patience=10, sabotage=ACKNOWLEDGING_FIRST)
    assert faults["labels not learnt just once"]
    assert faults["received unlike the journal"]
