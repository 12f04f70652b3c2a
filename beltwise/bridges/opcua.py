"""The link to an OPC UA server. It writes decisions with their handshake, alarms and the heartbeat."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from asyncua import ua
from asyncua.client.client import Client
from asyncua.ua.attribute_ids import AttributeIds

from beltwise.bridges.intake import Intake
from beltwise.bridges.link import SECONDS_TO_ANSWER, Heartbeat, PlantLink
from beltwise.bridges.memory import BridgeMemory
from beltwise.bridges.opcua_input import NodeInput
from beltwise.bridges.opcua_session import SECONDS_BETWEEN_LOOKS, SERVER_STATE, Session, as_connection_error
from beltwise.bridges.outflow import Decision, Outflow
from beltwise.configs.bridge import AlarmNodes, DecisionNodes, OpcUa
from beltwise.plant.health import Status
from beltwise.stream.service.turn import Complaints

_MAY_WRITE = 1 << ua.AccessLevel.CurrentWrite


class OpcUaLink(PlantLink):
    def __init__(
        self, settings: OpcUa, source: str, intake: Intake, memory: BridgeMemory, complaints: Complaints
    ) -> None:
        self._settings, self._intake, self._memory, self._complaints = settings, intake, memory, complaints
        self.url, self.takes_decisions = settings.url, bool(settings.decisions)
        self.is_encrypted = settings.security != "none"
        self._session = Session(settings, complaints)
        self._input = NodeInput(settings, source, self._session, intake, complaints)
        self._free_at: dict[int, float] = {}

    def stop_input(self) -> None:
        self.takes_input = self._input.is_open = False

    async def serve(self, on_ready: Callable[[], None]) -> None:
        client = Client(self.url, SECONDS_TO_ANSWER, SECONDS_TO_ANSWER)
        away_since = self._memory.state.heard
        try:
            with as_connection_error():
                await self._session.connect(client)
                async with asyncio.TaskGroup() as tasks:
                    await self._input.start(tasks, away_since)
                    on_ready()
                    while True:
                        asked = time.time()
                        await self._session.read([SERVER_STATE])
                        await asyncio.sleep(1)  # by when any item of that time has been read
                        if self.takes_input:
                            self._intake.submit(partial(self._memory.note_heard, asked))
        finally:
            self._input.note_lost()
            self._session.client = None
            with suppress(Exception):
                await asyncio.wait_for(client.disconnect(), 1)
            client.disconnect_socket()

    async def write(self, decisions: list[Decision], outflow: Outflow) -> None:
        while decisions:
            for number, table in enumerate(self._settings.decisions):
                is_settled = self._memory.state.sequences.get(number, 0) is None
                if table.source in (None, decisions[0]["source"]) and not is_settled:
                    with as_connection_error():
                        outcome = await self._write_decision(number, decisions[0], outflow)
                    self._note_sequence(number, None)
                    outflow.settle(decisions[0], outcome)
            del decisions[0]

    async def fault(self, status: Status) -> str | None:
        """A controller must not rely on a line whose decisions or alarms cannot reach it."""
        contexts = status["contexts"].values()
        actions = [action for context in contexts for action in context["possible_actions"]]
        outputs: list[DecisionNodes | AlarmNodes] = [*self._settings.decisions, *self._settings.alarms]
        nodes = [node for table in outputs for node in table.nodes.values()]
        with as_connection_error():
            targets = {node: target for node in nodes if (target := await self._session.target(node))}
            ids = [self._session.ids[node] for node in nodes]
            levels = (
                await self._session.connected().uaclient.read_attributes(ids, AttributeIds.UserAccessLevel)
                if ids
                else []
            )
        for node, level in zip(nodes, levels, strict=True):
            rights = level.Value.Value if level.Value else None
            if node not in targets or (rights is not None and not rights & _MAY_WRITE):
                return f"its output cannot be written to {node}; check that node, and the login's rights"
        try:
            for table in self._settings.decisions:
                for action in actions if "action" in table.nodes else ():
                    targets[table.nodes["action"]].holding(action, table.codes)
        except ValueError as error:
            return f"its decisions cannot be written: {error}"
        return None

    def _note_sequence(self, table: int, sequence: int | None) -> None:
        self._memory.state.sequences[table] = sequence
        self._memory.save()

    async def beat(self, heartbeat: Heartbeat) -> None:
        settings, values = self._settings, dict[str, Any]()
        with as_connection_error():
            if settings.alive:
                values[settings.alive] = int(heartbeat.alive)
            if heartbeat.alive and settings.heartbeat and (target := await self._session.target(settings.heartbeat)):
                values[settings.heartbeat] = target.after((await self._session.read([settings.heartbeat]))[0])
            for table in settings.alarms if heartbeat.alarms is not None else ():
                alarms = [alarm for alarm in heartbeat.alarms or () if table.source in (None, alarm["source"])]
                active = [alarm for alarm in alarms if alarm["active"] and alarm["state"] != "shelved"]
                newest = active[-1] if active else {}
                fields = {
                    "active": len(active),
                    "unacknowledged": sum(alarm["state"] in ("unacknowledged", "cleared") for alarm in alarms),
                    "id": newest.get("id"),
                    "channel": next(iter(newest.get("channels", ())), None),
                    "name": newest.get("name"),
                }
                values |= {node: fields[field] for field, node in table.nodes.items()}
            for node, value in values.items():
                await self._session.write({node: value})

    async def _write_decision(self, number: int, decision: Decision, outflow: Outflow) -> str | None:
        """To the table of that number. Returns why it was not written, if it was not."""
        table = self._settings.decisions[number]
        fields = decision | {
            "flagged": int(bool(decision["flags"])),
            "posterior": decision["posterior"].get(decision["class"]),
        }
        values: dict[str, Any] = {}
        for field, node in table.nodes.items():
            if (target := await self._session.target(node)) is None:
                return "failed"
            value = target.wrapped(fields[field]) if field == "item" else fields.get(field)
            try:
                if field != "sequence":
                    values[node] = target.holding(
                        value, table.codes if field in ("action", "class", "source") else None
                    )
            except ValueError as error:
                self._session.complain("writes_refused", node, f"A decision is not written: {error}.")
                return "failed"
        sequence = table.nodes.get("sequence")
        if sequence and (in_doubt := self._memory.state.sequences.get(number)) is not None:
            (shown,) = await self._session.read([sequence])
            if self._session.targets[sequence].after(shown) == self._session.targets[sequence].after(
                in_doubt
            ):  # in any type
                return None
        count = await self._turn(table, decision, outflow)
        if outflow.seconds_left(decision) <= 0:
            return "expired"
        if not await self._session.write(values):
            return "failed"
        if sequence:
            if outflow.seconds_left(decision) <= 0:
                return "expired"
            self._note_sequence(number, following := self._session.targets[sequence].after(count))
            if not await self._session.write({sequence: following}):
                return "failed"
        self._free_at[id(table)] = time.monotonic() + (0 if table.taken else table.hold)
        return None

    async def _turn(self, table: DecisionNodes, decision: Decision, outflow: Outflow) -> Any:
        """Wait until the nodes may be written, or the decision has expired. Returns the last `sequence`.

        It always ends with a read, since a server that hangs would carry out a write whenever it wakes.
        """
        sequence, began = table.nodes.get("sequence", SERVER_STATE), time.monotonic()
        await asyncio.sleep(min(self._free_at.get(id(table), 0) - began, outflow.seconds_left(decision)))
        while outflow.seconds_left(decision) > 0:
            count, taken = await self._session.read([sequence, table.taken or sequence])
            await outflow.look_at_belts()
            if count == taken:
                return count
            if time.monotonic() - began > SECONDS_TO_ANSWER:
                self._complaints.log(
                    "not_taken", f"Decisions wait until {table.taken} shows {count}, as `sequence` does."
                )
            await asyncio.sleep(SECONDS_BETWEEN_LOOKS)
        return None
