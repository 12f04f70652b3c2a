"""Reading settings from TOML files."""

import tomllib
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, ValidationInfo

from beltwise.detectors.errors import InputError
from beltwise.detectors.settings import Settings, one_line_errors

SettingsT = TypeVar("SettingsT", bound=Settings)


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "."), path.expanduser())


ConfigPath = Annotated[Path, AfterValidator(_beside_the_file)]
"""A path that is relative to the file that names it."""


def read_settings(path: Path, schema: type[SettingsT]) -> SettingsT:
    """Validators find the file's folder in the context, to resolve the paths that it names."""
    try:
        content = path.read_bytes()
        document = tomllib.loads(text := content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except ValueError as error:
        quoting = ". Text with a backslash, such as a Windows path, needs 'single quotes'" * (b"\\" in content)
        raise InputError(f"{path}: {error}; mend it, and save it as TOML in UTF-8{quoting}") from None
    if not text.strip():  # a failed copy or redirection must not put a line on the defaults
        raise InputError(f"{path} is empty; write the settings into it or, to mean the defaults, a comment")
    with one_line_errors(str(path)):
        return schema.model_validate(document, context={"folder": path.parent})
