"""Sockets for plain ZeroMQ producers. Nothing is acknowledged, except by a reply on `rep`."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import zmq

from beltwise.configs.service import Input
from beltwise.stream.log import DEFAULT_SOURCE, Block, Entry, Readings
from beltwise.stream.outputs import Refused
from beltwise.stream.service.intake.contact import Contact
from beltwise.stream.service.intake.requests import Requests
from beltwise.stream.service.turn import BYTES_A_TURN, MESSAGES_A_TURN, Complaints, oversize
from beltwise.stream.wire.endpoints import IN, NOBLOCK, attach, full_endpoint
from beltwise.stream.wire.joining import Joiner
from beltwise.stream.wire.messages import MALFORMED, Decoder, is_msgpack, widened
from beltwise.stream.wire.sockets import Sockets

_SOCKET_TYPES = {"pull": zmq.PULL, "sub": zmq.SUB, "rep": zmq.ROUTER}
_TOPIC_BYTES, _STREAMS_KEPT = 256, 20_000
_SECONDS_BETWEEN_RECONNECTIONS = 1.0
_GNU_RADIO_HEADER = re.compile(rb"\xf0\x5f\x01.{7}\x00.{3}\x00{5}", re.DOTALL)
"""Its magic number and version, then an offset and a count of tags, whose high bytes are zero."""


class PlainInput:
    def __init__(self, settings: Input, sockets: Sockets, decoder: Decoder, complaints: Complaints) -> None:
        self._settings, self._decoder, self._complaints = settings, decoder, complaints
        self._limit, self._source = sockets.max_message_bytes, settings.source or DEFAULT_SOURCE
        self._joiner, self._is_simplest = Joiner(decoder), (settings.socket, settings.format) == ("pull", "messages")
        self._in_columns: dict[str, bool] = {}
        self._leftovers: dict[tuple[str, int], bytes] = {}
        """Of a stream of raw numbers, by source and connection."""
        self._connection = 0
        self.socket = sockets.create(_SOCKET_TYPES[settings.socket])
        self._receive = self._receive_raw if settings.format in ("float32", "float64") else self.socket.recv
        self._links = sockets.links[self.socket]
        self.requests = Requests(self.socket) if settings.socket == "rep" else None
        self._cut_off = self._heard = False
        self._reconnected = 0.0
        if settings.socket == "sub":
            self.socket.linger = 0  # a subscription that no sensor took must not delay the exit
        for topic in settings.topics if settings.socket == "sub" else ():
            self.socket.subscribe(topic)
        if settings.connect:
            self.endpoint = full_endpoint(settings.connect)
            attach(self.socket, self.endpoint)
        else:
            self.endpoint = sockets.bind(self.socket, settings.bind or "")
        self.contact = Contact(settings, self.endpoint, self._links, complaints)

    def drain(self, entries: list[Entry]) -> dict[str, bool]:
        """Returns whether each source that was heard spoke msgpack, and so is to be answered in columns."""
        receive, take, volume, self._in_columns = self._receive, self._take, 0, {}
        self._heard = True
        for count in range(1 if self.requests else MESSAGES_A_TURN):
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
                if self.requests:
                    self.requests.refuse(refusal.args[1])
        self._joiner.settle()
        return self._in_columns

    def _receive_raw(self, flags: int) -> bytes:
        part = self.socket.recv(flags, copy=False)
        self._connection = part.get(zmq.SRCFD)
        return part.bytes

    def _take(self, body: bytes, entries: list[Entry]) -> int:
        """Returns the bytes of the message's further parts."""
        rest = self.socket.recv_multipart() if not self._is_simplest and self.socket.rcvmore else ()
        if self.requests:
            body, *rest = self.requests.open([body, *rest])
        more = sum(map(len, rest)) if rest else 0
        if len(body) + more > self._limit:
            raise Refused(*oversize(len(body) + more, self._limit))
        if self._is_simplest:
            entry = self._joiner.append(entries, body, self._source)
        else:
            entries.append(entry := self._decode([body, *rest]))
            if self.requests:
                self.requests.take(len(entries) - 1, entry)
        if type(entry) is Block or type(entry) is Readings:
            self._in_columns[entry.source] = self._is_simplest and is_msgpack(body)
        return more

    def tend(self, admitting: bool) -> None:
        """After dropping a peer for an oversize message or a failed handshake, ZeroMQ would never connect again."""
        self._cut_off |= self.contact.tend(self._heard, admitting)
        self._heard = False
        if not self._cut_off or self.socket.poll(0):
            return
        self._leftovers = {each: rest for each, rest in self._leftovers.items() if each[1] in self._links.descriptors}
        if not self._settings.connect or self._links.descriptors:  # to connect anew would harm a peer that is back
            self._cut_off = False
        elif time.monotonic() - self._reconnected > _SECONDS_BETWEEN_RECONNECTIONS:
            self._cut_off, self._reconnected = False, time.monotonic()
            self.socket.disconnect(self.endpoint)
            attach(self.socket, self.endpoint)

    def hang_up(self) -> None:
        """Each sensor gets its last reply with the close, so that its next request waits in its own queue."""
        assert self.requests
        self._links.cork()
        for _ in range(MESSAGES_A_TURN):
            if not self.socket.poll(0):
                break
            with suppress(Refused):
                self.requests.open(self.socket.recv_multipart())
                self.requests.refuse("the service is stopping, and has not stored this request; send it again")
        self.requests.release()
        self.socket.close()

    def _decode(self, parts: Sequence[bytes]) -> Entry:
        form, topic, parts = self._settings.format, b"", list(parts)
        if self._settings.socket == "sub":
            if len(parts) > (2 if form == "numpy" else 1):
                topic = parts.pop(0)
            elif form == "messages" and parts[0][:1] != b"{" and not is_msgpack(parts[0]):
                topic, _, parts[0] = parts[0].partition(b" ")
        source = self._settings.source or topic[:_TOPIC_BYTES].decode(errors="replace") or DEFAULT_SOURCE
        if form == "numpy":
            return self._decoder.array(parts, source, bool(self._settings.source))
        if len(parts) != 1:
            raise Refused(MALFORMED, f"a message has {len(parts)} parts; send one")
        return self._decoder.message(parts[0], source) if form == "messages" else self._samples(parts[0], source)

    def _samples(self, body: bytes, source: str) -> Block:
        """A message need not end on a frame, so what is left over waits for the next."""
        stream = source, self._connection
        if stream not in self._leftovers and len(self._leftovers) >= _STREAMS_KEPT:
            raise Refused("sources_refused", f"raw numbers come in over {_STREAMS_KEPT:,} streams; use more inputs")
        if _GNU_RADIO_HEADER.match(body):
            raise Refused(MALFORMED, "a message begins with GNU Radio's header of tags; set the sink's Pass Tags to No")
        kind, width = np.dtype(self._settings.format), len(self._decoder.sensors.get(source, self._decoder).channels)
        content = self._leftovers.get(stream, b"") + body
        frames = len(content) // (kind.itemsize * width)
        self._leftovers[stream] = content[frames * kind.itemsize * width :]
        return Block(widened(np.frombuffer(content, kind, frames * width)).reshape(frames, width), source)
