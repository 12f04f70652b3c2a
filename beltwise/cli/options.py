"""Arguments that several commands share, and how they override a config file."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar

from typer import Argument, Option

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
LabelColumn = Annotated[str | None, Option("--label", metavar="COLUMN", help="The classes. By default `label`.")]
ItemColumn = Annotated[str | None, Option("--item", metavar="COLUMN", help="Each run of equal values is one item.")]
GroupColumn = Annotated[str | None, Option("--group", metavar="COLUMN", help="The batch or recording of each row.")]
TimeColumn = Annotated[str | None, Option("--time", metavar="COLUMN", help="The time of each row.")]
FeatureColumns = Annotated[str | None, Option("--features", metavar="A,B", help="Take just these columns.")]
IgnoredColumns = Annotated[str | None, Option("--ignore", metavar="A,B", help="Leave these columns out.")]
To = Annotated[str, Option("--to", metavar="ENDPOINT", help="The service's --listen endpoint.")]
SourceName = Annotated[str, Option("--source", metavar="NAME", help="The sensor or line.")]
State = Annotated[Path, Option("--state", metavar="DIR", help="The service's state folder.")]
Key = Annotated[Path | None, Option("--key", metavar="FILE", help="This client's .key_secret file.")]
ServerKey = Annotated[Path | None, Option("--server-key", metavar="FILE", help="The service's .key file.")]
Timeout = Annotated[float | None, Option(min=0, metavar="SECONDS", help="Give up after so long without progress.")]
Rate = Annotated[float | None, Option(min=1e-3, metavar="N", help="Frames per second. By default as fast as they go.")]
Workers = Annotated[int | None, Option(min=1, metavar="N", help="Threads. By default one for each core, up to 8.")]
Cluster = Annotated[str | None, ray_option("Run the tasks on this Ray cluster.")]
SampleRows = Annotated[int | None, Option("--sample", min=1, metavar="ROWS", help="The most rows to hold in memory.")]
AsJson = Annotated[bool, Option("--json", help="Print every figure, as JSON.")]
DEFAULT_STATE = Path("beltwise-state")

FileOptions: TypeAlias = dict[str, Any]
"""The settings of `FileFormat` that were given as options."""
_FILE_OPTIONS = {
    "header": (str, "LINE|A,B", "The line that names the columns, 0 for none, or the names."),
    "footer": (int, "N", "Lines at the end that are no data."),
    "missing": (str, "A,B", "Codes for a missing value."),
    "encoding": (str, "NAME", "Such as cp1250 or cp932."),
    "decimal": (str, "MARK", "A point or a comma."),
    "time_format": (str, "FORMAT", "day-first, month-first, year-first, or such as %d.%m.%Y."),
    "sheet": (str, "NAME", "Of a workbook."),
}


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options that say how a file is written. It gets them as its parameter `file`."""

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        file = {name: value for name in _FILE_OPTIONS if (value := arguments.pop(name)) is not None}
        if "header" in file:
            file["header"] = int(file["header"]) if file["header"].isdecimal() else listed(file["header"])
        if "missing" in file:
            file["missing"] = listed(file["missing"])
        command(**arguments, file=file)

    parameters = [parameter for name, parameter in signature(command).parameters.items() if name != "file"]
    for name, (kind, metavar, meaning) in _FILE_OPTIONS.items():
        option = Option(
            metavar=metavar, help=meaning, rich_help_panel="If a file is ambiguous, as under data in a config"
        )
        parameters.append(
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option])
        )
    with_options.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_options


def listed(names: str | None) -> list[str] | None:
    return None if names is None else [name.strip() for name in names.split(",") if name.strip()]


def overridden(settings: SettingsT, **options: Any) -> SettingsT:
    """Options that were not given leave the setting as it is."""
    return type(settings)(**settings.given | {name: value for name, value in options.items() if value is not None})


def configured(config_file: Path | None, **columns: str | list[str] | None) -> "Config":
    """With these settings of `data`. Either of `features` and `ignore` replaces the config's choice of features."""
    from beltwise.configs.schema import read_config

    config = read_config(config_file)
    anew: dict[str, Any] = {"features": None, "ignore": []} if columns.get("features") or columns.get("ignore") else {}
    return config.model_copy(update={"data": overridden(config.data.model_copy(update=anew), **columns)})


def context_models(config: "Config") -> dict[str, "Model"]:
    from beltwise.detectors.model_file import load

    return {name: load(context.model) for name, context in config.contexts.items() if context.model}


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


def require_apart(output: Path | None, *inputs: str | Path | None) -> None:
    """Before the work, so that neither that nor an input is lost."""
    if output is None:
        return
    from beltwise.configs.schema import config_at

    if any(each and config_at(Path(each)).resolve() == output.resolve() for each in inputs):
        raise InputError(f"{output} is also an input, and would be lost; write to another file")
    if output.is_dir() or not output.resolve().parent.is_dir():
        raise InputError(f"{output} cannot be written; name a file in a folder that exists")
