"""Arguments that several commands share, and how they override a config file."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar

from typer import Argument, Option

from beltwise.cli.groups import Group, SharedOption
from beltwise.detectors.errors import InputError, listing

if TYPE_CHECKING:
    from beltwise.configs.schema import Config
    from beltwise.detectors.model import Model
    from beltwise.detectors.settings import Settings
    from beltwise.stream.datasets.executors import Executor

SettingsT = TypeVar("SettingsT", bound="Settings")


def ray_option(meaning: str) -> Any:
    return Option("--ray", metavar="ADDRESS", help=meaning)


Data = Annotated[str, Argument(metavar="DATA", help="A table: CSV, Parquet, JSON Lines or xlsx; - for standard input.")]
ManyTables = Annotated[list[str], Argument(metavar="DATA...", help="Tables, or folders of them; - for standard input.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]
ModelOutput = Annotated[Path, Option("--output", "-o", metavar="MODEL", help="Where to write the model.")]
FrameRate = Annotated[float | None, Option("--rate", min=1e-9, metavar="N", help="With --events: frames per second.")]
ConfigFile = Annotated[Path | None, Option("--config", metavar="FILE", help="A config, as `init` writes it.")]
To = Annotated[str, Option("--to", metavar="ENDPOINT", help="The service's --listen endpoint.")]
SourceName = Annotated[str, Option("--source", metavar="NAME", help="The sensor or line.")]
State = Annotated[Path, Option("--state", metavar="DIR", help="The service's state folder.")]
Timeout = Annotated[float | None, Option(min=0, metavar="SECONDS", help="Give up after so long without progress.")]
Rate = Annotated[float | None, Option(min=1e-3, metavar="N", help="Frames per second. By default as fast as they go.")]
Workers = Annotated[int | None, Option(min=1, metavar="N", help="Threads. By default one for each core, up to 8.")]
Cluster = Annotated[str | None, ray_option("Run the tasks on this Ray cluster.")]
SampleRows = Annotated[int | None, Option("--sample", min=1, metavar="ROWS", help="The most rows to hold in memory.")]
AsJson = Annotated[bool, Option("--json", help="Print every figure, as JSON.")]
DEFAULT_STATE = Path("beltwise-state")

Given: TypeAlias = dict[str, Any]
"""Those options of a `Group` that were given, by name."""


def listed(names: str | None) -> list[str] | None:
    return None if names is None else [name.strip() for name in names.split(",") if name.strip()]


def _line_or_names(header: str | None) -> int | list[str] | None:
    return int(header) if header and header.isdecimal() else listed(header)


_of_files = partial(SharedOption, panel="If a file is ambiguous, as under data in a config")
_FILE_FORMAT = Group(
    header=_of_files("LINE|A,B", "The line that names the columns, 0 for none, or the names.", read=_line_or_names),
    footer=_of_files("N", "Lines at the end that are no data.", int),
    missing=_of_files("A,B", "Codes for a missing value.", read=listed),
    encoding=_of_files("NAME", "Such as cp1250 or cp932."),
    decimal=_of_files("MARK", "A point or a comma."),
    time_format=_of_files("FORMAT", "day-first, month-first, year-first, or such as %d.%m.%Y."),
    sheet=_of_files("NAME", "Of a workbook."),
)
_COLUMNS = Group(
    label=SharedOption("COLUMN", "The classes. By default `label`."),
    item=SharedOption("COLUMN", "Each run of equal values is one item."),
    group=SharedOption("COLUMN", "The batch or recording of each row."),
    time=SharedOption("COLUMN", "The time of each row."),
    features=SharedOption("A,B", "Take just these columns.", read=listed),
    ignore=SharedOption("A,B", "Leave these columns out.", read=listed),
)
KEYS = Group(
    key=SharedOption("FILE", "This client's .key_secret file.", Path),
    server_key=SharedOption("FILE", "The service's .key file.", Path),
)


def table(*columns: str) -> Group:
    """Settings of a config's `data`: those that name these columns, and those that say how a file is written."""
    return Group({name: _COLUMNS[name] for name in columns} | _FILE_FORMAT)


def overridden(settings: SettingsT, **options: Any) -> SettingsT:
    """Options that were not given leave the setting as it is."""
    return type(settings)(**settings.given | {name: value for name, value in options.items() if value is not None})


def configured(config_file: Path | None, columns: Given) -> "Config":
    """With these settings of `data`. Either of `features` and `ignore` replaces the config's choice of features."""
    from beltwise.configs.schema import read_config

    config = read_config(config_file)
    anew: dict[str, Any] = {"features": None, "ignore": []} if columns.get("features") or columns.get("ignore") else {}
    return config.model_copy(update={"data": overridden(config.data.model_copy(update=anew), **columns)})


def context_models(config: "Config") -> dict[str, "Model"]:
    from beltwise.detectors.model_file import load

    return {name: load(file) for name, file in config.model_files.items()}


def models_of(main: Path, config: "Config") -> dict[str, "Model"]:
    """By context."""
    from beltwise.detectors.model_file import load
    from beltwise.stream.pipeline.layout import MAIN

    return {MAIN: load(main), **context_models(config)}


def spreading(workers: int | None, cluster: str | None, paths: Sequence[str]) -> AbstractContextManager["Executor"]:
    """Where the tasks on these files are to run."""
    if cluster is None:
        from beltwise.stream.datasets.executors import thread_map

        return thread_map(workers)
    from beltwise.cluster.tasks import ray_map

    if workers:
        raise InputError("--workers is for this machine, and --ray uses the whole cluster; give one of them")
    if any(path == "-" or Path(path).is_fifo() for path in paths):
        raise InputError("a cluster cannot read from a pipe; save the table where all its machines see it")
    return ray_map(cluster)


def one_line(state: Path) -> Path:
    from beltwise.plant.folders import lines_in

    if lines := lines_in(state):
        raise InputError(f"{state} is the folder of a plant; give --state one of {listing(map(str, lines.values()))}")
    return state


OneLine = Annotated[Path, Option("--state", metavar="DIR", help="The service's state folder.", callback=one_line)]


def require_apart(output: Path | None, *inputs: str | Path | None) -> None:
    """Before the work, so that neither that nor an input is lost."""
    if output is None:
        return
    from beltwise.configs.schema import config_at

    if any(each and config_at(Path(each)).resolve() == output.resolve() for each in inputs):
        raise InputError(f"{output} is also an input, and would be lost; write to another file")
    if output.is_dir() or not output.resolve().parent.is_dir():
        raise InputError(f"{output} cannot be written; name a file in a folder that exists")
