"""A client's socket to the service."""

import logging
import math
import secrets
import time
from os import PathLike
from typing import Any, Self, TypeAlias

import zmq

from beltwise.detectors.errors import InputError
from beltwise.stream.wire.endpoints import NOBLOCK, Socket, attach, full_endpoint, keep_alive, read_keys, send
from beltwise.stream.wire.protocol import Ask, Control, Reply, Request, StatusReply, decode_reply, encode

KeyFile: TypeAlias = str | PathLike[str] | None

PATIENCE = 0.2
"""Seconds without progress after which a client asks the service where it stands."""
_SECONDS_BEFORE_A_NOTICE = 3.0


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


class Connection:
    """
    Attributes:
        heard: When, on the monotonic clock, the service last said anything.
    """

    def __init__(self, endpoint: str, key: KeyFile = None, server_key: KeyFile = None) -> None:
        if (key is None) != (server_key is None):
            raise InputError("key and server_key go together; give both")
        self.endpoint, self.heard, self._noticed = full_endpoint(endpoint), time.monotonic(), False
        self._socket: Socket = zmq.Context.instance().socket(zmq.DEALER)
        try:
            # The service knows a client by this id, across reconnections and its own restarts.
            self._socket.set(zmq.ROUTING_ID, secrets.token_hex(12).encode())
            self._socket.set(zmq.LINGER, 0)
            self._socket.set(zmq.RECONNECT_IVL, 20)
            keep_alive(self._socket, acknowledged=True)
            if key and server_key:
                keys = (*read_keys(key, secret=True), read_keys(server_key)[0])
                for option, value in zip(
                    (zmq.CURVE_PUBLICKEY, zmq.CURVE_SECRETKEY, zmq.CURVE_SERVERKEY), keys, strict=True
                ):
                    self._socket.set(option, value)
            attach(self._socket, self.endpoint)
        except InputError:
            self._socket.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        return self._socket.closed

    def close(self) -> None:
        self._socket.close()

    def send(self, request: Request) -> bool:
        """False if the queue is full."""
        try:
            send(self._socket, encode(request), NOBLOCK)
        except zmq.Again:
            return False
        return True

    def receive(self, until: float = 0.0) -> Reply | None:
        """Wait until that time on the monotonic clock, and never longer than PATIENCE."""
        while True:
            try:
                reply = decode_reply(self._socket.recv(NOBLOCK))
            except zmq.Again:
                wait = min(until - time.monotonic(), PATIENCE)
                if wait > 0 and self._socket.poll(math.ceil(wait * 1000)):
                    continue
                return None
            self.heard, self._noticed = time.monotonic(), False
            return reply

    def notice_silence(self) -> None:
        if not self._noticed and time.monotonic() - self.heard > _SECONDS_BEFORE_A_NOTICE:
            self._noticed = True
            logging.getLogger("beltwise").info(
                "Waiting for a service to answer on --listen %s (its --pull and --push never do)",
                self.endpoint,
                extra={"reason": "waiting"},
            )

    def ask(self, request: Ask | Control, timeout: float | None) -> dict[str, Any]:
        """The line's status, after the request has taken effect."""
        deadline = deadline_after(timeout)
        while time.monotonic() < deadline:
            self.send(request)
            again = time.monotonic() + 1 if isinstance(request, Ask) else deadline  # a control is never repeated
            while time.monotonic() < min(again, deadline):
                if isinstance(reply := self.receive(deadline), StatusReply):
                    if reply.error:
                        raise InputError(reply.error)
                    return reply.status
            self.notice_silence()
        raise TimeoutError(f"no service answers at {self.endpoint}; start one, or check the endpoint and the keys")
