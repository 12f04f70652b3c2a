"""The replies of a `rep` input. Its socket is a ROUTER, since a REP could not keep several sensors waiting."""

from collections.abc import Sequence

from beltwise.detectors.join import Join
from beltwise.stream.log import Block, Entry, Readings
from beltwise.stream.outputs import Decisions, Output, Refusal, Refused
from beltwise.stream.wire.columns import encode_json
from beltwise.stream.wire.endpoints import Socket
from beltwise.stream.wire.messages import MALFORMED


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

    def open(self, parts: list[bytes]) -> list[bytes]:
        """The request without its envelope, which ends with an empty part."""
        self._envelope = parts[: parts.index(b"") + 1] if b"" in parts[:-1] else []
        if not self._envelope:
            raise Refused(MALFORMED, "a request has no envelope; send it from a REQ socket")
        return parts[len(self._envelope) :]

    def take(self, index: int, entry: Entry) -> None:
        self._taken = index, entry

    def refuse(self, reason: str) -> None:
        if self._envelope:
            self._reply({"error": reason})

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
        self._reply({"error": errors[0]} if errors else {"decisions": own})

    def release(self) -> None:
        replies, self._replies = self._replies, []
        for reply in replies:
            self._router.send_multipart(reply)

    def _reply(self, content: dict[str, object]) -> None:
        self._replies.append([*self._envelope, encode_json(content)])
        if not self.withholds:
            self.release()
