"""The kernels that watch each source's items for drift, at several time scales."""

import math
from typing import NamedTuple, TypeAlias

from beltwise.detectors.arrays import Bools, Floats, Indices, Ints
from beltwise.detectors.kernels.compiling import Fields, bare_kernel, inlined, kernel
from beltwise.detectors.parts.profile import CLIP

SCALES, ALARM_WINDOW = (32, 256, 2048), 512
SEEN, ILL, RARE, ILL_FOR_ALARM, REJECTS, SINCE = range(6)
"""Columns of the tally. From SINCE on, the items at each scale since it was cleared."""
MOVED, JUMPED, ALARM_DUE, NO_ROOM = 1, 2, 4, 8
NAMED = 2.0
_COUNT, _SUM, _SQUARES, _STEPS = range(4)
_SURE, _LEAST_SHIFT, _LEAST_LOG_GAIN = 4.5, 0.15, 0.06
_NOTABLE_SHARE, _MIX_LIFE, _LEVEL_CLIP = 0.3, 64.0, 8.0


class Windows(NamedTuple):
    """One row of each array for each source. Residuals are in spreads of the class that scores best."""

    tally: Ints
    levels: Floats
    """(sources, 2, features), against the commonest class: summed over the alarm window, and the usual such sum."""
    latest: Floats
    """(sources, features): the latest residuals."""
    sums: Floats
    """(sources, SCALES, 4, features), over the items that fit a common class."""
    recent: Floats
    """(sources, shortest scale, features): the latest items' mean frames."""
    mix: Floats
    """(sources, classes): among recent items that fitted. It starts from nothing, and the priors fill the rest."""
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
        count, move[0, j], move[1, j] = sums[_COUNT, j], 1.0, 0.0
        if not following[j] or count <= max(items, SCALES[0]) / 2:
            continue
        mean = sums[_SUM, j] / count
        variance = sums[_SQUARES, j] / count - mean * mean
        independent = 0.25 < variance < 4 and sums[_STEPS, j] > count * variance
        # Items that resemble their neighbours, as in a sorted file, would agree whether or not anything drifts.
        if not independent and following[j] < NAMED:
            return False
        if abs(mean) > max(_SURE / math.sqrt(count), _LEAST_SHIFT):
            move[1, j], moved = mean, True
        clear = max(_SURE / math.sqrt(2 * count), _LEAST_LOG_GAIN)
        if with_gain and independent and abs(mean) < 0.5 and abs(math.log(variance)) / 2 > clear:
            move[0, j], move[1, j], moved = math.sqrt(variance), mean, True
    return moved


@inlined
def _close_windows(tally: Ints, sums: Floats, following: Floats, move: Floats) -> int:
    found = JUMPED if tally[ILL] > _NOTABLE_SHARE * SCALES[0] > tally[RARE] else 0
    tally[ILL] = tally[RARE] = 0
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
def _add_level(level: Floats, x: Floats, centre: Floats, gain: Floats) -> None:
    for j in range(len(x)):
        residual = (x[j] - centre[j]) * gain[j]
        level[j] += max(min(residual, _LEVEL_CLIP), -_LEVEL_CLIP) if residual == residual else 0.0


@inlined
def _add_residuals(sums: Floats, latest: Floats, x: Floats, centre: Floats, gain: Floats) -> None:
    for j in range(len(x)):
        residual = (x[j] - centre[j]) * gain[j]
        present = 1.0 if residual == residual and gain[j] != 0 else 0.0
        residual = max(min(residual, CLIP), -CLIP) if present else 0.0
        sums[_COUNT, j] += present
        sums[_SUM, j] += residual
        sums[_SQUARES, j] += residual * residual
        sums[_STEPS, j] += present * (residual - latest[j]) ** 2
        latest[j] = residual


@inlined
def _observe(windows: Windows, s: int, x: Floats, k: int, fits: bool, is_common: bool) -> None:
    recent, mix = windows.recent[s, windows.tally[s, SEEN] % SCALES[0]], windows.mix[s]
    for j in range(len(x)):
        recent[j] = x[j]
    for c in range(len(mix) if fits else 0):
        mix[c] += ((c == k) - mix[c]) / _MIX_LIFE
    windows.tally[s, ILL] += not fits
    windows.tally[s, RARE] += fits and not is_common
    windows.tally[s, SINCE] += 1


Seen: TypeAlias = tuple[Ints, Floats, Floats, Indices, Floats]
"""Decided items' source slots, mean frames, scores, actions and strangeness."""


class Yardstick(NamedTuple):
    centre: Floats
    inverse_spread: Floats
    common: Bools
    """(classes,): only these can show drift, so that a burst of a rare one cannot."""
    following: Floats
    """Empty; or for each feature 0, 1, or NAMED if the user said that it drifts."""
    ill_fit: float
    routine: int
    commonest: int
    priors: Floats
    move: Floats
    """(2, features): gets the gain and the shift that a window shows."""


@inlined
def _best(scores: Floats) -> int:
    """Without priors, which would pass much of a burst of the rare class off as common items that have drifted."""
    best = 0
    for k in range(len(scores)):
        best = k if scores[k] > scores[best] else best
    return best


@bare_kernel
def watch(window_fields: Fields, seen: Seen, start: int, yardstick_fields: Fields) -> tuple[int, int]:
    """Take items from `start` until one ends a window that needs attention. Returns the next item, and what is due."""
    windows, yardstick = Windows(*window_fields), Yardstick(*yardstick_fields)
    (slot, means, scores, action, strangeness), follows = seen, len(yardstick.following) > 0
    for item in range(start, len(slot)):
        s, x, fits = slot[item], means[item], strangeness[item] <= yardstick.ill_fit
        if s >= len(windows.tally):
            return item, NO_ROOM
        tally, k = windows.tally[s], yardstick.commonest
        _add_level(windows.levels[s, 0], x, yardstick.centre[k], yardstick.inverse_spread[k])
        if follows:
            k = _best(scores[item])
            _observe(windows, s, x, k, fits, yardstick.common[k])
            if fits and yardstick.common[k]:
                _add_residuals(
                    windows.sums[s, 0], windows.latest[s], x, yardstick.centre[k], yardstick.inverse_spread[k]
                )
        tally[SEEN] += 1
        tally[ILL_FOR_ALARM] += not fits
        tally[REJECTS] += action[item] != yardstick.routine
        due = ALARM_DUE if tally[SEEN] % ALARM_WINDOW == 0 else 0
        if follows and tally[SEEN] % SCALES[0] == 0:
            due |= _close_windows(tally, windows.sums[s], yardstick.following, yardstick.move)
        if due:
            return item + 1, due
    return len(slot), 0
