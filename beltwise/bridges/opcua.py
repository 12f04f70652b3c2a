"""A session with an OPC UA server. Node ids come from the config alone, and no text of the line's is put into one."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from asyncua import ua
from asyncua.client.client import Client
from asyncua.common.ua_utils import data_type_to_variant_type
from asyncua.crypto import security_policies
from asyncua.crypto.uacrypto import CertProperties
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.uaerrors import UaError, UaStatusCodeError
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from beltwise.bridges.intake import STAMPS, Intake, Value
from beltwise.bridges.link import SECONDS_TO_ANSWER, Heartbeat, PlantLink
from beltwise.bridges.memory import BridgeMemory
from beltwise.bridges.nodes import Target, node_id, plain
from beltwise.bridges.outflow import Decision, Outflow
from beltwise.bridges.payloads import value_of
from beltwise.configs.bridge import AlarmNodes, DecisionNodes, OpcUa, ReadingNodes, TriggeredNodes
from beltwise.detectors.errors import InputError
from beltwise.plant.health import Status
from beltwise.stream.service.turn import Complaints

_READ_AT_ONCE = 250
"""Small controllers refuse more."""
_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_GATHER = 0.01, 0.001
_TRIGGERS_QUEUED = 1000
_SESSION_MS = 30_000
"""A controller has room for few sessions, so a killed bridge's must soon end."""
_SERVER_STATE = "i=2259"
_MAY_WRITE = 1 << ua.AccessLevel.CurrentWrite


@contextmanager
def _as_connection_error() -> Iterator[None]:
    try:
        yield
    except* (UaError, OSError) as errors:
        error = errors.exceptions[0]
        raise ConnectionError(str(error) or "the server does not answer") from None


def _der(path: Path, setting: str) -> bytes:
    """From PEM or DER, whatever the file is called. No message has the path, which may be the key itself by mistake."""
    is_key = setting == "private_key"
    try:
        is_pem = b"-----BEGIN" in (content := path.read_bytes())
        if not is_key:
            load = x509.load_pem_x509_certificate if is_pem else x509.load_der_x509_certificate
            return load(content).public_bytes(serialization.Encoding.DER)
        key = (serialization.load_pem_private_key if is_pem else serialization.load_der_private_key)(content, None)
    except (OSError, ValueError, TypeError):
        what = "private key without a passphrase" if is_key else "certificate"
        raise InputError(f"{setting}: no {what} can be read from it; name a PEM or DER file") from None
    formats = serialization.Encoding.DER, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*formats, serialization.NoEncryption())


def _application_uri(certificate: bytes) -> str:
    """A server refuses a client that calls itself otherwise than its certificate does."""
    with suppress(x509.ExtensionNotFound, IndexError):
        names = x509.load_der_x509_certificate(certificate).extensions
        alternatives = names.get_extension_for_class(x509.SubjectAlternativeName).value
        return alternatives.get_values_for_type(x509.UniformResourceIdentifier)[0]
    raise InputError("the certificate names no application; give it a subjectAltName such as URI:urn:beltwise")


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


