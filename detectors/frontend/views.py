"""The monitor's kernels: four views of the channels, the levels that they follow, and the blame."""

import math
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.compiling import Fields, bare_kernel, inlined
from beltwise.detectors.kernels.contributions import (
    Pair,
    copy_matrix,
    leave_out_missing,
    marginalise,
    score_of,
    take_out,
    worst_channel,
)

GAUSSIAN_VIEWS = ("level", "shift", "change", "noise")
LEVEL, SHIFT, CHANGE, NOISE, FOLLOWED = range(5)
"""The views. Beside them stands, for the first two, how far the level that they take off has followed a fault."""
VIEWS, SHOWN = FOLLOWED, FOLLOWED + 2
_RANGE, _LIMIT, _BLAME = range(VIEWS, VIEWS + 3)
SCORES = _BLAME
MOST_BLAMED = 3
JUDGED = _BLAME + 3 * MOST_BLAMED
"""The columns of the output: the views' scores, these, from here on what is shown of each channel, and the mode."""
(
    CENTRE,
    DEVIATION,
    LAG_1,
    LAG_2,
    CHANGE_SPREAD,
    HELD_FRAMES,
    LOWEST,
    HIGHEST,
    MARGIN,
    DOUBT,
    HELD_PACE,
    LOW,
    HIGH,
    LIMITS,
) = range(14)
"""The rows of the table, which has a column for each channel. `LIMITS` begins one for each view."""
_READING, _BLANKS, _GAP, _COUNT, _RECENT, _BEFORE_1, _BEFORE_2, _ENERGY, _LATEST_ENERGY, _AGE, _SHARE, _UNREST = range(
    12
)
_BASE, _ABSORBED, _VARIANCE = range(12, 18, 2)
"""The rows of a source's state. Each of these begins two, for the level and the shift: the level that is taken off the
recent mean, how far that has followed a fault, and the mean contribution of the normal frames since training."""
_RESIDUAL, _TRANSIENT, LAGGING = range(_VARIANCE + 2, _VARIANCE + 5)
"""The level less what the others say of it, the part of the reading that earlier modes have left, and two rows for the
lag which gives that."""
EXCUSED = LAGGING + 2
STATE_ROWS = EXCUSED + 2 * VIEWS
"""The least of each view that was taught to be normal, and then the most."""

RECENT_FRAMES, _SHIFT_FRAMES, _NOISE_FRAMES = 6, 16, 16
"""Enough to bring a faint shift or a rise of noise out, and few enough to ring and to clear soon."""
_SUSPECT = 0.3
"""From this part of its limit on, a channel's level is held, so that a fault is not followed before it rings."""
HOLD_FRAMES = 2500
"""A level that is held still follows over so many frames, so that a harmless step does not ring for ever."""
_GROSS = 3.0
"""A fault of so many times the least that rings is followed no faster for being larger."""
_LARGEST_FOR_NOISE = 5.0
"""In spreads of the change. More of one jolt would pass for noise."""
_CALMING = 3
"""The noise is at most so many times that of as many latest frames, so that a burst stops ringing when it is over."""
_CALM_FRAMES = 40
"""For so long after a channel was abnormal its variance is not learnt, or a fault that comes and goes would be."""
_VARIANCE_FRAMES = 2500
"""The memory of that variance. A machine that has grown restless with the season does not stay so."""
_FURTHEST = 1e9
"""In deviations. An infinite reading counts as so far, which keeps all sums finite."""
_LARGEST_READING = 1e300
"""In place of infinity in the blame, which JSON could not hold."""
_TELLING = 15.0
"""About the contribution that rings in a Gaussian channel."""
_BEYOND_A_LIMIT = 5.0
"""Above the limit of every rate."""


class MonitorModel(NamedTuple):
    table: Floats
    precisions: Floats
    """(views, channels, channels)."""
    joint_limits: Floats
    """(views, 2): the usual squared Mahalanobis distance per channel, and how far the whole may exceed the usual."""
    trained_frames: float
    level_frames: float
    """The slow level follows over so many."""
    kept: float
    """The part of the slow level's drift that stays in the level view, so that no drift goes unseen for ever."""
    doubt: float
    """The part of every channel's doubt that comes from the length of training alone."""
    limit: float
    """Of the rate in use. It scales the scores, and changes nothing that a source remembers."""


