"""The replies of a `rep` input. Its socket is a ROUTER, since a REP could not keep several sensors waiting."""

from collections import OrderedDict
from collections.abc import Sequence

from beltwise.detectors.join import Join
from beltwise.stream.log import Block, Entry, Readings
from beltwise.stream.outputs import Decisions, Output, Refusal, Refused
from beltwise.stream.wire.columns import encode_json
from beltwise.stream.wire.endpoints import Socket
from beltwise.stream.wire.messages import MALFORMED

_BYTES_KEPT = 16 << 20
"""Of replies that may be asked for again: enough for a few decisions each of thousands of sources."""


class Requests:
    """
    Attributes:
        withholds: Replies wait for `release`. A sensor cannot ask again meanwhile, so none is left unanswered.
    """

    def __init__(self, router: Socket) -> None:
        self._router = router
        self.withholds = False
        self._envelope: list[bytes] = []
        self._taken: tuple[int, Entry] | None = None
        self._replies: list[list[bytes]] = []
        self._request: tuple[bytes, ...] = ()
        self._kept: OrderedDict[str, tuple[int, bytes]] = OrderedDict()
        """By source: the hash of its latest request and the reply, if that had decisions."""
        self._kept_bytes = 0

    def open(self, parts: list[bytes]) -> list[bytes]:
        """The request without its envelope, which ends with an empty part."""
        self._envelope = parts[: parts.index(b"") + 1] if b"" in parts[:-1] else []
        if not self._envelope:
            raise Refused(MALFORMED, "a request has no envelope; send it from a REQ socket")
        self._request = tuple(parts[len(self._envelope) :])
        return list(self._request)

    def take(self, index: int, entry: Entry) -> None:
        self._taken = index, entry

    def refuse(self, reason: str) -> None:
        if self._envelope:
            self._reply(encode_json({"error": reason}))

    def answer(self, outputs: Sequence[Output], join: Join | None) -> None:
        """Reply to the request of this turn, once it is stored."""
        if self._taken is None:
            return
        (index, entry), self._taken = self._taken, None
        errors = [output.message for output in outputs if isinstance(output, Refusal) and output.entry == index]
        batches = [
            output for output in outputs if isinstance(output, Decisions) and isinstance(entry, Block | Readings)
        ]
        source = getattr(entry, "source", "")
        source = join.source if join and source in join.sensors else source
        own = [decision for batch in batches for decision in batch if decision["source"] == source]
        reply = encode_json({"error": errors[0]} if errors else {"decisions": own})
        if not errors and isinstance(entry, Block) and entry.epoch is not None and entry.seq is not None:
            reply = self._first_reply(entry.source, reply, bool(own))
        self._reply(reply)

    def release(self) -> None:
        replies, self._replies = self._replies, []
        for reply in replies:
            self._router.send_multipart(reply)

    def _first_reply(self, source: str, reply: bytes, has_decisions: bool) -> bytes:
        """A sensor that asks again has missed the reply. Its frames are repeats, which cause no decisions."""
        request = hash(self._request)
        earlier_request, earlier_reply = self._kept.pop(source, (None, b""))
        self._kept_bytes -= len(earlier_reply)
        if not has_decisions:
            if request != earlier_request:
                return reply
            reply = earlier_reply
        self._kept[source] = request, reply
        self._kept_bytes += len(reply)
        while self._kept_bytes > _BYTES_KEPT and len(self._kept) > 1:
            _, (_, oldest) = self._kept.popitem(last=False)
            self._kept_bytes -= len(oldest)
        return reply

    def _reply(self, content: bytes) -> None:
        self._replies.append([*self._envelope, content])
        if not self.withholds:
            self.release()
