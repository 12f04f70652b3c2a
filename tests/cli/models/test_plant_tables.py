"""Tables as a test stand saves them, with the plant's bookkeeping beside the measurements."""

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from beltwise import InputError
from beltwise.cli import app
from beltwise.cli.terminal import log

ROWS = 400
IS_FAULTY = np.arange(ROWS) % 10 == 0


@pytest.fixture
def said(tmp_path, monkeypatch, caplog):
    """Runs a command, and gives all that it printed and logged."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(log, "handlers", [caplog.handler])

    def run(line):
        caplog.clear()
        return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout + caplog.text

    return run


def write(name, **columns):
    noise = np.random.default_rng(0).normal(size=(2, ROWS))
    pl.DataFrame({"weight": noise[0] + 5 * IS_FAULTY, "width": noise[1], **columns}).write_csv(name)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_counter_among_the_features_is_named_and_so_is_its_effect(said, direction):
    for name, start in ("first.csv", 0), ("later.csv", 50):
        write(name, WO=4500 + direction * (start + np.arange(ROWS) // 100), label=IS_FAULTY)
    assert "'WO' moves only one way" in said("train first.csv --covariance full -o m.model")
    assert "400 of 400 items are unlike" in said("score m.model later.csv -o scores.csv")
    assert "unlike" not in said("score m.model first.csv -o scores.csv")
    for choice in "--ignore WO", "--features WO,weight":
        assert "one way" not in said(f"train first.csv --covariance full -o m.model {choice}")


@pytest.mark.parametrize("line", ["init line --from wide.csv", "train wide.csv -o m.model", "evaluate wide.csv"])
def test_labels_under_another_name_are_asked_for(said, line):
    write("wide.csv", **{f"sensor_{at}": 0.5 for at in range(10)}, Result=IS_FAULTY)
    with pytest.raises(InputError, match=r"no column 'label'.* --label .*'Result'"):
        said(line)


@pytest.mark.parametrize(
    ("column", "values", "is_suspect"),
    [
        ("label", ("a", "b"), True),
        ("Result", ("PASS", "LEAK"), True),
        ("Result", ("PASS", "Pass"), False),
        ("Shift", ("day", "night"), False),
    ],
)
def test_faulty_rows_among_the_good_are_noticed_under_any_title(said, column, values, is_suspect):
    write("day.csv", **{column: np.array(values)[IS_FAULTY.astype(int)]})
    warning = f"takes every row for good, though {column!r}"
    assert (warning in said("train day.csv --all-good --covariance full -o m.model")) == is_suspect


def test_good_items_may_be_grouped_by_their_files(said):
    write("monday.csv")
    write("tuesday.csv")
    assert "Wrote model" in said("train monday.csv tuesday.csv --all-good --group file --covariance full -o m.model")
