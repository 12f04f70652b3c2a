"""The beat of a source that sends slowly or in batches, so that its usual pauses are not taken for silences."""

import math

from msgspec import Struct

from beltwise.detectors.segmenters.base import AnySegmenter

_TOLERANCE = 0.2
"""Pauses, or batches, that differ by less than this share are alike. It leaves room for a busy sender's jitter."""
_PATIENCE = 1.5
"""A batch is overdue after so many usual pauses: later than its jitter, and before the one after it."""
_UNEVENNESS = 3.0
"""The pauses of one source may differ by this factor, so two short ones in a row need not be a quicker beat."""
_LONGEST_BEAT = 3600.0
"""Seconds. Longer pauses that are alike are the breaks between shifts."""
_SILENT_ENDS_OF_A_HABIT = 2
"""One item may end with its batch by chance."""


class Pace(Struct):
    """A batch is the frames from one pause to the next. What came twice in a row is usual, until another has."""

    frames: int = 0
    """Of the batch that is coming, or has just come."""
    latest_pause: float = 0.0
    latest_batch: int = 0
    usual_pause: float = 0.0
    usual_batch: int | None = None

    def note_pause(self, seconds: float) -> None:
        if seconds <= _LONGEST_BEAT and math.isclose(seconds, self.latest_pause, rel_tol=_TOLERANCE):
            beat = max(seconds, self.latest_pause)
            self.usual_pause = beat if beat * _UNEVENNESS < self.usual_pause else max(beat, self.usual_pause)
            if _are_alike(self.frames, self.latest_batch):
                self.usual_batch = self.frames
        self.latest_pause = seconds
        self.latest_batch = self.frames
        self.frames = 0

    @property
    def seconds_until_overdue(self) -> float:
        """From the end of a batch."""
        return _PATIENCE * self.usual_pause

    def cuts_through_items(self, segmenter: AnySegmenter) -> bool:
        """Whether this batch may have ended anywhere. A sensor that sends each object by itself can have a beat too.
        Waiting would make its decisions late, or join its objects."""
        if not segmenter.shows_borders or segmenter.silent_ends >= _SILENT_ENDS_OF_A_HABIT:
            return False
        return segmenter.items_are_named or (self.usual_batch is not None and _are_alike(self.frames, self.usual_batch))


def _are_alike(frames: int, other: int) -> bool:
    return math.isclose(frames, other, rel_tol=_TOLERANCE, abs_tol=1)
