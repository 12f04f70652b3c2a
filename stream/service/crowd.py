"""The connections to one socket. ZeroMQ gives each a queue of its own, so the queues shrink as they multiply."""

import zmq
from zmq.utils.monitor import recv_monitor_message

from beltwise.stream.wire.endpoints import Socket

_FULL_QUEUES, _SHORTEST_QUEUE = 16, 4
_ARRIVALS = zmq.EVENT_ACCEPTED | zmq.EVENT_CONNECTED


class Crowd:
    """Make it before the socket binds or connects."""

    def __init__(self, socket: Socket) -> None:
        self._socket, self._size, self._longest = socket, 0, int(socket.rcvhwm)
        self._monitor = socket.get_monitor_socket(_ARRIVALS | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)

    def tend(self) -> list[bool]:
        """For each peer that has come or gone since the last call, whether it has gone."""
        changes = []
        while self._monitor.poll(0):
            event = recv_monitor_message(self._monitor)["event"]
            self._size += bool(event & _ARRIVALS) - (event == zmq.EVENT_DISCONNECTED)
            changes += [] if event & _ARRIVALS else [event == zmq.EVENT_DISCONNECTED]
        if changes:  # a newcomer starts with the length that the socket had when it was bound
            share = self._longest * _FULL_QUEUES // max(self._size, _FULL_QUEUES)
            self._socket.rcvhwm = max(share, _SHORTEST_QUEUE)
        return changes
