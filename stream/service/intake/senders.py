"""The service's account of its senders: each post is taken once and in order, and acknowledged once it is stored."""

from collections.abc import Sequence

from beltwise.stream.log import Entry
from beltwise.stream.outputs import Output, Refusal, Refused
from beltwise.stream.service.journalling.marks import Marks
from beltwise.stream.service.journalling.witnesses import Witnesses
from beltwise.stream.service.turn import Complaints, oversize
from beltwise.stream.wire.endpoints import Socket, route
from beltwise.stream.wire.joining import Joiner
from beltwise.stream.wire.messages import Decoder, is_report
from beltwise.stream.wire.protocol import Post, Receipt, encode

_SENDERS_KEPT = 50_000


class Senders:
    def __init__(
        self, marks: Marks, witnesses: Witnesses, decoder: Decoder, complaints: Complaints, max_message_bytes: int
    ) -> None:
        self._witnesses = witnesses
        self._marks, self._complaints, self._limit = marks, complaints, max_message_bytes
        self._joiner = Joiner(decoder)
        self._posted = {bytes.fromhex(peer): count for peer, count in marks.under("sender ").items()}
        self._unheard = set(self._posted)
        """Those of earlier runs."""
        self._receipts: dict[bytes, tuple[Socket, Receipt]] = {}
        self._origins: list[tuple[int, Receipt, int]] = []
        """For each post of this turn: its entry's index, its receipt and its number."""

    def take(self, router: Socket, peer: bytes, post: Post, entries: list[Entry], admitting: bool) -> None:
        if peer not in self._receipts:
            self._receipts[peer] = router, Receipt(self._posted.get(peer, 0), limit=self._limit)
            if peer in self._unheard:
                self._unheard.remove(peer)
                if (missing := post.oldest - self._posted.get(peer, post.oldest)) > 0:
                    entries += self._witnesses.hear(f"it lacks {missing:,} messages that it had acknowledged")
        receipt = self._receipts[peer][1]
        receipt.done = max(receipt.done, post.oldest)
        # Input is held back for a slow actuator, so its reports must not be: it might be waiting to hand them over.
        admitting = admitting or is_report(bytes(post.body))
        if not admitting or post.n != receipt.done or not post.body:
            if admitting and post.n > receipt.done:
                receipt.resend = post.round
            return
        receipt.done += 1
        try:
            if len(post.body) > self._limit:
                raise Refused(*oversize(len(post.body), self._limit))
            self._joiner.append(entries, bytes(post.body))
            self._origins.append((len(entries) - 1, receipt, post.n))
        except Refused as refusal:
            self._complaints.count(*refusal.args)
            receipt.refused.append((post.n, refusal.args[1]))

    def note(self) -> None:
        """Before the entries are read, and so before the commit: a post and the count of it are stored together."""
        if not self._receipts:
            return
        self._joiner.settle()
        for peer, (_, receipt) in self._receipts.items():
            self._posted.pop(peer, None)
            self._posted[peer] = receipt.done
            self._marks.set(f"sender {peer.hex()}", receipt.done)
        while len(self._posted) > _SENDERS_KEPT:
            peer = next(iter(self._posted))
            del self._posted[peer]
            self._marks.set(f"sender {peer.hex()}", None)

    def acknowledge(self, outputs: Sequence[Output]) -> None:
        if not self._receipts:
            return
        refusals = {output.entry: output.message for output in outputs if isinstance(output, Refusal)}
        for entry, receipt, number in self._origins if refusals else ():
            if entry in refusals:
                receipt.refused.append((number, refusals[entry]))
        for peer, (router, receipt) in self._receipts.items():
            route(router, peer, encode(receipt))
        self._receipts, self._origins = {}, []
