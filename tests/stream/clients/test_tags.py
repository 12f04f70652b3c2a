"""A caller's keys and times mean the same on every way in."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from beltwise import InputError, Pipeline, Sender

BY_KEY = {"segmenter": {"kind": "key"}}
NUMBERS = [1, 1, None, None, 2, 2]
BLANKS = pytest.mark.parametrize(
    "keys",
    [
        np.array(NUMBERS, float),
        pd.Series(NUMBERS, dtype="Int64"),
        pd.Series(NUMBERS),
        pl.Series(NUMBERS),
        [1, 1, np.nan, pd.NA, 2, 2],
        np.ma.masked_equal([1, 1, -1, -1, 2, 2], -1),
    ],
)


@BLANKS
def test_a_blank_key_lies_between_items(model, keys):
    pipeline = Pipeline(model, **BY_KEY)
    decisions = pipeline.push(np.zeros((6, 2)), key=keys) + pipeline.end()
    assert [(each["key"], each["first"], each["last"]) for each in decisions] == [(1, 0, 1), (2, 4, 5)]


@pytest.mark.parametrize("kind", [list, np.array])
def test_keys_in_bytes_are_text(model, kind):
    pipeline = Pipeline(model, **BY_KEY)
    decisions = pipeline.push(np.zeros((4, 2)), key=kind([b"AB1", b"AB1", b"", b"AB2"])) + pipeline.end()
    assert [each["key"] for each in decisions] == ["AB1", "AB2"]


def test_a_key_that_no_message_can_hold_is_refused_and_the_sender_goes_on(serve, ipc):
    served = serve()
    with Sender(ipc(), timeout=30) as sender:
        with pytest.raises(InputError, match="give it as text"):
            sender.send([0, 0], key=2**96)
        sender.send([0, 0], key=str(2**96))
    assert (served.count("items"), served.count("frames_lost")) == (1, 0)


def test_a_sender_reads_blank_keys_in_a_block_or_one_by_one(serve, ipc):
    served, keys = serve(line=BY_KEY), pd.Series(NUMBERS)
    with Sender(ipc(), timeout=30) as sender:
        sender.send(np.zeros((6, 2)), key=keys)
        for key in keys:
            sender.send([0, 0], key=key)
    assert (served.count("items"), served.count("frames_between_items")) == (4, 4)


@pytest.mark.parametrize(
    "kind", [lambda time: time, datetime.isoformat, datetime.timestamp, pd.Timestamp, np.datetime64]
)
def test_a_period_takes_the_times_that_frames_do(model, kind):
    pipeline = Pipeline(model)
    times = [kind(datetime(2026, 5, 1) + timedelta(seconds=at)) for at in range(20)]
    pipeline.push(np.zeros((20, 2)), time=times)
    assert pipeline.label(label=model.labels[0], since=times[5], until=times[10])
    assert pipeline.counts["labels"] == 5
    with pytest.raises(InputError, match="'noon' is not a time"):
        pipeline.label(label=model.labels[0], since=times[5], until="noon")
