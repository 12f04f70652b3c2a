"""The service's sockets, and the guards on binding them."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import zmq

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
_FILES_A_WAITING_PEER = 64
"""Peers in the backlog still get in after an ipc path is hidden, so they must be few beside the limit of files."""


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
        stack.callback(self._context.destroy)
        if self._keys:
            from zmq.auth.thread import ThreadAuthenticator

            counts["keys_refused"] = 0  # so that its thread never resizes the counts while they are read
            authenticator = ThreadAuthenticator(self._context)  # without one, CURVE admits any client
            authenticator.start()
            stack.callback(authenticator.stop)
            authenticator.configure_curve_callback(credentials_provider=self)

    def callback(self, domain: str, key: bytes) -> bool:
        """The authenticator's question."""
        self._counts["keys_refused"] += key not in self._allowed
        return key in self._allowed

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
        """Returns the endpoint with any wildcard port filled in. A `private` one is for this user alone."""
        endpoint = full_endpoint(endpoint)
        guarded = not private and endpoint not in self._trusted
        if guarded and self._keys:
            created.curve_publickey, created.curve_secretkey = self._keys
            created.curve_server = True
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
        if private:
            Path(endpoint[6:]).chmod(0o600)
        return created.get_string(zmq.LAST_ENDPOINT)
