"""A command says the same of long-format history as of the frames that a pivot makes of it."""

import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import beltwise
from beltwise.cli import app
from beltwise.cli.costs import tuning
from beltwise.console import server


def command(words):
    result = CliRunner().invoke(app, words.split(), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, seed in ("known", 0), ("later", 1):
        rng = np.random.default_rng(seed)
        is_bad = rng.random(900) < 0.4
        a, b = rng.normal(size=(2, 900)).round(3)
        columns = {"time": 1_714_557_600 + np.arange(900), "a": a + 3 * is_bad, "b": b}
        wide = pl.DataFrame(columns | {"label": np.where(is_bad, "bad", "good")})
        wide.write_csv(f"{name}-wide.csv")
        wide.unpivot(index=["time", "label"], variable_name="tag").write_csv(f"{name}-long.csv")
    command("train known-long.csv -o line.model")


@pytest.mark.parametrize("words", ["explain line.model {}", "explain line.model {} --decision 7", "scenario {}"])
def test_the_same_is_printed(words):
    long, wide = (command(words.format(f"later-{shape}.csv")) for shape in ("long", "wide"))
    assert "a" in long.split() or '"a"' in long
    assert long.replace("long", "wide") == wide


def test_a_history_gives_its_own_rate():
    long, wide = (command(f"score line.model later-{rest} --events") for rest in ("long.csv", "wide.csv --rate 1"))
    assert json.loads(long)["false_alarms_an_hour"] is not None
    assert long == wide


def test_the_same_is_certified(tmp_path):
    (tmp_path / "cap.toml").write_text('policy = { target = "bad", max_miss = 0.05 }')
    for shape in ("long", "wide"):
        command(f"certify line.model later-{shape}.csv -o {shape}.model --config cap.toml")
    long, wide = beltwise.load("long.model"), beltwise.load("wide.model")
    assert long.feed.tags.period == 1
    np.testing.assert_array_equal(long.certificate.scores, wide.certificate.scores)
    np.testing.assert_array_equal(long.certificate.truth, wide.certificate.truth)


def test_the_same_is_tuned(monkeypatch):
    sessions, on_a_table = [], tuning._on_a_table
    monkeypatch.setattr(tuning, "_on_a_table", lambda *given: sessions.append(on_a_table(*given)) or sessions[-1])
    monkeypatch.setattr(server, "serve", lambda *_: None)
    for shape in ("long", "wide"):
        command(f"tune line.model later-{shape}.csv")
    long, wide = (session.scored.rows.scores for session in sessions)
    assert len(long) == 900
    np.testing.assert_array_equal(long, wide)
