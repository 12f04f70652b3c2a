"""Listing and handling a running line's alarms."""

import operator
import os
from pathlib import Path
from typing import Any, TypeAlias

from beltwise.detectors.errors import InputError
from beltwise.stream.clients.control import ask_service, status_of
from beltwise.stream.log import Handling
from beltwise.stream.wire.protocol import Control

AlarmRecord: TypeAlias = dict[str, Any]
AlarmRecords: TypeAlias = list[AlarmRecord]


class Alarms:
    """The alarms of the line that runs on this state folder. Each is a dict.

    A change is stored when its call returns, and gives the alarm as it then is. One that cannot be made raises
    `InputError`. A `note` goes into its event.

    Args:
        by: Who handles them. By default the user's login name.
    """

    def __init__(self, state: str | os.PathLike[str] = "beltwise-state", by: str | None = None) -> None:
        self._state = Path(state)
        self._by = by

    def list(self, closed: bool = False) -> AlarmRecords:
        """The oldest first. With `closed`, also those that are over and acknowledged, as far as they are kept."""
        status = status_of(self._state)
        return _all_in(status) if closed else list(status["alarms"])

    def acknowledge(self, *alarms: int, note: str | None = None) -> AlarmRecords:
        """Without a number, all that wait for it."""
        if alarms:
            return [self.handle("acknowledge", each, note=note) for each in alarms]
        waiting = {each["id"] for each in self.list() if each["acknowledged"] is None}
        status = ask_service(self._state, Control(handling=Handling.of("acknowledge", None, self._by, note)))
        return [each for each in _all_in(status) if each["id"] in waiting]

    def shelve(self, alarm: int, seconds: float, note: str | None = None) -> AlarmRecord:
        """Keep it quiet for so long, even if it clears and comes back."""
        return self.handle("shelve", alarm, note=note, seconds=seconds)

    def unshelve(self, alarm: int, note: str | None = None) -> AlarmRecord:
        return self.handle("unshelve", alarm, note=note)

    def clear(self, alarm: int, note: str | None = None) -> AlarmRecord:
        """For one whose data are lost, and will not come back."""
        return self.handle("clear", alarm, note=note)

    def mark_false(self, alarm: int, note: str | None = None) -> AlarmRecord:
        """Nothing was wrong, and the like is not to ring again."""
        return self.handle("false", alarm, note=note)

    def mark_normal(self, alarm: int, note: str | None = None) -> AlarmRecord:
        """The machine has changed, and this is how it runs from now on."""
        return self.handle("normal", alarm, note=note)

    def name(self, alarm: int, name: str, note: str | None = None) -> AlarmRecord:
        """Say which fault it is. The line then gives that name to alarms like it."""
        return self.handle("name", alarm, note=note, name=name)

    def undo(self, alarm: int, note: str | None = None) -> AlarmRecord:
        """Take back what the line has learnt from it, and its name."""
        return self.handle("undo", alarm, note=note)

    def handle(self, action: str, alarm: int, revision: str | None = None, **details: Any) -> AlarmRecord:
        """Any of the above, by the name of its command. With a `revision`, only if the status still has that."""
        request = Handling.of(action, alarm, self._by, **details)
        kept = _all_in(ask_service(self._state, Control(handling=request, revision=revision)))
        if changed := [each for each in kept if each["id"] == request.alarm]:
            return changed[0]
        raise InputError(f"that was done, but alarm {alarm} is over, and has since made room for later ones")


def _all_in(status: dict[str, Any]) -> AlarmRecords:
    return sorted([*status["alarms"], *status["closed_alarms"]], key=operator.itemgetter("id"))
