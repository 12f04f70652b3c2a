"""Features that stick or fall silent, found without any setting. Training says which of them may repeat."""

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.kernels.compiling import bare_kernel, inlined
from beltwise.detectors.model import Model
from beltwise.detectors.parts.profile import CLIP
from beltwise.detectors.rows import sealed

_REPEATS = 100
"""Items in a row. Even a reading that four items in five share does not last so long by chance."""
_VALUE, _BLANK = range(2)
_STEP, _MOST_REST = 4, 500
"""A feature's rest gains 1 for each repeat until its run is long, and loses a step for each change. So a coarse, slow
sensor, which training may have seen too seldom to know, earns rest beyond that of its present run. A lively one that
hangs does not."""
_COMMON = 0.1
"""A class is common if its prior is at least this share of the largest."""
_TOLD_APART, _NOT_TOLD_APART = 2.0, 1.0
"""Distances between two classes, in standard deviations."""


@inlined
def _next_runs(x: float, last: float, repeats: int, blanks: int) -> tuple[int, int]:
    """The runs of one value and of none, after this reading. A blank does not end a run of one value."""
    is_blank = x != x
    return (repeats if is_blank else repeats * (x == last) + 1), (blanks + 1) * is_blank


@inlined
def _is_lively(repeats: Ints, blanks: Ints, rest: NDArray[np.int16]) -> bool:
    """Whether an item that moves every reading would leave a source's runs and rests as they are."""
    unusual = 0
    for j in range(len(rest)):
        unusual |= (repeats[j] ^ 1) | blanks[j] | (rest[j] + _MOST_REST)
    return unusual == 0


@inlined
def _all_move(x: Floats, last: Floats, features: int) -> bool:
    resting = 0
    for j in range(features):
        resting |= not abs(x[j] - last[j]) > 0
    return resting == 0


@bare_kernel
def _count_runs(
    readings: Floats,
    runs: Ints,
    rests: NDArray[np.int16],
    frames: Floats,
    bounds: Ints,
    slot: Ints,
    item: int,
    is_forced: bool,
) -> int:
    """Take items from this one on until one begins or ends a long run, and return its index. That one is taken only if
    `is_forced`."""
    while item < len(slot):
        own, first = slot[item], item
        last, repeats, blanks, rest = readings[own], runs[own, _VALUE], runs[own, _BLANK], rests[own]
        if _is_lively(repeats, blanks, rest):  # the usual items, of which only the latest leaves a trace
            latest = last
            while item < len(slot) and slot[item] == own and _all_move(frames[bounds[item]], latest, len(last)):
                latest = frames[bounds[item]]
                item += 1
        if item > first:
            for j in range(len(last)):
                last[j] = frames[bounds[item - 1], j]
            continue
        x, changes = frames[bounds[item]], False
        for j in range(len(last)):
            repeated, blank = _next_runs(x[j], last[j], repeats[j], blanks[j])
            changes |= (repeated >= _REPEATS) != (repeats[j] >= _REPEATS)
            changes |= (blank >= _REPEATS) != (blanks[j] >= _REPEATS)
        if changes and not is_forced:
            return item
        for j in range(len(last)):
            gain = (x[j] == last[j] and repeats[j] < _REPEATS) - _STEP * (x[j] == x[j] and x[j] != last[j])
            rest[j] = min(max(rest[j] + gain, -_MOST_REST), _MOST_REST)
            repeats[j], blanks[j] = _next_runs(x[j], last[j], repeats[j], blanks[j])
            last[j] = x[j] if x[j] == x[j] else last[j]
        item += 1
    return len(slot)


class Faults(Struct):
    """One source's failed features, by index."""

    health: dict[int, str]
    ignored: list[int]
    """Those that are stuck at a value which would let every item pass for a common one, or all if the whole frame
    repeats. They count as missing."""
    is_blind: bool
    """The other features cannot tell some class from the commonest, so every item gets the fallback."""


