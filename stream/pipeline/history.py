"""Which frames of one epoch have come, so that only those are taken for repeats."""

from bisect import bisect_left
from operator import itemgetter

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.compiling import bare_kernel, inlined
from beltwise.detectors.rows import sealed
from beltwise.stream.counters import ALWAYS_CHECKED, LATEST_CHECKED, looks_like_a_wrap

_SPANS_KEPT = 32
"""It bounds the state of a source with many gaps. Beyond it, the oldest gap is taken to have been filled."""
_FIRST_CHECKED = 1024
"""A counter that starts over lands among these numbers, even if it loses some frames on the way."""
_LANDMARK_STEP, _LANDMARKS_END = 128, 1 << 16
"""Beyond them, some numbers stay checked, so that one which lands further on is soon found out."""
_LANDMARKS_AT = _FIRST_CHECKED + LATEST_CHECKED
_SLOTS = _LANDMARKS_AT + _LANDMARKS_END // _LANDMARK_STEP
_UNCHECKED, _SAME, _DIFFERENT = range(3)
_MIXER = np.uint64(0x9E3779B97F4A7C15)
"""2^64 over the golden ratio, the usual multiplier of a hash."""


@inlined
def _is_landmark(number: int) -> bool:
    return number < _LANDMARKS_END and number % _LANDMARK_STEP == 0


@inlined
def _slot(number: int) -> int:
    if number < _FIRST_CHECKED:
        return number
    if _is_landmark(number):
        return _LANDMARKS_AT + number // _LANDMARK_STEP
    return _FIRST_CHECKED + number % LATEST_CHECKED


@inlined
def _checksum(bits: NDArray[np.uint64], row: int, number: int) -> int:
    """The high half tells apart the numbers that share a slot, and is never 0. The low half hashes the values."""
    total = np.uint64(0)
    for column in range(bits.shape[1]):
        value = bits[row, column] + np.uint64(column) * _MIXER
        mixed = (value ^ (value >> np.uint64(31))) * _MIXER
        total += mixed ^ (mixed >> np.uint64(32))
    total *= _MIXER
    return (number // LATEST_CHECKED % 0xFFFF + 1) << 16 | int(np.int64(total >> np.uint64(48)))


@bare_kernel
def _note(bits: NDArray[np.uint64], seq: int, checksums: NDArray[np.uint32]) -> None:
    for row in range(len(bits)):
        if seq + row < _FIRST_CHECKED or row >= len(bits) - LATEST_CHECKED or _is_landmark(seq + row):
            checksums[_slot(seq + row)] = _checksum(bits, row, seq + row)


@bare_kernel
def _compare(bits: NDArray[np.uint64], seq: int, checksums: NDArray[np.uint32], likeness: NDArray[np.uint8]) -> None:
    for row in range(len(bits)):
        slot, own = _slot(seq + row), _checksum(bits, row, seq + row)
        if slot < len(checksums) and checksums[slot] >> 16 == own >> 16:
            likeness[row] = _SAME if checksums[slot] == own else _DIFFERENT


class FrameHistory(Struct):
    """A frame came before if its number did, unless its checksum shows that the number was another frame's."""

    epoch: str | int
    spans: list[tuple[int, int]] = field(default_factory=list)
    """The numbers that have come, as rising ranges."""
    checksums: NDArray[np.uint32] = field(default_factory=lambda: np.zeros(0, np.uint32))
    period: int = 0
    """Of the source's counter, once that has wrapped."""

    @property
    def stop(self) -> int:
        """Just beyond the highest number."""
        return self.spans[-1][1] if self.spans else 0

    def unwrapped(self, frames: Floats, seq: int, expected: int, is_old: bool) -> int:
        """The number that the first frame would have if the source's counter had no end.

        `is_old` says that the frames were taken before the latest, which shows a repeat where their values cannot.
        """
        if not self.period and looks_like_a_wrap(expected, seq):
            is_repeat = _DIFFERENT not in self._likeness(frames, seq) if is_old else self._is_recognised(frames, seq)
            self.period = 0 if is_repeat else expected - seq
        if not self.period:
            return seq
        earliest = max(expected - min(LATEST_CHECKED, self.period // 2), 0)
        number = earliest + (seq - earliest) % self.period
        is_retry = number != expected and number >= self.period and self._is_recognised(frames, number - self.period)
        return number - self.period if is_retry else number

    def new_rows(self, frames: Floats, seq: int) -> range:
        """The last run of frames that have not come before. If the numbers are in use again, it starts afresh."""
        if seq >= self.stop:
            return range(len(frames))
        is_new = np.ones(len(frames), bool)
        for start, stop in self.spans:
            is_new[max(start - seq, 0) : max(stop - seq, 0)] = False
        likeness = self._likeness(frames, seq)
        if (differs := likeness == _DIFFERENT).any():
            self.spans, self.checksums, self.period = [], self.checksums[:0], 0
            repeats = np.flatnonzero(likeness[: np.argmax(is_new | differs)] == _SAME)
            return range(int(repeats[-1]) + 1 if len(repeats) else 0, len(frames))
        edges = np.flatnonzero(np.diff(is_new, prepend=False, append=False)).tolist()
        return range(*edges[-2:]) if edges else range(0)

    def add(self, frames: Floats, seq: int) -> None:
        stop, spans = seq + len(frames), self.spans
        if spans and spans[-1][1] == seq:
            spans[-1] = spans[-1][0], stop
        elif stop > seq:
            self._insert(seq, stop)
        if len(self.checksums) < (room := _SLOTS if stop >= _FIRST_CHECKED else 1 << stop.bit_length()):
            self.checksums = np.pad(self.checksums, (0, room - len(self.checksums)))
        _note(sealed(frames).view(np.uint64), seq, self.checksums)

    def shrink(self) -> None:
        """Keep only what tells whether this epoch, if it returns, has started over."""
        self.checksums = self.checksums[:ALWAYS_CHECKED].copy()

    def _insert(self, start: int, stop: int) -> None:
        spans = self.spans
        at = bisect_left(spans, start, key=itemgetter(1))
        while at < len(spans) and spans[at][0] <= stop:
            touched = spans.pop(at)
            start, stop = min(start, touched[0]), max(stop, touched[1])
        spans.insert(at, (start, stop))
        if len(spans) > _SPANS_KEPT and at > 1:
            spans[:2] = [(spans[0][0], spans[1][1])]
        del spans[_SPANS_KEPT:]  # wild numbers, which must never be joined to the frames that are coming now

    def _likeness(self, frames: Floats, seq: int) -> NDArray[np.uint8]:
        likeness = np.full(len(frames), _UNCHECKED, np.uint8)
        _compare(sealed(frames).view(np.uint64), seq, self.checksums, likeness)
        return likeness

    def _is_recognised(self, frames: Floats, seq: int) -> bool:
        """One equal reading proves nothing if the source often sends it, as an idle one does."""
        likeness = self._likeness(frames, seq)
        if _DIFFERENT in likeness or _SAME not in likeness:
            return False
        hashes = self.checksums & 0xFFFF
        equal = {hashes[_slot(seq + row)] for row in np.flatnonzero(likeness == _SAME).tolist()}
        return len(equal) > 1 or bool(np.count_nonzero(hashes == equal.pop()) <= 2)  # two hashes may meet by chance
