"""A binary block of readings."""

from typing import Any

import numpy as np

from beltwise.stream.log import Readings
from beltwise.stream.readings.columns import names_of

RECORD = np.dtype([("tag", "<u4"), ("time", "<f8"), ("value", "<f8")])


def unpacked(source: str, names: Any, content: Any) -> Readings:
    """Raises `ValueError`."""
    if type(content) is not bytes or type(names) is not list or len(content) % RECORD.itemsize:
        raise ValueError(f"readings is not a bin of records of {RECORD.itemsize} bytes, with a list of tags")
    records = np.frombuffer(content, RECORD)
    if len(records) and records["tag"].max() >= len(names):
        raise ValueError("a reading's tag lies beyond the list of tags")
    time, value = records["time"].copy(), records["value"].copy()
    return Readings(names_of(names), records["tag"].astype(np.int64), time, value, source)


def packed(readings: Readings) -> bytes:
    records = np.empty(len(readings.tag), RECORD)
    for name in ("tag", "time", "value"):
        records[name] = getattr(readings, name)
    return records.tobytes()
