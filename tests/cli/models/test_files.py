"""Files as people save them, through `train` and `score`."""

import gzip
import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import beltwise

RNG = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {
        "weight": [None, *(RNG.normal(size=59) + 150 + 4 * (np.arange(59) % 2)).round(2).tolist()],
        "red": RNG.random(60).round(4),
        "label": ["apple", "grenade"] * 30,
    }
)
CLEAN = TABLE.write_csv()


def written(write):
    write(content := io.BytesIO())
    return content.getvalue()


FORMS = {
    "decimal commas": lambda: CLEAN.replace(",", ";").replace(".", ",").encode(),
    "tabs": lambda: CLEAN.replace(",", "\t").encode(),
    "a mark and CRLF": lambda: CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "a title and blank rows": lambda: ("Line 3, Monday\n\n" + CLEAN.replace("\n", "\n\n", 5)).encode(),
    "an untidy header": lambda: CLEAN.replace("weight,red,label", " Weight , RED,Label ").encode(),
    "NA": lambda: TABLE.write_csv(null_value="NA").encode(),
    "a question mark": lambda: TABLE.write_csv(null_value="?").encode(),
    "row numbers": lambda: TABLE.with_row_index("id").write_csv().encode(),
    "another order": lambda: TABLE.select("label", "red", "weight").write_csv().encode(),
    "xlsx": lambda: written(TABLE.write_excel),
    "Parquet": lambda: written(TABLE.write_parquet),
    "gzip": lambda: gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_trains_and_scores_as_the_clean_file(command, form):
    Path("clean").write_text(CLEAN)
    Path("saved").write_bytes(FORMS[form]())
    Path("textbook.toml").write_text('[training]\ncovariance = "full"')
    for name in ("clean", "saved"):
        command("train", name, "-o", f"{name}.model", "--config", "textbook.toml")
    expected = command("score", "clean.model", "clean")
    assert command("score", "clean.model", "saved") == expected
    ours, theirs = (pl.read_csv(text.encode()) for text in (command("score", "saved.model", "clean"), expected))
    assert ours["class"].equals(theirs["class"])
    np.testing.assert_allclose(ours.select(pl.col(pl.Float64)), theirs.select(pl.col(pl.Float64)), atol=1e-9)


def test_standard_input_and_a_bad_cell(cli, command):
    Path("clean.csv").write_text(CLEAN)
    command("train", "clean.csv", "-o", "model")
    assert cli("score", "model", "-", input=CLEAN).stdout == command("score", "model", "clean.csv")
    (line,) = cli("train", "-", "-o", "model", input=CLEAN + "15o.2,0.5,apple\n", expect=2).stderr.splitlines()
    assert all(part in line for part in ("62", "weight", "15o.2"))


@pytest.mark.parametrize(
    ("name", "options", "features"),
    [
        ("occupancy_datatest.txt", ["--label", "Occupancy"], 5),
        ("skab_valve1_0.csv", ["--label", "anomaly", "--ignore", "changepoint"], 8),
    ],
)
def test_files_as_published(real_data, command, name, options, features):
    path = real_data / "as_published" / name
    command("train", path, "-o", "model", *options)
    assert len(beltwise.load("model").features) == features
    assert len(command("score", "model", path).splitlines()) == len(path.read_text().splitlines())
