"""Finding a machine's operating modes in a recording: lasting states with clear gaps between them."""

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.frontend import modes as kernels
from beltwise.detectors.frontend.monitor import Switching

_MOST_MODES, _LEAST_FRAMES, _LEAST_STAY = 8, 150, 40
"""A state that is rarer or briefer is part of a mode, which gives room to the channels that show it."""
_MOST_SEEN_ONCE = 2
"""With more, and a third of all visits, the next state is likely to be new: they are set-points, and no modes."""
_QUANTILES = 200
_IN_TRANSIT = (1, 4, 12)
"""So many of the quantiles may lie within a gap."""
_LEAST_GAP = 0.15
"""Of the channel's range. Smaller ones lie between the set-points of a channel that may take any."""
_CONTRAST = 5
"""Readings lie so many times thinner in a gap than on both sides, and it is so many steps of the sensor wide."""
_APART = 5
"""In spreads: a channel that lies so far from a mode's centre is not in it."""
_MEDIAN_DEVIATION = 0.6745
_MOST_SAMPLED, _MOST_FOR_LAGS = 50_000, 4000
_QUICK_FRAMES = 15
"""For so long after a change any channel may be on its way, and would seem to lag."""
_LAGS_TRIED, _SPANS_A_STAY = 40, 4
_LAG_LEAVES = 0.25
"""A lag is real if it leaves at most this share of the variance that neither the modes nor noise explain."""


def find_modes(frames: Floats, resolution: Floats) -> tuple[Switching, Ints, Floats] | None:
    """How to tell the modes; each frame's, from 1 on or 0 during a change; and the frames less their transients."""
    stride = len(frames) // _MOST_SAMPLED + 1
    unsplit, groups = [np.arange(0, len(frames), stride)], list[Ints]()
    while unsplit:
        rows = unsplit.pop(0)
        sides = _split(frames, rows, stride, resolution) if len(unsplit) + len(groups) + 1 < _MOST_MODES else []
        unsplit += sides
        groups += [] if sides else [rows]
    if len(groups) < 2:
        return None
    centres = np.array([_medians(frames[rows]) for rows in groups])
    deviations = [_medians(abs(frames[rows] - centre)) for rows, centre in zip(groups, centres, strict=True)]
    spreads = np.fmax.reduce(deviations) / _MEDIAN_DEVIATION + resolution / 12**0.5
    spreads = np.where(np.ptp(centres, axis=0) > _APART * spreads, spreads, 0)
    centres = np.nan_to_num(centres)
    modes, ages = kernels.modes_of(frames, centres, spreads, np.zeros(kernels.STATE_FIELDS))
    lags, settled, swings = _lags(frames, modes, ages, len(centres))
    if spreads[lags == 0].any():  # a channel that lags would vote for the mode before
        spreads[lags > 0] = 0
        modes, ages = kernels.modes_of(frames, centres, spreads, np.zeros(kernels.STATE_FIELDS))
        lags, settled, swings = _lags(frames, modes, ages, len(centres))
    lags[spreads > 0] = 0
    centres = np.where(lags > 0, settled, centres)

    is_off = np.zeros(len(frames), bool)
    for j in np.flatnonzero(spreads):
        is_off |= abs(frames[:, j] - centres[modes - 1, j]) > _APART * spreads[j]
    changes = np.flatnonzero(np.diff(modes, prepend=modes[0]))
    visits = np.bincount(modes[np.append(0, changes)])[1:]
    if not len(changes) or np.count_nonzero(visits == 1) > max(_MOST_SEEN_ONCE, len(changes) / 3):
        return None
    longest = len(frames) // (len(changes) + 1) // 4
    leaving, settling = _frames_off(is_off, changes - 1, -1, longest), _frames_off(is_off, changes, 1, longest)
    switching = Switching(
        centres=centres.tolist(),
        spreads=spreads.tolist(),
        lags=lags.tolist(),
        swings=swings.tolist(),
        leaving_frames=leaving,
        settling_frames=settling,
    )
    if lags.any():
        frames = frames - switching.transients(modes, 0.0, np.zeros((2, len(lags))))
    modes[ages < settling] = 0
    modes[np.maximum(changes[:, None] - 1 - np.arange(leaving), 0)] = 0
    if np.bincount(modes, minlength=len(groups) + 1)[1:].min() < _LEAST_FRAMES / 2:
        return None
    return switching, modes, frames


