"""What a protocol must offer to be bridged."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from beltwise.bridges.outflow import Decision, Outflow
from beltwise.plant.health import Status
from beltwise.stream.outputs import Event

SECONDS_TO_ANSWER = 5.0


class Heartbeat(NamedTuple):
    alive: bool
    """The line answers and takes input, and the link has no fault."""
    state: str
    health: str = "down"
    alarms: list[dict[str, Any]] | None = None
    """None while the line does not answer."""


class PlantLink(ABC):
    """One bridge's connection to the plant. Each method raises `OSError` when that is lost."""

    url: str
    is_encrypted: bool
    takes_decisions: bool
    takes_events = False
    decisions_at_once = 1
    takes_input = True
    """Cleared as the bridge stops."""

    def stop_input(self) -> None:
        self.takes_input = False

    @abstractmethod
    async def serve(self, on_ready: Callable[[], None]) -> None:
        """Connect, and pass input on until the connection is lost or the call is cancelled."""

    @abstractmethod
    async def write(self, decisions: list[Decision], outflow: Outflow) -> None:
        """Each is removed from the list once it is settled."""

    async def announce(self, event: Event) -> None:
        raise NotImplementedError

    @abstractmethod
    async def fault(self, status: Status) -> str | None:
        """What keeps the bridge from doing its job for this line, until somebody mends it."""

    @abstractmethod
    async def beat(self, heartbeat: Heartbeat) -> None: ...
