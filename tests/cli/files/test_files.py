"""Every command reads a logger's file as it reads the clean copy."""

import json
from datetime import UTC, date, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pytest

import beltwise
from beltwise import BeltwiseWarning, InputError
from beltwise.cli.costs import tuning
from beltwise.console import server
from beltwise.stream.tables import delimited

ROWS = 600
RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.integers(0, 2, ROWS)
X = (RANDOM.normal(size=(ROWS, 2)) + np.outer(TRUTH, [2, 1])).round(3)
DAYS = [date(2024, 1, 1) + timedelta(days=row // 60) for row in range(ROWS)]
LABELS = np.array(["good", "bad"])[TRUTH]
SETTINGS = {"header": 2, "footer": 1, "missing": "-999,Bad Input", "encoding": "cp1250", "time-format": "day-first"}
STATED = [part for name, value in SETTINGS.items() for part in (f"--{name}", str(value))]


@pytest.fixture
def command(command):
    return lambda line, *more: command(*line.split(), *more)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 5000)
    clean, logged = ["time,Tęmp,score,label"], ["Pump;house;late;shift", "time;Tęmp;score;label", ";°C;%;"]
    for row, (day, (a, b), label) in enumerate(zip(DAYS, X, LABELS, strict=True)):
        gap = {7: "-999", 400: "Bad Input"}.get(row)
        clean.append(f"{day} 10:{row % 60:02}:00,{'' if gap else a},{b},{label}")
        logged.append(f"{day:%d/%m/%Y} 10:{row % 60:02};{gap or a};{b};{label}".replace(".", ","))
    (tmp_path / "clean.csv").write_text("\n".join(clean), encoding="utf-8")
    (tmp_path / "logged.csv").write_text("\r\n".join([*logged, "600;1;2;rows"]), encoding="cp1250")
    (tmp_path / "line.toml").write_text(
        '[data]\nheader = 2\nfooter = 1\nmissing = [-999, "Bad Input"]\nencoding = "cp1250"\ntime_format = "day-first"'
    )


@pytest.fixture
def trained(command):
    command("train clean.csv -o line.model --covariance full")
    return beltwise.load("line.model")


@pytest.mark.parametrize(
    "line",
    [
        "train {} -o new.model --time time --covariance full",
        "score line.model {} --time time",
        "evaluate line.model {} --json",
        "explain line.model {}",
        "metrics {} --target bad --json",
        "scenario {}",
    ],
)
def test_the_options_and_the_config_give_the_clean_result(command, trained, line):
    expected = command(line.format("clean.csv"))
    assert expected
    assert command(line.format("logged.csv"), *STATED) == expected
    if not line.startswith(("metrics", "scenario")):
        assert command(line.format("logged.csv"), "--config", "line.toml") == expected


def test_out_of_core_the_model_differs_only_by_the_order_of_its_sums(command):
    line = "train {0}.csv -o {0}.model --time time --covariance full --sample 200"
    command(line.format("clean"))
    command(line.format("logged"), *STATED)
    clean, logged = (beltwise.load(f"{name}.model").anomaly_score(X) for name in ("clean", "logged"))
    np.testing.assert_allclose(logged, clean, rtol=1e-9)


def test_send_gives_the_clean_decisions(command, trained, serve, ipc):
    serve(trained)
    command("send clean.csv --time time --source clean --to", ipc())
    command("send logged.csv --time time --source logged --to", ipc(), *STATED)
    decisions = map(json.loads, command("watch --count 1200 --timeout 30", ipc()).splitlines())
    seen = [(each["time"], each["class"], each["posterior"]) for each in decisions]
    assert seen[:ROWS] == seen[ROWS:]


def test_tune_reads_by_the_config(command, trained, monkeypatch):
    sessions = []
    on_a_table = tuning._on_a_table
    monkeypatch.setattr(tuning, "_on_a_table", lambda *given: sessions.append(on_a_table(*given)) or sessions[-1])
    monkeypatch.setattr(server, "serve", lambda *_: None)
    command("tune line.model clean.csv")
    command("tune line.model logged.csv --config line.toml")
    clean, logged = (session.scored.rows for session in sessions)
    np.testing.assert_array_equal(logged.scores, clean.scores)


def test_init_writes_the_options_into_the_config(command):
    command("init made --from logged.csv --good good", *STATED)
    assert 'missing = ["-999", "Bad Input"]' in Path("made/beltwise.toml").read_text(encoding="utf-8")


def test_ranges_take_the_dates_of_the_data(command, tmp_path):
    for name, form in (("iso", "%Y-%m-%d"), ("day", "%d/%m/%Y")):
        rows = [f"{day:{form}},{day + timedelta(1):{form}},{at % 2}\n" for at, day in enumerate(DAYS[::60])]
        (tmp_path / f"{name}.csv").write_text("since,until,label\n" + "".join(rows))
    line = "train {} -o new.model --time time --covariance diagonal --features score --ranges {}"
    assert command(line.format("logged.csv", "day.csv"), *STATED) == command(line.format("clean.csv", "iso.csv"))
    with pytest.raises(InputError, match=r"day\.csv, line 2, column 'since'.*data\.time_format"):
        command(line.format("clean.csv", "day.csv"))


def test_day_first_dates_are_validated_in_their_true_order(command, tmp_path):
    for name, form in (("iso", "%Y-%m-%d"), ("day", "%d/%m/%Y")):
        rows = [f"{DAYS[0] + timedelta(at):{form}},{X[at, 0] * (300 - at)},{TRUTH[at]}\n" for at in range(ROWS)]
        (tmp_path / f"{name}.csv").write_text("time,v,label\n" + "".join(rows))
    line = "train {}.csv -o new.model --time time --covariance full"
    assert command(line.format("day")) == command(line.format("iso"))


@pytest.mark.parametrize("more", ["", "--sample 200", "--sample 300 --config cap.toml"])
def test_times_keep_their_order_when_summer_time_ends(command, tmp_path, more):
    (tmp_path / "cap.toml").write_text('[policy]\ntarget = "bad"\nmax_miss = 0.3')
    change = datetime(2024, 10, 27, 1, tzinfo=UTC)
    times = [change + timedelta(seconds=10 * (row - ROWS // 2)) for row in range(ROWS)]
    local = [time.astimezone(timezone(timedelta(hours=1 + (time < change)))).isoformat() for time in times]
    for name, column in (("utc", [time.isoformat() for time in times]), ("local", local)):
        table(tmp_path / f"{name}.csv", time=column, v=X[:, 0] + np.arange(ROWS) / 200, label=LABELS)
    line = "train {}.csv -o new.model --time time --covariance full " + more
    assert command(line.format("local")) == command(line.format("utc"))


def table(path, **columns):
    rows = zip(*columns.values(), strict=True)
    path.write_text("\n".join([",".join(columns), *(",".join(map(str, row)) for row in rows)]))


@pytest.mark.parametrize(
    ("values", "is_named"),
    [
        (TRUTH * RANDOM.integers(1, 4, ROWS), True),
        (TRUTH * X[:, 1] ** 2, True),
        (np.where(TRUTH, X[:, 1], np.nan), True),
        (X[:, 1] + 20 * TRUTH, False),
        (RANDOM.integers(0, 3, ROWS) + TRUTH, False),
    ],
    ids=["a code", "a repair's cost", "measured on rejects only", "a good feature", "a count"],
)
def test_a_column_that_gives_the_label_away_is_no_feature(command, tmp_path, caplog, values, is_named):
    table(tmp_path / "leak.csv", temp=X[:, 0], fault=values, label=LABELS)
    command("train leak.csv -o new.model --covariance diagonal")
    assert beltwise.load(tmp_path / "new.model").features == (("temp",) if is_named else ("temp", "fault"))
    assert ("Passed over 'fault'" in caplog.text) == is_named


def test_such_a_column_is_taken_if_it_is_named_or_alone(command, tmp_path):
    table(tmp_path / "leak.csv", temp=X[:, 0], fault=TRUTH * 7, label=LABELS)
    for option in ("--features temp,fault", "--ignore temp"):
        assert "read off 'fault'" in command(f"train leak.csv -o new.model --covariance diagonal {option}")


def test_cross_validation_leaves_such_a_column_out_too(command, tmp_path):
    table(tmp_path / "leak.csv", temp=X[:, 0], fault=TRUTH * 7, label=LABELS)
    assert command("evaluate leak.csv --folds 2 --json") == command("evaluate leak.csv --folds 2 --json --ignore fault")


def test_such_a_column_is_found_in_files_of_one_class_each(tmp_path):
    paths = [tmp_path / "good.csv", tmp_path / "dent.csv"]
    for code, path in enumerate(paths):
        table(path, temp=X[:, 0] + code, fault=[code] * ROWS, label=[path.stem] * ROWS)
    assert beltwise.fit_files(paths, {"training": {"covariance": "diagonal"}}, sample=50).features == ("temp",)


def test_a_slip_in_a_label_trains_the_clean_model(command, tmp_path):
    table(tmp_path / "slip.csv", temp=X[:, 0], label=[LABELS[0].upper() + ".", *LABELS[1:]])
    table(tmp_path / "sound.csv", temp=X[:, 0], label=LABELS)
    with pytest.warns(BeltwiseWarning, match="is read as"):
        report = command("train slip.csv -o new.model --covariance full")
    assert report == command("train sound.csv -o new.model --covariance full")


def test_two_files_that_spell_a_class_differently_are_named(command, tmp_path):
    table(tmp_path / "a.csv", temp=X[:, 0], label=LABELS)
    table(tmp_path / "b.csv", temp=X[:, 0], label=np.char.title(LABELS))
    assert "'Good', 'good' differ only in case" in command("train a.csv b.csv -o new.model --covariance full")
