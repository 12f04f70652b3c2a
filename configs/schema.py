"""A whole config file."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import NonNegativeInt, field_validator, model_validator

from beltwise.configs.files import ConfigPath, read_settings
from beltwise.configs.line import LineSettings
from beltwise.configs.service import Serving
from beltwise.detectors.settings import Settings
from beltwise.detectors.training.settings import Training

CONFIG_NAME = "beltwise.toml"
DATE_ORDERS = "day-first", "month-first", "year-first"
PRESETS = Path(__file__).parent / "presets"


class FileFormat(Settings):
    """How a file is written, where it does not show that itself."""

    header: NonNegativeInt | list[str] | None = None
    """The line that names the columns, from 1; 0 if none does; or the names themselves."""
    footer: NonNegativeInt | None = None
    """How many lines at the end are no data."""
    missing: list[float | str] = []
    """Codes for a missing value, such as `[-9999, "Bad Input"]`."""
    encoding: str | None = None
    """Such as `cp1250` or `cp932`. UTF-8, UTF-16 and Windows-1252 need none."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other one may then group thousands."""
    time_format: str | None = None
    """`day-first`, `month-first`, `year-first`, or a pattern such as `%d.%m.%Y %H:%M:%S`."""
    sheet: str | None = None
    """Of a workbook. By default the largest that is not hidden."""

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"{encoding!r} is not an encoding; name one such as cp1252 or cp932") from None
        return encoding

    @field_validator("time_format")
    @classmethod
    def _is_a_format(cls, given: str | None) -> str | None:
        if given is not None and given not in DATE_ORDERS and "%" not in given:
            raise ValueError(f"{given!r} is no format; use {', '.join(DATE_ORDERS)}, or a pattern such as %d.%m.%Y")
        return given

    @property
    def missing_words(self) -> list[str]:
        return [code.strip().lower() if isinstance(code, str) else f"{code:.15g}" for code in self.missing]

    @property
    def missing_numbers(self) -> list[float]:
        return [float(code) for code in self.missing_words if re.fullmatch(r"[+-]?\d+\.?\d*(e[+-]?\d+)?|-?inf", code)]


class Columns(FileFormat):
    """The columns of a table, and how its file is written, for the commands that read one."""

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
    position: str | None = None
    """The belt's encoder. Decisions carry it, and a join goes by it."""
    context: str | None = None
    """Each frame's lane, lamp or product."""
    weight: str | None = None
    """How many items a row counts as, in training."""
    tag: str | None = None
    """In a [long-format table](tables.md#long-format-files), each row's channel. Usual titles need no setting."""
    value: str | None = None
    """In a long-format table, each row's reading."""
    quality: str | None = None
    """In a long-format table, whether each reading is good."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.features is not None and self.ignore:
            raise ValueError("features and ignore exclude each other; keep one")
        return self

    @property
    def for_labels(self) -> "Columns":
        """For a file of labels beside the data, which has its letters and dates but not its layout."""
        return Columns(label=self.label, encoding=self.encoding, time_format=self.time_format)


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
