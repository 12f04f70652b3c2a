"""What operators do to the alarms."""

from collections.abc import Callable
from datetime import timedelta

from beltwise.detectors.errors import suggestion
from beltwise.detectors.frontend.monitor import MonitorStep
from beltwise.detectors.model import Model
from beltwise.stream.log import Handling
from beltwise.stream.outputs import Refused
from beltwise.stream.pipeline.alarm_lessons import monitor_of, teach_source
from beltwise.stream.pipeline.alarm_list import LINE, Alarm, Annunciator
from beltwise.stream.pipeline.layout import ContextPlan, Layout
from beltwise.stream.pipeline.state import State

_LONGEST_SHELF = timedelta(days=7)
"""A shelf is for a while. What lasts longer needs a repair, or the line must be taught."""
_LONGEST_NAME, _LONGEST_NOTE = 100, 1000
_MOST_EXAMPLES = 1000
"""Of alarms that are named or taught. It bounds the state, and the work of recognising one."""


class AlarmDesk:
    """A request that is refused changes nothing."""

    def __init__(self, annunciator: Annunciator, state: State, layout: Callable[[], Layout]) -> None:
        self._state = state
        self._layout = layout
        self._annunciator = annunciator
        self._alarms = annunciator.alarms
        self._actions = {
            "acknowledge": self._acknowledge,
            "shelve": self._shelve,
            "unshelve": self._unshelve,
            "clear": self._clear,
            "false": self._teach,
            "normal": self._teach,
            "name": self._name,
            "undo": self._undo,
        }

    def take(self, request: Handling) -> None:
        if request.action not in self._actions:
            raise _refused(f"{request.action!r:.60} is no action; {suggestion(request.action, self._actions)}")
        if not request.by.strip() or request.by == LINE or len(request.by) > _LONGEST_NAME:
            raise _refused(f"say who does it, in up to {_LONGEST_NAME} characters, and not as {LINE!r}")
        if len(request.note or "") > _LONGEST_NOTE:
            raise _refused(f"the note is too long; write up to {_LONGEST_NOTE:,} characters")
        for alarm in self._meant_by(request):
            self._actions[request.action](alarm, request)

    def _meant_by(self, request: Handling) -> list[Alarm]:
        alarms = self._alarms
        if request.alarm is None and request.action == "acknowledge":
            return list(alarms.by_id.values())
        if request.alarm is None:
            raise _refused("give the number of an alarm")
        if request.alarm not in alarms.by_id:
            is_over = 0 < request.alarm < alarms.next_id
            cause = "is over, and no longer kept" if is_over else "has not been raised"
            raise _refused(f"alarm {request.alarm} {cause}; `beltwise alarms list --closed` shows those that are kept")
        return [alarms.by_id[request.alarm]]

    def _announce(self, alarm: Alarm, change: str, said: str, request: Handling) -> None:
        self._annunciator.announce(alarm, change, said, request.by, request.note)

    def _note_seen(self, alarm: Alarm, request: Handling) -> None:
        if alarm.acknowledged is None:
            alarm.acknowledged = self._annunciator.clock()
            alarm.acknowledged_by = request.by

    def _acknowledge(self, alarm: Alarm, request: Handling) -> None:
        """To do so twice is no error, since two people may answer one horn."""
        if alarm.acknowledged is None:
            self._note_seen(alarm, request)
            self._announce(alarm, "acknowledged", "is acknowledged", request)

    def _shelve(self, alarm: Alarm, request: Handling) -> None:
        if request.seconds is None or not 0 < request.seconds <= _LONGEST_SHELF.total_seconds():
            raise _refused(f"give a time for the shelf, above 0 and up to {_LONGEST_SHELF.days} days")
        self._note_seen(alarm, request)
        alarm.shelved_until = self._annunciator.clock() + request.seconds
        alarm.shelved_by = request.by
        self._alarms.next_unshelving = min(self._alarms.next_unshelving, alarm.shelved_until)
        self._announce(alarm, "shelved", f"is shelved for {timedelta(seconds=round(request.seconds))}", request)

    def _unshelve(self, alarm: Alarm, request: Handling) -> None:
        if alarm.shelved_until is None:
            raise _refused(f"alarm {alarm.id} is not shelved")
        self._annunciator.unshelve(alarm, request.by, request.note)

    def _clear(self, alarm: Alarm, request: Handling) -> None:
        if not alarm.is_active:
            raise _refused(f"alarm {alarm.id} has cleared already")
        if not alarm.lost:
            raise _refused(f"the readings still show alarm {alarm.id}; shelve it, or mark it as false or as normal")
        self._note_seen(alarm, request)
        alarm.shelved_until = alarm.shelved_by = None
        self._annunciator.clear(alarm, "operator", "is cleared without data", request.by, request.note)

    def _teach(self, alarm: Alarm, request: Handling) -> None:
        """An active one then clears as any other does, once its frames are judged normal."""
        evidence, plan = alarm.evidence, self._plan_of(alarm)
        if monitor_of(plan) is None or evidence.summary is None:
            raise _refused("only a monitor can be taught; train with the alarm preset, or add the stretch to training")
        if self._monitor_of(alarm) is None:
            raise _refused(f"alarm {alarm.id} was judged by another model than its source has now")
        if channel := _beyond_a_limit(alarm, plan):
            raise _refused(f"{channel!r} passed a plain limit, which always rings; change that with `beltwise apply`")
        self._require_room(alarm)
        self._note_seen(alarm, request)
        alarm.shelved_until = alarm.shelved_by = None
        alarm.verdict = request.action
        alarm.taught_by = request.by
        evidence.lesson = evidence.summary
        evidence.outgrew_lesson = False
        self._bring_into_line(alarm)
        self._announce(alarm, "taught", f"is marked as {alarm.verdict}, and the like will not ring", request)
        if alarm.lost:
            self._annunciator.clear(alarm, request.action, "is cleared without data", request.by)

    def _name(self, alarm: Alarm, request: Handling) -> None:
        if not (name := (request.name or "").strip()) or len(name) > _LONGEST_NAME:
            raise _refused(f"give the fault a name, of up to {_LONGEST_NAME} characters")
        self._require_room(alarm)
        evidence = alarm.evidence
        alarm.name = name
        alarm.named_by = request.by
        if (monitor := self._monitor_of(alarm)) and evidence.summary is not None:
            evidence.signature = monitor.signature(evidence.summary)
        evidence.example = evidence.signature
        outlook = "; without a monitor the line cannot tell the next like it" if evidence.example is None else ""
        self._announce(alarm, "named", f"is named {name!r}{outlook}", request)

    def _undo(self, alarm: Alarm, request: Handling) -> None:
        if not alarm.is_example:
            raise _refused(f"nobody has named alarm {alarm.id}, or marked it as false or as normal")
        if alarm.verdict and alarm.is_active:
            alarm.ring_again()
        source, monitor = self._state.sources.get(alarm.source), self._monitor_of(alarm)
        if alarm.verdict and alarm.reason == alarm.verdict and monitor and source and source.front:
            source.front[monitor.state_name] = monitor.start()  # its slow level may have followed since, unheard
        alarm.withdraw_verdict()
        alarm.name = alarm.named_by = alarm.evidence.example = None
        self._bring_into_line(alarm)
        self._announce(alarm, "undone", "no longer teaches the line anything", request)

    def _plan_of(self, alarm: Alarm) -> ContextPlan:
        source = self._state.sources.get(alarm.source)
        return self._layout().plan_of(source.context if source else "")

    def _model_of(self, plan: ContextPlan) -> Model:
        return self._state.model_states[plan.model_name].model_for(capped=True)

    def _monitor_of(self, alarm: Alarm) -> MonitorStep | None:
        """The one that judged it, if its source still has that."""
        plan = self._plan_of(alarm)
        return monitor_of(plan) if alarm.was_judged_by(self._model_of(plan)) else None

    def _bring_into_line(self, alarm: Alarm) -> None:
        if source := self._state.sources.get(alarm.source):
            plan = self._plan_of(alarm)
            teach_source(self._alarms, source, plan, self._model_of(plan))

    def _require_room(self, alarm: Alarm) -> None:
        if not alarm.is_example and sum(each.is_example for each in self._alarms.by_id.values()) >= _MOST_EXAMPLES:
            raise _refused(f"the line has learnt from {_MOST_EXAMPLES:,} alarms; undo one, or train anew")


def _beyond_a_limit(alarm: Alarm, plan: ContextPlan) -> str | None:
    monitoring = plan.front.settings.monitor if plan.front else None
    for each in alarm.blame if monitoring else ():
        if monitoring and (limits := monitoring.limits.get(each["channel"])):
            too_low = limits.low is not None and each["actual"] < limits.low
            if too_low or (limits.high is not None and each["actual"] > limits.high):
                return str(each["channel"])
    return None


def _refused(message: str) -> Refused:
    return Refused("controls_refused", message)
