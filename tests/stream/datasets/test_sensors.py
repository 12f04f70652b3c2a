"""Recordings of a join's sensors."""

import numpy as np
import polars as pl
import pytest

from beltwise import InputError, fit_files
from beltwise.configs.schema import Config
from beltwise.stream.history.frames import open_frames

CAMERA = {"channels": ["red"], "segmenter": {"kind": "key"}}
SCALE_AND_CAMERA = {"sensors": {"scale": {"channels": ["weight"]}, "camera": CAMERA}}


def joined(folder, config, numbers, texts=()):
    with open_frames([str(folder)], Config(**config)) as found:
        rows = found.table.read(numbers, texts)
    return [
        tuple(None if cell != cell else cell for cell in row)
        for row in zip(*rows.numbers.T, *rows.texts.values(), strict=True)
    ]


@pytest.mark.parametrize("outage", [0, 230])
@pytest.mark.parametrize("carriers", [50, 700])
def test_carriers_that_come_round_keep_their_parts_over_many_turns(tmp_path, carriers, outage):
    """Only an outage needs the times. The camera's clock is a minute ahead."""
    rng, items = np.random.default_rng(0), np.arange(2000)
    weighed, seen = rng.random((2, len(items))) > 0.05
    seen[900 : 900 + outage] = False
    for name, channel, own, lag in (
        ("scale", "weight", items[weighed], 0),
        ("camera", "red", items[seen].repeat(3), 64),
    ):
        times = {"time": own + lag} if outage else {}
        pl.DataFrame({channel: own * 1.0, "carrier": own % carriers} | times).write_csv(tmp_path / f"{name}.csv")
    rows = joined(tmp_path, {"join": SCALE_AND_CAMERA, "data": {"item": "carrier"}}, ["weight", "red"])
    truth = [(item if weighed[item] else None, item if seen[item] else None) for item in items[weighed | seen]]
    assert (set(rows) - {(None, None)} <= set(truth), len(rows)) == (True, len(truth))
    # Without times, two neighbours that each lack a part may be one object whose key was misread.
    assert all(None in row for row in set(truth) - set(rows))
    assert rows.count((None, None)) <= (0 if outage else 30)


def test_cameras_with_the_same_columns_are_told_by_their_names(tmp_path):
    (tmp_path / "side").mkdir()
    (tmp_path / "top-monday.csv").write_text(
        "key,red,shape,label,when\na,1,x,good,1\na,2,y,good,2\na,6,y,good,3\nb,4,x,bad,4\n"
    )
    (tmp_path / "side" / "monday.csv").write_text("key,red\nb,7\nc,8\n")
    join = {"sensors": {"top": CAMERA | {"channels": ["red", "shape"]}, "side": CAMERA}}
    config = {"join": join, "training": {"discrete": ["shape"]}, "data": {"time": "when"}}
    assert set(joined(tmp_path, config, ["top.red", "side.red"], ["shape", "label", "when"])) == {
        (3, None, "y", "good", "1"),
        (4, 7, "x", "bad", "4"),
        (None, 8, None, None, None),
    }


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"a.csv": "key,weight\n1,2\n"}, "no file is of 'camera'"),
        ({"a.csv": "key,weight\n1,2\n", "b.csv": "key,green\n1,2\n"}, "b.csv has the channels of no sensor"),
        ({"a.csv": "key,weight,red\n1,2,3\n", "b.csv": "key,red\n1,2\n"}, "a.csv could be of"),
        ({"a.csv": "key,weight\n1,2\n", "b.csv": "id,red\n1,2\n"}, "b.csv has no column 'key'"),
    ],
)
def test_files_that_do_not_fit_are_refused_with_the_cause(tmp_path, files, said):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=said):
        fit_files(tmp_path, {"join": SCALE_AND_CAMERA}, all_good=True)


@pytest.mark.parametrize("by", ["key", "position"])
def test_a_recording_whose_laps_cannot_be_told_apart_is_refused(tmp_path, by):
    items = np.arange(600)
    for name, channel, own in (("scale", "weight", items), ("camera", "red", np.delete(items, slice(200, 250)))):
        columns = {channel: own * 1.0, "key": own % 50, "position": own % 50 * 100}
        pl.DataFrame(columns).write_csv(tmp_path / f"{name}.csv")
    with pytest.raises(InputError, match="give each file a column 'time'"):
        joined(tmp_path, {"join": SCALE_AND_CAMERA | {"by": by, "tolerance": 10, "wrap": 5000}}, ["weight"])
