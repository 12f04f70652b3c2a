"""Long-format tables as historians export them."""

import logging
import time
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import beltwise
from beltwise.configs.schema import Config
from beltwise.stream.history.frames import open_frames

START = datetime(2024, 3, 13)


def readings(**tags):
    """Each tag is (seconds, values)."""
    rows = [
        (START + timedelta(seconds=float(second)), name, float(value))
        for name, (seconds, values) in tags.items()
        for second, value in zip(seconds, values, strict=True)
    ]
    return pl.DataFrame(rows, ["time", "tag", "value"], orient="row")


def noise(seconds, seed=0):
    return seconds, np.random.default_rng(seed).normal(50, 3, len(seconds)).round(2)


PLAIN = readings(TT1=noise(range(0, 600, 10)), FT1=noise(range(0, 600, 10), 1))
WIDE = PLAIN.pivot("tag", index="time")


@pytest.fixture
def frames(tmp_path):
    def read(table, separator=",", **config):
        table.write_csv(path := tmp_path / "history.csv", separator=separator, decimal_comma=separator == ";")
        with open_frames([str(path)], Config(**config)) as found:
            texts = found.table.read((), found.table.columns).texts
        columns = {name: pl.Series(column.tolist(), dtype=pl.String) for name, column in texts.items()}
        return pl.DataFrame(columns), found.tags

    return read


def numbers(table, *names):
    return table.select(pl.col(names).cast(pl.Float64)).to_numpy()


@pytest.mark.parametrize(
    "export",
    [
        lambda rows: rows,
        lambda rows: rows.sample(fraction=1, shuffle=True, seed=0),
        lambda rows: pl.concat([rows, rows[10:30]]),
        lambda rows: rows.select(TagName="tag", DateTime="time", Value="value", Quality=192, Unit=pl.lit("C")),
        lambda rows: rows.select(_time=pl.col("time").dt.replace_time_zone("UTC"), _value="value", _field="tag"),
        lambda rows: rows.select(t_stamp=pl.col("time").dt.epoch("ms"), tagpath="tag", floatvalue="value"),
        lambda rows: rows.select(Zeit=pl.col("time").dt.strftime("%d.%m.%Y %T"), Messstelle="tag", Wert="value"),
        lambda rows: rows.select("tag", "value", Date=pl.col("time").dt.date(), Time=pl.col("time").dt.strftime("%T")),
        lambda rows: pl.concat([rows, rows[:1].with_columns(time=datetime(2099, 1, 1))]),
        lambda rows: pl.concat([rows, rows[:1].with_columns(time=datetime(1970, 1, 1))]),
    ],
)
@pytest.mark.parametrize("separator", ",;")
def test_exports_give_the_frames_of_a_pivot(frames, export, separator):
    table, tags = frames(export(PLAIN), separator)
    np.testing.assert_array_equal(numbers(table, "TT1", "FT1"), numbers(WIDE, "TT1", "FT1"))
    assert (tags.period, tags.stale_by_tag) == (10, {"FT1": 50, "TT1": 50})


def test_defaults_follow_how_each_tag_reports(frames):
    rng, day = np.random.default_rng(0), np.arange(0, 86_400, 10)
    running = day[day % 21_600 < 14_400]
    on_change = np.cumsum(rng.geometric(0.2, 1500)) * 10
    table, tags = frames(
        readings(
            jittered=noise(day + rng.uniform(0, 0.5, len(day))),
            failing=noise(day[(day < 30_000) | (day > 40_000)]),
            slow=noise(day[::30]),
            deadband=noise(on_change),
            flow=(running, np.where(running % 21_600 == 14_390, 0, noise(running)[1])),
            pump=(day[::180], np.arange(48) % 2),
            setpoint=([-3e7, 5000], [60, 65]),
        )
    )
    assert tags.period == 10
    expected = {"jittered": 50, "failing": 50, "slow": 1500, "flow": 36_000, "pump": 0, "setpoint": 0}
    assert tags.stale_by_tag == pytest.approx(expected | {"deadband": 5 * np.diff(on_change).max()}, rel=0.01)
    missing = table[10:7000].null_count().row(0, named=True)
    assert {name: count for name, count in missing.items() if count} == {"failing": 996}
    assert (table["setpoint"][0], table["setpoint"][-1], len(table)) == ("60", "65", pytest.approx(8640, abs=1))


def test_a_logger_that_skips_and_stops_still_has_a_fixed_rate(frames):
    seconds = np.cumsum(np.where(np.arange(2000) == 1000, 5000, 1 + (np.arange(2000) % 10 == 0)))
    table, tags = frames(readings(a=noise(seconds), b=noise(seconds, 1)))
    assert tags.stale_by_tag == {"a": 5, "b": 5}
    assert table["a"].null_count() == 100


