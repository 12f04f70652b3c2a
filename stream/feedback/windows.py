"""The kernels that watch each source's items for drift, at several time scales."""

import math
from typing import NamedTuple, TypeAlias

from beltwise.detectors.arrays import Bools, Floats, Indices, Ints
from beltwise.detectors.kernels.compiling import Fields, bare_kernel, inlined, kernel
from beltwise.detectors.profile import CLIP

SCALES, ALARM_WINDOW = (32, 256, 2048), 512
SEEN, ILL, ILL_FOR_ALARM, REJECTS, SINCE = range(5)
"""Columns of the tally. From SINCE on, the items at each scale since it was cleared."""
MOVED, JUMPED, ALARM_DUE, NO_ROOM = 1, 2, 4, 8
_COUNT, _SUM, _SQUARES, _STEPS = range(4)
_SURE, _LEAST_SHIFT, _LEAST_LOG_GAIN = 4.5, 0.15, 0.06
_ILL_SHARE, _MIX_LIFE = 0.35, 64.0


class Windows(NamedTuple):
    """One row of each array for each source. Residuals are in spreads of the item's likeliest class."""

    tally: Ints
    residuals: Floats
    """(sources, 2, features): summed over all the items of the alarm window; and the latest."""
    sums: Floats
    """(sources, SCALES, 4, features), over the items that fit a common class."""
    recent: Floats
    """(sources, shortest scale, features): the latest items' mean frames."""
    mix: Floats
    """(sources, classes): among recent items that fitted."""
    correction: Floats
    """(sources, 2, features): a frame is scored as x * gain + shift."""


@kernel
def correct(frames: Floats, bounds: Ints, slot: Ints, correction: Floats) -> Floats:
    """A source that has no row in `correction` yet is left as it is."""
    corrected = frames.copy()
    for item in range(len(slot)):
        if slot[item] >= len(correction):
            continue
        for row in range(bounds[item], bounds[item + 1]):
            for j in range(frames.shape[1]):
                corrected[row, j] = frames[row, j] * correction[slot[item], 0, j] + correction[slot[item], 1, j]
    return corrected


@inlined
def _test(sums: Floats, items: int, with_gain: bool, following: Floats, move: Floats) -> bool:
    """Whether the window shows a shift or a gain beyond doubt. `move` gets them, as (2, features)."""
    moved = False
    for j in range(len(following)):
        count = sums[_COUNT, j]
        mean = sums[_SUM, j] / count
        variance = sums[_SQUARES, j] / count - mean * mean
        move[0, j], move[1, j] = 1.0, 0.0
        # Items that resemble their neighbours, as in a sorted file, would agree whether or not anything drifts.
        independent = 0.25 < variance < 4 and sums[_STEPS, j] > count * variance
        if not following[j] or count <= max(items, SCALES[0]) / 2 or not (independent or following[j] > 1):
            continue
        if abs(mean) > max(_SURE / math.sqrt(count), _LEAST_SHIFT):
            move[1, j], moved = mean, True
        clear = max(_SURE / math.sqrt(2 * count), _LEAST_LOG_GAIN)
        if with_gain and independent and abs(mean) < 0.5 and abs(math.log(variance)) / 2 > clear:
            move[0, j], move[1, j], moved = math.sqrt(variance), mean, True
    return moved


@inlined
def _close_windows(tally: Ints, sums: Floats, following: Floats, move: Floats) -> int:
    found = JUMPED if tally[ILL] > _ILL_SHARE * SCALES[0] else 0
    tally[ILL] = 0
    for scale in range(len(SCALES)):
        if tally[SEEN] % SCALES[scale]:
            break
        if not found and _test(sums[scale], tally[SINCE + scale], scale > 0, following, move):
            found = MOVED
        for kind in range(4):
            for j in range(len(following)):
                if scale + 1 < len(SCALES):
                    sums[scale + 1, kind, j] += sums[scale, kind, j]
                sums[scale, kind, j] = 0
        if scale + 1 < len(SCALES):
            tally[SINCE + scale + 1] += tally[SINCE + scale]
        tally[SINCE + scale] = 0
    return found


@inlined
def _note(windows: Windows, s: int, x: Floats, centre: Floats, gain: Floats, counted: bool) -> None:
    residuals = windows.residuals[s]
    if not counted:
        for j in range(len(x)):
            residual = (x[j] - centre[j]) * gain[j]
            residuals[0, j] += max(min(residual, CLIP), -CLIP) if residual == residual else 0.0
        return
    sums = windows.sums[s, 0]
    for j in range(len(x)):
        residual = (x[j] - centre[j]) * gain[j]
        present = 1.0 if residual == residual and gain[j] != 0 else 0.0
        residual = max(min(residual, CLIP), -CLIP) if present else 0.0
        residuals[0, j] += residual
        sums[_COUNT, j] += present
        sums[_SUM, j] += residual
        sums[_SQUARES, j] += residual * residual
        sums[_STEPS, j] += present * (residual - residuals[1, j]) ** 2
        residuals[1, j] = residual


@inlined
def _observe(windows: Windows, s: int, x: Floats, k: int, fits: bool) -> None:
    recent, mix = windows.recent[s, windows.tally[s, SEEN] % SCALES[0]], windows.mix[s]
    for j in range(len(x)):
        recent[j] = x[j]
    for c in range(len(mix) if fits else 0):
        mix[c] += ((c == k) - mix[c]) / _MIX_LIFE
    windows.tally[s, ILL] += not fits
    windows.tally[s, SINCE] += 1


Seen: TypeAlias = tuple[Ints, Floats, Indices, Indices, Floats]
"""Decided items' source slots, mean frames, likeliest classes, actions and strangeness."""


class Yardstick(NamedTuple):
    centre: Floats
    inverse_spread: Floats
    common: Bools
    """(classes,): only these can show drift, so that a burst of a rare one cannot."""
    following: Floats
    """Empty; or for each feature 0, 1, or 2 if the user named it as drifting."""
    ill_fit: float
    routine: int
    move: Floats
    """(2, features): gets the gain and the shift that a window shows."""


@bare_kernel
def watch(window_fields: Fields, seen: Seen, start: int, yardstick_fields: Fields) -> tuple[int, int]:
    """Take items from `start` until one ends a window that needs attention. Returns the next item, and what is due."""
    windows, yardstick = Windows(*window_fields), Yardstick(*yardstick_fields)
    (slot, means, likeliest, action, strangeness), follows = seen, len(yardstick.following) > 0
    for item in range(start, len(slot)):
        s, k, x, fits = slot[item], likeliest[item], means[item], strangeness[item] <= yardstick.ill_fit
        if s >= len(windows.tally):
            return item, NO_ROOM
        tally = windows.tally[s]
        _note(windows, s, x, yardstick.centre[k], yardstick.inverse_spread[k], follows and fits and yardstick.common[k])
        if follows:
            _observe(windows, s, x, k, fits)
        tally[SEEN] += 1
        tally[ILL_FOR_ALARM] += not fits
        tally[REJECTS] += action[item] != yardstick.routine
        due = ALARM_DUE if tally[SEEN] % ALARM_WINDOW == 0 else 0
        if follows and tally[SEEN] % SCALES[0] == 0:
            due |= _close_windows(tally, windows.sums[s], yardstick.following, yardstick.move)
        if due:
            return item + 1, due
    return len(slot), 0
