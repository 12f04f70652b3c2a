"""Cells that cannot be readings of good items: lone spikes, and codes that stand for a missing value."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints

_LEAST_VALUES = 20
"""Fewer do not show what a feature's range is."""
_SHARE_OF_SPIKES = 0.02
"""More values than this, far from the rest, are a state of the process."""
_GAP_TO_A_SPIKE = 4.0
"""In ranges of the other values. Even a long tail seldom leaves such a gap."""
_GAP_TO_A_CODE = 1.0
_LEAST_LEVELS = 10
"""A negative number is taken for a code only beside so many other values. Among fewer it may be a level."""
_USUAL_CODES = re.compile(r"-99|-?9{3,}(\.9+)?|-?3276[78]|65535|-?214748364[78]|4294967295|.*e\+3\d+")
_CELLS_NAMED = 8


class ReadingRanges(NamedTuple):
    """For each feature, where a reading of a good item could lie."""

    low: Floats
    high: Floats

    def blanked(self, frames: Floats) -> Floats:
        """With the other cells missing. An infinite one stays, since it rules out its whole item."""
        return np.where(((frames < self.low) | (frames > self.high)) & np.isfinite(frames), np.nan, frames)


def plausible_ranges(frames: Floats, discrete: Ints) -> ReadingRanges:
    low, high = np.full(frames.shape[1], -np.inf), np.full(frames.shape[1], np.inf)
    for column in np.setdiff1d(np.arange(frames.shape[1]), discrete):
        values = np.sort(frames[np.isfinite(frames[:, column]), column])
        if len(values) >= _LEAST_VALUES:
            low[column], high[column] = _range(values)
    return ReadingRanges(low, high)


def _range(ordered: Floats) -> tuple[float, float]:
    """It reaches well beyond the sound values, since it also screens rows that were not among these."""
    kept = ordered
    while True:
        below, above = _strays_at_end(-kept[::-1], sign=-1), _strays_at_end(kept, sign=1)
        if not (below or above) or 2 * (len(kept) - below - above) <= len(ordered):
            break
        kept = kept[below : len(kept) - above]
    least, most = kept[0], kept[-1]
    room = _GAP_TO_A_SPIKE * (most - least)
    next_below, next_above = ordered[ordered < least].max(initial=-np.inf), ordered[ordered > most].min(initial=np.inf)
    return max(least - room, least / 2 + next_below / 2), min(most + room, most / 2 + next_above / 2)


def _strays_at_end(ordered: Floats, sign: int) -> int:
    """How many of the last values are spikes or a code. `sign` turns them back into the readings."""
    few = max(int(_SHARE_OF_SPIKES * len(ordered)), 1)
    gaps, ranges = np.diff(ordered), ordered[:-1] - ordered[few]  # the other end may have strays too
    is_far = (gaps > _GAP_TO_A_SPIKE * ranges) & (ranges > 0)
    # A feature that nearly always rests has not shown its range.
    if is_far[-few:].any() and np.count_nonzero(ordered != ordered[len(ordered) // 2]) >= _LEAST_VALUES // 2:
        return few - int(is_far[-few:].argmax())
    others = int(np.searchsorted(ordered, ordered[-1]))
    if others <= few or gaps[others - 1] <= _GAP_TO_A_CODE * ranges[others - 1]:
        return 0
    value, repeats = sign * ordered[-1], len(ordered) - others
    is_odd = value < 0 and value % 1 == 0 and repeats > 1 and np.count_nonzero(gaps) >= _LEAST_LEVELS
    return repeats if is_odd or _USUAL_CODES.fullmatch(f"{value:.10g}") else 0


def describe_strays(frames: Floats, ranges: ReadingRanges, names: Sequence[str], row_numbers: Ints | None) -> list[str]:
    """Lines for the report. `row_numbers` are the frames' places in the user's table, if they are known."""
    is_stray = np.isnan(ranges.blanked(frames)) & ~np.isnan(frames)
    notes, spikes = [], []
    for column in np.flatnonzero(is_stray.any(axis=0)).tolist():
        rows, name = np.flatnonzero(is_stray[:, column]), names[column]
        values, firsts, counts = np.unique(frames[rows, column], return_index=True, return_counts=True)
        for value, row, count in zip(values, rows[firsts], counts, strict=True):
            if count == 1:
                spikes.append(
                    f"{name!r} is {value:.10g}" + ("" if row_numbers is None else f" in row {row_numbers[row] + 1}")
                )
                continue
            limits = f"[{value:.10g}, 1e300]" if value < ranges.low[column] else f"[-1e300, {value:.10g}]"
            key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name)
            notes.append(
                f"{name!r} is {value:.10g} in {count:,} rows, far from its other values, so training took that for "
                f"missing. The detector will flag it. If it is a code for a missing value, declare it and train "
                f"again: front_end.channels.{key}.saturates = {limits}"
            )
    if spikes:
        more = f"; and {len(spikes) - _CELLS_NAMED:,} more" * (len(spikes) > _CELLS_NAMED)
        notes.append(f"Taken for missing, being far from all other values: {'; '.join(spikes[:_CELLS_NAMED])}{more}.")
    return notes
