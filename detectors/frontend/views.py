"""The monitor's kernels: four views of the channels, and each view's Mahalanobis distance with its blame."""

import math

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.kernels.compiling import inlined, kernel

GAUSSIAN_VIEWS = ("level", "shift", "change", "noise")
LEVEL, SHIFT, CHANGE, NOISE, _RANGE, _LIMIT, _BLAME = range(7)
"""The views, and the columns of the output."""
OFFSET = len(GAUSSIAN_VIEWS)
"""Beside the views: the reading itself less the slow level."""
MOST_BLAMED = 3
CHANNEL_FIELDS = 15
CENTRE, DEVIATION, LEAST_START, MOST_START, SPREAD, STEP, LAG_1, LAG_2, CHANGE_SPREAD = range(9)
HELD_FRAMES, LOWEST, HIGHEST, MARGIN, LOW, HIGH = range(9, CHANNEL_FIELDS)
"""The columns of the table of channels."""
_STATE_FIELDS = 9
_READING, _BLANKS, _COUNT, _RECENT, _SLOW_LEVEL, _CALM_LEVEL, _BEFORE_1, _BEFORE_2, _ENERGY = range(_STATE_FIELDS)
"""The columns of the state. The calm level is the slow one as it was before the present step."""

_RECENT_FRAMES, _NOISE_FRAMES = 6, 16
"""Enough to bring a faint shift or a rise of noise out, and few enough to ring and to clear soon."""
_LEVEL_FRAMES = 45
"""The slow level keeps up with a machine that warms, and lags enough for a fault to stand out."""
_SLOWEST = 0.07
"""Of that pace, during a step. It is above 0, so that a harmless step does not ring for ever."""
LARGEST_SHIFT = 10.0
"""In spreads. So a channel that wanders, and has much room, cannot ring by its shift alone."""
_LARGEST_FOR_NOISE = 5.0
"""In spreads of the change. More of one jolt would pass for noise."""
_FURTHEST = 1e9
"""In deviations. An infinite reading counts as so far, which keeps all sums finite."""
_LARGEST_READING = 1e300
"""In place of infinity in the blame, which JSON could not hold."""
_BEYOND_A_LIMIT = 2.0


def first_state(channels: int) -> Floats:
    state = np.full((channels, _STATE_FIELDS), np.nan)
    state[:, [_BLANKS, _COUNT, _RECENT]] = 0
    state[:, _ENERGY] = 1
    return state


@inlined
def _clipped(value: float, most: float) -> float:
    return min(max(value, -most), most)


@inlined
def _standard(reading: float, given: Floats) -> float:
    return _clipped((reading - given[CENTRE]) / given[DEVIATION], _FURTHEST)


@inlined
def _held(reading: float, given: Floats, own: Floats) -> float:
    """The reading, or the last one of a slow channel. After a long dropout the recent mean begins anew."""
    if not math.isnan(reading):
        own[_BLANKS] = 0
        own[_READING] = _clipped(reading, _LARGEST_READING)
    else:
        own[_BLANKS] += 1
        if own[_BLANKS] > given[HELD_FRAMES]:
            own[_READING] = np.nan
        if own[_BLANKS] > given[HELD_FRAMES] + _RECENT_FRAMES:
            own[_COUNT] = 0
    return float(own[_READING])


@inlined
def _follow(z: float, given: Floats, own: Floats) -> None:
    """Move the slow level. It keeps up with drift, and nearly stands still before a step."""
    recent = own[_RECENT]
    if math.isnan(own[_SLOW_LEVEL]):
        own[_SLOW_LEVEL] = own[_CALM_LEVEL] = min(max(recent, given[LEAST_START]), given[MOST_START])
    steps = abs(recent - own[_SLOW_LEVEL]) / given[STEP]
    if steps <= 1:
        own[_CALM_LEVEL] = own[_SLOW_LEVEL]
    elif min(abs(recent - own[_CALM_LEVEL]), abs(recent)) < given[STEP] / 2:  # or a fault's end would ring as another
        own[_SLOW_LEVEL] = own[_CALM_LEVEL] if abs(recent - own[_CALM_LEVEL]) < abs(recent) else 0.0
    pace = max(1 / (1 + steps**4), _SLOWEST) / _LEVEL_FRAMES
    own[_SLOW_LEVEL] += pace * _clipped(z - own[_SLOW_LEVEL], given[SPREAD])


