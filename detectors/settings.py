"""The base of every group of settings, whether it comes from a file or from Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from beltwise.detectors.errors import InputError, suggestion


class Settings(BaseModel):
    """Frozen and strict about names. The docstring under a field is its help."""

    # With `use_attribute_docstrings`, every command would parse the source of every group as it starts.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    if not TYPE_CHECKING:  # type checkers keep the signature that pydantic derives from the fields

        def __init__(self, **settings):
            with one_line_errors():
                super().__init__(**settings)

        # Validating a nested group must not come through here, or errors would lose their path.
        __init__.__pydantic_base_init__ = True

    @property
    def given(self) -> dict[str, Any]:
        """The settings that were stated, as against left at their defaults."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {suggestion(str(key), cls.model_fields)}")
        return given


@contextmanager
def one_line_errors(place: str = "") -> Iterator[None]:
    """Turn pydantic's report into an `InputError` about its first fault."""
    try:
        yield
    except ValidationError as report:
        fault = report.errors()[0]
        cause = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "missing":
            cause = "it is missing; add it"
        elif fault["type"] != "value_error":
            cause = f"{cause[0].lower()}{cause[1:]}, not {fault['input']!r:.60}"
        path = ".".join(map(str, fault["loc"]))
        raise InputError(": ".join(filter(None, (place, path, cause)))) from None