def first_state(channels: int) -> Floats:
    state = np.zeros((STATE_ROWS, channels))
    state[[_READING, _BEFORE_1, _BEFORE_2]] = np.nan
    state[[_ENERGY, _LATEST_ENERGY]] = 1
    state[_GAP] = np.inf
    return state


def pause(state: Floats, frames: float) -> None:
    """So many frames have passed unseen. The levels stay."""
    state[[_READING, _BEFORE_1, _BEFORE_2]] = np.nan
    state[_COUNT] = 0
    state[[_ENERGY, _LATEST_ENERGY]] = 1
    state[_GAP] = np.maximum(state[_GAP], frames)


def workspace(channels: int) -> Fields:
    """For `watch`: marginal precisions and the channels that they lack, a spare precision, vectors, culprits, views."""
    matrices, lacking = np.empty((VIEWS + 1, channels, channels)), np.zeros((VIEWS, channels), np.bool_)
    vectors = np.empty((4, VIEWS + 1, channels))
    return matrices, lacking, vectors[:3], np.empty(MOST_BLAMED, np.int64), vectors[3]


@inlined
def _clipped(value: float, most: float) -> float:
    return min(max(value, -most), most)


@inlined
def _standard(reading: float, table: Floats, j: int) -> float:
    return _clipped((reading - table[CENTRE, j]) / table[DEVIATION, j], _FURTHEST)


@inlined
def _settled(state: Floats, j: int) -> float:
    return float(state[_READING, j] - state[_TRANSIENT, j])


@inlined
def _read(reading: float, transient: float, table: Floats, state: Floats, j: int) -> None:
    """A slow channel keeps its last reading. After a long dropout the recent mean begins anew."""
    if not math.isnan(reading):
        state[_BLANKS, j] = 0
        state[_READING, j] = _clipped(reading, _LARGEST_READING)
        state[_TRANSIENT, j] = transient
        return
    state[_BLANKS, j] += 1
    if state[_BLANKS, j] > table[HELD_FRAMES, j]:
        state[_READING, j] = np.nan
    if state[_BLANKS, j] > table[HELD_FRAMES, j] + RECENT_FRAMES:
        state[_COUNT, j] = 0
        state[_GAP, j] = max(state[_GAP, j], state[_BLANKS, j])


@inlined
def _resume(model: MonitorModel, state: Floats, j: int) -> None:
    """A channel is read for the first time, or after a dropout. One that wanders may have gone far meanwhile."""
    table, offset = model.table, state[_RECENT, j] - state[_BASE, j]
    usual = min(max(offset, _standard(table[LOWEST, j], table, j)), _standard(table[HIGHEST, j], table, j))
    gain = table[DOUBT, j] / (1 + table[DOUBT, j]) * min(state[_GAP, j] / model.level_frames, 1)
    if math.isinf(state[_GAP, j]):  # the same part for all channels, which keeps their relations
        state[_BASE, j] += model.doubt / (1 + model.doubt) * usual
    state[_BASE, j] += gain * (offset - usual)
    state[_ABSORBED, j] += gain * (offset - usual)


@inlined
def _has_jumped_back(model: MonitorModel, state: Floats, step: float, j: int) -> bool:
    """Whether an abnormal channel is suddenly back. Its recent mean would ring on, even after one wild reading."""
    away = state[_RECENT, j] - (1 - model.kept) * (state[_BASE, j] - state[_ABSORBED, j])
    is_sudden = abs(step) > _LARGEST_FOR_NOISE * model.table[CHANGE_SPREAD, j]
    return bool(state[_SHARE, j] > 1 and is_sudden and abs(away + step) < abs(away) / 2)