def _lags(frames: Floats, modes: Ints, ages: Ints, count: int) -> tuple[Floats, Floats, Floats]:
    """Each channel's time constant or 0, where it settles in each mode, and the part of that which lags.

    They are fitted to differences, in which a daily cycle or a drift counts for little.
    """
    from scipy.signal import lfilter

    width, stride = frames.shape[1], len(frames) // _MOST_SAMPLED + 1
    lags, settled, swings = np.zeros(width), np.zeros((count, width)), np.zeros((count, width))
    is_in = (modes[::stride, None] == np.arange(1, count + 1)).astype(float)
    stays = np.count_nonzero(np.diff(modes)) + 1
    rows = np.flatnonzero((modes[::stride] > 0) & (ages[::stride] >= _QUICK_FRAMES))
    rows = rows[:: len(rows) // _MOST_FOR_LAGS + 1]
    tried = np.geomspace(_QUICK_FRAMES / 3, max(len(frames) / stays, _QUICK_FRAMES), _LAGS_TRIED)
    present, entered = is_in[rows], np.diff(is_in, axis=0, prepend=is_in[:1])
    left = [-lfilter([memory], [1, -memory], entered, axis=0)[rows] for memory in (1 - 1 / tried) ** stride]
    terms = np.array([np.hstack([present, each]) for each in left])
    for j, column in enumerate(frames[rows * stride].T):
        is_read = np.isfinite(column)
        if is_read.sum() < _LEAST_STAY:
            continue
        own, readings, span = terms[:, is_read], column[is_read], is_read.sum() // (_SPANS_A_STAY * stays) + 1
        moves, steps = own[:, span:] - own[:, :-span], readings[span:] - readings[:-span]
        weights = np.linalg.pinv(moves.mT @ moves, 1e-9, hermitian=True) @ (steps @ moves)[..., None]
        errors = (steps - (moves @ weights)[..., 0]).var(axis=1)
        plain = steps - moves[0, :, :count] @ np.linalg.lstsq(moves[0, :, :count], steps)[0]
        noise = (np.median(abs(np.diff(readings))) / _MEDIAN_DEVIATION) ** 2 + (1e-6 * abs(readings).max()) ** 2
        if plain.var() - errors[best := errors.argmin()] > max((1 - _LAG_LEAVES) * (plain.var() - noise), noise / 4):
            lags[j], swings[:, j] = tried[best], weights[best, count:, 0]
            settled[:, j] = np.linalg.lstsq(present[is_read], readings - own[best, :, count:] @ swings[:, j])[0]
    return lags, settled, swings


def _medians(frames: Floats) -> Floats:
    return np.array([np.median(each[~np.isnan(each)]) if np.isfinite(each).any() else np.nan for each in frames.T])


def _split(frames: Floats, rows: Ints, stride: int, resolution: Floats) -> list[Ints]:
    """The rows on each side of the widest clear gap in any channel, or nothing. A blank goes with the last reading."""
    widest, sides = _LEAST_GAP, list[Ints]()
    for j, step in enumerate(resolution):
        is_read = np.isfinite(column := frames[rows, j])
        if is_read.sum() < _LEAST_STAY:
            continue
        share, low, high = _widest_gap(column[is_read], step, _LEAST_FRAMES / stride / len(rows))
        # A channel that wanders leaves gaps between a mode's visits, but passes through them in the other modes.
        is_within = (frames[::stride, j] > low) & (frames[::stride, j] < high)
        if share > widest and is_within.sum() <= 2 * is_within[rows // stride].sum() + len(is_within) / _QUANTILES:
            is_above = (column[is_read] > (low + high) / 2)[np.maximum(is_read.cumsum() - 1, 0)]
            stays = np.count_nonzero(np.diff(is_above)) / 2 + 1
            if min(is_above.sum(), (~is_above).sum()) * stride / stays >= _LEAST_STAY:
                widest, sides = share, [rows[~is_above], rows[is_above]]
    return sides


def _widest_gap(readings: Floats, step: float, least_share: float) -> tuple[float, float, float]:
    """Its share of the range, and its ends. At least `least_share` of the readings lie on each side."""
    quantiles, widest = np.quantile(readings, (np.arange(_QUANTILES) + 0.5) / _QUANTILES), (0.0, 0.0, 0.0)
    for within in _IN_TRANSIT:
        side = max(int(least_share * _QUANTILES), within + 1)
        at = np.arange(side, _QUANTILES - side - within)
        low, high = quantiles[at], quantiles[at + within]
        beside = np.maximum(low - quantiles[at - within], quantiles[at + 2 * within] - high)
        gaps = np.where(high - low > _CONTRAST * np.maximum(beside, step), high - low, 0)
        if gaps.any():
            widest = max(widest, (gaps.max() / np.ptp(quantiles), low[gaps.argmax()], high[gaps.argmax()]))
    return widest


def _frames_off(is_off: Bools, edges: Ints, way: int, longest: int) -> int:
    """For how many frames from the `edges` the machine is between modes, with room for a slower change."""
    beyond = is_off[np.clip(edges[:, None] + way * np.arange(longest + 1), 0, len(is_off) - 1)]
    lengths = np.logical_and.accumulate(beyond, axis=1).sum(axis=1)
    return int(min(1.5 * np.quantile(lengths, 0.9, method="higher") + 1, longest))
