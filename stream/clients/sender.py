"""Sending frames and labels, so that each arrives once and in order."""

import atexit
import logging
import secrets
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing import parent_process
from multiprocessing.util import Finalize
from time import time as _clock
from typing import Any, Self

import msgspec
import numpy as np

from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.names import name_of
from beltwise.detectors.rows import as_matrix, is_missing, named_columns
from beltwise.stream.clients.connection import PATIENCE, Connection, KeyFile
from beltwise.stream.clients.posts import Posts, message_of, part_of
from beltwise.stream.counters import ALWAYS_CHECKED, LATEST_CHECKED, looks_like_a_wrap
from beltwise.stream.log import DEFAULT_SOURCE, OUTCOMES, Readings
from beltwise.stream.readings.columns import plain_columns, readings_of
from beltwise.stream.stamps import plain_keys, plain_stamps
from beltwise.stream.wire.messages import Message
from beltwise.stream.wire.protocol import Ask
from beltwise.stream.wire.readings import RECORD

_BYTES_A_POST = 256 << 10
_READINGS_A_POST = _BYTES_A_POST // RECORD.itemsize
_SECONDS_AT_EXIT = 5.0
_SECONDS_AFTER_CTRL_C = 1.0
"""Short, since somebody is waiting."""
_FIRST_PAUSE = 0.001
"""The first receipt comes about this soon, and large blocks wait for it."""
_FLOAT64 = np.dtype(np.float64)


class _Numbering(msgspec.Struct):
    """Of one source's frames."""

    epoch: str | None = None
    """In place of the sender's."""
    next: int = 0
    latest_call: int = 0
    """The first number of the latest `send`, which a caller may try again."""
    context: str | None = None
    """The latest that was named. Later messages carry it, for a service that has lost its record."""

    def would_pass_for_a_repeat(self, seq: int) -> bool:
        """Whether the numbers go back to where the service may not tell new frames from old ones."""
        is_unchecked = ALWAYS_CHECKED <= seq < self.next - LATEST_CHECKED
        return is_unchecked and seq != self.latest_call and not looks_like_a_wrap(self.next, seq)


