"""Changes to a running line, each made against the version that its author saw, and the record of who made them."""

import getpass
import hashlib
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from beltwise.configs.line import LineSettings
from beltwise.console.edits import written
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.plant.health import Status, moved_apart
from beltwise.stream.clients.control import configure_service, status_of
from beltwise.stream.log import Configure
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.wire.protocol import OUTDATED

HISTORY_NAME = "policy-changes.jsonl"
LIMIT, SENSITIVITY = "limit", "false_alarm_rate"
_WORDS = {
    "loss": "Cost of {1} for {0}",
    "priors": "Share of {0}",
    "target": "Class to catch",
    "prior": "Share of the class to catch",
    "miss": "Cost of a miss",
    "false_alarm": "Cost of a false alarm",
    "max_miss": "Cap on misses",
    "max_false_alarm": "Cap on false alarms",
    "confidence": "Confidence of the cap",
    "inspect": "Cost of an inspection",
    "fallback": "Action for flagged items",
    "limit": "Limit of the score",
    "false_alarm_rate": "Sensitivity",
}
_PERCENTAGES = ("priors", "prior", "max_miss", "max_false_alarm", "confidence", "false_alarm_rate")


class Tunables(NamedTuple):
    """What the console can change."""

    policy: Policy
    dials: dict[str, float]
    """The `LIMIT` of a detector of good items, or the `SENSITIVITY` of an alarm."""

    @classmethod
    def in_force(cls, status: Status) -> "Tunables":
        return cls(Policy(**status["settings"].get("policy", {})), status["contexts"][MAIN]["dials"])

    def version(self, *also: object) -> str:
        return hashlib.blake2b(
            msgspec.json.encode([written(self.policy), self.dials, also], order="sorted"), digest_size=8
        ).hexdigest()

    def differences(self, after: "Tunables") -> list[dict[str, Any]]:
        """In the words of the controls."""
        old, new = (_flat(written(each.policy) | each.dials) for each in (self, after))
        return [
            {"setting": _WORDS.get(path[0], path[0]).format(*path[1:])}
            | {"before": _said(path[0], old.get(path)), "after": _said(path[0], new.get(path))}
            for path in old | new
            if old.get(path) != new.get(path)
        ]


def _said(setting: str, value: Any) -> Any:
    if not isinstance(value, float | int):
        return value
    return f"{100 * value:.6g}%" if setting in _PERCENTAGES else f"{value:.12g}"


def _flat(value: Any, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], Any]:
    if not isinstance(value, dict):
        return {path: value}
    return {place: leaf for key, inner in value.items() for place, leaf in _flat(inner, (*path, key)).items()}


class PolicyChange(msgspec.Struct, omit_defaults=True):
    time: float
    who: str
    account: str
    """That ran the console. Unlike `who`, it is not just what somebody typed."""
    before: dict[str, Any]
    after: dict[str, Any]
    is_undo: bool = False
    dials: dict[str, tuple[float, float]] = {}
    """Each one's value before and after."""
    note: str = ""
    """What was done, if it was no change of the policy or a dial."""

    @property
    def ends(self) -> tuple[Tunables, Tunables]:
        before, after = ({name: pair[end] for name, pair in self.dials.items()} for end in (0, 1))
        return Tunables(Policy(**self.before), before), Tunables(Policy(**self.after), after)


