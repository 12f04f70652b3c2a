"""Files that an earlier run stored must still open, and mean the same."""

import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import beltwise
from beltwise.plant.launch import LAUNCH_FORMAT, Launch
from beltwise.stream.outputs import Decisions
from beltwise.stream.reports.report import report_of
from beltwise.stream.service.journalling.compact import expanded
from beltwise.stream.service.journalling.journal import Journal

FOLDER = Path(__file__).parent / "format-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.fixture
def state(tmp_path):
    """A copy, since even a reader makes files beside the journal."""
    return shutil.copytree(FOLDER / "state", tmp_path / "state")


def decisions_in(outputs):
    return [decision for output in outputs if isinstance(output, Decisions) for decision in output]


def test_the_model():
    posterior = beltwise.load(FOLDER / "line.model").posterior(EXPECTED["frames"])
    np.testing.assert_allclose(posterior, EXPECTED["posterior"], rtol=1e-9)


def test_the_journal_holds_its_decisions_and_replays_to_them(state):
    with closing(Journal(state)) as journal:
        assert decisions_in(record.output for record in journal.records()) == EXPECTED["decisions"]
        assert journal.marks()["receiver gate"] == 6
        pipeline = journal.restore(first := journal.snapshots()[0])
        replayed = decisions_in(output for entries in journal.turns(first) for output in pipeline.process(entries))
    for ours, stored in zip(replayed, EXPECTED["decisions"], strict=True):
        assert ours["posterior"] == pytest.approx(stored["posterior"], rel=1e-9)
        assert (ours["action"], ours["model"]) == (stored["action"], stored["model"])


def test_the_last_snapshot_goes_on_where_the_line_stopped(state):
    with closing(Journal(state)) as journal:
        assert journal.snapshots()[-1] == journal.end
        pipeline = journal.restore(journal.end)
    assert pipeline.label(key="a", label="apple", source="belt")
    assert pipeline.counts["labels_learnt"] == 2
    assert pipeline.push([0, 0], "belt")[0]["item"] == 6


def test_a_pooling_line_keeps_its_own_labels_and_its_peers_and_its_launch(tmp_path):
    with closing(Journal(shutil.copytree(FOLDER / "pooling", tmp_path / "state"))) as journal:
        assert journal.recover().model.members[0].class_counts == pytest.approx([60, 62], abs=0.01)
    launch = LAUNCH_FORMAT.read(FOLDER / "pooling/launch", Launch)
    assert (launch.line.learning.peers, launch.service.listen) == (["a", "b"], "5555")
    np.testing.assert_allclose(launch.models[""].posterior(EXPECTED["frames"]), EXPECTED["posterior"], rtol=1e-9)


def test_a_row_that_holds_its_numbering_as_runs():
    """Two sources sent the first frame 150 times each, one of them from number 1,000."""
    decisions = expanded((FOLDER / "numbered-in-runs.row").read_bytes())
    expected = [(source, n, seq + n, seq + n) for source, seq in (("a", 1000), ("b", 0)) for n in range(150)]
    assert [(each["source"], each["item"], each["first"], each["last"]) for each in decisions] == expected
    np.testing.assert_allclose(decisions.posterior, EXPECTED["posterior"][:1] * 300, rtol=1e-9)


def test_newer_formats_are_refused(state):
    for path in state.glob("*.snapshot"):
        path.write_bytes(path.read_bytes().replace(b"format 1 ", b"format 999 ", 1))
    with closing(Journal(state)) as journal, pytest.raises(beltwise.InputError, match="format 999"):
        journal.recover()
    with closing(sqlite3.connect(state / "journal.db")) as db:
        db.execute("PRAGMA user_version = 999")
    with pytest.raises(beltwise.InputError, match="format 999"):
        Journal(state)


def test_a_report_counts_what_the_journal_holds(state):
    report = report_of(state)
    assert report["actions"] == Counter(each["action"] for each in EXPECTED["decisions"])
    assert report["labels"] == {"grenade": {"grenade": 1}}
    assert report["notes"] == ["Downtime was not recorded."]