@kernel
def views_of(readings: Floats, table: Floats, state: Floats) -> Floats:
    """(frames, views and the offset, channels), with NaN for what is missing. It fills slow channels' readings in."""
    views = np.full((len(readings), OFFSET + 1, len(table)), np.nan)
    for t in range(len(readings)):
        for j in range(len(table)):
            given, own = table[j], state[j]
            readings[t, j] = _held(readings[t, j], given, own)
            jump = np.nan
            if not math.isnan(readings[t, j]):
                z = _standard(readings[t, j], given)
                own[_COUNT] = min(own[_COUNT] + 1, _RECENT_FRAMES)
                before = own[_RECENT]
                own[_RECENT] += (z - before) / own[_COUNT]
                if own[_COUNT] == _RECENT_FRAMES:
                    jump = z - before
                    _follow(z, given, own)
                    predicted = given[LAG_1] * own[_BEFORE_1] + given[LAG_2] * own[_BEFORE_2]
                    change = (jump - predicted) / given[CHANGE_SPREAD]
                    if not math.isnan(change):
                        own[_ENERGY] += (_clipped(change, _LARGEST_FOR_NOISE) ** 2 - own[_ENERGY]) / _NOISE_FRAMES
                    views[t, LEVEL, j] = own[_RECENT]
                    views[t, SHIFT, j] = _clipped(own[_RECENT] - own[_SLOW_LEVEL], LARGEST_SHIFT * given[SPREAD])
                    views[t, CHANGE, j] = change
                    views[t, NOISE, j] = math.sqrt(own[_ENERGY]) - 1
                    views[t, OFFSET, j] = z - own[_SLOW_LEVEL]
            own[_BEFORE_2] = own[_BEFORE_1]
            own[_BEFORE_1] = jump
    return views


@inlined
def _marginalise(precision: Floats, channel: int) -> None:
    """Make it the precision of the other channels alone. The channel's own row and column become zero."""
    pivot = precision[channel, channel]
    for i in range(len(precision) if pivot > 0 else 0):
        if i != channel:
            share = precision[i, channel] / pivot
            for k in range(len(precision)):
                precision[i, k] -= share * precision[channel, k]
    for i in range(len(precision)):
        precision[i, channel] = precision[channel, i] = 0.0


