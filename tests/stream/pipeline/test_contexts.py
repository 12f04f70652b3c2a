"""A context selects the correction, the policy, the model and the segmenter."""

import csv
import io
import json

import numpy as np
import pytest

import beltwise
from beltwise import InputError
from beltwise.stream.log import Block

CONTEXTS = {"dim": {"channels": {"x": {"references": [(0, 4)]}}}, "plain": {}}
CONFIG = """
data.context = "lane"
contexts.plain = {}
contexts.dim.channels.x.references = [[0, 4]]
contexts.wary.policy.priors = { low = 0.0001, high = 0.9999 }
contexts.pears.model = "pears.model"
contexts.pears.segmenter = { kind = "gate", channel = "size", on = 1, off = 0.5 }
"""


def test_all_four_work_from_a_config_file(line, cli, tmp_path):
    line.model.save(tmp_path / "main.model")
    pears = {name: {"mean": [size], "covariance": [[1.0]]} for name, size in (("small", 3.0), ("large", 8.0))}
    beltwise.define(pears, features=["size"]).save(tmp_path / "pears.model")
    (tmp_path / "line.toml").write_text(CONFIG)
    rows = ["x,size,lane", "6,,plain", "6,,dim", "6,,wary", ",8,pears", ",8,pears", ",0,pears", ",3,pears", "6,,plain"]
    (tmp_path / "frames.csv").write_text("\n".join(rows))
    decisions = csv.DictReader(io.StringIO(cli("score", "main.model", "frames.csv", "--config", "line.toml").stdout))
    assert [(each["context"], each["class"], each["first"], each["last"]) for each in decisions] == [
        *[("plain", "low", "0", "0"), ("dim", "high", "1", "1"), ("wary", "high", "2", "2")],
        *[("pears", "large", "3", "4"), ("pears", "small", "6", "6"), ("plain", "low", "7", "7")],
    ]


def test_push_refuses_an_unknown_context_and_the_open_item_goes_on(line, push):
    pipeline = line(settings={"contexts": CONTEXTS})
    push(pipeline, [1, 1], context="dim")
    with pytest.raises(InputError, match="did you mean 'dim'"):
        push(pipeline, [1], context="dimm")
    assert push(pipeline, [1, -4]) == [(0, 2)]


def test_items_of_an_unknown_context_get_the_fallback_until_a_known_one_comes(line):
    policy = beltwise.Policy(target="high", miss=9, false_alarm=1)
    pipeline, item = line(settings={"contexts": CONTEXTS, "policy": policy}), np.array([[5.0], [5], [-4]])
    event, *batches = pipeline.process([Block(item, context=name) for name in ("dimm", None, "dimm", "plain")])
    assert (event.event, event.detail) == ("unknown_context", {"context": "dimm"})
    assert "did you mean 'dim'" in event.message
    decisions = [(each["first"], each["action"], each["flags"]) for batch in batches for each in batch]
    assert decisions == [*((first, "eject", ["unknown_context"]) for first in (0, 3, 6)), (9, "pass", [])]
    assert [pipeline.counts[name] for name in ("contexts_unknown", "items_unknown_context")] == [1, 3]


def test_a_context_that_is_taken_away_and_given_back(line, push):
    pipeline = line("frame", {"contexts": CONTEXTS})
    push(pipeline, [5], context="plain")
    pipeline.configure(contexts={"dim": CONTEXTS["dim"]})
    assert push(pipeline, [5]) == [(1, 1, "unknown_context")]
    assert pipeline.events[0].event == "unknown_context"
    pipeline.configure(contexts=CONTEXTS)
    assert push(pipeline, [5]) == [(2, 2)]


def test_an_unknown_context_says_nothing_about_the_sensor():
    rng, y = np.random.default_rng(0), np.arange(2000) % 2
    X = rng.normal(size=(2000, 2)) + 9 * y[:, None]
    pipeline = beltwise.Pipeline(beltwise.fit(X, y, covariance="full"), contexts={"plain": {}})
    pipeline.process([Block(X + np.array([2, 0]), context="pears")])
    assert pipeline.state.model_states[""].monitor.sensors == {}


