"""A line of each preset, stored in format 1, opens whole and runs on."""

import json
import tarfile
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import pytest
import tomlkit

import beltwise
from beltwise.configs.schema import read_config
from beltwise.configs.service import Serving
from beltwise.detectors.model import MODEL_FORMAT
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


def upgraded_config(path):
    """By the changelog's step, which the error points to."""
    tables = tomlkit.parse(path.read_text()).unwrap()
    if tables.get("segmenter", {}).get("kind") == "alarm":
        with pytest.raises(beltwise.InputError, match=r"is gone.*CHANGELOG"):
            read_config(path)
        del tables["training"]
        path.write_text(tomlkit.dumps(tables | {"front_end": {"monitor": {}}}))
    return read_config(path)


def stored_decisions(state):
    with closing(Journal(state)) as journal:
        return [each for record in journal.records() if isinstance(record.output, Decisions) for each in record.output]


def outcomes(decisions):
    return [[each[name] for name in ("source", "item", "first", "last", "action")] for each in decisions]


@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_it_opens_and_runs_on(folder, ending):
    stored, state = json.loads((folder / "expected.json").read_text()), folder / ending
    expected, config = stored[ending], upgraded_config(folder / "line/beltwise.toml")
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
    if not pipeline.model.feed.segmenter.items_are_faults:
        assert outcomes(following) == outcomes(expected["following"]) != []
        return
    # The same faults, each once, by a monitor whose delay may differ by a frame or two.
    assert [each["item"] for each in following] == [each["item"] for each in expected["following"]] != []
    assert [each["first"] for each in following] == pytest.approx(
        [each["first"] for each in expected["following"]], abs=2
    )
    assert {each["blame"][0]["channel"] for each in following} == {"a"}


@pytest.mark.parametrize("folder", ["alarm"], indirect=True)
def test_an_alarm_model_gets_a_monitor(folder):
    model = beltwise.load(folder / "line/line.model")
    assert "train it anew" in model.report[0]
    frames = np.random.default_rng(0).normal(size=(3000, 2))
    frames[2000:, 1] -= 8
    (alarm,) = beltwise.Pipeline(model).push(frames)
    assert (alarm["first"], alarm["blame"][0]["channel"]) == (pytest.approx(2000, abs=3), "b")


@pytest.mark.parametrize("folder", ["alarm"], indirect=True)
def test_a_channel_that_wandered_stays_quiet_until_a_gross_fault(folder):
    path = folder / "line/line.model"
    stored = MODEL_FORMAT.load(path, msgspec.msgpack.decode)
    stored["feed"]["front_end"]["baseline"]["levels"]["b"] = {"frames": 2, "reach": 100.0, "recent": 1}
    MODEL_FORMAT.write(path, msgspec.msgpack.encode(stored))
    frames = np.random.default_rng(0).normal(size=(3000, 2))
    frames[:, 1] = 900 + frames[:, 1].cumsum() + 2000 * (np.arange(3000) >= 2000)
    (alarm,) = beltwise.Pipeline(beltwise.load(path)).push(frames)
    assert (alarm["first"], alarm["blame"][0]["channel"]) == (2000, "b")
