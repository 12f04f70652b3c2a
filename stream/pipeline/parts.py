"""All that a join remembers. Snapshots store it field by field. A sensor is named by its place along the belt."""

import math

from msgspec import Struct, field

from beltwise.detectors.block import Stamp
from beltwise.stream.pipeline.odometer import Odometer
from beltwise.stream.pipeline.source import SourceState

REMEMBERED = 10_000
"""Items that were decided without a part, and each sensor's keys. A part that is later than that begins a new item."""
TRAVEL, TIME, ARRIVAL = range(3)
"""A part's marks, the most telling first."""


class Part(Struct, gc=False, array_like=True):
    """What one sensor saw of one item."""

    sensor: int
    values: list[float]
    """Of its channels. All are missing if the part may be cut short."""
    key: Stamp
    time: Stamp
    position: Stamp
    context: str | None
    marks: tuple[float, float, float]
    """Its travel, its own time in seconds, and the uptime at which it came. NaN where unknown."""
    travel: float
    """How far the belt had run when the item was at the offset 0, in the laps that all the sensors count."""
    length: float = 0.0
    """From its first position to its last."""
    is_echo: bool = False
    """It may be only more of an earlier part. If no other sensor saw it, it is no item."""
    name: str | int | None = None
    """What it is looked up by. None if its key or position was not read."""
    number: int = -1
    """Its place among its sensor's parts."""
    to_duplicate: float = math.inf
    """How many parts away its sensor has used the same key."""


def no_part(sensor: int) -> Part:
    """It stands before the sensor's first."""
    return Part(sensor, [], None, None, None, None, (0.0, math.nan, math.nan), math.nan)


class Gap(Struct, gc=False):
    """What two sensors sent between two of their pairs, seen from one of them."""

    sensor: int
    own: tuple[int, int]
    others: tuple[int, int]
    """Ranges of numbers."""
    lag: float
    """Between the two sensors, if that was the same before and after."""
    pairs: int
    """How many they had made by then."""


class JoinedItem(Struct, eq=False, gc=False):
    serial: int
    first: Part
    """Of its parts, the one that came first."""
    parts: list[Part | None]
    lacking: int
    """How many of them are None."""
    holds: int = 0
    """How many of its pairs of parts have yet to be confirmed."""
    is_doubtful: bool = False
    decided: float = math.inf
    """The uptime at its decision."""
    gaps: dict[int, Gap] | None = None
    """By each sensor that has gone past it."""
    unread: tuple[int, ...] = ()
    """The sensors that seem to have seen it, and did not identify it."""


class Hold(Struct, gc=False):
    """A pair that is out of sequence, until the next parts show why."""

    serial: int
    skipped: list[tuple[int, int]]
    """The sensor and the number of the first part that it leaves over on each side."""
    is_suspect: bool
    """Something suggests that one of those is the true partner."""
    is_misplaced: bool
    until: float
    """The uptime by which a better part would have come."""


class LatePairs(Struct):
    """Pairs of a sensor that seems to be half a lap or more behind another. It may as well have been away."""

    sensor: int
    anchor: list[Part]
    """The link's, before them."""
    since: float
    lead: float
    """The uptime, and by how many laps the other sensor led, when it was last seen to gain."""
    number: int
    """Of the sensor's part at that time."""
    level_at: int | None = None
    """How many parts the other sensor had sent when this one drew level."""
    is_doubted: bool = False
    serials: dict[int, bool] = field(default_factory=dict)
    """Of their items, each with whether it is still held."""


class LinkState(Struct):
    """How two sensors' sequences of parts are aligned. Each list has the upstream sensor's first."""

    anchor: list[Part]
    """The furthest parts that have been paired."""
    proven: list[Part]
    """The latest pair whose lap is known."""
    mark: int = TRAVEL
    """The most telling one that both have. The next two are in its unit."""
    spacing: float = math.nan
    """From one item to the next."""
    scatter: float = 0.0
    """By how much the lag changes from one pair to the next."""
    lead: float = 0.0
    """How many items lie between the sensors."""
    pairs: int = 0
    last_gap: int = 0
    """How many pairs there had been when parts were last left over."""
    overtaking: float = 0.0
    """The share of the latest pairs that were out of order."""
    depth: float = 0.0
    """By how many places, at most."""
    probation: int = 0
    """How many pairs in a row must fit, before any is believed again."""
    travels: list[list[float]] = field(default_factory=lambda: [[], []])
    """Of each sensor's latest parts up to the anchor, in a join by position."""
    swept: list[int] = field(default_factory=lambda: [0, 0])
    """No part with a lower number can be the other half of one that is still to be decided."""
    held: list[Hold] = field(default_factory=list)
    backlog: LatePairs | None = None


class SensorState(Struct):
    source: SourceState
    odometer: Odometer = field(default_factory=Odometer)
    latest: Part | None = None
    sent: int = 0
    """The number of its next part."""
    context: str | None = None
    waiting: dict[int, JoinedItem] = field(default_factory=dict)
    """The undecided items that it began, by serial number, oldest first."""
    joined: int = -1
    """The serial number of the newest item that has its part."""
    missed: int = 0
    """How many items since that one were decided without it."""
    keys: dict[str, int] = field(default_factory=dict)
    """The number of the latest part with each."""
    loops: list[float] = field(default_factory=list)
    """For its latest parts, how many parts earlier the key was used. Empty while keys do not come again."""
    keyless_until: int = -1
    """The number of the frame that would go on with its latest run of frames without a key."""
    alone: float = 0.0
    """The share of its latest parts that found no other."""
    slip: float = 0.0
    """How much further down the belt than its offset it has seen the latest items, by the first sensor's positions."""


class JoinState(Struct):
    sensors: dict[str, SensorState] = field(default_factory=dict)
    links: list[LinkState] = field(default_factory=list)
    """One for each two sensors."""
    remembered: dict[int, JoinedItem] = field(default_factory=dict)
    """Decided items that were in doubt or lacked a part, which is then known for late if it comes."""
    passed: list[int] = field(default_factory=list)
    """The serial numbers of the items that all the sensors that they lack have gone past."""
    next_serial: int = 0
    progress: list[tuple[float, float]] = field(default_factory=list)
    """The belt's travel, rising, each with the uptime at which it was first heard."""
    heard: float = 0.0
    """The uptime at the latest position."""
    said: list[tuple[str, str]] = field(default_factory=list)
    """The troubles that have been reported, each with its sensor. One that is a condition is here while it lasts."""
