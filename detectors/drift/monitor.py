"""The drift monitor. A cheap test runs on every item; when it rings, a sample of that source's items is diagnosed."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Floats, Indices, Ints
from beltwise.detectors.drift.rates import RateAlarm
from beltwise.detectors.drift.reference import MOST_NATS, Reference
from beltwise.detectors.drift.sensor import Finding, Sensor, listed, shifts_of
from beltwise.detectors.kernels.compiling import Fields, bare_kernel, inlined
from beltwise.detectors.kernels.vectors.lanes import (
    WIDTH,
    absolute,
    if_less,
    lanes_not_less,
    load_part,
    maximum,
    minimum,
    splat,
    store_part,
)
from beltwise.detectors.online.settings import Learning
from beltwise.detectors.parts.profile import CLIP

LEAST_SAMPLE, _MOST_SAMPLE = 32, 1024
"""Items from which a move is measured: enough to show one of a standard deviation, and of a tenth."""
_NUMBERS_IN_SAMPLES = 1 << 21
"""Of all sources together, which bounds a snapshot."""
_ALLOWANCE, _LIMIT = 0.2, 32.0
"""Of the CUSUMs, in standard deviations. A single one would ring by chance about once in a million items."""
_ILL_FITTING_WEIGHT = 4.0
"""So that CUSUM rises when more than one item in twenty fits no class."""
_MOST_LEEWAY = _ALLOWANCE
"""Nearly that many sound items may fit ill, and would ring without end. So once a source has been found sound, it is
allowed twice the share that it showed then, up to one in ten."""
_LEAST_FIT = 0.8
"""The share of a sample's items that must fit some class for it to be explained. In training it is 95 to 99%."""
_STILL = 0.25
"""A reading that stays this near its class's centre moves no CUSUM, so such items in a row are counted as well."""
_NATS_TO_RECOVER = 4 * MOST_NATS
"""So four items that fit only without a correction withdraw it, and chance never does."""
_RATE_WINDOW = 512
"""Items. A rate of 1% gives about five in each."""
_SEEN, _QUIET_FOR, _STILL_TO_SAMPLE, _MISFIT, _LEEWAY, _NORMAL, _AS_CORRECTED, _ILL_FITTING, _REJECTS = range(9)
"""The columns of the tallies."""
_RINGS, _SAMPLED, _IS_NORMAL, _IS_AS_CORRECTED, _WINDOW_ENDS = 1, 2, 4, 8, 16
"""Bits that say what is due after an item."""


class Seen(NamedTuple):
    """Decided items. Their mean frames, scores and anomaly score are those under each source's proposal."""

    slot: Ints
    means: Floats
    scores: Floats
    anomaly_score: Floats
    action: Indices
    uncorrected_anomaly_score: Floats
    """Without the proposal, but with any correction that is in force."""
    log_odds: Floats
    """Empty, or (2, items): of no correction against the one in force, and of that against the proposal."""


@inlined
def _accumulate(cusums: Floats, x: Floats, centre: Floats, scale: Floats, limit: float) -> bool:
    """Add one item to its source's CUSUMs, a vector of features at a time. Returns whether any has rung."""
    rising, falling, still, stop, rings = cusums[0], cusums[1], cusums[2], len(x), 0
    for at in range(0, stop, WIDTH):
        residual = (load_part(x, at, stop) - load_part(centre, at, stop)) * load_part(scale, at, stop)
        residual = if_less(absolute(residual), np.inf, maximum(minimum(residual, CLIP), -CLIP), 0.0)
        up = maximum(load_part(rising, at, stop) + residual - _ALLOWANCE, 0.0)
        down = maximum(load_part(falling, at, stop) - residual - _ALLOWANCE, 0.0)
        run = if_less(absolute(residual), _STILL, load_part(still, at, stop) + 1.0, 0.0)
        run = if_less(splat(0.0), absolute(residual), run, 0.0)
        store_part(rising, at, stop, up)
        store_part(falling, at, stop, down)
        store_part(still, at, stop, run)
        rings |= lanes_not_less(maximum(maximum(up, down), run), limit)
    return rings != 0


