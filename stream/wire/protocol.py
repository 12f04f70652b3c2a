"""The acknowledged protocol between the service's ROUTER socket and its clients' DEALER sockets."""

from typing import Any, TypeAlias

import msgspec
from msgspec import Raw, Struct

from beltwise.configs.service import DEFAULT_MESSAGE_BYTES
from beltwise.stream.log import Handling
from beltwise.stream.wire.messages import Count, Text


class _Envelope(Struct, tag=str.lower, omit_defaults=True, gc=False):
    pass


class Post(_Envelope):
    """A sender's message number `n`. Without a body it only asks whether all before `n` have arrived."""

    n: Count
    oldest: Count = 0
    """The first that the sender still holds."""
    round: Count = 0
    """How often it has gone back to resend."""
    body: Raw = Raw()


class Receipt(_Envelope):
    done: int
    """Every post before this one is decided and stored."""
    resend: int | None = None
    """A post of this round came too early: go back to `done`."""
    refused: list[tuple[int, str]] = []
    limit: int = DEFAULT_MESSAGE_BYTES
    """The most bytes that a body may have."""


class Subscribe(_Envelope):
    """Send outputs from `next` on. Without it, or for another stream, the service says where to start."""

    name: Text | None = None
    stream: Count | None = None
    next: Count | None = None
    acked: Count = 0
    watching: bool = False
    """It only looks: what it acknowledges is still kept for the others."""
    program: Text | None = None
    """The same in each run of one program. It tells apart the receivers without a name."""


class Subscribed(_Envelope):
    stream: int
    next: int
    lost: int = 0
    """How many outputs had been dropped between where it should have started and where it did."""


class Delivery(_Envelope):
    stream: int
    number: int
    """Of its first decision, or of its event."""
    body: Raw
    travel: dict[str, float] = {}
    """With a deadline that is a distance: how far each source's belt had run when this was sent."""


class Ack(_Envelope):
    """Every output before `acked` has been dealt with. With `leave`, the service stores that and answers."""

    stream: Count
    acked: Count
    leave: bool = False
    name: Text | None = None
    watching: bool = False
    program: Text | None = None


class Ask(_Envelope):
    """A request for the line's status."""


class Fetch(_Envelope):
    """A peer's request for what the line has learnt, unless that is still as it was at this place."""

    run: Count = 0
    position: Count = 0


class StatisticsReply(_Envelope, tag="shares"):
    stream: int
    run: int
    """Drawn anew at each start of the service."""
    position: int
    """Of the commit that `body` reflects."""
    body: bytes | None = None
    """Packed shares by context, if the peer lacks them."""


OUTDATED = "the line was changed from elsewhere, so nothing was done; look at what is in force now"


class Control(_Envelope):
    """For the control socket only."""

    configure: bytes | None = None
    """A packed `Configure` entry."""
    forget: str | None = None
    """The name of a receiver that will not return."""
    handling: Handling | None = None
    revision: str | None = None
    """Of the status that this was made from. It is refused if another control has come since."""


class StatusReply(_Envelope, tag="answer"):
    status: dict[str, Any] = {}
    error: str | None = None


Request: TypeAlias = Post | Subscribe | Ack | Ask | Fetch | Control
Reply: TypeAlias = Receipt | Subscribed | Delivery | StatisticsReply | StatusReply

encode = msgspec.msgpack.Encoder().encode
_REQUESTS: msgspec.msgpack.Decoder[Request] = msgspec.msgpack.Decoder(Request)
_REPLIES: msgspec.msgpack.Decoder[Reply] = msgspec.msgpack.Decoder(Reply)
decode_request, decode_reply = _REQUESTS.decode, _REPLIES.decode