class Health(Struct):
    """Counts repeated readings in items' first frames."""

    readings: Floats
    """(sources, features): the latest that were not blank."""
    runs: Ints
    """(sources, 2, features): how many items in a row have had that value, and how many none."""
    rests: NDArray[np.int16]
    """(sources, features): how much more each has lately repeated than changed."""
    faults: dict[int, Faults] = field(default_factory=dict)

    @classmethod
    def of(cls, features: int) -> "Health":
        return cls(np.zeros((0, features)), np.zeros((0, 2, features), np.int64), np.zeros((0, features), np.int16))

    def make_room(self, slots: int) -> None:
        self.readings = np.pad(self.readings, ((0, slots), (0, 0)))
        self.runs = np.pad(self.runs, ((0, slots), (0, 0), (0, 0)))
        self.rests = np.pad(self.rests, ((0, slots), (0, 0)))

    def forget(self, slot: int) -> None:
        """The slot is free for another source."""
        self.readings[slot : slot + 1] = self.runs[slot : slot + 1] = self.rests[slot : slot + 1] = 0
        self.faults.pop(slot, None)

    def steady_for(self, slot: int) -> int:
        """How many more of a source's items can change no feature's health, or 1 if the next can."""
        return max(_REPEATS - 1 - int(self.runs[slot].max()), 1) if slot < len(self.runs) else _REPEATS - 1

    def take_steady(self, frames: Floats, bounds: Ints, slot: Ints, start: int) -> int:
        """Take the items from `start` up to the first that may change a feature's health, and return its index."""
        return _count_runs(self.readings, self.runs, self.rests, frames, bounds, slot, start, False)

    def change(self, slot: int, frame: Floats, model: Model, rule: Rule) -> dict[int, str]:
        """Take that item's first frame. Returns the new health of each feature that it changes."""
        _count_runs(self.readings, self.runs, self.rests, sealed(frame[None]), np.arange(2), np.array([slot]), 0, True)
        frame, (repeated, silent) = self.readings[slot], self.runs[slot] >= _REPEATS
        before = self.faults.pop(slot, Faults({}, [], False)).health
        centre, spread = model.profile or np.zeros((2, len(model.labels), len(frame)))
        stuck = repeated & ~silent & np.isfinite(frame) & (spread > 0).all(axis=0) & (self.rests[slot] <= _REPEATS)
        health = {at: "stuck" if stuck[at] else "silent" for at in np.flatnonzero(stuck | silent).tolist()}
        if health:
            common = rule.priors >= _COMMON * rule.priors.max()
            ignored = stuck & (abs(frame - centre) < CLIP * spread)[common].any(axis=0)
            ignored |= stuck.any() and (repeated | silent).all()  # the sensor has hung, so no reading is this item's
            has_safe_action = rule.fallback < rule.loss.shape[1]  # without one, the best guess stands
            is_blind = has_safe_action and cannot_tell_apart(ignored | silent, centre, spread, rule)
            self.faults[slot] = Faults(health, np.flatnonzero(ignored).tolist(), is_blind)
        return {at: health.get(at, "healthy") for at in sorted(before | health) if before.get(at) != health.get(at)}


def cannot_tell_apart(lost: Bools, centre: Floats, spread: Floats, rule: Rule) -> bool:
    """Whether only the `lost` features tell some class that needs another action from the commonest."""
    commonest, to_catch = rule.priors.argmax(), rule.loss.argmin(axis=1) != rule.routine
    variances = (spread**2 + spread[commonest] ** 2) / 2
    squares = np.divide((centre - centre[commonest]) ** 2, variances, out=np.zeros_like(centre), where=variances > 0)
    whole, left = np.sqrt(squares.sum(axis=1)), np.sqrt(squares[:, ~lost].sum(axis=1))
    return bool((to_catch & (whole > _TOLD_APART) & (left < _NOT_TOLD_APART)).any())
