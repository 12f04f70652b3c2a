"""The service's loop. Each turn takes all that is waiting, decides, stores, and only then answers."""

import gc
import logging
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
import zmq

from beltwise.configs.line import LineSettings
from beltwise.configs.service import Serving
from beltwise.detectors.archive import pack
from beltwise.detectors.errors import PassingError
from beltwise.detectors.model import Model
from beltwise.stream.log import Configure, Entry, Stop, Tick
from beltwise.stream.outputs import Decisions, Event, Output, Refusal
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.service.controls import Revision, admit_control
from beltwise.stream.service.delivery.dispatch import Dispatch
from beltwise.stream.service.delivery.outbox import Outbox
from beltwise.stream.service.delivery.receivers import Receivers
from beltwise.stream.service.intake.gateway import Gateway
from beltwise.stream.service.intake.inputs import PlainInput
from beltwise.stream.service.intake.senders import Senders
from beltwise.stream.service.journalling.downtime import Pulse
from beltwise.stream.service.journalling.journal import WRITE_FAILURES, Journal, Record
from beltwise.stream.service.journalling.keeper import Keeper, claim_folder
from beltwise.stream.service.journalling.resuming import resume
from beltwise.stream.service.journalling.tally import Tally
from beltwise.stream.service.journalling.witnesses import Witnesses
from beltwise.stream.service.peers import Peers
from beltwise.stream.service.turn import Complaints
from beltwise.stream.service.vigil import Vigil
from beltwise.stream.service.warming import warm_up
from beltwise.stream.wire.endpoints import IN, OUT
from beltwise.stream.wire.messages import Decoder
from beltwise.stream.wire.protocol import Control, Fetch, StatisticsReply
from beltwise.stream.wire.sockets import Sockets

_BEAT = 0.05
"""Seconds between turns when nothing comes, and the most that a turn counts as having listened."""
_SECONDS_TO_DRAIN, _SECONDS_BETWEEN_ATTEMPTS = 3.0, 0.5
_TURNS_TIMED = 1000
_REPEATS_WORTH_SAYING = 100
_BEAT_MS = int(_BEAT * 1000)
_log = logging.getLogger("beltwise")


