"""The settings that turn a sensor's frames into items. They are saved with the model."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from beltwise.detectors.segmenters.kinds import EACH_FRAME, SegmenterTable
from beltwise.detectors.settings import Settings

WindowFeature = Literal["mean", "deviation", "spread", "energy", "slope", "min", "max", "difference", "roughness"]


class Channel(Settings):
    """One raw channel."""

    references: list[tuple[float, float]] = []
    """Pairs of [reading, true value]. One corrects the offset, two the gain too, and more the non-linearity."""
    saturates: tuple[float, float] | None = None
    """[low, high]: a reading at or beyond these is missing."""
    stuck_frames: NonNegativeInt | None = None
    """Replaces `front_end.stuck_frames`; 0 for a channel that may rest."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(low[0] == high[0] for low, high in pairwise(sorted(self.references))):
            raise ValueError("two references have the same reading; keep one, or their mean")
        if self.saturates and self.saturates[0] >= self.saturates[1]:
            raise ValueError("saturates is not [low, high]; swap the two")
        return self


class Level(Settings):
    """How the baseline follows one channel."""

    frames: PositiveInt
    """About how many frames it averages."""
    start: float | None = None
    """Where it begins. By default at the first reading."""
    reach: PositiveFloat | None = None
    """It stands still from when the channel is further away than this, until that is halfway back."""
    recent: PositiveInt | None = None
    """About how many frames are averaged to tell how far away it is. By default a fortieth of `frames`."""


class Baseline(Settings):
    """A slowly moving level that is subtracted from some channels."""

    channels: list[str] | None = None
    """The channels that it follows. By default all continuous features but those that show presence."""
    frames: PositiveInt = 500
    """About how many frames it averages."""
    presence: str | None = None
    """Follow only the empty belt, where this channel is at most `empty`. Without it, follow every frame."""
    empty: float = 0.2
    """See `presence`."""
    wandering_frames: PositiveInt | None = None
    """Replaces `frames` for the channels that wander in training, which are thus judged by their changes."""
    hold: PositiveFloat | None = None
    """Stand still while a channel's recent mean is this many of its standard deviations away, so that a fault is not
    absorbed. A channel whose level varies in training by more than its noise explains gets more room."""
    dead_band: bool = False
    """Within `hold`, subtract a channel's recent mean in place of its level. A shift then shows either whole or not
    at all, and the model judges the rest by its changes."""
    accept_frames: PositiveInt | None = None
    """A step just beyond `hold` becomes the new level after so many frames, one twice as large after four times as
    many, and so on. By default none ever does."""
    levels: dict[str, Level] = {}
    """What training makes of `wandering_frames` and `hold` for each channel."""


class Window(Settings):
    """Framing of raw samples: every `step` of them gives one frame, which describes the last `length`."""

    length: Annotated[int, Field(ge=2, le=65_536)]
    """Samples in a window."""
    step: PositiveInt = 1
    """Samples between windows."""
    features: list[WindowFeature] = ["mean", "spread"]
    """For each channel. `difference` is the last sample less the first, and `roughness` the mean squared step.
    `spread` is the log of the standard `deviation`, and `energy` and `roughness` are logs too."""
    bands: list[tuple[NonNegativeFloat, PositiveFloat]] = []
    """[low, high) frequency ranges, whose log power is taken for each channel."""
    rate: PositiveFloat = 1.0
    """Samples a second, which gives `bands` and `slope` their unit."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.step > self.length:
            raise ValueError("step is above length, so samples would be passed over; lower it")
        if not self.features and not self.bands:
            raise ValueError("there is nothing to compute; give features or bands")
        for low, high in self.bands:
            if not any(low <= line * self.rate / self.length < high for line in range(self.length // 2 + 1)):
                raise ValueError(
                    f"the band [{low:g}, {high:g}] holds no frequency, since a window's are "
                    f"{self.rate / self.length:.3g} apart and end at {self.rate / 2:g}; "
                    "suit the bands and the length to the rate"
                )
        return self


class FrontEnd(Settings):
    """In order: health checks, corrections, the baseline, derived features, windows."""

    stuck_frames: NonNegativeInt = 0
    """A channel that repeats its reading this often in a row is missing until it moves. 0 turns the check off."""
    silent_frames: PositiveInt = 100
    """A channel that is missing or saturated for this many frames in a row is reported."""
    channels: dict[str, Channel] = {}
    baseline: Baseline | None = None
    derived: dict[str, str] = {}
    """New features by name, such as `density = "weight / diameter ** 3"`. They may use + - * / **, `abs`, `log`,
    `sqrt`, and quotes around a name with spaces."""
    window: Window | None = None
    keep: list[str] | None = None
    """The outputs that the model is trained on. By default all of them."""

    def with_channels(self, changes: Mapping[str, Channel]) -> Self:
        """What a change leaves unset stays as it is: new references do not switch a health check off."""
        channels = dict(self.channels)
        for name, change in changes.items():
            channels[name] = channels.get(name, Channel()).model_copy(update=change.given)
        return self.model_copy(update={"channels": channels})


class Feed(Settings):
    """What a model remembers of the way in which its training items were made."""

    inputs: list[str] = []
    """The raw channels that the front end reads."""
    front_end: FrontEnd | None = None
    segmenter: SegmenterTable = EACH_FRAME
    item_column: str | None = None

    @property
    def watched(self) -> list[str]:
        """The channels that a gate or a baseline reads, which need not be features."""
        baseline = self.front_end.baseline if self.front_end else None
        return [name for name in (self.segmenter.watched_channel, baseline.presence if baseline else None) if name]
