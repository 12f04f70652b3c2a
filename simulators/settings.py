"""The tables of a scenario file. `Scenario` checks them against each other."""

from typing import Annotated, TypeAlias

import numpy as np
from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from beltwise.detectors.settings import Settings
from beltwise.detectors.training.defining import Matrix, Rows


def _rising(bounds: tuple[int, int]) -> tuple[int, int]:
    if not 1 <= bounds[0] <= bounds[1] <= 1000:
        raise ValueError(f"{list(bounds)} is no range of frames; give [fewest, most], each from 1 to 1000")
    return bounds


FrameRange: TypeAlias = Annotated[tuple[int, int], AfterValidator(_rising)]
Chance: TypeAlias = Annotated[float, Field(ge=0, le=1)]


class Station(Settings):
    """One of several sensors along the belt. It sees the items alone, and not the belt between them."""

    features: tuple[str, ...] = Field(min_length=1)
    offset: NonNegativeInt = 0
    """How far down the belt it stands, in the encoder's counts."""
    once: bool = False
    """It takes one frame of each item, as a scale does."""
    missed: Chance = 0
    """The share of items of which it sends nothing."""


class Encoder(Settings):
    step: PositiveInt = 10
    """Counts from one frame to the next."""
    wrap: PositiveInt | None = None


class Pose(Settings):
    """A way in which an item of any class may lie while it passes."""

    share: PositiveFloat = 1
    """How common it is, relative to the other poses."""
    matrix: Matrix | None = None
    """Multiplies the feature vector: a rotation or a viewing angle."""
    scale: dict[str, PositiveFloat] = Field(default_factory=dict)
    """Then multiplies the named features: a nearer item, or a partly hidden one."""
    deformation: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """The standard deviation of a random change to the named features, drawn once for each item."""

    @field_validator("matrix")
    @classmethod
    def _invertible(cls, matrix: Rows | None) -> Rows | None:
        if matrix and np.linalg.matrix_rank(matrix) < len(matrix):
            raise ValueError("it is singular; make its rows independent")
        return matrix


class Belt(Settings):
    """How items are spaced."""

    item_frames: FrameRange = (4, 8)
    """The fewest and most frames that an item lasts, at speed 1."""
    gap_frames: FrameRange = (3, 7)
    """The fewest and most frames of empty belt after an item, at speed 1."""
    speed: Annotated[float, Field(ge=0.1)] = 1
    """Divides both lengths, which are then rounded up."""
    touching: Chance = 0
    """The share of items that the next one follows with no gap."""
    dip: Chance = 0.3
    """How far presence falls, for one frame, where two items touch."""


class SensorChannel(Settings):
    """One channel reads `offset + curve(gain * truth + noise)`."""

    noise: NonNegativeFloat = 0
    """The standard deviation of the noise on each frame."""
    gain: PositiveFloat = 1
    """Multiplies the true value."""
    offset: float = 0
    """Is added to every reading, on empty belt too."""
    bend: NonNegativeFloat = 0
    """The curve is `asinh(bend * x) / bend`: straight at 0, and reading 12% low at `x = 1 / bend`."""
    dropout: Chance = 0
    """The share of readings that are missing."""
    stuck: Chance = 0
    """The share of items during which the channel reads just its offset."""


class Labels(Settings):
    """What the inspector reports."""

    delay: NonNegativeInt = 0
    """How many more items pass before an item's label arrives."""
    share: Chance = 1
    """The share of items that get a label."""
    wrong: Chance = 0
    """The share of labels that name another class."""


class Conditions(Settings):
    """All that may change while the line runs."""

    mix: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """How common each class is, relative to the others. A class left out does not occur."""
    belt: Belt = Field(default_factory=Belt)
    """How items are spaced."""
    sensor: dict[str, SensorChannel] = Field(default_factory=dict)
    """The flaws of each channel, by name. A channel left out is perfect."""
    lost_frames: Chance = 0
    """The share of frames that never arrive."""


class Change(Conditions):
    """New values for the settings that it names. A `mix` replaces the whole mix."""

    at: NonNegativeInt
    """The number of the item at which it starts."""
    over: NonNegativeInt = 0
    """How many items the ramp takes; 0 is at once."""
