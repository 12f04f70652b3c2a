"""A sender's side of the acknowledged protocol: posts are numbered, kept, and sent until they are acknowledged."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

import msgspec

from beltwise.configs.service import LEAST_MESSAGE_BYTES
from beltwise.detectors.errors import InputError
from beltwise.stream.clients.connection import PATIENCE, Connection, deadline_after
from beltwise.stream.log import Readings
from beltwise.stream.wire.messages import Message
from beltwise.stream.wire.protocol import Post, Receipt, encode
from beltwise.stream.wire.readings import packed

_WINDOW_BYTES, _WINDOW_POSTS = 8 << 20, 4096
_POSTS_BETWEEN_RECEIPTS = 64
_REFUSALS_LOGGED = 5


class Posts:
    """Its owner keeps threads apart. Once `closing` is set, it takes no more and waits no more."""

    def __init__(
        self, connection: Connection, closing: threading.Event, on_refusal: Callable[[str], None] | None = None
    ) -> None:
        self._connection, self._closing, self._on_refusal = connection, closing, on_refusal
        self.refused = 0
        self.has_timed_out = False
        """A wait has raised `TimeoutError`, and nothing has been acknowledged since."""
        self._held: deque[tuple[bytes, bool]] = deque()
        """Each body, and whether it is of frames."""
        self._held_bytes = self._oldest = self._unsent = self._round = 0
        self._never_sent = 0
        """Posts from this one on may still be cut, which renumbers those that follow."""
        self._limit: int | None = None
        self._error: str | None = None
        self._probe()

    def add(self, message: Message, timeout: float | None) -> None:
        self._require_open()
        try:
            body = encode(message)
        except OverflowError:
            raise InputError("a key, time or position has over 64 bits; give it as text") from None
        if len(self._held) >= _WINDOW_POSTS or self._held_bytes >= _WINDOW_BYTES:
            self._wait_until(lambda: len(self._held) < _WINDOW_POSTS and self._held_bytes < _WINDOW_BYTES, timeout)
        if not self._held:  # the service had nothing to answer, so its silence begins now
            self._progressed = self._connection.heard = time.monotonic()
        self._held.append((body, message.label is None and message.outcome is None))
        self._held_bytes += len(body)
        self._transmit()
        if self._unsent % _POSTS_BETWEEN_RECEIPTS == 0 or (self._limit is None and len(body) > LEAST_MESSAGE_BYTES):
            self._exchange()

    def flush(self, timeout: float | None) -> None:
        self._wait_until(lambda: not self._held, timeout)
        self.raise_refusal()

    def raise_refusal(self) -> None:
        """Call it last, so that a refusal of earlier frames costs no others."""
        if self._error:
            error, self._error = self._error, None
            raise InputError(f"the service refused frames: {error}")

    def tend(self) -> None:
        if self._held and not self._closing.is_set():
            self._exchange()

    def _require_open(self) -> None:
        if self._closing.is_set():
            raise InputError("this Sender is closed; make a new one")

    def _wait_until(self, condition: Callable[[], bool], timeout: float | None) -> None:
        deadline, oldest = deadline_after(timeout), self._oldest
        while not condition():
            self._require_open()
            if self._oldest > oldest:
                deadline, oldest = deadline_after(timeout), self._oldest
            if time.monotonic() >= deadline:
                self.has_timed_out = True
                raise TimeoutError(
                    f"{self._connection.endpoint} has not acknowledged {len(self._held)} messages; "
                    "check that the service runs and that its decisions are being read"
                )
            self._connection.notice_silence()
            self._exchange(deadline)

    def _exchange(self, until: float = 0.0) -> None:
        while (reply := self._connection.receive(until)) is not None:
            if isinstance(reply, Receipt):
                self._take(reply)
            until = 0.0
        self._transmit()
        if self._held and time.monotonic() - self._progressed > PATIENCE:
            self._probe()

    def _probe(self) -> None:
        """Ask for a receipt."""
        self._progressed = time.monotonic()
        self._connection.send(Post(self._unsent, self._oldest, self._round))

    def _take(self, receipt: Receipt) -> None:
        self._limit = receipt.limit
        for number, reason in receipt.refused:
            self.refused += 1
            if self._on_refusal:
                self._on_refusal(reason)
            elif number >= self._oldest and self._held[number - self._oldest][1]:
                self._error = self._error or reason
            elif self.refused <= _REFUSALS_LOGGED:  # a bad label must not stop a sensor
                logging.getLogger("beltwise").warning("The service refused a label or a report: %s", reason)
        while self._oldest < receipt.done and self._held:
            self._held_bytes -= len(self._held.popleft()[0])
            self._oldest, self._progressed = self._oldest + 1, time.monotonic()
            self.has_timed_out = False
        self._unsent = max(self._unsent, self._oldest)
        if receipt.resend == self._round:
            self._round, self._unsent = self._round + 1, self._oldest

    def _transmit(self) -> None:
        while (at := self._unsent - self._oldest) < len(self._held):
            body = self._held[at][0]
            if len(body) > (self._limit or LEAST_MESSAGE_BYTES) and self._unsent >= self._never_sent:
                if self._limit is None:
                    return
                if self._halve(at):
                    continue
            if not self._connection.send(Post(self._unsent, self._oldest, self._round, msgspec.Raw(body))):
                return
            self._unsent += 1
            if self._unsent > self._never_sent:
                self._never_sent = self._unsent

    def _halve(self, at: int) -> bool:
        """Make two posts of one. False if it cannot be cut, which the service will then say."""
        body = self._held[at][0]
        try:
            message = msgspec.msgpack.decode(body, type=Message)
        except msgspec.ValidationError:
            return False
        if not (halves := _halves(message)):
            return False
        del self._held[at]
        self._held_bytes -= len(body)
        for place, half in enumerate(halves, at):
            self._held.insert(place, (encoded := encode(half), True))
            self._held_bytes += len(encoded)
        return True


def _halves(message: Message) -> list[Message]:
    if message.has_readings:
        readings = message.as_readings(str(message.source))
        rows = len(readings.tag)
        return [message_of(readings, 0, rows // 2), message_of(readings, rows // 2, rows)] if rows > 1 else []
    if not isinstance(x := message.x, bytes | list):
        return []
    frame_size = 8 * (message.width or 1) if isinstance(x, bytes) else 1
    rows = len(x) // frame_size
    return [
        msgspec.structs.replace(part_of(message, start, stop, rows), x=x[start * frame_size : stop * frame_size])
        for start, stop in ([(0, rows // 2), (rows // 2, rows)] if rows > 1 else [])
    ]


def message_of(readings: Readings, start: int, stop: int) -> Message:
    """Some of the readings: as a binary block, unless one is text."""
    part = readings.part(start, stop)
    if not part.texts:
        return Message(part.source, tags=part.tags, readings=packed(part))
    values = [part.texts.get(row, value) for row, value in enumerate(part.value.tolist())]
    return Message(part.source, tag=[part.tags[at] for at in part.tag], value=values, time=part.time.tolist())


def part_of(message: Message, start: int, stop: int, rows: int) -> Message:
    """The message for some of its `rows` frames. The caller cuts `x`."""
    part = msgspec.structs.replace(message, seq=(message.seq or 0) + start)
    part.key, part.time, part.position = (
        stamps[start:stop] if isinstance(stamps, list) else stamps
        for stamps in (message.key, message.time, message.position)
    )
    part.start &= start == 0
    part.end &= stop == rows
    return part
