import numpy as np
import polars as pl
import pytest

from beltwise.stream.tables import delimited, open_table

ROWS = 300
RANDOM = np.random.default_rng(0)
FRACTIONS = RANDOM.normal(10, 1, ROWS)
WHOLE = RANDOM.integers(0, 5000, ROWS)
RISING = np.cumsum(RANDOM.integers(1, 50, ROWS))
ROW_NUMBER, ID, TIME = "it is a row number", "it looks like an id", "it is a time"

CASES = [
    *[(name, WHOLE, None) for name in ("width", "cycle_time", "Edges_Index", "humid", "mach_number", "frame_width")],
    *[(name, WHOLE, ID) for name in ("ID", "partId", "serial_no", "Sample Number", "item")],
    *[(name, WHOLE, ROW_NUMBER) for name in ("", "#", "Unnamed: 0", "index", "row_number")],
    *[(name, FRACTIONS, TIME) for name in ("Time (s)", "timestamp", "start_date")],
    *[(name, WHOLE, ID) for name in ("Sample_code_number", "ImageNumber")],
    *[(name, WHOLE, ID) for name in ("Work Order", "WORKORDER", "ProductionOrderNo")],
    ("harmonic order", WHOLE, None),
    *[(name, WHOLE % 60, TIME) for name in ("DOY", "Minute")],
    *[(name, WHOLE % 60, None) for name in ("ms", "US", "sec", "week")],
    ("ms", np.sort(WHOLE % 60), TIME),
    *[(name, RISING % RISING[200] / 7, TIME) for name in ("millis", "Elapsed", "uptime_s")],
    *[(name, FRACTIONS, None) for name in ("Elapsed", "ms", "dwell seconds")],
    ("table", np.zeros(ROWS, int), ID),
    ("table", WHOLE, None),
    ("%", WHOLE, None),
    ("huge", RANDOM.choice([-1.7e308, 1.7e308, 0.5, np.inf], ROWS), None),
    ("bore_id", FRACTIONS, None),
    ("start_time", np.sort(FRACTIONS), TIME),
    ("sorted", np.sort(FRACTIONS), None),
    ("sorted_with_ties", np.sort(WHOLE), None),
    ("constant", np.ones(ROWS), None),
    ("switch", np.arange(ROWS) % 2, None),
    ("one_bad_cell", ["oops", *map(str, FRACTIONS[1:])], None),
    ("grouped", [f"1,{value:04}.5" for value in WHOLE], None),
    ("sparse", [None] * (ROWS - 1) + [1.5], None),
    ("counting", np.arange(ROWS), ROW_NUMBER),
    ("restarting", np.arange(ROWS) % 20, ROW_NUMBER),
    ("shuffled", RANDOM.permutation(ROWS), ID),
    ("in_runs", np.arange(ROWS) // 7, ID),
    ("with_gaps", RISING, ID),
    ("ticking", np.arange(ROWS) / 64, TIME),
    ("unix", 1.7e9 + RISING / 7, TIME),
    ("when", ["01.02.2024"] * ROWS, TIME),
    ("colour", ["7"] + ["red"] * (ROWS - 1), "it holds text"),
    ("unused", ["NA"] * ROWS, "it is empty"),
]


def survey(path):
    with open_table(path) as table:
        return table.survey()


@pytest.mark.parametrize(("name", "values", "reason"), CASES, ids=[case[0] for case in CASES])
def test_bookkeeping_is_told_from_measurements(tmp_path, monkeypatch, name, values, reason):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 2000)
    frame = pl.DataFrame({name: values, "x": FRACTIONS})
    frame.write_csv(tmp_path / "data.csv")
    frame.write_parquet(tmp_path / "data.parquet")
    for path in tmp_path.iterdir():
        assert list(survey(path).values()) == [reason, None]


def test_no_real_feature_is_thrown_out(real_data):
    for path in real_data.glob("*.csv"):
        reasons = survey(path)
        features = list(reasons)[: list(reasons).index("label")]
        assert not any(reasons[name] for name in features), path.name
        assert all(reasons[name] for name in reasons.keys() & {"time", "item", "batch", "split"}), path.name


@pytest.mark.parametrize(
    ("name", "label", "rows", "temperature", "passed_over"),
    [
        ("occupancy_datatest.txt", "Occupancy", 2665, 23.7, {"column 1": ROW_NUMBER, "date": TIME}),
        ("skab_valve1_0.csv", "anomaly", 1147, 79.3366, {"datetime": TIME}),
    ],
)
def test_files_as_published(real_data, name, label, rows, temperature, passed_over):
    with open_table(real_data / "as_published" / name) as table:
        assert {column: reason for column, reason in table.survey().items() if reason} == passed_over
        chunk = table.read(["Temperature"], [label])
    assert (len(chunk.numbers), chunk.numbers[0, 0]) == (rows, temperature)
    assert set(chunk.texts[label]) == {"0", "1"}
