"""What the service gathers in one pass over its sockets, and how it reports what it refuses."""

import logging
import time
from collections import Counter

MESSAGES_A_TURN, BYTES_A_TURN = 2048, 1 << 20
"""Taken from each socket, so that none can starve the others."""
_SECONDS_BETWEEN_COMPLAINTS = 5.0


class Complaints:
    """Counts everything, and logs each kind of trouble at a bounded rate."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._quiet_until: dict[object, float] = {}
        self._unsaid: Counter[object] = Counter()

    def count(self, reason: str, message: str, times: int = 1) -> None:
        self.counts[reason] += times
        self.log(reason, message)

    def log(self, reason: str, message: str, level: int = logging.WARNING, about: str | None = None) -> None:
        kind = reason, about
        if (now := time.monotonic()) < self._quiet_until.get(kind, 0):
            self._unsaid[kind] += 1
            return
        self._quiet_until[kind] = now + _SECONDS_BETWEEN_COMPLAINTS
        more = f" (and {unsaid} more like it)" if (unsaid := self._unsaid.pop(kind, 0)) else ""
        # A sender's text must not forge a line of the log.
        printable = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in message)
        logging.getLogger("beltwise").log(level, "%s%s", printable, more, extra={"reason": reason})


def oversize(body: int, limit: int) -> tuple[str, str]:
    return (
        "messages_too_large",
        f"a message has {body:,} bytes; split it, or raise service.max_message_bytes ({limit:,})",
    )
