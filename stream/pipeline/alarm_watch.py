"""What the frames do to the alarms: they raise them, spread them to further channels, and clear them."""

from collections.abc import Collection
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Bools, Floats
from beltwise.detectors.block import Block
from beltwise.detectors.errors import listing
from beltwise.detectors.explain.blame import Culprits, blamed
from beltwise.detectors.model import Model
from beltwise.detectors.segmenters.interface import Normal
from beltwise.stream.pipeline.alarm_lessons import monitor_of, name_for
from beltwise.stream.pipeline.alarm_list import LINE, Alarm, Annunciator
from beltwise.stream.pipeline.layout import ContextPlan
from beltwise.stream.pipeline.source import SourceState

ENDS_IN_THE_FRAMES = ("recovered", "absorbed", "channel_missing")
"""The reasons of an `ended` event that the off delay gives."""
_FRAMES_TO_SPREAD = 20
"""A further channel must be blamed so often in a row, since the lesser places of the blame flicker."""
_FRAMES_TO_RECOGNISE = 32
"""By then its lesser channels are known. It is compared with the named alarms again whenever its length has doubled."""
_LOSSES = {
    "source_ended": "its source has ended",
    "silence": "its source is silent",
    "restart": "its source has restarted",
    "changed": "the settings, the model or the context have changed",
    "channel_missing": "the channel that shows it is missing",
}