@inlined
def _look(model: MonitorModel, frame: Floats, transients: Floats, t: int, state: Floats, views: Floats) -> None:
    """Fill in each channel's views, with NaN for what is missing."""
    table = model.table
    for j in range(len(frame)):
        _read(frame[j], transients[t, j] if len(transients) else 0.0, table, state, j)
        jump = level = shift = change = noise = np.nan
        if not math.isnan(state[_READING, j]):
            step = _standard(_settled(state, j), table, j) - state[_RECENT, j]
            if _has_jumped_back(model, state, step, j):
                state[_RECENT, j] += step
                state[_BEFORE_1, j] = np.nan
                state[_GAP, j] = 1  # its shift begins anew too
                step = 0.0
            state[_COUNT, j] = min(state[_COUNT, j] + 1, RECENT_FRAMES)
            state[_RECENT, j] += step / state[_COUNT, j]
            if state[_COUNT, j] == RECENT_FRAMES:
                jump, recent = step, state[_RECENT, j]
                if state[_GAP, j]:
                    _resume(model, state, j)
                else:
                    shift = recent - state[_BASE + SHIFT, j]
                level = recent - (1 - model.kept) * state[_BASE, j]
                predicted = table[LAG_1, j] * state[_BEFORE_1, j] + table[LAG_2, j] * state[_BEFORE_2, j]
                change = (jump - predicted) / table[CHANGE_SPREAD, j]
                if not math.isnan(change):
                    energy = _clipped(change, _LARGEST_FOR_NOISE) ** 2
                    state[_LATEST_ENERGY, j] += (energy - state[_LATEST_ENERGY, j]) / _CALMING
                    state[_ENERGY, j] += (energy - state[_ENERGY, j]) / _NOISE_FRAMES
                    state[_ENERGY, j] = min(state[_ENERGY, j], 1 + _CALMING * state[_LATEST_ENERGY, j])
                spread = math.sqrt(state[_ENERGY, j])
                noise = (spread - 1) * max(2 - spread, 1)  # a sensor that sticks counts like thrice the noise
        state[_BEFORE_2, j] = state[_BEFORE_1, j]
        state[_BEFORE_1, j] = jump
        views[LEVEL, j] = level
        views[SHIFT, j] = shift
        views[CHANGE, j] = change
        views[NOISE, j] = noise


@inlined
def _limits_now(model: MonitorModel, state: Floats, view: int, limits: Floats) -> Pair:
    """Fill in the channels' limits, and return the joint one. A level that stirs more than in training gets room.

    After a long recording it must stir twice as much for that, which a short one could not vouch for.
    """
    most, trust = 1.0, 0.5 + model.doubt / (1 + model.doubt)
    for j in range(len(limits)):
        room = min(max(trust * state[_VARIANCE + view, j], 1.0), 1 + model.table[DOUBT, j]) if view <= SHIFT else 1.0
        limits[j] = room * model.table[LIMITS + view, j]
        most = max(most, room)
    return model.joint_limits[view, 0], most * model.joint_limits[view, 1]


@inlined
def _is_excused(value: float, state: Floats, view: int, j: int) -> bool:
    """Whether it is within what was taught, from the present level or from the one before."""
    least, most = state[EXCUSED + view, j], state[EXCUSED + VIEWS + view, j]
    return bool(least < value < most or (view == LEVEL and least < value + state[_ABSORBED, j] < most))


@inlined
def _take_back(
    state: Floats, view: int, values: Floats, precision: Floats, joint: Pair, score: float, vectors: Floats
) -> bool:
    """Whether the suspects are back where they were before their levels followed them. Then so are the levels.

    Otherwise a fault's end would ring as another. And a machine that runs just as in training never rings by its level.
    """
    shares, limits, spare = vectors[1, view], vectors[2, view], vectors[:, VIEWS]
    if (
        view == LEVEL
        and score > 1
        and score_of(state[_RECENT], precision, limits, joint, spare[0], spare[1]) < _SUSPECT
    ):
        state[_BASE] = 0.0
        state[_ABSORBED] = 0.0
        return True
    for j in range(len(values)):
        spare[2, j] = values[j] + (state[_ABSORBED + view, j] if shares[j] >= _SUSPECT else 0.0)
    if score_of(spare[2], precision, limits, joint, spare[0], spare[1]) >= score / 2:
        return False
    for j in range(len(values)):
        if shares[j] >= _SUSPECT:
            state[_BASE + view, j] -= state[_ABSORBED + view, j]
            state[_ABSORBED + view, j] = 0.0
    return True


