import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from beltwise.detectors.errors import InputError
from beltwise.stream.tables import open_table, open_writer

NAMES = st.text("ab=+-@'\",;\n \xe9", min_size=1).map(str.strip).filter(bool)


def texts(*values):
    return np.array(values, dtype=object)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".jsonl"])
@given(rows=st.lists(st.tuples(st.floats(), st.none() | NAMES), min_size=1), cut=st.integers(0, 3))
def test_what_is_written_reads_back(tmp_path, suffix, rows, cut):
    numbers, names = zip(*rows, strict=True)
    columns = {"item": np.arange(len(rows)), "=x": np.array(numbers), "class": texts(*names)}
    with open_writer(tmp_path / f"out{suffix}") as writer:
        writer.write({name: values[:cut] for name, values in columns.items()})
        writer.write({name: values[cut:] for name, values in columns.items()})
    with open_table(tmp_path / f"out{suffix}") as table:
        assert table.columns == tuple(columns)
        chunk = table.read(["=x"], ["class"])
    assert_array_equal(chunk.numbers[:, 0], numbers)
    assert tuple(chunk.texts["class"]) == names


def test_formulas_stay_text_and_numbers_stay_numbers(capsys):
    with open_writer(None) as writer:
        writer.write({"@c": texts("=1+1", "-1", "-a", None), "x": np.array([-1.5, np.nan, np.inf, 0.1])})
    assert capsys.readouterr().out == "'@c,x\n'=1+1,-1.5\n-1,\n'-a,inf\n,0.1\n"


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_no_rows_still_give_a_header(tmp_path, name):
    with open_writer(tmp_path / name) as writer:
        writer.write({"x": np.empty(0), "class": texts()})
    with open_table(tmp_path / name) as table:
        assert (table.columns, table.read(["x"]).numbers.shape) == (("x", "class"), (0, 1))


def test_a_failure_leaves_the_old_file(tmp_path):
    def fail_midway():
        with open_writer(path) as writer:
            writer.write({"x": np.ones(3)})
            raise KeyboardInterrupt

    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        fail_midway()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("name", "message"), [("out.doc", "ends in one of"), ("absent/out.csv", "choose a folder")])
def test_a_bad_target_is_refused_before_any_work(tmp_path, name, message):
    with pytest.raises(InputError, match=message), open_writer(tmp_path / name):
        pytest.fail("the writer opened")


def test_a_closed_pipe_is_a_broken_pipe_error():
    script = (
        "import numpy; from beltwise.stream.tables import open_writer\n"
        "with open_writer(None) as writer: writer.write({'x': numpy.ones(100_000)})"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert b"\nBrokenPipeError" in child.stderr.read()