class AlarmWatch:
    def __init__(self, annunciator: Annunciator) -> None:
        self._annunciator = annunciator
        self._alarms = annunciator.alarms
        self._was_absorbed = False

    def take_decision(self, onset: Block, source: SourceState, plan: ContextPlan, model: Model) -> Alarm:
        """The source's latest item is its alarm that goes on, a shelved one that comes back, or a new one."""
        alarms, item, first = self._alarms, source.next_item - 1, onset.seq or 0
        (blame,) = blamed(model, plan.front, onset.x[-1:]).records()
        channels = [each["channel"] for each in blame]
        if alarm := alarms.of(source.name):
            change, said = "resumed", "is still there"
        elif alarm := self._shelved(source.name, channels):
            change, said = "returned", "is back, and stays on the shelf"
            alarm.returns += 1
        else:
            change, said = "raised", "is raised"
            alarm = Alarm(alarms.next_id, source.name, item, first, self._annunciator.clock(), blame, channels[:])
            alarms.by_id[alarm.id] = alarm
            alarms.next_id += 1
        alarms.active[source.name] = alarm.id
        alarm.cleared = alarm.reason = alarm.lost = None
        alarm.item, alarm.first = item, first
        alarm.time = onset.time[0] if isinstance(onset.time, list) else onset.time
        alarm.blame = blame
        alarm.evidence.calm = 0
        self._summarise(alarm, onset.x, plan, model)
        self._annunciator.announce(alarm, change, said + _reading(blame))
        if channels and channels[0] not in alarm.channels:
            self._spread(alarm, channels[0], blame)
        return alarm

    def take_abnormal(self, frames: Floats, source: SourceState, plan: ContextPlan, model: Model) -> None:
        if alarm := self._alarms.of(source.name):
            alarm.evidence.calm = 0
        if len(frames) and alarm is None:  # it rang in a snapshot that has no list of alarms
            assert source.segmenter.item is not None
            head = source.segmenter.item.head
            alarm = self.take_decision(head.reframed(frames[:1], head.seq or 0), source, plan, model)
            frames = frames[1:]
        while alarm and len(frames):
            alarm.evidence.outgrew_lesson = True
            seen = alarm.evidence.frames
            due = max(_FRAMES_TO_RECOGNISE, 1 << seen.bit_length())
            some, frames = np.split(frames, [due - seen])
            self._watch_others(alarm, blamed(model, plan.front, some))
            self._summarise(alarm, some, plan, model)
            if alarm.evidence.frames == due:
                self._review_name(alarm, plan)

    def take_normal(self, run: Normal, source: SourceState, plan: ContextPlan, model: Model) -> None:
        if (alarm := self._alarms.of(source.name)) is None or not len(run.frames):
            return
        evidence = alarm.evidence
        evidence.suspects.clear()
        telling = run.frames[_shows(alarm, run.frames, plan)][: max(run.off_frames - evidence.calm, 1)]
        evidence.calm += len(telling)
        if alarm.was_judged_by(model):
            self._summarise(alarm, telling, plan, model)
        if len(telling) and evidence.calm >= run.off_frames:
            self._clear(alarm, plan, model)

    def reason_of_end(self, source: SourceState) -> str:
        """Why the off delay has just ended the source's item."""
        if source.name in self._alarms.active:
            return "channel_missing"
        return "absorbed" if self._was_absorbed else "recovered"

    def take_end(self, source: SourceState, plan: ContextPlan, reason: str) -> None:
        """The source's item has ended. Unless the frames have cleared its alarm, that stays."""
        if (alarm := self._alarms.of(source.name)) and not alarm.lost:
            self._review_name(alarm, plan)
            alarm.lost = reason
            alarm.evidence.suspects.clear()
            self._annunciator.announce(alarm, "lost", f"stays, though {_LOSSES[reason]}: nobody knows if it is over")

    def forget(self, source: SourceState) -> None:
        if alarm := self._alarms.of(source.name):
            self._annunciator.clear(alarm, "source_forgotten", "may not be over, but its idle source has made room")

    def withdraw_lessons(self, models: Collection[Model]) -> None:
        """After a change of models. A lesson is in the units of its own monitor."""
        for alarm in self._alarms.by_id.values():
            if alarm.verdict and not any(map(alarm.was_judged_by, models)):
                said = f"is no longer marked as {alarm.verdict}, since its model has been replaced"
                alarm.withdraw_verdict()
                self._annunciator.announce(alarm, "undone", said)

    def _clear(self, alarm: Alarm, plan: ContextPlan, model: Model) -> None:
        monitor, summary = monitor_of(plan), alarm.evidence.summary
        is_excused = alarm.verdict is not None and not alarm.evidence.outgrew_lesson
        away = []
        if monitor and summary is not None and alarm.was_judged_by(model):
            self._review_name(alarm, plan)
            away = [] if is_excused else monitor.absorbed(summary)
        self._was_absorbed = bool(away)
        if alarm.verdict and not away:
            self._annunciator.clear(alarm, alarm.verdict, f"has cleared, since it is marked as {alarm.verdict}")
        elif away:
            alarm.acknowledged = alarm.acknowledged_by = None  # whoever saw it ring does not know this yet
            said = f"is absorbed: the line now takes the new level of {listing(away)} for normal"
            self._annunciator.clear(alarm, "absorbed", said)
        else:
            self._annunciator.clear(alarm, "recovered", "has cleared, since the readings are normal again")

    def _summarise(self, alarm: Alarm, frames: Floats, plan: ContextPlan, model: Model) -> None:
        evidence = alarm.evidence
        evidence.frames += len(frames)
        if (monitor := monitor_of(plan)) is None or not len(frames):
            return
        if evidence.summary is None or not alarm.was_judged_by(model):
            evidence.summary = None
            evidence.training = model.training_id
            evidence.watched = list(monitor.channels)
        evidence.summary = monitor.summarise(frames, evidence.summary)

    def _review_name(self, alarm: Alarm, plan: ContextPlan) -> None:
        """A name that a person gave stays."""
        if (monitor := monitor_of(plan)) is None or alarm.evidence.summary is None:
            return
        alarm.evidence.signature = monitor.signature(alarm.evidence.summary)
        if alarm.named_by not in (None, LINE) or (name := name_for(alarm, self._alarms)) == alarm.name:
            return
        said = f"is like {name!r}" if name else f"is not like {alarm.name!r} after all"
        alarm.name = name
        alarm.named_by = LINE if name else None
        self._annunciator.announce(alarm, "named", said)

    def _shelved(self, source: str, channels: list[str]) -> Alarm | None:
        if self._alarms.next_unshelving == np.inf or not channels:
            return None
        shelved = (each for each in self._alarms.by_id.values() if each.shelved_until is not None)
        return next((each for each in shelved if each.source == source and channels[0] in each.channels), None)

    def _watch_others(self, alarm: Alarm, culprits: Culprits) -> None:
        """A source has one alarm at a time, so that must not hide a second fault."""
        names, evidence = culprits.names, alarm.evidence
        is_other = np.array([*(name not in alarm.channels for name in names), False])
        if not is_other[culprits.channel].any():
            evidence.suspects.clear()
            return
        for row, places in enumerate(culprits.channel.tolist()):
            evidence.suspects = {names[at]: evidence.suspects.get(names[at], 0) + 1 for at in places if is_other[at]}
            for name in [name for name, frames in evidence.suspects.items() if frames >= _FRAMES_TO_SPREAD]:
                is_other[names.index(name)] = False
                self._spread(alarm, name, _blame_at(culprits, row))

    def _spread(self, alarm: Alarm, channel: str, blame: list[dict[str, Any]]) -> None:
        alarm.channels.append(channel)
        alarm.evidence.suspects.pop(channel, None)
        alarm.blame = blame
        alarm.ring_again()
        self._annunciator.announce(alarm, "spread", f"has spread to {channel!r}{_reading(blame)}")


def _shows(alarm: Alarm, frames: Floats, plan: ContextPlan) -> Bools:
    """Whether each frame could have shown the fault. A monitor has no view of a channel while it warms up, either."""
    channel = alarm.blame[0]["channel"] if alarm.blame else None
    if monitor := monitor_of(plan):
        columns = [at for at, name in enumerate(monitor.outputs) if name.partition("(")[2] == f"{channel})"]
    else:
        columns = [at for at, name in enumerate(plan.features) if name == channel]
    is_read: Bools = np.count_nonzero(~np.isnan(frames[:, columns]), axis=1) >= min(len(columns), 1)
    return is_read


def _blame_at(culprits: Culprits, row: int) -> list[dict[str, Any]]:
    names, channel, actual, expected = culprits
    return Culprits(names, channel[[row]], actual[[row]], expected[[row]]).records()[0]


def _reading(blame: list[dict[str, Any]]) -> str:
    said = "; ".join("{channel} reads {actual:.4g}, expected {expected:.4g}".format(**each) for each in blame)
    return f": {said}" if said else ""
