"""What `train` says first."""

import re

import polars as pl
import pytest

import beltwise
from tests.small_line import FEATURES, POLICY, items


def test_the_misses_false_alarms_and_cost_are_those_of_fresh_items(command, tmp_path):
    X, y = items(0, 6000, 0.3)
    pl.DataFrame(X, FEATURES).with_columns(label=y).write_csv(tmp_path / "items.csv")
    (tmp_path / "c.toml").write_text('[policy]\ntarget = "grenade"\nprior = 0.01\nmiss = 100\nfalse_alarm = 1\n')
    features, said, *_ = command("train", "items.csv", "-o", "m", "--config=c.toml", "--covariance=full").splitlines()
    assert features.startswith("Features")
    assert re.match(r"To expect: .* of 'grenade' missed, and false alarms on ", said)
    misses, false_alarms = (
        [float(each) / 100 for each in found] for found in re.findall(r"\((\S+)% to (\S+)%\)", said)
    )

    X, y = items(1, 40_000, 0.5)
    passed = beltwise.load(tmp_path / "m").decide(X, POLICY).actions == "pass"
    miss, false_alarm = passed[y == "grenade"].mean(), 1 - passed[y == "apple"].mean()
    assert misses[0] < miss < misses[1] < 2 * miss
    assert false_alarms[0] < false_alarm < false_alarms[1] < 2 * false_alarm
    assert float(re.search(r"cost of (\S+)", said)[1]) == pytest.approx(miss + 0.99 * false_alarm, rel=0.2)
