"""What a line learns from its alarms: which were harmless, and what the faults are called."""

import numpy as np

from beltwise.detectors.frontend.monitor import ALIKE, MonitorStep
from beltwise.detectors.model import Model
from beltwise.stream.pipeline.alarm_list import Alarm, AlarmList
from beltwise.stream.pipeline.layout import ContextPlan
from beltwise.stream.pipeline.source import SourceState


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
        if lesson is not None and alarm.source == source.name and alarm.evidence.training == model.training_id:
            monitor.teach(state, lesson)


def name_for(alarm: Alarm, alarms: AlarmList) -> str | None:
    """That of the named alarm which is most like it, if that is alike enough. It may be another source's."""
    own, best, name = alarm.evidence, ALIKE, None
    for other in alarms.by_id.values():
        example = other.evidence.example
        if example is None or own.signature is None or other.evidence.watched != own.watched:
            continue
        if (likeness := float(np.sum(example * own.signature))) >= best:
            best, name = likeness, other.name
    return name