def test_bad_quality_and_text_are_missing_and_said(frames, caplog):
    caplog.set_level(logging.INFO)
    rows = PLAIN.with_columns(pl.col("value").cast(pl.String), status=pl.lit("Good"))
    rows[3, "value"], rows[5, "status"] = "I/O Timeout", "Bad"
    words = [("pump", "ON", 0), ("pump", "OFF", 300), ("mode", "auto", 0), ("mode", "manual", 200)]
    more = [(START + timedelta(seconds=second), tag, word, "Good") for tag, word, second in words]
    rows = pl.concat([rows, pl.DataFrame(more, rows.schema, orient="row")])
    table, _ = frames(rows)
    assert table["TT1"].is_null().arg_true().to_list() == [3, 5]
    assert table["pump"].to_list() == ["1"] * 30 + ["0"] * 30
    assert all(said in caplog.text for said in ("'I/O Timeout' of 'TT1'", "1 readings have a bad", "the tag 'mode'"))
    table, _ = frames(rows, training={"discrete": ["mode"]})
    assert table["mode"].to_list() == ["auto"] * 20 + ["manual"] * 40


def test_a_state_is_a_feature_and_a_totaliser_is_none(tmp_path):
    total = range(0, 600, 5), np.cumsum(noise(range(120))[1])
    pl.concat([PLAIN, readings(RUN=([0], [1]), total=total)]).write_csv(tmp_path / "history.csv")
    chosen = []
    beltwise.fit_files(tmp_path / "history.csv", all_good=True, on_features=chosen.extend)
    assert chosen == ["FT1", "RUN", "TT1"]


def test_each_group_is_a_source_and_a_label_may_be_a_tag(frames):
    first = pl.concat([PLAIN, readings(label=([0, 200], [0, 1]))]).with_columns(pump=pl.lit("P1"))
    second = first.with_columns(pl.col("value") + 1, pump=pl.lit("P2"))
    table, _ = frames(pl.concat([first, second]).sort("time"), data={"group": "pump"})
    assert table["pump"].to_list() == ["P1"] * 60 + ["P2"] * 60
    assert table["label"].to_list() == ["0"] * 20 + ["1"] * 40 + ["1"] * 20 + ["2"] * 40
    np.testing.assert_array_equal(numbers(table, "TT1")[60:], numbers(WIDE, "TT1") + 1)


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the zone cannot be set")
def test_local_times_are_read_as_the_line_reads_them(frames, monkeypatch):
    """The clocks go forward at two."""
    texts = [f"2024-03-31 {hour:02}:{minute}:00" for hour in (0, 1, 3, 4) for minute in ("00", "20", "40")]
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
            time.tzset()
            table, _ = frames(pl.DataFrame({"time": texts, "tag": "a", "value": np.arange(12) % 5}))
    finally:
        time.tzset()
    assert table["time"].to_list() == texts


@pytest.mark.parametrize(
    ("rows", "config", "setting"),
    [
        (pl.concat([PLAIN.with_columns(asset=pl.lit(name)) for name in "AB"]), {}, "--group"),
        (PLAIN.drop("time"), {}, "data.time"),
        (PLAIN.with_columns(quality=7), {}, "data.ignore"),
        (
            PLAIN.select("time", name="tag", low="value", high=pl.col("value") + 1),
            {"data": {"tag": "name"}},
            "data.value",
        ),
        (PLAIN.with_columns(time=START), {}, "tags.period"),
        (PLAIN, {"tags": {"stale_by_tag": {"TT2": 5}}}, "tags.stale_by_tag"),
    ],
)
def test_what_is_unclear_names_the_setting(frames, rows, config, setting):
    with pytest.raises(beltwise.InputError, match=setting):
        frames(rows, **config)


@pytest.mark.parametrize("data", [{"group": "tag"}, {"ignore": ["tag"]}, {"label": "tag"}, {"features": ["value"]}])
def test_values_are_pooled_where_the_config_says_so(frames, data):
    table, tags = frames(PLAIN, data=data)
    assert (table.columns, tags) == (["time", "tag", "value"], None)


def test_files_without_a_column_of_tags_are_not_pooled_in_silence(tmp_path, caplog):
    for (tag,), rows in PLAIN.group_by("tag"):
        rows.drop("tag").write_csv(tmp_path / f"{tag}.csv")
    with open_frames([str(tmp_path)], Config()):
        assert "give them a column 'tag'" in caplog.text


def test_a_model_remembers_how_its_frames_were_made(tmp_path):
    PLAIN.write_parquet(tmp_path / "history.parquet")
    beltwise.fit_files(tmp_path / "history.parquet", all_good=True).save(tmp_path / "line.model")
    model = beltwise.load(tmp_path / "line.model")
    assert model.features == ("FT1", "TT1")
    status = beltwise.Pipeline(model, tags={"stale_by_tag": {"FT1": 0}}).status()
    assert status["tags"] == {"period": 10, "stale_by_tag": {"FT1": 0, "TT1": 50}}
    with pytest.raises(beltwise.InputError, match="trained with 10"):
        beltwise.Pipeline(model, tags={"period": 1})
