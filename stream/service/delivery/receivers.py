"""The service's account of its receivers: where each stands, and what is on its way to it."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from beltwise.stream.log import Entry
from beltwise.stream.outputs import Decisions
from beltwise.stream.service.delivery.outbox import Outbox
from beltwise.stream.service.journalling.witnesses import Witnesses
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
    program: str | None
    acked: int = 0
    sent: int = 0
    lost: int = 0
    is_forgotten: bool = False
    heard: float = field(default_factory=time.monotonic)
    reachable: float = field(default_factory=time.monotonic)
    in_flight: deque[tuple[int, int]] = field(default_factory=deque)
    """Where each unacknowledged delivery stops, and its bytes."""
    in_flight_bytes: int = 0

    @property
    def is_unnamed(self) -> bool:
        return self.name is None and not self.watching


class Receivers:
    """
    Attributes:
        named: The first output that each named receiver has yet to acknowledge, whether or not it is connected.
        travel: Tells how far these sources' belts have run.
    """

    def __init__(
        self,
        outbox: Outbox,
        witnesses: Witnesses,
        complaints: Complaints,
        travel: Callable[[list[str]], dict[str, float]],
    ) -> None:
        self._witnesses = witnesses
        self._first_of_this_run = outbox.end
        self._given_out = {outbox.stream: outbox.end}
        """By stream: no receiver can have got further than this."""
        self.travel = travel
        self._outbox, self._marks, self._complaints = outbox, outbox.marks, complaints
        self._readers: dict[bytes, _Reader] = {}
        self.named = outbox.marks.under("receiver ")
        self._programs = outbox.marks.under("program ")
        """Where each program stands that has read without a name beside another. None of them is waited for."""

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

    def subscribe(self, router: Socket, peer: bytes, request: Subscribe, entries: list[Entry]) -> None:
        known, outbox = self._readers.get(peer), self._outbox
        newcomers = (known is None) + (request.name is not None and request.name not in self.named)
        if newcomers and len(self._readers) + len(self.named) + newcomers > _MOST_RECEIVERS:
            self._complaints.count("receivers_refused", f"there are {_MOST_RECEIVERS} receivers already")
            return
        reader = _Reader(router, request.name, request.watching, request.program, lost=known.lost if known else 0)
        if request.stream not in self._given_out or request.next is None:
            wanted = acked = known.acked if known else self._usual_start(reader)
        elif self._is_ahead(request.stream, request.next, entries):
            wanted = acked = self._first_of_this_run
        else:
            wanted, acked = request.next, request.acked
        reader.sent = start = outbox.oldest_from(wanted)
        self._given_out[outbox.stream] = max(self._given_out[outbox.stream], start)
        self._note_loss(reader, start - max(wanted, known.acked if known else 0))
        self._readers[peer] = reader
        self._advance(reader, max(acked, known.acked if known else 0) if start == request.next else start)
        if reader.is_unnamed and not known:
            self._tell_apart(reader)
        route(router, peer, encode(Subscribed(outbox.stream, start, reader.lost)))

    def acknowledged(self, router: Socket, peer: bytes, ack: Ack, entries: list[Entry]) -> None:
        # After a restart of the service, a receiver may acknowledge before it has subscribed again.
        reader = self._readers.get(peer) or self._returning(router, ack)
        if reader and ack.stream in self._given_out and not self._is_ahead(ack.stream, ack.acked, entries):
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
                self._given_out[delivery.stream] = max(self._given_out[delivery.stream], record.stop)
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
            if self._reaches(peer, reader):
                reader.reachable = now
            elif now - last_alive > _SECONDS_TO_RECONNECT:
                del self._readers[peer]

    def forget(self, name: str) -> None:
        del self.named[name]
        for reader in self._readers.values():
            reader.is_forgotten |= reader.name == name
        self._marks.set(f"receiver {name}", None)

    def _reaches(self, peer: bytes, reader: _Reader) -> bool:
        sign_of_life = Subscribed(self._outbox.stream, reader.acked, reader.lost)
        return route(reader.socket, peer, encode(sign_of_life)) is not None

    def _is_ahead(self, stream: int, number: int, entries: list[Entry]) -> bool:
        """Whether a receiver has had outputs that the journal has lost. Their numbers would hide as many new ones from
        it, so another stream begins."""
        if number <= self._given_out[stream]:
            return False
        if stream == self._outbox.stream:
            missing = number - self._first_of_this_run
            entries += self._witnesses.hear(f"it lacks {missing:,} decisions and events that a receiver has had")
            self._outbox.begin_stream()
            first = next(iter(self._given_out))  # wild numbers must not make this grow
            self._given_out = {first: self._given_out[first], self._outbox.stream: self._given_out[stream]}
        return True

    def _usual_start(self, reader: _Reader) -> int:
        if reader.is_unnamed:
            return self._programs.get(reader.program or "", self.unnamed)
        return self.named.get(reader.name or "", self.claimed or 0)

    def _returning(self, router: Socket, ack: Ack) -> _Reader | None:
        if ack.name is not None and ack.name not in self.named:
            return None
        reader = _Reader(router, ack.name, ack.watching, ack.program)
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
                if reader.program in self._programs:
                    self._note_program(reader)
            self._marks.set("claimed", max(self.claimed or 0, reader.acked))
        if reader.name is not None and not reader.is_forgotten:
            self.named[reader.name] = reader.acked
            self._marks.set(f"receiver {reader.name}", reader.acked)

    def _tell_apart(self, reader: _Reader) -> None:
        """Receivers without a name take over from each other. But one that reads beside another needs its own place."""
        for peer, other in self._readers.items():
            if other is reader or not other.is_unnamed or not self._reaches(peer, other):
                continue
            if other.program == reader.program:
                said = "Two receivers without a name cannot be told apart, so after a restart one may miss decisions"
                self._complaints.log("receivers_alike", f"{said}; give each a name.")
            else:
                self._note_program(other)
                self._note_program(reader)

    def _note_program(self, reader: _Reader) -> None:
        if reader.program is None:
            return
        self._programs[reader.program] = max(self._programs.get(reader.program, 0), reader.acked)
        self._marks.set(f"program {reader.program}", self._programs[reader.program])
        if len(self._programs) > _MOST_RECEIVERS:
            oldest = min(self._programs, key=self._programs.__getitem__)
            del self._programs[oldest]
            self._marks.set(f"program {oldest}", None)
