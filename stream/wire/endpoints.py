"""Endpoints, keys, and the guards on binding."""

import ipaddress
import socket
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import zmq

from beltwise.configs.service import Serving
from beltwise.detectors.errors import InputError

Socket: TypeAlias = zmq.Socket[bytes]
NOBLOCK, IN, OUT = map(int, (zmq.NOBLOCK, zmq.POLLIN, zmq.POLLOUT))  # pyzmq's enums cost more than a small send
send: Callable[[Socket, bytes, int], object] = zmq.backend.Socket.send  # and so does its wrapper of this

_MORE = int(zmq.SNDMORE) | NOBLOCK
_QUEUED_BYTES, _BYTES_ALWAYS_READ = 8 << 30, 1 << 20
_LINGER_MS = 2000


def full_endpoint(endpoint: str) -> str:
    """A bare port is on loopback, and a bare host and port is TCP."""
    if "://" not in endpoint:
        endpoint = f"tcp://127.0.0.1:{endpoint}" if endpoint.isdigit() else f"tcp://{endpoint}"
    scheme, _, address = endpoint.partition("://")
    host, _, port = address.rpartition(":")
    is_tcp = scheme == "tcp" and host and (port == "*" or (port.isdecimal() and int(port) < 65536))
    if not is_tcp and not (scheme == "ipc" and address):
        raise InputError(f"{endpoint!r} is not an endpoint; write it like tcp://127.0.0.1:5555 or ipc:///run/line")
    return f"tcp://127.0.0.1:{port}" if is_tcp and host == "localhost" else endpoint


def is_local(endpoint: str) -> bool:
    try:
        return (
            endpoint.startswith("ipc://")
            or ipaddress.ip_address(endpoint[6:].rpartition(":")[0].strip("[]")).is_loopback
        )
    except ValueError:
        return False


def read_keys(path: str | PathLike[str], secret: bool = False) -> tuple[bytes, bytes]:
    """The public and the secret key of a file from `beltwise keygen`. The secret one is empty unless asked for."""
    from zmq.auth.certs import load_certificate

    try:
        public, private = load_certificate(Path(path))
    except (OSError, ValueError):
        raise InputError(f"{path}: no key can be read from it; check the path, or run `beltwise keygen`") from None
    if len(public) != 40 or (secret and len(private or b"") != 40):
        raise InputError(f"{path}: it holds no whole {'secret' if secret else 'public'} key; name the other key file")
    return public, private if secret and private else b""


def attach(opened: Socket, endpoint: str, bind: bool = False) -> None:
    try:
        opened.ipv6 = "[" in endpoint
        (opened.bind if bind else opened.connect)(endpoint)
    except zmq.ZMQError as error:
        raise InputError(f"{endpoint}: {zmq.strerror(error.errno or 0)}; choose another endpoint") from None


def route(router: Socket, peer: bytes, body: bytes) -> bool | None:
    """False if the peer's queue is full, and None if it is gone. Either way the client will ask again."""
    try:
        send(router, peer, _MORE)
    except zmq.ZMQError as error:
        return False if error.errno == zmq.EAGAIN else None
    send(router, body, NOBLOCK)
    return True


@contextmanager
def control_endpoint(state: Path) -> Iterator[str]:
    """The socket inside a state folder, whose owner alone can reach it. A link keeps its path within ipc's limit."""
    with TemporaryDirectory() as folder:
        Path(folder, "state").symlink_to(state.resolve())
        yield f"ipc://{folder}/state/control"


def is_bound(ipc_endpoint: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return Path(ipc_endpoint[6:]).is_socket() and probe.connect_ex(ipc_endpoint[6:]) == 0


def _require_free(ipc_endpoint: str) -> None:
    """ZeroMQ would take over another process's path, and even replace a file, without a word."""
    if (path := Path(ipc_endpoint[6:])).exists() and not path.is_socket():
        raise InputError(f"{ipc_endpoint}: a file of that name exists; choose another path")
    if is_bound(ipc_endpoint):
        raise InputError(f"{ipc_endpoint}: another process is bound to it; stop that one, or choose another path")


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

    def create(self, kind: int) -> Socket:
        created: Socket = self._context.socket(kind)
        created.linger = _LINGER_MS
        # ZeroMQ drops the peer that exceeds this. The slack lets the service count and explain a near miss.
        created.maxmsgsize = max(2 * self.max_message_bytes, _BYTES_ALWAYS_READ)
        created.rcvhwm = self._queue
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
            _require_free(endpoint)
        attach(created, endpoint, bind=True)
        if private:
            Path(endpoint[6:]).chmod(0o600)
        return created.get_string(zmq.LAST_ENDPOINT)
