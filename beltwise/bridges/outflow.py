"""From the line to the plant: decisions and events, and whether each may still be written."""

import asyncio
import math
import time
from typing import Any, TypeAlias

from beltwise.bridges.delays import Delays
from beltwise.bridges.memory import BridgeMemory, OutputPlace
from beltwise.configs.bridge import BridgedLine
from beltwise.stream.clients.connection import PATIENCE, Connection
from beltwise.stream.clients.receiver import Receiver
from beltwise.stream.service.turn import Complaints
from beltwise.stream.stamps import seconds_of
from beltwise.stream.wire.protocol import Ack, Ask

Decision: TypeAlias = dict[str, Any]
_SECONDS_FOR_THE_LINE = 2.0
"""A line that is busy with a snapshot is not dead."""
_WITHHELD = "A decision had expired before it could be written, and is withheld."


async def status_of(line: BridgedLine) -> dict[str, Any] | None:
    """On a new connection, so that no late answer to an earlier question passes for this one's."""

    def ask() -> dict[str, Any] | None:
        with Connection(line.endpoint, line.key, line.server_key) as connection:
            try:
                return connection.ask(Ask(), _SECONDS_FOR_THE_LINE)
            except TimeoutError:
                return None

    return await asyncio.to_thread(ask)


class Outflow(Receiver):
    """It acknowledges an event, like a decision, only once that has been dealt with."""

    def __init__(
        self, line: BridgedLine, name: str, takes_decisions: bool, memory: BridgeMemory, complaints: Complaints
    ) -> None:
        super().__init__(
            line.endpoint,
            name=name,
            watching=line.watching or not takes_decisions,
            skip_expired=takes_decisions,
            actuator=takes_decisions,
            key=line.key,
            server_key=line.server_key,
        )
        self._line, self._takes_decisions, self._complaints = line, takes_decisions, complaints
        self._memory, self._resumed = memory, memory.state.place
        self.delays: Delays | None = None
        """Of this bridge's input, unless the line's deadline covers them."""
        self._end_of_batch: OutputPlace | None = None
        self._travel_allowed: dict[tuple[str, int], float] = {}
        self._belts: dict[str, float] | None = {}
        """How far each has run, if the line answers."""

    async def next(self, limit: int) -> list[Decision]:
        """The list is empty if an event or a moment's quiet comes first."""
        expired = self.expired
        self._connection.heard = time.monotonic()  # the heartbeat reports silence; here it may be our own pause
        batch = await asyncio.to_thread(self.receive, PATIENCE, limit if self._takes_decisions else None)
        if self.expired > expired:
            self._complaints.count("decisions_expired", _WITHHELD, self.expired - expired)
        self._complaints.counts["outputs_lost"] = self.lost
        if batch is None or not self._takes_decisions:
            return []
        stream, resumed = self._stream or 0, self._resumed
        if stream == resumed.stream and batch.clock <= resumed.clock:  # the line may have missed acknowledgements
            batch = batch[max(resumed.number - (self._taken - len(batch)), 0) :]
        if not len(batch):
            return []
        self._move_to(OutputPlace(stream, self._taken - len(batch), batch.clock))
        self._end_of_batch = OutputPlace(stream, self._taken, batch.clock)
        decisions, self._travel_allowed = list(batch), {}
        if self.delays and batch.expires is not None:
            for decision in decisions:
                decision["expires"] -= self.delays.before(batch.clock, seconds_of(decision.get("time")))
        if batch.expires_travel is not None:
            items = [(each["source"], each["item"]) for each in decisions]
            self._travel_allowed = dict(zip(items, batch.expires_travel.tolist(), strict=True))
        return decisions

    def acknowledge(self) -> None:
        """Now, and not only at the end of a delivery, so that a bridge that is killed repeats little."""
        if self._end_of_batch:
            self._move_to(self._end_of_batch)
            self._memory.save()
        if self._stream is not None and self._taken > self._acked:
            self._acked = self._taken
            self._connection.send(Ack(self._stream, self._acked, name=self.name, watching=self._watching))

    async def look_at_belts(self) -> None:
        """For a deadline that is a distance, since the belt runs on while a decision waits here."""
        if self._travel_allowed:
            status = await status_of(self._line)
            self._belts = status and status["travel"]

    def seconds_left(self, decision: Decision) -> float:
        allowed = self._travel_allowed.get((decision["source"], decision["item"]))
        if allowed is not None and (self._belts is None or self._belts.get(decision["source"], math.nan) > allowed):
            return 0
        return float(decision.get("expires", math.inf)) - time.time()

    def settle(self, decision: Decision, outcome: str | None) -> None:
        """Without an outcome it was written. Otherwise the line is told that it has `expired` or `failed`."""
        if outcome == "expired":
            self._complaints.log("decisions_expired", _WITHHELD)
        self._complaints.counts[f"decisions_{outcome}" if outcome else "decisions"] += 1
        if outcome and not self._watching:
            self.report(decision, outcome)

    def _move_to(self, place: OutputPlace) -> None:
        state = self._memory.state
        if (place.stream, place.number) != (state.place.stream, state.place.number):
            state.sequences = {}
        state.place = place

    def _fetch(self, deadline: float) -> bool:
        return not self.events and super()._fetch(deadline)
