import gzip
import io
import os
import sys

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from beltwise.detectors.errors import BeltwiseWarning, InputError
from beltwise.stream.tables import delimited, formats, open_table

CLEAN = "mass,hue,label\n151.5,0.62,apple\n,0.25,grenade\n98,-0.001,apple\n"
NUMBERS = [[151.5, 0.62], [np.nan, 0.25], [98, -0.001]]
LABELS = ["apple", "grenade", "apple"]
FRAME = pl.read_csv(CLEAN.encode())


def saved(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def workbook(*sheets):
    def write(buffer):
        with xlsxwriter.Workbook(buffer) as book:
            for rows in sheets:
                sheet = book.add_worksheet()
                for at, row in enumerate(rows):
                    sheet.write_row(at, 0, row)

    return saved(write)


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "data [1]"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(params=[1, 1 << 20], ids=["line by line", "whole"])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", request.param)


def read(path, numbers=("mass", "hue"), texts=("label",)):
    with open_table(path) as table:
        return table.read(numbers, texts)


SAME = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'mass,hue,label\n"151,5","0,62",apple\n,"0,25",grenade\n98,"-0,001",apple\n',
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "title": "Line 3, Tuesday\nRows,3\n\n" + CLEAN,
    "padded title": "Line 3,,\n,,\n" + CLEAN,
    "spaces and case": CLEAN.replace("mass,hue", " MASS,Hue").replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",apple", ', "apple"'),
    "NA": CLEAN.replace("\n,", "\nNA,"),
    "question mark": CLEAN.replace("\n,", "\n?,"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("e\n", "e,\n"),
    "other order": FRAME.select("label", "hue", "mass").write_csv(),
    "R": '"mass","hue","label"\n"1",151.5,0.62,"apple"\n"2",NA,0.25,"grenade"\n"5",98,-1e-3,"apple"\n',
    "notes": 'mass,note,hue,label\n151.5,"a,\nb",0.62,apple\n,5" pipe,0.25,grenade\n98,"c,d",-0.001,apple\n',
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "end-of-file mark": CLEAN + "\x1a",
    "joined files": CLEAN.replace("98,", "mass,hue,label\n98,"),
    "units": CLEAN.replace("label\n", "label\n[g],[-],\n"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "aligned": "  mass    hue  label\n 151.5   0.62  apple\n    NA   0.25  grenade \n    98 -0.001  apple\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "Parquet": saved(FRAME.write_parquet),
    "Arrow": saved(FRAME.write_ipc),
    "JSON Lines": FRAME.write_ndjson().replace("null", "NaN"),
    "xlsx": workbook([["Line 3"], [], FRAME.columns, *FRAME.rows()]),
}


@pytest.mark.parametrize("form", SAME)
@pytest.mark.usefixtures("any_block_size")
def test_every_form_gives_the_same_rows(file, form):
    chunk = read(file(SAME[form]))
    assert_array_equal(chunk.numbers, NUMBERS)
    assert chunk.texts["label"].tolist() == LABELS


REFUSED = {
    "empty": ("", "is empty"),
    "blank": ("\n \n", "is empty"),
    "empty sheet": (workbook([]), "is empty"),
    "short row": (CLEAN + "\n1,2\n", "line 6: the row has 2 cell"),
    "long row": (CLEAN + "1,2,a,b\n", "line 5: the row has 4 cell"),
    "short row beside a quoted comma": (CLEAN + '1,2,"a,b"\n1,2\n', "line 6: the row has 2 cell"),
    "long first row": (CLEAN.replace("151.5", "1,2,3,4,5,6"), "line 2: the row has 8 cell"),
    "last name lost": (CLEAN.replace("e\n", "e,1\n"), "line 2: the row has 4 cell"),
    "open quote": (CLEAN + '1,2,"a\n3,4,b\n', "line 5: a quoted cell"),
    "duplicate": (CLEAN.replace("hue", "mass "), "two columns are named 'mass'"),
    "ambiguous": ("Mass,MASS\n1,2\n", "any of the columns 'Mass', 'MASS'"),
    "misspelt": (CLEAN.replace("mass", "mas"), "no column 'mass'; did you mean 'mas'"),
    "bad cell": ("Title\n" + CLEAN + '1,2,"a\nb"\n1,O.5,a\n', "line 8, column 'hue': 'O.5' is not a plain number"),
    "thousands points": ("mass;hue;label\n1,5;2;a\n1.234;2;a\n", "line 3, column 'mass': '1.234'.*data.decimal"),
    "thousands commas": ("mass\thue\tlabel\n1,234\t2\ta\n", "line 2, column 'mass': '1,234'"),
    "a word in the last row": (CLEAN + "ERR,1,apple\n", "line 5, column 'mass': 'ERR'.*data.missing"),
    "a word in the first row": (CLEAN.replace("151.5,0.62", "Bad,Fail"), "line 2, column 'mass': 'Bad'"),
    "a second table": (CLEAN + "mass,label,hue\n1,a,2\n", "line 5, column 'mass': 'mass'.*data.footer"),
    "old workbook": (b"\xd0\xcf\x11\xe0" + bytes(99), "save it as xlsx"),
    "Latin-1 far down": ((CLEAN + "1,2,a\n" * 200_000 + "1,2,caf\xe9\n").encode("latin-1"), "set data.encoding"),
    "cut gzip": (SAME["gzip"][:-9], "is damaged"),
    "cut Parquet": (SAME["Parquet"][:-9], "is damaged"),
    "cut xlsx": (SAME["xlsx"][:-90], "is damaged"),
    "cut JSON": (SAME["JSON Lines"][:-9], "line 3: this is no JSON object"),
    "bad cell in xlsx": (workbook([[], FRAME.columns, [1, 2, "a"], [1, "x", "a"]]), "row 4, column 'hue': 'x'"),
    "list in Parquet": (saved(FRAME.with_columns(hue=[1]).write_parquet), "row 1, column 'hue'"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_faults_are_named_in_one_line(file, fault):
    content, message = REFUSED[fault]
    with pytest.raises(InputError, match=message) as caught:
        read(file(content))
    assert "data [1]" in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.usefixtures("any_block_size")
def test_lines_are_counted_across_blocks(file):
    with pytest.raises(InputError, match="line 8, column 'hue'"):
        read(file(REFUSED["bad cell"][0]))


def test_folders_and_missing_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        read(tmp_path)
    with pytest.raises(InputError, match="No such file"):
        read(tmp_path / "absent.csv")


@pytest.mark.parametrize("form", ["clean", "gzip", "Parquet"])
def test_standard_input_can_be_read_twice(monkeypatch, form):
    content = SAME[form].encode() if form == "clean" else SAME[form]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    with open_table("-") as table:
        assert table.survey() == {"mass": None, "hue": None, "label": "it holds text"}
        assert_array_equal(table.read(["mass", "hue"]).numbers, NUMBERS)


def test_a_pipe_is_read_like_a_file():
    outlet, inlet = os.pipe()
    os.write(inlet, CLEAN.encode())
    os.close(inlet)
    with os.fdopen(outlet):
        assert_array_equal(read(f"/dev/fd/{outlet}").numbers, NUMBERS)


def test_chunks_are_bounded_contiguous_and_keyed_as_asked(file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 20)
    with open_table(file(CLEAN)) as table:
        chunks = list(table.chunks(["hue", "mass", "hue"], ["MASS"]))
    assert [chunk.texts["MASS"].tolist() for chunk in chunks] == [["151.5", None], ["98"]]
    assert chunks[1].numbers.tolist() == [[-0.001, 98, -0.001]]
    assert all(chunk.numbers.flags.c_contiguous and chunk.numbers.flags.writeable for chunk in chunks)


def test_a_header_alone_gives_no_rows(file):
    assert read(file("mass,hue,label\n")).numbers.shape == (0, 2)


@pytest.mark.parametrize("header", ["0,1,2,3,label", "400.5,410.5,420.5,430.5,kind", "0:00,6:00,12:00,18:00,day"])
def test_columns_may_be_named_by_position_or_wavelength(file, header):
    with open_table(file(f"{header}\n4,2,7,1,a\n5,3,1,2,b\n")) as table:
        assert table.columns == tuple(header.split(","))
        assert table.read(table.columns[:1]).numbers.tolist() == [[4], [5]]


def test_a_workbook_keeps_every_digit_and_warns_of_other_sheets(file):
    path = file(workbook([["Cover"]], [["x", "id"], [1.234567890123456e-12, "007"], ["NA", 8]]))
    with pytest.warns(BeltwiseWarning, match="Sheet2"):
        chunk = read(path, ["x"], ["id"])
    assert_array_equal(chunk.numbers, [[1.234567890123456e-12], [np.nan]])
    assert chunk.texts["id"].tolist() == ["007", "8"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("c\n1\n1.0\n1.000e+00\n0.50\n007\n12E3\n", ["1", "1", "1", "0.5", "007", "12E3"]),
        ("c;x\n1,0;1\n0,50;1\n", ["1", "0.5"]),
        ("c\n0\nNA\n1\n", ["0", None, "1"]),
        ("c\nNone\n?\ncafe\u0301\n", ["None", None, "caf\xe9"]),
        ("c\ngrade\xa0A\ngrade A\xa0\n", ["grade A", "grade A"]),
        ('{"c": 1}\n{"c": 1.0}\n{"x": 1}\n{"c": "a"}\n', ["1", "1", None, "a"]),
        (saved(pl.DataFrame({"c": [1.0, np.nan, 0.5]}).write_parquet), ["1", None, "0.5"]),
        (saved(pl.DataFrame({"c": [1, None, 2**62 + 1]}).write_parquet), ["1", None, str(2**62 + 1)]),
    ],
    ids=["CSV", "decimal commas", "NA among numbers", "words", "spaces", "JSON Lines", "Parquet floats", "Parquet ids"],
)
def test_a_value_has_one_spelling(file, content, expected):
    assert read(file(content), [], ["c"]).texts["c"].tolist() == expected


def test_a_class_named_na_is_kept_with_a_warning(file):
    with pytest.warns(BeltwiseWarning, match="'NA' is read as a name"):
        assert read(file("c\nEU\nNA\n"), [], ["c"]).texts["c"].tolist() == ["EU", "NA"]


def test_parquet_rows_are_counted_across_slices(file, monkeypatch):
    monkeypatch.setattr(formats, "_SLICE_CELLS", 32)
    path = file(saved(pl.DataFrame({"x": range(5), "y": [*"1234", "five"]}).write_parquet))
    assert read(path, ["x"], []).numbers.ravel().tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(InputError, match="row 5, column 'y'"):
        read(path, ["y"], [])


def test_error_cells_are_missing_and_said_to_be(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "errors.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([["a", "b"], [1, 2], [3, 4]]):
            sheet.write_row(at, 0, row)
        sheet.write_formula("B3", "=1/0", None, "#DIV/0!")
    with pytest.warns(BeltwiseWarning, match="missing.* 1, at 'B3'"), open_table(tmp_path / "errors.xlsx") as table:
        np.testing.assert_array_equal(table.read(["a", "b"]).numbers, [[1, 2], [3, np.nan]])
