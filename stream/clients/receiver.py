"""Receiving decisions, each once and in order."""

import logging
import math
import socket
import sys
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from beltwise.stream.clients.connection import PATIENCE, Connection, KeyFile, deadline_after
from beltwise.stream.clients.sender import Sender
from beltwise.stream.log import Actuation
from beltwise.stream.outputs import Decisions, Event, is_beyond
from beltwise.stream.wire.columns import decode_columns
from beltwise.stream.wire.protocol import Ack, Delivery, StatusReply, Subscribe, Subscribed

_EVENTS_KEPT = 1000
_SECONDS_TO_LEAVE = 2.0
_SECONDS_BETWEEN_ACKS = 0.01
"""Within a delivery. A reader that is killed repeats about this much work, and a quick one sends few messages."""


class Receiver:
    """Iterate over it for decisions as dicts, or call `receive` for columns.

    It may start before the service, and a slow one loses nothing: the service keeps its decisions, and in the end
    holds the senders back. A decision is acknowledged when you ask for more, or close.
    Threads may share it. Each decision goes to one of them, and is acknowledged when any of them asks for more.

    Args:
        name: A named receiver is waited for while it is away, and resumes where it stopped. One without a name
            resumes after the last one without a name or, if several programs have read at once, after its own.
        watching: Only look. Every decision is still kept for the other receivers.
        start: A `position` saved earlier, to resume exactly there.
        timeout: Seconds without a decision after which iteration ends.
        skip_expired: Whether to withhold decisions whose deadline has passed, as an actuator must.
        actuator: It acts on the decisions, so the line counts those that it withholds as not carried out. A receiver
            becomes one with its first `report`, too. What any other withholds changes none of the line's counts.
        encoder: Gives the belt's position now, for a deadline that is a distance. Without it, the belt is taken to be
            where the line last saw it when it sent the decision.
        key, server_key: This client's `.key_secret` file and the service's `.key` file.

    Attributes:
        events: The latest events, such as drift alarms. Pop them as you deal with them.
        expired: How many decisions were withheld.
        lost: How many outputs the service had dropped before this receiver could get them.
    """

    def __init__(
        self,
        endpoint: str,
        *,
        name: str | None = None,
        watching: bool = False,
        start: tuple[int, int] | None = None,
        timeout: float | None = None,
        skip_expired: bool = True,
        actuator: bool = False,
        encoder: Callable[[], float] | None = None,
        key: KeyFile = None,
        server_key: KeyFile = None,
    ) -> None:
        self.name, self.timeout, self.skip_expired = name, timeout, skip_expired
        self.events: deque[Event] = deque(maxlen=_EVENTS_KEPT)
        self.expired = self.lost = 0
        self._stream: int | None
        self._stream, self._taken = start or (None, 0)
        self._acked = self._received = self._taken
        self._ack_sent = self._acked
        self._next_ack = 0.0
        self._batch: Decisions | None = None
        self._dicts: Iterator[dict[str, Any]] = iter(())
        self._dicts_at = -1
        """The number of the next of `_dicts`."""
        self._watching = watching
        self._program = None if name or watching else _this_program()
        self._is_actuator = actuator
        self._withheld: deque[Actuation] = deque(maxlen=_EVENTS_KEPT)
        """Runs of expired decisions, until it is known to be an actuator."""
        self._encoder = encoder
        self._travel: dict[str, float] = {}
        self._new_reporter = partial(Sender, endpoint, key=key, server_key=server_key)
        self._reporter: Sender | None = None
        self._reporter_lock = threading.Lock()
        """A report must not wait for a thread that waits for decisions."""
        self._lock, self._closing = threading.RLock(), False
        self._connection = Connection(endpoint, key, server_key)
        self._subscribe()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self.close(acknowledge=kind is None)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        while (decision := self._next()) is not None:
            yield decision

    @property
    def position(self) -> tuple[int, int] | None:
        """Just after the last decision handed out."""
        return None if self._stream is None else (self._stream, self._taken)

    @property
    def silence(self) -> float:
        """Seconds since the service was last heard. While you wait here, a live one is heard five times a second."""
        return time.monotonic() - self._connection.heard

    def receive(self, timeout: float | None = None, limit: int | None = None) -> Decisions | None:
        """The next decisions, at most `limit` of them; None after `timeout` seconds without any."""
        deadline = deadline_after(timeout)
        if not self._acquire(deadline):
            return None
        try:
            batch = self._waiting(deadline)
            if batch is not None:
                batch = batch[:limit]
                self._taken += len(batch)
            return batch
        finally:
            self._lock.release()

    def report(self, decision: Mapping[str, Any], outcome: str) -> None:
        """Say what was done about a decision: `fired`, `too_late` or `failed`. It does not wait for the service."""
        self._is_actuator = True
        self._report_withheld([])
        self._reports().report(decision["item"], outcome, source=decision["source"])

    def close(self, acknowledge: bool = True) -> None:
        """Acknowledge what was handed out, and give the service a moment to store that. Waiting threads get no more."""
        self._closing = True
        with self._lock, self._connection as connection:
            if self._stream is not None and not connection.closed:
                is_stored = self._leave(self._stream, self._taken if acknowledge else self._acked)
                if not is_stored and self._batch is not None and (self.name or not self._watching):
                    logging.getLogger("beltwise").warning(
                        "The service did not confirm the last acknowledgement, so the next receiver may get some "
                        "decisions again. A Python Receiver avoids that with start=%s.",
                        self.position,
                        extra={"reason": "unconfirmed"},
                    )
        with self._reporter_lock:
            if reporter := self._reporter:
                reporter.timeout = _SECONDS_TO_LEAVE
                try:
                    reporter.close()
                except TimeoutError as error:
                    logging.getLogger("beltwise").error("Reports may be lost: %s", error)

    def _leave(self, stream: int, acked: int) -> bool:
        """Whether the service has stored it. It is repeated, since a restart loses what was on its way."""
        deadline, again = deadline_after(_SECONDS_TO_LEAVE), 0.0
        while (now := time.monotonic()) < deadline:
            if now >= again:
                again = now + PATIENCE
                self._connection.send(self._ack(stream, acked, leave=True))
            if isinstance(self._connection.receive(deadline), StatusReply):
                return True
        return False

    def _report_withheld(self, runs: list[Actuation]) -> None:
        with self._reporter_lock:
            if not self._is_actuator:
                self._withheld.extend(runs)
                return
            runs = [*self._withheld, *runs]
            self._withheld.clear()
        for run in runs:
            self._reports().report(run.item, run.outcome, source=run.source, count=run.count)

    def _reports(self) -> Sender:
        with self._reporter_lock:
            self._reporter = self._reporter or self._new_reporter()
            return self._reporter

    def _acquire(self, deadline: float) -> bool:
        """Another thread may be waiting for decisions, with a later deadline."""
        return self._lock.acquire(timeout=-1 if deadline == math.inf else max(deadline - time.monotonic(), 0))

    def _next(self) -> dict[str, Any] | None:
        deadline = deadline_after(self.timeout)
        if not (self._lock.acquire(False) or self._acquire(deadline)):
            return None
        try:
            while True:
                decision = next(self._dicts, None) if self._dicts_at == self._taken and not self._closing else None
                if decision and not (self.skip_expired and self._has_just_expired(decision)):
                    self._acknowledge()
                    self._dicts_at = self._taken = self._taken + 1
                    return decision
                if (batch := self._waiting(deadline)) is None:
                    return None
                self._dicts, self._dicts_at = iter(batch), self._taken
        finally:
            self._lock.release()

    def _has_just_expired(self, decision: dict[str, Any]) -> bool:
        if self._encoder and self._batch and "expires_position" in decision:
            limit = decision["expires_position"]
            if limit is not None and is_beyond(self._encoder(), limit, self._batch.wrap):
                return True
        return bool(decision.get("expires", math.inf) < time.time())

    def _waiting(self, deadline: float) -> Decisions | None:
        """Decisions that have arrived, are not yet taken and are still good."""
        while not self._closing:
            if self._batch is None or self._taken == self._received:
                if not self._fetch(deadline):
                    return None
                continue
            self._acknowledge()
            batch = self._batch[len(self._batch) - (self._received - self._taken) :]
            if not self.skip_expired or not batch.can_expire:
                return batch
            late = batch.are_expired(time.time(), self._travel)
            if self._encoder and batch.expires_position is not None:
                late |= is_beyond(self._encoder(), batch.expires_position, batch.wrap)
            alike = int(np.argmax(late != late[0])) or len(late)
            if not late[0]:
                return batch[:alike]
            self.expired, self._taken = self.expired + alike, self._taken + alike
            if not self._watching:
                expired: list[Actuation] = []
                batch[:alike].note_expiry(expired)
                self._report_withheld(expired)
        return None

    def _acknowledge(self, at_once: bool = False) -> None:
        """The caller asks for more, so it has dealt with all that it has taken."""
        self._acked = self._taken
        now = time.monotonic()
        if (at_once or now >= self._next_ack) and self._stream is not None and self._acked > self._ack_sent:
            self._ack_sent = self._acked
            self._next_ack = now + _SECONDS_BETWEEN_ACKS
            self._connection.send(self._ack(self._stream, self._acked))

    def _fetch(self, deadline: float) -> bool:
        self._acknowledge(at_once=True)
        while not self._closing:
            reply = self._connection.receive(deadline)
            if isinstance(reply, Delivery) and (reply.stream, reply.number) == (self._stream, self._received):
                output = decode_columns(reply.body)
                if isinstance(output, Event):
                    self.events.append(output)
                    self._taken = self._received = self._received + 1
                else:
                    self._batch, self._received = output, self._received + len(output)
                    self._travel = reply.travel
                self._asked = time.monotonic()
                return True
            if isinstance(reply, Subscribed) and (reply.stream != self._stream or reply.next > self._received):
                self._note_loss(reply.next - self._received if reply.stream == self._stream else reply.lost)
                self._stream, self._dicts_at = reply.stream, -1
                self._ack_sent = self._acked = self._taken = self._received = reply.next
            stalled = reply is None or (isinstance(reply, Delivery) and reply.number > self._received)
            if stalled and time.monotonic() - self._asked >= PATIENCE:  # a gap, or the service may have restarted
                self._subscribe()
                self._connection.notice_silence()
            if reply is None and time.monotonic() >= deadline:
                break
        return False

    def _note_loss(self, outputs: int) -> None:
        if outputs:
            self.lost += outputs
            message = f"{outputs:,} decisions and events had been dropped before this receiver could get them."
            logging.getLogger("beltwise").warning(message, extra={"reason": "outputs_lost"})

    def _ack(self, stream: int, acked: int, leave: bool = False) -> Ack:
        return Ack(stream, acked, leave, self.name, self._watching, self._program)

    def _subscribe(self) -> None:
        self._asked = time.monotonic()
        resume = None if self._stream is None else self._received
        self._connection.send(Subscribe(self.name, self._stream, resume, self._acked, self._watching, self._program))


def _this_program() -> str:
    """A checksum, since a command line may hold a secret."""
    return f"{zlib.crc32(repr([socket.gethostname(), *sys.orig_argv[1:]]).encode()):08x}"
