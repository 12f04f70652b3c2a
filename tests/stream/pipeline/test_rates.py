"""The rates in a status say how little a few labels prove."""

import numpy as np
import pytest
from scipy.stats import binomtest

import beltwise
from beltwise.cli.line.status import _cost_lines

POLICY = beltwise.Policy(target="high", prior=0.2, miss=10, false_alarm=1)


def audited(line, seed, items, audit):
    """The status after labels on the rejected and the audited items, and the true share of "high" that passed."""
    rng = np.random.default_rng(seed)
    pipeline = beltwise.Pipeline(line.model, POLICY, learning={"audit": audit, "enabled": False, "seed": seed})
    is_high = rng.random(items) < 0.2
    decisions = pipeline.push(np.where(is_high, 7.0, 5.0) + rng.normal(size=items))
    passed = np.array([each["action"] == "pass" for each in decisions])
    for item in np.flatnonzero(~passed):
        pipeline.label(item, "high" if is_high[item] else "low")
    cost = (10 * (passed & is_high) + (~passed & ~is_high)).mean()
    return pipeline.status()["contexts"][""], passed[is_high].mean(), cost


def test_two_labels_on_passed_items_prove_little(line):
    pipeline = beltwise.Pipeline(line.model, POLICY, learning={"enabled": False})
    pipeline.push([4.9, 5.1, 9.0])
    for item, label in enumerate(["low", "low", "high"]):
        pipeline.label(item, label)
    context = pipeline.status()["contexts"][""]
    assert (context["passed"]["high"], context["cost"]) == (0, 0)
    hidden, caught = 2 * binomtest(0, 2).proportion_ci().high, binomtest(1, 1).proportion_ci().low
    assert context["passed_interval"]["high"] == pytest.approx([0, hidden / (hidden + caught)])
    assert context["cost_interval"][1] > 10 * hidden / 3
    cost, shares = _cost_lines(context)
    assert "(95% interval 0 to 5.6" in cost
    assert "high 0.00% (0.00% to 98.54%)" in shares


def test_a_class_without_a_label_is_unknown(line):
    pipeline = beltwise.Pipeline(line.model, POLICY)
    pipeline.push([5.0])
    pipeline.label(0, "low")
    assert "high unknown" in _cost_lines(pipeline.status()["contexts"][""])[1]


def test_the_intervals_hold_the_truth_and_narrow_with_more_labels(line):
    runs = [audited(line, seed, 600, 0.05) for seed in range(30)]
    shares = [(each["passed_interval"]["high"], share) for each, share, _ in runs]
    for pairs in (shares, [(each["cost_interval"], cost) for each, _, cost in runs]):
        assert sum(low <= truth <= high for (low, high), truth in pairs) >= 27
    low, high = audited(line, 0, 10_000, 0.3)[0]["passed_interval"]["high"]
    assert high - low < 0.1 < np.ptp(shares[0][0])
