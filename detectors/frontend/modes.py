"""The monitor's kernels for a machine with operating modes: which mode it is in, and whose scores count."""

import math

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.frontend import views as v
from beltwise.detectors.kernels.compiling import kernel

_MODE, _FRAMES_IN_MODE, _FRAMES_AWAY, _LATEST = range(4)
"""The state. It ends with the scores and blame that counted last."""
STATE_FIELDS = _LATEST + v.JUDGED
_HYSTERESIS = 2.0
"""Another mode must fit better by this much, so that a reading which sticks between two is judged by one of them."""
_FURTHEST = 1e9
_LASTING_FRAMES = 3
"""So many abnormal frames are a fault that a change of mode does not end."""


@kernel
def modes_of(frames: Floats, centres: Floats, spreads: Floats, state: Floats) -> tuple[Ints, Ints]:
    """Each frame's mode, from 1 on or 0 while none is known, and how many frames it has been in it.

    The channels with a spread vote by a Cauchy likelihood, so that a faulty one is outvoted however far off it is.
    """
    modes, ages, costs = np.empty(len(frames), np.int64), np.empty(len(frames), np.int64), np.empty(len(centres))
    for t in range(len(frames)):
        costs[:] = 0.0
        for j in range(len(spreads)):
            if spreads[j] > 0 and not math.isnan(frames[t, j]):
                for mode in range(len(centres)):
                    costs[mode] += math.log(1 + min(abs(frames[t, j] - centres[mode, j]) / spreads[j], _FURTHEST) ** 2)
        best, present = costs.argmin(), int(state[_MODE]) - 1
        state[_FRAMES_IN_MODE] += 1
        if costs[best] + _HYSTERESIS < (costs[present] if present >= 0 else costs.max()):
            state[_MODE] = best + 1
            state[_FRAMES_IN_MODE] = 0
        modes[t] = state[_MODE]
        ages[t] = state[_FRAMES_IN_MODE]
    return modes, ages


@kernel
def transients_of(modes: Ints, lags: Floats, swings: Floats, unknown_lags: float, state: Floats) -> Floats:
    """What earlier modes have left in each channel, as in a temperature: a first-order lag of each mode's swing.

    Nothing is known of the time before the first frame, so it is NaN for so many time constants. The `state` has a row
    for the lag, and one for its frames.
    """
    transients = np.zeros((len(modes), len(lags)))
    for t in range(len(modes)):
        mode = modes[t] - 1
        for j in range(len(lags) if mode >= 0 else 0):
            if lags[j]:
                state[0, j] += (swings[mode, j] - state[0, j]) / (lags[j] if state[1, j] else 1)
                state[1, j] += 1
                transients[t, j] = state[0, j] - swings[mode, j] if state[1, j] > unknown_lags * lags[j] else np.nan
    return transients


@kernel
def prefer_modes(
    outputs: Floats, in_mode: Floats, is_partial: Bools, leaving_frames: int, limit: float, state: Floats
) -> None:
    """Replace the overall `outputs` by the mode's own, unless the machine may be on its way to another mode.

    The last column of `in_mode` is the mode, or 0 where that has no scores. Where it `is_partial` it could not judge
    all channels, so an abnormal overall score stays.
    """
    for t in range(len(outputs)):
        if in_mode[t, -1]:
            score = 0.0
            for at in range(v.SCORES):
                score += in_mode[t, at] ** 2
            is_away = score * max(limit, 1.0) ** 2 > 1
            frames_away = state[_FRAMES_AWAY] + (1 if is_away else -1)
            state[_FRAMES_AWAY] = min(max(frames_away, 0), 2 * leaving_frames + _LASTING_FRAMES)
            stays = is_partial[t] and score <= 1 < (outputs[t, : v.SCORES] ** 2).sum()
            if (not is_away or frames_away > leaving_frames) and not stays:
                for at in range(outputs.shape[1]):
                    outputs[t, at] = in_mode[t, at]
            for at in range(v.JUDGED):
                state[_LATEST + at] = outputs[t, at]
        elif state[_FRAMES_AWAY] < leaving_frames + _LASTING_FRAMES:
            state[_FRAMES_AWAY] = 0
        elif (outputs[t, : v.SCORES] ** 2).sum() <= 1:
            for at in range(v.JUDGED):
                outputs[t, at] = state[_LATEST + at]
