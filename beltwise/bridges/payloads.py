"""What plants publish, as values with their names, times and qualities."""

import json
import math
from collections.abc import Mapping
from typing import Any

import msgspec

from beltwise.bridges.intake import Value, checked
from beltwise.configs.bridge import ValuesTopic
from beltwise.stream.readings import values
from beltwise.stream.service.turn import Complaints
from beltwise.stream.stamps import seconds_of

_VALUES, _TIMES = ("value", "val"), ("sourcetimestamp", "timestamp", "time", "ts", "datetime")
_QUALITIES = ("quality", "qualitycode", "statuscode")
_NAMES_IN_A_LIST = ("name", "id")
_SHORT_FORM = {"v", "t", "q", "tag", *_NAMES_IN_A_LIST, *_TIMES, *_QUALITIES}
"""Among other keys, `v`, `t` and `q` are channels, such as a voltage, a temperature and a flow."""
_WRAPPERS = {"values", "data", "d", "metrics", "payload", "fields", "readings", "tags"}
_WORDS: dict[str, Value] = {"true": True, "false": False, "null": None, "": None}
_EARLIEST, _LATEST = 1e8, 1e11
"""Seconds since 1970, in 1973 and in 5138. Larger numbers are in a unit that is some thousand times smaller."""
_UNCERTAIN_IN_OPC_UA = 1 << 30
_decode = msgspec.json.Decoder().decode


class Found(msgspec.Struct, gc=False):
    field: str
    """Its place in the message. It is empty for a message's only value."""
    value: Value
    time: float
    is_tag: bool = False
    """The message has called `field` its tag."""


def parsed(payload: bytes) -> Any:
    """JSON, or else text."""
    try:
        return _decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError):
        try:
            text = payload.decode("utf-8-sig").strip("\0 \t\r\n")
        except UnicodeDecodeError:
            raise ValueError("it is neither JSON nor text") from None
        if not text.startswith(("{", "[")):
            return text
        try:
            document = json.loads(text)  # Python's own JSON has NaN
        except json.JSONDecodeError as error:
            raise ValueError(f"its JSON is broken at character {error.pos + 1}: {text!r:.80}") from None
        json.dumps(document, ensure_ascii=False).encode()  # and half a surrogate pair, which cannot be sent on
        return document


def value_of(given: Any) -> Value:
    if isinstance(given, str):
        try:
            return float(given)
        except ValueError:
            return _WORDS.get(given.lower(), checked(given, "value"))
    return given if given is None or isinstance(given, bool) else float(given)


def at_path(document: Any, path: str) -> Any:
    """None if there is no such key."""
    if not isinstance(document, dict):
        return None
    if path in document or "." not in path:
        return document.get(path)
    first, _, rest = path.partition(".")
    return at_path(document.get(first), rest)


class Unpacker:
    """Finds the values in a document. A time or a quality holds for all that lies beside and below it."""

    def __init__(self, settings: ValuesTopic, complaints: Complaints) -> None:
        self._complaints, self._settings = complaints, settings
        self._value = settings.value
        self._good = None if settings.good is None else {str(each).lower() for each in settings.good}
        self._stated = {path for path in (settings.time, settings.quality) if path}
        self._layouts: dict[tuple[str, ...], tuple[str | None, ...]] = {}

    def values(self, document: Any, topic: str, now: float) -> list[Found]:
        found: list[Found] = []
        self._topic = topic
        self._walk(document, "", now, True, found)
        if not found:
            raise ValueError(f"it has no {self._value!r}" if self._value else "it holds no value")
        return found

    def _walk(self, part: Any, field: str, time: float, is_good: bool, found: list[Found], at: int = -1) -> None:
        """`at` is its place in a list."""
        if type(part) is float and is_good:
            found.append(Found(field, part, time))
        elif isinstance(part, list):
            for index, each in enumerate(part):
                self._walk(each, field if isinstance(each, dict) else f"{field}[{index}]", time, is_good, found, index)
        elif isinstance(part, dict):
            self._walk_object(part, field, time, is_good, found, at)
        else:
            found.append(Found(field, value_of(part) if is_good else None, time))

    def _walk_object(
        self, part: dict[str, Any], field: str, time: float, is_good: bool, found: list[Found], at: int
    ) -> None:
        value_key, time_key, quality_key, tag_key, name_key = self._layout(part)
        if time_key and (given := at_path(part, time_key)) is not None:
            time = self._seconds(given, time)
        if quality_key and is_good and (given := at_path(part, quality_key)) is not None:
            is_good = self._is_good(given, quality_key)
        if at >= 0 and name_key:
            field = f"{field}.{part[name_key]}" if field else str(part[name_key])
        if value_key:
            start = len(found)
            self._walk(at_path(part, value_key), str(part[tag_key]) if tag_key else field, time, is_good, found)
            for each in found[start:] if tag_key else ():
                each.is_tag = True
            return
        is_plain = is_good and not (field or self._value or self._stated) and at < 0
        for key, member in part.items():
            if is_plain and type(member) is float and key != time_key and key != quality_key:  # the usual case
                found.append(Found(key, member, time))
                continue
            is_nested = isinstance(member, dict | list)
            if key in (time_key, quality_key) or (at >= 0 and key == name_key) or (self._value and not is_nested):
                continue
            inner = field if is_nested and key.lower() in _WRAPPERS else f"{field}.{key}" if field else key
            if inner not in self._stated:
                self._walk(member, inner, time, is_good, found)

    def _layout(self, part: Mapping[str, Any]) -> tuple[str | None, ...]:
        """The keys of an object's value, time, quality, tag and name."""
        if layout := self._layouts.get(keys := tuple(part)):
            return layout
        own = {key.lower(): key for key in keys}
        is_short = "v" in own and own.keys() <= _SHORT_FORM

        def key_of(stated: str | None, usual: tuple[str, ...], short: str = "") -> str | None:
            if stated is not None:
                return stated if stated in part or stated.partition(".")[0] in part else None
            return next((own[name] for name in (*usual, *[short] * is_short) if name in own), None)

        layout = (
            key_of(self._value, _VALUES, "v"),
            key_of(self._settings.time, _TIMES, "t"),
            key_of(self._settings.quality, _QUALITIES, "q"),
            own.get("tag"),
            key_of(None, _NAMES_IN_A_LIST),
        )
        if len(self._layouts) < 1000:
            self._layouts[keys] = layout
        return layout

    def _seconds(self, given: Any, otherwise: float) -> float:
        seconds = seconds_of(given) if isinstance(given, str | int | float) else math.nan
        while _LATEST <= seconds < math.inf:
            seconds /= 1000
        if _EARLIEST <= seconds < _LATEST:
            return seconds
        said = f"{self._topic}: the time {given!r:.40} is neither ISO 8601 nor counted from 1970"
        self._complaints.count("times_unreadable", f'{said}, so the arrival stands in. To mean that, set time = "".')
        return otherwise

    def _is_good(self, given: Any, key: str) -> bool:
        if isinstance(given, dict):  # OPC UA's own JSON leaves the code out when it is 0
            given = given.get("Code", given.get("code", 0))
        text = str(given).lower().removesuffix(".0")
        if self._good is not None:
            is_good = text in self._good
        elif key.lower() == "statuscode" and (code := values.quality_code(given)) is not None:
            is_good = code < _UNCERTAIN_IN_OPC_UA
        else:
            is_good = values.is_good(given)
        if not is_good:
            said = f"{self._topic}: the quality is {given!r:.40}, so the value is missing"
            self._complaints.count("qualities_bad", f"{said}. If that quality is good, list it in `good`.")
        return is_good
