"""Frames and labels as JSON or msgpack, and their translation into log entries."""

import json
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import starmap
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta, Struct

from beltwise.detectors.arrays import Floats, Values
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.names import name_of
from beltwise.detectors.rows import Categories, as_rows
from beltwise.stream.log import DEFAULT_SOURCE, OUTCOMES, Actuation, Block, Entry, Labelling, Readings, Sample
from beltwise.stream.outputs import Refused
from beltwise.stream.readings.columns import LONGEST_TEXT, readings_of
from beltwise.stream.stamps import require_clock_times, seconds_of
from beltwise.stream.wire.readings import unpacked

Text: TypeAlias = Annotated[str, Meta(max_length=LONGEST_TEXT)]
Whole: TypeAlias = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**62)]
_Tally: TypeAlias = Annotated[int, Meta(ge=0, le=10**9)]
_Stamp: TypeAlias = Text | Whole | float | None

MALFORMED, WRONG_WIDTH = "messages_malformed", "messages_of_wrong_width"
_MOST_ITEMS_A_REPORT = 65_536
_FLOAT64 = np.dtype(np.float64)
_UNREADABLE = (msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError)


class Message(Struct, omit_defaults=True, gc=False):
    """Frames if it has `x`, a label or a lab's count if it has `label`, readings if it has `tag` or `readings`,
    and a report if it has just `outcome`."""

    source: Text | Whole | None = None
    seq: Count | None = None
    epoch: Text | Whole | None = None
    x: list[Any] | dict[str, Any] | bytes | None = None
    width: Count | None = None
    features: tuple[str, ...] | None = None
    dtype: Literal["float64", "float32"] = "float64"
    key: _Stamp | list[_Stamp] = None
    time: _Stamp | list[_Stamp] = None
    position: _Stamp | list[_Stamp] = None
    context: Text | None = None
    standing_context: Text | None = None
    start: bool = False
    end: bool = False
    label: _Stamp | bool = None
    item: Count | None = None
    since: _Stamp = None
    until: _Stamp = None
    action: Text | None = None
    found: _Tally | None = None
    size: _Tally | None = None
    chosen: bool = False
    # These take any type, since a message of frames may use such keys for its own ends.
    tag: Any = None
    value: Any = None
    quality: Any = None
    tags: Any = None
    readings: Any = None
    outcome: Any = None
    count: Any = None

    @property
    def is_report(self) -> bool:
        return self.outcome is not None and self.x is None and self.label is None and not self.has_readings

    @property
    def has_readings(self) -> bool:
        return self.x is None and self.label is None and (self.tag is not None or self.readings is not None)

    def as_readings(self, source: str) -> Readings:
        if self.tag is None:
            return unpacked(source, self.tags, self.readings)
        return readings_of(source, self.tag, self.value, self.time, self.quality)


class _ArrayHeader(Struct):
    """The first part of pyzmq's numpy form. imagezmq adds `msg`, which names the sender."""

    dtype: Annotated[str, Meta(pattern=r"^([<>=|]?[fiub][1248]|bool|(float|u?int)(8|16|32|64))$")]
    shape: list[Count]
    source: Text | None = None
    msg: Text | None = None
    seq: Count | None = None
    order: Literal["C", "F"] = "C"


_JSON, _MSGPACK = msgspec.json.Decoder(Message), msgspec.msgpack.Decoder(Message)


def is_msgpack(body: bytes) -> bool:
    """A msgpack map begins with a byte that no JSON text begins with."""
    return body >= b"\x80"


def _parse_json(body: bytes) -> Message:
    try:
        return _JSON.decode(body)
    except msgspec.DecodeError:
        # Python's own encoder, which pyzmq's send_json uses, writes NaN and Infinity.
        return _MSGPACK.decode(msgspec.msgpack.encode(json.loads(body)))


def _malformed(error: Exception) -> Refused:
    return Refused(MALFORMED, f"a message is malformed: {error!s:.200}")


