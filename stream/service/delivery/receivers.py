"""The service's account of its receivers: where each stands, and what is on its way to it."""

import time
from collections import deque
from dataclasses import dataclass, field

import msgspec

from beltwise.stream.service.delivery.outbox import Outbox
from beltwise.stream.service.turn import Complaints
from beltwise.stream.wire.endpoints import Socket, route
from beltwise.stream.wire.protocol import Ack, Delivery, Subscribe, Subscribed, encode

_MOST_RECEIVERS = 256
_WINDOW_BYTES, _WINDOW_DELIVERIES = 4 << 20, 128
_SECONDS_TO_RECONNECT = 5.0


@dataclass
class _Reader:
    socket: Socket
    name: str | None
    acked: int
    sent: int
    reachable: float = field(default_factory=time.monotonic)
    in_flight: deque[tuple[int, int]] = field(default_factory=deque)
    """Where each unacknowledged delivery stops, and its bytes."""
    in_flight_bytes: int = 0


class Receivers:
    """
    Attributes:
        named: The first output that each named receiver has yet to acknowledge, whether or not it is connected.
    """

    def __init__(self, outbox: Outbox, complaints: Complaints) -> None:
        self._outbox, self._marks, self._complaints = outbox, outbox.marks, complaints
        self._readers: dict[bytes, _Reader] = {}
        self.named = outbox.marks.under("receiver ")

    @property
    def claimed(self) -> int | None:
        """The first output that no receiver has acknowledged, once there has been a receiver."""
        return self._marks.values.get("claimed")

    def slowest(self, position: int) -> int:
        """The least of this position and those of the receivers that are connected."""
        for reader in self._readers.values():
            position = min(position, reader.acked)
        return position

    def subscribe(self, router: Socket, peer: bytes, request: Subscribe) -> None:
        known, outbox = self._readers.get(peer), self._outbox
        newcomers = (known is None) + (request.name is not None and request.name not in self.named)
        if newcomers and len(self._readers) + len(self.named) + newcomers > _MOST_RECEIVERS:
            self._complaints.count("receivers_refused", f"there are {_MOST_RECEIVERS} receivers already")
            return
        if request.stream == outbox.stream and request.next is not None:
            start, acked = request.next, request.acked
        else:
            start = acked = known.acked if known else self.named.get(request.name or "", self.claimed or 0)
        start = outbox.oldest_from(start)
        self._readers[peer] = reader = _Reader(router, request.name, 0, start)
        self._advance(reader, max(acked, known.acked if known else 0) if start == request.next else start)
        route(router, peer, encode(Subscribed(outbox.stream, start)))

    def acknowledged(self, router: Socket, peer: bytes, ack: Ack) -> None:
        if ack.stream == self._outbox.stream:
            # After a restart of the service, a receiver may take its leave before it has subscribed again.
            name = ack.name if ack.name in self.named else None
            reader = self._readers.get(peer) or _Reader(router, name, self.named.get(name or "", 0), 0)
            self._advance(reader, ack.acked)
        if ack.leave:
            self._readers.pop(peer, None)

    def deliver(self) -> None:
        for peer, reader in self._readers.items():
            while len(reader.in_flight) < _WINDOW_DELIVERIES and reader.in_flight_bytes < _WINDOW_BYTES:
                record = self._outbox.at(reader.sent)
                if not record:
                    break
                delivery = Delivery(self._outbox.stream, record.start, msgspec.Raw(record.packed))
                if not route(reader.socket, peer, encode(delivery)):
                    break
                reader.sent = record.stop
                reader.in_flight.append((record.stop, len(record.packed)))
                reader.in_flight_bytes += len(record.packed)

    def tend(self) -> None:
        """Let go of receivers that are no longer connected. One that is only slow is waited for."""
        now = time.monotonic()
        for peer, reader in list(self._readers.items()):
            if now - reader.reachable < 1:
                continue
            if route(reader.socket, peer, encode(Subscribed(self._outbox.stream, reader.acked))) is not None:
                reader.reachable = now
            elif now - reader.reachable > _SECONDS_TO_RECONNECT:
                del self._readers[peer]

    def forget(self, name: str) -> None:
        del self.named[name]
        for reader in self._readers.values():
            reader.name = None if reader.name == name else reader.name
        self._marks.set(f"receiver {name}", None)

    def _advance(self, reader: _Reader, acked: int) -> None:
        reader.acked = max(reader.acked, min(acked, self._outbox.end))
        while reader.in_flight and reader.in_flight[0][0] <= reader.acked:
            reader.in_flight_bytes -= reader.in_flight.popleft()[1]
        self._marks.set("claimed", max(self.claimed or 0, reader.acked))
        if reader.name is not None:
            self.named[reader.name] = reader.acked
            self._marks.set(f"receiver {reader.name}", reader.acked)