class Sender:
    """Keeps what it has sent until the service acknowledges it, and resends it after a break.

    It may start before the service. Calls block while 8 MB or 4,096 messages are unacknowledged, and raise
    `TimeoutError` after `timeout` seconds of that. If the service refuses frames, a later call raises `InputError`.
    That call's own frames are still sent, so do not send them again.
    Threads may share it: the frames of each call stay together.

    Args:
        source: The source of frames and labels that name no other.
        epoch: Names this run of the sensor. By default each sender is a new one.
        on_refusal: Gets the reason for each refusal, on any thread. No call then raises for one.
        key, server_key: This client's `.key_secret` file and the service's `.key` file.
    """

    def __init__(
        self,
        endpoint: str,
        source: str | int = DEFAULT_SOURCE,
        *,
        epoch: str | int | None = None,
        timeout: float | None = None,
        on_refusal: Callable[[str], None] | None = None,
        key: KeyFile = None,
        server_key: KeyFile = None,
    ) -> None:
        self.source, self.timeout = str(source), timeout
        self.epoch: str | int = _new_epoch() if epoch is None else plain_stamps(epoch, 1)  # type: ignore[assignment]
        self._own_epoch = self.epoch if epoch is None else None
        self._connection = Connection(endpoint, key, server_key)
        self._numberings: dict[str, _Numbering] = {}
        self._lock, self._closing = threading.RLock(), threading.Event()
        self._posts = Posts(self._connection, self._closing, on_refusal)
        threading.Thread(target=self._tend, name="beltwise sender", daemon=True).start()
        atexit.register(self._close_at_exit)
        # A child of `multiprocessing` may exit without `atexit`.
        self._finalizer = Finalize(None, self._flush_at_exit, exitpriority=0) if parent_process() else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None or (issubclass(kind, TimeoutError) and self._posts.has_timed_out):
            self.close(flush=kind is None)
        else:  # what was sent must still arrive, but an open item is not complete
            self._close_within(_SECONDS_AFTER_CTRL_C if kind is KeyboardInterrupt else _SECONDS_AT_EXIT, self.flush)

    @property
    def refused(self) -> int:
        """How many messages the service has refused."""
        return self._posts.refused

    def send(
        self,
        x: Any,
        *,
        source: str | int | None = None,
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
        source = self._name(source)
        if not (type(x) is np.ndarray and x.dtype is _FLOAT64):
            x, features = _converted(x, features)
        frames = x if x.ndim > 1 else x.reshape(1, -1)
        if frames.ndim != 2 or not frames.shape[1]:
            raise InputError(f"x has shape {frames.shape}; give one frame, or (frames, channels)")
        rows, width = frames.shape
        whole = Message(source, width=width, start=bool(start), end=bool(end))
        if features is not None:
            whole.features = tuple(map(str, features)) or None
        if context is not None:
            whole.context = name_of(context)
        if key is not None or time is not None or position is not None:
            whole.key = plain_keys(key, rows)
            whole.time, whole.position = plain_stamps(time, rows), plain_stamps(position, rows)
        step = _BYTES_A_POST // (8 * width + 32) or 1
        with self._lock:
            numbering = self._numbering(source, None if seq is None else int(seq))
            whole.seq, whole.epoch = numbering.latest_call, numbering.epoch or self.epoch
            if whole.context is None:
                whole.standing_context = numbering.context
            else:
                numbering.context = whole.context
            for at in range(0, rows or 1, step):
                part = frames[at : at + step]
                message = whole if rows <= step else part_of(whole, at, at + len(part), rows)
                message.x = part.tolist() if part.dtype.hasobject else part.tobytes()
                try:
                    self._posts.add(message, self.timeout)
                except TimeoutError as error:
                    raise TimeoutError(f"{error}. This call has queued {at:,} of its {rows:,} frames") from None
                numbering.next = numbering.latest_call + at + len(part)
            self._posts.raise_refusal()

    def send_readings(
        self, tag: Any, value: Any, time: Any = None, *, quality: Any = None, source: str | int | None = None
    ) -> None:
        """Send readings of single tags, of which the line makes frames. Each argument is one value, or one for each.

        By default `time` is that of the call. A value of bad `quality` is missing. Closing the sender
        leaves the line's held values as they are; `end` makes the last frames at once, and has them forgotten.
        """
        source = self._name(source)
        columns = plain_columns(tag, value, _clock() if time is None else time, quality)
        if list in map(type, columns) or np.ndarray in map(type, columns):
            self.forward(readings_of(source, *columns))
        else:
            self._post(Message(source, tag=str(columns[0]), value=columns[1], time=columns[2], quality=columns[3]))

    def forward(self, readings: Readings) -> None:
        """Send readings that are columns already."""
        with self._lock:
            for start in range(0, len(readings.tag), _READINGS_A_POST):
                self._posts.add(message_of(readings, start, start + _READINGS_A_POST), self.timeout)
            self._posts.raise_refusal()

    def end(self, source: str | int | None = None) -> None:
        """Say that the source's open item is complete."""
        with self._lock:
            self._post(self._ending(self._name(source)))

    def restart(self, source: str | int | None = None) -> None:
        """Say that the source's numbers start over: its next frames have a new epoch, and an open item is flagged."""
        with self._lock:
            if numbering := self._numberings.get(self._name(source)):
                numbering.epoch, numbering.next, numbering.latest_call = _new_epoch(), 0, 0

    def label(
        self,
        item: int | None = None,
        label: object = None,
        *,
        source: str | int | None = None,
        key: Any = None,
        since: Any = None,
        until: Any = None,
        chosen: bool = False,
    ) -> None:
        """Give the true class of an item, named by its number or its key, or of all from `since` up to `until`.

        If it was `chosen` for how it looks, the label is learnt, and counts in no rate.
        """
        message = self._labelling(label, source, since, until)
        message.chosen = bool(chosen)
        message.item, message.key = None if item is None else int(item), plain_stamps(key, 1)
        self._post(message)

    def sample(
        self,
        label: object,
        found: int,
        size: int,
        action: str,
        *,
        source: str | int | None = None,
        since: Any = None,
        until: Any = None,
    ) -> None:
        """Report a lab's count: of `size` items that got `action`, `found` were `label`."""
        message = self._labelling(label, source, since, until)
        message.found, message.size = _count(found), _count(size)
        message.action = None if action is None else name_of(action)
        self._post(message)

    def report(self, item: int, outcome: str, *, source: str | int | None = None, count: int = 1) -> None:
        """Say what became of the decision on an item, or on `count` from it on: `fired`, `too_late`, `failed` or
        `expired`."""
        if outcome not in OUTCOMES:
            raise InputError(f"{outcome!r} is not an outcome; give one of {listing(OUTCOMES)}")
        self._post(Message(self._name(source), item=int(item), outcome=str(outcome), count=int(count)))

    def line(self) -> dict[str, Any]:
        """The line's status, as `beltwise status --json` shows it. Its `channels` are what a frame must hold."""
        with self._lock:
            self.flush()
            return self._connection.ask(Ask(), self.timeout)

    def flush(self) -> None:
        """Wait until everything is acknowledged."""
        with self._lock:
            self._posts.flush(self.timeout)

    def close(self, flush: bool = True) -> None:
        """End this sender's sources and wait for the acknowledgements, unless `flush` is false."""
        try:
            if flush:
                self._finish()
        finally:
            atexit.unregister(self._close_at_exit)
            if self._finalizer:
                self._finalizer.cancel()
            self._closing.set()  # a thread that waits for room then lets go of the lock
            with self._lock:
                self._connection.close()

    def _finish(self) -> None:
        with self._lock:
            if not self._closing.is_set():
                for source in self._numberings:
                    self._posts.add(self._ending(source), self.timeout)
                self.flush()
                self._closing.set()  # before another thread can add what would never be sent

    def _close_at_exit(self) -> None:
        """A script that forgets to close must neither lose its last frames in silence, nor hang."""
        has_failed = hasattr(sys, "last_value")  # Python sets it for an error that nothing caught
        self._close_within(_SECONDS_AT_EXIT, self.flush if has_failed else self._finish)

    def _flush_at_exit(self) -> None:
        """It stays open, since the child's other threads may still be sending."""
        self._finish_within(_SECONDS_AT_EXIT, self.flush)

    def _close_within(self, seconds: float, finish: Callable[[], None]) -> None:
        try:
            self._finish_within(seconds, finish)
        finally:
            self.close(flush=False)

    def _finish_within(self, seconds: float, finish: Callable[[], None]) -> None:
        """Where nobody could catch an error. It gives up after so many seconds without progress."""
        try:
            if not self._lock.acquire(timeout=seconds):
                raise TimeoutError("another thread is still waiting for the service")
            usual, self.timeout = self.timeout, seconds
            try:
                if not self._closing.is_set():
                    finish()
            finally:
                self.timeout = usual
                self._lock.release()
        except (TimeoutError, InputError) as error:
            logging.getLogger("beltwise").error("Frames may be lost at exit: %s", error)

    def _ending(self, source: str) -> Message:
        numbering = self._numberings.get(source) or _Numbering()
        return Message(
            source, numbering.next, numbering.epoch or self.epoch, end=True, standing_context=numbering.context
        )

    def _name(self, source: str | int | None) -> str:
        return self.source if source is None else str(source) or self.source

    def _numbering(self, source: str, seq: int | None) -> _Numbering:
        numbering = self._numberings.get(source) or self._numberings.setdefault(source, _Numbering())
        if seq is None:
            seq = numbering.next
        elif self.epoch == self._own_epoch and numbering.would_pass_for_a_repeat(seq):
            numbering.epoch = _new_epoch()
        numbering.latest_call = seq
        return numbering

    def _labelling(self, label: object, source: str | int | None, since: Any, until: Any) -> Message:
        if label is None:
            raise InputError("the label is missing; give the item's class")
        period: list[Any] = [plain_stamps(time, 1) for time in (since, until)]
        return Message(self._name(source), label=name_of(label), since=period[0], until=period[1])

    def _post(self, message: Message) -> None:
        with self._lock:
            self._posts.add(message, self.timeout)
            self._posts.raise_refusal()

    def _tend(self) -> None:
        """Resend while the caller is busy with other things."""
        pause = _FIRST_PAUSE
        while not self._closing.wait(pause):
            pause = min(2 * pause, PATIENCE / 2)
            with self._lock:
                self._posts.tend()


def _new_epoch() -> str:
    return secrets.token_hex(8)


def _count(given: Any) -> Any:
    """A table with empty cells holds its counts as floats. What is no count is left for the service to refuse."""
    count = plain_stamps(given, 1)
    return int(count) if isinstance(count, float) and count.is_integer() else count


def _converted(x: Any, features: Sequence[str] | None) -> tuple[Any, Sequence[str] | None]:
    """Float64, unless a discrete feature is given as text; then plain Python values. And the columns' names."""
    if (not isinstance(x, np.ndarray) or x.dtype.names) and (named := named_columns(x)) is not None:
        features, columns = list(named), list(named.values())
        is_frame = all(type(value) in (int, float) for value in columns)
        x = columns if is_frame else np.column_stack([np.atleast_1d(as_matrix(c)).astype(object) for c in columns])
    if (frames := np.atleast_2d(as_matrix(x))).dtype.kind in "biuf":
        return frames.astype(_FLOAT64), features
    plain = np.frompyfunc(lambda value: None if is_missing(value) else plain_stamps(value, 1), 1, 1)(frames)
    return plain if any(isinstance(value, str) for value in plain.flat) else plain.astype(_FLOAT64), features
