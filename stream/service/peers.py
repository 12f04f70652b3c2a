"""The service's side of fleet learning. It asks the peers for their statistics, and answers those who ask."""

import secrets
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from beltwise.configs.service import Serving
from beltwise.detectors.archive import pack, unpack
from beltwise.detectors.errors import InputError
from beltwise.detectors.online.pooling import PeerStatistics
from beltwise.stream.clients.connection import Connection, KeyFile
from beltwise.stream.log import Entry, Pooling
from beltwise.stream.pipeline import fleet
from beltwise.stream.pipeline.state import State
from beltwise.stream.service.turn import Complaints
from beltwise.stream.wire.endpoints import full_endpoint, is_local, read_keys
from beltwise.stream.wire.protocol import Fetch, StatisticsReply

_SECONDS_TO_ANSWER = 0.5
_ROUNDS_OF_SILENCE, _LEAST_SILENCE = 3, 10.0
"""A peer is silent after so many rounds without an answer, and at least so many seconds."""
_TROUBLES = {
    "silent": "it does not answer on --listen",
    "not pooling": "it has no learning.peers; give it some, if only itself",
    "another model": "it began with another model; give both lines the same file",
    "a copy": "its state folder is a copy of this line's; start one of them with an empty folder",
    "unfit": "what it sent does not fit the model; roll that line back",
}


@dataclass
class _Peer:
    connection: Connection
    newest: StatisticsReply = field(default_factory=lambda: StatisticsReply(0, 0, 0))
    shares: dict[str, PeerStatistics] = field(default_factory=dict)
    condition: str = "awaited"


class Peers:
    def __init__(self, settings: Serving, stream: int, complaints: Complaints, stack: ExitStack) -> None:
        self._settings, self._complaints = settings, complaints
        self._peers: dict[str, _Peer] = {}
        self._own, self._has_asked, self._due = StatisticsReply(stream, secrets.randbits(52) + 1, -1), False, 0.0
        stack.callback(self._keep, [])

    def require_reachable(self, endpoints: list[str]) -> None:
        if endpoints and not self._settings.listen_endpoint:
            raise InputError("learning.peers: they could not ask this line in turn; set service.listen")
        for endpoint in endpoints:
            self._keys(endpoint)

    def answer(self, asked: Fetch, state: State, position: int) -> StatisticsReply:
        """After the commit that reached `position`."""
        if position > self._own.position and (body := pack(fleet.offered(state))) != self._own.body:
            self._own = replace(self._own, position=position, body=body)
        is_held = (asked.run, asked.position) == (self._own.run, self._own.position)
        return replace(self._own, body=None) if is_held else self._own

    def gather(self, state: State, now: float) -> list[Entry]:
        """It asks all, and soon after takes what has come as one entry, so that the model is set anew only once."""
        if now < self._due:
            return []
        self._keep(state.settings.learning.peers)
        period = self._settings.pool_seconds
        pause = min(_SECONDS_TO_ANSWER, period / 2)
        self._has_asked = not self._has_asked
        self._due = now + (pause if self._has_asked else period - pause)
        if self._has_asked:
            for peer in self._peers.values():
                if peer.condition != "itself":
                    peer.connection.send(Fetch(peer.newest.run, peer.newest.position))
            return []
        heard = [(name, peer) for name, peer in self._peers.items() if self._hear(name, peer, state)]
        shares = {name: peer.shares for name, peer in heard if any(fleet.news(state, name, peer.shares))}
        return [Pooling(shares)] if shares else []

    def status(self, state: State) -> dict[str, Any]:
        frames = fleet.frames_pooled(state)
        conditions = {name: peer.condition for name, peer in self._peers.items()}
        return {name: {"condition": conditions.get(name, "awaited"), "frames": frames[name]} for name in frames}

    def _hear(self, name: str, peer: _Peer, state: State) -> bool:
        """Whether it has answered, so that its `shares` are its newest."""
        has_answered = False
        try:
            while isinstance(reply := peer.connection.receive(), StatisticsReply):
                has_answered = True
                if reply.body is not None:
                    place = {"stream": reply.stream, "run": reply.run, "position": reply.position}
                    shares = {} if reply.stream == self._own.stream else unpack(reply.body, dict[str, PeerStatistics])
                    peer.newest = replace(reply, body=None)
                    peer.shares = {context: replace(offered, **place) for context, offered in shares.items()}
            is_fit = fleet.can_take(state, name, peer.shares)
        except (msgspec.MsgspecError, ValueError, TypeError, RecursionError):
            is_fit = False
        peer.condition = self._condition(peer, state) if is_fit else "unfit"
        if not is_fit:
            peer.newest, peer.shares = StatisticsReply(0, 0, 0), {}
        if peer.condition in _TROUBLES:
            self._complaints.count("peers_missed", f"Nothing new is pooled from {name}: {_TROUBLES[peer.condition]}.")
        return has_answered and is_fit

    def _condition(self, peer: _Peer, state: State) -> str:
        silence = max(_ROUNDS_OF_SILENCE * self._settings.pool_seconds, _LEAST_SILENCE)
        origins = {offered.origin for offered in fleet.offered(state).values()}
        if peer.newest.stream == self._own.stream:
            return "itself" if peer.newest.run == self._own.run else "a copy"
        if time.monotonic() - peer.connection.heard > silence:
            return "silent"
        if not peer.shares:
            return "not pooling" if peer.newest.stream else "awaited"
        return "pooling" if any(offered.origin in origins for offered in peer.shares.values()) else "another model"

    def _keep(self, endpoints: list[str]) -> None:
        for name in self._peers.keys() - set(endpoints):
            self._peers.pop(name).connection.close()
        for name in [name for name in endpoints if name not in self._peers]:
            try:
                self._peers[name] = _Peer(Connection(name, *self._keys(name)))
            except InputError as error:  # such as a key file that has gone since the start
                self._complaints.count("peers_missed", str(error))

    def _keys(self, endpoint: str) -> tuple[KeyFile, KeyFile]:
        """A peer changes the model, so it must prove who it is unless its network is trusted."""
        security, full = self._settings.security, full_endpoint(endpoint)
        if full in map(full_endpoint, security.trusted) or (is_local(full) and not security.key):
            return None, None
        if not security.key:
            raise InputError(
                f"learning.peers: whoever answers at {endpoint} could change this line's model; set "
                "service.security.key and allowed_keys, or list it in service.security.trusted"
            )
        read_keys(theirs := security.peer_keys.get(endpoint, security.key))
        return security.key, theirs