@inlined
def _follow(
    model: MonitorModel, state: Floats, view: int, values: Floats, precision: Floats, score: float, vectors: Floats
) -> None:
    """Move the levels that the view takes off. One whose channel is missing goes with the others."""
    pull, shares = vectors[0, view], vectors[1, view]
    pace = 1 / (model.level_frames if view == LEVEL else _SHIFT_FRAMES)
    for j in range(len(values)):
        base, offset = state[_BASE + view, j], state[_RECENT, j] - state[_BASE + view, j]
        if not precision[j, j] > 0:
            step = pace * (pull[j] - model.kept * base if view == LEVEL else pull[j])
            if view == SHIFT and state[_GAP, j] and state[_COUNT, j] == RECENT_FRAMES:
                step = offset - pull[j]
                state[_GAP, j] = 0
        elif shares[j] < _SUSPECT:
            step = pace * offset
            state[_ABSORBED + view, j] *= 1 - 1 / HOLD_FRAMES
        else:
            is_held = view == LEVEL and not _is_excused(values[j], state, view, j)
            step = offset * (min(_GROSS / math.sqrt(score), 1) * model.table[HELD_PACE, j] if is_held else pace)
            state[_ABSORBED + view, j] += step
        state[_BASE + view, j] = base + step
        if view == LEVEL and precision[j, j] > 0:
            state[_RESIDUAL, j] = pull[j] / precision[j, j]
        elif view == LEVEL and math.isnan(values[j]) and state[_COUNT, j] == RECENT_FRAMES:
            # Left behind, it would break its relations when the next reading comes.
            state[_RECENT, j] = (1 - model.kept) * base + pull[j] + state[_RESIDUAL, j]


@inlined
def _remember(model: MonitorModel, state: Floats, view: int, shares: Floats, limits: Floats) -> None:
    """A channel's variance since training is a mean over its latest normal frames, which begins at 0."""
    for j in range(len(shares)):
        if view == LEVEL:
            state[_SHARE, j] = shares[j]
            state[_AGE, j] += shares[j] > 0
            state[_UNREST, j] = max(state[_UNREST, j] - 1, 0)
        if shares[j] >= 1:
            state[_UNREST, j] = _CALM_FRAMES
        if view <= SHIFT and shares[j] and not state[_UNREST, j]:
            surplus = shares[j] * limits[j] - state[_VARIANCE + view, j]
            state[_VARIANCE + view, j] += surplus / min(model.trained_frames + state[_AGE, j], _VARIANCE_FRAMES)


@inlined
def _name(output: Floats, channel: int, actual: float, expected: float) -> None:
    """In the first free place, unless the channel has one."""
    for at in range(_BLAME, JUDGED, 3):
        if output[at] < 0:
            output[at] = channel
            output[at + 1] = actual
            output[at + 2] = expected
        if output[at] == channel:
            break


@inlined
def _check_ranges(table: Floats, state: Floats, levels: Floats, output: Floats, rival: float) -> None:
    """The channel furthest outside its range is named if it scores above the `rival`, and any beyond a limit is."""
    furthest, edge = -1, 0.0
    for j in range(len(levels)):
        reading = state[_READING, j]
        if reading < table[LOW, j] or reading > table[HIGH, j]:
            output[_LIMIT] = _BEYOND_A_LIMIT
            _name(output, j, reading, table[LOW, j] if reading < table[LOW, j] else table[HIGH, j])
        reading = _settled(state, j)
        if (reading < table[LOWEST, j] or reading > table[HIGHEST, j]) and not _is_excused(levels[j], state, LEVEL, j):
            nearest = table[LOWEST, j] if reading < table[LOWEST, j] else table[HIGHEST, j]
            outside = _clipped(abs(reading - nearest) / table[MARGIN, j], _FURTHEST)
            if outside > output[_RANGE]:
                output[_RANGE] = outside
                furthest = j
                edge = nearest + state[_TRANSIENT, j]
    if output[_RANGE] > rival:
        _name(output, furthest, state[_READING, furthest], edge)


@inlined
def _without_excused(values: Floats, state: Floats, view: int, precision: Floats, rest: Floats) -> bool:
    """Whether any channel does what was taught to be normal. `rest` is then the precision of the others."""
    found = False
    for j in range(len(values)):
        if _is_excused(values[j], state, view, j):
            if not found:
                copy_matrix(precision, rest)
            found = True
            marginalise(rest, j)
    return found


@inlined
def _suspect(shares: Floats, suspicion: Floats) -> None:
    """When two channels' relation breaks, they contribute about alike. The culprit has moved in other views too."""
    for j in range(len(suspicion)):
        suspicion[j] = 0.0
        for view in range(VIEWS):
            suspicion[j] += _TELLING * min(shares[view, j], 1.0)