@bare_kernel
def _watch(
    tallies: Floats, cusums: Floats, fields: Fields, start: int, classes: tuple[Floats, Floats, float, int]
) -> tuple[int, int]:
    """Take items from `start` until one needs attention. Returns the next item, and what is due."""
    seen, (centres, scales, ill_fit, routine) = Seen(*fields), classes
    limit = _LIMIT + np.log(cusums.shape[2]) / _ALLOWANCE  # so that more features ring no more often
    for item in range(start, len(seen.slot)):
        tally, own, k = tallies[seen.slot[item]], cusums[seen.slot[item]], 0
        best = -np.inf
        for other in range(seen.scores.shape[1]):  # without priors, or a burst of a rare class would pass for drift
            score = seen.scores[item, other]
            k, best = other if score > best else k, max(score, best)
        rings = _accumulate(own, seen.means[item], centres[k], scales[k], limit)
        misfit = _ILL_FITTING_WEIGHT * (seen.anomaly_score[item] > ill_fit)
        tally[_MISFIT] = max(tally[_MISFIT] + misfit - (_ALLOWANCE + tally[_LEEWAY]), 0)
        due = _RINGS * (rings or tally[_MISFIT] > _LIMIT) | _SAMPLED * (tally[_STILL_TO_SAMPLE] == 1)
        for at in range(len(seen.log_odds)):
            tally[_NORMAL + at] = max(tally[_NORMAL + at] + seen.log_odds[at, item], 0.0)
            due |= (_IS_NORMAL << at) * (tally[_NORMAL + at] >= _NATS_TO_RECOVER)
        tally[_STILL_TO_SAMPLE] = max(tally[_STILL_TO_SAMPLE] - 1, 0)
        tally[_QUIET_FOR] += 1
        tally[_SEEN] += 1
        tally[_ILL_FITTING] += seen.uncorrected_anomaly_score[item] > ill_fit
        tally[_REJECTS] += seen.action[item] != routine
        if due := due | _WINDOW_ENDS * (np.int64(tally[_SEEN]) % _RATE_WINDOW == 0):
            return item + 1, due
    return len(seen.slot), 0


