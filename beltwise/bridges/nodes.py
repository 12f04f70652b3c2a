"""OPC UA values: out of any node as plain ones, and into a node in its own type."""

import math
import struct
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from asyncua import ua
from asyncua.ua.ua_binary import nodeid_to_binary
from asyncua.ua.uaerrors import UaError

from beltwise.detectors.errors import InputError
from beltwise.stream.stamps import seconds_of

_RANGES = {
    **{ua.VariantType[f"Int{bits}"]: range(-(2 ** (bits - 1)), 2 ** (bits - 1)) for bits in (16, 32, 64)},
    **{ua.VariantType[f"UInt{bits}"]: range(2**bits) for bits in (16, 32, 64)},
    ua.VariantType.SByte: range(-128, 128),
    ua.VariantType.Byte: range(256),
}
_LARGEST_EXACT = {ua.VariantType.Float: 2**24, ua.VariantType.Double: 2**53}
_LARGEST_FLOAT = 3.4e38
_LARGEST_COUNT = 2**31 - 1


def node_id(text: str) -> ua.NodeId:
    try:
        nodeid_to_binary(id := ua.NodeId.from_string(text))  # which refuses a number that is too large
        return id
    except (UaError, ValueError, struct.error):
        raise InputError(f"{text!r} is no node id; write it like ns=2;s=Pump.Flow or nsu=urn:plc;i=7") from None


def plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, ua.LocalizedText):
        return value.Text
    if value is None or type(value) in (bool, int, float, str):
        return value
    for kind in (int, float, str):  # an enumeration, or one of asyncua's own numbers
        if isinstance(value, kind):
            return kind(value)
    raise ValueError(f"it holds a {type(value).__name__}; name a node of numbers, Booleans or text")


class Target(NamedTuple):
    """A node that is written to."""

    name: str
    id: ua.NodeId
    kind: ua.VariantType

    def after(self, count: Any) -> int:
        """A counter's next value. It starts again at 1, and a Boolean toggles."""
        if self.kind == ua.VariantType.Boolean:
            return not count
        largest = _RANGES[self.kind][-1] if self.kind in _RANGES else _LARGEST_EXACT.get(self.kind, _LARGEST_COUNT)
        last = seconds_of(count, 0) if isinstance(count, str | float) else count
        return int(last) + 1 if isinstance(last, int | float) and 0 <= last < largest else 1

    def wrapped(self, count: int) -> int:
        """As a counter of the node's width would have it."""
        span = _RANGES.get(self.kind)
        return (count - span.start) % (span.stop - span.start) + span.start if span else count

    def holding(self, value: Any, codes: Mapping[str, int] | None = None) -> ua.DataValue:
        """With `codes`, text is a name. Raises `ValueError` rather than write another value.

        It has no times, since many controllers refuse a write that has.
        """
        kinds = ua.VariantType
        if self.kind in (kinds.String, kinds.LocalizedText):
            text = "" if value is None else str(value)
            return ua.DataValue(ua.Variant(text if self.kind == kinds.String else ua.LocalizedText(text), self.kind))
        if self.kind == kinds.Variant:
            return ua.DataValue(ua.Variant((codes or {}).get(value, value)))
        if codes is not None:
            if value not in codes:
                raise ValueError(f"{self.name} holds {self.kind.name}, and `codes` lacks {value!r}; add it")
            value = codes[value]
        if (converted := self._converted(value or 0)) is None:
            raise ValueError(f"{self.name} holds {self.kind.name}, which cannot be {value!r:.40}; choose another node")
        return ua.DataValue(ua.Variant(converted, self.kind))

    def _converted(self, value: Any) -> Any:
        number = int(value) if isinstance(value, str) and value.isdecimal() else value
        number = seconds_of(number) if isinstance(number, str) else number
        if not math.isfinite(number):
            return None
        if self.kind == ua.VariantType.Boolean:
            return bool(number)
        if self.kind == ua.VariantType.DateTime:
            return datetime.fromtimestamp(number, UTC) if 0 <= number < 2**34 else None
        if self.kind in _LARGEST_EXACT:
            is_exact = not isinstance(number, int) or abs(number) <= _LARGEST_EXACT[self.kind]
            return float(number) if is_exact and abs(number) < _LARGEST_FLOAT else None
        return round(number) if round(number) in _RANGES.get(self.kind, ()) else None
