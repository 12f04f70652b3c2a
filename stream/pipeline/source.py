"""What the pipeline knows of one source, and how it tells gaps, repeats and restarts apart."""

import math
from collections import Counter

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from beltwise.detectors.block import Stamps, first_of
from beltwise.detectors.frontend.preprocessor import FrontState
from beltwise.detectors.segmenters.kinds import StoredSegmenter
from beltwise.stream.counters import wrapped_by
from beltwise.stream.log import Block
from beltwise.stream.pipeline.empty_belt import EmptyBelt
from beltwise.stream.pipeline.history import FrameHistory
from beltwise.stream.pipeline.pace import Pace
from beltwise.stream.pipeline.pause import Pause
from beltwise.stream.pipeline.presence import PresenceHealth
from beltwise.stream.stamps import seconds_of

_EPOCHS_KEPT = 8
"""Late repeats come from the last run or two of a sender. This bounds the state of one that keeps restarting."""
_EARLIEST_CLOCK = 1e9
"""The year 2001. A smaller time may be made from the frame counter, and wrap with it."""
_LARGEST_COUNT = 2**63 - 1
"""Wild frame numbers must not make a count too large to store."""


class SourceState(Struct):
    name: str
    slot: int
    """Its row in whatever is kept by source. It goes to another once this one is forgotten."""
    segmenter: StoredSegmenter
    front: FrontState | None
    context: str = ""
    epoch: str | int | None = None
    expected: int | None = None
    """The number of the next frame."""
    earlier_epochs: list[tuple[str | int, int]] = field(default_factory=list)
    """With the frame that each would have sent next."""
    next_item: int = 0
    heard: float = 0.0
    """The uptime at its latest frame."""
    time: float = -math.inf
    """The latest of the sender's own times, in seconds."""
    histories: list[FrameHistory] = field(default_factory=list)
    """Of the earlier epochs, and last of the present one."""
    belt: EmptyBelt | None = None
    seen: float = 0.0
    """The clock at its latest frame."""
    has_ended: bool = False
    presence: PresenceHealth | None = None
    named_context: str = ""
    """The latest that it named. A line without contexts keeps it in the main one, until a change brings some."""
    next_context: str | None = None
    """One that was named without frames, within an item. Only the next frame can show whose item that is."""
    pause: Pause | None = None
    pace: Pace = field(default_factory=Pace)
    wrapped: int = 0
    """What is added to numbers without an epoch, since their counter has wrapped."""

    def admit(self, block: Block, counts: Counter[str], is_sequential: bool) -> tuple[Block | None, int | None]:
        """Number a block and drop what it repeats. `is_sequential` says that a break would cut an item or a window.

        Returns what is left, and how many frames were lost before it: None after a restart, when nobody can know.
        """
        same_epoch = block.epoch == self.epoch
        expected = self.expected if same_epoch else self._expected_in(block.epoch)
        history = None if block.epoch is None else self._history(block.epoch, expected)
        if (sent := block.seq) is None:
            block = replace(block, seq=expected or 0)
        elif history and expected is not None and (sent != expected or expected < history.stop):
            if (fresh := _without_repeats(block, expected, self.time, history, counts)) is None:
                return None, 0
            block = fresh
        elif not history and (self.wrapped or sent != expected):
            self.wrapped = wrapped_by(self.wrapped, expected, sent) if is_sequential and expected else 0
            block = replace(block, seq=sent + self.wrapped)
        seq = block.seq or 0
        lost = 0 if same_epoch and seq == expected else self._count_break(block, expected, history, counts)
        self.expected = seq + len(block.x)
        if history:
            history.add(block.x, seq)
        return block, lost

    def has_missed_some_of(self, block: Block) -> bool:
        """Whether blocks of its epoch may have come before it that this state does not show. Ask before `admit`."""
        expected = self._expected_in(block.epoch)
        period = next((each.period for each in self.histories if each.epoch == block.epoch), 0)
        if expected is None or block.seq is None:
            return expected is None
        return bool((block.seq - expected) % period if period else block.seq - expected)

    def _expected_in(self, epoch: str | int | None) -> int | None:
        return self.expected if epoch == self.epoch else dict(self.earlier_epochs).get(epoch)  # type: ignore[arg-type]

    def _history(self, epoch: str | int, expected: int | None) -> FrameHistory:
        for history in reversed(self.histories):
            if history.epoch == epoch:
                return history
        # A snapshot that has no histories knows only how far the epoch had got.
        self.histories.append(FrameHistory(epoch, [(0, expected)] if expected else []))
        return self.histories[-1]

    def _count_break(
        self, block: Block, expected: int | None, history: FrameHistory | None, counts: Counter[str]
    ) -> int | None:
        """For a block that does not simply follow the last. Returns how many frames were lost, if that is known."""
        seq = block.seq or 0
        new_epoch = block.epoch != self.epoch
        went_back = expected is not None and seq < expected
        restarted = went_back or (new_epoch and self.expected is not None)
        if expected is None or (went_back and not history):
            name, missed = "frames_before_joining", seq
        else:  # what lies below the highest number has come, or has been counted
            name, missed = "frames_lost", max(seq - max(expected, history.stop if history else 0), 0)
        counts[name] = min(counts[name] + missed, _LARGEST_COUNT)
        if new_epoch:
            self._change_epoch(block.epoch)
        if restarted:
            counts["restarts"] += 1
            return None
        return 0 if expected is None else seq - expected

    def steps_back(self, times: Stamps) -> int:
        """How often a block's times run backwards. What is missing, or is no time, is passed over."""
        if not isinstance(times, list) or len(times) == 1:
            before, now = self.time, seconds_of(times[0] if isinstance(times, list) else times)
            self.time = before if math.isnan(now) else now
            return int(now < before)
        try:
            seconds = np.array(times, float)
        except (ValueError, OverflowError):
            seconds = np.array(list(map(seconds_of, times)))
        seconds = np.append(self.time, seconds[~np.isnan(seconds)])
        self.time = float(seconds[-1])
        return int(np.count_nonzero(seconds[1:] < seconds[:-1]))

    def _change_epoch(self, epoch: str | int | None) -> None:
        if self.epoch is not None and self.expected is not None:
            others = [entry for entry in self.earlier_epochs if entry[0] != self.epoch]
            self.earlier_epochs = [*others, (self.epoch, self.expected)][-_EPOCHS_KEPT:]
        self.epoch = epoch
        remembered = dict(self.earlier_epochs)
        earlier = [each for each in self.histories if each.epoch != epoch and each.epoch in remembered]
        for history in earlier:
            history.shrink()
        self.histories = [*earlier, *(each for each in self.histories if each.epoch == epoch)]


def _without_repeats(
    block: Block, expected: int, latest: float, history: FrameHistory, counts: Counter[str]
) -> Block | None:
    """`latest` is the sender's time of the latest frame."""
    is_old = _EARLIEST_CLOCK < seconds_of(first_of(block.time)) < latest
    seq = history.unwrapped(block.x, block.seq or 0, expected, is_old)
    rows = history.new_rows(block.x, seq)
    counts["frames_repeated"] += len(block.x) - len(rows)
    if not rows and (len(block.x) or seq < expected):
        return None
    fresh = block.reframed(block.x[rows.start : rows.stop], seq + rows.start, slice(rows.start, rows.stop))
    fresh.start &= rows.start == 0
    fresh.end &= rows.stop == len(block.x)
    return fresh
