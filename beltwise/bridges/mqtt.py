"""A connection to an MQTT broker.

Each connection has a new paho client, which the event loop drives. So nothing that an earlier one had queued is sent
late, and no thread competes with the reading.
"""

import asyncio
import hashlib
import math
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import BytesIO
from typing import Any, cast
from urllib.parse import urlsplit

import msgspec
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from beltwise.bridges.intake import Intake
from beltwise.bridges.link import SECONDS_TO_ANSWER, Heartbeat, PlantLink
from beltwise.bridges.memory import BridgeMemory
from beltwise.bridges.outflow import Decision, Outflow
from beltwise.bridges.packets import REPEATED, RETAINED, PacketSplitter
from beltwise.bridges.topics import Router, topic_for
from beltwise.configs.bridge import Mqtt
from beltwise.detectors.errors import InputError
from beltwise.plant.health import Status
from beltwise.stream.outputs import Event
from beltwise.stream.service.turn import Complaints

_KEEPALIVE = 5
_BYTES_AT_ONCE = 1 << 16
"""More than a TLS record, so that nothing is left decrypted and unread."""
_SECONDS_TO_CATCH_UP = 0.002
_MOST_UNACKNOWLEDGED = 20_000
_MOST_IN_FLIGHT = 100
_LEAST_WINDOW = 10
"""A broker that has kept more messages than this sends at least so many without an acknowledgement."""
_SECONDS_FOR_A_BACKLOG = 2.0
"""On a busy topic, its end cannot be seen."""
_CONNECTED = 0
"""No packet has this id."""
_NEVER_SUBSCRIBED = "beltwise/round-trip"
_GONE = msgspec.json.encode(Heartbeat(False, "the bridge is gone")._asdict())
_ADVICE = {132: '; set version = "3.1.1"', 134: "; check the login", 135: "; check the login and its rights"}


def _properties(packet: int, **values: int) -> Properties:
    properties = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(properties, name, value)
    return properties


def _tls(settings: Mqtt) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca)
        if settings.certificate:
            context.load_cert_chain(settings.certificate, settings.private_key, password="")
    except OSError as error:
        remedy = "check that each is a PEM file, and that the key has no passphrase"
        raise InputError(f"ca, certificate or private_key cannot be read ({error.strerror}); {remedy}") from None
    if not settings.verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


class _FedClient(paho.Client):
    """The bridge reads the socket, and feeds paho all but the messages.

    paho has no public way to do so. pyproject.toml admits only the versions that are known to read through this method.
    """

    _unread = BytesIO()

    def feed(self, packet: bytes) -> None:
        self._unread = BytesIO(packet)
        self.loop_read()

    def _sock_recv(self, bufsize: int) -> bytes:
        if part := self._unread.read(bufsize):
            return part
        raise BlockingIOError


