"""From the plant to the line: input waits here, and goes on in batches."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from itertools import groupby
from time import time as clock
from typing import Any, NamedTuple, TypeAlias
from zlib import crc32

import numpy as np

from beltwise.bridges.delays import Delays
from beltwise.bridges.receipts import Origin, Receipts
from beltwise.detectors.errors import listing
from beltwise.detectors.names import name_of
from beltwise.stream.clients.sender import Sender
from beltwise.stream.log import OUTCOMES
from beltwise.stream.readings.columns import LONGEST_TEXT
from beltwise.stream.service.turn import Complaints

Value: TypeAlias = float | bool | str | None
STAMPS = ("key", "position", "context")
_MOST_IN_A_BURST, _MOST_WAITING = 50_000, 500_000
"""Values. Each takes up to 200 bytes."""
_SECONDS_FOR_A_BATCH = 2.0
_SECONDS_AHEAD = 10
_SECONDS_TO_GATHER = 0.002
_LABEL_KEYS = {"label", "item", "key", "since", "until", "action", "found", "size", "outcome", "chosen", "count"}


def checked(stamp: Any, what: str) -> Any:
    """A name or a stamp that the line would refuse must not take a whole batch with it."""
    if isinstance(stamp, str):
        is_sound = len(stamp.encode().decode()) <= LONGEST_TEXT  # which raises for half a surrogate pair
    else:
        is_sound = stamp is None or isinstance(stamp, float) or (type(stamp) is int and abs(stamp) < 2**63)
    if not is_sound:
        raise ValueError(f"its {what} is {stamp!r:.40}; give a number, or text of up to {LONGEST_TEXT} characters")
    return stamp


def _whole(given: Any, what: str) -> Any:
    try:
        return checked(int(str(given).removesuffix(".0")), what)
    except ValueError:
        raise ValueError(f"its {what} is {given!r:.40}; give a whole number") from None


class _Frame(NamedTuple):
    source: str
    features: tuple[str, ...] | None
    context: str | None
    earlier: tuple[str, int] | None
    """Its epoch and number, if an earlier run of the bridge may have sent it."""
    origin: Origin | None
    x: list[Value]
    key: Any
    time: float
    position: Any


def _block_of(now: float, entry: _Frame | Callable[[], None]) -> object:
    """Equal for frames that can travel together. The line refuses a block whole, as for one odd text or time."""
    if not isinstance(entry, _Frame):
        return object()
    shape = [each if type(each) is str else None for each in entry.x] if str in map(type, entry.x) else len(entry.x)
    return entry[:4], shape, max((entry.time - now) // _SECONDS_AHEAD, 0)


class Intake:
    def __init__(self, sender_for: Callable[[str | None], Sender], receipts: Receipts, complaints: Complaints) -> None:
        """`sender_for` makes the sender of an epoch, or of a new one."""
        self._sender_for, self._sender = sender_for, sender_for(None)
        self._receipts, self._complaints = receipts, complaints
        self._next_numbers: Counter[str] = Counter()
        self.delays = Delays()
        self.delivery: tuple[int, bytes, bytes, bool] | None = None
        """Of the frames that are added next, if the plant repeats them until they are acknowledged: its number, its
        address, its content, and whether it may have come before."""
        self._numbered: tuple[object, int] = None, 0
        self._came = math.inf
        self._readings: dict[str, list[tuple[str, Value, float]]] = {}
        self._others: list[_Frame | Callable[[], None]] = []
        self._when_stored: list[Callable[[], object]] = []
        self.waiting = 0
        """Values that the line has not stored yet."""
        self._has_news = asyncio.Event()
        self._sent_at = 0.0

    @property
    def is_catching_up(self) -> bool:
        """The line is taking input, but more slowly than it comes. So what can wait where it is should."""
        return self.waiting > _MOST_IN_A_BURST and clock() - self._sent_at < _SECONDS_FOR_A_BATCH

    def has_room(self) -> bool:
        """If not, the caller drops its input."""
        if self.waiting >= _MOST_WAITING:
            self._complaints.count("input_dropped", "Input is dropped, since the line has not taken what came before.")
        return self.waiting < _MOST_WAITING

    def reading(self, source: str, tag: str, value: Value, time: float) -> None:
        (self._readings.get(source) or self._readings.setdefault(source, [])).append((tag, value, time))
        self.waiting += 1

    def frame(self, source: str, x: Mapping[str, Value] | list[Value], time: float, stamps: Mapping[str, Any]) -> None:
        key, position, context = [checked(stamps[name], name) if name in stamps else None for name in STAMPS]
        if not x:
            raise ValueError("it holds no value")
        features, values = (None, x) if isinstance(x, list) else (tuple(x), list(x.values()))
        context = None if context is None else name_of(context)
        earlier = origin = None
        if delivery := self.delivery:
            number, address, content, may_be_repeat = delivery
            part = self._numbered[1] + 1 if self._numbered[0] is delivery else 0
            self._numbered = delivery, part
            origin = Origin(number, part, crc32(content, crc32(address)))
            earlier = self._receipts.find(origin) if may_be_repeat else None
        if self._came == math.inf:
            self._came = clock()
        self._others.append(_Frame(source, features, context, earlier, origin, values, key, time, position))
        self.waiting += len(values)

    def note_waiting_since(self, time: float) -> None:
        """What is being added may have waited in the plant for so long."""
        self._came = min(self._came, time)

    def forget(self, delivery: int) -> None:
        """The plant has the acknowledgement."""
        self._others.append(partial(self._receipts.cancel, delivery))
        self.submit()

    def label(self, source: str, given: Mapping[str, Any]) -> None:
        """Or a lab's count, or an actuator's report."""
        keys = {name: value for name, value in given.items() if name in _LABEL_KEYS and value is not None}
        label, outcome = keys.pop("label", None), checked(keys.pop("outcome", None), "outcome")
        chosen, count = keys.pop("chosen", False) in (True, "true"), keys.pop("count", 1)
        label = label if isinstance(label, bool) else checked(label, "label")
        get = {name: checked(value, name) for name, value in keys.items()}.get
        period: dict[str, Any] = {"source": source, "since": get("since"), "until": get("until")}
        item = None if get("item") is None else _whole(get("item"), "item")
        send: Callable[..., None]
        if outcome is not None and item is not None:
            if outcome not in OUTCOMES:
                raise ValueError(f"its outcome is {outcome!r:.40}; give one of {listing(OUTCOMES)}")
            send = partial(self._sender.report, item, outcome, source=source, count=_whole(count, "count"))
        elif label is None or not keys.keys() & {"item", "key", "since", "size"}:
            raise ValueError(f"it has {listing(given)}; give a label with an item or a key, or an outcome with an item")
        elif "size" in keys:
            send = partial(self._sender.sample, label, keys.get("found", -1), keys["size"], get("action", ""), **period)
        else:
            send = partial(self._sender.label, item, label, key=get("key"), chosen=chosen, **period)
        self._others.append(send)
        self.waiting += 1

    def submit(self, when_stored: Callable[[], object] | None = None) -> None:
        """Send on what has been added."""
        if when_stored:
            self._when_stored.append(when_stored)
        self._has_news.set()

    async def stored(self) -> None:
        """Send on what has been added, and wait until the line has it."""
        self.submit((is_stored := asyncio.Event()).set)
        await is_stored.wait()

    async def forward(self) -> None:
        while await self._has_news.wait():
            self._has_news.clear()
            readings, others, when_stored, forwarded = self._readings, self._others, self._when_stored, self.waiting
            self._readings, self._others, self._when_stored = {}, [], []
            came, self._came = self._came, math.inf
            if forwarded or others:
                self._sent_at = clock()
                self.delays.note_sent(min(came, self._sent_at), self._sent_at)
                await asyncio.to_thread(self._store, readings, others)
                self.delays.note_stored(clock())
            self._complaints.counts["values"] += forwarded
            self.waiting -= forwarded
            for call in when_stored:
                call()
            await asyncio.sleep(_SECONDS_TO_GATHER)

    def _store(self, readings: Mapping[str, list[Any]], others: list[Any]) -> None:
        for source, rows in readings.items():
            self._sender.send_readings(*map(list, zip(*rows, strict=True)), source=source)
        for _, group in groupby(others, partial(_block_of, clock())):
            if isinstance((run := list(group))[0], _Frame):
                self._send_frames(run)
            else:
                run[0]()
        self._sender.flush()

    def _send_frames(self, frames: list[_Frame]) -> None:
        first = frames[0]
        *_, origins, x, key, time, position = map(list, zip(*frames, strict=True))
        if first.earlier:
            sender, seq = self._sender_for(first.earlier[0]), first.earlier[1]
        else:
            sender, seq = self._sender, self._next_numbers[first.source]
            self._next_numbers[first.source] += len(frames)
            self._receipts.note([(each, at) for at, each in enumerate(origins, seq) if each], str(sender.epoch))
        sender.send(
            np.array(x, object if str in map(type, first.x) else float),
            source=first.source,
            seq=seq,
            features=first.features,
            context=first.context,
            key=key if any(each is not None for each in key) else None,
            time=time,
            position=position if any(each is not None for each in position) else None,
        )
        if first.earlier:
            sender.flush()