@inlined
def _blame(model: MonitorModel, state: Floats, views: Floats, top: int, work: Fields, output: Floats) -> None:
    """Name the culprits of the `top` view. What is expected of one is its level, and what the others say of it."""
    matrices, lacking, vectors, found, _ = work
    rest, spare, limits = matrices[VIEWS], vectors[:, VIEWS], vectors[2, top]
    view = LEVEL if top == LEVEL or output[LEVEL] > model.limit else SHIFT
    is_partial = leave_out_missing(views[view], model.precisions[view], lacking[view], matrices[view])
    precision = matrices[view] if is_partial else model.precisions[view]
    _suspect(vectors[1], spare[2])
    found[0] = worst_channel(vectors[1, top], limits, spare[2])
    count = int(found[0] >= 0)
    if output[top] > model.limit:
        is_partial = leave_out_missing(views[top], model.precisions[top], lacking[top], matrices[top])
        own = matrices[top] if is_partial else model.precisions[top]
        if not _without_excused(views[top], state, top, own, rest):
            copy_matrix(own, rest)
        joint = _limits_now(model, state, top, limits)
        count = take_out(views[top], rest, limits, joint, model.limit, spare, found)
    part = 1 - model.kept if view == LEVEL else 1.0
    if count > 1:
        copy_matrix(precision, rest)
        for j in found[:count]:
            marginalise(rest, j)
    for j in found[:count]:
        said = 0.0
        for k in range(views.shape[1]):
            if k != j and precision[k, k] > 0 and precision[j, j] > 0:
                weight = rest[k, j] if count > 1 else -precision[k, j] / precision[j, j]
                said += weight * (_standard(_settled(state, k), model.table, k) - part * state[_BASE + view, k])
        level, centre = part * state[_BASE + view, j], model.table[CENTRE, j] + state[_TRANSIENT, j]
        _name(output, j, state[_READING, j], centre + (level + said) * model.table[DEVIATION, j])


@bare_kernel
def watch(
    frames: Floats, transients: Floats, fields: Fields, state: Floats, latest: Floats, work: Fields, outputs: Floats
) -> None:
    """Fill `outputs` with each frame's scores, blame and views. `latest` holds the first two of the frame before.

    The `transients` are taken off the frames. They may have no rows.
    """
    model = MonitorModel(*fields)
    matrices, lacking, vectors, _, views = work
    width, is_taught = frames.shape[1], False
    for excused in state[EXCUSED:].flat:
        is_taught |= excused != 0
    for t in range(len(frames)):
        output, top = outputs[t], LEVEL
        _look(model, frames[t], transients, t, state, views)
        for j in range(width):
            for view in range(VIEWS):
                output[JUDGED + view * width + j] = views[view, j]
            for view in range(SHIFT + 1):
                followed = np.nan if math.isnan(views[view, j]) else state[_ABSORBED + view, j]
                output[JUDGED + (FOLLOWED + view) * width + j] = followed
        output[-1] = 0
        for at in range(JUDGED):
            output[at] = 0.0 if at < _BLAME else -1.0
        for view in range(VIEWS):
            values, pull, shares, limits = views[view], vectors[0, view], vectors[1, view], vectors[2, view]
            is_partial = leave_out_missing(values, model.precisions[view], lacking[view], matrices[view])
            precision = matrices[view] if is_partial else model.precisions[view]
            joint = _limits_now(model, state, view, limits)
            output[view] = score_of(values, precision, limits, joint, pull, shares)
            score = output[view]
            if view <= SHIFT and not (
                score >= _SUSPECT and _take_back(state, view, values, precision, joint, score, vectors)
            ):
                _follow(model, state, view, values, precision, score, vectors)
            _remember(model, state, view, shares, limits)
            if is_taught and _without_excused(values, state, view, precision, matrices[VIEWS]):
                output[view] = min(output[view], score_of(values, matrices[VIEWS], limits, joint, pull, shares))
            top = view if output[view] > output[top] else top
        _check_ranges(model.table, state, views[LEVEL], output, output[top])
        if output[top] > model.limit or output[top] >= max(output[_RANGE], output[_LIMIT]):
            _blame(model, state, views, top, work, output)
        before = 0.0
        for at in range(_BLAME):
            output[at] /= model.limit
            before += latest[at] ** 2
        # To lose the channel that shows a fault is no recovery.
        is_lost = before > 1 and latest[_BLAME] >= 0 and math.isnan(views[LEVEL, int(latest[_BLAME])])
        for at in range(JUDGED):
            latest[at] = output[at] = latest[at] if is_lost else output[at]