class Decoder:
    """For a line with these channels. Every method raises `Refused` and nothing else.

    `deadline_clock` tells the time on a line whose deadline is counted from the senders' times, and otherwise None.
    `sensors` are the decoders of a join's sources, each of which sends its own channels.
    """

    def __init__(
        self,
        channels: Sequence[str],
        categories: Categories,
        deadline_clock: Callable[[], float | None] = lambda: None,
        sensors: Mapping[str, "Decoder"] | None = None,
    ) -> None:
        self.sensors = sensors or {}
        self._or_a_part = f", or name one of the sensors {listing(sensors)} as the source" if sensors else ""
        self.channels, self.categories = tuple(channels), categories
        self._deadline_clock = deadline_clock
        self._pack = struct.Struct(f"{len(channels)}d").pack

    def parse(self, body: bytes) -> Message:
        try:
            message = _MSGPACK.decode(body) if is_msgpack(body) else _parse_json(body)
        except _UNREADABLE as error:
            raise _malformed(error) from None
        if message.time is not None and message.label is None and (clock := self._deadline_clock()) is not None:
            try:
                require_clock_times(None if message.has_readings else message.time, clock)
            except InputError as error:
                raise Refused("times_refused", str(error)) from None
        return message

    def message(self, body: bytes, source: str = DEFAULT_SOURCE) -> Entry:
        return self.entry(self.parse(body), source)

    def entry(self, message: Message, source: str) -> Entry:
        try:
            source = source if message.source is None else str(message.source)
            if message.label is not None:
                return _label(message, source)
            if message.x is None and message.has_readings:
                return message.as_readings(source)
            if message.x is None and message.is_report:
                return _report(message, source)
            return Block(
                self.sensors.get(source, self)._frames(message),
                source,
                message.seq,
                message.epoch,
                message.key,
                message.time,
                message.position,
                message.end,
                message.context,
                message.start,
                message.standing_context,
            )
        except _UNREADABLE as error:
            raise _malformed(error) from None

    def array(self, parts: list[bytes], source: str, is_configured: bool = False) -> Block:
        """A `source` that `is_configured` wins over `msg`, which many programs fill with the name of each image."""
        try:
            head, content = parts
            header = msgspec.json.decode(head, type=_ArrayHeader)
            array = np.frombuffer(content, header.dtype).reshape(header.shape, order=header.order)
        except _UNREADABLE as error:
            raise Refused(MALFORMED, f"a message is not a JSON header and an array: {error!s:.200}") from None
        source = header.source or (source if is_configured else header.msg or source)
        own = self.sensors.get(source, self)
        if array.size != len(own.channels):  # an image may be one frame
            own._require_width(array.shape[-1] if array.ndim else 1)
        return Block(np.ascontiguousarray(widened(array).reshape(-1, len(own.channels))), source, header.seq)

    def _frames(self, message: Message) -> Floats:
        x, names = message.x, message.features
        if x is None:
            if not (message.start or message.end or message.context is not None or _is_position(message)):
                raise ValueError("it has neither x nor label, and no tag")
            return np.empty((0, len(self.channels)))
        if type(x) is bytes and not names and message.width == len(self.channels) and message.dtype == "float64":
            rows, left_over = divmod(len(x), 8 * message.width)
            if not left_over:  # the usual block needs none of the checks below
                return np.ndarray((rows, message.width), _FLOAT64, x)
        if type(x) is list and x and not (names or self.categories):
            try:  # nor do lists of plain numbers, which pack in a third of numpy's time
                if type(x[0]) is not list:
                    return np.ndarray((1, len(x)), _FLOAT64, self._pack(*x))
                if set(map(type, x)) == {list}:
                    return np.ndarray((len(x), len(x[0])), _FLOAT64, b"".join(starmap(self._pack, x)))
            except struct.error:
                pass
        if isinstance(x, dict):
            self._require_names(x)
            values = [x[name] for name in self.channels]
            if self.categories or list in map(type, values):
                columns = {name: _cells(x[name], name in self.categories) for name in self.channels}
                return as_rows(columns, self.channels, self.categories)
            return np.array([values], np.float64)  # one frame of numbers needs none of that work
        if isinstance(x, bytes):
            if not (width := len(names) if names else message.width):
                raise ValueError("a binary x needs width or features")
            frames = widened(np.frombuffer(x, message.dtype)).reshape(-1, width)
        elif names or self.categories:
            frames = np.atleast_2d(_cells(x, bool(self.categories)))
        else:
            frames = np.array(x, np.float64, ndmin=2)
        if frames.ndim != 2 or (names and len(names) != frames.shape[1]):
            raise ValueError("x is not one frame or a list of frames, with a value for each feature")
        if names and names != self.channels:
            self._require_names(names)
            frames = frames[:, [names.index(name) for name in self.channels]]
        self._require_width(frames.shape[1])
        if isinstance(x, list) and (names or self.categories):
            return as_rows(frames, self.channels, self.categories)
        return frames

    def _require_names(self, given: Any) -> None:
        if absent := [name for name in self.channels if name not in given]:
            raise Refused(
                WRONG_WIDTH, f"a frame lacks {listing(absent)}; send null for a missing value{self._or_a_part}"
            )

    def _require_width(self, width: int) -> None:
        if width != len(self.channels):
            wanted = f"{len(self.channels)}: {listing(self.channels)}"
            raise Refused(WRONG_WIDTH, f"a frame has {width} values; send {wanted}{self._or_a_part}")


