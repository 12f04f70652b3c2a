"""Receiving decisions, each once and in order."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from beltwise.stream.clients.connection import PATIENCE, Connection, KeyFile, deadline_after
from beltwise.stream.outputs import Decisions, Event
from beltwise.stream.wire.columns import decode_columns
from beltwise.stream.wire.protocol import Ack, Answer, Delivery, Subscribe, Subscribed

_EVENTS_KEPT = 1000
_SECONDS_TO_LEAVE = 2.0


class Receiver:
    """Iterate over it for decisions as dicts, or call `receive` for columns.

    It may start before the service, and a slow one loses nothing: the service keeps its decisions, and in the end
    holds the senders back. A decision is acknowledged when you ask for more, or close.

    Args:
        name: A named receiver is waited for while it is away, and resumes where it stopped. One without a name
            starts at the oldest decision that no receiver has acknowledged.
        start: A `position` saved earlier, to resume exactly there.
        timeout: Seconds without a decision after which iteration ends.
        skip_expired: Whether to withhold decisions whose deadline has passed, as an actuator must.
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
        start: tuple[int, int] | None = None,
        timeout: float | None = None,
        skip_expired: bool = True,
        key: KeyFile = None,
        server_key: KeyFile = None,
    ) -> None:
        self.name, self.timeout, self.skip_expired = name, timeout, skip_expired
        self.events: deque[Event] = deque(maxlen=_EVENTS_KEPT)
        self.expired = self.lost = 0
        self._stream: int | None
        self._stream, self._taken = start or (None, 0)
        self._acked = self._received = self._taken
        self._batch: Decisions | None = None
        self._connection = Connection(endpoint, key, server_key)
        self._subscribe()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self.close(acknowledge=kind is None)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        while (batch := self._waiting(deadline_after(self.timeout))) is not None:
            for decision in batch:
                if self.skip_expired and decision.get("expires", np.inf) < time.time():
                    break
                self._taken = taken = self._taken + 1
                yield decision
                if self._taken != taken:  # the caller took some by other means
                    break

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
        batch = self._waiting(deadline_after(timeout))
        if batch is not None:
            batch = batch[:limit]
            self._taken += len(batch)
        return batch

    def close(self, acknowledge: bool = True) -> None:
        """Acknowledge what was handed out, and give the service a moment to store that."""
        if self._connection.closed:
            return
        with self._connection as connection:
            if self._stream is not None:
                connection.send(
                    Ack(self._stream, self._taken if acknowledge else self._acked, leave=True, name=self.name)
                )
                deadline = deadline_after(_SECONDS_TO_LEAVE)
                while time.monotonic() < deadline and not isinstance(connection.receive(deadline), Answer):
                    pass

    def _waiting(self, deadline: float) -> Decisions | None:
        """Decisions that have arrived, are not yet taken and are still good."""
        while True:
            if self._batch is None or self._taken == self._received:
                if not self._fetch(deadline):
                    return None
                continue
            batch = self._batch[len(self._batch) - (self._received - self._taken) :]
            if not self.skip_expired or batch.expires is None:
                return batch
            late = batch.expires < time.time()
            alike = int(np.argmax(late != late[0])) or len(late)
            if not late[0]:
                return batch[:alike]
            self.expired, self._taken = self.expired + alike, self._taken + alike

    def _fetch(self, deadline: float) -> bool:
        if self._stream is not None and self._taken > self._acked:
            self._acked = self._taken
            self._connection.send(Ack(self._stream, self._acked))
        while True:
            reply = self._connection.receive(deadline)
            if isinstance(reply, Delivery) and (reply.stream, reply.number) == (self._stream, self._received):
                output = decode_columns(reply.body)
                if isinstance(output, Event):
                    self.events.append(output)
                    self._taken = self._received = self._received + 1
                else:
                    self._batch, self._received = output, self._received + len(output)
                self._asked = time.monotonic()
                return True
            if isinstance(reply, Subscribed) and (reply.stream != self._stream or reply.next > self._received):
                self.lost += reply.next - self._received if reply.stream == self._stream else 0
                self._stream = reply.stream
                self._acked = self._taken = self._received = reply.next
            stalled = reply is None or (isinstance(reply, Delivery) and reply.number > self._received)
            if stalled and time.monotonic() - self._asked >= PATIENCE:  # a gap, or the service may have restarted
                self._subscribe()
                self._connection.notice_silence()
            if reply is None and time.monotonic() >= deadline:
                return False

    def _subscribe(self) -> None:
        self._asked = time.monotonic()
        resume = None if self._stream is None else self._received
        self._connection.send(Subscribe(self.name, self._stream, resume, self._acked))
