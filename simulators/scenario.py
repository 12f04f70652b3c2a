"""A scenario: one simulated line, read from a preset or from a user's file."""

from collections.abc import Collection, Iterable, Mapping, Sized
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, ValidationInfo, model_validator

from beltwise import configs
from beltwise.configs.files import read_settings
from beltwise.detectors.errors import InputError, listing, suggestion
from beltwise.detectors.training.defining import Component
from beltwise.simulators.pump_scenario import pump_presets
from beltwise.simulators.settings import Change, Conditions, Encoder, Labels, Pose, Station

PRESENCE = "presence"
_RESERVED_COLUMNS = (PRESENCE, "seq", "item", "label")
_PRESETS = Path(configs.__file__).parent / "scenarios"


def _every_error_costs_one(settings: dict[str, Any]) -> dict[str, dict[str, float]]:
    classes = settings.get("densities", ())
    return {truth: {action: float(action != truth) for action in classes} for truth in classes}


class Scenario(Conditions):
    """The items, the conditions at the start, and how those change."""

    base: str | None = None
    """A preset or a file to start from. Tables merge with its tables; other values replace its values."""
    features: tuple[str, ...] = Field(min_length=1)
    """The names of what the sensor measures."""
    densities: dict[str, Annotated[tuple[Component, ...], Field(min_length=1)]] = Field(min_length=1)
    """The Gaussian mixture of each class. A class that is not in the first mix is an unknown kind."""
    poses: dict[str, Pose] = Field(default_factory=lambda: {"plain": Pose()}, min_length=1)
    """The ways in which an item may lie, by name."""
    loss: dict[str, dict[str, float]] = Field(default_factory=_every_error_costs_one)
    """The cost of each action for each class, unknown kinds included. By default every error costs 1."""
    labels: Labels = Field(default_factory=Labels)
    """What the inspector reports."""
    frame_rate: PositiveFloat = 100
    """Frames a second, in real time."""
    changes: tuple[Change, ...] = ()
    """The timeline."""
    stations: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Station] = Field(default_factory=dict)
    """Several sensors that share out the features, in place of one."""
    encoder: Encoder = Field(default_factory=Encoder)

    @property
    def channels(self) -> tuple[str, ...]:
        return (*self.features, PRESENCE)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted(self.densities))

    @property
    def priors(self) -> dict[str, float]:
        """The mix at the start, which leaves out unknown kinds."""
        total = sum(self.mix.values())
        return {name: share / total for name, share in sorted(self.mix.items()) if share}

    @model_validator(mode="before")
    @classmethod
    def _start_from_base(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict) or not isinstance(given.get("base"), str):
            return given
        folder = info.context["folder"] if info.context else Path()
        base = read_settings(_locate(given["base"], folder), Scenario)
        return _merged(base.model_dump(exclude_unset=True), given)

    @model_validator(mode="after")
    def _check_features(self) -> Self:
        for name in self.features:
            if name in _RESERVED_COLUMNS or self.features.count(name) > 1:
                raise ValueError(f"features: the name {name!r} is taken; rename that feature")
        for name, components in self.densities.items():
            for index, component in enumerate(components):
                self._check_size(f"densities.{name}.{index}.mean", component.mean)
                self._check_size(f"densities.{name}.{index}.covariance", component.covariance)
        shared_out = [name for station in self.stations.values() for name in station.features]
        if self.stations and sorted(shared_out) != sorted(self.features):
            raise ValueError(f"stations: give each of {listing(self.features)} to exactly one")
        for name, pose in self.poses.items():
            self._check_size(f"poses.{name}.matrix", pose.matrix or self.features)
            _check_names(f"poses.{name}", "feature", pose.scale | pose.deformation, self.features)
        return self

    @model_validator(mode="after")
    def _check_conditions(self) -> Self:
        tables: dict[str, Conditions] = {"": self}
        tables |= {f"changes.{index}.": change for index, change in enumerate(self.changes)}
        for place, conditions in tables.items():
            _check_names(f"{place}sensor", "channel", conditions.sensor, self.channels)
            _check_names(f"{place}mix", "class", conditions.mix, self.classes)
            if (conditions is self or conditions.mix) and not any(conditions.mix.values()):
                raise ValueError(f"{place}mix: no class occurs; give a share to one of {listing(self.classes)}")
        _check_names("loss", "class", self.loss, self.classes)
        loss_rows(self.loss, self.classes)
        return self

    def _check_size(self, place: str, entries: Sized) -> None:
        if len(entries) != len(self.features):
            raise ValueError(f"{place}: its size is {len(entries)}; make it {len(self.features)}, to match `features`")


def preset_names() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.toml"))


def load_scenario(name: str | Path) -> Scenario:
    """Read a preset by its name, or a file by its path."""
    try:
        return read_settings(_locate(str(name), Path()), Scenario)
    except RecursionError:
        raise InputError(f"{name}: base: the bases form a loop; remove one of them") from None


def loss_rows(loss: Mapping[str, Mapping[str, float]], classes: Collection[str]) -> list[list[float]]:
    """The losses as (classes, actions sorted by name)."""
    actions = sorted({action for row in loss.values() for action in row})
    for name in classes:
        if not loss.get(name) or len(loss[name]) < len(actions):
            raise InputError(f"loss.{name}: a cost is missing; give one for each action ({listing(actions)})")
    return [[loss[name][action] for action in actions] for name in classes]


def _locate(name: str, folder: Path) -> Path:
    if name in preset_names():
        return _PRESETS / f"{name}.toml"
    with suppress(OSError):
        if (folder / name).exists():
            return folder / name
    if name in pump_presets():
        raise InputError(
            f"scenario {name!r} is a pump, and no belt; name it as a file's own `base`, or use `load_pump`"
        )
    presets = ", ".join([*preset_names(), *pump_presets()])
    raise InputError(f"scenario {name!r} is neither a file nor a preset; use one of {presets}")


def _merged(base: Any, given: Any) -> Any:
    if isinstance(base, dict) and isinstance(given, dict):
        return base | {key: _merged(base.get(key), value) for key, value in given.items()}
    return given


def _check_names(place: str, kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"{place}: unknown {kind} {name!r}; {suggestion(name, known)}")