class OpcUaLink(PlantLink):
    def __init__(
        self, settings: OpcUa, source: str, intake: Intake, memory: BridgeMemory, complaints: Complaints
    ) -> None:
        self._memory = memory
        self._settings, self._source, self._intake, self._complaints = settings, source, intake, complaints
        self.url, self.takes_decisions = settings.url, bool(settings.decisions)
        self.is_encrypted = settings.security != "none"
        self._password = settings.read_password()
        self._keys: dict[str, Any] = {}
        if settings.certificate and settings.private_key:
            self._uri = _application_uri(own := _der(settings.certificate, "certificate"))
            self._keys = {"certificate": own, "private_key": _der(settings.private_key, "private_key")}
        if settings.server_certificate:
            self._keys["server_certificate"] = _der(settings.server_certificate, "server_certificate")
        tables: list[Any] = [
            *settings.readings,
            *settings.frames,
            *settings.labels,
            *settings.decisions,
            *settings.alarms,
        ]
        names = [_SERVER_STATE, settings.heartbeat, settings.alive]
        for table in tables:
            names += [*table.nodes.values(), getattr(table, "trigger", None), getattr(table, "taken", None)]
        self._stated = {name: node_id(name) for name in names if name is not None}
        self._ids: dict[str, ua.NodeId] = {}
        self._targets: dict[str, Target] = {}
        self._triggers: dict[int, _Trigger] = {}
        self._free_at: dict[int, float] = {}
        self._client: Client | None = None
        logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)  # it logs a traceback for each lost connection

    async def serve(self, on_ready: Callable[[], None]) -> None:
        settings, client = self._settings, Client(self.url, SECONDS_TO_ANSWER, SECONDS_TO_ANSWER)
        away_since = self._memory.state.heard
        try:
            with _as_connection_error():
                await self._connect(client)
                async with asyncio.TaskGroup() as tasks:
                    for readings in settings.readings:
                        tasks.create_task(self._poll(readings))
                    for table in (*settings.frames, *settings.labels):
                        subscription = await self._subscribe(client, table)
                        tasks.create_task(self._follow(table, subscription, away_since))
                    on_ready()
                    while True:
                        asked = time.time()
                        await self._read([_SERVER_STATE])
                        await asyncio.sleep(1)  # by when any item of that time has been read
                        if self.takes_input:
                            self._intake.submit(partial(self._memory.note_heard, asked))
        finally:
            if self._client:  # or the line would hold a tag that never goes stale, such as a setpoint
                for readings in settings.readings:
                    self._pass_on(readings, dict.fromkeys(self._tags.get(id(readings), ())))
            self._client = None
            with suppress(Exception):
                await asyncio.wait_for(client.disconnect(), 1)
            client.disconnect_socket()

    async def write(self, decisions: list[Decision], outflow: Outflow) -> None:
        while decisions:
            for number, table in enumerate(self._settings.decisions):
                is_settled = self._memory.state.sequences.get(number, 0) is None
                if table.source in (None, decisions[0]["source"]) and not is_settled:
                    with _as_connection_error():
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
        with _as_connection_error():
            targets = {node: target for node in nodes if (target := await self._target(node))}
            ids = [self._ids[node] for node in nodes]
            levels = await self._connected().uaclient.read_attributes(ids, AttributeIds.UserAccessLevel) if ids else []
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
        with _as_connection_error():
            if settings.alive:
                values[settings.alive] = int(heartbeat.alive)
            if heartbeat.alive and settings.heartbeat and (target := await self._target(settings.heartbeat)):
                values[settings.heartbeat] = target.after((await self._read([settings.heartbeat]))[0])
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
                await self._write({node: value})

    async def _connect(self, client: Client) -> None:
        settings = self._settings
        client.name = client.description = "Beltwise"
        client.session_timeout = _SESSION_MS
        if settings.username:
            client.set_user(settings.username)
            client.set_password(self._password or "")
        try:
            if self._keys:
                client.application_uri = self._uri
                keys: dict[str, Any] = {name: CertProperties(key, "der") for name, key in self._keys.items()}
                await client.set_security(getattr(security_policies, f"SecurityPolicy{settings.security}"), **keys)
            await client.connect()
        except ConnectionRefusedError:
            raise ConnectionError("nothing listens there") from None
        except Exception as error:  # asyncua passes on whatever its cryptography raises
            remedy = "check `security`, the login, and that each side trusts the other's certificate"
            raise ConnectionError(f"no session was opened ({str(error) or 'no answer'}); {remedy}") from None
        namespaces = await client.get_namespace_array()  # their numbers can change when the server restarts
        self._ids, self._targets = dict(self._stated), {}
        for name, stated in self._stated.items():
            if uri := getattr(stated, "NamespaceUri", None):
                if uri not in namespaces:
                    raise ConnectionError(f"it has no namespace {uri!r}, only {', '.join(namespaces)}")
                self._ids[name] = ua.NodeId(stated.Identifier, ua.Int16(namespaces.index(uri)), stated.NodeIdType)
        self._tags: dict[int, list[str]] = {}
        self._client = client

    def _connected(self) -> Client:
        if self._client is None:
            raise ConnectionError("the session has ended")
        return self._client

    def _complain(self, reason: str, node: str, said: str) -> None:
        self._complaints.counts[reason] += 1
        self._complaints.log(reason, said, about=node)

    def _plain(self, node: str, data: ua.DataValue) -> Any:
        """None if it is not good."""
        try:
            if data.StatusCode and not data.StatusCode.is_good():
                raise ValueError(f"its status is {data.StatusCode.name}")
            return plain(data.Value.Value if data.Value else None)
        except ValueError as error:
            self._complain("qualities_bad", node, f"{node} counts as missing, since {error}.")
            return None

    async def _read(self, nodes: Sequence[str]) -> list[Any]:
        values: list[ua.DataValue] = []
        for at in range(0, len(nodes), _READ_AT_ONCE):
            ids = [self._ids[node] for node in nodes[at : at + _READ_AT_ONCE]]
            values += await self._connected().uaclient.read_attributes(ids, AttributeIds.Value)
        return list(map(self._plain, nodes, values))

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
                self._complain("qualities_bad", name, f"{name} counts as missing, since {error}.")
                channels[name] = None
        return channels

    def _pass_on(self, table: ReadingNodes, channels: Mapping[str, Value]) -> None:
        if self.takes_input and self._intake.has_room():
            now = time.time()
            for tag, value in channels.items():
                self._intake.reading(table.source or self._source, tag, value, now)
            self._intake.submit()

    async def _poll(self, table: ReadingNodes) -> None:
        """A subscription is silent about a steady value, which the line would then take for stale."""
        while True:
            channels = self._channels(dict(zip(table.nodes, await self._read(list(table.nodes.values())), strict=True)))
            known = self._tags.setdefault(id(table), [])
            known += channels.keys() - known
            self._pass_on(table, dict.fromkeys(known) | channels)  # an array that is bad has no elements
            await asyncio.sleep(table.seconds - time.time() % table.seconds)

    async def _subscribe(self, client: Client, table: TriggeredNodes) -> Any:
        subscription = await client.create_subscription(1000 * _SECONDS_BETWEEN_LOOKS)
        trigger = client.get_node(self._ids[table.trigger])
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
                if (value := self._plain(table.trigger, event.data.monitored_item.Value)) is not None:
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
            is_new = await self._read([table.taken]) != [first]
        if is_new:
            changes.insert(0, first)
        else:
            trigger.last = first
        came = away_since if changes == [first] else None
        while True:
            if changes and self.takes_input:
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
            await self._write({table.taken: trigger.last})

    async def _take_item(self, table: TriggeredNodes, trigger: Any, came: float) -> bool:
        """Returns whether the nodes still held it."""
        *values, trigger_now = await self._read([*table.nodes.values(), table.trigger])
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
                self._intake.frame(source, self._channels(given), came, stamps)
        except ValueError as error:
            self._complain("messages_malformed", table.trigger, f"{table.trigger}: an item is left out, since {error}.")
        return True

    async def _target(self, node: str) -> Target | None:
        if node not in self._targets:
            found = self._connected().get_node(self._ids[node])
            try:
                kind = await data_type_to_variant_type(self._connected().get_node(await found.read_data_type()))
                if kind == ua.VariantType.Variant and (held := (await found.read_data_value(False)).Value):
                    kind = held.VariantType if held.Value is not None else kind
            except (ua.uaerrors.BadNodeIdUnknown, ua.uaerrors.BadAttributeIdInvalid, ValueError) as error:
                self._complain("writes_refused", node, f"{node} is no variable to write to: {error}")
                return None
            self._targets[node] = Target(node, self._ids[node], kind)
        return self._targets[node]

    async def _write(self, values: Mapping[str, Any]) -> bool:
        """Returns whether the server took them all. None is written unless all can be converted."""
        targets = [target for node in values if (target := await self._target(node))]
        try:
            converted = [
                value if isinstance(value := values[each.name], ua.DataValue) else each.holding(value)
                for each in targets
            ]
        except ValueError as error:
            self._complain("writes_refused", str(error), f"{error}.")
            return False
        if len(targets) < len(values):
            return False
        ids = [each.id for each in targets]
        results = await self._connected().uaclient.write_attributes(ids, converted, AttributeIds.Value) if ids else []
        for target, result in zip(targets, results, strict=True):
            if not result.is_good():
                self._complain(
                    "writes_refused", target.name, f"The server refused to write {target.name}: {result.name}."
                )
        return all(result.is_good() for result in results)

    async def _write_decision(self, number: int, decision: Decision, outflow: Outflow) -> str | None:
        """To the table of that number. Returns why it was not written, if it was not."""
        table = self._settings.decisions[number]
        fields = decision | {
            "flagged": int(bool(decision["flags"])),
            "posterior": decision["posterior"].get(decision["class"]),
        }
        values: dict[str, Any] = {}
        for field, node in table.nodes.items():
            if (target := await self._target(node)) is None:
                return "failed"
            value = target.wrapped(fields[field]) if field == "item" else fields.get(field)
            try:
                if field != "sequence":
                    values[node] = target.holding(
                        value, table.codes if field in ("action", "class", "source") else None
                    )
            except ValueError as error:
                self._complain("writes_refused", node, f"A decision is not written: {error}.")
                return "failed"
        sequence = table.nodes.get("sequence")
        if sequence and (in_doubt := self._memory.state.sequences.get(number)) is not None:
            (shown,) = await self._read([sequence])
            if self._targets[sequence].after(shown) == self._targets[sequence].after(in_doubt):  # in any type
                return None
        count = await self._turn(table, decision, outflow)
        if outflow.seconds_left(decision) <= 0:
            return "expired"
        if not await self._write(values):
            return "failed"
        if sequence:
            if outflow.seconds_left(decision) <= 0:
                return "expired"
            self._note_sequence(number, following := self._targets[sequence].after(count))
            if not await self._write({sequence: following}):
                return "failed"
        self._free_at[id(table)] = time.monotonic() + (0 if table.taken else table.hold)
        return None

    async def _turn(self, table: DecisionNodes, decision: Decision, outflow: Outflow) -> Any:
        """Wait until the nodes may be written, or the decision has expired. Returns the last `sequence`.

        It always ends with a read, since a server that hangs would carry out a write whenever it wakes.
        """
        sequence, began = table.nodes.get("sequence", _SERVER_STATE), time.monotonic()
        await asyncio.sleep(min(self._free_at.get(id(table), 0) - began, outflow.seconds_left(decision)))
        while outflow.seconds_left(decision) > 0:
            count, taken = await self._read([sequence, table.taken or sequence])
            await outflow.look_at_belts()
            if count == taken:
                return count
            if time.monotonic() - began > SECONDS_TO_ANSWER:
                self._complaints.log(
                    "not_taken", f"Decisions wait until {table.taken} shows {count}, as `sequence` does."
                )
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        return None