@pytest.mark.parametrize("command", ["score", "evaluate"])
def test_a_table_with_an_unknown_context_is_refused(line, cli, tmp_path, command):
    line.model.save(tmp_path / "main.model")
    (tmp_path / "line.toml").write_text('data.context = "lane"\ncontexts.plain = {}')
    (tmp_path / "frames.csv").write_text("x,lane,label\n5,plain,low\n9,plian,high")
    assert "did you mean 'plain'" in cli(command, "main.model", "frames.csv", "--config", "line.toml", expect=2).stderr


def test_a_repeated_block_does_not_bring_its_context_back(line, push):
    pipeline = line(settings={"contexts": CONTEXTS})
    blocks = [([-4], 0, "dim"), ([5], 1, "plain"), ([-4], 0, "dim"), ([5, 0], 2, None)]
    assert [span for x, seq, name in blocks for span in push(pipeline, x, seq=seq, context=name, epoch=1)] == [(1, 2)]


def test_a_gate_reads_each_frame_by_its_own_context(line, push):
    pipeline = line(settings={"contexts": CONTEXTS})
    assert push(pipeline, [1, 1], context="dim") + push(pipeline, [5, 0], context="plain") == [(0, 2)]


def test_a_correction_leaves_the_health_checks_on(line, push):
    pipeline = line("frame", {"contexts": CONTEXTS, "front_end": {"channels": {"x": {"saturates": (0, 5)}}}})
    assert push(pipeline, [4, 5], context="dim") == [(0, 0), (1, 1, "blank")]


def test_training_applies_the_corrections_too():
    x, lanes = np.random.default_rng(0).normal(9, 1, 400), np.repeat(["plain", "dim"] * 2, 100)
    model = beltwise.fit({"x": x - 4 * (lanes == "dim")}, context=lanes, contexts=CONTEXTS, covariance="full")
    assert beltwise.gaussians(model, "good")[0].mean == pytest.approx([x.mean()])


def test_a_name_is_remembered_while_the_line_has_no_contexts(line):
    pipeline = line("frame")
    pipeline.push([5], context="dim")
    for _ in range(2):
        pipeline = beltwise.Pipeline.restore(pipeline.save())
        pipeline.configure(contexts=CONTEXTS)
        assert pipeline.push([5])[0]["context"] == "dim"
        pipeline.configure(contexts={})
        assert "context" not in pipeline.push([5])[0]
    pipeline.configure(contexts={"plain": {}})
    assert pipeline.push([5])[0]["flags"] == ["unknown_context"]


@pytest.mark.parametrize(("kind", "marks"), [("key", {"key": "a"}), ("gate", {}), ("trigger", {})])
def test_an_object_gets_one_decision_though_the_context_changes_within_it(line, kind, marks):
    pipeline = line(kind, {"contexts": CONTEXTS})
    assert pipeline.push([[5.0], [5.0]], context="plain", start=kind == "trigger", **marks) == []
    (decision,) = pipeline.push([[5.0]], context="dim", end=True, **marks)
    assert (decision["first"], decision["last"], decision["context"], decision["flags"]) == (0, 2, "dim", [])


@pytest.mark.parametrize(
    ("kind", "first", "then"),
    [("key", {"key": "a"}, {"key": "b"}), ("gate", {}, {}), ("trigger", {"start": True}, {"start": True})],
)
def test_an_object_that_ends_where_the_context_changes_is_of_the_old_one(line, kind, first, then):
    pipeline = line(kind, {"contexts": CONTEXTS})
    pipeline.push([[5.0], [5.0]], context="plain", **first)
    (decision,) = pipeline.push([[-9.0]], context="dim", **then)
    assert (decision["last"], decision["context"], decision["flags"]) == (1, "plain", [])


def test_an_object_across_two_contexts_is_one_true_item(line, cli, tmp_path):
    line.model.save(tmp_path / "main.model")
    config = 'data.context = "lane"\ncontexts = { a = {}, b = {} }\n'
    (tmp_path / "line.toml").write_text(config + 'segmenter = { kind = "gate", channel = "x", on = 3, off = 2 }')
    rows = ["x,lane,label", "0,a,", "9,a,high", "9,a,high", "9,b,high", "0,b,", "5,b,low", "0,a,"]
    (tmp_path / "frames.csv").write_text("\n".join(rows))
    score = json.loads(cli("score", "main.model", "frames.csv", "--config", "line.toml", "--events").stdout)
    assert (score["found_once"], score["missed"], score["phantoms"], score["frame_errors"]) == (2, 0, 0, 0)
