"""Following a sensor's drift without labels, and raising the alarm about it."""

from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.learning.settings import Learning
from beltwise.detectors.model import Model
from beltwise.stream.feedback import windows as w
from beltwise.stream.feedback.alarms import Alarm
from beltwise.stream.feedback.windows import Seen, Windows, Yardstick

_COMMON_SHARE, _MOST_GAIN, _WINDOWS_FOR_THE_USUAL = 0.1, 2.0, 32
_MENDED_SHARE, _WORSE_SHARE, _NOTABLE_SHIFT, _NAMED_RESIDUAL = 0.8, 0.1, 0.5, 0.25


class Finding(NamedTuple):
    event: str
    message: str
    detail: dict[str, Any]


class Watcher(Struct):
    windows: Windows
    centre: Floats
    inverse_spread: Floats
    has_moved: bool = False
    alarms: dict[int, tuple[Alarm, Alarm]] = field(default_factory=dict)
    """For each source's fit and reject rate."""
    reported: dict[int, Floats] = field(default_factory=dict)
    """Each source's shift when it was last reported."""

    @classmethod
    def of(cls, model: Model) -> "Watcher":
        classes, features = len(model.labels), len(model.features)
        centre, spread = model.profile or np.zeros((2, classes, features))
        inverse = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        return cls(_new_windows(0, classes, features), centre, inverse)

    def _make_room(self, sources: int) -> None:
        more = _new_windows(max(sources - len(self.windows.tally), sources // 2), *self.centre.shape)
        self.windows = Windows._make(map(np.concatenate, zip(self.windows, more, strict=True)))

    def add_class(self, k: int) -> None:
        self.centre, self.inverse_spread = (
            np.insert(each, k, 0, axis=0) for each in (self.centre, self.inverse_spread)
        )
        self.windows = self.windows._replace(mix=np.insert(self.windows.mix, k, 0, axis=1))

    def corrected(self, frames: Floats, bounds: Ints, slot: Ints) -> Floats:
        return w.correct(frames, bounds, slot, self.windows.correction)

    def yardstick(self, model: Model, rule: Rule, following: Floats) -> Yardstick:
        common, move = rule.priors >= _COMMON_SHARE * rule.priors.max(), np.empty((2, len(model.features)))
        limits = model.novelty.ill_fit, rule.routine, int(rule.priors.argmax())
        return Yardstick(self.centre, self.inverse_spread, common, following, *limits, rule.priors, move)

    def watch(self, seen: Seen, yardstick: Yardstick, model: Model, settings: Learning) -> tuple[int, list[Finding]]:
        """Take items until one changes a correction or rings an alarm. Returns how many were taken, and what to say."""
        taken, slots = 0, seen[0]
        while True:
            taken, due = w.watch(self.windows[:], seen, taken, yardstick[:])
            if not due:
                return taken, []
            if due == w.NO_ROOM:
                self._make_room(int(slots.max()) + 1)
                continue
            slot = slots.item(taken - 1)
            findings = self._ring(slot, model, settings) if due & w.ALARM_DUE else []
            if due & w.MOVED or (due & w.JUMPED and self._explain_jump(slot, yardstick, model)):
                return taken, findings + self._move(slot, yardstick, model, settings)
            if findings:
                return taken, findings

    def shifts(self, slot: int, model: Model) -> dict[str, float]:
        """How far the source reads from where training did, for the commonest class, in its standard deviations."""
        shift = self._shift(self.windows.correction[slot], int(model.shares.argmax()))
        return {name: round(float(by), 2) for name, by in zip(model.features, shift, strict=True) if abs(by) >= 0.005}

    def _shift(self, correction: Floats, k: int) -> Floats:
        shift: Floats = ((self.centre[k] - correction[1]) / correction[0] - self.centre[k]) * self.inverse_spread[k]
        return shift

    def _usual(self, slot: int, priors: Floats) -> tuple[Floats, Floats]:
        """The centre and the spread of the source's usual items."""
        seen = self.windows.mix[slot]
        mix = (seen + (1 - seen.sum()) * priors)[:, None] * (self.inverse_spread > 0)
        mix = mix / np.maximum(mix.sum(axis=0), 1e-300)
        spreads = np.divide(mix, self.inverse_spread, out=np.zeros_like(mix), where=mix > 0)
        return (mix * self.centre).sum(axis=0), spreads.sum(axis=0)

    def _explain_jump(self, slot: int, yardstick: Yardstick, model: Model) -> bool:
        """Many items fit no class, so their classes are no guide. Try no correction, then suppose the usual mix."""
        (centre, spread), recent = self._usual(slot, yardstick.priors), self.windows.recent[slot]
        following, move, (gain, offset) = yardstick.following, yardstick.move, self.windows.correction[slot]
        if self.shifts(slot, model) and _fitting((recent - offset) / gain, model) >= _MENDED_SHARE:
            move[0], move[1] = gain, (offset + centre * (gain - 1)) / np.where(spread > 0, spread, np.inf)
            return True
        usable = (following > 0) & (spread > 0) & (abs(recent / 1e100 - centre / 1e100) < spread).all(axis=0)
        residuals = (recent[:, usable] - centre[usable]) / spread[usable]
        middle, width = np.median(residuals, axis=0), residuals.std(axis=0)
        shift = np.clip(residuals, middle - 2 * width, middle + 2 * width).mean(axis=0)
        independent = (width > 0.5) & ((np.diff(residuals, axis=0) ** 2).mean(axis=0) > width**2)
        clear = abs(shift) > 3.5 * np.maximum(width, 1) / np.sqrt(len(recent))
        clear &= (independent | (following[usable] == w.NAMED)).all()
        move[0], move[1] = 1, 0
        move[1, usable] = shift * clear
        if not clear.any():
            return False
        return _fitting(recent - move[1] * spread, model) >= _MENDED_SHARE

    def _move(self, slot: int, yardstick: Yardstick, model: Model, settings: Learning) -> list[Finding]:
        """Undo a gain about the usual centre, and a shift in spreads, unless that would break a bound."""
        (centre, spread), (gain, by) = self._usual(slot, yardstick.priors), yardstick.move
        correction, k = self.windows.correction[slot], int(model.shares.argmax())
        self.windows.sums[slot], self.windows.tally[slot, w.SINCE :] = 0, 0
        moved = np.array([correction[0] / gain, centre + (correction[1] - centre - by * spread) / gain])
        left = abs(self._shift(moved, k))
        if (left > settings.max_shift).any() or (abs(np.log(moved[0])) > np.log(_MOST_GAIN)).any():
            return []
        # What a move back leaves over is its own noise, and too small ever to be measured away.
        moved[1, (moved[0] == 1) & (left < np.minimum(abs(by) / 2, _NOTABLE_SHIFT))] = 0
        # Features move one by one, which can break the ties between them and leave every later item novel.
        recent = self.windows.recent[slot]
        if _fitting(centre + (recent - centre - by * spread) / gain, model) < _fitting(recent, model) - _WORSE_SHARE:
            return []
        changed = (gain != 1) | (by != 0)
        correction[:, changed], self.has_moved = moved[:, changed], True
        shift = self._shift(correction, k)
        if abs(shift - self.reported.get(slot, 0)).max() < _NOTABLE_SHIFT:
            return []
        self.reported[slot], shifts = shift, self.shifts(slot, model)
        said = _listed(shifts) or "as in training again"
        return [Finding("shift", f"the sensor reads {said}, and is corrected for that", {"features": shifts})]

    def _ring(self, slot: int, model: Model, settings: Learning) -> list[Finding]:
        tally, findings = self.windows.tally[slot], []
        if settings.alarms:
            alarms = self.alarms.get(slot) or self.alarms.setdefault(slot, (Alarm(), Alarm()))
            for alarm, column, what in zip(
                alarms, (w.ILL_FOR_ALARM, w.REJECTS), ("ill-fitting", "rejected"), strict=True
            ):
                if (usual := alarm.rings(count := tally.item(column))) is not None:
                    findings.append(self._drift(slot, model, what, usual / w.ALARM_WINDOW, count / w.ALARM_WINDOW))
        level, usual_level = self.windows.levels[slot]
        usual_level += (level - usual_level) / min(tally.item(w.SEEN) // w.ALARM_WINDOW, _WINDOWS_FOR_THE_USUAL)
        tally[w.ILL_FOR_ALARM] = tally[w.REJECTS] = level[:] = 0
        return findings

    def _drift(self, slot: int, model: Model, what: str, before: float, now: float) -> Finding:
        level, usual = self.windows.levels[slot]
        means = zip(model.features, ((level - usual) / w.ALARM_WINDOW).tolist(), strict=True)
        moved = {name: round(by, 2) for name, by in means if abs(by) >= _NAMED_RESIDUAL}
        cause = f"features moved: {_listed(moved)}" if moved else "no feature has moved"
        detail = {"of": what, "before": before, "now": now, "features": moved}
        return Finding("drift", f"{what} items went from {before:.1%} to {now:.1%}; {cause}", detail)


def _fitting(frames: Floats, model: Model) -> float:
    """The share that fit some class."""
    return float((model.assess_rows(model.rows_like(frames)).strangeness <= model.novelty.ill_fit).mean())


def _listed(shifts: dict[str, float]) -> str:
    largest = sorted(shifts, key=lambda name: -abs(shifts[name]))[:5]
    return ", ".join(f"{name} {shifts[name]:+.1f} sd" for name in largest)


def _new_windows(sources: int, classes: int, features: int) -> Windows:
    return Windows(
        tally=np.zeros((sources, w.SINCE + len(w.SCALES)), np.int64),
        levels=np.zeros((sources, 2, features)),
        latest=np.zeros((sources, features)),
        sums=np.zeros((sources, len(w.SCALES), 4, features)),
        recent=np.zeros((sources, w.SCALES[0], features)),
        mix=np.zeros((sources, classes)),
        correction=np.tile([[1.0], [0.0]], (sources, 1, features)),
    )
