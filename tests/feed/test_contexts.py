"""A context selects the correction, the policy, the model and the segmenter."""

import csv
import io

import numpy as np
import pytest

import beltwise
from beltwise import InputError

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


def test_an_unknown_context_refuses_frames_until_a_known_one_comes(line, push):
    pipeline = line("frame", {"contexts": CONTEXTS})
    for context in ("dimm", None):
        with pytest.raises(InputError, match="did you mean 'dim'"):
            push(pipeline, [5, 5], context=context)
    assert push(pipeline, [5], context="dim") == [(4, 4)]
    assert pipeline.counts["frames_refused"] == 4


def test_a_repeated_block_does_not_bring_its_context_back(line, push):
    pipeline = line(settings={"contexts": CONTEXTS})
    blocks = [([-4], 0, "dim"), ([5], 1, "plain"), ([-4], 0, "dim"), ([5, 0], 2, None)]
    assert [span for x, seq, name in blocks for span in push(pipeline, x, seq=seq, context=name, epoch=1)] == [(1, 2)]


def test_a_changeover_inside_an_item_flags_the_rest(line, push):
    pipeline = line(settings={"contexts": CONTEXTS})
    assert push(pipeline, [1, 1], context="dim") + push(pipeline, [5, 0], context="plain") == [(0, 1), (2, 2, "gap")]


def test_a_correction_leaves_the_health_checks_on(line, push):
    pipeline = line("frame", {"contexts": CONTEXTS, "front_end": {"channels": {"x": {"saturates": (0, 5)}}}})
    assert push(pipeline, [4, 5], context="dim") == [(0, 0), (1, 1, "blank")]


def test_training_applies_the_corrections_too():
    x, lanes = np.random.default_rng(0).normal(9, 1, 400), np.repeat(["plain", "dim"] * 2, 100)
    model = beltwise.fit({"x": x - 4 * (lanes == "dim")}, context=lanes, contexts=CONTEXTS, covariance="full")
    assert beltwise.gaussians(model, "good")[0].mean == pytest.approx([x.mean()])
