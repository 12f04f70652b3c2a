"""Outputs for plain ZeroMQ consumers."""

import time
from collections.abc import Sequence

import numpy as np
import zmq

from beltwise.configs.service import Serving
from beltwise.stream.log import Actuation
from beltwise.stream.outputs import Decisions, Event
from beltwise.stream.pipeline.state import State
from beltwise.stream.service.delivery.outbox import Outbox
from beltwise.stream.service.delivery.receivers import Receivers
from beltwise.stream.service.journalling.journal import Record
from beltwise.stream.service.turn import Complaints
from beltwise.stream.wire.columns import encode_columns, encode_json
from beltwise.stream.wire.endpoints import NOBLOCK, send
from beltwise.stream.wire.sockets import Sockets

_QUEUE = 512
_JSON_AT_ONCE, _BACKLOG_A_TURN = 256, 4096
_COLUMN_BYTES = 256 << 10
_MS_FOR_ROOM = 2


class Push:
    """Every decision goes to one peer, in order. What the socket will not take yet waits in the outbox."""

    def __init__(
        self,
        endpoint: str,
        settings: Serving,
        sockets: Sockets,
        outbox: Outbox,
        complaints: Complaints,
        receivers: Receivers,
    ) -> None:
        self._settings, self._outbox, self._complaints, self._receivers = settings, outbox, complaints, receivers
        self._expired: list[Actuation] = []
        self._encoded: list[bytes] = []
        self._encoded_to = 0
        """The number of the output that follows those."""
        self.socket = sockets.create(zmq.PUSH)
        self.socket.sndhwm, self.socket.sndtimeo = _QUEUE, _MS_FOR_ROOM
        self.endpoint = sockets.bind(self.socket, endpoint)
        self.sent = outbox.marks.values.get("push", outbox.end)
        self._skip_to(outbox.oldest_from(self.sent))
        outbox.marks.set("push", self.sent)
        self._in_columns = set(outbox.marks.under("columns "))
        self._known, self._last_sent = outbox.end, time.monotonic()

    def answer_in_kind(self, in_columns: dict[str, bool], state: State) -> None:
        if len(self._in_columns) > 2 * state.settings.max_sources:  # most were refused, or have been forgotten
            in_columns = dict.fromkeys(self._in_columns - state.sources.keys(), False) | in_columns
        for source, binary in in_columns.items():
            if binary != (source in self._in_columns):
                self._in_columns ^= {source}
                self._outbox.marks.set(f"columns {source}", 1 if binary else None)

    def deliver(self) -> None:
        """All that this turn added, or a flood would leave the peer ever further behind; and some of any backlog."""
        before, allowed = self.sent, self._outbox.end - self._known + _BACKLOG_A_TURN
        self._known = self._outbox.end
        try:
            while self.sent - before < allowed and self.sent < self._outbox.end:
                if (record := self._outbox.at(self.sent)) is None:
                    self._skip_to(self._outbox.end)
                    break
                if record.start != self.sent:
                    self._skip_to(record.start)
                # A peer that has just taken some is worth a short wait, or input would crowd its decisions out.
                self._send(record, 0 if self.sent > before else NOBLOCK)
        except zmq.Again:
            pass
        if self.sent > before:
            self._last_sent = time.monotonic()
            if not self._expired:
                self._outbox.marks.set("push", self.sent)

    def take_expired(self) -> list[Actuation]:
        """Entries for the log. Only with them is it stored that their decisions have been dealt with."""
        expired, self._expired = self._expired, []
        if expired:
            self._outbox.marks.set("push", self.sent)
        return expired

    def beat(self, seconds: float) -> None:
        """Tell an actuator that the silence is only an empty belt."""
        if time.monotonic() - self._last_sent >= seconds and self.socket.poll(0, zmq.POLLOUT):
            self._last_sent = time.monotonic()
            self.socket.send(encode_json(Event("heartbeat", "The service is running.", time.time())), NOBLOCK)

    def _withhold(self, batch: Decisions) -> None:
        """Beside a receiver, this peer may be only a logger, and the items may have got their actions all the same."""
        said, is_actuator = "decisions expired before they could be sent", self._settings.push_is_actuator
        if is_actuator or (is_actuator is None and self._receivers.claimed is None):
            self._complaints.log("decisions_expired", said)
            batch.note_expiry(self._expired)
        else:
            self._complaints.count("decisions_expired", said, len(batch))

    def _skip_to(self, number: int) -> None:
        if (lost := number - self.sent) > 0:
            message = f"{lost:,} decisions and events are no longer in the journal, and cannot be sent on push"
            self._complaints.count("outputs_lost", message, lost)
        self.sent = number

    def _send(self, record: Record, flags: int) -> None:
        """Send the record, or as much of its beginning as is treated alike."""
        batch = record.output
        if isinstance(batch, Event):
            if self._settings.push_events:
                send(self.socket, encode_json(batch), flags)
            self.sent += 1
            return
        if batch.can_expire:
            late = batch.are_expired(time.time(), self._receivers.travel(batch.sources))
            batch = _leading(batch, late)
            if late[0]:
                self._withhold(batch)
                self.sent += len(batch)
                return
        binary = self._in_columns.issuperset(batch.sources)
        if not (binary or self._in_columns.isdisjoint(batch.sources)):
            kinds = np.array([source in self._in_columns for source in batch.sources])[batch.source]
            batch, binary = _leading(batch, kinds), kinds[0]
        if binary:
            if (most := _COLUMN_BYTES // (16 * len(batch.classes) + 8 * len(batch.actions) + 40) + 1) < len(batch.item):
                batch = batch[:most]
            send(self.socket, record.packed if batch is record.output else encode_columns(batch), flags)
            self.sent += len(batch)
            return
        socket = self.socket
        for body in self._as_json(batch):
            send(socket, body, flags)
            self.sent += 1

    def _as_json(self, batch: Decisions) -> list[bytes]:
        """The next few. While one was encoded between two sends, ZeroMQ's thread would sleep, and need waking."""
        if self.sent >= self._encoded_to:  # otherwise the socket was full, and the rest of them are still to go
            self._encoded = list(map(encode_json, batch[:_JSON_AT_ONCE].records()))
            self._encoded_to = self.sent + len(self._encoded)
        return self._encoded[self.sent - self._encoded_to :][: len(batch)]


def _leading(batch: Decisions, kinds: np.typing.NDArray[np.bool_]) -> Decisions:
    return batch[: int(np.argmax(kinds != kinds[0])) or len(kinds)]


class Tap:
    """Copies for monitors, as [source, JSON]. A slow monitor misses some, and never holds the line back."""

    def __init__(self, endpoint: str, sockets: Sockets) -> None:
        self._socket = sockets.create(zmq.XPUB)
        self._socket.linger = 0
        self.endpoint = sockets.bind(self._socket, endpoint)
        self._subscriptions = 0

    def publish(self, records: Sequence[Record]) -> None:
        while self._socket.poll(0):  # with nobody listening, nothing is encoded
            self._subscriptions += {b"\1": 1, b"\0": -1}.get(self._socket.recv()[:1], 0)
        for output in (record.output for record in records if self._subscriptions):
            if isinstance(output, Event):
                self._socket.send_multipart([(output.source or "").encode(), encode_json(output)])
                continue
            for source, decision in zip(output.source.tolist(), output.records(), strict=True):
                self._socket.send_multipart([output.sources[source].encode(), encode_json(decision)])