class Service:
    """Binds its sockets when it is made. Use it in a `with` block, and call `run`.

    Attributes:
        endpoints: What it has bound or connected to, by role.
    """

    def __init__(self, models: Mapping[str, Model], line: LineSettings, settings: Serving) -> None:
        self._settings, self._complaints = settings, Complaints()
        self._heartbeat = settings.heartbeat or (1.0 if line.deadline else math.inf)
        self._stopping: Callable[[], bool] = lambda: True  # until it runs, a full disk fails the start
        self._admitting, self._ticked, self._tended = True, time.monotonic(), 0.0
        self._steps = 0
        self._vigil = Vigil()
        self._listened = 0.0
        """Seconds, since the last tick that went into the log."""
        self._turn_seconds: deque[float] = deque(maxlen=_TURNS_TIMED)
        with ExitStack() as stack:
            self._open_state(models, line, stack)
            self._repeats_said = self.pipeline.counts["frames_repeated"]
            warm_up(self.pipeline)
            self._open_sockets(stack)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def _open_state(self, models: Mapping[str, Model], line: LineSettings, stack: ExitStack) -> None:
        settings, self.pipeline = self._settings, Pipeline.of(models, line)
        claim_folder(settings.state, stack)
        self._journal, self._keeper, self._pulse = None, None, Pulse(settings.state)
        self._changes: list[Configure] = []
        self._revision = Revision()
        if settings.journal:
            self._journal = Journal(settings.state, writable=True)
            stack.callback(self._journal.close)
        self._outbox = Outbox(self._journal, settings.buffer_megabytes * 1e6)
        self._witnesses = Witnesses(self._outbox.marks)
        self._receivers = Receivers(self._outbox, self._witnesses, self._complaints, self._travel)
        self._peers = Peers(settings, self._outbox.stream, self._complaints, stack)
        self._peers.require_reachable(line.learning.peers)
        if self._journal:
            tally = Tally.continuing(self._journal)
            self.pipeline, self._changes = resume(self._journal, self.pipeline, self._outbox.marks, tally)
            self._keeper = Keeper(self._journal, self.pipeline, tally, settings.journal_megabytes * 1e6, stack)
            self._keeper.prepare_for(self._changes)

    def _open_sockets(self, stack: ExitStack) -> None:
        settings, complaints, outbox = self._settings, self._complaints, self._outbox
        layout = self.pipeline.layout_after(self._changes[0]) if self._changes else self.pipeline.layout
        sockets = Sockets(settings, complaints.counts, stack)
        self._files = sockets.files
        sensors = {name: Decoder(*layout.frame_of(name)) for name in layout.sensors}
        decoder = Decoder(layout.channels, layout.categories, self._deadline_clock, sensors)
        self._senders = Senders(outbox.marks, self._witnesses, decoder, complaints, settings.max_message_bytes)
        self._gateway = Gateway(sockets, self._senders, self._receivers, complaints, self._admit)
        self._control = self._gateway.open_control(settings.state)
        self._routers, self.endpoints = [(self._control, IN)], {}
        if settings.listen_endpoint:
            router, self.endpoints["listen"] = self._gateway.open(settings.listen_endpoint)
            self._routers.append((router, IN))
        inputs = [PlainInput(each, sockets, decoder, complaints) for each in settings.plain_inputs]
        for number, (each, opened) in enumerate(zip(settings.plain_inputs, inputs, strict=True), 1):
            self.endpoints[each.socket if each.socket not in self.endpoints else f"input {number}"] = opened.endpoint
        self._inputs = {each.socket: each for each in inputs}
        self._ways_in = [(socket, IN) for socket in self._inputs] + self._routers
        self._dispatch = Dispatch(settings, outbox, self._receivers, sockets, complaints)
        self.endpoints |= self._dispatch.endpoints
        self._step([*self._changes])
        self._vigil.watch_counts(self.pipeline.counts, complaints.counts)

    def run(self, stopping: Callable[[], bool]) -> None:
        """Serve until `stopping()`; then decide what has arrived, deliver it, and save the state."""
        self._stopping = stopping
        gc.freeze()  # a full collection of all that was imported would stall a decision
        self._pulse.beat(is_admitting=True)
        while not stopping():
            self._turn()
        self._drain()
        self._pulse.stop()
        self._step([Stop(resumes=self._journal is not None)])
        deadline = time.monotonic() + _SECONDS_TO_DRAIN
        while self._dispatch.awaited < self._outbox.end and time.monotonic() < deadline:
            self._turn(admitting=False)
        self._step([*self._dispatch.take_expired()])
        self._store(None, [])
        if self._keeper:
            self._keeper.snapshot()
        elif undelivered := self._outbox.end - self._dispatch.needed:
            _log.warning("%d decisions were never delivered, and without a journal they are lost.", undelivered)

    def _drain(self) -> None:
        asked = [(each, each.requests) for each in self._inputs.values() if each.requests]
        for _, requests in asked:
            requests.withholds = True
        deadline = time.monotonic() + _SECONDS_TO_DRAIN
        while self._turn() and time.monotonic() < deadline:
            pass
        for each, _ in asked:
            each.hang_up()
            del self._inputs[each.socket]

    def status(self) -> dict[str, Any]:
        status = self.pipeline.status()
        status["counts"] = dict(self._complaints.counts + Counter(status["counts"]))
        segmenters = {name: plan.segmenting for name, plan in self.pipeline.layout.plans.items()}
        status |= self._vigil.status(self.pipeline.senders, status["counts"], self._unread)
        return status | {
            "marked_contexts": [name for name, each in segmenters.items() if each.needs_markers],
            "endpoints": self.endpoints,
            "revision": str(self._revision),
            "inputs": {each.endpoint: each.contact.status() for each in self._inputs.values()},
            "admitting": self._admitting,
            "undelivered": self._outbox.end - self._unread,
            "receivers": {name: self._outbox.end - acked for name, acked in self._receivers.named.items()},
            "peers": self._peers.status(self.pipeline.state),
            "turn_seconds": np.quantile(self._turn_seconds, [0.5, 0.99]).tolist() if self._turn_seconds else None,
            "travel": self.pipeline.travel(self.pipeline.state.odometers),
            "journal_bytes": self._keeper.size if self._keeper else None,
        }

    def _turn(self, admitting: bool = True) -> bool:
        """Returns whether any input came."""
        admitting, push = admitting and self._admitting, self._dispatch.push
        watched = self._ways_in if admitting else self._routers
        if push and push.sent < self._outbox.end:
            watched = [*watched, (push.socket, OUT)]
        has_work = admitting and self.pipeline.state.queued_labels
        ready: list[tuple[Any, int]] = zmq.zmq_poll(watched, 0 if has_work else _BEAT_MS)

        now, heard = time.monotonic(), False
        # Time spent stalled or holding input back is not a source's silence.
        self._listened += min(now - self._ticked, 2 * _BEAT) * admitting
        entries: list[Entry] = [Tick(time.time(), self._listened)]
        self._ticked = now
        entries += self._dispatch.take_expired()
        for socket, events in ready:
            if plain := self._inputs.get(socket):
                heard, in_columns = True, plain.drain(entries)
                if push:
                    push.answer_in_kind(in_columns, self.pipeline.state)
            elif events == IN:
                self._gateway.drain(socket, entries, admitting, socket is self._control)
        if len(entries) > 1 or self._needs_a_tick(admitting):
            self._listened = 0.0
        else:
            entries = []
        self._step(entries)
        if len(entries) > 1:
            self._turn_seconds.append(time.monotonic() - now)
        if now - self._tended > _BEAT:
            self._tended = now
            self._tend(idle=not ready)
            if admitting and (news := self._peers.gather(self.pipeline.state, now)):
                self._step([Tick(time.time(), 0.0), *news])
        return heard or len(entries) > 1

    def _needs_a_tick(self, admitting: bool) -> bool:
        """Whether time alone could change anything. Other ticks stay out of the log."""
        if admitting and (self.pipeline.is_waiting or self._listened >= self.pipeline.seconds_until_due):
            return True
        return time.time() >= self.pipeline.state.alarms.next_unshelving

    def _step(self, entries: list[Entry]) -> None:
        self._senders.note()
        began, numbered = time.perf_counter(), self._outbox.end
        outputs = self.pipeline.process(entries, None if self._journal else self._hurry) if entries else []
        work, self._steps = time.perf_counter() - began, self._steps + bool(entries)
        records = self._records(outputs[1:] if self._outbox.end > numbered else outputs)
        if entries or self._gateway.owes_an_answer:
            self._store(entries, records)
        self._dispatch.deliver(records)
        self._senders.acknowledge(outputs)
        self._gateway.note_refusals(outputs)
        self._gateway.answer(self.status, self._shares)
        for each in self._inputs.values():
            if each.requests:
                each.requests.answer(outputs, self.pipeline.layout.join)
        needed = self._dispatch.release()
        if self._keeper:
            self._keeper.tally.add(outputs)
        self._admitting = self._keeper.tend(work, needed) if self._keeper else not self._outbox.is_full

    def _hurry(self, decision: Decisions) -> None:
        """With nothing to store, an idle line's answer need not wait for the bookkeeping."""
        self._dispatch.deliver(self._records([decision]))

    def _records(self, outputs: list[Output]) -> list[Record]:
        """Number the decisions and events. Refusals are only logged."""
        records, start = [], self._outbox.end
        for output in outputs:
            if isinstance(output, Refusal):
                self._complaints.log(output.reason, output.message)
                continue
            if isinstance(output, Event) and output.event != "ended":
                self._complaints.log(output.event, output.message, about=_subject_of(output))
            stop = start + (1 if isinstance(output, Event) else len(output.item))
            records.append(Record(start, stop, output))
            start = stop
        return records

    def _store(self, entries: list[Entry] | None, records: list[Record]) -> None:
        """Nothing is sent or acknowledged until this returns, however long a full disk makes it wait."""
        unsaved = self._outbox.marks.unsaved
        while self._journal and (entries or unsaved):
            try:
                self._journal.commit(pack(entries) if entries else None, records, unsaved)
                break
            except WRITE_FAILURES as error:
                message = f"{self._settings.state}: the journal cannot be written ({error}); free some space"
                if self._stopping():
                    raise PassingError(f"{message}. All that was acknowledged is safe") from None
                self._complaints.counts["journal_failures"] += 1
                self._complaints.log("journal_failures", f"{message}. Input waits until then.", logging.ERROR)
                time.sleep(_SECONDS_BETWEEN_ATTEMPTS)
        unsaved.clear()

    def _tend(self, idle: bool) -> None:
        for each in self._inputs.values():
            each.tend(self._admitting)
        self._vigil.watch_sources(self.pipeline.senders, self._admitting)
        self._vigil.watch_delivery(self._unread, self._outbox.end)
        self._vigil.watch_counts(self.pipeline.counts, self._complaints.counts)
        self._files.tend()
        self._pulse.beat(self._admitting)
        if self._files.are_short:
            said = f"Connections take most of the {self._files.limit:,} files that this process may open"
            self._complaints.log("files_short", f"{said}, so new ones may wait; raise LimitNOFILE, or `ulimit -Hn`.")
        if (repeats := self.pipeline.counts["frames_repeated"] - self._repeats_said) >= _REPEATS_WORTH_SAYING:
            self._repeats_said += repeats
            said = f"{repeats:,} frames were dropped as repeats, since their epoch and seq had come before"
            self._complaints.log("frames_repeated", f"{said}. A sensor that sets its counter back needs a new epoch.")
        self._receivers.tend()
        if self._dispatch.push:
            self._dispatch.push.beat(self._heartbeat)
        if idle:
            self._store(None, [])
        if not self._admitting and (undelivered := self._outbox.end - self._dispatch.needed):
            self._complaints.log("held", f"Input is held back until {undelivered:,} decisions have been read.")

    @property
    def _unread(self) -> int:
        """Alarms are read in the console, so a line that has nothing else needs no receiver."""
        has_items = not all(plan.segmenting.items_are_faults for plan in self.pipeline.layout.plans.values())
        return self._dispatch.unread if has_items else self._dispatch.needed

    def _deadline_clock(self) -> float | None:
        deadline = self.pipeline.state.settings.deadline
        return time.time() if deadline and deadline.counted_from == "time" else None

    def _travel(self, sources: list[str]) -> dict[str, float]:
        return self.pipeline.travel(sources)

    def _admit(self, control: Control) -> list[Entry]:
        self._revision.require(control.revision)
        changes = admit_control(control, self.pipeline, self._receivers, self._peers)
        if changes and self._keeper:
            self._keeper.prepare_for(changes)
        self._revision.advance()
        return [*changes, control.handling] if control.handling else [*changes]

    def _shares(self, asked: Fetch) -> StatisticsReply:
        position = self._journal.end.position if self._journal else self._steps
        return self._peers.answer(asked, self.pipeline.state, position)


def _subject_of(event: Event) -> str:
    """Events of one kind are logged at a bounded rate, but one subject must not hide another."""
    return " ".join(str(event.detail.get(name)) for name in ("of", "grounds", "reason", "health", "change"))
