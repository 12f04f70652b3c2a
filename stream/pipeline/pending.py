"""Decided items that may yet get a label, in rings of fixed size."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from beltwise.detectors.arrays import Bits, Floats, Indices, Ints
from beltwise.detectors.block import Stamp
from beltwise.detectors.kernels.compiling import Fields, bare_kernel, inlined
from beltwise.detectors.names import name_of
from beltwise.detectors.parts.items import describe_items
from beltwise.stream.log import Labelling
from beltwise.stream.pipeline.backlog import ItemBatch
from beltwise.stream.pipeline.contest import TAKEN

SLOT, NUMBER, KEY, START, LENGTH, OUTCOME, FLAGS, LABEL, DRAWN, CHOICES = range(10)
"""Fields of the ledger. DRAWN is a class drawn from the posterior. From CHOICES up to CLOCK, the outcome that each
contestant chose; the first is UNDISPUTED if they all agreed."""
CLOCK = CHOICES + TAKEN + 1
"""The second in which the item was decided."""
FIELDS = CLOCK + 1
TIME, CHANCE, WEIGHT, LEARNT_BEFORE, TERMS = range(5)
"""Columns of the notes. The learner's own begin at TERMS."""
_OLDEST, _NEXT, _FRAMES = range(3)
"""The entries of the span."""
UNLABELLED = UNDISPUTED = _NO_SLOT = -1
_DEFAULT_BYTES = 32 << 20
_GOLDEN = (5**0.5 - 1) / 2
"""Its multiples spread evenly between 0 and 1."""
_NO_KEYS = np.empty(0, np.int64)


def key_code(key: Stamp) -> int:
    """64 bits that stand for a key, the same for 7 and "7", and in every process."""
    if key is None:
        return 0
    return int.from_bytes(hashlib.blake2b(name_of(key).encode(), digest_size=8).digest(), signed=True)


