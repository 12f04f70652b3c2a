"""Where a policy goes: into a config file, or onto a running line with a record of who put it there."""

import getpass
import time
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from beltwise.configs.schema import read_config
from beltwise.console.edits import written
from beltwise.detectors.archive import replacing
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.errors import InputError
from beltwise.stream.clients.control import configure_service, settings_in_force
from beltwise.stream.log import Configure

HISTORY_NAME = "policy-changes.jsonl"


def as_toml(policy: Policy) -> str:
    return tomlkit.dumps({"policy": written(policy)})


def save_policy(path: Path, policy: Policy) -> None:
    """Only the values that differ are rewritten, so comments and layout stay."""
    read_config(path)  # it may have been spoilt since the start
    document = tomlkit.parse(path.read_text(encoding="utf-8-sig"))
    document.setdefault("policy", tomlkit.table())
    _merge(document, ("policy",), written(policy))
    text = tomlkit.dumps(document)
    if Policy(**tomlkit.parse(text).unwrap().get("policy", {})) != policy:
        raise InputError(f"{path}: its policy cannot be rewritten in place; gather it under one [policy] table")
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _merge(document: tomlkit.TOMLDocument, path: tuple[str, ...], wanted: dict[str, Any]) -> None:
    def table() -> Any:  # found anew each time: tomlkit's view of a scattered table goes stale with a change
        return reduce(getitem, path, document)

    for key, value in wanted.items():
        if isinstance(value, dict) and key in table():
            _merge(document, (*path, key), value)
        elif isinstance(value, dict):  # a table with a header would swallow the keys after it
            table()[key] = inline = tomlkit.inline_table()
            inline.update(value)
        elif table().get(key) != value:
            table()[key] = (
                int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value
            )
    for key in [key for key in table() if key not in wanted]:
        del table()[key]


class PolicyChange(msgspec.Struct):
    time: float
    who: str
    account: str
    """That ran the console. Unlike `who`, it is not just what somebody typed."""
    before: dict[str, Any]
    after: dict[str, Any]
    is_undo: bool = False


class PolicyHistory:
    def __init__(self, state: Path) -> None:
        self._state, self._path = state, state / HISTORY_NAME

    def changes(self) -> list[PolicyChange]:
        try:
            return msgspec.json.Decoder(PolicyChange).decode_lines(
                self._path.read_bytes() if self._path.exists() else b""
            )
        except msgspec.MsgspecError as error:
            raise InputError(f"{self._path}: {error}; mend that line, or move the file away") from None

    def undoable(self) -> PolicyChange | None:
        standing: list[PolicyChange] = []
        for change in self.changes():
            standing = standing[:-1] if change.is_undo else [*standing, change]
        return standing[-1] if standing else None

    def apply(self, before: Policy, after: Policy, who: str, is_undo: bool = False) -> None:
        """`before` is what the user was shown. If the line has moved on since, nothing is applied."""
        if not who.strip():
            raise InputError("the record needs a name; say who makes this change")
        settings = settings_in_force(self._state)
        if settings.policy != before:
            raise InputError("the line's policy was changed from elsewhere; take in new items, and apply afresh")
        with self._path.open("ab") as record:  # first, so that no change is made which could not be recorded
            configure_service(self._state, Configure(settings.model_copy(update={"policy": after})))
            change = PolicyChange(time.time(), who.strip(), getpass.getuser(), written(before), written(after), is_undo)
            record.write(msgspec.json.encode(change) + b"\n")

    def undo(self, who: str) -> None:
        if (change := self.undoable()) is None:
            raise InputError("there is no change to undo")
        self.apply(Policy(**change.after), Policy(**change.before), who, is_undo=True)
