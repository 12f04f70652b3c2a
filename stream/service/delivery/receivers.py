"""The service's account of its receivers: where each stands, and what is on its way to it."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from beltwise.stream.outputs import Decisions
from beltwise.stream.service.delivery.outbox import Outbox
from beltwise.stream.service.turn import Complaints
from beltwise.stream.wire.endpoints import SECONDS_UNANSWERED, Socket, route
from beltwise.stream.wire.protocol import Ack, Delivery, Subscribe, Subscribed, encode

_MOST_RECEIVERS = 256
_WINDOW_BYTES, _WINDOW_DELIVERIES = 4 << 20, 128
_SECONDS_TO_RECONNECT = 5.0


@dataclass
class _Reader:
    socket: Socket
    name: str | None
    watching: bool
    acked: int = 0
    sent: int = 0
    lost: int = 0
    is_forgotten: bool = False
    heard: float = field(default_factory=time.monotonic)
    reachable: float = field(default_factory=time.monotonic)
    in_flight: deque[tuple[int, int]] = field(default_factory=deque)
    """Where each unacknowledged delivery stops, and its bytes."""
    in_flight_bytes: int = 0


class Receivers:
    """
    Attributes:
        named: The first output that each named receiver has yet to acknowledge, whether or not it is connected.
        travel: Tells how far these sources' belts have run.
    """

    def __init__(self, outbox: Outbox, complaints: Complaints, travel: Callable[[list[str]], dict[str, float]]) -> None:
        self.travel = travel
        self._outbox, self._marks, self._complaints = outbox, outbox.marks, complaints
        self._readers: dict[bytes, _Reader] = {}
        self.named = outbox.marks.under("receiver ")

    @property
    def claimed(self) -> int | None:
        """The first output that no receiver has acknowledged, once there has been a receiver."""
        return self._marks.values.get("claimed")

    @property
    def unnamed(self) -> int:
        """Where the next receiver without a name starts. Named ones move it only until there has been such a one."""
        return self._marks.values.get("unnamed", self.claimed or 0)

    @property
    def watched(self) -> int:
        """The first output that no watcher has seen."""
        return self._marks.values.get("watched", 0)

    def slowest(self, position: int, watchers: bool) -> int:
        """The least of this position and those of the receivers that are connected, with or without the watchers."""
        for reader in self._readers.values():
            if watchers or not reader.watching:
                position = min(position, reader.acked)
        return position

    def subscribe(self, router: Socket, peer: bytes, request: Subscribe) -> None:
        known, outbox = self._readers.get(peer), self._outbox
        newcomers = (known is None) + (request.name is not None and request.name not in self.named)
        if newcomers and len(self._readers) + len(self.named) + newcomers > _MOST_RECEIVERS:
            self._complaints.count("receivers_refused", f"there are {_MOST_RECEIVERS} receivers already")
            return
        reader = _Reader(router, request.name, request.watching, lost=known.lost if known else 0)
        if request.stream == outbox.stream and request.next is not None:
            wanted, acked = request.next, request.acked
        else:
            wanted = acked = known.acked if known else self._usual_start(reader)
        reader.sent = start = outbox.oldest_from(wanted)
        self._note_loss(reader, start - max(wanted, known.acked if known else 0))
        self._readers[peer] = reader
        self._advance(reader, max(acked, known.acked if known else 0) if start == request.next else start)
        route(router, peer, encode(Subscribed(outbox.stream, start, reader.lost)))

    def acknowledged(self, router: Socket, peer: bytes, ack: Ack) -> None:
        # After a restart of the service, a receiver may acknowledge before it has subscribed again.
        reader = self._readers.get(peer) or self._returning(router, ack)
        if reader and ack.stream == self._outbox.stream:
            reader.heard = time.monotonic()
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
                if isinstance(record.output, Decisions) and record.output.expires_travel is not None:
                    delivery.travel = self.travel(record.output.sources)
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
            # A cut link still seems to work, until TCP gives up on it.
            last_alive = max(reader.heard, reader.reachable - SECONDS_UNANSWERED)
            sign_of_life = Subscribed(self._outbox.stream, reader.acked, reader.lost)
            if route(reader.socket, peer, encode(sign_of_life)) is not None:
                reader.reachable = now
            elif now - last_alive > _SECONDS_TO_RECONNECT:
                del self._readers[peer]

    def forget(self, name: str) -> None:
        del self.named[name]
        for reader in self._readers.values():
            reader.is_forgotten |= reader.name == name
        self._marks.set(f"receiver {name}", None)

    def _usual_start(self, reader: _Reader) -> int:
        if reader.name is None and not reader.watching:
            return self.unnamed
        return self.named.get(reader.name or "", self.claimed or 0)

    def _returning(self, router: Socket, ack: Ack) -> _Reader | None:
        if ack.name is not None and ack.name not in self.named:
            return None
        reader = _Reader(router, ack.name, ack.watching)
        reader.acked = self._usual_start(reader)
        return reader

    def _note_loss(self, reader: _Reader, outputs: int) -> None:
        if outputs <= 0:
            return
        reader.lost += outputs
        if not reader.watching:
            message = f"{outputs:,} decisions and events were dropped before a receiver came for them"
            self._complaints.count("outputs_lost", f"{message}; start it sooner, and give it a name", outputs)

    def _advance(self, reader: _Reader, acked: int) -> None:
        reader.acked = max(reader.acked, min(acked, self._outbox.end))
        while reader.in_flight and reader.in_flight[0][0] <= reader.acked:
            reader.in_flight_bytes -= reader.in_flight.popleft()[1]
        if reader.watching:
            self._marks.set("watched", max(self.watched, reader.acked))
        else:
            if reader.name is None:
                self._marks.set("unnamed", max(self.unnamed, reader.acked))
            self._marks.set("claimed", max(self.claimed or 0, reader.acked))
        if reader.name is not None and not reader.is_forgotten:
            self.named[reader.name] = reader.acked
            self._marks.set(f"receiver {reader.name}", reader.acked)
