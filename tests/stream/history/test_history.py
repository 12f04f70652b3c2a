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
        lambda rows: rows.with_columns(time=(pl.col("time").dt.epoch("s") / 86_400 + 25_569).round(10)),
        lambda rows: rows.with_columns(time=(pl.col("time").dt.epoch("s") / 86_400 + 25_569).round(6)),
        lambda rows: rows.with_columns(time=pl.col("time").dt.epoch("s") % 86_400 + 40_000),
        lambda rows: rows.with_columns(pl.col("time").dt.strftime("%FT%T.000Z")),
        lambda rows: rows.with_columns(pl.col("time").dt.strftime("%FT%T+02:00")),
        lambda rows: rows.with_columns(time=(pl.col("time").dt.epoch("s") + 11_644_473_600) * 10**7),
        lambda rows: rows.with_columns(time=(pl.col("time").dt.epoch("s") + 62_135_596_800) * 10**7),
        lambda rows: rows.with_columns(pl.col("time").dt.strftime("%Y%m%d%H%M%S")),
        lambda rows: rows.select(
            "time", "value", Name="tag", Good=True, Questionable=False, Substituted=False, Note=None
        ),
        lambda rows: rows.select("time", ValueID=pl.col("tag"), RealValue="value", Quality=128, Flags=8_392_704),
        lambda rows: rows.with_columns(vValue=pl.col("value").round(0)),
        lambda rows: rows.with_columns(
            value=pl.when(tag="TT1").then("value"), intvalue=pl.when(tag="FT1").then("value")
        ),
        lambda rows: pl.concat([rows, rows[:1].with_columns(time=datetime(2099, 1, 1))]),
        lambda rows: pl.concat([rows, rows[:1].with_columns(time=datetime(1970, 1, 1))]),
    ],
)
@pytest.mark.parametrize("separator", ",;")
def test_exports_give_the_frames_of_a_pivot(frames, export, separator):
    table, tags = frames(export(PLAIN), separator)
    np.testing.assert_array_equal(numbers(table, "TT1", "FT1"), numbers(WIDE, "TT1", "FT1"))
    assert (tags.period, tags.stale_by_tag) == (10, {"FT1": 50, "TT1": 50})


@pytest.mark.parametrize(
    "pattern", ["%d.%m.%Y %T", "%m/%d/%Y %I:%M:%S %p", "%d-%b-%y %T", "%-d/%-m/%Y %T%.3f", "%F %T%.f"]
)
def test_dates_are_read_alike_all_down_a_file(frames, pattern):
    """Its first rows are of a day on which day and month are the same."""
    seconds = -10 * 86_400 + np.append(np.arange(0, 78_000, 15), 12 * 86_400 + np.arange(0, 90_000, 600))
    rows = readings(a=noise(seconds)).with_columns(pl.col("time").dt.strftime(pattern))
    table, _ = frames(rows, tags={"period": 600})
    assert (table["time"][0], table["time"][-1]) == ("2024-03-03 00:00:00", "2024-03-16 00:50:00")
    np.testing.assert_array_equal(numbers(table, "a")[-150:, 0], rows["value"][-150:])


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


def test_frames_that_outgrow_memory_are_the_same(frames, monkeypatch):
    whole, _ = frames(PLAIN)
    monkeypatch.setattr("beltwise.stream.history.frames._READINGS_AT_ONCE", 7)
    monkeypatch.setattr("beltwise.stream.tables.writing._BYTES_IN_MEMORY", 1000)
    assert frames(PLAIN)[0].equals(whole)


def test_a_switch_has_two_words(frames):
    words = [("pump", "Running", 0), ("pump", "Stopped", 300), ("mode", "Off", 0), ("mode", "Auto", 200)]
    rows = PLAIN.with_columns(pl.col("value").cast(pl.String))
    more = [(START + timedelta(seconds=second), tag, word) for tag, word, second in words]
    table, _ = frames(pl.concat([rows, pl.DataFrame(more, rows.schema, orient="row")]))
    assert table["pump"].to_list() == ["1"] * 30 + ["0"] * 30
    assert "mode" not in table.columns