class PolicyHistory:
    """`trained` gives the line's main model as it was trained, which holds a detector's limit."""

    def __init__(self, state: Path, trained: Callable[[], Model]) -> None:
        self._state, self._path, self._trained = state, state / HISTORY_NAME, trained
        self._read: tuple[int, list[PolicyChange]] = 0, []

    def changes(self) -> list[PolicyChange]:
        """Oldest first. A line that a crash cut off is passed over."""
        if (size := self._path.stat().st_size if self._path.exists() else 0) != self._read[0]:
            lines, changes = self._path.read_bytes().splitlines() if size else [], []
            for line in lines:
                with suppress(msgspec.MsgspecError):
                    changes.append(msgspec.json.decode(line, type=PolicyChange))
            if unread := len(list(filter(None, lines))) - len(changes):
                logging.getLogger("beltwise").warning(
                    "%s: %d lines cannot be read, and are left out.", self._path, unread
                )
            self._read = size, changes
        return self._read[1]

    def version(self, status: Status) -> str:
        """It differs after any change, even one that was undone again."""
        return Tunables.in_force(status).version(sum(not change.note for change in self.changes()))

    def standing(self) -> PolicyChange | None:
        """The latest change that has not been undone."""
        standing: list[PolicyChange] = []
        for change in self.changes():
            if not change.note:
                standing = standing[:-1] if change.is_undo else [*standing, change]
        return standing[-1] if standing else None

    def undoable(self, status: Status) -> PolicyChange | None:
        """None also if something else has replaced that change since."""
        change, now = self.standing(), Tunables.in_force(status)
        return (
            change if change and change.ends[1] == (now.policy, {n: now.dials.get(n) for n in change.dials}) else None
        )

    def apply(self, version: str, after: Tunables, who: str) -> None:
        self._apply(self._status_at(version), after, who, is_undo=False)

    def undo(self, version: str, who: str) -> None:
        if (change := self.undoable(status := self._status_at(version))) is None:
            raise InputError("there is no change to undo")
        self._apply(status, change.ends[0], who, is_undo=True)

    def overrule(self, source: str, accepts: bool, shifts: dict[str, float], who: str) -> None:
        """Accept or reject a source's correction. `shifts` are those that the user was shown."""
        status = status_of(self._state)
        trouble = status["troubled_sources"].get(source)
        if not trouble or moved_apart(shifts, (trouble["proposal"] or trouble)["shifts"]):
            raise InputError("the readings have changed again, so nothing was done; close this, and look at them anew")
        note = f"{'accepted' if accepts else 'rejected'} the correction of {source}"
        self._record(Configure(accepted={source: accepts}), status, Tunables.in_force(status), who, note=note)

    def _status_at(self, version: str) -> Status:
        if self.version(status := status_of(self._state)) != version:
            raise InputError(OUTDATED)
        return status

    def _apply(self, status: Status, after: Tunables, who: str, is_undo: bool) -> None:
        before = Tunables.in_force(status)
        settings = status["settings"] | {"policy": after.policy}
        models = {}
        moved = {name: value for name, value in after.dials.items() if value != before.dials[name]}
        if SENSITIVITY in moved:
            front_end = settings.get("front_end") or {}
            monitor = (front_end.get("monitor") or {}) | {SENSITIVITY: moved[SENSITIVITY]}
            settings["front_end"] = front_end | {"monitor": monitor}
        if LIMIT in moved:
            model = self._trained()
            if not status["model"].startswith(model.training_id):
                raise InputError(OUTDATED)
            models[MAIN] = replace(model, novelty=replace(model.novelty, limit=moved[LIMIT])).identified()
        self._record(Configure(LineSettings(**settings), models), status, Tunables(after.policy, moved), who, is_undo)

    def _record(
        self, change: Configure, status: Status, after: Tunables, who: str, is_undo: bool = False, note: str = ""
    ) -> None:
        """The service refuses the change if any other has come since `status`."""
        if not who.strip():
            raise InputError("the record needs a name; say who makes this change")
        before = Tunables.in_force(status)
        dials = {name: (before.dials[name], value) for name, value in after.dials.items() if not note}
        policies = written(before.policy), written(after.policy)
        with self._path.open("a+b") as record:  # first, so that no change is made which could not be recorded
            configure_service(self._state, msgspec.structs.replace(change, by=who.strip()), status["revision"])
            entry = PolicyChange(time.time(), who.strip(), getpass.getuser(), *policies, is_undo, dials, note)
            record.seek(max(record.tell() - 1, 0))
            is_cut_off = record.read(1) not in (b"", b"\n")
            record.write(b"\n" * is_cut_off + msgspec.json.encode(entry) + b"\n")
