"""From an OPC UA server's nodes to the line: readings at a steady rate, and frames and labels at a trigger."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from asyncua import ua
from asyncua.client.client import Client
from asyncua.ua.uaerrors import UaStatusCodeError

from beltwise.bridges.intake import STAMPS, Intake, Value
from beltwise.bridges.opcua_session import SECONDS_BETWEEN_LOOKS, Session
from beltwise.bridges.payloads import value_of
from beltwise.configs.bridge import OpcUa, ReadingNodes, TriggeredNodes
from beltwise.stream.service.turn import Complaints

_SECONDS_TO_GATHER = 0.001
_TRIGGERS_QUEUED = 1000


@dataclass
class _Trigger:
    """What is known of one outlives a session."""

    last: Any = None
    is_counter: bool = False

    def items_between(self, old: Any, new: Any) -> int:
        """A server may not report every step of a counter."""
        step = new - old if type(old) is type(new) is int else 0
        items = step if self.is_counter and step > 1 else 1
        self.is_counter = step == 1
        return items


class NodeInput:
    def __init__(self, settings: OpcUa, source: str, session: Session, intake: Intake, complaints: Complaints) -> None:
        self._settings, self._source, self._session = settings, source, session
        self._intake, self._complaints = intake, complaints
        self._triggers: dict[int, _Trigger] = {}
        self._tags: dict[int, list[str]] = {}
        self.is_open = True
        """Cleared as the bridge stops."""

    async def start(self, tasks: asyncio.TaskGroup, away_since: float | None) -> None:
        for readings in self._settings.readings:
            tasks.create_task(self._poll(readings))
        for table in (*self._settings.frames, *self._settings.labels):
            subscription = await self._subscribe(self._session.connected(), table)
            tasks.create_task(self._follow(table, subscription, away_since))

    def note_lost(self) -> None:
        """Or the line would hold a tag that never goes stale, such as a setpoint."""
        for readings in self._settings.readings:
            self._pass_on(readings, dict.fromkeys(self._tags.pop(id(readings), ())))

    def _channels(self, values: Mapping[str, Any]) -> dict[str, Value]:
        """An array gives a channel for each of its elements."""
        channels: dict[str, Value] = {}
        for name, value in values.items():
            if isinstance(value, list):
                channels |= self._channels({f"{name}[{at}]": each for at, each in enumerate(value)})
                continue
            try:
                channels[name] = value_of(value)
            except ValueError as error:
                self._session.complain("qualities_bad", name, f"{name} counts as missing, since {error}.")
                channels[name] = None
        return channels

    def _pass_on(self, table: ReadingNodes, channels: Mapping[str, Value]) -> None:
        if self.is_open and self._intake.has_room():
            now = time.time()
            for tag, value in channels.items():
                self._intake.reading(table.source or self._source, tag, value, now)
            self._intake.submit()

    async def _poll(self, table: ReadingNodes) -> None:
        """A subscription is silent about a steady value, which the line would then take for stale."""
        while True:
            channels = self._channels(
                dict(zip(table.nodes, await self._session.read(list(table.nodes.values())), strict=True))
            )
            known = self._tags.setdefault(id(table), [])
            known += channels.keys() - known
            self._pass_on(table, dict.fromkeys(known) | channels)  # an array that is bad has no elements
            await asyncio.sleep(table.seconds - time.time() % table.seconds)

    async def _subscribe(self, client: Client, table: TriggeredNodes) -> Any:
        subscription = await client.create_subscription(1000 * SECONDS_BETWEEN_LOOKS)
        trigger = client.get_node(self._session.ids[table.trigger])
        try:
            await subscription.subscribe_data_change(
                trigger, queuesize=_TRIGGERS_QUEUED, sampling_interval=ua.Double(0)
            )
        except UaStatusCodeError as error:
            raise ConnectionError(f"the trigger {table.trigger} cannot be watched: {error}") from None
        return subscription

    async def _changes(self, table: TriggeredNodes, subscription: Any) -> list[Any]:
        """The trigger's next values: all that have come by now."""
        values, seconds = [], None
        with suppress(StopAsyncIteration):
            while hasattr(event := await subscription.next_event(seconds), "node"):
                if (value := self._session.plain(table.trigger, event.data.monitored_item.Value)) is not None:
                    values.append(value)
                    seconds = _SECONDS_TO_GATHER
            if event is None:
                return values
        raise ConnectionError("the server ended a subscription")

    async def _follow(self, table: TriggeredNodes, subscription: Any, away_since: float | None) -> None:
        """An item that was waiting gets the earliest time that it can have, so that it misses its deadline."""
        trigger = self._triggers.setdefault(id(table), _Trigger())
        first, *changes = await self._changes(table, subscription)
        is_new = trigger.last is not None and bool(first)  # a controller that has restarted shows 0
        if table.taken:
            is_new = await self._session.read([table.taken]) != [first]
        if is_new:
            changes.insert(0, first)
        else:
            trigger.last = first
        came = away_since if changes == [first] else None
        while True:
            if changes and self.is_open:
                await self._react(table, trigger, changes, came or time.time())
            changes, came = await self._changes(table, subscription), None

    async def _react(self, table: TriggeredNodes, trigger: _Trigger, changes: list[Any], came: float) -> None:
        """The nodes hold only the latest item."""
        steps = [(old, new) for old, new in pairwise([trigger.last, *changes]) if new != old and new is not False]
        is_read = bool(steps) and await self._take_item(table, steps[-1][1], came)
        trigger.last = changes[-1]
        if missed := sum(trigger.items_between(*step) for step in steps) - is_read:
            said = f"{table.trigger} went on before {missed:,} of its items could be read"
            self._complaints.count("items_missed", f"{said}; have the controller wait for `taken`.", missed)
        self._intake.submit()
        if table.taken:
            await self._intake.stored()
            await self._session.write({table.taken: trigger.last})
            self._intake.forget(self._number_of(table))

    def _number_of(self, table: TriggeredNodes) -> int:
        return next(at for at, each in enumerate((*self._settings.frames, *self._settings.labels)) if each is table)

    async def _take_item(self, table: TriggeredNodes, trigger: Any, came: float) -> bool:
        """Returns whether the nodes still held it."""
        *values, trigger_now = await self._session.read([*table.nodes.values(), table.trigger])
        if trigger_now != trigger and trigger is not True:
            return False
        if not table.taken and not self._intake.has_room():
            return True
        given, source = dict(zip(table.nodes, values, strict=True)), table.source or self._source
        try:
            if any(table is each for each in self._settings.labels):
                self._intake.label(source, given)
            else:
                stamps = {name: given.pop(name) for name in STAMPS if name in given}
                content = repr((trigger, values)).encode()
                self._intake.delivery = (
                    (self._number_of(table), table.trigger.encode(), content, True) if table.taken else None
                )
                self._intake.note_waiting_since(came)
                self._intake.frame(source, self._channels(given), came, stamps)
        except ValueError as error:
            self._session.complain(
                "messages_malformed", table.trigger, f"{table.trigger}: an item is left out, since {error}."
            )
        return True
