import numpy as np
import polars as pl
import pytest

from beltwise.stream.tables.times import hour_by_hour, iso_time


@pytest.mark.parametrize(
    "pattern", ["%d.%m.%Y %T", "%-d/%-m/%Y %-I:%M:%S%.3f %p", "%d-%b-%y %T%.f", "%d.%m.%Y %T+02:00", "%d.%m.%Y %R"]
)
def test_it_gives_what_reading_each_time_does(pattern):
    steps = np.random.default_rng(0).choice([0, 250, 1000, 900_000], 300).cumsum()
    texts = pl.Series(1_714_557_600_000 + steps).cast(pl.Datetime("ms")).dt.strftime(pattern)
    expected = [iso_time(text, "day-first") for text in texts]
    assert hour_by_hour(texts, lambda text, _: iso_time(text, "day-first")).to_list() == expected
