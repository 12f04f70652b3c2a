"""The socket in a state folder, which only the service's own user can reach.

It is a Unix socket that no other user may open. Windows has none. There it is a port on loopback that admits one key,
and that key lies in a folder that no other user may read.
"""

import shutil
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from beltwise.detectors.errors import InputError, PassingError, file_error
from beltwise.stream.wire.endpoints import Socket, has_unix_sockets, is_bound, make_keys, read_keys
from beltwise.stream.wire.sockets import Sockets

_NAME = "control"
_SECONDS_TO_CONNECT = 0.5
"""Windows takes two seconds to say that nothing listens."""


class ControlAccess(NamedTuple):
    endpoint: str
    key: Path | None = None
    """Both ends have the same one."""


def bind_control(sockets: Sockets, router: Socket, state: Path) -> None:
    """The caller holds the state folder's lock."""
    place = state / _NAME
    try:
        if place.is_dir():  # made anew at each start, so that it has no rights but those given here
            shutil.rmtree(place)
        if has_unix_sockets():
            with _unix_endpoint(state) as endpoint:
                sockets.bind(router, endpoint, private=True)
                place.chmod(0o600)
            return
        _require_private_folders()
        place.unlink(missing_ok=True)
        place.mkdir(mode=0o700)
        keys = read_keys(make_keys(place / _NAME)[1], secret=True)
        sockets.admit_only(router, keys, {keys[0]})
        (place / "endpoint").write_bytes(sockets.bind(router, "tcp://127.0.0.1:*", private=True).encode())
    except PermissionError as error:  # on Windows, a command that is reading the old key is enough
        raise PassingError(f"{place}: {error.strerror}; close what has it open, or delete it") from None
    except OSError as error:
        raise file_error(place, error, "delete it") from None


@contextmanager
def control_access(state: Path) -> Iterator[ControlAccess]:
    """Raises `InputError` unless a service is listening there."""
    if port := _listening_port(state / _NAME):
        yield ControlAccess(f"tcp://127.0.0.1:{port}", state / _NAME / f"{_NAME}.key_secret")
        return
    if has_unix_sockets():
        with _unix_endpoint(state) as endpoint:
            if is_bound(endpoint):
                yield ControlAccess(endpoint)
                return
    raise InputError(f"{state}: no service that you may reach is running there; start it, or name its --state")


@contextmanager
def _unix_endpoint(state: Path) -> Iterator[str]:
    """A link keeps the path within ipc's limit."""
    with TemporaryDirectory() as folder:
        Path(folder, "state").symlink_to(state.resolve())
        yield f"ipc://{folder}/state/{_NAME}"


def _listening_port(place: Path) -> int | None:
    try:
        port = int((place / "endpoint").read_bytes().rpartition(b":")[2])
        socket.create_connection(("127.0.0.1", port), _SECONDS_TO_CONNECT).close()
    except (OSError, ValueError, OverflowError):
        return None
    return port


def _require_private_folders() -> None:
    """On Windows, earlier Pythons ignore the mode of a new folder."""
    version = sys.version_info[:3]
    if sys.platform == "win32" and (version < (3, 11, 10) or (3, 12) <= version < (3, 12, 4)):
        raise InputError("this Python cannot keep other users from controlling the line; install 3.12.4 or later")
