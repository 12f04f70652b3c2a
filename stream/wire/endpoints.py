"""Endpoints, keys, and what every socket needs."""

import errno
import ipaddress
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import zmq

from beltwise.detectors.errors import InputError, PassingError

Socket: TypeAlias = zmq.Socket[bytes]
NOBLOCK, IN, OUT = map(int, (zmq.NOBLOCK, zmq.POLLIN, zmq.POLLOUT))  # pyzmq's enums cost more than a small send
send: Callable[[Socket, bytes, int], object] = zmq.backend.Socket.send  # and so does its wrapper of this

SECONDS_UNANSWERED = 3
"""After these, TCP gives up an acknowledged connection. That loses nothing, since both ends resend."""

_MORE = int(zmq.SNDMORE) | NOBLOCK
_SECONDS_BETWEEN_PROBES = 2
_PROBES = 60
"""To give up a plain connection loses what is on its way, so a cut link gets two minutes to return."""
_TCP_MAXRT = 5
_PASSING: dict[int, str] = {
    zmq.EADDRNOTAVAIL: "bring that address up, or name one that this machine has",
    errno.ENODEV: "bring that interface up, or name one that this machine has",
    errno.ENOSPC: "free some space",
    errno.EMFILE: "raise the limit of open files",
}


def has_unix_sockets() -> bool:
    return hasattr(socket, "AF_UNIX")


def local_endpoint(folder: Path) -> str:
    """An unused one, for processes that share this folder."""
    if has_unix_sockets():
        return f"ipc://{folder}/line"
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return f"tcp://127.0.0.1:{spare.getsockname()[1]}"


def full_endpoint(endpoint: str) -> str:
    """A bare port is on loopback, and a bare host and port is TCP."""
    if "://" not in endpoint:
        endpoint = f"tcp://127.0.0.1:{endpoint}" if endpoint.isdigit() else f"tcp://{endpoint}"
    scheme, _, address = endpoint.partition("://")
    host, _, port = address.rpartition(":")
    is_tcp = scheme == "tcp" and host and (port == "*" or (port.isdecimal() and int(port) < 65536))
    if not is_tcp and not (scheme == "ipc" and address):
        raise InputError(f"{endpoint!r} is not an endpoint; write it like tcp://127.0.0.1:5555 or ipc:///run/line")
    if scheme == "ipc" and not has_unix_sockets():
        raise InputError(f"{endpoint}: this system has no Unix sockets; use an endpoint like tcp://127.0.0.1:5555")
    return f"tcp://127.0.0.1:{port}" if is_tcp and host == "localhost" else endpoint


def is_local(endpoint: str) -> bool:
    try:
        return (
            endpoint.startswith("ipc://")
            or ipaddress.ip_address(endpoint[6:].rpartition(":")[0].strip("[]")).is_loopback
        )
    except ValueError:
        return False


def make_keys(name: Path) -> tuple[Path, Path]:
    """Write NAME.key, and NAME.key_secret for this user alone."""
    from zmq.auth.certs import create_certificates

    public, secret = Path(f"{name}.key"), Path(f"{name}.key_secret")
    # On Windows a file has no mode. It gets the rights of the private folder that it is made in, and keeps them.
    with TemporaryDirectory(dir=name.parent) as private:
        public_draft, secret_draft = map(Path, create_certificates(private, name.name))
        secret_draft.chmod(0o600)
        secret_draft.replace(secret)
        public.write_bytes(public_draft.read_bytes())
    public.chmod(0o644)
    return public, secret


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


def keep_alive(opened: Socket, acknowledged: bool) -> None:
    """Have TCP notice a peer that has lost its power or its cable. One that returns resets the old connection.

    ZeroMQ's own heartbeats lose data when a queue is full.
    """
    opened.tcp_keepalive = 1
    opened.tcp_keepalive_idle = opened.tcp_keepalive_intvl = _SECONDS_BETWEEN_PROBES
    opened.tcp_keepalive_cnt = _PROBES
    opened.connect_timeout = 1000 * SECONDS_UNANSWERED  # TCP itself tries ever more rarely
    if acknowledged and _can_limit_resending():
        opened.tcp_maxrt = 1000 * SECONDS_UNANSWERED


@cache
def _can_limit_resending() -> bool:
    """Where Windows's sockets refuse that option, as under Wine, ZeroMQ drops every connection without a word."""
    if os.name != "nt":
        return True
    with socket.socket() as probe, suppress(OSError):
        probe.setsockopt(socket.IPPROTO_TCP, _TCP_MAXRT, SECONDS_UNANSWERED)
        return True
    return False


def attach(opened: Socket, endpoint: str, bind: bool = False) -> None:
    try:
        opened.ipv6 = "[" in endpoint
        (opened.bind if bind else opened.connect)(endpoint)
    except zmq.ZMQError as error:
        cause = f"{endpoint}: {zmq.strerror(error.errno or 0)}"
        if remedy := _PASSING.get(error.errno or 0):
            raise PassingError(f"{cause}; {remedy}") from None
        raise InputError(f"{cause}; choose another endpoint") from None


def route(router: Socket, peer: bytes, body: bytes) -> bool | None:
    """False if the peer's queue is full, and None if it is gone. Either way the client will ask again."""
    try:
        send(router, peer, _MORE)
    except zmq.ZMQError as error:
        return False if error.errno == zmq.EAGAIN else None
    send(router, body, NOBLOCK)
    return True


def is_bound(ipc_endpoint: str) -> bool:
    with socket.socket(socket.AddressFamily["AF_UNIX"]) as probe:
        return Path(ipc_endpoint[6:]).is_socket() and probe.connect_ex(ipc_endpoint[6:]) == 0


def require_free(ipc_endpoint: str) -> None:
    """ZeroMQ would take over another process's path, and even replace a file, without a word."""
    if (path := Path(ipc_endpoint[6:])).exists() and not path.is_socket():
        raise InputError(f"{ipc_endpoint}: a file of that name exists; choose another path")
    if is_bound(ipc_endpoint):
        raise InputError(f"{ipc_endpoint}: another process is bound to it; stop that one, or choose another path")
