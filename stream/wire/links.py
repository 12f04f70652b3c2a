"""The connections behind the service's sockets: who comes and goes, and how many files they take."""

import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

import zmq
from zmq.utils.monitor import recv_monitor_message

_OPENED = zmq.EVENT_ACCEPTED | zmq.EVENT_CONNECTED
_EVENTS = _OPENED | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_MONITOR_STOPPED
_TCP_CORK = getattr(socket, "TCP_CORK", 4 if sys.platform == "darwin" else None)
"""macOS calls it TCP_NOPUSH, for which Python has no name. Windows has none."""
_FILES_IF_UNLIMITED = 10_240
"""macOS has no hard limit, but allows no soft one above this."""
_PUBLIC_SHARE, _PRIVATE_SHARE = 0.75, 0.9
"""Of the limit. The rest is for the journal, and for those who connect in the moment before a path is hidden."""
_SHARE_TO_REOPEN = 0.7


def _raised_file_limit() -> int:
    """Windows sets no limit on sockets."""
    if sys.platform != "win32":
        with suppress(ImportError):
            import resource

            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            limit = max(_FILES_IF_UNLIMITED if hard == resource.RLIM_INFINITY else hard, soft)
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return limit
    return sys.maxsize


class OpenFiles:
    """ZeroMQ aborts the process if an ipc peer connects when no file can be opened.

    So near the limit the ipc paths are renamed. New peers then keep their messages, and try again.
    """

    def __init__(self) -> None:
        self.limit = _raised_file_limit()
        self.are_short = False
        self._shares: dict[Path, float] = {}
        self._hidden: dict[Path, Path] = {}
        self._lock = threading.Lock()

    def guard(self, path: Path, private: bool) -> None:
        with self._lock:
            self._shares[path.resolve()] = _PRIVATE_SHARE if private else _PUBLIC_SHARE

    def note(self, descriptor: int) -> None:
        """A new file gets the lowest free number, so all below this one are taken."""
        with self._lock:
            self.are_short |= descriptor >= _PUBLIC_SHARE * self.limit
            for path, share in self._shares.items():
                if descriptor >= share * self.limit and path not in self._hidden:
                    with suppress(OSError):  # an abstract name, or a path that someone has deleted
                        self._hidden[path] = path.rename(path.with_name(f".{path.name}.waiting"))

    def tend(self) -> None:
        """Let peers in again once there is room."""
        if not self.are_short:
            return
        with self._lock, suppress(OSError):  # even to count the files takes one
            if len(list(Path("/dev/fd").iterdir())) < _SHARE_TO_REOPEN * self.limit:
                self.are_short = False
                while self._hidden:
                    path, hidden = self._hidden.popitem()
                    hidden.rename(path)


class Links:
    """Follows one socket's connections, in a thread: they come and go however busy the service is.

    Attributes:
        peers: How many are connected.
        dropped: How many have gone.
        strangers: How many connections have ended before their handshake did.
        descriptors: Of the connections that are open.
    """

    def __init__(self, followed: zmq.Socket[bytes], files: OpenFiles) -> None:
        self.peers = self.dropped = self.strangers = 0
        self._followed, self._files = followed, files
        self.descriptors: set[int] = set()
        self._thread = threading.Thread(
            target=self._follow, args=[followed.get_monitor_socket(_EVENTS)], name="beltwise links", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        if self._thread.is_alive():
            self._followed.disable_monitor()
            self._thread.join()

    def cork(self) -> None:
        """Stop following, and have TCP hold back what is sent next, so that it arrives together with the close."""
        self.stop()
        if _TCP_CORK is None:
            return
        for descriptor in self.descriptors:
            with suppress(OSError), socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as connection:
                connection.setsockopt(socket.IPPROTO_TCP, _TCP_CORK, 1)  # ipc has no such option

    def _follow(self, monitor: zmq.Socket[bytes]) -> None:
        with monitor:
            while (news := recv_monitor_message(monitor))["event"] != zmq.EVENT_MONITOR_STOPPED:
                self._take(news["event"], int(news["value"]))

    def _take(self, event: int, descriptor: int) -> None:
        if event & _OPENED:
            self._files.note(descriptor)
            self.descriptors.add(descriptor)
        elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self.peers += 1
        else:
            self.descriptors.discard(descriptor)
            if self.peers:
                self.peers -= 1
                self.dropped += 1
            else:
                self.strangers += 1
