"""Times that Python wrote are read back, with no pattern given."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest

from beltwise.detectors.errors import InputError
from beltwise.stream.tables.times import TimeReader, date_order

MINUTES = np.random.default_rng(0).integers(0, 500_000, 100).tolist()
TIMES = [datetime(2024, 1, 1) + timedelta(minutes=each) for each in MINUTES]
PATTERNS = [
    *("%d.%m.%Y %H:%M", "%m/%d/%y %I:%M:%S %p", "%Y/%m/%d %H:%M:%S", "%d-%b-%y %H:%M:%S.%f", " %d.%m.%Y  %H:%M "),
    *("%a %b %d %H:%M:%S %Y", "%A, %d %B %Y at %I:%M%p", "%Y年%m月%d日 %H:%M", "%d%b%Y %H:%M", "%d.%m.%Y %H:%M:%S,%f"),
]


def read(texts, time_format=None):
    cells = pl.Series(texts)
    found = {}
    for part in TimeReader(time_format, lambda: date_order([cells])).read(cells, str):
        found |= zip(part.rows.tolist(), map(datetime.fromisoformat, part.as_iso()), strict=True)
    return [found.get(row) for row in range(len(texts))]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_column_is_read_by_its_look(pattern):
    assert read([time.strftime(pattern) for time in TIMES]) == TIMES


def test_the_afternoon_may_be_written_with_points():
    assert read(["13/03/2024 1:05 p. m.", "13/03/2024 1:05 a.m."]) == [datetime(2024, 3, 13, at, 5) for at in (13, 1)]


def test_the_look_may_change_from_cell_to_cell():
    texts = ["13/2/2024 9:05", "14/02/2024", "", "15/2/24 9:05", "Bad", "16/2/2024 9:05:01.25", "2024-02-17T09:05"]
    times = [(13, 9, 5), (14,), None, (15, 9, 5), None, (16, 9, 5, 1, 250_000), (17, 9, 5)]
    assert read(texts) == [each and datetime(2024, 2, *each) for each in times]


@pytest.mark.parametrize(
    ("pattern", "is_stated"), [("%d.%m.%Y %T%z", True), ("%d.%m.%Y %T%z", False), ("%b %d %T %Z %Y", False)]
)
def test_the_zone_may_change_too(pattern, is_stated):
    zones = [timezone(timedelta(minutes=each)) for each in (0, 330, -210, -30)]
    times = [time.replace(tzinfo=UTC).astimezone(zones[at % 4]) for at, time in enumerate(TIMES)]
    assert read([time.strftime(pattern) for time in times], pattern if is_stated else None) == times


@pytest.mark.parametrize(
    "text", ["2024/03/13 午後 1:05", "13/03/2024 1:05 nachm.", "13 März 2024 1:05", "Shift A 1:05"]
)
def test_a_word_that_might_change_the_time_is_refused(text):
    with pytest.raises(InputError, match=r"data\.time_format"):
        read([text])
