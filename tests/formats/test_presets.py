"""A line of each preset, stored in format 1, opens whole and runs on."""

import json
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import beltwise
from beltwise.configs.schema import read_config
from beltwise.configs.service import Serving
from beltwise.stream.outputs import Decisions
from beltwise.stream.service.journalling.journal import Journal
from beltwise.stream.service.service import Service
from tests import ROOT

PRESETS = sorted(path.stem for path in ROOT.glob("configs/presets/feeds/*.toml"))


@pytest.fixture(params=PRESETS)
def folder(request, tmp_path):
    with tarfile.open(Path(__file__).parent / f"format-1/presets/{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def stored_decisions(state):
    with closing(Journal(state)) as journal:
        return [each for record in journal.records() if isinstance(record.output, Decisions) for each in record.output]


def outcomes(decisions):
    return [[each[name] for name in ("source", "item", "first", "last", "action")] for each in decisions]


@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_it_opens_and_runs_on(folder, ending):
    stored, state = json.loads((folder / "expected.json").read_text()), folder / ending
    expected, config = stored[ending], read_config(folder / "line")
    with closing(Journal(state)) as journal:
        assert (journal.snapshots()[-1] < journal.end) == (ending == "killed")
    assert stored_decisions(state) == expected["decisions"]

    models = {"": beltwise.load(folder / "line/line.model")}
    for _ in range(2):  # the second start reads what the first has migrated
        with Service(models, config.line, Serving(state=state, listen="tcp://127.0.0.1:*")) as service:
            pipeline = service.pipeline
    for name in ("frames", "items", "labels", "labels_learnt"):
        assert pipeline.counts[name] == expected["counts"].get(name, 0)
    assert stored_decisions(state) == expected["decisions"]
    following = pipeline.push(np.array(stored["frames"])[expected["seq"] :], "belt", seq=expected["seq"], epoch="first")
    assert outcomes(following) == outcomes(expected["following"]) != []
