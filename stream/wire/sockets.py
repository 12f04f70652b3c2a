"""The service's sockets, and the guards on binding them."""

import threading
from collections import Counter
from collections.abc import Set
from contextlib import ExitStack
from pathlib import Path

import zmq
from zmq.utils import z85

from beltwise.configs.service import Serving
from beltwise.detectors.errors import InputError
from beltwise.stream.wire.endpoints import (
    Socket,
    attach,
    full_endpoint,
    is_local,
    keep_alive,
    read_keys,
    require_free,
)
from beltwise.stream.wire.links import Links, OpenFiles

_QUEUED_BYTES = 8 << 30
"""The most that ZeroMQ's queues may hold, if every message has the largest size."""
_BYTES_ALWAYS_READ = 1 << 20
"""Up to here an oversize message gets a refusal, and not a dropped connection."""
_LINGER_MS = 2000
_ZAP = "inproc://zeromq.zap.01"
_FILES_A_WAITING_PEER = 64
"""Peers in the backlog still get in after an ipc path is hidden, so they must be few beside the limit of files."""


class Doorkeeper:
    """Answers ZeroMQ's question whether a key may come in (ZAP). Unasked, CURVE admits any.

    pyzmq's own authenticator needs an event loop that Windows lacks.
    """

    def __init__(self, context: "zmq.Context[Socket]", counts: Counter[str], stack: ExitStack) -> None:
        self._counts = counts
        counts["keys_refused"] += 0  # so that the thread never resizes the counts while they are read
        self._allowed: dict[bytes, Set[bytes]] = {}
        self._handler = context.socket(zmq.REP)  # open as long as the context, so that no late peer goes unchecked
        self._handler.linger = 0
        self._handler.bind(_ZAP)
        stopper = context.socket(zmq.REQ)
        stopper.connect(_ZAP)
        thread = threading.Thread(target=self._answer, args=[self._handler], name="beltwise keys", daemon=True)
        thread.start()
        stack.enter_context(stopper)
        stack.callback(thread.join)
        stack.callback(stopper.send, b"")

    def domain_for(self, allowed: Set[bytes]) -> bytes:
        domain = b"%d" % len(self._allowed)
        self._allowed[domain] = allowed
        return domain

    def _answer(self, handler: Socket) -> None:
        while len(question := handler.recv_multipart()) > 1:
            version, request, domain, *_, key = question
            is_allowed = z85.encode(key) in self._allowed[domain]
            self._counts["keys_refused"] += not is_allowed
            handler.send_multipart([version, request, b"200" if is_allowed else b"400", b"", b"", b""])


class Sockets:
    """Opens the service's sockets, with its limits and keys, and closes them with the `stack`."""

    def __init__(self, settings: Serving, counts: Counter[str], stack: ExitStack) -> None:
        self.max_message_bytes, self._counts, security = settings.max_message_bytes, counts, settings.security
        # Each connection gets a queue. To change their length once peers come and go would crash ZeroMQ.
        room = _QUEUED_BYTES // settings.connections
        self._queue = min(max(room // max(self.max_message_bytes, _BYTES_ALWAYS_READ), 4), 1000)
        self._trusted = set(map(full_endpoint, security.trusted))
        self._keys = read_keys(security.key, secret=True) if security.key else None
        self._allowed = {read_keys(path)[0] for path in security.allowed_keys}
        self._stack = stack
        self.files = OpenFiles()
        self.links: dict[Socket, Links] = {}
        self._context = zmq.Context()
        self._doorkeeper: Doorkeeper | None = None
        stack.callback(self._close)

    def _close(self) -> None:
        self._context.destroy()

    def admit_only(self, created: Socket, keys: tuple[bytes, bytes], allowed: Set[bytes]) -> None:
        """Turn CURVE on, with this public and secret key, for clients with the `allowed` public keys."""
        self._doorkeeper = self._doorkeeper or Doorkeeper(self._context, self._counts, self._stack)
        created.curve_publickey, created.curve_secretkey = keys
        created.curve_server = True
        created.zap_domain = self._doorkeeper.domain_for(allowed)

    def create(self, kind: int, acknowledged: bool = False) -> Socket:
        created: Socket = self._context.socket(kind)
        created.linger = _LINGER_MS
        # ZeroMQ drops the peer that exceeds this. The slack lets the service count and explain a near miss.
        created.maxmsgsize = max(2 * self.max_message_bytes, _BYTES_ALWAYS_READ)
        created.rcvhwm = self._queue
        keep_alive(created, acknowledged)
        self.links[created] = Links(created, self.files)
        self._stack.callback(self.links[created].stop)
        return created

    def bind(self, created: Socket, endpoint: str, private: bool = False) -> str:
        """Returns the endpoint with any wildcard port filled in. The caller guards a `private` one."""
        endpoint = full_endpoint(endpoint)
        guarded = not private and endpoint not in self._trusted
        if guarded and self._keys:
            self.admit_only(created, self._keys, self._allowed)
        elif guarded and not is_local(endpoint):
            raise InputError(
                f"{endpoint} would be open to other machines; set service.security.key and allowed_keys, "
                "or list it in service.security.trusted"
            )
        if endpoint.startswith("ipc://"):
            require_free(endpoint)
            self.files.guard(Path(endpoint[6:]), private)
            created.backlog = min(self.files.limit // _FILES_A_WAITING_PEER, created.backlog)
        attach(created, endpoint, bind=True)
        return created.get_string(zmq.LAST_ENDPOINT)
