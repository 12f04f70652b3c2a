"""The entries of the ordered log that a pipeline consumes. The journal stores them field by field, in this order."""

import getpass
import operator
import os
import sys
from typing import Self, TypeAlias

import numpy as np
from msgspec import Struct

from beltwise.configs.line import LineSettings
from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.block import DEFAULT_SOURCE as DEFAULT_SOURCE
from beltwise.detectors.block import Block as Block
from beltwise.detectors.block import Stamp
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.detectors.online.pooling import PeerStatistics

STAMPS = ("key", "time", "position")
OUTCOMES = FIRED, TOO_LATE, FAILED, EXPIRED = "fired", "too_late", "failed", "expired"


class _Entry(Struct, tag=True, array_like=True, omit_defaults=True, gc=False):
    pass


class Readings(_Entry):
    """Values of single tags, each with its own time, in the order of their arrival."""

    tags: list[str]
    tag: Ints
    """Each reading's place among the `tags`."""
    time: Floats
    """Seconds since 1970. NaN where none was given, and infinity where it cannot be read."""
    value: Floats
    source: str = DEFAULT_SOURCE
    texts: dict[int, str] = {}
    """By row, the values that are no numbers."""

    def part(self, start: int, stop: int) -> "Readings":
        """With just the tags that it needs."""
        if start == 0 and stop >= len(self.tag):
            return self
        is_used = np.bincount(tag := self.tag[start:stop]) > 0
        tags = [self.tags[at] for at in np.flatnonzero(is_used)]
        texts = {row - start: text for row, text in self.texts.items() if start <= row < stop}
        places = (np.cumsum(is_used) - 1)[tag]
        return Readings(tags, places, self.time[start:stop], self.value[start:stop], self.source, texts)


class Labelling(_Entry):
    """The true class of the item with this number or key, or of the items whose time lies in [since, until)."""

    label: str
    source: str = DEFAULT_SOURCE
    item: int | None = None
    key: Stamp = None
    since: float | None = None
    until: float | None = None
    chosen: bool = False
    """Somebody picked the item for how it looks. The label is learnt, but is no fair sample for any rate."""


class Sample(_Entry):
    """A lab's count: of `size` items that got `action`, `found` were of the class `label`."""

    label: str
    action: str
    found: int
    size: int
    source: str = DEFAULT_SOURCE
    since: float | None = None
    until: float | None = None


class Actuation(_Entry):
    """What became of the decisions on `count` consecutive items, from `item` on: one of the `OUTCOMES`."""

    outcome: str
    source: str
    item: int
    count: int = 1


class Tick(_Entry):
    clock: float
    """Seconds since 1970."""
    listened: float | None = None
    """How long, since the last tick, frames could have been heard. By default all the time between the two."""


class Stop(_Entry):
    """The log ends here, so open items are decided and queued labels are taken."""

    resumes: bool = False
    """It goes on after a restart. More of an open item may then come, and alarms and queued labels go on."""


class Shortfall(_Entry):
    """The log has turned out to lack some entries from before the last start, which may have used item numbers."""

    evidence: str
    spare_numbers: int


class Configure(_Entry):
    """New settings, new models by context ("" for the main one), or an operator's word on corrections."""

    settings: LineSettings | None = None
    models: dict[str, Model] = {}
    accepted: dict[str, bool] = {}
    """By source: whether its proposal is put in force, or it is left without any correction."""
    by: str | None = None
    """Who makes the change."""


class Pooling(_Entry):
    """What other lines have learnt, by peer and by context."""

    shares: dict[str, dict[str, PeerStatistics]]


class Handling(_Entry):
    """What somebody does to an alarm. To acknowledge without a number is to acknowledge all."""

    action: str
    alarm: int | None
    by: str
    note: str | None = None
    seconds: float | None = None
    """For a shelf."""
    name: str | None = None
    """Of the fault."""

    @classmethod
    def of(
        cls,
        action: str,
        alarm: int | None,
        by: str | None = None,
        note: str | None = None,
        seconds: float | None = None,
        name: str | None = None,
    ) -> Self:
        """From a caller's values. By default it is done by the user who is logged in."""
        try:
            number = None if alarm is None else operator.index(alarm)
            seconds = None if seconds is None else float(seconds)
        except (TypeError, ValueError):
            raise InputError("give an alarm by its `id`, and a shelf's time in seconds") from None
        if number is not None and number.bit_length() > 63:
            raise InputError(f"alarm {number} has not been raised")
        by, note, name = (None if text is None else _sendable(text) for text in (by, note, name))
        return cls(str(action), number, login_name() if by is None else by, note, seconds, name)


def _sendable(text: object) -> str:
    """A command's argument may hold bytes that are no UTF-8."""
    return str(text).encode(errors="replace").decode()


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError, ImportError):  # in a container, a user need not have a name
        if sys.platform == "win32":
            return "unknown"
        return f"user {os.getuid()}"


Entry: TypeAlias = (
    Block | Readings | Labelling | Sample | Actuation | Tick | Stop | Shortfall | Configure | Pooling | Handling
)
