"""A line's alarms, with the states of ISA-18.2. Every change to one is announced by an event."""

import math
from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct, field

from beltwise.detectors.arrays import Floats
from beltwise.detectors.block import Stamp
from beltwise.detectors.model import Model
from beltwise.stream.outputs import Event

LINE = "line"
"""Who made a change that no person made."""
CHANGES = (
    *("raised", "acknowledged", "shelved", "unshelved", "spread", "returned", "lost", "resumed", "cleared"),
    *("named", "taught", "undone", "dropped"),
)
"""Each is counted as `alarms_CHANGE`."""
LISTED_STATES = ("unacknowledged", "acknowledged", "shelved", "cleared")
_MOST_CLEARED = 1000
"""Of those that wait in the list. Nobody reads more, and the journal has them all."""
_MOST_CLOSED = 100
"""Kept so that they can still be named or taught. Those that have been are kept besides."""


class AlarmEvidence(Struct):
    """What the frames have shown of an alarm."""

    calm: int = 0
    """Normal frames with its channel, since the last abnormal one."""
    suspects: dict[str, int] = field(default_factory=dict)
    """For each channel that is not yet among its own: in how many of the latest abnormal frames it was blamed."""
    frames: int = 0
    summary: Floats | None = None
    """The monitor's, of those frames."""
    training: str = ""
    """Of the model whose monitor that is."""
    watched: list[str] = field(default_factory=list)
    """Its channels. Signatures can be compared if they are of the same."""
    signature: Floats | None = None
    lesson: Floats | None = None
    """The summary as it was when the alarm was marked as false or as normal."""
    outgrew_lesson: bool = False
    """It has rung since then."""
    example: Floats | None = None
    """The signature as it was when somebody named the alarm."""


class Alarm(Struct):
    """Times are by the line's clock."""

    id: int
    source: str
    item: int
    """Of its latest decision."""
    first: int
    raised: float
    blame: list[dict[str, Any]]
    """As it was when the alarm last began to ring."""
    channels: list[str]
    """All that have been blamed."""
    time: Stamp = None
    """The sender's own, on its first frame."""
    acknowledged: float | None = None
    acknowledged_by: str | None = None
    shelved_until: float | None = None
    shelved_by: str | None = None
    cleared: float | None = None
    reason: str | None = None
    """Why it cleared."""
    lost: str | None = None
    """Why nobody knows, for now, whether the fault is still there."""
    returns: int = 0
    """How often it came back while it was shelved."""
    name: str | None = None
    named_by: str | None = None
    verdict: str | None = None
    taught_by: str | None = None
    evidence: AlarmEvidence = field(default_factory=AlarmEvidence)

    @property
    def is_active(self) -> bool:
        return self.cleared is None

    @property
    def is_example(self) -> bool:
        """Whether the line has learnt from it."""
        return self.verdict is not None or self.named_by not in (None, LINE)

    @property
    def state(self) -> str:
        if self.shelved_until is not None:
            return "shelved"
        if self.is_active:
            return "unacknowledged" if self.acknowledged is None else "acknowledged"
        return "cleared" if self.acknowledged is None else "closed"

    def ring_again(self) -> None:
        self.acknowledged = self.acknowledged_by = self.shelved_until = self.shelved_by = None

    def was_judged_by(self, model: Model) -> bool:
        """Its summary and its lesson mean something only to that model's monitor."""
        return self.evidence.training == model.training_id

    def withdraw_verdict(self) -> None:
        self.verdict = self.taught_by = self.evidence.lesson = None

    def record(self) -> dict[str, Any]:
        """As plain values, which later changes leave as they are."""
        plain = msgspec.to_builtins(msgspec.structs.replace(self, evidence=AlarmEvidence()))
        del plain["evidence"]
        return {"id": self.id, "state": self.state, "active": self.is_active, **plain}


class AlarmList(Struct):
    by_id: dict[int, Alarm] = field(default_factory=dict)
    active: dict[str, int] = field(default_factory=dict)
    """By source. Each has at most one."""
    next_id: int = 1
    next_unshelving: float = math.inf
    """No shelf ends before this time."""

    def of(self, source: str) -> Alarm | None:
        return self.by_id[self.active[source]] if source in self.active else None

    def status(self) -> dict[str, list[dict[str, Any]]]:
        records = [alarm.record() for alarm in self.by_id.values()]
        return {
            "alarms": [each for each in records if each["state"] != "closed"],
            "closed_alarms": [each for each in records if each["state"] == "closed"],
        }


class Annunciator:
    """The changes that both the frames and the operators bring about. `emit` takes each event."""

    def __init__(
        self, alarms: AlarmList, clock: Callable[[], float], counts: Counter[str], emit: Callable[[Event], None]
    ) -> None:
        self.alarms = alarms
        self.clock = clock
        self._counts = counts
        self._emit = emit

    def announce(self, alarm: Alarm, change: str, said: str, by: str = LINE, note: str | None = None) -> None:
        self._counts[f"alarms_{change}"] += 1
        message = f"{alarm.source}: alarm {alarm.id} {said}."
        if by != LINE:
            message += f" By {by}: {note}" if note else f" By {by}."
        detail = {"change": change, "by": by, "note": note, "alarm": alarm.record()}
        self._emit(Event("alarm", message, self.clock(), alarm.source, detail))

    def clear(self, alarm: Alarm, reason: str, said: str, by: str = LINE, note: str | None = None) -> None:
        del self.alarms.active[alarm.source]
        alarm.cleared = self.clock()
        alarm.reason = reason
        alarm.lost = None
        self.announce(alarm, "cleared", said, by, note)
        self._make_room()

    def unshelve(self, alarm: Alarm, by: str = LINE, note: str | None = None) -> None:
        """One that has cleared meanwhile closes: whoever shelved it has seen it."""
        if alarm.is_active:
            alarm.ring_again()
        alarm.shelved_until = alarm.shelved_by = None
        said = "rings again" if alarm.is_active else "has cleared meanwhile"
        self.announce(alarm, "unshelved", f"is off the shelf, and {said}", by, note)

    def end_shelves(self) -> None:
        """At a tick."""
        alarms = self.alarms
        if self.clock() < alarms.next_unshelving:
            return
        alarms.next_unshelving = math.inf
        for alarm in alarms.by_id.values():
            if alarm.shelved_until is not None and alarm.shelved_until <= self.clock():
                self.unshelve(alarm)
            elif alarm.shelved_until is not None:
                alarms.next_unshelving = min(alarms.next_unshelving, alarm.shelved_until)

    def _make_room(self) -> None:
        """The oldest go first. An active alarm always stays."""
        by_id = self.alarms.by_id
        if len(by_id) - len(self.alarms.active) <= _MOST_CLOSED:
            return
        over = [each for each in reversed(by_id.values()) if each.cleared is not None and not each.is_example]
        closed = [each for each in over if each.acknowledged is not None and each.shelved_until is None]
        waiting = (each for each in over if each.acknowledged is None or each.shelved_until is not None)
        for alarm in list(islice(waiting, _MOST_CLEARED, None)):
            self.announce(alarm, "dropped", f"has left the list, which keeps {_MOST_CLEARED:,} that have cleared")
            del by_id[alarm.id]
        for alarm in sorted(closed, key=_closed_at, reverse=True)[_MOST_CLOSED:]:
            del by_id[alarm.id]


def _closed_at(alarm: Alarm) -> float:
    return max(alarm.cleared or 0, alarm.acknowledged or 0)
