"""`init`, `train`, `score`, `define`, `certify` and `explain`, as a user reaches them."""

import io
import os
import pty
import tomllib

import numpy as np
import polars as pl
import pytest

import beltwise


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.choice(["good", 'bad "one"'], 1500)
    columns = {
        "id": np.arange(1500),
        "weight": rng.normal(3 * (y == "good")),
        "noise": rng.normal(size=1500),
        "label": y,
    }
    pl.DataFrame(columns).write_csv(tmp_path / "items.csv")
    return pl.DataFrame(columns)


def test_init_train_and_score_agree_with_python(cli, table, tmp_path):
    cli("init", "line", "--from", "items.csv", "--good", "good", "--mix", 'good=0.9,bad "one"=0.1')
    trained = cli("train", "items.csv", "-o", "line/line.model", "--config", "line")
    assert "Features (2): weight, noise" in trained.stdout
    assert "good 0.9 (from the policy)" in trained.stdout
    assert "Passed over 'id'" in trained.stderr
    table.select("noise", "label", "weight").write_csv(tmp_path / "other.csv")
    scored = pl.read_csv(io.StringIO(cli("score", "line/line.model", "other.csv", "--config", "line").stdout))
    policy = beltwise.Policy(**tomllib.loads((tmp_path / "line/beltwise.toml").read_text())["policy"])
    outcome = beltwise.fit(table["weight", "noise"], table["label"]).decide(table, policy)
    assert scored.columns[:3] == ["item", "class", "action"]
    assert scored["item"].to_list() == list(range(1500))
    assert scored["action"].to_list() == outcome.actions.tolist()
    np.testing.assert_allclose(scored["posterior_good"], outcome.posterior[:, 1])


def test_init_without_a_good_class_sorts_into_bins(cli, tmp_path):
    rng, names = np.random.default_rng(0), np.array(["grade A", 'grade "B"', "1"])
    k = rng.integers(3, size=600)
    pl.DataFrame({"size": rng.normal(9 * k), "label": names[k]}).write_csv(tmp_path / "items.csv")
    assert "3 bins" in cli("init", "line", "--from", "items.csv").stdout
    loss = tomllib.loads((tmp_path / "line/beltwise.toml").read_text())["policy"]["loss"]
    assert loss == {name: {other: int(other != name) for other in names} for name in names}
    cli("train", "items.csv", "-o", "model", "--config", "line", "--covariance", "shared")
    actions = pl.read_csv(io.StringIO(cli("score", "model", "items.csv", "--config", "line").stdout))["action"]
    assert (actions.to_numpy() == names[k]).mean() > 0.99


def test_init_asks_for_the_mix_on_a_terminal(cli, table, tmp_path):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"2\n98\n")
    cli("init", "line", "--from", "items.csv", "--good", "good", stdin=terminal)
    for descriptor in (keyboard, terminal):
        os.close(descriptor)
    assert tomllib.loads((tmp_path / "line/beltwise.toml").read_text())["policy"]["priors"] == {
        'bad "one"': 0.02,
        "good": 0.98,
    }


def test_a_written_down_model_is_explained_and_certified(cli, table, tmp_path):
    (tmp_path / "known.toml").write_text("""
        features = ["weight", "noise"]
        densities.good = [{ mean = [3, 0], covariance = [[1, 0], [0, 1]] }]
        densities.'bad "one"' = [{ mean = [0, 0], covariance = [[1, 0], [0, 1]] }]
    """)
    (tmp_path / "cap.toml").write_text("""policy = { target = 'bad "one"', max_miss = 0.05 }""")
    cli("define", "known.toml", "-o", "model")
    assert "(line): -3 weight +4.5 = 0" in cli("explain", "model").stdout
    assert cli("explain", "model", "items.csv").stdout.splitlines()[1].startswith("weight")
    assert cli("explain", "model", "items.csv", "--decision", 7).stdout.splitlines()[2].split()[0] == "weight"
    table.with_columns(pair=pl.col("id") // 2).write_csv(tmp_path / "pairs.csv")
    assert "has 750 items" in cli("explain", "model", "pairs.csv", "--item", "pair", "--decision", 750, expect=2).stderr
    assert "not certified" in cli("score", "model", "items.csv", "--config", "cap.toml", expect=2).stderr
    cli("certify", "model", "items.csv", "-o", "model")
    actions = pl.read_csv(io.StringIO(cli("score", "model", "items.csv", "--config", "cap.toml").stdout))["action"]
    assert 0.02 < (actions.filter(table["label"] != "good") == "pass").mean() < 0.05


@pytest.mark.parametrize(
    ("arguments", "config", "message"),
    [
        (["train", "absent.csv", "-o", "m"], "", "absent.csv: No such file"),
        (["train", "items.csv", "-o", "m", "--label", "lable"], "", "no column 'lable'; did you mean 'label'?"),
        (["train", "items.csv", "-o", "items.csv"], "", "is also an input"),
        (["train", "items.csv", "--ranges", "line.toml", "-o", "line.toml"], "", "is also an input"),
        (["train", "items.csv", "--order", "line.toml", "-o", "line.toml"], "", "is also an input"),
        (["train", "items.csv", "--config", ".", "-o", "beltwise.toml"], "", "is also an input"),
        (["simulate", "apples", "-o", "apples.csv", "--real-time"], "", "a file is written at once"),
        (["train", "items.csv"], "", "Missing option"),
        (["score", "items.csv", "items.csv"], "", "not a whole Beltwise model file"),
        (["run", "line.toml"], "[polcy]", "line.toml: unknown key 'polcy'; did you mean 'policy'?"),
        (["run", "line.toml"], "[learning]\naudit = 2", "line.toml: learning.audit: input should be less than"),
        (["run", "line.toml"], "model = ", "line.toml: Invalid value"),
        (["run"], "", "there is no model"),
        (["init", "x", "--from", "items.csv", "--good", "god"], "", "did you mean 'good'?"),
        (["init", "x", "--good", "good"], "", "give that as --from"),
        (["init", "x", "--from", "line.toml"], "label\ngood\ngood\n", "takes two classes"),
        (["init", "x", "--from", "line.toml"], "size,label\n1,\n", "no row has a label"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(cli, table, tmp_path, arguments, config, message):
    (tmp_path / "line.toml").write_text(config)
    (tmp_path / "beltwise.toml").write_text("# The defaults")
    (line,) = cli(*arguments, expect=2).stderr.splitlines()
    assert message in line


@pytest.mark.parametrize("name", ["fishcatch", "secom"])
def test_the_awkward_real_files_train_by_default(cli, real_data, name):
    assert "held out" in cli("train", real_data / f"{name}.csv", "-o", "model").stdout