def default_capacity(features: int, notes: int) -> int:
    return max(_DEFAULT_BYTES // (8 * (features + notes + FIELDS)), 1000)


class Facts(NamedTuple):
    """What is remembered of some decisions."""

    outcomes: Ints
    """(2, actions): the outcome of each action without an audit, and with one."""
    action: Indices
    audit_chances: Floats
    """Empty without an audit. NaN for an item that it did not take."""
    posterior: Floats
    flags: Bits
    times: Floats
    """Empty if the `clock` stands for them all."""
    terms: Floats
    """(items, terms, classes), or empty."""
    choices: Ints
    """(contestants, items), or empty."""
    clock: float


@inlined
def _copy(source: Floats, target: Floats) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@bare_kernel
def _record(
    rings: tuple[Floats, Ints, Floats, Ints],
    items: tuple[Floats, Ints, Ints, Ints, Ints],
    fields: Fields,
    decided: Ints,
) -> tuple[int, bool]:
    """Note new items, and let go of those whose frames they overwrite. Returns what `Pending.add` does."""
    (ring, ledger, notes, span), (rows, bounds, slot, number, keys), facts = rings, items, Facts(*fields)
    size, width, oldest, newest, frames = len(ring), notes.shape[1] - TERMS, span[_OLDEST], span[_NEXT], span[_FRAMES]
    expired, tail, head, place = 0, oldest % size, newest % size, frames % size
    is_any_flagged = False
    for item in range(len(number)):
        length = bounds[item + 1] - bounds[item]
        while oldest < newest and ledger[START, tail] < frames + length - size:
            expired += ledger[LABEL, tail] == UNLABELLED
            oldest, tail = oldest + 1, tail + 1 if tail + 1 < size else 0
        is_audited = len(facts.audit_chances) > 0 and facts.audit_chances[item] >= 0
        outcome = facts.outcomes[int(is_audited), facts.action[item]]
        is_any_flagged |= facts.flags[item] != 0
        at = np.uint64(head)  # an unsigned index spares the test for a negative one
        ledger[SLOT, at], ledger[NUMBER, at] = slot[item], number[item]
        ledger[KEY, at] = keys[item] if len(keys) else 0
        ledger[START, at], ledger[LENGTH, at], ledger[LABEL, at] = frames, length, UNLABELLED
        ledger[OUTCOME, at], ledger[FLAGS, at] = outcome, facts.flags[item]
        ledger[CLOCK, at] = facts.clock
        own = notes[at]
        own[TIME] = facts.times[item] if len(facts.times) else facts.clock
        own[CHANCE] = facts.audit_chances[item] if is_audited else 1.0
        own[WEIGHT] = own[LEARNT_BEFORE] = 0.0
        for term in range(facts.terms.shape[1]):
            _copy(facts.terms[item, term], own[TERMS + term * facts.terms.shape[2] :])
        for column in range(0 if len(facts.terms) else width):
            own[TERMS + column] = np.nan
        # By a class drawn from its posterior. The likeliest would hide every miss.
        k, left = 0, number[item] * _GOLDEN
        left -= np.floor(left)
        for earlier in range(facts.posterior.shape[1] - 1):
            left -= facts.posterior[item, earlier]
            k += left >= 0
        decided[outcome, k] += 1
        ledger[DRAWN, at], is_disputed = k, False
        for contestant in range(len(facts.choices)):
            ledger[CHOICES + contestant, at] = facts.choices[contestant, item]
            is_disputed |= facts.choices[contestant, item] != facts.choices[0, item]
        if not is_disputed:
            ledger[CHOICES, at] = UNDISPUTED
        newest, head, frames = newest + 1, head + 1 if head + 1 < size else 0, frames + length
    for row in range(bounds[0], bounds[-1]):
        _copy(rows[row], ring[place])
        place = place + 1 if place + 1 < size else 0
    span[_OLDEST], span[_NEXT], span[_FRAMES] = oldest, newest, frames
    return expired, is_any_flagged


@bare_kernel
def _latest(ledger: Ints, span: Ints, slot: int, field: int, value: int) -> int:
    """Labels mostly name recent items, so a search from the newest needs no index."""
    capacity = ledger.shape[1]
    at = span[_NEXT] % capacity
    for serial in range(span[_NEXT] - 1, span[_OLDEST] - 1, -1):
        at = (at if at else capacity) - 1
        if ledger[field, at] == value and ledger[SLOT, at] == slot:
            return serial
    return -1


class Waiting(Struct, gc=False):
    """One item, as views, so that its label can be noted."""

    facts: Ints
    frames: Floats
    notes: Floats

    @property
    def mean(self) -> Floats:
        return describe_items(self.frames, np.array([0, len(self.frames)]), ["mean"], None)[0]  # type: ignore[no-any-return]


class Pending(Struct):
    capacity: int
    """In frames. The rings grow to it, and wrap only then."""
    frames: Floats
    """(size, features), without any correction for drift."""
    ledger: Ints
    """(fields, size)"""
    notes: Floats
    """(size, columns): what each item's decision leaves for its label, and its label for a correction."""
    span: Ints
    """The serial numbers of the oldest item and the next, and the number of frames so far."""

    @classmethod
    def empty(cls, features: int, notes: int, capacity: int | None) -> "Pending":
        capacity = capacity or default_capacity(features, notes)
        ledger = np.zeros((FIELDS, 1), np.int64)
        return cls(capacity, np.zeros((1, features)), ledger, np.zeros((1, notes)), np.zeros(3, np.int64))

    @property
    def oldest_serial(self) -> int:
        return self.span.item(_OLDEST)

    @property
    def next_serial(self) -> int:
        return self.span.item(_NEXT)

    @property
    def unlabelled(self) -> int:
        return int(np.count_nonzero(self.latest(LABEL, self.capacity) == UNLABELLED))

    def latest(self, field: int, most: int) -> Ints:
        """One field of the newest items, oldest first."""
        count, size = min(self.span.item(_NEXT) - self.span.item(_OLDEST), most), len(self.frames)
        row, start = self.ledger[field], (self.span.item(_NEXT) - count) % size
        return np.concatenate([row[start : start + count], row[: max(start + count - size, 0)]])

    def add(self, items: ItemBatch, facts: Facts, decided: Ints) -> tuple[int, bool]:
        """Also counts them in `decided`, by outcome and class.

        Returns how many items this pushed out unlabelled, and whether any new one has a flag.
        """
        size, frames = len(self.frames), items.frames
        if size < self.capacity and size < (needed := self.span.item(_FRAMES) + len(frames)):
            self._grow(min(2 * needed, self.capacity))
        keys = np.array(list(map(key_code, items.stamps["key"]))) if "key" in items.stamps else _NO_KEYS
        rings = self.frames, self.ledger, self.notes, self.span
        return _record(rings, (frames, items.bounds, items.slot, items.number, keys), facts[:], decided)

    def _grow(self, size: int) -> None:
        """New zeros cost nothing until they are written, whereas padding would stall the line."""
        frames, notes, ledger = self.frames, self.notes, self.ledger
        self.frames, self.notes = np.zeros((size, frames.shape[1])), np.zeros((size, notes.shape[1]))
        self.ledger, used = np.zeros((len(ledger), size), np.int64), len(frames)
        self.frames[:used], self.notes[:used], self.ledger[:, :used] = frames, notes, ledger

    def resized(self, capacity: int) -> "Pending":
        """With as many of the newest items as fit."""
        (_, newest, frames), size = self.span, len(self.frames)
        if capacity == self.capacity or frames <= size <= capacity:  # or the rings have not wrapped, and can stay
            return replace(self, capacity=capacity)
        serials = np.arange(self.span[_OLDEST], newest)
        serials = serials[self.ledger[START, serials % size] >= frames - capacity]
        rows = np.arange(max(frames - min(size, capacity), 0), frames)
        ledger, notes = np.zeros((len(self.ledger), capacity), np.int64), np.zeros((capacity, self.notes.shape[1]))
        span = np.array([newest - len(serials), newest, frames])
        resized = Pending(capacity, np.zeros((capacity, self.frames.shape[1])), ledger, notes, span)
        resized.frames[rows % capacity] = self.frames[rows % size]
        notes[serials % capacity] = self.notes[serials % size]
        ledger[:, serials % capacity] = self.ledger[:, serials % size]
        return resized

    def disown(self, slots: list[int]) -> None:
        """These slots go to other sources, whose labels must not find the earlier items."""
        self.ledger[SLOT, np.isin(self.ledger[SLOT], slots)] = _NO_SLOT

    def find(self, slot: int, labelling: Labelling) -> Sequence[int]:
        """The serial numbers of the items that a label names, oldest first."""
        if labelling.since is not None and labelling.until is not None:
            times, oldest = self.notes[:, TIME], self.span.item(_OLDEST)
            places = np.flatnonzero(
                (self.ledger[SLOT] == slot) & (times >= labelling.since) & (times < labelling.until)
            )
            serials = np.roll(oldest + (places - oldest) % len(times), -places.searchsorted(oldest % len(times)))
            return serials[serials < self.next_serial].data
        field, value = (KEY, key_code(labelling.key)) if labelling.item is None else (NUMBER, labelling.item)
        serial = _latest(self.ledger, self.span, slot, field, value)
        return [serial] if serial >= 0 else []

    def times_of(self, slot: int) -> Floats:
        """Of all a source's items that wait."""
        places = (self.span[_OLDEST] + np.flatnonzero(self.latest(SLOT, self.capacity) == slot)) % len(self.frames)
        times: Floats = self.notes[places, TIME]
        return times

    def get(self, serial: int) -> Waiting:
        size = len(self.frames)
        facts = self.ledger[:, serial % size]
        start, length = facts.item(START) % size, min(facts.item(LENGTH), size)
        frames = self.frames[start : start + length]
        if len(frames) < length:
            frames = np.concatenate([frames, self.frames[: length - len(frames)]])
        return Waiting(facts, frames, self.notes[serial % size])
