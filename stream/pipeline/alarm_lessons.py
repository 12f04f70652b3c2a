"""What a line learns from its alarms: which were harmless, and what the faults are called."""

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.frontend.monitor import ALIKE, MonitorStep
from beltwise.detectors.model import Model
from beltwise.stream.pipeline.alarm_list import Alarm, AlarmList
from beltwise.stream.pipeline.layout import ContextPlan
from beltwise.stream.pipeline.source import SourceState

_LEAST_PART = 1 / 3
"""A channel's part in a signature varies with the fault's size and age, but by less than this."""


def monitor_of(plan: ContextPlan) -> MonitorStep | None:
    return plan.front.monitor if plan.front else None


def teach_source(alarms: AlarmList, source: SourceState, plan: ContextPlan, model: Model) -> None:
    """Bring a source's monitor into line with the lessons that stand. The alarms are the only record of those."""
    if (monitor := monitor_of(plan)) is None or source.front is None:
        return
    state = source.front[monitor.state_name]
    monitor.forget(state)
    for alarm in alarms.by_id.values():
        lesson = alarm.evidence.lesson
        if lesson is not None and alarm.source == source.name and alarm.was_judged_by(model):
            monitor.teach(state, lesson)


def name_for(alarm: Alarm, alarms: AlarmList) -> str | None:
    """That of the named alarm which is most like it, if that is alike enough. It may be another source's."""
    own, best, name = alarm.evidence.signature, ALIKE, None
    for other in alarms.by_id.values():
        example = other.evidence.example
        if own is None or example is None or len(example) != len(own):
            continue
        if other.evidence.watched != alarm.evidence.watched or (likeness := float(np.sum(example * own))) < best:
            continue
        if _shows_too(example, alarm, own) and _shows_too(own, other, example):
            best, name = likeness, other.name
    return name


def _shows_too(signature: Floats, alarm: Alarm, own: Floats) -> bool:
    """Whether a signature has a part in each channel that is blamed for an alarm, whose `own` signature that is.

    Two faults may share their worst channel, and so have like signatures, but differ in the lesser ones.
    """
    watched = alarm.evidence.watched
    parts, own_parts = (np.linalg.norm(each.reshape(-1, len(watched)), axis=0) for each in (signature, own))
    return bool((parts >= _LEAST_PART * own_parts)[np.isin(watched, alarm.channels)].all())
