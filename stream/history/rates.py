"""What a history shows of how its tags report: the period for frames, and how long each may be silent."""

import logging
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.tags import Tags
from beltwise.stream.readings.holding import SECOND, Series

log = logging.getLogger("beltwise")
_ROOM = 5
"""A tag is stale after so many of its usual intervals or, if it has no fixed rate, of its longest silence."""
_LEAST_PERIODS = 3
_FEW, _MANY = 5, 20
"""Intervals that show a fixed rate, and intervals that show how long a silence may be."""
_JITTER, _ON_TIME = 2.5, 0.95
"""A tag has a fixed rate if that share of its intervals is within so many of the usual one. Loggers skip some."""
_STEADY = 0.25
"""And if half of them are this near to it. A setpoint's few changes may all be within the other limit by chance."""
_MUCH_FASTER = 5
_STATES = 10
"""With no more different values, and none sent twice in a row, a tag is a state or a setpoint."""
_REPEATS = 0.01
"""With a larger share of repeated values, a tag is not reported by exception."""
_DROPOUTS = 2
"""More silences than this, of one tag alone, are its habit."""
_WILD_SHARE = 0.001
"""So many readings at either end may have wild times."""
_JUDGED = 10_000
"""Readings of each tag from which its usual interval is taken."""


class _Habit(NamedTuple):
    """In microseconds."""

    usual: float
    intervals: int
    stale: float
    """0 for a tag that reports only when it changes, and may rest for any time."""
    has_fixed_rate: bool = False


def settled_tags(given: Tags | None, sources: Sequence[Series], channels: Sequence[str]) -> Tags:
    """With all that `given` leaves open. Each source's readings are in order."""
    given = given or Tags()
    sources = [each[core_of(each)] for each in sources]
    habits = _habits(sources, len(channels))
    longest = min((each.stale for each in habits if each.has_fixed_rate), default=np.inf)
    if any(np.diff(each.time).max(initial=0) > longest for each in sources):
        habits = _habits([_without_outages(each, longest) for each in sources], len(channels))
    period = given.period or _period(habits)
    is_fast = [each.has_fixed_rate and _MUCH_FASTER * each.usual <= period * SECOND for each in habits]
    if any(is_fast) and not given.period:
        said = "Frames are %g s apart, and miss most readings of %s; for shorter events, set tags.period lower."
        log.warning(said, period, listing(list(compress(channels, is_fast))))
    least = _LEAST_PERIODS * period
    found = [each.stale and float(f"{max(each.stale / SECOND, least):.3g}") for each in habits]
    stale = dict(zip(channels, found, strict=True)) if given.stale is None else {}
    return given.model_copy(update={"period": period, "stale_by_tag": stale | given.stale_by_tag})


def core_of(readings: Series) -> slice:
    """All but those at either end that are further from the rest than the rest is long."""
    time, edge = readings.time, max(int(_WILD_SHARE * len(readings)), 1)
    if len(time) < 10 * edge or not (span := time[-1 - edge] - time[edge]):
        return slice(0, len(time))
    return slice(int(time.searchsorted(time[edge] - span)), int(time.searchsorted(time[-1 - edge] + span, "right")))


def rows_by_tag(readings: Series, tags: int) -> list[Ints]:
    order = np.argsort(readings.tag.astype(np.min_scalar_type(tags)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(readings.tag, minlength=tags))[:-1])


def _without_outages(readings: Series, longest: float) -> Series:
    """While even a tag of a fixed rate is silent, as over a weekend, nothing is logged. That is no tag's habit."""
    steps = np.diff(readings.time, prepend=readings.time[:1])
    return Series(readings.tag, readings.time - np.cumsum(steps * (steps > longest)), readings.value)


def _habits(sources: Sequence[Series], tags: int) -> list[_Habit]:
    rows = [rows_by_tag(each, tags) for each in sources]
    return [_habit([(each, own[at]) for each, own in zip(sources, rows, strict=True)]) for at in range(tags)]


def _habit(sources: list[tuple[Series, Ints]]) -> _Habit:
    """Of one tag, given by its rows among each source's readings."""
    parts = [_intervals(readings, rows) for readings, rows in sources]
    length, before, after, others = map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
    if not len(length):
        return _Habit(np.inf, 0, 0)
    usual = float(np.median(length[:: len(length) // _JUDGED + 1]))
    is_on_change = np.mean(before == after) <= _REPEATS
    values = after[np.isfinite(after)]
    is_state = is_on_change and len(np.unique(values[:1000])) <= min(_STATES, len(values) // 2)
    if is_state or len(length) < _FEW:
        return _Habit(usual, 0, 0)
    silences = np.flatnonzero(length > _ROOM * usual)
    own = silences[others[silences] > _ROOM * np.median(others[:_JUDGED]) + 1]
    is_at_an_end = len(values) and np.isin(before[own], [values.min(), values.max()]).any()  # as a flow at zero is
    rests = is_on_change and (len(own) > _DROPOUTS or is_at_an_end)
    is_steady = np.mean(abs(length[:_JUDGED] - usual) <= _STEADY * usual) > 1 / 2
    if is_steady and np.mean(length <= _JITTER * usual) >= _ON_TIME and not rests:
        return _Habit(_rounded(usual, length), len(length), _ROOM * usual, has_fixed_rate=True)
    return _Habit(_rounded(usual, length), len(length), _ROOM * float(length.max()) * (len(length) >= _MANY))


def _intervals(readings: Series, rows: Ints) -> tuple[Ints, Floats, Floats, Ints]:
    """Their lengths, the values before and after each, and how many readings of other tags came meanwhile."""
    length, value = np.diff(readings.time[rows]), readings.value[rows]
    columns = length, value[:-1], value[1:], np.diff(rows) - 1
    return columns if length.all() else tuple(column[length > 0] for column in columns)  # type: ignore[return-value]


def _rounded(usual: float, lengths: Ints) -> float:
    """An interval that recurs exactly is meant. One that jitters is taken to two digits."""
    return usual if np.mean(lengths[:_JUDGED] == usual) > 1 / 4 else float(f"{usual:.2g}")


def _period(habits: list[_Habit]) -> float:
    """The middle one of the usual intervals, of the tags that have the most say."""
    for least in (_MANY, _FEW, 0):
        if usual := sorted(each.usual for each in habits if each.intervals >= least and each.usual < np.inf):
            return max(round(usual[(len(usual) - 1) // 2]), 1) / SECOND
    raise InputError("no tag has readings at two times, so they show no period; set tags.period")