class Monitor(Struct):
    """Watches every source for drift. The arrays have a row for each source's slot."""

    tallies: Floats
    cusums: Floats
    """(sources, 3, features): of each reading's rise and fall from the centre of its class, and of its stillness."""
    sensors: dict[int, Sensor] = field(default_factory=dict)
    """Only those on which something has been noticed."""
    alarms: dict[int, tuple[RateAlarm, RateAlarm]] = field(default_factory=dict)
    """For the rates of ill-fitting and of rejected items."""
    empty_belt: dict[int, Floats] = field(default_factory=dict)
    """How each source first read it."""

    @classmethod
    def of(cls, features: int) -> "Monitor":
        return cls(np.zeros((0, _REJECTS + 1)), np.zeros((0, 3, features)))

    def make_room(self, slots: int) -> None:
        self.tallies = np.pad(self.tallies, ((0, slots), (0, 0)))
        self.cusums = np.pad(self.cusums, ((0, slots), (0, 0), (0, 0)))

    def forget(self, slot: int) -> None:
        """The slot is free for another source."""
        self.tallies[slot : slot + 1] = self.cusums[slot : slot + 1] = 0
        for by_slot in (self.sensors, self.alarms, self.empty_belt):
            by_slot.pop(slot, None)

    def sensor(self, slot: int) -> Sensor:
        return self.sensors.get(slot) or self.sensors.setdefault(slot, Sensor.of(self.cusums.shape[2]))

    def has_jumped(self, slot: int, serial: int) -> bool:
        """Whether a jump in the source's readings, away or back, was found just before that item."""
        return slot in self.sensors and self.sensors[slot].since == serial

    def watch(
        self,
        seen: Seen,
        raw_means: Floats,
        belts: list[Floats | None],
        serial: int,
        routine: int,
        reference: Reference,
        settings: Learning,
    ) -> tuple[int, list[Finding]]:
        """Take items until one changes a correction or a proposal, or has something to be said about it.

        Returns how many were taken, and what to say. `serial` is the number of the first.
        """
        classes, stop = (reference.centre, reference.inverse_spread, reference.model.novelty.ill_fit, routine), 0
        for slot, belt in zip(seen.slot.tolist(), belts, strict=True) if belts else ():
            if belt is not None and slot not in self.empty_belt:
                self.empty_belt[slot] = belt
        while stop < len(seen.slot):
            start, (stop, due) = stop, _watch(self.tallies, self.cusums, seen[:], stop, classes)
            if not (due or self.sensors):
                break
            slots = seen.slot[start:stop]
            for slot in self.sensors.keys() & slots.tolist() if self.sensors else ():
                if self.tallies[slot, _STILL_TO_SAMPLE] or (due & _SAMPLED and slot == slots[-1]):
                    self.sensors[slot].sample.append(raw_means[start:stop][slots == slot])
            slot, findings, has_changed = slots.item(-1), [], False
            if due & ~_WINDOW_ENDS:
                sensor = self.sensor(slot)
                before = np.stack([sensor.correction, sensor.proposal])
                if belts and (belt := belts[stop - 1]) is not None:
                    sensor.standards["the empty belt"] = np.stack([belt, self.empty_belt[slot]])
                findings = self._attend(slot, due, serial + stop, reference, settings)
                has_changed = not np.array_equal(before, [sensor.correction, sensor.proposal])
            if due & _WINDOW_ENDS:
                findings += self._ring_rates(slot, reference, settings)
            if findings or has_changed:
                return stop, findings
        return stop, []

    def _attend(self, slot: int, due: int, serial: int, reference: Reference, settings: Learning) -> list[Finding]:
        sensor, tally, findings = self.sensors[slot], self.tallies[slot], []
        most = min(_MOST_SAMPLE, max(_NUMBERS_IN_SAMPLES // (len(self.sensors) * self.cusums.shape[2]), LEAST_SAMPLE))
        if due & (_IS_NORMAL | _IS_AS_CORRECTED):
            findings = sensor.recover(reference, serial, bool(due & _IS_NORMAL))
            sensor.sample, sensor.least_sample = [], 0
            tally[_NORMAL] = tally[_AS_CORRECTED] = 0
            tally[_STILL_TO_SAMPLE] = most
        elif due & _SAMPLED:
            # A larger sample refines the estimate, and spares the work where nothing explains the items.
            tally[_STILL_TO_SAMPLE] = size = min(4 * sum(map(len, sensor.sample)), most)
            findings, fitting_share = sensor.diagnose(reference, serial)
            is_explained = fitting_share > _LEAST_FIT
            sensor.least_sample = 0 if is_explained else size
            if is_explained and not (sensor.proposes or sensor.grounds or sensor.is_suspect):
                tally[_STILL_TO_SAMPLE] = 0
                tally[_LEEWAY] = np.clip(2 * _ILL_FITTING_WEIGHT * (1 - fitting_share) - _ALLOWANCE, 0, _MOST_LEEWAY)
                del self.sensors[slot]
        else:  # the sooner it rang again, the larger the move, and the fewer items it takes to measure it
            size = min(max(tally[_QUIET_FOR], sensor.least_sample, LEAST_SAMPLE), most)
            if not 0 < tally[_STILL_TO_SAMPLE] <= size:
                sensor.sample, tally[_STILL_TO_SAMPLE] = [], size
        self.cusums[slot] = tally[_MISFIT] = tally[_QUIET_FOR] = 0
        return findings + sensor.review(reference, settings)

    def _ring_rates(self, slot: int, reference: Reference, settings: Learning) -> list[Finding]:
        tally, findings = self.tallies[slot], []
        alarms = self.alarms.get(slot) or self.alarms.setdefault(slot, (RateAlarm(), RateAlarm()))
        for alarm, column, what in zip(alarms, (_ILL_FITTING, _REJECTS), ("ill-fitting", "rejected"), strict=True):
            count, tally[column] = tally.item(column), 0
            if settings.alarms and (usual := alarm.rings(count)) is not None:
                before, now = usual / _RATE_WINDOW, count / _RATE_WINDOW
                moved = shifts_of(self.sensors[slot].proposal, reference) if slot in self.sensors else {}
                cause = f"features moved: {listed(moved)}" if moved else "no feature is known to have moved"
                detail = {"of": what, "before": before, "now": now, "features": moved}
                findings.append(Finding("drift", f"{what} items went from {before:.1%} to {now:.1%}; {cause}", detail))
        return findings
