"""Sending frames and labels, so that each arrives once and in order."""

import atexit
import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Self

import msgspec
import numpy as np

from beltwise.detectors.errors import InputError
from beltwise.detectors.names import name_of
from beltwise.detectors.rows import as_matrix, is_missing, named_columns
from beltwise.stream.clients.connection import PATIENCE, Connection, KeyFile, deadline_after
from beltwise.stream.log import DEFAULT_SOURCE
from beltwise.stream.tags import Tag, plain_tags
from beltwise.stream.wire.messages import Message
from beltwise.stream.wire.protocol import Ask, Post, Receipt, encode

_BYTES_A_POST = 256 << 10
_WINDOW_BYTES, _WINDOW_POSTS = 8 << 20, 4096
_POSTS_BETWEEN_RECEIPTS = 64
_REFUSALS_LOGGED = 5
_SECONDS_AT_EXIT = 5.0
_FLOAT64 = np.dtype(np.float64)


class Sender:
    """Keeps what it has sent until the service acknowledges it, and resends it after a break.

    It may start before the service. Calls block while 8 MB or 4,096 messages are unacknowledged, and raise
    `TimeoutError` after `timeout` seconds of that. If the service refuses frames, a later call raises `InputError`.

    Args:
        source: The source of frames and labels that name no other.
        epoch: Names this run of the sensor. By default each sender is a new one.
        key, server_key: This client's `.key_secret` file and the service's `.key` file.

    Attributes:
        refused: How many messages the service has refused.
    """

    def __init__(
        self,
        endpoint: str,
        source: str = DEFAULT_SOURCE,
        *,
        epoch: str | int | None = None,
        timeout: float | None = None,
        key: KeyFile = None,
        server_key: KeyFile = None,
    ) -> None:
        self.source, self.epoch, self.timeout = source, secrets.token_hex(8) if epoch is None else epoch, timeout
        self.refused = 0
        self._connection = Connection(endpoint, key, server_key)
        self._next_frame: dict[str, int] = {}
        self._held: deque[tuple[bytes, bool]] = deque()
        self._held_bytes = self._oldest = self._unsent = self._round = 0
        self._progressed = time.monotonic()
        self._error: str | None = None
        self._lock, self._closing = threading.Lock(), threading.Event()
        threading.Thread(target=self._tend, name="beltwise sender", daemon=True).start()
        atexit.register(self._close_at_exit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self.close(flush=kind is None)

    def send(
        self,
        x: Any,
        *,
        source: str | None = None,
        seq: int | None = None,
        features: Sequence[str] | None = None,
        key: Any = None,
        time: Any = None,
        position: Any = None,
        context: str | None = None,
        start: bool = False,
        end: bool = False,
    ) -> None:
        """Send one frame or (frames, channels): in the line's order, or by name as a mapping or a data frame.

        `key`, `time` and `position` are one value, or one for each frame. `seq` numbers the first frame, and is
        needed only to reveal that the sensor lost some. `start` and `end` mark an item's first and last frames.
        """
        source = source or self.source
        if not (type(x) is np.ndarray and x.dtype is _FLOAT64):
            x, features = _converted(x, features)
        frames = x if x.ndim > 1 else x.reshape(1, -1)
        if frames.ndim != 2 or not frames.shape[1]:
            raise InputError(f"x has shape {frames.shape}; give one frame, or (frames, channels)")
        seq = self._next_frame.get(source, 0) if seq is None else int(seq)
        rows, width = frames.shape
        tagged = key is not None or time is not None or position is not None
        tags = [plain_tags(given, rows) for given in (key, time, position)] if tagged else None
        step = _BYTES_A_POST // (8 * width + 32) or 1
        for at in range(0, rows or 1, step):
            part = frames[at : at + step]
            message = Message(source, seq + at, self.epoch, part.tolist() if part.dtype.hasobject else part.tobytes())
            message.width, message.features = width, tuple(features) if features else None
            if tags:
                message.key, message.time, message.position = (
                    given[at : at + step] if isinstance(given, list) else given for given in tags
                )
            message.context, message.start, message.end = context, start and at == 0, end and at + step >= rows
            self._post(message)
            self._next_frame[source] = seq + at + len(part)

    def end(self, source: str | None = None) -> None:
        """Say that the source's open item is complete."""
        source = source or self.source
        self._post(Message(source, self._next_frame.get(source, 0), self.epoch, end=True))

    def label(
        self,
        item: int | None = None,
        label: object = None,
        *,
        source: str | None = None,
        key: Tag = None,
        since: Tag = None,
        until: Tag = None,
    ) -> None:
        """Give the true class of an item, named by its number or its key, or of all from `since` up to `until`."""
        if label is None:
            raise InputError("the label is missing; give the item's class")
        item = None if item is None else int(item)
        named = plain_tags(key, 1)
        self._post(Message(source or self.source, label=name_of(label), item=item, key=named, since=since, until=until))

    def sample(
        self, label: object, found: int, size: int, action: str, *, source: str | None = None, **period: Tag
    ) -> None:
        """Report a lab's count: of `size` items that got `action`, `found` were `label`. It takes `since`, `until`."""
        message = Message(source or self.source, label=name_of(label), action=action, found=found, size=size)
        self._post(msgspec.structs.replace(message, **period))

    def line(self) -> dict[str, Any]:
        """The line's status, as `beltwise status --json` shows it. Its `channels` are what a frame must hold."""
        self.flush()
        with self._lock:
            return self._connection.ask(Ask(), self.timeout)

    def flush(self) -> None:
        """Wait until everything is acknowledged."""
        with self._lock:
            self._wait_until(lambda: not self._held)

    def close(self, flush: bool = True) -> None:
        """End this sender's sources and wait for the acknowledgements, unless `flush` is false."""
        try:
            if flush and not self._closing.is_set():
                for source in self._next_frame:
                    self.end(source)
                self.flush()
        finally:
            atexit.unregister(self._close_at_exit)
            self._closing.set()
            with self._lock:
                self._connection.close()

    def _close_at_exit(self) -> None:
        """A script that forgets to close must neither lose its last frames in silence, nor hang."""
        self.timeout = _SECONDS_AT_EXIT
        try:
            self.close()
        except (TimeoutError, InputError) as error:
            logging.getLogger("beltwise").error("Frames may be lost at exit: %s", error)

    def _post(self, message: Message) -> None:
        body = encode(message)
        with self._lock:
            if self._error or len(self._held) >= _WINDOW_POSTS or self._held_bytes >= _WINDOW_BYTES:
                self._wait_until(lambda: len(self._held) < _WINDOW_POSTS and self._held_bytes < _WINDOW_BYTES)
            if not self._held:
                self._progressed = time.monotonic()
            self._held.append((body, message.label is None))
            self._held_bytes += len(body)
            self._transmit()
            if self._unsent % _POSTS_BETWEEN_RECEIPTS == 0:
                self._exchange()

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        deadline, oldest = deadline_after(self.timeout), self._oldest
        while not self._error and not condition():
            if self._oldest > oldest:
                deadline, oldest = deadline_after(self.timeout), self._oldest
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"{self._connection.endpoint} has not acknowledged {len(self._held)} messages; "
                    "check that the service runs and that its decisions are being read"
                )
            self._connection.notice_silence()
            self._exchange(deadline)
        if self._error:
            error, self._error = self._error, None
            raise InputError(f"the service refused frames: {error}")

    def _tend(self) -> None:
        """Resend while the caller is busy with other things."""
        while not self._closing.wait(PATIENCE / 2):
            with self._lock:
                if self._held and not self._connection.closed:
                    self._exchange()

    def _exchange(self, until: float = 0.0) -> None:
        while (reply := self._connection.receive(until)) is not None:
            if isinstance(reply, Receipt):
                self._take(reply)
            until = 0.0
        self._transmit()
        if self._held and time.monotonic() - self._progressed > PATIENCE:
            self._progressed = time.monotonic()
            self._connection.send(Post(self._unsent, self._oldest, self._round))

    def _take(self, receipt: Receipt) -> None:
        for number, reason in receipt.refused:
            self.refused += 1
            if number >= self._oldest and self._held[number - self._oldest][1]:
                self._error = self._error or reason
            elif self.refused <= _REFUSALS_LOGGED:  # a bad label must not stop a sensor
                logging.getLogger("beltwise").warning("The service refused a label: %s", reason)
        while self._oldest < receipt.done and self._held:
            self._held_bytes -= len(self._held.popleft()[0])
            self._oldest, self._progressed = self._oldest + 1, time.monotonic()
        self._unsent = max(self._unsent, self._oldest)
        if receipt.resend == self._round:
            self._round, self._unsent = self._round + 1, self._oldest

    def _transmit(self) -> None:
        while (at := self._unsent - self._oldest) < len(self._held):
            body = self._held[at][0]
            if not self._connection.send(Post(self._unsent, self._oldest, self._round, msgspec.Raw(body))):
                return
            self._unsent += 1


def _converted(x: Any, features: Sequence[str] | None) -> tuple[Any, Sequence[str] | None]:
    """Float64, unless a discrete feature is given as text; then plain Python values. And the columns' names."""
    if not isinstance(x, np.ndarray) and (named := named_columns(x)) is not None:
        features, columns = list(named), list(named.values())
        is_frame = all(type(value) in (int, float) for value in columns)
        x = columns if is_frame else np.column_stack([np.atleast_1d(as_matrix(c)).astype(object) for c in columns])
    if (frames := np.atleast_2d(as_matrix(x))).dtype.kind in "biuf":
        return frames.astype(_FLOAT64), features
    plain = np.frompyfunc(lambda value: None if is_missing(value) else plain_tags(value, 1), 1, 1)(frames)
    return plain if any(isinstance(value, str) for value in plain.flat) else plain.astype(_FLOAT64), features
