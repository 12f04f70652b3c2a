"""The service's ROUTER sockets: requests are sorted here, and questions answered."""

from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import zmq

from beltwise.stream.log import Entry
from beltwise.stream.outputs import Output, Refusal, Refused
from beltwise.stream.service.delivery.receivers import Receivers
from beltwise.stream.service.intake.senders import Senders
from beltwise.stream.service.turn import BYTES_A_TURN, MESSAGES_A_TURN, Complaints
from beltwise.stream.wire.control_socket import bind_control
from beltwise.stream.wire.endpoints import NOBLOCK, Socket, route
from beltwise.stream.wire.messages import MALFORMED
from beltwise.stream.wire.protocol import (
    Ack,
    Ask,
    Control,
    Fetch,
    Post,
    StatisticsReply,
    StatusReply,
    Subscribe,
    decode_request,
    encode,
)
from beltwise.stream.wire.sockets import Sockets


class Gateway:
    """Answers wait until the turn is stored."""

    def __init__(
        self,
        sockets: Sockets,
        senders: Senders,
        receivers: Receivers,
        complaints: Complaints,
        admit: Callable[[Control], list[Entry]],
    ) -> None:
        self._sockets, self._senders, self._receivers = sockets, senders, receivers
        self._complaints, self._admit = complaints, admit
        self._questions: list[tuple[Socket, bytes, str | None]] = []
        self._controls: dict[int, int] = {}
        """By the index of an entry of this turn: that of the question which gave it."""
        self._fetches: dict[bytes, tuple[Socket, Fetch]] = {}

    def open(self, endpoint: str) -> tuple[Socket, str]:
        router = self._router()
        return router, self._sockets.bind(router, endpoint)

    def open_control(self, state: Path) -> Socket:
        router = self._router()
        router.maxmsgsize = -1  # a model can be large
        bind_control(self._sockets, router, state)
        return router

    def _router(self) -> Socket:
        router = self._sockets.create(zmq.ROUTER, acknowledged=True)
        router.router_mandatory = router.router_handover = True
        router.linger = 200
        return router

    @property
    def owes_an_answer(self) -> bool:
        return bool(self._questions or self._fetches)

    def drain(self, router: Socket, entries: list[Entry], admitting: bool, privileged: bool) -> None:
        volume = 0
        for _ in range(MESSAGES_A_TURN):
            if volume > BYTES_A_TURN:
                return
            try:
                peer = router.recv(NOBLOCK)
            except zmq.Again:
                return
            body = router.recv(copy=False)  # a Frame tells whether more follows far sooner than the socket does
            volume += len(body)
            try:
                if body.more:
                    raise ValueError(f"it has {1 + len(router.recv_multipart())} parts")
                request = decode_request(body.bytes)
            except (msgspec.MsgspecError, ValueError, RecursionError) as error:
                self._complaints.count(MALFORMED, f"a message on --listen is malformed: {error!s:.200}")
                continue
            if isinstance(request, Post):
                self._senders.take(router, peer, request, entries, admitting)
            elif isinstance(request, Ack):
                self._receivers.acknowledged(router, peer, request, entries)
                if request.leave:
                    self._questions.append((router, peer, None))
            elif isinstance(request, Subscribe):
                self._receivers.subscribe(router, peer, request, entries)
            elif isinstance(request, Fetch):
                self._fetches[peer] = router, request
            else:
                self._question(router, peer, request, entries, privileged)

    def note_refusals(self, outputs: Sequence[Output]) -> None:
        """Whether an alarm can be handled depends on the entries before, so only the pipeline can tell."""
        for output in outputs if self._controls else ():
            if isinstance(output, Refusal) and (at := self._controls.get(output.entry)) is not None:
                self._questions[at] = *self._questions[at][:2], output.message
        self._controls.clear()

    def answer(self, status: Callable[[], dict[str, object]], shares: Callable[[Fetch], StatisticsReply]) -> None:
        while self._fetches:
            peer, (router, asked) = self._fetches.popitem()
            route(router, peer, encode(shares(asked)))
        if self._questions:
            answer = encode(StatusReply(status()))
            for router, peer, error in self._questions:
                route(router, peer, encode(StatusReply(error=error)) if error else answer)
            self._questions = []

    def _question(self, router: Socket, peer: bytes, asked: Ask | Control, entries: list[Entry], may: bool) -> None:
        error = None
        try:
            if isinstance(asked, Control):
                if not may:
                    raise Refused("controls_refused", "a control came on --listen; send it through the state folder")
                for entry in self._admit(asked):
                    self._controls[len(entries)] = len(self._questions)
                    entries.append(entry)
        except Refused as refusal:
            self._complaints.count(*refusal.args)
            error = refusal.args[1]
        self._questions.append((router, peer, error))
