"""A bridge: input goes to the line, output comes from it, and the connection to the plant is kept up."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from beltwise.bridges.intake import Intake
from beltwise.bridges.link import Heartbeat, PlantLink
from beltwise.bridges.memory import BridgeMemory
from beltwise.bridges.outflow import Outflow, status_of
from beltwise.bridges.receipts import Receipts
from beltwise.configs.bridge import BridgeConfig
from beltwise.detectors.errors import InputError
from beltwise.plant.health import Status, health_of
from beltwise.stream.clients.connection import PATIENCE
from beltwise.stream.clients.sender import Sender
from beltwise.stream.service.turn import Complaints

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
"""Seconds before connecting again. They double while that fails."""
_SECONDS_TO_FINISH = 3.0
_log = logging.getLogger("beltwise")


def run_bridge(config: BridgeConfig, config_file: Path, stopping: Callable[[], bool]) -> None:
    # Windows's usual event loop cannot watch a socket for paho.
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner, ExitStack() as stack:
        runner.run(Bridge(config, config_file.resolve(), stack).run(stopping))


class Bridge:
    def __init__(self, config: BridgeConfig, config_file: Path, stack: ExitStack) -> None:
        self._line = line = config.line
        name = line.name or f"{config_file.parent.name:.100}/{config_file.stem:.100}"
        folder = config.state or config_file.parent
        self._memory = BridgeMemory(folder / f"{config_file.stem}.state", stack)
        login = config.mqtt or config.opcua
        self._should_check_deadline = bool(login and login.frames and (line.watching or not login.decisions))
        self._complaints = Complaints()
        self._complaints.counts["input_refused"] = 0  # so that the sender's thread never resizes the counts

        @cache
        def sender_for(epoch: str | None) -> Sender:
            keys: dict[str, Any] = {"key": line.key, "server_key": line.server_key}
            sender = Sender(line.endpoint, epoch=epoch, on_refusal=self._note_refusal, **keys)
            stack.callback(sender.close, flush=False)  # its sources go on, since it is the bridge that stops
            return sender

        self._intake = Intake(sender_for, Receipts(folder / f"{config_file.stem}.receipts", stack), self._complaints)
        self._link = link = self._link_for(config, name)
        self._outflow = None
        self._is_writing = False
        if link.takes_decisions or link.takes_events:
            self._outflow = outflow = Outflow(line, name, link.takes_decisions, self._memory, self._complaints)
            outflow.delays = self._intake.delays
            stack.callback(lambda: outflow.close(acknowledge=not self._is_writing))
        self._is_ready = asyncio.Event()

    def _note_refusal(self, reason: str) -> None:
        self._complaints.count("input_refused", f"The line refused some input: {reason}.")

    def _link_for(self, config: BridgeConfig, name: str) -> PlantLink:
        link: PlantLink
        common = config.line.source, self._intake, self._memory, self._complaints
        try:
            if config.mqtt:
                from beltwise.bridges.mqtt import MqttLink

                link = MqttLink(config.mqtt, f"{name} {config.line.endpoint}", *common)
            else:
                from beltwise.bridges.opcua import OpcUaLink

                assert config.opcua
                link = OpcUaLink(config.opcua, *common)
        except ModuleNotFoundError as error:
            extra = "mqtt" if config.mqtt else "opcua"
            raise InputError(f'this bridge needs {error.name}; run pip install "beltwise[{extra}]"') from None
        login = config.mqtt or config.opcua
        if login and login.username and not link.is_encrypted:
            _log.warning("The connection to %s is not encrypted, so the login can be overheard.", link.url)
        return link

    async def run(self, stopping: Callable[[], bool]) -> None:
        jobs = (self._connect(), self._intake.forward(), self._deliver(), self._beat())
        tasks = list(map(asyncio.create_task, jobs))
        try:
            while not stopping():
                await asyncio.sleep(PATIENCE / 2)
                for task in filter(asyncio.Task.done, tasks):
                    task.result()  # no bridge goes on, and says that it is alive, with a part that has failed
            await self._finish(delivering=tasks[2], beating=tasks[3])
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if self._intake.waiting:
            _log.warning("%s values had not reached the line.", f"{self._intake.waiting:,}")
        _log.info("Stopped. %s", ", ".join(f"{name} {count:,}" for name, count in (+self._complaints.counts).items()))

    async def _finish(self, delivering: asyncio.Task[None], beating: asyncio.Task[None]) -> None:
        self._link.stop_input()
        beating.cancel()
        storing = asyncio.create_task(self._intake.stored())
        await asyncio.wait([delivering, storing], timeout=_SECONDS_TO_FINISH)
        storing.cancel()
        if self._is_ready.is_set():
            with suppress(OSError):
                await asyncio.wait_for(self._link.beat(Heartbeat(False, "the bridge has stopped")), 1)

    async def _connect(self) -> None:
        pause, url = _FIRST_PAUSE, self._link.url

        def on_ready() -> None:
            self._is_ready.set()
            _log.info("Ready: %s and %s", url, self._line.endpoint)

        while True:
            began = time.monotonic()
            try:
                await self._link.serve(on_ready)
            except OSError as error:
                reason = "connections_lost" if self._is_ready.is_set() else "connections_failed"
                self._complaints.count(reason, f"{url}: {error.strerror or error}. The bridge keeps trying.")
            was_sound = self._is_ready.is_set() and time.monotonic() - began > _LONGEST_PAUSE
            self._is_ready.clear()
            pause = _FIRST_PAUSE if was_sound else min(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(pause)

    async def _deliver(self) -> None:
        """Output is acknowledged to the line only once the plant has it."""
        outflow, link = self._outflow, self._link
        while outflow and link.takes_input:
            self._is_writing = True
            decisions = await outflow.next(link.decisions_at_once)
            if decisions:
                await self._persist(partial(link.write, decisions, outflow))
            while outflow.events:
                event = outflow.events.popleft()
                if link.takes_events:
                    await self._persist(partial(link.announce, event))
            outflow.acknowledge()
            self._is_writing = False

    async def _persist(self, write: Callable[[], Awaitable[None]]) -> None:
        while await self._is_ready.wait():
            with suppress(OSError):
                return await write()
            await asyncio.sleep(_FIRST_PAUSE)
        return None

    async def _beat(self) -> None:
        last = None
        while True:
            due = time.monotonic() + self._line.heartbeat
            was_ready, heartbeat = self._is_ready.is_set(), await self._heartbeat()
            if heartbeat.state != last:
                _log.log(
                    logging.INFO if heartbeat.alive else logging.WARNING,
                    "%s: %s.",
                    self._line.endpoint,
                    heartbeat.state,
                )
                last = heartbeat.state
            if was_ready:
                with suppress(OSError):
                    await self._link.beat(heartbeat)
            await asyncio.sleep(due - time.monotonic())

    async def _heartbeat(self) -> Heartbeat:
        if (status := await status_of(self._line)) is None:
            return Heartbeat(False, "the line does not answer")
        self._check_deadline(status)
        fault = None if status["admitting"] else "the line holds its input back"
        if self._is_ready.is_set() and not fault:
            try:
                fault = await self._link.fault(status)
            except OSError:
                fault = "the plant does not answer"
        health = "down" if fault else health_of(status).level
        return Heartbeat(not fault, fault or "the line is running", health, status["alarms"])

    def _check_deadline(self, status: Status) -> None:
        deadline = status["settings"].get("deadline") or {}
        counts_from_time = deadline.get("counted_from") == "time"
        if self._outflow:
            self._outflow.delays = None if counts_from_time else self._intake.delays
        if self._should_check_deadline and deadline.get("seconds") and not counts_from_time:
            self._should_check_deadline = False
            _log.warning(
                "The line's deadline leaves out the time for which a frame waits, so after an outage another "
                'actuator may act on an old item. Set deadline.counted_from = "time".'
            )
