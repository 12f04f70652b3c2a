"""All that a join remembers: its sensors, and the items that wait for parts. Snapshots store it field by field."""

import math

from msgspec import Struct, field

from beltwise.detectors.block import Stamp
from beltwise.stream.pipeline.odometer import Odometer
from beltwise.stream.pipeline.source import SourceState

REMEMBERED = 10_000
"""Items that were decided without a part, and each sensor's keys. A part that is later than that begins a new item."""


class SensorPart(Struct, gc=False):
    """What one sensor saw of one item."""

    sensor: str
    values: list[float]
    """Of its channels. All are missing if the part may be cut short."""
    key: Stamp
    time: Stamp
    position: Stamp
    travel: float
    """How far the belt had run when the item was at the offset 0. NaN if that is unknown."""
    length: float
    """From its first position to its last."""
    context: str | None
    arrived: float
    """The uptime."""
    name: str = ""
    """Its key as text, in which 7 and 7.0 are alike."""
    number: int = 0
    """Its place among its sensor's parts."""
    is_echo: bool = False
    """It may be only more of the part before it."""


class JoinedItem(Struct, eq=False):
    serial: int
    began: float
    """The uptime at its first part."""
    travel: float
    parts: dict[str, SensorPart]
    numbers: dict[str, int]
    """Of each sensor's latest part when it began."""
    is_decided: bool = False
    rival: tuple[str, float] | None = None
    """A sensor that may yet send a nearer part, and the travel up to which it may."""


class DoubtfulPart(Struct):
    """It seems to be late. But after an outage, so does one that belongs to a later lap."""

    part: SensorPart
    next_serial: int
    belt: float
    """The next serial number, and how far the other sensors had seen the belt run, when it came."""
    is_counted: bool


class SensorState(Struct):
    source: SourceState
    odometer: Odometer = field(default_factory=Odometer)
    is_aligned: bool = False
    """Its odometer counts the same laps as the others'."""
    passed: float = -math.inf
    """No more of its parts will have less travel."""
    latest: SensorPart | None = None
    context: str | None = None
    joined: int = -1
    """The serial number of the newest item that has its part."""
    missed: int = 0
    """How many items since that one were decided without it."""
    doubtful: dict[str, DoubtfulPart] = field(default_factory=dict)
    """Oldest first."""
    keys: dict[str, tuple[int, float]] = field(default_factory=dict)
    """The number and the time of the latest part with each."""
    loops: list[tuple[int, float]] = field(default_factory=list)
    """The parts and the seconds from one use of a key to the next, for the latest keys that came again."""
    partners: dict[str, int] = field(default_factory=dict)
    """For each other sensor, the highest number of its parts that were joined with this one's."""
    lags: dict[str, float] = field(default_factory=dict)
    """And the seconds from that sensor's time to this one's, on the latest such item."""
    decided: int = -1
    """The highest number of its parts that have been decided."""
    sent: int = 0
    """The number of its next part."""
    unidentified: dict[int, JoinedItem] = field(default_factory=dict)
    """Its parts without a key or a position, by number, each as an item of its own."""
    last_shared: dict[str, int] = field(default_factory=dict)
    """For each other sensor, the number of its part in the latest decided item that had this one's too, plus
    the objects that this one is known to have missed since."""
    keyless_until: int = -1
    """The number of the frame that would go on with its latest run of frames without a key."""
    alone: float = 0.0
    """The share of its latest parts that found no other."""
    slip: float = 0.0
    """How much further down the belt than its offset it has seen the latest items, by the first sensor's positions."""


class JoinState(Struct):
    sensors: dict[str, SensorState] = field(default_factory=dict)
    waiting: dict[int, JoinedItem] = field(default_factory=dict)
    """By serial number, oldest first."""
    incomplete: dict[int, JoinedItem] = field(default_factory=dict)
    """Likewise those that were decided without some part, so that it is known for late if it comes."""
    next_serial: int = 0
    progress: list[tuple[float, float]] = field(default_factory=list)
    """The belt's travel, rising, each with the uptime at which it was first heard."""
    heard: float = 0.0
    """The uptime at the latest position."""
    spacings: list[float] = field(default_factory=list)
    """The latest distances from one part of a sensor to its next."""
    in_order: int = 0
    """How many parts in a row have come in the order of the belt."""
    said: list[tuple[str, str]] = field(default_factory=list)
    """The troubles that have been reported, each with its sensor. One that is a condition is here while it lasts."""
