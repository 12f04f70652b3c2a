"""All the ways out together, and which outputs they are still owed."""

from beltwise.configs.service import Serving
from beltwise.stream.log import Actuation
from beltwise.stream.service.delivery.outbox import Outbox
from beltwise.stream.service.delivery.publishers import Push, Tap
from beltwise.stream.service.delivery.receivers import Receivers
from beltwise.stream.service.journalling.journal import Record
from beltwise.stream.service.turn import Complaints
from beltwise.stream.wire.sockets import Sockets


class Dispatch:
    def __init__(
        self, settings: Serving, outbox: Outbox, receivers: Receivers, sockets: Sockets, complaints: Complaints
    ) -> None:
        self._outbox, self._receivers = outbox, receivers
        self.push = Push(settings.push, settings, sockets, outbox, complaints, receivers) if settings.push else None
        self._tap = Tap(settings.tap, sockets) if settings.tap else None
        self.endpoints = {role: out.endpoint for role, out in (("push", self.push), ("tap", self._tap)) if out}
        self._is_journalled, self._listens = settings.journal, bool(settings.listen_endpoint)
        self._has_plain_output = settings.has_plain_output

    @property
    def awaited(self) -> int:
        """The first output that a reader who is present has yet to take."""
        return self._receivers.slowest(self._pushed, watchers=True)

    @property
    def needed(self) -> int:
        """The first output that must not be dropped."""
        receivers = self._receivers
        # A watcher holds the line back only while there has never been another reader.
        is_unclaimed = self._is_unclaimed
        needed = receivers.slowest(self._pushed, watchers=is_unclaimed)
        for acked in receivers.named.values():
            needed = min(needed, acked)
        if is_unclaimed:
            return needed if self._is_journalled else min(needed, receivers.watched)
        if self._has_plain_output:
            return needed
        return min(needed, receivers.claimed or 0)  # receivers are the only way out, so the next one is waited for

    @property
    def unread(self) -> int:
        """The first output of the backlog. A journal need not keep what no receiver has come for, but it does wait."""
        return min(self.needed, self._receivers.watched) if self._is_unclaimed else self.needed

    @property
    def _is_unclaimed(self) -> bool:
        return not self._has_plain_output and self._receivers.claimed is None

    @property
    def _pushed(self) -> int:
        return self.push.sent if self.push else self._outbox.end

    def deliver(self, records: list[Record]) -> None:
        """These, once they are stored, and whatever still waits."""
        self._outbox.add(records)
        if self.push:
            self.push.deliver()
        self._receivers.deliver()
        if self._tap and records:
            self._tap.publish(records)

    def take_expired(self) -> list[Actuation]:
        return self.push.take_expired() if self.push else []

    def release(self) -> int:
        """Free the memory of what has been taken. Returns the first output that is still needed."""
        wanted = needed = self.needed
        if self._is_journalled:
            wanted = self.awaited
        elif self._listens:  # while there is room, a receiver that comes late misses nothing
            wanted = min(needed, self.awaited, self._receivers.unnamed)
        self._outbox.release(wanted, needed)
        return needed