def _is_position(message: Message) -> bool:
    """An encoder's reading, which tells how far the belt has run between two frames."""
    return isinstance(message.position, int | float) and message.key is None and message.item is None


def _cells(values: Any, has_levels: bool) -> Values:
    """The type is always stated. Left to itself, numpy would make every cell as large as the longest text."""
    if not has_levels:
        with suppress(ValueError, TypeError):  # a column that is passed over may hold anything
            return np.array(values, np.float64)
    cells = np.array(values, object)
    for cell in cells.ravel():
        if isinstance(cell, list):
            raise ValueError("the frames of x differ in length")
        if isinstance(cell, str | bytes) and len(cell) > LONGEST_TEXT:
            raise ValueError(f"x holds a text of {len(cell):,} characters; send at most {LONGEST_TEXT}")
    return cells


def widened(numbers: Any) -> Floats:
    if numbers.dtype == np.float64:
        return numbers  # type: ignore[no-any-return]
    with np.errstate(invalid="ignore"):  # a signalling NaN is just a missing value
        return np.asarray(numbers, np.float64)


def is_report(body: bytes) -> bool:
    """Whether a post's body is an actuator's report."""
    try:
        return _MSGPACK.decode(body).is_report
    except _UNREADABLE:
        return False


def _report(message: Message, source: str) -> Actuation:
    count = 1 if message.count is None else message.count
    if message.outcome not in OUTCOMES:
        raise ValueError(f"{message.outcome!r:.40} is not an outcome; give one of {listing(OUTCOMES)}")
    if message.item is None:
        raise ValueError("a report needs the item of its decision")
    if type(count) is not int or not 0 < count <= _MOST_ITEMS_A_REPORT:
        raise ValueError(f"a report's count is not a whole number from 1 to {_MOST_ITEMS_A_REPORT:,}")
    return Actuation(message.outcome, source, message.item, count)


def _label(message: Message, source: str) -> Labelling | Sample:
    label = name_of(message.label)
    since, until = (None if time is None else seconds_of(time) for time in (message.since, message.until))
    if message.x is not None:
        raise ValueError("it has both x and label; send the label after the frames, by item or key")
    if (since, until) != (None, None) and not (since is not None and until is not None and since < until):
        raise ValueError("since and until are not two rising times, as numbers or ISO 8601 text")
    if message.size is not None:
        if message.action is None or message.found is None or not 0 <= message.found <= message.size > 0:
            raise ValueError("a lab's count needs action, and found at most size")
        return Sample(label, message.action, message.found, message.size, source, since, until)
    if isinstance(message.key, list) or (message.item, message.key, since) == (None, None, None):
        raise ValueError("a label needs an item, a key, or since and until")
    return Labelling(label, source, message.item, message.key, since, until, message.chosen)