def test_a_state_is_a_feature_and_a_totaliser_is_none(tmp_path):
    total = range(0, 600, 5), np.cumsum(noise(range(120))[1])
    pl.concat([PLAIN, readings(RUN=([0], [1]), total=total)]).write_csv(tmp_path / "history.csv")
    chosen = []
    beltwise.fit_files(tmp_path / "history.csv", all_good=True, on_features=chosen.extend)
    assert chosen == ["FT1", "RUN", "TT1"]


def test_a_tag_that_gives_the_label_away_is_no_feature(tmp_path):
    leak = readings(label=([0, 300], [0, 1]), code=([0, 300], [0, 17]))
    pl.concat([PLAIN, leak]).write_csv(path := tmp_path / "history.csv")
    assert beltwise.fit_files(path, {"training": {"covariance": "diagonal"}}).features == ("FT1", "TT1")


def test_each_group_is_a_source_and_a_label_may_be_a_tag(frames):
    first = pl.concat([PLAIN, readings(label=([0, 200], [0, 1]))]).with_columns(pump=pl.lit("P1"))
    second = first.with_columns(pl.col("value") + 1, pump=pl.lit("P2"))
    table, _ = frames(pl.concat([first, second]).sort("time"), data={"group": "pump"})
    assert table["pump"].to_list() == ["P1"] * 60 + ["P2"] * 60
    assert table["label"].to_list() == ["0"] * 20 + ["1"] * 40 + ["1"] * 20 + ["2"] * 40
    np.testing.assert_array_equal(numbers(table, "TT1")[60:], numbers(WIDE, "TT1") + 1)


@pytest.fixture
def central_europe(monkeypatch):
    if not hasattr(time, "tzset"):
        pytest.skip("the zone cannot be set")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def test_local_times_are_read_as_the_line_reads_them(frames, central_europe):
    """The clocks go forward at two."""
    texts = [f"2024-03-31 {hour:02}:{minute}:00" for hour in (0, 1, 3, 4) for minute in ("00", "20", "40")]
    table, _ = frames(pl.DataFrame({"time": texts, "tag": "a", "value": np.arange(12) % 5}))
    assert table["time"].to_list() == texts


@pytest.mark.parametrize("order", [lambda r: r, pl.DataFrame.reverse, lambda r: r.sort("time", maintain_order=True)])
def test_the_hour_that_comes_twice_is_kept(frames, central_europe, order):
    texts = [f"2024-10-27 {hour:02}:{minute}:00" for hour in (0, 1, 2, 2, 3, 4) for minute in ("00", "20", "40")]
    values = noise(texts)[1]
    table, _ = frames(order(pl.DataFrame({"time": texts, "tag": "a", "value": values})))
    assert table["time"].to_list() == texts
    np.testing.assert_array_equal(numbers(table, "a")[:, 0], values)


CODES = [(192, 0), (1, 0), (0, 1), (0, 0x80000000), (100, 0), (True, False), ("0xC0", "0x18"), ("0x0", "0x80310000")]


@pytest.mark.parametrize(
    ("title", "good", "bad"),
    [*(("quality", *each) for each in CODES), ("status", 0, -246), ("Status", "OK", "Error"), ("IsGood", True, False)],
)
def test_each_historian_has_its_own_codes_of_quality(frames, title, good, bad):
    table, _ = frames(PLAIN.with_columns(pl.Series(title, [bad if row == 3 else good for row in range(120)])))
    assert table["TT1"].is_null().arg_true().to_list() == [3]
    assert not table["FT1"].has_nulls()


def test_a_column_that_may_be_a_quality_is_named(frames, caplog):
    rows = PLAIN.with_columns(Status=pl.Series(["E" if row == 3 else "U" if row == 4 else None for row in range(120)]))
    assert not frames(rows)[0]["TT1"].has_nulls()
    assert "data.quality" in caplog.text
    assert frames(rows, data={"quality": "Status"})[0]["TT1"].is_null().arg_true().to_list() == [3, 4]


def test_values_among_words_keep_their_units_and_thousands(frames):
    values = [f"1.{row:03},5 m3/h" for row in range(60)] + ["I/O Timeout"] + ["7,5 °C"] * 59
    table, _ = frames(
        PLAIN.with_columns(value=pl.Series(values)), ";", data={"features": ["TT1", "FT1"], "decimal": ","}
    )
    np.testing.assert_array_equal(numbers(table, "TT1", "FT1").T, [np.arange(60) + 1000.5, [np.nan] + [7.5] * 59])


