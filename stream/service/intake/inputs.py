"""Sockets for plain ZeroMQ producers. Nothing is acknowledged, except by a reply on `rep`."""

from collections.abc import Sequence

import numpy as np
import zmq
from zmq.utils.monitor import recv_monitor_message

from beltwise.configs.service import Input
from beltwise.stream.log import DEFAULT_SOURCE, Block, Entry
from beltwise.stream.outputs import Decisions, Output, Refusal, Refused
from beltwise.stream.service.turn import BYTES_A_TURN, MESSAGES_A_TURN, Complaints, oversize
from beltwise.stream.wire.columns import encode_json
from beltwise.stream.wire.endpoints import IN, NOBLOCK, Sockets, attach, full_endpoint
from beltwise.stream.wire.joining import Joiner
from beltwise.stream.wire.messages import MALFORMED, Decoder, is_msgpack, widened

_SOCKET_TYPES = {"pull": zmq.PULL, "sub": zmq.SUB, "rep": zmq.REP}
_TOPIC_BYTES, _TOPICS_KEPT = 256, 1024


class PlainInput:
    def __init__(self, settings: Input, sockets: Sockets, decoder: Decoder, complaints: Complaints) -> None:
        self._settings, self._decoder, self._complaints = settings, decoder, complaints
        self._limit, self._source = sockets.max_message_bytes, settings.source or DEFAULT_SOURCE
        self._joiner, self._is_simplest = Joiner(decoder), (settings.socket, settings.format) == ("pull", "messages")
        self._in_columns: dict[str, bool] = {}
        self._leftovers: dict[str, bytes] = {}
        self._request: tuple[int, Entry] | None = None
        self.socket = sockets.create(_SOCKET_TYPES[settings.socket])
        self._monitor = self.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED)
        self._cut_off = False
        if settings.socket == "sub":
            self.socket.linger = 0  # a subscription that no sensor took must not delay the exit
        for topic in settings.topics if settings.socket == "sub" else ():
            self.socket.subscribe(topic)
        if settings.connect:
            self.endpoint = full_endpoint(settings.connect)
            attach(self.socket, self.endpoint)
        else:
            self.endpoint = sockets.bind(self.socket, settings.bind or "")

    def drain(self, entries: list[Entry]) -> dict[str, bool]:
        """Returns whether each source that was heard spoke msgpack, and so is to be answered in columns."""
        receive, take, volume, self._in_columns = self.socket.recv, self._take, 0, {}
        for count in range(1 if self._settings.socket == "rep" else MESSAGES_A_TURN):
            # On an idle line the first message is the only one, and asking is quicker than an exception.
            if volume > BYTES_A_TURN or (count == 1 and not zmq.zmq_poll([(self.socket, IN)], 0)):
                break
            try:
                volume += len(body := receive(NOBLOCK))
                volume += take(body, entries)
            except zmq.Again:
                break
            except Refused as refusal:
                self._complaints.count(refusal.args[0], f"{self.endpoint}: {refusal.args[1]}")
                if self._settings.socket == "rep":
                    self.socket.send(encode_json({"error": refusal.args[1]}))
        self._joiner.settle()
        return self._in_columns

    def _take(self, body: bytes, entries: list[Entry]) -> int:
        """Returns the bytes of the message's further parts."""
        rest = self.socket.recv_multipart() if not self._is_simplest and self.socket.rcvmore else ()
        more = sum(map(len, rest)) if rest else 0
        if len(body) + more > self._limit:
            raise Refused(*oversize(len(body) + more, self._limit))
        if self._is_simplest:
            entry = self._joiner.append(entries, body, self._source)
        else:
            entries.append(entry := self._decode([body, *rest]))
            self._request = (len(entries) - 1, entry) if self._settings.socket == "rep" else None
        if type(entry) is Block:
            self._in_columns[entry.source] = self._is_simplest and is_msgpack(body)
        return more

    def answer(self, outputs: Sequence[Output]) -> None:
        """Reply to the request of this turn, once it is stored."""
        if self._request is None:
            return
        (index, entry), self._request = self._request, None
        errors = [output.message for output in outputs if isinstance(output, Refusal) and output.entry == index]
        batches = [output for output in outputs if isinstance(output, Decisions) and isinstance(entry, Block)]
        own = [
            decision for batch in batches for decision in batch if decision["source"] == getattr(entry, "source", "")
        ]
        self.socket.send(encode_json({"error": errors[0]} if errors else {"decisions": own}))

    def tend(self) -> None:
        """Count lost peers. After dropping one for an oversize message, ZeroMQ would never connect to it again."""
        while self._monitor.poll(0):
            # Once a peer is back, connecting anew or dropping a part of a frame would harm its stream.
            self._cut_off = recv_monitor_message(self._monitor)["event"] == zmq.EVENT_DISCONNECTED
            self._complaints.counts["disconnections"] += self._cut_off
        if self._cut_off and not self.socket.poll(0):
            self._cut_off = False
            self._leftovers.clear()
            if self._settings.connect:
                self.socket.disconnect(self.endpoint)
                attach(self.socket, self.endpoint)

    def _decode(self, parts: Sequence[bytes]) -> Entry:
        form, topic, parts = self._settings.format, b"", list(parts)
        if self._settings.socket == "sub":
            if len(parts) > (2 if form == "numpy" else 1):
                topic = parts.pop(0)
            elif form == "messages" and parts[0][:1] != b"{" and not is_msgpack(parts[0]):
                topic, _, parts[0] = parts[0].partition(b" ")
        source = self._settings.source or topic[:_TOPIC_BYTES].decode(errors="replace") or DEFAULT_SOURCE
        if form == "numpy":
            return self._decoder.array(parts, source)
        if len(parts) != 1:
            raise Refused(MALFORMED, f"a message has {len(parts)} parts; send one")
        return self._decoder.message(parts[0], source) if form == "messages" else self._samples(parts[0], source)

    def _samples(self, body: bytes, source: str) -> Block:
        """A message need not end on a frame, so what is left over waits for the next."""
        if source not in self._leftovers and len(self._leftovers) >= _TOPICS_KEPT:
            raise Refused("sources_refused", f"raw numbers come on over {_TOPICS_KEPT} topics; use more inputs")
        kind, width = np.dtype(self._settings.format), len(self._decoder.channels)
        content = self._leftovers.get(source, b"") + body
        frames = len(content) // (kind.itemsize * width)
        self._leftovers[source] = content[frames * kind.itemsize * width :]
        return Block(widened(np.frombuffer(content, kind, frames * width)).reshape(frames, width), source)
