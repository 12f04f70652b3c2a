"""A plant's state folder holds a folder for each line, under the line's name."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from beltwise.configs.schema import CONFIG_NAME, Config, read_config
from beltwise.detectors.errors import InputError
from beltwise.stream.clients.control import status_of

_ASKED_AT_ONCE, _SECONDS_TO_ANSWER = 32, 3.0


class Line(NamedTuple):
    file: Path
    config: Config
    state: Path


def holds_a_line(state: Path) -> bool:
    """Whether a service has ever claimed this very folder."""
    return (state / "lock").exists()


def name_of_line(config_file: Path) -> str:
    """After its file or, if that has the usual name, after its folder."""
    whole = config_file.resolve()
    return whole.name if whole.is_dir() else whole.parent.name if whole.name == CONFIG_NAME else whole.stem


def folder_of_config(config_file: Path) -> str:
    """Its whole path, since `north/cfg` is not `south/cfg`."""
    whole = config_file.resolve()
    return str(whole if whole.is_dir() else whole.parent)


def planned(config_files: Sequence[Path], state: Path) -> dict[str, Line]:
    if holds_a_line(state):
        raise InputError(f"{state} holds a single line; move all that into a subfolder of the line's name")
    lines: dict[str, Line] = {}
    taken: set[Path] = set()
    for path in config_files:
        config, name = read_config(path.absolute()), name_of_line(path)
        folder = config.service.state if "state" in config.service.model_fields_set else state.absolute() / name
        if name in lines:
            raise InputError(f"two lines would be named {name!r}; rename a config or its folder")
        if (real := folder.resolve()) in taken:
            raise InputError(f"two lines would keep their state in {folder}; give each its own service.state")
        taken.add(real)
        lines[name] = Line(path.absolute(), config, folder)
    return lines


def link(state: Path, lines: Mapping[str, Line]) -> None:
    """So that a line whose config keeps its state elsewhere is found with the others."""
    for name, line in lines.items():
        if (inside := state / name).resolve() != line.state.resolve() and (inside.is_symlink() or not inside.exists()):
            state.mkdir(mode=0o700, parents=True, exist_ok=True)
            inside.unlink(missing_ok=True)
            inside.symlink_to(line.state)


def lines_in(state: Path) -> dict[str, Path]:
    """Nothing, if it is the folder of a single line."""
    locks = [] if holds_a_line(state) else sorted(state.glob("*/lock"))
    return {lock.parent.name: lock.parent for lock in locks}


def status_or_none(state: Path) -> dict[str, Any] | None:
    try:
        return status_of(state, _SECONDS_TO_ANSWER)
    except (InputError, OSError):
        return None


def statuses(folders: Mapping[str, Path]) -> dict[str, dict[str, Any] | None]:
    with ThreadPoolExecutor(_ASKED_AT_ONCE) as askers:
        return dict(zip(folders, askers.map(status_or_none, folders.values()), strict=True))
