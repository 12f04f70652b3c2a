"""Writing a policy or a sensitivity into a config file, so that all else in it stays as it was."""

import os
import re
from collections import Counter
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import tomlkit

from beltwise.configs.schema import read_config
from beltwise.console.changes import SENSITIVITY, Tunables
from beltwise.console.edits import written
from beltwise.detectors.archive import replacing
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.errors import InputError

_MARK = "\N{BYTE ORDER MARK}"
_COMMENTED_LINE = re.compile(r"""^(?:[^#"'\n]|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')*(#.*)$""", re.MULTILINE)
_POLICY_BEGINS = re.compile(r"^[ \t]*\[?[ \t]*policy\b", re.MULTILINE)


def stated_in(path: Path, dials: dict[str, float]) -> Tunables:
    """`dials` stand where the config says nothing of them."""
    config = read_config(path)
    monitor = config.front_end.monitor if config.front_end else None
    stated = monitor.given if monitor else {}
    return Tunables(config.policy, {name: stated.get(name, value) for name, value in dials.items()})


def as_toml(wanted: Tunables) -> str:
    monitor = {"front_end": {"monitor": {SENSITIVITY: rate}}} if (rate := wanted.dials.get(SENSITIVITY)) else {}
    return tomlkit.dumps(({"policy": policy} if (policy := written(wanted.policy)) or not monitor else {}) | monitor)


def save(path: Path, saved: Tunables, wanted: Tunables) -> None:
    """Only the values that differ are rewritten. A line that has to go is commented out, if it has a comment."""
    if not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):  # replacing it would not ask
        raise InputError(f"{path} is read-only for this account, so nothing was saved; ask its owner")
    stored = path.read_bytes().decode()
    before = stored.removeprefix(_MARK).replace("\r\n", "\n")
    document = tomlkit.parse(before)
    if wanted.policy != saved.policy:
        document.setdefault("policy", tomlkit.table())
        _merge(document, ("policy",), written(wanted.policy))
    if wanted.dials != saved.dials:
        document.setdefault("front_end", {}).setdefault("monitor", {})[SENSITIVITY] = wanted.dials[SENSITIVITY]
    text = _with_comments_of(before, tomlkit.dumps(document))
    if Policy(**tomlkit.parse(text).unwrap().get("policy", {})) != wanted.policy:
        raise InputError(f"{path}: its policy cannot be rewritten in place; gather it under one [policy] table")
    with replacing(path) as draft:
        newline = "\r\n" if "\r\n" in stored else "\n"
        draft.write_text(_MARK * stored.startswith(_MARK) + text, encoding="utf-8", newline=newline)


def _with_comments_of(before: str, after: str) -> str:
    kept, lost = Counter(found[1] for found in _COMMENTED_LINE.finditer(after)), ""
    for found in _COMMENTED_LINE.finditer(before):
        kept[found[1]] -= 1
        if kept[found[1]] < 0:
            lost += f"{'# ' * (found[0].strip() != found[1].strip())}{found[0].strip()}\n"
    place = begins.start() if (begins := _POLICY_BEGINS.search(after)) else 0
    return after[:place] + lost + after[place:]


def _merge(document: tomlkit.TOMLDocument, path: tuple[str, ...], wanted: dict[str, Any]) -> None:
    def table() -> Any:  # found anew each time: tomlkit's view of a scattered table goes stale with a change
        return reduce(getitem, path, document)

    for key, value in wanted.items():
        if isinstance(value, dict) and key in table():
            _merge(document, (*path, key), value)
        elif isinstance(value, dict):  # a table with a header would swallow the keys after it
            table()[key] = inline = tomlkit.inline_table()
            inline.update(_plain(value))
        elif table().get(key) != value:
            table()[key] = _plain(value)
    for key in [key for key in table() if key not in wanted]:
        del table()[key]


def _plain(value: Any) -> Any:
    """With 5 for 5.0."""
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value
