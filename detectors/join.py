"""The `join` table of a config. A model that was trained with one remembers it."""

from collections import Counter
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from beltwise.detectors.block import DEFAULT_SOURCE
from beltwise.detectors.errors import listing
from beltwise.detectors.segmenters.kinds import EACH_FRAME, SegmenterTable
from beltwise.detectors.settings import Settings


class JoinedSensor(Settings):
    """One source. What it sends for an item is a part, and a part of several frames counts as their mean."""

    channels: Annotated[list[str], Field(min_length=1)]
    """What its frames hold, in order. A name that two sensors share makes the features `SENSOR.NAME`."""
    offset: float = 0
    """How far down the belt it stands, in the encoder's units."""
    segmenter: SegmenterTable = EACH_FRAME
    """What cuts its frames into parts: a table like `[segmenter]`, of kind `frame`, `key`, `gate` or `trigger`."""
    wait: PositiveFloat | None = None
    """Replaces the join's `wait` for this sensor's parts."""
    required: bool = False
    """Without its part an item gets the fallback, even if the others seem enough to judge it."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        segmenter = self.segmenter
        if segmenter.hmm_settings or segmenter.items_are_faults or segmenter.early_confidence:
            raise ValueError(
                "a part is cut before any model sees it; use frame, key, gate or trigger, and no confidence"
            )
        if len(set(self.channels)) < len(self.channels):
            raise ValueError("a channel is listed twice; list it once")
        return self

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """Its channels, then any other that its segmenter watches."""
        return tuple(dict.fromkeys([*self.channels, *filter(None, [self.segmenter.watched_channel])]))


class Join(Settings):
    """Several sensors see each item, and their parts make one frame. List the sensors in the order of the belt."""

    by: Literal["key", "position"] = "key"
    """`key`: parts of one item have the same key. `position`: the same position, less each sensor's offset."""
    no_read: list[str] = ["NoRead", "NOREAD", "NO READ", "NO_READ", "noread"]
    """What a reader sends as the key when it cannot read one."""
    tolerance: PositiveFloat | None = None
    """By how much the positions of one item's parts may differ. Within it, the nearest are joined."""
    wrap: PositiveFloat | None = None
    """The encoder's range, if it starts over: 65536 for 16 bits."""
    wait: PositiveFloat = 5
    """Seconds for a missing part. They count from when positions show that the item has passed that sensor or, without
    positions and offsets, from its first part."""
    standstill: PositiveFloat = 600
    """Seconds without any position after which the items between two sensors wait no more."""
    source: str = DEFAULT_SOURCE
    """The source of the decisions."""
    max_items: Annotated[int, Field(gt=0, le=10**7)] = 100_000
    """That wait for parts. Beyond it, the oldest is decided as it is."""
    sensors: Annotated[dict[str, JoinedSensor], Field(min_length=2)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.by == "position" and self.tolerance is None:
            raise ValueError("a join by position needs a tolerance; give one, in the encoder's units")
        if self.source in self.sensors:
            raise ValueError(f"{self.source!r} is a sensor and the source of the decisions too; set another source")
        if self.wrap and self.span + (self.tolerance or 0) >= self.wrap / 2:
            raise ValueError("the sensors are half of wrap apart, so ahead and behind look alike; use a wider counter")
        if twice := [name for name, count in Counter(self.channels).items() if count > 1]:
            raise ValueError(f"two channels would be named {listing(twice)}; rename one")
        return self

    @cached_property
    def features(self) -> dict[str, list[str]]:
        """Each sensor's channels as the joined frame names them, with the sensors in the order of the belt."""
        uses = Counter(channel for sensor in self.sensors.values() for channel in sensor.channels)
        return {
            name: [f"{name}.{channel}" if uses[channel] > 1 else channel for channel in sensor.channels]
            for name, sensor in sorted(self.sensors.items(), key=lambda each: each[1].offset)
        }

    @cached_property
    def channels(self) -> list[str]:
        return [name for own in self.features.values() for name in own]

    @property
    def span(self) -> float:
        offsets = [sensor.offset for sensor in self.sensors.values()]
        return max(offsets) - min(offsets)

    def wait_for(self, sensor: str) -> float:
        return self.sensors[sensor].wait or self.wait

    def levels_of(self, sensor: str, categories: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        """A model's `categories` by the sensor's own names."""
        names = zip(self.sensors[sensor].channels, self.features[sensor], strict=True)
        return {own: categories[joined] for own, joined in names if joined in categories}

    def carries_on_from(self, other: "Join") -> bool:
        """Whether parts that wait under the other can go on waiting under this."""

        def shape(join: Join) -> tuple[object, ...]:
            sensors = [(name, join.sensors[name].channels, join.sensors[name].segmenter) for name in join.features]
            return join.by, join.wrap, join.source, sensors

        return shape(self) == shape(other)
