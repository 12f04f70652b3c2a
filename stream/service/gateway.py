"""The service's side of the acknowledged protocol."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import msgspec
import zmq

from beltwise.stream.log import Entry
from beltwise.stream.outputs import Output, Refusal, Refused
from beltwise.stream.service.outbox import Outbox
from beltwise.stream.service.turn import BYTES_A_TURN, MESSAGES_A_TURN, Complaints, oversize
from beltwise.stream.wire.endpoints import NOBLOCK, Socket, Sockets
from beltwise.stream.wire.messages import MALFORMED, Decoder
from beltwise.stream.wire.protocol import (
    Ack,
    Answer,
    Ask,
    Control,
    Delivery,
    Post,
    Receipt,
    Reply,
    Subscribe,
    Subscribed,
    decode_request,
    encode,
)

_SENDERS_KEPT, _MOST_RECEIVERS = 50_000, 256
_WINDOW_BYTES, _WINDOW_DELIVERIES = 4 << 20, 128
_SECONDS_TO_RECONNECT = 5.0
_MORE = int(zmq.SNDMORE) | NOBLOCK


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


class Gateway:
    """Senders and receivers, on any number of ROUTER sockets. Replies wait until the turn is stored."""

    def __init__(
        self,
        sockets: Sockets,
        outbox: Outbox,
        decoder: Decoder,
        complaints: Complaints,
        admit: Callable[[Control], list[Entry]],
    ) -> None:
        self._sockets, self._outbox, self._decoder, self._complaints = sockets, outbox, decoder, complaints
        self._admit, self._marks = admit, outbox.marks
        self._posted = {bytes.fromhex(peer): count for peer, count in outbox.marks.under("sender ").items()}
        self._readers: dict[bytes, _Reader] = {}
        self.named = outbox.marks.under("receiver ")
        self._receipts: dict[bytes, tuple[Socket, Receipt]] = {}
        self._origins: dict[int, tuple[Receipt, int]] = {}
        self._questions: list[tuple[Socket, bytes, str | None]] = []

    def open(self, endpoint: str, private: bool = False) -> tuple[Socket, str]:
        router = self._sockets.create(zmq.ROUTER)
        router.router_mandatory = router.router_handover = True
        router.linger = 200
        if private:
            router.maxmsgsize = -1  # a model can be large
        return router, self._sockets.bind(router, endpoint, private)

    @property
    def claimed(self) -> int | None:
        """The first output that no receiver has acknowledged, once there has been a receiver."""
        return self._marks.values.get("claimed")

    @property
    def present(self) -> list[int]:
        """The positions of the receivers that are connected."""
        return [reader.acked for reader in self._readers.values()]

    @property
    def owes_an_answer(self) -> bool:
        return bool(self._questions)

    def drain(self, router: Socket, entries: list[Entry], admitting: bool, privileged: bool) -> None:
        volume, limit = 0, self._sockets.max_message_bytes
        for _ in range(MESSAGES_A_TURN):
            try:
                peer = router.recv(NOBLOCK)
            except zmq.Again:
                return
            body = router.recv()
            try:
                if router.get(zmq.RCVMORE):
                    raise ValueError(f"it has {1 + len(router.recv_multipart())} parts")
                request = decode_request(body)
            except (msgspec.MsgspecError, ValueError, RecursionError) as error:
                self._complaints.count(MALFORMED, f"a message on --listen is malformed: {error!s:.200}")
                continue
            if isinstance(request, Post):
                self._post(router, peer, request, entries, admitting, limit)
            elif isinstance(request, Ack):
                self._ack(router, peer, request)
            elif isinstance(request, Subscribe):
                self._subscribe(router, peer, request)
            else:
                self._question(router, peer, request, entries, privileged)
            if (volume := volume + len(body)) > BYTES_A_TURN:
                return

    def note_senders(self) -> None:
        """Before the commit, so that a post and the count of it are stored together."""
        for peer, (_, receipt) in self._receipts.items():
            self._posted.pop(peer, None)
            self._posted[peer] = receipt.done
            self._marks.set(f"sender {peer.hex()}", receipt.done)
        while len(self._posted) > _SENDERS_KEPT:
            peer = next(iter(self._posted))
            del self._posted[peer]
            self._marks.set(f"sender {peer.hex()}", None)

    def acknowledge(self, outputs: Sequence[Output]) -> None:
        for output in outputs if self._origins else ():
            if isinstance(output, Refusal) and output.entry in self._origins:
                receipt, number = self._origins[output.entry]
                receipt.refused.append((number, output.message))
        for peer, (router, receipt) in self._receipts.items():
            _send(router, peer, receipt)
        self._receipts, self._origins = {}, {}

    def answer(self, status: Callable[[], dict[str, object]]) -> None:
        if self._questions:
            answer = Answer(status())
            for router, peer, error in self._questions:
                _send(router, peer, Answer(error=error) if error else answer)
            self._questions = []

    def deliver(self) -> None:
        for peer, reader in self._readers.items():
            while len(reader.in_flight) < _WINDOW_DELIVERIES and reader.in_flight_bytes < _WINDOW_BYTES:
                record = self._outbox.at(reader.sent)
                if not record:
                    break
                if not _send(
                    reader.socket, peer, Delivery(self._outbox.stream, record.start, msgspec.Raw(record.packed))
                ):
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
            if _send(reader.socket, peer, Subscribed(self._outbox.stream, reader.acked)) is not None:
                reader.reachable = now
            elif now - reader.reachable > _SECONDS_TO_RECONNECT:
                del self._readers[peer]

    def forget(self, name: str) -> None:
        del self.named[name]
        self._marks.set(f"receiver {name}", None)

    def _post(self, router: Socket, peer: bytes, post: Post, entries: list[Entry], admitting: bool, limit: int) -> None:
        if peer not in self._receipts:
            self._receipts[peer] = router, Receipt(self._posted.get(peer, 0))
        receipt = self._receipts[peer][1]
        receipt.done = max(receipt.done, post.oldest)
        if not admitting or post.n != receipt.done or not post.body:
            if admitting and post.n > receipt.done:
                receipt.resend = post.round
            return
        receipt.done += 1
        try:
            if len(post.body) > limit:
                raise Refused(*oversize(len(post.body), limit))
            entries.append(self._decoder.message(bytes(post.body)))
            self._origins[len(entries) - 1] = receipt, post.n
        except Refused as refusal:
            self._complaints.count(*refusal.args)
            receipt.refused.append((post.n, refusal.args[1]))

    def _subscribe(self, router: Socket, peer: bytes, request: Subscribe) -> None:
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
        _send(router, peer, Subscribed(outbox.stream, start))

    def _ack(self, router: Socket, peer: bytes, ack: Ack) -> None:
        reader = self._readers.get(peer)
        if ack.stream == self._outbox.stream:
            self._advance(reader or _Reader(router, None, 0, 0), ack.acked)
        if ack.leave:
            self._readers.pop(peer, None)
            self._questions.append((router, peer, None))

    def _advance(self, reader: _Reader, acked: int) -> None:
        reader.acked = max(reader.acked, min(acked, self._outbox.end))
        while reader.in_flight and reader.in_flight[0][0] <= reader.acked:
            reader.in_flight_bytes -= reader.in_flight.popleft()[1]
        self._marks.set("claimed", max(self.claimed or 0, reader.acked))
        if reader.name is not None:
            self.named[reader.name] = reader.acked
            self._marks.set(f"receiver {reader.name}", reader.acked)

    def _question(self, router: Socket, peer: bytes, asked: Ask | Control, entries: list[Entry], may: bool) -> None:
        error = None
        try:
            if isinstance(asked, Control):
                if not may:
                    raise Refused("controls_refused", "a control came on --listen; send it through the state folder")
                entries += self._admit(asked)
        except Refused as refusal:
            self._complaints.count(*refusal.args)
            error = refusal.args[1]
        self._questions.append((router, peer, error))


def _send(router: Socket, peer: bytes, reply: Reply) -> bool | None:
    """False if the peer's queue is full, and None if it is gone. Either way the client will ask again."""
    try:
        router.send(peer, _MORE)
    except zmq.ZMQError as error:
        return False if error.errno == zmq.EAGAIN else None
    router.send(encode(reply), NOBLOCK)
    return True
