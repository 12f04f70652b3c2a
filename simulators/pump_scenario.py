"""A pump's scenario: how it is run, how it drifts, and what goes wrong when."""

import tomllib
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from beltwise import configs
from beltwise.configs.files import read_settings
from beltwise.detectors.settings import Settings

_PRESETS = Path(configs.__file__).parent / "scenarios" / "machines"


class PumpMode(Settings):
    speed: Annotated[float, Field(ge=0, le=1.2)]
    """As a share of the rated speed."""
    share: NonNegativeFloat = 1
    """How common it is, relative to the other modes."""


class PumpFault(Settings):
    kind: Literal[
        "clogged_strainer", "throttled_valve", "leak", "cavitation", "unbalance", "dry_bearing", "gauge_drift"
    ]
    at: NonNegativeInt
    """The frame at which it starts."""
    over: NonNegativeInt = 0
    """How many frames it takes to grow; 0 is at once."""
    lasts: PositiveInt = 400
    """The frames until it is mended."""
    size: Annotated[float, Field(gt=0, le=5)] = 1
    """Multiplies its cause."""


class PumpScenario(Settings):
    base: str | None = None
    """The preset to start from. Each key that is given replaces its whole value."""
    modes: dict[str, PumpMode]
    mode_hours: tuple[Annotated[float, Field(ge=0.01)], PositiveFloat]
    """The shortest and the longest stay in a mode."""
    daily_swing: NonNegativeFloat
    """Of the room's temperature about its mean, in kelvin."""
    wear_a_day: Annotated[float, Field(ge=0, le=1)]
    """The share of its head that the impeller loses."""
    faults: tuple[PumpFault, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _start_from_base(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("base") not in pump_presets():
            return given
        return load_pump(given["base"]).model_dump() | given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not any(mode.speed and mode.share for mode in self.modes.values()):
            raise ValueError("modes: the pump never runs; give one a speed and a share above 0")
        if self.mode_hours[0] > self.mode_hours[1]:
            raise ValueError("mode_hours: the shortest is above the longest; swap the two")
        for before, after in pairwise(self.faults):
            if after.at < before.at + before.lasts:
                raise ValueError(f"faults: the one at {after.at} starts before the last is mended; move it")
        return self


def pump_presets() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.toml"))


def is_pump(name: str | Path) -> bool:
    """Whether it is a pump's preset, or a file that has one as its base. Any other scenario is a belt's."""
    preset: object = str(name)
    if preset not in pump_presets():
        with suppress(OSError, ValueError):  # the belt's reader says what is wrong
            preset = tomllib.loads(Path(name).read_text("utf-8-sig")).get("base") if Path(name).is_file() else None
    return preset in pump_presets()


def load_pump(name: str | Path) -> PumpScenario:
    """Read a preset by its name, or a file by its path."""
    return read_settings(_PRESETS / f"{name}.toml" if str(name) in pump_presets() else Path(name), PumpScenario)