def test_a_weekend_is_no_habit_and_a_few_changes_are_no_rate(frames):
    days = np.concatenate([np.arange(0, 86_400, 60), np.arange(259_200, 345_600, 60)])
    deadband = days[np.random.default_rng(0).random(len(days)) < 0.2]
    setpoint = np.cumsum([0, 3000, 9000, 5000, 2000, 11_000, 6500]), [50, 51, 52, 53, 54, 55, 56]
    _, tags = frames(readings(flow=noise(days), level=noise(deadband, 1), setpoint=setpoint))
    assert tags.stale_by_tag["level"] < 15_000
    assert tags.stale_by_tag["setpoint"] == 0


def test_a_tag_that_frames_mostly_miss_is_named(frames, caplog):
    frames(pl.concat([PLAIN, readings(fast=noise(range(600)))]))
    assert "miss most readings of 'fast'" in caplog.text


@pytest.mark.parametrize(
    ("rows", "config", "setting"),
    [
        (pl.concat([PLAIN.with_columns(asset=pl.lit(name)) for name in "AB"]), {}, "--group"),
        (PLAIN.drop("time"), {}, "data.time"),
        (PLAIN.with_columns(tag=pl.when(time=START).then("tag")), {}, "each row its tag"),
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


@pytest.mark.parametrize("is_titled", [False, True])
def test_a_file_for_each_tag(tmp_path, is_titled):
    for (tag,), rows in PLAIN.group_by("tag"):
        own = rows.select("time", pl.col("value").alias(tag if is_titled else "Value"), Unit=pl.lit("C"), Quality=192)
        own.write_csv(tmp_path / f"{'export ' * is_titled}{tag}.csv")
    with open_frames([str(tmp_path)], Config()) as found:
        np.testing.assert_array_equal(found.table.read(["TT1", "FT1"]).numbers, numbers(WIDE, "TT1", "FT1"))


@pytest.mark.parametrize("times", [[pl.col("time"), pl.col("time").dt.offset_by("1d")], [pl.int_range(60)] * 2])
def test_recordings_of_one_sensor_are_no_tags(tmp_path, times):
    for at, own in enumerate(times):
        WIDE.select(time=own, value="TT1").write_csv(tmp_path / f"{at}.csv")
    with open_frames([str(tmp_path)], Config()) as found:
        assert (found.table.columns, found.tags) == (("time", "value"), None)


def test_a_model_of_frames_holds_the_channels_that_rested(tmp_path):
    wide = pl.DataFrame({"flow": noise(range(600))[1], "setpoint": np.repeat([50.0, 55, 52.5], 200)})
    wide.write_csv(tmp_path / "wide.csv")
    for model in beltwise.fit(wide), beltwise.fit_files(tmp_path / "wide.csv", all_good=True):
        pipeline = beltwise.Pipeline(model, tags={"period": 1})
        pipeline.push_readings(["flow", "setpoint"], [50, 55], 0)
        pipeline.push_readings("other", 1, 1)
        pipeline.push_readings("flow", noise(range(300))[1], np.arange(1, 301))
        assert pipeline.counts["frames"] > 290
        assert not pipeline.counts["tags_stale"]
        assert pipeline.status()["tags"]["stale_by_tag"] == {"setpoint": 0}


def test_a_model_remembers_how_its_frames_were_made(tmp_path):
    PLAIN.write_parquet(tmp_path / "history.parquet")
    beltwise.fit_files(tmp_path / "history.parquet", all_good=True).save(tmp_path / "line.model")
    model = beltwise.load(tmp_path / "line.model")
    assert model.features == ("FT1", "TT1")
    status = beltwise.Pipeline(model, tags={"stale_by_tag": {"FT1": 0}}).status()
    assert status["tags"] == {"period": 10, "stale_by_tag": {"FT1": 0, "TT1": 50}}
    with pytest.raises(beltwise.InputError, match="trained with 10"):
        beltwise.Pipeline(model, tags={"period": 1})
