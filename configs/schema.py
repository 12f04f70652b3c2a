"""A whole config file."""

from pathlib import Path
from typing import Self

from pydantic import model_validator

from beltwise.configs.files import ConfigPath, read_settings
from beltwise.configs.line import LineSettings
from beltwise.configs.service import Serving
from beltwise.detectors.settings import Settings
from beltwise.detectors.training.settings import Training

CONFIG_NAME = "beltwise.toml"
PRESETS = Path(__file__).parent / "presets"


class Columns(Settings):
    """The columns of a table, for the commands that read one."""

    label: str = "label"
    """Each row's class."""
    item: str | None = None
    """Each run of equal values is one item; an empty cell lies between items."""
    features: list[str] | None = None
    """By default every column of numbers that is not an id, a time or a row number."""
    ignore: list[str] = []
    """Columns to leave out of that default."""
    group: str | None = None
    """A batch or recording. Training holds each out whole; scoring and sending treat each as a source."""
    time: str | None = None
    """Training then validates forward in time, and decisions carry it."""
    context: str | None = None
    """Each frame's lane, lamp or product."""
    weight: str | None = None
    """How many items a row counts as, in training."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.features is not None and self.ignore:
            raise ValueError("features and ignore exclude each other; keep one")
        return self


class Config(LineSettings):
    model: ConfigPath | None = None
    """The model that `run` serves. Without one, it starts from nothing, on the features in `data.features`."""
    data: Columns = Columns()
    training: Training = Training()
    service: Serving = Serving()

    @property
    def line(self) -> LineSettings:
        """Just the part that a pipeline takes."""
        return LineSettings(
            **{name: getattr(self, name) for name in self.model_fields_set & set(LineSettings.model_fields)}
        )


def config_at(path: Path) -> Path:
    """A folder stands for the config that `beltwise init` wrote into it."""
    return path / CONFIG_NAME if path.is_dir() else path


def read_config(path: Path | None) -> Config:
    return Config() if path is None else read_settings(config_at(path), Config)
