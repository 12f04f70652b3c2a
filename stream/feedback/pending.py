"""Decided items that may yet get a label, in rings of fixed size."""

import hashlib
from datetime import datetime
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from beltwise.detectors.arrays import Bits, Floats, Ints
from beltwise.detectors.kernels.compiling import kernel
from beltwise.detectors.names import name_of
from beltwise.stream.core.backlog import Items
from beltwise.stream.log import Labelling, Tag

SLOT, NUMBER, KEY, START, LENGTH, OUTCOME, FLAGS, LABEL = range(8)
TIME, CHANCE, WEIGHT, TAUGHT, TERMS = range(5)
"""Columns of the notes. The learner's own begin at TERMS."""
UNLABELLED = -1
_DEFAULT_BYTES = 32 << 20


def key_code(key: Tag) -> int:
    """64 bits that stand for a key, the same for 7 and "7", and in every process."""
    if key is None:
        return 0
    return int.from_bytes(hashlib.blake2b(name_of(key).encode(), digest_size=8).digest(), signed=True)


def seconds_of(time: Tag, otherwise: float = np.nan) -> float:
    """A sender's time as a number, whether it is one or ISO 8601 text."""
    try:
        return otherwise if time is None else float(time)
    except ValueError:
        try:
            return datetime.fromisoformat(str(time)).timestamp()
        except (ValueError, OverflowError):
            return otherwise


@kernel
def _write_ring(ring: Floats, at: int, rows: Floats) -> None:
    source, target = rows.reshape(-1), ring.reshape(-1)
    read, written = max(0, len(source) - len(target)), at * ring.shape[1]
    while read < len(source):
        start = (written + read) % len(target)
        count = min(len(source) - read, len(target) - start)
        piece, place = source[read : read + count], target[start : start + count]
        for index in range(count):
            place[index] = piece[index]
        read += count


@kernel
def _record(
    ledger: Ints, span: Ints, bounds: Ints, slot: Ints, number: Ints, keys: Ints, outcome: Ints, flags: Bits
) -> int:
    """Note new items, and let go of those whose frames they overwrite. Returns how many of those had no label."""
    capacity = ledger.shape[1]
    oldest, newest, frames = span
    expired, tail, head = 0, oldest % capacity, newest % capacity
    for item in range(len(number)):
        length = bounds[item + 1] - bounds[item]
        while oldest < newest and ledger[START, tail] < frames + length - capacity:
            expired += ledger[LABEL, tail] == UNLABELLED
            oldest, tail = oldest + 1, tail + 1 if tail + 1 < capacity else 0
        ledger[SLOT, head], ledger[NUMBER, head], ledger[KEY, head] = slot[item], number[item], keys[item % len(keys)]
        ledger[START, head], ledger[LENGTH, head], ledger[LABEL, head] = frames, length, UNLABELLED
        ledger[OUTCOME, head], ledger[FLAGS, head] = outcome[item], flags[item]
        newest, head, frames = newest + 1, head + 1 if head + 1 < capacity else 0, frames + length
    span[0], span[1], span[2] = oldest, newest, frames
    return expired


@kernel
def _latest(ledger: Ints, span: Ints, slot: int, field: int, value: int) -> int:
    """Labels mostly name recent items, so a search from the newest needs no index."""
    capacity = ledger.shape[1]
    at = span[1] % capacity
    for serial in range(span[1] - 1, span[0] - 1, -1):
        at = (at if at else capacity) - 1
        if ledger[field, at] == value and ledger[SLOT, at] == slot:
            return serial
    return -1


class Waiting(NamedTuple):
    """One item. `facts` and `notes` are views, so that its label can be noted."""

    serial: int
    facts: Ints
    frames: Floats
    notes: Floats


class Pending(Struct):
    capacity: int
    """In frames. The rings grow to it, and wrap only then."""
    frames: Floats
    """(size, features)"""
    ledger: Ints
    """(fields, size)"""
    notes: Floats
    """(size, columns): what each item's decision leaves for its label, and its label for a correction."""
    span: Ints
    """The serial numbers of the oldest item and the next, and the number of frames so far."""

    @classmethod
    def empty(cls, features: int, notes: int, capacity: int | None) -> "Pending":
        capacity = capacity or max(_DEFAULT_BYTES // (8 * (features + notes + LABEL + 1)), 1000)
        ledger = np.zeros((LABEL + 1, 1), np.int64)
        return cls(capacity, np.zeros((1, features)), ledger, np.zeros((1, notes)), np.zeros(3, np.int64))

    def add(self, items: Items, frames: Floats, outcome: Ints, flags: Bits, notes: Floats) -> int:
        """Returns how many items this pushed out unlabelled."""
        size = len(self.frames)
        if size < self.capacity and size < self.span[2] + len(frames):
            more = (0, min(2 * (self.span[2] + len(frames)), self.capacity) - size)
            self.frames, self.notes = np.pad(self.frames, (more, (0, 0))), np.pad(self.notes, (more, (0, 0)))
            self.ledger = np.pad(self.ledger, ((0, 0), more))
        _write_ring(self.frames, self.span[2], frames)
        _write_ring(self.notes, self.span[1], notes)
        keys = np.array(list(map(key_code, items.tags.get("key", [None]))))
        return _record(self.ledger, self.span, items.bounds, items.slot, items.number, keys, outcome, flags)

    def resized(self, capacity: int) -> "Pending":
        """With as many of the newest items as fit."""
        (_, newest, frames), size = self.span, len(self.frames)
        serials = np.arange(self.span[0], newest)
        serials = serials[self.ledger[START, serials % size] >= frames - capacity]
        rows = np.arange(max(frames - min(size, capacity), 0), frames)
        ledger, notes = np.zeros((len(self.ledger), capacity), np.int64), np.zeros((capacity, self.notes.shape[1]))
        span = np.array([newest - len(serials), newest, frames])
        resized = Pending(capacity, np.zeros((capacity, self.frames.shape[1])), ledger, notes, span)
        resized.frames[rows % capacity], notes[serials % capacity] = (
            self.frames[rows % size],
            self.notes[serials % size],
        )
        ledger[:, serials % capacity] = self.ledger[:, serials % size]
        return resized

    def find(self, slot: int, labelling: Labelling) -> list[int]:
        """The serial numbers of the items that a label names, oldest first."""
        if labelling.since is not None and labelling.until is not None:
            serials = np.arange(self.span[0], self.span[1])
            places = serials % len(self.frames)
            times = self.notes[places, TIME]
            inside = (self.ledger[SLOT, places] == slot) & (times >= labelling.since) & (times < labelling.until)
            return [int(serial) for serial in serials[inside]]
        field, value = (KEY, key_code(labelling.key)) if labelling.item is None else (NUMBER, labelling.item)
        serial = _latest(self.ledger, self.span, slot, field, value)
        return [serial] if serial >= 0 else []

    def get(self, serial: int) -> Waiting:
        place = serial % len(self.frames)
        facts = self.ledger[:, place]
        rows = np.arange(facts[START], facts[START] + min(facts[LENGTH], len(self.frames)))
        return Waiting(serial, facts, self.frames.take(rows, axis=0, mode="wrap"), self.notes[place])