@inlined
def _copy(source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        for k in range(len(source)):
            target[i, k] = source[i, k]


@inlined
def _distance(view: Floats, precision: Floats, pull: Floats) -> float:
    """The squared Mahalanobis distance. `pull` gets the precision times the view."""
    for k in range(len(view)):
        pull[k] = 0.0
    for j in range(len(view)):
        value = view[j]
        for k in range(len(view)):
            pull[k] += precision[j, k] * value
    distance = 0.0
    for k in range(len(view)):
        distance += pull[k] * view[k]
    return max(distance, 0.0)


@inlined
def _leave_out_missing(view: Floats, whole: Floats, is_missing: Bools, marginal: Floats) -> None:
    """Missing values become zero. `marginal` is worked out anew only when other channels are missing than before."""
    differs = False
    for j in range(len(view)):
        is_nan = math.isnan(view[j])
        differs |= is_nan != is_missing[j]
        is_missing[j] = is_nan
        view[j] = 0.0 if is_nan else view[j]
    if differs:
        _copy(whole, marginal)
        for j in range(len(view)):
            if is_missing[j]:
                _marginalise(marginal, j)


@inlined
def _worst(pull: Floats, precision: Floats) -> int:
    """The channel without which the distance would fall most: the largest reconstruction-based contribution."""
    worst, most = -1, 0.0
    for j in range(len(pull)):
        if precision[j, j] > 0 and pull[j] ** 2 > most * precision[j, j]:
            worst, most = j, pull[j] ** 2 / precision[j, j]
    return worst


@inlined
def _name(output: Floats, channel: int, actual: float, expected: float) -> None:
    """In the first free place, unless the channel has one."""
    for at in range(_BLAME, len(output), 3):
        if output[at] < 0:
            output[at] = channel
            output[at + 1] = actual
            output[at + 2] = expected
        if output[at] == channel:
            break


@inlined
def _check_ranges(readings: Floats, table: Floats, output: Floats, rival: float) -> None:
    """The channel furthest outside its range is named if it scores above the `rival`, and any beyond a limit is."""
    furthest, edge = -1, 0.0
    for j in range(len(table)):
        reading = readings[j]
        if reading < table[j, LOW] or reading > table[j, HIGH]:
            output[_LIMIT] = _BEYOND_A_LIMIT
            _name(output, j, reading, table[j, LOW] if reading < table[j, LOW] else table[j, HIGH])
        if reading < table[j, LOWEST] or reading > table[j, HIGHEST]:
            nearest = table[j, LOWEST] if reading < table[j, LOWEST] else table[j, HIGHEST]
            outside = _clipped(abs(reading - nearest) / table[j, MARGIN], _FURTHEST)
            if outside > output[_RANGE]:
                output[_RANGE] = outside
                furthest = j
                edge = nearest
    if output[_RANGE] > rival:
        _name(output, furthest, readings[furthest], edge)


@inlined
def _find_culprits(view: Floats, precision: Floats, distance: float, pull: Floats, rest: Floats, found: Ints) -> int:
    """Take channels out, the worst first, until the rest are normal. Returns how many were `found`."""
    found[0] = _worst(pull, precision)
    if found[0] < 0 or distance <= 1:
        return int(found[0] >= 0)
    _copy(precision, rest)
    for count in range(1, len(found)):
        _marginalise(rest, found[count - 1])
        if _distance(view, rest, pull) <= 1:
            return count
        found[count] = _worst(pull, rest)
    return len(found)


@kernel
def culprits(view: Floats, precision: Floats) -> Ints:
    """All the channels that must be taken out for the distance to be at most 1."""
    values, marginal, pull = view.copy(), precision.copy(), np.empty(len(view))
    _leave_out_missing(values, precision, np.zeros(len(view), np.bool_), marginal)
    distance, found = _distance(values, marginal, pull), np.empty(len(view), np.int64)
    if distance <= 1:
        return found[:0]
    return found[: _find_culprits(values, marginal, distance, pull, np.empty_like(marginal), found)]


@inlined
def _surprise(offsets: Floats, precision: Floats, channel: int, culprits: Ints, rest: Floats) -> float:
    """How far a channel's offset lies from what the channels that are no culprits say of it."""
    if len(culprits) > 1:
        _copy(precision, rest)
        for other in culprits:
            if other != channel:
                _marginalise(rest, other)
    row, pull = rest[channel] if len(culprits) > 1 else precision[channel], 0.0
    for k in range(len(row)):
        pull += row[k] * offsets[k] if row[k] else 0.0
    return float(pull / row[channel]) if row[channel] > 0 else 0.0


@kernel
def judge(
    readings: Floats, views: Floats, table: Floats, precisions: Floats, excused: Floats, latest: Floats, outputs: Floats
) -> None:
    """Fill `outputs` with each frame's features and blame. `latest` is the output before them, and becomes the last."""
    width = len(table)
    marginals, is_missing = precisions.copy(), np.zeros((len(precisions), width), np.bool_)
    pulls, rest, found = np.empty((len(precisions), width)), np.empty((width, width)), np.empty(MOST_BLAMED, np.int64)
    for t in range(len(readings)):
        output, score = outputs[t], 0.0
        for at in range(_BLAME):
            score += latest[at] ** 2
        if score > 1 and latest[_BLAME] >= 0 and math.isnan(views[t, LEVEL, int(latest[_BLAME])]):
            for at in range(len(output)):  # to lose the channel that shows a fault is no recovery
                output[at] = latest[at]
            continue
        for at in range(len(output)):
            output[at] = 0.0 if at < _BLAME else -1.0
        for j in range(width):
            if excused[0, LEVEL, j] < views[t, LEVEL, j] < excused[1, LEVEL, j] and not (
                readings[t, j] < table[j, LOW] or readings[t, j] > table[j, HIGH]
            ):
                readings[t, j] = min(max(readings[t, j], table[j, LOWEST]), table[j, HIGHEST])
            for view in range(len(precisions)):
                if excused[0, view, j] < views[t, view, j] < excused[1, view, j]:
                    views[t, view, j] = np.nan
        top = LEVEL
        for view in range(len(precisions)):
            _leave_out_missing(views[t, view], precisions[view], is_missing[view], marginals[view])
            output[view] = _distance(views[t, view], marginals[view], pulls[view])
            top = view if output[view] > output[top] else top
        _check_ranges(readings[t], table, output, output[top])
        if output[top] > 1 or output[top] >= max(output[_RANGE], output[_LIMIT]):
            count = _find_culprits(views[t, top], marginals[top], output[top], pulls[top], rest, found)
            offsets = views[t, OFFSET]
            for j in range(width if top == LEVEL else 0):  # from the centre, in place of the slow level
                offsets[j] = _standard(readings[t, j], table[j])
            for j in found[:count]:
                surprise = _surprise(offsets, marginals[LEVEL if top == LEVEL else SHIFT], j, found[:count], rest)
                expected = table[j, CENTRE] + (_standard(readings[t, j], table[j]) - surprise) * table[j, DEVIATION]
                _name(output, j, readings[t, j], expected)
        for at in range(len(output)):
            latest[at] = output[at]