class MqttLink(PlantLink):
    def __init__(
        self, settings: Mqtt, name: str, source: str, intake: Intake, memory: BridgeMemory, complaints: Complaints
    ) -> None:
        self._settings, self._intake, self._memory, self._complaints = settings, intake, memory, complaints
        self.url, self._address = settings.url, urlsplit(settings.url)
        self.takes_decisions, self.takes_events = bool(settings.decisions), bool(settings.alarms or settings.events)
        self._router = Router(settings, source, intake, complaints)
        self._password = settings.read_password()
        self._tls = _tls(settings) if self._address.scheme == "mqtts" else None
        self.is_encrypted = self._tls is not None
        digest = hashlib.sha256(f"{socket.gethostname()} {name}".encode()).hexdigest()
        self._id = settings.client_id or f"beltwise{digest:.15}"  # every broker takes 23 letters and digits
        self._is_5 = settings.version == "5"
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._seen: dict[int, int] = {}
        """A hash of the latest message with each id, by which one that the broker sends again is known."""
        self._unacknowledged: list[int] = []
        self._messages_of_qos_1 = self._backlog_from = 0
        self._kept_since: float | None = None
        """While the broker sends what it had kept: the earliest time at which that can have been published."""
        self._refusals: list[str] = []
        self._client: paho.Client | None = None

    async def serve(self, on_ready: Callable[[], None]) -> None:
        client, loop = await asyncio.to_thread(self._connect), asyncio.get_running_loop()
        self._socket = cast(Any, client.socket())
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        descriptor = self._socket.fileno()
        self._client, self._unacknowledged, self._lost = client, [], asyncio.Event()
        self._cause = "the broker closed the connection"
        self._splitter, self._heard = PacketSplitter(self._is_5), time.time()
        client.on_socket_register_write = lambda *_: loop.add_writer(descriptor, client.loop_write)
        client.on_socket_unregister_write = lambda *_: loop.remove_writer(descriptor)  # type: ignore[assignment]
        client.on_socket_close = lambda *_: loop.remove_reader(descriptor)  # type: ignore[assignment]
        loop.add_reader(descriptor, self._read, client)
        passing_the_backlog = None
        try:
            await self._open_session(client)
            passing_the_backlog = asyncio.create_task(self._pass_the_backlog())
            on_ready()
            while not self._lost.is_set():
                if self._kept_since is None and self.takes_input:
                    self._intake.submit(partial(self._memory.note_heard, self._heard))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._lost.wait(), 1)
                client.loop_misc()
            raise ConnectionError(self._cause)
        finally:
            if passing_the_backlog:
                passing_the_backlog.cancel()
            if client is self._client:
                client.loop_write()  # the last acknowledgements
            self._drop(self._cause)
            if client.socket():
                client.on_socket_register_write = client.on_socket_unregister_write = client.on_socket_close = None
                loop.remove_reader(descriptor)
                loop.remove_writer(descriptor)
                self._socket.close()  # without a farewell, so that the broker publishes the will

    async def write(self, decisions: list[Decision], outflow: Outflow) -> None:
        template = self._settings.decisions or ""
        while decisions:
            batch = decisions[: self.decisions_at_once]
            has_deadline = not {"expires", "expires_position"}.isdisjoint(batch[0])
            if has_deadline:
                await self._round_trip()  # a broker that hangs would pass them on whenever it wakes
                await outflow.look_at_belts()
            answers: dict[int, asyncio.Future[Any] | None] = {}
            for at, decision in enumerate(batch):
                if (left := outflow.seconds_left(decision)) > 0:
                    # A broker counts whole seconds, and keeps nothing of QoS 0 for a subscriber that is away.
                    expiry = None if left == math.inf else int(left) - 1
                    may_wait = self._is_5 and (expiry or 0) > 0 and "expires_position" not in decision
                    qos = int(may_wait or not has_deadline)
                    answers[at] = self._publish(topic_for(template, decision), decision, qos, expiry)
            self._connected().loop_write()
            if None in answers.values():
                await self._round_trip()
            for at, decision in enumerate(batch):
                if at in answers:
                    outflow.settle(decision, None if await self._is_taken(answers[at], template) else "failed")
                else:
                    outflow.settle(decision, "expired")
                del decisions[0]

    async def announce(self, event: Event) -> None:
        content, template = msgspec.to_builtins(event), self._settings.events
        if event.event == "alarm" and self._settings.alarms:
            detail, template = dict(event.detail), self._settings.alarms
            content = {"message": event.message, "time": event.time} | detail.pop("alarm") | detail
        if template:
            await self._is_taken(self._publish(topic_for(template, content), content, 1), template)

    async def beat(self, heartbeat: Heartbeat) -> None:
        if topic := self._settings.heartbeat:
            self._publish(topic, heartbeat._asdict() | {"time": time.time(), "counts": +self._complaints.counts}, 0)
            self._connected().loop_write()

    async def fault(self, status: Status) -> str | None:
        return f"the broker refuses the subscription to {self._refusals[0]}" if self._refusals else None

    def _connect(self) -> _FedClient:
        settings, options = self._settings, dict[str, Any]()
        is_clean = not (settings.session_seconds and self._router.filters)
        client = _FedClient(
            CallbackAPIVersion.VERSION2,
            self._id,
            clean_session=None if self._is_5 else is_clean,
            protocol=paho.MQTTv5 if self._is_5 else paho.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.max_inflight_messages = 0  # `write` keeps to the broker's limit, and must know when each is sent
        client.username_pw_set(settings.username, self._password)
        if self._tls:
            client.tls_set_context(self._tls)
        if settings.heartbeat:
            client.will_set(settings.heartbeat, _GONE)
        if self._is_5:
            limits = {"SessionExpiryInterval": settings.session_seconds, "ReceiveMaximum": _MOST_UNACKNOWLEDGED}
            options = {"clean_start": is_clean, "properties": _properties(PacketTypes.CONNECT, **limits)}
        try:
            port = self._address.port or (8883 if self._tls else 1883)
            client.connect(self._address.hostname or "", port, _KEEPALIVE, **options)
        except ssl.SSLCertVerificationError as error:
            remedy = "set `ca` to the certificate that signed it, and name the host as it does"
            raise ConnectionError(f"its certificate is not trusted ({error.verify_message}); {remedy}") from None
        except UnicodeError:
            raise InputError(f"{self.url}: that is no name of a host; mend url") from None
        if client.socket() is None:
            raise ConnectionError("the broker closed the connection")
        client.on_connect = self._on_connect
        client.on_subscribe = lambda _, __, id, reasons, more: self._answer(id, reasons)
        client.on_unsubscribe = lambda _, __, id, reasons, more: self._answer(id, reasons)
        client.on_publish = lambda _, __, id, reason, more: self._answer(id, reason)
        client.on_disconnect = self._on_disconnect
        return client

    async def _open_session(self, client: paho.Client) -> None:
        try:
            reason, limits = await self._answered(self._expect(_CONNECTED))
        except ConnectionError as error:
            remedy = "check the port, whether it needs TLS or a certificate, and `version`"
            raise ConnectionError(f"{error}; {remedy}") from None
        if reason.is_failure:
            raise ConnectionError(f"the broker refused the bridge ({reason}){_ADVICE.get(reason.value, '')}")
        self.decisions_at_once = min(getattr(limits, "ReceiveMaximum", _MOST_IN_FLIGHT), _MOST_IN_FLIGHT)
        state, self._refusals = self._memory.state, []
        for each in set(state.filters) - set(self._router.filters):  # of an earlier config; messages would come twice
            await self._answered(self._expect(client.unsubscribe(each)[1]))
        state.filters = self._router.filters
        self._memory.save()
        for each in self._router.filters:
            (reason,) = await self._answered(self._expect(client.subscribe(each, 1)[1]))
            if reason.is_failure:
                self._refusals.append(each)
                said = f"The broker refused the subscription to {each} ({reason}); check the login's rights."
                self._complaints.count("subscriptions_refused", said)

    def _on_connect(self, client: paho.Client, _: object, flags: Any, reason: Any, limits: object) -> None:
        self._kept_since = self._memory.state.heard if flags.session_present else None
        self._backlog_from = self._messages_of_qos_1
        self._answer(_CONNECTED, (reason, limits))

    async def _pass_the_backlog(self) -> None:
        """The broker sends it first, but may wait for acknowledgements in between."""
        before, give_up = self._backlog_from, math.inf
        with suppress(ConnectionError):
            while self._messages_of_qos_1 - before >= _LEAST_WINDOW and time.monotonic() < give_up:
                before = self._messages_of_qos_1
                await self._intake.stored()
                give_up = min(give_up, time.monotonic() + _SECONDS_FOR_A_BACKLOG)
                await self._round_trip()
            self._kept_since = None

    def _read(self, client: _FedClient) -> None:
        if client is not self._client:
            return
        try:
            if not (received := self._socket.recv(_BYTES_AT_ONCE)):
                raise ConnectionError(self._cause)
            packets = self._splitter.split(received)
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return
        except OSError as error:
            self._drop(error.strerror or str(error))
            return
        self._heard, messages = time.time(), 0
        for packet in packets:
            if isinstance(packet, bytes):
                client.feed(packet)
            elif self.takes_input:  # the broker keeps what is not acknowledged
                messages += 1
                self._take(*packet)
        if messages:
            self._complaints.counts["messages"] += messages
            ids, self._unacknowledged = self._unacknowledged, []
            self._intake.submit((lambda: self._acknowledge(client, ids)) if ids else None)
        if client is self._client:
            if quickly := getattr(socket, "TCP_QUICKACK", None):  # or a broker holds its next answers for 40 ms
                self._socket.setsockopt(socket.IPPROTO_TCP, quickly, 1)
            if self._intake.is_catching_up:
                asyncio.get_running_loop().remove_reader(self._socket)
                self._resume(client)

    def _resume(self, client: _FedClient) -> None:
        loop = asyncio.get_running_loop()
        if client is not self._client:
            return
        if self._intake.is_catching_up:
            loop.call_later(_SECONDS_TO_CATCH_UP, self._resume, client)
        else:
            loop.add_reader(self._socket, self._read, client)

    def _take(self, topic: bytes, payload: bytes, flags: int, id: int) -> None:
        kept_since = None
        self._intake.delivery = (id, topic, payload, bool(flags & REPEATED)) if id else None
        if id:
            self._messages_of_qos_1 += 1
            self._unacknowledged.append(id)
            seen, self._seen[id] = self._seen.get(id), hash((topic, payload))
            if flags & REPEATED and seen == self._seen[id]:
                return
            if kept_since := self._kept_since:
                self._intake.note_waiting_since(kept_since)
        elif not self._intake.has_room():
            return
        self._router.take(topic.decode(errors="replace"), payload, bool(flags & RETAINED), self._heard, kept_since)

    def _acknowledge(self, client: paho.Client, ids: list[int]) -> None:
        if client is self._client:
            for each in ids:
                client.ack(each, 1)

    def _on_disconnect(self, client: paho.Client, _: object, flags: Any, reason: Any, more: object) -> None:
        if client is self._client:
            is_told = flags.is_disconnect_packet_from_server or "Keep alive" in str(reason)
            self._drop(f"the connection ended ({reason})" if is_told else self._cause)

    def _drop(self, cause: str) -> None:
        self._client, self._cause = None, cause
        self._lost.set()
        while self._answers:
            self._answers.popitem()[1].cancel()

    def _connected(self) -> paho.Client:
        if self._client is None:
            raise ConnectionError(self._cause)
        return self._client

    def _publish(self, topic: str, content: object, qos: int, expiry: int | None = None) -> asyncio.Future[Any] | None:
        properties = None
        if self._is_5 and expiry is not None:
            properties = _properties(PacketTypes.PUBLISH, MessageExpiryInterval=min(max(expiry, 1), 2**32 - 1))
        sent = self._connected().publish(topic, msgspec.json.encode(content), qos, properties=properties)
        return self._expect(sent.mid) if qos else None

    async def _is_taken(self, answer: asyncio.Future[Any] | None, topic: str) -> bool:
        if answer and (reason := await self._answered(answer)).is_failure:
            said = f"The broker refused a message on {topic} ({reason}); check the login's rights."
            self._complaints.count("writes_refused", said)
            return False
        return True

    async def _round_trip(self) -> None:
        """It proves that the broker has read all that came before."""
        await self._answered(self._expect(self._connected().unsubscribe(_NEVER_SUBSCRIBED)[1]))

    def _expect(self, id: int | None) -> asyncio.Future[Any]:
        self._connected()
        return self._answers.setdefault(id or _CONNECTED, asyncio.get_running_loop().create_future())

    def _answer(self, id: int, answer: object) -> None:
        if waiting := self._answers.pop(id, None):
            waiting.set_result(answer)

    async def _answered(self, answer: asyncio.Future[Any]) -> Any:
        if not answer.done():
            await asyncio.wait([answer], timeout=SECONDS_TO_ANSWER)
        if not answer.done():
            self._drop("the broker does not answer")
        if answer.cancelled():
            raise ConnectionError(self._cause)
        return answer.result()
